//! The description of a matrix product, and the rules that it must meet.

use crate::error::{Result, invalid};
use crate::{Matrix, PostOp, post_op};

/// What turns the sums of A·B into the output: `post_ops(alpha·sums + beta·output + bias)`.
#[derive(Clone, Copy, Debug)]
pub struct Epilogue<'a> {
    /// The factor of the sums.
    pub alpha: f32,
    /// The factor of the old output, which is not read when this is zero.
    pub beta: f32,
    /// One row, added to every row.
    pub bias: Option<Matrix<'a>>,
    /// The steps that follow, in order.
    pub post_ops: &'a [PostOp<'a>],
}

impl Default for Epilogue<'_> {
    #[inline]
    fn default() -> Self {
        Self { alpha: 1.0, beta: 0.0, bias: None, post_ops: &[] }
    }
}

impl Epilogue<'_> {
    /// Whether the output is just the sums.
    #[inline]
    pub fn is_identity(&self) -> bool {
        self.alpha == 1.0 && self.beta == 0.0 && self.bias.is_none() && self.post_ops.is_empty()
    }
}

/// The sizes of a product: A is `m`×`k`, B is `k`×`n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The rows of A and of the output.
    pub m: usize,
    /// The columns of A and the rows of B.
    pub k: usize,
    /// The columns of B and of the output.
    pub n: usize,
}

/// Checks that the operands of a product fit one another. `b` gives the rows and columns of B.
#[inline]
pub fn check(
    a: &Matrix<'_>,
    b: (usize, usize),
    epilogue: &Epilogue<'_>,
    output: &Matrix<'_>,
) -> Result<Shape> {
    let (m, k, n) = (a.rows(), a.cols(), b.1);
    if b.0 != k {
        let expected = format_args!("{k} rows, as a is {m}x{k}");
        return Err(invalid("b", expected, format_args!("{}x{n}", b.0)));
    }
    if (output.rows(), output.cols()) != (m, n) {
        let expected = format_args!("{m}x{n}, as a is {m}x{k} and b is {k}x{n}");
        return Err(invalid("output", expected, format_args!("{}x{}", output.rows(), output.cols())));
    }
    if let Some(bias) = epilogue.bias
        && (bias.rows(), bias.cols()) != (1, n)
    {
        let expected = format_args!("{n} values, one for each column of b");
        return Err(invalid("bias", expected, bias.rows() * bias.cols()));
    }
    post_op::check_all(epilogue.post_ops, m, n)?;
    Ok(Shape { m, k, n })
}
