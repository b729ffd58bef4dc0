//! Adding up the rows that the experts made for each token.

use zendnnl_base::data_type::{self, FLOATS};
use zendnnl_base::error::invalid;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Matrix, Result};
use zendnnl_simd::{Floats, Routine, Simd};

use crate::Machine;
use crate::rows::{self, PIECE, Rows};
use crate::split::chunks;

/// The multiply-adds that make another thread worth its start.
const WORK_PER_THREAD: usize = 64 << 10;

/// One term of a token's result: a row of an expert's output, times a weight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Route {
    expert: usize,
    row: usize,
    weight: f32,
}

impl Route {
    /// `weight` times row `row` of the expert with index `expert`.
    pub fn new(expert: usize, row: usize, weight: f32) -> Self {
        Self { expert, row, weight }
    }
}

pub fn check(results: &[RawMatrix], routes: &[Route], output: &Matrix<'_>) -> Result<()> {
    data_type::check("output", output.data_type(), FLOATS)?;
    if output.batch() != 1 {
        return Err(invalid("output", "a batch of 1", output.batch()));
    }
    if !routes.len().is_multiple_of(output.rows()) {
        return Err(invalid(
            "routes",
            format_args!("the same number for each of the output's {} rows", output.rows()),
            routes.len(),
        ));
    }
    if let Some((index, result)) =
        results.iter().enumerate().find(|(_, result)| result.rows > 0 && result.cols != output.cols())
    {
        return Err(invalid(
            "output",
            format_args!("{} columns, as expert {index} has", result.cols),
            output.cols(),
        ));
    }
    for (index, &Route { expert, row, .. }) in routes.iter().enumerate() {
        let argument = format_args!("routes[{index}]");
        let result = results
            .get(expert)
            .ok_or_else(|| invalid(argument, format_args!("an expert below {}", results.len()), expert))?;
        if row >= result.rows {
            return Err(invalid(
                argument,
                format_args!("a row below the {} of expert {expert}", result.rows),
                row,
            ));
        }
    }
    Ok(())
}

/// Writes each row of the output as the sum of its share of the routes.
///
/// # Safety
/// The routes name rows as wide as the output's, the results are initialised, and the output is this call's to write.
pub unsafe fn run(
    machine: &Machine,
    results: &[RawMatrix],
    routes: &[Route],
    output: RawMatrix,
) -> Result<()> {
    let (tokens, per_token) =
        if output.is_empty() { (0, 0) } else { (output.rows, routes.len() / output.rows) };
    machine.executor.run(
        routes.len().saturating_mul(output.cols) / WORK_PER_THREAD,
        tokens,
        0,
        &|tokens, _| {
            for token in tokens {
                let (routes, output) =
                    (&routes[token * per_token..][..per_token], output.window(token, 0, 1, output.cols));
                machine.level.dispatch(Token { results, routes, output });
            }
        },
    )
}

/// Made only by [`run`], once for each row.
struct Token<'a> {
    results: &'a [RawMatrix],
    routes: &'a [Route],
    output: RawMatrix,
}

impl Routine for Token<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let mut spare = [0.0; PIECE];
        for cols in chunks(0..self.output.cols, PIECE) {
            let mut sums = [0.0; PIECE];
            // SAFETY: as for `run`. A piece fits the spare room.
            unsafe {
                for &Route { expert, row, weight } in self.routes {
                    let terms = rows::view::<S>(
                        &self.results[expert].window(row, cols.start, 1, cols.len()),
                        spare.as_mut_ptr(),
                    );
                    for i in (0..cols.len()).step_by(S::LANES) {
                        let sum = sums.as_mut_ptr().add(i);
                        simd.store(
                            sum,
                            simd.load(terms.at(0, i)).mul_add(simd.splat(weight), simd.load(sum)),
                        );
                    }
                }
                rows::store(
                    simd,
                    Rows { start: sums.as_mut_ptr(), stride: 0 },
                    &self.output.window(0, cols.start, 1, cols.len()),
                );
            }
        }
    }
}
