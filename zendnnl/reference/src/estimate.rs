//! A true value, and how far a correct kernel may be from it.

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

    /// The nearest `f32` to a value that has no error yet.
    pub(crate) fn in_f32(value: f64) -> Self {
        Self::exact((value as f32).into())
    }

    /// Whether a kernel may give `actual`.
    #[inline]
    pub fn admits(self, actual: f64) -> bool {
        if self.value.is_nan() {
            actual.is_nan()
        } else if actual.is_infinite() {
            self.reaches(actual, |x| (x as f32).into())
        } else {
            self.value.is_finite() && (actual - self.value).abs() <= self.error
        }
    }

    /// Whether a non-decreasing function gives `actual` for some value within the error.
    pub(crate) fn reaches(self, actual: f64, function: impl Fn(f64) -> f64) -> bool {
        let error = if self.value.is_finite() { self.error } else { 0.0 };
        (function(self.value - error)..=function(self.value + error)).contains(&actual)
    }

    /// The sum, rounded.
    pub(crate) fn add(self, term: Self) -> Self {
        self.widened(term.error).plus(term.value)
    }

    /// A sum of `terms` values on random data, whose magnitudes add up to `size`.
    pub(crate) fn of_sum(value: f64, size: f64, terms: usize) -> Self {
        let terms = terms as f64;
        Self { value, error: 2.0 * ROUNDING * (2.0 + terms.sqrt()) * size + terms * TINY }
    }

    /// The sum with an exact value, rounded.
    pub(crate) fn plus(self, term: f64) -> Self {
        Self { value: self.value + term, ..self }.rounded()
    }

    /// The product with an exact value, rounded.
    pub(crate) fn times(self, factor: f64) -> Self {
        Self { value: self.value * factor, error: self.error * factor.abs() }.rounded()
    }

    /// The quotient by an exact value, rounded. For an exact `f32` dividend, the result has no error.
    pub(crate) fn over(self, divisor: f64) -> Self {
        match self == Self::in_f32(self.value) {
            true => Self::exact((self.value as f32 / divisor as f32).into()),
            false => Self { value: self.value / divisor, error: self.error / divisor.abs() }.rounded(),
        }
    }

    pub(crate) fn rounded(self) -> Self {
        self.widened((self.value.abs() + self.error) * ROUNDING + TINY)
    }

    pub(crate) fn widened(self, error: f64) -> Self {
        Self { error: self.error + error, ..self }
    }
}
