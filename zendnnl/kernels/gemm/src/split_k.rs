//! Split-K: GEMMs whose K is cut into [sections](crate::plan::sections_of_k), so that few columns can keep many
//! threads busy.
//!
//! Each section is a GEMM of its own into f32. Their results are added up in order, and then go through the epilogue.
//! That gives the same bits whether one thread takes all the sections of a rectangle, or each has a thread.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::AcqRel;

use zendnnl_base::DataType::F32;
use zendnnl_base::matmul::Epilogue;
use zendnnl_base::raw::RawMatrix;
use zendnnl_ukernel::prefetch::Prefetcher;
use zendnnl_util::Rows;
use zendnnl_util::scratch::{OwnedScratch, Region, Scratch, ScratchLayout};

use crate::driver::Driver;
use crate::epilogue::finish_block;
use crate::plan::Plan;

/// The results of the sections of one matrix, for threads that take one section each.
pub struct Partials {
    memory: OwnedScratch,
    /// For each section, a matrix with the output's rows.
    sums: Region<f32>,
    /// For each rectangle, the sections that are done.
    done: Region<AtomicUsize>,
}

impl Partials {
    pub fn new(plan: &Plan) -> Option<Self> {
        let mut layout = ScratchLayout::default();
        let sums = layout.reserve(plan.blocking.sections * plan.shape.m * stride(plan, plan.shape.n));
        let done = layout.reserve(plan.task_count());
        let memory = layout.allocate("partial sums").ok()?;
        // SAFETY: the memory is new, and zeros are counters.
        unsafe { memory.get(done).zero(plan.task_count()) };
        Some(Self { memory, sums, done })
    }

    fn of_section(&self, plan: &Plan, section: usize) -> Rows {
        Rows::new(self.memory.get(self.sums), stride(plan, plan.shape.n)).skip(section * plan.shape.m, 0)
    }
}

fn stride(plan: &Plan, cols: usize) -> usize {
    plan.selection.kernel.rhs.whole_vectors(cols)
}

/// # Safety
/// For every unsafe method: the conditions of [`Driver::run`] hold.
impl Driver<'_> {
    /// Computes one rectangle, a section after another. `upcoming` gives the start of B in the one that starts at a K.
    pub unsafe fn run_sections(&self, task: usize, scratch: Scratch, upcoming: impl Fn(usize) -> Prefetcher) {
        let (plan, (item, rows, cols)) = (self.plan, self.plan.task(task));
        let (totals, count) =
            (Rows::new(scratch.get(plan.scratch.totals), stride(plan, cols.len())), plan.blocking.sections);
        // SAFETY: the totals have room for the largest rectangle, and the first section only writes them.
        unsafe {
            for section in 0..count {
                let next = if section + 1 < count {
                    upcoming(plan.section_start(section + 1))
                } else {
                    self.next_task
                };
                let epilogue = Epilogue { beta: if section == 0 { 0.0 } else { 1.0 }, ..Epilogue::default() };
                let output = self.placed(totals, &rows, &cols);
                Driver {
                    epilogue: &epilogue,
                    output,
                    first_k: plan.section_start(section),
                    next_task: next,
                    ..*self
                }
                .run(task, scratch);
            }
            self.finish(totals, item, rows, cols);
        }
    }

    /// Computes one section of a rectangle. The thread that completes the rectangle finishes it.
    pub unsafe fn run_section(&self, task: usize, section: usize, partials: &Partials, scratch: Scratch) {
        let (plan, (item, rows, cols)) = (self.plan, self.plan.task(task));
        let sums_of = |section| partials.of_section(plan, section).skip(rows.start, cols.start);
        let (output, first_k) = (self.placed(sums_of(section), &rows, &cols), plan.section_start(section));
        // SAFETY: each section has its own sums, and the counter hands them all to the thread that comes last.
        unsafe {
            Driver { epilogue: &Epilogue::default(), output, first_k, ..*self }.run(task, scratch);
            if (*partials.memory.get(partials.done).at(task, 1)).fetch_add(1, AcqRel) + 1
                < plan.blocking.sections
            {
                return;
            }
            for (section, row) in
                (1..plan.blocking.sections).flat_map(|section| (0..rows.len()).map(move |row| (section, row)))
            {
                let (totals, sums) =
                    (sums_of(0).row(row).slice_mut(cols.len()), sums_of(section).row(row).slice(cols.len()));
                totals.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
            }
            self.finish(sums_of(0), item, rows, cols);
        }
    }

    /// A matrix of the output's shape whose only memory is `sums`, under a rectangle.
    fn placed(&self, sums: Rows, rows: &Range<usize>, cols: &Range<usize>) -> RawMatrix {
        let start = sums.start(rows.len(), cols.len()).wrapping_sub(rows.start * sums.stride + cols.start);
        RawMatrix::new(start.cast(), F32, self.output.rows, self.output.cols, sums.stride)
    }

    unsafe fn finish(&self, totals: Rows, item: usize, rows: Range<usize>, cols: Range<usize>) {
        let totals = totals.matrix(rows.len(), cols.len());
        // SAFETY: the totals are complete, and the rectangle is this thread's own.
        unsafe {
            finish_block(
                self.plan.kernels,
                self.epilogue,
                &totals,
                self.output.item(item),
                [item, rows.start, cols.start],
            )
        }
    }
}
