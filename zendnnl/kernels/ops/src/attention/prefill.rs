//! Flash attention for many query rows. The rows are the lanes, so no step of the softmax crosses lanes.
//!
//! Everything is therefore transposed: the scores are K·Qᵀ and the outputs are Vᵀ·weights, each computed by GEMM
//! micro-kernels. A unit is some [panels](Panel) of NR query rows, which take turns with each block of keys.

use std::ops::Range;

use zendnnl_base::DataType::Bf16;
use zendnnl_base::attention::Checked;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_gemm::block::BlockGemm;
use zendnnl_simd::{Features, Floats, MAX_LANES, Simd, for_vectors, io, with_target};
use zendnnl_util::partition::chunks;
use zendnnl_util::scratch::{Region, ScratchLayout};
use zendnnl_util::{Block, Machine, Rows, Span, convert, map_rows};

use super::mask::{CHUNK, Survey, Surveys, hull};
use super::non_finite::{poison_marked_keys, zero_and_mark};
use super::panel::{Panel, odd_stride, pair_rows};
use super::scores::scaled;
use super::{Partial, Unit};

/// The keys in a block: whole tiles, and whole vectors. It decides the order of the additions.
const BLOCK_KEYS: usize = 96;
/// Panels of no more rows than this leave room in L1 for the scores of twice as many keys.
const NARROW_PANEL: usize = 16;
pub const MAX_BLOCK_KEYS: usize = 2 * BLOCK_KEYS;
/// The fewest keys that are worth a partial result.
pub const MIN_SEGMENT: usize = 2 * MAX_BLOCK_KEYS;

/// The micro-kernels that multiply pairs of bf16, if the machine has those and weights may be rounded to that.
pub fn bf16_gemm(
    machine: &Machine,
    Checked { query, key, value, output, .. }: &Checked<'_>,
) -> Option<BlockGemm> {
    ([query.data_type, key.format, value.format, output.data_type] == [Bf16; 4])
        .then(|| BlockGemm::for_bf16(machine))?
}

/// The regions are described in [`Pass`].
pub struct Prefill {
    gemm: BlockGemm,
    /// Whether that multiplies pairs of bf16.
    takes_pairs: bool,
    block_keys: usize,
    surveys: Surveys,
    panels: Region<f32>,
    keys: Region<f32>,
    values: Region<f32>,
    scores: Region<f32>,
    staging: Region<f32>,
    of_keys: Region<f32>,
}

impl Prefill {
    /// Adds the regions for so many rows to a layout.
    pub fn new(machine: &Machine, problem: &Checked<'_>, rows: usize, scratch: &mut ScratchLayout) -> Self {
        let (Checked { key, value, .. }, pairs) = (problem, bf16_gemm(machine, problem));
        let gemm = pairs.unwrap_or_else(|| BlockGemm::new(machine));
        let block_keys = if gemm.nr() <= NARROW_PANEL { MAX_BLOCK_KEYS } else { BLOCK_KEYS };
        let mut reserve =
            |count: usize, len: usize| scratch.reserve(if rows > 0 { count.saturating_mul(len) } else { 0 });
        Self {
            gemm,
            takes_pairs: pairs.is_some(),
            block_keys,
            surveys: Surveys::new(if rows > 0 {
                survey_counts(problem, gemm.nr(), block_keys).into_iter().fold(1, usize::saturating_mul)
            } else {
                0
            }),
            panels: reserve(rows.next_multiple_of(gemm.nr()), Panel::row_len(problem)),
            keys: reserve(block_keys, odd_stride(key.size)),
            values: reserve(value.size, odd_stride(block_keys)),
            scores: reserve(block_keys, gemm.nr()),
            staging: reserve(gemm.nr(), odd_stride(key.size.max(value.size).max(block_keys)) + MAX_LANES),
            of_keys: reserve(1, block_keys + MAX_LANES),
        }
    }

    pub fn features(&self) -> Features {
        self.gemm.features()
    }

