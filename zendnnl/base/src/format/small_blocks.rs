//! GGML's formats with one scale for a block of 32 elements.
//!
//! In 16 bytes of nibbles, the low halves are the first 16 elements, and the high halves are the rest.

use super::codec::{Blocks, Codec, f16_at, field_at};
use super::{Factors, Format, ggml};
use crate::DataType;

/// What the nibbles of IQ4_NL and IQ4_XS stand for.
pub(super) const IQ4_VALUES: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
/// Their least and greatest.
pub(super) const IQ4_RANGE: (i32, i32) = (IQ4_VALUES[0] as i32, IQ4_VALUES[15] as i32);
/// Those values as quants.
pub(super) const IQ4_QUANTS: [u8; 16] = to_quants(IQ4_VALUES, IQ4_VALUES[0]);

/// Twice the values of E2M1, which makes them integers.
const DOUBLED_E2M1: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

const fn to_quants(values: [i8; 16], least: i8) -> [u8; 16] {
    let (mut quants, mut index) = ([0; 16], 0);
    while index < quants.len() {
        quants[index] = values[index].abs_diff(least);
        index += 1;
    }
    quants
}

/// A word of the 32 nibbles that start at a byte.
#[inline(always)]
pub(super) fn nibbles<B: Blocks>(blocks: &B, start: usize, word: usize) -> B::Words {
    blocks.fields(blocks.word(start + word % 4 * 4), 4, word / 4 * 4, 0)
}

/// A word of quants whose fifth bits are the 32 bits that start at a byte, and whose nibbles follow those.
#[inline(always)]
fn five_bits<B: Blocks>(blocks: &B, start: usize, word: usize) -> B::Words {
    let high = (blocks.byte(start + word / 2) >> (word % 2 * 4) as u32) & blocks.splat(0xf);
    // The product has four copies, seven bits apart, so bit 4 of each byte is a different one of the four bits.
    nibbles(blocks, start + 4, word) | ((high * blocks.splat(0x0204_0810)) & blocks.splat(0x1010_1010))
}

/// One element of the same.
fn five_bits_at(bytes: &[u8], index: usize) -> f64 {
    f64::from(field_at(&bytes[4..], 4, 16, index) + 16 * field_at(bytes, 1, 1, index))
}

/// An f16 scale, and 32 of `i8`.
#[derive(Clone, Copy)]
pub struct Q8_0;

impl Codec for Q8_0 {
    const FORMAT: Format = ggml::<Self>(DataType::Q8_0, (32, 34), 32, (-128, 127), Factors::Scale(0));

    #[inline(always)]
    fn quants<B: Blocks>(blocks: &B, _: usize, word: usize) -> B::Words {
        blocks.word(2 + 4 * word) ^ blocks.splat(0x8080_8080)
    }

    #[inline(always)]
    fn scale<B: Blocks>(blocks: &B, _: usize) -> B::Floats {
        blocks.f16(0)
    }

    fn terms(block: &[u8], index: usize) -> [f64; 2] {
        [f16_at(block, 0) * f64::from(block[2 + index].cast_signed()), -0.0]
    }
}

/// An f16 scale, and 32 nibbles, each of which is its integer plus 8.
#[derive(Clone, Copy)]
pub struct Q4_0;

impl Codec for Q4_0 {
    const FORMAT: Format = ggml::<Self>(DataType::Q4_0, (32, 18), 32, (-8, 7), Factors::Scale(0));

    #[inline(always)]
    fn quants<B: Blocks>(blocks: &B, _: usize, word: usize) -> B::Words {
        nibbles(blocks, 2, word)
    }

    #[inline(always)]
    fn scale<B: Blocks>(blocks: &B, _: usize) -> B::Floats {
        blocks.f16(0)
    }

    fn terms(block: &[u8], index: usize) -> [f64; 2] {
        [f16_at(block, 0) * (f64::from(field_at(&block[2..], 4, 16, index)) - 8.0), -0.0]
    }
}

/// An f16 scale, an f16 offset, and 32 nibbles.
#[derive(Clone, Copy)]
pub struct Q4_1;

impl Codec for Q4_1 {
    const FORMAT: Format = ggml::<Self>(DataType::Q4_1, (32, 20), 32, (0, 15), Factors::ScaleAndOffset(0));

    #[inline(always)]
    fn quants<B: Blocks>(blocks: &B, _: usize, word: usize) -> B::Words {
        nibbles(blocks, 4, word)
    }

