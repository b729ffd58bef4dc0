//! Moving blocks between a caller's matrix, of any format, and rows of whole `f32` vectors.

use std::mem::MaybeUninit;

use zendnnl_base::DataType::{self, *};
use zendnnl_base::data_type::GGML_BLOCK;
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{Ints, MAX_LANES, Simd};

use crate::codes;
use crate::elements::{self, for_vectors};
use crate::split::chunks;

/// The elements of a row that pass through a buffer on the stack at once.
pub const PIECE: usize = 256;

/// Rows of `f32`, not always aligned. A stride of zero repeats one row.
#[derive(Clone, Copy)]
pub struct Rows {
    pub start: *mut f32,
    pub stride: usize,
}

impl Rows {
    #[inline(always)]
    pub fn at(&self, row: usize, col: usize) -> *mut f32 {
        self.start.wrapping_add(row * self.stride + col)
    }

    /// The first rows and columns.
    #[inline(always)]
    pub fn matrix(&self, rows: usize, cols: usize) -> RawMatrix {
        RawMatrix::new(self.start.cast(), F32, rows, cols, self.stride)
    }
}

/// Converts `from` into `to`, padding each row to a whole vector. The padding is zero unless
/// `from` repeats one column.
///
/// # Safety
/// The CPU has the level, `from` is readable, and `to` has room for its padded rows.
#[inline(never)]
pub unsafe fn load<S: Simd>(from: &RawMatrix, to: Rows) {
    // SAFETY: the caller vouches for all that.
    unsafe {
        on_level!(|simd: S| match from.data_type {
            S4 | U4 | Q8_0 | Q4_0 if from.col_stride == 1 => unpack(simd, from, to),
            S4 | U4 | Q8_0 | Q4_0 => convert_and_transpose(simd, from, to),
            _ if from.has_dense_rows() =>
                for_type!(t = from.data_type, [F32, Bf16, F16, S32, S8, U8] => convert(simd, t, from, to)),
            _ if from.col_stride == 0 => repeat(simd, from, to),
            _ if !from.has_dense_cols() => gather::<S>(from, to),
            F32 => transpose(simd, from, to),
            _ => convert_and_transpose(simd, from, to),
        });
    }
}

/// `matrix` itself, if it has dense rows of a type of four bytes.
#[inline]
pub fn dense(matrix: &RawMatrix, data_type: DataType) -> Option<Rows> {
    (matrix.data_type == data_type && matrix.has_dense_rows())
        .then(|| Rows { start: matrix.at(0, 0).cast(), stride: matrix.row_stride })
}

/// `matrix` itself, if it is rows of whole `f32` vectors.
#[inline(always)]
pub fn in_place<S: Simd>(matrix: &RawMatrix) -> Option<Rows> {
    let is_ready = matrix.data_type == F32 && matrix.col_stride == 1 && matrix.cols.is_multiple_of(S::LANES);
    is_ready.then(|| Rows { start: matrix.at(0, 0).cast(), stride: matrix.row_stride })
}

/// `from` as rows of whole vectors: in place if it is that already, and else converted into `spare`.
///
/// # Safety
/// As for [`load`], with `spare` as the target.
#[inline(always)]
pub unsafe fn view<S: Simd>(from: &RawMatrix, spare: *mut f32) -> Rows {
    if let Some(rows) = in_place::<S>(from) {
        return rows;
    }
    let (rows, stride) =
        if from.row_stride == 0 { (1, 0) } else { (from.rows, from.cols.next_multiple_of(S::LANES)) };
    let copy = Rows { start: spare, stride };
    // SAFETY: the caller vouches for both.
    unsafe { load::<S>(&RawMatrix { rows, ..*from }, copy) };
    copy
}

