//! The description of a pooling, and the rules that it must meet.

use crate::Tensor;
use crate::error::Result;
use crate::input::floats;
use crate::window::{Motion, Slide, image_axes};

/// How the values in a window are reduced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// The greatest.
    Max,
    /// Their sum over their number.
    Average,
    /// Their sum over the size of the window.
    AverageWithPadding,
}

/// A pooling, not yet checked.
#[derive(Clone, Copy, Debug)]
pub struct Pool<'a> {
    /// Batch, height, width, channels.
    pub input: Tensor<'a>,
    /// What is computed.
    pub pooling: Pooling,
    /// The window's height and width.
    pub window: [usize; 2],
    /// The window's stride, dilation and padding.
    pub motion: Motion,
}

impl Pool<'_> {
    /// Checks the input, and returns the slides and the shape of the output.
    pub fn geometry(&self) -> Result<([Slide; 2], [usize; 4])> {
        let [batch, height, width, channels] = image_axes("input", &floats("input", &self.input)?)?;
        let slides = self.motion.over([height, width], self.window)?;
        Ok((slides, [batch, slides[0].output, slides[1].output, channels]))
    }

    /// Checks it, and returns the slides.
    pub fn check(&self, output: &Tensor<'_>) -> Result<[Slide; 2]> {
        let ((slides, shape), output) = (self.geometry()?, floats("output", output)?);
        output.check_shape("output", &shape, "which the input and the window give")?;
        image_axes("output", &output).map(|_| slides)
    }
}
