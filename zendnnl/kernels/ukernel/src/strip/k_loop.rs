//! The micro-kernel for a strip.

use std::hint::black_box;
use std::ptr::null;

use zendnnl_simd::{
    I32, Ints, Simd, Target, Vectors, array_of, opaque, opaque_pointer, unrolled, with_target,
};

use super::{Param, Present, StripArgs, StripParams, mr};
use crate::dequant::{AsStored, Unpack};
use crate::dot::Dot;
use crate::layout::{LANE_BYTES, MicroPanels, RhsFormat};
use crate::prefetch::Prefetcher;
use crate::rescale::{Grid, Rescale, Stretch, empty_span};
use crate::tile::{K_UNROLL, Tile};

/// The first so many tiles do the prefetching, so that the others are spared it.
const PREFETCHING_TILES: usize = 4;

/// What is known of a strip at compile time. With the shortest stretches, even a few tests and loops would show.
pub trait Form {
    /// The length of every stretch, and the kinds of parameter.
    const FIXED: Option<(usize, Present)>;
}

/// Any strip.
pub struct AnyForm;

impl Form for AnyForm {
    const FIXED: Option<(usize, Present)> = None;
}

/// Whole stretches of `K` values, with scales and perhaps offsets.
pub struct Short<const K: usize, const OFFSETS: bool>;

impl<const K: usize, const OFFSETS: bool> Form for Short<K, OFFSETS> {
    const FIXED: Option<(usize, Present)> =
        Some((K, Present { offsets: OFFSETS, zero_points: false, column_sums: false }));
}

/// A [`StripFn`](super::StripFn) for `NV` vectors of columns. With `SPANS`, a span may have several stretches.
pub unsafe fn multiply<D: Dot, F: Form, const SPANS: bool, const NV: usize>(
    args: &StripArgs<'_>,
    prefetcher: &mut Prefetcher,
) {
    // SAFETY: the kernel's features include those of its vectors, and each tile takes rows that are left.
    unsafe {
        with_target!(|target: D::Target| {
            let (mut row, mut done, stretches) = (0, 0, Rescale::count(args.k, args.rescales.k));
            let tiles = args.rows.div_ceil(mr::<D::Simd>()).min(PREFETCHING_TILES);
            while row < args.rows {
                // A last tile of one row would wait for its loads, so the last two share their rows evenly.
                let (left, full) = (args.rows - row, mr::<D::Simd>());
                let rows = if left > full && left < 2 * full { left.div_ceil(2) } else { left.min(full) };
                prefetcher
                    .pace((args.strips_left - 1) * tiles + tiles.saturating_sub(done).max(1), stretches);
                macro_rules! of_each_height {
                    ($($mr:literal)+) => {$(
                        if const { $mr <= mr::<D::Simd>() } && rows == $mr {
                            tile::<D, F, SPANS, $mr, NV>(target, args, row, prefetcher);
                        }
                    )+};
                }
                of_each_height!(1 2 3 4 5 6);
                (row, done) = (row + rows, done + 1);
            }
        });
    }
}

