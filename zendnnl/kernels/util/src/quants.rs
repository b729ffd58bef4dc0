//! Unpacking nibbles and blocks into *quants*: one unsigned byte for each element. See [`Format::quant_offset`].
//!
//! The loops here are plain, and are vectorised for the instruction set that they are inlined into.
//!
//! [`Format::quant_offset`]: zendnnl_base::format::Format::quant_offset

use std::slice::{from_raw_parts, from_raw_parts_mut};

use zendnnl_base::format::{BlockFormat, GroupParams, MAX_BLOCK_LEN, MIN_GROUP_LEN};
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::MAX_LANES;

/// Unpacks part of a contiguous row of s4 or u4, from column `col` on.
///
/// # Safety
/// That part is readable.
#[inline(always)]
pub unsafe fn unpack_nibbles(from: &RawMatrix, row: usize, mut col: usize, mut quants: &mut [u8]) {
    let flip = from.format().quant_offset() as u8;
    // SAFETY: every byte that is read holds an element of that part.
    unsafe {
        if from.index(row, col) % 2 == 1
            && let Some(first) = quants.split_off_first_mut()
        {
            *first = (from.at(row, col).read() >> 4) ^ flip;
            col += 1;
        }
        let bytes = from_raw_parts(from.at(row, col), quants.len().div_ceil(2));
        let (pairs, odd_one) = quants.as_chunks_mut::<2>();
        for (pair, &byte) in pairs.iter_mut().zip(bytes) {
            let both = u16::from(byte ^ (flip * 0x11));
            *pair = ((both | both << 4) & 0x0f0f).to_le_bytes();
        }
        if let ([last], [.., byte]) = (odd_one, bytes) {
            *last = (byte & 0xf) ^ flip;
        }
    }
}

/// Writes the low nibbles of `values` to a contiguous row of s4 or u4, from column `col` on.
///
/// # Safety
/// That part is writable, and no other thread uses the other half of its first or last byte.
#[inline(always)]
pub unsafe fn store_nibbles(mut values: &[u8], to: &RawMatrix, row: usize, mut col: usize) {
    // SAFETY: every byte that is touched holds an element of that part.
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

/// A buffer that unpacks the blocks of any block format, a few at a time.
pub struct BlockUnpacker {
    format: &'static BlockFormat,
    /// With a vector to spare, so that the last group can be loaded whole.
    quants: [u8; MAX_BLOCK_LEN + MAX_LANES],
    params: [GroupParams; MAX_BLOCK_LEN / MIN_GROUP_LEN],
}

/// Some elements of a row, unpacked.
pub struct Unpacked<'a> {
    /// How many they are.
    pub len: usize,
    /// Their quants, and at least a vector of other bytes.
    pub quants: &'a [u8],
    /// The parameters of their groups.
    pub params: &'a [GroupParams],
}

impl BlockUnpacker {
    /// For the blocks of one format.
    #[inline]
    pub fn new(format: &'static BlockFormat) -> Self {
        Self { format, quants: [0; _], params: [GroupParams::default(); _] }
    }

    /// Unpacks as much of a contiguous row from column `col` on as fits the buffer. That is at least one group.
    ///
    /// # Safety
    /// The matrix is readable, and has this format.
    #[inline]
    pub unsafe fn unpack(&mut self, from: &RawMatrix, row: usize, col: usize) -> Unpacked<'_> {
        let (format, group_len) = (from.format(), self.format.group_len);
        let skipped = from.index(row, col) & (format.block_len - 1);
        assert!(skipped.is_multiple_of(group_len), "blocks are cut only between groups");
        let len = (from.cols - col).min(MAX_BLOCK_LEN - skipped);
        // SAFETY: each of these blocks holds an element of the row, and a checked view has whole blocks.
        let blocks = unsafe { from_raw_parts(from.at(row, col), format.bytes_for(skipped + len)) };
        (self.format.unpack)(blocks, &mut self.quants, &mut self.params);
        let params = &self.params[skipped / group_len..][..len.div_ceil(group_len)];
        Unpacked { len, quants: &self.quants[skipped..], params }
    }
}
