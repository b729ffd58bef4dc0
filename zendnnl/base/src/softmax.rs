//! The description of a softmax, and the rules that it must meet.

use crate::error::Result;
use crate::raw_tensor::RawTensor;
use crate::{Accuracy, Input, Tensor, input};

/// A softmax, not yet checked.
#[derive(Clone, Copy, Debug)]
pub struct Softmax<'a> {
    /// The scores.
    pub input: Input<'a>,
    /// The axis along which the results add up to one. A negative one counts from the end.
    pub axis: isize,
    /// Whether the result is the logarithm.
    pub log: bool,
    /// Whether the scores are negated first.
    pub min: bool,
    /// How closely the exponentials are computed.
    pub accuracy: Accuracy,
}

impl Softmax<'_> {
    /// Checks it, and returns the output and the input with its axis last.
    pub fn check(&self, output: &Tensor<'_>) -> Result<[RawTensor; 2]> {
        let tensors = input::alike(output, &self.input)?;
        let axis = tensors[0].find_axis(self.axis)?;
        Ok(tensors.map(|tensor| tensor.with_last(axis)))
    }
}
