//! One case: a safetensors file of operands, with its settings as metadata.

use std::collections::HashMap;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use safetensors::{Dtype, SafeTensors};
use zendnnl::{DataType, Layout, Matrix, MatrixMut, Tensor, TensorMut};

pub struct Case<'a> {
    tensors: SafeTensors<'a>,
    settings: HashMap<String, String>,
}

impl<'a> Case<'a> {
    pub fn new(file: &'a [u8]) -> Result<Self> {
        let settings = SafeTensors::read_metadata(file)?.1.metadata().clone().unwrap_or_default();
        Ok(Self { tensors: SafeTensors::deserialize(file)?, settings })
    }

    pub fn setting<T: FromStr>(&self, name: &str) -> Result<T> {
        self.settings.get(name).and_then(|text| text.parse().ok()).with_context(|| format!("no valid {name}"))
    }

    pub fn bytes(&self, name: &str) -> Result<&'a [u8]> {
        Ok(self.tensors.tensor(name)?.data())
    }

    /// The last two axes are the rows and columns, and any others the batch.
    pub fn matrix(&self, name: &str) -> Result<Matrix<'a>> {
        let (data_type, layout) = self.form(name)?;
        Ok(Matrix::from_bytes(data_type, self.bytes(name)?, layout)?)
    }

    pub fn tensor(&self, name: &str) -> Result<Tensor<'a>> {
        Ok(Tensor::from_bytes(
            self.form(name)?.0,
            self.bytes(name)?,
            self.tensors.tensor(name)?.shape(),
            None,
        )?)
    }

    /// The elements of a tensor that Rust is to have as a slice.
    pub fn list<T>(&self, name: &str, convert: fn(f64) -> T) -> Result<Vec<T>> {
        Ok(elements(self.matrix(name)?).map(convert).collect())
    }

    /// Has `compute` fill an output like the expected one, and compares each element within its tolerance.
    pub fn check<T>(&self, compute: impl FnOnce(MatrixMut<'_>) -> zendnnl::Result<T>) -> Result<()> {
        let (data_type, layout) = self.form("expected")?;
        self.check_bytes(|bytes| compute(MatrixMut::from_bytes(data_type, bytes, layout)?))
    }

    /// The same for an operator on tensors.
    pub fn check_tensor<T>(&self, compute: impl FnOnce(TensorMut<'_>) -> zendnnl::Result<T>) -> Result<()> {
        let expected = self.tensor("expected")?;
        self.check_bytes(|bytes| {
            compute(TensorMut::from_bytes(expected.data_type(), bytes, expected.shape(), None)?)
        })
    }

    /// Compares a further output with the tensor `name`, within `NAME_tolerance`.
    pub fn check_also(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.compare(name, &format!("{name}_tolerance"), bytes).context(name.to_owned())
    }

    fn check_bytes<T>(&self, compute: impl FnOnce(&mut [u8]) -> zendnnl::Result<T>) -> Result<()> {
        let mut bytes = vec![0xff; self.bytes("expected")?.len()];
        compute(&mut bytes)?;
        self.compare("expected", "tolerance", &bytes)
    }

    fn compare(&self, expected: &str, tolerance: &str, bytes: &[u8]) -> Result<()> {
        let (data_type, layout) = self.form(expected)?;
        let actual = elements(Matrix::from_bytes(data_type, bytes, layout)?);
        let bounds = elements(self.matrix(expected)?).zip(elements(self.matrix(tolerance)?));
        for (index, (actual, (expected, tolerance))) in actual.zip(bounds).enumerate() {
            let agrees = actual == expected
                || (actual.is_nan() && expected.is_nan())
                || (actual - expected).abs() <= tolerance;
            ensure!(agrees, "element {index} is {actual:e}, not {expected:e} to within {tolerance:.1e}");
        }
        Ok(())
    }

    fn form(&self, name: &str) -> Result<(DataType, Layout)> {
        let tensor = self.tensors.tensor(name)?;
        let data_type = match tensor.dtype() {
            Dtype::F32 => DataType::F32,
            Dtype::BF16 => DataType::Bf16,
            Dtype::F16 => DataType::F16,
            Dtype::F8_E4M3 => DataType::F8_E4M3,
            Dtype::I32 => DataType::S32,
            Dtype::I8 => DataType::S8,
            Dtype::U8 => DataType::U8,
            other => bail!("{name} is {other}"),
        };
        let mut axes = tensor.shape().iter().rev().copied();
        let (cols, rows) = (axes.next().unwrap_or(1), axes.next().unwrap_or(1));
        Ok((data_type, Layout::new(rows, cols).batch(axes.product())))
    }
}

fn elements(matrix: Matrix<'_>) -> impl Iterator<Item = f64> {
    let items = (0..matrix.batch()).filter_map(move |item| matrix.item(item));
    items.flat_map(|m| (0..m.rows() * m.cols()).filter_map(move |i| m.get(i / m.cols(), i % m.cols())))
}
