//! Choosing the kernel, route, blocks and tasks of a product. A plan is a pure function of its inputs.
//!
//! A task is a rectangle of the output. Within it, for each block of K, a block of A stays in the
//! caches while the panels of B pass by, each fetched during the arithmetic on the last.

use std::ops::Range;

use zendnnl_base::DataType;
use zendnnl_base::matmul::{Encoding, Shape, Source, WeightsInfo};
use zendnnl_base::raw::RawMatrix;
use zendnnl_runtime::{Core, Design};
use zendnnl_simd::{CACHE_LINE, MAX_LANES};

use super::arithmetic::Word;
use super::corrections::ColumnTerms;
use super::dots::DOT_ROWS;
use super::epilogue::TileBuffer;
use super::in_place;
use super::kernel::{Family, Kernel};
use super::micro::MAX_ROWS;
use super::panels::{Format, PanelLayout, WORD};
use super::share::{Share, Sides};
use super::source::{self, Fold, RowState};
use super::{reader, wide};
use crate::split::Split;

/// Up to this many rows, packed weights are bound by memory more than by arithmetic.
const STREAM_ROWS: usize = 24;
/// Up to this many rows, dot products are the fastest way to read plain floats with dense columns.
const MOST_ROWS_FOR_DOTS: usize = 4;
/// The values of K in a block of dot products. It sets the order of their sums, so it depends on no cache's size.
const DOTS_DEPTH: usize = 4096;
/// A longer block of K, in words, gains nothing.
const BLOCK_WORDS: usize = 1024;
/// A block of K is short enough for the cache to hold this many rows of A, which share each reading of B.
const BLOCK_ROWS: usize = 128;
/// The bytes in Zen 3's second-level cache, whatever a hypervisor says.
const ZEN_3_L2: usize = 512 << 10;
/// The most rows of a tile that keeps its float sums in 32 registers, beside the integer ones of a fold.
const ROOMY_FOLD_ROWS: usize = 3;
/// Up to this many rows, Zen 3 widens bytes to pairs in each tile sooner than it does so once, in memory.
const WIDENING_ROWS: usize = 64;
/// Panels and tables of no more rows than this end before a second stream has got up to speed.
const SHORT_DEPTH: usize = 1024;
/// The bytes from a line to the next in its set of the first-level cache.
const CACHE_WAY: usize = 4 << 10;
/// The panels that pay for a copy of A.
const COPY_PANELS: usize = 32;
/// Shorter runs of a window are copied sooner than a tile turns from one to the next.
const SHORTEST_RUN: usize = 16;
/// The most values of K in a block, however few rows there are.
const MAX_DEPTH: usize = 16 << 10;
/// The side of a block that is packed from dense rows. Shorter pieces of a row would be slow to read.
const PACK_SIDE: usize = 256;
/// The most rows in a task, however short K is.
const TASK_ROWS: usize = 1024;
/// Blocks of K start at a multiple of this, or of a fold: whole steps, vectors and rounds. Integers need twice
/// as much, for whole blocks of GGML's.
const DEPTH_UNIT: usize = 16;

/// What a plan depends on.
pub struct Problem<'a> {
    pub shape: Shape,
    pub a: &'a Source<'a>,
    /// If the matrix of A has only a shape and a type, and its rows are windows: the length of their runs.
    pub window_run: Option<usize>,
    pub b: &'a WeightsInfo,
    /// B, unless it is packed.
    pub plain_b: Option<RawMatrix>,
    /// Whether the order of the sums must not depend on M.
    pub is_batch_invariant: bool,
    /// The products that are added up in each sum.
    pub terms: usize,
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
    /// A has so few rows that one of the [`in_place`] micro-kernels reads it once, where it lies.
    InPlace,
    /// It is small, and its dense rows serve as panels.
    AsPanels,
    /// Its dense columns are read where they lie, as dot products.
    Dots,
}

