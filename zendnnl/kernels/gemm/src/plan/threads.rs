//! Step 3: cutting the GEMMs of one parallel region into tasks. Threads split M and N, and K only at its fixed sections.

use zendnnl_base::matmul::Shape;
use zendnnl_util::parallel::Parallelism;
use zendnnl_util::partition::Partition;

use super::{Blocking, Route, Selection, TaskGrid};

/// The most tasks for each thread. Every cut makes a GEMM read one of its operands once more.
const MAX_TASKS_PER_THREAD: usize = 8;

// The cost of moving an element of B, as the rows of A that it could be multiplied by in that time.
const RHS_READ_ROWS: usize = 6;
const RHS_UNPACK_ROWS: usize = 6;
const RHS_PACK_ROWS: usize = 18;
/// A model reads each weight once for a token, so with few rows B comes from memory.
const RHS_STREAM_ROWS: usize = 18;
// Likewise for an element of A, as columns of B.
const LHS_READ_COLS: usize = 8;
const LHS_PACK_COLS: usize = 32;

/// The threads are expected to finish this fraction of a task apart.
const STRAGGLE: f64 = 0.2;
/// A panel takes this much longer by itself than in a tile that spans several.
const LONE_PANEL_PENALTY: f64 = 0.25;
/// The cycles that the epilogue takes for each element of the output.
const EPILOGUE_CYCLES: f64 = 0.5;

/// A rough model of a GEMM's time.
pub struct Cost {
    shape: Shape,
    mr: usize,
    /// Tasks are a multiple of these rows.
    row_unit: usize,
    /// The rows that are multiplied in the time that a vector kernel takes for one.
    speedup: usize,
    /// Tasks are best a multiple of these columns.
    preferred_cols: usize,
    /// They must be a multiple of these.
    panel_cols: usize,
    multiply_adds_per_cycle: usize,
    /// What moving B costs, in rows of arithmetic.
    rhs_rows: usize,
    /// What moving A costs, in columns of arithmetic.
    lhs_cols: usize,
}

impl Cost {
    #[inline]
    pub fn new(shape: Shape, selection: &Selection, blocking: &Blocking) -> Self {
        let kernel = selection.kernel;
        let [mr, preferred_cols, panel_cols] = match &selection.in_place {
            Some(plan) => [plan.kernel.mr, plan.task_col_unit, plan.kernel.nr],
            // The plan for blocks is for all the rows.
            None if selection.blocks.is_some() => [shape.m, selection.nr, selection.nr],
            None if selection.route == Route::Gemv => [selection.mr, kernel.rhs.lanes, kernel.rhs.lanes],
            None => [selection.mr, selection.nr, selection.nr.min(kernel.rhs.nr)],
        };
        let unpacks_to_memory = selection.route == Route::Unpacking
            || (selection.unpack_to_memory().is_some() && !selection.unpacks_in_registers);
        Self {
            shape,
            mr,
            row_unit: selection.row_unit(),
            speedup: selection.matrix.map_or(1, |matrix| matrix.speedup),
            preferred_cols,
            panel_cols,
            multiply_adds_per_cycle: 2 * kernel.rhs.lanes * kernel.lhs.kr(),
            rhs_rows: RHS_READ_ROWS
                + usize::from(selection.route == Route::Packing) * RHS_PACK_ROWS
                + usize::from(unpacks_to_memory) * RHS_UNPACK_ROWS,
            lhs_cols: if blocking.lhs_stride.is_some() { LHS_PACK_COLS } else { LHS_READ_COLS },
        }
    }

    #[inline]
    pub fn cycles(&self) -> f64 {
        let Shape { batch, m, k, n, .. } = self.shape;
        if m == 0 {
            return 0.0;
        }
        let per_column = (m >> self.speedup.ilog2()).max(self.rhs_rows).max(RHS_STREAM_ROWS) as f64
            * k as f64
            / self.multiply_adds_per_cycle as f64
            + m as f64 * EPILOGUE_CYCLES;
        batch as f64 * n as f64 * per_column
    }

