//! Borrowed matrices whose extents were checked against their memory.

use std::fmt;
use std::marker::PhantomData;

use half::{bf16, f16};

use crate::error::{Result, invalid};
use crate::raw::RawMatrix;
use crate::{DataType, Element, Layout};

/// A read-only view of a matrix in the caller's memory, or of a batch of matrices.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub(crate) raw: RawMatrix,
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> Matrix<'a> {
    /// Views exactly `rows` × `cols` elements, stored row after row.
    #[inline]
    pub fn new<T: Element>(data: &'a [T], rows: usize, cols: usize) -> Result<Self> {
        Self::with_layout(data, exactly(data.len(), rows, cols)?)
    }

    /// Views rows that start `stride` elements apart; BLAS calls that the leading dimension.
    #[inline]
    pub fn with_stride<T: Element>(data: &'a [T], rows: usize, cols: usize, stride: usize) -> Result<Self> {
        Self::with_layout(data, Layout::new(rows, cols).stride(stride))
    }

    /// Views elements in any layout, batches included.
    #[inline]
    pub fn with_layout<T: Element>(data: &'a [T], layout: Layout) -> Result<Self> {
        layout.over(T::DATA_TYPE, data.as_ptr().cast_mut().cast(), size_of_val(data)).map(Self::from_checked)
    }

    /// Views bytes as elements of any format, 4-bit and GGML ones included. They need no alignment.
    pub fn from_bytes(data_type: DataType, bytes: &'a [u8], layout: Layout) -> Result<Self> {
        layout.over(data_type, bytes.as_ptr().cast_mut(), bytes.len()).map(Self::from_checked)
    }

    /// Views a slice as a matrix of one row.
    #[inline]
    pub fn row<T: Element>(data: &'a [T]) -> Self {
        Self::from_checked(RawMatrix::new(
            data.as_ptr().cast_mut().cast(),
            T::DATA_TYPE,
            1,
            data.len(),
            data.len(),
        ))
    }

    /// Views one value as a 1×1 matrix.
    #[inline]
    pub fn scalar<T: Element>(value: &'a T) -> Self {
        Self::row(std::slice::from_ref(value))
    }

    #[inline]
    pub(crate) fn from_checked(raw: RawMatrix) -> Self {
        Self { raw, borrow: PhantomData }
    }

    /// The transpose of each matrix. Nothing is copied.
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

    /// The number of matrices.
    #[inline]
    pub fn batch(&self) -> usize {
        self.raw.batch
    }

    /// The format of the elements.
    #[inline]
    pub fn data_type(&self) -> DataType {
        self.raw.data_type
    }

    /// One matrix of the batch, or `None` past its end.
    #[inline]
    pub fn item(&self, index: usize) -> Option<Self> {
        (index < self.batch()).then(|| Self::from_checked(self.raw.item(index)))
    }

    /// One element of the first matrix, as the `f64` that holds it exactly, or `None` outside it.
    /// An element of a GGML block comes dequantised.
    #[inline]
    pub fn get(&self, row: usize, col: usize) -> Option<f64> {
        if row >= self.rows() || col >= self.cols() || self.batch() == 0 {
            return None;
        }
        let (index, address) = (self.raw.index(row, col), self.raw.at(row, col));
        // SAFETY: the element, with its byte or block, is inside the borrowed slice.
        Some(unsafe {
            let nibble = |byte: *mut u8, is_high: bool| (byte.read() >> (4 * u8::from(is_high))) & 0xf;
            match self.data_type() {
                DataType::F32 => address.cast::<f32>().read_unaligned().into(),
                DataType::Bf16 => address.cast::<bf16>().read_unaligned().to_f32().into(),
                DataType::F16 => address.cast::<f16>().read_unaligned().to_f64(),
                DataType::S32 => address.cast::<i32>().read_unaligned().into(),
                DataType::S8 => address.read().cast_signed().into(),
                DataType::U8 => address.read().into(),
                DataType::S4 => ((nibble(address, index % 2 == 1) << 4).cast_signed() >> 4).into(),
                DataType::U4 => nibble(address, index % 2 == 1).into(),
                DataType::F8_E4M3 => e4m3_value(address.read()),
                _ => self.block_terms(row, col).into_iter().fold(-0.0, |sum, term| sum + term),
            }
        })
    }

    /// The [terms](crate::format::BlockFormat::terms) of an element of the first matrix, which has blocks.
    pub(crate) fn block_terms(&self, row: usize, col: usize) -> [f64; 2] {
        let format = self.raw.format();
        assert!(row < self.rows() && col < self.cols() && self.batch() > 0);
        // SAFETY: the element's block is inside the borrowed slice.
        let block = unsafe { std::slice::from_raw_parts(self.raw.at(row, col), format.block_bytes) };
        (format.blocks.expect("the format has blocks").terms)(
            block,
            self.raw.index(row, col) % format.block_len,
        )
    }
}

