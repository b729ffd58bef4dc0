//! GGML's block formats, exactly as they lie in a GGUF file.

use half::f16;

use super::{BlockFormat, Format, GroupParams};
use crate::DataType;

/// The elements in a block.
const LEN: usize = 32;

/// An f16 scale, then 32 of `i8`.
pub const Q8_0: Format = Format {
    data_type: DataType::Q8_0,
    block_len: LEN,
    block_bytes: 2 + LEN,
    range: Some((-128, 127)),
    blocks: Some(BlockFormat {
        group_len: LEN,
        param_type: DataType::F16,
        has_offsets: false,
        is_scale_then_quants: true,
        f16_positions: &[0],
        unpack: |blocks, quants, params| {
            unpack_each(blocks, quants, params, |block: &[u8; 2 + LEN], quants| {
                *quants = std::array::from_fn(|i| block[2 + i] ^ 0x80);
                GroupParams { scale: f16_at(block, 0).to_f32(), offset: 0.0 }
            })
        },
        value: |block, index| f16_at(block, 0).to_f64() * f64::from(block[2 + index].cast_signed()),
    }),
};

/// An f16 scale, then 32 nibbles, each of which is its integer plus 8.
pub const Q4_0: Format = Format {
    data_type: DataType::Q4_0,
    block_len: LEN,
    block_bytes: 2 + LEN / 2,
    range: Some((-8, 7)),
    blocks: Some(BlockFormat {
        group_len: LEN,
        param_type: DataType::F16,
        has_offsets: false,
        is_scale_then_quants: true,
        f16_positions: &[0],
        unpack: |blocks, quants, params| {
            unpack_each(blocks, quants, params, |block: &[u8; 2 + LEN / 2], quants| {
                split_nibbles(&block[2..], quants);
                GroupParams { scale: f16_at(block, 0).to_f32(), offset: 0.0 }
            })
        },
        value: |block, index| f16_at(block, 0).to_f64() * (nibble_at(&block[2..], index) - 8.0),
    }),
};

/// An f16 scale and an f16 offset, then 32 nibbles.
pub const Q4_1: Format = Format {
    data_type: DataType::Q4_1,
    block_len: LEN,
    block_bytes: 4 + LEN / 2,
    range: Some((0, 15)),
    blocks: Some(BlockFormat {
        group_len: LEN,
        param_type: DataType::F16,
        has_offsets: true,
        is_scale_then_quants: false,
        f16_positions: &[0, 2],
        unpack: |blocks, quants, params| {
            unpack_each(blocks, quants, params, |block: &[u8; 4 + LEN / 2], quants| {
                split_nibbles(&block[4..], quants);
                GroupParams { scale: f16_at(block, 0).to_f32(), offset: f16_at(block, 2).to_f32() }
            })
        },
        value: |block, index| {
            f16_at(block, 0).to_f64() * nibble_at(&block[4..], index) + f16_at(block, 2).to_f64()
        },
    }),
};

/// Runs `unpack` on each block of a format that has one group in a block.
#[inline(always)]
fn unpack_each<const BYTES: usize>(
    blocks: &[u8],
    quants: &mut [u8],
    params: &mut [GroupParams],
    unpack: impl Fn(&[u8; BYTES], &mut [u8; LEN]) -> GroupParams,
) {
    for ((block, quants), params) in blocks.as_chunks().0.iter().zip(quants.as_chunks_mut().0).zip(params) {
        *params = unpack(block, quants);
    }
}

/// The low nibbles of the 16 bytes are the first 16 elements, and the high nibbles are the rest.
#[inline(always)]
fn split_nibbles(bytes: &[u8], quants: &mut [u8; LEN]) {
    for (i, byte) in bytes[..LEN / 2].iter().enumerate() {
        (quants[i], quants[LEN / 2 + i]) = (byte & 0xf, byte >> 4);
    }
}

/// One element of the same 16 bytes.
fn nibble_at(bytes: &[u8], index: usize) -> f64 {
    f64::from(bytes[index % 16] >> (index / 16 * 4) & 0xf)
}

#[inline(always)]
fn f16_at(block: &[u8], offset: usize) -> f16 {
    f16::from_le_bytes([block[offset], block[offset + 1]])
}
