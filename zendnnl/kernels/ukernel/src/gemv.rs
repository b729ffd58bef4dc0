//! Transposed GEMV: dot products of a few rows of A with float weights whose columns are contiguous.
//!
//! Transposing such weights into panels would cost more than the arithmetic. The lanes run along K here, so this is
//! the one micro-kernel that adds in another order than the rest.

use zendnnl_base::DataType::F32;
use zendnnl_base::Element;
use zendnnl_simd::io::load_floats;
use zendnnl_simd::{Floats, Simd, for_vectors, prefetch_l1, prefetch_l2, with_target};

use crate::layout::LANE_BYTES;
use crate::prefetch::Prefetcher;
use crate::tile::{TileArgs, TileFn};

/// The most rows in a GEMV tile.
pub const GEMV_MR: usize = 4;
/// How far the prefetches run ahead of the loads, in all the streams together.
const PREFETCH_BYTES: usize = 4 << 10;

/// For weights of type `T`, by rows from 1. Each reads as many columns at once as the registers allow.
pub const fn table<S: Simd, T: Element>() -> [TileFn; GEMV_MR] {
    if S::LANES >= 16 {
        [gemv::<S, T, 1, 8>, gemv::<S, T, 2, 8>, gemv::<S, T, 3, 8>, gemv::<S, T, 4, 4>]
    } else if S::LANES >= 8 {
        [gemv::<S, T, 1, 8>, gemv::<S, T, 2, 4>, gemv::<S, T, 3, 4>, gemv::<S, T, 4, 2>]
    } else {
        [gemv::<S, T, 1, 4>, gemv::<S, T, 2, 4>, gemv::<S, T, 3, 2>, gemv::<S, T, 4, 2>]
    }
}

/// A [`TileFn`] for `MR` rows and any number of columns. It reads exactly `k` values of each, with no padding.
///
/// The columns are cut into `COLS` runs, which are read side by side. Each run is one long stream from memory, whereas
/// neighbouring columns would be many short ones. Given a prefetcher, all are one run. Neither changes a bit.
unsafe fn gemv<S: Simd, T: Element, const MR: usize, const COLS: usize>(
    args: &TileArgs<'_>,
    prefetcher: &mut Prefetcher,
) {
    // SAFETY: each row of the accumulators has whole vectors, and only the tile's columns of B are read.
    unsafe {
        with_target!(|simd: S| {
            let width = args.b.cols.next_multiple_of(S::LANES);
            for row in 0..MR {
                for col in (0..width).step_by(S::LANES) {
                    let initial = if args.acc_in.is_null() {
                        simd.splat(0.0)
                    } else {
                        simd.load(args.acc_in.add((row * width + col) * LANE_BYTES).cast())
                    };
                    simd.store(
                        args.acc_out.add(row * args.acc_out_stride + col * LANE_BYTES).cast(),
                        initial,
                    );
                }
            }
            if let Some(distance) = prefetcher.distance_from(args.b.start) {
                for col in 0..args.b.cols {
                    add_columns::<S, T, MR, 1, true>(simd, args, col, 0, distance);
                }
                return;
            }
            let run = args.b.cols / COLS;
            for col in 0..run {
                add_columns::<S, T, MR, COLS, false>(simd, args, col, run, PREFETCH_BYTES / COLS);
            }
            for col in run * COLS..args.b.cols {
                add_columns::<S, T, MR, 1, false>(simd, args, col, 0, PREFETCH_BYTES);
            }
        });
    }
}

/// Adds the dot products of `COLS` columns to the stored accumulators.
///
/// # Safety
/// The tile has those columns, which are `spacing` apart from `first_col` on.
#[inline(always)]
unsafe fn add_columns<S: Simd, T: Element, const MR: usize, const COLS: usize, const TO_L1: bool>(
    simd: S,
    args: &TileArgs<'_>,
    first_col: usize,
    spacing: usize,
    prefetch_distance: usize,
) {
    let mut acc = [[simd.splat(0.0); COLS]; MR];
    // SAFETY: each load takes `count` values, which end at or before `k`.
    unsafe {
        let (b, stride) = (args.b.start.add(first_col * args.b.stride), spacing * args.b.stride);
        for_vectors!(S, args.k, |k, count| {
            let mut a = [simd.splat(0.0); MR];
            for row in 0..MR {
                a[row] = load_floats(simd, F32, args.a.add(row * args.a_stride + k * LANE_BYTES), count);
            }
            for col in 0..COLS {
                let address = b.add(col * stride + k * size_of::<T>());
                let ahead = address.wrapping_add(prefetch_distance);
                if TO_L1 {
                    prefetch_l1(ahead)
                } else {
                    prefetch_l2(ahead)
                }
                let b = load_floats(simd, T::DATA_TYPE, address, count);
                for row in 0..MR {
                    acc[row][col] = acc[row][col].add_product(a[row], b);
                }
            }
        });
        for row in 0..MR {
            for col in 0..COLS {
                let sum = args
                    .acc_out
                    .add(row * args.acc_out_stride + (first_col + col * spacing) * LANE_BYTES)
                    .cast::<f32>();
                sum.write_unaligned(sum.read_unaligned() + acc[row][col].sum());
            }
        }
    }
}
