//! One panel on a [matrix unit](zendnnl_ukernel::matrix), which takes all the task's rows in one call.

use zendnnl_ukernel::layout::LANE_BYTES;
use zendnnl_ukernel::matrix::PanelFn;
use zendnnl_ukernel::params::RhsParams;
use zendnnl_ukernel::prefetch::Prefetcher;
use zendnnl_ukernel::tile::TileArgs;
use zendnnl_util::Rows;

use super::macro_kernel::TileColumn;
use super::{Pass, Task};
use crate::epilogue::Fused;

impl Task<'_> {
    /// Computes a column of one panel, which is packed over the pass's K.
    pub(super) unsafe fn multiply_on_matrix_unit(
        &self,
        pass: &Pass,
        functions: &[PanelFn],
        column: &TileColumn<'_>,
        prefetcher: &mut Prefetcher,
    ) {
        let (rhs, rows, cols) = (self.kernel.rhs, self.rows.len(), &column.cols);
        let (width, steps) = (rhs.whole_vectors(cols.len()), rhs.format.steps(pass.k.len()));
        let params = column.quantized.map_or(RhsParams::NONE, |block| block.params(pass.k.start, cols));
        let stored = Rows::new(self.stored_accumulators(cols.start), width);
        // SAFETY: the plan left room to unpack the panel, the function has its width, and each address is taken with its
        // extent. In the last pass, the sums of A's rows and B's columns are complete.
        unsafe {
            let integer_sums = if pass.is_last { self.integer_sums(pass, cols, &params) } else { None };
            let fused = self.fused_for(cols, integer_sums.as_ref()).filter(|_| pass.is_last);
            let output = fused.and_then(Fused::direct_output);
            let target = output.map_or(stored, |output| output.skip(self.rows.start, cols.start));
            let args = TileArgs {
                a: pass.lhs.at(0, pass.lhs_extent(rows, steps * LANE_BYTES)),
                a_stride: pass.lhs_stride,
                rows,
                b: self.unpacked(&column.panels, &params, steps),
                k: pass.k.len(),
                acc_in: if pass.is_first { std::ptr::null() } else { stored.start(rows, width).cast() },
                acc_out: target.start(rows, width).cast(),
                acc_out_stride: target.stride * LANE_BYTES,
                epilogue: fused.map(|fused| &fused.in_registers),
                compensation: self.compensation.as_ref(),
                corner: (self.rows.start, cols.start),
                ..TileArgs::EMPTY
            };
            functions[width / rhs.lanes - 1](&args, prefetcher, column.panels_left);
            if pass.is_last && output.is_none() {
                self.finish_stored(fused, integer_sums.as_ref(), cols);
            }
            self.update_carries(pass, cols);
        }
    }
}
