//! The accuracy, the special values and the ids of the element-wise functions.

use zendnnl::Eltwise::{self, *};
use zendnnl::{Accuracy, Algorithm, Context, Elementwise};
use zendnnl_reference::{Estimate, eltwise};
use zendnnl_test_support::{functions, random_values};

use crate::ISAS;
use crate::harness::{INF, NAN, assert_repeats, contexts_and_widths, output_of, refusal};

fn apply(context: &Context, function: Eltwise, accuracy: Accuracy, inputs: &[f32]) -> Vec<f32> {
    output_of(&[inputs.len()], |output| {
        Elementwise::unary(function, inputs).accuracy(accuracy).run(context, output)
    })
}

#[test]
fn nan_stays_and_infinities_give_the_limit() {
    const E: f32 = std::f32::consts::E;
    let inputs = [NAN, INF, 3e38, 1.0, -3.0, -3e38, -INF];
    let cases = [
        (Relu, [NAN, INF, 3e38, 1.0, 0.0, 0.0, 0.0]),
        (LeakyRelu { slope: 0.5 }, [NAN, INF, 3e38, 1.0, -1.5, -1.5e38, -INF]),
        (LeakyRelu { slope: 0.0 }, [NAN, INF, 3e38, 1.0, 0.0, 0.0, 0.0]),
        (Elu { alpha: 2.0 }, [NAN, INF, 3e38, 1.0, -1.900426, -2.0, -2.0]),
        (GeluErf, [NAN, INF, 3e38, 0.841345, -0.004050, 0.0, 0.0]),
        (GeluTanh, [NAN, INF, 3e38, 0.841192, -0.003637, 0.0, 0.0]),
        (Sigmoid, [NAN, 1.0, 1.0, 0.731059, 0.047426, 0.0, 0.0]),
        (Swish { alpha: 1.0 }, [NAN, INF, 3e38, 0.731059, -0.142278, 0.0, 0.0]),
        (Swish { alpha: -2.0 }, [NAN, 0.0, 0.0, 0.119203, -2.992582, -3e38, -INF]),
        (Swish { alpha: 0.0 }, [NAN, INF, 1.5e38, 0.5, -1.5, -1.5e38, -INF]),
        (Tanh, [NAN, 1.0, 1.0, 0.761594, -0.995055, -1.0, -1.0]),
        (SoftRelu { alpha: 1.0 }, [NAN, INF, 3e38, 1.313262, 0.048587, 0.0, 0.0]),
        (SoftRelu { alpha: -1.0 }, [NAN, 0.0, 0.0, -0.313262, -3.048587, -3e38, -INF]),
        (Mish, [NAN, INF, 3e38, 0.865098, -0.145647, 0.0, 0.0]),
        (HardSigmoid { alpha: 0.25, beta: 0.5 }, [NAN, 1.0, 1.0, 0.75, 0.0, 0.0, 0.0]),
        (HardSwish { alpha: 0.125, beta: 0.5 }, [NAN, INF, 3e38, 0.625, -0.375, 0.0, 0.0]),
        (Clip { min: -2.0, max: 6.0 }, [NAN, 6.0, 6.0, 1.0, -2.0, -2.0, -2.0]),
        (Clip { min: 0.0, max: INF }, [NAN, INF, 3e38, 1.0, 0.0, 0.0, 0.0]),
        (Linear { alpha: -1.0, beta: 2.0 }, [NAN, -INF, -3e38, 1.0, 5.0, 3e38, INF]),
        (Abs, [NAN, INF, 3e38, 1.0, 3.0, 3e38, INF]),
        (Square, [NAN, INF, INF, 1.0, 9.0, INF, INF]),
        (Sqrt, [NAN, INF, 3e38f32.sqrt(), 1.0, NAN, NAN, NAN]),
        (Pow { alpha: 2.0, beta: 3.0 }, [NAN, INF, INF, 2.0, -54.0, -INF, -INF]),
        (Pow { alpha: 1.0, beta: -1.5 }, [NAN, 0.0, 0.0, 1.0, NAN, NAN, NAN]),
        (Exp, [NAN, INF, INF, E, 0.049787, 0.0, 0.0]),
        (Log, [NAN, INF, 88.596_85, 0.0, NAN, NAN, NAN]),
        (Round, [NAN, INF, 3e38, 1.0, -3.0, -3e38, -INF]),
    ];
    for (context, width) in contexts_and_widths() {
        for (function, expected) in cases {
            let what = (function, context.isa());
            assert_repeats(
                &apply(context, function, Accuracy::Precise, &inputs.repeat(width)),
                &expected,
                what,
            );
            let limits = apply(context, function, Accuracy::Native, &[NAN, INF, -INF].repeat(width));
            assert_repeats(&limits, &[NAN, expected[1], expected[6]], what);
        }
    }
}

