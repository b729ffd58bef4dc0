//! Walking the blocks of one task. Nothing here depends on the instruction set or on a number format.

mod integers;
mod plain;

use std::ops::Range;
use std::ptr::null;

use zendnnl_base::DataType::U8;
use zendnnl_base::matmul::{Epilogue, PlainWeights, Source, WeightsInfo};
use zendnnl_base::raw::RawMatrix;

use super::corrections::Corrections;
use super::epilogue::{Extras, Finish, Place};
use super::gather::gather;
use super::lookahead::Lookahead;
use super::micro::{Folds, Runs, Tile, TileFn, Tiles, UNROLL};
use super::pack::Unpacked;
use super::panels::{Format, PanelLayout, Panels, Strip, WORD};
use super::plan::{Plan, Route};
use super::shortcut::Shortcut;
use super::source::{Activations, Fold, Room};
use super::tables::Groups;
use super::wide;
use crate::bounds::Grid;
use crate::codes;
use crate::eltwise::Block;
use crate::rows::Rows;
use crate::split::{Split, chunks};
use crate::window::Windows;

/// B, for the driver.
#[derive(Clone, Copy)]
pub enum Rhs<'a> {
    Plain(&'a PlainWeights<'a>),
    /// The layout of each matrix of a batch, the address of the first, and any [lent](Panels::lent_tables) tables.
    Packed(&'a PanelLayout, usize, Option<&'a [Option<RawMatrix>; 3]>),
}

/// A checked product and its plan.
pub struct Job<'a> {
    pub plan: &'a Plan,
    pub a: &'a Source<'a>,
    /// What the rows of A are, in a convolution.
    pub windows: Option<&'a Windows>,
    /// The grid of a dynamic quantisation of the whole of A.
    pub tensor_grid: Option<Grid>,
    pub b: Rhs<'a>,
    pub b_info: &'a WeightsInfo,
    /// The products that are added up, as offsets: into A in elements, and into packed B in bytes.
    pub terms: &'a [(usize, usize)],
    pub epilogue: &'a Epilogue<'a>,
    pub extras: &'a Extras<'a>,
    pub output: RawMatrix,
}

/// A rectangle of the output, and the memory of the thread that computes it.
struct Task<'a> {
    job: &'a Job<'a>,
    plan: &'a Plan,
    finish: Finish<'a>,
    shortcut: Option<Shortcut>,
    corrections: Option<Corrections>,
    rows: Range<usize>,
    cols: Range<usize>,
    /// The rows of the tiles, counted from the task's first.
    tiles: Split,
    scratch: *mut u8,
}

/// One block of K of one term, with A ready to be multiplied.
struct Pass {
    depth: Range<usize>,
    is_first: bool,
    is_last: bool,
    /// In the last pass over integers: how far any of the task's A can be from its zero point.
    a_reach: u64,
    a: *const u8,
    a_stride: usize,
}

impl Job<'_> {
    /// Computes one rectangle of the output.
    ///
    /// # Safety
    /// The CPU has the plan's level, the operands fit the plan and one another, no other thread
    /// runs this task, and `scratch` is this thread's own, of the planned size and aligned to 64.
    pub unsafe fn run(&self, task: usize, scratch: *mut u8) {
        let (plan, epilogue, extras) = (self.plan, self.epilogue, self.extras);
        let (item, rows, cols) = plan.task(task);
        let is_scaled = self.a.is_scaled()
            || self.b_info.tables[0].is_some()
            || epilogue.alpha != 1.0
            || extras.column_scales.is_some();
        let finish = Finish { epilogue, extras, output: self.output.item(item), item, is_scaled };
        let shortcut =
            if plan.route == Route::Dots { None } else { Shortcut::of(&finish, plan.has_integer_sums()) };
        let corrections = plan.has_integer_sums().then(|| Corrections {
            rows: scratch.wrapping_add(plan.scratch.row_states).cast(),
            first_row: rows.start,
            columns: scratch.wrapping_add(plan.scratch.column_terms).cast(),
            a_shift: if self.a.compute_type() == U8 { 128 } else { 0 },
            is_asymmetric: plan.sums_columns,
        });
        let tiles = Split::at_most(rows.len(), 1, plan.tile_rows);
        // SAFETY: the caller vouches for all that the methods of `Task` need.
        unsafe { Task { job: self, plan, finish, shortcut, corrections, rows, cols, tiles, scratch }.run() }
    }
}