    pub fn name(&self) -> &'static str {
        if self.takes_pairs { "attention:prefill_bf16" } else { "attention:prefill" }
    }

    /// # Safety
    /// The conditions of [`Operator::run`](zendnnl_util::parallel::Operator::run) hold.
    #[inline(never)]
    pub unsafe fn run<S: Simd>(&self, unit @ Unit { group, rows, scratch, .. }: &Unit<'_>) {
        let visible = group.visible(rows);
        // SAFETY: each step reads only what the one before it wrote.
        unsafe {
            with_target!(|simd: S| {
                let mut pass = Pass {
                    simd,
                    op: self,
                    unit,
                    range: visible.start.max(unit.keys.start)..visible.end.min(unit.keys.end),
                    filters_values: false,
                    panels: scratch.get(self.panels),
                    keys: Rows::new(scratch.get(self.keys), odd_stride(group.problem.key.size)),
                    values: Rows::new(scratch.get(self.values), odd_stride(self.block_keys)),
                    scores: scratch.get(self.scores),
                    staging: scratch.get(self.staging),
                    of_keys: scratch.get(self.of_keys),
                };
                while !pass.accumulate() {
                    pass.filters_values = true;
                }
                for panel in pass.panels() {
                    let own = Partial::at(pass.staging, group.problem, panel.rows.len());
                    panel.store::<S>(unit.shared.map_or(own, |shared| shared.skip(panel.rows.start)));
                    if unit.shared.is_none() {
                        unit.merger.run::<S>(group, panel.rows, own, 1, *scratch);
                    }
                }
            });
        }
    }
}

/// One pass of a unit's rows over its keys.
///
/// # Safety
/// For every unsafe method: the conditions of [`Prefill::run`] hold, and any panel is one of the unit's.
struct Pass<'a, S> {
    simd: S,
    op: &'a Prefill,
    unit: &'a Unit<'a>,
    /// The keys of the segment that any of the rows may see.
    range: Range<usize>,
    /// Whether a value that is not finite becomes zero, and its key's scores NaN. The masks then drop that NaN for the rows
    /// that do not see the key.
    filters_values: bool,
    /// The state of each [`Panel`].
    panels: Span<f32>,
    /// A block of keys, as f32 or as pairs.
    keys: Rows,
    /// Their values, transposed.
    values: Rows,
    /// Those of one panel, with a row for each key. They then become the weights.
    scores: Span<f32>,
    /// For a panel's rows on their way to being transposed, or back, and for the sums over one block.
    staging: Span<f32>,
    /// For each key of a block: its scale for a while, and then NaN if its value is not finite.
    of_keys: Span<f32>,
}

impl<'a, S: Simd> Pass<'a, S> {
    #[inline(always)]
    fn panels(&self) -> impl Iterator<Item = Panel<'a>> + use<'a, S> {
        let (Unit { group, rows, .. }, memory) = (self.unit, self.panels);
        chunks(rows.clone(), self.op.gemm.nr()).map(move |own| {
            Panel::new::<S>(group, memory.skip((own.start - rows.start) * Panel::row_len(group.problem)), own)
        })
    }

    /// Sums the weighted values. It returns false if that must be done again, with a filter.
    #[inline(always)]
    unsafe fn accumulate(&self) -> bool {
        let (simd, Unit { group, rows, keys, .. }, block_keys) = (self.simd, self.unit, self.op.block_keys);
        // Blocks start at the same keys however the rows are shared among units.
        let start = keys.start + (self.range.start - keys.start) / block_keys * block_keys;
        // SAFETY: the regions hold a block of keys, and a panel's width is whole vectors up to NR.
        unsafe {
            for panel in self.panels() {
                panel.begin(simd, self.staging, self.op.takes_pairs);
            }
            for block in chunks(start..self.range.end.max(start), block_keys) {
                let mut is_loaded = false;
                for panel in self.panels() {
                    let (keys, masked) = self.keys_of(&panel, &block);
                    if keys.is_empty() {
                        continue;
                    }
                    if !std::mem::replace(&mut is_loaded, true) {
                        self.load(&block);
                    }
                    self.add_block(&panel, &block, &keys, &masked);
                }
            }
            if self.filters_values || !group.may_hide(rows, &(start..self.range.end)) {
                return true;
            }
            let mut is_finite = true;
            for panel in self.panels() {
                is_finite &= panel.has_finite_sums(simd);
            }
            is_finite
        }
    }

