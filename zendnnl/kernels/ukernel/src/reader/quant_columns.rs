//! Column-major quants, 32 values of K at a time: s8, u8, s4, u4, and blocks that are a scale and then quants.
//!
//! Once they are [transposed](super::column_major), even blocks of 18 or 34 bytes come apart with shifts and masks.
//! Blocks and cache lines do not end together, so the transposed lanes wait in a small ring buffer.

use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{CACHE_LINE, Simd, unrolled};

use super::column_major::{LINE_LANES, Transposer};
use super::{Buffer, Chunk, MIN_CHUNK_LANES, Reader, sign_flip, unpack_quants};
use crate::layout::rhs::INT4;
use crate::layout::{LANE_BYTES, LhsFormat, RhsFormat};

/// The lanes in the ring: a cache line, and what is left of the one before.
const RING: usize = 2 * LINE_LANES;
/// The first lanes are repeated after the last, so that a block that wraps around is still contiguous.
pub const RING_SLOTS: usize = RING + MIN_CHUNK_LANES;

const SCALE_BYTES: usize = 2;

pub struct QuantColumns<S, const FORMAT: usize, const NV: usize> {
    simd: S,
    transposer: Transposer<S>,
    /// The bytes of each column that have left the ring.
    consumed: usize,
    /// Whether an f16 scale comes before every 32 quants.
    has_scales: bool,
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
            has_scales: b.format().blocks.is_some(),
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
        self.consumed += Self::STORED_LANES * LANE_BYTES + if self.has_scales { SCALE_BYTES } else { 0 };
        let zeros = [simd.splat_int(0); NV];
        // SAFETY: a chunk is shorter than a line, so after one more line it is in the ring, contiguous from `slots`.
        unsafe {
            if self.transposer.offset < self.consumed {
                self.refill();
            }
            let slots = self.ring().add(first / LANE_BYTES % RING).cast_const();
            let mut chunk =
                QuantChunk { quants: [zeros; MIN_CHUNK_LANES], scales: zeros, has_scales: self.has_scales };
            macro_rules! take {
                (|$i:ident, $v:ident| $lane:expr) => {
                    unrolled!($i < Self::STORED_LANES, max 8 => unrolled!($v < NV, max 4 => {
                        chunk.quants[$i][$v] = $lane ^ simd.splat_int(self.sign_flip)
                    }))
                };
            }
            // Every other block starts in the middle of a lane, and then its quants are aligned.
            if !self.has_scales {
                take!(|i, v| (*slots.add(i))[v]);
            } else if first.is_multiple_of(LANE_BYTES) {
                unrolled!(v < NV, max 4 => chunk.scales[v] = (*slots)[v] & simd.splat_int(0xffff));
                take!(|i, v| (((*slots.add(i))[v] >> 16) | ((*slots.add(i + 1))[v] << 16)));
            } else {
                unrolled!(v < NV, max 4 => chunk.scales[v] = (*slots)[v] >> 16);
                take!(|i, v| (*slots.add(i + 1))[v]);
            }
            if const { FORMAT == INT4 } {
                chunk.split_nibbles(simd, keeps_order && !self.has_scales);
            }
            chunk
        }
    }
}

impl<S: Simd, const FORMAT: usize, const NV: usize> QuantColumns<S, FORMAT, NV> {
    /// The lanes that 32 quants take in the source.
    const STORED_LANES: usize = if FORMAT == INT4 { MIN_CHUNK_LANES / 2 } else { MIN_CHUNK_LANES };

    #[inline(always)]
    fn ring(&self) -> *mut [S::I32; NV] {
        // The ring is the buffer's first field.
        self.transposer.buffer.cast()
    }

    /// Transposes the next cache line of each column into the ring.
    ///
    /// # Safety
    /// The matrix and the buffer are as [`Reader::new`] needs them.
    #[inline(always)]
    unsafe fn refill(&mut self) {
        let (ring, slot) = (self.ring(), self.transposer.offset / LANE_BYTES % RING);
        // SAFETY: a line starts at the ring's first slot or at its middle one, and so fits.
        unsafe {
            for vector in 0..NV {
                self.transposer.transpose(vector, ring.add(slot).cast::<S::I32>().add(vector), NV);
            }
            if self.has_scales && slot == 0 {
                unrolled!(i < MIN_CHUNK_LANES, max 8 => *ring.add(RING + i) = *ring.add(i));
            }
        }
        self.transposer.offset += CACHE_LINE;
    }
}

/// 32 quants of each column, in a byte each.
pub struct QuantChunk<S: Simd, const NV: usize> {
    quants: [[S::I32; NV]; MIN_CHUNK_LANES],
    scales: [S::I32; NV],
    has_scales: bool,
}

impl<S: Simd, const NV: usize> QuantChunk<S, NV> {
    /// Moves the low nibbles to the first four lanes, and the high ones to the rest. In a block, that is the order of
    /// K. In s4 and u4 it puts the even rows before the odd ones, unless they are then `zipped` together again.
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

    #[inline(always)]
    fn scales(&self) -> Option<[S::I32; NV]> {
        if self.has_scales { Some(self.scales) } else { None }
    }
}

/// Swaps the odd fields of `a` with the even ones of `b`. Fields are `bits` wide, and `even` masks the even ones.
#[inline(always)]
fn exchange<S: Simd>(simd: S, [a, b]: [S::I32; 2], bits: u32, even: i32) -> [S::I32; 2] {
    let (even, odd) = (simd.splat_int(even), simd.splat_int(!even));
    [(a & even) | ((b << bits) & odd), ((a >> bits) & even) | (b & odd)]
}
