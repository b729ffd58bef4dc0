//! Embedding and embedding bag. A bag's result stays in registers, and rows are prefetched well ahead of their use.

mod bag;
mod general;
mod indices;

use std::ops::Range;

use zendnnl_base::embedding::Embedding;
use zendnnl_base::error::within;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{MatrixMut, Result};
use zendnnl_gemm::grouped::check_count;
use zendnnl_simd::Simd;
use zendnnl_util::parallel::{self, Operator, Work};
use zendnnl_util::scratch::{Scratch, ScratchLayout};
use zendnnl_util::{KernelInfo, Machine};

use self::bag::Lookup;

const CYCLES_PER_ROW: f64 = 30.0;
const CYCLES_PER_VALUE: f64 = 0.3;

/// Checks and computes look-ups, each into the output with the same index.
pub fn run(
    machine: &Machine,
    requests: &[Embedding<'_>],
    outputs: &mut [MatrixMut<'_>],
) -> Result<KernelInfo> {
    check_count(outputs.len(), requests.len(), "look-up")?;
    let (mut units, mut cycles) = (0, 0.0);
    for (index, (request, output)) in requests.iter().zip(&*outputs).enumerate() {
        let (checked, output) = (request.check(&output.as_matrix()), RawMatrix::from(output));
        checked.map_err(|error| {
            if requests.len() > 1 { within(format_args!("look-up {index}"), error) } else { error }
        })?;
        units += output.rows;
        cycles += (request.indices.count() + output.rows) as f64
            * (CYCLES_PER_ROW + output.cols as f64 * CYCLES_PER_VALUE);
    }
    let work = Work { name: "embedding", units, cycles, scratch: &ScratchLayout::default() };
    // SAFETY: the views, indices and offsets are checked, and the outputs are borrowed exclusively.
    unsafe { parallel::run(machine, &EmbeddingOp { machine, requests, outputs }, work) }
}

/// A unit is a bag. Those of one look-up follow those of another.
struct EmbeddingOp<'a, 'b> {
    machine: &'a Machine,
    requests: &'a [Embedding<'a>],
    outputs: &'a [MatrixMut<'b>],
}

impl Operator for EmbeddingOp<'_, '_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, _: S, mut units: Range<usize>, _: Scratch) {
        for (request, output) in self.requests.iter().zip(self.outputs) {
            let output = RawMatrix::from(output);
            let bags = units.start.min(output.rows)..units.end.min(output.rows);
            units = units.start.saturating_sub(output.rows)..units.end.saturating_sub(output.rows);
            // SAFETY: the token shows that the CPU has the features of `S`, and these bags are this thread's own.
            unsafe {
                if request.table.values.data_type().is_float() || request.table.factors.is_some() {
                    Lookup::new(self.machine, request, output).run::<S>(bags);
                } else {
                    for bag in bags {
                        general::reduce::<S>(
                            request,
                            request.bag(bag),
                            output.window(bag, 0, 1, output.cols),
                        );
                    }
                }
            }
        }
    }
}