#[test]
fn a_sample_of_all_inputs_is_within_the_bounds_of_each_tier() {
    let mut inputs: Vec<_> = (0..=u32::MAX).step_by(20_011).map(f32::from_bits).collect();
    inputs.extend(
        [4.0, 110.0]
            .into_iter()
            .flat_map(|scale| random_values(1, 20_000).into_iter().map(move |x| x * scale)),
    );
    inputs.extend(
        [0.0, 0.5, 1.0, 2.5, 87.0, f32::MIN_POSITIVE, f32::MAX, INF].into_iter().flat_map(|x| [x, -x]),
    );
    // Where GELU's pieces meet.
    let joins = (-31..=31).step_by(2).map(|halves| halves as f32 * 0.1875);
    inputs.extend(joins.flat_map(|x| [x.next_down(), x, x.next_up()]));

    for (function, accuracy) in
        functions::all().into_iter().flat_map(|f| [(f, Accuracy::Precise), (f, Accuracy::Native)])
    {
        let estimate = |&x: &f32| eltwise::estimate(function, accuracy, Estimate::exact(x.into()));
        let expected: Vec<_> = inputs.iter().map(estimate).collect();
        for [context, ..] in ISAS.iter() {
            for ((x, actual), expected) in
                inputs.iter().zip(apply(context, function, accuracy, &inputs)).zip(&expected)
            {
                let isa = context.isa();
                assert!(
                    expected.admits(actual.into()),
                    "{accuracy:?} {function:?}({x:e}) on {isa} is {actual:e}, not {expected:?}"
                );
            }
        }
    }
}

#[test]
fn ids_name_the_functions_that_onednn_gives_them() {
    let function = |id| Algorithm::from_id(id).unwrap().eltwise(0.25, 2.0).unwrap();
    for (backward, forward) in (0x100..).zip([0x20, 0x21, 0x22, 0x25, 0x29, 0x2a, 0x2f]) {
        assert_eq!(function(backward), function(forward));
    }
    let binary: Vec<_> =
        (0x1fff0..=0x1fffc).map(|id| format!("{:?}", Algorithm::from_id(id).unwrap().binary())).collect();
    let names = ["Add", "Mul", "Max", "Min", "Div", "Sub", "Ge", "Gt", "Le", "Lt", "Eq", "Ne"];
    assert_eq!(binary, [&names.map(|name| format!("Some({name})"))[..], &["None".into()]].concat());
    assert_eq!(Algorithm::ALL.len(), 41);
    assert!(Algorithm::from_id(0x35).unwrap_err().to_string().ends_with("found 0x35"));
}

#[test]
fn a_parameter_out_of_range_is_refused() {
    for (function, expected) in [
        (HardSwish { alpha: 1e-45, beta: 0.0 }, "an alpha that is not subnormal, found 1e-45"),
        (SoftRelu { alpha: 0.0 }, "a finite alpha that is neither zero nor subnormal, found 0"),
        (Elu { alpha: NAN }, "a finite alpha, found NaN"),
        (Pow { alpha: 1.0, beta: INF }, "a finite alpha and beta, found 1 and inf"),
        (Clip { min: 1.0, max: 0.0 }, "clip bounds with min <= max, found min 1 and max 0"),
    ] {
        let message =
            refusal(&[1], |context, output| Elementwise::unary(function, &[1.0f32]).run(context, output));
        assert_eq!(message, format!("invalid function: expected {expected}"));
    }
}
