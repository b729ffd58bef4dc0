//! Functions on vectors.
//!
//! Those that take an [`Accuracy`](zendnnl_base::Accuracy) expect a constant, so that the other tier
//! compiles to nothing. In both tiers NaN gives NaN, and an infinity gives the limit.
//! Single polynomials are weighted minimax fits, rounded to `f32` one coefficient at a time.
//!
//! The order of the operands of `min` and `max` matters throughout: the second one carries NaN.

mod activation;
mod exp;
mod gelu;
mod log;
mod piecewise;
mod power;

pub use self::activation::{elu, gelu_tanh, mish, sigmoid, silu, soft_relu, swish, tanh};
pub use self::exp::{exp, exp_of_non_positive};
pub use self::gelu::gelu_erf;
pub use self::log::log;
pub use self::piecewise::{clip, hard_sigmoid, hard_swish, leaky_relu, max, min, relu, round};
pub use self::power::{native_power, power};
use crate::{Floats, Vectors};

/// ln 2 in two parts. The first has 15 bits, so its product with any exponent is exact.
const LN_2_HIGH: f32 = 0.693_145_75;
const LN_2_LOW: f32 = 1.428_606_8e-6;

/// Evaluates a polynomial whose constant term comes first.
#[inline(always)]
fn polynomial<S: Vectors, const N: usize>(simd: S, x: S::F32, coefficients: [f32; N]) -> S::F32 {
    let mut sum = simd.splat(coefficients[N - 1]);
    for i in (0..N - 1).rev() {
        sum = sum.mul_add(x, simd.splat(coefficients[i]));
    }
    sum
}