    #[inline(always)]
    fn scale<B: Blocks>(blocks: &B, _: usize) -> B::Floats {
        blocks.f16(0)
    }

    #[inline(always)]
    fn offset<B: Blocks>(blocks: &B, _: usize) -> B::Floats {
        blocks.f16(2)
    }

    fn terms(block: &[u8], index: usize) -> [f64; 2] {
        [f16_at(block, 0) * f64::from(field_at(&block[4..], 4, 16, index)), f16_at(block, 2)]
    }
}

/// An f16 scale, 32 fifth bits and 32 nibbles. Each quant is its integer plus 16.
#[derive(Clone, Copy)]
pub struct Q5_0;

impl Codec for Q5_0 {
    const FORMAT: Format = ggml::<Self>(DataType::Q5_0, (32, 22), 32, (-16, 15), Factors::Scale(0));
    const HAS_SPLIT_QUANTS: bool = true;

    #[inline(always)]
    fn quants<B: Blocks>(blocks: &B, _: usize, word: usize) -> B::Words {
        five_bits(blocks, 2, word)
    }

    #[inline(always)]
    fn scale<B: Blocks>(blocks: &B, _: usize) -> B::Floats {
        blocks.f16(0)
    }

    fn terms(block: &[u8], index: usize) -> [f64; 2] {
        [f16_at(block, 0) * (five_bits_at(&block[2..], index) - 16.0), -0.0]
    }
}

/// An f16 scale, an f16 offset, 32 fifth bits and 32 nibbles.
#[derive(Clone, Copy)]
pub struct Q5_1;

impl Codec for Q5_1 {
    const FORMAT: Format = ggml::<Self>(DataType::Q5_1, (32, 24), 32, (0, 31), Factors::ScaleAndOffset(0));
    const HAS_SPLIT_QUANTS: bool = true;

    #[inline(always)]
    fn quants<B: Blocks>(blocks: &B, _: usize, word: usize) -> B::Words {
        five_bits(blocks, 4, word)
    }

    #[inline(always)]
    fn scale<B: Blocks>(blocks: &B, _: usize) -> B::Floats {
        blocks.f16(0)
    }

    #[inline(always)]
    fn offset<B: Blocks>(blocks: &B, _: usize) -> B::Floats {
        blocks.f16(2)
    }

    fn terms(block: &[u8], index: usize) -> [f64; 2] {
        [f16_at(block, 0) * five_bits_at(&block[4..], index), f16_at(block, 2)]
    }
}

/// An f16 scale, and 32 nibbles that index [`IQ4_VALUES`].
#[derive(Clone, Copy)]
pub struct Iq4Nl;

impl Codec for Iq4Nl {
    const FORMAT: Format = ggml::<Self>(DataType::IQ4_NL, (32, 18), 32, IQ4_RANGE, Factors::Scale(0));

    #[inline(always)]
    fn quants<B: Blocks>(blocks: &B, _: usize, word: usize) -> B::Words {
        blocks.look_up(&IQ4_QUANTS, nibbles(blocks, 2, word))
    }

    #[inline(always)]
    fn scale<B: Blocks>(blocks: &B, _: usize) -> B::Floats {
        blocks.f16(0)
    }

    fn terms(block: &[u8], index: usize) -> [f64; 2] {
        [f16_at(block, 0) * f64::from(IQ4_VALUES[usize::from(field_at(&block[2..], 4, 16, index))]), -0.0]
    }
}

/// An E8M0 scale, and 32 nibbles of E2M1.
#[derive(Clone, Copy)]
pub struct Mxfp4;

impl Codec for Mxfp4 {
    const FORMAT: Format = ggml::<Self>(DataType::MXFP4, (32, 17), 32, (-12, 12), Factors::Exponent);

    #[inline(always)]
    fn quants<B: Blocks>(blocks: &B, _: usize, word: usize) -> B::Words {
        blocks.look_up(&const { to_quants(DOUBLED_E2M1, -12) }, nibbles(blocks, 1, word))
    }

    #[inline(always)]
    fn scale<B: Blocks>(blocks: &B, _: usize) -> B::Floats {
        blocks.half_e8m0(0)
    }

    fn terms(block: &[u8], index: usize) -> [f64; 2] {
        let doubled = DOUBLED_E2M1[usize::from(field_at(&block[1..], 4, 16, index))];
        [2f64.powi(i32::from(block[0]) - 128) * f64::from(doubled), -0.0]
    }
}
