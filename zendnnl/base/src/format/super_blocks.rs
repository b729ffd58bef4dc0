//! GGML's K-quants, and IQ4_XS: blocks of 256 elements, whose groups have small integers as their scales.
//!
//! Those integers are multiplied by the block's f16 factor, *d*. Some formats also subtract a *minimum* from each
//! group: another small integer, times a second factor. Either product is exact in f32.

use super::codec::{Blocks, Codec, f16_at, field_at};
use super::small_blocks::{IQ4_QUANTS, IQ4_RANGE, IQ4_VALUES, nibbles};
use super::{Factors, Format, ggml};
use crate::DataType;

/// A word of 2-bit fields at bit `to`, from 32 bytes for each period of 128.
#[inline(always)]
fn two_bits<B: Blocks>(blocks: &B, start: usize, period: usize, word: usize, to: usize) -> B::Words {
    blocks.fields(blocks.word(start + 32 * period + word % 8 * 4), 2, word / 8 * 2, to)
}

/// Minus the f16 at an offset.
#[inline(always)]
fn negated_f16<B: Blocks>(blocks: &B, offset: usize) -> B::Floats {
    blocks.splat_float(-0.0) - blocks.f16(offset)
}

/// 16 bytes with a 4-bit scale below a 4-bit minimum, 64 bytes of 2-bit quants, and both factors.
#[derive(Clone, Copy)]
pub struct Q2K;

impl Codec for Q2K {
    const FORMAT: Format = ggml::<Self>(DataType::Q2_K, (256, 84), 16, (0, 3), Factors::ScaleAndOffset(80));
    const PERIOD: usize = 128;

    #[inline(always)]
    fn quants<B: Blocks>(blocks: &B, period: usize, word: usize) -> B::Words {
        two_bits(blocks, 16, period, word, 0)
    }

    #[inline(always)]
    fn scale<B: Blocks>(blocks: &B, group: usize) -> B::Floats {
        blocks.scaled(blocks.f16(80), blocks.byte(group) & blocks.splat(0xf), 0)
    }

    #[inline(always)]
    fn offset<B: Blocks>(blocks: &B, group: usize) -> B::Floats {
        blocks.scaled(negated_f16(blocks, 82), blocks.byte(group) >> 4, 0)
    }

    fn terms(block: &[u8], index: usize) -> [f64; 2] {
        let [scale, minimum] = [0, 1].map(|half| f64::from(field_at(&block[index / 16..], 4, 1, half)));
        let quant = f64::from(field_at(&block[16..], 2, 32, index));
        [f16_at(block, 80) * scale * quant, -f16_at(block, 82) * minimum]
    }
}

/// 32 bytes of third bits, 64 of 2-bit fields, 12 of 6-bit scales, and d. Quants are stored plus 4, and scales plus 32.
#[derive(Clone, Copy)]
pub struct Q3K;

impl Codec for Q3K {
    const FORMAT: Format = ggml::<Self>(DataType::Q3_K, (256, 110), 16, (-4, 3), Factors::Scale(108));
    const HAS_SPLIT_QUANTS: bool = true;
    const PERIOD: usize = 128;

    #[inline(always)]
    fn quants<B: Blocks>(blocks: &B, period: usize, word: usize) -> B::Words {
        let third_bits = blocks.word(word % 8 * 4) >> (4 * period) as u32;
        two_bits(blocks, 32, period, word, 0) | blocks.fields(third_bits, 1, word / 8, 2)
    }

    #[inline(always)]
    fn scale<B: Blocks>(blocks: &B, group: usize) -> B::Floats {
        let low = blocks.fields(blocks.byte(96 + group % 8), 4, group / 8 * 4, 0);
        let high = blocks.fields(blocks.byte(104 + group % 4), 2, group / 4 * 2, 4);
        blocks.scaled(blocks.f16(108), (low | high) & blocks.splat(0x3f), 32)
    }

    fn terms(block: &[u8], index: usize) -> [f64; 2] {
        let scale = field_at(&block[96..], 4, 8, index / 16) + 16 * field_at(&block[104..], 2, 4, index / 16);
        let quant = field_at(&block[32..], 2, 32, index) + 4 * field_at(block, 1, 32, index);
        [f16_at(block, 108) * (f64::from(scale) - 32.0) * (f64::from(quant) - 4.0), -0.0]
    }
}

/// The 6-bit scale (`kind` 0) or minimum (1) of a group of Q4_K or Q5_K. They share the 12 bytes after the factors.
///
/// Those of the first four groups are the low bits of the first two words. The others have their nibbles in the
/// third word, and their high bits above the first four.
#[inline(always)]
fn six_bits<B: Blocks>(blocks: &B, kind: usize, group: usize) -> B::Words {
    let first = blocks.word(4 + 4 * kind);
    let four = match group {
        0..4 => first,
        _ => blocks.fields(blocks.word(12), 4, 4 * kind, 0) | blocks.fields(first, 2, 6, 4),
    };
    (four >> (group % 4 * 8) as u32) & blocks.splat(0x3f)
}

/// The terms of an element of Q4_K or Q5_K.
fn terms_with_six_bits(block: &[u8], index: usize, quant: u8) -> [f64; 2] {
    let [scale, minimum] = [0, 1].map(|kind| match index / 32 {
        group @ 0..4 => block[4 + 4 * kind + group] % 64,
        group => field_at(&block[8 + group..], 4, 1, kind) + 16 * (block[4 * kind + group] / 64),
    });
    [f16_at(block, 0) * f64::from(scale) * f64::from(quant), -f16_at(block, 2) * f64::from(minimum)]
}

