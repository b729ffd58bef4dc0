//! Walking the blocks of one task. Nothing here depends on the instruction set.

use std::ops::Range;
use std::ptr::null;

use zendnnl_base::matmul::Epilogue;
use zendnnl_base::raw::RawMatrix;

use super::Weights;
use super::epilogue::{Place, TileBuffer};
use super::kernel::Kernel;
use super::lookahead::Lookahead;
use super::micro::{Strip, Tile, TileFn, UNROLL};
use super::pack::{Panels, WORD};
use super::plan::{Plan, Route};
use crate::rows::Rows;
use crate::split::{Split, chunks};

/// How far ahead of the arithmetic packed weights are fetched when they are read as one stream.
const STREAM_DISTANCE: usize = 8 << 10;

/// A checked product and its plan.
pub struct Job<'a> {
    pub kernel: &'static Kernel,
    pub plan: &'a Plan,
    pub a: RawMatrix,
    pub b: &'a Weights<'a>,
    pub epilogue: &'a Epilogue<'a>,
    pub output: RawMatrix,
}

/// A rectangle of the output, and the memory of the thread that computes it.
struct Task<'a> {
    job: &'a Job<'a>,
    rows: Range<usize>,
    cols: Range<usize>,
    /// The rows of the tiles, counted from the task's first.
    tiles: Split,
    scratch: *mut u8,
}

impl Job<'_> {
    /// Computes one rectangle of the output.
    ///
    /// # Safety
    /// The CPU has the kernel's level, the operands fit the plan and one another, no other thread
    /// runs this task, and `scratch` is this thread's own, of the planned size and aligned to 64.
    pub unsafe fn run(&self, task: usize, scratch: *mut u8) {
        let (rows, cols) = self.plan.task(task);
        let tiles = Split::at_most(rows.len(), 1, self.plan.tile_rows);
        // SAFETY: the caller vouches for all that the methods of `Task` need.
        unsafe { Task { job: self, rows, cols, tiles, scratch }.run() }
    }
}

