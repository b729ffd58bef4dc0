//! Statistics of the deviations between two tensors.

use std::ops::Range;
use std::sync::OnceLock;

use zendnnl_base::compare::{self, Compare, Comparison};
use zendnnl_base::error::{invalid, out_of_memory};
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::{Result, Tensor, TensorMut};
use zendnnl_simd::io::pad;
use zendnnl_simd::{Floats, Simd, for_vectors};
use zendnnl_util::parallel::{self, Operator, Work};
use zendnnl_util::scratch::{Region, Scratch, ScratchLayout};
use zendnnl_util::tensor_iter::{TILE_VALUES, TensorIter};
use zendnnl_util::{Machine, convert};

use crate::elementwise::{self, Formula};

const CYCLES_PER_VALUE: f64 = 1.0;

/// The values in a unit. Its size is fixed, so that the order of the additions does not depend on the threads.
const UNIT_VALUES: usize = 64 << 10;

/// An expected value of no more than this has no relative error.
const NEGLIGIBLE: f32 = 1e-8;

/// Checks and compares, and stores each deviation if there is a place for them.
pub fn run(
    machine: &Machine,
    request: &Compare<'_>,
    deviations: Option<&mut TensorMut<'_>>,
) -> Result<Comparison> {
    let deviations = deviations.map(|deviations| deviations.as_tensor());
    let [expected, actual] = request.check(deviations.as_ref())?;
    let tensors = TensorIter::longest([expected, actual]);
    let (values, unit_pieces) = (tensors.values(), UNIT_VALUES / tensors.piece_len());
    let units = tensors.pieces().div_ceil(unit_pieces);
    let mut parts = Vec::new();
    parts
        .try_reserve_exact(units)
        .map_err(|_| out_of_memory("the parts of a comparison", units * size_of::<OnceLock<Totals>>()))?;
    parts.resize_with(units, OnceLock::new);

    let mut scratch = ScratchLayout::default();
    let tiles = [(); 2].map(|()| scratch.reserve(TILE_VALUES));
    let op = CompareOp { tensors, tolerance: request.tolerance, unit_pieces, parts, tiles };
    let work = Work { name: "compare", units, cycles: values * CYCLES_PER_VALUE, scratch: &scratch };
    // SAFETY: the views are checked, and are only read.
    unsafe { parallel::run(machine, &op, work) }?;
    let Some(totals) = op.parts.iter().filter_map(OnceLock::get).copied().reduce(Totals::union) else {
        return Ok(compare::comparison(100.0, [0.0; 3], 0.0));
    };
    if totals.poison.is_nan() {
        check_finite("expected", &request.expected).and(check_finite("actual", &request.actual))?;
    }
    if let Some(deviations) = &deviations {
        // SAFETY: the views are checked, and the deviations are borrowed exclusively.
        unsafe {
            elementwise::compute(machine, Formula::Distance, [RawTensor::from(deviations), expected, actual])
        }?;
    }
    let Totals { matches, least, sum, most, relative, .. } = totals;
    Ok(compare::comparison(100.0 * matches / values, [least, sum / values, most], relative / values))
}

#[cold]
fn check_finite(name: &str, tensor: &Tensor<'_>) -> Result<()> {
    let (shape, mut index) = (tensor.shape(), vec![0; tensor.shape().len()]);
    loop {
        if let Some(value) = tensor.get(&index).filter(|value| !value.is_finite()) {
            return Err(invalid(format_args!("{name}{index:?}"), "a finite number", value));
        }
        let Some(axis) = (0..shape.len()).rfind(|&axis| index[axis] + 1 < shape[axis]) else { return Ok(()) };
        index[axis] += 1;
        index[axis + 1..].fill(0);
    }
}

#[derive(Clone, Copy)]
struct Totals {
    matches: f64,
    least: f64,
    sum: f64,
    most: f64,
    relative: f64,
    /// NaN if any value is not finite.
    poison: f64,
}

impl Totals {
    const EMPTY: Self =
        Self { matches: 0.0, least: f64::INFINITY, sum: 0.0, most: 0.0, relative: 0.0, poison: 0.0 };

    #[inline(always)]
    fn union(self, other: Self) -> Self {
        Self {
            matches: self.matches + other.matches,
            least: self.least.min(other.least),
            sum: self.sum + other.sum,
            most: self.most.max(other.most),
            relative: self.relative + other.relative,
            poison: self.poison + other.poison,
        }
    }
}

struct CompareOp {
    tensors: TensorIter<2>,
    tolerance: f32,
    unit_pieces: usize,
    parts: Vec<OnceLock<Totals>>,
    /// For operands that have to be converted.
    tiles: [Region<f32>; 2],
}

impl Operator for CompareOp {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, units: Range<usize>, scratch: Scratch) {
        let (zero, one) = (simd.splat(0.0), simd.splat(1.0));
        for unit in units {
            let mut totals = Totals::EMPTY;
            for [expected, actual] in self
                .tensors
                .tiles(unit * self.unit_pieces..self.tensors.pieces().min((unit + 1) * self.unit_pieces))
            {
                let [mut matches, mut sum, mut scaled_sum, mut most, mut relative, mut poison] = [zero; 6];
                let mut least = simd.splat(f32::INFINITY);
                // SAFETY: each operand has a tile of its own, in rows of whole vectors.
                unsafe {
                    let (xs, ys) = (
                        convert::view::<S>(&expected, scratch.get(self.tiles[0])),
                        convert::view::<S>(&actual, scratch.get(self.tiles[1])),
                    );
                    for row in 0..expected.rows {
                        for_vectors!(S, expected.cols, |col, count| {
                            let (x, y) = (xs.load(simd, row, col), ys.load(simd, row, col));
                            let deviation = pad(simd, (x - y).abs(), count, 0.0);
                            let is_match =
                                Floats::select(deviation.at_most(simd.splat(self.tolerance)), one, zero);
                            let has_size = simd.splat(NEGLIGIBLE).less_than(x.abs());
                            matches = matches + pad(simd, is_match, count, 0.0);
                            (sum, most) = (sum + deviation, most.max(deviation));
                            scaled_sum = deviation.mul_add(simd.splat(1.0 / TILE_VALUES as f32), scaled_sum);
                            least = least.min(pad(simd, deviation, count, f32::INFINITY));
                            relative = relative + Floats::select(has_size, deviation / x.abs(), zero);
                            poison = poison + (x * zero + y * zero)
                        });
                    }
                }
                totals = totals.union(Totals {
                    matches: matches.sum().into(),
                    least: f64::from((zero - least).largest()).abs(),
                    sum: match sum.sum() {
                        f32::INFINITY => f64::from(scaled_sum.sum()) * TILE_VALUES as f64,
                        sum => sum.into(),
                    },
                    most: most.largest().into(),
                    relative: relative.sum().into(),
                    poison: poison.sum().into(),
                });
            }
            self.parts[unit].get_or_init(|| totals);
        }
    }
}
