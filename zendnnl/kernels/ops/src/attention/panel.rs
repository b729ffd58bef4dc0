//! Up to NR query rows of a prefill, stored as columns, and the steps that turn their scores into weights.

use std::ops::Range;

use zendnnl_base::attention::Checked;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_simd::io::{self, NonFinite};
use zendnnl_simd::{
    Floats, Interleaved, Ints, MAX_LANES, Several, Simd, for_accuracy, math, several, with_target,
};
use zendnnl_util::partition::chunks;
use zendnnl_util::{Block, Rows, Span, convert, map_rows};

use super::mask::masked;
use super::scores::{capped, with_alibi, within};
use super::{Group, NO_SCORE, Partial};

/// The scores whose exponentials are interleaved, and added to each other first.
const INTERLEAVE: usize = 4;
/// What a panel keeps for each row beside its query and its sums: the maximum, the total and the rescale factor.
const STATISTICS: usize = 3;

/// A stride for rows of this length. An odd number of cache lines spreads them over the sets of the cache.
pub fn odd_stride(len: usize) -> usize {
    len.next_multiple_of(MAX_LANES) | MAX_LANES
}

/// # Safety
/// For every unsafe method: the inputs are readable, and the panel's memory is this thread's own. Any scores have its width
/// and a row for each key, and any staging buffer has room for its rows of the queries or of the mask over those keys.
pub struct Panel<'a> {
    group: &'a Group<'a>,
    pub rows: Range<usize>,
    /// Multiplied by the scale already, or else as pairs of bf16.
    pub queries: Block,
    /// The weighted sums of the values so far.
    pub sums: Block,
    /// The maximum score so far.
    max: Span<f32>,
    /// The sum of the weights so far.
    total: Span<f32>,
    /// What the earlier sums are multiplied by when the maximum grows.
    pub rescale: Span<f32>,
}

impl<'a> Panel<'a> {
    /// The f32 that it takes for each row.
    #[inline]
    pub fn row_len(problem: &Checked<'_>) -> usize {
        problem.key.size + problem.value.size + STATISTICS
    }

    #[inline(always)]
    pub fn new<S: Simd>(group: &'a Group<'a>, memory: Span<f32>, rows: Range<usize>) -> Self {
        let (Checked { key, value, .. }, width) = (group.problem, rows.len().next_multiple_of(S::LANES));
        let state = Rows::new(memory, width);
        Self {
            group,
            rows,
            queries: Block::dense(state.row(STATISTICS), key.size, width),
            sums: Block::dense(state.row(STATISTICS + key.size), value.size, width),
            max: state.row(0).part(0, width),
            total: state.row(1).part(0, width),
            rescale: state.row(2).part(0, width),
        }
    }

    #[inline(always)]
    pub unsafe fn begin<S: Simd>(&self, simd: S, staging: Span<f32>, takes_pairs: bool) {
        let Self { group, rows, queries, sums, max, total, .. } = self;
        let staged = Rows::new(staging, odd_stride(queries.rows));
        // SAFETY: the panel's state has its width.
        unsafe {
            group.load::<S>(&group.problem.query, rows, &(0..queries.rows), staged);
            convert::load::<S>(&staged.matrix(rows.len(), queries.rows).transposed(), queries.data);
            if takes_pairs {
                pair_rows(simd, *queries);
            } else {
                map_rows!(simd: S, *queries, [x = queries.data] => x * simd.splat(group.problem.scale));
            }
            sums.data.data.zero(sums.rows * sums.width);
            total.zero(sums.width);
            for col in (0..sums.width).step_by(S::LANES) {
                max.store(simd, col, simd.splat(NO_SCORE));
            }
        }
    }

    /// Whether every row has had an ordinary score, beside which the lowest finite number leaves a key no weight.
    #[inline(always)]
    pub unsafe fn has_scores<S: Simd>(&self, simd: S) -> bool {
        let mut depths = simd.splat(0.0);
        for lanes in chunks(0..self.rows.len(), S::LANES) {
            // SAFETY: the maxima have the panel's width.
            let max = unsafe { self.max.load(simd, lanes.start) };
            depths = (simd.splat(0.0) - io::pad(simd, max, lanes.len(), 0.0)).max(depths);
        }
        depths.largest() < 1e30
    }

