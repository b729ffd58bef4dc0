//! Plans. Each operator has its own suite, so here a replay must only give the bits of the same calls.

use std::ops::Range;

use zendnnl::group::{self, Expert};
use zendnnl::{
    Append, Argument, Attention, BatchNorm, Binary, CacheMut, Context, Conv, DataType, Elementwise, Eltwise,
    Embedding, Error, GatedActivation, Granularity, InPlace, Matmul, Matrix, MatrixMut, Norm, PackedFilter,
    PackedWeights, Plan, Pool, PostOp, Quantization, Recorder, Reduction, Reorder, Result, Rotary, Softmax,
    Source, Tensor, TensorMut, Weights,
};
use zendnnl_test_support::random_values;

use crate::{ISAS, own_isas, wider_contexts};

const TOKENS: usize = 6;
const WIDTH: usize = 64;
const LEN: usize = TOKENS * WIDTH;
const HEADS: [usize; 4] = [1, 2, TOKENS, WIDTH / 2];
const IMAGE: [usize; 4] = [1, 2, TOKENS / 2, WIDTH];

/// All that a made-up model reads.
struct Inputs {
    /// Several operands lie in this, as they would in a file.
    floats: Vec<f32>,
    ids: Vec<i64>,
    slots: Vec<i32>,
    packed: PackedWeights,
    filter: PackedFilter,
}

/// Its result, and a cache of keys and values.
type Outputs = [Vec<f32>; 3];

impl Inputs {
    fn new(context: &Context, seed: u64) -> Self {
        let floats = random_values(seed, 3 * WIDTH * WIDTH);
        let quants: Vec<_> = floats[..WIDTH * WIDTH].iter().map(|value| (value * 100.0) as i8).collect();
        let scales = Quantization::new(Matrix::new(&floats[..2 * WIDTH], 2, WIDTH).unwrap());
        let weights = Weights::quantized(Matrix::new(&quants, WIDTH, WIDTH).unwrap(), scales);
        let filter = Tensor::new(&floats[..WIDTH * WIDTH], &[1, 1, WIDTH, WIDTH]).unwrap();
        Self {
            ids: (0..TOKENS as u64).map(|token| (token * 7 + seed) as i64 % 50).collect(),
            slots: (0..TOKENS as u64).map(|token| ((token + seed) % TOKENS as u64) as i32).collect(),
            packed: PackedWeights::new(context, weights).unwrap(),
            filter: PackedFilter::new(context, filter).unwrap(),
            floats,
        }
    }

    fn arguments(&self) -> [Argument<'_>; 5] {
        [
            (&self.floats).into(),
            (&self.ids).into(),
            (&self.slots).into(),
            (&self.packed).into(),
            (&self.filter).into(),
        ]
    }

