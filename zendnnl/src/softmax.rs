//! Softmax.

use zendnnl_base::softmax;

use crate::ops::Op;
use crate::{Accuracy, Context, Execution, Input, Result, TensorMut};

/// `exp(x) / Σ exp(x)` along one axis. It is stable at any magnitude; a line that is all -inf gives NaN.
///
/// ```
/// use zendnnl::{Context, InPlace, Softmax};
///
/// let mut scores = [-1000.0f32, -1000.0, f32::NEG_INFINITY];
/// Softmax::new(InPlace).run(&Context::new()?, &mut scores)?;
/// assert_eq!(scores, [0.5, 0.5, 0.0]);
/// # Ok::<(), zendnnl::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct Softmax<'a>(softmax::Softmax<'a>);

impl<'a> Softmax<'a> {
    /// Along the last axis of f32, bf16 or f16.
    pub fn new(input: impl Into<Input<'a>>) -> Self {
        Self(softmax::Softmax {
            input: input.into(),
            axis: -1,
            log: false,
            min: false,
            accuracy: Accuracy::default(),
        })
    }

    /// Along this axis. A negative one counts from the end.
    pub fn axis(mut self, axis: isize) -> Self {
        self.0.axis = axis;
        self
    }

    /// Gives the logarithm of the result.
    pub fn log(mut self) -> Self {
        self.0.log = true;
        self
    }

    /// Negates the input first.
    pub fn softmin(mut self) -> Self {
        self.0.min = true;
        self
    }

    /// How closely the exponentials are computed.
    pub fn accuracy(mut self, accuracy: Accuracy) -> Self {
        self.0.accuracy = accuracy;
        self
    }

    /// Fills `output`, which has the input's shape and any floating-point type.
    pub fn run<'b>(&self, context: &Context, output: impl Into<TensorMut<'b>>) -> Result<Execution> {
        Op::SOFTMAX.require()?;
        let mut output = output.into();
        let info = context.choice.softmax(&context.machine, &self.0, &mut output)?;
        Ok(context.recorded(info, |tape| tape.softmax(&self.0, &output)))
    }
}
