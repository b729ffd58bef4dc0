//! A task of floats that is a single row of tiles, with the whole of K in each.
//!
//! With a short K, the macro-kernel would take almost as long to set up a column as its one tile takes to compute.
//! Here everything is set up once, and only the addresses move on.

use std::ops::Range;

use zendnnl_ukernel::layout::LANE_BYTES;
use zendnnl_ukernel::prefetch::Prefetcher;
use zendnnl_ukernel::tile::{K_UNROLL, TileArgs};
use zendnnl_util::Rows;
use zendnnl_util::partition::chunks;

use super::{Pass, Task};
use crate::epilogue::{MAX_TILE_VALUES, TilePosition};
use crate::pack::layout::PackedBlock;
use crate::plan::Route;

impl Task<'_> {
    /// Computes as many of the task's columns as make full tiles, if it is such a task. Returns the others.
    #[inline]
    pub(super) unsafe fn multiply_tile_row(&self, pass: &Pass, b: &PackedBlock<'_>) -> Range<usize> {
        let (kernel, selection, rows) = (self.kernel, &self.plan.selection, self.rows.len());
        let (format, nr, first) = (kernel.rhs.format, selection.nr, self.cols.start);
        let suits = selection.route == Route::SmallM
            && !format.is_quantized()
            && (kernel.unpacking.is_none() || selection.unpacks_in_registers)
            && self.tile_rows.count() == 1
            && pass.is_first
            && pass.is_last
            && self.cols.len() >= 2 * nr
            && self.prefetch_window(pass).is_none();
        let Some(fused) = self.fused.as_ref().filter(|_| suits) else { return self.cols.clone() };

        let (end, steps) = (self.cols.end - self.cols.len() % nr, format.steps(pass.k.len()));
        let tiles = kernel.unpacking.as_ref().map_or(&kernel.tiles, |unpacking| &unpacking.tiles);
        let (micro_kernel, output) = (self.micro_kernel(tiles, rows, nr), fused.direct_output());
        let mut args = TileArgs {
            a: pass.lhs.at(0, pass.lhs_extent(rows, kernel.lhs.lanes(steps * format.kr()) * LANE_BYTES)),
            a_stride: pass.lhs_stride,
            b: b.micro_panels(&pass.k, &(first..first + nr)),
            k: pass.k.len(),
            epilogue: Some(&fused.in_registers),
            ..TileArgs::EMPTY
        };
        let mut prefetcher = if self.plan.blocking.prefetches {
            self.at_fixed_distance(&args.b, steps)
        } else {
            Prefetcher::NONE
        };
        prefetcher.pace(1, kernel.lhs.lanes(pass.k.len()) / K_UNROLL);
        let tile_bytes = nr / kernel.rhs.nr * args.b.panel_stride;

        for cols in
            chunks(first..end, if output.is_some() { usize::MAX } else { MAX_TILE_VALUES / (rows * nr) * nr })
        {
            let target = output.map_or(Rows::new(self.tile.accumulators, cols.len()), |output| {
                output.skip(self.rows.start, cols.start)
            });
            args.acc_out_stride = target.stride * LANE_BYTES;
            // SAFETY: each tile has whole panels of the task's columns, and the target has room for these ones.
            unsafe {
                for tile in chunks(cols.clone(), nr) {
                    debug_assert_eq!(args.b.start, b.micro_panels(&pass.k, &tile).start);
                    args.acc_out = target.skip(0, tile.start - cols.start).start(rows, nr).cast();
                    args.corner = (self.rows.start, tile.start);
                    micro_kernel(&args, &mut { prefetcher });
                    (args.b.start, prefetcher) =
                        (args.b.start.wrapping_add(tile_bytes), prefetcher.skip(tile_bytes));
                }
                let position = TilePosition { row: self.rows.start, col: cols.start, rows, cols: cols.len() };
                self.finish_tile(Some(fused), None, position, &self.tile);
            }
        }
        end..self.cols.end
    }
}
