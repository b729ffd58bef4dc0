//! The generic in-place micro-kernel, which multiplies every row of A by each lane of B as soon as that is read.

use std::hint::black_box;

use zendnnl_simd::{
    CACHE_LINE, Floats, I32, Ints, Simd, Target, Vectors, array_of, opaque_pointer, prefetch_l1, prefetch_l2,
    unrolled, with_target,
};

use super::{InPlaceArgs, LinePrefetcher};
use crate::dequant::Dequantizer;
use crate::dot::Dot;
use crate::layout::rhs::{FP8, INT8};
use crate::layout::{LANE_BYTES, LhsFormat, RhsFormat};
use crate::params::RhsParams;
use crate::reader::{Chunk, MIN_CHUNK_LANES, Reader, lane_k};
use crate::rescale::Stretch;

/// An unrolled loop over the rows of the tile.
macro_rules! each_row {
    ($row:ident => $body:expr) => {
        unrolled!($row < MR, max 16 => $body)
    };
}

/// An unrolled loop over the vectors in a row.
macro_rules! each_vector {
    ($v:ident => $body:expr) => {
        unrolled!($v < NV, max 4 => $body)
    };
}

/// The [function](super::InPlaceKernel::function) for `MR` rows that takes `NV` vectors of columns at a time.
pub unsafe fn multiply<
    D: Dot,
    R: Reader<D::Simd, NV>,
    const GROUPED: bool,
    const MR: usize,
    const NV: usize,
>(
    args: &InPlaceArgs<'_>,
    prefetcher: &mut LinePrefetcher,
) {
    // SAFETY: the kernel's features include those of its vectors. B's columns are a multiple of NR, so every tile
    // lies within it.
    unsafe {
        with_target!(|target: D::Target| {
            let (simd, nr) = (D::Simd::assume(), NV * D::Simd::LANES);
            let mut reader = R::new(simd, &args.b, args.buffer);
            for col in (0..args.b.cols).step_by(nr) {
                reader.start_at(col, nr);
                let mut state = KLoop::<D, R, GROUPED, MR, NV> {
                    target,
                    simd,
                    a: args.a,
                    reader: &mut reader,
                    prefetcher,
                    first_vector: col / D::Simd::LANES,
                    column_sums: [simd.splat_int(0); NV],
                };
                let mut acc = state.load(args);
                if const { GROUPED } {
                    state.accumulate_rescaling(&mut acc, args);
                } else {
                    state.accumulate(&mut acc, args);
                }
                state.store(&acc, args);
            }
        });
    }
}

type Tile<D, const MR: usize, const NV: usize> = [[I32<<D as Dot>::Simd>; NV]; MR];

/// The state of the K loop of one tile.
///
/// # Safety
/// For every unsafe method: the arguments are as [`InPlaceArgs`] describes them, and the tile is within B.
struct KLoop<'a, D: Dot, R, const GROUPED: bool, const MR: usize, const NV: usize> {
    target: D::Target,
    simd: D::Simd,
    a: *const i32,
    reader: &'a mut R,
    prefetcher: &'a mut LinePrefetcher,
    /// The tile's first vector of columns, within the call's.
    first_vector: usize,
    column_sums: [I32<D::Simd>; NV],
}

