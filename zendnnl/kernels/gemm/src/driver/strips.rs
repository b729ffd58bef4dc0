//! Weights with groups, a [strip](zendnnl_ukernel::strip) at a time.

use std::ops::Range;

use zendnnl_ukernel::layout::{LANE_BYTES, MicroPanels};
use zendnnl_ukernel::prefetch::Prefetcher;
use zendnnl_ukernel::rescale::Rescale;
use zendnnl_ukernel::strip::{Present, StripArgs, StripKernels, StripParams};
use zendnnl_util::Rows;
use zendnnl_util::partition::{Partition, chunks};

use super::macro_kernel::TileColumn;
use super::{Pass, Task};
use crate::epilogue::Fused;

impl Task<'_> {
    /// Computes a column of one panel, which is packed over the pass's K.
    pub(super) unsafe fn multiply_by_strips(
        &self,
        pass: &Pass,
        kernels: &StripKernels,
        column: &TileColumn<'_>,
        prefetcher: &mut Prefetcher,
    ) {
        let (blocking, format) = (&self.plan.blocking, self.kernel.rhs.format);
        let block = column.quantized.expect("weights with groups are quantised");
        let strips = Partition::at_most(pass.k.len(), blocking.k_unit, blocking.strip_k);
        let mut strips_left = column.panels_left * strips.count() * column.cols.len().div_ceil(kernels.nr);
        for cols in chunks(column.cols.clone(), kernels.nr) {
            let skipped = cols.start - column.cols.start;
            for k in strips.parts() {
                let pass = self.narrowed(pass, k);
                let panel = block.micro_panels(&pass.k, &column.cols);
                let panel = MicroPanels {
                    start: panel.start.wrapping_add(skipped * format.step_bytes()),
                    cols: cols.len(),
                    ..panel
                };
                let params = block.params(pass.k.start, &column.cols).skip_cols(skipped);
                let stretches = [pass.k.len(), self.plan.selection.rescale_k];
                // SAFETY: the plan keeps a strip within the tables, and left room to unpack it.
                unsafe {
                    (kernels.prepare)(&panel, &params, stretches, self.present_params(), self.strip_params());
                    let lanes = self.unpacked(&panel, &params, format.steps(pass.k.len()));
                    self.multiply_strip(&pass, kernels, &lanes, &cols, (prefetcher, strips_left));
                }
                strips_left -= 1;
            }
        }
    }

    #[inline]
    pub(super) fn strip_params(&self) -> *mut StripParams {
        self.scratch.get(self.plan.scratch.strip_params).at(0, 1)
    }

    #[inline]
    pub(super) fn present_params(&self) -> Present {
        let params = &self.driver.b_info.params;
        Present {
            offsets: params.offsets.is_some(),
            zero_points: params.zero_points.is_some(),
            column_sums: self.driver.a.is_asymmetric(),
        }
    }

    /// Takes every row over a strip that covers the pass, whose lanes are ready and whose parameters are prepared.
    /// The prefetches are spread over so many strips.
    pub(super) unsafe fn multiply_strip(
        &self,
        pass: &Pass,
        kernels: &StripKernels,
        b: &MicroPanels,
        cols: &Range<usize>,
        (prefetcher, strips_left): (&mut Prefetcher, usize),
    ) {
        let (rows, k, width) = (self.rows.len(), pass.k.len(), self.kernel.rhs.whole_vectors(cols.len()));
        let stored = Rows::new(self.stored_accumulators(cols.start), width);
        let fused = self.fused_for(cols, None).filter(|_| pass.is_last);
        let output = fused.and_then(Fused::direct_output);
        let target = output.map_or(stored, |output| output.skip(self.rows.start, cols.start));
        let row_bytes = self.kernel.lhs.lanes(k.next_multiple_of(self.kernel.rhs.format.kr())) * LANE_BYTES;
        let args = StripArgs {
            a: pass.lhs.at(0, (rows - 1) * pass.lhs_stride + row_bytes),
            a_stride: pass.lhs_stride,
            rows,
            rescales: self.rescales_of(pass, &(0..k)),
            b: *b,
            k,
            params: self.strip_params(),
            present: self.present_params(),
            acc: stored.start(rows, width),
            is_first: pass.is_first,
            acc_out: target.start(rows, width),
            acc_out_stride: target.stride,
            epilogue: fused.map(|fused| &fused.in_registers),
            corner: (self.rows.start, cols.start),
            strips_left,
        };
        // SAFETY: the micro-kernel has this width, and each of its addresses was taken with its extent.
        unsafe {
            kernels.select(&args, width / self.kernel.rhs.lanes)(&args, prefetcher);
            if pass.is_last && output.is_none() {
                self.finish_stored(fused, None, cols);
            }
        }
    }

    /// Part of a pass, counted from its start, as a pass of its own.
    #[inline]
    pub(super) fn narrowed(&self, pass: &Pass, k: Range<usize>) -> Pass {
        Pass {
            is_first: pass.is_first && k.start == 0,
            is_last: pass.is_last && k.end == pass.k.len(),
            lhs: pass.lhs.skip(self.kernel.lhs.lanes(k.start) * LANE_BYTES),
            rescales: pass.rescales.skip(Rescale::count(k.start, self.plan.selection.rescale_k)),
            k: pass.k.start + k.start..pass.k.start + k.end,
            ..*pass
        }
    }
}
