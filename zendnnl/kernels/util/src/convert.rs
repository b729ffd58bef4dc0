//! Converting between a caller's matrix, of any format and strides, and [`Rows`] of f32.

use std::mem::MaybeUninit;

use zendnnl_base::DataType::{self, *};
use zendnnl_base::format::BlockFormat;
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{Floats, Ints, MAX_LANES, Simd, for_type, for_vectors, io, with_target};

use crate::partition::chunks;
use crate::quants::{self, BlockUnpacker};
use crate::{Rows, Span};

/// The elements of a row that pass through a buffer on the stack at once.
pub const PIECE: usize = 256;

/// Converts `from` into `to`, and dequantises it if it has blocks. Each row is padded to a whole vector: with zeros,
/// unless `from` repeats one column.
///
/// # Safety
/// The CPU has the features of `S`, `from` is readable, and `to` has room for its padded rows.
#[inline(never)]
pub unsafe fn load<S: Simd>(from: &RawMatrix, to: Rows) {
    // SAFETY: each arm gets the order of memory that it expects, and writes only the padded rows.
    unsafe {
        with_target!(|simd: S| match from.format() {
            format if format.block_len > 1 => match &format.blocks {
                _ if from.col_stride != 1 => convert_and_transpose(simd, from, to),
                Some(blocks) => dequantize_blocks(simd, blocks, from, to),
                None => unpack_nibbles(simd, from, to),
            },
            _ if from.has_dense_rows() =>
                for_type!(t = from.data_type, [F32, Bf16, F16, S32, S8, U8, F8_E4M3] => convert_rows(simd, t, from, to)),
            _ if from.col_stride == 0 => broadcast_column(simd, from, to),
            _ if !from.has_dense_cols() => gather(from, to, from.cols.next_multiple_of(S::LANES)),
            _ if from.data_type == F32 => transpose(simd, from, to),
            _ => convert_and_transpose(simd, from, to),
        });
    }
}

/// `from` as rows of whole vectors: where it lies if it is that already, and else converted into `buffer`.
///
/// # Safety
/// The CPU has the features of `S`, `from` is readable, and the buffer has room for its padded rows.
#[inline(always)]
pub unsafe fn view<S: Simd>(from: &RawMatrix, buffer: Span<f32>) -> Rows {
    if let Some(rows) = Rows::of_whole_vectors::<S>(from) {
        return rows;
    }
    let (rows, stride) =
        if from.row_stride == 0 { (1, 0) } else { (from.rows, from.cols.next_multiple_of(S::LANES)) };
    let copy = Rows::new(buffer, stride);
    // SAFETY: this loads no more rows than `from` has.
    unsafe { load::<S>(&RawMatrix { rows, ..*from }, copy) };
    copy
}

/// Writes padded rows of what [`io::store`] takes to `to`, and nothing beyond its columns.
///
/// # Safety
/// The CPU has the features of `S`, `to` is writable, and `from` has as many padded rows.
#[inline(never)]
pub unsafe fn store<S: Simd>(from: Rows, to: &RawMatrix) {
    // SAFETY: the conditions of both are the same.
    unsafe { with_target!(|simd: S| store_inline(simd, from, to)) }
}

/// [`store`], for callers whose blocks are so small that the call would show. It is slow to compile.
///
/// # Safety
/// `to` is writable, and `from` has as many padded rows.
#[inline(always)]
pub unsafe fn store_inline<S: Simd>(simd: S, from: Rows, to: &RawMatrix) {
    // SAFETY: each store writes `count` elements, which end within a row of `to`.
    unsafe {
        if matches!(to.data_type, S4 | U4) {
            return store_nibbles::<S>(from, to);
        }
        if !to.has_dense_rows() {
            return scatter::<S>(from, to);
        }
        if (1..S::LANES).contains(&to.cols) && to.row_stride == to.cols {
            return store_short_rows::<S>(from, to);
        }
        let start = to.at(0, 0);
        for_type!(t = to.data_type, [F32, Bf16, F16, S32, S8, U8] => for row in 0..to.rows {
            let (target, size) = (start.add(row * to.row_stride * t.bytes_for(1)), t.bytes_for(1));
            for_vectors!(S, to.cols, |col, count| io::store(simd, t, target.add(col * size), from.load(simd, row, col), count));
        });
    }
}

