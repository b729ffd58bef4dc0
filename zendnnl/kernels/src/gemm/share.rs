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

/// Finishing an element of the output takes about this long.
const EPILOGUE_CYCLES: f64 = 0.5;

/// What the cost of a product depends on.
pub struct Sides {
    pub shape: Shape,
    pub tile: (usize, usize),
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
    /// `coarsest`, in the way that ends soonest. Each cut of the rows reads B once more, and each cut of the columns A.
    pub fn cut(&self, sides: &Sides, cycles: f64, coarsest: (Split, Split)) -> (Split, Split) {
        let (Shape { batch, m, n, .. }, (tile_rows, strip_cols)) = (sides.shape, sides.tile);
        let tasks =
            ((cycles / self.cycles * self.tasks as f64 / batch as f64).ceil() as usize).clamp(1, self.tasks);
        let threads = if tasks == self.tasks { self.threads } else { tasks };

        let fewest = coarsest.0.count();
        let grids = (fewest..=m.div_ceil(tile_rows).min(tasks).max(fewest)).flat_map(|row_parts| {
            let rows = Split::into_parts(m, 1, row_parts);
            // Memory may force more tasks than were asked for; whole rounds of them keep every thread busy.
            let tasks = tasks.max((row_parts * coarsest.1.count()).next_multiple_of(threads));
            [tasks / row_parts, tasks.div_ceil(row_parts)]
                .map(|col_parts| (rows, Split::into_parts(n, strip_cols, col_parts)))
        });
        let a_cost = if sides.prepares_a { A_PREPARE_COLS } else { A_READ_COLS };
        let finish_time = |(rows, cols): &(Split, Split)| {
            let rounds = (rows.count() * cols.count()).div_ceil(threads);
            rounds * (rows.longest() + sides.b_cost()) * (cols.longest() + a_cost)
        };
        grids.min_by_key(finish_time).unwrap_or(coarsest)
    }
}
