//! Attention for many rows, which are the lanes, so that no step of the softmax crosses them.
//!
//! Everything is therefore transposed: the scores are K·Qᵀ and the outputs Vᵀ·weights, each by the tiles of
//! a matrix product. A unit is some panels of rows. They take turns with each block of keys.

use std::ops::Range;

use zendnnl_base::Result;
use zendnnl_base::attention::Checked;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_simd::{Floats, Interleaved, Level, MAX_LANES, Several, Simd, math, several};

use super::screen::{screen, spoil_marked_keys};
use super::{Group, NO_SCORE, average, fallback, masked};
use crate::elements::NonFinite;
use crate::eltwise::{Block, map_rows};
use crate::gemm::block;
use crate::operator::{self, Operator, Work};
use crate::rows::{self, Rows};
use crate::split::{Split, chunks};
use crate::{Machine, Ran};

/// The keys in a block for wide panels: whole tiles, and whole vectors. It fixes the order of the sums.
const KEYS: usize = 96;
/// Panels of no more rows leave room in the first-level cache for the scores of twice as many keys.
const NARROW_PANEL: usize = 16;
/// The scores whose exponentials are interleaved, and added up first.
const TOGETHER: usize = 4;
/// The most rows in a unit. More would save little more of the copying of keys and values.
const MAX_ROWS: usize = 512;
/// Units get fewer rows until each thread has this many of them.
const UNITS_PER_THREAD: usize = 3;

/// # Safety
/// The output is writable and in no other use.
pub unsafe fn run(machine: &Machine, problem: &Checked) -> Result<Ran> {
    let (panel, groups, rows) =
        (block::panel_cols(machine.level), Group::count(problem), Group::rows(problem));
    let (size, value_size) = (problem.key.cols(), problem.value.cols());
    let max_rows = (machine.core.l2 / 2 / size_of::<f32>() / (size + value_size)).min(MAX_ROWS);
    let wanted = match machine.executor.threads() {
        1 => 1,
        threads => (UNITS_PER_THREAD * threads).div_ceil(groups),
    };
    let parts = Split::into_parts(rows, panel, Split::at_most(rows, panel, max_rows).count().max(wanted));

    let keys = if panel <= NARROW_PANEL { 2 * KEYS } else { KEYS };
    let job = Job { problem, level: machine.level, panel, keys, parts };
    let products =
        (groups * rows) as f64 * Group::visible(problem, rows / 2) as f64 * (size + value_size) as f64;
    let scratch = job.sections().into_iter().fold(0, usize::saturating_add);
    let work =
        Work { name: "attention:prefill", units: groups * parts.count(), cycles: products / 16.0, scratch };
    // SAFETY: the caller vouches for the output.
    unsafe { operator::run(machine, &job, work) }
}

/// The stride of rows of this length: an odd number of cache lines spreads them over the cache's sets.
fn spread(len: usize) -> usize {
    len.next_multiple_of(MAX_LANES) | MAX_LANES
}

#[derive(Clone, Copy)]
struct Job<'a> {
    problem: &'a Checked,
    level: Level,
    /// The rows in a panel.
    panel: usize,
    /// The keys in a block.
    keys: usize,
    /// The rows of a group's units.
    parts: Split,
}

impl Job<'_> {
    /// The floats in each section of scratch memory, in the order of a [`Unit`]'s.
    fn sections(&self) -> [usize; 7] {
        let (size, value_size) = (self.problem.key.cols(), self.problem.value.cols());
        [
            (
                self.parts.longest().next_multiple_of(self.panel),
                (size + value_size + 3).next_multiple_of(MAX_LANES),
            ),
            (self.keys, spread(size)),
            (value_size, spread(self.keys)),
            (self.keys, self.panel),
            (self.panel, spread(size.max(value_size).max(self.keys))),
            (1, self.keys),
            (1, fallback::scratch_len(self.problem)),
        ]
        .map(|(rows, stride)| rows.saturating_mul(stride))
    }
}

