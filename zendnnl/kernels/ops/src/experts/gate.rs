//! Gated activations, such as SwiGLU.

use std::ops::Range;

use zendnnl_base::data_type::{self, FLOATS};
use zendnnl_base::error::invalid;
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_base::{Accuracy, DataType, GatedActivation, Matrix, MatrixMut, Result};
use zendnnl_simd::{Simd, for_accuracy, for_vectors, math};
use zendnnl_util::convert::{self, PIECE};
use zendnnl_util::parallel::{self, Operator, Work};
use zendnnl_util::partition::{TaskList, chunks};
use zendnnl_util::scratch::{Scratch, ScratchLayout};
use zendnnl_util::{KernelInfo, Machine, Rows, Span};

const CYCLES_PER_OUTPUT: f64 = 1.5;

/// From dense, aligned rows of f32 to rows of floats.
pub struct Gate {
    pub activation: GatedActivation,
    pub accuracy: Accuracy,
    pub input: GateInput,
    pub output: RawMatrix,
}

/// Where the gates and the values that they multiply are.
#[derive(Clone, Copy)]
pub enum GateInput {
    /// Each gate comes just before its value.
    Alternating(RawMatrix),
    /// The gates, and the values.
    Apart([RawMatrix; 2]),
}

/// Checks and computes the activation of gates and values that are matrices of their own.
pub fn of_matrices(
    machine: &Machine,
    activation: GatedActivation,
    inputs: [Matrix<'_>; 2],
    output: &mut MatrixMut<'_>,
) -> Result<KernelInfo> {
    let (inputs, output) = (inputs.map(|input| *raw::of(&input)), RawMatrix::from(&*output));
    data_type::check("output", output.data_type, FLOATS)?;
    for input in inputs {
        data_type::check("gates and values", input.data_type, &[DataType::F32])?;
        let is_alike =
            (input.batch, output.batch, input.rows, input.cols) == (1, 1, output.rows, output.cols);
        if !is_alike || !input.has_dense_rows() || !input.at(0, 0).cast::<f32>().is_aligned() {
            let expected =
                format_args!("one matrix of {}x{}, with dense and aligned rows", output.rows, output.cols);
            return Err(invalid(
                "gates and values",
                expected,
                format_args!("{} of {}x{}", input.batch, input.rows, input.cols),
            ));
        }
    }
    // SAFETY: the inputs are borrowed, and the output exclusively.
    unsafe {
        run(
            machine,
            &[Gate { activation, accuracy: Accuracy::default(), input: GateInput::Apart(inputs), output }],
        )
    }
}

/// # Safety
/// The inputs are initialised, and the outputs are writable and overlap nothing else that is in use.
pub unsafe fn run(machine: &Machine, gates: &[Gate]) -> Result<KernelInfo> {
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
    unsafe { parallel::run(machine, &Gates { gates, rows }, work) }
}

/// A unit is a row of one gate.
struct Gates<'a> {
    gates: &'a [Gate],
    rows: TaskList,
}

impl Operator for Gates<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, units: Range<usize>, _: Scratch) {
        let (mut apart, mut results) = ([[0.0; PIECE]; 2], [0.0; PIECE]);
        let results = Span::of(&mut results);
        for (gate, row) in units.map(|unit| self.rows.locate(unit)) {
            let &Gate { activation, accuracy, input, output } = &self.gates[gate];
            let row_of = |matrix: RawMatrix| Span::new(matrix.at(row, 0).cast::<f32>(), matrix.cols);
            for cols in chunks(0..output.cols, PIECE) {
                let target = output.window(row, cols.start, 1, cols.len());
                let in_place = Rows::of_whole_vectors::<S>(&target);
                // SAFETY: the stage before wrote the input's row, this row of the output is this thread's own, and each array
                // holds a padded piece.
                unsafe {
                    let [gates, ups] = match input {
                        GateInput::Alternating(pairs) => {
                            let pairs = row_of(pairs).cast::<[f32; 2]>().skip(cols.start);
                            for (i, &[gate, up]) in pairs.slice(cols.len()).iter().enumerate() {
                                (apart[0][i], apart[1][i]) = (gate, up);
                            }
                            apart.each_mut().map(|half| Span::of(half))
                        }
                        GateInput::Apart([gates, ups]) => {
                            [row_of(gates).skip(cols.start), row_of(ups).skip(cols.start)]
                        }
                    };
                    let to = in_place.map_or(results, |rows| rows.data);
                    for_accuracy!(accuracy = accuracy => for_vectors!(S, cols.len(), |i, count| {
                        let (gate, up) = (gates.load_first(simd, i, count), ups.load_first(simd, i, count));
                        to.store(simd, i, apply(simd, activation, accuracy, gate, up))
                    }));
                    if in_place.is_none() {
                        convert::store::<S>(Rows::single(results), &target);
                    }
                }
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
            math::swish(simd, accuracy, math::clip(simd, gate, f32::NEG_INFINITY, 7.0), 1.702)
                * (math::clip(simd, up, -7.0, 7.0) + simd.splat(1.0))
        }
        _ => unreachable!("{activation:?} has no kernel"),
    }
}
