//! Recognising the epilogues that need no pass of their own: up to two additions, and then one activation.

use zendnnl_base::DataType::{F32, S32};
use zendnnl_base::{Binary, Eltwise};
use zendnnl_ukernel::fused::FusedEpilogue;
use zendnnl_util::Rows;

use super::{AddedAsIntegers, Epilogue, Operand, Step};

/// An epilogue whose operands and output all have contiguous rows of f32, or an empty one into s32.
pub struct Fused {
    /// What the micro-kernel does in its registers.
    pub in_registers: FusedEpilogue,
    /// An activation other than ReLU, which runs between the micro-kernel and the output.
    pub activation: Option<Eltwise>,
    pub output: Rows,
}

impl Fused {
    #[inline]
    pub fn of(epilogue: &Epilogue<'_>, has_integer_sums: bool) -> Option<Self> {
        let output = &epilogue.output;
        if has_integer_sums && !epilogue.is_scaled && output.data_type == S32 {
            let mut fused = Self::storing_to(Rows::of_matrix(output, S32)?);
            fused.in_registers.keeps_integers = true;
            return (epilogue.spec.is_identity() && epilogue.extras.initial.is_none()).then_some(fused);
        }
        let mut fused = Self::storing_to(Rows::of_matrix(output, F32)?);
        epilogue.try_steps(
            AddedAsIntegers::default(),
            #[inline(always)]
            |step| fused.push(epilogue, step),
        )?;
        Some(fused)
    }

    /// No steps.
    #[inline]
    fn storing_to(output: Rows) -> Self {
        Self { in_registers: FusedEpilogue::EMPTY, activation: None, output }
    }

    /// Appends a step, or returns `None` if it cannot be fused.
    #[inline(always)]
    fn push(&mut self, epilogue: &Epilogue<'_>, step: Step<'_>) -> Option<()> {
        match step {
            _ if self.in_registers.has_relu || self.activation.is_some() => return None,
            Step::Binary(Binary::Add, operand) => {
                let addend = match operand {
                    Operand::Matrix(matrix) => Rows::of_matrix(&epilogue.broadcast(matrix), F32)?,
                    Operand::OldOutput => self.output,
                };
                self.in_registers
                    .push_addend(addend.start(epilogue.output.rows, epilogue.output.cols), addend.stride)?;
            }
            Step::Unary(Eltwise::Relu) => self.in_registers.has_relu = true,
            Step::Unary(function) => self.activation = Some(*function),
            _ => return None,
        }
        Some(())
    }
}
