//! The description of a rotary embedding, and the rules that it must meet.

use crate::error::{Result, invalid};
use crate::input::{self, floats};
use crate::raw_tensor::RawTensor;
use crate::{Input, Tensor};

/// A rotary embedding, not yet checked.
#[derive(Clone, Copy, Debug)]
pub struct Rotary<'a> {
    /// The last axis is a head.
    pub input: Input<'a>,
    /// The cosines: the last axis has one for each rotated pair, and the others are broadcast.
    pub cos: Tensor<'a>,
    /// The sines, of the same shape.
    pub sin: Tensor<'a>,
    /// Whether a pair is two neighbours, instead of one value from each half of the rotated part.
    pub interleaved: bool,
}

impl Rotary<'_> {
    /// Checks it, and returns the output, the input, and the cosines and sines of each head.
    pub fn check(&self, output: &Tensor<'_>) -> Result<[RawTensor; 4]> {
        let [output, input] = input::alike(output, &self.input)?;
        let (last, cos, sin) = (input.find_axis(-1)?, floats("cos", &self.cos)?, floats("sin", &self.sin)?);
        sin.check_shape("sin", cos.shape(), "which is that of cos")?;
        if cos.cols() > input.cols() / 2 {
            let expected = format_args!("at most {} angles for a head of {}", input.cols() / 2, input.cols());
            return Err(invalid("cos", expected, cos.cols()));
        }
        let mut shape = input.sizes;
        shape[last] = cos.cols();
        Ok([output, input, cos.broadcast("cos", &shape[..=last])?, sin.broadcast("sin", &shape[..=last])?])
    }
}