    /// The keys of a block that a panel may see, from a whole chunk on, and those of them that the mask changes.
    #[inline(always)]
    unsafe fn keys_of(&self, panel: &Panel<'_>, block: &Range<usize>) -> (Range<usize>, Range<usize>) {
        let (group, visible) = (&self.unit.group, self.unit.group.visible(&panel.rows));
        let keys = block.start + visible.start.saturating_sub(block.start) / CHUNK * CHUNK
            ..visible.end.min(block.end);
        match &group.problem.mask {
            _ if visible.start >= keys.end => (0..0, 0..0),
            // SAFETY: the panel has begun.
            Some(mask) if !keys.is_empty() => unsafe {
                let survey = self.survey(mask, &panel.rows, block, &keys);
                let seen = if panel.has_scores(self.simd) { survey.above_lowest } else { survey.seen };
                let (mut seen, changed) = (hull(seen, &keys), hull(survey.changed, &keys));
                // One row's NaN decides what is skipped, and must not change how the others are added up.
                if !seen.is_empty() {
                    seen.start -= (seen.start - keys.start) & (self.op.gemm.k_unit() - 1);
                }
                (seen.clone(), changed.start.max(seen.start)..changed.end.min(seen.end))
            },
            _ => (keys, 0..0),
        }
    }

    #[inline(always)]
    unsafe fn survey(
        &self,
        mask: &RawTensor,
        rows: &Range<usize>,
        block: &Range<usize>,
        keys: &Range<usize>,
    ) -> Survey {
        let (Prefill { gemm, block_keys, surveys, .. }, group) = (self.op, &self.unit.group);
        let [_, panels, blocks] = survey_counts(group.problem, gemm.nr(), *block_keys);
        let panel = group.sequence.index.wrapping_mul(panels).wrapping_add(rows.start / gemm.nr());
        let number = panel.wrapping_mul(blocks).wrapping_add(block.start / block_keys);
        // SAFETY: the staging buffer holds a panel's rows of the mask over a block.
        surveys.get(number, || unsafe { Survey::new::<S>(group, mask, rows, keys, self.staging) })
    }

    /// Converts a block of keys and values.
    #[inline(always)]
    unsafe fn load(&self, block: &Range<usize>) {
        let (simd, group, Checked { key, value, .. }) =
            (self.simd, &self.unit.group, self.unit.group.problem);
        let values =
            Block { data: self.values, rows: value.size, width: block.len().next_multiple_of(S::LANES) };
        // SAFETY: the regions hold the block. The transposed values have a vector to spare, for the padding of each run.
        unsafe {
            if group.problem.is_paged() && values.width > block.len() {
                (0..values.rows).for_each(|row| values.data.row(row).skip(block.len()).zero(S::LANES));
            }
            for run in group.runs(block) {
                convert::load::<S>(&group.rows_of(key, &run), self.keys.skip(run.offset, 0));
                convert::load::<S>(&group.rows_of(value, &run).transposed(), self.values.skip(0, run.offset));
            }
            if key.scales.is_some() {
                group.load_scales::<S>(key, block, self.of_keys);
                for index in 0..block.len() {
                    let row = Block::dense(self.keys.row(index), 1, key.size.next_multiple_of(S::LANES));
                    map_rows!(simd: S, row, [x = row.data] => x * simd.splat(self.of_keys.read(index)));
                }
            }
            if value.scales.is_some() {
                self.of_keys.zero(values.width);
                group.load_scales::<S>(value, block, self.of_keys);
                map_rows!(simd: S, values, [x = values.data, scale = Rows::new(self.of_keys, 0)] => x * scale);
            }
            if self.filters_values {
                zero_and_mark::<S>(values, self.of_keys);
            }
            if self.op.takes_pairs {
                narrow(simd, self.keys, block.len(), key.size);
                narrow(simd, self.values, value.size, block.len());
            }
        }
    }

