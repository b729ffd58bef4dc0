//! Activations that are built on the exponential.

use zendnnl_base::Accuracy::{self, Native};

use super::exp::Parts;
use super::{clip, exp, polynomial};
use crate::{Floats, Ints, Vectors};

/// The argument of an exponential, with what it lost in being rounded to `f32`.
#[derive(Clone, Copy)]
struct Argument<S: Vectors> {
    high: S::F32,
    low: Option<S::F32>,
}

impl<S: Vectors> Argument<S> {
    #[inline(always)]
    fn exact(x: S::F32) -> Self {
        Self { high: x, low: None }
    }

    /// Dekker's product, which needs no fused multiply-add: that of two halves is exact.
    #[inline(always)]
    fn product(simd: S, x: S::F32, alpha: f32) -> Self {
        const UPPER_HALF: i32 = !0xfff;
        let alpha = simd.splat(alpha);
        let upper_x = (x.to_bits() & simd.splat_int(UPPER_HALF)).as_floats();
        let upper_alpha = (alpha.to_bits() & simd.splat_int(UPPER_HALF)).as_floats();
        let high = x * alpha;
        let low =
            (x - upper_x).mul_add(alpha, upper_x.mul_add(alpha - upper_alpha, upper_x * upper_alpha - high));
        let matters = high.abs().less_than(simd.splat(-Decay::<S>::FLOOR));
        Self { high, low: Some(Floats::select(matters, low, simd.splat(0.0))) }
    }
}

/// e^-|x| as a mantissa and an exponent, which goes in last so that a tiny result loses no bits.
struct Decay<S: Vectors> {
    mantissa: S::F32,
    exponent: S::F32,
    /// Their product, or 2⁻¹⁰⁰ if that is more: as good beside 1, and never subnormal.
    value: S::F32,
}

impl<S: Vectors> Decay<S> {
    /// Below this, eˣ is taken as zero: its exponent would leave the range of `times_pow2`.
    const FLOOR: f32 = -174.0;

    #[inline(always)]
    fn of(simd: S, Argument { high: x, low }: Argument<S>) -> Self {
        let (floor, one) = (simd.splat(Self::FLOOR), simd.splat(1.0));
        let Parts { mut fraction, exponent, .. } =
            Parts::of(simd, Accuracy::Precise, floor.max(x.copysign(floor)));
        if let Some(low) = low {
            fraction = fraction - low * (one + fraction).copysign(x);
        }
        let mantissa = one + fraction;
        Self { mantissa, exponent, value: mantissa * simd.splat(-100.0).max(exponent).pow2() }
    }

    /// `factor`, or zero where x is below the floor.
    #[inline(always)]
    fn unless_spent(simd: S, x: S::F32, factor: S::F32) -> S::F32 {
        Floats::select(x.less_than(simd.splat(Self::FLOOR)), simd.splat(0.0), factor)
    }
}

/// `factor`·sigmoid(`argument`).
#[inline(always)]
fn times_sigmoid<S: Vectors>(simd: S, accuracy: Accuracy, factor: S::F32, argument: Argument<S>) -> S::F32 {
    let (x, zero, one) = (argument.high, simd.splat(0.0), simd.splat(1.0));
    if accuracy == Native {
        let denominator = Parts::of(simd, Native, clip(simd, zero - x, -87.5, 87.5)).plus(simd, 1.0);
        return Floats::select(x.less_than(simd.splat(-87.5)), zero, factor) / denominator;
    }
    let (decay, negative) = (Decay::of(simd, argument), x.less_than(zero));
    // Half the mantissa is below one, so no finite factor overflows.
    let share = Floats::select(negative, decay.mantissa * simd.splat(0.5), one);
    (Decay::unless_spent(simd, x, factor) * share / (decay.value + one)).times_pow2(Floats::select(
        negative,
        decay.exponent + one,
        zero,
    ))
}

/// 1/(1 + e⁻ˣ).
#[inline(always)]
pub fn sigmoid<S: Vectors>(simd: S, accuracy: Accuracy, x: S::F32) -> S::F32 {
    times_sigmoid(simd, accuracy, simd.splat(1.0), Argument::exact(x))
}

/// x·sigmoid(x).
#[inline(always)]
pub fn silu<S: Vectors>(simd: S, accuracy: Accuracy, x: S::F32) -> S::F32 {
    times_sigmoid(simd, accuracy, x, Argument::exact(x))
}

/// x·sigmoid(`alpha`·x). `alpha` is not zero.
#[inline(always)]
pub fn swish<S: Vectors>(simd: S, accuracy: Accuracy, x: S::F32, alpha: f32) -> S::F32 {
    times_sigmoid(simd, accuracy, x, Argument::product(simd, x, alpha))
}