#[derive(Debug)]
pub struct Plan {
    pub family: &'static Family,
    pub kernel: &'static Kernel,
    pub route: Route,
    pub shape: Shape,
    /// The values of K in a fold, or zero.
    pub fold: usize,
    /// The rows of the tasks.
    pub rows: Split,
    /// The columns of the tasks.
    pub cols: Split,
    /// The blocks of K.
    pub depth: Split,
    /// They, and slices, start at a multiple of this.
    pub depth_unit: usize,
    /// For [`Route::InPlace`]. The tiles of packed weights then serve only its last few columns, which are packed.
    pub in_place: Option<in_place::Plan>,
    /// The columns in a block of B.
    pub block_cols: usize,
    /// The most of a block of K that a tile covers before the tile below has its turn, or that is expanded at once.
    pub slice_depth: usize,
    /// The most rows in a tile.
    pub tile_rows: usize,
    /// The most columns in a tile: one panel, or several for a few rows.
    pub strip_cols: usize,
    /// Whether whole panels are decoded in registers instead of being expanded.
    pub decodes_in_registers: bool,
    /// Whether B is fetched ahead of its use.
    pub prefetches: bool,
    /// How many bytes ahead of the arithmetic a stream is fetched.
    pub stream_distance: usize,
    /// Whether a stream is fetched all the way into the first-level cache.
    pub fetches_near: bool,
    /// The stride, in bytes, of a prepared block of A; `None` if A is read where it lies.
    pub a_stride: Option<usize>,
    /// The length of the runs of windows, if tiles read them where they lie.
    pub run_in_place: Option<usize>,
    /// Of a block that is packed into scratch memory.
    pub b_block: Option<PanelLayout>,
    /// Whether the sums of a whole task are kept from one pass to the next.
    pub keeps_sums: bool,
    /// Whether the sums of B's columns are needed.
    pub sums_columns: bool,
    /// Whether integer accumulators can wrap, so that their true values are kept beside them.
    pub keeps_carries: bool,
    staging_bytes: usize,
    pub scratch: ScratchLayout,
}

/// Offsets into a thread's scratch memory, which starts with a [`TileBuffer`].
#[derive(Debug, Default)]
pub struct ScratchLayout {
    pub a_words: usize,
    pub run_starts: usize,
    pub staging: usize,
    pub row_states: usize,
    pub folds: usize,
    pub b_block: usize,
    pub expanded: usize,
    pub column_sums: usize,
    pub column_terms: usize,
    pub partial_sums: usize,
    pub carries: usize,
    pub interleaved: usize,
    pub interleaved_folds: usize,
    pub tables: usize,
    pub reader: usize,
    pub bytes: usize,
}

