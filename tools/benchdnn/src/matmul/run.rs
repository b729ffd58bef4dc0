//! Building the operands of a matmul case, and running it.

use anyhow::Result;
use fastrand::Rng;
use zendnnl::DataType::{self, F32, S8, U8};
use zendnnl::{Context, Execution, Matmul, Matrix};
use zendnnl_base::matmul::Epilogue;
use zendnnl_reference::Data;

use super::case::{Case, PostOp};
use crate::bench::{Bench, CHECK_BUDGET, Outcome, Step, Work, ensure_memory};
use crate::factors::{Activations, Storage, Tables, Weights};
use crate::operand::{Operand, Output};

/// The outcome of each layer.
pub fn measure(case: &Case, bench: &mut Bench) -> Result<Vec<Outcome>> {
    let ([source_type, weight_type, output_type], batch) = (case.types, case.batch.unwrap_or(1));
    let weight_bytes = |(k, n): (usize, usize)| weight_type.bytes_for((k * n).saturating_mul(batch));
    let all_weight_bytes = case.layers().map(weight_bytes).fold(0, usize::saturating_add);
    let copies = bench.weight_copies(all_weight_bytes);
    let activations = case.k as f64 + case.n.iter().sum::<usize>() as f64 * (3 + case.post_ops.len()) as f64;
    ensure_memory(
        all_weight_bytes as f64 * (2 + copies) as f64 + 4.0 * (batch * case.m) as f64 * activations,
    )?;

    let rng = &mut Rng::with_seed(1);
    let source = match case.transpose_a {
        true => Operand::random(rng, source_type, (batch, case.k, case.m), 1.0)?.transposed(),
        false => Operand::random(rng, source_type, (batch, case.m, case.k), 1.0)?,
    };
    let input_types = std::iter::once(source_type).chain(std::iter::repeat(output_type));
    let layers = case
        .layers()
        .zip(input_types)
        .map(|(shape, input_type)| Layer::new(case, input_type, shape, copies, &bench.context, rng));
    let mut layers = layers.collect::<Result<Vec<_>>>()?;

    let timings = bench.repeat(case.iterations, layers.len(), |clock| {
        let mut input = &source;
        for Layer { constants, output, checked } in &mut layers {
            let (input_view, post_ops) = (input.view(), &PostOp::lower(&case.post_ops, &constants.operands));
            clock.time(&mut Call { case, input: input_view, constants, post_ops, output, checked })?;
            input = output.current();
        }
        Ok(())
    })?;

    let outcome = |((shape, layer), timing): (((usize, usize), &Layer), _)| {
        let Constants { activations, weights, .. } = &layer.constants;
        let work = Work {
            operations: case.operations(shape),
            arithmetic: activations.arithmetic(weights),
            bytes: weights.bytes(),
            footprint: all_weight_bytes * copies,
        };
        Ok(Outcome {
            timing,
            limit: bench.limit(work, &timing)?,
            checked: (layer.checked, batch * case.m * shape.1),
        })
    };
    case.layers().zip(&layers).zip(timings).map(outcome).collect()
}

struct Layer {
    constants: Constants,
    output: Output,
    checked: usize,
}

struct Constants {
    activations: Activations,
    weights: Weights,
    bias: Option<Operand>,
    /// One for each binary post-op.
    operands: Vec<Operand>,
    output_tables: Tables,
}

impl Layer {
    fn new(
        case: &Case,
        input_type: DataType,
        (k, n): (usize, usize),
        copies: usize,
        context: &Context,
        rng: &mut Rng,
    ) -> Result<Self> {
        let ([_, data_type, output_type], batch) = (case.types, case.batch.unwrap_or(1));
        let (dynamic, shape) = (case.dynamic_quant.then_some(S8), (batch, case.m, n));
        let storage = Storage {
            data_type,
            scales: case.weight_scales,
            is_transposed: case.transpose_b,
            is_constant: case.constant_weights,
        };
        let constants = Constants {
            activations: Activations::new(
                rng,
                [input_type, data_type],
                (case.m, k),
                case.source_scales,
                dynamic,
            )?,
            weights: Weights::random(rng, context, storage, (batch, k, n), copies)?,
            bias: case.bias.map(|data_type| Operand::random(rng, data_type, (1, 1, n), 1.0)).transpose()?,
            operands: PostOp::operands(&case.post_ops, rng, case.post_op_type, shape)?,
            output_tables: match output_type {
                S8 | U8 => Tables::random(rng, F32, (1, 1, 1), output_type, 2.0)?,
                _ => Tables::default(),
            },
        };
        let initial = match case.beta == 0.0 {
            true => Operand::poisoned(output_type, shape),
            false => Operand::random(rng, output_type, shape, 1.0),
        };
        Ok(Self { constants, output: Output::new(initial?)?, checked: 0 })
    }
}

struct Call<'a> {
    case: &'a Case,
    input: Matrix<'a>,
    constants: &'a Constants,
    post_ops: &'a [zendnnl::PostOp<'a>],
    output: &'a mut Output,
    checked: &'a mut usize,
}

impl Step for Call<'_> {
    fn prepare(&mut self) {
        self.output.reset();
    }

    fn call(&mut self, context: &Context, index: usize) -> Result<Option<Execution>> {
        let Constants { activations, weights, bias, output_tables, .. } = self.constants;
        let mut matmul = Matmul::new(activations.of(self.input.into()), weights.for_call(index));
        matmul = matmul.alpha(self.case.alpha).beta(self.case.beta).post_ops(self.post_ops);
        if let Some(bias) = bias {
            matmul = matmul.bias(bias.view());
        }
        Ok(Some(matmul.quantize_output(output_tables.view()).run(context, self.output.view_mut())?))
    }

    fn forget(&mut self) {
        self.output.forget();
    }

    fn check(&mut self, _: &Context) -> Result<()> {
        let Constants { activations, weights, bias, output_tables, .. } = self.constants;
        let epilogue = Epilogue {
            alpha: self.case.alpha,
            beta: self.case.beta,
            bias: bias.as_ref().map(Operand::view),
            post_ops: self.post_ops,
            output: output_tables.view().into(),
            ..Epilogue::default()
        };
        self.output.check(|old_output, output| {
            let (a, b) = (activations.for_reference(self.input), weights.for_reference());
            let reference = zendnnl_reference::Matmul { a, b, epilogue, old_output, data: Data::ZeroMean };
            *self.checked = reference.verify_within(&output, CHECK_BUDGET)?;
            Ok(())
        })
    }
}
