//! Kernels for block formats, generic over the [`Codec`] that decodes each.
//!
//! Packed blocks are the file's own bytes, [interleaved](zendnnl_base::format::Cells) across a *panel* of 16 columns,
//! so that a codec decodes a whole vector of columns at once. Plain blocks are interleaved on the way, a few at a time,
//! into a buffer in L1. From there on they take the same code.
//!
//! | Module | Job |
//! |---|---|
//! | `interleave` | Interleaves the blocks of a panel |
//! | `vector` | Reads the cells of a vector of columns, for a codec |
//! | `unpack` | For many rows: unpacks blocks into a panel of 8-bit quants, for the other kernels |
//! | `streams` | Prefetches the next blocks |
//! | `k_loop` | For a few rows: multiplies the quants as they are decoded |

mod interleave;
mod k_loop;
mod streams;
mod unpack;
mod vector;

use std::ops::Range;

use zendnnl_base::for_each_codec;
use zendnnl_base::format::{BLOCK_FORMATS, Codec, Format, INTERLEAVED_COLS};
use zendnnl_simd::Simd;

pub use self::streams::Streams;
use crate::dot::Dot;
use crate::layout::LhsFormat;
use crate::rescale::Rescales;

/// The most panels in a tile.
pub const MAX_PANELS: usize = 2;

/// The functions for one block format that do not multiply.
#[derive(Debug)]
pub struct BlockRoutines {
    /// Interleaves a number of blocks of a panel. The arguments are its first block, the bytes from one column to the
    /// next, that number, the target, and what to prefetch: a turn for each block, of up to half its bytes.
    ///
    /// Unsafe to call unless the CPU has the features, the blocks are readable, and the target is apart from them.
    pub interleave: unsafe fn(*const u8, usize, usize, *mut u8, &mut Streams),
    /// Unpacks a number of blocks of an interleaved panel, for some of its columns.
    ///
    /// Unsafe to call unless the CPU has the features, the blocks are readable, the columns start at a whole vector,
    /// and the targets have room for whole vectors of them.
    pub unpack: unsafe fn(*const u8, usize, Range<usize>, &Unpacked),
}

/// Where blocks are unpacked to.
#[derive(Clone, Copy)]
pub struct Unpacked {
    /// A row of lanes for each four values of K, with a quant in each byte.
    pub quants: *mut u32,
    /// A row for each group.
    pub scales: *mut f32,
    /// The same, if the format has offsets.
    pub offsets: *mut f32,
    /// The lanes from one row to the next, in all three.
    pub stride: usize,
}

impl BlockRoutines {
    /// Those of each format, for one width of vectors.
    pub const fn table<S: Simd>() -> [Self; BLOCK_FORMATS.len()] {
        for_each_codec!(C => Self { interleave: interleave::panel::<S, C>, unpack: unpack::unpack::<S, C> })
    }
}

/// The arguments of a micro-kernel that multiplies a few rows of s8 by blocks, over a slice of K that starts a span.
#[derive(Clone, Copy)]
pub struct BlockArgs {
    /// The first row of packed A, which has the stride of its rescales.
    pub a: *const u8,
    /// At most the micro-kernel's MR.
    pub rows: usize,
    /// Those of a symmetric A, with a stretch for each group of B.
    pub rescales: Rescales,
    /// The interleaved panels of the micro-kernel's NR.
    pub panels: [*const u8; MAX_PANELS],
    /// The blocks in each column of those.
    pub blocks: usize,
    /// A dense MR×NR tile that the product is added to, aligned to a vector.
    pub totals: *mut f32,
}

/// Such a micro-kernel.
#[derive(Clone, Copy, Debug)]
pub struct BlockKernel {
    /// It takes a turn of the streams for each group.
    ///
    /// Unsafe to call unless the CPU has the kernel's features, and the memory is as [`BlockArgs`] describes it.
    pub function: unsafe fn(&BlockArgs, &mut Streams),
    /// The rows that it computes.
    pub mr: usize,
    /// The columns.
    pub nr: usize,
    /// Each tile of rows decodes the blocks again. Beyond so many, it is faster to unpack them once.
    pub max_tiles: usize,
}

/// Those of one [`Kernel`](crate::Kernel), by format and then in the order of their MR.
#[derive(Debug)]
pub struct BlockKernels(&'static [[Option<BlockKernel>; 5]]);

impl BlockKernels {
    pub(crate) const NONE: Self = Self(&[]);

    /// For the formats whose greatest quant is at least `MIN_QUANT`, and no more than `D` takes. Without `ALL_SIZES`,
    /// only one MR exists.
    pub(crate) const fn new<D: Dot, const MIN_QUANT: u8, const ALL_SIZES: bool>() -> Self {
        // Only the functions that end up in the table are compiled.
        macro_rules! sized {
            ($C:ident, $mr:literal) => { sized!($C, $mr: 1 2 4) };
            ($C:ident, $mr:literal: $($vectors:literal)+) => {
                match vectors::<D::Simd>($mr) {
                    // CPUs without FMA are too rare to be worth the code. They unpack strips.
                    _ if !D::Simd::FUSES || !(ALL_SIZES || $mr == 2) => None,
                    _ if $C::FORMAT.max_quant() < MIN_QUANT || $C::FORMAT.max_quant() > D::MAX_QUANT => None,
                    // With more registers, a row costs too little beside the decoding to be worth a size of its own.
                    _ if $mr == 3 && D::Simd::REGISTERS > 16 => None,
                    count if $mr * count > D::Simd::REGISTERS / 2 => None,
                    $($vectors => {
                        let function = k_loop::multiply::<D, $C, $mr, $vectors>;
                        Some(BlockKernel { function, mr: $mr, nr: $vectors * D::Simd::LANES, max_tiles: max_tiles::<D, $C>() })
                    })+
                    _ => None,
                }
            };
        }
        Self(
            &const { for_each_codec!(C => [sized!(C, 1), sized!(C, 2), sized!(C, 3), sized!(C, 4), sized!(C, 6)]) },
        )
    }

    /// Those for a block format.
    #[inline]
    pub fn sizes(&self, format: &Format) -> impl Iterator<Item = BlockKernel> + use<> {
        self.0.get(format.codec_index()).into_iter().flatten().flatten().copied()
    }
}

/// Where unpacking starts to pay, as measured on a Zen 3 and on an Ice Lake.
const fn max_tiles<D: Dot, C: Codec>() -> usize {
    let has_few_registers = D::Simd::REGISTERS <= 16;
    match D::LHS {
        // The unpacked bytes would be widened in a second pass.
        LhsFormat::I16x2 if has_few_registers => 6,
        LhsFormat::I16x2 => 4,
        // Beside `pmaddubsw`, decoding weighs little, and least if it only masks nibbles.
        _ if has_few_registers && D::MAX_QUANT < u8::MAX && !C::HAS_SPLIT_QUANTS => {
            3 + (C::FORMAT.max_quant() < 16 && !C::BLOCKS.has_offsets()) as usize
        }
        _ => (if has_few_registers { 2 } else { 3 }) - C::HAS_SPLIT_QUANTS as usize,
    }
}

/// The vectors in a row of a tile: a panel, and for several rows at least two, which share each broadcast of A.
const fn vectors<S: Simd>(mr: usize) -> usize {
    if mr > 1 && S::LANES == INTERLEAVED_COLS { 2 } else { INTERLEAVED_COLS / S::LANES }
}
