//! Reading the caller's weights in the order of a packed panel, with one column of B in each lane.
//!
//! The [packing](crate::pack) kernels store what a reader gives, and the [in-place](crate::in_place) micro-kernels
//! multiply it at once. Both read B a *chunk* at a time: a few lanes along K of each of `NV` vectors of columns.

mod column_major;
mod quant_columns;
mod row_major;

use std::mem::MaybeUninit;

use zendnnl_base::DataType::{self, S4, U4};
use zendnnl_base::format::Format;
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{MAX_LANES, Simd};

pub(crate) use self::column_major::ColumnMajor;
pub(crate) use self::quant_columns::QuantColumns;
pub(crate) use self::row_major::RowMajor;
use crate::layout::{LANE_BYTES, LhsFormat, RhsFormat};

/// The lanes of each column in the shortest chunk. For quants that is 32 values of K, the shortest common group.
pub const MIN_CHUNK_LANES: usize = 8;

/// The values of K in the longest chunk.
pub const MAX_CHUNK_K: usize = column_major::LINE_LANES * lane_k(RhsFormat::Int8);

/// The most vectors of columns that are read together.
const MAX_VECTORS: usize = 4;

/// The values of K in a lane from a reader.
#[inline]
pub const fn lane_k(format: RhsFormat) -> usize {
    if matches!(format, RhsFormat::F16) { 2 } else { format.kr() }
}

/// Whether B is read as row-major: K×N in memory. Otherwise it is column-major: N×K in memory.
#[inline]
pub fn is_row_major(b: &RawMatrix) -> bool {
    b.col_stride == 1 && (b.cols > 1 || b.row_stride != 1)
}

/// Whether every contiguous row or column starts on a byte. Any other is copied before it is read.
#[inline]
pub fn starts_on_bytes(b: &RawMatrix) -> bool {
    let line_stride = if is_row_major(b) { b.row_stride } else { b.col_stride };
    !matches!(b.data_type, S4 | U4) || (b.first | line_stride | b.batch_stride).is_multiple_of(2)
}

/// The workspace of a reader.
#[repr(C, align(64))]
pub struct Buffer {
    /// A cache line of each column, transposed.
    line: MaybeUninit<[[f32; MAX_VECTORS * MAX_LANES]; column_major::LINE_LANES]>,
    /// A padded copy of the edge of B, where whole loads would pass its end.
    edge: MaybeUninit<[[u8; MAX_VECTORS * MAX_LANES * LANE_BYTES]; MIN_CHUNK_LANES]>,
}

/// Walks down up to `NV` vectors of columns. Past the last row, it gives zeros for floats and for quants.
pub(crate) trait Reader<S: Simd, const NV: usize> {
    const FORMAT: RhsFormat;
    /// The lanes of each column in a chunk.
    const CHUNK_LANES: usize;
    /// The values of K in a chunk.
    const CHUNK_K: usize = Self::CHUNK_LANES * lane_k(Self::FORMAT);
    type Chunk: Chunk<S, NV>;

    /// # Safety
    /// `b` has this reader's format and order. For as long as the reader is used, `b` stays readable and does not
    /// move, and nothing else uses the buffer.
    unsafe fn new(simd: S, b: &RawMatrix, buffer: *mut Buffer) -> Self;

    /// Goes to the top of `count` columns, from one that is a multiple of `NV` vectors.
    fn start_at(&mut self, col: usize, count: usize);

    /// Unless it `keeps_order`, a chunk of column-major s4 or u4 has its even rows first, which halves the work.
    /// Integer sums do not depend on the order, as long as A has the same one.
    ///
    /// # Safety
    /// The matrix has the columns that the reader was started at, and at least one row of this chunk.
    unsafe fn next_chunk(&mut self, keeps_order: bool) -> Self::Chunk;
}

/// # Safety
/// For the unsafe methods: the reader has not moved on, and `lane` is below its `CHUNK_LANES`.
pub(crate) trait Chunk<S: Simd, const NV: usize> {
    /// A lane as it is packed: one f32, two 16-bit floats, or four quants in a byte each.
    unsafe fn packed(&self, simd: S, lane: usize) -> [S::I32; NV];

    /// Part of that lane, unpacked to match a lane of A. Under f32 activations, a quant is still an integer.
    unsafe fn unpacked(&self, simd: S, lhs: LhsFormat, lane: usize, part: usize) -> [S::I32; NV];
}

/// Unpacks two of four quants for [`LhsFormat::I16x2`], or else one of them.
#[inline(always)]
pub(crate) fn unpack_quants<S: Simd>(simd: S, quants: S::I32, lhs: LhsFormat, part: usize) -> S::I32 {
    (quants >> (8 * part as u32)) & simd.splat_int(if lhs == LhsFormat::I16x2 { 0x00ff_00ff } else { 0xff })
}

/// What to XOR with a stored byte to get quants, which are unsigned.
#[inline(always)]
fn sign_flip(data_type: DataType) -> u8 {
    Format::of(data_type).quant_offset() as u8 * if matches!(data_type, S4 | U4) { 0x11 } else { 1 }
}

/// Copies the edge of a matrix with contiguous rows into `lines` lines of `bytes` each, from row `first[0]` and
/// byte `first[1]` on. What the matrix lacks is filled with bytes that become zeros.
///
/// # Safety
/// The matrix is readable, and `to` has room for `lines * bytes`.
#[cold]
#[inline(never)]
unsafe fn copy_padded(from: &RawMatrix, first: [usize; 2], [lines, bytes]: [usize; 2], to: *mut u8) {
    let (filler, has_nibbles) = (sign_flip(from.data_type), matches!(from.data_type, S4 | U4));
    let left = whole_bytes(from).saturating_sub(first[1]);
    // SAFETY: only bytes that hold an element of a row are read, and only the lines of `to` are written.
    unsafe {
        to.write_bytes(filler, lines * bytes);
        for (line, row) in (first[0]..from.rows).take(lines).enumerate() {
            let (source, target) = (from.at(row, 0).wrapping_add(first[1]), to.add(line * bytes));
            let shift = if has_nibbles { from.index(row, 0) % 2 * 4 } else { 0 };
            if shift == 0 {
                target.copy_from_nonoverlapping(source, left.min(bytes));
            } else {
                for i in 0..left.min(bytes) {
                    *target.add(i) = *source.add(i) >> 4 | *source.add(i + 1) << 4;
                }
            }
            if has_nibbles && from.cols % 2 == 1 && left < bytes && first[1] <= whole_bytes(from) {
                *target.add(left) = (*source.add(left) >> shift & 0xf) | (filler & 0xf0);
            }
        }
    }
}

/// The bytes that a contiguous row fills completely.
#[inline(always)]
fn whole_bytes(matrix: &RawMatrix) -> usize {
    if matches!(matrix.data_type, S4 | U4) {
        matrix.cols / 2
    } else {
        matrix.data_type.bytes_for(matrix.cols)
    }
}
