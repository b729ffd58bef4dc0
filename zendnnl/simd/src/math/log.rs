//! The natural logarithm.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2};

use zendnnl_base::Accuracy;

use super::{LN_2_HIGH, LN_2_LOW, polynomial};
use crate::{Floats, Ints, Vectors};

/// ln x.
#[inline(always)]
pub fn log<S: Vectors>(simd: S, accuracy: Accuracy, x: S::F32) -> S::F32 {
    /// (ln(1 + f) - f)/f².
    const NATIVE: [f32; 5] = [-0.499_917_4, 0.332_740_3, -0.253_880_05, 0.219_281_48, -0.142_159_64];
    /// (2·atanh(s) - 2s)/s³, in s².
    const ATANH: [f32; 3] = [0.666_667_76, 0.399_775_8, 0.298_709_27];

    let result = if accuracy == Accuracy::Native {
        let (f, exponent) = split(simd, x);
        exponent.mul_add(simd.splat(LN_2), (f * f).mul_add(polynomial(simd, f, NATIVE), f))
    } else {
        let is_subnormal = x.less_than(simd.splat(f32::MIN_POSITIVE));
        let (f, exponent) = split(simd, Floats::select(is_subnormal, x * simd.splat((1 << 23) as f32), x));
        let exponent = Floats::select(is_subnormal, exponent - simd.splat(23.0), exponent);

        // ln(1 + f) = 2·atanh(s), and 2s = f - f²/2 + s·f²/2. The terms are added from the smallest up.
        let (s, half_square) = (f / (f + simd.splat(2.0)), f * f * simd.splat(0.5));
        let series = (s * s).mul_add(polynomial(simd, s * s, ATANH), half_square);
        let small = s.mul_add(series, exponent * simd.splat(LN_2_LOW));
        exponent.mul_add(simd.splat(LN_2_HIGH), f + (small - half_square))
    };

    let (zero, infinity) = (simd.splat(0.0), simd.splat(f32::INFINITY));
    let not_positive = Floats::select(x.equals(zero), simd.splat(f32::NEG_INFINITY), simd.splat(f32::NAN));
    Floats::select(zero.less_than(x), Floats::select(x.equals(infinity), x, result), not_positive)
}

/// Splits a normal number into `(f, exponent)` with x = (1 + f)·2^exponent, and 1 + f from √½ to √2.
#[inline(always)]
fn split<S: Vectors>(simd: S, x: S::F32) -> (S::F32, S::F32) {
    let exponent = (x.to_bits() - simd.splat(FRAC_1_SQRT_2).to_bits()).shr_signed(23);
    ((x.to_bits() - (exponent << 23)).as_floats() - simd.splat(1.0), exponent.to_float())
}
