//! What a task keeps beside its integer sums, to take the zero points out of them at the end.

use std::ops::Range;
use std::ptr::null;

use super::{Pass, Task};
use crate::gemm::corrections::{ColumnInputs, ColumnTerms};
use crate::gemm::panels::{Format, Panels, WORD};
use crate::gemm::tables::Groups;
use crate::gemm::wide;
use zendnnl_base::matmul::MAX_INTEGER_DEPTH;

/// The unsafe methods rely on the conditions of [`Job::run`](super::Job::run).
impl Task<'_> {
    /// How far any of the task's A can be from its zero point, once the states of the rows are final.
    #[inline]
    pub(super) unsafe fn a_reach(&self) -> u64 {
        const S8: [i64; 2] = [-128, 127];
        let Some(corrections) = self.corrections.filter(|corrections| corrections.is_asymmetric) else {
            return wide::reach(0, S8);
        };
        // SAFETY: these are the task's rows.
        self.rows.clone().map(|row| wide::reach(unsafe { corrections.a_zero(row) }, S8)).fold(0, u64::max)
    }

    /// Computes the terms of a strip's columns, and returns a bound on its sums. It is zero unless they are integers.
    #[inline]
    pub(super) unsafe fn set_column_terms(&self, pass: &Pass, cols: &Range<usize>, tables: &Groups) -> u64 {
        let (plan, Some(corrections)) = (self.plan, &self.corrections) else { return 0 };
        let (terms, midpoint, code_offset) = (corrections.columns, tables.midpoint, plan.kernel.code_offset);
        let depth = plan.shape.k.saturating_mul(self.job.terms.len());
        let code_sums = if plan.sums_columns { self.column_sums(cols.start) } else { null() };
        let inputs =
            ColumnInputs { count: cols.len(), tables, sums: code_sums, code_offset, depth: depth as i32 };
        // SAFETY: the scratch memory has room for the terms, and they are read only once they are computed.
        unsafe {
            (plan.family.column_terms)(&inputs, terms);

            let codes = [0, if Format::of(self.job.b_info.data_type) == Format::Nibbles { 15 } else { 255 }];
            let (mut least, mut greatest) = (0, 0);
            for col in (0..cols.len()).take_while(|_| !tables.zero_points.start.is_null()) {
                let zero_point = ColumnTerms::zero_point(terms, col, midpoint - code_offset);
                (least, greatest) = (least.min(zero_point), greatest.max(zero_point));
            }
            let reach = |zero_point: i32| wide::reach(i64::from(zero_point) + i64::from(midpoint), codes);
            // A longer sum goes to an output that may wrap.
            let counted = if depth <= MAX_INTEGER_DEPTH { depth as u64 } else { 0 };
            let bound =
                pass.a_reach.saturating_mul(reach(least).max(reach(greatest))).saturating_mul(counted);

            let carries = if plan.keeps_carries { self.carries(cols.start) } else { null() };
            let carry_stride = self.cols.len();
            (&raw mut (*terms).strip).write(wide::Strip {
                bound,
                code_sums,
                midpoint,
                code_offset,
                depth,
                carries,
                carry_stride,
            });
            bound
        }
    }

    /// Notes the true value of a strip's accumulators after a pass, if they can wrap.
    #[inline]
    pub(super) unsafe fn carry(&self, pass: &Pass, cols: &Range<usize>) {
        if !self.plan.keeps_carries || pass.is_last {
            return;
        }
        let (sums, carries) = (self.partial_sums(cols.start).cast::<i32>(), self.carries(cols.start));
        let width = self.plan.family.geometry.whole_vectors(cols.len());
        for row in 0..self.rows.len() {
            for col in 0..cols.len() {
                // SAFETY: both have the task's rows and the strip's columns, and the first pass reads no carry.
                unsafe {
                    let carry = carries.add(row * self.cols.len() + col);
                    *carry =
                        wide::unwrapped(if pass.is_first { 0 } else { *carry }, *sums.add(row * width + col));
                }
            }
        }
    }

    /// Adds the column sums of some panels to the task's own.
    #[inline]
    pub(super) unsafe fn add_column_sums(&self, pass: &Pass, panels: &Panels<'_>, cols: &Range<usize>) {
        let Some(from) = panels.column_sums(cols.start).filter(|_| self.plan.sums_columns) else { return };
        let to = self.column_sums(cols.start);
        for i in 0..self.plan.family.geometry.whole_vectors(cols.len()) {
            // SAFETY: both have whole vectors of the columns, and the first pass reads none of the task's.
            unsafe {
                let before = if pass.is_first { 0 } else { to.add(i).read() };
                to.add(i).write(from.add(i).read_unaligned().wrapping_add(before));
            }
        }
    }

    #[inline]
    pub(super) fn column_sums(&self, col: usize) -> *mut i32 {
        self.at(self.plan.scratch.column_sums + (col - self.cols.start) * WORD).cast()
    }

    #[inline]
    fn carries(&self, col: usize) -> *mut i64 {
        self.at(self.plan.scratch.carries + (col - self.cols.start) * size_of::<i64>()).cast()
    }
}
