//! The table of number formats, with one row for each [`DataType`].
//!
//! Checks, packing, dequantising, the reference and the benchmarks all read a format's properties from its row.
//! No kernel names a block format.

mod cells;
mod codec;
mod small_blocks;
mod super_blocks;

use half::f16;

pub use self::cells::{Cells, INTERLEAVED_COLS, QUAD_BYTES};
pub use self::codec::{Blocks, Codec, WORD_QUANTS};
use crate::DataType::{self, *};

/// The [`Codec`] of each block format.
pub mod codecs {
    pub use super::small_blocks::{Iq4Nl, Mxfp4, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0};
    pub use super::super_blocks::{Iq4Xs, Q2K, Q3K, Q4K, Q5K, Q6K};
}

/// An array with `$entry` for each block format, in the order of [`DataType`], where `$codec` names its [`Codec`].
#[macro_export]
macro_rules! for_each_codec {
    ($codec:ident => $entry:expr) => {
        $crate::for_each_codec!($codec => $entry; Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2K Q3K Q4K Q5K Q6K Iq4Nl Iq4Xs Mxfp4)
    };
    ($codec:ident => $entry:expr; $($name:ident)+) => {
        [$({
            use $crate::format::codecs::$name as $codec;
            $entry
        }),+]
    };
}

/// How the elements of one [`DataType`] are stored.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    /// The type that this row describes.
    pub data_type: DataType,
    /// The elements in the smallest unit that has an address of its own. It is a power of two.
    pub block_len: usize,
    /// The bytes in that unit.
    pub block_bytes: usize,
    /// The least and the greatest integer, before any scale. `None` for a floating-point format.
    pub range: Option<(i32, i32)>,
    /// For a format whose blocks hold their own scales.
    pub blocks: Option<BlockFormat>,
}

/// The formats that come before those with blocks.
const PLAIN_FORMATS: [Format; 8] = [
    float(F32, 4),
    float(Bf16, 2),
    float(F16, 2),
    integer(S32, (1, 4), (i32::MIN, i32::MAX)),
    integer(S8, (1, 1), (-128, 127)),
    integer(U8, (1, 1), (0, 255)),
    integer(S4, (2, 1), (-8, 7)),
    integer(U4, (2, 1), (0, 15)),
];

/// The formats whose blocks hold their own scales.
pub const BLOCK_FORMATS: &[Format] = &for_each_codec!(C => C::FORMAT);

/// Every format, in the order of [`DataType`].
pub const FORMATS: &[Format] = &{
    // FP8 is the last.
    let mut all = [float(F8_E4M3, 1); PLAIN_FORMATS.len() + BLOCK_FORMATS.len() + 1];
    let (plain, rest) = all.split_at_mut(PLAIN_FORMATS.len());
    plain.copy_from_slice(&PLAIN_FORMATS);
    rest.split_at_mut(BLOCK_FORMATS.len()).0.copy_from_slice(BLOCK_FORMATS);
    all
};

/// The most elements that a block may have.
pub const MAX_BLOCK_LEN: usize = 256;

/// The fewest elements that may share a scale in a block format. It is a whole number of vectors on every CPU.
pub const MIN_GROUP_LEN: usize = 16;

/// How to read the blocks of a format that holds its own scales.
///
/// The kernels see each element as a *quant* of at most 8 bits, which stands for
/// `(quant - quant_offset)·scale + offset`. See [`Format::quant_offset`].
#[derive(Clone, Copy, Debug)]
pub struct BlockFormat {
    /// The elements that share a scale. It divides the block.
    pub group_len: usize,
    /// The floats that a block stores.
    pub factors: Factors,
    /// Unpacks whole blocks into one quant for each element and the parameters of each group.
    pub unpack: fn(blocks: &[u8], quants: &mut [u8], params: &mut [GroupParams]),
    /// The scaled integer and the offset of one element of a block, which add up to its value. The reference uses
    /// this, so it shares no code with the kernels.
    pub terms: fn(block: &[u8], index: usize) -> [f64; 2],
}

/// The floats in a block, which its scales and offsets are multiples of.
#[derive(Clone, Copy, Debug)]
pub enum Factors {
    /// An f16 at this byte.
    Scale(usize),
    /// Two f16 from this byte on.
    ScaleAndOffset(usize),
    /// An E8M0 in the first byte.
    Exponent,
}

impl BlockFormat {
    /// Whether the groups have offsets.
    #[inline(always)]
    pub const fn has_offsets(&self) -> bool {
        matches!(self.factors, Factors::ScaleAndOffset(_))
    }