impl Operator for Job<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, units: Range<usize>, mut scratch: *mut f32) {
        let [panels, keys, values, scores, staging, marks, fallback] = self.sections().map(|len| {
            scratch = scratch.wrapping_add(len);
            scratch.wrapping_sub(len)
        });
        for unit in units {
            // Under a causal mask the last rows take longest, so they go first.
            let (group, part) =
                (unit / self.parts.count(), self.parts.count() - 1 - unit % self.parts.count());
            let unit = Unit {
                simd,
                job: self,
                group: Group::new(self.problem, group),
                rows: self.parts.part(part),
                panels,
                keys: Rows { start: keys, stride: spread(self.problem.key.cols()) },
                values: Rows { start: values, stride: spread(self.keys) },
                scores,
                staging,
                marks,
                fallback,
            };
            // SAFETY: as for `Operator::run`.
            unsafe { unit.run() };
        }
    }
}

/// The methods are as unsafe as [`Operator::run`].
struct Unit<'a, S> {
    simd: S,
    job: &'a Job<'a>,
    group: Group<'a>,
    rows: Range<usize>,
    panels: *mut f32,
    /// A block of keys.
    keys: Rows,
    /// Their values, transposed.
    values: Rows,
    scores: *mut f32,
    /// For a panel's rows on their way to being transposed, or back, and for a block's sums.
    staging: *mut f32,
    /// For each key of a [screened](screen()) block, NaN if its value is not finite.
    marks: *mut f32,
    /// The scratch memory of [`fallback::attend`].
    fallback: *mut f32,
}

/// Some rows, as columns.
struct Panel {
    rows: Range<usize>,
    queries: Block,
    sums: Block,
    greatest: *mut f32,
    total: *mut f32,
    /// What the earlier sums are multiplied by. After the division, it is NaN for a result that is not finite.
    shrink: *mut f32,
}