    /// Adds some keys of the loaded block to a panel. The mask changes those in `masked`.
    #[inline(always)]
    unsafe fn add_block(
        &self,
        panel: &Panel<'_>,
        block: &Range<usize>,
        keys: &Range<usize>,
        masked: &Range<usize>,
    ) {
        let (simd, &Prefill { gemm, takes_pairs, .. }) = (self.simd, self.op);
        let (problem, first) = (self.unit.group.problem, keys.start - block.start);
        let lanes = |values: usize| if takes_pairs { values.div_ceil(2) } else { values };
        // The last panel prefetches the next block.
        let [next_keys, next_values] =
            if panel.rows.end == self.unit.rows.end { self.after(block) } else { [None; 2] };
        let scores = Block::dense(self.scores, keys.len(), panel.sums.width);
        // SAFETY: the scores have room for a block, and the staging buffer for a panel's sums.
        unsafe {
            gemm.multiply(
                &self.keys.skip(first, 0).matrix(keys.len(), lanes(problem.key.size)),
                panel.queries.data,
                scores,
                next_keys,
            );
            if takes_pairs {
                map_rows!(simd: S, scores, [x = scores.data] => scaled(simd, x, problem.scale));
            }
            if self.filters_values {
                poison_marked_keys(scores, self.of_keys.skip(first));
            }
            panel.adjust::<S>(scores, keys, masked, self.staging);
            panel.online_softmax(simd, scores);
            if takes_pairs {
                pair_rows(simd, scores);
            }
            // Each block is summed by itself, as one chain over a long sequence would lose precision.
            let more = Block::dense(self.staging, panel.sums.rows, panel.sums.width);
            gemm.multiply(
                &self.values.skip(0, lanes(first)).matrix(problem.value.size, lanes(keys.len())),
                scores.data,
                more,
                next_values,
            );
            map_rows!(simd: S, panel.sums, [sum = panel.sums.data, rescale = Rows::new(panel.rescale, 0), more = more.data] => {
                sum.mul_add(rescale, more)
            });
        }
    }

    /// The keys and the values that follow a block, as far as they lie in one page.
    #[inline(always)]
    fn after(&self, block: &Range<usize>) -> [Option<RawMatrix>; 2] {
        let (group, next) = (&self.unit.group, block.end..self.range.end.min(block.end + self.op.block_keys));
        let Some(run) = group.runs(&next).next() else { return [None; 2] };
        [Some(group.rows_of(&group.problem.key, &run)), Some(group.rows_of(&group.problem.value, &run))]
    }
}

/// The sequences, panels and blocks by which surveys are numbered, or zeros unless several groups share a mask.
#[inline]
fn survey_counts(problem: &Checked<'_>, nr: usize, block_keys: usize) -> [usize; 3] {
    let shared = problem.mask.as_ref().filter(|mask| mask.strides[1] == 0 && problem.key.shape()[1] > 1);
    shared.map_or([0; 3], |mask| {
        [problem.sequences, (mask.sizes[2] * problem.group).div_ceil(nr), mask.sizes[3].div_ceil(block_keys)]
    })
}

/// Turns rows of f32 that are exact in bf16 into that, in place, and pads them with zeros.
///
/// # Safety
/// The rows are initialised in whole vectors.
#[inline(always)]
unsafe fn narrow<S: Simd>(simd: S, block: Rows, rows: usize, cols: usize) {
    for row in (0..rows).map(|row| block.row(row)) {
        // SAFETY: each vector is read before its first half is overwritten.
        for_vectors!(S, cols, |col, count| unsafe {
            let values = io::pad(simd, row.load(simd, col), count, 0.0);
            simd.store_u16(row.cast().at(col, S::LANES), values.to_bits() >> 16)
        });
    }
}
