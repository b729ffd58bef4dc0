//! Operations that are fused onto the end of an operator.

use std::fmt::Display;

use crate::error::{Result, invalid};
use crate::{Matrix, data_type};

/// A function of one value. NaN gives NaN, and an infinity gives the function's limit.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Eltwise {
    /// max(x, 0).
    Relu,
    /// x above zero, and `slope`·x below.
    LeakyRelu {
        /// Any finite number.
        slope: f32,
    },
    /// x·(1 + erf(x/√2))/2.
    GeluErf,
    /// x·(1 + tanh(√(2/π)·(x + 0.044715x³)))/2.
    GeluTanh,
    /// 1/(1 + e⁻ˣ).
    Sigmoid,
    /// x·sigmoid(`alpha`·x).
    Swish {
        /// Any finite number; 1 gives SiLU.
        alpha: f32,
    },
    /// The hyperbolic tangent.
    Tanh,
    /// x, held between two bounds, which may be infinite.
    Clip {
        /// The lower bound.
        min: f32,
        /// The upper bound, no less than `min`.
        max: f32,
    },
}

/// A function of the running value and one more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Binary {
    /// The sum.
    Add,
    /// The product.
    Mul,
}

/// A step applied to each result in f32, while it is still in cache.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum PostOp<'a> {
    /// Applies a function to the value.
    Eltwise(Eltwise),
    /// Combines the value with the element in the same place of a matrix.
    /// A matrix of one row, one column or a batch of one is repeated along that axis.
    Binary(Binary, Matrix<'a>),
    /// Combines the value with what the output held before the call.
    BinaryWithOutput(Binary),
}

impl From<Eltwise> for PostOp<'_> {
    fn from(function: Eltwise) -> Self {
        Self::Eltwise(function)
    }
}

impl Eltwise {
    fn check(self, argument: impl Display) -> Result<()> {
        match self {
            Self::LeakyRelu { slope } if !slope.is_finite() => {
                Err(invalid(argument, "a finite slope", slope))
            }
            Self::Swish { alpha } if !alpha.is_finite() => Err(invalid(argument, "a finite alpha", alpha)),
            Self::Clip { min, max } if min.is_nan() || max.is_nan() || min > max => {
                Err(invalid(argument, "clip bounds with min <= max", format_args!("min {min} and max {max}")))
            }
            _ => Ok(()),
        }
    }
}

/// How a row of 2d values becomes one of d: half of them gate the other half.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GatedActivation {
    /// silu(gate)·up, where the gates are the first d values.
    Silu,
    /// gelu_erf(gate)·up, where the gates are the first d values.
    Gelu,
    /// (1 + up)·gate·sigmoid(1.702·gate), where the gates are at the even places, and both are first
    /// held between -7 and 7.
    SwigluOai,
}

/// Checks that each post-op suits an output of this batch size, rows and columns.
#[inline]
pub fn check_all(post_ops: &[PostOp<'_>], output: (usize, usize, usize)) -> Result<()> {
    post_ops.iter().enumerate().try_for_each(|(index, post_op)| match post_op {
        PostOp::Eltwise(function) => function.check(format_args!("post_ops[{index}]")),
        PostOp::Binary(_, operand) => check_operand(format_args!("post_ops[{index}]"), operand, output),
        PostOp::BinaryWithOutput(_) => Ok(()),
    })
}

/// Checks that an operand can be broadcast to an output of this batch size, rows and columns.
pub fn check_operand(
    argument: impl Display,
    operand: &Matrix<'_>,
    (batch, rows, cols): (usize, usize, usize),
) -> Result<()> {
    data_type::check(&argument, operand.data_type(), data_type::ELEMENTS)?;
    if ![1, rows].contains(&operand.rows()) || ![1, cols].contains(&operand.cols()) {
        let expected = format_args!("an operand of {rows}x{cols}, 1x{cols}, {rows}x1 or 1x1");
        return Err(invalid(argument, expected, format_args!("{}x{}", operand.rows(), operand.cols())));
    }
    if ![1, batch].contains(&operand.batch()) {
        return Err(invalid(argument, format_args!("a batch of 1 or {batch}"), operand.batch()));
    }
    Ok(())
}