    /// Turns the scaled scores of some keys into the final ones. The mask changes only those in `masked`.
    #[inline(never)]
    pub unsafe fn adjust<S: Simd>(
        &self,
        scores: Block,
        keys: &Range<usize>,
        masked: &Range<usize>,
        staging: Span<f32>,
    ) {
        let problem = self.group.problem;
        // SAFETY: each step stays within the scores.
        unsafe {
            with_target!(|simd: S| {
                if let Some(cap) = problem.soft_cap {
                    map_rows!(simd: S, scores, [score = scores.data] => capped(simd, score, cap));
                }
                self.add_alibi(simd, scores, keys.start);
                if let Some(mask) = problem.mask.as_ref().filter(|_| !masked.is_empty()) {
                    let scores = Block {
                        data: scores.data.skip(masked.start - keys.start, 0),
                        rows: masked.len(),
                        ..scores
                    };
                    self.apply_mask(simd, mask, scores, masked, staging);
                }
                self.hide_by_position(simd, scores, keys);
            });
        }
    }

    #[inline(always)]
    unsafe fn add_alibi<S: Simd>(&self, simd: S, scores: Block, first_key: usize) {
        let Some(of_heads) = &self.group.problem.slopes else { return };
        for lanes in chunks(self.rows.clone(), S::LANES) {
            let ([mut slopes, mut distances], col) = ([[0.0; MAX_LANES]; 2], lanes.start - self.rows.start);
            // SAFETY: the scores have a vector for these rows.
            unsafe {
                for (lane, row) in lanes.enumerate() {
                    (slopes[lane], distances[lane]) =
                        (self.group.of_head(of_heads, row), self.group.distance(row, first_key) as f32);
                }
                for key in 0..scores.rows {
                    let distances = simd.load_slice(&distances) - simd.splat(key as f32);
                    let score = with_alibi(
                        simd,
                        scores.data.load(simd, key, col),
                        simd.load_slice(&slopes),
                        distances,
                    );
                    scores.data.store(simd, key, col, score);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn apply_mask<S: Simd>(
        &self,
        simd: S,
        mask: &RawTensor,
        scores: Block,
        keys: &Range<usize>,
        staging: Span<f32>,
    ) {
        let (Self { group, rows, .. }, staged) = (self, Rows::new(staging, odd_stride(keys.len())));
        // SAFETY: the staged rows are padded to whole vectors.
        unsafe {
            let is_same_for_all_rows =
                mask.strides[2] == 0 && (mask.strides[1] == 0 || group.problem.group == 1);
            if is_same_for_all_rows {
                group.load::<S>(mask, &(0..1), keys, staged);
                for key in 0..keys.len() {
                    let (of_key, value) = (
                        Block::dense(scores.data.row(key), 1, scores.width),
                        simd.splat(staged.data.read(key)),
                    );
                    map_rows!(simd: S, of_key, [score = of_key.data] => masked(simd, mask, score, value));
                }
                return;
            }
            group.load::<S>(mask, rows, keys, staged);
            for lanes in chunks(0..rows.len(), S::LANES) {
                for keys in chunks(0..keys.len(), S::LANES) {
                    let square = convert::load_transposed(
                        simd,
                        staged.skip(lanes.start, keys.start),
                        lanes.len(),
                        S::LANES,
                    );
                    for (key, &values) in keys.zip(&square) {
                        let score = masked(simd, mask, scores.data.load(simd, key, lanes.start), values);
                        scores.data.store(simd, key, lanes.start, score);
                    }
                }
            }
        }
    }

    /// Applies the causal mask and the window.
    #[inline(always)]
    unsafe fn hide_by_position<S: Simd>(&self, simd: S, scores: Block, keys: &Range<usize>) {
        let relative = |range: Range<usize>| {
            [range.start, range.end].map(|key| key.clamp(keys.start, keys.end) - keys.start)
        };
        if relative(self.group.visible_to_all(&self.rows)) == [0, keys.len()] {
            return;
        }
        for lanes in chunks(self.rows.clone(), S::LANES) {
            let [common_start, common_end] = relative(self.group.visible_to_all(&lanes));
            if [common_start, common_end] == [0, keys.len()] {
                continue;
            }
            let ([mut starts, mut ends], col) = ([[0.0; MAX_LANES]; 2], lanes.start - self.rows.start);
            for (lane, row) in lanes.enumerate() {
                let [start, end] = relative(self.group.visible(&(row..row + 1)));
                (starts[lane], ends[lane]) = (start as f32, end as f32);
            }
            let bounds = [simd.load_slice(&starts), simd.load_slice(&ends)];
            for edge in [0..common_start, common_end.max(common_start)..keys.len()] {
                for key in edge {
                    // SAFETY: the scores have a row for this key, and a vector for these rows.
                    unsafe {
                        let score =
                            within(simd, scores.data.load(simd, key, col), simd.splat(key as f32), bounds);
                        scores.data.store(simd, key, col, score);
                    }
                }
            }
        }
    }

    /// Turns scores into weights relative to the new maximum, and finds the factor for the earlier sums.
    #[inline(always)]
    pub unsafe fn online_softmax<S: Simd>(&self, simd: S, Block { data: scores, rows: keys, width }: Block) {
        let whole = keys / INTERLEAVE * INTERLEAVE;
        // SAFETY: the scores and the panel's statistics have the same width, in whole vectors.
        for_accuracy!(accuracy = self.group.problem.accuracy => for col in (0..width).step_by(S::LANES) { unsafe {
            let old_max = self.max.load(simd, col);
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
            self.max.store(simd, col, max);
            self.total.store(simd, col, self.total.load(simd, col).mul_add(rescale, sum));
            self.rescale.store(simd, col, rescale);
        }});
    }

    #[inline(always)]
    pub unsafe fn has_finite_sums<S: Simd>(&self, simd: S) -> bool {
        let mut non_finite = NonFinite::new(simd);
        for vector in 0..self.sums.rows * self.sums.width / S::LANES {
            // SAFETY: the sums are dense.
            non_finite.note(unsafe { self.sums.data.data.load(simd, vector * S::LANES) });
        }
        !non_finite.any()
    }

    /// Writes its rows as a partial result, which has room for them.
    #[inline(always)]
    pub unsafe fn store<S: Simd>(&self, to: Partial) {
        let (Block { data, rows: size, .. }, rows) = (self.sums, self.rows.len());
        // SAFETY: only these rows are written.
        unsafe {
            convert::load::<S>(&data.matrix(size, rows).transposed(), to.sums);
            to.max.copy_from(self.max.at(0, rows), rows);
            to.total.copy_from(self.total.at(0, rows), rows);
        }
    }
}

/// Rounds a block to bf16, and joins each two rows into one of pairs, in place. An odd row is paired with zeros.
///
/// # Safety
/// The block is initialised and writable.
#[inline(always)]
pub unsafe fn pair_rows<S: Simd>(simd: S, Block { data, rows, width }: Block) {
    let half = simd.splat_int(0x8000);
    for pair in 0..rows.div_ceil(2) {
        for col in (0..width / S::LANES).map(|vector| vector * S::LANES) {
            // SAFETY: both rows are read before the earlier one of the pair's number is written.
            unsafe {
                let low = data.load(simd, 2 * pair, col).to_bits() + half;
                let high = if 2 * pair + 1 < rows {
                    data.load(simd, 2 * pair + 1, col).to_bits() + half
                } else {
                    half
                };
                data.store(simd, pair, col, ((low >> 16) | (high & simd.splat_int(!0xffff))).as_floats());
            }
        }
    }
}
