//! Functions of one value and of two.

use std::fmt::Display;

use crate::error::{Result, invalid};

/// How closely the exponential, the logarithm and what is built on them are computed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Accuracy {
    /// `Exp` and `Log` within 1 ULP and the others within 4, for every input.
    #[default]
    Precise,
    /// Faster, and within 2⁻¹⁴ of the value as long as no exponential in the formula passes e^±87 and no
    /// input is subnormal.
    Native,
}

/// A function of one value. NaN gives NaN, and an infinity gives the function's limit.
/// Parameters are finite, except for the bounds of a clip.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Eltwise {
    /// max(x, 0).
    Relu,
    /// x above zero, and `slope`·x below.
    LeakyRelu {
        /// The factor below zero.
        slope: f32,
    },
    /// x above zero, and `alpha`·(eˣ - 1) below.
    Elu {
        /// The factor below zero.
        alpha: f32,
    },
    /// x·(1 + erf(x/√2))/2.
    GeluErf,
    /// x·(1 + tanh(√(2/π)·(x + 0.044715x³)))/2.
    GeluTanh,
    /// 1/(1 + e⁻ˣ).
    Sigmoid,
    /// x·sigmoid(`alpha`·x).
    Swish {
        /// 1 gives SiLU.
        alpha: f32,
    },
    /// The hyperbolic tangent.
    Tanh,
    /// ln(1 + e^(`alpha`·x))/`alpha`.
    SoftRelu {
        /// Neither zero nor subnormal. 1 gives softplus, and -1 the logarithm of the sigmoid.
        alpha: f32,
    },
    /// x·tanh(ln(1 + eˣ)).
    Mish,
    /// `alpha`·x + `beta`, held between 0 and 1.
    HardSigmoid {
        /// The slope; PyTorch's is 1/6.
        alpha: f32,
        /// The value at zero; PyTorch's is 1/2.
        beta: f32,
    },
    /// x times the hard sigmoid of x.
    HardSwish {
        /// The slope of the hard sigmoid.
        alpha: f32,
        /// Its value at zero.
        beta: f32,
    },
    /// x, held between two bounds, which may be infinite.
    Clip {
        /// The lower bound.
        min: f32,
        /// The upper bound, no less than `min`.
        max: f32,
    },
    /// `alpha`·x + `beta`.
    Linear {
        /// The slope.
        alpha: f32,
        /// The value at zero.
        beta: f32,
    },
    /// |x|.
    Abs,
    /// x².
    Square,
    /// √x, correctly rounded.
    Sqrt,
    /// `alpha`·x^`beta`. A negative x gives NaN unless `beta` is a whole number.
    Pow {
        /// The factor.
        alpha: f32,
        /// The exponent.
        beta: f32,
    },
    /// eˣ.
    Exp,
    /// The natural logarithm.
    Log,
    /// The nearest whole number, with ties to even.
    Round,
}

impl Eltwise {
    /// Checks its parameters.
    #[doc(hidden)]
    pub fn check(self, argument: impl Display) -> Result<()> {
        match self {
            Self::LeakyRelu { slope } if !slope.is_finite() => {
                Err(invalid(argument, "a finite slope", slope))
            }
            Self::SoftRelu { alpha } if !alpha.is_normal() => {
                Err(invalid(argument, "a finite alpha that is neither zero nor subnormal", alpha))
            }
            // The gate would be subnormal, and x would magnify its rounding error.
            Self::HardSwish { alpha, .. } if alpha.is_subnormal() => {
                Err(invalid(argument, "an alpha that is not subnormal", format_args!("{alpha:e}")))
            }
            Self::Swish { alpha } | Self::Elu { alpha } if !alpha.is_finite() => {
                Err(invalid(argument, "a finite alpha", alpha))
            }
            Self::HardSigmoid { alpha, beta }
            | Self::HardSwish { alpha, beta }
            | Self::Linear { alpha, beta }
            | Self::Pow { alpha, beta }
                if !(alpha.is_finite() && beta.is_finite()) =>
            {
                Err(invalid(argument, "a finite alpha and beta", format_args!("{alpha} and {beta}")))
            }
            Self::Clip { min, max } if min.is_nan() || max.is_nan() || min > max => {
                Err(invalid(argument, "clip bounds with min <= max", format_args!("min {min} and max {max}")))
            }
            _ => Ok(()),
        }
    }
}

/// A function of x and y; in a post-op, x is the running value. A comparison gives 1 or 0, and only `Ne`
/// holds for NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Binary {
    /// x + y.
    Add,
    /// x - y.
    Sub,
    /// x·y.
    Mul,
    /// x/y.
    Div,
    /// The greater, or NaN if either is.
    Max,
    /// The lesser, or NaN if either is.
    Min,
    /// x ≥ y.
    Ge,
    /// x > y.
    Gt,
    /// x ≤ y.
    Le,
    /// x < y.
    Lt,
    /// x = y.
    Eq,
    /// x ≠ y.
    Ne,
}
