//! Integer weights whose columns are dense, 32 values of K at a time.
//!
//! Once they are [transposed](super::columns), even GGML's blocks of 18 or 34 bytes are taken apart by shifts and
//! masks. The words wait in a small ring, as blocks and cache lines do not end together.

use zendnnl_base::DataType::{Q4_0, Q8_0};
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{CACHE_LINE, Simd};

use super::columns::{LINE_WORDS, Transposer};
use super::{BLOCK_STEPS, Block, Buffer, Reader, flip, part_of_codes};
use crate::gemm::arithmetic::Word;
use crate::gemm::panels::format::NIBBLES;
use crate::gemm::panels::{Format, WORD};

/// The words in the ring: a line, and what is left of the one before.
const RING: usize = 2 * LINE_WORDS;
/// The first words are repeated after the last, so that a block that wraps around is still in one piece.
pub const RING_SLOTS: usize = RING + BLOCK_STEPS;

const SCALE_BYTES: usize = 2;

pub struct Quants<S, const FORMAT: usize, const V: usize> {
    simd: S,
    transposer: Transposer<S>,
    /// The bytes of each column that have left the ring.
    taken: usize,
    is_ggml: bool,
    flip: i32,
}

impl<S: Simd, const FORMAT: usize, const V: usize> Reader<S, V> for Quants<S, FORMAT, V> {
    const FORMAT: Format = Format::ALL[FORMAT];
    const STEPS: usize = BLOCK_STEPS;
    type Block = Codes<S, V>;

    #[inline(always)]
    unsafe fn new(simd: S, b: &RawMatrix, buffer: *mut Buffer) -> Self {
        Self {
            simd,
            transposer: Transposer::new(simd, b, buffer),
            taken: 0,
            is_ggml: matches!(b.data_type, Q8_0 | Q4_0),
            flip: if b.data_type == Q4_0 { 0 } else { i32::from_ne_bytes([flip(b.data_type); WORD]) },
        }
    }

    #[inline(always)]
    fn start_at(&mut self, col: usize, count: usize) {
        self.transposer.start_at(col, count);
        self.taken = 0;
    }

    #[inline(always)]
    unsafe fn next_block(&mut self, keeps_order: bool) -> Self::Block {
        let (simd, first) = (self.simd, self.taken);
        self.taken += Self::WORDS * WORD + if self.is_ggml { SCALE_BYTES } else { 0 };
        let zeros = [simd.splat_int(0); V];
        // SAFETY: a block is shorter than a line, so one more leaves it in the ring, from `slots` on without a break.
        unsafe {
            if self.transposer.offset < self.taken {
                self.refill();
            }
            let slots = self.ring().add(first / WORD % RING).cast_const();
            let mut block = Codes { codes: [zeros; BLOCK_STEPS], scales: zeros, is_ggml: self.is_ggml };
            macro_rules! take {
                (|$i:ident, $v:ident| $word:expr) => {
                    unrolled!($i < Self::WORDS => unrolled!($v < V => {
                        block.codes[$i][$v] = $word ^ simd.splat_int(self.flip)
                    }; 0 1 2 3); 0 1 2 3 4 5 6 7)
                };
            }
            if !self.is_ggml {
                take!(|i, v| (*slots.add(i))[v]);
            } else if first.is_multiple_of(WORD) {
                unrolled!(v < V => block.scales[v] = (*slots)[v] & simd.splat_int(0xffff); 0 1 2 3);
                take!(|i, v| (((*slots.add(i))[v] >> 16) | ((*slots.add(i + 1))[v] << 16)));
            } else {
                unrolled!(v < V => block.scales[v] = (*slots)[v] >> 16; 0 1 2 3);
                take!(|i, v| (*slots.add(i + 1))[v]);
            }
            if const { FORMAT == NIBBLES } {
                block.split_nibbles(simd, keeps_order && !self.is_ggml);
            }
            block
        }
    }
}

impl<S: Simd, const FORMAT: usize, const V: usize> Quants<S, FORMAT, V> {
    /// The words of codes in a block.
    const WORDS: usize = if FORMAT == NIBBLES { BLOCK_STEPS / 2 } else { BLOCK_STEPS };

    #[inline(always)]
    fn ring(&self) -> *mut [S::I32; V] {
        // The ring is the buffer's first field.
        self.transposer.buffer.cast()
    }

    #[inline(always)]
    unsafe fn refill(&mut self) {
        let (ring, slot) = (self.ring(), self.transposer.offset / WORD % RING);
        // SAFETY: a line starts at the ring's first slot or at its middle one.
        unsafe {
            for vector in 0..V {
                self.transposer.transpose(vector, ring.add(slot).cast::<S::I32>().add(vector), V);
            }
            if self.is_ggml && slot == 0 {
                unrolled!(i < BLOCK_STEPS => *ring.add(RING + i) = *ring.add(i); 0 1 2 3 4 5 6 7);
            }
        }
        self.transposer.offset += CACHE_LINE;
    }
}

pub struct Codes<S: Simd, const V: usize> {
    /// A byte for each.
    codes: [[S::I32; V]; BLOCK_STEPS],
    scales: [S::I32; V],
    is_ggml: bool,
}

impl<S: Simd, const V: usize> Codes<S, V> {
    /// Moves the low halves of the bytes to the first four steps, and the high ones to the others. That is the
    /// order of K in Q4_0. In s4 and u4 it parts the even rows from the odd ones, unless they are `zipped` again.
    #[inline(always)]
    fn split_nibbles(&mut self, simd: S, zipped: bool) {
        const HALF: usize = BLOCK_STEPS / 2;
        let (low, mut halves) = (simd.splat_int(0x0f0f_0f0f), self.codes);
        unrolled!(i < HALF => unrolled!(v < V => {
            (halves[i][v], halves[HALF + i][v]) = (self.codes[i][v] & low, (self.codes[i][v] >> 4) & low)
        }; 0 1 2 3); 0 1 2 3);
        self.codes = halves;
        if zipped {
            unrolled!(i < HALF => unrolled!(v < V => {
                let pairs = exchange(simd, [halves[i][v], halves[HALF + i][v]], 8, 0x00ff_00ff);
                [self.codes[2 * i][v], self.codes[2 * i + 1][v]] = exchange(simd, pairs, 16, 0xffff);
            }; 0 1 2 3); 0 1 2 3);
        }
    }
}

impl<S: Simd, const V: usize> Block<S, V> for Codes<S, V> {
    #[inline(always)]
    unsafe fn stored(&self, _: S, step: usize) -> [S::I32; V] {
        self.codes[step]
    }

    #[inline(always)]
    unsafe fn part(&self, simd: S, word: Word, step: usize, part: usize) -> [S::I32; V] {
        let mut words = self.codes[step];
        if word != Word::Quad {
            unrolled!(v < V => words[v] = part_of_codes(simd, words[v], word, part); 0 1 2 3);
        }
        words
    }

    #[inline(always)]
    fn scales(&self) -> Option<[S::I32; V]> {
        if self.is_ggml { Some(self.scales) } else { None }
    }
}

/// Swaps the odd fields of `a` with the even ones of `b`. Fields have so many bits, and `even` masks the even ones.
#[inline(always)]
fn exchange<S: Simd>(simd: S, [a, b]: [S::I32; 2], bits: u32, even: i32) -> [S::I32; 2] {
    let (even, odd) = (simd.splat_int(even), simd.splat_int(!even));
    [(a & even) | ((b << bits) & odd), ((a >> bits) & even) | (b & odd)]
}
