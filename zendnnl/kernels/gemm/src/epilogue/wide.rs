//! Integer sums that may not fit 32 bits.
//!
//! `i32` accumulators wrap, which is right only for an s32 output that takes nothing but additions. If K is very long,
//! or a zero point is far from its quants, a tile is finished in wider integers instead. The result is the same
//! wherever both ways apply.

use zendnnl_base::matmul::MAX_INTEGER_DEPTH;
use zendnnl_util::Span;

use super::IntegerSums;

/// The greatest magnitude of an s8 times a quant.
const MAX_PRODUCT: usize = 128 * 255;

/// Whether the accumulators themselves can wrap over this K, and that has to be undone.
#[inline]
pub fn needs_carries(k: usize) -> bool {
    (i32::MAX as usize / MAX_PRODUCT + 1..=MAX_INTEGER_DEPTH).contains(&k)
}

/// Whether a sum of at most this magnitude may not fit.
#[inline]
pub fn exceeds_i32(bound: u64) -> bool {
    bound > i32::MAX as u64
}

/// The greatest distance of any integer in a range from a zero point.
#[inline]
pub fn max_distance(zero_point: i64, [least, greatest]: [i64; 2]) -> u64 {
    (zero_point - least).max(greatest - zero_point).unsigned_abs()
}

/// The true value of an accumulator that has moved by less than 2³¹ since it was `before`. KC is short enough for that.
#[inline]
pub fn unwrapped(before: i64, accumulator: i32) -> i64 {
    before + i64::from(accumulator.wrapping_sub(before as i32))
}

/// What [`true_sum`] needs of a tile's columns, beyond their compensation terms.
#[derive(Clone, Copy)]
pub struct WideTerms {
    /// No true sum of the task's rows by these columns has a greater magnitude.
    pub bound: u64,
    /// The sums of their quants, if A is asymmetric.
    pub column_sums: Option<Span<i32>>,
    pub quant_offset: i32,
    /// What the instruction subtracts from each quant.
    pub rhs_shift: i32,
    /// The values of K in each sum.
    pub k: usize,
    /// If the accumulators can wrap: their true values before the last block of K, from the task's first row on.
    pub carries: Option<Span<i64>>,
    pub carry_stride: usize,
}

impl IntegerSums {
    /// The quant that stands for zero in a column. Its term holds that only modulo 2³².
    ///
    /// # Safety
    /// The column's terms have been computed.
    #[inline]
    pub(crate) unsafe fn rhs_zero_point(&self, col: usize) -> i64 {
        let WideTerms { quant_offset, rhs_shift, .. } = self.wide;
        // SAFETY: that entry is initialised.
        let given =
            unsafe { (*self.compensation.columns).zero_points[col] }.wrapping_sub(quant_offset - rhs_shift);
        i64::from(given) + i64::from(quant_offset)
    }
}

/// The exact, compensated sum behind an accumulator, for a row of the output and a column of the tile.
///
/// # Safety
/// The terms of that row and that column have been computed.
#[inline]
pub unsafe fn true_sum(sums: &IntegerSums, accumulator: i32, row: usize, col: usize) -> i128 {
    let IntegerSums {
        compensation,
        wide: WideTerms { column_sums, rhs_shift, k, carries, carry_stride, .. },
    } = *sums;
    // SAFETY: the carries and the column sums cover the task's rows and the tile's columns.
    unsafe {
        let before =
            carries.map_or(0, |carries| carries.read((row - compensation.first_row) * carry_stride + col));
        let rhs_zero = i128::from(sums.rhs_zero_point(col));
        let rhs_zero_term = (rhs_zero - i128::from(rhs_shift)) * i128::from(compensation.row(row).sum);
        let lhs_zero_term = column_sums.map_or(0, |sums| {
            i128::from(compensation.lhs_zero_point(row))
                * (i128::from(sums.read(col).cast_unsigned()) - rhs_zero * k as i128)
        });
        i128::from(unwrapped(before, accumulator)) - rhs_zero_term - lhs_zero_term
    }
}
