//! A true value, and how far a correct kernel may be from it.

use std::fmt;

/// The relative error of one rounding to `f32`.
pub(crate) const ROUNDING: f64 = f32::EPSILON as f64 / 2.0;

/// The gap between subnormal `f32` values.
pub(crate) const TINY: f64 = f32::from_bits(1) as f64;

/// A result in `f64`, with a bound on the error of computing it in `f32`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    /// The true value.
    pub value: f64,
    /// The most that a kernel may differ from it.
    pub error: f64,
}

impl Estimate {
    /// A value that has no error yet.
    pub fn exact(value: f64) -> Self {
        Self { value, error: 0.0 }
    }

    /// Whether a kernel may give `actual`.
    pub fn admits(self, actual: f64) -> bool {
        if self.value.is_nan() {
            actual.is_nan()
        } else if actual.is_infinite() {
            actual == f64::from(self.value as f32)
        } else {
            self.value.is_finite() && (actual - self.value).abs() <= self.error
        }
    }

    /// The sum with an exact value, rounded.
    pub(crate) fn plus(self, term: f64) -> Self {
        Self { value: self.value + term, ..self }.rounded()
    }

    /// The product with an exact value, rounded.
    pub(crate) fn times(self, factor: f64) -> Self {
        Self { value: self.value * factor, error: self.error * factor.abs() }.rounded()
    }

    fn rounded(self) -> Self {
        self.widened((self.value.abs() + self.error) * ROUNDING + TINY)
    }

    pub(crate) fn widened(self, error: f64) -> Self {
        Self { error: self.error + error, ..self }
    }
}

/// An element that a correct kernel could not have given.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mismatch {
    /// Its row.
    pub row: usize,
    /// Its column.
    pub col: usize,
    /// What it should be.
    pub expected: Estimate,
    /// What it is.
    pub actual: f64,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { row, col, expected: Estimate { value, error }, actual } = self;
        write!(f, "element ({row}, {col}) is {actual:e}, but should be {value:e} to within {error:.1e}")
    }
}

impl std::error::Error for Mismatch {}
