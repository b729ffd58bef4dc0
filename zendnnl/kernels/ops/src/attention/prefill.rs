//! Flash attention for many query rows. The rows are the lanes, so no step of the softmax crosses lanes.
//!
//! Everything is therefore transposed: the scores are K·Qᵀ and the outputs are Vᵀ·weights, each computed by the f32
//! micro-kernels. A unit is some *panels* of NR query rows, which take turns with each block of keys.

use std::ops::Range;

use zendnnl_base::Result;
use zendnnl_base::attention::Checked;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_gemm::block::BlockGemm;
use zendnnl_simd::io::NonFinite;
use zendnnl_simd::{Floats, Interleaved, MAX_LANES, Several, Simd, for_accuracy, math, several};
use zendnnl_util::parallel::{self, Operator, Work};
use zendnnl_util::partition::{Partition, chunks};
use zendnnl_util::scratch::{Region, Scratch, ScratchLayout};
use zendnnl_util::{Block, KernelInfo, Machine, Rows, Span, convert, map_rows};

use super::fallback::Fallback;
use super::non_finite::{poison_marked_keys, zero_and_mark};
use super::{Group, NO_SCORE, average, masked};

/// The keys in a block: whole tiles, and whole vectors. It decides the order of the additions.
const BLOCK_KEYS: usize = 96;
/// Panels of no more rows than this leave room in L1 for the scores of twice as many keys.
const NARROW_PANEL: usize = 16;
/// The scores whose exponentials are interleaved, and added to each other first.
const INTERLEAVE: usize = 4;
/// The most rows in a unit. More would save little more of the converting of keys and values.
const MAX_UNIT_ROWS: usize = 512;
/// Units get fewer rows until each thread has this many of them.
const UNITS_PER_THREAD: usize = 3;
/// What a panel keeps for each row beside its query and its sums: the maximum, the total and the rescale factor.
const STATISTICS: usize = 3;

/// # Safety
/// The inputs are readable, and the output is writable and in no other use.
pub unsafe fn run(machine: &Machine, problem: &Checked) -> Result<KernelInfo> {
    let (gemm, groups, rows) = (BlockGemm::new(machine), Group::count(problem), Group::rows(problem));
    let (nr, key_len, value_len) = (gemm.nr(), problem.key.cols(), problem.value.cols());
    let max_rows = (machine.cpu.l2 / 2 / size_of::<f32>() / (key_len + value_len)).min(MAX_UNIT_ROWS);
    let wanted = match machine.executor.threads() {
        1 => 1,
        threads => (UNITS_PER_THREAD * threads).div_ceil(groups),
    };
    let unit_rows =
        Partition::into_parts(rows, nr, Partition::at_most(rows, nr, max_rows).count().max(wanted));
    let block_keys = if nr <= NARROW_PANEL { 2 * BLOCK_KEYS } else { BLOCK_KEYS };

    let mut scratch = ScratchLayout::default();
    let op = Prefill {
        problem,
        gemm,
        block_keys,
        unit_rows,
        panels: scratch.reserve(
            unit_rows.longest().next_multiple_of(nr).saturating_mul(key_len + value_len + STATISTICS),
        ),
        keys: scratch.reserve(block_keys.saturating_mul(odd_stride(key_len))),
        values: scratch.reserve(value_len.saturating_mul(odd_stride(block_keys))),
        scores: scratch.reserve(block_keys * nr),
        staging: scratch.reserve(nr.saturating_mul(odd_stride(key_len.max(value_len).max(block_keys)))),
        marks: scratch.reserve(block_keys),
        fallback: Fallback::new(machine, problem, &mut scratch),
    };
    let multiply_adds =
        (groups * rows) as f64 * Group::visible(problem, rows / 2) as f64 * (key_len + value_len) as f64;
    let work = Work {
        name: "attention:prefill",
        units: groups * unit_rows.count(),
        cycles: multiply_adds / 16.0,
        scratch: &scratch,
    };
    // SAFETY: the operator touches only the problem's tensors.
    unsafe { parallel::run(machine, &op, work) }
}

/// A stride for rows of this length. An odd number of cache lines spreads them over the sets of the cache.
fn odd_stride(len: usize) -> usize {
    len.next_multiple_of(MAX_LANES) | MAX_LANES
}

/// The regions are described in [`Unit`].
struct Prefill<'a> {
    problem: &'a Checked,
    gemm: BlockGemm,
    block_keys: usize,
    /// The rows of a group's units.
    unit_rows: Partition,
    panels: Region<f32>,
    keys: Region<f32>,
    values: Region<f32>,
    scores: Region<f32>,
    staging: Region<f32>,
    marks: Region<f32>,
    fallback: Fallback<'a>,
}

