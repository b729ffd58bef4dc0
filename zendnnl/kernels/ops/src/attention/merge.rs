//! Turning the partial results of some rows into the output. Segments are added up in their order.

use std::ops::Range;

use zendnnl_base::Accuracy;
use zendnnl_base::attention::Checked;
use zendnnl_simd::io::{self, NonFinite};
use zendnnl_simd::{Floats, MAX_LANES, Simd, math, with_target};
use zendnnl_util::partition::chunks;
use zendnnl_util::scratch::{Scratch, ScratchLayout};
use zendnnl_util::{Block, Machine, Rows, Span, map_rows};

use super::fallback::Fallback;
use super::{Group, NO_SCORE};

/// What some rows have gathered over one segment of the keys.
#[derive(Clone, Copy)]
pub struct Partial {
    /// The maximum score of each.
    pub max: Span<f32>,
    /// The sum of its weights, which are relative to that.
    pub total: Span<f32>,
    /// The weighted sum of its values, in whole vectors.
    pub sums: Rows,
    /// The f32 from here to the same rows of the next segment.
    stride: usize,
}

impl Partial {
    /// The f32 that so many rows take.
    #[inline]
    pub fn len(problem: &Checked<'_>, rows: usize) -> usize {
        rows.saturating_mul(problem.value.size.next_multiple_of(MAX_LANES))
            .saturating_add(2 * rows.next_multiple_of(MAX_LANES))
    }

    #[inline]
    pub fn at(memory: Span<f32>, problem: &Checked<'_>, rows: usize) -> Self {
        let padded = rows.next_multiple_of(MAX_LANES);
        let sums = Rows::new(memory.skip(2 * padded), problem.value.size.next_multiple_of(MAX_LANES));
        Self { max: memory, total: memory.skip(padded), sums, stride: Self::len(problem, rows) }
    }

    #[inline]
    pub fn skip(self, rows: usize) -> Self {
        Self { max: self.max.skip(rows), total: self.total.skip(rows), sums: self.sums.skip(rows, 0), ..self }
    }

    #[inline]
    fn of_segment(self, segment: usize) -> Self {
        let offset = segment * self.stride;
        Self {
            max: self.max.skip(offset),
            total: self.total.skip(offset),
            sums: self.sums.skip(0, offset),
            ..self
        }
    }
}

pub struct Merger<'a> {
    fallback: Fallback<'a>,
}

impl<'a> Merger<'a> {
    /// Adds its regions to a layout.
    pub fn new(machine: &'a Machine, problem: &Checked<'_>, scratch: &mut ScratchLayout) -> Self {
        Self { fallback: Fallback::new(machine, problem, scratch) }
    }

    /// Stores the outputs of some rows. Their partial results are overwritten on the way.
    ///
    /// # Safety
    /// The CPU has the features of `S`, and each segment has written those results, from a whole vector of rows on. They,
    /// the rows' outputs and the scratch memory are this thread's own.
    #[inline(never)]
    pub unsafe fn run<S: Simd>(
        &self,
        group: &Group<'_>,
        rows: Range<usize>,
        partial: Partial,
        segments: usize,
        scratch: Scratch,
    ) {
        let problem = group.problem;
        // SAFETY: each step takes one vector of those rows.
        unsafe {
            with_target!(|simd: S| for lanes in chunks(rows.clone(), S::LANES) {
                let partial = partial.skip(lanes.start - rows.start);
                let sums = Block {
                    data: partial.sums,
                    rows: lanes.len(),
                    width: problem.value.size.next_multiple_of(S::LANES),
                };
                let [max, total] = if segments > 1 || problem.sinks.is_some() {
                    add_up(simd, group, &lanes, (partial, segments), sums)
                } else {
                    [
                        partial.max.load_first(simd, 0, lanes.len()),
                        partial.total.load_first(simd, 0, lanes.len()),
                    ]
                };
                let (total, mut logarithms) = (io::pad(simd, total, lanes.len(), 1.0), [0.0; 2 * MAX_LANES]);
                if problem.log_sum_exp.is_some() {
                    simd.store_slice(&mut logarithms, max + math::log(simd, Accuracy::Precise, total));
                }
                if !divide(simd, sums, total) {
                    self.recompute(group, &lanes, sums, &mut logarithms, scratch);
                }
                if let Some(output) = &problem.log_sum_exp {
                    group.store::<S>(Rows::new(Span::of(&mut logarithms), 1), &lanes, output);
                }
            });
            group.store::<S>(partial.sums, &rows, &problem.output);
        }
    }