    /// Every operator that a plan can hold, each feeding the next.
    fn compute(
        &self,
        context: &Context,
        [a, b, c, d]: &mut [Vec<f32>; 4],
        [result, keys, values]: &mut Outputs,
    ) -> Result<()> {
        let part = |range: Range<usize>| &self.floats[range];
        let square = |index: usize| {
            Matrix::new(part(index * WIDTH * WIDTH..(index + 1) * WIDTH * WIDTH), WIDTH, WIDTH)
        };
        fn rows(values: &[f32]) -> Matrix<'_> {
            Matrix::new(values, TOKENS, WIDTH).unwrap()
        }
        fn rows_mut(values: &mut [f32]) -> MatrixMut<'_> {
            MatrixMut::new(values, TOKENS, WIDTH).unwrap()
        }

        let offsets: &[i32] = &[];
        Embedding::bags(square(0)?, &self.ids, offsets, Reduction::Sum)
            .run(context, MatrixMut::new::<f32>(&mut [], 0, WIDTH)?)?;
        Embedding::lookup(square(0)?, &self.ids).weights(part(5..5 + TOKENS)).run(context, rows_mut(a))?;
        let quantized = Source::new(rows(a)).quantize_dynamically(DataType::S8, Granularity::Group(32));
        let products = [Matmul::new(quantized, &self.packed), Matmul::new(rows(a), square(1)?.transposed())];
        group::parallel(context, &products, &mut [rows_mut(b), rows_mut(c)])?;
        Rotary::new(InPlace, part(0..16), part(16..32)).run(context, TensorMut::new(b, &HEADS)?)?;

        let (mut keys, mut values) =
            (CacheMut::new(TensorMut::new(keys, &HEADS)?), CacheMut::new(TensorMut::new(values, &HEADS)?));
        Append::new(Tensor::new(b, &HEADS)?, Tensor::new(c, &HEADS)?, &self.slots).run(
            context,
            keys.reborrow(),
            values.reborrow(),
        )?;
        Attention::cached(Tensor::new(a, &HEADS)?, keys.as_cache(), values.as_cache())
            .mask(part(40..40 + TOKENS))
            .sinks(part(50..52))
            .key_lengths(&self.slots[..1])
            .run(context, TensorMut::new(d, &HEADS)?)?;

        let post_ops =
            [PostOp::Binary(Binary::Add, rows(a)), Eltwise::Tanh.into(), PostOp::Select(rows(d), rows(c))];
        Matmul::new(rows(d), &self.packed)
            .bias(part(9..9 + WIDTH))
            .post_ops(&post_ops)
            .beta(0.5)
            .run(context, rows_mut(b))?;
        let shape = [TOKENS, WIDTH];
        Norm::rms(Tensor::new(b, &shape)?).scale(part(1..1 + WIDTH)).run_with_residual(
            context,
            TensorMut::new(a, &shape)?,
            TensorMut::new(c, &shape)?,
        )?;
        let expert = Expert::new(Matmul::new(rows(c), square(2)?))
            .gated_by(GatedActivation::Silu, Matmul::new(rows(c), square(1)?))
            .down(Matmul::new(Source::previous_output(), &self.packed));
        group::experts(context, &[expert], &mut [rows_mut(d)])?;

        Conv::new(Tensor::new(d, &IMAGE)?, &self.filter).run(context, TensorMut::new(a, &IMAGE)?)?;
        let filter = Tensor::new(part(0..WIDTH * WIDTH), &[1, 1, WIDTH, WIDTH])?;
        Conv::new(Tensor::new(a, &IMAGE)?, filter)
            .bias(part(3..3 + WIDTH))
            .run(context, TensorMut::new(b, &IMAGE)?)?;
        Pool::max(Tensor::new(b, &IMAGE)?, [1, 2])
            .strides([1, 1])
            .padding([0, 0], [0, 1])
            .run(context, TensorMut::new(c, &IMAGE)?)?;
        BatchNorm::new(InPlace, -1, part(0..WIDTH), part(0..WIDTH))
            .epsilon(9.0)
            .run(context, TensorMut::new(c, &IMAGE)?)?;
        Softmax::new(Tensor::new(c, &shape)?).log().run(context, TensorMut::new(d, &shape)?)?;
        Elementwise::binary(Binary::Add, &*d, InPlace).run(context, result).map(drop)
    }

    fn plan(&self, context: &Context) -> Plan {
        let (recorder, mut buffers, mut outputs) = (Recorder::new(context), ones(), ones());
        self.compute(recorder.context(), &mut buffers, &mut outputs).unwrap();
        recorder
            .finish(
                &self.arguments(),
                &outputs.each_ref().map(Into::into),
                &buffers.each_ref().map(Into::into),
            )
            .unwrap()
    }

    fn replay(&self, context: &Context, plan: &Plan) -> Result<Outputs> {
        let mut outputs: Outputs = ones();
        plan.run(context, &self.arguments(), &mut outputs.each_mut().map(Into::into)).map(|_| outputs)
    }

    fn directly(&self, context: &Context) -> Outputs {
        let mut outputs = ones();
        self.compute(context, &mut ones(), &mut outputs).unwrap();
        assert!(outputs.iter().flatten().all(|value| value.is_finite()));
        outputs
    }
}

fn ones<const N: usize>() -> [Vec<f32>; N] {
    std::array::from_fn(|_| vec![1.0; LEN])
}

#[test]
fn a_replay_on_other_memory_gives_the_bits_of_the_calls_at_any_thread_count() {
    for contexts in own_isas() {
        // What it was recorded on is gone.
        let plan = Inputs::new(&contexts[0], 1).plan(&contexts[0]);
        for (seed, context) in (2..).zip(contexts) {
            let inputs = Inputs::new(context, seed);
            assert_eq!(inputs.replay(context, &plan).unwrap(), inputs.directly(context), "{}", context.isa());
        }
    }
}

#[test]
fn threads_that_run_one_plan_at_once_do_not_share_its_buffers() {
    let context = &ISAS[0][1];
    let plan = &Inputs::new(context, 1).plan(context);
    std::thread::scope(|scope| {
        for inputs in (2..6).map(|seed| Inputs::new(context, seed)) {
            scope.spawn(move || {
                let expected = inputs.directly(context);
                (0..10).for_each(|_| assert_eq!(inputs.replay(context, plan).unwrap(), expected));
            });
        }
    });
}

