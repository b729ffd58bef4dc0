//! Row-major f32 in whole vectors: the form in which the operators compute.

use zendnnl_base::DataType::{self, F32};
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::Simd;

use crate::Span;

/// Rows of f32. A stride of zero repeats one row.
#[derive(Clone, Copy)]
pub struct Rows {
    /// From the first element on.
    pub data: Span<f32>,
    /// The elements from one row to the next.
    pub stride: usize,
}

impl Rows {
    /// Rows that start `stride` elements apart.
    #[inline(always)]
    pub fn new(data: Span<f32>, stride: usize) -> Self {
        Self { data, stride }
    }

    /// One row, which also stands for any other.
    #[inline(always)]
    pub fn single(data: Span<f32>) -> Self {
        Self { data, stride: 0 }
    }

    /// A matrix itself, if it has contiguous rows of this type, which has four bytes.
    #[inline(always)]
    pub fn of_matrix(matrix: &RawMatrix, data_type: DataType) -> Option<Self> {
        (matrix.data_type == data_type && matrix.has_dense_rows()).then(|| {
            Self::new(Span::of_matrix(&RawMatrix { data_type: F32, ..*matrix }).cast(), matrix.row_stride)
        })
    }

    /// A matrix itself, if its rows are whole vectors of f32.
    #[inline(always)]
    pub fn of_whole_vectors<S: Simd>(matrix: &RawMatrix) -> Option<Self> {
        Self::of_matrix(matrix, F32)
            .filter(|_| matrix.col_stride == 1 && matrix.cols.is_multiple_of(S::LANES))
    }

    /// The elements from the start of a row on.
    #[inline(always)]
    pub fn row(self, row: usize) -> Span<f32> {
        self.data.skip(row * self.stride)
    }

    /// The same rows, from an element on.
    #[inline(always)]
    #[must_use]
    pub fn skip(self, row: usize, col: usize) -> Self {
        Self { data: self.data.skip(row * self.stride + col), ..self }
    }

    /// The address of the first element, for code that will touch `rows` × `cols` from there.
    #[inline(always)]
    #[track_caller]
    pub fn start(self, rows: usize, cols: usize) -> *mut f32 {
        self.data.at(0, if rows == 0 || cols == 0 { 0 } else { (rows - 1) * self.stride + cols })
    }

    /// The first rows and columns, as a matrix.
    #[inline(always)]
    #[track_caller]
    pub fn matrix(self, rows: usize, cols: usize) -> RawMatrix {
        RawMatrix::new(self.start(rows, cols).cast(), F32, rows, cols, self.stride)
    }

    /// The vector that starts at an element.
    ///
    /// # Safety
    /// It lies within the span, and is initialised.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn load<S: Simd>(self, simd: S, row: usize, col: usize) -> S::F32 {
        // SAFETY: the span needs the same.
        unsafe { self.data.load(simd, row * self.stride + col) }
    }

    /// Stores a vector from an element on.
    ///
    /// # Safety
    /// It lies within the span, and no other thread uses it.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn store<S: Simd>(self, simd: S, row: usize, col: usize, vector: S::F32) {
        // SAFETY: the span needs the same.
        unsafe { self.data.store(simd, row * self.stride + col, vector) }
    }
}

/// Rows with a shape: where the results of a step go. Its operands have the same shape, and may be the same memory.
#[derive(Clone, Copy)]
pub struct Block {
    /// The memory.
    pub data: Rows,
    /// The number of rows.
    pub rows: usize,
    /// The columns, padded to whole vectors.
    pub width: usize,
}

impl Block {
    /// Rows with nothing between them.
    #[inline(always)]
    #[track_caller]
    pub fn dense(data: Span<f32>, rows: usize, width: usize) -> Self {
        Self { data: Rows::new(data.part(0, rows * width), width), rows, width }
    }
}

/// Fills a [`Block`] with `$result`, in which each `$x` is the vector at the same position in some [`Rows`].
/// It is unsafe: the block must be writable, and each operand readable in the block's shape.
#[macro_export]
macro_rules! map_rows {
    ($simd:ident: $S:ident, $block:expr, [$($x:ident = $from:expr),+] => $result:expr) => {{
        let block: $crate::Block = $block;
        $(let $x: $crate::Rows = $from;)+
        for row in 0..block.rows {
            for vector in 0..block.width / $S::LANES {
                $(let $x = $x.load($simd, row, vector * $S::LANES);)+
                block.data.store($simd, row, vector * $S::LANES, $result);
            }
        }
    }};
}
