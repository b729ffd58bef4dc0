//! The operators. Each takes its outputs as arguments.

pub mod attention;
pub mod embedding;
pub mod experts;
pub mod image;
pub mod matmul;
pub mod reorder;
pub mod rows;

use crate::array::Array;
use crate::error::{Result, invalid};

/// Refuses an output whose axes before the last are not those of the input, as both are about to become matrices.
fn check_rows(input: &Array, output: &Array) -> Result<()> {
    if (2..=input.rank().max(output.rank()))
        .any(|place| input.axis_from_end(place).0 != output.axis_from_end(place).0)
    {
        let expected = format_args!("a row for each of {}'s, which is {:?}", input.name, input.shape());
        return Err(invalid(output.name, expected, format_args!("{:?}", output.shape())));
    }
    Ok(())
}
