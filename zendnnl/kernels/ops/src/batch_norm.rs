//! Batch norm for inference: an element-wise map with a few terms for each channel.

use zendnnl_base::DataType::F32;
use zendnnl_base::norm::BatchNorm;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::{Result, TensorMut};
use zendnnl_util::scratch::ScratchLayout;
use zendnnl_util::{KernelInfo, Machine, Span};

use crate::elementwise::{self, Formula};

/// Half the gap between the two largest f32 values. Adding less than this cannot make a finite value overflow.
const MAX_SAFE_ADDEND: f64 = (1u128 << 103) as f64;

/// Checks and computes a norm with given statistics.
pub fn run(machine: &Machine, request: &BatchNorm<'_>, output: &mut TensorMut<'_>) -> Result<KernelInfo> {
    let ([output, input], given) = request.check(&output.as_tensor())?;
    let given = given.map(|row| row.map(|row| row.matrix(&[])));
    let (channels, mut layout) =
        (if output.is_empty() { 0 } else { output.cols() }, ScratchLayout::default());
    let regions = [(); 5].map(|()| layout.reserve::<f32>(channels));
    let memory = layout.allocate("the terms of a batch norm")?;
    let terms = regions.map(|region| memory.get(region));

    let mut needs_f64 = false;
    for channel in 0..channels {
        let [mean, variance, scale, shift] =
            [(0, 0.0), (1, 1.0), (2, 1.0), (3, 0.0)].map(|(which, absent)| {
                // SAFETY: the request borrows these tensors, and `check` found a value for each channel in them.
                given[which].as_ref().map_or(absent, |row| unsafe { row.read(0, channel) })
            });
        let deviation = (variance + f64::from(request.affine.epsilon)).sqrt();
        let factor = scale / deviation;
        needs_f64 |= mean.abs().max(shift.abs()) >= MAX_SAFE_ADDEND
            || factor.is_normal() && !(factor as f32).is_normal();
        for (term, value) in terms.into_iter().zip([mean, deviation.recip(), scale, factor, shift]) {
            // SAFETY: each region has a value for each channel.
            unsafe { term.write(channel, value as f32) };
        }
    }

    let [mean, inverse_deviation, scale, factor, shift] = terms;
    let row = |term: Span<f32>| {
        RawTensor::dense(term.at(0, channels).cast(), F32, &[output.cols()]).broadcast("", output.shape())
    };
    // SAFETY: `check` gave the views one shape, the output is borrowed exclusively, and the terms are written.
    let info = unsafe {
        if needs_f64 {
            let tensors = [output, input, row(mean)?, row(inverse_deviation)?, row(scale)?, row(shift)?];
            elementwise::compute(machine, Formula::NormalizedInF64, tensors)
        } else {
            elementwise::compute(
                machine,
                Formula::Normalized,
                [output, input, row(mean)?, row(factor)?, row(shift)?],
            )
        }
    };
    Ok(KernelInfo { name: "batch_norm", ..info? })
}
