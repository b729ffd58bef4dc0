//! The route for a few rows of s8 by a block format, whose micro-kernels decode it in registers.

use std::ops::Range;

use zendnnl_base::format::INTERLEAVED_COLS;
use zendnnl_ukernel::blocks::{BlockArgs, BlockKernel, MAX_PANELS, Streams};
use zendnnl_ukernel::compensation::MAX_TILE_COLS;
use zendnnl_ukernel::layout::LANE_BYTES;
use zendnnl_util::partition::chunks;

use super::{Pass, Task};
use crate::epilogue::{MAX_TILE_VALUES, TilePosition};
use crate::pack::blocks::BlockMatrix;
use crate::plan::BlockPlan;

impl Task<'_> {
    /// The pass is the whole of K.
    pub(super) unsafe fn multiply_as_decoded(&self, pass: &Pass, plan: &BlockPlan, b: &BlockMatrix) {
        let (rows, totals) = (self.rows.len(), self.scratch.get(self.plan.scratch.accumulators));
        for finished in chunks(
            self.cols.clone(),
            (MAX_TILE_VALUES / rows).clamp(plan.nr, MAX_TILE_COLS) / plan.nr * plan.nr,
        ) {
            let width = self.kernel.rhs.whole_vectors(finished.len());
            // SAFETY: the accumulators have room for a column of tiles, and the tile's memory for these columns.
            unsafe {
                for cols in chunks(finished.clone(), plan.nr) {
                    totals.zero(plan.padded_rows * plan.nr);
                    self.accumulate_blocks(pass, plan, b, &cols);
                    for row in 0..rows {
                        let (len, target) = (
                            self.kernel.rhs.whole_vectors(cols.len()),
                            row * width + cols.start - finished.start,
                        );
                        self.tile.accumulators.skip(target).copy_from(totals.at(row * plan.nr, len), len);
                    }
                }
                let position =
                    TilePosition { row: self.rows.start, col: finished.start, rows, cols: finished.len() };
                self.finish_tile(None, None, position, &self.tile);
            }
        }
    }

    /// Takes each tile of rows over a slice of some columns while that is in L1, and then goes on to the next slice.
    #[inline]
    unsafe fn accumulate_blocks(&self, pass: &Pass, plan: &BlockPlan, b: &BlockMatrix, cols: &Range<usize>) {
        let (regions, routines) =
            (&self.plan.scratch, &self.plan.kernels.routines.blocks[b.format.codec_index()]);
        let is_interleaved = cols.end <= b.interleaved_cols;
        let [mut while_interleaving, mut while_multiplying] = self.next_tile_streams(pass, plan, b, cols);
        let slice_k = if is_interleaved && self.rows.len() <= plan.full.mr {
            pass.k.len()
        } else {
            self.plan.blocking.interleaved_k
        };
        for k in chunks(pass.k.clone(), slice_k) {
            let mut panels = [std::ptr::null(); MAX_PANELS];
            for (index, col) in cols.clone().step_by(INTERLEAVED_COLS).enumerate() {
                let buffers =
                    [regions.interleaved[index], regions.edge_panel].map(|region| self.scratch.get(region));
                // SAFETY: the buffers have room for a slice. A panel that the columns lack repeats the one before.
                panels[index..]
                    .fill(unsafe { b.panel(routines, (col, &k), buffers, &mut while_interleaving) });
            }
            let (rescales, first_lane) =
                (self.rescales_of(pass, &k), self.kernel.lhs.lanes(k.start) * LANE_BYTES);
            let mut row = 0;
            while row < self.rows.len() {
                let BlockKernel { function, mr, .. } = plan.kernel_for(self.rows.len() - row);
                let (rows, offset) = (mr.min(self.rows.len() - row), row * pass.lhs_stride);
                let extent = (rows - 1) * pass.lhs_stride + self.kernel.lhs.lanes(k.len()) * LANE_BYTES;
                let mut args = BlockArgs {
                    a: pass.lhs.at(offset + first_lane, extent),
                    rows,
                    rescales,
                    panels,
                    blocks: b.format.blocks_in(k.len()),
                    totals: self.scratch.get(regions.accumulators).at(row * plan.nr, mr * plan.nr),
                };
                args.rescales.start = rescales.start.wrapping_byte_add(offset);
                // SAFETY: the micro-kernel was chosen for these operands, and each address was taken with its extent.
                unsafe { function(&args, &mut while_multiplying) };
                row += rows;
            }
        }
    }

    /// Over the task's next columns, if they are contiguous. If they must be interleaved, that prefetches half of them.
    /// A lone tile on a CPU that prefers one stream stays a fixed distance ahead instead.
    #[inline]
    fn next_tile_streams(
        &self,
        pass: &Pass,
        plan: &BlockPlan,
        b: &BlockMatrix,
        cols: &Range<usize>,
    ) -> [Streams; 2] {
        let (k, idle) = (pass.k.len(), Streams::idle(pass.lhs.hint(0)));
        if b.col_stride != b.format.offset_of(k) {
            return [idle; 2];
        }
        let (bytes, tiles) = (cols.len() * b.col_stride, self.rows.len().div_ceil(plan.full.mr));
        let groups = k / self.driver.b_info.group_size * tiles;
        if plan.streams == 1 && tiles == 1 && cols.len() == INTERLEAVED_COLS && cols.end <= b.interleaved_cols
        {
            // The panel is read once from end to end, so a short distance will do, and lets the lines wait in L1.
            let ahead = b.column(cols.start).hint(self.plan.blocking.prefetch_distance);
            let stream = Streams::over(ahead, 1, bytes, bytes.div_ceil(groups));
            return [idle, stream.to_l1(self.plan.blocking.prefetches_to_l1)];
        }
        if cols.end == self.cols.end {
            return [idle; 2];
        }
        let (next, blocks) = (b.column(cols.end), b.format.blocks_in(k) * (cols.len() / INTERLEAVED_COLS));
        let streams = |start, len: usize, turns: usize, count: usize| {
            Streams::over(next.hint(start), count, len / count, len.div_ceil(turns))
        };
        if cols.end < b.interleaved_cols {
            return [idle, streams(0, bytes, groups, plan.streams)];
        }
        let (first, count) = (bytes / (1 + tiles), plan.streams.div_ceil(2));
        [streams(0, first, blocks, count), streams(first, bytes - first, groups, count)]
    }
}
