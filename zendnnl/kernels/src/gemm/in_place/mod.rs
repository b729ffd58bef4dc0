//! Multiplying a few rows of A by plain weights, which are read once, where they lie.
//!
//! With so few rows the time is that of reading B, and packing it first would more than double that. A
//! micro-kernel here holds the sums of every row, for a few vectors of columns. Its [reader](super::reader)
//! gives it the words of a packed panel in their order, so the bits are those of packed weights.

mod interleave;
mod plan;
mod prefetch;
mod tile;

use zendnnl_simd::{MAX_LANES, Simd};

pub use self::interleave::{Activations, interleave};
pub use self::plan::Plan;
pub use self::prefetch::Prefetcher;
pub use self::tile::{Tile, TileFn};
use super::arithmetic::{Arithmetic, Word};
use super::panels::Format;
use super::reader::{Columns, Quants, Reader, Rows};

/// How many numbers of rows may have a micro-kernel. Any other takes the next.
const SIZES: usize = 7;

#[derive(Clone, Copy, Debug)]
pub struct MicroKernel {
    pub function: TileFn,
    pub rows: usize,
    pub cols: usize,
    /// The values of K in a block.
    pub depth: usize,
}

/// Those of one arithmetic and format, as far as the registers allow. Both lists are in the order of their rows.
#[derive(Debug)]
pub struct MicroKernels {
    by_columns: [Option<MicroKernel>; SIZES],
    by_rows: [Option<MicroKernel>; SIZES],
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
                match $vectors::<A>(Format::ALL[FORMAT], $rows) {
                    $($count => {
                        const $v: usize = $count;
                        let function = tile::multiply::<A, $reader, FOLDS, $rows, $v>;
                        let depth = <$reader as Reader<A::Simd, $v>>::DEPTH;
                        Some(MicroKernel { function, rows: $rows, cols: $v * A::Simd::LANES, depth })
                    })+
                    _ => None,
                }
            };
        }
        Self {
            by_columns: match Format::ALL[FORMAT] {
                Format::F32 | Format::Bf16 | Format::F16 => {
                    list!(vectors_by_columns, |V| Columns<A::Simd, FORMAT, V>)
                }
                // With a single integer sum there are no groups to heed, and no blocks of GGML's.
                Format::Bytes if A::WORD.is_integer() && !FOLDS => {
                    list!(vectors_by_columns, |V| Columns<A::Simd, FORMAT, V>)
                }
                _ => list!(vectors_by_columns, |V| Quants<A::Simd, FORMAT, V>),
            },
            by_rows: list!(vectors_by_rows, |V| Rows<FORMAT, V>),
        }
    }

    /// The one with the fewest rows that has `m`.
    #[inline]
    fn for_rows(&self, m: usize, by_rows: bool) -> Option<MicroKernel> {
        let list = if by_rows { &self.by_rows } else { &self.by_columns };
        list.iter().flatten().find(|kernel| kernel.rows >= m).copied()
    }
}

/// Whether a micro-kernel for so many rows is worth having. The more arithmetic each weight takes, the sooner
/// packing costs little beside it.
const fn is_built<A: Arithmetic>(format: Format, rows: usize) -> bool {
    let most = match A::WORD {
        // CPUs without FMA are too rare to pay for the code, and pack as they go.
        _ if !A::Simd::FUSES => 0,
        Word::Pair => 8,
        Word::F32 if format.has_codes() => 8,
        _ => A::Simd::REGISTERS / 2,
    };
    // All sizes would double the time to compile this crate's own tests. Those of the public API have them all.
    rows <= most && (!cfg!(test) || matches!(rows, 2 | 6))
}

/// The vectors that a micro-kernel takes of dense columns, or zero if it does not exist.
///
/// A few rows need two vectors to hide the latency of the arithmetic. But the columns of real layers lie a
/// multiple of 4 KiB apart, and so meet in one set of the cache, which more than 16 of them overload. Only
/// 4-bit weights have enough arithmetic for each line to be worth that.
const fn vectors_by_columns<A: Arithmetic>(format: Format, rows: usize) -> usize {
    if !is_built::<A>(format, rows) {
        return 0;
    }
    let dequantizes = format.has_codes() && !A::WORD.is_integer();
    let takes_two = A::Simd::LANES < MAX_LANES || dequantizes || matches!(format, Format::Nibbles);
    if rows <= 4 && takes_two { 2 } else { 1 }
}

/// The same for dense rows: as many as the sums leave room for. Narrow weights need several to fill a cache line.
const fn vectors_by_rows<A: Arithmetic>(format: Format, rows: usize) -> usize {
    match (A::Simd::REGISTERS - 8) / rows {
        _ if !is_built::<A>(format, rows) => 0,
        // Dequantisers leave little room.
        _ if rows > 2 && format.has_codes() && !A::WORD.is_integer() => 0,
        4.. => 4,
        2.. => 2,
        1 if matches!(format, Format::F32) => 1,
        _ => 0,
    }
}
