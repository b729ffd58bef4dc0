//! The generic micro-kernel: a K loop over one tile of accumulators in registers.
//!
//! It is generic over the [`Dot`] instruction, the way to [`Unpack`] B, and the size of the tile. With `GROUPED`, the
//! accumulators of each group are [rescaled](crate::rescale) and added to f32 ones.

use std::hint::black_box;
use std::marker::PhantomData;

use zendnnl_simd::{
    CACHE_LINE, I32, Ints, Simd, Target, Vectors, array_of, opaque_pointer, prefetch_l2, unrolled,
    with_target,
};

use super::{K_UNROLL, Segments, Tile, TileArgs};
use crate::dequant::{Dequantizer, Unpack};
use crate::dot::Dot;
use crate::layout::{LANE_BYTES, MicroPanels};
use crate::params::RhsParams;
use crate::prefetch::Prefetcher;
use crate::rescale::{Rescales, Stretch};

/// The registers that a lane of A, constants and unfinished products need.
const SPARE_REGISTERS: usize = 4;

/// How many bytes ahead of their use the scales are prefetched.
const SCALES_PREFETCH_DISTANCE: usize = 1024;

/// A [`TileFn`](super::TileFn) for `MR` rows, across `PANELS` panels of `NV` vectors.
pub unsafe fn tile<
    D: Dot,
    U: Unpack,
    const GROUPED: bool,
    const MR: usize,
    const PANELS: usize,
    const NV: usize,
>(
    args: &TileArgs<'_>,
    prefetcher: &mut Prefetcher,
) {
    // SAFETY: the kernel's features include those of its vectors. Each method below touches only the tile's rows and
    // vectors over `k`, which a `TileFn`'s arguments cover.
    unsafe {
        with_target!(|target: D::Target| {
            let simd = D::Simd::assume();
            let mut state = KLoop::<D, U, MR, PANELS, NV> {
                target,
                simd,
                a: array_of!(row < MR, max 8 => args.a.wrapping_add(row * args.a_stride)),
                a_offset: 0,
                b: args.b,
                prefetcher,
                unpack: PhantomData,
            };
            let mut acc = Tile::load(simd, args.acc_in.cast());
            if const { GROUPED } {
                state.accumulate_rescaling(&mut acc, args);
            } else if const { U::DEQUANTIZES } {
                state.accumulate_dequantizing(&mut acc, args);
            } else if const { U::IS_IDENTITY && !D::LHS.is_integer() && PANELS == 1 }
                && let Some(segments) = args.segments
            {
                state.accumulate_indirect(&mut acc, args, segments);
            } else {
                state.accumulate(&mut acc, args.k, &state.no_dequantizers());
            }
            if let Some(epilogue) = args.epilogue {
                if const { D::LHS.is_integer() && !GROUPED }
                    && let Some(&compensation) = args.compensation
                {
                    compensation.apply(simd, &mut acc, args.corner.0, epilogue.keeps_integers);
                }
                epilogue.apply(simd, &mut acc, args.corner, |_| D::Simd::LANES);
            }
            acc.store(simd, args.acc_out, args.acc_out_stride);
        });
    }
}

/// A raw pointer, because behind a reference the compiler would know that they are constant, load them all ahead
/// of the loop, and spill accumulators to make room.
type Dequantizers<D, const PANELS: usize, const NV: usize> =
    *const [[Dequantizer<<D as Dot>::Simd>; NV]; PANELS];

/// The state of the K loop: a position in both operands.
///
/// # Safety
/// For every unsafe method: A, B and the parameters reach as far along K as the method is asked to go.
struct KLoop<'a, D: Dot, U, const MR: usize, const PANELS: usize, const NV: usize> {
    target: D::Target,
    simd: D::Simd,
    a: [*const u8; MR],
    a_offset: usize,
    b: MicroPanels,
    prefetcher: &'a mut Prefetcher,
    unpack: PhantomData<U>,
}

