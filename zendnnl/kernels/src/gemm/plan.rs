//! Choosing the route, blocks, tasks and threads of a product. A plan is a pure function of its inputs.
//!
//! A task is a rectangle of the output. Within it, for each block of K, a block of A stays in the
//! second-level cache while the panels of B pass by, each fetched during the arithmetic on the last.

use std::ops::Range;

use zendnnl_base::matmul::Shape;
use zendnnl_base::raw::RawMatrix;
use zendnnl_runtime::Caches;
use zendnnl_simd::CACHE_LINE;

use super::dots::DOT_ROWS;
use super::epilogue::TileBuffer;
use super::kernel::Kernel;
use super::pack::WORD;
use crate::split::Split;

/// Up to this many rows, packed weights are bound by memory more than by arithmetic.
const STREAM_ROWS: usize = 24;
/// Up to this many rows, plain weights are read sooner than they are packed.
const IN_PLACE_ROWS: usize = 8;
/// The rows of plain weights that are read side by side: no more streams than a CPU's prefetcher follows.
const IN_PLACE_DEPTH: usize = 16;
/// A longer block of K gains nothing, and leaves room for fewer rows of A.
const BLOCK_DEPTH: usize = 512;
/// The side of a block that is packed from dense rows. Shorter pieces of a row would be slow to read.
const PACK_SIDE: usize = 256;
/// The most rows in a task, however short K is.
const TASK_ROWS: usize = 1024;

/// The work, in cycles, that pays for one more thread.
const CYCLES_PER_THREAD: f64 = 12_000.0;
/// Tasks are cut finer than one to a thread, up to this many, so that a slow thread can take fewer.
const TASKS_PER_THREAD: usize = 8;
/// The least work, in cycles, in a task that is cut for that reason.
const CYCLES_PER_TASK: f64 = 200_000.0;
/// Reading an element of B takes as long as multiplying it by this many rows.
const B_READ_ROWS: usize = 6;
/// Packing an element of B takes as long as multiplying it by this many rows.
const B_PACK_ROWS: usize = 24;
/// Fetching an element of A takes as long as multiplying it by this many columns.
const A_READ_COLS: usize = 8;
/// Finishing an element of the output takes as long as this many steps of K.
const EPILOGUE_DEPTH: f64 = 16.0;

/// What a plan depends on.
pub struct Problem {
    pub shape: Shape,
    pub a: RawMatrix,
    /// B, unless it is packed.
    pub plain_b: Option<RawMatrix>,
}

/// How B reaches the micro-kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// It was packed beforehand.
    Packed,
    /// It was packed beforehand, and A has so few rows that B is best read from end to end.
    Stream,
    /// Each block is packed into scratch memory when its turn comes.
    Pack,
    /// Its dense rows are read where they lie.
    InPlace,
    /// Its dense columns are read where they lie.
    Dots,
}

#[derive(Debug)]
pub struct Plan {
    pub route: Route,
    pub threads: usize,
    /// The rows of the tasks.
    pub rows: Split,
    /// The columns of the tasks.
    pub cols: Split,
    /// The blocks of K.
    pub depth: Split,
    /// The columns in a block of B.
    pub block_cols: usize,
    /// The most of a block of K that a tile covers before the tile below has its turn.
    pub slice_depth: usize,
    /// The most rows in a tile.
    pub tile_rows: usize,
    /// The most columns in a tile: one panel, or several for a few rows.
    pub strip_cols: usize,
    /// Whether B is fetched ahead of its use.
    pub prefetches: bool,
    /// The stride, in elements, of the copy of a block of A; `None` if A is read where it lies.
    pub a_copy_stride: Option<usize>,
    pub scratch: ScratchLayout,
}

/// Offsets into a thread's scratch memory, which starts with a [`TileBuffer`].
#[derive(Debug)]
pub struct ScratchLayout {
    pub a_block: usize,
    pub b_block: usize,
    /// Sums that are not finished yet.
    pub partial_sums: usize,
    pub bytes: usize,
}