/// The hyperbolic tangent, as t/(t + 2) with t = e²ˣ - 1, which does not cancel near zero.
#[inline(always)]
pub fn tanh<S: Vectors>(simd: S, accuracy: Accuracy, x: S::F32) -> S::F32 {
    let magnitude = simd.splat(10.0).min(x.abs());
    let t = Parts::of(simd, accuracy, magnitude + magnitude).plus(simd, -1.0);
    (t / (t + simd.splat(2.0))).copysign(x)
}

/// x above zero, and `alpha`·(eˣ - 1) below.
#[inline(always)]
pub fn elu<S: Vectors>(simd: S, accuracy: Accuracy, x: S::F32, alpha: f32) -> S::F32 {
    let below = Parts::of(simd, accuracy, simd.splat(-20.0).max(x)).plus(simd, -1.0) * simd.splat(alpha);
    Floats::select(x.less_than(simd.splat(0.0)), below, x)
}

/// ln(1 + eʸ)/`alpha`, where y is `alpha`·x. That is x, if y is positive, plus ln(1 + e^-|y|)/`alpha`.
#[inline(always)]
pub fn soft_relu<S: Vectors>(simd: S, accuracy: Accuracy, x: S::F32, alpha: f32) -> S::F32 {
    /// (ln(1 + t) - t)/t², from 0 to 1.
    const NATIVE: [f32; 5] = [-0.499_539_46, 0.326_226, -0.212_403_95, 0.103_592_35, -0.024_734_428];
    const PRECISE: [f32; 9] = [
        -0.499_999_3,
        0.333_304_64,
        -0.249_580_19,
        0.196_921_02,
        -0.153_448_8,
        0.106_611_28,
        -0.057_457_23,
        0.020_086_242,
        -0.003_290_468_6,
    ];
    let (argument @ Argument { high: y, .. }, zero) = (Argument::product(simd, x, alpha), simd.splat(0.0));
    let minus_magnitude = y.copysign(simd.splat(-1.0));
    let tail = if accuracy == Native {
        let t = exp(simd, Native, minus_magnitude);
        (t * polynomial(simd, t, NATIVE)).mul_add(t, t) * simd.splat(alpha.recip())
    } else {
        let Decay { mantissa, exponent, value } = Decay::of(simd, argument);
        let logarithm = (value * polynomial(simd, value, PRECISE)).mul_add(mantissa, mantissa);
        (Decay::unless_spent(simd, minus_magnitude, logarithm) / simd.splat(alpha)).times_pow2(exponent)
    };
    Floats::select(zero.less_than(y), x, zero) + tail
}

/// x·tanh(ln(1 + eˣ)), which is x·n/(n + 2) with n = eˣ·(eˣ + 2).
#[inline(always)]
pub fn mish<S: Vectors>(simd: S, accuracy: Accuracy, x: S::F32) -> S::F32 {
    let (zero, two) = (simd.splat(0.0), simd.splat(2.0));
    if accuracy == Native {
        let held = clip(simd, x, -88.0, 20.0);
        let e = exp(simd, Native, held);
        let n = e * (e + two);
        return simd.splat(-88.0).max(x) * (n / (n + two));
    }
    // With t = e^-|x|, that is x·t·(1 - c) below zero and x·(1 - c) above, for a c that is at most 0.4.
    let (Decay { mantissa, exponent, value: t }, negative) =
        (Decay::of(simd, Argument::exact(x)), x.less_than(zero));
    let t = simd.splat(1e-15).max(t);
    let (square, both) = (t * t, t.mul_add(t, t));
    let c = Floats::select(negative, both, square)
        / Floats::select(negative, both + (t + two), both + simd.splat(0.5));
    let finite = simd.splat(f32::MAX).min(Decay::unless_spent(simd, x, x));
    let whole = Floats::select(negative, finite * mantissa, x);
    let part = Floats::select(negative, whole, finite);
    (zero - c).mul_add(part, whole).times_pow2(Floats::select(negative, exponent, zero))
}

/// GELU by its tanh formula, which is x·sigmoid(2·√(2/π)·(x + 0.044715x³)).
#[inline(always)]
pub fn gelu_tanh<S: Vectors>(simd: S, accuracy: Accuracy, x: S::F32) -> S::F32 {
    const LINEAR: f32 = 1.595_769_2;
    const CUBIC: f32 = 0.071_354_814;
    // Further out the sigmoid is 0 or 1, to within 2⁻¹⁰⁰.
    let held = clip(simd, x, -9.5, 9.5);
    let argument = held * (held * held).mul_add(simd.splat(-CUBIC), simd.splat(-LINEAR));
    Floats::select(x.less_than(held), simd.splat(0.0), x)
        / Parts::of(simd, accuracy, argument).plus(simd, 1.0)
}
