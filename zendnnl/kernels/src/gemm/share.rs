//! Sharing the products of one parallel region among threads.

use zendnnl_base::matmul::Shape;

use crate::split::Split;

/// The work, in cycles, that pays for one more thread.
const CYCLES_PER_THREAD: f64 = 12_000.0;
/// Tasks are cut finer than one to a thread, up to this many, so that a slow thread can take fewer.
const TASKS_PER_THREAD: usize = 8;
/// The least work, in cycles, in a task that is cut for that reason.
const CYCLES_PER_TASK: f64 = 200_000.0;

// What moving an element of B costs, as rows to multiply it by, and one of A, as columns.
const B_READ_ROWS: usize = 6;
const B_EXPAND_ROWS: usize = 6;
const B_PACK_ROWS: usize = 18;
const A_READ_COLS: usize = 8;
const A_PREPARE_COLS: usize = 32;

/// The threads are expected to end this share of a task apart.
const STRAGGLE: f64 = 0.2;
/// A panel takes this much longer alone than in a wide tile.
const LONE_PANEL_PENALTY: f64 = 0.25;

/// Finishing an element of the output takes about this long.
const EPILOGUE_CYCLES: f64 = 0.5;

/// The rows and the columns of the tasks.
pub type Grid = (Split, Split);

/// What the cost of a product depends on.
pub struct Sides {
    pub shape: Shape,
    pub tile_rows: usize,
    pub strip_cols: usize,
    pub panel_cols: usize,
    pub products_per_cycle: usize,
    pub packs_b: bool,
    pub expands_b: bool,
    pub prepares_a: bool,
}

impl Sides {
    #[inline]
    pub fn cycles(&self) -> f64 {
        let Shape { batch, m, k, n, .. } = self.shape;
        if m == 0 {
            return 0.0;
        }
        let per_column = m.max(self.b_cost()) as f64 * k as f64 / self.products_per_cycle as f64
            + m as f64 * EPILOGUE_CYCLES;
        batch as f64 * n as f64 * per_column
    }

    #[inline]
    fn b_cost(&self) -> usize {
        B_READ_ROWS + usize::from(self.packs_b) * B_PACK_ROWS + usize::from(self.expands_b) * B_EXPAND_ROWS
    }

    fn a_cost(&self) -> usize {
        if self.prepares_a { A_PREPARE_COLS } else { A_READ_COLS }
    }

    /// The promising ways to cut a matrix into about so many tasks.
    fn grids(&self, tasks: usize, threads: usize, coarsest: Grid) -> impl Iterator<Item = Grid> {
        let (Shape { m, n, .. }, fewest) = (self.shape, coarsest.0.count());
        // This many parts would move the least, if lengths could be cut anywhere.
        let ideal =
            (tasks as f64 * m as f64 * self.a_cost() as f64 / (n as f64 * self.b_cost() as f64)).sqrt();
        let needed = fewest.max(ideal as usize).max(tasks.div_ceil(n.div_ceil(self.panel_cols)));
        let most = m.div_ceil(self.tile_rows).min(tasks).min(3 * needed + 4).max(fewest);
        (fewest..=most).flat_map(move |row_parts| {
            // Memory may force more tasks than were asked for; whole rounds of them keep every thread busy.
            let tasks = tasks.max((row_parts * coarsest.1.count()).next_multiple_of(threads));
            self.col_splits(tasks, row_parts).map(move |cols| (Split::into_parts(m, 1, row_parts), cols))
        })
    }

    /// The cuts of the columns, at strips or at panels, that give just under or just over so many tasks.
    fn col_splits(&self, tasks: usize, row_parts: usize) -> impl Iterator<Item = Split> {
        let units = [self.strip_cols, self.panel_cols]
            .into_iter()
            .take(1 + usize::from(self.strip_cols > self.panel_cols));
        let counts = [tasks / row_parts, tasks.div_ceil(row_parts)];
        units.flat_map(move |unit| counts.map(|count| Split::into_parts(self.shape.n, unit, count)))
    }

    /// How late the last thread ends, in units of its own. Each cut of the rows reads B once more, and each cut of the columns A.
    fn finish_time(&self, (rows, cols): Grid, threads: usize) -> f64 {
        let (rounds, width) = ((rows.count() * cols.count()).div_ceil(threads), cols.longest());
        let lone_cols = if self.strip_cols > self.panel_cols { width % self.strip_cols } else { 0 };
        let width = (width + self.a_cost()) as f64 + LONE_PANEL_PENALTY * lone_cols as f64;
        let time = (rounds as f64 + STRAGGLE) * (rows.longest() + self.b_cost()) as f64 * width;
        // The costs of moving are guesses, but idle threads are certain, so they weigh more.
        let longest = rows.longest() as f64 * cols.longest() as f64;
        let imbalance = (rounds * threads) as f64 * longest / (self.shape.m as f64 * self.shape.n as f64);
        time * imbalance * imbalance
    }
}

/// The threads of a region, and how finely its work is cut.
pub struct Share {
    pub threads: usize,
    tasks: usize,
    cycles: f64,
}

impl Share {
    /// For `cycles` of work in `matrices` products.
    #[inline]
    pub fn new(cycles: f64, matrices: usize, most_threads: usize) -> Self {
        let threads = most_threads.min((cycles / CYCLES_PER_THREAD) as usize).max(1);
        // Several products do not cut evenly, so only small tasks can balance them.
        let fewest = if matrices > 1 { TASKS_PER_THREAD / 2 } else { 1 };
        let per_thread = if threads == 1 {
            1
        } else {
            ((cycles / CYCLES_PER_TASK) as usize / threads).clamp(fewest, TASKS_PER_THREAD)
        };
        Self { threads, tasks: threads * per_thread, cycles }
    }

    /// Cuts each matrix of a product that takes `cycles` into its part of the tasks, no coarser than
    /// `coarsest`, in the way that ends soonest.
    pub fn cut(&self, sides: &Sides, cycles: f64, coarsest: Grid) -> Grid {
        let part = (cycles / self.cycles * self.tasks as f64 / sides.shape.batch as f64).ceil() as usize;
        let (threads, most_rounds) = match part < self.tasks {
            true => (part.max(1), 1),
            false => (self.threads, self.tasks / self.threads),
        };
        let rounds = std::iter::successors(Some(most_rounds), |&rounds| (rounds > 1).then_some(rounds / 2));
        let grids = rounds.flat_map(|rounds| sides.grids(rounds * threads, threads, coarsest));
        let timed = grids.map(|grid| (sides.finish_time(grid, threads), grid));
        timed.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(coarsest, |(_, grid)| grid)
    }
}
