//! Rotary embedding.

use zendnnl_base::rotary::Rotary;
use zendnnl_base::{Tensor, input};

use crate::Estimate;
use crate::lines::{self, Verdict};

/// Checks `output`, within a budget of operations.
pub fn verify(request: &Rotary<'_>, old_output: &Tensor<'_>, output: &Tensor<'_>, budget: usize) -> Verdict {
    let (input, axis) = (input::resolve(&request.input, old_output), lines::axis_of(output, -1));
    let pairs = request.cos.shape().last().copied().unwrap_or(1);
    lines::verify(output, axis, (16, budget), |index| {
        let head: Vec<_> =
            lines::line(&input, index, axis, output.shape()[axis]).into_iter().map(Estimate::exact).collect();
        let [cos, sin] = [request.cos, request.sin].map(|table| lines::line(&table, index, axis, pairs));
        let mut turned = head.clone();
        for pair in 0..pairs {
            let (i, j) = if request.interleaved { (2 * pair, 2 * pair + 1) } else { (pair, pairs + pair) };
            turned[i] = head[i].times(cos[pair]).add(head[j].times(-sin[pair]));
            turned[j] = head[j].times(cos[pair]).add(head[i].times(sin[pair]));
        }
        turned
    })
}
