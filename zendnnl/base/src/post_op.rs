//! Operations that are fused onto the end of an operator.

use std::fmt::Display;

use crate::error::{Result, invalid};
use crate::{Binary, Eltwise, Matrix, data_type};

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
    /// Keeps the value where the first matrix is not zero, and takes the second's elsewhere.
    /// Both are repeated as for `Binary`.
    Select(Matrix<'a>, Matrix<'a>),
}

impl From<Eltwise> for PostOp<'_> {
    fn from(function: Eltwise) -> Self {
        Self::Eltwise(function)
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
    /// (1 + up)·gate·sigmoid(1.702·gate), where the gates are at the even places, as in GPT-OSS. First the gate is
    /// held to at most 7, and up between -7 and 7.
    SwigluOai,
}

/// Far above real use. Each post-op is checked in each call, and some need memory of their own.
const MAX_POST_OPS: usize = 64;

/// Checks that there are not too many post-ops.
#[inline]
pub fn check_count(count: usize) -> Result<()> {
    if count > MAX_POST_OPS {
        return Err(invalid("post_ops", format_args!("at most {MAX_POST_OPS}"), count));
    }
    Ok(())
}

/// Checks that each post-op suits an output of this batch size, rows and columns.
#[inline]
pub fn check_all(post_ops: &[PostOp<'_>], output: (usize, usize, usize)) -> Result<()> {
    check_count(post_ops.len())?;
    post_ops.iter().enumerate().try_for_each(|(index, post_op)| match post_op {
        PostOp::Eltwise(function) => function.check(format_args!("post_ops[{index}]")),
        PostOp::Binary(_, operand) => check_operand(format_args!("post_ops[{index}]"), operand, output),
        PostOp::BinaryWithOutput(_) => Ok(()),
        PostOp::Select(condition, otherwise) => [condition, otherwise]
            .into_iter()
            .try_for_each(|operand| check_operand(format_args!("post_ops[{index}]"), operand, output)),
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
