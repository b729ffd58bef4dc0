//! Matrices as addresses and strides, which is how kernels see them.

use crate::{DataType, Matrix, MatrixMut};

/// The address and geometry of a matrix. Holding one proves nothing about the memory.
#[derive(Clone, Copy, Debug)]
pub struct RawMatrix {
    /// The address of element (0, 0).
    pub start: *mut u8,
    /// The format of the elements.
    pub data_type: DataType,
    /// The number of rows.
    pub rows: usize,
    /// The number of columns.
    pub cols: usize,
    /// Elements from one row to the next.
    pub row_stride: usize,
    /// Elements from one column to the next.
    pub col_stride: usize,
}

// SAFETY: an address alone gives no access; whoever dereferences it answers for that.
unsafe impl Send for RawMatrix {}
// SAFETY: as above.
unsafe impl Sync for RawMatrix {}

impl RawMatrix {
    /// The address of an element.
    #[inline(always)]
    pub fn at(&self, row: usize, col: usize) -> *mut u8 {
        let index = row * self.row_stride + col * self.col_stride;
        self.start.wrapping_add(index * self.data_type.bits() / 8)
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

    /// The part that starts at (`row`, `col`).
    #[inline(always)]
    pub fn window(&self, row: usize, col: usize, rows: usize, cols: usize) -> Self {
        debug_assert!(row + rows <= self.rows && col + cols <= self.cols);
        Self { start: self.at(row, col), rows, cols, ..*self }
    }

    /// The same elements, with a single row or column repeated to fill the given shape.
    #[inline(always)]
    pub fn broadcast(self, rows: usize, cols: usize) -> Self {
        let row_stride = if self.rows == 1 { 0 } else { self.row_stride };
        let col_stride = if self.cols == 1 { 0 } else { self.col_stride };
        Self { rows, cols, row_stride, col_stride, ..self }
    }
}

impl From<&Matrix<'_>> for RawMatrix {
    #[inline(always)]
    fn from(matrix: &Matrix<'_>) -> Self {
        matrix.raw
    }
}

impl From<&MatrixMut<'_>> for RawMatrix {
    #[inline(always)]
    fn from(matrix: &MatrixMut<'_>) -> Self {
        matrix.raw
    }
}
