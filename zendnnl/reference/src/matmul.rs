//! Matrix multiplication, one element at a time.

use zendnnl_base::DataType::{F32, S32};
use zendnnl_base::format::Format;
use zendnnl_base::matmul::{Encoding, Epilogue, PlainWeights, Source};
use zendnnl_base::quantization::Tables;
use zendnnl_base::{Eltwise, Granularity, Matrix, PostOp};

use crate::estimate::{ROUNDING, TINY};
use crate::output::{self, Mismatch, Place, covering, element, entry_for};
use crate::quantization::{Grid, Number};
use crate::{Estimate, epilogue};

/// The columns of B that are dequantised together, so that both layouts use whole cache lines.
const BAND: usize = 16;

/// What is known of the operands, which sets the bound on the error of a sum of K products.
#[derive(Clone, Copy, Debug)]
pub enum Data {
    /// Random, with products of zero mean: 2⁻²³·(2 + √K)·Σ|ab|.
    ZeroMean,
    /// Anything: 2⁻²³·(2 + K)·Σ|ab|.
    Any,
}

/// `post_ops(alpha·a·b + beta·old_output + bias)`, quantised. The operands must fit one another.
#[derive(Clone, Copy, Debug)]
pub struct Matmul<'a> {
    /// M×K.
    pub a: Source<'a>,
    /// K×N.
    pub b: PlainWeights<'a>,
    /// The epilogue.
    pub epilogue: Epilogue<'a>,
    /// What the output held before the call.
    pub old_output: Matrix<'a>,
    /// Which bound applies.
    pub data: Data,
}