/// The unsafe methods rely on the conditions of [`Job::run`].
impl Task<'_> {
    #[inline]
    unsafe fn run(&self) {
        let (plan, terms, item) = (self.plan, self.job.terms, self.finish.item);
        let passes = terms.len() * plan.depth.count();
        for (term, &(a_offset, b_offset)) in terms.iter().enumerate() {
            for (block, depth) in plan.depth.parts().enumerate() {
                let index = term * plan.depth.count() + block;
                // SAFETY: as for `Job::run`.
                unsafe {
                    let (a, a_stride) = self.a_block(a_offset, &depth, index == 0);
                    let (is_first, is_last) = (index == 0, index + 1 == passes);
                    let a_reach = if is_last { self.a_reach() } else { 0 };
                    let pass = Pass { depth, is_first, is_last, a_reach, a, a_stride };
                    match self.job.b {
                        Rhs::Plain(weights) => {
                            self.multiply_plain(&pass, block, &Unpacked::new(weights, item))
                        }
                        Rhs::Packed(layout, address, lent_tables) => {
                            let item = if layout.info.batch == 1 { 0 } else { item % layout.info.batch };
                            let start = std::ptr::with_exposed_provenance_mut(
                                address + item * layout.bytes + b_offset,
                            );
                            self.multiply_packed(
                                &pass,
                                block,
                                &Panels { lent_tables, ..Panels::whole(layout, start) },
                            );
                        }
                    }
                }
            }
        }
    }

    #[inline]
    unsafe fn multiply_packed(&self, pass: &Pass, block: usize, panels: &Panels<'_>) {
        // SAFETY: as for `Job::run`.
        unsafe {
            if block == 0 {
                self.add_column_sums(pass, panels, &self.cols);
            }
            for cols in chunks(self.cols.clone(), self.plan.block_cols) {
                let mut lookahead =
                    self.block_after(block, cols.end).map_or(Lookahead::NONE, |(depth, cols)| {
                        let strip = panels.strip(depth.start, &cols);
                        Lookahead::over(
                            strip.start,
                            1,
                            panels.layout.format.steps(depth.len()) * strip.stride,
                            0,
                        )
                    });
                self.multiply_panels(pass, panels, cols, &mut lookahead);
            }
        }
    }

    #[inline]
    unsafe fn multiply_panels(
        &self,
        pass: &Pass,
        panels: &Panels<'_>,
        cols: Range<usize>,
        lookahead: &mut Lookahead,
    ) {
        let (end, has_codes) = (cols.end, panels.layout.format.has_codes());
        for cols in self.strips(cols) {
            let strips_left = (end - cols.start).div_ceil(self.plan.family.geometry.panel_cols);
            let (strip, tables) = (panels.strip(pass.depth.start, &cols), has_codes.then_some(panels));
            // SAFETY: as for `Job::run`.
            unsafe { self.multiply_strip(pass, strip, tables, cols, lookahead, strips_left) };
        }
    }

    /// Multiplies the block of A by one strip of B, and finishes the tiles if this is the last pass.
    unsafe fn multiply_strip(
        &self,
        pass: &Pass,
        b: Strip,
        tables: Option<&Panels<'_>>,
        cols: Range<usize>,
        lookahead: &mut Lookahead,
        strips_left: usize,
    ) {
        let (plan, kernel, format) = (self.plan, self.plan.kernel, Format::of(self.job.b_info.data_type));
        let (width, word_shift) =
            (plan.family.geometry.whole_vectors(b.cols), kernel.word.depth().trailing_zeros());
        let (tiles, expand) = match &kernel.decoder {
            Some(decoder) if plan.decodes_in_registers && width >= plan.family.geometry.panel_cols => {
                (&decoder.tiles, None)
            }
            Some(decoder) if plan.route != Route::Dots => (&kernel.tiles, Some(decoder.expand)),
            _ => (&kernel.tiles, None),
        };
        let mut shortcut = self.shortcut.as_ref().filter(|_| width == b.cols);
        let (strip_sums, folds_per_row) =
            (self.partial_sums(cols.start), Fold::count(pass.depth.len(), plan.fold));

        let slice_depth =
            if self.tiles.count() == 1 && expand.is_none() { usize::MAX } else { plan.slice_depth };
        for slice in Split::at_most(pass.depth.len(), plan.depth_unit, slice_depth).parts() {
            let (is_first, is_last) =
                (pass.is_first && slice.start == 0, pass.is_last && slice.end == pass.depth.len());
            let steps = format.steps(slice.len());
            let mut b = Strip { start: b.start.wrapping_add(format.steps(slice.start) * b.stride), ..b };
            let found = tables.map(|panels| panels.groups(pass.depth.start + slice.start, &cols));
            let groups = found.as_ref().unwrap_or(&Groups::NONE);
            // SAFETY: as for `Job::run`.
            if is_last && wide::may_wrap(unsafe { self.set_column_terms(pass, &cols, groups) }) {
                shortcut = shortcut.filter(|shortcut| shortcut.keeps_integers);
            }
            let mut tiles_left = strips_left * self.tiles.count();
            if plan.route == Route::Stream && plan.prefetches {
                // The first tile reads the whole slice, while it fetches only its own share of the next.
                let tiles = self.tiles.count();
                let distance = plan.stream_distance + steps * b.stride * (tiles - 1) / tiles;
                (*lookahead, tiles_left) = (
                    Lookahead::over(b.start.wrapping_add(distance), 1, steps * b.stride, 0)
                        .near(plan.fetches_near),
                    self.tiles.count(),
                );
            }
            if let Some(expand) = expand {
                // SAFETY: as for `Job::run`.
                b = unsafe { expand(&b, groups, steps, self.at(plan.scratch.expanded)) };
            }
            let first_fold = self
                .at(plan.scratch.folds)
                .cast::<Fold>()
                .wrapping_add(slice.start.checked_div(plan.fold).unwrap_or(0));

            let first_word = pass.a.wrapping_add((slice.start >> word_shift) * WORD);
            let runs = plan.run_in_place.map(|len| Runs { first_len: len - pass.depth.start % len, len });
            debug_assert!(runs.is_none() || slice.start == 0, "a table of runs is for a whole block");
            let mut tile = Tile {
                a: first_word,
                a_stride: pass.a_stride * if runs.is_some() { self.rows.len() } else { 1 },
                runs,
                b,
                // Expansion keeps the padding of the last step, and pairs need all of it.
                depth: if expand.is_some() { steps * format.depth() } else { slice.len() },
                partial: null(),
                sums: self.scratch,
                sums_stride: width * WORD,
                groups,
                folds: Folds { start: first_fold, stride: folds_per_row, depth: plan.fold },
                shortcut: shortcut.filter(|_| is_last),
                corrections: self.corrections.as_ref(),
                corner: (0, cols.start),
            };
            for (index, rows) in self.tiles.parts().enumerate() {
                let place = Place {
                    row: self.rows.start + rows.start,
                    col: cols.start,
                    rows: rows.len(),
                    cols: b.cols,
                };
                let partial = strip_sums.wrapping_add(rows.start * width * WORD);
                tile.a = first_word.wrapping_add(rows.start * pass.a_stride);
                tile.folds.start = first_fold.wrapping_add(rows.start * folds_per_row);
                tile.corner.0 = place.row;
                if !is_first {
                    tile.partial = partial;
                }
                if !is_last {
                    tile.sums = partial;
                } else if let Some(Shortcut { output, function: None, .. }) = tile.shortcut {
                    (tile.sums, tile.sums_stride) =
                        (output.at(place.row, place.col).cast(), output.stride * WORD);
                }
                lookahead.pace(tiles_left - index, (slice.len() >> word_shift) / UNROLL);
                // SAFETY: as for `Job::run`. The function is the one for this tile's size.
                unsafe {
                    self.micro_kernel(tiles, rows.len(), width)(&tile, lookahead);
                    if is_last {
                        self.finish_tile(tile.shortcut, place);
                    }
                }
            }
        }
        // SAFETY: every tile of the strip has stored its sums.
        unsafe { self.carry(pass, &cols) };
    }

    /// Where the sums of the strip that starts at a column wait for the next pass.
    #[inline]
    fn partial_sums(&self, col: usize) -> *mut u8 {
        let kept_cols = if self.plan.keeps_sums { col - self.cols.start } else { 0 };
        let rows = self.plan.in_place.map_or(self.rows.len(), |plan| plan.kernel.rows);
        self.at(self.plan.scratch.partial_sums + kept_cols * rows * WORD)
    }

    /// Does what a micro-kernel has left undone, if anything. Its sums are then at the start of the scratch memory.
    #[inline]
    unsafe fn finish_tile(&self, shortcut: Option<&Shortcut>, place: Place) {
        let family = self.plan.family;
        // SAFETY: as for `Job::run`.
        unsafe {
            match shortcut {
                None => (family.finish)(&self.finish, self.corrections.as_ref(), place, self.scratch.cast()),
                Some(&Shortcut { output, function: Some(function), .. }) => {
                    let to = Rows { start: output.at(place.row, place.col), ..output };
                    let sums = Rows { start: self.scratch.cast(), stride: place.cols };
                    let block = Block { to, rows: place.rows, width: place.cols };
                    (family.apply)(function, self.job.epilogue.accuracy, block, sums);
                }
                Some(_) => {}
            }
        }
    }

    /// `cols`, in the widest strips that have a micro-kernel.
    #[inline]
    fn strips(&self, mut cols: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let (widest, panel) = (self.plan.strip_cols, self.plan.family.geometry.panel_cols);
        std::iter::from_fn(move || {
            let strip =
                cols.start..cols.start + if cols.len() >= widest { widest } else { cols.len().min(panel) };
            cols.start = strip.end;
            (!strip.is_empty()).then_some(strip)
        })
    }

    #[inline]
    fn micro_kernel(&self, tiles: &Tiles, rows: usize, width: usize) -> TileFn {
        let geometry = self.plan.family.geometry;
        match &self.plan.kernel.dots {
            Some(dots) if self.plan.route == Route::Dots => dots[rows - 1],
            _ if width > geometry.panel_cols => tiles.wide(rows),
            _ => tiles.narrow(rows, width >> geometry.lanes.trailing_zeros()),
        }
    }

    /// The address of a block of A as words, or of the table of its [`Runs`], and the stride of its rows.
    #[inline]
    unsafe fn a_block(&self, offset: usize, depth: &Range<usize>, is_first: bool) -> (*const u8, usize) {
        let Job { a, tensor_grid, b_info, plan, .. } = *self.job;
        let mut matrix = RawMatrix::from(&a.matrix).item(self.finish.item);
        matrix.first += offset;
        let Some(stride) = plan.a_stride else {
            return (matrix.at(self.rows.start, depth.start), matrix.data_type.bytes_for(matrix.row_stride));
        };
        let (words, staging) = (self.at(plan.scratch.a_words), self.at(plan.scratch.staging));
        let room = Room {
            words,
            stride,
            run_starts: self.at(plan.scratch.run_starts).cast(),
            staging,
            states: self.at(plan.scratch.row_states).cast(),
            folds: self.at(plan.scratch.folds).cast(),
        };
        if let Some(windows) = self.job.windows {
            // SAFETY: as for `Job::run`.
            unsafe { gather(windows, plan, self.finish.item, self.rows.clone(), depth, &room) };
            return plan
                .run_in_place
                .map_or((words, stride), |_| (room.run_starts.cast(), size_of::<*const u8>()));
        }
        let [scales, zero_points, _] =
            a.tables.each().map(|table| table.map(|table| RawMatrix::from(table).item(self.finish.item)));
        let activations = Activations {
            matrix,
            encoding: a.encoding,
            compute_type: a.compute_type(),
            scales,
            zero_points,
            tensor_grid,
            group: plan.shape.a_group_size,
            word: plan.kernel.word,
            fold: plan.fold,
            b_midpoint: codes::midpoint(b_info.data_type) - plan.kernel.code_offset,
        };
        // SAFETY: as for `Job::run`.
        unsafe { (plan.family.prepare)(&activations, self.rows.clone(), depth.clone(), is_first, &room) };
        (words, stride)
    }

    /// The rows and columns of the block of B to fetch during the one at `block` of K that ends at `col`.
    #[inline]
    fn block_after(&self, block: usize, col: usize) -> Option<(Range<usize>, Range<usize>)> {
        let plan = self.plan;
        let (block, col) = if col < self.cols.end { (block, col) } else { (block + 1, self.cols.start) };
        let is_wanted = plan.prefetches && plan.route != Route::Stream && block < plan.depth.count();
        is_wanted.then(|| (plan.depth.part(block), col..self.cols.end.min(col + plan.block_cols)))
    }

    #[inline]
    fn at(&self, offset: usize) -> *mut u8 {
        self.scratch.wrapping_add(offset)
    }
}
