//! Functions that need no approximation.

use crate::{Floats, Vectors};

/// max(x, 0).
#[inline(always)]
pub fn relu<S: Vectors>(simd: S, x: S::F32) -> S::F32 {
    simd.splat(0.0).max(x)
}

/// x above zero, and `slope`·x below. `slope` is not zero.
#[inline(always)]
pub fn leaky_relu<S: Vectors>(simd: S, x: S::F32, slope: f32) -> S::F32 {
    Floats::select(x.less_than(simd.splat(0.0)), x * simd.splat(slope), x)
}

/// x, held between two bounds.
#[inline(always)]
pub fn clip<S: Vectors>(simd: S, x: S::F32, min: f32, max: f32) -> S::F32 {
    simd.splat(max).min(simd.splat(min).max(x))
}

/// `alpha`·x + `beta`, held between 0 and 1. `alpha` is not zero.
#[inline(always)]
pub fn hard_sigmoid<S: Vectors>(simd: S, x: S::F32, alpha: f32, beta: f32) -> S::F32 {
    clip(simd, x.mul_add(simd.splat(alpha), simd.splat(beta)), 0.0, 1.0)
}

/// x times its [`hard_sigmoid`].
#[inline(always)]
pub fn hard_swish<S: Vectors>(simd: S, x: S::F32, alpha: f32, beta: f32) -> S::F32 {
    let (gate, zero) = (hard_sigmoid(simd, x, alpha, beta), simd.splat(0.0));
    Floats::select(gate.equals(zero), zero, x * gate)
}

/// The nearest whole number, with ties to even, at any magnitude.
#[inline(always)]
pub fn round<S: Vectors>(simd: S, x: S::F32) -> S::F32 {
    let no_fraction = simd.splat((1 << 23) as f32);
    Floats::select(x.abs().less_than(no_fraction), ((x.abs() + no_fraction) - no_fraction).copysign(x), x)
}

/// The greater value, or NaN if either is.
#[inline(always)]
pub fn max<F: Floats>(x: F, y: F) -> F {
    F::select(x.is_nan(), x, x.max(y))
}

/// The lesser value, or NaN if either is.
#[inline(always)]
pub fn min<F: Floats>(x: F, y: F) -> F {
    F::select(x.is_nan(), x, x.min(y))
}
