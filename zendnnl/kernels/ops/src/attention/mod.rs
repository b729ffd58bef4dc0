//! Scaled dot-product attention.
//!
//! The query heads of one sequence that share a key head form a `Group`, whose queries are the *rows* of one problem, so
//! keys and values are read once for them all. A unit of work is some rows over one *segment* of the keys. It gives each
//! row's maximum score, the sum of its weights and the weighted sum of its values, and those are merged and divided at the
//! end. How a sequence is cut depends on nothing but its own shape, so neither the threads, the rest of the batch nor the
//! places of its pages change a bit.
//!
//! | Module | Job |
//! |---|---|
//! | `plan` | Chooses each sequence's kernel, and cuts it into units |
//! | `decode`, `tiles`, `prefetch`, `streams` | The kernel for a few rows, whose lanes are keys, with its arithmetic and its prefetching |
//! | `prefill`, `panel` | The kernel for many rows, whose lanes are rows, and its softmax |
//! | `mask`, `scores` | Find the keys that a mask hides, and change scores before the softmax |
//! | `merge` | Turns partial results into the output |
//!
//! A hidden key has a weight of zero, but zero times a value of NaN or infinity is NaN. Checking the values first would
//! be slow. So where a sum comes out not finite, it is taken again without the hidden values, in the same order, and what
//! a hidden key holds changes no bit. A row that is still not finite goes to `fallback`.

mod decode;
mod fallback;
mod group;
mod mask;
mod merge;
mod non_finite;
mod panel;
mod plan;
mod prefetch;
mod prefill;
mod scores;
mod streams;
mod tiles;

use std::ops::Range;

use zendnnl_base::attention::{Attention, Checked};
use zendnnl_base::{Result, TensorMut};
use zendnnl_simd::{MAX_LANES, Simd};
use zendnnl_util::parallel::{self, Operator, Work};
use zendnnl_util::partition::TaskList;
use zendnnl_util::scratch::{OwnedScratch, Region, Scratch, ScratchLayout};
use zendnnl_util::{KernelInfo, Machine};

use self::decode::Decode;
use self::group::Group;
use self::merge::{Merger, Partial};
use self::plan::{Plan, SequencePlan};
use self::prefill::Prefill;

/// The maximum score of a row that has seen no key. It is finite, so that hidden keys still get no weight.
const NO_SCORE: f32 = f32::MIN;

/// Checks and computes an attention.
pub fn run(
    machine: &Machine,
    request: &Attention<'_>,
    output: &mut TensorMut<'_>,
    log_sum_exp: Option<&mut TensorMut<'_>>,
) -> Result<KernelInfo> {
    let log_sum_exp = log_sum_exp.map(|tensor| tensor.as_tensor());
    let problem = &request.check(&output.as_tensor(), log_sum_exp.as_ref())?;
    if problem.log_sum_exp.as_ref().unwrap_or(&problem.output).is_empty() {
        return Ok(KernelInfo::new(machine, 1, "nothing"));
    }
    // SAFETY: the views are checked.
    let plan = &unsafe { Plan::new(machine, problem) }?;
    let (mut shared, mut scratch) = (ScratchLayout::default(), ScratchLayout::default());
    let region = shared.reserve(plan.partials_len);
    let partials = (plan.partials_len > 0).then(|| shared.allocate("the partial results of attention"));
    let op = AttentionOp {
        problem,
        plan,
        decode: Decode::new(machine, problem, plan.most_decoded_rows, &mut scratch),
        prefill: Prefill::new(machine, problem, plan.most_prefilled_rows, &mut scratch),
        merger: Merger::new(machine, problem, &mut scratch),
        partials: partials.transpose()?.map(|memory| (memory, region)),
    };
    let name = if plan.most_prefilled_rows > 0 { op.prefill.name() } else { "attention:decode" };
    let work = Work { name, units: plan.units.count(), cycles: plan.cycles, scratch: &scratch };
    // SAFETY: the outputs are borrowed exclusively. The merge reads only what the first step wrote, and needs no more
    // scratch memory, so it cannot fail.
    unsafe {
        let mut info = parallel::run(machine, &op, work)?;
        if plan.most_prefilled_rows > 0 {
            info.isa = machine.isa.narrowed_to(op.prefill.features());
        }
        if let Some(merges) = &plan.merges {
            let cycles = plan.partials_len as f64 / 4.0;
            parallel::run(machine, &Merge(&op, merges), Work { units: merges.count(), cycles, ..work })?;
        }
        Ok(info)
    }
}

