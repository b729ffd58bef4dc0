//! Weights whose columns are dense: N×K in memory, as PyTorch and GGML store them.
//!
//! Their bytes are transposed as 32-bit words, whatever they hold, a cache line of each column at a time.
//! After that each lane has a column of its own.

use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{CACHE_LINE, Floats, MAX_LANES, Simd, opaque};

use super::{Block, Buffer, Reader, copy_padded, flip, part_of_codes, starts_on_bytes, whole_bytes};
use crate::gemm::arithmetic::Word;
use crate::gemm::panels::format::{BF16, F16, F32};
use crate::gemm::panels::{Format, WORD};

/// The words in a cache line.
pub const LINE_WORDS: usize = CACHE_LINE / WORD;

/// Some dense columns, and how far down they have been read.
pub struct Transposer<S> {
    simd: S,
    b: *const RawMatrix,
    start: *const u8,
    stride: usize,
    first_col: usize,
    cols: usize,
    /// The bytes of each column that can be read where they lie.
    readable: usize,
    pub offset: usize,
    pub buffer: *mut Buffer,
}

impl<S: Simd> Transposer<S> {
    #[inline(always)]
    pub fn new(simd: S, b: &RawMatrix, buffer: *mut Buffer) -> Self {
        let (start, stride) = (b.at(0, 0), b.data_type.bytes_for(b.col_stride));
        let readable = if starts_on_bytes(b) { whole_bytes(&b.transposed()) } else { 0 };
        Self { simd, b, start, stride, first_col: 0, cols: 0, readable, offset: 0, buffer }
    }

    #[inline(always)]
    pub fn start_at(&mut self, col: usize, count: usize) {
        (self.first_col, self.cols, self.offset) = (col, count, 0);
    }

    /// Stores the next [`LINE_WORDS`] words of one vector of columns, each `spacing` vectors after the last.
    ///
    /// # Safety
    /// As for [`Reader::new`], and `to` has room.
    #[inline(always)]
    pub unsafe fn transpose(&self, vector: usize, to: *mut S::I32, spacing: usize) {
        let (simd, col) = (self.simd, self.first_col + vector * S::LANES);
        let (mut corner, mut stride) =
            (self.start.wrapping_add(col * self.stride + self.offset), self.stride);
        // SAFETY: a line is read where it lies only if the column has all of it.
        unsafe {
            if self.offset + CACHE_LINE > self.readable {
                let edge = (&raw mut (*self.buffer).edge).cast();
                copy_padded(&(*self.b).transposed(), [col, self.offset], [S::LANES, CACHE_LINE], edge);
                (corner, stride) = (edge, CACHE_LINE);
            }
            unrolled!(part < LINE_WORDS / S::LANES => {
                let (mut square, mut line) = ([simd.splat(0.0); MAX_LANES], corner.wrapping_add(part * S::LANES * WORD));
                for i in 0..S::LANES {
                    if vector * S::LANES + i < self.cols {
                        square[i] = simd.load(line.cast());
                    }
                    // One pointer walks the columns, where an address for each would use up the registers.
                    line = line.wrapping_add(stride).map_addr(opaque);
                }
                simd.transpose(&mut square);
                for i in 0..S::LANES {
                    to.add((part * S::LANES + i) * spacing).write(square[i].to_bits());
                }
            }; 0 1 2 3);
        }
    }
}

/// For floats, and for s8 and u8, whose words are ready as soon as they are transposed. They can stay in registers.
pub struct Columns<S, const FORMAT: usize, const V: usize> {
    transposer: Transposer<S>,
    flip: i32,
}

impl<S: Simd, const FORMAT: usize, const V: usize> Reader<S, V> for Columns<S, FORMAT, V> {
    const FORMAT: Format = Format::ALL[FORMAT];
    const STEPS: usize = LINE_WORDS;
    type Block = Lines<S, FORMAT, V>;

    #[inline(always)]
    unsafe fn new(simd: S, b: &RawMatrix, buffer: *mut Buffer) -> Self {
        Self {
            transposer: Transposer::new(simd, b, buffer),
            flip: i32::from_ne_bytes([flip(b.data_type); WORD]),
        }
    }

    #[inline(always)]
    fn start_at(&mut self, col: usize, count: usize) {
        self.transposer.start_at(col, count);
    }

    #[inline(always)]
    unsafe fn next_block(&mut self, _: bool) -> Self::Block {
        let mut words = [[self.transposer.simd.splat_int(0); V]; LINE_WORDS];
        // SAFETY: the array has a line of words for each vector.
        unrolled!(v < V => unsafe { self.transposer.transpose(v, words.as_mut_ptr().cast::<S::I32>().add(v), V) }; 0 1);
        self.transposer.offset += CACHE_LINE;
        Lines { words, flip: self.flip }
    }
}

pub struct Lines<S: Simd, const FORMAT: usize, const V: usize> {
    words: [[S::I32; V]; LINE_WORDS],
    flip: i32,
}

impl<S: Simd, const FORMAT: usize, const V: usize> Block<S, V> for Lines<S, FORMAT, V> {
    #[inline(always)]
    unsafe fn stored(&self, simd: S, step: usize) -> [S::I32; V] {
        let mut words = self.words[step];
        if Format::ALL[FORMAT].has_codes() {
            unrolled!(v < V => words[v] = words[v] ^ simd.splat_int(self.flip); 0 1);
        }
        words
    }

    #[inline(always)]
    unsafe fn part(&self, simd: S, word: Word, step: usize, part: usize) -> [S::I32; V] {
        // SAFETY: the conditions are the same.
        let mut words = unsafe { self.stored(simd, step) };
        if const { FORMAT == F32 } || matches!(word, Word::Bf16 | Word::Quad) {
            return words;
        }
        unrolled!(v < V => words[v] = if const { FORMAT == BF16 } {
            if part == 0 { words[v] << 16 } else { words[v] & simd.splat_int(!0xffff) }
        } else if const { FORMAT == F16 } {
            let mut rows = [0; 2 * MAX_LANES];
            // SAFETY: the array holds both rows.
            unsafe {
                simd.store_unzipped_u16(rows.as_mut_ptr(), words[v]);
                simd.load_f16(rows.as_ptr().add(part * S::LANES)).to_bits()
            }
        } else {
            part_of_codes(simd, words[v], word, part)
        }; 0 1);
        words
    }

    #[inline(always)]
    fn scales(&self) -> Option<[S::I32; V]> {
        None
    }
}