    /// Sets the factors of a block to about these. Random bytes then make finite weights, for tests and benchmarks.
    pub fn set_factors(&self, block: &mut [u8], scale: f32, offset: f32) {
        let both = [scale, offset].map(|factor| f16::from_f32(factor).to_le_bytes());
        match self.factors {
            Factors::Scale(at) => block[at..][..2].copy_from_slice(&both[0]),
            Factors::ScaleAndOffset(at) => block[at..][..4].copy_from_slice(both.as_flattened()),
            Factors::Exponent => block[0] = ((2.0 * scale).to_bits() >> 23) as u8,
        }
    }
}

/// The quantisation parameters of one group in a block.
#[derive(Clone, Copy, Debug, Default)]
pub struct GroupParams {
    /// What the integers are multiplied by.
    pub scale: f32,
    /// What is added after that, if the format [has offsets](BlockFormat::has_offsets).
    pub offset: f32,
}

const fn float(data_type: DataType, bytes: usize) -> Format {
    Format { data_type, block_len: 1, block_bytes: bytes, range: None, blocks: None }
}

const fn integer(data_type: DataType, (block_len, block_bytes): (usize, usize), range: (i32, i32)) -> Format {
    Format { data_type, block_len, block_bytes, range: Some(range), blocks: None }
}

const fn ggml<C: Codec>(
    data_type: DataType,
    size: (usize, usize),
    group_len: usize,
    range: (i32, i32),
    factors: Factors,
) -> Format {
    let blocks = BlockFormat { group_len, factors, unpack: codec::unpack::<C>, terms: C::terms };
    Format { blocks: Some(blocks), ..integer(data_type, size, range) }
}

impl Format {
    /// The row of a type.
    #[inline(always)]
    pub const fn of(data_type: DataType) -> &'static Self {
        &FORMATS[data_type as usize]
    }

    /// The byte offset of the block that holds the element at `index`.
    #[inline(always)]
    pub const fn offset_of(&self, index: usize) -> usize {
        self.blocks_in(index) * self.block_bytes
    }

    /// The whole blocks in `count` elements.
    #[inline(always)]
    pub const fn blocks_in(&self, count: usize) -> usize {
        count >> self.block_len.trailing_zeros()
    }

    /// The bytes of the blocks that hold `count` elements. It saturates.
    #[inline(always)]
    pub const fn bytes_for(&self, count: usize) -> usize {
        let has_partial_block = count & (self.block_len - 1) != 0;
        (self.blocks_in(count) + has_partial_block as usize).saturating_mul(self.block_bytes)
    }

    /// Whether the elements are integers of at most 8 bits, which the kernels handle as quants.
    #[inline(always)]
    pub const fn is_quantized(&self) -> bool {
        matches!(self.range, Some((least, greatest)) if greatest.abs_diff(least) < 256)
    }

    /// The greatest quant, or 255 if the elements are not quants.
    #[inline(always)]
    pub const fn max_quant(&self) -> u8 {
        match self.range {
            Some((least, greatest)) if self.is_quantized() => greatest.abs_diff(least) as u8,
            _ => u8::MAX,
        }
    }

    /// For a block format: its place in [`BLOCK_FORMATS`], and in any array that [`for_each_codec`] makes.
    #[inline(always)]
    pub const fn codec_index(&self) -> usize {
        self.data_type as usize - PLAIN_FORMATS.len()
    }

    /// For a block format: how its blocks are interleaved. The header is at the end that has the factors.
    #[inline(always)]
    pub const fn cells(&self) -> Cells {
        let is_header_first = !matches!(
            self.blocks,
            Some(BlockFormat { factors: Factors::Scale(1..) | Factors::ScaleAndOffset(1..), .. })
        );
        Cells { block_bytes: self.block_bytes, is_header_first }
    }

    /// The quant that stands for zero. A quant is an integer plus this offset, so it is never negative.
    #[inline(always)]
    pub const fn quant_offset(&self) -> i32 {
        match self.range {
            Some((least, _)) if self.is_quantized() => -least,
            _ => 0,
        }
    }
}

// A row that breaks what the kernels assume does not compile.
const _: () = {
    let mut index = 0;
    while index < FORMATS.len() {
        let format = &FORMATS[index];
        assert!(format.data_type as usize == index, "the rows are in the order of `DataType`");
        assert!(format.block_len.is_power_of_two() && format.block_len <= MAX_BLOCK_LEN);
        if let Some(blocks) = &format.blocks {
            assert!(format.is_quantized() && format.block_len.is_multiple_of(blocks.group_len));
            assert!(blocks.group_len.is_multiple_of(MIN_GROUP_LEN));
            assert!(blocks.group_len <= 32, "a transposing reorder cuts its source every 32 elements");
            assert!(format.block_bytes >= QUAD_BYTES && format.block_bytes % 4 != 3);
        }
        index += 1;
    }
};
