//! The micro-kernel that multiplies every row of A by each word of B as soon as it is read.

use std::hint::black_box;

use zendnnl_base::DataType::{Q4_0, Q8_0};
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{
    CACHE_LINE, F32, Floats, I32, Ints, Simd, Target, Vectors, opaque, prefetch, prefetch_near,
};

use super::Prefetcher;
use crate::elements::widen_f16;
use crate::gemm::arithmetic::{Arithmetic, Word};
use crate::gemm::decode::Dequantizer;
use crate::gemm::panels::{Format, WORD};
use crate::gemm::reader::{BLOCK_STEPS, Block, Buffer, Reader, step_depth};
use crate::gemm::source::Fold;
use crate::gemm::tables::Groups;

/// One call: all the rows of A, by a strip of B over a block of K.
pub struct Tile<'a> {
    /// Both are [interleaved](super::interleave).
    pub a: *const i32,
    pub folds: *const Fold,
    /// The values of K in a fold: whole blocks.
    pub fold: usize,
    /// Its columns are a multiple of the micro-kernel's.
    pub b: RawMatrix,
    /// With dense rows, and groups of whole blocks.
    pub groups: &'a Groups,
    /// For each of the micro-kernel's widths of columns in turn, all its rows.
    pub sums: *mut f32,
    /// If not null, the sums of B's codes.
    pub column_sums: *mut i32,
    /// Whether both kinds of sums start from zero.
    pub is_first: bool,
    pub buffer: *mut Buffer,
}

