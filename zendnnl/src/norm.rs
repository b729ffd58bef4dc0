//! Layer, RMS and batch norms.

use zendnnl_base::norm::{self, Affine};

use crate::ops::Op;
use crate::{Context, Execution, Input, Result, Tensor, TensorMut};

/// A norm of each row, along the last axis. Each tensor is f32, bf16 or f16, whatever the others are.
///
/// ```
/// use zendnnl::{Context, Norm};
///
/// let mut output = [0.0f32; 2];
/// Norm::layer(&[96.0f32, 104.0]).scale(&[2.0f32, 3.0]).epsilon(1e-12).run(&Context::new()?, &mut output)?;
/// assert_eq!(output, [-2.0, 3.0]);
/// # Ok::<(), zendnnl::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct Norm<'a>(norm::Norm<'a>);

impl<'a> Norm<'a> {
    /// `γ·(x - mean)/√(variance + ε) + β`, with the variance of the population.
    pub fn layer(input: impl Into<Input<'a>>) -> Self {
        Self(norm::Norm { input: input.into(), centres: true, affine: Affine::default() })
    }

    /// `γ·x/√(mean(x²) + ε) + β`.
    pub fn rms(input: impl Into<Input<'a>>) -> Self {
        Self(norm::Norm { input: input.into(), centres: false, affine: Affine::default() })
    }

    /// γ, with one value for each element of a row. The default is 1.
    pub fn scale(mut self, scale: impl Into<Tensor<'a>>) -> Self {
        self.0.affine.scale = Some(scale.into());
        self
    }

    /// β, with one value for each element of a row. The default is 0.
    pub fn shift(mut self, shift: impl Into<Tensor<'a>>) -> Self {
        self.0.affine.shift = Some(shift.into());
        self
    }

    /// ε, which is above zero. The default is 1e-5.
    pub fn epsilon(mut self, epsilon: f32) -> Self {
        self.0.affine.epsilon = epsilon;
        self
    }

    /// Fills `output`, which has the input's shape.
    pub fn run<'b>(&self, context: &Context, output: impl Into<TensorMut<'b>>) -> Result<Execution> {
        Op::NORM.require()?;
        let mut output = output.into();
        let info = zendnnl_ops::norm::run(context.own("a norm")?, &self.0, None, &mut output)?;
        Ok(context.recorded(info, |tape| tape.norm(&self.0, None, &output)))
    }

    /// Adds the input to `residual`, and fills `output` with the norm of that sum as it is stored.
    pub fn run_with_residual<'b, 'c>(
        &self,
        context: &Context,
        residual: impl Into<TensorMut<'b>>,
        output: impl Into<TensorMut<'c>>,
    ) -> Result<Execution> {
        Op::NORM.require()?;
        let (mut residual, mut output) = (residual.into(), output.into());
        let info = zendnnl_ops::norm::run(context.own("a norm")?, &self.0, Some(&mut residual), &mut output)?;
        Ok(context.recorded(info, |tape| tape.norm(&self.0, Some(&residual), &output)))
    }
}

/// `γ·(x - mean)/√(variance + ε) + β`, with given statistics for each channel. Each tensor is f32, bf16 or f16.
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct BatchNorm<'a>(norm::BatchNorm<'a>);

impl<'a> BatchNorm<'a> {
    /// The channels are the axis `channel_axis`: 1 in NCHW, and 3 or -1 in NHWC.
    pub fn new(
        input: impl Into<Input<'a>>,
        channel_axis: isize,
        mean: impl Into<Tensor<'a>>,
        variance: impl Into<Tensor<'a>>,
    ) -> Self {
        let (mean, variance) = (mean.into(), variance.into());
        Self(norm::BatchNorm {
            input: input.into(),
            axis: channel_axis,
            mean,
            variance,
            affine: Affine::default(),
        })
    }

    /// γ, with one value for each channel. The default is 1.
    pub fn scale(mut self, scale: impl Into<Tensor<'a>>) -> Self {
        self.0.affine.scale = Some(scale.into());
        self
    }

    /// β, with one value for each channel. The default is 0.
    pub fn shift(mut self, shift: impl Into<Tensor<'a>>) -> Self {
        self.0.affine.shift = Some(shift.into());
        self
    }

    /// ε, which is above zero. The default is 1e-5.
    pub fn epsilon(mut self, epsilon: f32) -> Self {
        self.0.affine.epsilon = epsilon;
        self
    }

    /// Fills `output`, which has the input's shape.
    pub fn run<'b>(&self, context: &Context, output: impl Into<TensorMut<'b>>) -> Result<Execution> {
        Op::NORM.require()?;
        let mut output = output.into();
        let info = zendnnl_ops::batch_norm::run(context.own("a norm")?, &self.0, &mut output)?;
        Ok(context.recorded(info, |tape| tape.batch_norm(&self.0, &output)))
    }
}
