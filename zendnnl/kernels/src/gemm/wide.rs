//! Integer sums that may not fit 32 bits.
//!
//! Accumulators wrap, which is right only for an s32 output that takes nothing but additions. Where K is very long, or a zero point is far from
//! its codes, a tile is finished in wider integers instead. The result is the same wherever both ways apply.

use zendnnl_base::matmul::MAX_INTEGER_DEPTH;

use super::corrections::{ColumnTerms, Corrections};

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

/// What [`sum`] needs of a strip of B, beyond its [terms](super::corrections::ColumnTerms).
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

/// The true sum, without the zero points, of the accumulator for a row of the output and a column of the strip.
///
/// # Safety
/// The state of the row and the terms of the strip are ready.
#[inline]
pub unsafe fn sum(corrections: &Corrections, accumulator: i32, row: usize, col: usize) -> i128 {
    // SAFETY: the carries and the sums of codes have the task's rows and the strip's columns.
    unsafe {
        let Strip { code_sums, midpoint, code_offset, depth, carries, carry_stride, .. } =
            (*corrections.columns).strip;
        let before = if carries.is_null() {
            0
        } else {
            *carries.add((row - corrections.first_row) * carry_stride + col)
        };
        let b_zero = i128::from(ColumnTerms::zero_point(corrections.columns, col, midpoint - code_offset))
            + i128::from(midpoint);
        let b_zero_term = (b_zero - i128::from(code_offset)) * i128::from(corrections.row(row).sum);
        let a_zero_term = if code_sums.is_null() {
            0
        } else {
            i128::from(corrections.a_zero(row))
                * (i128::from((*code_sums.add(col)).cast_unsigned()) - b_zero * depth as i128)
        };
        i128::from(unwrapped(before, accumulator)) - b_zero_term - a_zero_term
    }
}
