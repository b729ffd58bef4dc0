//! One row of any float type, seen as f32, for operators that pass over it more than once.

use std::ops::Range;

use zendnnl_base::DataType::F32;
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{MAX_LANES, Simd};
use zendnnl_util::partition::chunks;
use zendnnl_util::{Rows, Span, convert};

/// The most of a row that is converted at once. A longer row is converted again in each pass.
pub const MAX_PIECE: usize = 64 << 10;

/// The values that are summed in f32 before the sum is added to an f64. It divides [`MAX_PIECE`].
pub const SUM_BLOCK: usize = 1024;

/// If a longer row were prefetched during the one before, it would leave the cache before its turn.
const MAX_PREFETCHED: usize = 16 << 10;

const NO_PIECE: usize = usize::MAX;

/// The floats in the buffer that a row of this length needs.
pub fn buffer_len(len: usize) -> usize {
    len.min(MAX_PIECE).next_multiple_of(MAX_LANES)
}

/// Whether the rows of a matrix are contiguous f32, and at most one [`SUM_BLOCK`] each.
#[inline(always)]
pub fn is_plain(matrix: &RawMatrix) -> bool {
    matrix.data_type == F32 && matrix.has_dense_rows() && matrix.cols <= SUM_BLOCK
}

/// A row of a checked matrix. Contiguous f32 is used where it lies, and so may end inside a vector. Anything else goes
/// through a buffer, a piece at a time.
///
/// The struct is small enough for registers. In memory, reading it would wait for the stores of the row before.
/// With `IS_PLAIN`, the matrix is known to be [plain](is_plain), which spares a short row the tests of its form.
#[derive(Clone, Copy)]
pub struct F32Row<'a, const IS_PLAIN: bool = false> {
    matrix: &'a RawMatrix,
    row: usize,
    buffer: Span<f32>,
    /// The start of the piece that the buffer holds.
    buffered: usize,
}

impl<'a, const IS_PLAIN: bool> F32Row<'a, IS_PLAIN> {
    #[inline(always)]
    pub fn new(matrix: &'a RawMatrix, row: usize, buffer: Span<f32>) -> Self {
        Self { matrix, row, buffer, buffered: NO_PIECE }
    }

    /// Whether it is used where it lies.
    #[inline(always)]
    pub fn is_direct(&self) -> bool {
        IS_PLAIN || self.matrix.data_type == F32 && self.matrix.has_dense_rows()
    }

    /// A length in parts of `size`, which is at least a [`SUM_BLOCK`]. A plain row is visibly a single part.
    #[inline(always)]
    pub fn parts(len: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
        chunks(0..len, if IS_PLAIN { usize::MAX } else { size }).take(if IS_PLAIN { 1 } else { usize::MAX })
    }

    /// Where the values of a piece are, or are to be put.
    #[inline(always)]
    pub fn memory(&self, piece: &Range<usize>) -> Span<f32> {
        if self.is_direct() {
            Span::new(
                RawMatrix { data_type: F32, ..*self.matrix }.at(self.row, piece.start).cast(),
                piece.len(),
            )
        } else {
            self.buffer
        }
    }

    /// The values of a piece.
    ///
    /// # Safety
    /// The CPU has the features of `S`, the row is readable, and the buffer has room for the piece.
    #[inline(always)]
    pub unsafe fn read<S: Simd>(&mut self, piece: &Range<usize>) -> Span<f32> {
        if !self.is_direct() && std::mem::replace(&mut self.buffered, piece.start) != piece.start {
            // SAFETY: the piece lies within the row, and fits the buffer.
            unsafe { convert::load::<S>(&self.part(piece), Rows::single(self.buffer)) };
        }
        self.memory(piece)
    }

    /// Stores the values that were put in the [memory](Self::memory) of a piece.
    ///
    /// # Safety
    /// The CPU has the features of `S`, and the row is writable.
    #[inline(always)]
    pub unsafe fn write<S: Simd>(&mut self, piece: &Range<usize>) {
        if !self.is_direct() {
            self.buffered = NO_PIECE;
            // SAFETY: the piece lies within the row, and the buffer holds it.
            unsafe { convert::store::<S>(Rows::single(self.buffer), &self.part(piece)) };
        }
    }

    /// The same piece of the next row, to prefetch while memory would be idle. If that would not help, it is this row's.
    #[inline(always)]
    pub fn to_prefetch(self, piece: &Range<usize>) -> Span<f32> {
        let is_wanted = self.is_direct() && self.matrix.cols <= MAX_PREFETCHED;
        self.memory(piece).skip(if is_wanted { self.matrix.row_stride } else { 0 })
    }

    #[inline(always)]
    fn part(&self, piece: &Range<usize>) -> RawMatrix {
        self.matrix.window(self.row, piece.start, 1, piece.len())
    }
}
