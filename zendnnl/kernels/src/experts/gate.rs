//! Gated activations.

use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Accuracy, GatedActivation, Result};
use zendnnl_simd::{Routine, Simd, math};

use crate::Machine;
use crate::rows::{self, PIECE, Rows};
use crate::split::{TaskList, chunks};

/// The outputs in a task, and also those that make another thread worth its start.
const TASK_VALUES: usize = 8 << 10;

/// From dense, aligned rows of f32 to rows of floats that are half as long.
pub struct Gate {
    pub activation: GatedActivation,
    pub accuracy: Accuracy,
    pub input: RawMatrix,
    pub output: RawMatrix,
}

impl Gate {
    fn task_rows(&self) -> usize {
        TASK_VALUES.div_ceil(self.output.cols.max(1))
    }
}

/// # Safety
/// The inputs are initialised, and the outputs are writable and overlap nothing else that is in use.
pub unsafe fn run(machine: &Machine, gates: &[Gate]) -> Result<()> {
    let tasks =
        TaskList::new(gates.iter().map(|gate| {
            if gate.output.is_empty() { 0 } else { gate.output.rows.div_ceil(gate.task_rows()) }
        }));
    let values: usize = gates.iter().map(|gate| gate.output.rows * gate.output.cols).sum();
    machine.executor.run(values / TASK_VALUES, tasks.count(), 0, &|indices, _| {
        for (gate, task) in indices.map(|index| tasks.locate(index)) {
            machine.level.dispatch(Task { gate: &gates[gate], task });
        }
    })
}

/// Made only by [`run`], once for each task.
struct Task<'a> {
    gate: &'a Gate,
    task: usize,
}

impl Routine for Task<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Gate { activation, accuracy, input, output } = self.gate;
        let (first, half) = (self.task * self.gate.task_rows(), output.cols);
        let (mut gates, mut ups) = ([0.0; PIECE], [0.0; PIECE]);
        for row in first..output.rows.min(first + self.gate.task_rows()) {
            // SAFETY: as for `run`.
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
                // SAFETY: as for `run`.
                unsafe {
                    rows::store(
                        simd,
                        Rows { start: gates.as_mut_ptr(), stride: 0 },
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
