//! The dense memory that operators read and write, in any type.

pub use ffi::{Operand, Output};
use zendnnl::{InPlace, Input, Layout, Matrix, MatrixMut, Result, Tensor, TensorMut};

#[cxx::bridge(namespace = "zendnnl::bridge")]
mod ffi {
    /// `{}` stands for none. Where an operator may work in place, it stands for the output.
    struct Operand<'a> {
        data_type: &'a str,
        shape: &'a [usize],
        bytes: &'a [u8],
    }

    /// `{}` stands for none.
    struct Output<'a> {
        data_type: &'a str,
        shape: &'a [usize],
        bytes: &'a mut [u8],
    }
}

impl<'a> Operand<'a> {
    pub fn given(&self) -> Option<&Self> {
        (!self.data_type.is_empty()).then_some(self)
    }

    pub fn tensor(&self) -> Result<Tensor<'a>> {
        Tensor::from_bytes(self.data_type.parse()?, self.bytes, self.shape, None)
    }

    pub fn input(&self) -> Result<Input<'a>> {
        self.given().map_or(Ok(InPlace.into()), |operand| operand.tensor().map(Input::from))
    }

    pub fn matrix(&self) -> Result<Matrix<'a>> {
        Matrix::from_bytes(self.data_type.parse()?, self.bytes, layout(self.shape))
    }
}

impl Output<'_> {
    pub fn given(&mut self) -> Option<&mut Self> {
        (!self.data_type.is_empty()).then_some(self)
    }

    pub fn tensor(&mut self) -> Result<TensorMut<'_>> {
        TensorMut::from_bytes(self.data_type.parse()?, self.bytes, self.shape, None)
    }

    pub fn matrix(&mut self) -> Result<MatrixMut<'_>> {
        MatrixMut::from_bytes(self.data_type.parse()?, self.bytes, layout(self.shape))
    }
}

fn layout(shape: &[usize]) -> Layout {
    match *shape {
        [cols] => Layout::new(1, cols),
        [rows, cols] => Layout::new(rows, cols),
        [batch, rows, cols] => Layout::new(rows, cols).batch(batch),
        _ => panic!("no matrix has the shape {shape:?}"),
    }
}
