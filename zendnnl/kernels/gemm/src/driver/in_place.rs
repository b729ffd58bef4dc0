//! The in-place route: one micro-kernel holds every row of a small M, and reads B where it lies.

use std::ops::Range;
use std::ptr::null_mut;

use zendnnl_base::quantization::Params;
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{CACHE_LINE, MAX_LANES};
use zendnnl_ukernel::in_place::{InPlaceArgs, InPlaceKernel, LinePrefetcher};
use zendnnl_ukernel::params::{ParamTable, RhsParams};
use zendnnl_ukernel::prefetch::Prefetcher;
use zendnnl_ukernel::rescale::Rescale;
use zendnnl_util::partition::chunks;

use super::{Pass, Task};
use crate::epilogue::TilePosition;
use crate::pack::interleave::{LhsRows, interleave};
use crate::pack::params::{self, TablePart};
use crate::pack::rhs::PlainMatrix;
use crate::plan::InPlacePlan;

/// Columns of more bytes than this are prefetched side by side, as the next ones are too far away.
const LONG_COLUMN_BYTES: usize = 4 << 10;
/// How many bytes ahead that is.
const COLUMN_PREFETCH_DISTANCE: usize = 768;
/// With more rows than this, there is enough time to prefetch even long columns one after another.
const MAX_MR_SIDE_BY_SIDE: usize = 4;

