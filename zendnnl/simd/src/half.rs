//! Conversions of narrow floats by integer arithmetic. A 16-bit value is in the low half of its lane.

use crate::{Floats, Ints, Simd};

/// The difference between the exponent biases of f32 and f16, in the place of an f32's exponent.
const REBIAS: i32 = (127 - 15) << 23;

/// The least normal f16.
const LEAST_NORMAL: f32 = 1.0 / 16384.0;

/// Rounds to the nearest bf16, with ties to even. NaN stays NaN.
#[inline(always)]
pub fn to_bf16<S: Simd>(simd: S, x: S::F32) -> S::I32 {
    let bits = x.to_bits();
    let rounded = bits + simd.splat_int(0x7fff) + ((bits >> 16) & simd.splat_int(1));
    let quiet = bits | simd.splat_int(0x40_0000);
    S::F32::select(x.is_nan(), quiet.as_floats(), rounded.as_floats()).to_bits() >> 16
}

/// Widens f16. No step has a subnormal f32, so the result holds under flush-to-zero too.
#[inline(always)]
pub(crate) fn from_f16<S: Simd>(simd: S, half: S::I32) -> S::F32 {
    let normal = ((half & simd.splat_int(0x7fff)) << 13) + simd.splat_int(REBIAS);
    let subnormal = (normal + simd.splat_int(1 << 23)).as_floats() - simd.splat(LEAST_NORMAL);
    let special = (normal + simd.splat_int(REBIAS)).as_floats();
    let normal = normal.as_floats();
    let finite = Floats::select(normal.less_than(simd.splat(LEAST_NORMAL)), subnormal, normal);
    Floats::select(normal.less_than(simd.splat(65536.0)), finite, special).copysign((half << 16).as_floats())
}

/// Widens the E4M3 in the highest byte of each lane. No step has a subnormal f32, which would be slow or flushed.
#[inline(always)]
pub fn from_e4m3<S: Simd>(simd: S, high_byte: S::I32) -> S::F32 {
    let normal =
        (((high_byte >> 4) & simd.splat_int(0x7f << 20)) + simd.splat_int((127 - 7) << 23)).as_floats();
    // With an exponent of zero, that is 2⁻⁷ more than half of the value. With any other, this line is the greater.
    let finite = normal.mul_add(simd.splat(2.0), simd.splat(-1.0 / 64.0)).min(normal);
    Floats::select(simd.splat(448.0).less_than(normal), simd.splat(f32::NAN), finite)
        .copysign(high_byte.as_floats())
}

/// Rounds to the nearest E4M3, with ties to even, and saturates at 448. NaN stays NaN.
#[inline(always)]
pub fn to_e4m3<S: Simd>(simd: S, x: S::F32) -> S::I32 {
    let magnitude = x.abs().min(simd.splat(448.0));
    let bits = magnitude.to_bits();
    let normal = ((bits + simd.splat_int(0x7_ffff) + ((bits >> 20) & simd.splat_int(1))) >> 20)
        - simd.splat_int((127 - 7) << 3);
    let subnormal = (magnitude * simd.splat(512.0)).to_int();
    let finite = Floats::select(
        magnitude.less_than(simd.splat(1.0 / 64.0)),
        subnormal.as_floats(),
        normal.as_floats(),
    );
    Floats::select(x.is_nan(), simd.splat_int(0x7f).as_floats(), finite).to_bits()
        | ((x.to_bits() >> 24) & simd.splat_int(0x80))
}

/// Rounds to the nearest f16, with ties to even. NaN stays NaN.
#[inline(always)]
pub(crate) fn to_f16<S: Simd>(simd: S, x: S::F32) -> S::I32 {
    // 65536 comes out as the infinity, and NaN as a quiet NaN.
    let magnitude = Floats::select(x.is_nan(), simd.splat(98304.0), x.abs().min(simd.splat(65536.0)));
    let bits = magnitude.to_bits();
    let normal = (bits + simd.splat_int(0xfff - REBIAS) + ((bits >> 13) & simd.splat_int(1))) >> 13;
    // Beside a half, the last bit of an f32 is worth that of a subnormal f16.
    let subnormal = (magnitude + simd.splat(0.5)).to_bits() - simd.splat(0.5).to_bits();
    let is_subnormal = magnitude.less_than(simd.splat(LEAST_NORMAL));
    S::F32::select(is_subnormal, subnormal.as_floats(), normal.as_floats()).to_bits()
        | ((x.to_bits() >> 31) << 15)
}
