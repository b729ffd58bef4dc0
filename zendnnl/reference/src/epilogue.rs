//! The epilogue: alpha, beta, the bias and the post-ops.

use zendnnl_base::matmul::Epilogue;
use zendnnl_base::{Matrix, PostOp};

use crate::{Estimate, binary, eltwise};

/// One result, before it is quantised. `operand` gives the element of a matrix that belongs to it.
pub(crate) fn finish(
    epilogue: &Epilogue<'_>,
    sum: Estimate,
    operand: impl Fn(&Matrix<'_>) -> f64,
    old_output: impl Fn() -> Estimate,
) -> Estimate {
    let Epilogue { alpha, beta, bias, post_ops, accuracy, .. } = *epilogue;
    let mut x = if alpha == 1.0 { sum } else { sum.times(alpha.into()) };
    if beta != 0.0 {
        x = x.add(old_output().times(beta.into()));
    }
    if let Some(bias) = &bias {
        x = x.plus(operand(bias));
    }
    post_ops.iter().fold(x, |x, post_op| match post_op {
        PostOp::Eltwise(function) => eltwise::estimate(*function, accuracy, x),
        PostOp::Binary(operation, matrix) => {
            binary::estimate(*operation, x, Estimate::exact(operand(matrix)))
        }
        PostOp::BinaryWithOutput(operation) => binary::estimate(*operation, x, old_output()),
        PostOp::Select(condition, _) if operand(condition) != 0.0 => x,
        PostOp::Select(_, otherwise) => Estimate::exact(operand(otherwise)),
        _ => unreachable!("{post_op:?} has no reference"),
    })
}
