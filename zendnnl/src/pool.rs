//! Pooling in two dimensions.

use zendnnl_base::pool::{self, Pooling};
use zendnnl_base::window::Motion;

use crate::ops::Op;
use crate::{Context, Execution, Result, Tensor, TensorMut};

/// The greatest or the mean value in each window of each channel.
///
/// The input and the output have the axes [batch, height, width, channels], with the channels side by side.
/// Each is f32, bf16 or f16. Pairs of settings are down the image and then across it.
///
/// ```
/// use zendnnl::{Context, Pool, Tensor, TensorMut};
///
/// let pool = Pool::max(Tensor::new(&[1.0f32, 5.0, -3.0, -2.0], &[1, 1, 4, 1])?, [1, 2]);
/// let mut output = [0.0f32; 2];
/// pool.run(&Context::new()?, TensorMut::new(&mut output, &pool.output_shape()?)?)?;
/// assert_eq!(output, [5.0, -2.0]);
/// # Ok::<(), zendnnl::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct Pool<'a>(pool::Pool<'a>);

impl<'a> Pool<'a> {
    /// The greatest value, or NaN if there is one. Padding is ignored, and a window of only that gives -inf.
    pub fn max(input: Tensor<'a>, window: [usize; 2]) -> Self {
        Self::of(Pooling::Max, input, window)
    }

    /// The mean of the values inside the image. A window of only padding gives zero.
    pub fn average(input: Tensor<'a>, window: [usize; 2]) -> Self {
        Self::of(Pooling::Average, input, window)
    }

    /// The mean of the whole window, in which padding counts as zeros.
    pub fn average_with_padding(input: Tensor<'a>, window: [usize; 2]) -> Self {
        Self::of(Pooling::AverageWithPadding, input, window)
    }

    fn of(pooling: Pooling, input: Tensor<'a>, window: [usize; 2]) -> Self {
        Self(pool::Pool { input, pooling, window, motion: Motion { strides: window, ..Motion::default() } })
    }

    /// From one window to the next. The default is the window's own size.
    pub fn strides(mut self, strides: [usize; 2]) -> Self {
        self.0.motion.strides = strides;
        self
    }

    /// Padding above and below the image, and to its left and right. The default is none.
    pub fn padding(mut self, vertical: [usize; 2], horizontal: [usize; 2]) -> Self {
        self.0.motion.padding = [vertical, horizontal];
        self
    }

    /// The shape that the output must have. Each side is `(padded side - window) / stride + 1`.
    pub fn output_shape(&self) -> Result<[usize; 4]> {
        Ok(self.0.geometry()?.1)
    }

    /// Fills `output`.
    pub fn run(&self, context: &Context, mut output: TensorMut<'_>) -> Result<Execution> {
        Op::POOL.require()?;
        let info = context.choice.pool(&context.machine, &self.0, &mut output)?;
        Ok(context.recorded(info, |tape| tape.pool(&self.0, &output)))
    }
}
