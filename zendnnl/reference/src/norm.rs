//! Layer, RMS and batch norms.

use zendnnl_base::norm::{Affine, BatchNorm, Norm};
use zendnnl_base::{Tensor, input};

use crate::Estimate;
use crate::lines::{self, Verdict, at};

/// Checks `output`, within a budget of operations. With a residual, the input is the sum as it was stored.
pub fn verify(request: &Norm<'_>, old_output: &Tensor<'_>, output: &Tensor<'_>, budget: usize) -> Verdict {
    let (input, axis) = (input::resolve(&request.input, old_output), lines::axis_of(output, -1));
    lines::verify(output, axis, (16, budget), |index| {
        let row = lines::line(&input, index, axis, output.shape()[axis]);
        let mean_of =
            |term: &dyn Fn(f64) -> f64| row.iter().map(|&x| term(x)).sum::<f64>() / row.len() as f64;
        let mean = if request.centres { mean_of(&|x| x) } else { 0.0 };
        let deviation = (mean_of(&|x| (x - mean).powi(2)) + f64::from(request.affine.epsilon)).sqrt();
        let element = |(i, x): (usize, &f64)| {
            // The error of the mean is in proportion to the deviation, and not to the mean itself.
            let normal = (x - mean) / deviation;
            let size = normal.abs() + f64::from(u8::from(request.centres));
            scaled_and_shifted(Estimate::of_sum(normal, size, row.len()), &request.affine, i)
        };
        row.iter().enumerate().map(element).collect()
    })
}

/// Checks the output of a norm with given statistics, within a budget of operations.
pub fn verify_batch(
    request: &BatchNorm<'_>,
    old_output: &Tensor<'_>,
    output: &Tensor<'_>,
    budget: usize,
) -> Verdict {
    let (input, axis) = (input::resolve(&request.input, old_output), lines::axis_of(output, request.axis));
    lines::verify(output, axis, (16, budget), |index| {
        let element = |(channel, x): (usize, f64)| {
            let deviation = (at(&request.variance, &[channel]) + f64::from(request.affine.epsilon)).sqrt();
            let normal = Estimate::exact(x).plus(-at(&request.mean, &[channel])).times(deviation.recip());
            scaled_and_shifted(normal, &request.affine, channel)
        };
        lines::line(&input, index, axis, output.shape()[axis]).into_iter().enumerate().map(element).collect()
    })
}

fn scaled_and_shifted(normal: Estimate, affine: &Affine<'_>, index: usize) -> Estimate {
    let term = |tensor: Option<Tensor<'_>>, absent| tensor.map_or(absent, |tensor| at(&tensor, &[index]));
    normal.times(term(affine.scale, 1.0)).plus(term(affine.shift, 0.0))
}
