//! A task's ways to read weights that were not packed beforehand.

use std::ops::Range;
use std::ptr::{null, null_mut};

use zendnnl_base::DataType::{Q4_0, Q8_0};
use zendnnl_base::raw::RawMatrix;

use super::{Pass, Task};
use crate::gemm::epilogue::Place;
use crate::gemm::in_place::{self, MicroKernel, Prefetcher};
use crate::gemm::lookahead::Lookahead;
use crate::gemm::pack::Unpacked;
use crate::gemm::panels::{Format, Panels, Strip, WORD};
use crate::gemm::plan::Route;
use crate::gemm::reader::{self, block_depth};
use crate::gemm::source::Fold;
use crate::gemm::tables::{self, Groups, Table};
use crate::split::chunks;

/// The unsafe methods rely on the conditions of [`Job::run`](super::Job::run), and on a pass whose A is ready.
impl Task<'_> {
    #[inline]
    pub(super) unsafe fn multiply_plain(&self, pass: &Pass, block: usize, b: &Unpacked) {
        // SAFETY: each route's scratch memory was planned for it.
        unsafe {
            match (self.plan.route, &self.plan.in_place) {
                (_, Some(kernel)) => self.multiply_in_place(pass, kernel, b),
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
    unsafe fn multiply_in_place(&self, pass: &Pass, kernel: &MicroKernel, b: &Unpacked) {
        let (plan, depth, rows) = (self.plan, &pass.depth, self.rows.len());
        let whole = self.cols.start..self.cols.end - self.cols.len() % kernel.cols;
        let block = |cols: &Range<usize>| b.matrix.window(depth.start, cols.start, depth.len(), cols.len());
        let (a, folds) =
            (self.at(plan.scratch.interleaved).cast(), self.at(plan.scratch.interleaved_folds).cast());
        let activations = in_place::Activations {
            words: pass.a,
            stride: pass.a_stride,
            rows,
            word: plan.kernel.word,
            folds: self.at(plan.scratch.folds).cast(),
            folds_per_row: Fold::count(depth.len(), plan.fold),
        };
        let mut prefetcher = self.prefetcher(pass, kernel, &b.matrix);
        // SAFETY: a strip's sums fit the tile's buffer, and the micro-kernel was chosen for these operands.
        unsafe {
            in_place::interleave(
                &activations,
                &b.matrix.window(depth.start, 0, depth.len(), b.matrix.cols),
                kernel.rows,
                a,
                folds,
            );
            for cols in chunks(whole.clone(), plan.block_cols) {
                let (groups, partial) =
                    (self.groups_in_place(pass, b, &cols), self.partial_sums(cols.start).cast());
                let tile = in_place::Tile {
                    a: a.cast(),
                    folds,
                    rows,
                    fold: plan.fold,
                    b: block(&cols),
                    groups: &groups,
                    partial: if pass.is_first { null() } else { partial },
                    sums: if pass.is_last { self.scratch.cast() } else { partial },
                    column_sums: if plan.sums_columns { self.column_sums(cols.start) } else { null_mut() },
                    buffer: self.at(plan.scratch.reader).cast(),
                };
                (kernel.function)(&tile, &mut prefetcher);
                self.carry(pass, &cols);
                if pass.is_last {
                    self.set_column_terms(pass, &cols, &groups);
                    self.finish_tile(
                        None,
                        Place { row: self.rows.start, col: cols.start, rows, cols: cols.len() },
                    );
                }
            }
            if whole.end < self.cols.end {
                self.pack_and_multiply(pass, b, whole.end..self.cols.end, &mut { Lookahead::NONE });
            }
        }
    }

    /// It leads by the micro-kernel's columns if those are dense, and by a pass if the rows are.
    #[inline]
    fn prefetcher(&self, pass: &Pass, kernel: &MicroKernel, b: &RawMatrix) -> Prefetcher {
        let (depth, cols) = (&pass.depth, &self.cols);
        let block_bytes = b.data_type.bytes_for(block_depth(Format::of(b.data_type))) * kernel.cols;
        let (lines, lead) = if reader::is_by_rows(b) {
            (b.window(depth.start, cols.start, b.rows - depth.start, cols.len()), depth.len())
        } else {
            (b.window(depth.start, cols.start, depth.len(), cols.len()).transposed(), kernel.cols)
        };
        Prefetcher::new(
            &lines,
            if self.plan.prefetches { lead } else { lines.rows },
            block_bytes,
            self.scratch,
        )
    }

    /// The tables of a strip: the caller's own where they have dense rows, and else copies.
    #[inline]
    unsafe fn groups_in_place(&self, pass: &Pass, b: &Unpacked, cols: &Range<usize>) -> Groups {
        let (plan, info, geometry) = (self.plan, self.job.b_info, self.plan.family.geometry);
        // The micro-kernel finds GGML's scales in the blocks. Integer sums meet theirs only at the end.
        let are_read = match plan.has_integer_sums() {
            true => pass.is_last,
            false => !matches!(info.data_type, Q8_0 | Q4_0),
        };
        let mut free = self.at(plan.scratch.tables);
        let tables = [0, 1, 2].map(|which| {
            let Some(mut table) = are_read.then(|| b.table(which, info, &pass.depth, cols)).flatten() else {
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
