//! The operators that pass over the rows of tensors.

use pyo3::prelude::*;
use zendnnl::{BatchNorm, Compare, Comparison, Elementwise, Norm, Rotary, Softmax};
use zendnnl_settings::call::Report;

use crate::array::Needs;
use crate::call::{Call, Object};
use crate::error::Result;
use crate::functions::Function;

/// Without a function, it copies.
#[pyfunction]
pub fn elementwise<'py>(x: &Object<'py>, function: Option<Object<'py>>, out: &Object<'py>) -> Result<()> {
    let mut call = Call::new(x.py())?;
    let out = call.output("out", out, Needs::Nothing)?;
    let x = call.input_or_output("x", x, &out)?;
    let function =
        function.map(|function| Function::parse(&function)?.try_map(|y| call.input_or_output("y", y, &out)));
    let op = match function.transpose()? {
        None => Elementwise::copy(x),
        Some(Function::Unary(function)) => Elementwise::unary(function, x),
        Some(Function::Binary(function, y)) => Elementwise::binary(function, x, y),
        Some(Function::Where(condition, y)) => Elementwise::select(condition, x, y),
    };
    let out = out.tensor_mut()?;
    call.compute("elementwise", |context| op.run(context, out))
}

#[pyfunction]
pub fn softmax<'py>(x: &Object<'py>, axis: isize, is_log: bool, out: &Object<'py>) -> Result<()> {
    let mut call = Call::new(x.py())?;
    let out = call.output("out", out, Needs::Nothing)?;
    let (op, out) = (Softmax::new(call.input_or_output("x", x, &out)?).axis(axis), out.tensor_mut()?);
    call.compute("softmax", |context| if is_log { op.log() } else { op }.run(context, out))
}

#[pyfunction]
pub fn norm<'py>(
    x: &Object<'py>,
    is_rms: bool,
    weight: Option<Object<'py>>,
    bias: Option<Object<'py>>,
    eps: f32,
    residual: Option<Object<'py>>,
    out: &Object<'py>,
) -> Result<()> {
    let mut call = Call::new(x.py())?;
    let out = call.output("out", out, Needs::Nothing)?;
    let residual = residual
        .map(|residual| call.written("residual", &residual, Needs::Nothing, true)?.tensor_mut())
        .transpose()?;
    let x = call.input_or_output("x", x, &out)?;
    let op = if is_rms { Norm::rms(x) } else { Norm::layer(x) }.epsilon(eps);
    let op = call.optional_tensor("weight", &weight)?.into_iter().fold(op, Norm::scale);
    let (op, out) =
        (call.optional_tensor("bias", &bias)?.into_iter().fold(op, Norm::shift), out.tensor_mut()?);
    call.compute("norm", |context| match residual {
        Some(residual) => op.run_with_residual(context, residual, out),
        None => op.run(context, out),
    })
}

#[pyfunction]
pub fn batch_norm<'py>(
    x: &Object<'py>,
    axis: isize,
    mean: &Object<'py>,
    variance: &Object<'py>,
    weight: Option<Object<'py>>,
    bias: Option<Object<'py>>,
    eps: f32,
    out: &Object<'py>,
) -> Result<()> {
    let mut call = Call::new(x.py())?;
    let out = call.output("out", out, Needs::Nothing)?;
    let x = call.input_or_output("x", x, &out)?;
    let op =
        BatchNorm::new(x, axis, call.tensor("mean", mean)?, call.tensor("variance", variance)?).epsilon(eps);
    let op = call.optional_tensor("weight", &weight)?.into_iter().fold(op, BatchNorm::scale);
    let (op, out) =
        (call.optional_tensor("bias", &bias)?.into_iter().fold(op, BatchNorm::shift), out.tensor_mut()?);
    call.compute("batch_norm", |context| op.run(context, out))
}

#[pyfunction]
pub fn rotary<'py>(
    x: &Object<'py>,
    cos: &Object<'py>,
    sin: &Object<'py>,
    is_interleaved: bool,
    out: &Object<'py>,
) -> Result<()> {
    let mut call = Call::new(x.py())?;
    let out = call.output("out", out, Needs::Nothing)?;
    let op =
        Rotary::new(call.input_or_output("x", x, &out)?, call.tensor("cos", cos)?, call.tensor("sin", sin)?);
    let out = out.tensor_mut()?;
    call.compute("rotary", |context| if is_interleaved { op.interleaved() } else { op }.run(context, out))
}

/// The fields of a `zendnnl.Comparison`.
#[pyfunction]
pub fn compare<'py>(expected: &Object<'py>, actual: &Object<'py>, tolerance: f32) -> Result<[f64; 5]> {
    let mut call = Call::new(expected.py())?;
    let op =
        Compare::new(call.tensor("expected", expected)?, call.tensor("actual", actual)?).tolerance(tolerance);
    let Comparison { match_percent, max_deviation, mean_deviation, min_deviation, relative_error, .. } =
        call.run("compare", |context| Ok((op.run(context)?, Report::default())))?;
    Ok([match_percent, max_deviation, mean_deviation, min_deviation, relative_error])
}
