//! Where the elements of a matrix lie, and whether its memory holds them.

use crate::DataType;
use crate::error::{Result, invalid};
use crate::format::Format;
use crate::raw::RawMatrix;

/// The shape and strides of a matrix, or of a batch of them, stored row after row. Strides count elements.
///
/// The 4 heads of 10 tokens, each of 8 values, where a token's heads lie side by side, are
/// `Layout::new(10, 8).stride(32).batch(4).batch_stride(8)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Layout {
    rows: usize,
    cols: usize,
    stride: usize,
    batch: usize,
    batch_stride: Option<usize>,
}

impl Layout {
    /// One matrix, with nothing between its rows.
    #[inline]
    pub fn new(rows: usize, cols: usize) -> Self {
        Self { rows, cols, stride: cols, batch: 1, batch_stride: None }
    }

    /// Rows start this far apart; BLAS calls that the leading dimension. What lies between them is never touched.
    #[inline]
    pub fn stride(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    /// This many matrices.
    #[inline]
    pub fn batch(self, batch: usize) -> Self {
        Self { batch, ..self }
    }

    /// The matrices start this far apart. The default is rows × stride.
    #[inline]
    pub fn batch_stride(self, batch_stride: usize) -> Self {
        Self { batch_stride: Some(batch_stride), ..self }
    }

    /// Lays this over `bytes` bytes of memory, if they hold it.
    #[inline]
    pub(crate) fn over(self, data_type: DataType, start: *mut u8, bytes: usize) -> Result<RawMatrix> {
        let Self { rows, cols, stride, batch, .. } = self;
        if stride < cols {
            return Err(invalid(
                "matrix stride",
                format_args!("at least the {cols} elements of a row"),
                stride,
            ));
        }
        // The stride of an axis that is never stepped along is unchecked, so it must not reach address arithmetic.
        let is_empty = rows == 0 || cols == 0 || batch == 0;
        let row_stride = if rows > 1 && !is_empty { stride } else { cols };
        let batch_stride =
            if batch > 1 && !is_empty { self.batch_stride.unwrap_or(rows.saturating_mul(stride)) } else { 0 };

        let Format { block_len, blocks, .. } = Format::of(data_type);
        if blocks.is_some() && !(cols | row_stride | batch_stride).is_multiple_of(*block_len) {
            let expected = format_args!("rows and strides in whole {data_type} blocks of {block_len}");
            return Err(invalid("matrix layout", expected, self.describe()));
        }
        let last_start = |count: usize, stride: usize| count.saturating_sub(1).saturating_mul(stride);
        let extent =
            last_start(batch, batch_stride).saturating_add(last_start(rows, row_stride)).saturating_add(cols);
        if !is_empty && data_type.bytes_for(extent) > bytes {
            if data_type.bytes_for(extent) > isize::MAX as usize {
                return Err(invalid("matrix layout", "one that fits the address space", self.describe()));
            }
            let expected = format_args!(
                "at least {} bytes for {} of {data_type}",
                data_type.bytes_for(extent),
                self.describe()
            );
            return Err(invalid("matrix data", expected, bytes));
        }
        Ok(RawMatrix {
            start,
            first: 0,
            data_type,
            rows,
            cols,
            row_stride,
            col_stride: 1,
            batch,
            batch_stride,
        })
    }

    /// As [`Layout::over`], for memory that is written: no two elements may share a place.
    #[inline]
    pub(crate) fn over_writable(
        self,
        data_type: DataType,
        start: *mut u8,
        bytes: usize,
    ) -> Result<RawMatrix> {
        let raw = self.over(data_type, start, bytes)?;
        let RawMatrix { rows, cols, row_stride, batch, batch_stride, .. } = raw;
        if batch > 1 && !raw.is_empty() {
            let one_after_another = batch_stride >= (rows - 1) * row_stride + cols;
            let side_by_side = batch_stride >= cols && row_stride >= (batch - 1) * batch_stride + cols;
            if !one_after_another && !side_by_side {
                return Err(invalid("matrix layout", "outputs that do not overlap", self.describe()));
            }
        }
        Ok(raw)
    }

    #[cold]
    fn describe(&self) -> String {
        let Self { rows, cols, stride, batch, batch_stride } = *self;
        let matrix = format!("{rows}x{cols} with stride {stride}");
        match batch {
            1 => matrix,
            _ => format!(
                "{batch} times {matrix}, {} apart",
                batch_stride.unwrap_or(rows.saturating_mul(stride))
            ),
        }
    }
}
