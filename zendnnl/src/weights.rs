//! The right-hand operand of a matmul, plain or packed.

use std::fmt;
use std::sync::Arc;

use zendnnl_base::error::invalid;
use zendnnl_base::matmul::PlainWeights;
use zendnnl_base::quantization::Params;
use zendnnl_gemm as gemm;
use zendnnl_runtime::Lifetime;

use crate::ops::Op;
use crate::{Argument, Context, DataType, Matrix, MatrixMut, Quantization, Result};

/// The B of a [`Matmul`](crate::Matmul), with K rows and N columns. It is made, by `into`, from a
/// [`Matrix`] or from a reference to [`PackedWeights`].
#[derive(Clone, Copy, Debug)]
pub struct Weights<'a>(pub(crate) gemm::Weights<'a>);

impl<'a> Weights<'a> {
    /// A matrix of s8, u8, s4, u4 or FP8, and its quantisation parameters: per tensor, channel, group or square block.
    /// GGML's blocks hold their own scales, and need only `into`.
    #[inline]
    pub fn quantized(matrix: Matrix<'a>, quantization: Quantization<'a>) -> Self {
        Self(gemm::Weights::Plain(PlainWeights { matrix, tables: quantization.into() }))
    }

    pub(crate) fn plain(self) -> Result<PlainWeights<'a>> {
        match self.0 {
            gemm::Weights::Plain(plain) => Ok(plain),
            gemm::Weights::Packed(_) => {
                Err(invalid("weights", "plain weights", "weights that are packed already"))
            }
        }
    }
}

impl<'a> From<Matrix<'a>> for Weights<'a> {
    #[inline]
    fn from(matrix: Matrix<'a>) -> Self {
        Self(gemm::Weights::Plain(matrix.into()))
    }
}

impl<'a> From<&'a PackedWeights> for Weights<'a> {
    #[inline]
    fn from(packed: &'a PackedWeights) -> Self {
        Self(gemm::Weights::Packed(&packed.0))
    }
}

impl<'a> From<&'a PackedWeights> for Argument<'a> {
    fn from(packed: &'a PackedWeights) -> Self {
        Self::weights(&packed.0)
    }
}

/// A copy of some weights, in the order in which the kernels read them.
///
/// It keeps the bit width of its source, and includes the scales. One copy serves every type of activations and
/// every number of rows and threads, and a row of the output gets the same bits
/// whatever other rows share its call. The copy never changes, and clones share it.
///
/// It lives in memory only: the format is private, and differs between instruction sets and releases.
#[derive(Clone)]
pub struct PackedWeights(pub(crate) Arc<gemm::Packed>);

impl PackedWeights {
    /// Packs a K×N matrix for contexts with the instruction set of this one. For weights that are
    /// stored N×K, as PyTorch's are, pass the [transpose](Matrix::transposed).
    pub fn new<'a>(context: &Context, weights: impl Into<Weights<'a>>) -> Result<Self> {
        Op::require_packing()?;
        gemm::pack(&context.machine, &weights.into().plain()?, Lifetime::Lasting).map(Self::of)
    }

    pub(crate) fn of(packed: gemm::Packed) -> Self {
        Self(Arc::new(packed))
    }

    /// Writes the very bits that were packed, as an **N×K** matrix of their type, which is how files store them.
    pub fn unpack(&self, mut output: MatrixMut<'_>) -> Result<()> {
        self.0.unpack(Some(&mut output), true, Params::NONE)
    }

    /// Writes any of their tables, in its own type. Each has N columns, and a row for each group, or one if it had none.
    pub fn unpack_quantization<'a>(
        &self,
        mut scales: Option<MatrixMut<'a>>,
        mut zero_points: Option<MatrixMut<'a>>,
        mut offsets: Option<MatrixMut<'a>>,
    ) -> Result<()> {
        let tables =
            Params { scales: scales.as_mut(), zero_points: zero_points.as_mut(), offsets: offsets.as_mut() };
        self.0.unpack(None, true, tables)
    }

    /// K: the length of an input row.
    pub fn rows(&self) -> usize {
        self.0.info().k
    }

    /// N: the length of an output row.
    pub fn cols(&self) -> usize {
        self.0.info().n
    }

    /// The format of the weights that it was made from.
    pub fn data_type(&self) -> DataType {
        self.0.info().data_type
    }

    /// The memory that the copy takes.
    pub fn size_in_bytes(&self) -> usize {
        self.0.size()
    }
}

impl fmt::Debug for PackedWeights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PackedWeights({}x{} {} for {})", self.rows(), self.cols(), self.data_type(), self.0.isa())
    }
}
