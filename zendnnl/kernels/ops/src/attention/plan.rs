//! Which kernel takes each sequence, and how it is cut into units.

use std::ops::Range;

use zendnnl_base::Result;
use zendnnl_base::attention::Checked;
use zendnnl_base::error::filled;
use zendnnl_gemm::block::BlockGemm;
use zendnnl_simd::MAX_LANES;
use zendnnl_util::Machine;
use zendnnl_util::partition::{Partition, TaskList};

use super::{Group, Partial, decode, mask, prefill};

/// Between these, which kernel is faster depends on the width of a vector.
const MIN_PREFILLED_ROWS: usize = 13;
const MAX_DECODED_ROWS: usize = 72;
/// The most rows in a unit. More would save little more of the converting of keys and values.
const MAX_UNIT_ROWS: usize = 512;
/// Units get fewer rows until each thread has this many of them.
const UNITS_PER_THREAD: usize = 3;
/// The keys of a prefill are split until it has this many panels in all, which is work for a large machine.
const ENOUGH_PANELS: usize = 192;

pub struct Plan {
    pub sequences: Vec<SequencePlan>,
    pub units: TaskList,
    /// The units of the second step, if any sequence has several segments.
    pub merges: Option<TaskList>,
    /// The f32 that their partial results take.
    pub partials_len: usize,
    /// The most rows in a unit of each kernel.
    pub most_decoded_rows: usize,
    pub most_prefilled_rows: usize,
    pub cycles: f64,
}

#[derive(Clone)]
pub struct SequencePlan {
    /// Those of each group.
    pub rows: usize,
    pub is_decoded: bool,
    pub unit_rows: Partition,
    /// No row sees any other.
    pub keys: Range<usize>,
    pub segments: usize,
    segment_len: usize,
    /// Where its partial results start: those of each segment of one group, and then of the next.
    pub first_partial: usize,
}

impl Plan {
    /// # Safety
    /// The mask is readable.
    pub unsafe fn new(machine: &Machine, problem: &Checked<'_>) -> Result<Self> {
        let key_heads = problem.key.shape()[1];
        let mut sequences = filled(SequencePlan::empty(), problem.sequences, "the plan of an attention")?;
        let (mut partials_len, mut most_rows, mut cycles) = (0usize, [0; 2], 0.0);
        for (index, plan) in sequences.iter_mut().enumerate() {
            let group = Group { problem, sequence: problem.sequence(index), key_head: 0 };
            if group.rows() == 0 {
                continue;
            }
            // SAFETY: the mask is readable.
            *plan =
                SequencePlan { first_partial: partials_len, ..unsafe { SequencePlan::new(machine, &group) } };
            if plan.segments > 1 {
                let len =
                    Partial::len(problem, plan.rows).saturating_mul(key_heads.saturating_mul(plan.segments));
                partials_len = partials_len.saturating_add(len);
            }
            let most = &mut most_rows[usize::from(plan.is_decoded)];
            *most = plan.unit_rows.longest().max(*most);
            // Reading a key costs about as much as two more rows.
            let keys = group.visible(&(plan.rows / 2..plan.rows / 2 + 1)).len().min(plan.keys.len());
            cycles += (key_heads * (plan.rows + 2)) as f64
                * keys as f64
                * (problem.key.size + problem.value.size) as f64
                / 16.0;
        }
        let tasks = |count: fn(&SequencePlan) -> usize| {
            TaskList::new(sequences.iter().map(|plan| key_heads * count(plan)))
        };
        let units = tasks(|plan| if plan.rows > 0 { plan.segments * plan.unit_rows.count() } else { 0 });
        let merges = (partials_len > 0).then(|| tasks(SequencePlan::merges));
        let [most_prefilled_rows, most_decoded_rows] = most_rows;
        Ok(Self { sequences, units, merges, partials_len, most_decoded_rows, most_prefilled_rows, cycles })
    }
}

impl SequencePlan {
    fn empty() -> Self {
        let unit_rows = Partition::into_parts(0, 1, 1);
        Self {
            rows: 0,
            is_decoded: true,
            unit_rows,
            keys: 0..0,
            segments: 1,
            segment_len: 0,
            first_partial: 0,
        }
    }

    /// # Safety
    /// The mask is readable.
    unsafe fn new(machine: &Machine, group: &Group<'_>) -> Self {
        let (Checked { key, value, sequences, .. }, rows) = (group.problem, group.rows());
        let (nr, key_heads, keys) = (BlockGemm::new(machine).nr(), key.shape()[1], group.visible(&(0..rows)));
        if suits_decoding(machine, group.problem, rows, keys.len()) {
            // SAFETY: the mask is readable.
            let keys = unsafe { mask::trim(machine, group, keys) };
            let (segments, unit_rows) =
                (keys.len().div_ceil(decode::SEGMENT).max(1), Partition::into_parts(rows, 1, 1));
            return Self { rows, unit_rows, keys, segments, segment_len: decode::SEGMENT, ..Self::empty() };
        }

        let most_segments =
            (keys.len() / prefill::MIN_SEGMENT).min(ENOUGH_PANELS / (key_heads * rows.div_ceil(nr)));
        let segment_len = match most_segments {
            0 | 1 => keys.len().max(1),
            _ => keys.len() / most_segments / prefill::MAX_BLOCK_KEYS * prefill::MAX_BLOCK_KEYS,
        };
        let segments = keys.len().div_ceil(segment_len).max(1);

        let max_rows =
            (machine.cpu.l2 / 2 / size_of::<f32>() / (key.size + value.size).max(1)).min(MAX_UNIT_ROWS);
        let wanted = match machine.executor.threads() {
            1 => 1,
            // One long prompt may be nearly all the work of a ragged batch.
            threads if group.sequence.queries < group.problem.query.sizes[2] => {
                (UNITS_PER_THREAD * threads).div_ceil(key_heads * segments)
            }
            threads => (UNITS_PER_THREAD * threads).div_ceil(sequences * key_heads * segments),
        };
        let unit_rows =
            Partition::into_parts(rows, nr, Partition::at_most(rows, nr, max_rows).count().max(wanted));
        Self { rows, is_decoded: false, unit_rows, keys, segments, segment_len, first_partial: 0 }
    }

    #[inline]
    pub fn segment(&self, index: usize) -> Range<usize> {
        let start = self.keys.start + index * self.segment_len;
        start..self.keys.end.min(start + self.segment_len)
    }

    /// The units of the second step, for each group.
    #[inline]
    pub fn merges(&self) -> usize {
        if self.segments > 1 { self.rows.div_ceil(MAX_LANES) } else { 0 }
    }
}

/// A panel is faster for each row than the other kernel, but not if it is narrow or many of its lanes are empty.
fn suits_decoding(machine: &Machine, problem: &Checked<'_>, rows: usize, keys: usize) -> bool {
    let gemm = BlockGemm::new(machine);
    let has_empty_lanes =
        rows <= MAX_DECODED_ROWS.min(2 * gemm.nr()) && 8 * rows <= 7 * rows.next_multiple_of(gemm.lanes());
    let is_faster = rows <= (gemm.nr() / 2).max(MIN_PREFILLED_ROWS - 1)
        || (has_empty_lanes && keys >= decode::SEGMENT && prefill::bf16_gemm(machine, problem).is_none());
    is_faster && problem.key.has_dense_rows() && problem.value.has_dense_rows()
}
