//! Weights whose rows are dense: K×N in memory. The columns are in the lanes already, so a word only
//! gathers its two or four rows.

use zendnnl_base::DataType::{Bf16, F16, F32, U8};
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{Floats, Simd};

use super::{
    BLOCK_STEPS, Block, Buffer, Reader, copy_padded, flip, part_of_codes, starts_on_bytes, step_depth,
};
use crate::elements::{load_bits, load_floats};
use crate::gemm::arithmetic::Word;
use crate::gemm::panels::format::NIBBLES;
use crate::gemm::panels::{Format, WORD};

/// With 4 bits, `V` is even: a vector of bytes holds two vectors of columns.
pub struct Rows<const FORMAT: usize, const V: usize> {
    b: *const RawMatrix,
    start: *const u8,
    first_col: usize,
    next: RowBlock<FORMAT, V>,
    /// The rows that can be read where they lie, and those that were taken.
    readable: usize,
    taken: usize,
    buffer: *mut Buffer,
}

impl<S: Simd, const FORMAT: usize, const V: usize> Reader<S, V> for Rows<FORMAT, V> {
    const FORMAT: Format = Format::ALL[FORMAT];
    const STEPS: usize = BLOCK_STEPS;
    type Block = RowBlock<FORMAT, V>;

    #[inline(always)]
    unsafe fn new(_: S, b: &RawMatrix, buffer: *mut Buffer) -> Self {
        let (stride, flip) = (b.data_type.bytes_for(b.row_stride), flip(b.data_type));
        let next = RowBlock { start: b.at(0, 0), stride, cols: 0, flip };
        Self {
            b,
            start: next.start,
            first_col: 0,
            next,
            readable: if starts_on_bytes(b) { b.rows } else { 0 },
            taken: 0,
            buffer,
        }
    }

    #[inline(always)]
    fn start_at(&mut self, col: usize, count: usize) {
        self.next.start = self.start.wrapping_add(bytes_for(Format::ALL[FORMAT], col));
        (self.first_col, self.next.cols, self.taken) = (col, count, 0);
    }

    #[inline(always)]
    unsafe fn next_block(&mut self, _: bool) -> Self::Block {
        let (mut block, first, depth) = (self.next, self.taken, <Self as Reader<S, V>>::DEPTH);
        self.next.start = block.start.wrapping_add(depth * block.stride);
        self.taken += depth;
        if self.taken > self.readable {
            // SAFETY: the edge has room for a block of the most vectors.
            unsafe {
                let (edge, stride) =
                    ((&raw mut (*self.buffer).edge).cast(), bytes_for(Format::ALL[FORMAT], V * S::LANES));
                copy_padded(
                    &*self.b,
                    [first, bytes_for(Format::ALL[FORMAT], self.first_col)],
                    [depth, stride],
                    edge,
                );
                (block.start, block.stride) = (edge, stride);
            }
        }
        block
    }
}

/// The bytes of an even number of columns in one row.
#[inline(always)]
const fn bytes_for(format: Format, cols: usize) -> usize {
    match format {
        Format::Nibbles => cols / 2,
        _ => cols * WORD / step_depth(format),
    }
}

#[derive(Clone, Copy)]
pub struct RowBlock<const FORMAT: usize, const V: usize> {
    start: *const u8,
    stride: usize,
    cols: usize,
    flip: u8,
}

impl<const FORMAT: usize, const V: usize> RowBlock<FORMAT, V> {
    const FORMAT: Format = Format::ALL[FORMAT];
    /// The loads that a row takes.
    const LOADS: usize = if FORMAT == NIBBLES { V / 2 } else { V };

    /// Words of `count` evenly spaced fields. They hold the rows from `first` on, `spacing` rows apart.
    #[inline(always)]
    unsafe fn gather<S: Simd>(&self, simd: S, first: usize, count: usize, spacing: usize) -> [S::I32; V] {
        let (data_type, cols) = match Self::FORMAT {
            Format::F32 => (F32, self.cols),
            Format::Bf16 | Format::F16 => (Bf16, self.cols),
            Format::Bytes => (U8, self.cols),
            Format::Nibbles => (U8, self.cols.div_ceil(2)),
        };
        let ones = [1, 0x0001_0001, 0x0101_0101][count / 2];
        let mut words = [simd.splat_int(0); V];
        unrolled!(field < step_depth(Self::FORMAT) => if field < count {
            let row = self.start.wrapping_add((first + field * spacing) * self.stride);
            unrolled!(v < Self::LOADS => {
                let (col, size) = (v * S::LANES, data_type.bytes_for(1));
                let lanes = cols.saturating_sub(col).min(S::LANES);
                // SAFETY: the block has the row, and the row has these lanes.
                let bits = unsafe { load_bits(simd, data_type, row.wrapping_add(col * size), lanes) };
                words[v] = words[v] | (bits << (field * 32 / count) as u32);
            }; 0 1 2 3)
        }; 0 1 2 3);
        if Self::FORMAT.has_codes() {
            unrolled!(v < Self::LOADS => words[v] = words[v] ^ simd.splat_int(i32::from(self.flip).wrapping_mul(ones)); 0 1 2 3);
        }
        if const { FORMAT == NIBBLES } {
            let (pairs, low) = (words, simd.splat_int(0xf * ones));
            unrolled!(v < Self::LOADS => {
                [words[2 * v], words[2 * v + 1]] = simd.zip(pairs[v] & low, (pairs[v] >> 4) & low)
            }; 0 1);
        }
        words
    }
}

impl<S: Simd, const FORMAT: usize, const V: usize> Block<S, V> for RowBlock<FORMAT, V> {
    #[inline(always)]
    unsafe fn stored(&self, simd: S, step: usize) -> [S::I32; V] {
        let rows = step_depth(Self::FORMAT);
        // SAFETY: those are the rows of the step.
        unsafe { self.gather(simd, step * rows, rows, 1) }
    }

    #[inline(always)]
    unsafe fn part(&self, simd: S, word: Word, step: usize, part: usize) -> [S::I32; V] {
        // SAFETY: each arm reads rows of the step.
        unsafe {
            match (Self::FORMAT, word) {
                (Format::F32, _) | (_, Word::Bf16 | Word::Quad) => self.stored(simd, step),
                (Format::Bf16 | Format::F16, _) => {
                    let data_type = if Self::FORMAT == Format::F16 { F16 } else { Bf16 };
                    let (row, mut words) =
                        (self.start.wrapping_add((2 * step + part) * self.stride), [simd.splat_int(0); V]);
                    unrolled!(v < V => {
                        let (col, lanes) = (v * S::LANES, self.cols.saturating_sub(v * S::LANES).min(S::LANES));
                        words[v] = load_floats(simd, data_type, row.wrapping_add(2 * col), lanes).to_bits();
                    }; 0 1 2 3);
                    words
                }
                // Parting the nibbles once for all four rows is cheaper than gathering each part.
                (Format::Nibbles, _) => {
                    let mut words = self.stored(simd, step);
                    unrolled!(v < V => words[v] = part_of_codes(simd, words[v], word, part); 0 1 2 3);
                    words
                }
                (_, Word::Pair) => self.gather(simd, 4 * step + part, 2, 2),
                (_, Word::F32) => self.gather(simd, 4 * step + part, 1, 1),
            }
        }
    }

    #[inline(always)]
    fn scales(&self) -> Option<[S::I32; V]> {
        None
    }
}
