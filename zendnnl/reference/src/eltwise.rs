//! The element-wise functions, by their textbook formulas.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use zendnnl_base::{Accuracy, Eltwise};

use crate::Estimate;
use crate::estimate::{ROUNDING, TINY};

/// The relative error of the native tier.
pub const NATIVE_ERROR: f64 = 1.0 / (1 << 14) as f64;

/// The true value of a function.
#[inline]
pub fn value(function: Eltwise, x: f64) -> f64 {
    if x.is_nan() {
        return x;
    }
    let line = |alpha: f32, beta: f32| gated(x, alpha.into()) + f64::from(beta);
    match function {
        Eltwise::Relu => x.max(0.0),
        Eltwise::LeakyRelu { slope } => gated(x, if x < 0.0 { slope.into() } else { 1.0 }),
        Eltwise::Elu { alpha } if x < 0.0 => f64::from(alpha) * x.exp_m1(),
        Eltwise::Elu { .. } => x,
        Eltwise::GeluErf => gated(x, libm::erfc(-x * FRAC_1_SQRT_2) / 2.0),
        Eltwise::GeluTanh => gated(x, (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()) / 2.0),
        Eltwise::Sigmoid => sigmoid(x),
        Eltwise::Swish { alpha } => gated(x, sigmoid(line(alpha, 0.0))),
        Eltwise::Tanh => x.tanh(),
        Eltwise::SoftRelu { alpha } => softplus(line(alpha, 0.0)) / f64::from(alpha),
        Eltwise::Mish => gated(x, softplus(x).tanh()),
        Eltwise::HardSigmoid { alpha, beta } => line(alpha, beta).clamp(0.0, 1.0),
        Eltwise::HardSwish { alpha, beta } => gated(x, line(alpha, beta).clamp(0.0, 1.0)),
        Eltwise::Clip { min, max } => x.clamp(min.into(), max.into()),
        Eltwise::Linear { alpha, beta } => line(alpha, beta),
        Eltwise::Abs => x.abs(),
        Eltwise::Square => x * x,
        Eltwise::Sqrt => x.sqrt(),
        Eltwise::Pow { beta, alpha } if x < 0.0 && beta.fract() != 0.0 => gated(f64::NAN, alpha.into()),
        Eltwise::Pow { alpha, beta } => gated(x.powf(beta.into()), alpha.into()),
        Eltwise::Exp => x.exp(),
        Eltwise::Log => x.ln(),
        Eltwise::Round => x.round_ties_even(),
        _ => unreachable!("{function:?} has no reference"),
    }
}

/// Whether the native tier computes a function in another way.
#[inline]
pub fn has_tiers(function: Eltwise) -> bool {
    use Eltwise::*;
    matches!(
        function,
        Elu { .. }
            | GeluErf
            | GeluTanh
            | Sigmoid
            | Swish { .. }
            | Tanh
            | SoftRelu { .. }
            | Mish
            | Pow { .. }
            | Exp
            | Log
    )
}

/// Whether the native tier bounds its error at this finite x. Elsewhere it only promises a number.
#[inline]
pub fn is_in_native_range(function: Eltwise, x: f64) -> bool {
    const EXPONENT: f64 = 87.0;
    match function {
        Eltwise::Exp => x.abs() <= EXPONENT,
        Eltwise::Sigmoid | Eltwise::Mish => x >= -EXPONENT,
        Eltwise::Swish { alpha } | Eltwise::SoftRelu { alpha } => f64::from(alpha) * x >= -EXPONENT,
        Eltwise::Pow { beta, .. } => x == 0.0 || (f64::from(beta) * x.abs().ln()).abs() <= EXPONENT,
        Eltwise::Log => x <= 0.0 || x >= f32::MIN_POSITIVE.into(),
        _ => true,
    }
}

/// Where terms of opposite signs cancel at a finite x, the size that the error is measured against.
#[inline]
pub fn cancelling_size(function: Eltwise, x: f64) -> Option<f64> {
    let cancels = match function {
        Eltwise::GeluErf | Eltwise::GeluTanh => (x < 0.0).then_some(1.0),
        Eltwise::Linear { alpha, beta }
        | Eltwise::HardSigmoid { alpha, beta }
        | Eltwise::HardSwish { alpha, beta } => {
            let (alpha, beta) = (f64::from(alpha), f64::from(beta));
            ((alpha * x + beta).abs() < beta.abs()).then_some(beta.abs().max(1.0))
        }
        _ => None,
    };
    cancels.map(|size| size * x.abs().max(1.0))
}

/// The most that a kernel may differ from `value`, the function of an exact x.
#[inline]
pub fn error(function: Eltwise, accuracy: Accuracy, x: f64, value: f64) -> f64 {
    let cancelling_size = cancelling_size(function, x).filter(|_| x.is_finite());
    if accuracy == Accuracy::Native && has_tiers(function) {
        return match is_in_native_range(function, x) || !x.is_finite() {
            true => (NATIVE_ERROR * cancelling_size.unwrap_or(value.abs())).max(4.0 * TINY),
            false => f64::INFINITY,
        };
    }
    let ulps = match function {
        Eltwise::Relu | Eltwise::Clip { .. } | Eltwise::Abs | Eltwise::Round => 0.0,
        Eltwise::LeakyRelu { .. } | Eltwise::Square | Eltwise::Sqrt => 0.5,
        Eltwise::Exp | Eltwise::Log => 1.0,
        _ => 4.0,
    };
    cancelling_size.map_or(ulps * ulp(value), |size| 4.0 * ROUNDING * size)
}

/// A function of an inexact argument. The error is the function's own, plus the argument's propagated through it.
pub fn estimate(function: Eltwise, accuracy: Accuracy, x: Estimate) -> Estimate {
    let at = |x: f64| {
        let value = value(function, x);
        Estimate { value, error: error(function, accuracy, x, value) }
    };
    let middle = at(x.value);
    if x.error == 0.0 || !x.value.is_finite() {
        return middle;
    }
    // A function with an extremum in so short a range is flat or V-shaped there, so the ends still bound it.
    let reach = |end: Estimate| {
        if end.value.is_nan() { f64::INFINITY } else { (end.value - middle.value).abs() + end.error }
    };
    let ends = [at(x.value - x.error), at(x.value + x.error)];
    Estimate { error: ends.map(reach).into_iter().fold(middle.error, f64::max), ..middle }
}

/// The gap between neighbouring `f32` values at this magnitude.
#[inline]
pub fn ulp(value: f64) -> f64 {
    let power_of_two = f64::from_bits(value.abs().to_bits() & f64::INFINITY.to_bits());
    (power_of_two * 2.0 * ROUNDING).max(TINY)
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

/// x·gate, where a gate of zero gives zero even for an infinite x.
fn gated(x: f64, gate: f64) -> f64 {
    if gate == 0.0 { 0.0 } else { x * gate }
}