impl Operator for Prefill<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, units: Range<usize>, scratch: Scratch) {
        let parts = self.unit_rows.count();
        for unit in units {
            let unit = Unit {
                simd,
                op: self,
                problem: self.problem,
                group: Group::new(self.problem, unit / parts),
                // Under a causal mask the last rows take longest, so they go first.
                rows: self.unit_rows.part(parts - 1 - unit % parts),
                panels: scratch.get(self.panels),
                keys: Rows::new(scratch.get(self.keys), odd_stride(self.problem.key.cols())),
                values: Rows::new(scratch.get(self.values), odd_stride(self.block_keys)),
                scores: scratch.get(self.scores),
                staging: scratch.get(self.staging),
                marks: scratch.get(self.marks),
                scratch,
            };
            // SAFETY: the unit's rows of the output and the scratch memory are this thread's own.
            unsafe { unit.run() };
        }
    }
}

/// # Safety
/// For every unsafe method: the conditions of [`Operator::run`] hold, any panel is one of the unit's, and any scores are
/// that panel's for the current block of keys.
struct Unit<'a, S> {
    simd: S,
    op: &'a Prefill<'a>,
    problem: &'a Checked,
    group: Group<'a>,
    rows: Range<usize>,
    /// The state of each [`Panel`].
    panels: Span<f32>,
    /// A block of keys, as f32.
    keys: Rows,
    /// Their values, transposed.
    values: Rows,
    /// Those of one panel, with a row for each key. They then become the weights.
    scores: Span<f32>,
    /// For a panel's rows on their way to being transposed, or back, and for the sums over one block.
    staging: Span<f32>,
    /// For each key of a block, NaN if its value is not finite.
    marks: Span<f32>,
    scratch: Scratch,
}

/// Up to NR query rows, stored as columns.
struct Panel {
    rows: Range<usize>,
    /// Multiplied by the scale already.
    queries: Block,
    /// The weighted sums of the values so far.
    sums: Block,
    /// The maximum score so far.
    max: Span<f32>,
    /// The sum of the weights so far.
    total: Span<f32>,
    /// What the earlier sums are multiplied by when the maximum grows. After the division, it is NaN for a result that
    /// is not finite.
    rescale: Span<f32>,
}

