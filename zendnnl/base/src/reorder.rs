//! The rules that a conversion between formats must meet.

use crate::DataType::{self, *};
use crate::Matrix;
use crate::data_type::{self, FLOATS};
use crate::error::{Result, invalid};
use crate::quantization::{Shapes, Tables, check_group_size, check_table};

/// Checks a conversion whose scales, if it has any, are given.
pub fn check(source: &Matrix<'_>, from: &Tables<'_>, output: &Matrix<'_>, to: &Tables<'_>) -> Result<()> {
    // Values pass through f32, which cannot represent every s32.
    let output_types: &[_] = match source.data_type() {
        S32 => &[F32, Bf16, F16, S8, U8, S4, U4],
        _ => &[F32, Bf16, F16, S32, S8, U8, S4, U4],
    };
    data_type::check("output", output.data_type(), output_types)?;
    check_same_shape(source, output)?;
    from.check("source", source, Shapes::Blocks)?;
    to.check("output", output, Shapes::Blocks)?;
    to.check_as_target("output")
}

/// Checks a quantisation to `data_type` that computes its own scales and zero points.
pub fn check_dynamic(
    source: &Matrix<'_>,
    data_type: DataType,
    scales: &Matrix<'_>,
    zero_points: Option<&Matrix<'_>>,
    group_size: Option<usize>,
) -> Result<()> {
    data_type::check("source", source.data_type(), FLOATS)?;
    check_group_size(format_args!("group size"), group_size)?;
    check_table(format_args!("scales"), scales, FLOATS, source, Shapes::Blocks, group_size)?;
    let Some(zero_points) = zero_points else {
        return data_type::check("output without zero points", data_type, &[S8, S4]);
    };
    data_type::check("output with zero points", data_type, &[U8, U4])?;
    data_type::check("zero points", zero_points.data_type(), &[S32])?;
    check_shape("zero points", zero_points, "the scales", scales)
}

/// Checks that a conversion's output has the shape of its source.
pub fn check_same_shape(source: &Matrix<'_>, output: &Matrix<'_>) -> Result<()> {
    check_shape("output", output, "the source", source)
}

fn check_shape(argument: &str, matrix: &Matrix<'_>, model_name: &str, model: &Matrix<'_>) -> Result<()> {
    let [found, expected] = [matrix, model].map(|matrix| (matrix.batch(), matrix.rows(), matrix.cols()));
    let describe = |(batch, rows, cols)| {
        if batch == 1 { format!("{rows}x{cols}") } else { format!("{batch} times {rows}x{cols}") }
    };
    if found != expected {
        return Err(invalid(
            argument,
            format_args!("the shape of {model_name}, {}", describe(expected)),
            describe(found),
        ));
    }
    Ok(())
}