impl Plan {
    pub fn new(problem: &Problem, kernel: &Kernel, caches: Caches, threads: usize) -> Self {
        let Shape { m, k, n } = problem.shape;
        let (l1, l2) = (caches.l1 / WORD, caches.l2 / WORD);
        let b_is_small = k.saturating_mul(problem.plain_b.map_or(n, |b| b.row_stride.max(n))) <= l1;
        let b_has_dense_rows = problem.plain_b.is_some_and(|b| b.has_dense_rows());
        let route = Route::choose(problem, kernel, b_is_small);

        let (tile_rows, strip_cols) = match route {
            Route::Dots => (m.min(DOT_ROWS), kernel.lanes),
            Route::Packed | Route::Pack => (m.min(kernel.tiles.rows), kernel.panel_cols),
            Route::Stream | Route::InPlace => {
                (m.min(kernel.tiles.rows), kernel.tiles.panels(m) * kernel.panel_cols)
            }
        };
        // This must not depend on the threads, as it fixes the order of the sums of `Dots`.
        let max_depth = match route {
            Route::InPlace if !b_is_small => IN_PLACE_DEPTH,
            Route::Dots => l2 / 2 / (kernel.lanes + IN_PLACE_ROWS),
            Route::Stream => l2 / 2 / m.max(1),
            Route::Pack if b_has_dense_rows => PACK_SIDE.min(l2 / 4 / PACK_SIDE),
            _ => BLOCK_DEPTH.min(l2 / 8 / kernel.panel_cols),
        };
        let depth = Split::at_most(k, kernel.lanes, max_depth);
        let slice_depth = if route == Route::Stream && m > tile_rows { l1 / 4 / strip_cols } else { k };
        let block_cols = match route {
            Route::Pack if b_has_dense_rows => PACK_SIDE.next_multiple_of(strip_cols),
            Route::Pack | Route::Packed => strip_cols,
            Route::Stream | Route::InPlace | Route::Dots => n,
        };

        let max_rows = if m <= STREAM_ROWS {
            STREAM_ROWS
        } else {
            (l2 / 2 / depth.longest().max(1)).clamp(1, TASK_ROWS)
        };
        let max_cols = if depth.count() > 1 { l2 / m.clamp(1, max_rows) } else { n };
        let coarsest = (Split::at_most(m, 1, max_rows), Split::at_most(n, strip_cols, max_cols));

        let cycles =
            m.max(B_READ_ROWS) as f64 * n as f64 * (k as f64 + EPILOGUE_DEPTH) / (2 * kernel.lanes) as f64;
        let threads = threads.min((cycles / CYCLES_PER_THREAD) as usize).max(1);
        let (rows, cols) = if threads == 1 || m == 0 {
            coarsest
        } else {
            let tasks = threads * ((cycles / CYCLES_PER_TASK) as usize / threads).clamp(1, TASKS_PER_THREAD);
            share_out(problem.shape, route, coarsest, (tile_rows, strip_cols), tasks, threads)
        };

        // An odd number of cache lines spreads the rows of a tile over the cache's sets.
        let line = CACHE_LINE / WORD;
        let a_copy_stride =
            (!problem.a.has_dense_rows()).then(|| depth.longest().next_multiple_of(line) | line);
        let b_cols = match route {
            Route::Pack => block_cols.min(kernel.whole_vectors(n)),
            Route::InPlace => kernel.panel_cols,
            _ => 0,
        };
        let kept_cols = if depth.count() > 1 { kernel.whole_vectors(cols.longest()) } else { strip_cols };
        let scratch = ScratchLayout::new(
            rows.longest() * a_copy_stride.unwrap_or(0),
            depth.longest() * b_cols,
            rows.longest() * kept_cols,
        );

        // The CPU follows the several streams of a wide tile, or of plain rows, better by itself.
        let prefetches =
            !b_is_small && strip_cols == kernel.panel_cols && !matches!(route, Route::InPlace | Route::Dots);
        let threads = threads.min(rows.count().saturating_mul(cols.count()));
        Self {
            route,
            threads,
            rows,
            cols,
            depth,
            block_cols,
            slice_depth,
            tile_rows,
            strip_cols,
            prefetches,
            a_copy_stride,
            scratch,
        }
    }

    #[inline]
    pub fn tasks(&self) -> usize {
        if self.rows.longest() == 0 || self.cols.longest() == 0 {
            0
        } else {
            self.rows.count() * self.cols.count()
        }
    }

    /// The rows and columns of a task. Neighbours run together, and share columns of B in the last-level cache.
    #[inline]
    pub fn task(&self, index: usize) -> (Range<usize>, Range<usize>) {
        (self.rows.part(index % self.rows.count()), self.cols.part(index / self.rows.count()))
    }
}

impl Route {
    #[inline]
    fn choose(problem: &Problem, kernel: &Kernel, b_is_small: bool) -> Self {
        let Shape { m, k, n } = problem.shape;
        let few_rows = m <= IN_PLACE_ROWS;
        match problem.plain_b {
            None if m <= STREAM_ROWS => Self::Stream,
            None => Self::Packed,
            // With so few columns, most lanes of a tile would be padding.
            Some(b) if b.has_dense_cols() && k >= 4 * kernel.lanes && (few_rows || n <= kernel.lanes / 4) => {
                Self::Dots
            }
            Some(b) if b.has_dense_rows() && (few_rows || b_is_small) => Self::InPlace,
            Some(_) => Self::Pack,
        }
    }
}

/// Cuts the output into about `tasks` rectangles, no coarser than `coarsest`, in the way that lets
/// `threads` finish soonest. Each cut of the rows reads B once more, and each cut of the columns A.
fn share_out(
    shape: Shape,
    route: Route,
    coarsest: (Split, Split),
    (tile_rows, strip_cols): (usize, usize),
    tasks: usize,
    threads: usize,
) -> (Split, Split) {
    let b_cost = if route == Route::Pack { B_PACK_ROWS } else { B_READ_ROWS };
    let fewest = coarsest.0.count();
    let most = shape.m.div_ceil(tile_rows).clamp(fewest, fewest + tasks);
    let grids = (fewest..=most).flat_map(|row_parts| {
        let rows = Split::into_parts(shape.m, 1, row_parts);
        // Memory may force more tasks than were asked for; whole rounds of them keep every thread busy.
        let tasks = tasks.max((row_parts * coarsest.1.count()).next_multiple_of(threads));
        [tasks / row_parts, tasks.div_ceil(row_parts)]
            .map(|col_parts| (rows, Split::into_parts(shape.n, strip_cols, col_parts)))
    });
    let finish_time = |(rows, cols): &(Split, Split)| {
        let rounds = (rows.count() * cols.count()).div_ceil(threads);
        rounds * (rows.longest() + b_cost) * (cols.longest() + A_READ_COLS)
    };
    grids.min_by_key(finish_time).unwrap_or(coarsest)
}

impl ScratchLayout {
    fn new(a_words: usize, b_words: usize, sum_words: usize) -> Self {
        let after = |offset: usize, words: usize| offset + (words * WORD).next_multiple_of(CACHE_LINE);
        let a_block = size_of::<TileBuffer>();
        let b_block = after(a_block, a_words);
        let partial_sums = after(b_block, b_words);
        Self { a_block, b_block, partial_sums, bytes: after(partial_sums, sum_words) }
    }
}
