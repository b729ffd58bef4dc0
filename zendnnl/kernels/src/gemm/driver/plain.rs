//! A task's ways to read weights that were not packed beforehand.

use std::ops::Range;
use std::ptr::null_mut;

use zendnnl_base::DataType::{Q4_0, Q8_0};
use zendnnl_base::raw::RawMatrix;

use zendnnl_simd::{CACHE_LINE, MAX_LANES};

use super::{Pass, Task};
use crate::gemm::epilogue::Place;
use crate::gemm::in_place::{self, MicroKernel, Prefetcher};
use crate::gemm::lookahead::Lookahead;
use crate::gemm::pack::Unpacked;
use crate::gemm::panels::{Panels, Strip, WORD};
use crate::gemm::plan::Route;
use crate::gemm::source::Fold;
use crate::gemm::tables::{self, Groups, Table};
use crate::split::chunks;

/// Dense columns of more bytes than this are fetched side by side, as the next ones are too far away.
const LONG_COLUMN: usize = 4 << 10;
/// How many bytes ahead that is.
const COLUMN_LEAD: usize = 768;
/// With more rows than this, there is time enough to fetch even long columns one after another.
const FEW_ROWS: usize = 4;

/// The unsafe methods rely on the conditions of [`Job::run`](super::Job::run), and on a pass whose A is ready.
impl Task<'_> {
    #[inline]
    pub(super) unsafe fn multiply_plain(&self, pass: &Pass, block: usize, b: &Unpacked) {
        // SAFETY: each route's scratch memory was planned for it.
        unsafe {
            match (self.plan.route, &self.plan.in_place) {
                (_, Some(in_place)) => self.multiply_in_place(pass, in_place, b),
                (Route::Pack, _) => self.pack_blocks(pass, block, b),
                _ => self.multiply_as_panels(pass, b),
            }
        }
    }

    /// Packs each block of B in turn, and fetches the next during its arithmetic.
    unsafe fn pack_blocks(&self, pass: &Pass, block: usize, b: &Unpacked) {
        let matrix = &b.matrix;
        for cols in chunks(self.cols.clone(), self.plan.block_cols) {
            let mut lookahead = self.block_after(block, cols.end).map_or(Lookahead::NONE, |(depth, cols)| {
                let next = matrix.window(depth.start, cols.start, depth.len(), cols.len());
                let runs = if next.col_stride == 1 { next } else { next.transposed() };
                let bytes = |elements| matrix.data_type.bytes_for(elements);
                Lookahead::over(runs.at(0, 0), runs.rows, bytes(runs.cols), bytes(runs.row_stride))
            });
            // SAFETY: the block of scratch memory has these columns.
            unsafe { self.pack_and_multiply(pass, b, cols, &mut lookahead) };
        }
    }

    unsafe fn pack_and_multiply(
        &self,
        pass: &Pass,
        b: &Unpacked,
        cols: Range<usize>,
        lookahead: &mut Lookahead,
    ) {
        let (plan, start) = (self.plan, self.at(self.plan.scratch.b_block));
        let layout = plan.b_block.as_ref().expect("a route that packs has room for it");
        let panels =
            Panels { first_row: pass.depth.start, first_col: cols.start, ..Panels::whole(layout, start) };
        // SAFETY: the panels have room for the pass's rows of these columns, and are read once they are filled.
        unsafe {
            (plan.family.pack)(b, &panels, pass.depth.end, cols.clone(), plan.sums_columns);
            self.add_column_sums(pass, &panels, &cols);
            self.multiply_panels(pass, &panels, cols, lookahead);
        }
    }

    /// For floats that the tiles of packed weights, or those of dot products, can read as they are.
    unsafe fn multiply_as_panels(&self, pass: &Pass, b: &Unpacked) {
        let (plan, geometry, matrix) = (self.plan, self.plan.family.geometry, &b.matrix);
        let size = matrix.data_type.bytes_for(1);
        let stride = if plan.route == Route::Dots { matrix.col_stride } else { matrix.row_stride } * size;
        for cols in self.strips(self.cols.clone()) {
            let (start, mut lookahead) = (matrix.at(pass.depth.start, cols.start), Lookahead::NONE);
            let strip = Strip { start, cols: cols.len(), stride, panel_stride: geometry.panel_cols * size };
            // SAFETY: a strip is read in place only if no vector passes the end of its rows.
            unsafe {
                if plan.route == Route::Dots || geometry.whole_vectors(cols.len()) == cols.len() {
                    self.multiply_strip(pass, strip, None, cols, &mut lookahead, 1);
                } else {
                    self.pack_and_multiply(pass, b, cols, &mut lookahead);
                }
            }
        }
    }

    /// The last few columns, which do not fill the micro-kernel, are packed.
    unsafe fn multiply_in_place(&self, pass: &Pass, in_place: &in_place::Plan, b: &Unpacked) {
        let (plan, depth, kernel) = (self.plan, &pass.depth, &in_place.kernel);
        let whole = self.cols.start..self.cols.end - self.cols.len() % kernel.cols;
        let block = |cols: &Range<usize>| b.matrix.window(depth.start, cols.start, depth.len(), cols.len());
        let (a, folds) =
            (self.at(plan.scratch.interleaved).cast(), self.at(plan.scratch.interleaved_folds).cast());
        let activations = in_place::Activations {
            words: pass.a,
            stride: pass.a_stride,
            rows: self.rows.len(),
            word: plan.kernel.word,
            folds: self.at(plan.scratch.folds).cast(),
            folds_per_row: Fold::count(depth.len(), plan.fold),
        };
        // One call takes all the columns, unless there is something to do between its strips.
        let is_copied = |which| {
            self.table(pass, b, which, &whole)
                .is_some_and(|table| !Table::is_readable(&table, plan.family.geometry))
        };
        let call_cols = if pass.is_last || (0..3).any(is_copied) { in_place.strip_cols } else { usize::MAX };
        let mut prefetcher = self.prefetcher(pass, in_place, &b.matrix);
        // SAFETY: the micro-kernel was chosen for these operands, and each part of the scratch memory sized for it.
        unsafe {
            in_place::interleave(&activations, &block(&(0..b.matrix.cols)), kernel, a, folds);
            for cols in chunks(whole.clone(), call_cols) {
                let groups = self.groups_in_place(pass, b, &cols);
                let tile = in_place::Tile {
                    a: a.cast(),
                    folds,
                    fold: plan.fold,
                    b: block(&cols),
                    groups: &groups,
                    sums: self.partial_sums(cols.start).cast(),
                    column_sums: if plan.sums_columns { self.column_sums(cols.start) } else { null_mut() },
                    is_first: pass.is_first,
                    buffer: self.at(plan.scratch.reader).cast(),
                };
                (kernel.function)(&tile, &mut prefetcher);
                if pass.is_last {
                    self.set_column_terms(pass, &cols, &groups);
                    self.finish_in_place(kernel, tile.sums, cols);
                }
            }
            if whole.end < self.cols.end {
                self.pack_and_multiply(pass, b, whole.end..self.cols.end, &mut { Lookahead::NONE });
            }
        }
    }

    /// Lays the micro-kernel's sums of a strip side by side, and finishes them.
    #[inline]
    unsafe fn finish_in_place(&self, kernel: &MicroKernel, sums: *const f32, cols: Range<usize>) {
        let (rows, tile) = (self.rows.len(), self.scratch.cast::<f32>());
        // SAFETY: the plan keeps a strip of the task's rows within the tile's buffer.
        unsafe {
            for col in (0..cols.len()).step_by(kernel.cols) {
                for row in 0..rows {
                    let from = sums.add(col * kernel.rows + row * kernel.cols);
                    tile.add(row * cols.len() + col).copy_from_nonoverlapping(from, kernel.cols);
                }
            }
            self.finish_tile(None, Place { row: self.rows.start, col: cols.start, rows, cols: cols.len() });
        }
    }

    /// It leads by the micro-kernel's columns if those are dense, and by a pass if the rows are.
    #[inline]
    fn prefetcher(&self, pass: &Pass, in_place: &in_place::Plan, b: &RawMatrix) -> Prefetcher {
        let (depth, cols, kernel) = (&pass.depth, &self.cols, &in_place.kernel);
        let (lines, lead) = if in_place.by_rows {
            (b.window(depth.start, cols.start, b.rows - depth.start, cols.len()), depth.len())
        } else {
            (b.window(depth.start, cols.start, depth.len(), cols.len()).transposed(), kernel.cols)
        };
        let bytes = |count| b.data_type.bytes_for(count);
        let takes_a_line_of_each =
            !in_place.by_rows && kernel.cols == MAX_LANES && bytes(kernel.depth) == CACHE_LINE;
        if takes_a_line_of_each && kernel.rows <= FEW_ROWS && bytes(depth.len()) > LONG_COLUMN {
            return Prefetcher::side_by_side(&lines, kernel.cols, COLUMN_LEAD, self.scratch);
        }
        let first = if self.plan.prefetches { lead } else { lines.rows };
        Prefetcher::new(&lines, first, bytes(kernel.depth) * kernel.cols, self.scratch)
    }

    /// The part of a table that a pass reads. The micro-kernel finds GGML's scales in the blocks, and integer
    /// sums meet their tables only at the end.
    #[inline]
    fn table(&self, pass: &Pass, b: &Unpacked, which: usize, cols: &Range<usize>) -> Option<RawMatrix> {
        let info = self.job.b_info;
        let is_read =
            !matches!(info.data_type, Q8_0 | Q4_0) && (pass.is_last || !self.plan.has_integer_sums());
        is_read.then(|| b.table(which, info, &pass.depth, cols)).flatten()
    }

    /// The tables of some columns: the caller's own where they have dense rows, and else copies of one strip's.
    #[inline]
    unsafe fn groups_in_place(&self, pass: &Pass, b: &Unpacked, cols: &Range<usize>) -> Groups {
        let (plan, info, geometry) = (self.plan, self.job.b_info, self.plan.family.geometry);
        let mut free = self.at(plan.scratch.tables);
        let tables = [0, 1, 2].map(|which| {
            let Some(mut table) = self.table(pass, b, which, cols) else {
                return Table::ABSENT;
            };
            if !Table::is_readable(&table, geometry) {
                // SAFETY: the scratch memory has room for a pass's groups of each table.
                unsafe { tables::copy(&table, free, cols.len()) };
                table = RawMatrix::new(free, table.data_type, table.rows, cols.len(), cols.len());
                free = free.wrapping_add(table.rows * cols.len() * WORD);
            }
            Table::of_rows(&table, geometry)
        });
        Groups::new(info, pass.depth.start, tables)
    }
}