/// # Safety
/// The conditions of a [`StripFn`](super::StripFn) hold, and A has `MR` rows from row `first` on.
#[inline(always)]
unsafe fn tile<D: Dot, F: Form, const SPANS: bool, const MR: usize, const NV: usize>(
    target: D::Target,
    args: &StripArgs<'_>,
    first: usize,
    prefetcher: &mut Prefetcher,
) {
    let (width, rescales) = (NV * D::Simd::LANES, args.rescales);
    let (stretch_k, present) = F::FIXED.unwrap_or((rescales.k, args.present));
    // SAFETY: the loops take these rows over the strip's K, in whole steps, and each stretch has its parameters.
    unsafe {
        let (simd, stored) = (D::Simd::assume(), args.acc.add(first * width));
        let mut earlier = if args.is_first { null() } else { stored.cast_const() };
        // These are the sums of the current span, or without `SPANS` the totals.
        let mut floats =
            if SPANS { empty_span(simd) } else { Tile::<D::Simd, MR, 1, NV>::load(simd, earlier).0[0] };
        if 2 * MR * NV + NV + 4 > D::Simd::REGISTERS {
            // The compiler might otherwise spill the accumulators of a stretch, which change in every step.
            black_box(&mut floats);
        }

        let a = array_of!(row < MR, max 8 => args.a.add((first + row) * args.a_stride).cast::<i32>());
        let (mut b, mut params, mut rescale_offset) =
            (args.b, args.params, rescales.start.addr() - args.a.addr());
        let (stretch_lanes, lanes) =
            (D::LHS.lanes(stretch_k), D::LHS.lanes(args.k.next_multiple_of(RhsFormat::Int8.kr())));
        let (mut lane, mut left_in_span) = (0, rescales.span);
        let mut result = loop {
            prefetcher.advance::<1>(0);
            let rows = array_of!(row < MR, max 8 => a[row].byte_add(rescale_offset).cast());
            let mut stretch = Stretch::begin::<D>(simd, rows);
            macro_rules! add_lanes {
                ($count:expr, max $max:tt) => {{
                    unrolled!(i < $count, max $max => add_lane::<D, MR, NV>(target, &mut stretch.sums, &a, lane + i, &mut b));
                    lane += $count;
                }};
            }
            if const { F::FIXED.is_some() } {
                add_lanes!(fixed_lanes::<D, F>(), max 16);
            } else {
                let end = lanes.min(lane + stretch_lanes);
                while lane + K_UNROLL <= end {
                    add_lanes!(K_UNROLL, max 4);
                }
                while lane < end {
                    add_lanes!(1, max 2);
                }
            }

            macro_rules! load {
                ($param:ident) => {
                    array_of!(v < NV, max 4 => simd.load(StripParams::table(params, Param::$param).add(v * D::Simd::LANES)))
                };
            }
            stretch.end::<D>();
            if present.zero_points {
                stretch.subtract_zero_points(load!(ZeroPoints));
            }
            if present.column_sums {
                stretch.subtract_lhs_zero_points(load!(ColumnSums));
            }
            stretch.scale(load!(Scales), SPANS.then_some(&floats));
            if present.offsets {
                stretch.add_offsets(load!(Offsets));
            }
            (params, rescale_offset) =
                (params.byte_add(width * LANE_BYTES), opaque(rescale_offset + size_of::<Rescale>()));
            left_in_span = left_in_span.wrapping_sub(stretch_k);
            if !SPANS {
                stretch.add_to(&mut floats);
                if lane == lanes {
                    break Tile([floats]);
                }
            } else if left_in_span > 0 && lane < lanes {
                floats = stretch.sums;
            } else {
                let mut totals = Tile::load(simd, earlier);
                stretch.add_to(&mut totals.0[0]);
                if lane == lanes {
                    break totals;
                }
                totals.store(simd, stored.cast(), width * LANE_BYTES);
                (floats, earlier, left_in_span) = (empty_span(simd), stored, rescales.span);
            }
        };

        if let Some(epilogue) = args.epilogue {
            epilogue.apply(simd, &mut result, (args.corner.0 + first, args.corner.1), |_| D::Simd::LANES);
        }
        result.store(
            simd,
            args.acc_out.add(first * args.acc_out_stride).cast(),
            args.acc_out_stride * LANE_BYTES,
        );
    }
}

const fn fixed_lanes<D: Dot, F: Form>() -> usize {
    if let Some((k, _)) = F::FIXED { D::LHS.lanes(k) } else { 0 }
}

/// Accumulates one lane of each row of A by the next row of B.
///
/// # Safety
/// Both operands have those.
#[inline(always)]
unsafe fn add_lane<D: Dot, const MR: usize, const NV: usize>(
    target: D::Target,
    sums: &mut Grid<I32<D::Simd>, MR, NV>,
    a: &[*const i32; MR],
    lane: usize,
    b: &mut MicroPanels,
) {
    // SAFETY: these are that lane and that row.
    unsafe {
        let simd = D::Simd::assume();
        let lanes = array_of!(v < NV, max 4 => AsStored::unpack(simd, b.start, v, 0));
        unrolled!(row < MR, max 8 => {
            let a = simd.splat_int(*a[row].add(lane));
            unrolled!(v < NV, max 4 => sums[row][v] = D::dot(target, sums[row][v], a, lanes[v]).pinned());
        });
    }
    b.start = opaque_pointer(b.start.wrapping_add(b.stride));
}
