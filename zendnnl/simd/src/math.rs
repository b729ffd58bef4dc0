//! Activation functions on vectors.
//!
//! Each is within 4 ULP of the true value, subnormal results included, except that below zero the
//! GELUs are within 2⁻²²·max(1, |x|). NaN gives NaN, and an infinity gives the limit.
//! The polynomials are weighted minimax fits, rounded to `f32` one coefficient at a time.
//!
//! The order of the operands of `min` and `max` matters throughout: the second one carries NaN.

use std::f32::consts::{LN_2, LOG2_E};

use crate::{Floats, Simd};

/// ln 2 in two parts. The first has 15 bits, so its product with any exponent is exact.
const LN_2_HIGH: f32 = 0.693_145_75;
const LN_2_LOW: f32 = 1.428_606_8e-6;

/// Below this, eˣ is taken as zero: its exponent would leave the range of `times_pow2`.
const EXP_FLOOR: f32 = -174.0;

/// Evaluates a polynomial whose constant term comes first.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(simd: S, x: S::F32, coefficients: [f32; N]) -> S::F32 {
    let mut sum = simd.splat(coefficients[N - 1]);
    for i in (0..N - 1).rev() {
        sum = sum.mul_add(x, simd.splat(coefficients[i]));
    }
    sum
}

/// Splits eˣ into `(fraction, exponent)` with eˣ = (1 + fraction)·2^exponent.
#[inline(always)]
fn exp_parts<S: Simd>(simd: S, x: S::F32) -> (S::F32, S::F32) {
    const CURVATURE: [f32; 5] = [0.499_999_97, 0.166_665_46, 0.041_667_435, 0.008_366_273, 0.001_387_070_9];
    let exponent = (x * simd.splat(LOG2_E)).round();
    let rest = exponent.mul_add(simd.splat(-LN_2_LOW), exponent.mul_add(simd.splat(-LN_2_HIGH), x));
    ((rest * rest).mul_add(polynomial(simd, rest, CURVATURE), rest), exponent)
}

/// `factor`·sigmoid(`x`). The exponent goes in last, so that a tiny sigmoid loses no bits.
#[inline(always)]
fn times_sigmoid<S: Simd>(simd: S, factor: S::F32, x: S::F32) -> S::F32 {
    let (zero, one, floor) = (simd.splat(0.0), simd.splat(1.0), simd.splat(EXP_FLOOR));
    let (fraction, exponent) = exp_parts(simd, floor.max(x.copysign(floor)));
    let mantissa = one + fraction;
    // Holding the exponent at -100 leaves the sum unchanged, and spares it a subnormal.
    let denominator = mantissa.mul_add(simd.splat(-100.0).max(exponent).pow2(), one);

    let negative = x.less_than(zero);
    let factor = Floats::select(x.less_than(floor), zero, factor);
    // Half the mantissa is below one, so no finite factor overflows.
    let numerator = factor * Floats::select(negative, mantissa * simd.splat(0.5), one);
    (numerator / denominator).times_pow2(Floats::select(negative, exponent + one, zero))
}

/// max(x, 0).
#[inline(always)]
pub fn relu<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    simd.splat(0.0).max(x)
}

/// x above zero, and `slope`·x below. `slope` is not zero.
#[inline(always)]
pub fn leaky_relu<S: Simd>(simd: S, x: S::F32, slope: f32) -> S::F32 {
    Floats::select(x.less_than(simd.splat(0.0)), x * simd.splat(slope), x)
}

/// x, held between two bounds.
#[inline(always)]
pub fn clip<S: Simd>(simd: S, x: S::F32, min: f32, max: f32) -> S::F32 {
    simd.splat(max).min(simd.splat(min).max(x))
}

/// 1/(1 + e⁻ˣ).
#[inline(always)]
pub fn sigmoid<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    times_sigmoid(simd, simd.splat(1.0), x)
}

/// x·sigmoid(`alpha`·x), with that product rounded to `f32`. `alpha` is not zero.
#[inline(always)]
pub fn swish<S: Simd>(simd: S, x: S::F32, alpha: f32) -> S::F32 {
    times_sigmoid(simd, x, x * simd.splat(alpha))
}

/// The hyperbolic tangent, as t/(t + 2) with t = e²ˣ - 1, which does not cancel near zero.
#[inline(always)]
pub fn tanh<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    let magnitude = simd.splat(10.0).min(x.abs());
    let (fraction, exponent) = exp_parts(simd, magnitude + magnitude);
    let power = exponent.pow2();
    let t = fraction.mul_add(power, power - simd.splat(1.0));
    (t / (t + simd.splat(2.0))).copysign(x)
}

/// GELU by its tanh formula, which is x·sigmoid(2·√(2/π)·(x + 0.044715x³)).
#[inline(always)]
pub fn gelu_tanh<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    const LINEAR: f32 = 1.595_769_2;
    const CUBIC: f32 = 0.071_354_814;
    // Further out the sigmoid is 0 or 1, to within 2⁻¹⁰⁰.
    let held = clip(simd, x, -9.5, 9.5);
    let argument = held * (held * held).mul_add(simd.splat(-CUBIC), simd.splat(-LINEAR));
    let (fraction, exponent) = exp_parts(simd, argument);
    let power = exponent.pow2();
    let denominator = fraction.mul_add(power, power + simd.splat(1.0));
    Floats::select(x.less_than(held), simd.splat(0.0), x) / denominator
}

/// GELU as max(x, 0) - |x|·Φ(-|x|). The logarithm of that tail is smooth enough for one polynomial.
#[inline(always)]
pub fn gelu_erf<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    const TAIL_END: f32 = 6.0;
    const LOG2_TAIL: [f32; 9] = [
        -1.0,
        -1.151_105_6,
        -0.459_201_4,
        -0.052_528_076,
        0.007_128_428_7,
        -0.000_202_971_02,
        -0.000_151_448_74,
        3.038_861_5e-5,
        -1.935_026_6e-6,
    ];
    const MINUS_EXP2: [f32; 7] =
        [-1.0, -LN_2, -0.240_226_48, -0.055_503_6, -0.009_618_506, -0.001_339_080_6, -0.000_153_264_63];

    // Past its end the tail is below 2⁻²⁹, and dropping it makes the infinities come out right.
    let magnitude = Floats::select(x.abs().less_than(simd.splat(TAIL_END)), x.abs(), simd.splat(0.0));
    let log2_tail = polynomial(simd, magnitude, LOG2_TAIL);
    let exponent = log2_tail.round();
    let minus_tail = polynomial(simd, log2_tail - exponent, MINUS_EXP2) * exponent.pow2();
    magnitude.mul_add(minus_tail, relu(simd, x))
}
