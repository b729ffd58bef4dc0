//! Functions of the elements in the same place of some tensors.

use zendnnl_base::elementwise::{Elementwise, Operation};
use zendnnl_base::{Tensor, input};

use crate::lines::{self, Verdict};
use crate::{Estimate, binary, eltwise};

/// Checks `output`, within a budget of operations.
pub fn verify(
    request: &Elementwise<'_>,
    old_output: &Tensor<'_>,
    output: &Tensor<'_>,
    budget: usize,
) -> Verdict {
    let (axis, len) = (output.shape().len().saturating_sub(1), output.shape().last().copied().unwrap_or(1));
    lines::verify(output, axis, (16, budget), |index| {
        let index = if index.is_empty() { &[0] } else { index };
        let [x, y, condition] = request.operands.map(|operand| {
            operand.map_or(Vec::new(), |operand| {
                lines::line(&input::resolve(&operand, old_output), index, axis, len)
            })
        });
        let element = |(i, x)| match request.operation {
            Operation::Copy => x,
            Operation::Unary(function) => eltwise::estimate(function, request.accuracy, x),
            Operation::Binary(operation) => binary::estimate(operation, x, Estimate::exact(y[i])),
            Operation::Select if condition[i] != 0.0 => x,
            Operation::Select => Estimate::exact(y[i]),
        };
        x.into_iter().map(Estimate::exact).enumerate().map(element).collect()
    })
}
