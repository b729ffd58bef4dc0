//! Comparing two tensors.

use zendnnl_base::compare;

use crate::ops::Op;
use crate::{Comparison, Context, Result, Tensor, TensorMut};

/// Measures how far two tensors of one shape are apart. Each is f32, bf16 or f16. A NaN or an infinity in
/// either is an error that names its place.
///
/// ```
/// use zendnnl::{Compare, Context};
///
/// let comparison = Compare::new(&[1.0f32, 2.0], &[1.0f32, 2.5]).tolerance(0.1).run(&Context::new()?)?;
/// assert_eq!((comparison.match_percent, comparison.max_deviation), (50.0, 0.5));
/// # Ok::<(), zendnnl::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct Compare<'a>(compare::Compare<'a>);

impl<'a> Compare<'a> {
    /// Only equal values match.
    pub fn new(expected: impl Into<Tensor<'a>>, actual: impl Into<Tensor<'a>>) -> Self {
        Self(compare::Compare { expected: expected.into(), actual: actual.into(), tolerance: 0.0 })
    }

    /// The greatest deviation that is a match.
    pub fn tolerance(mut self, tolerance: f32) -> Self {
        self.0.tolerance = tolerance;
        self
    }

    /// Computes the statistics.
    pub fn run(&self, context: &Context) -> Result<Comparison> {
        Op::COMPARE.require()?;
        zendnnl_ops::compare::run(context.unrecorded("compare")?, &self.0, None)
    }

    /// Also fills `output` with the deviation of each element.
    pub fn run_with_deviations<'b>(
        &self,
        context: &Context,
        output: impl Into<TensorMut<'b>>,
    ) -> Result<Comparison> {
        Op::COMPARE.require()?;
        zendnnl_ops::compare::run(context.unrecorded("compare")?, &self.0, Some(&mut output.into()))
    }
}