impl Plan {
    /// The plan for one thread.
    #[inline]
    pub fn new(problem: &Problem<'_>, family: &'static Family, core: Core) -> Self {
        let Problem { shape: shape @ Shape { m, k, n, .. }, a, window_run, b, plain_b, terms, .. } = *problem;
        let (geometry, format, a_matrix) =
            (family.geometry, Format::of(b.data_type), RawMatrix::from(&a.matrix));
        let b_extent = k.saturating_mul(plain_b.map_or(n, |b| b.row_stride.max(n)));
        let b_is_small = b.data_type.bytes_for(b_extent.saturating_mul(terms)) <= core.l1;
        let route = Route::choose(problem, geometry.lanes, b_is_small);
        let (kernel, fold) =
            if route == Route::Dots { (family.float(b), 0) } else { family.choose(a, shape.a_group_size, b) };
        let word = kernel.word;
        let in_place = plain_b
            .filter(|_| route == Route::Pack)
            .and_then(|plain| in_place::Plan::new(problem, &plain, kernel, fold, core));
        let route = if in_place.is_some() { Route::InPlace } else { route };
        let packs_rows = route == Route::Pack && plain_b.is_some_and(|b| reader::is_by_rows(&b));

        // With time to spare, loading and decoding B again for each tile is cheaper than any store.
        let has_slack = matches!(core.design, Design::Zen4 | Design::Zen5) && geometry.lanes == MAX_LANES;
        let decodes_again = match core.design {
            Design::Zen3 => word != Word::Pair || m <= WIDENING_ROWS,
            _ => has_slack || m <= STREAM_ROWS,
        };
        let in_registers = kernel.decoder.as_ref().filter(|decoder| {
            let has_whole_steps = !b.has_groups() || b.group_size.is_multiple_of(format.depth());
            has_whole_steps && (m <= decoder.tiles.rows || decoder.is_cheap && decodes_again)
        });
        let tiles = in_registers.map_or(&kernel.tiles, |decoder| &decoder.tiles);
        let tile_rows = match route {
            Route::Dots => m.min(DOT_ROWS),
            _ if fold > 0 && has_slack && m > tiles.rows => ROOMY_FOLD_ROWS,
            // With every register taken, Zen 3 multiplies pairs a little more slowly.
            _ if core.design == Design::Zen3 && word == Word::Pair && fold == 0 && m > STREAM_ROWS => {
                tiles.rows.min(MAX_ROWS - 1)
            }
            _ => m.min(tiles.rows),
        };
        let has_one_stream = match core.design {
            Design::Zen4 => has_slack && fold > 0 && k <= SHORT_DEPTH,
            Design::Zen5 => !b_is_small,
            Design::Zen3 | Design::Other => false,
        };
        let strip_cols = match (route, &kernel.decoder, in_registers) {
            (Route::Dots, ..) => geometry.lanes,
            (Route::Stream, ..) if has_one_stream => geometry.panel_cols,
            (Route::Stream | Route::AsPanels, None, _) => kernel.tiles.panels(m) * geometry.panel_cols,
            (Route::Stream | Route::AsPanels, _, Some(decoder)) => {
                decoder.tiles.panels(m) * geometry.panel_cols
            }
            _ => geometry.panel_cols,
        };
        let block_cols = match route {
            Route::Pack if packs_rows => PACK_SIDE,
            Route::Pack | Route::Packed => strip_cols,
            Route::Stream | Route::InPlace | Route::AsPanels | Route::Dots => n,
        };

        // On Zen 3 a longer block of K gains more than A loses by spilling into the third-level cache.
        let a_room = (core.l2 / 2).max(if core.design == Design::Zen3 { ZEN_3_L2 } else { 0 });
        let l2 = core.l2 / WORD;
        let max_depth = match route {
            Route::InPlace => in_place.map_or(k, |plan| plan.max_depth),
            Route::Dots => DOTS_DEPTH,
            Route::Stream => MAX_DEPTH.min(l2 / 2 / m.max(1) * word.depth()),
            Route::Pack if packs_rows => PACK_SIDE.min(l2 / 4 / PACK_SIDE),
            _ => {
                // Short folds may take half of the cache, beside the words.
                let folds = core.l2 / 2 / BLOCK_ROWS / size_of::<Fold>();
                (BLOCK_WORDS.min(a_room / WORD / BLOCK_ROWS) * word.depth()).min(if fold > 0 {
                    folds * fold
                } else {
                    usize::MAX
                })
            }
        };
        let depth_unit =
            if fold == 0 { DEPTH_UNIT.max(reader::BLOCK_STEPS * reader::step_depth(format)) } else { fold };
        let depth = Split::at_most(k, depth_unit, max_depth);
        let longest = depth.longest();
        let slice_depth = if route == Route::Stream {
            let (bytes, depth) =
                if in_registers.is_some() { (format.bytes(), format.depth()) } else { (WORD, word.depth()) };
            (core.l1 / 2 / (geometry.panel_cols * bytes) * depth).max(depth_unit)
        } else {
            longest
        };

        // Rows that meet in one set of the cache are worth a copy, if enough panels use it.
        let a_collides = m > STREAM_ROWS
            && n >= COPY_PANELS * geometry.panel_cols
            && a_matrix.data_type.bytes_for(a_matrix.row_stride).is_multiple_of(CACHE_WAY);
        let a_is_words =
            matches!((a_matrix.data_type, word), (DataType::F32, Word::F32) | (DataType::Bf16, Word::Bf16));
        let a_is_ready = a.encoding == Encoding::AsStored
            && a_is_words
            && window_run.is_none()
            && !a_collides
            && a_matrix.has_dense_rows()
            && (route == Route::Dots || k.is_multiple_of(format.depth()));
        let run_in_place = window_run.filter(|&len| {
            let has_tiles = m > STREAM_ROWS && kernel.decoder.is_none();
            has_tiles && a_is_words && len >= SHORTEST_RUN && len.is_multiple_of(word.depth())
        });
        // An odd number of cache lines spreads the rows of a tile over the cache's sets.
        let a_bytes = (longest.next_multiple_of(DEPTH_UNIT) * WORD) >> word.depth().trailing_zeros();
        let a_stride =
            (!a_is_ready).then(|| (a_bytes + CACHE_LINE).next_multiple_of(CACHE_LINE) | CACHE_LINE);

        let row_bytes = a_bytes + Fold::count(longest, fold) * size_of::<Fold>();
        let max_rows =
            if m <= STREAM_ROWS { STREAM_ROWS } else { (a_room / row_bytes.max(1)).clamp(1, TASK_ROWS) };
        let keeps_sums = depth.count() > 1 || terms > 1 || route == Route::InPlace;
        let sums_columns = word.is_integer() && fold == 0 && a.is_asymmetric();
        let keeps_carries = word.is_integer() && fold == 0 && wide::needs_carries(k.saturating_mul(terms));
        let max_cols = if keeps_sums {
            l2 / (m.clamp(1, max_rows) * if keeps_carries { 3 } else { 1 } + usize::from(sums_columns))
        } else if sums_columns {
            l2 / 4
        } else {
            n
        };
        let (cols_unit, max_cols) =
            in_place.map_or((strip_cols, max_cols), |plan| (plan.run_cols, plan.max_cols));

        let b_block_cols = match route {
            Route::Pack => Some(block_cols),
            Route::AsPanels => Some(geometry.panel_cols),
            _ => in_place.map(|plan| plan.kernel.cols).filter(|&cols| !n.is_multiple_of(cols)),
        };
        // The CPU follows the several streams of a wide tile, or of plain rows, better by itself, unless
        // decoding keeps it from looking far ahead. Zen 3 follows those of any single row, and Zen 4 any
        // stream that is read without a pause.
        let is_wide_and_plain = strip_cols > geometry.panel_cols && kernel.decoder.is_none() && fold == 0;
        let follows = match core.design {
            Design::Zen3 => m == 1 || is_wide_and_plain,
            Design::Zen4 => m <= if fold > 0 { 2 } else { tile_rows },
            Design::Zen5 | Design::Other => is_wide_and_plain,
        };
        let prefetches = match route {
            Route::AsPanels | Route::Dots => false,
            Route::Stream => !b_is_small && !follows,
            Route::Packed | Route::Pack | Route::InPlace => !b_is_small,
        };
        let needs_staging =
            !a_is_ready && (window_run.is_some() || word != Word::F32 || !a.compute_type().is_float());
        let mut plan = Self {
            family,
            kernel,
            route,
            shape,
            fold,
            rows: Split::at_most(m, 1, max_rows),
            cols: Split::at_most(n, cols_unit, max_cols),
            depth,
            depth_unit,
            in_place,
            keeps_carries,
            block_cols,
            slice_depth,
            tile_rows,
            strip_cols,
            decodes_in_registers: in_registers.is_some(),
            prefetches,
            stream_distance: if core.design == Design::Zen3 { 2 << 10 } else { 8 << 10 },
            fetches_near: core.design == Design::Zen5,
            a_stride,
            run_in_place,
            b_block: b_block_cols.map(|cols| PanelLayout::new(geometry, b, longest, cols.min(n))),
            keeps_sums,
            sums_columns,
            staging_bytes: if needs_staging { source::staging_bytes(&a_matrix, longest) } else { 0 },
            scratch: ScratchLayout::default(),
        };
        plan.lay_out_scratch();
        plan
    }

