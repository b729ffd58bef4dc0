//! The micro-kernel: one tile of sums, held in registers.
//!
//! It is generic over the [`Arithmetic`], the [`Decode`] of B, and the size of the tile. With `FOLDS`,
//! integer sums are scaled and added to float ones at the end of each group; otherwise it only accumulates.
//! Complete sums may then take a [`Shortcut`] to the output.

use std::hint::black_box;
use std::marker::PhantomData;
use std::ptr::{null, null_mut};

use zendnnl_simd::{F32, Floats, I32, Ints, Simd, Target, Vectors, math, opaque, prefetch};

use super::arithmetic::{Arithmetic, Word};
use super::corrections::Corrections;
use super::decode::{Decode, Dequantizer};
use super::lookahead::Lookahead;
use super::panels::{Strip, WORD};
use super::shortcut::Shortcut;
use super::source::Fold;
use super::tables::Groups;
use crate::rows::Rows;

/// The most rows in a tile.
pub const MAX_ROWS: usize = 6;
/// The most vectors in a row of a panel.
const MAX_PANEL_VECTORS: usize = 4;
/// The most vectors in a row of a tile.
pub const MAX_TILE_VECTORS: usize = 16;
/// The most rows for which a tile spans several panels.
const FEW_ROWS: usize = 2;

/// The registers that a word of A, constants and unfinished products need.
const SPARE_REGISTERS: usize = 4;

/// The words of a row of A in one round of the inner loop.
pub const UNROLL: usize = 4;

/// How far ahead of its use a table of scales is fetched, in bytes.
const TABLE_DISTANCE: usize = 1024;

/// Replaces each vector of a [`Cursor`]'s sums. Its row and column are counted from the tile's corner.
macro_rules! each {
    ($sums:ident, |$sum:ident, $row:ident, $col:ident| $result:expr) => {
        unrolled!($row < ROWS => unrolled!(panel < PANELS => unrolled!(vector < VECTORS => {
            let ($sum, $col) = ($sums[$row][panel][vector], (panel * VECTORS + vector) * Self::LANES);
            $sums[$row][panel][vector] = $result;
        })))
    };
}

/// One call of a micro-kernel. Strides are in bytes.
pub struct Tile<'a> {
    pub a: *const u8,
    pub a_stride: usize,
    /// If there are any, `a` is a table with the address of each row, and `a_stride` leads to the next run's.
    pub runs: Option<Runs>,
    pub b: Strip,
    /// The length of K. Both operands are padded to a whole step of B.
    pub depth: usize,
    /// Dense sums to carry on from, or null to start from zero.
    pub partial: *const u8,
    pub sums: *mut u8,
    pub sums_stride: usize,
    pub groups: &'a Groups,
    pub folds: Folds,
    /// For sums that are complete.
    pub shortcut: Option<&'a Shortcut>,
    /// What integer sums need before the shortcut.
    pub corrections: Option<&'a Corrections>,
    /// The row and the column of the output at which the tile starts.
    pub corner: (usize, usize),
}

impl Tile<'_> {
    /// No operands, tables or partial sums: a start for a tile of plain floats.
    pub const EMPTY: Self = Self {
        a: null(),
        a_stride: 0,
        runs: None,
        b: Strip { start: null(), cols: 0, stride: 0, panel_stride: 0 },
        depth: 0,
        partial: null(),
        sums: null_mut(),
        sums_stride: 0,
        groups: &Groups::NONE,
        folds: Folds { start: null(), stride: 0, depth: 0 },
        shortcut: None,
        corrections: None,
        corner: (0, 0),
    };
}

/// The pieces of K in which rows of floats lie apart, as a convolution's windows do. Each is whole words.
#[derive(Clone, Copy)]
pub struct Runs {
    pub first_len: usize,
    pub len: usize,
}

/// The [`Fold`]s of the rows of a tile.
#[derive(Clone, Copy)]
pub struct Folds {
    pub start: *const Fold,
    /// From one row to the next, in folds.
    pub stride: usize,
    /// The values of K in each but the last. It divides the weights' groups.
    pub depth: usize,
}