/// [`store`] for rows that follow one another and do not fill a vector. Part of a vector is slow to store, so all but the
/// last few are stored whole, and the next rows overwrite the excess.
#[inline(never)]
unsafe fn store_short_rows<S: Simd>(from: Rows, to: &RawMatrix) {
    let (start, len) = (to.at(0, 0), to.rows * to.cols);
    // SAFETY: each store ends within the rows.
    unsafe {
        with_target!(
            |simd: S| for_type!(t = to.data_type, [F32, Bf16, F16, S32, S8, U8] => for row in 0..to.rows {
                let (first, vector) = (row * to.cols, from.load(simd, row, 0));
                if first + S::LANES <= len {
                    io::store(simd, t, start.add(t.bytes_for(first)), vector, S::LANES);
                } else {
                    io::store(simd, t, start.add(t.bytes_for(first)), vector, to.cols);
                }
            })
        );
    }
}

/// [`store`] for a target whose elements are not adjacent: each vector is converted, and then moved element by element.
#[inline(never)]
unsafe fn scatter<S: Simd>(from: Rows, to: &RawMatrix) {
    let (mut bytes, size) = ([0u8; MAX_LANES * size_of::<f32>()], to.data_type.bytes_for(1));
    // SAFETY: the array holds a vector of any type, and only elements of `to` are written.
    unsafe {
        with_target!(|simd: S| for row in 0..to.rows {
            for cols in chunks(0..to.cols, S::LANES) {
                io::store(simd, to.data_type, bytes.as_mut_ptr(), from.load(simd, row, cols.start), S::LANES);
                for (col, element) in cols.zip(bytes.chunks_exact(size)) {
                    to.at(row, col).copy_from_nonoverlapping(element.as_ptr(), size);
                }
            }
        });
    }
}

/// [`store`] for s4 and u4.
#[inline(never)]
unsafe fn store_nibbles<S: Simd>(from: Rows, to: &RawMatrix) {
    let mut bytes = [0u8; PIECE];
    // SAFETY: a piece, padded to whole vectors, fits the array, and lies within a row of `to`.
    unsafe {
        with_target!(|simd: S| for row in 0..to.rows {
            for piece in chunks(0..to.cols, PIECE) {
                for i in (0..piece.len()).step_by(S::LANES) {
                    io::store(
                        simd,
                        U8,
                        bytes.as_mut_ptr().add(i),
                        from.load(simd, row, piece.start + i),
                        S::LANES,
                    );
                }
                quants::store_nibbles(&bytes[..piece.len()], to, row, piece.start);
            }
        });
    }
}

/// [`load`] for elements that are not adjacent in either direction, one by one, into rows of `width`.
#[inline(never)]
unsafe fn gather(from: &RawMatrix, to: Rows, width: usize) {
    for row in 0..from.rows {
        for col in 0..width {
            // SAFETY: `read` gives zero for the padding, for which `to` has room.
            unsafe { to.row(row).write(col, from.read(row, col) as f32) };
        }
    }
}

/// [`load`] for contiguous rows of a constant type.
#[inline(always)]
unsafe fn convert_rows<S: Simd>(simd: S, data_type: DataType, from: &RawMatrix, to: Rows) {
    let (start, size) = (from.at(0, 0), data_type.bytes_for(1));
    for row in 0..from.rows {
        let source = start.wrapping_add(row * from.row_stride * size);
        // SAFETY: each load reads `count` elements, which end within the row.
        unsafe {
            for_vectors!(S, from.cols, |col, count| {
                to.store(simd, row, col, io::load_floats(simd, data_type, source.add(col * size), count))
            });
        }
    }
}

/// [`load`] for contiguous rows of s4 or u4.
#[inline(always)]
unsafe fn unpack_nibbles<S: Simd>(simd: S, from: &RawMatrix, to: Rows) {
    let (mut quants, zero) = ([0u8; PIECE], from.format().quant_offset());
    for row in 0..from.rows {
        for piece in chunks(0..from.cols, PIECE) {
            quants[piece.len()..piece.len().next_multiple_of(S::LANES)].fill(zero as u8);
            // SAFETY: the piece lies within the row, and its whole vectors fit the array.
            unsafe {
                quants::unpack_nibbles(from, row, piece.start, &mut quants[..piece.len()]);
                for (i, col) in (0..).step_by(S::LANES).zip(piece.step_by(S::LANES)) {
                    to.store(
                        simd,
                        row,
                        col,
                        (simd.load_u8(quants.as_ptr().add(i)) - simd.splat_int(zero)).to_float(),
                    );
                }
            }
        }
    }
}

