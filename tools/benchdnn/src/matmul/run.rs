//! Building the operands of a matmul case, and running it.

use anyhow::Result;
use zendnnl::{Context, Execution, Matmul, Matrix, PackedWeights, Weights};
use zendnnl_base::matmul::Epilogue;
use zendnnl_reference::Data;

use super::case::{Case, PostOp};
use crate::bench::{Bench, CHECK_BUDGET, Outcome, Step, Work, ensure_memory};
use crate::operand::{Operand, Output};

/// The outcome of each layer.
pub fn measure(case: &Case, bench: &mut Bench) -> Result<Vec<Outcome>> {
    let weight_bytes = |(k, n): (usize, usize)| (k * n).saturating_mul(size_of::<f32>());
    let all_weight_bytes = case.layers().map(weight_bytes).fold(0, usize::saturating_add);
    let copies = bench.weight_copies(all_weight_bytes);
    let activations = case.k as f64 + case.n.iter().sum::<usize>() as f64 * (3 + case.post_ops.len()) as f64;
    ensure_memory(all_weight_bytes as f64 * (2 + copies) as f64 + 4.0 * case.m as f64 * activations)?;

    let rng = &mut fastrand::Rng::with_seed(1);
    let source = Operand::random(rng, case.m, case.k, case.transpose_a, 1.0)?;
    let layers = case.layers().map(|shape| Layer::new(case, shape, copies, &bench.context, rng));
    let mut layers = layers.collect::<Result<Vec<_>>>()?;

    let timings = bench.repeat(case.iterations, layers.len(), |clock| {
        let mut input = &source;
        for Layer { constants, output, checked } in &mut layers {
            let post_ops = constants.post_ops(case);
            clock.time(&mut Call {
                case,
                input: input.view(),
                constants,
                post_ops: &post_ops,
                output,
                checked,
            })?;
            input = output.current();
        }
        Ok(())
    })?;

    let outcome = |(((k, n), layer), timing): (((usize, usize), &Layer), _)| {
        let operations = 2.0 * case.m as f64 * k as f64 * n as f64;
        let work = Work { operations, bytes: weight_bytes((k, n)), footprint: all_weight_bytes * copies };
        Ok(Outcome { timing, limit: bench.limit(work, &timing)?, checked: (layer.checked, case.m * n) })
    };
    case.layers().zip(&layers).zip(timings).map(outcome).collect()
}

struct Layer {
    constants: Constants,
    output: Output,
    checked: usize,
}

struct Constants {
    /// One for each copy, or a single one if the copies are packed.
    plain: Vec<Operand>,
    packed: Vec<PackedWeights>,
    bias: Option<Operand>,
    /// One for each binary post-op.
    operands: Vec<Operand>,
}

impl Layer {
    fn new(
        case: &Case,
        (k, n): (usize, usize),
        copies: usize,
        context: &Context,
        rng: &mut fastrand::Rng,
    ) -> Result<Self> {
        // This scale keeps the outputs near 1, layer after layer.
        let weights = Operand::random(rng, k, n, case.transpose_b, (3.0 / k as f32).sqrt())?;
        let (plain_copies, packed_copies) = if case.constant_weights { (1, copies) } else { (copies, 0) };
        let packed = (0..packed_copies)
            .map(|_| PackedWeights::new(context, weights.view()))
            .collect::<Result<_, _>>()?;
        let bias = case.bias.map(|_| Operand::random(rng, 1, n, false, 1.0)).transpose()?;
        let binary_ops = case.post_ops.iter().filter(|post_op| matches!(post_op, PostOp::Binary(_)));
        let operands =
            binary_ops.map(|_| Operand::random(rng, case.m, n, false, 1.0)).collect::<Result<_>>()?;
        let initial = if case.beta == 0.0 {
            Operand::poisoned(case.m, n)
        } else {
            Operand::random(rng, case.m, n, false, 1.0)
        };
        let constants = Constants { plain: vec![weights; plain_copies], packed, bias, operands };
        Ok(Self { constants, output: Output::new(initial?), checked: 0 })
    }
}

impl Constants {
    fn weights(&self, call: usize) -> Weights<'_> {
        match self.packed.len() {
            0 => self.plain[call % self.plain.len()].view().into(),
            copies => (&self.packed[call % copies]).into(),
        }
    }

    fn post_ops(&self, case: &Case) -> Vec<zendnnl::PostOp<'_>> {
        let mut operands = self.operands.iter();
        let lower = |post_op: &PostOp| match *post_op {
            PostOp::Eltwise(function) => Some(function.into()),
            PostOp::Binary(operation) => Some(zendnnl::PostOp::Binary(operation, operands.next()?.view())),
        };
        case.post_ops.iter().filter_map(lower).collect()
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
    fn prepare(&mut self) -> Result<()> {
        self.output.reset();
        Ok(())
    }

    fn call(&mut self, context: &Context, index: usize) -> Result<Execution> {
        let mut matmul = Matmul::new(self.input, self.constants.weights(index));
        matmul = matmul.alpha(self.case.alpha).beta(self.case.beta).post_ops(self.post_ops);
        if let Some(bias) = &self.constants.bias {
            matmul = matmul.bias(bias.values());
        }
        Ok(matmul.run(context, self.output.view_mut())?)
    }

    fn check(&mut self) -> Result<()> {
        let bias = self.constants.bias.as_ref().map(Operand::view);
        let epilogue =
            Epilogue { alpha: self.case.alpha, beta: self.case.beta, bias, post_ops: self.post_ops };
        self.output.check(|old_output, output| {
            let (a, b) = (self.input, self.constants.plain[0].view());
            let reference = zendnnl_reference::Matmul { a, b, epilogue, old_output, data: Data::ZeroMean };
            *self.checked = reference.verify_within(&output, CHECK_BUDGET)?;
            Ok(())
        })
    }
}
