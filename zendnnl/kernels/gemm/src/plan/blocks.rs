//! Whether a GEMM can take the route on which blocks are decoded in registers, and its tiles there.

use zendnnl_base::format::{Format, MAX_BLOCK_LEN};
use zendnnl_base::matmul::Shape;
use zendnnl_ukernel::Kernel;
use zendnnl_ukernel::blocks::BlockKernel;
use zendnnl_util::tuning::Cpu;

use super::Problem;
use crate::epilogue::MAX_TILE_VALUES;

/// The most values of A, all of which are packed at once.
const MAX_LHS_VALUES: usize = 512 << 10;
/// The longest K.
const MAX_K: usize = 32 << 10;

#[derive(Clone, Copy, Debug)]
pub struct BlockPlan {
    /// The micro-kernel of every tile but the last.
    pub full: BlockKernel,
    last: BlockKernel,
    pub nr: usize,
    /// The rows that the tiles compute, which may be more than M.
    pub padded_rows: usize,
    /// The values of K that stay in L1 while each tile of rows passes over them: whole blocks and spans.
    pub slice_k: usize,
    /// See [`Tuning::streams`](zendnnl_util::tuning::Tuning::streams).
    pub streams: usize,
}

impl BlockPlan {
    #[inline]
    pub fn new(problem: &Problem<'_>, kernel: &Kernel, cpu: &Cpu) -> Option<Self> {
        let (Shape { m, k, .. }, format) = (problem.shape, Format::of(problem.b.data_type));
        let suits =
            m > 0 && (1..=MAX_K).contains(&k) && !problem.a.is_asymmetric() && problem.has_whole_groups();
        let tallest = kernel.blocks.sizes(format).last().filter(|_| suits)?;
        let tiles = m.div_ceil(tallest.mr);
        if tiles > tallest.max_tiles || m * k > MAX_LHS_VALUES || m * tallest.nr > MAX_TILE_VALUES {
            return None;
        }
        let full = kernel.blocks.sizes(format).find(|size| size.mr * tiles >= m)?;
        let last = kernel
            .blocks
            .sizes(format)
            .find(|size| size.nr == full.nr && full.mr * (tiles - 1) + size.mr >= m)?;
        let chunks_in_l1 = cpu.l1 / 4 / (full.nr * format.bytes_for(MAX_BLOCK_LEN));
        Some(Self {
            full,
            last,
            nr: full.nr,
            padded_rows: full.mr * (tiles - 1) + last.mr,
            slice_k: k.min(chunks_in_l1.max(1) * MAX_BLOCK_LEN),
            streams: cpu.tuning.streams,
        })
    }

    /// The micro-kernel for the next tile, when so many rows are left.
    #[inline]
    pub fn kernel_for(&self, rows: usize) -> BlockKernel {
        if rows > self.last.mr { self.full } else { self.last }
    }
}