/// # Safety
/// The CPU has the function's level, and the tile's memory is as its fields say.
pub type TileFn = unsafe fn(&Tile<'_>, &mut Prefetcher);

/// A loop over the rows of a micro-kernel, written out.
macro_rules! each_row {
    ($row:ident => $body:expr) => {
        unrolled!($row < ROWS => $body; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
}

/// Likewise over its vectors.
macro_rules! each_vector {
    ($v:ident => $body:expr) => {
        unrolled!($v < V => $body; 0 1 2 3)
    };
}

/// A [`TileFn`] for `ROWS` rows, that takes `V` vectors of columns at a time.
pub unsafe fn multiply<
    A: Arithmetic,
    R: Reader<A::Simd, V>,
    const FOLDS: bool,
    const ROWS: usize,
    const V: usize,
>(
    tile: &Tile<'_>,
    prefetcher: &mut Prefetcher,
) {
    // SAFETY: the level of the arithmetic includes that of its vectors, and each window lies within B.
    unsafe {
        on_level!(|target: A::Target| {
            let (simd, cols) = (A::Simd::assume(), V * A::Simd::LANES);
            let mut reader = R::new(simd, &tile.b, tile.buffer);
            for col in (0..tile.b.cols).step_by(cols) {
                reader.start_at(col, cols);
                let mut cursor = Cursor::<A, R, FOLDS, ROWS, V> {
                    target,
                    simd,
                    a: tile.a,
                    reader: &mut reader,
                    prefetcher,
                    first_vector: col / A::Simd::LANES,
                    code_sums: [simd.splat_int(0); V],
                };
                let mut sums = cursor.load(tile);
                if FOLDS {
                    cursor.add_folds(&mut sums, tile);
                } else {
                    cursor.add_groups(&mut sums, tile);
                }
                cursor.store(&sums, tile);
            }
        });
    }
}

type Sums<A, const ROWS: usize, const V: usize> = [[I32<<A as Arithmetic>::Simd>; V]; ROWS];

/// A place along K in both operands. Each method needs what a [`TileFn`] does.
struct Cursor<'a, A: Arithmetic, R, const FOLDS: bool, const ROWS: usize, const V: usize> {
    target: A::Target,
    simd: A::Simd,
    a: *const i32,
    reader: &'a mut R,
    prefetcher: &'a mut Prefetcher,
    /// Within the tile's columns.
    first_vector: usize,
    code_sums: [I32<A::Simd>; V],
}

impl<A: Arithmetic, R: Reader<A::Simd, V>, const FOLDS: bool, const ROWS: usize, const V: usize>
    Cursor<'_, A, R, FOLDS, ROWS, V>
{
    const LANES: usize = A::Simd::LANES;
    /// The words of A for each step of B.
    const PARTS: usize = step_depth(R::FORMAT) / A::WORD.depth();
    /// The bytes of B in a step.
    const STEP_BYTES: usize =
        V * Self::LANES * if matches!(R::FORMAT, Format::Nibbles) { WORD / 2 } else { WORD };
    const DEQUANTIZES: bool = R::FORMAT.has_codes() && !A::WORD.is_integer();
    const SUMS_CODES: bool = A::WORD.is_integer() && !FOLDS;

    #[inline(always)]
    fn place(&self, tile: &Tile<'_>) -> *mut Sums<A, ROWS, V> {
        tile.sums.wrapping_add(self.first_vector * ROWS * Self::LANES).cast()
    }

    #[inline(always)]
    unsafe fn load(&self, tile: &Tile<'_>) -> Sums<A, ROWS, V> {
        let (mut sums, place) = ([[self.simd.splat_int(0); V]; ROWS], self.place(tile));
        if !tile.is_first {
            // SAFETY: the last pass left them there, aligned as the scratch memory is.
            each_row!(row => each_vector!(v => sums[row][v] = unsafe { (*place)[row][v] }));
        }
        sums
    }

    #[inline(always)]
    unsafe fn store(&self, sums: &Sums<A, ROWS, V>, tile: &Tile<'_>) {
        let (simd, place) = (self.simd, self.place(tile));
        // SAFETY: both kinds of sums have the tile's columns.
        unsafe {
            each_row!(row => each_vector!(v => (*place)[row][v] = sums[row][v]));
            if Self::SUMS_CODES && !tile.column_sums.is_null() {
                let offsets = simd.splat_int(A::CODE_OFFSET * tile.b.rows.next_multiple_of(R::DEPTH) as i32);
                each_vector!(v => {
                    let place = tile.column_sums.add((self.first_vector + v) * Self::LANES).cast();
                    let before = if tile.is_first { simd.splat_int(0) } else { simd.load(place).to_bits() };
                    simd.store(place, (before + self.code_sums[v] + offsets).as_floats());
                });
            }
        }
    }

    #[inline(always)]
    unsafe fn next_block(&mut self) -> R::Block {
        // SAFETY: the callers take no more blocks than B has.
        unsafe { self.reader.next_block(!A::WORD.is_integer()) }
    }

    #[inline(always)]
    unsafe fn add_block(
        &mut self,
        sums: &mut Sums<A, ROWS, V>,
        block: &R::Block,
        dequantizers: &[Dequantizer<A::Simd>; V],
    ) {
        let (mut ahead, stride) = (self.prefetcher.next_block(), self.prefetcher.stride);
        // The scales make a block of GGML's up to an eighth longer.
        unrolled!(line < (V * Self::LANES * 2).div_ceil(CACHE_LINE) => if block.scales().is_some() {
            prefetch_near(ahead.wrapping_add(R::STEPS * Self::STEP_BYTES + line * CACHE_LINE));
        }; 0 1);
        // SAFETY: each is a step of the block.
        unsafe {
            if const { R::STEPS > BLOCK_STEPS } {
                // Written out, so that the block stays in registers.
                unrolled!(step < R::STEPS => {
                    if (step * Self::STEP_BYTES).is_multiple_of(CACHE_LINE) {
                        ahead = ahead.wrapping_add(if step > 0 { stride } else { 0 }).map_addr(opaque);
                        prefetch_near(ahead);
                    }
                    self.add_step(sums, block, step, dequantizers)
                }; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
            } else {
                for step in 0..R::STEPS {
                    unrolled!(line < Self::STEP_BYTES.div_ceil(CACHE_LINE) => {
                        if (step * Self::STEP_BYTES).is_multiple_of(CACHE_LINE) {
                            prefetch_near(ahead.wrapping_add(step * Self::STEP_BYTES + line * CACHE_LINE));
                        }
                    }; 0 1 2 3);
                    self.add_step(sums, block, step, dequantizers);
                }
            }
        }
        self.a = self.a.wrapping_add(ROWS * R::STEPS * Self::PARTS);
    }

    #[inline(always)]
    unsafe fn add_step(
        &mut self,
        sums: &mut Sums<A, ROWS, V>,
        block: &R::Block,
        step: usize,
        dequantizers: &[Dequantizer<A::Simd>; V],
    ) {
        let (target, simd) = (self.target, self.simd);
        let ones = simd.splat_int(if matches!(A::WORD, Word::Pair) { 0x0001_0001 } else { 0x0101_0101 });
        unrolled!(part < Self::PARTS => {
            // SAFETY: this is the reader's latest block.
            let mut b = unsafe { block.part(simd, A::WORD, step, part) };
            each_vector!(v => if Self::DEQUANTIZES {
                b[v] = dequantizers[v].apply_to_codes(simd, b[v]);
            } else if Self::SUMS_CODES {
                self.code_sums[v] = A::add_product(target, self.code_sums[v], ones, b[v]);
            });
            each_row!(row => {
                // SAFETY: A has the words of a whole block for every row.
                let a = simd.splat_int(unsafe { *self.a.add((row * R::STEPS + step) * Self::PARTS + part) });
                each_vector!(v => sums[row][v] = A::add_broadcast_product(target, sums[row][v], a, b[v]));
            });
        }; 0 1 2 3);
    }

    /// One chain of multiply-adds for each sum. Quantised weights under floats are dequantised on the way.
    #[inline(always)]
    unsafe fn add_groups(&mut self, sums: &mut Sums<A, ROWS, V>, tile: &Tile<'_>) {
        let (simd, mut groups, mut left) = (self.simd, *tile.groups, tile.b.rows);
        let mut dequantizers = [Dequantizer::unused(simd); V];
        while left > 0 {
            let mut depth = left;
            // SAFETY: the tables have a row for each group, and B a block for each turn.
            unsafe {
                if Self::DEQUANTIZES && !matches!(tile.b.data_type, Q8_0 | Q4_0) {
                    self.enter_group(&mut groups);
                    dequantizers = Dequantizer::load(simd, &groups, 0, self.first_vector);
                    depth = left.min(groups.left);
                    groups.left -= depth;
                }
                for _ in 0..depth.div_ceil(R::DEPTH) {
                    let block = self.next_block();
                    if let (true, Some(bits)) = (Self::DEQUANTIZES, block.scales()) {
                        each_vector!(v => dequantizers[v] = Dequantizer::symmetric(simd, groups.midpoint, widen_f16(simd, bits[v])));
                    }
                    self.add_block(sums, &block, &dequantizers);
                }
            }
            left -= depth;
        }
    }

    /// Integers by integers, where either side has a scale for each group.
    #[inline(always)]
    unsafe fn add_folds(&mut self, totals: &mut Sums<A, ROWS, V>, tile: &Tile<'_>) {
        let (simd, mut groups, mut folds, mut left) = (self.simd, *tile.groups, tile.folds, tile.b.rows);
        let unused = [Dequantizer::unused(simd); V];
        if 2 * ROWS * V > A::Simd::REGISTERS / 2 {
            // Left to choose, the compiler would as soon spill the integer sums, which change in every step.
            black_box(&mut *totals);
        }
        while left > 0 {
            let depth = left.min(tile.fold);
            // SAFETY: every row has a fold, the tables a row for each group, and B a block for each turn.
            unsafe {
                let mut block = self.next_block();
                let mut sums = [[simd.splat_int(0); V]; ROWS];
                each_row!(row => sums[row] = [A::begin(simd, (*folds.add(row)).bias); V]);
                let mut blocks = depth.div_ceil(R::DEPTH);
                loop {
                    self.add_block(&mut sums, &block, &unused);
                    blocks -= 1;
                    if blocks == 0 {
                        break;
                    }
                    block = self.next_block();
                }

                let mut scales: [F32<A::Simd>; V] = [simd.splat(1.0); V];
                if let Some(bits) = block.scales() {
                    each_vector!(v => scales[v] = widen_f16(simd, bits[v]));
                } else {
                    self.enter_group(&mut groups);
                    scales = groups.scales.floats(simd, 0, self.first_vector, 1.0);
                    groups.left -= depth;
                }
                macro_rules! fold {
                    (|$sum:ident, $fold:ident, $v:ident| $exact:expr) => {
                        each_row!(row => {
                            let $fold = folds.add(row).read();
                            each_vector!($v => {
                                let $sum = A::end(simd, sums[row][$v], $fold.bias).to_float();
                                totals[row][$v] = $fold.add_to(simd, totals[row][$v], $exact, scales[$v]);
                            })
                        })
                    };
                }
                if groups.zero_points.start.is_null() {
                    fold!(|sum, fold, v| sum);
                } else {
                    let zero_points: [F32<A::Simd>; V] =
                        groups.zero_points.floats(simd, 0, self.first_vector, 0.0);
                    fold!(|sum, fold, v| fold.without(simd, sum, zero_points[v]));
                }
            }
            (folds, left) = (folds.wrapping_add(ROWS), left - depth);
        }
    }

    /// Moves on to the next group if this one is spent, and fetches its scales for the columns that come next.
    #[inline(always)]
    fn enter_group(&self, groups: &mut Groups) {
        groups.next_if_spent();
        for table in [&groups.scales, &groups.zero_points, &groups.offsets] {
            if !table.start.is_null() {
                let ahead = table.data_type.bytes_for((self.first_vector + 2 * V) * Self::LANES);
                each_vector!(v => prefetch(table.start.wrapping_add(ahead + v * Self::LANES * WORD)));
            }
        }
    }
}
