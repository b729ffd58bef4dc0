//! Matrices as addresses and strides, which is how kernels see them.

use crate::format::Format;
use crate::{DataType, Layout, Matrix, MatrixMut, Result};

/// The address and geometry of a batch of matrices. Holding one proves nothing about the memory,
/// which need not be aligned. Strides count elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawMatrix {
    /// The address that indices count from.
    pub start: *mut u8,
    /// The index of element (0, 0), which may lie inside a byte or a block.
    pub first: usize,
    /// The format of the elements.
    pub data_type: DataType,
    /// The number of rows.
    pub rows: usize,
    /// The number of columns.
    pub cols: usize,
    /// From one row to the next.
    pub row_stride: usize,
    /// From one column to the next.
    pub col_stride: usize,
    /// The number of matrices.
    pub batch: usize,
    /// From one matrix to the next.
    pub batch_stride: usize,
}

// SAFETY: it holds only an address and sizes. Every access through it is `unsafe`, with its own contract.
unsafe impl Send for RawMatrix {}
// SAFETY: no safe method reads or writes through the address.
unsafe impl Sync for RawMatrix {}

impl RawMatrix {
    /// One matrix with dense rows.
    #[inline(always)]
    pub fn new(start: *mut u8, data_type: DataType, rows: usize, cols: usize, row_stride: usize) -> Self {
        Self { start, first: 0, data_type, rows, cols, row_stride, col_stride: 1, batch: 1, batch_stride: 0 }
    }

    /// The index of an element of the first matrix.
    #[inline(always)]
    pub fn index(&self, row: usize, col: usize) -> usize {
        self.first + row * self.row_stride + col * self.col_stride
    }

    /// The address of an element of the first matrix, or of the byte or block that holds it.
    #[inline(always)]
    pub fn at(&self, row: usize, col: usize) -> *mut u8 {
        self.start.wrapping_add(self.format().offset_of(self.index(row, col)))
    }

    /// The properties of its type.
    #[inline(always)]
    pub fn format(&self) -> &'static Format {
        Format::of(self.data_type)
    }

    /// One element of the first matrix as the `f64` that holds it exactly, or 0 outside the matrix.
    ///
    /// # Safety
    /// The matrix is readable.
    #[inline]
    pub unsafe fn read(&self, row: usize, col: usize) -> f64 {
        Matrix::from_checked(*self).get(row, col).unwrap_or(0.0)
    }

    /// Whether there is no element at all.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.batch == 0 || self.rows == 0 || self.cols == 0
    }

    /// Whether the elements of each row are adjacent.
    #[inline]
    pub fn has_dense_rows(&self) -> bool {
        self.col_stride == 1 || self.cols <= 1
    }

    /// Whether the elements of each column are adjacent.
    #[inline]
    pub fn has_dense_cols(&self) -> bool {
        self.row_stride == 1 || self.rows <= 1
    }

    /// The same elements, with rows and columns exchanged.
    #[inline]
    pub fn transposed(self) -> Self {
        Self {
            rows: self.cols,
            cols: self.rows,
            row_stride: self.col_stride,
            col_stride: self.row_stride,
            ..self
        }
    }

    /// One matrix of the batch. An index past the end starts again from the first.
    #[inline(always)]
    pub fn item(&self, index: usize) -> Self {
        let index = if self.batch <= 1 { 0 } else { index % self.batch };
        Self { first: self.first + index * self.batch_stride, batch: 1, ..*self }
    }

    /// The part that starts at (`row`, `col`). It panics if that is not inside the matrix.
    #[inline(always)]
    pub fn window(&self, row: usize, col: usize, rows: usize, cols: usize) -> Self {
        assert!(row + rows <= self.rows && col + cols <= self.cols);
        Self { first: self.index(row, col), rows, cols, ..*self }
    }

    /// The same elements, with a single row or column repeated to fill the given shape.
    #[inline(always)]
    pub fn broadcast(self, rows: usize, cols: usize) -> Self {
        let row_stride = if self.rows == 1 { 0 } else { self.row_stride };
        let col_stride = if self.cols == 1 { 0 } else { self.col_stride };
        Self { rows, cols, row_stride, col_stride, ..self }
    }
}

#[doc(hidden)]
impl From<&Matrix<'_>> for RawMatrix {
    #[inline(always)]
    fn from(matrix: &Matrix<'_>) -> Self {
        matrix.raw
    }
}

#[doc(hidden)]
impl From<&MatrixMut<'_>> for RawMatrix {
    #[inline(always)]
    fn from(matrix: &MatrixMut<'_>) -> Self {
        matrix.raw
    }
}

/// The address and geometry of a view, without a copy.
#[inline(always)]
pub fn of<'m>(matrix: &'m Matrix<'_>) -> &'m RawMatrix {
    &matrix.raw
}

/// An element of the first matrix, as its scaled integer and its offset, if it is in a block that has its own.
pub fn block_terms(matrix: &Matrix<'_>, row: usize, col: usize) -> Option<[f64; 2]> {
    matrix.raw.format().blocks.map(|_| matrix.block_terms(row, col))
}

/// A view of memory whose borrow the compiler cannot follow.
///
/// # Safety
/// Whenever the view is read, the memory must be initialised and nobody may be writing it.
#[inline]
pub unsafe fn view<'a>(raw: RawMatrix) -> Matrix<'a> {
    Matrix::from_checked(raw)
}

/// The same for writing.
///
/// # Safety
/// No two elements share a place, and nobody else uses the memory while the view is written.
#[inline]
pub unsafe fn view_mut<'a>(raw: RawMatrix) -> MatrixMut<'a> {
    MatrixMut::from_checked(raw)
}

/// Lays a matrix over memory whose size is not known. If it is to be written, its parts must not overlap.
#[inline]
pub fn lay_out(start: *mut u8, data_type: DataType, layout: Layout, is_written: bool) -> Result<RawMatrix> {
    let lay = if is_written { Layout::over_writable } else { Layout::over };
    lay(layout, data_type, start, isize::MAX as usize)
}

/// For a plan, which moves a view to other memory.
///
/// # Safety
/// The view is read only while it has the address of memory that holds it.
#[inline(always)]
pub unsafe fn address<'m>(matrix: &'m mut Matrix<'_>) -> &'m mut *mut u8 {
    &mut matrix.raw.start
}
