//! How a block format is decoded. It is written once, for one block or for a vector of them.

use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Shl, Shr, Sub};

use half::f16;

use super::{BlockFormat, Format, GroupParams};

/// The quants in a word: four consecutive elements, in a byte each.
pub const WORD_QUANTS: usize = 4;

/// One block, or one of each of several columns in the lanes of a vector. Offsets count bytes, as in the file.
pub trait Blocks {
    /// 32 bits of each block.
    type Words: Copy
        + Add<Output = Self::Words>
        + Mul<Output = Self::Words>
        + BitAnd<Output = Self::Words>
        + BitOr<Output = Self::Words>
        + BitXor<Output = Self::Words>
        + Shl<u32, Output = Self::Words>
        + Shr<u32, Output = Self::Words>;
    /// An f32 for each block.
    type Floats: Copy + Sub<Output = Self::Floats> + Mul<Output = Self::Floats>;

    /// Four bytes of the [body](super::Cells), from a multiple of four bytes into it.
    fn word(&self, offset: usize) -> Self::Words;

    /// The byte at a constant offset.
    fn byte(&self, offset: usize) -> Self::Words;

    /// The f16 at a constant offset.
    fn f16(&self, offset: usize) -> Self::Floats;

    /// Half of the power of two that the E8M0 at a constant offset stands for. As in GGML, 255 is not NaN.
    fn half_e8m0(&self, offset: usize) -> Self::Floats;

    /// A constant.
    fn splat(&self, bits: u32) -> Self::Words;

    /// A constant.
    fn splat_float(&self, value: f32) -> Self::Floats;

    /// Small integers, converted.
    fn to_floats(&self, integers: Self::Words) -> Self::Floats;

    /// Replaces each byte, which is below 16, by that entry of the table.
    fn look_up(&self, table: &[u8; 16], indices: Self::Words) -> Self::Words;

    /// Takes a field of `bits` bits at bit `from` of each byte, and moves it to bit `to`.
    #[inline(always)]
    fn fields(&self, bytes: Self::Words, bits: u32, from: usize, to: usize) -> Self::Words {
        let moved = if from >= to { bytes >> (from - to) as u32 } else { bytes << (to - from) as u32 };
        moved & self.splat((((1 << bits) - 1) << to) * 0x0101_0101)
    }

    /// `factor·(integers - zero)`, which is exact for an f16 and a byte.
    #[inline(always)]
    fn scaled(&self, factor: Self::Floats, integers: Self::Words, zero: u8) -> Self::Floats {
        factor * (self.to_floats(integers) - self.splat_float(zero.into()))
    }
}

/// A block format. Every method is `#[inline(always)]`, so that constant arguments fold away.
pub trait Codec: Copy {
    /// Its row in the table of formats.
    const FORMAT: Format;
    /// The rest of that row.
    const BLOCKS: BlockFormat = Self::FORMAT.blocks.unwrap();
    /// The elements in a *period*, after which the pattern of shifts repeats. Kernels unroll one, and loop over them.
    const PERIOD: usize = Self::FORMAT.block_len;
    /// Whether the bits of a quant lie in two places, which makes it much slower to decode.
    const HAS_SPLIT_QUANTS: bool = false;

    /// The quants of word number `word` of a period. `word` is a constant.
    fn quants<B: Blocks>(blocks: &B, period: usize, word: usize) -> B::Words;

    /// The scale of a constant group.
    fn scale<B: Blocks>(blocks: &B, group: usize) -> B::Floats;

    /// Its offset, if the format has those.
    #[inline(always)]
    fn offset<B: Blocks>(blocks: &B, _group: usize) -> B::Floats {
        blocks.splat_float(0.0)
    }

    /// See [`BlockFormat::terms`].
    fn terms(block: &[u8], index: usize) -> [f64; 2];
}

/// See [`BlockFormat::unpack`].
pub(super) fn unpack<C: Codec>(blocks: &[u8], quants: &mut [u8], params: &mut [GroupParams]) {
    let (len, groups) = (C::FORMAT.block_len, C::FORMAT.block_len / C::BLOCKS.group_len);
    let targets = quants.chunks_exact_mut(len).zip(params.chunks_exact_mut(groups));
    for (block, (quants, params)) in blocks.chunks_exact(C::FORMAT.block_bytes).map(OneBlock).zip(targets) {
        for (period, quants) in quants.chunks_exact_mut(C::PERIOD).enumerate() {
            for (word, quants) in quants.as_chunks_mut::<WORD_QUANTS>().0.iter_mut().enumerate() {
                *quants = C::quants(&block, period, word).to_le_bytes();
            }
        }
        for (group, params) in params.iter_mut().enumerate() {
            *params = GroupParams { scale: C::scale(&block, group), offset: C::offset(&block, group) };
        }
    }
}

/// A block as it lies in a file.
struct OneBlock<'a>(&'a [u8]);

impl Blocks for OneBlock<'_> {
    type Words = u32;
    type Floats = f32;

    #[inline(always)]
    fn word(&self, offset: usize) -> u32 {
        u32::from_le_bytes(std::array::from_fn(|i| self.0[offset + i]))
    }

    #[inline(always)]
    fn byte(&self, offset: usize) -> u32 {
        self.0[offset].into()
    }

    #[inline(always)]
    fn f16(&self, offset: usize) -> f32 {
        f16::from_le_bytes([self.0[offset], self.0[offset + 1]]).to_f32()
    }

    #[inline(always)]
    fn half_e8m0(&self, offset: usize) -> f32 {
        f32::from_bits(match self.byte(offset) {
            subnormal @ 0..2 => 1 << (21 + subnormal),
            exponent => (exponent - 1) << 23,
        })
    }

    #[inline(always)]
    fn splat(&self, bits: u32) -> u32 {
        bits
    }

    #[inline(always)]
    fn splat_float(&self, value: f32) -> f32 {
        value
    }

    #[inline(always)]
    fn to_floats(&self, integers: u32) -> f32 {
        integers as f32
    }

    #[inline(always)]
    fn look_up(&self, table: &[u8; 16], indices: u32) -> u32 {
        u32::from_le_bytes(indices.to_le_bytes().map(|index| table[usize::from(index % 16)]))
    }
}

/// For [`Codec::terms`]: the f16 at an offset.
pub(super) fn f16_at(block: &[u8], offset: usize) -> f64 {
    f16::from_le_bytes([block[offset], block[offset + 1]]).to_f64()
}

/// For [`Codec::terms`]: field number `index` of some bytes that are cut into runs of `run` bytes. The first `run`
/// fields are the lowest `bits` bits of the first run, the next are the bits above those, and so on into the next run.
pub(super) fn field_at(bytes: &[u8], bits: usize, run: usize, index: usize) -> u8 {
    let (layer, per_byte) = (index / run, 8 / bits);
    bytes[layer / per_byte * run + index % run] >> (layer % per_byte * bits) & ((1 << bits) - 1)
}