fn e4m3_value(bits: u8) -> f64 {
    let (exponent, mantissa) = (i32::from(bits >> 3 & 0xf), f64::from(bits & 7) / 8.0);
    let magnitude = match exponent {
        _ if bits & 0x7f == 0x7f => f64::NAN,
        0 => mantissa * 2f64.powi(-6),
        _ => (1.0 + mantissa) * 2f64.powi(exponent - 7),
    };
    if bits < 0x80 { magnitude } else { -magnitude }
}

/// A writable view of a matrix in the caller's memory, or of a batch of matrices.
/// The constructors are those of [`Matrix`].
pub struct MatrixMut<'a> {
    pub(crate) raw: RawMatrix,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> MatrixMut<'a> {
    /// Views exactly `rows` × `cols` elements, stored row after row.
    #[inline]
    pub fn new<T: Element>(data: &'a mut [T], rows: usize, cols: usize) -> Result<Self> {
        Self::with_layout(data, exactly(data.len(), rows, cols)?)
    }

    /// Views rows that start `stride` elements apart.
    #[inline]
    pub fn with_stride<T: Element>(
        data: &'a mut [T],
        rows: usize,
        cols: usize,
        stride: usize,
    ) -> Result<Self> {
        Self::with_layout(data, Layout::new(rows, cols).stride(stride))
    }

    /// Views elements in any layout in which the matrices of a batch do not overlap.
    #[inline]
    pub fn with_layout<T: Element>(data: &'a mut [T], layout: Layout) -> Result<Self> {
        layout
            .over_writable(T::DATA_TYPE, data.as_mut_ptr().cast(), size_of_val(data))
            .map(Self::from_checked)
    }

    /// Views bytes as elements of any format.
    pub fn from_bytes(data_type: DataType, bytes: &'a mut [u8], layout: Layout) -> Result<Self> {
        layout.over_writable(data_type, bytes.as_mut_ptr(), bytes.len()).map(Self::from_checked)
    }

    #[inline]
    pub(crate) fn from_checked(raw: RawMatrix) -> Self {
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
fn exactly(len: usize, rows: usize, cols: usize) -> Result<Layout> {
    if rows.checked_mul(cols) != Some(len) {
        let expected = format_args!("{} elements for {rows}x{cols}", rows as u128 * cols as u128);
        return Err(invalid("matrix data", expected, len));
    }
    Ok(Layout::new(rows, cols))
}

impl fmt::Debug for Matrix<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let RawMatrix { data_type, batch, rows, cols, batch_stride, row_stride, col_stride, .. } = self.raw;
        write!(
            f,
            "Matrix({batch}x{rows}x{cols} {data_type}, strides {batch_stride}, {row_stride} and {col_stride})"
        )
    }
}

impl fmt::Debug for MatrixMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MatrixMut").field(&self.as_matrix()).finish()
    }
}

/// One row, as [`Matrix::row`] gives.
impl<'a, T: Element> From<&'a [T]> for Matrix<'a> {
    #[inline]
    fn from(row: &'a [T]) -> Self {
        Self::row(row)
    }
}

impl<'a, T: Element, const N: usize> From<&'a [T; N]> for Matrix<'a> {
    #[inline]
    fn from(row: &'a [T; N]) -> Self {
        Self::row(row)
    }
}

impl<'a, T: Element> From<&'a Vec<T>> for Matrix<'a> {
    #[inline]
    fn from(row: &'a Vec<T>) -> Self {
        Self::row(row)
    }
}
