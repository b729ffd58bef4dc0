//! Matrix multiplication, one element at a time.

use zendnnl_base::matmul::Epilogue;
use zendnnl_base::{Binary, Matrix, PostOp};

use crate::estimate::{ROUNDING, TINY};
use crate::{Estimate, Mismatch, eltwise};

/// The columns of B that are decoded together, so that neither layout is read a value to a cache line.
const BAND: usize = 16;

/// What is known of the operands, which sets the bound on the error of a sum of K products.
#[derive(Clone, Copy, Debug)]
pub enum Data {
    /// Random, with products of zero mean: 2⁻²³·(2 + √K)·Σ|ab|.
    ZeroMean,
    /// Anything: 2⁻²³·(2 + K)·Σ|ab|.
    Any,
}

/// `post_ops(alpha·a·b + beta·old_output + bias)`. The shapes must fit one another.
#[derive(Clone, Copy, Debug)]
pub struct Matmul<'a> {
    /// M×K.
    pub a: Matrix<'a>,
    /// K×N.
    pub b: Matrix<'a>,
    /// What follows the sums.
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
    /// of every column, and returns the number of elements checked.
    pub fn verify_within(&self, output: &Matrix<'_>, budget: usize) -> Result<usize, Mismatch> {
        let (m, k, n) = (self.a.rows(), self.a.cols(), self.b.cols());
        let bands = n.div_ceil(BAND);
        let period = (m * n).saturating_mul(k).div_ceil(budget).clamp(1, bands.max(1));

        let (mut a_row, mut b_band, mut checked) = (vec![0.0; k], vec![0.0; BAND * k], 0);
        for band in 0..bands {
            let cols = band * BAND..n.min((band + 1) * BAND);
            for i in 0..k {
                for col in cols.clone() {
                    b_band[col % BAND * k + i] = element(&self.b, i, col);
                }
            }
            for row in (0..m).filter(|&row| row % period == band % period || row + 1 == m) {
                for (i, value) in a_row.iter_mut().enumerate() {
                    *value = element(&self.a, row, i);
                }
                for col in cols.clone() {
                    let expected = self.finish(self.dot(&a_row, &b_band[col % BAND * k..][..k]), row, col);
                    let actual = element(output, row, col);
                    if !expected.admits(actual) {
                        return Err(Mismatch { row, col, expected, actual });
                    }
                }
                checked += cols.len();
            }
        }
        Ok(checked)
    }

    fn dot(&self, a: &[f64], b: &[f64]) -> Estimate {
        let (value, magnitude) =
            a.iter().zip(b).fold((0.0, 0.0), |(sum, size), (a, b)| (sum + a * b, size + (a * b).abs()));
        let k = a.len() as f64;
        let growth = match self.data {
            Data::ZeroMean => k.sqrt(),
            Data::Any => k,
        };
        Estimate { value, error: 2.0 * ROUNDING * (2.0 + growth) * magnitude + k * TINY }
    }

    fn finish(&self, sum: Estimate, row: usize, col: usize) -> Estimate {
        let Epilogue { alpha, beta, bias, post_ops } = self.epilogue;
        let mut x = if alpha == 1.0 { sum } else { sum.times(alpha.into()) };
        if beta != 0.0 {
            let old = Estimate::exact(element(&self.old_output, row, col)).times(beta.into());
            x = x.widened(old.error).plus(old.value);
        }
        if let Some(bias) = &bias {
            x = x.plus(element(bias, 0, col));
        }
        post_ops.iter().fold(x, |x, post_op| match post_op {
            PostOp::Eltwise(function) => eltwise::estimate(*function, x),
            PostOp::Binary(operation, operand) => {
                binary(*operation, x, element(operand, row % operand.rows(), col % operand.cols()))
            }
            PostOp::BinaryWithOutput(operation) => binary(*operation, x, element(&self.old_output, row, col)),
            _ => unreachable!("{post_op:?} has no reference"),
        })
    }
}

fn binary(operation: Binary, x: Estimate, y: f64) -> Estimate {
    match operation {
        Binary::Add => x.plus(y),
        Binary::Mul => x.times(y),
        _ => unreachable!("{operation:?} has no reference"),
    }
}

fn element(matrix: &Matrix<'_>, row: usize, col: usize) -> f64 {
    matrix.get(row, col).expect("the shapes fit one another")
}
