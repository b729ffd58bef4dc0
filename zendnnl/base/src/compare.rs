//! The description of a comparison of two tensors, the rules that it must meet, and its result.

use crate::Tensor;
use crate::error::{Result, invalid};
use crate::input::floats;
use crate::raw_tensor::RawTensor;

/// A comparison, not yet checked.
#[derive(Clone, Copy, Debug)]
pub struct Compare<'a> {
    /// The right values.
    pub expected: Tensor<'a>,
    /// The ones under test.
    pub actual: Tensor<'a>,
    /// The greatest deviation that is a match.
    pub tolerance: f32,
}

impl Compare<'_> {
    /// Checks all but the values, and returns the expected tensor and the actual one.
    pub fn check(&self, deviations: Option<&Tensor<'_>>) -> Result<[RawTensor; 2]> {
        let (expected, actual) = (floats("expected", &self.expected)?, floats("actual", &self.actual)?);
        actual.check_shape("actual", expected.shape(), "which is the expected one")?;
        if let Some(deviations) = deviations {
            floats("output", deviations)?.check_shape(
                "output",
                expected.shape(),
                "which is the expected one",
            )?;
        }
        if self.tolerance.is_nan() || self.tolerance < 0.0 {
            return Err(invalid("tolerance", "zero or more", self.tolerance));
        }
        Ok([expected, actual])
    }
}

/// How far two tensors are apart. The deviation of an element is |expected - actual|, in f32.
/// Empty tensors match in full.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Comparison {
    /// The share of the deviations that are within the tolerance, from 0 to 100.
    pub match_percent: f64,
    /// The greatest deviation.
    pub max_deviation: f64,
    /// The mean deviation, which is also called the absolute error.
    pub mean_deviation: f64,
    /// The least deviation.
    pub min_deviation: f64,
    /// The mean of deviation/|expected|, in which an element with |expected| up to 1e-8 counts as zero.
    pub relative_error: f64,
}

/// Makes a [`Comparison`] from the least, the mean and the greatest deviation.
pub fn comparison(match_percent: f64, [min, mean, max]: [f64; 3], relative_error: f64) -> Comparison {
    Comparison { match_percent, max_deviation: max, mean_deviation: mean, min_deviation: min, relative_error }
}