/// The unsafe methods rely on the conditions of [`Job::run`].
impl Task<'_> {
    unsafe fn run(&self) {
        let plan = self.job.plan;
        for (index, depth) in plan.depth.parts().enumerate() {
            // SAFETY: as for `Job::run`.
            let a = unsafe { self.a_block(depth.clone()) };
            for cols in chunks(self.cols.clone(), plan.block_cols) {
                // SAFETY: as for `Job::run`.
                let panels = unsafe { self.b_block(depth.clone(), cols.clone()) };
                let mut lookahead = self.block_after(index, cols.end);
                let mut strips_left = cols.len().div_ceil(plan.strip_cols);

                let mut col = cols.start;
                while col < cols.end {
                    let strip = col..col + self.strip_width(cols.end - col);
                    // SAFETY: as for `Job::run`.
                    unsafe {
                        let b = self.b_strip(panels.as_ref(), depth.clone(), strip.clone());
                        self.multiply_strip(a, b, depth.clone(), col, &mut lookahead, strips_left);
                    }
                    (col, strips_left) = (strip.end, strips_left.max(2) - 1);
                }
            }
        }
    }

    /// Multiplies the block of A by the strip of B that starts at column `col`.
    #[inline]
    unsafe fn multiply_strip(
        &self,
        a: Rows,
        b: Strip,
        depth: Range<usize>,
        col: usize,
        lookahead: &mut Lookahead,
        mut strips_left: usize,
    ) {
        let Job { kernel, plan, epilogue, ref output, .. } = *self.job;
        let width = kernel.whole_vectors(b.cols);
        let sums_are_output = epilogue.is_identity() && (width == b.cols || plan.route == Route::Dots);
        let buffer = self.scratch.cast::<TileBuffer>();
        let strip_sums = self.scratch.wrapping_add(plan.scratch.partial_sums);
        let kept_cols = if plan.depth.count() > 1 { col - self.cols.start } else { 0 };
        let strip_sums = strip_sums.wrapping_add(kept_cols * self.rows.len() * WORD);

        for slice in Split::at_most(depth.len(), UNROLL, plan.slice_depth).parts() {
            let (is_first, is_last) =
                (depth.start + slice.start == 0, depth.start + slice.end == self.job.a.cols);
            let b = Strip { start: b.start.wrapping_add(slice.start * b.stride), ..b };
            if plan.route == Route::Stream && plan.prefetches {
                let (bytes, distance) = (slice.len() * b.stride, STREAM_DISTANCE * self.tiles.count().min(2));
                (*lookahead, strips_left) = (Lookahead::over(b.start.wrapping_add(distance), 1, bytes, 0), 1);
            }

            for (index, rows) in self.tiles.parts().enumerate() {
                let place = Place { row: self.rows.start + rows.start, col, rows: rows.len(), cols: b.cols };
                let partial = strip_sums.wrapping_add(rows.start * width * WORD);
                let (sums, sums_stride) = match (is_last, sums_are_output) {
                    (false, _) => (partial, width),
                    (true, true) => (output.at(place.row, col), output.row_stride),
                    (true, false) => (buffer.cast(), width),
                };
                let tile = Tile {
                    a: a.start.wrapping_add(rows.start * a.stride + slice.start).cast(),
                    a_stride: a.stride * WORD,
                    b,
                    depth: slice.len(),
                    partial: if is_first { null() } else { partial },
                    sums,
                    sums_stride: sums_stride * WORD,
                };
                lookahead.pace(strips_left * self.tiles.count() - index, slice.len() / UNROLL);
                // SAFETY: as for `Job::run`. The function is the one for this tile's size.
                unsafe {
                    self.micro_kernel(rows.len(), width)(&tile, lookahead);
                    if is_last && !sums_are_output {
                        (kernel.finish)(epilogue, output, place, buffer);
                    }
                }
            }
        }
    }

    /// The widest strip that has a micro-kernel and is no wider than `left`.
    #[inline]
    fn strip_width(&self, left: usize) -> usize {
        let Job { kernel, plan, .. } = *self.job;
        if left >= plan.strip_cols { plan.strip_cols } else { left.min(kernel.panel_cols) }
    }

    #[inline]
    fn micro_kernel(&self, rows: usize, width: usize) -> TileFn {
        let Job { kernel, plan, .. } = *self.job;
        if plan.route == Route::Dots {
            kernel.dots[rows - 1]
        } else if width > kernel.panel_cols {
            kernel.tiles.wide(rows)
        } else {
            kernel.tiles.narrow(rows, width >> kernel.lanes.trailing_zeros())
        }
    }

    #[inline]
    unsafe fn a_block(&self, depth: Range<usize>) -> Rows {
        let Job { kernel, plan, .. } = *self.job;
        let block = self.job.a.window(self.rows.start, depth.start, self.rows.len(), depth.len());
        let Some(stride) = plan.a_copy_stride else {
            return Rows { start: block.start.cast(), stride: block.row_stride };
        };
        let copy = Rows { start: self.scratch.wrapping_add(plan.scratch.a_block).cast(), stride };
        // SAFETY: as for `Job::run`.
        unsafe { (kernel.load_rows)(&block, copy) };
        copy
    }

    /// The panels that hold a block of B, if its route has any.
    #[inline]
    unsafe fn b_block(&self, depth: Range<usize>, cols: Range<usize>) -> Option<Panels> {
        match self.job.b {
            Weights::Packed(packed) => Some(packed.panels()),
            Weights::Plain(_) if self.job.plan.route != Route::Pack => None,
            // SAFETY: as for `Job::run`.
            Weights::Plain(b) => Some(unsafe { self.pack(&b.into(), depth, cols) }),
        }
    }

    #[inline]
    unsafe fn b_strip(&self, panels: Option<&Panels>, depth: Range<usize>, cols: Range<usize>) -> Strip {
        let Job { kernel, plan, .. } = *self.job;
        let b = match (panels, self.job.b) {
            (Some(panels), _) => return panels.strip(depth.start, cols),
            (None, Weights::Plain(b)) => RawMatrix::from(b),
            (None, Weights::Packed(_)) => unreachable!("packed weights have panels"),
        };
        if plan.route == Route::InPlace && kernel.whole_vectors(cols.len()) != cols.len() {
            // SAFETY: as for `Job::run`. Reading whole vectors in place would pass the end of the rows.
            return unsafe { self.pack(&b, depth.clone(), cols.clone()) }.strip(depth.start, cols);
        }
        let stride = if plan.route == Route::Dots { b.col_stride } else { b.row_stride } * WORD;
        Strip {
            start: b.at(depth.start, cols.start),
            cols: cols.len(),
            stride,
            panel_stride: kernel.panel_cols * WORD,
        }
    }

    unsafe fn pack(&self, b: &RawMatrix, depth: Range<usize>, cols: Range<usize>) -> Panels {
        let room = self.scratch.wrapping_add(self.job.plan.scratch.b_block);
        let panels = Panels::new(self.job.kernel, room, depth.clone(), cols.start);
        // SAFETY: as for `Job::run`.
        unsafe { panels.fill(b, depth, cols) };
        panels
    }

    /// The memory of the block of B that follows the one at block `index` of K that ends at `col`.
    #[inline]
    fn block_after(&self, index: usize, col: usize) -> Lookahead {
        let plan = self.job.plan;
        let (index, col) = if col < self.cols.end { (index, col) } else { (index + 1, self.cols.start) };
        if !plan.prefetches || index == plan.depth.count() {
            return Lookahead::NONE;
        }
        let (depth, cols) = (plan.depth.part(index), col..self.cols.end.min(col + plan.block_cols));
        match self.job.b {
            Weights::Packed(packed) => {
                let strip = packed.panels().strip(depth.start, cols);
                Lookahead::over(strip.start, 1, depth.len() * strip.stride, 0)
            }
            Weights::Plain(b) => {
                let block = RawMatrix::from(b).window(depth.start, cols.start, depth.len(), cols.len());
                let runs = if block.has_dense_rows() { block } else { block.transposed() };
                Lookahead::over(runs.start, runs.rows, runs.cols * WORD, runs.row_stride * WORD)
            }
        }
    }
}
