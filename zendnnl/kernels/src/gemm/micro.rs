//! The micro-kernel: one tile of sums, held in registers.

#![expect(clippy::needless_range_loop, reason = "constant counts of indices keep the arrays in registers")]

use zendnnl_simd::{Floats, Simd};

use super::lookahead::Lookahead;

/// The most rows in a tile.
const MAX_ROWS: usize = 8;
/// The most vectors in a row of a panel.
const MAX_PANEL_VECTORS: usize = 4;
/// The most rows for which a tile spans several panels.
const FEW_ROWS: usize = 2;

/// Steps of K in one round of the inner loop.
pub const UNROLL: usize = 4;

/// One call of a micro-kernel. Strides are in bytes.
pub struct Tile {
    pub a: *const u8,
    pub a_stride: usize,
    pub b: Strip,
    /// The length of K.
    pub depth: usize,
    /// Dense sums to carry on from, or null to start from zero.
    pub partial: *const u8,
    pub sums: *mut u8,
    pub sums_stride: usize,
}

/// Columns of B.
#[derive(Clone, Copy)]
pub struct Strip {
    pub start: *const u8,
    pub cols: usize,
    /// From one step of K to the next; for dot products, from one column to the next.
    pub stride: usize,
    /// From one panel to the next.
    pub panel_stride: usize,
}

/// # Safety
/// The CPU has the function's level, and the tile's memory has the function's rows and columns.
pub type TileFn = unsafe fn(&Tile, &mut Lookahead);

/// A micro-kernel for each size of tile that a kernel can meet.
#[derive(Debug)]
pub struct Tiles {
    /// The rows of a full tile.
    pub rows: usize,
    /// Within one panel: by rows and then vectors, both from 1.
    narrow: [[Option<TileFn>; MAX_PANEL_VECTORS]; MAX_ROWS],
    /// By rows, from 1: a number of panels and its micro-kernel. A few rows by one panel would
    /// be too few sums to hide the latency of the arithmetic, and too few streams for that of memory.
    wide: [Option<(usize, TileFn)>; FEW_ROWS],
}

impl Tiles {
    pub const fn new<S: Simd, const ROWS: usize, const VECTORS: usize>() -> Self {
        // Only the functions that end up in the table are compiled.
        macro_rules! narrow {
            ($($rows:literal)+) => { [$(narrow!($rows: 1 2 3 4)),+] };
            ($rows:literal: $($vectors:literal)+) => {
                [$(if $rows <= ROWS && $vectors <= VECTORS { Some(tile::<S, $rows, 1, $vectors> as TileFn) } else { None }),+]
            };
        }
        macro_rules! wide {
            ($rows:literal: $($panels:literal)+) => {
                $(if $rows * $panels <= ROWS { Some(($panels, tile::<S, $rows, $panels, VECTORS> as TileFn)) } else)+ { None }
            };
        }
        Self { rows: ROWS, narrow: narrow!(1 2 3 4 5 6 7 8), wide: [wide!(1: 4 2), wide!(2: 2)] }
    }

    /// The panels that the widest tile of this many rows spans.
    #[inline]
    pub fn panels(&self, rows: usize) -> usize {
        self.wide.get(rows.wrapping_sub(1)).copied().flatten().map_or(1, |(panels, _)| panels)
    }

    #[inline]
    pub fn narrow(&self, rows: usize, vectors: usize) -> TileFn {
        self.narrow[rows - 1][vectors - 1].expect("the plan keeps tiles within the kernel's")
    }

    #[inline]
    pub fn wide(&self, rows: usize) -> TileFn {
        self.wide[rows - 1].expect("the plan spans panels only where the kernel can").1
    }
}

/// A [`TileFn`] for `ROWS` rows, across `PANELS` panels of `VECTORS` vectors.
unsafe fn tile<S: Simd, const ROWS: usize, const PANELS: usize, const VECTORS: usize>(
    tile: &Tile,
    lookahead: &mut Lookahead,
) {
    // SAFETY: the caller vouches for the level and the memory.
    unsafe {
        let simd = S::assume();
        simd.run(
            #[inline(always)]
            || {
                let mut sums = Sums::<S, ROWS, PANELS, VECTORS>::load(simd, tile.partial.cast());
                let (mut a, mut b, mut ahead) = (tile.a, tile.b, *lookahead);
                for _ in 0..tile.depth / UNROLL {
                    ahead.advance::<PANELS>(b.panel_stride);
                    for _ in 0..UNROLL {
                        sums.step(simd, &mut a, tile.a_stride, &mut b);
                    }
                }
                for _ in 0..tile.depth % UNROLL {
                    sums.step(simd, &mut a, tile.a_stride, &mut b);
                }
                *lookahead = ahead;
                sums.store(simd, tile.sums, tile.sums_stride);
            },
        );
    }
}

struct Sums<S: Simd, const ROWS: usize, const PANELS: usize, const VECTORS: usize>(
    [[[S::F32; VECTORS]; PANELS]; ROWS],
);

impl<S: Simd, const ROWS: usize, const PANELS: usize, const VECTORS: usize> Sums<S, ROWS, PANELS, VECTORS> {
    const WIDTH: usize = PANELS * VECTORS;

    #[inline(always)]
    unsafe fn load(simd: S, partial: *const f32) -> Self {
        let mut sums = [[[simd.splat(0.0); VECTORS]; PANELS]; ROWS];
        if !partial.is_null() {
            for row in 0..ROWS {
                for i in 0..Self::WIDTH {
                    // SAFETY: as for `tile`.
                    sums[row][i / VECTORS][i % VECTORS] =
                        unsafe { simd.load(partial.add((row * Self::WIDTH + i) * S::LANES)) };
                }
            }
        }
        Self(sums)
    }

    /// Adds one column of A times one row of B, and moves both on.
    #[inline(always)]
    unsafe fn step(&mut self, simd: S, a: &mut *const u8, a_stride: usize, b: &mut Strip) {
        for panel in 0..PANELS {
            let mut b_row = [simd.splat(0.0); VECTORS];
            for vector in 0..VECTORS {
                // SAFETY: as for `tile`.
                b_row[vector] = unsafe {
                    simd.load(b.start.add(panel * b.panel_stride).cast::<f32>().add(vector * S::LANES))
                };
            }
            for row in 0..ROWS {
                // SAFETY: as for `tile`.
                let a_value = simd.splat(unsafe { a.add(row * a_stride).cast::<f32>().read() });
                for vector in 0..VECTORS {
                    let sum = &mut self.0[row][panel][vector];
                    *sum = a_value.mul_add(b_row[vector], *sum);
                }
            }
        }
        *a = a.wrapping_add(size_of::<f32>());
        b.start = b.start.wrapping_add(b.stride);
    }

    #[inline(always)]
    unsafe fn store(self, simd: S, to: *mut u8, stride: usize) {
        for row in 0..ROWS {
            for i in 0..Self::WIDTH {
                // SAFETY: as for `tile`.
                unsafe {
                    simd.store(
                        to.add(row * stride).cast::<f32>().add(i * S::LANES),
                        self.0[row][i / VECTORS][i % VECTORS],
                    )
                };
            }
        }
    }
}
