//! The operators that pass over rows of tensors: element-wise functions, softmax, norms and compare.

use zendnnl::{Algorithm, BatchNorm, Compare, Elementwise, Norm, Softmax};

use crate::args;
use crate::call::{self, Report};
use crate::context::zendnnl_call;
use crate::post_op::zendnnl_algorithm;
use crate::status::zendnnl_status;
use crate::tensor::{accuracy, zendnnl_accuracy, zendnnl_tensor};
use crate::view::View;

/// A function of the elements in the same place of some operands, which are broadcast by NumPy's rule. Each is f32,
/// bf16, f16, s8 or u8, and may be the output.
#[repr(C)]
pub struct zendnnl_elementwise_desc {
    /// Of this struct.
    pub size: usize,
    /// What is computed. Zero copies x.
    pub algorithm: zendnnl_algorithm,
    /// With oneDNN's meaning for that function.
    pub alpha: f32,
    /// Likewise.
    pub beta: f32,
    /// How closely it is computed.
    pub accuracy: zendnnl_accuracy,
    /// The first operand.
    pub x: zendnnl_tensor,
    /// The second of a binary function.
    pub y: zendnnl_tensor,
    /// For a select, which takes x where this is not zero and y elsewhere.
    pub condition: zendnnl_tensor,
    /// The results.
    pub output: zendnnl_tensor,
}

/// exp(x) / sum(exp(x)) along one axis of floats.
#[repr(C)]
pub struct zendnnl_softmax_desc {
    /// Of this struct.
    pub size: usize,
    /// The scores.
    pub input: zendnnl_tensor,
    /// Of the same shape. It may be the input.
    pub output: zendnnl_tensor,
    /// Zero is the first. A negative one counts from the end, so -1 is the usual one.
    pub axis: i32,
    /// Whether the result is the logarithm.
    pub is_log: bool,
    /// Whether the scores are negated first.
    pub is_softmin: bool,
    /// How closely the exponentials are computed.
    pub accuracy: zendnnl_accuracy,
}

/// scale * (x - mean) / sqrt(variance + epsilon) + shift, along the last axis of floats.
#[repr(C)]
pub struct zendnnl_norm_desc {
    /// Of this struct.
    pub size: usize,
    /// The rows.
    pub input: zendnnl_tensor,
    /// Of the same shape. It may be the input.
    pub output: zendnnl_tensor,
    /// Whether it is an RMS norm, which takes the mean as zero.
    pub is_rms: bool,
    /// Above zero.
    pub epsilon: f32,
    /// Absent, or a value for each element of a row.
    pub scale: zendnnl_tensor,
    /// Likewise.
    pub shift: zendnnl_tensor,
    /// If present, the input is added to it, and the norm is of that sum as it is stored.
    pub residual: zendnnl_tensor,
}

/// The same formula, with given statistics for each channel.
#[repr(C)]
pub struct zendnnl_batch_norm_desc {
    /// Of this struct.
    pub size: usize,
    /// The values.
    pub input: zendnnl_tensor,
    /// Of the same shape. It may be the input.
    pub output: zendnnl_tensor,
    /// That of the channels. A negative one counts from the end.
    pub axis: i32,
    /// Above zero.
    pub epsilon: f32,
    /// A value for each channel.
    pub mean: zendnnl_tensor,
    /// Likewise.
    pub variance: zendnnl_tensor,
    /// Likewise, or absent.
    pub scale: zendnnl_tensor,
    /// Likewise, or absent.
    pub shift: zendnnl_tensor,
}

/// Two tensors of floats with one shape. NaN or an infinity in either is an error.
#[repr(C)]
pub struct zendnnl_compare_desc {
    /// Of this struct.
    pub size: usize,
    /// The right values.
    pub expected: zendnnl_tensor,
    /// The ones under test.
    pub actual: zendnnl_tensor,
    /// The greatest deviation that is a match.
    pub tolerance: f32,
    /// Absent, or a place for each deviation.
    pub deviations: zendnnl_tensor,
}

/// How far two tensors are apart. The deviation of an element is |expected - actual|.
#[repr(C)]
pub struct zendnnl_comparison {
    /// The share of the deviations that are within the tolerance, from 0 to 100.
    pub match_percent: f64,
    /// The greatest deviation.
    pub max_deviation: f64,
    /// The mean one.
    pub mean_deviation: f64,
    /// The least one.
    pub min_deviation: f64,
    /// The mean of deviation / |expected|, in which an element with |expected| up to 1e-8 counts as zero.
    pub relative_error: f64,
    /// Zeros, as room for later releases.
    pub reserved: [f64; 3],
}