impl<S: Simd> Unit<'_, S> {
    #[inline(always)]
    unsafe fn run(&self) {
        let end = Group::visible(self.job.problem, self.rows.end - 1);
        let mut screens = false;
        // SAFETY: as for `Operator::run`. Each step reads only what the one before it wrote.
        unsafe {
            loop {
                self.accumulate(end, screens);
                let mut is_finite = true;
                for panel in self.panels() {
                    is_finite &= self.divide(&panel);
                }
                if is_finite || screens || !Group::may_hide(self.job.problem, self.rows.start, end) {
                    break;
                }
                screens = true;
            }
            for panel in self.panels() {
                self.finish(&panel);
            }
        }
    }

    /// Sums the weighted values of the keys below `end`. If it `screens` them, a value that is not finite
    /// becomes zero, and its key's scores become NaN, which the masks drop for the rows that do not see it.
    #[inline(always)]
    unsafe fn accumulate(&self, end: usize, screens: bool) {
        let (simd, Job { problem, level, .. }) = (self.simd, *self.job);
        // SAFETY: as for `Operator::run`.
        unsafe {
            for panel in self.panels() {
                self.begin(&panel);
            }
            for block in chunks(0..end, self.job.keys) {
                let [keys, values] = self.group.keys_and_values(&block);
                rows::load::<S>(&keys, self.keys);
                rows::load::<S>(&values.transposed(), self.values);
                if screens {
                    let width = block.len().next_multiple_of(S::LANES);
                    screen::<S>(Block { to: self.values, rows: values.cols, width }, self.marks);
                }
                let upcoming = self.group.keys_and_values(&(block.end..end.min(block.end + self.job.keys)));

                for panel in self.panels() {
                    let seen = block.start..Group::visible(problem, panel.rows.end - 1).min(block.end);
                    if seen.is_empty() {
                        continue;
                    }
                    let [next_keys, next_values] =
                        upcoming.map(|next| (panel.rows.end == self.rows.end).then_some(next));
                    let scores = Block::dense(self.scores, seen.len(), panel.sums.width);
                    let (keys, values) = (
                        self.keys.matrix(seen.len(), keys.cols),
                        self.values.matrix(values.cols, seen.len()),
                    );
                    block::multiply(level, &keys, panel.queries.to.start, scores, next_keys);
                    if screens {
                        spoil_marked_keys(scores, self.marks);
                    }
                    if let Some(mask) = &problem.mask {
                        self.apply_mask(mask, &panel.rows, &seen, scores);
                    }
                    self.hide_later_keys(&panel.rows, &seen, scores);
                    self.weigh(&panel, scores);

                    // Each block is summed by itself, as one chain over a long sequence would drift.
                    let more = Block::dense(self.staging, panel.sums.rows, panel.sums.width);
                    block::multiply(level, &values, self.scores, more, next_values);
                    for col in (0..more.width).step_by(S::LANES) {
                        let shrink = simd.load(panel.shrink.add(col));
                        for row in 0..more.rows {
                            let sum = panel.sums.to.at(row, col);
                            simd.store(sum, simd.load(sum).mul_add(shrink, simd.load(more.to.at(row, col))));
                        }
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn panels(&self) -> impl Iterator<Item = Panel> {
        let (size, value_size) = (self.job.problem.key.cols(), self.job.problem.value.cols());
        chunks(self.rows.clone(), self.job.panel).map(move |rows| {
            let (first, width) = (
                (rows.start - self.rows.start) * (size + value_size + 3),
                rows.len().next_multiple_of(S::LANES),
            );
            let line = |index: usize| self.panels.wrapping_add(first + index * width);
            let (queries, sums) =
                (Block::dense(line(3), size, width), Block::dense(line(3 + size), value_size, width));
            Panel { rows, queries, sums, greatest: line(0), total: line(1), shrink: line(2) }
        })
    }

    #[inline(always)]
    unsafe fn begin(&self, Panel { rows, queries, sums, greatest, total, .. }: &Panel) {
        let (simd, problem) = (self.simd, self.job.problem);
        let staged = Rows { start: self.staging, stride: spread(queries.rows) };
        // SAFETY: as for `Operator::run`.
        unsafe {
            self.group.load::<S>(&problem.query, rows, &(0..queries.rows), staged);
            rows::load::<S>(&staged.matrix(rows.len(), queries.rows).transposed(), queries.to);
            map_rows!(simd: S, *queries, [x = queries.to] => x * simd.splat(problem.scale));
            sums.to.start.write_bytes(0, sums.rows * sums.width);
            total.write_bytes(0, sums.width);
            for col in (0..sums.width).step_by(S::LANES) {
                simd.store(greatest.add(col), simd.splat(NO_SCORE));
            }
        }
    }

    #[inline(always)]
    unsafe fn apply_mask(&self, mask: &RawTensor, rows: &Range<usize>, keys: &Range<usize>, scores: Block) {
        let (simd, staged) = (self.simd, Rows { start: self.staging, stride: spread(self.job.keys) });
        // SAFETY: as for `Operator::run`.
        unsafe {
            if mask.strides[2] == 0 && (mask.strides[1] == 0 || self.job.problem.group == 1) {
                self.group.load::<S>(mask, &(0..1), keys, staged);
                for key in 0..keys.len() {
                    let (line, value) =
                        (Block::dense(scores.to.at(key, 0), 1, scores.width), simd.splat(*staged.at(0, key)));
                    map_rows!(simd: S, line, [score = line.to] => masked(simd, mask, score, value));
                }
                return;
            }
            self.group.load::<S>(mask, rows, keys, staged);
            for lanes in chunks(0..rows.len(), S::LANES) {
                for keys in chunks(0..keys.len(), S::LANES) {
                    let (corner, stride) =
                        (staged.at(lanes.start, keys.start).cast(), staged.stride * size_of::<f32>());
                    let square = rows::load_transposed(simd, corner, stride, lanes.len(), S::LANES);
                    for i in 0..keys.len() {
                        let place = scores.to.at(keys.start + i, lanes.start);
                        simd.store(place, masked(simd, mask, simd.load(place), square[i]));
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn hide_later_keys(&self, rows: &Range<usize>, keys: &Range<usize>, scores: Block) {
        let (simd, seen_by) =
            (self.simd, |row| Group::visible(self.job.problem, row).clamp(keys.start, keys.end) - keys.start);
        for lanes in chunks(rows.clone(), S::LANES).take_while(|lanes| seen_by(lanes.start) < keys.len()) {
            let mut seen = [0.0; MAX_LANES];
            for (seen, row) in seen.iter_mut().zip(lanes.clone()) {
                *seen = seen_by(row) as f32;
            }
            for key in seen_by(lanes.start)..keys.len() {
                let (place, is_seen) = (
                    scores.to.at(key, lanes.start - rows.start),
                    simd.splat(key as f32).less_than(simd.load_slice(&seen)),
                );
                // SAFETY: as for `Operator::run`.
                unsafe {
                    simd.store(
                        place,
                        Floats::select(is_seen, simd.load(place), simd.splat(f32::NEG_INFINITY)),
                    )
                };
            }
        }
    }

    /// Turns scores into weights beside the greatest score so far, and finds how far the earlier sums must shrink.
    #[inline(always)]
    unsafe fn weigh(&self, panel: &Panel, scores: Block) {
        let simd = self.simd;
        // SAFETY: as for `Operator::run`.
        for_accuracy!(accuracy = self.job.problem.accuracy => for col in (0..scores.width).step_by(S::LANES) { unsafe {
            let before = simd.load(panel.greatest.add(col));
            let (mut most, whole) = (Several([before; TOGETHER]), scores.rows / TOGETHER * TOGETHER);
            for first in (0..whole).step_by(TOGETHER) {
                most = several!(i < TOGETHER => simd.load(scores.to.at(first + i, col))).max(most);
            }
            let [mut a, b, c, d] = most.0;
            for key in whole..scores.rows {
                a = simd.load(scores.to.at(key, col)).max(a);
            }
            let (greatest, mut sum) = (a.max(b).max(c.max(d)), simd.splat(0.0));
            for first in (0..whole).step_by(TOGETHER) {
                let gaps = several!(i < TOGETHER => simd.load(scores.to.at(first + i, col)) - greatest);
                let weights @ [a, b, c, d] = math::exp_of_non_positive(Interleaved(simd), accuracy, gaps, 0).0;
                for i in 0..TOGETHER {
                    simd.store(scores.to.at(first + i, col), weights[i]);
                }
                sum = sum + ((a + b) + (c + d));
            }
            for key in whole..scores.rows {
                let weight = math::exp_of_non_positive(simd, accuracy, simd.load(scores.to.at(key, col)) - greatest, 0);
                simd.store(scores.to.at(key, col), weight);
                sum = sum + weight;
            }

            let shrink = math::exp_of_non_positive(simd, accuracy, before - greatest, 0);
            simd.store(panel.greatest.add(col), greatest);
            simd.store(panel.total.add(col), simd.load(panel.total.add(col)).mul_add(shrink, sum));
            simd.store(panel.shrink.add(col), shrink);
        }});
    }

    /// Turns the sums into results, and returns whether all are finite.
    #[inline(always)]
    unsafe fn divide(&self, Panel { sums, total, shrink, .. }: &Panel) -> bool {
        let (simd, mut in_panel) = (self.simd, NonFinite::new(self.simd));
        for col in (0..sums.width).step_by(S::LANES) {
            // SAFETY: the sums, the totals and the factors all have the panel's width, in whole vectors.
            unsafe {
                let (total, mut non_finite) = (simd.load(total.add(col)), NonFinite::new(simd));
                for row in 0..sums.rows {
                    let sum = sums.to.at(row, col);
                    simd.store(sum, non_finite.note(average(simd, simd.load(sum), total)));
                }
                simd.store(shrink.add(col), in_panel.note(non_finite.lanes()));
            }
        }
        !in_panel.any()
    }

    #[inline(always)]
    unsafe fn finish(&self, Panel { rows, sums, total, shrink, .. }: &Panel) {
        let (simd, staged) = (self.simd, Rows { start: self.staging, stride: spread(sums.rows) });
        // SAFETY: as for `Operator::run`.
        unsafe {
            rows::load::<S>(&sums.to.matrix(sums.rows, rows.len()).transposed(), staged);
            for (lane, row) in rows.clone().enumerate() {
                if shrink.add(lane).read().is_nan() || total.add(lane).read() == 0.0 {
                    fallback::attend::<S>(&self.group, row, staged.at(lane, 0), self.fallback);
                }
            }
            self.group.store(simd, staged, rows);
        }
    }
}
