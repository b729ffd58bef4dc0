//! What happens to a vector of dot products on their way to the softmax, other than a mask.

use zendnnl_base::Accuracy;
use zendnnl_simd::{Floats, Simd, math};

/// A product that overflowed might have fitted once scaled, so it becomes NaN, which sends its row to the fallback.
#[inline(always)]
pub fn scaled<S: Simd>(simd: S, product: S::F32, scale: f32) -> S::F32 {
    product.mul_add(simd.splat(scale), product * simd.splat(0.0))
}

/// `cap·tanh(score/cap)`. An error in that is multiplied by the cap, so it is always precise.
#[inline(always)]
pub fn capped<S: Simd>(simd: S, score: S::F32, cap: f32) -> S::F32 {
    // A score that overflowed may be a sum that cancels, so its row must go to the fallback.
    let capped = math::tanh(simd, Accuracy::Precise, score * simd.splat(cap.recip()));
    capped.mul_add(simd.splat(cap), score * simd.splat(0.0))
}

/// Adds ALiBi's bias.
#[inline(always)]
pub fn with_alibi<S: Simd>(simd: S, score: S::F32, slope: S::F32, distance: S::F32) -> S::F32 {
    (simd.splat(0.0) - slope).mul_add(distance.abs(), score)
}

/// Hides the scores whose key is outside `start..end`.
#[inline(always)]
pub fn within<S: Simd>(simd: S, score: S::F32, key: S::F32, [start, end]: [S::F32; 2]) -> S::F32 {
    let hidden = simd.splat(f32::NEG_INFINITY);
    Floats::select(key.less_than(start), hidden, Floats::select(key.less_than(end), score, hidden))
}
