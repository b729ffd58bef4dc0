//! The table of number formats, with one row for each [`DataType`].
//!
//! Checks, packing, dequantising, the reference and the benchmarks all read a format's properties from its row.
//! No kernel names a block format.

mod ggml;

use crate::DataType::{self, *};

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

/// Every format, in the order of [`DataType`].
pub const FORMATS: &[Format] = &[
    float(F32, 4),
    float(Bf16, 2),
    float(F16, 2),
    integer(S32, (1, 4), (i32::MIN, i32::MAX)),
    integer(S8, (1, 1), (-128, 127)),
    integer(U8, (1, 1), (0, 255)),
    integer(S4, (2, 1), (-8, 7)),
    integer(U4, (2, 1), (0, 15)),
    ggml::Q8_0,
    ggml::Q4_0,
    ggml::Q4_1,
];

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
    /// A float type that holds every scale and offset exactly. Packed weights keep them in this type.
    pub param_type: DataType,
    /// Whether the groups have offsets.
    pub has_offsets: bool,
    /// Whether a block is an f16 scale and then 32 integers, laid out as in Q8_0 or Q4_0. The micro-kernels read such
    /// blocks directly. All others go through [`unpack`](Self::unpack).
    pub is_scale_then_quants: bool,
    /// Where a block's f16 numbers start, with the scale first, so that random test weights can be kept finite.
    pub f16_positions: &'static [usize],
    /// Unpacks whole blocks into one quant for each element and the parameters of each group.
    pub unpack: fn(blocks: &[u8], quants: &mut [u8], params: &mut [GroupParams]),
    /// The exact value of one element of a block. The reference uses this, so it shares no code with `unpack`.
    pub value: fn(block: &[u8], index: usize) -> f64,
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

impl Format {
    /// The row of a type.
    #[inline(always)]
    pub const fn of(data_type: DataType) -> &'static Self {
        &FORMATS[data_type as usize]
    }

    /// The byte offset of the block that holds the element at `index`.
    #[inline(always)]
    pub const fn offset_of(&self, index: usize) -> usize {
        (index >> self.block_len.trailing_zeros()) * self.block_bytes
    }

    /// The bytes of the blocks that hold `count` elements. It saturates.
    #[inline(always)]
    pub const fn bytes_for(&self, count: usize) -> usize {
        let has_partial_block = count & (self.block_len - 1) != 0;
        ((count >> self.block_len.trailing_zeros()) + has_partial_block as usize)
            .saturating_mul(self.block_bytes)
    }

    /// Whether the elements are integers of at most 8 bits, which the kernels handle as quants.
    #[inline(always)]
    pub const fn is_quantized(&self) -> bool {
        matches!(self.range, Some((least, greatest)) if greatest.abs_diff(least) < 256)
    }

    /// Whether they are integers of at most 4 bits.
    #[inline(always)]
    pub const fn is_4_bit(&self) -> bool {
        matches!(self.range, Some((least, greatest)) if greatest.abs_diff(least) < 16)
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
            let is_like_q8_0 = format.block_len == 32 && blocks.group_len == 32 && !blocks.has_offsets;
            assert!(!blocks.is_scale_then_quants || (is_like_q8_0 && matches!(blocks.param_type, F16)));
        }
        index += 1;
    }
};
