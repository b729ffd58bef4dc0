//! Packing weights in pieces, or into the caller's memory.

use std::fmt;

use zendnnl_gemm::{self as gemm, Destination};
use zendnnl_runtime::Lifetime;

use crate::ops::Op;
use crate::{Context, PackedWeights, Result, Weights};

/// Makes [`PackedWeights`] from pieces, so that a loader never holds a whole tensor twice.
///
/// A piece is some consecutive columns, which are rows of the N×K matrix in a file, with their part of any tables.
/// Each but the last has a multiple of 64 columns, and one with several square blocks of scales starts at a block. The result is the same as if they had been packed at once.
///
/// ```
/// use zendnnl::{Context, Matrix, Packer};
///
/// let (context, file) = (Context::new()?, vec![0.5f32; 100 * 8]);
/// let piece = |rows: std::ops::Range<usize>| Matrix::new(&file[8 * rows.start..8 * rows.end], rows.len(), 8);
/// let mut packer = Packer::new(&context, piece(0..64)?.transposed(), 100)?;
/// packer.push(piece(64..100)?.transposed())?;
/// assert_eq!(packer.finish()?.cols(), 100);
/// # Ok::<(), zendnnl::Error>(())
/// ```
pub struct Packer(gemm::Packer);

impl Packer {
    /// Packs the first piece of weights that have `cols` columns in all.
    pub fn new<'a>(context: &Context, first: impl Into<Weights<'a>>, cols: usize) -> Result<Self> {
        Self::start(context, first.into(), cols, Destination::Allocated(Lifetime::Lasting))
    }

    /// The same, into memory that has at least the weights' [`size`](Self::size), such as a mapping in huge pages. It
    /// is read fastest from a multiple of 64, and is dropped with the last clone of the weights.
    pub fn in_memory<'a>(
        context: &Context,
        first: impl Into<Weights<'a>>,
        cols: usize,
        memory: impl AsMut<[u8]> + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::start(context, first.into(), cols, Destination::Given(Box::new(memory)))
    }

    /// The bytes that `cols` columns like those of a piece take once they are packed. Nothing is read.
    pub fn size<'a>(context: &Context, piece: impl Into<Weights<'a>>, cols: usize) -> Result<usize> {
        Op::require_packing()?;
        gemm::Packer::size(&context.machine, &piece.into().plain()?, cols)
    }

    fn start(context: &Context, first: Weights<'_>, cols: usize, destination: Destination) -> Result<Self> {
        Op::require_packing()?;
        let mut packer = Self(gemm::Packer::new(&context.machine, &first.plain()?, cols, destination)?);
        packer.push(first).map(|()| packer)
    }

    /// Packs the next piece. After an error, the packer is as it was before.
    pub fn push<'a>(&mut self, piece: impl Into<Weights<'a>>) -> Result<()> {
        self.0.push(&piece.into().plain()?)
    }

    /// The weights, if every column has been packed.
    pub fn finish(self) -> Result<PackedWeights> {
        self.0.finish().map(PackedWeights::of)
    }
}

impl fmt::Debug for Packer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Packer").finish_non_exhaustive()
    }
}