/// # Safety
/// The CPU has the function's level, and the tile's memory has the function's rows and columns.
pub type TileFn = unsafe fn(&Tile<'_>, &mut Lookahead);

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
    /// Up to `rows` rows by a panel of `VECTORS` vectors, and by narrower ones if `all_widths`.
    pub const fn new<A: Arithmetic, D: Decode, const FOLDS: bool, const VECTORS: usize>(
        rows: usize,
        all_widths: bool,
    ) -> Self {
        let rows = if D::NEEDS_ROOM && rows == MAX_ROWS { rows - 1 } else { rows };
        // Scales and float sums need registers too, and without FMA so do the products.
        let wide_vectors = match (D::NEEDS_SCALES, FOLDS) {
            (true, _) => A::Simd::REGISTERS / 4,
            (_, true) => 8,
            _ => MAX_TILE_VECTORS,
        };
        let wide_rows = if FOLDS && !A::Simd::FUSES { rows / 2 } else { rows };
        // SSE2 takes the quads of both operands apart to multiply them.
        let splits_quads = !A::Simd::FUSES && matches!(A::WORD, Word::Quad);
        let rows = if splits_quads && !D::IS_WORDS { rows - 1 } else { rows };
        // Only the functions that end up in the table are compiled.
        macro_rules! narrow {
            ($($rows:literal)+) => { [$(narrow!($rows: 1 2 3 4)),+] };
            ($rows:literal: $($vectors:literal)+) => {[$(
                match $rows <= rows && ($vectors == VECTORS || (all_widths && $vectors < VECTORS)) {
                    true => Some(tile::<A, D, FOLDS, $rows, 1, $vectors> as TileFn),
                    false => None,
                }
            ),+]};
        }
        macro_rules! wide {
            ($rows:literal: $($panels:literal)+) => {
                $(if $rows * $panels <= wide_rows && $panels * VECTORS <= wide_vectors {
                    Some(($panels, tile::<A, D, FOLDS, $rows, $panels, VECTORS> as TileFn))
                } else)+ {
                    None
                }
            };
        }
        Self { rows, narrow: narrow!(1 2 3 4 5 6), wide: [wide!(1: 4 2), wide!(2: 2)] }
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
unsafe fn tile<
    A: Arithmetic,
    D: Decode,
    const FOLDS: bool,
    const ROWS: usize,
    const PANELS: usize,
    const VECTORS: usize,
>(
    tile: &Tile<'_>,
    lookahead: &mut Lookahead,
) {
    // SAFETY: the caller vouches for the level, which includes that of the vectors, and for the memory.
    unsafe {
        on_level!(|target: A::Target| {
            let mut cursor = Cursor::<A, D, ROWS, PANELS, VECTORS> {
                target,
                simd: A::Simd::assume(),
                a: std::array::from_fn(|row| tile.a.wrapping_add(row * tile.a_stride)),
                a_offset: 0,
                b: tile.b,
                lookahead,
                decode: PhantomData,
            };
            let mut sums = cursor.load(tile.partial.cast());
            debug_assert!(Cursor::<A, D, ROWS, PANELS, VECTORS>::TAKES_RUNS || tile.runs.is_none());
            if FOLDS {
                cursor.add_folds(&mut sums, tile);
            } else if D::NEEDS_SCALES {
                cursor.add_groups(&mut sums, tile);
            } else if Cursor::<A, D, ROWS, PANELS, VECTORS>::TAKES_RUNS
                && let Some(runs) = tile.runs
            {
                cursor.add_runs(&mut sums, tile, runs);
            } else {
                cursor.add_products(&mut sums, tile.depth, &cursor.no_scales());
            }
            if let Some(shortcut) = tile.shortcut {
                if const { A::WORD.is_integer() && !FOLDS }
                    && let Some(&corrections) = tile.corrections
                {
                    cursor.correct(&mut sums, corrections, tile.corner.0, shortcut.keeps_integers);
                }
                cursor.finish(&mut sums, shortcut, tile.corner);
            }
            cursor.store(&sums, tile.sums, tile.sums_stride);
        });
    }
}

type Sums<A, const ROWS: usize, const PANELS: usize, const VECTORS: usize> =
    [[[I32<<A as Arithmetic>::Simd>; VECTORS]; PANELS]; ROWS];

/// Behind a reference, the compiler would know them for constant, and load them ahead of the loop.
type Scales<A, const PANELS: usize, const VECTORS: usize> =
    *const [[Dequantizer<<A as Arithmetic>::Simd>; VECTORS]; PANELS];

/// A place along K in both operands. The methods are as unsafe as [`TileFn`].
struct Cursor<'a, A: Arithmetic, D, const ROWS: usize, const PANELS: usize, const VECTORS: usize> {
    target: A::Target,
    simd: A::Simd,
    a: [*const u8; ROWS],
    a_offset: usize,
    b: Strip,
    lookahead: &'a mut Lookahead,
    decode: PhantomData<D>,
}

impl<A: Arithmetic, D: Decode, const ROWS: usize, const PANELS: usize, const VECTORS: usize>
    Cursor<'_, A, D, ROWS, PANELS, VECTORS>
{
    const LANES: usize = <A::Simd as Simd>::LANES;
    const WIDTH: usize = PANELS * VECTORS;
    const TAKES_RUNS: bool = D::IS_WORDS && !A::WORD.is_integer() && PANELS == 1;

    /// Sends `count` vectors to memory, unless they fit the registers beside the sums and the operands.
    /// The compiler would as soon spill a sum, which costs a load and a store in every step.
    #[inline(always)]
    fn make_room<T>(vectors: &mut T, count: usize) {
        if ROWS * Self::WIDTH + count + VECTORS + SPARE_REGISTERS > <A::Simd as Simd>::REGISTERS {
            black_box(vectors);
        }
    }

    #[inline(always)]
    fn no_scales(&self) -> [[Dequantizer<A::Simd>; VECTORS]; PANELS] {
        [[Dequantizer::unused(self.simd); VECTORS]; PANELS]
    }

    #[inline(always)]
    unsafe fn load(&self, partial: *const f32) -> Sums<A, ROWS, PANELS, VECTORS> {
        let mut sums = [[[self.simd.splat_int(0); VECTORS]; PANELS]; ROWS];
        if !partial.is_null() {
            for row in 0..ROWS {
                for i in 0..Self::WIDTH {
                    // SAFETY: as for `TileFn`.
                    let sum = unsafe { self.simd.load(partial.add((row * Self::WIDTH + i) * Self::LANES)) };
                    sums[row][i / VECTORS][i % VECTORS] = sum.to_bits();
                }
            }
        }
        sums
    }

    #[inline(always)]
    unsafe fn store(&self, sums: &Sums<A, ROWS, PANELS, VECTORS>, to: *mut u8, stride: usize) {
        for row in 0..ROWS {
            for i in 0..Self::WIDTH {
                let sum = sums[row][i / VECTORS][i % VECTORS].as_floats();
                // SAFETY: as for `TileFn`.
                unsafe { self.simd.store(to.add(row * stride + i * Self::LANES * WORD).cast(), sum) };
            }
        }
    }

    #[inline(always)]
    unsafe fn correct(
        &self,
        sums: &mut Sums<A, ROWS, PANELS, VECTORS>,
        corrections: Corrections,
        first_row: usize,
        keeps_integers: bool,
    ) {
        let simd = self.simd;
        // SAFETY: as for `TileFn`.
        unsafe {
            each!(sums, |sum, row, col| sum - corrections.b_zero_term(simd, first_row + row, col));
            if corrections.is_asymmetric {
                each!(sums, |sum, row, col| sum - corrections.a_zero_term(simd, first_row + row, col));
            }
            if !keeps_integers {
                each!(sums, |sum, row, col| corrections
                    .scale(simd, sum.to_float(), first_row + row, col)
                    .to_bits());
            }
        }
    }

    #[inline(always)]
    unsafe fn finish(
        &self,
        sums: &mut Sums<A, ROWS, PANELS, VECTORS>,
        shortcut: &Shortcut,
        (first_row, first_col): (usize, usize),
    ) {
        for addend in shortcut.addends() {
            let addend = Rows { start: addend.at(first_row, first_col), ..*addend };
            // SAFETY: as for `TileFn`.
            each!(sums, |sum, row, col| (sum.as_floats() + unsafe { self.simd.load(addend.at(row, col)) })
                .to_bits());
        }
        if shortcut.rectifies {
            each!(sums, |sum, row, _col| math::relu(self.simd, sum.as_floats()).to_bits());
        }
    }

    /// Adds the products of the next `depth` values of K.
    #[inline(always)]
    unsafe fn add_products(
        &mut self,
        sums: &mut Sums<A, ROWS, PANELS, VECTORS>,
        depth: usize,
        scales: Scales<A, PANELS, VECTORS>,
    ) {
        let (steps, steps_per_round) = (depth.div_ceil(D::PARTS * A::WORD.depth()), UNROLL / D::PARTS);
        // SAFETY: as for `TileFn`.
        unsafe {
            for _ in 0..steps / steps_per_round {
                self.lookahead.advance::<PANELS>(self.b.panel_stride);
                unrolled!(_step < UNROLL / D::PARTS => self.step(sums, scales); 0 1 2 3);
            }
            for _ in 0..steps % steps_per_round {
                self.step(sums, scales);
            }
        }
    }

    #[inline(always)]
    unsafe fn step(&mut self, sums: &mut Sums<A, ROWS, PANELS, VECTORS>, scales: Scales<A, PANELS, VECTORS>) {
        let simd = self.simd;
        unrolled!(part < D::PARTS => {
            let mut a_words = [simd.splat_int(0); ROWS];
            unrolled!(panel < PANELS => {
                let mut b_words = [simd.splat_int(0); VECTORS];
                for vector in 0..VECTORS {
                    // SAFETY: as for `TileFn`.
                    unsafe {
                        let word = D::word(simd, self.b.start.add(panel * self.b.panel_stride), vector, part);
                        b_words[vector] = (*scales)[panel][vector].apply::<D>(word);
                    }
                }
                unrolled!(row < ROWS => {
                    if panel == 0 {
                        // SAFETY: as for `TileFn`.
                        a_words[row] = simd.splat_int(unsafe {
                            self.a[row].add(self.a_offset + part * WORD).cast::<i32>().read_unaligned()
                        });
                    }
                    for vector in 0..VECTORS {
                        let sum = &mut sums[row][panel][vector];
                        *sum = A::add_product(self.target, *sum, a_words[row], b_words[vector]).pinned();
                    }
                });
            });
        });
        self.a_offset += D::PARTS * WORD;
        self.b.start = self.b.start.wrapping_add(self.b.stride);
        if D::IS_WORDS {
            self.b.start = self.b.start.map_addr(opaque);
        }
    }

    #[inline(always)]
    unsafe fn add_runs(&mut self, sums: &mut Sums<A, ROWS, PANELS, VECTORS>, tile: &Tile<'_>, runs: Runs) {
        let (mut starts, mut left, mut len) = (tile.a, tile.depth, runs.first_len);
        while left > 0 {
            let depth = left.min(len);
            // SAFETY: as for `TileFn`.
            unsafe {
                (self.a, self.a_offset) = (starts.cast::<[*const u8; ROWS]>().read(), 0);
                self.add_products(sums, depth, &self.no_scales());
            }
            (starts, left, len) = (starts.wrapping_add(tile.a_stride), left - depth, runs.len);
        }
    }

    /// Float activations by weights that are dequantised in registers. Groups are whole steps.
    #[inline(always)]
    unsafe fn add_groups(&mut self, sums: &mut Sums<A, ROWS, PANELS, VECTORS>, tile: &Tile<'_>) {
        let (mut groups, mut left, mut scales) = (*tile.groups, tile.depth, self.no_scales());
        Self::make_room(&mut scales, 3 * Self::WIDTH);
        while left > 0 {
            groups.next_if_spent();
            let depth = left.min(groups.left);
            // SAFETY: as for `TileFn`.
            unsafe {
                for panel in 0..PANELS {
                    scales[panel] = Dequantizer::load(self.simd, &groups, panel, 0);
                }
                Self::fetch_scales(&groups);
                self.add_products(sums, depth, &scales);
            }
            (left, groups.left) = (left - depth, groups.left - depth);
        }
    }

    /// Integers by integers, where either side has a scale for each group.
    #[inline(always)]
    unsafe fn add_folds(&mut self, totals: &mut Sums<A, ROWS, PANELS, VECTORS>, tile: &Tile<'_>) {
        let (simd, mut groups, Folds { mut start, stride, depth }) = (self.simd, *tile.groups, tile.folds);
        Self::make_room(totals, ROWS * Self::WIDTH);
        for first in (0..tile.depth).step_by(depth) {
            let depth = depth.min(tile.depth - first);
            groups.next_if_spent();
            Self::fetch_scales(&groups);
            let mut sums = [[[simd.splat_int(0); VECTORS]; PANELS]; ROWS];
            // SAFETY: as for `TileFn`.
            unsafe {
                unrolled!(row < ROWS => {
                    let first = A::begin(simd, (*start.add(row * stride)).bias);
                    unrolled!(panel < PANELS => unrolled!(vector < VECTORS => sums[row][panel][vector] = first));
                });
                self.add_products(&mut sums, depth, &self.no_scales());

                unrolled!(panel < PANELS => {
                    let scales: [F32<A::Simd>; VECTORS] = groups.scales.floats(simd, panel, 0, 1.0);
                    macro_rules! fold {
                        (|$sum:ident, $fold:ident, $vector:ident| $exact:expr) => {
                            unrolled!(row < ROWS => {
                                let $fold = start.add(row * stride).read();
                                unrolled!($vector < VECTORS => {
                                    let $sum = A::end(simd, sums[row][panel][$vector], $fold.bias).to_float();
                                    let total = &mut totals[row][panel][$vector];
                                    *total = $fold.add_to(simd, *total, $exact, scales[$vector]);
                                })
                            })
                        };
                    }
                    if groups.zero_points.start.is_null() {
                        fold!(|sum, fold, vector| sum);
                    } else {
                        let zero_points: [F32<A::Simd>; VECTORS] =
                            groups.zero_points.floats(simd, panel, 0, 0.0);
                        fold!(
                            |sum, fold, vector| fold.without(simd, sum, zero_points[vector])
                        );
                    }
                });
            }
            // The last fold may include the padding of its last step.
            (start, groups.left) = (start.wrapping_add(1), groups.left.saturating_sub(depth));
        }
    }

    #[inline(always)]
    fn fetch_scales(groups: &Groups) {
        for panel in 0..PANELS {
            for line in 0..(VECTORS * Self::LANES).div_ceil(32) {
                prefetch(
                    groups
                        .scales
                        .start
                        .wrapping_add(panel * groups.scales.panel_stride + TABLE_DISTANCE + 64 * line),
                );
            }
        }
    }
}
