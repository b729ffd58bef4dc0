//! Operands that may be the output itself.

use crate::data_type;
use crate::error::Result;
use crate::raw_tensor::RawTensor;
use crate::{DataType, Tensor};

/// In the place of an [`Input`], stands for what the output holds before the call.
#[derive(Clone, Copy, Debug)]
pub struct InPlace;

/// What an operator reads. It is made, by `into`, from a [`Tensor`], a slice or [`InPlace`].
#[derive(Clone, Copy, Debug)]
pub struct Input<'a>(Option<Tensor<'a>>);

impl From<InPlace> for Input<'_> {
    fn from(_: InPlace) -> Self {
        Self(None)
    }
}

impl<'a, T: Into<Tensor<'a>>> From<T> for Input<'a> {
    fn from(tensor: T) -> Self {
        Self(Some(tensor.into()))
    }
}

/// The tensor that `input` stands for.
pub fn resolve<'a>(input: &Input<'a>, output: &Tensor<'a>) -> Tensor<'a> {
    input.0.unwrap_or(*output)
}

/// For a plan: its own tensor, unless it is [`InPlace`].
pub fn tensor<'i, 'a>(input: &'i mut Input<'a>) -> Option<&'i mut Tensor<'a>> {
    input.0.as_mut()
}

/// Checks that a tensor is of floats.
pub(crate) fn floats(argument: &str, tensor: &Tensor<'_>) -> Result<RawTensor> {
    of_types(argument, tensor, data_type::FLOATS)
}

pub(crate) fn of_types(argument: &str, tensor: &Tensor<'_>, types: &[DataType]) -> Result<RawTensor> {
    data_type::check(argument, tensor.data_type(), types).map(|()| tensor.into())
}

/// Checks an output and an input of floats that have one shape, and returns them in that order.
pub(crate) fn alike(output: &Tensor<'_>, input: &Input<'_>) -> Result<[RawTensor; 2]> {
    let (input, output) = (floats("input", &resolve(input, output))?, floats("output", output)?);
    output.check_shape("output", input.shape(), "which is the input's")?;
    Ok([output, input])
}

/// Checks a float vector of `count` values. Any other axes must have length 1.
pub(crate) fn one_for_each(
    argument: &str,
    tensor: &Tensor<'_>,
    count: usize,
    thing: &str,
) -> Result<RawTensor> {
    let raw = floats(argument, tensor)?;
    if raw.len() != count || raw.cols() != count {
        raw.check_shape(argument, &[count], format_args!("for one value for each {thing}"))?;
    }
    raw.broadcast(argument, &[1, count])
}
