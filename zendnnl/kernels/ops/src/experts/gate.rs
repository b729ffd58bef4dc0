//! Gated activations, such as SwiGLU.

use std::ops::Range;

use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Accuracy, GatedActivation, Result};
use zendnnl_simd::{Simd, math};
use zendnnl_util::convert::{self, PIECE};
use zendnnl_util::parallel::{self, Operator, Work};
use zendnnl_util::partition::{TaskList, chunks};
use zendnnl_util::scratch::{Scratch, ScratchLayout};
use zendnnl_util::{Machine, Rows, Span};

const CYCLES_PER_OUTPUT: f64 = 1.5;

/// From contiguous, aligned rows of f32 to rows of floats that are half as long.
pub struct Gate {
    pub activation: GatedActivation,
    pub accuracy: Accuracy,
    pub input: RawMatrix,
    pub output: RawMatrix,
}

/// # Safety
/// The inputs are initialised, and the outputs are writable and overlap nothing else that is in use.
pub unsafe fn run(machine: &Machine, gates: &[Gate]) -> Result<()> {
    let rows =
        TaskList::new(gates.iter().map(|gate| if gate.output.is_empty() { 0 } else { gate.output.rows }));
    let outputs: usize = gates.iter().map(|gate| gate.output.rows * gate.output.cols).sum();
    let work = Work {
        name: "gate",
        units: rows.count(),
        cycles: outputs as f64 * CYCLES_PER_OUTPUT,
        scratch: &ScratchLayout::default(),
    };
    // SAFETY: the operator touches only the gates' matrices.
    unsafe { parallel::run(machine, &Gates { gates, rows }, work) }.map(drop)
}

/// A unit is a row of one gate.
struct Gates<'a> {
    gates: &'a [Gate],
    rows: TaskList,
}

impl Operator for Gates<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, units: Range<usize>, _: Scratch) {
        let (mut gates, mut ups) = ([0.0; PIECE], [0.0; PIECE]);
        for (gate, row) in units.map(|unit| self.rows.locate(unit)) {
            let Gate { activation, accuracy, input, output } = &self.gates[gate];
            let half = output.cols;
            // SAFETY: a row of the input is that many aligned f32, which the stage before wrote.
            let values = unsafe { std::slice::from_raw_parts(input.at(row, 0).cast::<f32>(), 2 * half) };
            for cols in chunks(0..half, PIECE) {
                if *activation == GatedActivation::SwigluOai {
                    for (i, &[gate, up]) in values.as_chunks().0[cols.clone()].iter().enumerate() {
                        (gates[i], ups[i]) = (gate, up);
                    }
                } else {
                    gates[..cols.len()].copy_from_slice(&values[cols.clone()]);
                    ups[..cols.len()].copy_from_slice(&values[half..][cols.clone()]);
                }
                let padded = cols.len().next_multiple_of(S::LANES);
                for (gate, up) in gates[..padded].chunks_exact_mut(S::LANES).zip(ups.chunks_exact(S::LANES)) {
                    let result =
                        apply(simd, *activation, *accuracy, simd.load_slice(gate), simd.load_slice(up));
                    simd.store_slice(gate, result);
                }
                // SAFETY: this row of the output is this thread's own, and the array holds the padded piece.
                unsafe {
                    convert::store::<S>(
                        Rows::single(Span::of(&mut gates)),
                        &output.window(row, cols.start, 1, cols.len()),
                    )
                };
            }
        }
    }
}

#[inline(always)]
fn apply<S: Simd>(
    simd: S,
    activation: GatedActivation,
    accuracy: Accuracy,
    gate: S::F32,
    up: S::F32,
) -> S::F32 {
    match activation {
        GatedActivation::Silu => math::silu(simd, accuracy, gate) * up,
        GatedActivation::Gelu => math::gelu_erf(simd, accuracy, gate) * up,
        GatedActivation::SwigluOai => {
            math::swish(simd, accuracy, math::clip(simd, gate, -7.0, 7.0), 1.702)
                * (math::clip(simd, up, -7.0, 7.0) + simd.splat(1.0))
        }
        _ => unreachable!("{activation:?} has no kernel"),
    }
}
