//! Reading a caller's weights as the words of a packed panel: a column of B in each lane.
//!
//! Packing stores those words, and the [in-place](super::in_place) micro-kernels multiply them at once.
//! Either way B is read a *block* at a time: a few words of each of `V` vectors of columns.

mod columns;
mod quants;
mod rows;

use std::mem::MaybeUninit;

use zendnnl_base::DataType::{self, *};
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{MAX_LANES, Simd};

pub use self::columns::Columns;
pub use self::quants::Quants;
pub use self::rows::Rows;
use super::arithmetic::Word;
use super::panels::{Format, WORD};
use crate::codes;

/// The 32-bit words of each column in the shortest block. For integers that is 32 values of K, as in a block of GGML.
pub const BLOCK_STEPS: usize = 8;

/// The values of K in the longest block.
pub const MAX_BLOCK_DEPTH: usize = columns::LINE_WORDS * step_depth(Format::Bytes);

/// The most vectors of columns that are read together.
pub const MAX_VECTORS: usize = 4;

/// The values of K in a word that a reader gives.
#[inline]
pub const fn step_depth(format: Format) -> usize {
    if matches!(format, Format::F16) { 2 } else { format.depth() }
}

/// Whether a matrix is to be read by [`Rows`], and not by [`Columns`] or [`Quants`].
#[inline]
pub fn is_by_rows(b: &RawMatrix) -> bool {
    b.col_stride == 1 && (b.cols > 1 || b.row_stride != 1)
}

/// Whether every line of every matrix starts on a byte. Any other is copied before it is read.
#[inline]
pub fn starts_on_bytes(b: &RawMatrix) -> bool {
    let line_stride = if is_by_rows(b) { b.row_stride } else { b.col_stride };
    !matches!(b.data_type, S4 | U4) || (b.first | line_stride | b.batch_stride).is_multiple_of(2)
}

/// The working memory of a reader.
#[repr(C, align(64))]
pub struct Buffer {
    ring: MaybeUninit<[[f32; MAX_VECTORS * MAX_LANES]; quants::RING_SLOTS]>,
    /// A padded copy of what cannot be read where it lies: a line of each column, or a block of rows.
    edge: MaybeUninit<[[u8; MAX_VECTORS * MAX_LANES * WORD]; BLOCK_STEPS]>,
}

/// Walks down up to `V` vectors of columns. Past the last row, floats are zeros and so are the codes of integers.
pub trait Reader<S: Simd, const V: usize> {
    const FORMAT: Format;
    /// The words of each column in a block.
    const STEPS: usize;
    /// The values of K in a block.
    const DEPTH: usize = Self::STEPS * step_depth(Self::FORMAT);
    type Block: Block<S, V>;

    /// # Safety
    /// `b` has this format and layout, and starts at a whole block if it is GGML's. It stays readable and
    /// unmoved, and the buffer unshared, for as long as the reader is used.
    unsafe fn new(simd: S, b: &RawMatrix, buffer: *mut Buffer) -> Self;

    /// Goes to the top of `count` columns, from one that is a multiple of `V` vectors.
    fn start_at(&mut self, col: usize, count: usize);

    /// Unless it `keeps_order`, a block of s4 or u4 from [`Quants`] has its even rows first, which saves half
    /// of the work. Integer sums do not mind, if A is in the same order.
    ///
    /// # Safety
    /// The block has at least one row of the matrix, whose columns the reader was started at.
    unsafe fn next_block(&mut self, keeps_order: bool) -> Self::Block;
}

/// # Safety
/// For all the methods: the reader has not moved on, and `step` is one of the block's.
pub trait Block<S: Simd, const V: usize> {
    /// One f32, two 16-bit floats, or four codes of a byte each.
    unsafe fn stored(&self, simd: S, step: usize) -> [S::I32; V];

    /// One of the words of an arithmetic that a step holds. For [`Word::F32`], a code is still an integer.
    unsafe fn part(&self, simd: S, word: Word, step: usize, part: usize) -> [S::I32; V];

    /// The bits of the f16 scales, if the weights are GGML's.
    fn scales(&self) -> Option<[S::I32; V]>;
}

/// Two of four codes as a [`Word::Pair`], or else one of them.
#[inline(always)]
fn part_of_codes<S: Simd>(simd: S, codes: S::I32, word: Word, part: usize) -> S::I32 {
    (codes >> (8 * part as u32)) & simd.splat_int(if word == Word::Pair { 0x00ff_00ff } else { 0xff })
}

/// What turns each byte of a matrix into codes.
#[inline(always)]
fn flip(data_type: DataType) -> u8 {
    codes::midpoint(data_type) as u8 * if matches!(data_type, S4 | U4) { 0x11 } else { 1 }
}

/// Fills `lines` lines of `bytes` each from the dense rows of a matrix, from row `first[0]` and from its byte
/// `first[1]` on. What the matrix lacks is padded with what becomes a zero.
///
/// # Safety
/// The matrix is readable, and `to` has room.
#[cold]
#[inline(never)]
unsafe fn copy_padded(from: &RawMatrix, first: [usize; 2], [lines, bytes]: [usize; 2], to: *mut u8) {
    let (filler, has_nibbles) = (flip(from.data_type), matches!(from.data_type, S4 | U4));
    let left = whole_bytes(from).saturating_sub(first[1]);
    // SAFETY: only bytes that hold an element of a row are read, and only the lines of `to` are written.
    unsafe {
        to.write_bytes(filler, lines * bytes);
        for (line, row) in (first[0]..from.rows).take(lines).enumerate() {
            let (source, target) = (from.at(row, 0).wrapping_add(first[1]), to.add(line * bytes));
            let shift = if has_nibbles { from.index(row, 0) % 2 * 4 } else { 0 };
            if shift == 0 {
                target.copy_from_nonoverlapping(source, left.min(bytes));
            } else {
                for i in 0..left.min(bytes) {
                    *target.add(i) = *source.add(i) >> 4 | *source.add(i + 1) << 4;
                }
            }
            if has_nibbles && from.cols % 2 == 1 && left < bytes && first[1] <= whole_bytes(from) {
                *target.add(left) = (*source.add(left) >> shift & 0xf) | (filler & 0xf0);
            }
        }
    }
}

/// The bytes that a dense row fills.
#[inline(always)]
fn whole_bytes(matrix: &RawMatrix) -> usize {
    if matches!(matrix.data_type, S4 | U4) {
        matrix.cols / 2
    } else {
        matrix.data_type.bytes_for(matrix.cols)
    }
}