/// Writes padded rows of what [`elements::store`] takes to `to`, and nothing beyond its columns.
///
/// # Safety
/// `to` is writable, and `from` has as many padded rows.
#[inline(always)]
pub unsafe fn store<S: Simd>(simd: S, from: Rows, to: &RawMatrix) {
    // SAFETY: the caller vouches for both.
    unsafe {
        if matches!(to.data_type, S4 | U4) {
            return store_nibbles(simd, from, to);
        }
        if !to.has_dense_rows() {
            return scatter::<S>(from, to);
        }
        let start = to.at(0, 0);
        for_type!(t = to.data_type, [F32, Bf16, F16, S32, S8, U8] => for row in 0..to.rows {
            let (target, size) = (start.add(row * to.row_stride * t.bytes_for(1)), t.bytes_for(1));
            for_vectors!(S, to.cols, |col, count| elements::store(simd, t, target.add(col * size), simd.load(from.at(row, col)), count));
        });
    }
}

/// [`store`], as a call, which keeps it out of a caller's hot loop.
///
/// # Safety
/// The CPU has the level, and the rest is as for that.
#[inline(never)]
pub unsafe fn store_apart<S: Simd>(from: Rows, to: &RawMatrix) {
    // SAFETY: the caller vouches for all that.
    unsafe { on_level!(|simd: S| store(simd, from, to)) }
}

/// Stores a vector at a time beside the target, and moves its elements one by one.
#[inline(never)]
unsafe fn scatter<S: Simd>(from: Rows, to: &RawMatrix) {
    let (mut bytes, size) = ([0u8; MAX_LANES * size_of::<f32>()], to.data_type.bytes_for(1));
    // SAFETY: as for `store`.
    unsafe {
        on_level!(|simd: S| for row in 0..to.rows {
            for cols in chunks(0..to.cols, S::LANES) {
                elements::store(
                    simd,
                    to.data_type,
                    bytes.as_mut_ptr(),
                    simd.load(from.at(row, cols.start)),
                    S::LANES,
                );
                for (col, element) in cols.zip(bytes.chunks_exact(size)) {
                    to.at(row, col).copy_from_nonoverlapping(element.as_ptr(), size);
                }
            }
        });
    }
}

/// Reads elements that have no neighbour in memory, one by one.
#[inline(never)]
unsafe fn gather<S: Simd>(from: &RawMatrix, to: Rows) {
    for row in 0..from.rows {
        for col in 0..from.cols.next_multiple_of(S::LANES) {
            // SAFETY: as for `load`.
            unsafe { to.at(row, col).write_unaligned(elements::read(from, row, col) as f32) };
        }
    }
}

#[inline(always)]
unsafe fn store_nibbles<S: Simd>(simd: S, from: Rows, to: &RawMatrix) {
    let mut bytes = [0u8; PIECE];
    for row in 0..to.rows {
        for piece in chunks(0..to.cols, PIECE) {
            // SAFETY: as for `store`.
            unsafe {
                for i in (0..piece.len()).step_by(S::LANES) {
                    elements::store(
                        simd,
                        U8,
                        bytes.as_mut_ptr().add(i),
                        simd.load(from.at(row, piece.start + i)),
                        S::LANES,
                    );
                }
                codes::store_nibbles(&bytes[..piece.len()], to, row, piece.start);
            }
        }
    }
}

#[inline(always)]
unsafe fn convert<S: Simd>(simd: S, data_type: DataType, from: &RawMatrix, to: Rows) {
    let (start, size) = (from.at(0, 0), data_type.bytes_for(1));
    for row in 0..from.rows {
        let source = start.wrapping_add(row * from.row_stride * size);
        // SAFETY: as for `load`.
        unsafe {
            for_vectors!(S, from.cols, |col, count| {
                simd.store(
                    to.at(row, col),
                    elements::load_floats(simd, data_type, source.add(col * size), count),
                )
            });
        }
    }
}

