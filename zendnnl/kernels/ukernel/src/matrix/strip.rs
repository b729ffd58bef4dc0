//! Every row of A by one [strip](crate::strip), with a rescale for each stretch of K.
//!
//! The unit stores the sums of a stretch, and the vector units rescale them while it is at work on the next one.

use std::ptr::null;

use zendnnl_simd::{Simd, Target, Vectors, array_of, unrolled, with_target};

use super::finish::Finish;
use super::{Product, Sums, Unit, VectorsOf, row_bytes};
use crate::dot::Dot;
use crate::fused::FusedEpilogue;
use crate::layout::{LANE_BYTES, RhsFormat};
use crate::prefetch::Prefetcher;
use crate::rescale::{Rescale, Stretch};
use crate::strip::{Param, StripArgs, StripParams};
use crate::tile::Tile;

/// A [`StripFn`](crate::strip::StripFn) for `NV` vectors of columns. A stretch is whole instructions, or part of one.
pub(super) unsafe fn multiply<U: Unit, const NV: usize>(args: &StripArgs<'_>, prefetcher: &mut Prefetcher) {
    let (lhs, dense) = (U::Dot::LHS, row_bytes::<VectorsOf<U>>(NV));
    let (lanes, stretch_lanes) =
        (lhs.lanes(args.k.next_multiple_of(RhsFormat::Int8.kr())), lhs.lanes(args.rescales.k));
    let (tiles, stretches) = (args.rows.div_ceil(U::MR), Rescale::count(args.k, args.rescales.k));
    // SAFETY: each tile takes rows that are left, each buffer has room for one, and each stretch has its parameters.
    unsafe {
        with_target!(|_target: <U::Dot as Dot>::Target| {
            let (mut unit, mut buffers) = (U::acquire(), [const { Sums::<NV>::new() }; 3]);
            let [even, odd, span] = buffers.each_mut().map(Sums::start);
            for tile in 0..tiles {
                let first = tile * U::MR;
                let rows = U::MR.min(args.rows - first);
                let mut rescaler = Rescaler {
                    args,
                    first,
                    rows,
                    totals: args.acc.byte_add(first * dense),
                    span,
                    in_span: 0,
                };
                prefetcher
                    .pace(args.strips_left * tiles - tile, stretches * U::iterations(stretch_lanes, NV));
                let (mut next, mut done) = (even, odd);
                for stretch in 0..=stretches {
                    if stretch < stretches {
                        let lane = stretch * stretch_lanes;
                        let product = Product {
                            a: args.a.add(first * args.a_stride + lane * LANE_BYTES),
                            a_stride: args.a_stride,
                            rows,
                            b: args.b.start.add(lane * args.b.stride),
                            b_stride: args.b.stride,
                            lanes: stretch_lanes.min(lanes - lane),
                            acc_in: null(),
                            acc_out: next.cast(),
                            acc_out_stride: dense,
                        };
                        unit.multiply::<NV>(&product, prefetcher);
                    }
                    if stretch > 0 {
                        rescaler.add::<U::Dot, NV>(done, stretch - 1, stretch == stretches);
                    }
                    (next, done) = (done, next);
                }
                if args.epilogue.is_some() || args.acc_out != args.acc {
                    let finish = Finish {
                        compensation: None,
                        epilogue: args.epilogue.unwrap_or(&FusedEpilogue::EMPTY),
                        corner: (args.corner.0 + first, args.corner.1),
                        out: args.acc_out.add(first * args.acc_out_stride).cast(),
                        out_stride: args.acc_out_stride * LANE_BYTES,
                    };
                    finish.run::<VectorsOf<U>, NV>(rescaler.totals, rows);
                }
            }
        });
    }
}

/// Adds the stretches of one tile to its totals, by the same steps as the vector kernels.
struct Rescaler<'a> {
    args: &'a StripArgs<'a>,
    /// The tile's rows.
    first: usize,
    rows: usize,
    totals: *mut f32,
    /// The sums of the current span so far, and its values of K.
    span: *mut f32,
    in_span: usize,
}

impl Rescaler<'_> {
    /// # Safety
    /// The stretches come in order, and `sums` has this one's, in dense rows of `NV` vectors.
    #[inline(always)]
    unsafe fn add<D: Dot, const NV: usize>(&mut self, sums: *const f32, stretch: usize, is_last: bool) {
        let Self {
            args: &StripArgs { rescales, params, present, is_first, .. },
            first,
            rows,
            totals,
            span,
            in_span,
        } = *self;
        let (width, is_integer) = (NV * D::Simd::LANES, D::LHS.is_integer());
        let ends_span = is_last || in_span + rescales.k >= rescales.span;
        // bf16 has no scale of its own, so each stretch goes straight to the totals.
        let has_totals = !is_first || stretch * rescales.k > if is_integer { in_span } else { 0 };
        self.in_span = if ends_span { 0 } else { in_span + rescales.k };
        // SAFETY: only the parameters that are present are read, and each row has a rescale if it needs one.
        unsafe {
            let simd = D::Simd::assume();
            macro_rules! load {
                ($param:ident if $is_present:expr) => {
                    array_of!(v < NV, max 4 => match $is_present {
                        true => simd.load(StripParams::table(params, Param::$param).add(stretch * width + v * D::Simd::LANES)),
                        false => simd.splat(0.0),
                    })
                };
            }
            // A bf16 kernel has subtracted the zero points already, while it unpacked B.
            let (has_zero_points, has_column_sums) =
                (is_integer && present.zero_points, is_integer && present.column_sums);
            let (scales, offsets) = (load!(Scales if true), load!(Offsets if present.offsets));
            let (zero_points, column_sums) =
                (load!(ZeroPoints if has_zero_points), load!(ColumnSums if has_column_sums));

            for row in 0..rows {
                let rescale =
                    rescales.start.wrapping_byte_add((first + row) * rescales.stride).wrapping_add(stretch);
                let (totals, span) = (totals.add(row * width), span.add(row * width));
                let mut values = Stretch::<D::Simd, 1, NV>::begin::<D>(simd, [rescale]);
                let stored = Tile::<D::Simd, 1, 1, NV>::load(simd, sums.add(row * width)).0[0];
                unrolled!(v < NV, max 4 => values.sums[0][v] = values.sums[0][v] + stored[0][v]);
                values.end::<D>();
                if has_zero_points {
                    values.subtract_zero_points(zero_points);
                }
                if has_column_sums {
                    values.subtract_lhs_zero_points(column_sums);
                }

                let mut result =
                    Tile::<D::Simd, 1, 1, NV>::load(simd, if has_totals { totals } else { null() });
                if !is_integer {
                    values.scale(scales, Some(&result.0[0]));
                } else if in_span > 0 {
                    values.scale(scales, Some(&Tile::<D::Simd, 1, 1, NV>::load(simd, span).0[0]));
                } else {
                    values.scale(scales, None);
                }
                if present.offsets {
                    values.add_offsets(offsets);
                }
                if is_integer && ends_span {
                    values.add_to(&mut result.0[0]);
                    result.store(simd, totals.cast(), 0);
                } else {
                    Tile::<D::Simd, 1, 1, NV>([values.sums]).store(
                        simd,
                        if is_integer { span } else { totals }.cast(),
                        0,
                    );
                }
            }
        }
    }
}
