//! The stages of a mixture of experts that are not matmuls.

use zendnnl_base::{Accuracy, Eltwise, GatedActivation, Matrix};

use crate::output::{Mismatch, element, verify_each};
use crate::{Estimate, eltwise};

/// Checks that `output` is the gated activation of `input`, which is twice as wide.
pub fn verify_gate(
    activation: GatedActivation,
    input: &Matrix<'_>,
    output: &Matrix<'_>,
) -> Result<(), Mismatch> {
    verify_each(output, |(item, row, col)| {
        let at = |col| element(input, (item, row, col));
        let gated = |function, gate| eltwise::estimate(function, Accuracy::Precise, Estimate::exact(gate));
        match activation {
            GatedActivation::Silu => {
                gated(Eltwise::Swish { alpha: 1.0 }, at(col)).times(at(output.cols() + col))
            }
            GatedActivation::Gelu => gated(Eltwise::GeluErf, at(col)).times(at(output.cols() + col)),
            GatedActivation::SwigluOai => {
                let (gate, up) =
                    (at(2 * col).clamp(f64::NEG_INFINITY, 7.0), at(2 * col + 1).clamp(-7.0, 7.0));
                gated(Eltwise::Swish { alpha: 1.702 }, gate).times(1.0 + up).rounded()
            }
            _ => unreachable!("{activation:?} has no reference"),
        }
    })
}

/// Checks that each row of `output` is its weighted sum of rows of `results`. A route is an expert, a
/// row and a weight, and each row of the output has as many.
pub fn verify_mixture(
    results: &[Matrix<'_>],
    routes: &[(usize, usize, f32)],
    output: &Matrix<'_>,
) -> Result<(), Mismatch> {
    verify_each(output, |(_, token, col)| {
        let per_token = routes.len() / output.rows();
        routes[token * per_token..][..per_token].iter().fold(
            Estimate::exact(0.0),
            |sum, &(expert, row, weight)| {
                sum.add(Estimate::exact(element(&results[expert], (0, row, col))).times(weight.into()))
            },
        )
    })
}
