//! The accuracy and the special values of the fused activations.

use zendnnl::{Context, Eltwise, Matmul, Matrix};
use zendnnl_reference::{Estimate, eltwise};
use zendnnl_test_support::matmul::FUNCTIONS;

use super::{matrix, output_of};
use crate::{LEVELS, WIDTHS, contexts};

const INF: f32 = f32::INFINITY;
const NAN: f32 = f32::NAN;

/// Passes `inputs` through a function, as the bias of an empty product.
fn activate(context: &Context, function: Eltwise, inputs: &[f32]) -> Vec<f32> {
    let post_ops = [function.into()];
    let matmul = Matmul::new(Matrix::row::<f32>(&[]), matrix(&[], 0, inputs.len()));
    output_of(context, matmul.bias(inputs).post_ops(&post_ops), 1, inputs.len())
}

#[test]
fn nan_stays_and_infinities_give_the_limit() {
    let inputs = [NAN, INF, 3e38, 1.0, -3.0, -3e38, -INF];
    let cases = [
        (Eltwise::Relu, [NAN, INF, 3e38, 1.0, 0.0, 0.0, 0.0]),
        (Eltwise::LeakyRelu { slope: 0.5 }, [NAN, INF, 3e38, 1.0, -1.5, -1.5e38, -INF]),
        (Eltwise::LeakyRelu { slope: 0.0 }, [NAN, INF, 3e38, 1.0, 0.0, 0.0, 0.0]),
        (Eltwise::GeluErf, [NAN, INF, 3e38, 0.841345, -0.004050, 0.0, 0.0]),
        (Eltwise::GeluTanh, [NAN, INF, 3e38, 0.841192, -0.003637, 0.0, 0.0]),
        (Eltwise::Sigmoid, [NAN, 1.0, 1.0, 0.731059, 0.047426, 0.0, 0.0]),
        (Eltwise::Swish { alpha: 1.0 }, [NAN, INF, 3e38, 0.731059, -0.142278, 0.0, 0.0]),
        (Eltwise::Swish { alpha: -2.0 }, [NAN, 0.0, 0.0, 0.119203, -2.992582, -3e38, -INF]),
        (Eltwise::Swish { alpha: 0.0 }, [NAN, INF, 1.5e38, 0.5, -1.5, -1.5e38, -INF]),
        (Eltwise::Tanh, [NAN, 1.0, 1.0, 0.761594, -0.995055, -1.0, -1.0]),
        (Eltwise::Clip { min: -2.0, max: 6.0 }, [NAN, 6.0, 6.0, 1.0, -2.0, -2.0, -2.0]),
        (Eltwise::Clip { min: 0.0, max: INF }, [NAN, INF, 3e38, 1.0, 0.0, 0.0, 0.0]),
    ];
    for (context, width) in contexts().flat_map(|context| WIDTHS.map(|width| (context, width))) {
        for (function, expected) in cases {
            let actual = activate(context, function, &inputs.repeat(width));
            for (actual, expected) in actual.into_iter().zip(expected.repeat(width)) {
                let is_rounded = expected.fract().abs() > 0.0;
                let agrees = actual == expected
                    || (actual.is_nan() && expected.is_nan())
                    || (is_rounded && (actual - expected).abs() < 1e-6);
                assert!(agrees, "{function:?} on {} gave {actual} for {expected}", context.isa());
            }
        }
    }
}

/// Checks every `step`th `f32` against the documented bounds.
fn sweep(step: usize) {
    let mut all_bits = (0..=u32::MAX).step_by(step).peekable();
    while all_bits.peek().is_some() {
        let inputs: Vec<f32> = all_bits.by_ref().take(1 << 16).map(f32::from_bits).collect();
        for function in FUNCTIONS {
            let expected: Vec<_> =
                inputs.iter().map(|&x| eltwise::estimate(function, Estimate::exact(x.into()))).collect();
            for [context, ..] in LEVELS.iter() {
                for ((x, actual), expected) in
                    inputs.iter().zip(activate(context, function, &inputs)).zip(&expected)
                {
                    assert!(
                        expected.admits(actual.into()),
                        "{function:?}({x:e}) on {} gave {actual:e}, not {expected:?}",
                        context.isa()
                    );
                }
            }
        }
    }
}

#[test]
fn a_sample_of_all_inputs_is_within_bounds() {
    sweep(4099);
}

#[test]
#[ignore = "slow: .ci/slow runs it"]
fn a_dense_sample_of_all_inputs_is_within_bounds() {
    sweep(17);
}
