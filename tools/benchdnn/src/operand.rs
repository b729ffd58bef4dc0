//! Matrices of seeded random values, and outputs that remember their first result.

use anyhow::{Context, Result, ensure};
use zendnnl::{Matrix, MatrixMut};

#[derive(Clone)]
pub struct Operand {
    values: Vec<f32>,
    rows: usize,
    cols: usize,
    /// Stored column after column.
    transposed: bool,
}

impl Operand {
    /// Values between `-scale` and `scale`.
    pub fn random(
        rng: &mut fastrand::Rng,
        rows: usize,
        cols: usize,
        transposed: bool,
        scale: f32,
    ) -> Result<Self> {
        Self::from_fn(rows, cols, transposed, || (rng.f32() * 2.0 - 1.0) * scale)
    }

    /// NaNs, which show up whatever a call leaves unwritten.
    pub fn poisoned(rows: usize, cols: usize) -> Result<Self> {
        Self::from_fn(rows, cols, false, || f32::NAN)
    }

    fn from_fn(rows: usize, cols: usize, transposed: bool, value: impl FnMut() -> f32) -> Result<Self> {
        let mut values = Vec::new();
        values
            .try_reserve_exact(rows * cols)
            .with_context(|| format!("no memory for a {rows}x{cols} matrix"))?;
        values.resize_with(rows * cols, value);
        Ok(Self { values, rows, cols, transposed })
    }

    pub fn values(&self) -> &[f32] {
        &self.values
    }

    pub fn view(&self) -> Matrix<'_> {
        let view = match self.transposed {
            true => Matrix::new(&self.values, self.cols, self.rows).map(Matrix::transposed),
            false => Matrix::new(&self.values, self.rows, self.cols),
        };
        view.expect("the values fill the shape")
    }
}

/// An output that starts every call with the same contents, and must end every call with the same bits.
pub struct Output {
    initial: Operand,
    current: Operand,
    first_result: Option<Operand>,
}

impl Output {
    pub fn new(initial: Operand) -> Self {
        Self { current: initial.clone(), initial, first_result: None }
    }

    pub fn reset(&mut self) {
        self.current.values.copy_from_slice(&self.initial.values);
    }

    pub fn current(&self) -> &Operand {
        &self.current
    }

    pub fn view_mut(&mut self) -> MatrixMut<'_> {
        let Operand { values, rows, cols, .. } = &mut self.current;
        MatrixMut::new(values, *rows, *cols).expect("the values fill the shape")
    }

    /// Has `verify` compare the first result with the initial contents and the reference.
    pub fn check(&mut self, verify: impl FnOnce(Matrix<'_>, Matrix<'_>) -> Result<()>) -> Result<()> {
        let Some(first) = &self.first_result else {
            ensure!(!self.current.values.iter().any(|value| value.is_nan()), "the output holds a NaN");
            verify(self.initial.view(), self.current.view())?;
            self.first_result = Some(self.current.clone());
            return Ok(());
        };
        ensure!(first.values == self.current.values, "two calls gave different results");
        Ok(())
    }
}
