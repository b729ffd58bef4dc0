//! Multiplying a few rows of A by plain weights, which are read once, where they lie.
//!
//! With so few rows the time is that of reading B, and packing it first would more than double that. A
//! micro-kernel here holds the sums of every row, for a few vectors of columns. Its [reader](super::reader)
//! gives it the words of a packed panel in their order, so the bits are those of packed weights.

mod prefetch;
mod tile;

use zendnnl_base::DataType::{S4, U4};
use zendnnl_base::matmul::WeightsInfo;
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::Simd;

pub use self::prefetch::Prefetcher;
pub use self::tile::{Tile, TileFn};
use super::arithmetic::{Arithmetic, Word};
use super::panels::{Format, WORD};
use super::reader::{self, Columns, Rows, block_depth};
use super::source::Fold;

/// The numbers of rows that have a micro-kernel. Any other takes the next.
const ROW_COUNTS: [usize; 7] = [1, 2, 4, 6, 8, 12, 16];

#[derive(Clone, Copy, Debug)]
pub struct MicroKernel {
    pub function: TileFn,
    pub rows: usize,
    pub cols: usize,
}

/// Those of one arithmetic and format, as far as the registers allow. Both lists follow [`ROW_COUNTS`].
#[derive(Debug)]
pub struct MicroKernels {
    by_columns: [Option<MicroKernel>; ROW_COUNTS.len()],
    by_rows: [Option<MicroKernel>; ROW_COUNTS.len()],
}

impl MicroKernels {
    pub const fn new<A: Arithmetic, const FORMAT: usize, const FOLDS: bool>() -> Self {
        // Only the functions that end up in the table are compiled.
        macro_rules! list {
            ($vectors:ident, |$v:ident| $reader:ty) => { list!($vectors, $v, $reader: 1 2 4 6 8 12 16) };
            ($vectors:ident, $v:ident, $reader:ty: $($rows:literal)+) => {
                [$(list!($vectors, $v, $reader, $rows: 1 2 4)),+]
            };
            ($vectors:ident, $v:ident, $reader:ty, $rows:literal: $($count:literal)+) => {
                match $vectors::<A>(Format::ALL[FORMAT], FOLDS, $rows) {
                    $($count => {
                        const $v: usize = $count;
                        let function = tile::multiply::<A, $reader, FOLDS, $rows, $v>;
                        Some(MicroKernel { function, rows: $rows, cols: $v * A::Simd::LANES })
                    })+
                    _ => None,
                }
            };
        }
        Self {
            by_columns: list!(vectors_by_columns, |V| Columns<A::Simd, FORMAT, V>),
            by_rows: list!(vectors_by_rows, |V| Rows<FORMAT, V>),
        }
    }

    /// The one for `m` rows of words by these weights, if there is one. Groups and folds must be whole blocks.
    #[inline]
    pub fn choose(
        &self,
        m: usize,
        word: Word,
        fold: usize,
        b: &RawMatrix,
        info: &WeightsInfo,
    ) -> Option<MicroKernel> {
        let list = if reader::is_by_rows(b) { &self.by_rows } else { &self.by_columns };
        let kernel = list[ROW_COUNTS.iter().position(|&rows| rows >= m)?]?;
        let (format, depth) = (Format::of(b.data_type), block_depth(Format::of(b.data_type)));
        // Dequantised padding need not be finite, so that there may be none.
        let dequantizes = format.has_codes() && !word.is_integer();
        let has_whole_blocks = fold.is_multiple_of(depth)
            && (!dequantizes || (info.k.is_multiple_of(depth) && info.group_size.is_multiple_of(depth)));
        (has_whole_blocks && reader::starts_on_bytes(b) && b.cols >= kernel.cols).then_some(kernel)
    }
}

/// The vectors that a micro-kernel takes of dense columns, or zero if it does not exist. One is the least
/// work. More make up for the latency of the arithmetic where there are too few rows to hide it.
const fn vectors_by_columns<A: Arithmetic>(format: Format, folds: bool, rows: usize) -> usize {
    let (lanes, registers) = (A::Simd::LANES, A::Simd::REGISTERS);
    let words_per_step = block_depth(format) / reader::BLOCK_STEPS / A::WORD.depth();
    let chains = if words_per_step > 1 || lanes < 16 { 4 } else { 2 };
    match rows {
        _ if rows > registers / 2 => 0,
        1 if !folds => chains,
        1 | 2 => 2,
        4 if !folds => 2,
        _ => 1,
    }
}

