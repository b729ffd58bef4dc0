//! Powers with any exponent.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use zendnnl_base::Accuracy;

use super::{exp, log};
use crate::{Floats, MAX_LANES, Simd, Vectors};

/// `alpha`·x^`beta`, where neither parameter is zero.
///
/// The exponent magnifies the error of the logarithm past what `f32` can hold, so this works in `f64`.
/// It has no branch and no call, and is vectorised for the ISA that it is inlined into.
#[inline(always)]
pub fn power<S: Simd>(simd: S, x: S::F32, alpha: f32, beta: f32) -> S::F32 {
    let mut lanes = [0.0; MAX_LANES];
    simd.store_slice(&mut lanes, x.abs());
    for lane in &mut lanes[..S::LANES] {
        *lane = (f64::from(alpha) * exp2(f64::from(beta) * log2(f64::from(*lane)))) as f32;
    }
    let magnitude = simd.load_slice(&lanes);

    let (at_zero, at_infinity) = if beta > 0.0 { (0.0, f32::INFINITY) } else { (f32::INFINITY, 0.0) };
    let magnitude = Floats::select(x.equals(simd.splat(0.0)), simd.splat(alpha * at_zero), magnitude);
    let is_infinite = x.abs().equals(simd.splat(f32::INFINITY));
    let magnitude = Floats::select(is_infinite, simd.splat(alpha * at_infinity), magnitude);
    with_sign(simd, Floats::select(x.is_nan(), x, magnitude), x, beta)
}

/// [`power`] in the native tier.
#[inline(always)]
pub fn native_power<S: Vectors>(simd: S, x: S::F32, alpha: f32, beta: f32) -> S::F32 {
    let logarithm = log(simd, Accuracy::Precise, x.abs()) * simd.splat(beta);
    with_sign(simd, exp(simd, Accuracy::Native, logarithm) * simd.splat(alpha), x, beta)
}

/// From the result for |x| to that for x.
#[inline(always)]
fn with_sign<S: Vectors>(simd: S, magnitude: S::F32, x: S::F32, beta: f32) -> S::F32 {
    let half = beta / 2.0;
    if half == half.trunc() && half != 0.0 {
        magnitude
    } else if beta == beta.trunc() {
        magnitude * simd.splat(1.0).copysign(x)
    } else {
        Floats::select(x.less_than(simd.splat(0.0)), simd.splat(f32::NAN), magnitude)
    }
}

/// log₂ of a positive normal number, by the series of atanh, to 2⁻³⁹ of itself.
#[inline(always)]
fn log2(x: f64) -> f64 {
    let biased = (x.to_bits() + (1f64.to_bits() - FRAC_1_SQRT_2.to_bits())) >> 52;
    let mantissa = f64::from_bits(x.to_bits().wrapping_sub(biased << 52).wrapping_add(1f64.to_bits()));
    let exponent = f64::from_bits(SHIFTER.to_bits() + biased) - (SHIFTER + 1023.0);

    let s = (mantissa - 1.0) / (mantissa + 1.0);
    let mut series = 1.0 / 13.0;
    for odd in [11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
        series = series * (s * s) + 1.0 / odd;
    }
    exponent + s * series * (2.0 * LOG2_E)
}

/// 2ˣ by Taylor's series, to 2⁻³¹ of itself. Past ±400 no factor brings it back into the range of `f32`.
#[inline(always)]
fn exp2(x: f64) -> f64 {
    let x = x.clamp(-400.0, 400.0);
    let shifted = x + (SHIFTER + 1023.0);
    let rest = (x - (shifted - (SHIFTER + 1023.0))) * LN_2;
    let mut series = 1.0 / 40320.0;
    for factorial in [5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        series = series * rest + 1.0 / factorial;
    }
    series * f64::from_bits(shifted.to_bits() << 52)
}

/// A sum with this has a whole number in its low bits.
const SHIFTER: f64 = (3u64 << 51) as f64;
