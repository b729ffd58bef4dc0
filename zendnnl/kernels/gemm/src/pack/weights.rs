//! Weights that are packed once and kept.

use zendnnl_base::error::invalid;
use zendnnl_base::matmul::{PlainWeights, WeightsInfo};
use zendnnl_base::quantization::Params;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Isa, Result};
use zendnnl_runtime::{AlignedBuffer, Lifetime};
use zendnnl_simd::CpuIsa;
use zendnnl_ukernel::Kernel;
use zendnnl_ukernel::layout::RhsFormat;
use zendnnl_util::parallel::Parallelism;
use zendnnl_util::partition::Partition;
use zendnnl_util::{Machine, Span};

use super::layout::{PackedBlock, PackedLayout};
use super::rhs::{PackRhs, PlainMatrix};
use crate::kernels::Kernels;

/// The columns that one task packs.
const TASK_COLS: usize = 256;

const CYCLES_PER_BYTE: f64 = 0.1;

/// A batch of matrices in the layout of one set of kernels.
#[derive(Debug)]
pub struct Packed {
    pub(crate) isa: CpuIsa,
    /// The layout of each matrix.
    pub(crate) layout: PackedLayout,
    /// The matrices, one after another: in `memory`, or in the caller's if they are [prepacked](super::prepacked).
    pub(crate) panels: Span<u8>,
    /// The quantisation parameters of prepacked weights.
    pub(crate) borrowed_params: Option<Params<Option<RawMatrix>>>,
    pub(crate) memory: AlignedBuffer,
}

impl Packed {
    pub(crate) fn new(
        kernels: Kernels,
        machine: &Machine,
        weights: &PlainWeights<'_>,
        lifetime: Lifetime,
    ) -> Result<Self> {
        let info = weights.check()?;
        let kernel = kernels.registry.float(RhsFormat::of(info.data_type));
        let layout = PackedLayout::new(kernel.rhs, &info, info.k, info.n);
        let bytes = layout.bytes.saturating_mul(info.batch);
        let memory = AlignedBuffer::with_lifetime(bytes, "packed weights", lifetime)?;
        let panels = Span::new(memory.start(), bytes);
        let packed = Self { isa: machine.isa, layout, panels, borrowed_params: None, memory };
        if bytes > 0 {
            let parts = Partition::at_most(info.n, kernel.rhs.nr, TASK_COLS);
            let threads =
                Parallelism::new(bytes as f64 * CYCLES_PER_BYTE, machine.executor.threads()).threads;
            machine.executor.run(threads, info.batch * parts.count(), 0, &|tasks, _| {
                for task in tasks {
                    let (item, cols) = (task / parts.count(), parts.part(task % parts.count()));
                    let (from, to) = (&PlainMatrix::new(weights, item), &packed.item(item));
                    // SAFETY: the weights are checked, and this task alone writes these panels.
                    unsafe {
                        PackRhs {
                            kernel,
                            vector: kernels.vector,
                            from,
                            to,
                            end_row: info.k,
                            sums_columns: true,
                        }
                        .run(cols)
                    };
                }
            })?;
        }
        Ok(packed)
    }

    /// One matrix of the batch. An index past the end starts again from the first.
    #[inline]
    pub(crate) fn item(&self, index: usize) -> PackedBlock<'_> {
        let index = if self.layout.info.batch == 1 { 0 } else { index % self.layout.info.batch };
        let block = PackedBlock::whole(&self.layout, self.panels.skip(index * self.layout.bytes));
        PackedBlock { borrowed_params: self.borrowed_params.as_ref(), ..block }
    }

    /// Refuses a kernel that reads another layout. `argument` names the weights in the error.
    #[inline]
    pub(crate) fn check_layout(&self, argument: &str, kernel: &Kernel, machine: &Machine) -> Result<()> {
        if self.layout.rhs != kernel.rhs {
            let expected =
                format_args!("weights packed for this context's instruction set, {}", machine.isa.name());
            return Err(invalid(argument, expected, format_args!("weights packed for {}", self.isa())));
        }
        Ok(())
    }

    /// The shape and the types of the weights.
    #[inline]
    pub fn info(&self) -> &WeightsInfo {
        &self.layout.info
    }

    /// The instruction set that it was packed for.
    pub fn isa(&self) -> Isa {
        self.isa.name()
    }

    /// The bytes that it holds.
    pub fn size(&self) -> usize {
        self.memory.size()
    }
}