/// The same for dense rows: as much of a cache line as the sums leave room for.
const fn vectors_by_rows<A: Arithmetic>(format: Format, _folds: bool, rows: usize) -> usize {
    let room = (A::Simd::REGISTERS - 8) / rows;
    match room {
        4.. => 4,
        2.. => 2,
        1 if !matches!(format, Format::Nibbles) => 1,
        _ => 0,
    }
}

/// A block of A, as rows of words.
pub struct Activations {
    pub words: *const u8,
    pub stride: usize,
    pub rows: usize,
    pub word: Word,
    /// Row after row.
    pub folds: *const Fold,
    pub folds_per_row: usize,
}

/// The bytes that [`interleave`] makes of one row of words.
#[inline]
pub fn row_bytes(format: Format, word: Word, depth: usize) -> usize {
    depth.next_multiple_of(block_depth(format)) / word.depth() * WORD
}

/// Puts A in the order in which a micro-kernel of `rows` rows reads it, so that one pointer serves them all:
/// a block of K of each row in turn, and likewise the folds. Surplus rows repeat the last.
///
/// # Safety
/// A has the words and folds for the rows of `b`, padded to a whole step. Both targets have room for `rows` rows.
pub unsafe fn interleave(a: &Activations, b: &RawMatrix, rows: usize, to: *mut u32, folds: *mut Fold) {
    let format = Format::of(b.data_type);
    let (block_words, words) =
        (block_depth(format) / a.word.depth(), format.steps(b.rows) * format.depth() / a.word.depth());
    // Adding -0 changes nothing, not even the sign of a zero.
    let padding = match a.word {
        Word::F32 => 0x8000_0000,
        Word::Bf16 => 0x8000_8000,
        Word::Pair | Word::Quad => 0,
    };
    let parts_rows = matches!(b.data_type, S4 | U4) && a.word.is_integer() && !reader::is_by_rows(b);
    for row in 0..rows {
        let source = row.min(a.rows - 1);
        // SAFETY: the indices are within a row of A, and within the targets.
        unsafe {
            let from = a.words.add(source * a.stride).cast::<[u32; reader::BLOCK_STEPS]>();
            for (index, first) in (0..words).step_by(block_words).enumerate() {
                let block =
                    std::slice::from_raw_parts_mut(to.add((index * rows + row) * block_words), block_words);
                let from = from.byte_add(first * WORD);
                if first + block_words <= words {
                    for (i, part) in block.as_chunks_mut().0.iter_mut().enumerate() {
                        *part = from.add(i).read_unaligned();
                    }
                } else {
                    block.fill(padding);
                    block
                        .as_mut_ptr()
                        .cast::<u8>()
                        .copy_from_nonoverlapping(from.cast(), (words - first) * WORD);
                }
                if parts_rows {
                    put_even_rows_first(a.word, block);
                }
            }
            for index in 0..a.folds_per_row {
                folds.add(index * rows + row).write(a.folds.add(source * a.folds_per_row + index).read());
            }
        }
    }
}

/// Gives the 32 integers of a block of A the order in which s4 and u4 come out of dense columns.
#[inline]
fn put_even_rows_first(word: Word, block: &mut [u32]) {
    let order = |k: usize| k % 16 * 2 + k / 16;
    // SAFETY: both casts are between plain integers, of a block of the size that its word gives it.
    unsafe {
        if word == Word::Quad {
            let values = &mut *block.as_mut_ptr().cast::<[u8; 32]>();
            *values = std::array::from_fn(|k| values[order(k)]);
        } else {
            // Pairs swap the middle two of each four.
            let place = |k: usize| k / 4 * 4 + [0, 2, 1, 3][k % 4];
            let values = &mut *block.as_mut_ptr().cast::<[u16; 32]>();
            *values = std::array::from_fn(|i| values[place(order(place(i)))]);
        }
    }
}
