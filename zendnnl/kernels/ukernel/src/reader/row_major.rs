//! Row-major weights: K×N in memory. The columns are in the lanes already, so a lane only gathers its two or four rows.

use zendnnl_base::DataType::{Bf16, F16, F32, U8};
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::io::{load_bits, load_floats};
use zendnnl_simd::{Floats, Simd, unrolled};

use super::{
    Buffer, Chunk, MIN_CHUNK_LANES, Reader, copy_padded, lane_k, sign_flip, starts_on_bytes, unpack_quants,
};
use crate::layout::rhs::INT4;
use crate::layout::{LANE_BYTES, LhsFormat, RhsFormat};

/// With 4 bits, `NV` is even, as a vector of bytes holds two vectors of columns.
pub struct RowMajor<const FORMAT: usize, const NV: usize> {
    b: *const RawMatrix,
    start: *const u8,
    first_col: usize,
    next: RowChunk<FORMAT, NV>,
    /// The rows that can be read without a copy.
    readable: usize,
    /// The rows that have been handed out.
    consumed: usize,
    buffer: *mut Buffer,
}

impl<S: Simd, const FORMAT: usize, const NV: usize> Reader<S, NV> for RowMajor<FORMAT, NV> {
    const FORMAT: RhsFormat = RhsFormat::ALL[FORMAT];
    const CHUNK_LANES: usize = MIN_CHUNK_LANES;
    type Chunk = RowChunk<FORMAT, NV>;

    #[inline(always)]
    unsafe fn new(_: S, b: &RawMatrix, buffer: *mut Buffer) -> Self {
        let (stride, sign_flip) = (b.data_type.bytes_for(b.row_stride), sign_flip(b.data_type));
        let next = RowChunk { start: b.at(0, 0), stride, cols: 0, sign_flip };
        let readable = if starts_on_bytes(b) { b.rows } else { 0 };
        Self { b, start: next.start, first_col: 0, next, readable, consumed: 0, buffer }
    }

    #[inline(always)]
    fn start_at(&mut self, col: usize, count: usize) {
        self.next.start = self.start.wrapping_add(row_bytes::<FORMAT>(col));
        (self.first_col, self.next.cols, self.consumed) = (col, count, 0);
    }

    #[inline(always)]
    unsafe fn next_chunk(&mut self, _: bool) -> Self::Chunk {
        let (mut chunk, first, k) = (self.next, self.consumed, <Self as Reader<S, NV>>::CHUNK_K);
        self.next.start = chunk.start.wrapping_add(k * chunk.stride);
        self.consumed += k;
        if self.consumed > self.readable {
            // SAFETY: the edge buffer has room for a chunk of the most vectors.
            unsafe {
                let (edge, stride) =
                    ((&raw mut (*self.buffer).edge).cast(), row_bytes::<FORMAT>(NV * S::LANES));
                copy_padded(&*self.b, [first, row_bytes::<FORMAT>(self.first_col)], [k, stride], edge);
                (chunk.start, chunk.stride) = (edge, stride);
            }
        }
        chunk
    }
}

/// The bytes of an even number of columns in one row.
#[inline(always)]
const fn row_bytes<const FORMAT: usize>(cols: usize) -> usize {
    if FORMAT == INT4 { cols / 2 } else { cols * LANE_BYTES / lane_k(RhsFormat::ALL[FORMAT]) }
}

/// Where the rows of a chunk are. They are loaded only when a lane is asked for.
#[derive(Clone, Copy)]
pub struct RowChunk<const FORMAT: usize, const NV: usize> {
    start: *const u8,
    stride: usize,
    cols: usize,
    sign_flip: u8,
}

impl<const FORMAT: usize, const NV: usize> RowChunk<FORMAT, NV> {
    const FORMAT: RhsFormat = RhsFormat::ALL[FORMAT];
    /// The loads that a row takes.
    const LOADS: usize = if FORMAT == INT4 { NV / 2 } else { NV };