impl<D: Dot, U: Unpack, const MR: usize, const PANELS: usize, const NV: usize>
    KLoop<'_, D, U, MR, PANELS, NV>
{
    /// Keeps `count` vectors in memory, unless they fit the registers beside the accumulators and the operands.
    /// The compiler might otherwise spill an accumulator, which costs a load and a store in every step.
    #[inline(always)]
    fn spill_unless_room<T>(vectors: &mut T, count: usize) {
        if MR * PANELS * NV + count + NV + SPARE_REGISTERS > D::Simd::REGISTERS {
            black_box(vectors);
        }
    }

    #[inline(always)]
    fn no_dequantizers(&self) -> [[Dequantizer<D::Simd>; NV]; PANELS] {
        [[Dequantizer::unused(self.simd); NV]; PANELS]
    }

    /// Accumulates the next `k` values of K.
    #[inline(always)]
    unsafe fn accumulate(
        &mut self,
        acc: &mut Tile<D::Simd, MR, PANELS, NV>,
        k: usize,
        dequantizers: Dequantizers<D, PANELS, NV>,
    ) {
        let (steps, unroll) = (k.div_ceil(U::PARTS * D::LHS.kr()), K_UNROLL / U::PARTS);
        // SAFETY: the two loops take `steps` steps in all, and the operands are padded to whole ones.
        unsafe {
            for _ in 0..steps / unroll {
                self.prefetcher.advance::<PANELS>(self.b.panel_stride);
                unrolled!(_step < K_UNROLL / U::PARTS, max 4 => self.step(acc, dequantizers));
            }
            for _ in 0..steps % unroll {
                self.step(acc, dequantizers);
            }
        }
    }

    /// Accumulates one step of B, which unpacks into `U::PARTS` lanes for each column.
    #[inline(always)]
    unsafe fn step(
        &mut self,
        acc: &mut Tile<D::Simd, MR, PANELS, NV>,
        dequantizers: Dequantizers<D, PANELS, NV>,
    ) {
        let simd = self.simd;
        unrolled!(part < U::PARTS, max 4 => {
            let mut a = [simd.splat_int(0); MR];
            unrolled!(panel < PANELS, max 4 => {
                let mut b: [I32<D::Simd>; NV] = [simd.splat_int(0); NV];
                for v in 0..NV {
                    // SAFETY: the panel has this step, and the dequantisers outlive the loop.
                    unsafe {
                        let lanes = U::unpack(simd, self.b.start.add(panel * self.b.panel_stride), v, part);
                        b[v] = U::dequantize(simd, lanes, &(*dequantizers)[panel][v]);
                    }
                }
                unrolled!(row < MR, max 8 => {
                    if panel == 0 {
                        // SAFETY: each row of A has the lanes of this step.
                        a[row] = simd.splat_int(unsafe {
                            self.a[row].add(self.a_offset + part * LANE_BYTES).cast::<i32>().read_unaligned()
                        });
                    }
                    for v in 0..NV {
                        let acc = &mut acc.0[panel][row][v];
                        *acc = D::dot(self.target, *acc, a[row], b[v]).pinned();
                    }
                });
            });
        });
        self.a_offset += U::PARTS * LANE_BYTES;
        self.b.start = self.b.start.wrapping_add(self.b.stride);
        if U::IS_IDENTITY {
            self.b.start = opaque_pointer(self.b.start);
        }
    }

    /// Indirect GEMM: the rows of A move to new addresses at the start of each segment.
    #[inline(always)]
    unsafe fn accumulate_indirect(
        &mut self,
        acc: &mut Tile<D::Simd, MR, PANELS, NV>,
        args: &TileArgs<'_>,
        segments: Segments,
    ) {
        let (mut addresses, mut left, mut len) = (args.a, args.k, segments.first_len);
        while left > 0 {
            let k = left.min(len);
            // SAFETY: the indirection buffer has an address for each row and segment, with that segment behind it.
            unsafe {
                (self.a, self.a_offset) = (addresses.cast::<[*const u8; MR]>().read(), 0);
                self.accumulate(acc, k, &self.no_dequantizers());
            }
            (addresses, left, len) = (addresses.wrapping_add(args.a_stride), left - k, segments.len);
        }
    }

    /// Float activations by weights that are dequantised in registers. Their groups are whole steps.
    #[inline(always)]
    unsafe fn accumulate_dequantizing(
        &mut self,
        acc: &mut Tile<D::Simd, MR, PANELS, NV>,
        args: &TileArgs<'_>,
    ) {
        let (mut params, mut left, mut dequantizers) = (*args.params, args.k, self.no_dequantizers());
        Self::spill_unless_room(&mut dequantizers, 3 * PANELS * NV);
        while left > 0 {
            params.advance_if_group_ended();
            let k = left.min(params.left_in_group);
            // SAFETY: the parameters are at a group within K, and `k` stays within that group.
            unsafe {
                for panel in 0..PANELS {
                    dequantizers[panel] = Dequantizer::load(self.simd, &params, panel, 0);
                }
                Self::prefetch_scales(&params);
                self.accumulate(acc, k, &dequantizers);
            }
            (left, params.left_in_group) = (left - k, params.left_in_group - k);
        }
    }

    /// A symmetric s8, or bf16, by integers, where either side has a scale for each group. `totals` are f32.
    #[inline(always)]
    unsafe fn accumulate_rescaling(
        &mut self,
        totals: &mut Tile<D::Simd, MR, PANELS, NV>,
        args: &TileArgs<'_>,
    ) {
        let (simd, mut params, mut dequantizers) = (self.simd, *args.params, self.no_dequantizers());
        let Rescales { mut start, stride, k: stretch_k, .. } = args.rescales;
        let mut left = args.k;
        Self::spill_unless_room(totals, MR * PANELS * NV);
        if const { U::DEQUANTIZES } {
            Self::spill_unless_room(&mut dequantizers, (MR + 1) * PANELS * NV);
        }
        while left > 0 {
            let k = stretch_k.min(left);
            left -= k;
            params.advance_if_group_ended();
            Self::prefetch_scales(&params);
            let rows = array_of!(row < MR, max 8 => start.wrapping_byte_add(row * stride));
            // SAFETY: each row has a `Rescale` for this stretch of K, and the parameters are at its group.
            unsafe {
                if const { U::DEQUANTIZES } {
                    unrolled!(panel < PANELS, max 4 => dequantizers[panel] = Dequantizer::load(simd, &params, panel, 0));
                }
                let mut acc = Tile([Stretch::begin::<D>(simd, rows).sums; PANELS]);
                self.accumulate(&mut acc, k, &dequantizers);

                unrolled!(panel < PANELS, max 4 => {
                    let mut stretch = Stretch::resume(simd, rows, acc.0[panel]);
                    if const { D::LHS.is_integer() } {
                        stretch.dequantize::<D>(&params, [panel, 0], None);
                        stretch.add_to(&mut totals.0[panel]);
                    } else {
                        // bf16 has no scale of its own, so the whole of K is one span.
                        stretch.dequantize::<D>(&params, [panel, 0], Some(&totals.0[panel]));
                        totals.0[panel] = stretch.sums;
                    }
                });
            }
            // The last stretch may include the padding of its last step.
            (start, params.left_in_group) = (start.wrapping_add(1), params.left_in_group.saturating_sub(k));
        }
    }

    #[inline(always)]
    fn prefetch_scales(params: &RhsParams) {
        let scales = &params.tables.scales;
        for panel in 0..PANELS {
            // The count suits 16-bit scales, the commonest kind.
            for line in 0..(NV * D::Simd::LANES * size_of::<u16>()).div_ceil(CACHE_LINE) {
                let offset = panel * scales.panel_stride + SCALES_PREFETCH_DISTANCE + line * CACHE_LINE;
                prefetch_l2(scales.start.wrapping_add(offset));
            }
        }
    }
}
