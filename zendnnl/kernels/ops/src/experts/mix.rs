//! Adding up the rows that the experts made for each token.

use std::ops::Range;

use zendnnl_base::data_type::{self, FLOATS};
use zendnnl_base::error::invalid;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Matrix, Result};
use zendnnl_simd::{Floats, Simd};
use zendnnl_util::convert::{self, PIECE};
use zendnnl_util::parallel::{self, Operator, Work};
use zendnnl_util::partition::chunks;
use zendnnl_util::scratch::{Scratch, ScratchLayout};
use zendnnl_util::{Block, Machine, Span, map_rows};

const CYCLES_PER_TERM: f64 = 0.2;

/// One term of a token's result: a row of an expert's output, times a weight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Route {
    pub(super) expert: usize,
    pub(super) row: usize,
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
    // SAFETY: both have the same conditions.
    unsafe { add(machine, &Terms { results, first: 0, routes, earlier: None }, output, true) }
}

/// The terms that some of the experts give.
pub struct Terms<'a> {
    pub results: &'a [RawMatrix],
    /// The expert of the first of those. Routes to experts that are not among them are skipped.
    pub first: usize,
    pub routes: &'a [Route],
    /// The sums of the terms before these.
    pub earlier: Option<RawMatrix>,
}

/// [`run`] for some of the terms. Without `writes_all`, a token that has none of them keeps what the output holds.
///
/// # Safety
/// The conditions of [`run`] hold.
pub unsafe fn add(machine: &Machine, terms: &Terms<'_>, output: RawMatrix, writes_all: bool) -> Result<()> {
    let (units, per_token) =
        if output.is_empty() { (0, 0) } else { (output.rows, terms.routes.len() / output.rows) };
    let rows =
        terms.results.iter().map(|result| result.rows).fold(0, usize::saturating_add).min(terms.routes.len());
    let cycles = rows as f64 * output.cols as f64 * CYCLES_PER_TERM;
    let work = Work { name: "mix", units, cycles, scratch: &ScratchLayout::default() };
    // SAFETY: the operator touches only the rows that the routes name, and the output.
    unsafe { parallel::run(machine, &Mix { terms, per_token, output, writes_all }, work) }.map(drop)
}

/// A unit is a token.
struct Mix<'a> {
    terms: &'a Terms<'a>,
    per_token: usize,
    output: RawMatrix,
    /// Whether a token that has no term here must be written too.
    writes_all: bool,
}

impl Operator for Mix<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, tokens: Range<usize>, _: Scratch) {
        let (&Terms { results, first, routes, earlier }, mut converted) = (self.terms, [0.0; PIECE]);
        for token in tokens {
            let routes = routes[token * self.per_token..][..self.per_token].iter();
            let terms =
                routes.filter_map(|route| Some((results.get(route.expert.wrapping_sub(first))?, route)));
            if !self.writes_all && terms.clone().next().is_none() {
                continue;
            }
            for cols in chunks(0..self.output.cols, PIECE) {
                let mut sums = [0.0; PIECE];
                let sums = Block::dense(Span::of(&mut sums), 1, cols.len().next_multiple_of(S::LANES));
                // SAFETY: each route names a row with these columns, a piece fits both arrays, and the token's row of the
                // output is this thread's own.
                unsafe {
                    if let Some(earlier) = &earlier {
                        convert::load::<S>(&earlier.window(token, cols.start, 1, cols.len()), sums.data);
                    }
                    for (result, &Route { row, weight, .. }) in terms.clone() {
                        let terms = convert::view::<S>(
                            &result.window(row, cols.start, 1, cols.len()),
                            Span::of(&mut converted),
                        );
                        map_rows!(simd: S, sums, [sum = sums.data, term = terms] => term.mul_add(simd.splat(weight), sum));
                    }
                    convert::store::<S>(sums.data, &self.output.window(token, cols.start, 1, cols.len()));
                }
            }
        }
    }
}
