//! Column-major quants and 8-bit floats, 32 values of K at a time, so that a kernel can stop at the end of each group.
//!
//! A cache line holds more than that, so its [transposed](super::column_major) lanes wait in a buffer.

use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{CACHE_LINE, Simd, unrolled};

use super::column_major::Transposer;
use super::{Buffer, Chunk, MIN_CHUNK_LANES, Reader, sign_flip, unpack_quants};
use crate::layout::rhs::INT4;
use crate::layout::{LANE_BYTES, LhsFormat, RhsFormat};

pub struct QuantColumns<S, const FORMAT: usize, const NV: usize> {
    simd: S,
    transposer: Transposer<S>,
    /// The bytes of each column that have been handed out.
    consumed: usize,
    sign_flip: i32,
}

impl<S: Simd, const FORMAT: usize, const NV: usize> Reader<S, NV> for QuantColumns<S, FORMAT, NV> {
    const FORMAT: RhsFormat = RhsFormat::ALL[FORMAT];
    const CHUNK_LANES: usize = MIN_CHUNK_LANES;
    type Chunk = QuantChunk<S, NV>;

    #[inline(always)]
    unsafe fn new(simd: S, b: &RawMatrix, buffer: *mut Buffer) -> Self {
        Self {
            simd,
            transposer: Transposer::new(simd, b, buffer),
            consumed: 0,
            sign_flip: i32::from_ne_bytes([sign_flip(b.data_type); LANE_BYTES]),
        }
    }

    #[inline(always)]
    fn start_at(&mut self, col: usize, count: usize) {
        self.transposer.start_at(col, count);
        self.consumed = 0;
    }

    #[inline(always)]
    unsafe fn next_chunk(&mut self, keeps_order: bool) -> Self::Chunk {
        let (simd, first) = (self.simd, self.consumed);
        self.consumed += Self::STORED_LANES * LANE_BYTES;
        let mut chunk = QuantChunk { quants: [[simd.splat_int(0); NV]; MIN_CHUNK_LANES] };
        // SAFETY: the buffer has room for a line of each vector, and a line is whole chunks.
        unsafe {
            let line = (&raw mut (*self.transposer.buffer).line).cast::<[S::I32; NV]>();
            if self.transposer.offset == first {
                for vector in 0..NV {
                    self.transposer.transpose(vector, line.cast::<S::I32>().add(vector), NV);
                }
                self.transposer.offset += CACHE_LINE;
            }
            let lanes = line.add(first % CACHE_LINE / LANE_BYTES);
            unrolled!(i < Self::STORED_LANES, max 8 => unrolled!(v < NV, max 4 => {
                chunk.quants[i][v] = (*lanes.add(i))[v] ^ simd.splat_int(self.sign_flip)
            }));
        }
        if const { FORMAT == INT4 } {
            chunk.split_nibbles(simd, keeps_order);
        }
        chunk
    }
}

impl<S: Simd, const FORMAT: usize, const NV: usize> QuantColumns<S, FORMAT, NV> {
    /// The lanes that 32 quants take in the source.
    const STORED_LANES: usize = if FORMAT == INT4 { MIN_CHUNK_LANES / 2 } else { MIN_CHUNK_LANES };
}

/// 32 quants of each column, in a byte each.
pub struct QuantChunk<S: Simd, const NV: usize> {
    quants: [[S::I32; NV]; MIN_CHUNK_LANES],
}

impl<S: Simd, const NV: usize> QuantChunk<S, NV> {
    /// Moves the low nibbles to the first four lanes, and the high ones to the rest. That puts the even rows before
    /// the odd ones, unless they are then `zipped` together again.
    #[inline(always)]
    fn split_nibbles(&mut self, simd: S, zipped: bool) {
        const HALF: usize = MIN_CHUNK_LANES / 2;
        let (low, mut halves) = (simd.splat_int(0x0f0f_0f0f), self.quants);
        unrolled!(i < HALF, max 4 => unrolled!(v < NV, max 4 => {
            (halves[i][v], halves[HALF + i][v]) = (self.quants[i][v] & low, (self.quants[i][v] >> 4) & low)
        }));
        self.quants = halves;
        if zipped {
            unrolled!(i < HALF, max 4 => unrolled!(v < NV, max 4 => {
                let pairs = exchange(simd, [halves[i][v], halves[HALF + i][v]], 8, 0x00ff_00ff);
                [self.quants[2 * i][v], self.quants[2 * i + 1][v]] = exchange(simd, pairs, 16, 0xffff);
            }));
        }
    }
}

impl<S: Simd, const NV: usize> Chunk<S, NV> for QuantChunk<S, NV> {
    #[inline(always)]
    unsafe fn packed(&self, _: S, lane: usize) -> [S::I32; NV] {
        self.quants[lane]
    }

    #[inline(always)]
    unsafe fn unpacked(&self, simd: S, lhs: LhsFormat, lane: usize, part: usize) -> [S::I32; NV] {
        let mut lanes = self.quants[lane];
        if lhs != LhsFormat::I8x4 {
            unrolled!(v < NV, max 4 => lanes[v] = unpack_quants(simd, lanes[v], lhs, part));
        }
        lanes
    }
}

/// Swaps the odd fields of `a` with the even ones of `b`. Fields are `bits` wide, and `even` masks the even ones.
#[inline(always)]
fn exchange<S: Simd>(simd: S, [a, b]: [S::I32; 2], bits: u32, even: i32) -> [S::I32; 2] {
    let (even, odd) = (simd.splat_int(even), simd.splat_int(!even));
    [(a & even) | ((b << bits) & odd), ((a >> bits) & even) | (b & odd)]
}