/// Converts dense rows of a 4-bit or GGML matrix. Those of GGML must start at a whole vector of a block.
#[inline(always)]
unsafe fn unpack<S: Simd>(simd: S, from: &RawMatrix, to: Rows) {
    let (mut codes, midpoint) = ([0u8; PIECE], codes::midpoint(from.data_type));
    for row in 0..from.rows {
        for piece in chunks(0..from.cols, PIECE) {
            codes[piece.len()..piece.len().next_multiple_of(S::LANES)].fill(midpoint as u8);
            // SAFETY: as for `load`.
            unsafe {
                codes::unpack(from, row, piece.start, &mut codes[..piece.len()]);
                for (i, col) in (0..).step_by(S::LANES).zip(piece.step_by(S::LANES)) {
                    let mut values =
                        (simd.load_u8(codes.as_ptr().add(i)) - simd.splat_int(midpoint)).to_float();
                    if matches!(from.data_type, Q8_0 | Q4_0) {
                        debug_assert!(from.index(row, col) % GGML_BLOCK + S::LANES <= GGML_BLOCK);
                        let scale = [from.at(row, col).cast::<u16>().read_unaligned(); MAX_LANES];
                        values = values * simd.load_f16(scale.as_ptr());
                    }
                    simd.store(to.at(row, col), values);
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn repeat<S: Simd>(simd: S, from: &RawMatrix, to: Rows) {
    for row in 0..from.rows {
        // SAFETY: as for `load`.
        unsafe {
            let value = simd.splat(elements::read(from, row, 0) as f32);
            for col in (0..from.cols).step_by(S::LANES) {
                simd.store(to.at(row, col), value);
            }
        }
    }
}

#[inline(always)]
unsafe fn convert_and_transpose<S: Simd>(simd: S, from: &RawMatrix, to: Rows) {
    const HEIGHT: usize = 64;
    let mut columns = MaybeUninit::<[f32; MAX_LANES * HEIGHT]>::uninit();
    let columns = Rows { start: columns.as_mut_ptr().cast(), stride: HEIGHT };
    for cols in chunks(0..from.cols, S::LANES) {
        for rows in chunks(0..from.rows, HEIGHT) {
            let part = from.window(rows.start, cols.start, rows.len(), cols.len());
            let converted =
                RawMatrix::new(columns.start.cast(), F32, cols.len(), rows.len(), HEIGHT).transposed();
            // SAFETY: as for `load`. The part's columns are dense, and fit the buffer.
            unsafe {
                load::<S>(&RawMatrix { col_stride: 1, ..part.transposed() }, columns);
                transpose(simd, &converted, Rows { start: to.at(rows.start, cols.start), ..to });
            }
        }
    }
}

/// Reads f32 with dense columns a square at a time, each column from end to end.
#[inline(always)]
unsafe fn transpose<S: Simd>(simd: S, from: &RawMatrix, to: Rows) {
    let start = from.at(0, 0);
    for cols in chunks(0..from.cols, S::LANES) {
        for rows in chunks(0..from.rows, S::LANES) {
            // SAFETY: as for `load`.
            unsafe {
                let corner = start.add((cols.start * from.col_stride + rows.start) * size_of::<f32>());
                let square =
                    load_transposed(simd, corner, from.col_stride * size_of::<f32>(), cols.len(), rows.len());
                for i in 0..S::LANES {
                    if i < rows.len() {
                        simd.store(to.at(rows.start + i, cols.start), square[i]);
                    }
                }
            }
        }
    }
}

/// Vector i of the result holds word i of each of `lines` lines, which start `stride` bytes apart.
/// Past `lines` and `words`, both at most the lanes, it is zero.
///
/// # Safety
/// Those words are readable.
#[inline(always)]
pub unsafe fn load_transposed<S: Simd>(
    simd: S,
    start: *const u8,
    stride: usize,
    lines: usize,
    words: usize,
) -> [S::F32; MAX_LANES] {
    let mut square = [simd.splat(0.0); MAX_LANES];
    // SAFETY: the caller vouches for the memory.
    unsafe {
        if (lines, words) == (S::LANES, S::LANES) {
            for i in 0..S::LANES {
                square[i] = simd.load(start.add(i * stride).cast());
            }
        } else {
            for i in 0..S::LANES {
                if i < lines {
                    square[i] = simd.load_first(start.add(i * stride).cast(), words);
                }
            }
        }
    }
    simd.transpose(&mut square);
    square
}
