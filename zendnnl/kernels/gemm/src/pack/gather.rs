//! Reading the columns of A in another order, for weights that were quantised with act-order.

use zendnnl_base::raw::RawMatrix;
use zendnnl_util::convert::PIECE;
use zendnnl_util::{Rows, Span};

/// Runs `load` as if on a matrix whose columns are those of `from` that are listed.
///
/// # Safety
/// `load` is [`convert::load`](zendnnl_util::convert::load) for this CPU, and its conditions hold for such a matrix.
/// `from` has every column in the list, and its elements take whole bytes.
#[inline(never)]
pub unsafe fn gather(load: unsafe fn(&RawMatrix, Rows), from: &RawMatrix, cols: &[u32], to: Rows) {
    let mut buffer = [0u32; PIECE];
    for row in 0..from.rows {
        let (source, buffer) = (Span::of_matrix(&from.window(row, 0, 1, from.cols)), Span::of(&mut buffer));
        for (index, cols) in cols.chunks(PIECE).enumerate() {
            // SAFETY: each type has the size of the elements, and the buffer holds a piece of any.
            unsafe {
                match from.data_type.bytes_for(1) {
                    1 => copy::<u8>(source, from.col_stride, cols, buffer.cast()),
                    2 => copy::<u16>(source.cast(), from.col_stride, cols, buffer.cast()),
                    _ => copy::<u32>(source.cast(), from.col_stride, cols, buffer),
                }
                let piece =
                    RawMatrix::new(buffer.at(0, PIECE).cast(), from.data_type, 1, cols.len(), cols.len());
                load(&piece, to.skip(row, index * PIECE));
            }
        }
    }
}

/// # Safety
/// The row has those columns, `stride` elements apart, and the target has room for them.
unsafe fn copy<T>(row: Span<T>, stride: usize, cols: &[u32], to: Span<T>) {
    for (index, &col) in cols.iter().enumerate() {
        // SAFETY: this is one of those columns.
        unsafe { to.write(index, row.read(col as usize * stride)) };
    }
}