impl Matmul<'_> {
    /// Checks every element of `output`.
    pub fn verify(&self, output: &Matrix<'_>) -> Result<(), Mismatch> {
        self.verify_within(output, usize::MAX).map(drop)
    }

    /// Checks as much of `output` as about `budget` multiplications allow, but some of every row and
    /// of every column of the first and the last matrix, and returns the number of elements checked.
    pub fn verify_within(&self, output: &Matrix<'_>, budget: usize) -> Result<usize, Mismatch> {
        let (batch, (m, k, n)) = (output.batch(), self.shape());
        let items = (budget / (m * n).saturating_mul(k).max(1)).max(2).min(batch);
        let tensor_grid = match self.a.encoding.own_scales() {
            Some((Granularity::Tensor, scale_type)) => {
                let whole = [0..self.a.matrix.batch(), 0..m, 0..k];
                Some(Grid::of_block(&self.a.matrix, whole, self.a.compute_type(), scale_type))
            }
            _ => None,
        };
        let spread = (0..items).map(|i| i * (batch - 1) / (items - 1).max(1));
        spread.map(|item| self.verify_item(output, item, tensor_grid, budget / items)).sum()
    }

    fn verify_item(
        &self,
        output: &Matrix<'_>,
        item: usize,
        tensor_grid: Option<Grid>,
        budget: usize,
    ) -> Result<usize, Mismatch> {
        let (m, k, n) = self.shape();
        let bands = n.div_ceil(BAND);
        let period = (m * n).saturating_mul(k).div_ceil(budget.max(1)).clamp(1, bands.max(1));
        let is_integer = self.has_integer_sums();

        let a_rows: Vec<_> = (0..m).map(|row| self.a_row(item, row, tensor_grid)).collect();
        let (mut b_band, mut checked) = (vec![Number::default(); BAND * k], 0);
        for band in 0..bands {
            let cols = band * BAND..n.min((band + 1) * BAND);
            for i in 0..k {
                for col in cols.clone() {
                    b_band[col % BAND * k + i] = Number::of_weight(&self.b, (item, i, col));
                }
            }
            for row in (0..m).filter(|&row| row % period == band % period || row + 1 == m) {
                for col in cols.clone() {
                    let (a, b, place) = (&a_rows[row], &b_band[col % BAND * k..][..k], (item, row, col));
                    let expected = match is_integer {
                        true => self.integer_result(a, b, output, place),
                        false => self.finish(self.dot(a, b), self.epilogue.bias, output, place),
                    };
                    output::verify(output, &self.epilogue.output, place, expected)?;
                }
                checked += cols.len();
            }
        }
        Ok(checked)
    }

    fn shape(&self) -> (usize, usize, usize) {
        (self.a.matrix.rows(), self.a.matrix.cols(), self.b.matrix.cols())
    }

    /// Whether each result is one sum of integers: nothing has groups, and B has no offsets.
    fn has_integer_sums(&self) -> bool {
        let (a, b) = (&self.a, &self.b);
        let a_has_groups = a.tables.each().iter().flatten().any(|table| table.cols() > 1)
            || matches!(a.encoding.own_scales(), Some((Granularity::Group(size), _)) if size < a.matrix.cols());
        let b_has_groups = b.tables.each().iter().flatten().any(|table| table.rows() > 1)
            || Format::of(b.matrix.data_type()).blocks.is_some();
        let are_integers = !a.compute_type().is_float() && !b.matrix.data_type().is_float();
        are_integers && !a_has_groups && !b_has_groups && b.tables.offsets.is_none()
    }

    /// A row of A, as it is multiplied.
    fn a_row(&self, item: usize, row: usize, tensor_grid: Option<Grid>) -> Vec<Number> {
        let Source { matrix, encoding, tables } = &self.a;
        let (item, k) = (item % matrix.batch(), matrix.cols());
        let (mut numbers, mut own_grid) = (Vec::new(), tensor_grid);
        for col in 0..k {
            let (place, x) = ((item, row, col), element(matrix, (item, row, col)));
            numbers.push(match *encoding {
                Encoding::AsStored => Number::of(matrix, tables, place),
                Encoding::Static(to) => {
                    let entry = |table: Option<Matrix<'_>>, absent| {
                        table.map_or(absent, |table| entry_for(tables, &table, matrix, place))
                    };
                    Grid { scale: entry(tables.scales, 1.0), zero_point: entry(tables.zero_points, 0.0) }
                        .quantize(x, to)
                }
                Encoding::Dynamic(to, granularity) | Encoding::Rounded(to, granularity, _) => {
                    let scale_type = encoding.own_scales().map_or(F32, |(_, scale_type)| scale_type);
                    let size = if let Granularity::Group(size) = granularity { size } else { k };
                    if tensor_grid.is_none() && col % size == 0 {
                        own_grid = Some(Grid::of_block(
                            matrix,
                            [item..item + 1, row..row + 1, col..k.min(col.saturating_add(size))],
                            to,
                            scale_type,
                        ));
                    }
                    own_grid.expect("the first column has set it").quantize(x, to)
                }
            });
        }
        numbers
    }

    fn dot(&self, a: &[Number], b: &[Number]) -> Estimate {
        let (value, magnitude) = a.iter().zip(b).fold((0.0, 0.0), |(sum, size), (a, b)| {
            (sum + a.value() * b.value(), size + a.size() * b.size())
        });
        let k = a.len() as f64;
        let growth = match self.data {
            Data::ZeroMean => k.sqrt(),
            Data::Any => k,
        };
        Estimate { value, error: 2.0 * ROUNDING * (2.0 + growth) * magnitude + k * TINY }
    }

    /// The sum is exact, and so is all that follows for as long as it is done in integers. It wraps only if it
    /// reaches an s32 output through nothing but additions.
    fn integer_result(&self, a: &[Number], b: &[Number], output: &Matrix<'_>, place: Place) -> Estimate {
        let Epilogue { alpha, beta, mut bias, post_ops, output: tables, .. } = self.epilogue;
        let mut sum: i128 = a.iter().zip(b).map(|(a, b)| a.steps as i128 * b.steps as i128).sum();

        let is_scaled = self.a.is_scaled() || self.b.tables.scales.is_some() || alpha != 1.0;
        if !is_scaled {
            if let Some(bias) = bias.take_if(|bias| !bias.data_type().is_float()) {
                sum += covering(&bias, output, place) as i128;
            }
            let only_relu = post_ops.iter().all(|post_op| matches!(post_op, PostOp::Eltwise(Eltwise::Relu)));
            if output.data_type() == S32
                && bias.is_none()
                && [0.0, 1.0].contains(&beta)
                && only_relu
                && (beta == 0.0 || tables.zero_points.is_none())
                && tables.scales.is_none()
            {
                let sum = sum + if beta == 0.0 { 0 } else { element(&self.old_output, place) as i128 };
                return Estimate::exact(match (post_ops.is_empty(), tables.is_empty()) {
                    (true, true) => (sum as i32).into(),
                    (true, false) => sum as f64,
                    (false, _) => sum.max(0) as f64,
                });
            }
        }
        let scales = [b, a].map(|numbers| numbers.first().map_or(1.0, |number| number.scale));
        let scaled = scales
            .into_iter()
            .filter(|&scale| scale != 1.0)
            .fold(Estimate::in_f32(sum as f64), Estimate::times);
        self.finish(scaled, bias, output, place)
    }

    fn finish(&self, sum: Estimate, bias: Option<Matrix<'_>>, output: &Matrix<'_>, place: Place) -> Estimate {
        let operand = |matrix: &Matrix<'_>| output::round(F32, covering(matrix, output, place));
        let old_output = || {
            let Tables { scales, zero_points, .. } = &self.epilogue.output;
            let stored = Estimate::exact(operand(&self.old_output));
            let moved = zero_points.map_or(stored, |zero_points| stored.plus(-operand(&zero_points)));
            scales.map_or(moved, |scales| moved.times(operand(&scales)))
        };
        epilogue::finish(&Epilogue { bias, ..self.epilogue }, sum, operand, old_output)
    }
}