    /// Lanes of `count` equal fields, which hold the rows from `first` on, `spacing` rows apart.
    ///
    /// # Safety
    /// The chunk has those rows.
    #[inline(always)]
    unsafe fn gather<S: Simd>(&self, simd: S, first: usize, count: usize, spacing: usize) -> [S::I32; NV] {
        let (data_type, cols) = match Self::FORMAT {
            RhsFormat::F32 => (F32, self.cols),
            RhsFormat::Bf16 | RhsFormat::F16 => (Bf16, self.cols),
            RhsFormat::Int8 | RhsFormat::Fp8 => (U8, self.cols),
            RhsFormat::Int4 => (U8, self.cols.div_ceil(2)),
        };
        let ones = [1, 0x0001_0001, 0x0101_0101][count / 2];
        let mut lanes = [simd.splat_int(0); NV];
        unrolled!(field < lane_k(Self::FORMAT), max 4 => if field < count {
            let row = self.start.wrapping_add((first + field * spacing) * self.stride);
            unrolled!(v < Self::LOADS, max 4 => {
                let (col, size) = (v * S::LANES, data_type.bytes_for(1));
                let present = cols.saturating_sub(col).min(S::LANES);
                // SAFETY: only the columns that the row has are loaded.
                let bits = unsafe { load_bits(simd, data_type, row.wrapping_add(col * size), present) };
                lanes[v] = lanes[v] | (bits << (field * 32 / count) as u32);
            })
        });
        if const { Self::FORMAT.is_quantized() } {
            let flips = simd.splat_int(i32::from(self.sign_flip).wrapping_mul(ones));
            unrolled!(v < Self::LOADS, max 4 => lanes[v] = lanes[v] ^ flips);
        }
        if const { FORMAT == INT4 } {
            let (pairs, low) = (lanes, simd.splat_int(0xf * ones));
            unrolled!(v < NV / 2, max 2 => [lanes[2 * v], lanes[2 * v + 1]] = simd.zip(pairs[v] & low, (pairs[v] >> 4) & low));
        }
        lanes
    }
}

impl<S: Simd, const FORMAT: usize, const NV: usize> Chunk<S, NV> for RowChunk<FORMAT, NV> {
    #[inline(always)]
    unsafe fn packed(&self, simd: S, lane: usize) -> [S::I32; NV] {
        let rows = lane_k(Self::FORMAT);
        // SAFETY: those are the rows of one of the chunk's lanes.
        unsafe { self.gather(simd, lane * rows, rows, 1) }
    }

    #[inline(always)]
    unsafe fn unpacked(&self, simd: S, lhs: LhsFormat, lane: usize, part: usize) -> [S::I32; NV] {
        // SAFETY: each arm reads only rows of this lane, and only the columns that they have.
        unsafe {
            if const { matches!(Self::FORMAT, RhsFormat::F32) }
                || matches!(lhs, LhsFormat::Bf16x2 | LhsFormat::I8x4)
            {
                self.packed(simd, lane)
            } else if const { !Self::FORMAT.is_quantized() } {
                let data_type = if Self::FORMAT == RhsFormat::F16 { F16 } else { Bf16 };
                let (row, mut lanes) =
                    (self.start.wrapping_add((2 * lane + part) * self.stride), [simd.splat_int(0); NV]);
                unrolled!(v < NV, max 4 => {
                    let (col, present) = (v * S::LANES, self.cols.saturating_sub(v * S::LANES).min(S::LANES));
                    lanes[v] = load_floats(simd, data_type, row.wrapping_add(2 * col), present).to_bits();
                });
                lanes
            } else if const { FORMAT == INT4 } {
                // Splitting the nibbles once for all four rows is cheaper than gathering each part.
                let mut lanes = self.packed(simd, lane);
                unrolled!(v < NV, max 4 => lanes[v] = unpack_quants(simd, lanes[v], lhs, part));
                lanes
            } else {
                let rows = lhs.kr();
                self.gather(simd, 4 * lane + part, rows, rows)
            }
        }
    }
}
