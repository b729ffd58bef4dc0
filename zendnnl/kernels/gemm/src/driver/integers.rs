//! What a task keeps beside its `i32` accumulators, to compensate for the zero points at the end.

use std::ops::Range;

use zendnnl_base::matmul::MAX_INTEGER_DEPTH;
use zendnnl_ukernel::layout::RhsFormat;
use zendnnl_ukernel::params::RhsParams;
use zendnnl_util::Span;

use super::{Pass, Task};
use crate::epilogue::wide::{self, WideTerms};
use crate::epilogue::{ColumnInputs, IntegerSums};
use crate::pack::layout::PackedBlock;

impl Task<'_> {
    /// The greatest distance of any of the task's A from its zero point. The last block of A has been packed.
    #[inline]
    pub(super) unsafe fn lhs_bound(&self) -> u64 {
        const S8: [i64; 2] = [-128, 127];
        let Some(compensation) = self.compensation.filter(|compensation| compensation.is_asymmetric) else {
            return wide::max_distance(0, S8);
        };
        // SAFETY: packing wrote the terms of each of the task's rows.
        self.rows
            .clone()
            .take(if compensation.is_uniform { 1 } else { usize::MAX })
            .map(|row| wide::max_distance(unsafe { compensation.lhs_zero_point(row) }, S8))
            .fold(0, u64::max)
    }

    /// In the last pass, computes the terms of a tile's columns. `None` if the accumulators are f32.
    #[inline]
    pub(super) unsafe fn integer_sums(
        &self,
        pass: &Pass,
        cols: &Range<usize>,
        params: &RhsParams,
    ) -> Option<IntegerSums> {
        let (plan, compensation, rhs_shift) = (self.plan, self.compensation?, self.kernel.rhs_shift);
        let k = plan.shape.k.saturating_mul(self.driver.terms.len());
        let column_sums = plan.blocking.sums_columns.then(|| self.column_sums(cols.start));
        let carries = plan.blocking.keeps_carries.then(|| self.carries(cols.start));
        let quant_offset = params.quant_offset;
        let wide = WideTerms {
            bound: 0,
            column_sums,
            quant_offset,
            rhs_shift,
            k,
            carries,
            carry_stride: self.cols.len(),
        };
        let mut sums = IntegerSums { compensation, wide };

        let inputs = ColumnInputs { cols: cols.len(), params, sums: column_sums, rhs_shift, k: k as i32 };
        let (mut least, mut greatest) = (i64::from(quant_offset), i64::from(quant_offset));
        // SAFETY: the parameters and the column sums cover these columns, whose terms are read only once computed.
        unsafe {
            (plan.kernels.routines.column_terms)(
                &inputs,
                self.scratch.get(plan.scratch.column_terms).at(0, 1),
            );
            if !params.tables.zero_points.is_absent() {
                for zero_point in (0..cols.len()).map(|col| sums.rhs_zero_point(col)) {
                    (least, greatest) = (least.min(zero_point), greatest.max(zero_point));
                }
            }
        }
        let quants = [0, if self.kernel.rhs.format == RhsFormat::Int4 { 15 } else { 255 }];
        let rhs_bound = wide::max_distance(least, quants).max(wide::max_distance(greatest, quants));
        // A longer K is accepted only for an output that may wrap, which needs no bound.
        if k <= MAX_INTEGER_DEPTH {
            sums.wide.bound = pass.lhs_bound.saturating_mul(rhs_bound).saturating_mul(k as u64);
        }
        Some(sums)
    }

    /// After a pass over a column of tiles, notes the true values of their accumulators, if those can wrap.
    #[inline]
    pub(super) unsafe fn update_carries(&self, pass: &Pass, cols: &Range<usize>) {
        if !self.plan.blocking.keeps_carries || pass.is_last {
            return;
        }
        let (accumulators, carries) =
            (self.stored_accumulators(cols.start).cast::<i32>(), self.carries(cols.start));
        let width = self.kernel.rhs.whole_vectors(cols.len());
        for row in 0..self.rows.len() {
            for col in 0..cols.len() {
                let index = row * self.cols.len() + col;
                // SAFETY: both cover the task's rows and these columns, and the first pass reads no carry.
                unsafe {
                    let before = if pass.is_first { 0 } else { carries.read(index) };
                    carries.write(index, wide::unwrapped(before, accumulators.read(row * width + col)));
                }
            }
        }
    }

    /// Adds the column sums of a packed block to the task's own.
    #[inline]
    pub(super) unsafe fn add_column_sums(&self, pass: &Pass, b: &PackedBlock<'_>, cols: &Range<usize>) {
        let Some(from) = b.column_sums(cols.start).filter(|_| self.plan.blocking.sums_columns) else {
            return;
        };
        let to = self.column_sums(cols.start);
        for i in 0..self.kernel.rhs.whole_vectors(cols.len()) {
            // SAFETY: both have whole vectors of the columns, and the first pass reads none of the task's.
            unsafe { to.write(i, from.read(i).wrapping_add(if pass.is_first { 0 } else { to.read(i) })) };
        }
    }

    #[inline]
    pub(super) fn column_sums(&self, col: usize) -> Span<i32> {
        self.scratch.get(self.plan.scratch.column_sums).skip(col - self.cols.start)
    }

    #[inline]
    fn carries(&self, col: usize) -> Span<i64> {
        self.scratch.get(self.plan.scratch.carries).skip(col - self.cols.start)
    }
}
