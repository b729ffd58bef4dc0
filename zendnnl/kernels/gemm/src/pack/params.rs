//! Bringing the caller's tables of quantisation parameters into the form that the micro-kernels read.

use zendnnl_base::raw::RawMatrix;
use zendnnl_ukernel::layout::RhsLayout;
use zendnnl_ukernel::params::ParamTable;
use zendnnl_util::Span;

/// Whether part of a caller's table can be read where it lies, in whole vectors.
#[inline]
pub fn is_readable(table: &RawMatrix, rhs: RhsLayout) -> bool {
    table.col_stride == 1 && rhs.whole_vectors(table.cols) == table.cols
}

/// A [readable](is_readable) table, which starts at the tile's first column.
#[inline]
pub fn in_place(table: &RawMatrix, rhs: RhsLayout) -> ParamTable {
    let (data_type, start) = (table.data_type, table.at(0, 0));
    let stride = if table.rows > 1 { data_type.bytes_for(table.row_stride) } else { 0 };
    ParamTable { start, data_type, stride, panel_stride: data_type.bytes_for(rhs.nr) }
}

/// Copies a table into dense rows of `width` entries, padded with zeros, and returns the copy.
///
/// # Safety
/// The table is readable, and `to` has room for those rows.
pub unsafe fn copy(from: &RawMatrix, to: Span<u8>, width: usize) -> RawMatrix {
    // SAFETY: each type has the size of the entries.
    unsafe {
        match from.data_type.bytes_for(1) {
            1 => copy_as::<u8>(from, to, width),
            2 => copy_as::<u16>(from, to.cast(), width),
            _ => copy_as::<u32>(from, to.cast(), width),
        }
    }
    RawMatrix::new(
        to.at(0, from.data_type.bytes_for(from.rows * width)),
        from.data_type,
        from.rows,
        width,
        width,
    )
}

/// [`copy`], for entries of the size of `T`.
unsafe fn copy_as<T>(from: &RawMatrix, to: Span<T>, width: usize) {
    let source = Span::of_matrix(from).cast::<T>();
    // SAFETY: every index is within the table, or within its padded copy.
    unsafe {
        if from.cols < width {
            to.zero(from.rows * width);
        }
        if from.col_stride == 1 {
            for row in 0..from.rows {
                to.skip(row * width).copy_from(source.at(row * from.row_stride, from.cols), from.cols);
            }
            return;
        }
        for col in 0..from.cols {
            for row in 0..from.rows {
                to.write(row * width + col, source.read(row * from.row_stride + col * from.col_stride));
            }
        }
    }
}
