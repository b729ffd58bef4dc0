//! The route for many rows by a block format, which is unpacked into scratch memory a strip at a time.

use std::ops::Range;

use zendnnl_base::format::INTERLEAVED_COLS;
use zendnnl_ukernel::blocks::{Streams, Unpacked};
use zendnnl_ukernel::layout::{LANE_BYTES, MicroPanels};
use zendnnl_ukernel::params::RhsParams;
use zendnnl_ukernel::prefetch::Prefetcher;
use zendnnl_ukernel::strip::{Param, StripParams};
use zendnnl_util::partition::{Partition, chunks};

use super::macro_kernel::TileColumn;
use super::{Pass, Task};
use crate::pack::blocks::BlockMatrix;
use crate::pack::layout::PackedBlock;

impl Task<'_> {
    pub(super) unsafe fn unpack_and_multiply(&self, pass: &Pass, b: &BlockMatrix) {
        let (blocking, selection) = (&self.plan.blocking, &self.plan.selection);
        let layout = blocking.rhs_block.as_ref().expect("this route has room for a strip");
        let strips =
            Partition::at_most(pass.k.len(), blocking.k_unit.max(b.format.block_len), blocking.strip_k);
        // Unpacking gives the parameters in the very form that these read, unless they need more than it gives.
        let has_all_params = selection.rescale_k == self.driver.b_info.group_size
            && self.kernel.lhs.is_integer()
            && !self.driver.a.is_asymmetric();
        for cols in chunks(self.cols.clone(), selection.nr) {
            let mut prefetcher = self.next_blocks_prefetcher(pass, b, cols.end);
            for (index, k) in strips.parts().enumerate() {
                let (pass, strips_left) = (self.narrowed(pass, k), strips.count() - index);
                let strip = PackedBlock::whole(layout, self.scratch.get(self.plan.scratch.rhs));
                let strip = PackedBlock { first_row: pass.k.start, first_col: cols.start, ..strip };
                let panels = strip.micro_panels(&pass.k, &cols);
                // SAFETY: the strip and its tables have room for these whole blocks, and are filled before they are read.
                unsafe {
                    if let Some(kernels) = selection.strips.filter(|_| has_all_params) {
                        let tables = [Param::Scales, Param::Offsets]
                            .map(|param| StripParams::table(self.strip_params(), param));
                        self.unpack_blocks(b, [&pass.k, &cols], &panels, tables);
                        let lanes = self.unpacked(
                            &panels,
                            &RhsParams::NONE,
                            self.kernel.rhs.format.steps(pass.k.len()),
                        );
                        self.multiply_strip(&pass, kernels, &lanes, &cols, (&mut prefetcher, strips_left));
                    } else {
                        let tables = strip.param_tables(0, &cols);
                        let tables =
                            [tables.scales, tables.offsets].map(|table| table.start.cast_mut().cast());
                        self.unpack_blocks(b, [&pass.k, &cols], &panels, tables);
                        let column = TileColumn {
                            cols: cols.clone(),
                            panels,
                            quantized: Some(&strip),
                            panels_left: strips_left,
                        };
                        self.multiply_column(&pass, &column, &mut prefetcher);
                    }
                }
            }
        }
    }

    /// Fills a micro-panel, and tables of scales and of offsets that have its width.
    #[inline]
    unsafe fn unpack_blocks(
        &self,
        b: &BlockMatrix,
        [k, cols]: [&Range<usize>; 2],
        to: &MicroPanels,
        tables: [*mut f32; 2],
    ) {
        let (regions, routines) =
            (&self.plan.scratch, &self.plan.kernels.routines.blocks[b.format.codec_index()]);
        let buffers = [regions.interleaved[0], regions.edge_panel].map(|region| self.scratch.get(region));
        let (stride, mut idle) = (to.stride / LANE_BYTES, Streams::idle(to.start));
        for rows in chunks(k.clone(), self.plan.blocking.interleaved_k) {
            let steps = self.kernel.rhs.format.steps(rows.start - k.start);
            let groups = (rows.start - k.start) / self.driver.b_info.group_size;
            for panel in (cols.start - cols.start % INTERLEAVED_COLS..cols.end).step_by(INTERLEAVED_COLS) {
                let lanes = cols.start.saturating_sub(panel)..INTERLEAVED_COLS.min(cols.end - panel);
                let col = panel + lanes.start - cols.start;
                let [scales, offsets] = tables.map(|table| table.wrapping_add(groups * stride + col));
                let quants = to.start.cast_mut().cast::<u32>().wrapping_add(steps * stride + col);
                // SAFETY: the buffers have room for these rows, and the targets have them from there on.
                unsafe {
                    let interleaved = b.panel(routines, (panel, &rows), buffers, &mut idle);
                    (routines.unpack)(
                        interleaved,
                        b.format.blocks_in(rows.len()),
                        lanes,
                        &Unpacked { quants, scales, offsets, stride },
                    );
                }
            }
        }
    }

    /// Over the blocks that follow those of the columns that end at `col`.
    #[inline]
    fn next_blocks_prefetcher(&self, pass: &Pass, b: &BlockMatrix, col: usize) -> Prefetcher {
        self.prefetcher_after(pass, col, |k, cols| {
            let (skipped, bytes) = (b.format.offset_of(k.start), b.format.offset_of(k.len()));
            let is_contiguous = cols.start < b.interleaved_cols || bytes == b.col_stride;
            let together = if is_contiguous { INTERLEAVED_COLS } else { 1 };
            let start = b.column(cols.start - cols.start % together).hint(together * skipped);
            Prefetcher::over(start, cols.len().div_ceil(together), together * bytes, together * b.col_stride)
        })
    }
}