impl<S: Simd> Unit<'_, S> {
    #[inline(always)]
    unsafe fn run(&self) {
        let (end, mut filters_values) = (Group::visible(self.problem, self.rows.end - 1), false);
        // SAFETY: each step reads only what the one before it wrote.
        unsafe {
            loop {
                self.accumulate(end, filters_values);
                let mut is_finite = true;
                for panel in self.panels() {
                    is_finite &= self.divide(&panel);
                }
                if is_finite || filters_values || !Group::may_hide(self.problem, self.rows.start, end) {
                    break;
                }
                filters_values = true;
            }
            for panel in self.panels() {
                self.finish(&panel);
            }
        }
    }

    /// Sums the weighted values of the keys below `end`. If it `filters_values`, one that is not finite becomes zero and its
    /// key's scores become NaN. The masks then drop that NaN for the rows that do not see the key.
    #[inline(always)]
    unsafe fn accumulate(&self, end: usize, filters_values: bool) {
        let (simd, problem, &Prefill { gemm, block_keys, .. }) = (self.simd, self.problem, self.op);
        // SAFETY: the regions hold a block of keys, and a panel's width is whole vectors up to NR.
        unsafe {
            for panel in self.panels() {
                self.begin(&panel);
            }
            for block in chunks(0..end, block_keys) {
                let [keys, values] = self.group.keys_and_values(&block);
                convert::load::<S>(&keys, self.keys);
                convert::load::<S>(&values.transposed(), self.values);
                if filters_values {
                    let width = block.len().next_multiple_of(S::LANES);
                    zero_and_mark::<S>(Block { data: self.values, rows: values.cols, width }, self.marks);
                }
                let upcoming = self.group.keys_and_values(&(block.end..end.min(block.end + block_keys)));

                for panel in self.panels() {
                    let visible = block.start..Group::visible(problem, panel.rows.end - 1).min(block.end);
                    if visible.is_empty() {
                        continue;
                    }
                    // The last panel prefetches the next block.
                    let [next_keys, next_values] =
                        upcoming.map(|next| (panel.rows.end == self.rows.end).then_some(next));
                    let scores = Block::dense(self.scores, visible.len(), panel.sums.width);
                    gemm.multiply(
                        &self.keys.matrix(visible.len(), keys.cols),
                        panel.queries.data,
                        scores,
                        next_keys,
                    );
                    if filters_values {
                        poison_marked_keys(scores, self.marks);
                    }
                    if let Some(mask) = &problem.mask {
                        self.apply_mask(mask, &panel.rows, &visible, scores);
                    }
                    self.apply_causal_mask(&panel.rows, &visible, scores);
                    self.online_softmax(&panel, scores);

                    // Each block is summed by itself, as one chain over a long sequence would lose precision.
                    let more = Block::dense(self.staging, panel.sums.rows, panel.sums.width);
                    gemm.multiply(
                        &self.values.matrix(values.cols, visible.len()),
                        scores.data,
                        more,
                        next_values,
                    );
                    for col in (0..more.width).step_by(S::LANES) {
                        let rescale = panel.rescale.load(simd, col);
                        for row in 0..more.rows {
                            let sum = panel
                                .sums
                                .data
                                .load(simd, row, col)
                                .mul_add(rescale, more.data.load(simd, row, col));
                            panel.sums.data.store(simd, row, col, sum);
                        }
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn panels(&self) -> impl Iterator<Item = Panel> {
        let (key_len, value_len) = (self.problem.key.cols(), self.problem.value.cols());
        chunks(self.rows.clone(), self.op.gemm.nr()).map(move |rows| {
            let width = rows.len().next_multiple_of(S::LANES);
            let state = Rows::new(
                self.panels.skip((rows.start - self.rows.start) * (key_len + value_len + STATISTICS)),
                width,
            );
            let [max, total, rescale] = [0, 1, 2].map(|row| state.row(row).part(0, width));
            let queries = Block::dense(state.row(STATISTICS), key_len, width);
            Panel {
                rows,
                queries,
                sums: Block::dense(state.row(STATISTICS + key_len), value_len, width),
                max,
                total,
                rescale,
            }
        })
    }

    #[inline(always)]
    unsafe fn begin(&self, Panel { rows, queries, sums, max, total, .. }: &Panel) {
        let (simd, staged) = (self.simd, Rows::new(self.staging, odd_stride(queries.rows)));
        // SAFETY: the staging buffer holds a panel's queries, and the panel's state has its width.
        unsafe {
            self.group.load::<S>(&self.problem.query, rows, &(0..queries.rows), staged);
            convert::load::<S>(&staged.matrix(rows.len(), queries.rows).transposed(), queries.data);
            map_rows!(simd: S, *queries, [x = queries.data] => x * simd.splat(self.problem.scale));
            sums.data.data.zero(sums.rows * sums.width);
            total.zero(sums.width);
            for col in (0..sums.width).step_by(S::LANES) {
                max.store(simd, col, simd.splat(NO_SCORE));
            }
        }
    }

    #[inline(always)]
    unsafe fn apply_mask(&self, mask: &RawTensor, rows: &Range<usize>, keys: &Range<usize>, scores: Block) {
        let (simd, staged) = (self.simd, Rows::new(self.staging, odd_stride(self.op.block_keys)));
        // SAFETY: the staging buffer holds a panel's rows of the mask over a block, padded to whole vectors.
        unsafe {
            let is_same_for_all_rows =
                mask.strides[2] == 0 && (mask.strides[1] == 0 || self.problem.group == 1);
            if is_same_for_all_rows {
                self.group.load::<S>(mask, &(0..1), keys, staged);
                for key in 0..keys.len() {
                    let (of_key, value) = (
                        Block::dense(scores.data.row(key), 1, scores.width),
                        simd.splat(staged.data.read(key)),
                    );
                    map_rows!(simd: S, of_key, [score = of_key.data] => masked(simd, mask, score, value));
                }
                return;
            }
            self.group.load::<S>(mask, rows, keys, staged);
            for lanes in chunks(0..rows.len(), S::LANES) {
                for keys in chunks(0..keys.len(), S::LANES) {
                    let square = convert::load_transposed(
                        simd,
                        staged.skip(lanes.start, keys.start),
                        lanes.len(),
                        S::LANES,
                    );
                    for (key, &values) in keys.zip(&square) {
                        scores.data.store(
                            simd,
                            key,
                            lanes.start,
                            masked(simd, mask, scores.data.load(simd, key, lanes.start), values),
                        );
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn apply_causal_mask(&self, rows: &Range<usize>, keys: &Range<usize>, scores: Block) {
        let (simd, visible_to) =
            (self.simd, |row| Group::visible(self.problem, row).clamp(keys.start, keys.end) - keys.start);
        for lanes in chunks(rows.clone(), S::LANES).take_while(|lanes| visible_to(lanes.start) < keys.len()) {
            let (mut visible, col) = ([0.0; MAX_LANES], lanes.start - rows.start);
            for (visible, row) in visible.iter_mut().zip(lanes.clone()) {
                *visible = visible_to(row) as f32;
            }
            for key in visible_to(lanes.start)..keys.len() {
                let is_visible = simd.splat(key as f32).less_than(simd.load_slice(&visible));
                // SAFETY: the scores have a row for this key, and a vector for these rows.
                unsafe {
                    let score = Floats::select(
                        is_visible,
                        scores.data.load(simd, key, col),
                        simd.splat(f32::NEG_INFINITY),
                    );
                    scores.data.store(simd, key, col, score);
                }
            }
        }
    }

    /// Turns scores into weights relative to the new maximum, and finds the factor for the earlier sums.
    #[inline(always)]
    unsafe fn online_softmax(&self, panel: &Panel, Block { data: scores, rows: keys, width }: Block) {
        let (simd, whole) = (self.simd, keys / INTERLEAVE * INTERLEAVE);
        // SAFETY: the scores and the panel's statistics have the same width, in whole vectors.
        for_accuracy!(accuracy = self.problem.accuracy => for col in (0..width).step_by(S::LANES) { unsafe {
            let old_max = panel.max.load(simd, col);
            let mut maxima = Several([old_max; INTERLEAVE]);
            for first in (0..whole).step_by(INTERLEAVE) {
                maxima = several!(i < INTERLEAVE => scores.load(simd, first + i, col)).max(maxima);
            }
            let [mut a, b, c, d] = maxima.0;
            for key in whole..keys {
                a = scores.load(simd, key, col).max(a);
            }
            let (max, mut sum) = (a.max(b).max(c.max(d)), simd.splat(0.0));
            for first in (0..whole).step_by(INTERLEAVE) {
                let shifted = several!(i < INTERLEAVE => scores.load(simd, first + i, col) - max);
                let weights @ [a, b, c, d] = math::exp_of_non_positive(Interleaved(simd), accuracy, shifted, 0).0;
                for i in 0..INTERLEAVE {
                    scores.store(simd, first + i, col, weights[i]);
                }
                sum = sum + ((a + b) + (c + d));
            }
            for key in whole..keys {
                let weight = math::exp_of_non_positive(simd, accuracy, scores.load(simd, key, col) - max, 0);
                scores.store(simd, key, col, weight);
                sum = sum + weight;
            }

            let rescale = math::exp_of_non_positive(simd, accuracy, old_max - max, 0);
            panel.max.store(simd, col, max);
            panel.total.store(simd, col, panel.total.load(simd, col).mul_add(rescale, sum));
            panel.rescale.store(simd, col, rescale);
        }});
    }

    /// Turns the sums into results, and returns whether all are finite.
    #[inline(always)]
    unsafe fn divide(&self, Panel { sums, total, rescale, .. }: &Panel) -> bool {
        let (simd, mut in_panel) = (self.simd, NonFinite::new(self.simd));
        for col in (0..sums.width).step_by(S::LANES) {
            // SAFETY: the sums and the statistics all have the panel's width, in whole vectors.
            unsafe {
                let (total, mut non_finite) = (total.load(simd, col), NonFinite::new(simd));
                for row in 0..sums.rows {
                    sums.data.store(
                        simd,
                        row,
                        col,
                        non_finite.note(average(simd, sums.data.load(simd, row, col), total)),
                    );
                }
                rescale.store(simd, col, in_panel.note(non_finite.lanes()));
            }
        }
        !in_panel.any()
    }

    #[inline(always)]
    unsafe fn finish(&self, Panel { rows, sums, total, rescale, .. }: &Panel) {
        let staged = Rows::new(self.staging, odd_stride(sums.rows));
        // SAFETY: the staging buffer holds a panel's results, and these rows of the output are the unit's.
        unsafe {
            convert::load::<S>(&sums.data.matrix(sums.rows, rows.len()).transposed(), staged);
            for (lane, row) in rows.clone().enumerate() {
                if rescale.read(lane).is_nan() || total.read(lane) == 0.0 {
                    self.op.fallback.attend(&self.group, row, staged.row(lane), self.scratch);
                }
            }
            self.group.store::<S>(staged, rows);
        }
    }
}