impl Task<'_> {
    /// The last few columns, which do not fill the micro-kernel, are packed instead.
    pub(super) unsafe fn multiply_in_place(&self, pass: &Pass, plan: &InPlacePlan, b: &PlainMatrix) {
        let (regions, kernel, k, rescale_k) =
            (&self.plan.scratch, &plan.kernel, &pass.k, self.plan.selection.rescale_k);
        let whole = self.cols.start..self.cols.end - self.cols.len() % kernel.nr;
        let block = |cols: &Range<usize>| b.matrix.window(k.start, cols.start, k.len(), cols.len());
        let (a, rescales) =
            (self.scratch.get(regions.interleaved_lhs), self.scratch.get(regions.interleaved_rescales));
        let rows = LhsRows {
            lanes: pass.lhs,
            stride: pass.lhs_stride,
            rows: self.rows.len(),
            format: self.kernel.lhs,
            rescales: pass.rescales,
            rescales_per_row: if self.has_rescales() { Rescale::count(k.len(), rescale_k) } else { 0 },
        };
        // One call takes all the columns, unless parameters must be copied or tiles finished on the way.
        let copies_params = self
            .params_of_pass(pass, b, &whole)
            .each()
            .iter()
            .flatten()
            .any(|table| !table.is_readable(self.kernel.rhs));
        let call_cols = if pass.is_last || copies_params { plan.epilogue_cols } else { usize::MAX };
        let mut prefetcher = self.line_prefetcher(pass, plan, &b.matrix);
        // SAFETY: the micro-kernel was chosen for these operands, A is interleaved before it runs, and each address is
        // taken with the extent that it will touch.
        unsafe {
            interleave(&rows, &block(&(0..b.matrix.cols)), kernel, a, rescales);
            for cols in chunks(whole.clone(), call_cols) {
                let params = self.readable_params(pass, b, &cols);
                let sums_columns = self.plan.blocking.sums_columns;
                let args = InPlaceArgs {
                    a: a.at(0, kernel.mr * self.kernel.lhs.lanes(k.len().next_multiple_of(kernel.chunk_k)))
                        .cast(),
                    rescales: rescales.at(0, kernel.mr * rows.rescales_per_row),
                    rescale_k,
                    b: block(&cols),
                    params: &params,
                    accumulators: self.stored_accumulators(cols.start).at(0, kernel.mr * cols.len()),
                    column_sums: if sums_columns {
                        self.column_sums(cols.start).at(0, cols.len())
                    } else {
                        null_mut()
                    },
                    is_first: pass.is_first,
                    buffer: self.scratch.get(regions.reader).at(0, 1),
                };
                (kernel.function)(&args, &mut prefetcher);
                if pass.is_last {
                    self.finish_in_place(pass, kernel, cols, &params);
                }
            }
            if whole.end < self.cols.end {
                self.pack_and_multiply(pass, b, whole.end..self.cols.end, &mut { Prefetcher::NONE });
            }
        }
    }

    /// Lays the micro-kernel's tiles of some columns side by side, and takes them through the epilogue as one.
    #[inline]
    unsafe fn finish_in_place(
        &self,
        pass: &Pass,
        kernel: &InPlaceKernel,
        cols: Range<usize>,
        params: &RhsParams,
    ) {
        let (rows, stored) = (self.rows.len(), self.stored_accumulators(cols.start));
        // SAFETY: the micro-kernel has just stored these tiles, and the plan keeps them within the tile's memory.
        unsafe {
            for col in (0..cols.len()).step_by(kernel.nr) {
                for row in 0..rows {
                    let source = stored.at(col * kernel.mr + row * kernel.nr, kernel.nr);
                    self.tile.accumulators.skip(row * cols.len() + col).copy_from(source, kernel.nr);
                }
            }
            let position = TilePosition { row: self.rows.start, col: cols.start, rows, cols: cols.len() };
            self.finish_tile(None, self.integer_sums(pass, &cols, params).as_ref(), position, &self.tile);
        }
    }

    /// It runs one tile ahead in column-major weights, and one pass ahead in row-major ones.
    #[inline]
    fn line_prefetcher(&self, pass: &Pass, plan: &InPlacePlan, b: &RawMatrix) -> LinePrefetcher {
        let (k, cols, kernel, idle) = (&pass.k, &self.cols, &plan.kernel, self.tile.accumulators.hint(0));
        let (lines, lead) = if plan.is_row_major {
            (b.window(k.start, cols.start, b.rows - k.start, cols.len()), k.len())
        } else {
            (b.window(k.start, cols.start, k.len(), cols.len()).transposed(), kernel.nr)
        };
        let bytes = |count| b.data_type.bytes_for(count);
        let takes_a_cache_line_of_each =
            !plan.is_row_major && kernel.nr == MAX_LANES && bytes(kernel.chunk_k) == CACHE_LINE;
        if takes_a_cache_line_of_each
            && kernel.mr <= MAX_MR_SIDE_BY_SIDE
            && bytes(k.len()) > LONG_COLUMN_BYTES
        {
            return LinePrefetcher::side_by_side(&lines, kernel.nr, COLUMN_PREFETCH_DISTANCE, idle);
        }
        let first = if self.plan.blocking.prefetches { lead } else { lines.rows };
        LinePrefetcher::new(&lines, first, bytes(kernel.chunk_k) * kernel.nr, idle)
    }

    /// The parts of the caller's tables that a pass reads. `i32` sums need theirs only at the end.
    #[inline]
    fn params_of_pass(&self, pass: &Pass, b: &PlainMatrix, cols: &Range<usize>) -> Params<Option<TablePart>> {
        let is_read = pass.is_last || !self.plan.selection.has_integer_sums();
        if is_read { b.params(self.driver.b_info, &pass.k, cols) } else { Params::NONE }
    }

    /// Those parts where they lie if they have contiguous rows, and else copied into scratch memory.
    #[inline]
    unsafe fn readable_params(&self, pass: &Pass, b: &PlainMatrix, cols: &Range<usize>) -> RhsParams {
        let (rhs, mut free) = (self.kernel.rhs, self.scratch.get(self.plan.scratch.params));
        let tables = self.params_of_pass(pass, b, cols).map(|table| {
            let Some(table) = table else { return ParamTable::ABSENT };
            if table.is_readable(rhs) {
                return params::in_place(&table.entries, rhs);
            }
            // SAFETY: the scratch memory has room for a pass's groups of each table.
            let copy = unsafe { table.copy(free.cast(), cols.len()) };
            free = free.skip(copy.rows * cols.len());
            params::in_place(&copy, rhs)
        });
        RhsParams::new(self.driver.b_info, pass.k.start, tables)
    }
}