/// [`load`] for contiguous rows of a block format, which start at a whole group.
#[inline(always)]
unsafe fn dequantize_blocks<S: Simd>(simd: S, format: &'static BlockFormat, from: &RawMatrix, to: Rows) {
    let (mut unpacker, zero) = (BlockUnpacker::new(format), simd.splat_int(from.format().quant_offset()));
    for row in 0..from.rows {
        let mut col = 0;
        while col < from.cols {
            // SAFETY: the column is within the row, and the quants have a vector to spare.
            unsafe {
                let part = unpacker.unpack(from, row, col);
                for (group, params) in chunks(0..part.len, format.group_len).zip(part.params) {
                    // Adding -0 changes nothing, not even the sign of a zero.
                    let offset = simd.splat(if format.has_offsets() { params.offset } else { -0.0 });
                    for_vectors!(S, group.len(), |i, count| {
                        let integers =
                            (simd.load_u8(part.quants.as_ptr().add(group.start + i)) - zero).to_float();
                        let values = integers.mul_add(simd.splat(params.scale), offset);
                        to.store(simd, row, col + group.start + i, io::pad(simd, values, count, 0.0))
                    });
                }
                col += part.len;
            }
        }
    }
}

/// [`load`] for a matrix that repeats one column.
#[inline(always)]
unsafe fn broadcast_column<S: Simd>(simd: S, from: &RawMatrix, to: Rows) {
    for row in 0..from.rows {
        // SAFETY: this reads one element of the row, and writes its padded length.
        unsafe {
            let value = simd.splat(from.read(row, 0) as f32);
            for col in (0..from.cols).step_by(S::LANES) {
                to.store(simd, row, col, value);
            }
        }
    }
}

/// [`load`] for contiguous columns of any type. They are converted to f32 on the stack first.
#[inline(always)]
unsafe fn convert_and_transpose<S: Simd>(simd: S, from: &RawMatrix, to: Rows) {
    const HEIGHT: usize = 64;
    let mut buffer = MaybeUninit::<[f32; MAX_LANES * HEIGHT]>::uninit();
    let columns = Rows::new(Span::of_uninit(&mut buffer), HEIGHT);
    for cols in chunks(0..from.cols, S::LANES) {
        for rows in chunks(0..from.rows, HEIGHT) {
            let part = from.window(rows.start, cols.start, rows.len(), cols.len());
            // SAFETY: the part's columns are contiguous and fit the buffer, which is written before it is read.
            unsafe {
                load::<S>(&RawMatrix { col_stride: 1, ..part.transposed() }, columns);
                transpose(
                    simd,
                    &columns.matrix(cols.len(), rows.len()).transposed(),
                    to.skip(rows.start, cols.start),
                );
            }
        }
    }
}

/// [`load`] for contiguous columns of f32, a square at a time. Each column is read from end to end.
#[inline(always)]
unsafe fn transpose<S: Simd>(simd: S, from: &RawMatrix, to: Rows) {
    let columns = Rows::new(Span::of_matrix(from).cast(), from.col_stride);
    for cols in chunks(0..from.cols, S::LANES) {
        for rows in chunks(0..from.rows, S::LANES) {
            // SAFETY: only the square's own rows and columns are read, and only its rows are written.
            unsafe {
                let square =
                    load_transposed(simd, columns.skip(cols.start, rows.start), cols.len(), rows.len());
                for i in 0..S::LANES {
                    if i < rows.len() {
                        to.store(simd, rows.start + i, cols.start, square[i]);
                    }
                }
            }
        }
    }
}

/// Transposes the first `rows` × `cols` of `from`, both at most a vector's lanes. Vector i of the result holds
/// column i, and the rest of the square is zero.
///
/// # Safety
/// Those elements are readable.
#[inline(always)]
pub unsafe fn load_transposed<S: Simd>(simd: S, from: Rows, rows: usize, cols: usize) -> [S::F32; MAX_LANES] {
    let (mut square, start) = ([simd.splat(0.0); MAX_LANES], from.start(rows, cols));
    // SAFETY: each load reads `cols` elements of one of the rows.
    unsafe {
        if (rows, cols) == (S::LANES, S::LANES) {
            for i in 0..S::LANES {
                square[i] = simd.load(start.wrapping_add(i * from.stride));
            }
        } else {
            for i in 0..S::LANES {
                if i < rows {
                    square[i] = simd.load_first(start.wrapping_add(i * from.stride), cols);
                }
            }
        }
    }
    simd.transpose(&mut square);
    square
}
