//! The exponential.

use std::f32::consts::{LN_2, LOG2_E};

use zendnnl_base::Accuracy;

use super::{LN_2_HIGH, LN_2_LOW, clip, polynomial};
use crate::traits::EXPONENT_IN_LOW_BITS;
use crate::{Floats, Ints, Vectors};

/// (eʳ - 1 - r)/r², for |r| up to ln 2 / 2.
const CURVATURE: [f32; 5] = [0.499_999_97, 0.166_665_46, 0.041_667_435, 0.008_366_273, 0.001_387_070_9];

/// (2ᵗ - 1)/t, for |t| up to 1/2: to 1.5e-5 of itself, and so that 2ᵗ is good to 1e-7.
const NATIVE_EXP2: [f32; 4] = [0.693_136_75, 0.240_232_35, 0.055_838_656, 0.009_619_012];
#[expect(clippy::approx_constant, reason = "the fit moves it off ln 2")]
const FINE_EXP2: [f32; 5] = [0.693_147, 0.240_222_47, 0.055_507_11, 0.009_671_291, 0.001_326_952_1];

/// eˣ as (1 + fraction)·2^exponent.
pub(super) struct Parts<S: Vectors> {
    pub fraction: S::F32,
    pub exponent: S::F32,
    /// 2^exponent. An exponent of -127 gives zero, one of 128 infinity, and any further out nonsense.
    pub power: S::F32,
}

impl<S: Vectors> Parts<S> {
    #[inline(always)]
    pub fn of(simd: S, accuracy: Accuracy, x: S::F32) -> Self {
        if accuracy == Accuracy::Native {
            return Self::in_base_two(simd, x, NATIVE_EXP2, 0);
        }
        let (minus_exponent, power) = nearest_power(simd, x, 0);
        let rest =
            minus_exponent.mul_add(simd.splat(LN_2_LOW), minus_exponent.mul_add(simd.splat(LN_2_HIGH), x));
        let fraction = (rest * rest).mul_add(polynomial(simd, rest, CURVATURE), rest);
        Self { fraction, exponent: simd.splat(0.0) - minus_exponent, power }
    }

    /// The rounding of log₂e costs an error in proportion to x. The power is raised by `boost`.
    #[inline(always)]
    fn in_base_two<const N: usize>(simd: S, x: S::F32, coefficients: [f32; N], boost: u8) -> Self {
        let (minus_exponent, power) = nearest_power(simd, x, boost);
        let rest = x.mul_add(simd.splat(LOG2_E), minus_exponent);
        let fraction = rest * polynomial(simd, rest, coefficients);
        Self { fraction, exponent: simd.splat(0.0) - minus_exponent, power }
    }

    /// eˣ + `term`, which does not cancel near zero if the term is -1.
    #[inline(always)]
    pub fn plus(&self, simd: S, term: f32) -> S::F32 {
        self.fraction.mul_add(self.power, self.power + simd.splat(term))
    }
}

/// For the whole number n that is nearest to x·log₂e: -n, and 2^(n + `boost`).
#[inline(always)]
fn nearest_power<S: Vectors>(simd: S, x: S::F32, boost: u8) -> (S::F32, S::F32) {
    let shifter = simd.splat(EXPONENT_IN_LOW_BITS + f32::from(boost));
    let shifted = x.mul_add(simd.splat(LOG2_E), shifter);
    (shifter - shifted, (shifted.to_bits() << 23).as_floats())
}

/// eˣ.
#[inline(always)]
pub fn exp<S: Vectors>(simd: S, accuracy: Accuracy, x: S::F32) -> S::F32 {
    if accuracy == Accuracy::Native {
        let parts = Parts::of(simd, accuracy, clip(simd, x, -88.0, 88.7));
        return (parts.fraction + simd.splat(1.0)) * parts.power;
    }
    // The reduced argument is kept in two parts, or its rounding would take the error past 1 ULP.
    let x = clip(simd, x, -110.0, 89.0);
    let exponent = (x * simd.splat(LOG2_E)).round();
    let (high, low) = (exponent.mul_add(simd.splat(-LN_2_HIGH), x), exponent * simd.splat(-LN_2_LOW));
    let rest = high + low;
    let fraction = high + (rest * rest).mul_add(polynomial(simd, rest, CURVATURE), low);
    (fraction + simd.splat(1.0)).times_pow2(exponent)
}

/// eˣ·2^`boost`, for the weights of a softmax, where x is a score less the greatest. A result below the
/// normal numbers is zero. If precise, the relative error is within (3 + |x|)·2⁻²³, of which the rounding
/// of that difference takes as much as this does.
#[inline(always)]
pub fn exp_of_non_positive<S: Vectors>(simd: S, accuracy: Accuracy, x: S::F32, boost: u8) -> S::F32 {
    let x = simd.splat(-(127.0 + f32::from(boost)) * LN_2).max(x);
    let parts = match accuracy {
        Accuracy::Native => Parts::in_base_two(simd, x, NATIVE_EXP2, boost),
        _ => Parts::in_base_two(simd, x, FINE_EXP2, boost),
    };
    parts.fraction.mul_add(parts.power, parts.power)
}
