//! Batch norm for inference: an element-wise map with a few terms for each channel.

use zendnnl_base::DataType::F32;
use zendnnl_base::norm::BatchNorm;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::{Result, TensorMut};
use zendnnl_runtime::AlignedBuffer;

use crate::elementwise::{self, Formula};
use crate::{Machine, Ran, elements};

/// Half the gap between the two largest `f32` values. Adding less than this cannot make a finite value overflow.
const MAX_SAFE_ADDEND: f64 = (1u128 << 103) as f64;

/// The rows of the buffer of terms. `Factor` is `InverseDeviation` times `Scale`.
#[derive(Clone, Copy)]
enum Term {
    Mean,
    InverseDeviation,
    Scale,
    Factor,
    Shift,
}

const TERMS: usize = Term::Shift as usize + 1;

/// Checks and computes a norm with given statistics.
pub fn run(machine: &Machine, request: &BatchNorm<'_>, output: &mut TensorMut<'_>) -> Result<Ran> {
    use Term::*;
    let ([output, input], given) = request.check(&output.as_tensor())?;
    let given = given.map(|row| row.map(|row| row.matrix(&[])));
    let channels = if output.is_empty() { 0 } else { output.cols() };
    let terms = AlignedBuffer::new(F32.bytes_for(TERMS * channels), "the terms of a batch norm")?;
    let start = terms.start().cast::<f32>();

    let mut needs_f64 = false;
    for channel in 0..channels {
        let [mean, variance, scale, shift] =
            [(0, 0.0), (1, 1.0), (2, 1.0), (3, 0.0)].map(|(which, absent)| {
                // SAFETY: the request borrows these tensors, and `check` found a value for each channel in them.
                given[which].as_ref().map_or(absent, |row| unsafe { elements::read(row, 0, channel) })
            });
        let deviation = (variance + f64::from(request.affine.epsilon)).sqrt();
        let factor = scale / deviation;
        needs_f64 |= mean.abs().max(shift.abs()) >= MAX_SAFE_ADDEND
            || factor.is_normal() && !(factor as f32).is_normal();
        for (term, value) in [mean, deviation.recip(), scale, factor, shift].into_iter().enumerate() {
            // SAFETY: the buffer holds `TERMS` rows of `channels` floats.
            unsafe { start.add(term * channels + channel).write(value as f32) };
        }
    }

    let row = |term: Term| {
        RawTensor::dense(start.wrapping_add(term as usize * channels).cast(), F32, &[output.cols()])
            .broadcast("", output.shape())
    };
    // SAFETY: `check` gave the views one shape, the output is borrowed exclusively, and the terms are written.
    let ran = unsafe {
        if needs_f64 {
            let tensors = [output, input, row(Mean)?, row(InverseDeviation)?, row(Scale)?, row(Shift)?];
            elementwise::compute(machine, Formula::NormalizedInF64, tensors)
        } else {
            let tensors = [output, input, row(Mean)?, row(Factor)?, row(Shift)?];
            elementwise::compute(machine, Formula::Normalized, tensors)
        }
    };
    Ok(Ran { name: "batch_norm", ..ran? })
}
