//! Every row of A by one panel, with one sum over the whole of K.

use zendnnl_simd::with_target;

use super::finish::Finish;
use super::{Product, Sums, Unit, VectorsOf, row_bytes};
use crate::dot::Dot;
use crate::prefetch::Prefetcher;
use crate::tile::TileArgs;

/// A [`PanelFn`](super::PanelFn) for `NV` vectors of columns.
pub(super) unsafe fn multiply<U: Unit, const NV: usize>(
    args: &TileArgs<'_>,
    prefetcher: &mut Prefetcher,
    calls_left: usize,
) {
    let (lanes, dense) = (args.k.div_ceil(U::Dot::LHS.kr()), row_bytes::<VectorsOf<U>>(NV));
    let tiles = args.rows.div_ceil(U::MR);
    // SAFETY: each tile takes rows that are left, and `sums` has room for one.
    unsafe {
        with_target!(|_target: <U::Dot as Dot>::Target| {
            let (mut unit, mut sums) = (U::acquire(), Sums::<NV>::new());
            for tile in 0..tiles {
                let first = tile * U::MR;
                let (rows, out) =
                    (U::MR.min(args.rows - first), args.acc_out.add(first * args.acc_out_stride));
                let (acc_out, acc_out_stride) = match args.epilogue {
                    Some(_) => (sums.start().cast(), dense),
                    None => (out, args.acc_out_stride),
                };
                let product = Product {
                    a: args.a.wrapping_add(first * args.a_stride),
                    a_stride: args.a_stride,
                    rows,
                    b: args.b.start,
                    b_stride: args.b.stride,
                    lanes,
                    acc_in: if args.acc_in.is_null() { args.acc_in } else { args.acc_in.add(first * dense) },
                    acc_out,
                    acc_out_stride,
                };
                prefetcher.pace(calls_left * tiles - tile, U::iterations(lanes, NV));
                unit.multiply::<NV>(&product, prefetcher);
                if let Some(epilogue) = args.epilogue {
                    let compensation = args.compensation.copied().filter(|_| U::Dot::LHS.is_integer());
                    let corner = (args.corner.0 + first, args.corner.1);
                    Finish { compensation, epilogue, corner, out, out_stride: args.acc_out_stride }
                        .run::<VectorsOf<U>, NV>(sums.start(), rows);
                }
            }
        });
    }
}
