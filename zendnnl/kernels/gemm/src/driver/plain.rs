//! The routes for weights that were not packed beforehand.

use std::ops::Range;

use zendnnl_ukernel::layout::{LANE_BYTES, MicroPanels};
use zendnnl_ukernel::prefetch::Prefetcher;
use zendnnl_util::Rows;
use zendnnl_util::partition::chunks;

use super::macro_kernel::TileColumn;
use super::{Pass, Task};
use crate::pack::layout::PackedBlock;
use crate::pack::rhs::{PackRhs, PlainMatrix};
use crate::plan::Route;

impl Task<'_> {
    #[inline]
    pub(super) unsafe fn multiply_plain(&self, pass: &Pass, b: &PlainMatrix) {
        // SAFETY: the scratch memory was planned for this route.
        unsafe {
            match (self.plan.selection.route, &self.plan.selection.in_place) {
                (_, Some(plan)) => self.multiply_in_place(pass, plan, b),
                (Route::Packing, _) => self.pack_each_block(pass, b),
                (Route::Narrow, _) => self.multiply_narrow(pass, b),
                _ => self.multiply_unpacked(pass, b),
            }
        }
    }

    /// Packs each block of B in turn, and prefetches the next during its arithmetic.
    unsafe fn pack_each_block(&self, pass: &Pass, b: &PlainMatrix) {
        for cols in chunks(self.cols.clone(), self.plan.blocking.nc) {
            let mut prefetcher = self.prefetcher_after(pass, cols.end, |k, cols| b.prefetcher(k, cols));
            // SAFETY: the packed block has room for NC columns.
            unsafe { self.pack_and_multiply(pass, b, cols, &mut prefetcher) };
        }
    }

    /// The columns must fit the plan's packed block.
    pub(super) unsafe fn pack_and_multiply(
        &self,
        pass: &Pass,
        b: &PlainMatrix,
        cols: Range<usize>,
        prefetcher: &mut Prefetcher,
    ) {
        let (blocking, vector) = (&self.plan.blocking, self.plan.kernels.vector);
        let layout = blocking.rhs_block.as_ref().expect("a route that packs has room for it");
        let block = PackedBlock::whole(layout, self.scratch.get(self.plan.scratch.rhs));
        let block = PackedBlock { first_row: pass.k.start, first_col: cols.start, ..block };
        let pack = PackRhs {
            kernel: self.kernel,
            vector,
            from: b,
            to: &block,
            end_row: pass.k.end,
            sums_columns: blocking.sums_columns,
        };
        // SAFETY: the block has room for the pass's rows of these columns, and is filled before it is read.
        unsafe {
            pack.run(cols.clone());
            self.add_column_sums(pass, &block, &cols);
            self.multiply_block(pass, &block, cols, prefetcher);
        }
    }

    /// A task has all the columns of narrow weights.
    unsafe fn multiply_narrow(&self, pass: &Pass, b: &PlainMatrix) {
        let mut columns = b.part(&pass.k, &self.cols).transposed();
        // SAFETY: the scratch memory has room for the columns over a block of K, if they must be converted.
        unsafe {
            if self.plan.blocking.converted_cols > 0 {
                let copy = Rows::new(
                    self.scratch.get(self.plan.scratch.columns),
                    self.kernel.rhs.whole_vectors(pass.k.len()),
                );
                (self.plan.kernels.vector.load)(&columns, copy);
                columns = copy.matrix(columns.rows, columns.cols);
            }
            let (start, stride) = (columns.at(0, 0), columns.row_stride * LANE_BYTES);
            let panels = MicroPanels { start, cols: columns.rows, stride, panel_stride: 0 };
            let (column, mut prefetcher) = (
                TileColumn { cols: self.cols.clone(), panels, quantized: None, panels_left: 1 },
                Prefetcher::NONE,
            );
            self.multiply_column(pass, &column, &mut prefetcher);
        }
    }

    /// The small-B and GEMV routes, whose micro-kernels read floats as they are.
    unsafe fn multiply_unpacked(&self, pass: &Pass, b: &PlainMatrix) {
        let (rhs, matrix, is_gemv) = (self.kernel.rhs, &b.matrix, self.plan.selection.route == Route::Gemv);
        let size = matrix.data_type.bytes_for(1);
        let stride = if is_gemv { matrix.col_stride } else { matrix.row_stride } * size;
        // Whole columns ahead, as a pass may cover only a part of each.
        let distance = (is_gemv && self.plan.blocking.prefetches).then(|| {
            self.plan.blocking.prefetch_distance.div_ceil(size * pass.k.len().max(1)).wrapping_mul(stride)
        });
        for cols in self.tile_columns(self.cols.clone()) {
            let start = matrix.at(pass.k.start, cols.start);
            let mut prefetcher = distance
                .map_or(Prefetcher::NONE, |distance| Prefetcher::over(start.wrapping_add(distance), 0, 0, 0));
            let panels = MicroPanels { start, cols: cols.len(), stride, panel_stride: rhs.nr * size };
            // SAFETY: columns are read where they lie only if no vector passes the end of their rows.
            unsafe {
                if is_gemv || rhs.whole_vectors(cols.len()) == cols.len() {
                    self.multiply_column(
                        pass,
                        &TileColumn { cols, panels, quantized: None, panels_left: 1 },
                        &mut prefetcher,
                    );
                } else {
                    self.pack_and_multiply(pass, b, cols, &mut prefetcher);
                }
            }
        }
    }
}
