//! Dot products, for a few rows of A and plain weights whose columns are dense.
//!
//! Transposing such weights into panels would cost more than the product itself.

#![expect(clippy::needless_range_loop, reason = "constant counts of indices keep the arrays in registers")]

use zendnnl_simd::{Floats, Simd, prefetch};

use super::lookahead::Lookahead;
use super::micro::{Tile, TileFn};

/// The most rows in a tile of dot products.
pub const DOT_ROWS: usize = 4;

/// By rows, from 1. Each reads as many columns at once as the registers allow.
pub const fn table<S: Simd>() -> [TileFn; DOT_ROWS] {
    if S::LANES >= 16 {
        [dots::<S, 1, 8>, dots::<S, 2, 8>, dots::<S, 3, 8>, dots::<S, 4, 4>]
    } else {
        [dots::<S, 1, 8>, dots::<S, 2, 4>, dots::<S, 3, 4>, dots::<S, 4, 2>]
    }
}

/// A [`TileFn`] for `ROWS` rows and any number of columns. It leaves the rest of a last vector alone.
unsafe fn dots<S: Simd, const ROWS: usize, const COLS: usize>(tile: &Tile, _: &mut Lookahead) {
    // SAFETY: the caller vouches for the level and the memory.
    unsafe {
        let simd = S::assume();
        simd.run(
            #[inline(always)]
            || {
                let mut col = 0;
                while col + COLS <= tile.b.cols {
                    columns::<S, ROWS, COLS>(simd, tile, col);
                    col += COLS;
                }
                for col in col..tile.b.cols {
                    columns::<S, ROWS, 1>(simd, tile, col);
                }
            },
        );
    }
}

#[inline(always)]
unsafe fn columns<S: Simd, const ROWS: usize, const COLS: usize>(simd: S, tile: &Tile, first_col: usize) {
    let mut sums = [[simd.splat(0.0); COLS]; ROWS];
    // SAFETY: as for `dots`.
    unsafe {
        let b = tile.b.start.add(first_col * tile.b.stride);
        macro_rules! step {
            ($k:expr, $load:ident $(, $count:expr)?) => {
                let mut a_values = [simd.splat(0.0); ROWS];
                for row in 0..ROWS {
                    a_values[row] = simd.$load(tile.a.add(row * tile.a_stride).cast::<f32>().add($k) $(, $count)?);
                }
                for col in 0..COLS {
                    let b_values = simd.$load(b.add(col * tile.b.stride).cast::<f32>().add($k) $(, $count)?);
                    for row in 0..ROWS {
                        sums[row][col] = a_values[row].mul_add(b_values, sums[row][col]);
                    }
                }
            };
        }
        let whole = tile.depth / S::LANES * S::LANES;
        for k in (0..whole).step_by(S::LANES) {
            step!(k, load);
            for col in COLS..2 * COLS {
                prefetch(b.wrapping_add(col * tile.b.stride + k * size_of::<f32>()));
            }
        }
        if whole < tile.depth {
            step!(whole, load_first, tile.depth - whole);
        }

        let width = tile.b.cols.next_multiple_of(S::LANES);
        for row in 0..ROWS {
            for col in 0..COLS {
                let mut sum = sums[row][col].sum();
                if !tile.partial.is_null() {
                    sum += tile.partial.cast::<f32>().add(row * width + first_col + col).read();
                }
                tile.sums.add(row * tile.sums_stride).cast::<f32>().add(first_col + col).write(sum);
            }
        }
    }
}
