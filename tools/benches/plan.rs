//! What a step of a plan costs: each operator on a few values, so that nearly all of its time is overhead.

use std::time::Instant;

use zendnnl::group::{self, Expert};
use zendnnl::{
    Append, Attention, Binary, CacheMut, Config, Context, Conv, Elementwise, Eltwise, Embedding, Execution,
    GatedActivation, Matmul, Matrix, MatrixMut, Norm, PackedWeights, Pool, PostOp, Recorder, Result, Rotary,
    Softmax, Source, Tensor, TensorMut,
};

const LEN: usize = 16;
const SHAPE: [usize; 4] = [1, 1, 1, LEN];
const STEPS: usize = 100;
const ROUNDS: usize = 2000;

struct Inputs {
    floats: Vec<f32>,
    zero: [i32; 1],
    packed: PackedWeights,
}

type Outputs = [[f32; LEN]; 3];
type Operator = fn(&Context, &Inputs, &mut Outputs) -> Result<Execution>;

impl Inputs {
    fn tensor(&self) -> Tensor<'_> {
        Tensor::new(&self.floats[..LEN], &SHAPE).expect("it has so many")
    }

    fn row(&self) -> Matrix<'_> {
        Matrix::row(&self.floats[..LEN])
    }

    fn square(&self) -> Matrix<'_> {
        Matrix::new(&self.floats, LEN, LEN).expect("it has so many")
    }

    fn product(&self) -> Matmul<'_> {
        Matmul::new(self.row(), &self.packed)
    }
}

fn row(values: &mut [f32; LEN]) -> MatrixMut<'_> {
    MatrixMut::new(values, 1, LEN).expect("it has so many")
}

fn tensor(values: &mut [f32; LEN]) -> TensorMut<'_> {
    TensorMut::new(values, &SHAPE).expect("it has so many")
}

const OPERATORS: &[(&str, Operator)] = &[
    ("matmul", |context, x, [y, ..]| x.product().run(context, row(y))),
    ("matmul with a bias, GELU and a residual", |context, x, [y, ..]| {
        let post_ops = [Eltwise::GeluErf.into(), PostOp::Binary(Binary::Add, x.row())];
        x.product().bias(x.row()).post_ops(&post_ops).run(context, row(y))
    }),
    ("three matmuls side by side", |context, x, outputs| {
        group::parallel(context, &[x.product(); 3], &mut outputs.each_mut().map(row))
    }),
    ("a gated MLP: three matmuls and a gate", |context, x, [y, ..]| {
        let gated = Expert::new(x.product()).gated_by(GatedActivation::Silu, x.product());
        group::experts(
            context,
            &[gated.down(Matmul::new(Source::previous_output(), &x.packed))],
            &mut [row(y)],
        )
    }),
    ("attention", |context, x, [y, ..]| {
        Attention::new(x.tensor(), x.tensor(), x.tensor()).run(context, tensor(y))
    }),
    ("append", |context, x, [keys, values, _]| {
        Append::new(x.tensor(), x.tensor(), &x.zero).run(
            context,
            CacheMut::new(tensor(keys)),
            CacheMut::new(tensor(values)),
        )
    }),
    ("rotary", |context, x, [y, ..]| {
        Rotary::new(x.tensor(), &x.floats[..8], &x.floats[8..16]).run(context, tensor(y))
    }),
    ("norm", |context, x, [y, ..]| Norm::layer(x.tensor()).scale(x.tensor()).run(context, tensor(y))),
    ("softmax", |context, x, [y, ..]| Softmax::new(x.tensor()).run(context, tensor(y))),
    ("element-wise", |context, x, [y, ..]| {
        Elementwise::binary(Binary::Add, x.tensor(), x.tensor()).run(context, tensor(y))
    }),
    ("embedding", |context, x, [y, ..]| Embedding::lookup(x.square(), &x.zero).run(context, row(y))),
    ("convolution", |context, x, [y, ..]| {
        Conv::new(x.tensor(), Tensor::new(&x.floats, &[1, 1, LEN, LEN])?).run(context, tensor(y))
    }),
    ("pooling", |context, x, [y, ..]| Pool::max(x.tensor(), [1, 1]).run(context, tensor(y))),
];

/// The median nanoseconds of a step.
fn time(context: &Context, inputs: &Inputs, operator: Operator) -> Result<f64> {
    let (recorder, mut expected) = (Recorder::new(context), Outputs::default());
    (0..STEPS).try_for_each(|_| operator(recorder.context(), inputs, &mut expected).map(drop))?;
    let arguments = [(&inputs.floats).into(), (&inputs.zero).into(), (&inputs.packed).into()];
    let plan = recorder.finish(&arguments, &[expected.as_flattened().into()], &[])?;

    let round = |_| {
        let (mut outputs, start) = (Outputs::default(), Instant::now());
        plan.run(context, &arguments, &mut [outputs.as_flattened_mut().into()])?;
        let elapsed = start.elapsed();
        assert_eq!(outputs, expected);
        Ok(elapsed)
    };
    let mut times = (0..ROUNDS).map(round).collect::<Result<Vec<_>>>()?;
    Ok(times.select_nth_unstable(ROUNDS / 2).1.as_secs_f64() * 1e9 / STEPS as f64)
}

fn main() -> Result<()> {
    let context = Context::with_config(Config::from_env()?.threads(2))?;
    let floats: Vec<_> = (0..LEN * LEN).map(|index| (index as f32).sin()).collect();
    let inputs =
        Inputs { packed: PackedWeights::new(&context, Matrix::new(&floats, LEN, LEN)?)?, floats, zero: [0] };
    println!("| Step | ns, with its arithmetic |\n|---|---|");
    for &(name, operator) in OPERATORS {
        println!("| {name} | {:.0} |", time(&context, &inputs, operator)?);
    }
    Ok(())
}
