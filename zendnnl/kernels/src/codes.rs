//! Integers of 8 bits or fewer as *codes*: one unsigned byte each, which is the value plus a midpoint.
//!
//! The loops here are plain, and are vectorised for the level that they are inlined into.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use zendnnl_base::DataType::{self, *};
use zendnnl_base::data_type::GGML_BLOCK;
use zendnnl_base::raw::RawMatrix;

/// The code of zero.
#[inline]
pub const fn midpoint(data_type: DataType) -> i32 {
    match data_type {
        S8 | Q8_0 => 128,
        S4 | Q4_0 => 8,
        _ => 0,
    }
}

/// The codes of part of a dense row of a 4-bit or GGML matrix, from column `col` on.
///
/// # Safety
/// That part is readable.
#[inline(always)]
pub unsafe fn unpack(from: &RawMatrix, row: usize, mut col: usize, mut codes: &mut [u8]) {
    let flip = midpoint(from.data_type) as u8;
    // SAFETY: the caller vouches for the elements, and so for the bytes and blocks that hold them.
    unsafe {
        if matches!(from.data_type, S4 | U4) {
            if from.index(row, col) % 2 == 1
                && let Some(first) = codes.split_off_first_mut()
            {
                *first = (from.at(row, col).read() >> 4) ^ flip;
                col += 1;
            }
            let bytes = from_raw_parts(from.at(row, col), codes.len().div_ceil(2));
            let (pairs, odd_one) = codes.as_chunks_mut::<2>();
            for (pair, &byte) in pairs.iter_mut().zip(bytes) {
                let both = u16::from(byte ^ (flip * 0x11));
                *pair = ((both | both << 4) & 0x0f0f).to_le_bytes();
            }
            if let ([last], [.., byte]) = (odd_one, bytes) {
                *last = (byte & 0xf) ^ flip;
            }
            return;
        }

        let (mut block, mut skipped) = (from.at(row, col).cast_const(), from.index(row, col) % GGML_BLOCK);
        while !codes.is_empty() {
            let mut whole = [0; GGML_BLOCK];
            if from.data_type == Q8_0 {
                whole = block.add(2).cast::<[u8; GGML_BLOCK]>().read();
                for code in &mut whole {
                    *code ^= 0x80;
                }
            } else {
                const LOW: u128 = u128::MAX / 0xff * 0xf;
                let nibbles = u128::from_le_bytes(block.add(2).cast::<[u8; 16]>().read());
                whole[..16].copy_from_slice(&(nibbles & LOW).to_le_bytes());
                whole[16..].copy_from_slice(&(nibbles >> 4 & LOW).to_le_bytes());
            }
            let (part, rest) = codes.split_at_mut(codes.len().min(GGML_BLOCK - skipped));
            match <&mut [u8; GGML_BLOCK]>::try_from(&mut *part) {
                Ok(part) => *part = whole,
                Err(_) => part.copy_from_slice(&whole[skipped..][..part.len()]),
            }
            (codes, block, skipped) = (rest, block.add(from.data_type.bytes_for(GGML_BLOCK)), 0);
        }
    }
}

/// Writes the low halves of `values` to a row of a 4-bit matrix, from column `col` on.
///
/// # Safety
/// That part is writable, and no other thread uses the other half of its first or last byte.
#[inline(always)]
pub unsafe fn store_nibbles(mut values: &[u8], to: &RawMatrix, row: usize, mut col: usize) {
    // SAFETY: the caller vouches for the memory.
    unsafe {
        if to.index(row, col) % 2 == 1
            && let Some(first) = values.split_off_first()
        {
            *to.at(row, col) = (*to.at(row, col) & 0xf) | (first << 4);
            col += 1;
        }
        let bytes = from_raw_parts_mut(to.at(row, col), values.len().div_ceil(2));
        let (pairs, odd_one) = values.as_chunks::<2>();
        for (byte, &pair) in bytes.iter_mut().zip(pairs) {
            let both = u16::from_le_bytes(pair) & 0x0f0f;
            *byte = (both | both >> 4) as u8;
        }
        if let ([last], [.., byte]) = (odd_one, bytes) {
            *byte = (*byte & 0xf0) | (last & 0xf);
        }
    }
}

/// The scales of a GGML matrix whose rows are whole blocks: one column for each block.
#[inline]
pub fn block_scales(blocks: &RawMatrix) -> RawMatrix {
    let halves = |elements: usize| blocks.data_type.bytes_for(elements) / 2;
    RawMatrix {
        col_stride: halves(GGML_BLOCK),
        batch: blocks.batch,
        batch_stride: halves(blocks.batch_stride),
        ..RawMatrix::new(
            blocks.at(0, 0),
            F16,
            blocks.rows,
            blocks.cols / GGML_BLOCK,
            halves(blocks.row_stride),
        )
    }
}
