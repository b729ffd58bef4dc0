//! Planning a GEMM. A plan is a pure function of the problem, the CPU and the number of threads.
//!
//! | Step | Decides |
//! |---|---|
//! | [`select`] | The [`kernel`], the route by which B reaches it, and MR×NR |
//! | [`blocking`] | KC, MC and NC, whether A is packed, and whether B is prefetched |
//! | [`threads`] | How the output is cut into tasks |
//! | [`scratch`] | The regions of each thread's scratch memory |
//!
//! What depends on the microarchitecture comes from its row in [`zendnnl_util::tuning`].

mod blocking;
mod blocks;
mod in_place;
mod kernel;
mod scratch;
mod select;
mod threads;

use std::ops::Range;

use zendnnl_base::matmul::{Shape, Source, WeightsInfo};
use zendnnl_base::raw::RawMatrix;
use zendnnl_util::partition::Partition;
use zendnnl_util::tuning::Cpu;

pub use self::blocking::{Blocking, DOT_KC, PrefetchWindow, sections_of_k};
pub use self::blocks::BlockPlan;
pub use self::in_place::InPlacePlan;
pub use self::scratch::Regions;
pub use self::select::{Route, Selection, takes_gemv};
use self::threads::Cost;
pub use self::threads::Team;
use crate::kernels::Kernels;

/// Up to this M, packed weights are bound by memory more than by arithmetic.
const SMALL_M: usize = 24;

/// What a plan depends on.
pub struct Problem<'a> {
    pub shape: Shape,
    pub a: &'a Source<'a>,
    /// In a convolution, the values of a window that are contiguous in memory. The matrix of A then has only a shape
    /// and a type.
    pub window_segment: Option<usize>,
    /// Whether the columns of A are taken in another order, that of B's rows.
    pub reorders_k: bool,
    pub b: &'a WeightsInfo,
    /// B, unless it is packed.
    pub plain_b: Option<RawMatrix>,
    /// Whether the order of the additions must not depend on M.
    pub is_batch_invariant: bool,
    /// Whether K may be cut into sections. A convolution's may not, as only some inputs make it a plain GEMM.
    pub may_split_k: bool,
    /// The pairs of A and B whose products are added up: more than one only in a batch-reduce GEMM.
    pub terms: usize,
}

impl Problem<'_> {
    /// The products in each result.
    #[inline]
    fn depth(&self) -> usize {
        self.shape.k.saturating_mul(self.terms)
    }

    /// Whether each group of B has one scale of A. It may not, if B is a single group.
    #[inline]
    fn has_whole_groups(&self) -> bool {
        self.shape.a_group_size.is_multiple_of(self.b.group_size)
    }

    /// Whether all of B, with any gaps between its rows, stays in L1.
    #[inline]
    fn rhs_fits_l1(&self, cpu: &Cpu) -> bool {
        let width = self.plain_b.map_or(0, |b| b.row_stride).max(self.shape.n);
        self.b.data_type.bytes_for(self.depth().saturating_mul(width)) <= cpu.l1
    }
}

/// The rectangles of each output matrix that threads take one at a time.
#[derive(Clone, Copy, Debug)]
pub struct TaskGrid {
    /// Each part is at most MC.
    pub rows: Partition,
    pub cols: Partition,
}

#[derive(Clone)]
pub struct Plan {
    pub kernels: Kernels,
    pub shape: Shape,
    pub selection: Selection,
    pub blocking: Blocking,
    pub tasks: TaskGrid,
    /// Whether a thread takes one section of K of a rectangle, instead of all.
    pub shares_sections: bool,
    pub scratch: Regions,
}

impl Plan {
    /// The plan for one thread.
    #[inline]
    pub fn new(problem: &Problem<'_>, kernels: Kernels, cpu: &Cpu) -> Self {
        let selection = Selection::new(problem, kernels.registry, cpu);
        let (blocking, tasks) = Blocking::new(problem, &selection, cpu);
        let scratch = Regions::new(&selection, &blocking, &tasks);
        Self { kernels, shape: problem.shape, selection, blocking, tasks, shares_sections: false, scratch }
    }

    /// Cuts the tasks finer, for the threads of a parallel region that this GEMM is part of.
    #[inline]
    pub fn share_among(&mut self, team: &Team) {
        if team.threads > 1 && self.task_count() > 0 {
            self.tasks = team.cut(&self.cost(), self.tasks);
            self.scratch = Regions::new(&self.selection, &self.blocking, &self.tasks);
        }
    }

    /// The same for a GEMM that is alone in its region. If that leaves threads idle, they share K too.
    #[inline]
    pub fn take_whole_team(&mut self, team: &Team) {
        let (uncut, sections) = (self.tasks, self.blocking.sections);
        self.share_among(team);
        if sections > 1
            && self.shape.batch == 1
            && self.shape.m <= SMALL_M
            && (1..team.threads).contains(&self.task_count())
        {
            let (mut split, team) =
                (Self { tasks: uncut, shares_sections: true, ..self.clone() }, team.part(sections));
            split.tasks = team.cut(&split.cost(), uncut);
            if split.task_count() * sections > self.task_count() {
                *self =
                    Self { scratch: Regions::new(&split.selection, &split.blocking, &split.tasks), ..split };
            }
        }
    }

    /// The first K of a section.
    #[inline]
    pub fn section_start(&self, section: usize) -> usize {
        self.shape.k / self.blocking.sections * section
    }

    /// A rough time for the whole batch on one thread.
    #[inline]
    pub fn cycles(&self) -> f64 {
        self.cost().cycles()
    }

    #[inline]
    fn cost(&self) -> Cost {
        Cost::new(self.shape, &self.selection, &self.blocking)
    }

    #[inline]
    pub fn task_count(&self) -> usize {
        if self.shape.m == 0 || self.shape.n == 0 {
            0
        } else {
            self.shape.batch * self.tasks.rows.count() * self.tasks.cols.count()
        }
    }

    /// The matrix, rows and columns of a task. Consecutive tasks go to one thread, or to threads that share an L3 cache,
    /// so they have the same columns.
    #[inline]
    pub fn task(&self, index: usize) -> (usize, Range<usize>, Range<usize>) {
        let TaskGrid { rows, cols } = &self.tasks;
        // A small GEMM has one task, and the divisions would show.
        if index == 0 {
            return (0, rows.part(0), cols.part(0));
        }
        let (column, row) = (index / rows.count(), index % rows.count());
        (column / cols.count(), rows.part(row), cols.part(column % cols.count()))
    }
}
