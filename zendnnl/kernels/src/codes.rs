//! Integers of 8 bits or fewer as *codes*: one unsigned byte each, which is the value plus a midpoint.
//!
//! The loops here are plain, and are vectorised for the level that they are inlined into.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use zendnnl_base::DataType::{self, *};
use zendnnl_base::data_type::GGML_BLOCK;
use zendnnl_base::f16;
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

        let (mut block, skipped) = (from.at(row, col).cast_const(), from.index(row, col) % GGML_BLOCK);
        let (head, codes) = codes.split_at_mut(codes.len().min((GGML_BLOCK - skipped) % GGML_BLOCK));
        let (whole, tail) = codes.as_chunks_mut();
        let (block_bytes, mut spare) = (from.data_type.bytes_for(GGML_BLOCK), [0; GGML_BLOCK]);
        if !head.is_empty() {
            unpack_block(from.data_type, block, &mut spare);
            head.copy_from_slice(&spare[skipped..][..head.len()]);
            block = block.add(block_bytes);
        }
        for codes in whole {
            unpack_block(from.data_type, block, codes);
            block = block.add(block_bytes);
        }
        if !tail.is_empty() {
            unpack_block(from.data_type, block, &mut spare);
            tail.copy_from_slice(&spare[..tail.len()]);
        }
    }
}

/// The codes of a readable GGML block, which follow its scale.
#[inline(always)]
unsafe fn unpack_block(data_type: DataType, block: *const u8, codes: &mut [u8; GGML_BLOCK]) {
    const HALF: usize = GGML_BLOCK / 2;
    // SAFETY: the caller vouches for the block.
    unsafe {
        if data_type == Q8_0 {
            let bytes = block.add(size_of::<f16>()).cast::<[u8; GGML_BLOCK]>().read();
            for i in 0..GGML_BLOCK {
                codes[i] = bytes[i] ^ 0x80;
            }
        } else {
            let nibbles = block.add(size_of::<f16>()).cast::<[u8; HALF]>().read();
            for i in 0..HALF {
                (codes[i], codes[HALF + i]) = (nibbles[i] & 0xf, nibbles[i] >> 4);
            }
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

#[cfg(test)]
mod tests {
    use zendnnl_test_support::Guarded;

    use super::*;

    #[test]
    fn any_part_of_a_row_of_ggml_blocks_is_unpacked() {
        const COLS: usize = 3 * GGML_BLOCK;
        for data_type in [Q8_0, Q4_0] {
            let bytes: Vec<_> = (0..data_type.bytes_for(COLS)).map(|i| (i * 37 + 11) as u8).collect();
            let code = |col: usize| match (col / 32, col % 32) {
                (block, i) if data_type == Q8_0 => bytes[34 * block + 2 + i].wrapping_add(128),
                (block, i) => bytes[18 * block + 2 + i % 16] >> (i / 16 * 4) & 0xf,
            };
            let guarded = Guarded::new(&bytes);
            let matrix = RawMatrix::new(guarded.as_ptr().cast_mut(), data_type, 1, COLS, COLS);
            for cols in (0..COLS).flat_map(|start| (start..=COLS).map(move |end| start..end)) {
                let mut codes = vec![0; cols.len()];
                // SAFETY: the columns are in the row.
                unsafe { unpack(&matrix, 0, cols.start, &mut codes) };
                assert_eq!(codes, cols.map(code).collect::<Vec<_>>());
            }
        }
    }
}