#[test]
fn buffers_that_are_not_in_use_together_share_memory() {
    let (recorder, mut chain) = (Recorder::new(&ISAS[0][0]), ones::<10>());
    for step in 1..chain.len() {
        let [from, to] = chain.get_disjoint_mut([step - 1, step]).unwrap();
        Elementwise::unary(Eltwise::Linear { alpha: 1.0, beta: 1.0 }, &*from)
            .run(recorder.context(), to)
            .unwrap();
    }
    let [input, buffers @ .., output] = chain.each_ref().map(Argument::from);
    let plan = recorder.finish(&[input], &[output], &buffers).unwrap();
    assert_eq!(plan.buffer_bytes(), 2 * LEN * size_of::<f32>());

    let mut output = [0.0f32; LEN];
    plan.run(&ISAS[0][0], &[(&[5.0f32; LEN]).into()], &mut [(&mut output).into()]).unwrap();
    assert_eq!(output, [14.0; LEN]);
}

#[test]
fn an_operand_that_the_plan_would_not_have_is_refused() {
    let context = &ISAS[0][0];
    let weights = PackedWeights::new(context, Matrix::row(&[1.0f32, 2.0])).unwrap();
    let (x, mut y) = ([1.0f32, 2.0], [0.0f32; 2]);
    let mut refusal = |beta, inputs: &[Argument<'_>], roles: [bool; 3]| {
        let recorder = Recorder::new(context);
        let product = Matmul::new(Matrix::row(&x).transposed(), &weights).beta(beta);
        Matmul::new(Matrix::row(&x[..1]), &weights)
            .beta(beta)
            .run(recorder.context(), MatrixMut::new(&mut y, 1, 2).unwrap())
            .unwrap();
        // A call that fails is no step.
        product.run(recorder.context(), MatrixMut::new(&mut y, 1, 2).unwrap()).unwrap_err();
        let [as_input, outputs, buffers] = roles.map(|has| Vec::from_iter(has.then_some(Argument::from(&y))));
        recorder
            .finish(&[inputs, &as_input].concat(), &outputs, &buffers)
            .map(drop)
            .map_err(|error| error.to_string())
    };
    let both = [(&x).into(), (&weights).into()];
    assert_eq!(refusal(0.0, &both, [false, true, false]), Ok(()));
    for (beta, inputs, roles, cause) in [
        (
            0.0,
            &both[1..],
            [false, true, false],
            "step 0 (matmul): expected memory within one of the plan's arguments",
        ),
        (
            0.0,
            &[(&x[1..]).into(), both[1]],
            [false, true, false],
            "memory within one of the plan's arguments",
        ),
        (0.0, &both[..1], [false, true, false], "a handle that is one of the plan's inputs"),
        (0.0, &both, [true, false, false], "memory within one of the plan's outputs or buffers"),
        (1.0, &both, [false, false, true], "an earlier step has written, found buffer 0, which none has"),
        (0.0, &both, [false, true, true], "a buffer that overlaps nothing else"),
    ] {
        let message = refusal(beta, inputs, roles).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn arguments_unlike_those_recorded_are_refused_before_anything_is_written() {
    let context = &ISAS[0][0];
    let inputs = Inputs::new(context, 1);
    let (plan, other) = (inputs.plan(context), PackedWeights::new(context, Matrix::row(&[1.0f32])).unwrap());
    let refusal = |context, arguments: &[Argument<'_>]| {
        let mut outputs: Outputs = ones();
        let error = plan.run(context, arguments, &mut outputs.each_mut().map(Into::into)).unwrap_err();
        assert_eq!(outputs, ones());
        error.to_string()
    };
    let bytes = [0u8; 4 * TOKENS + 4];
    let misaligned = &bytes[usize::from(bytes.as_ptr().addr().is_multiple_of(4))..][..4 * TOKENS];
    for (index, argument, cause) in [
        (0, Argument::from(&inputs.floats[1..]), "invalid input 0: expected 49152 bytes, found 49148 bytes"),
        (2, misaligned.into(), "invalid input 2: expected lists that are aligned to 4"),
        (3, (&other).into(), "invalid input 3: expected 64 columns"),
        (3, (&inputs.filter).into(), "found a packed filter"),
        (4, (&inputs.slots).into(), "expected a packed filter"),
    ] {
        let mut arguments = inputs.arguments();
        arguments[index] = argument;
        assert!(refusal(context, &arguments).contains(cause), "{cause}");
    }
    assert!(refusal(context, &inputs.arguments()[1..]).contains("invalid inputs: expected 5"));
    wider_contexts()
        .for_each(|wider| assert!(refusal(wider, &inputs.arguments()).contains("invalid context")));
}

#[test]
fn inputs_that_overlapped_must_overlap_again() {
    let (context, x, mut y) = (&ISAS[0][0], [2.0f32, 3.0], [0.0f32; 2]);
    let recorder = Recorder::new(context);
    Elementwise::binary(Binary::Sub, &x, &x).run(recorder.context(), &mut y).unwrap();
    let plan = recorder.finish(&[(&x).into(), (&x).into()], &[(&y).into()], &[]).unwrap();

    let other = [5.0f32, 6.0];
    plan.run(context, &[(&other).into(), (&other).into()], &mut [(&mut y).into()]).unwrap();
    let error = plan.run(context, &[(&x).into(), (&other).into()], &mut [(&mut y).into()]).unwrap_err();
    assert!(error.to_string().contains("the overlap with input"), "{error}");
}

#[test]
fn indices_are_checked_in_every_run() {
    let context = &ISAS[0][0];
    let mut inputs = Inputs::new(context, 1);
    let plan = inputs.plan(context);
    inputs.ids[2] = WIDTH as i64;
    let message = inputs.replay(context, &plan).unwrap_err().to_string();
    assert!(message.contains("of step 0 (embedding)") && message.contains("found 64"), "{message}");
}

#[test]
fn scales_are_checked_in_every_run() {
    let (context, x, scale, mut y) = (&ISAS[0][0], [6.0f32], [2.0f32], [0i8]);
    let recorder = Recorder::new(context);
    Matmul::new(Matrix::row(&x), Matrix::row(&x))
        .quantize_output(Quantization::new(Matrix::row(&scale)))
        .run(recorder.context(), MatrixMut::new(&mut y, 1, 1).unwrap())
        .unwrap();
    let plan = recorder.finish(&[(&x).into(), (&scale).into()], &[(&y).into()], &[]).unwrap();
    let mut run = |scale: f32| plan.run(context, &[(&x).into(), (&[scale]).into()], &mut [(&mut y).into()]);
    run(4.0).unwrap();
    assert!(run(0.0).unwrap_err().to_string().contains("a finite number that is not zero"));
    assert_eq!(y, [9]);
}

#[test]
fn what_no_step_has_written_of_a_buffer_is_zero_in_every_run() {
    let (context, x, mut padded, mut y) = (&ISAS[0][0], [1.0f32, 2.0], [0.0f32; 2], [0.0f32; 2]);
    let recorder = Recorder::new(context);
    Elementwise::copy(&x[..1]).run(recorder.context(), &mut padded[..1]).unwrap();
    Elementwise::copy(&padded).run(recorder.context(), &mut y).unwrap();
    Elementwise::copy(&x).run(recorder.context(), &mut padded).unwrap();
    let plan = recorder.finish(&[(&x).into()], &[(&y).into()], &[(&padded).into()]).unwrap();
    for _ in 0..2 {
        plan.run(context, &[(&[3.0f32, 4.0]).into()], &mut [(&mut y).into()]).unwrap();
        assert_eq!(y, [3.0, 0.0]);
    }
}

#[test]
fn a_cap_that_changes_nothing_is_the_same_instruction_set() {
    let uncapped = Context::with_config(zendnnl::Config::default()).unwrap();
    let capped = Context::with_config(zendnnl::Config::default().max_isa(uncapped.isa())).unwrap();
    let inputs = Inputs::new(&uncapped, 1);
    assert_eq!(inputs.replay(&capped, &inputs.plan(&uncapped)).unwrap(), inputs.directly(&capped));
}

#[test]
fn an_operator_that_cannot_be_recorded_is_refused() {
    let (recorder, mut output) = (Recorder::new(&ISAS[0][0]), [7.0f32]);
    for context in [recorder.context(), &recorder.context().limited_to(1)] {
        let reorder =
            Reorder::new(Matrix::row(&[1.0f32])).run(context, MatrixMut::new(&mut output, 1, 1).unwrap());
        assert!(matches!(reorder, Err(Error::Unsupported { .. })) && output == [7.0]);
    }
}