    #[inline]
    pub fn has_integer_sums(&self) -> bool {
        self.kernel.word.is_integer() && self.fold == 0
    }

    /// Cuts the tasks finer, for the threads of a region in which this is one of the products.
    #[inline]
    pub fn share(&mut self, share: &Share) {
        if share.threads > 1 && self.tasks() > 0 {
            (self.rows, self.cols) = share.cut(&self.sides(), self.cycles(), (self.rows, self.cols));
            self.lay_out_scratch();
        }
    }

    /// A rough time for the whole batch on one thread.
    #[inline]
    pub fn cycles(&self) -> f64 {
        self.sides().cycles()
    }

    #[inline]
    fn sides(&self) -> Sides {
        let [tile_rows, strip_cols, panel_cols] = match self.in_place {
            Some(plan) => [plan.kernel.rows, plan.run_cols, plan.kernel.cols],
            None => [self.tile_rows, self.strip_cols, self.strip_cols.min(self.family.geometry.panel_cols)],
        };
        Sides {
            shape: self.shape,
            tile_rows,
            strip_cols,
            panel_cols,
            products_per_cycle: 2 * self.family.geometry.lanes * self.kernel.word.depth(),
            packs_b: self.route == Route::Pack,
            expands_b: self.kernel.decoder.is_some() && !self.decodes_in_registers,
            prepares_a: self.a_stride.is_some(),
        }
    }