/// Computes an element-wise function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_elementwise(
    call: *const zendnnl_call,
    desc: *const zendnnl_elementwise_desc,
) -> zendnnl_status {
    call::run("zendnnl_elementwise", call, |context| {
        let desc = &*args::desc(desc)?;
        let output = desc.output.view("output")?;
        let (x, y) = (output.input("x", &desc.x)?, || output.input("y", &desc.y));
        let algorithm = (desc.algorithm != 0).then(|| Algorithm::from_id(desc.algorithm)).transpose()?;
        let operation =
            match algorithm.map(|algorithm| (algorithm.eltwise(desc.alpha, desc.beta), algorithm.binary())) {
                None => Elementwise::copy(x),
                Some((Some(function), _)) => Elementwise::unary(function, x),
                Some((_, Some(function))) => Elementwise::binary(function, x, y()?),
                Some(_) => Elementwise::select(output.input("condition", &desc.condition)?, x, y()?),
            };
        operation.accuracy(accuracy(desc.accuracy)?).run(context, output.as_tensor_mut()?)
    })
}

/// Computes a softmax.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_softmax(
    call: *const zendnnl_call,
    desc: *const zendnnl_softmax_desc,
) -> zendnnl_status {
    call::run("zendnnl_softmax", call, |context| {
        let desc = &*args::desc(desc)?;
        let output = desc.output.view("output")?;
        let softmax = Softmax::new(output.input("input", &desc.input)?)
            .axis(desc.axis as isize)
            .accuracy(accuracy(desc.accuracy)?);
        let softmax = if desc.is_log { softmax.log() } else { softmax };
        if desc.is_softmin { softmax.softmin() } else { softmax }.run(context, output.as_tensor_mut()?)
    })
}

/// Computes a layer or RMS norm.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_norm(
    call: *const zendnnl_call,
    desc: *const zendnnl_norm_desc,
) -> zendnnl_status {
    call::run("zendnnl_norm", call, |context| {
        let desc = &*args::desc(desc)?;
        let output = desc.output.view("output")?;
        let input = output.input("input", &desc.input)?;
        let norm = if desc.is_rms { Norm::rms(input) } else { Norm::layer(input) }.epsilon(desc.epsilon);
        let norm = output.optional_tensor("scale", &desc.scale)?.into_iter().fold(norm, Norm::scale);
        let norm = output.optional_tensor("shift", &desc.shift)?.into_iter().fold(norm, Norm::shift);
        if !desc.residual.is_present() {
            return norm.run(context, output.as_tensor_mut()?);
        }
        let residual = output.apart(desc.residual.view("residual")?)?;
        residual.tensor("input", &desc.input)?;
        norm.run_with_residual(context, residual.as_tensor_mut()?, output.as_tensor_mut()?)
    })
}

/// Computes a batch norm.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_batch_norm(
    call: *const zendnnl_call,
    desc: *const zendnnl_batch_norm_desc,
) -> zendnnl_status {
    call::run("zendnnl_batch_norm", call, |context| {
        let desc = &*args::desc(desc)?;
        let output = desc.output.view("output")?;
        let (mean, variance) =
            (output.tensor("mean", &desc.mean)?, output.tensor("variance", &desc.variance)?);
        let norm = BatchNorm::new(output.input("input", &desc.input)?, desc.axis as isize, mean, variance)
            .epsilon(desc.epsilon);
        let norm = output.optional_tensor("scale", &desc.scale)?.into_iter().fold(norm, BatchNorm::scale);
        let norm = output.optional_tensor("shift", &desc.shift)?.into_iter().fold(norm, BatchNorm::shift);
        norm.run(context, output.as_tensor_mut()?)
    })
}

/// Compares two tensors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_compare(
    call: *const zendnnl_call,
    desc: *const zendnnl_compare_desc,
    comparison: *mut zendnnl_comparison,
) -> zendnnl_status {
    call::run("zendnnl_compare", call, |context| {
        let desc = &*args::desc(desc)?;
        let deviations =
            desc.deviations.is_present().then(|| desc.deviations.view("deviations")).transpose()?;
        let output = deviations.unwrap_or(View::NOWHERE);
        let compare =
            Compare::new(output.tensor("expected", &desc.expected)?, output.tensor("actual", &desc.actual)?)
                .tolerance(desc.tolerance);
        args::give(comparison, || {
            let zendnnl::Comparison {
                match_percent,
                max_deviation,
                mean_deviation,
                min_deviation,
                relative_error,
                ..
            } = match deviations {
                Some(deviations) => compare.run_with_deviations(context, deviations.as_tensor_mut()?)?,
                None => compare.run(context)?,
            };
            Ok(zendnnl_comparison {
                match_percent,
                max_deviation,
                mean_deviation,
                min_deviation,
                relative_error,
                reserved: [0.0; 3],
            })
        })?;
        Ok(Report::default())
    })
}
