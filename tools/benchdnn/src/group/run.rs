//! Running a group, and checking it one stage at a time.

use anyhow::Result;
use fastrand::Rng;
use zendnnl::DataType::{self, Bf16, F32};
use zendnnl::group::{self, Expert, Route};
use zendnnl::{Context, Execution, GatedActivation, Matmul, Matrix, MatrixMut, Source};
use zendnnl_reference::{Data, experts};

use super::Case;
use crate::bench::{Bench, CHECK_BUDGET, Outcome, Step, Work, ensure_memory};
use crate::factors::{Activations, Granularity, Scales, Storage, Weights};
use crate::operand::{Operand, Output};

pub fn measure(case: &Case, bench: &mut Bench) -> Result<Outcome> {
    let (rows, active) = (case.rows().sum::<usize>(), case.rows().filter(|&m| m > 0).count());
    let weight_bytes = case.types[1].bytes_for(case.weights_per_expert()).saturating_mul(active);
    let copies = bench.weight_copies(weight_bytes);
    ensure_memory(
        weight_bytes as f64 * (1 + copies) as f64
            + 16.0 * rows as f64 * (case.k + case.n + case.n_down) as f64,
    )?;

    let rng = &mut Rng::with_seed(1);
    let operands =
        case.rows().filter(|&m| m > 0).map(|m| Operands::new(case, m, copies, &bench.context, rng));
    let operands = operands.collect::<Result<Vec<_>>>()?;
    let stages = [
        Some(Stage::Up),
        case.activation.map(Stage::Gate),
        (case.n_down > 0).then_some(Stage::Down),
        (case.top_k > 0).then_some(Stage::Mix),
    ];
    let layer =
        Layer { case, stages: stages.into_iter().flatten().collect(), routes: routes(case, rng), operands };
    let outputs = layer.shapes(layer.stages.len()).map(|shape| Output::poisoned(case.types[2], shape));
    let mut call = Call { layer: &layer, outputs: outputs.collect::<Result<_>>()?, checked: None };
    let timing = bench.time(case.iterations, &mut call)?;

    let projections =
        || layer.operands.iter().flat_map(|operands| [Some(&operands.up), operands.down.as_ref()]).flatten();
    let (activations, weights) = &layer.operands[0].up;
    let work = Work {
        operations: case.operations(),
        arithmetic: activations.arithmetic(weights),
        bytes: projections().map(|(_, weights)| weights.bytes()).sum(),
        footprint: weight_bytes * copies,
    };
    let checked = (call.checked.unwrap_or(0), rows * (case.n + case.n_down));
    Ok(Outcome { timing, limit: bench.limit(work, &timing)?, checked })
}

/// Deals the rows of all the experts to the tokens in turn, as an expert, a row and a weight.
fn routes(case: &Case, rng: &mut Rng) -> Vec<(usize, usize, f32)> {
    let experts = case.rows().filter(|&m| m > 0).enumerate();
    let rows: Vec<_> = experts.flat_map(|(expert, m)| (0..m).map(move |row| (expert, row))).collect();
    let tokens = if case.top_k == 0 { 0 } else { rows.len().div_ceil(case.top_k) };
    // Traces of real models do not always have a whole number of tokens. The missing terms get no weight.
    let route = |i: usize| match rows.get(i % case.top_k * tokens + i / case.top_k) {
        Some(&(expert, row)) => (expert, row, rng.f32()),
        None => (0, 0, 0.0),
    };
    (0..tokens * case.top_k).map(route).collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Up,
    Gate(GatedActivation),
    Down,
    Mix,
}

/// Those of one expert.
struct Operands {
    source: Operand,
    up: (Activations, Weights),
    down: Option<(Activations, Weights)>,
}

impl Operands {
    fn new(case: &Case, m: usize, copies: usize, context: &Context, rng: &mut Rng) -> Result<Self> {
        let [source_type, data_type, _] = case.types;
        let source = Operand::random(rng, source_type, (1, m, case.k), 1.0)?;
        let storage = Storage {
            data_type,
            scales: Scales::new(Granularity::Channel),
            is_transposed: false,
            is_constant: case.constant_weights,
        };
        let mut projection = |input_type: DataType, k, n| -> Result<_> {
            let is_weight_only = input_type.is_float() && case.dynamic.is_none();
            let scales = Scales::new(if is_weight_only { Granularity::None } else { Granularity::Token });
            let activations = Activations::new(rng, [input_type, data_type], (m, k), scales, case.dynamic)?;
            Ok((activations, Weights::random(rng, context, storage, (1, k, n), copies)?))
        };
        let up = projection(source_type, case.k, case.n)?;
        let down = (case.n_down > 0).then(|| projection(F32, case.hidden(), case.n_down)).transpose()?;
        Ok(Self { source, up, down })
    }
}

struct Layer<'a> {
    case: &'a Case,
    stages: Vec<Stage>,
    routes: Vec<(usize, usize, f32)>,
    operands: Vec<Operands>,
}

