//! Softmax.

use zendnnl_base::softmax::Softmax;
use zendnnl_base::{Accuracy, Tensor, input};

use crate::Estimate;
use crate::eltwise::NATIVE_ERROR;
use crate::estimate::{ROUNDING, TINY};
use crate::lines::{self, Verdict};

/// With a larger error than this in a score, its probability has no useful bound.
const LOST: f64 = 100.0;

/// The softmax of some scores, with the relative error of computing it.
pub(crate) struct Shares {
    /// Each score less the greatest.
    pub gaps: Vec<f64>,
    /// The sum of their exponentials, and its relative error.
    pub total: Estimate,
    /// Each probability, and its relative error.
    pub shares: Vec<Estimate>,
}

impl Shares {
    pub fn of(scores: &[Estimate], accuracy: Accuracy) -> Self {
        let greatest = scores.iter().map(|score| score.value).fold(f64::NEG_INFINITY, f64::max);
        let gaps: Vec<_> = scores.iter().map(|score| score.value - greatest).collect();
        let weight = |(&gap, score): (&f64, &Estimate)| {
            let own = if accuracy == Accuracy::Native { NATIVE_ERROR } else { (3.0 - gap) * 2.0 * ROUNDING };
            Estimate {
                value: gap.exp(),
                error: if gap.exp() == 0.0 { 0.0 } else { own + score.error.min(LOST).exp_m1() },
            }
        };
        let weights: Vec<_> = gaps.iter().zip(scores).map(weight).collect();
        let value: f64 = weights.iter().map(|weight| weight.value).sum();
        let carried: f64 = weights.iter().map(|weight| weight.value * weight.error).sum();
        let total =
            Estimate { value, error: (carried + Estimate::of_sum(value, value, scores.len()).error) / value };
        let share =
            |weight: Estimate| Estimate { value: weight.value / value, error: weight.error + total.error };
        Self { gaps, total, shares: weights.into_iter().map(share).collect() }
    }
}

/// Checks `output`, within a budget of operations.
pub fn verify(request: &Softmax<'_>, old_output: &Tensor<'_>, output: &Tensor<'_>, budget: usize) -> Verdict {
    let (input, axis) = (input::resolve(&request.input, old_output), lines::axis_of(output, request.axis));
    lines::verify(output, axis, (16, budget), |index| {
        let scores = lines::line(&input, index, axis, output.shape()[axis]).into_iter();
        let scores: Vec<_> = scores.map(|x| Estimate::exact(if request.min { -x } else { x })).collect();
        let Shares { gaps, total, shares } = Shares::of(&scores, request.accuracy);
        if !request.log {
            let absolute = |share: Estimate| Estimate { error: share.value * share.error + TINY, ..share };
            return shares.into_iter().map(absolute).collect();
        }
        let own = if request.accuracy == Accuracy::Native { NATIVE_ERROR } else { 2.0 * ROUNDING };
        let logarithm = Estimate { value: -total.value.ln(), error: total.error + own * total.value.ln() };
        gaps.into_iter().map(|gap| Estimate::exact(gap).rounded().add(logarithm)).collect()
    })
}
