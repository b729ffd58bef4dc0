//! Dot products, for a few rows of A and plain float weights whose columns are dense.
//!
//! Transposing such weights into panels would cost more than the product itself.

use zendnnl_base::DataType::F32;
use zendnnl_base::Element;
use zendnnl_simd::{Floats, Simd, prefetch};

use super::lookahead::Lookahead;
use super::micro::{Tile, TileFn};
use super::panels::WORD;
use crate::elements::{for_vectors, load_floats};

/// The most rows in a tile of dot products.
pub const DOT_ROWS: usize = 4;

/// For weights of type `T`, by rows from 1. Each reads as many columns at once as the registers allow.
pub const fn table<S: Simd, T: Element>() -> [TileFn; DOT_ROWS] {
    if S::LANES >= 16 {
        [dots::<S, T, 1, 8>, dots::<S, T, 2, 8>, dots::<S, T, 3, 8>, dots::<S, T, 4, 4>]
    } else if S::LANES >= 8 {
        [dots::<S, T, 1, 8>, dots::<S, T, 2, 4>, dots::<S, T, 3, 4>, dots::<S, T, 4, 2>]
    } else {
        [dots::<S, T, 1, 4>, dots::<S, T, 2, 4>, dots::<S, T, 3, 2>, dots::<S, T, 4, 2>]
    }
}

/// A [`TileFn`] for `ROWS` rows and up to a vector of columns.
unsafe fn dots<S: Simd, T: Element, const ROWS: usize, const COLS: usize>(
    tile: &Tile<'_>,
    _: &mut Lookahead,
) {
    // SAFETY: the caller vouches for the level and the memory.
    unsafe {
        on_level!(|simd: S| {
            for row in 0..ROWS {
                let carried = if tile.partial.is_null() {
                    simd.splat(0.0)
                } else {
                    simd.load(tile.partial.add(row * S::LANES * WORD).cast())
                };
                simd.store(tile.sums.add(row * tile.sums_stride).cast(), carried);
            }
            let mut col = 0;
            while col + COLS <= tile.b.cols {
                add_columns::<S, T, ROWS, COLS>(simd, tile, col);
                col += COLS;
            }
            for col in col..tile.b.cols {
                add_columns::<S, T, ROWS, 1>(simd, tile, col);
            }
        });
    }
}

#[inline(always)]
unsafe fn add_columns<S: Simd, T: Element, const ROWS: usize, const COLS: usize>(
    simd: S,
    tile: &Tile<'_>,
    first_col: usize,
) {
    let mut sums = [[simd.splat(0.0); COLS]; ROWS];
    // SAFETY: as for `dots`.
    unsafe {
        let b = tile.b.start.add(first_col * tile.b.stride);
        for_vectors!(S, tile.depth, |k, count| {
            let mut a_values = [simd.splat(0.0); ROWS];
            for row in 0..ROWS {
                a_values[row] = load_floats(simd, F32, tile.a.add(row * tile.a_stride + k * WORD), count);
            }
            for col in 0..COLS {
                let place = b.add(col * tile.b.stride + k * size_of::<T>());
                prefetch(place.wrapping_add(COLS * tile.b.stride));
                let b_values = load_floats(simd, T::DATA_TYPE, place, count);
                for row in 0..ROWS {
                    sums[row][col] = sums[row][col].add_product(a_values[row], b_values);
                }
            }
        });
        for row in 0..ROWS {
            for col in 0..COLS {
                let sum = tile.sums.add(row * tile.sums_stride + (first_col + col) * WORD).cast::<f32>();
                sum.write_unaligned(sum.read_unaligned() + sums[row][col].sum());
            }
        }
    }
}
