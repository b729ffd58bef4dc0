//! The right-hand operand of a product, plain or packed.

use std::fmt;
use std::sync::Arc;

use zendnnl_kernels::gemm;

use crate::{Context, Matrix, Result};

/// The B of a [`Matmul`](crate::Matmul), with K rows and N columns. It is made, by `into`, from a
/// [`Matrix`] or from a reference to [`PackedWeights`].
#[derive(Clone, Copy, Debug)]
pub struct Weights<'a>(pub(crate) gemm::Weights<'a>);

impl<'a> From<Matrix<'a>> for Weights<'a> {
    #[inline]
    fn from(matrix: Matrix<'a>) -> Self {
        Self(gemm::Weights::Plain(matrix))
    }
}

impl<'a> From<&'a PackedWeights> for Weights<'a> {
    #[inline]
    fn from(packed: &'a PackedWeights) -> Self {
        Self(gemm::Weights::Packed(&packed.0))
    }
}

/// A copy of some weights, in the order in which the kernels read them.
///
/// One copy serves every number of rows and threads, and a row of the product gets the same bits
/// whatever other rows share its call. The copy never changes, and clones share it.
///
/// It lives in memory only: the format is private, and differs between instruction sets and releases.
#[derive(Clone)]
pub struct PackedWeights(Arc<gemm::Packed>);

impl PackedWeights {
    /// Packs a K×N matrix for contexts with the instruction set of this one. For weights that are
    /// stored N×K, as PyTorch's are, pass the [transpose](Matrix::transposed).
    pub fn new(context: &Context, weights: Matrix<'_>) -> Result<Self> {
        Ok(Self(Arc::new(gemm::pack(&context.machine, &weights)?)))
    }

    /// K: the length of an input row.
    pub fn rows(&self) -> usize {
        self.0.shape().0
    }

    /// N: the length of an output row.
    pub fn cols(&self) -> usize {
        self.0.shape().1
    }

    /// The memory that the copy takes.
    pub fn size_in_bytes(&self) -> usize {
        self.0.size()
    }
}

impl fmt::Debug for PackedWeights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PackedWeights({}x{} for {})", self.rows(), self.cols(), self.0.isa())
    }
}
