//! Integer sums that may not fit 32 bits.
//!
//! Accumulators wrap, which is right only for an s32 output. Where K is very long, or a zero point is far from
//! its codes, a tile is finished in wider integers instead. The result is the same wherever both ways apply.

use zendnnl_base::matmul::MAX_INTEGER_DEPTH;

use super::corrections::{ColumnTerms, Corrections};
use super::epilogue::Place;

/// The greatest magnitude of an s8 times a code.
const GREATEST_PRODUCT: usize = 128 * 255;

/// Whether the accumulators themselves can wrap in a sum of so many products, and that is to be undone.
#[inline]
pub fn needs_carries(depth: usize) -> bool {
    (i32::MAX as usize / GREATEST_PRODUCT + 1..=MAX_INTEGER_DEPTH).contains(&depth)
}

/// Whether a sum of at most this magnitude may not fit.
#[inline]
pub fn may_wrap(bound: u64) -> bool {
    bound > i32::MAX as u64
}

/// How far from `zero` an integer of a range can be.
#[inline]
pub fn reach(zero: i64, [least, greatest]: [i64; 2]) -> u64 {
    (zero - least).max(greatest - zero).unsigned_abs()
}

/// The true value of an accumulator that has moved by less than 2³¹ since it was `before`. A block of K is that short.
#[inline]
pub fn unwrapped(before: i64, accumulator: i32) -> i64 {
    before + i64::from(accumulator.wrapping_sub(before as i32))
}

/// What [`correct`] needs of a strip of B, beyond its [terms](super::corrections::ColumnTerms).
#[derive(Clone, Copy)]
pub struct Strip {
    /// No sum of the task's rows by these columns has a greater magnitude.
    pub bound: u64,
    /// The sums of their codes, or null if A is symmetric.
    pub code_sums: *const i32,
    pub midpoint: i32,
    /// What the arithmetic took off each code.
    pub code_offset: i32,
    /// The values of K in each sum.
    pub depth: usize,
    /// The true accumulators before the last block of K, from the task's first row on. Null if they cannot wrap.
    pub carries: *const i64,
    pub carry_stride: usize,
}

/// As [`Corrections::apply`], for dense rows of `width` sums, to which it also adds the integers in `addends`.
///
/// # Safety
/// The states of the rows and the terms of the strip are ready, and both arrays have the tile's rows.
#[cold]
#[inline(never)]
pub unsafe fn correct(
    corrections: &Corrections,
    place: Place,
    sums: &mut [f32],
    addends: Option<&[f32]>,
    width: usize,
) {
    // SAFETY: every index is a row of the task or a column of the strip.
    unsafe {
        let terms = corrections.columns;
        let Strip { code_sums, midpoint, code_offset, depth, carries, carry_stride, .. } = (*terms).strip;
        for (line, row) in (place.row..place.row + place.rows).enumerate() {
            let (state, a_zero) = (corrections.row(row), i128::from(corrections.a_zero(row)));
            for col in 0..place.cols {
                let index = line * width + col;
                let integer = |values: &[f32]| values[index].to_bits().cast_signed();
                let before = if carries.is_null() {
                    0
                } else {
                    *carries.add((row - corrections.first_row) * carry_stride + col)
                };
                let b_zero = i128::from(ColumnTerms::zero_point(terms, col, midpoint - code_offset))
                    + i128::from(midpoint);
                let mut sum = i128::from(unwrapped(before, integer(sums)))
                    - (b_zero - i128::from(code_offset)) * i128::from(state.sum)
                    + i128::from(addends.map_or(0, integer));
                if !code_sums.is_null() {
                    sum -=
                        a_zero * (i128::from((*code_sums.add(col)).cast_unsigned()) - b_zero * depth as i128);
                }
                sums[index] = sum as f32 * ColumnTerms::scale(terms, col) * state.grid.scale;
            }
        }
    }
}
