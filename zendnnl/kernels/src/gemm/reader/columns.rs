//! Weights whose columns are dense: N×K in memory, as PyTorch and GGML store them.
//!
//! Their bytes are transposed as 32-bit words, whatever they hold, a square at a time. After that each
//! lane has a column of its own, so that even GGML's blocks of 18 or 34 bytes are taken apart by shifts
//! and masks. The words wait in a small ring, as blocks and squares do not end together.

use zendnnl_base::DataType::{Q4_0, Q8_0};
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{Floats, MAX_LANES, Simd, opaque};

use super::{BLOCK_STEPS, Block, Buffer, Reader, copy_padded, flip, starts_on_bytes, whole_bytes};
use crate::elements::widen_f16;
use crate::gemm::arithmetic::Word;
use crate::gemm::panels::{Format, WORD};

/// The words in the ring: a square, and what is left of the one before.
const RING: usize = 2 * MAX_LANES;
/// The first words are repeated after the last, so that a block that wraps around is still in one piece.
pub const RING_SLOTS: usize = RING + BLOCK_STEPS;

const SCALE_BYTES: usize = 2;

pub struct Columns<S: Simd, const FORMAT: usize, const V: usize> {
    simd: S,
    b: *const RawMatrix,
    start: *const u8,
    stride: usize,
    cols: usize,
    /// The bytes of each column that can be read where they lie, those in the ring or past it, and those taken out.
    readable: usize,
    transposed: usize,
    taken: usize,
    is_ggml: bool,
    flip: i32,
    buffer: *mut Buffer,
}

impl<S: Simd, const FORMAT: usize, const V: usize> Reader<S, V> for Columns<S, FORMAT, V> {
    const FORMAT: Format = Format::ALL[FORMAT];
    type Block = ColumnBlock<S, FORMAT, V>;

    #[inline(always)]
    unsafe fn new(simd: S, b: &RawMatrix, buffer: *mut Buffer) -> Self {
        Self {
            simd,
            b,
            start: b.at(0, 0),
            stride: b.data_type.bytes_for(b.col_stride),
            cols: b.cols,
            readable: if starts_on_bytes(b) { whole_bytes(&b.transposed()) } else { 0 },
            transposed: 0,
            taken: 0,
            is_ggml: Self::FORMAT.has_codes() && matches!(b.data_type, Q8_0 | Q4_0),
            flip: if b.data_type == Q4_0 { 0 } else { i32::from_ne_bytes([flip(b.data_type); WORD]) },
            buffer,
        }
    }

    #[inline(always)]
    unsafe fn next_block(&mut self, keeps_order: bool) -> Self::Block {
        let (simd, first) = (self.simd, self.taken);
        let words = if Self::FORMAT == Format::Nibbles { BLOCK_STEPS / 2 } else { BLOCK_STEPS };
        self.taken += words * WORD + if self.is_ggml { SCALE_BYTES } else { 0 };
        let zeros = [simd.splat_int(0); V];
        // SAFETY: the loop leaves the block's words in the ring, from `slots` on without a break.
        unsafe {
            while self.transposed < self.taken {
                self.transpose_next();
            }
            let slots = self.ring().add(first / WORD % RING).cast_const();
            let mut block =
                ColumnBlock { slots, codes: [zeros; BLOCK_STEPS], scales: zeros, is_ggml: self.is_ggml };
            if !Self::FORMAT.has_codes() {
                return block;
            }
            macro_rules! take {
                (|$i:ident, $v:ident| $word:expr) => {
                    unrolled!($i < words => unrolled!($v < V => {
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
            if Self::FORMAT == Format::Nibbles {
                block.split_nibbles(simd, keeps_order && !self.is_ggml);
            }
            block
        }
    }
}

impl<S: Simd, const FORMAT: usize, const V: usize> Columns<S, FORMAT, V> {
    #[inline(always)]
    fn ring(&self) -> *mut [S::I32; V] {
        // The ring is the buffer's first field.
        self.buffer.cast()
    }

    /// Adds a square to the ring for each vector.
    #[inline(always)]
    unsafe fn transpose_next(&mut self) {
        let (simd, bytes, slot) = (self.simd, S::LANES * WORD, self.transposed / WORD % RING);
        for vector in 0..V {
            let first_col = vector * S::LANES;
            let (mut line, mut stride) =
                (self.start.wrapping_add(first_col * self.stride + self.transposed), self.stride);
            // SAFETY: a square is read in place only if it lies within the columns, and slots are within the ring.
            unsafe {
                if self.transposed + bytes > self.readable {
                    let edge = (&raw mut (*self.buffer).edge).cast();
                    copy_padded(
                        &(*self.b).transposed(),
                        [first_col, self.transposed],
                        [S::LANES, bytes],
                        edge,
                    );
                    (line, stride) = (edge, bytes);
                }
                let mut square = [simd.splat(0.0); MAX_LANES];
                for i in 0..S::LANES {
                    if first_col + i < self.cols {
                        square[i] = simd.load(line.cast());
                    }
                    // One pointer walks the columns, where an address for each would use up the registers.
                    line = line.wrapping_add(stride).map_addr(opaque);
                }
                simd.transpose(&mut square);
                for i in 0..S::LANES {
                    (*self.ring().add(slot + i))[vector] = square[i].to_bits();
                }
                if self.is_ggml && slot < BLOCK_STEPS {
                    for i in 0..S::LANES.min(BLOCK_STEPS) {
                        (*self.ring().add(RING + slot + i))[vector] = square[i].to_bits();
                    }
                }
            }
        }
        self.transposed += bytes;
    }
}

pub struct ColumnBlock<S: Simd, const FORMAT: usize, const V: usize> {
    /// Floats stay in the ring.
    slots: *const [S::I32; V],
    /// A byte for each code.
    codes: [[S::I32; V]; BLOCK_STEPS],
    scales: [S::I32; V],
    is_ggml: bool,
}

impl<S: Simd, const FORMAT: usize, const V: usize> ColumnBlock<S, FORMAT, V> {
    const FORMAT: Format = Format::ALL[FORMAT];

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

impl<S: Simd, const FORMAT: usize, const V: usize> Block<S, V> for ColumnBlock<S, FORMAT, V> {
    #[inline(always)]
    unsafe fn stored(&self, _: S, step: usize) -> [S::I32; V] {
        if !Self::FORMAT.has_codes() {
            // SAFETY: the ring still holds the block.
            return unsafe { self.slots.add(step).read() };
        }
        self.codes[step]
    }

    #[inline(always)]
    unsafe fn part(&self, simd: S, word: Word, step: usize, part: usize) -> [S::I32; V] {
        // SAFETY: the conditions are the same.
        let mut words = unsafe { self.stored(simd, step) };
        for stored in &mut words {
            *stored = match (Self::FORMAT, word) {
                (Format::F32, _) | (_, Word::Bf16 | Word::Quad) => *stored,
                (Format::Bf16, _) if part == 0 => *stored << 16,
                (Format::Bf16, _) => *stored & simd.splat_int(!0xffff),
                (Format::F16, _) if part == 0 => widen_f16(simd, *stored & simd.splat_int(0xffff)).to_bits(),
                (Format::F16, _) => widen_f16(simd, *stored >> 16).to_bits(),
                (_, Word::Pair) => (*stored >> (8 * part as u32)) & simd.splat_int(0x00ff_00ff),
                (_, Word::F32) => (*stored >> (8 * part as u32)) & simd.splat_int(0xff),
            };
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