    /// Replaces the rows that are not finite.
    #[cold]
    #[inline(never)]
    unsafe fn recompute(
        &self,
        group: &Group<'_>,
        rows: &Range<usize>,
        results: Block,
        logarithms: &mut [f32],
        scratch: Scratch,
    ) {
        for ((index, row), logarithm) in rows.clone().enumerate().zip(logarithms) {
            let result = results.data.row(index);
            // SAFETY: the row has been written, and has room for a value.
            unsafe {
                if !result.slice(group.problem.value.size).iter().chain([&*logarithm]).all(|x| x.is_finite())
                {
                    *logarithm = self.fallback.attend(group, row, result, scratch);
                }
            }
        }
    }
}

/// Adds the later segments and the sinks to the first segment's sums, and returns the maxima and the totals.
#[inline(always)]
unsafe fn add_up<S: Simd>(
    simd: S,
    group: &Group<'_>,
    rows: &Range<usize>,
    (first, segments): (Partial, usize),
    sums: Block,
) -> [S::F32; 2] {
    let (problem, mut lanes) = (group.problem, [f32::NEG_INFINITY; MAX_LANES]);
    // SAFETY: every segment has these rows.
    unsafe {
        if let Some(sinks) = &problem.sinks {
            for (sink, row) in lanes.iter_mut().zip(rows.clone()) {
                *sink = group.of_head(sinks, row);
            }
        }
        let sinks = simd.load_slice(&lanes);
        let mut max = sinks.max(simd.splat(NO_SCORE));
        for segment in 0..segments {
            max = first.of_segment(segment).max.load_first(simd, 0, rows.len()).max(max);
        }
        let mut total = math::exp_of_non_positive(simd, problem.accuracy, sinks - max, 0);
        for segment in 0..segments {
            let partial = first.of_segment(segment);
            let gaps = partial.max.load_first(simd, 0, rows.len()) - max;
            let factors = math::exp_of_non_positive(simd, problem.accuracy, gaps, 0);
            total = partial.total.load_first(simd, 0, rows.len()).mul_add(factors, total);
            simd.store_slice(&mut lanes, factors);
            for (row, &factor) in lanes[..rows.len()].iter().enumerate() {
                let (block, factor) = (Block::dense(sums.data.row(row), 1, sums.width), simd.splat(factor));
                map_rows!(simd: S, block, [sum = block.data, more = partial.sums.skip(row, 0)] => {
                    if segment == 0 { sum * factor } else { more.mul_add(factor, sum) }
                });
            }
        }
        [max, total]
    }
}

/// Divides each row by its total, and returns whether all is finite. A total of zero gives NaN.
#[inline(always)]
unsafe fn divide<S: Simd>(simd: S, sums: Block, totals: S::F32) -> bool {
    let (mut non_finite, mut lanes) = (NonFinite::new(simd), [[0.0; MAX_LANES]; 2]);
    simd.store_slice(&mut lanes[0], simd.splat(0.0) - non_finite.note(totals));
    simd.store_slice(&mut lanes[1], non_finite.note(simd.splat(1.0) / totals));
    for row in 0..sums.rows {
        let (minus_total, reciprocal) = (simd.splat(lanes[0][row]), simd.splat(lanes[1][row]));
        let block = Block::dense(sums.data.row(row), 1, sums.width);
        // SAFETY: the row is one of the block's.
        unsafe {
            map_rows!(simd: S, block, [sum = block.data] => {
                // One step of Newton's method is faster than a division, and as exact.
                let estimate = sum * reciprocal;
                non_finite.note(estimate.mul_add(minus_total, sum).mul_add(reciprocal, estimate))
            });
        }
    }
    !non_finite.any()
}
