//! Iterating over several strided tensors of one shape together, a matrix at a time.

use std::cmp::Reverse;
use std::ops::Range;

use zendnnl_base::raw::RawMatrix;
use zendnnl_base::raw_tensor::{MAX_RANK, RawTensor};
use zendnnl_simd::MAX_LANES;

/// The most values in a tile, with its rows padded to whole vectors.
pub const TILE_VALUES: usize = 2048;
/// The width of a tile if an operand is transposed. Its rows and its columns are then both whole cache lines.
const TRANSPOSED_TILE_COLS: usize = 64;

/// Tensors, seen as rows along their last axis. The other axes are sorted into the order of the first tensor's
/// memory, and merged wherever every tensor's strides allow it.
pub struct TensorIter<const N: usize> {
    tensors: [RawTensor; N],
    /// Whether one of them is contiguous along the axis before the last, and not along the last.
    is_transposing: bool,
}

impl<const N: usize> TensorIter<N> {
    /// Keeps the last axis as it is. It alone may differ in length among the tensors.
    pub fn along_last(tensors: [RawTensor; N]) -> Self {
        Self::arranged(tensors, tensors[0].rank - 1)
    }

    /// Merges the last axis too, so that the rows are as long as they can be. If a tensor is contiguous along another
    /// axis, that comes next to last, so that a tile of it can be transposed in registers.
    pub fn longest(tensors: [RawTensor; N]) -> Self {
        let mut this = Self::arranged(tensors, tensors[0].rank);
        let last = this.tensors[0].rank - 1;
        let mut strided = this.tensors.iter().filter(|tensor| tensor.strides[last] > 1);
        if let Some(axis) = strided.find_map(|tensor| tensor.strides.iter().position(|&stride| stride == 1)) {
            for tensor in &mut this.tensors {
                tensor.sizes[axis..last].rotate_left(1);
                tensor.strides[axis..last].rotate_left(1);
            }
            this.is_transposing = true;
        }
        this
    }

    /// Only the first `free_axes` may be reordered or merged. The result has at least two axes.
    fn arranged(from: [RawTensor; N], free_axes: usize) -> Self {
        let mut order: [usize; MAX_RANK] = std::array::from_fn(|axis| axis);
        order[..free_axes].sort_unstable_by_key(|&axis| Reverse(from[0].strides[axis]));

        let (mut to, mut rank) = (from, 0);
        for &axis in
            order[..from[0].rank].iter().filter(|&&axis| axis >= free_axes || from[0].sizes[axis] != 1)
        {
            let continues = |i: usize| to[i].strides[rank - 1] == from[i].sizes[axis] * from[i].strides[axis];
            let merges = axis < free_axes && rank > 0 && (0..N).all(continues);
            rank += usize::from(!merges);
            for (to, from) in to.iter_mut().zip(&from) {
                to.sizes[rank - 1] = from.sizes[axis] * if merges { to.sizes[rank - 1] } else { 1 };
                to.strides[rank - 1] = from.strides[axis];
            }
        }
        let tensors = to.map(|tensor| {
            let axes = std::iter::repeat_n((1, 0), 2usize.saturating_sub(rank));
            RawTensor::new(
                tensor.start,
                tensor.data_type,
                axes.chain((0..rank).map(|axis| tensor.axis(axis))),
            )
        });
        Self { tensors, is_transposing: false }
    }

    /// The number of rows, or zero if the first tensor is empty.
    pub fn rows(&self) -> usize {
        self.tensors[0].len().checked_div(self.cols()).unwrap_or(0)
    }

    /// The length of the first tensor's rows.
    pub fn cols(&self) -> usize {
        self.tensors[0].cols()
    }

    /// The elements of the first tensor.
    pub fn values(&self) -> f64 {
        self.tensors[0].len() as f64
    }

    /// Some rows, as matrices that have at most `max_rows` each.
    #[inline]
    pub fn blocks(&self, mut rows: Range<usize>, max_rows: usize) -> impl Iterator<Item = [RawMatrix; N]> {
        std::iter::from_fn(move || {
            let block = (!rows.is_empty()).then(|| self.block(rows.start, rows.len().min(max_rows)))?;
            rows.start += block[0].rows;
            Some(block)
        })
    }

    /// The length of the pieces that each row is cut into, to fit a tile.
    pub fn piece_len(&self) -> usize {
        self.cols().clamp(1, if self.is_transposing { TRANSPOSED_TILE_COLS } else { TILE_VALUES })
    }

    /// The number of pieces. They are counted along each row, or when transposing down each column.
    pub fn pieces(&self) -> usize {
        self.rows() * self.cols().div_ceil(self.piece_len())
    }

    /// Some of those pieces. Short ones share a tile.
    #[inline]
    pub fn tiles(&self, mut pieces: Range<usize>) -> impl Iterator<Item = [RawMatrix; N]> {
        let (len, piece_len) = (self.cols(), self.piece_len());
        let (per_row, max_rows) =
            (len.div_ceil(piece_len), TILE_VALUES / piece_len.next_multiple_of(MAX_LANES));
        let transposed_rows = self.is_transposing.then(|| self.rows());
        std::iter::from_fn(move || {
            let first = (!pieces.is_empty()).then_some(pieces.start)?;
            let (row, piece) = match transposed_rows {
                Some(rows) => (first % rows, first / rows),
                None => (first / per_row, first % per_row),
            };
            let (block, col) = (self.block(row, pieces.len().min(max_rows)), piece * piece_len);
            pieces.start += block[0].rows;
            Some(block.map(|matrix| matrix.window(0, col, matrix.rows, piece_len.min(len - col))))
        })
    }

    /// The rows from `first` on that are evenly spaced, and at most `max_rows` of them.
    #[inline]
    fn block(&self, mut first: usize, max_rows: usize) -> [RawMatrix; N] {
        let (RawTensor { rank, sizes, .. }, mut index) = (&self.tensors[0], [0; MAX_RANK]);
        for axis in (1..rank - 1).rev() {
            (index[axis], first) = (first % sizes[axis], first / sizes[axis]);
        }
        index[0] = first;
        let rows = max_rows.min(sizes[rank - 2] - index[rank - 2]);
        self.tensors.each_ref().map(|tensor| RawMatrix { rows, ..tensor.matrix(&index[..rank - 1]) })
    }
}
