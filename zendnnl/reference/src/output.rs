//! Comparing what a kernel stored with what it should have.

use std::fmt;

use zendnnl_base::DataType::{self, Bf16, F16, F32};
use zendnnl_base::data_type::integer_range;
use zendnnl_base::quantization::Tables;
use zendnnl_base::{Matrix, bf16, f16};

use crate::Estimate;
use crate::estimate::ROUNDING;

/// The matrix of a batch, the row and the column.
pub(crate) type Place = (usize, usize, usize);

/// An element that a correct kernel could not have given.
#[derive(Clone, Debug, PartialEq)]
pub struct Mismatch {
    /// Its index along each axis. Those of a matrix are the batch, the rows and the columns.
    pub place: Vec<usize>,
    /// What it should be, before it is rounded to its type.
    pub expected: Estimate,
    /// What it is.
    pub actual: f64,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { place, expected: Estimate { value, error }, actual } = self;
        write!(f, "element {place:?} is {actual:e}, but should be {value:e} to within {error:.1e}")
    }
}

impl std::error::Error for Mismatch {}

/// An element. The batch index wraps around.
pub(crate) fn element(matrix: &Matrix<'_>, (item, row, col): Place) -> f64 {
    let matrix = if matrix.batch() == 1 { Some(*matrix) } else { matrix.item(item % matrix.batch()) };
    matrix.and_then(|matrix| matrix.get(row, col)).expect("the shapes fit one another")
}

/// The entry of `table` that covers an element of `whole`.
pub(crate) fn covering(table: &Matrix<'_>, whole: &Matrix<'_>, (item, row, col): Place) -> f64 {
    element(table, (item, row * table.rows() / whole.rows(), col * table.cols() / whole.cols()))
}

/// The same for one of `tables`, whose groups may have a stated size.
pub(crate) fn entry_for(tables: &Tables<'_>, table: &Matrix<'_>, whole: &Matrix<'_>, place: Place) -> f64 {
    let Some(size) = tables.group_size else { return covering(table, whole, place) };
    let index = |index: usize, entries: usize, length: usize| match entries {
        1 => 0,
        _ if entries == length => index,
        _ => index / size,
    };
    let (item, row, col) = place;
    element(table, (item, index(row, table.rows(), whole.rows()), index(col, table.cols(), whole.cols())))
}

/// Every place of a matrix.
pub(crate) fn places(matrix: &Matrix<'_>) -> impl Iterator<Item = Place> + use<> {
    let (batch, rows, cols) = (matrix.batch(), matrix.rows(), matrix.cols());
    (0..batch * rows * cols).map(move |i| (i / cols / rows, i / cols % rows, i % cols))
}

/// Checks each element of an output that is not quantised.
pub(crate) fn verify_each(output: &Matrix<'_>, expected: impl Fn(Place) -> Estimate) -> Result<(), Mismatch> {
    places(output).try_for_each(|place| verify(output, &Tables::default(), place, expected(place)))
}

/// Checks that an element of `output` holds `x`, quantised by `tables` and rounded once.
pub(crate) fn verify(
    output: &Matrix<'_>,
    tables: &Tables<'_>,
    place: Place,
    x: Estimate,
) -> Result<(), Mismatch> {
    let (data_type, actual) = (output.data_type(), element(output, place));
    let x = tables.scales.map_or(x, |scales| x.over(entry_for(tables, &scales, output, place)));
    let zero_point = tables.zero_points.map(|zero_points| entry_for(tables, &zero_points, output, place));

    let (expected, is_right) = match integer_range(data_type) {
        Some((least, greatest)) => {
            let (x, zero_point) = (without_nan(x), zero_point.unwrap_or(0.0));
            let stored = |x: f64| (x.round_ties_even() + zero_point).clamp(least.into(), greatest.into());
            // A sum beyond 2²⁴ is rounded once more, unless it is an exact integer.
            let is_rounded = x.error > 0.0 && (x.value + zero_point).abs() * ROUNDING > 1.0;
            let x = if is_rounded { x.widened((x.value + zero_point).abs() * ROUNDING) } else { x };
            (Estimate { value: x.value + zero_point, ..x }, x.reaches(actual, stored))
        }
        None => {
            let x = zero_point.map_or(x, |zero_point| x.plus(zero_point));
            (x, is_rounding_of(x, data_type, actual))
        }
    };
    if is_right { Ok(()) } else { Err(Mismatch { place: <[_; 3]>::from(place).into(), expected, actual }) }
}

/// What an integer takes for a value.
pub(crate) fn without_nan(x: Estimate) -> Estimate {
    if x.value.is_nan() { Estimate::exact(0.0) } else { x }
}

/// Whether `actual` may be `x`, stored in a floating-point type.
pub(crate) fn is_rounding_of(x: Estimate, data_type: DataType, actual: f64) -> bool {
    x.admits(actual) || x.reaches(actual, |x| round(data_type, x))
}

/// The nearest value of a floating-point type, by way of `f32`.
pub(crate) fn round(data_type: DataType, x: f64) -> f64 {
    match data_type {
        F32 => (x as f32).into(),
        Bf16 => bf16::from_f32(x as f32).into(),
        F16 => f16::from_f32(x as f32).into(),
        _ => unreachable!("{data_type} is no floating-point type"),
    }
}