struct AttentionOp<'a> {
    problem: &'a Checked<'a>,
    plan: &'a Plan,
    decode: Decode,
    prefill: Prefill,
    merger: Merger<'a>,
    /// Those of the sequences that have several segments.
    partials: Option<(OwnedScratch, Region<f32>)>,
}

/// Some rows of a group, over one segment of its keys.
struct Unit<'a> {
    group: Group<'a>,
    rows: Range<usize>,
    keys: Range<usize>,
    /// The end of the last segment.
    end: usize,
    /// Where the results of the group's rows go. Without that, the unit finishes them itself.
    shared: Option<Partial>,
    merger: &'a Merger<'a>,
    scratch: Scratch,
}

impl AttentionOp<'_> {
    #[inline]
    fn shared_partial(&self, plan: &SequencePlan, key_head: usize, segment: usize) -> Option<Partial> {
        let (memory, region) = self.partials.as_ref().filter(|_| plan.segments > 1)?;
        let index = key_head * plan.segments + segment;
        let start = plan.first_partial + index * Partial::len(self.problem, plan.rows);
        Some(Partial::at(memory.get(*region).skip(start), self.problem, plan.rows))
    }
}

impl Operator for AttentionOp<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, _: S, units: Range<usize>, scratch: Scratch) {
        for (sequence, unit) in units.map(|unit| self.plan.units.locate(unit)) {
            let (plan, parts) =
                (&self.plan.sequences[sequence], self.plan.sequences[sequence].unit_rows.count());
            let (index, key_heads) = (unit / parts, self.problem.key.shape()[1]);
            // If the heads of a token lie together, as in llama.cpp, a segment's heads share its pages and its prefetches.
            let (key_head, segment) = match self.problem.key.tensor.strides {
                [_, head, token, ..] if head < token => (index % key_heads, index / key_heads),
                _ => (index / plan.segments, index % plan.segments),
            };
            let unit = Unit {
                group: Group { problem: self.problem, sequence: self.problem.sequence(sequence), key_head },
                // Under a causal mask the last rows take longest, so they go first.
                rows: plan.unit_rows.part(parts - 1 - unit % parts),
                keys: plan.segment(segment),
                end: plan.keys.end,
                shared: self.shared_partial(plan, key_head, segment),
                merger: &self.merger,
                scratch,
            };
            // SAFETY: the unit's results and the scratch memory are this thread's own.
            unsafe {
                if plan.is_decoded { self.decode.run::<S>(&unit) } else { self.prefill.run::<S>(&unit) }
            }
        }
    }
}

/// The second step, in which a unit is up to [`MAX_LANES`] rows of a group that has several segments.
struct Merge<'a>(&'a AttentionOp<'a>, &'a TaskList);

impl Operator for Merge<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, _: S, units: Range<usize>, scratch: Scratch) {
        let Self(op @ AttentionOp { problem, .. }, merges) = self;
        for (sequence, unit) in units.map(|unit| merges.locate(unit)) {
            let plan = &op.plan.sequences[sequence];
            let (key_head, first) = (unit / plan.merges(), unit % plan.merges() * MAX_LANES);
            let group = Group { problem, sequence: problem.sequence(sequence), key_head };
            let partial = op.shared_partial(plan, key_head, 0).expect("it has several segments").skip(first);
            let rows = first..plan.rows.min(first + MAX_LANES);
            // SAFETY: the first step has ended, and these rows are this thread's own.
            unsafe { op.merger.run::<S>(&group, rows, partial, plan.segments, scratch) };
        }
    }
}