impl<D: Dot, R: Reader<D::Simd, NV>, const GROUPED: bool, const MR: usize, const NV: usize>
    KLoop<'_, D, R, GROUPED, MR, NV>
{
    const LANES: usize = D::Simd::LANES;
    /// The lanes of A for each lane of B.
    const PARTS: usize = lane_k(R::FORMAT) / D::LHS.kr();
    /// The bytes of B that one lane of the tile's columns takes in the source.
    const LANE_ROW_BYTES: usize =
        NV * Self::LANES * if matches!(R::FORMAT, RhsFormat::Int4) { LANE_BYTES / 2 } else { LANE_BYTES };
    const DEQUANTIZES: bool = R::FORMAT.is_quantized() && !D::LHS.is_integer();
    const SUMS_COLUMNS: bool = D::LHS.is_integer() && !GROUPED;

    #[inline(always)]
    fn stored_tile(&self, args: &InPlaceArgs<'_>) -> *mut Tile<D, MR, NV> {
        args.accumulators.wrapping_add(self.first_vector * MR * Self::LANES).cast()
    }

    #[inline(always)]
    unsafe fn load(&self, args: &InPlaceArgs<'_>) -> Tile<D, MR, NV> {
        let (mut acc, stored) = ([[self.simd.splat_int(0); NV]; MR], self.stored_tile(args));
        if !args.is_first {
            // SAFETY: the previous block of K stored them there, aligned to a vector.
            each_row!(row => each_vector!(v => acc[row][v] = unsafe { (*stored)[row][v] }));
        }
        acc
    }

    #[inline(always)]
    unsafe fn store(&self, acc: &Tile<D, MR, NV>, args: &InPlaceArgs<'_>) {
        let (simd, stored) = (self.simd, self.stored_tile(args));
        // SAFETY: the accumulators and the column sums both cover the tile's columns.
        unsafe {
            each_row!(row => each_vector!(v => (*stored)[row][v] = acc[row][v]));
            if const { Self::SUMS_COLUMNS } && !args.column_sums.is_null() {
                let shifts = simd.splat_int(D::RHS_SHIFT * args.b.rows.next_multiple_of(R::CHUNK_K) as i32);
                each_vector!(v => {
                    let sums = args.column_sums.add((self.first_vector + v) * Self::LANES).cast();
                    let before = if args.is_first { simd.splat_int(0) } else { simd.load(sums).to_bits() };
                    simd.store(sums, (before + self.column_sums[v] + shifts).as_floats());
                });
            }
        }
    }

    #[inline(always)]
    unsafe fn next_chunk(&mut self) -> R::Chunk {
        // SAFETY: the loops take no more chunks than B has.
        unsafe { self.reader.next_chunk(!D::LHS.is_integer()) }
    }

    /// Accumulates the reader's latest chunk, and spreads the prefetches for a later one among the arithmetic.
    #[inline(always)]
    unsafe fn add_chunk(
        &mut self,
        acc: &mut Tile<D, MR, NV>,
        chunk: &R::Chunk,
        dequantizers: &[Dequantizer<D::Simd>; NV],
    ) {
        let (mut ahead, stride) = (self.prefetcher.next_chunk(), self.prefetcher.stride);
        // SAFETY: each lane is one of the chunk's.
        unsafe {
            if const { R::CHUNK_LANES > MIN_CHUNK_LANES } {
                // Unrolled, so that the transposed lines stay in registers.
                unrolled!(lane < R::CHUNK_LANES, max 16 => {
                    if (lane * Self::LANE_ROW_BYTES).is_multiple_of(CACHE_LINE) {
                        ahead = opaque_pointer(ahead.wrapping_add(if lane > 0 { stride } else { 0 }));
                        prefetch_l1(ahead);
                    }
                    self.add_lane(acc, chunk, lane, dequantizers)
                });
            } else {
                for lane in 0..R::CHUNK_LANES {
                    unrolled!(line < Self::LANE_ROW_BYTES.div_ceil(CACHE_LINE), max 4 => {
                        if (lane * Self::LANE_ROW_BYTES).is_multiple_of(CACHE_LINE) {
                            prefetch_l1(ahead.wrapping_add(lane * Self::LANE_ROW_BYTES + line * CACHE_LINE));
                        }
                    });
                    self.add_lane(acc, chunk, lane, dequantizers);
                }
            }
        }
        self.a = self.a.wrapping_add(MR * R::CHUNK_LANES * Self::PARTS);
    }

    #[inline(always)]
    unsafe fn add_lane(
        &mut self,
        acc: &mut Tile<D, MR, NV>,
        chunk: &R::Chunk,
        lane: usize,
        dequantizers: &[Dequantizer<D::Simd>; NV],
    ) {
        let (target, simd) = (self.target, self.simd);
        let ones = simd.splat_int(if matches!(D::LHS, LhsFormat::I16x2) { 0x0001_0001 } else { 0x0101_0101 });
        unrolled!(part < Self::PARTS, max 4 => {
            let makes_pairs = const { Self::DEQUANTIZES && matches!(D::LHS, LhsFormat::Bf16x2) };
            // SAFETY: this is the reader's latest chunk.
            let mut b = unsafe { chunk.unpacked(simd, if makes_pairs { LhsFormat::I8x4 } else { D::LHS }, lane, part) };
            each_vector!(v => if makes_pairs && matches!(R::FORMAT, RhsFormat::Fp8) {
                b[v] = dequantizers[v].pairs::<FP8>(simd, b[v] >> (16 * part as u32));
            } else if makes_pairs {
                b[v] = dequantizers[v].pairs::<INT8>(simd, b[v] >> (16 * part as u32));
            } else if const { matches!(R::FORMAT, RhsFormat::Fp8) } {
                b[v] = dequantizers[v].weights::<FP8>(simd, b[v]);
            } else if const { Self::DEQUANTIZES } {
                b[v] = dequantizers[v].weights::<INT8>(simd, b[v]);
            } else if const { Self::SUMS_COLUMNS } {
                self.column_sums[v] = D::dot(target, self.column_sums[v], ones, b[v]);
            });
            each_row!(row => {
                // SAFETY: interleaved A has the lanes of a whole chunk for every row.
                let a = simd.splat_int(unsafe { *self.a.add((row * R::CHUNK_LANES + lane) * Self::PARTS + part) });
                each_vector!(v => acc[row][v] = D::dot_broadcast(target, acc[row][v], a, b[v]));
            });
        });
    }

    /// One chain of multiply-adds for each accumulator. Under float activations, quants are dequantised on the way.
    #[inline(always)]
    unsafe fn accumulate(&mut self, acc: &mut Tile<D, MR, NV>, args: &InPlaceArgs<'_>) {
        let (simd, mut params, mut left) = (self.simd, *args.params, args.b.rows);
        let mut dequantizers = [Dequantizer::unused(simd); NV];
        while left > 0 {
            let mut k = left;
            // SAFETY: the tables have a row for each group, and groups are whole chunks.
            unsafe {
                if const { Self::DEQUANTIZES } {
                    self.enter_group(&mut params);
                    dequantizers = Dequantizer::load(simd, &params, 0, self.first_vector);
                    k = left.min(params.left_in_group);
                    params.left_in_group -= k;
                }
                for _ in 0..k.div_ceil(R::CHUNK_K) {
                    let chunk = self.next_chunk();
                    self.add_chunk(acc, &chunk, &dequantizers);
                }
            }
            left -= k;
        }
    }

    /// A symmetric s8 or bf16 by quantised weights, where the sum of each stretch is scaled. `totals` are f32.
    #[inline(always)]
    unsafe fn accumulate_rescaling(&mut self, totals: &mut Tile<D, MR, NV>, args: &InPlaceArgs<'_>) {
        let (simd, mut params, mut rescales, mut left) =
            (self.simd, *args.params, args.rescales, args.b.rows);
        let mut dequantizers = [Dequantizer::unused(simd); NV];
        if 2 * MR * NV > D::Simd::REGISTERS / 2 {
            // The compiler might otherwise spill the `i32` accumulators, which change in every step.
            black_box(&mut *totals);
        }
        while left > 0 {
            let k = left.min(args.rescale_k);
            // SAFETY: every row has a `Rescale` for this stretch, which is whole chunks within one group.
            unsafe {
                if const { Self::DEQUANTIZES } {
                    self.enter_group(&mut params);
                    dequantizers = Dequantizer::load(simd, &params, 0, self.first_vector);
                }
                let mut stretch = Stretch::begin::<D>(simd, array_of!(row < MR, max 16 => rescales.add(row)));
                for _ in 0..k.div_ceil(R::CHUNK_K) {
                    let chunk = self.next_chunk();
                    self.add_chunk(&mut stretch.sums, &chunk, &dequantizers);
                }
                if const { Self::DEQUANTIZES } {
                    // bf16 has no scale of its own, so the whole of K is one span.
                    stretch.dequantize::<D>(&params, [0, self.first_vector], Some(totals));
                    *totals = stretch.sums;
                } else {
                    self.enter_group(&mut params);
                    stretch.dequantize::<D>(&params, [0, self.first_vector], None);
                    stretch.add_to(totals);
                }
                params.left_in_group -= k;
            }
            (rescales, left) = (rescales.wrapping_add(MR), left - k);
        }
    }

    /// Moves to the next group if this one has ended, and prefetches its parameters for a later tile.
    #[inline(always)]
    fn enter_group(&self, params: &mut RhsParams) {
        params.advance_if_group_ended();
        for table in [&params.tables.scales, &params.tables.zero_points, &params.tables.offsets] {
            if !table.is_absent() {
                let ahead = table.data_type.bytes_for((self.first_vector + 2 * NV) * Self::LANES);
                each_vector!(v => prefetch_l2(table.start.wrapping_add(ahead + v * Self::LANES * LANE_BYTES)));
            }
        }
    }
}