impl Layer<'_> {
    /// The outputs of the first `stages` stages.
    fn shapes(&self, stages: usize) -> impl Iterator<Item = (usize, usize, usize)> {
        let width = self.stages[..stages].iter().fold(self.case.n, |width, stage| match stage {
            Stage::Gate(_) => width / 2,
            Stage::Down => self.case.n_down,
            Stage::Up | Stage::Mix => width,
        });
        let rows = match self.stages[stages - 1] {
            Stage::Mix => vec![self.routes.len() / self.case.top_k],
            _ => self.operands.iter().map(|operands| operands.source.view().rows()).collect(),
        };
        rows.into_iter().map(move |rows| (1, rows, width))
    }

    fn run(
        &self,
        context: &Context,
        stages: usize,
        call: usize,
        outputs: &mut [MatrixMut<'_>],
    ) -> Result<Execution> {
        fn product<'a>(
            (activations, weights): &'a (Activations, Weights),
            a: Source<'a>,
            call: usize,
        ) -> Matmul<'a> {
            Matmul::new(activations.of(a), weights.for_call(call))
        }
        let experts: Vec<_> = self
            .operands
            .iter()
            .map(|Operands { source, up, down }| {
                let first = Expert::new(product(up, source.view().into(), call));
                self.stages[..stages].iter().fold(first, |expert, stage| match (stage, down) {
                    (Stage::Gate(activation), _) => expert.gated(*activation),
                    (Stage::Down, Some(down)) => expert.down(product(down, Source::previous_output(), call)),
                    _ => expert,
                })
            })
            .collect();
        if self.stages[stages - 1] != Stage::Mix {
            return Ok(group::experts(context, &experts, outputs)?);
        }
        let routes: Vec<_> =
            self.routes.iter().map(|&(expert, row, weight)| Route::new(expert, row, weight)).collect();
        Ok(group::mixture(context, &experts, &routes, outputs[0].reborrow())?)
    }

    /// Stops the layer after each stage, in the type that passes to the next, and checks that stage from the one
    /// before. Returns the number of sums that were checked.
    fn verify(&self, context: &Context, results: &[Matrix<'_>]) -> Result<usize> {
        let (mut previous, mut checked) = (Vec::new(), 0);
        for (index, &stage) in self.stages.iter().enumerate() {
            let mut current = Vec::new();
            if let Some(&next) = self.stages.get(index + 1) {
                let data_type =
                    if next == Stage::Down && self.case.types[..2] == [Bf16; 2] { Bf16 } else { F32 };
                current = self
                    .shapes(index + 1)
                    .map(|shape| Operand::poisoned(data_type, shape))
                    .collect::<Result<_>>()?;
                self.run(
                    context,
                    index + 1,
                    0,
                    &mut current.iter_mut().map(Operand::view_mut).collect::<Vec<_>>(),
                )?;
            }
            let [inputs, outputs] =
                [&previous, &current].map(|all| all.iter().map(Operand::view).collect::<Vec<_>>());
            checked +=
                self.verify_stage(stage, &inputs, if outputs.is_empty() { results } else { &outputs })?;
            previous = current;
        }
        Ok(checked)
    }

    fn verify_stage(&self, stage: Stage, inputs: &[Matrix<'_>], outputs: &[Matrix<'_>]) -> Result<usize> {
        let mut checked = 0;
        for (index, (operands, output)) in self.operands.iter().zip(outputs).enumerate() {
            let mut product = |(activations, weights): &(Activations, Weights), input: Matrix<'_>| {
                let (a, b, epilogue) =
                    (activations.for_reference(input), weights.for_reference(), Default::default());
                let reference =
                    zendnnl_reference::Matmul { a, b, epilogue, old_output: *output, data: Data::ZeroMean };
                reference.verify_within(output, CHECK_BUDGET / outputs.len()).map(|count| checked += count)
            };
            match (stage, &operands.down) {
                (Stage::Gate(activation), _) => experts::verify_gate(activation, &inputs[index], output),
                (Stage::Mix, _) => experts::verify_mixture(inputs, &self.routes, output),
                (Stage::Down, Some(down)) => product(down, inputs[index]),
                _ => product(&operands.up, operands.source.view()),
            }?;
        }
        Ok(checked)
    }
}

struct Call<'a> {
    layer: &'a Layer<'a>,
    outputs: Vec<Output>,
    checked: Option<usize>,
}

impl Step for Call<'_> {
    fn prepare(&mut self) {
        self.outputs.iter_mut().for_each(Output::reset);
    }

    fn call(&mut self, context: &Context, index: usize) -> Result<Option<Execution>> {
        let mut outputs: Vec<_> = self.outputs.iter_mut().map(Output::view_mut).collect();
        self.layer.run(context, self.layer.stages.len(), index, &mut outputs).map(Some)
    }

    fn check(&mut self, context: &Context) -> Result<()> {
        if self.checked.is_none() {
            let results: Vec<_> = self.outputs.iter().map(|output| output.current().view()).collect();
            self.checked = Some(self.layer.verify(context, &results)?);
        }
        self.outputs.iter_mut().try_for_each(|output| output.check(|_, _| Ok(())))
    }
}
