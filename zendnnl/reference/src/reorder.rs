//! Conversion and quantisation, one element at a time.

use zendnnl_base::quantization::Tables;
use zendnnl_base::{DataType, Matrix};

use crate::Estimate;
use crate::output::{self, Mismatch, element, places};
use crate::quantization::{Grid, Number};

/// Checks that `output`, under `to`, holds what `source` stands for under `from`.
pub fn verify(
    source: &Matrix<'_>,
    from: &Tables<'_>,
    output: &Matrix<'_>,
    to: &Tables<'_>,
) -> Result<(), Mismatch> {
    places(output).try_for_each(|place| {
        let number = Number::of(source, from, place);
        let mut x = Estimate::in_f32(number.steps);
        if from.scales.is_some() {
            x = x.times(number.scale);
        }
        if from.offsets.is_some() {
            x = x.plus(number.offset);
        }
        output::verify(output, to, place, x)
    })
}

/// Checks the scales and zero points of a dynamic quantisation of `source` to the type `to`.
pub fn verify_tables(
    source: &Matrix<'_>,
    to: DataType,
    scales: &Matrix<'_>,
    zero_points: Option<&Matrix<'_>>,
    group_size: Option<usize>,
) -> Result<(), Mismatch> {
    places(scales).try_for_each(|place @ (item, row, col)| {
        let part =
            |index: usize, parts: usize, length: usize| index * length / parts..(index + 1) * length / parts;
        let group = |index: usize, parts: usize, length: usize| match group_size {
            Some(size) if parts != 1 && parts != length => index * size..length.min((index + 1) * size),
            _ => part(index, parts, length),
        };
        let block = [
            part(item, scales.batch(), source.batch()),
            group(row, scales.rows(), source.rows()),
            group(col, scales.cols(), source.cols()),
        ];
        let grid = Grid::of_block(source, block, to, scales.data_type());
        [(Some(scales), grid.scale), (zero_points, grid.zero_point)].into_iter().try_for_each(
            |(table, expected)| match table.map(|table| element(table, place)) {
                Some(actual) if !Estimate::exact(expected).admits(actual) => {
                    Err(Mismatch { place: vec![item, row, col], expected: Estimate::exact(expected), actual })
                }
                _ => Ok(()),
            },
        )
    })
}