    #[inline]
    pub fn tasks(&self) -> usize {
        if self.shape.m == 0 || self.shape.n == 0 {
            0
        } else {
            self.shape.batch * self.rows.count() * self.cols.count()
        }
    }

    /// The matrix, rows and columns of a task. Neighbours run together, and share columns of B in the last-level cache.
    #[inline]
    pub fn task(&self, index: usize) -> (usize, Range<usize>, Range<usize>) {
        if index == 0 {
            return (0, self.rows.part(0), self.cols.part(0));
        }
        let (column, row) = (index / self.rows.count(), index % self.rows.count());
        (column / self.cols.count(), self.rows.part(row), self.cols.part(column % self.cols.count()))
    }

    #[inline]
    fn lay_out_scratch(&mut self) {
        let (geometry, rows, depth) = (self.family.geometry, self.rows.longest(), self.depth.longest());
        let cols = geometry.whole_vectors(self.cols.longest());
        let expanded_words =
            (depth.min(self.slice_depth) + DEPTH_UNIT) >> self.kernel.word.depth().trailing_zeros();
        let (folds, kernel_rows) =
            (Fold::count(depth, self.fold), self.in_place.map_or(0, |plan| plan.kernel.rows));
        let table_entries = self.in_place.map_or(0, |plan| plan.table_entries(depth));
        let expands = self.kernel.decoder.is_some() && (self.in_place.is_none() || self.b_block.is_some());
        let mut bytes = size_of::<TileBuffer>();
        let mut section = |is_needed: bool, count: usize, size: usize| {
            let start = bytes;
            if is_needed {
                bytes += (count * size).next_multiple_of(CACHE_LINE);
            }
            start
        };
        self.scratch = ScratchLayout {
            a_words: section(true, rows, self.a_stride.unwrap_or(0)),
            run_starts: section(
                true,
                rows * self.run_in_place.map_or(0, |len| depth / len + 2),
                size_of::<*const u8>(),
            ),
            staging: section(true, self.staging_bytes, 1),
            row_states: section(self.staging_bytes > 0, rows, size_of::<RowState>()),
            folds: section(true, rows * folds, size_of::<Fold>()),
            b_block: section(true, self.b_block.as_ref().map_or(0, |block| block.bytes), 1),
            expanded: section(expands, expanded_words, geometry.panel_cols * WORD),
            column_sums: section(self.sums_columns, cols, WORD),
            column_terms: section(self.has_integer_sums(), 1, size_of::<ColumnTerms>()),
            partial_sums: section(
                true,
                if self.keeps_sums { cols } else { self.strip_cols },
                rows.max(kernel_rows) * WORD,
            ),
            carries: section(self.keeps_carries, rows * cols, size_of::<i64>()),
            interleaved: section(
                true,
                kernel_rows * depth.next_multiple_of(reader::MAX_BLOCK_DEPTH),
                WORD / self.kernel.word.depth(),
            ),
            interleaved_folds: section(true, kernel_rows * folds, size_of::<Fold>()),
            tables: section(true, table_entries, WORD),
            reader: section(kernel_rows > 0, 1, size_of::<reader::Buffer>()),
            bytes,
        };
    }
}

impl Route {
    #[inline]
    fn choose(problem: &Problem<'_>, lanes: usize, b_is_small: bool) -> Self {
        let Shape { m, k, n, .. } = problem.shape;
        // Under two vectors of columns, the other routes pack B. With a quarter of one, a tile is mostly padding.
        let has_few_rows = m <= MOST_ROWS_FOR_DOTS * if n < 2 * lanes { 2 } else { 1 };
        let takes_dots = !problem.is_batch_invariant && k >= 4 * lanes && (has_few_rows || n <= lanes / 4);
        match problem.plain_b {
            None if m <= STREAM_ROWS => Self::Stream,
            None => Self::Packed,
            Some(b) if !b.data_type.is_float() => Self::Pack,
            Some(b) if b.has_dense_cols() && takes_dots => Self::Dots,
            Some(b) if b.has_dense_rows() && b.data_type != DataType::Bf16 && b_is_small => Self::AsPanels,
            Some(_) => Self::Pack,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Packed => "packed",
            Self::Stream => "stream",
            Self::Pack => "packing",
            Self::InPlace => "in_place",
            Self::AsPanels => "as_panels",
            Self::Dots => "dots",
        }
    }
}