/// Both factors, 12 bytes of scales and minimums, and 128 of nibbles.
#[derive(Clone, Copy)]
pub struct Q4K;

impl Codec for Q4K {
    const FORMAT: Format = ggml::<Self>(DataType::Q4_K, (256, 144), 32, (0, 15), Factors::ScaleAndOffset(0));
    const PERIOD: usize = 64;

    #[inline(always)]
    fn quants<B: Blocks>(blocks: &B, period: usize, word: usize) -> B::Words {
        blocks.fields(blocks.word(16 + 32 * period + word % 8 * 4), 4, word / 8 * 4, 0)
    }

    #[inline(always)]
    fn scale<B: Blocks>(blocks: &B, group: usize) -> B::Floats {
        blocks.scaled(blocks.f16(0), six_bits(blocks, 0, group), 0)
    }

    #[inline(always)]
    fn offset<B: Blocks>(blocks: &B, group: usize) -> B::Floats {
        blocks.scaled(negated_f16(blocks, 2), six_bits(blocks, 1, group), 0)
    }

    fn terms(block: &[u8], index: usize) -> [f64; 2] {
        terms_with_six_bits(block, index, field_at(&block[16..], 4, 32, index))
    }
}

/// As Q4_K, with 32 bytes of fifth bits before the nibbles.
#[derive(Clone, Copy)]
pub struct Q5K;

impl Codec for Q5K {
    const FORMAT: Format = ggml::<Self>(DataType::Q5_K, (256, 176), 32, (0, 31), Factors::ScaleAndOffset(0));
    const HAS_SPLIT_QUANTS: bool = true;
    const PERIOD: usize = 64;

    #[inline(always)]
    fn quants<B: Blocks>(blocks: &B, period: usize, word: usize) -> B::Words {
        let fifth_bits = blocks.word(16 + word % 8 * 4) >> (2 * period) as u32;
        let low = blocks.fields(blocks.word(48 + 32 * period + word % 8 * 4), 4, word / 8 * 4, 0);
        low | blocks.fields(fifth_bits, 1, word / 8, 4)
    }

    #[inline(always)]
    fn scale<B: Blocks>(blocks: &B, group: usize) -> B::Floats {
        Q4K::scale(blocks, group)
    }

    #[inline(always)]
    fn offset<B: Blocks>(blocks: &B, group: usize) -> B::Floats {
        Q4K::offset(blocks, group)
    }

    fn terms(block: &[u8], index: usize) -> [f64; 2] {
        let quant = field_at(&block[48..], 4, 32, index) + 16 * field_at(&block[16..], 1, 32, index);
        terms_with_six_bits(block, index, quant)
    }
}

/// 128 bytes of nibbles, 64 of the two bits above those, 16 scales in `i8`, and d. Quants are stored plus 32.
#[derive(Clone, Copy)]
pub struct Q6K;

impl Codec for Q6K {
    const FORMAT: Format = ggml::<Self>(DataType::Q6_K, (256, 210), 16, (-32, 31), Factors::Scale(208));
    const HAS_SPLIT_QUANTS: bool = true;
    const PERIOD: usize = 128;

    #[inline(always)]
    fn quants<B: Blocks>(blocks: &B, period: usize, word: usize) -> B::Words {
        let low = blocks.fields(blocks.word(64 * period + word % 16 * 4), 4, word / 16 * 4, 0);
        low | two_bits(blocks, 128, period, word, 4)
    }

    #[inline(always)]
    fn scale<B: Blocks>(blocks: &B, group: usize) -> B::Floats {
        let four = blocks.word(192 + group / 4 * 4) ^ blocks.splat(0x8080_8080);
        blocks.scaled(blocks.f16(208), (four >> (group % 4 * 8) as u32) & blocks.splat(0xff), 128)
    }

    fn terms(block: &[u8], index: usize) -> [f64; 2] {
        let quant = field_at(block, 4, 64, index) + 16 * field_at(&block[128..], 2, 32, index);
        let scale = f64::from(block[192 + index / 16].cast_signed());
        [f16_at(block, 208) * scale * (f64::from(quant) - 32.0), -0.0]
    }
}

/// d, the high two bits of 8 scales, their low nibbles, and 8 groups of nibbles as in IQ4_NL. Scales are stored plus 32.
#[derive(Clone, Copy)]
pub struct Iq4Xs;

impl Codec for Iq4Xs {
    const FORMAT: Format = ggml::<Self>(DataType::IQ4_XS, (256, 136), 32, IQ4_RANGE, Factors::Scale(0));
    const PERIOD: usize = 64;

    #[inline(always)]
    fn quants<B: Blocks>(blocks: &B, period: usize, word: usize) -> B::Words {
        blocks.look_up(&IQ4_QUANTS, nibbles(blocks, 8 + 32 * period + word / 8 * 16, word % 8))
    }

    #[inline(always)]
    fn scale<B: Blocks>(blocks: &B, group: usize) -> B::Floats {
        let low = blocks.fields(blocks.byte(4 + group / 2), 4, group % 2 * 4, 0);
        let high = blocks.fields(blocks.byte(2 + group / 4), 2, group % 4 * 2, 4);
        blocks.scaled(blocks.f16(0), (low | high) & blocks.splat(0x3f), 32)
    }

    fn terms(block: &[u8], index: usize) -> [f64; 2] {
        let scale = field_at(&block[4..], 4, 1, index / 32) + 16 * field_at(&block[2..], 2, 1, index / 32);
        let value = IQ4_VALUES[usize::from(field_at(&block[8..], 4, 16, index))];
        [f16_at(block, 0) * (f64::from(scale) - 32.0) * f64::from(value), -0.0]
    }
}
