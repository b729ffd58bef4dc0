//! The element-wise functions, by their textbook formulas.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use zendnnl_base::Eltwise;

use crate::Estimate;
use crate::estimate::{ROUNDING, TINY};

/// The true value of a function.
pub fn value(function: Eltwise, x: f64) -> f64 {
    if x.is_nan() {
        return x;
    }
    match function {
        Eltwise::Relu => x.max(0.0),
        Eltwise::LeakyRelu { slope } => gated(x, if x < 0.0 { slope.into() } else { 1.0 }),
        Eltwise::GeluErf => gated(x, libm::erfc(-x * FRAC_1_SQRT_2) / 2.0),
        Eltwise::GeluTanh => gated(x, (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()) / 2.0),
        Eltwise::Sigmoid => sigmoid(x),
        Eltwise::Swish { alpha } => gated(x, sigmoid(gated(x, alpha.into()))),
        Eltwise::Tanh => x.tanh(),
        Eltwise::Clip { min, max } => x.clamp(min.into(), max.into()),
        _ => unreachable!("{function:?} has no reference"),
    }
}

/// A function of an inexact argument: the error that came in, times the steepest slope, plus its own.
pub fn estimate(function: Eltwise, x: Estimate) -> Estimate {
    let value = value(function, x.value);
    let slope = match function {
        Eltwise::LeakyRelu { slope } => f64::from(slope).abs().max(1.0),
        Eltwise::GeluErf | Eltwise::GeluTanh | Eltwise::Swish { .. } => 1.13,
        Eltwise::Sigmoid => 0.25,
        _ => 1.0,
    };
    let carried = if x.value.is_finite() { x.error * slope } else { 0.0 };
    let own = match function {
        Eltwise::Relu | Eltwise::Clip { .. } => 0.0,
        Eltwise::GeluErf | Eltwise::GeluTanh if x.value < 0.0 && x.value.is_finite() => {
            4.0 * ROUNDING * x.value.abs().max(1.0)
        }
        // The product with alpha is rounded before the sigmoid, which magnifies that error.
        Eltwise::Swish { alpha } if alpha != 1.0 && x.value.is_finite() => {
            4.0 * ulp(value) + (f64::from(alpha) * x.value * value).abs() * ROUNDING
        }
        _ => 4.0 * ulp(value.abs() + carried),
    };
    Estimate { value, error: carried + own }
}

/// The gap between neighbouring `f32` values at this magnitude.
pub fn ulp(value: f64) -> f64 {
    let power_of_two = f64::from_bits(value.abs().to_bits() & f64::INFINITY.to_bits());
    (power_of_two * 2.0 * ROUNDING).max(TINY)
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// x·gate, where a closed gate wins even over an infinity.
fn gated(x: f64, gate: f64) -> f64 {
    if gate == 0.0 { 0.0 } else { x * gate }
}