    /// The promising ways to cut one matrix into about so many tasks, none coarser than `largest`.
    fn grids(&self, tasks: usize, threads: usize, largest: TaskGrid) -> impl Iterator<Item = TaskGrid> {
        let (Shape { m, n, .. }, fewest) = (self.shape, largest.rows.count());
        // This many parts of the rows would move the least data, if the output could be cut anywhere.
        let ideal =
            (tasks as f64 * m as f64 * self.lhs_cols as f64 / (n as f64 * self.rhs_rows as f64)).sqrt();
        let needed = fewest.max(ideal as usize).max(tasks.div_ceil(n.div_ceil(self.panel_cols)));
        let most = m.div_ceil(self.mr).min(tasks).min(3 * needed + 4).max(fewest);
        (fewest..=most).flat_map(move |row_parts| {
            // The caches may force more tasks than were asked for. A multiple of the threads keeps all of them busy.
            let tasks = tasks.max((row_parts * largest.cols.count()).next_multiple_of(threads));
            let rows = Partition::into_parts(m, self.row_unit, row_parts);
            self.col_partitions(tasks, row_parts).map(move |cols| TaskGrid { rows, cols })
        })
    }

    /// The cuts of the columns, at either unit, that give just under or just over so many tasks.
    fn col_partitions(&self, tasks: usize, row_parts: usize) -> impl Iterator<Item = Partition> {
        let units = [self.preferred_cols, self.panel_cols]
            .into_iter()
            .take(1 + usize::from(self.preferred_cols > self.panel_cols));
        let counts = [tasks / row_parts, tasks.div_ceil(row_parts)];
        units.flat_map(move |unit| counts.map(|count| Partition::into_parts(self.shape.n, unit, count)))
    }

    /// When the last thread finishes, in arbitrary units. Each cut of the rows reads B once more, and each cut of the
    /// columns reads A once more.
    fn finish_time(&self, TaskGrid { rows, cols }: TaskGrid, threads: usize) -> f64 {
        let (rounds, width) = ((rows.count() * cols.count()).div_ceil(threads), cols.longest());
        let lone_cols = if self.preferred_cols > self.panel_cols { width % self.preferred_cols } else { 0 };
        let width = (width + self.lhs_cols) as f64 + LONE_PANEL_PENALTY * lone_cols as f64;
        let time = (rounds as f64 + STRAGGLE) * (rows.longest() + self.rhs_rows) as f64 * width;
        // The costs of moving data are guesses, but idle threads are certain, so imbalance weighs more.
        let largest_task = rows.longest() as f64 * cols.longest() as f64;
        let imbalance =
            (rounds * threads) as f64 * largest_task / (self.shape.m as f64 * self.shape.n as f64);
        time * imbalance * imbalance
    }
}

/// The threads of a parallel region, and the work that they share.
pub struct Team {
    pub threads: usize,
    tasks: usize,
    cycles: f64,
}

impl Team {
    /// For `cycles` of work on `matrices` output matrices.
    #[inline]
    pub fn new(cycles: f64, matrices: usize, max_threads: usize) -> Self {
        let Parallelism { threads, tasks_per_thread } = Parallelism::new(cycles, max_threads);
        // Several matrices do not cut evenly, so only small tasks can balance them.
        let fewest = if matrices > 1 { MAX_TASKS_PER_THREAD / 2 } else { 1 };
        Self { threads, tasks: threads * tasks_per_thread.clamp(fewest, MAX_TASKS_PER_THREAD), cycles }
    }

    /// One of so many equal parts of it, with a task for each thread.
    pub(super) fn part(&self, parts: usize) -> Self {
        let threads = (self.threads / parts).max(1);
        Self { threads, tasks: threads, cycles: self.cycles }
    }

    /// Cuts each matrix of a GEMM into its share of the region's tasks, in the way that finishes soonest.
    pub(super) fn cut(&self, cost: &Cost, largest: TaskGrid) -> TaskGrid {
        let share =
            (cost.cycles() / self.cycles * self.tasks as f64 / cost.shape.batch as f64).ceil() as usize;
        let (threads, most_rounds) =
            if share < self.tasks { (share.max(1), 1) } else { (self.threads, self.tasks / self.threads) };
        let rounds = std::iter::successors(Some(most_rounds), |&rounds| (rounds > 1).then_some(rounds / 2));
        let grids = rounds.flat_map(|rounds| cost.grids(rounds * threads, threads, largest));
        let timed = grids.map(|grid| (cost.finish_time(grid, threads), grid));
        timed.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(largest, |(_, grid)| grid)
    }
}
