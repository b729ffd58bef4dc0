//! The description of a function that is applied to each element, and the rules that it must meet.

use crate::DataType::{self, *};
use crate::error::Result;
use crate::input::{self, of_types};
use crate::raw_tensor::RawTensor;
use crate::{Accuracy, Binary, Eltwise, Input, Tensor};

/// Values pass through f32, which cannot represent every s32.
const TYPES: &[DataType] = &[F32, Bf16, F16, S8, U8];

/// The operation applied to the operands.
#[derive(Clone, Copy, Debug)]
pub enum Operation {
    /// x.
    Copy,
    /// A function of x.
    Unary(Eltwise),
    /// A function of x and y.
    Binary(Binary),
    /// x where the condition is not zero, and y elsewhere.
    Select,
}

/// An operation, not yet checked.
#[derive(Clone, Copy, Debug)]
pub struct Elementwise<'a> {
    /// What is computed.
    pub operation: Operation,
    /// x, y and the condition, as far as the operation has them.
    pub operands: [Option<Input<'a>>; 3],
    /// How closely it is computed.
    pub accuracy: Accuracy,
}

impl Elementwise<'_> {
    /// Checks it, and returns the operands in the shape of the output.
    pub fn check(&self, output: &Tensor<'_>) -> Result<[Option<RawTensor>; 3]> {
        if let Operation::Unary(function) = self.operation {
            function.check("function")?;
        }
        of_types("output", output, TYPES)?;
        let mut operands = [None; 3];
        for ((operand, name), checked) in self.operands.iter().zip(["x", "y", "condition"]).zip(&mut operands)
        {
            if let Some(operand) = operand {
                let raw = of_types(name, &input::resolve(operand, output), TYPES)?;
                *checked = Some(raw.broadcast(name, output.shape())?);
            }
        }
        Ok(operands)
    }
}
