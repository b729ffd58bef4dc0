//! Borrowed matrices whose extents were checked against their memory.

use std::fmt;
use std::marker::PhantomData;

use crate::error::{Result, invalid};
use crate::raw::RawMatrix;
use crate::{DataType, Element};

/// A read-only view of a matrix in the caller's memory.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub(crate) raw: RawMatrix,
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> Matrix<'a> {
    /// Views exactly `rows` × `cols` elements, stored row after row.
    pub fn new<T: Element>(data: &'a [T], rows: usize, cols: usize) -> Result<Self> {
        Ok(Self::from_checked(dense(T::DATA_TYPE, data.as_ptr().cast_mut().cast(), data.len(), rows, cols)?))
    }

    /// Views rows that start `stride` elements apart; BLAS calls that the leading dimension.
    /// What lies between the rows is never read.
    pub fn with_stride<T: Element>(data: &'a [T], rows: usize, cols: usize, stride: usize) -> Result<Self> {
        let start = data.as_ptr().cast_mut().cast();
        Ok(Self::from_checked(strided(T::DATA_TYPE, start, data.len(), rows, cols, stride)?))
    }

    /// Views a slice as a matrix of one row.
    pub fn row<T: Element>(data: &'a [T]) -> Self {
        Self::from_checked(row_major(
            T::DATA_TYPE,
            data.as_ptr().cast_mut().cast(),
            1,
            data.len(),
            data.len(),
        ))
    }

    fn from_checked(raw: RawMatrix) -> Self {
        Self { raw, borrow: PhantomData }
    }

    /// The transpose. Nothing is copied.
    #[must_use]
    #[inline]
    pub fn transposed(self) -> Self {
        Self::from_checked(self.raw.transposed())
    }

    /// The number of rows.
    #[inline]
    pub fn rows(&self) -> usize {
        self.raw.rows
    }

    /// The number of columns.
    #[inline]
    pub fn cols(&self) -> usize {
        self.raw.cols
    }

    /// The format of the elements.
    #[inline]
    pub fn data_type(&self) -> DataType {
        self.raw.data_type
    }

    /// One element, as the `f64` that holds it exactly, or `None` outside the matrix.
    #[inline]
    pub fn get(&self, row: usize, col: usize) -> Option<f64> {
        if row >= self.rows() || col >= self.cols() {
            return None;
        }
        let address = self.raw.at(row, col);
        // SAFETY: the element is inside the borrowed slice, which holds this type.
        Some(unsafe {
            match self.data_type() {
                DataType::F32 => address.cast::<f32>().read().into(),
            }
        })
    }
}

/// A writable view of a matrix in the caller's memory.
pub struct MatrixMut<'a> {
    pub(crate) raw: RawMatrix,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> MatrixMut<'a> {
    /// Views exactly `rows` × `cols` elements, stored row after row.
    pub fn new<T: Element>(data: &'a mut [T], rows: usize, cols: usize) -> Result<Self> {
        Ok(Self::from_checked(dense(T::DATA_TYPE, data.as_mut_ptr().cast(), data.len(), rows, cols)?))
    }

    /// Views rows that start `stride` elements apart; BLAS calls that the leading dimension.
    /// What lies between the rows is neither read nor written.
    pub fn with_stride<T: Element>(
        data: &'a mut [T],
        rows: usize,
        cols: usize,
        stride: usize,
    ) -> Result<Self> {
        Ok(Self::from_checked(strided(
            T::DATA_TYPE,
            data.as_mut_ptr().cast(),
            data.len(),
            rows,
            cols,
            stride,
        )?))
    }

    fn from_checked(raw: RawMatrix) -> Self {
        Self { raw, borrow: PhantomData }
    }

    /// A read-only view of the same elements.
    #[inline]
    pub fn as_matrix(&self) -> Matrix<'_> {
        Matrix::from_checked(self.raw)
    }

    /// A view of the same elements to hand to a call, which leaves this one usable afterwards.
    #[inline]
    pub fn reborrow(&mut self) -> MatrixMut<'_> {
        MatrixMut::from_checked(self.raw)
    }
}

#[inline]
fn row_major(data_type: DataType, start: *mut u8, rows: usize, cols: usize, stride: usize) -> RawMatrix {
    // A stride that nothing steps by is unchecked, so it must not reach address arithmetic.
    let row_stride = if rows > 1 && cols > 0 { stride } else { cols };
    RawMatrix { start, data_type, rows, cols, row_stride, col_stride: 1 }
}

#[inline]
fn dense(data_type: DataType, start: *mut u8, len: usize, rows: usize, cols: usize) -> Result<RawMatrix> {
    if rows.checked_mul(cols) != Some(len) {
        let expected = format_args!("{} elements for {rows}x{cols}", rows as u128 * cols as u128);
        return Err(invalid("matrix data", expected, len));
    }
    Ok(row_major(data_type, start, rows, cols, cols))
}

#[inline]
fn strided(
    data_type: DataType,
    start: *mut u8,
    len: usize,
    rows: usize,
    cols: usize,
    stride: usize,
) -> Result<RawMatrix> {
    if stride < cols {
        return Err(invalid("matrix stride", format_args!("at least the {cols} elements of a row"), stride));
    }
    let extent = if rows == 0 || cols == 0 { 0 } else { (rows - 1) as u128 * stride as u128 + cols as u128 };
    if extent > len as u128 {
        let expected = format_args!("at least {extent} elements for {rows}x{cols} with stride {stride}");
        return Err(invalid("matrix data", expected, len));
    }
    Ok(row_major(data_type, start, rows, cols, stride))
}

impl fmt::Debug for Matrix<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let RawMatrix { data_type, rows, cols, row_stride, col_stride, .. } = self.raw;
        write!(f, "Matrix({rows}x{cols} {data_type}, strides {row_stride} and {col_stride})")
    }
}

impl fmt::Debug for MatrixMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MatrixMut").field(&self.as_matrix()).finish()
    }
}
