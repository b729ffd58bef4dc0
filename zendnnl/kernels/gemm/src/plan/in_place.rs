//! Whether a GEMM can take the in-place route, and its blocks there.

use zendnnl_base::raw::RawMatrix;
use zendnnl_ukernel::compensation::MAX_TILE_COLS;
use zendnnl_ukernel::in_place::InPlaceKernel;
use zendnnl_ukernel::layout::LANE_BYTES;
use zendnnl_ukernel::{Activations, Kernel, reader};
use zendnnl_util::tuning::Cpu;

use super::Problem;
use crate::epilogue::{MAX_TILE_VALUES, wide};

/// The largest KC for column-major weights, in lanes. Each column is fastest when it is read from end to end.
const MAX_KC_LANES: usize = 4096;
/// The same in values, which bounds the scratch memory for A and for the quantisation parameters.
const MAX_KC: usize = 8 << 10;
/// KC for row-major weights: no more rows than a CPU's prefetcher can follow at once.
const STREAMS: usize = 16;
/// A thread's share of a row is slow to read if it has fewer bytes.
const MIN_ROW_BYTES: usize = 2 << 10;

#[derive(Clone, Copy, Debug)]
pub struct InPlacePlan {
    pub kernel: InPlaceKernel,
    pub is_row_major: bool,
    /// The longest block of K, unless a rescale covers more.
    pub max_kc: usize,
    /// The most columns in a task.
    pub max_task_cols: usize,
    /// What those are best a multiple of.
    pub task_col_unit: usize,
    /// The columns that go through the epilogue together.
    pub epilogue_cols: usize,
    /// The tables of quantisation parameters that may have to be copied.
    tables: usize,
    group_size: usize,
}

impl InPlacePlan {
    #[inline]
    pub fn new(
        problem: &Problem<'_>,
        b: &RawMatrix,
        kernel: &Kernel,
        rescale_k: usize,
        cpu: &Cpu,
    ) -> Option<Self> {
        let (info, m, is_row_major) = (problem.b, problem.shape.m, reader::is_row_major(b));
        let in_place @ InPlaceKernel { mr, nr, chunk_k, .. } = kernel.in_place.select(m, is_row_major)?;
        let suits_kernel = match kernel.activations {
            Activations::Int8 => !wide::needs_carries(info.k),
            Activations::Int8Grouped => rescale_k.is_multiple_of(chunk_k) && !problem.a.is_asymmetric(),
            Activations::Bf16Grouped => rescale_k.is_multiple_of(chunk_k),
            // Padding might not dequantise to a finite number, so there must be none.
            Activations::Float if kernel.rhs.format.is_quantized() => {
                info.k.is_multiple_of(chunk_k) && info.group_size.is_multiple_of(chunk_k)
            }
            Activations::Float | Activations::Bf16 => true,
        };
        if !suits_kernel || !reader::starts_on_bytes(b) || b.is_empty() || b.cols < nr {
            return None;
        }

        let cols_in = |bytes: usize| (bytes / info.data_type.bytes_for(nr)).max(1) * nr;
        // The accumulators get a quarter of L2. So does a block of rows, and so does the next one, which is prefetched.
        let by_accumulators = cpu.l2 / 4 / LANE_BYTES / mr;
        let (max_kc, max_task_cols, unit) = if is_row_major {
            let kc = STREAMS.max(chunk_k).max(rescale_k);
            let max_cols = by_accumulators.min(cols_in(cpu.l2 / 4 / kc));
            (kc, max_cols, cols_in(MIN_ROW_BYTES).min(max_cols))
        } else {
            (MAX_KC.min(MAX_KC_LANES * kernel.lhs.kr()), by_accumulators, nr)
        };
        Some(Self {
            kernel: in_place,
            is_row_major,
            max_kc,
            max_task_cols,
            task_col_unit: (unit / nr).max(1) * nr,
            epilogue_cols: (MAX_TILE_VALUES / m.max(1)).min(MAX_TILE_COLS) / nr * nr,
            tables: info.params.each().iter().flatten().count(),
            group_size: info.group_size,
        })
    }

    /// The entries in copies of the parameters of [`epilogue_cols`](Self::epilogue_cols) columns, over a block of K.
    #[inline]
    pub fn param_entries(&self, kc: usize) -> usize {
        self.tables * (kc / self.group_size + 2) * self.epilogue_cols
    }
}
