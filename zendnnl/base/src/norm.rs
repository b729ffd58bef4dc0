//! The descriptions of the norms, and the rules that they must meet.

use crate::error::{Result, invalid};
use crate::input::{self, floats, one_for_each};
use crate::raw_tensor::RawTensor;
use crate::{Input, Tensor};

/// What every norm has beside its statistics.
#[derive(Clone, Copy, Debug)]
pub struct Affine<'a> {
    /// γ.
    pub scale: Option<Tensor<'a>>,
    /// β.
    pub shift: Option<Tensor<'a>>,
    /// What is added to the variance.
    pub epsilon: f32,
}

impl Default for Affine<'_> {
    fn default() -> Self {
        Self { scale: None, shift: None, epsilon: 1e-5 }
    }
}

impl Affine<'_> {
    /// Checks it, and returns γ and β as matrices of one row.
    fn check(&self, count: usize, thing: &str) -> Result<[Option<RawTensor>; 2]> {
        if !(self.epsilon > 0.0 && self.epsilon.is_finite()) {
            return Err(invalid("epsilon", "a finite number above zero", self.epsilon));
        }
        let check = |name, tensor: Option<Tensor<'_>>| {
            tensor.map(|tensor| one_for_each(name, &tensor, count, thing)).transpose()
        };
        Ok([check("scale", self.scale)?, check("shift", self.shift)?])
    }
}

/// A norm along the last axis, not yet checked.
#[derive(Clone, Copy, Debug)]
pub struct Norm<'a> {
    /// The rows.
    pub input: Input<'a>,
    /// Whether the mean is taken out: a layer norm, and not an RMS norm.
    pub centres: bool,
    /// γ, β and ε.
    pub affine: Affine<'a>,
}

impl Norm<'_> {
    /// Checks it, and returns the output and the input, and then γ and β as matrices of one row.
    pub fn check(
        &self,
        residual: Option<&Tensor<'_>>,
        output: &Tensor<'_>,
    ) -> Result<([RawTensor; 2], [Option<RawTensor>; 2])> {
        let tensors = input::alike(output, &self.input)?;
        tensors[1].find_axis(-1)?;
        if let Some(residual) = residual {
            floats("residual", residual)?.check_shape("residual", output.shape(), "which is the input's")?;
        }
        Ok((tensors, self.affine.check(tensors[0].cols(), "element of a row")?))
    }
}

/// A norm with given statistics for each channel, not yet checked.
#[derive(Clone, Copy, Debug)]
pub struct BatchNorm<'a> {
    /// The values.
    pub input: Input<'a>,
    /// The channel axis. A negative one counts from the end.
    pub axis: isize,
    /// The mean of each channel.
    pub mean: Tensor<'a>,
    /// The variance of each channel.
    pub variance: Tensor<'a>,
    /// γ, β and ε.
    pub affine: Affine<'a>,
}

impl BatchNorm<'_> {
    /// Checks it, and returns the output and the input with the channels last, and then the mean, the
    /// variance, γ and β as matrices of one row.
    pub fn check(&self, output: &Tensor<'_>) -> Result<([RawTensor; 2], [Option<RawTensor>; 4])> {
        let tensors = input::alike(output, &self.input)?;
        let axis = tensors[0].find_axis(self.axis)?;
        let channels = output.shape()[axis];
        let mean = one_for_each("mean", &self.mean, channels, "channel")?;
        let variance = one_for_each("variance", &self.variance, channels, "channel")?;
        let [scale, shift] = self.affine.check(channels, "channel")?;
        Ok((tensors.map(|tensor| tensor.with_last(axis)), [Some(mean), Some(variance), scale, shift]))
    }
}
