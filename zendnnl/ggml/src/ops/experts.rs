//! `MUL_MAT_ID`.

use zendnnl::DataType::{F32, S32};
use zendnnl::group::Expert;
use zendnnl::{Context, Execution, Layout, Matmul, Matrix, MatrixMut, Result, internal};

use super::operands::{Activations, Held, Operands};
use crate::node::Node;

/// A matmul by the expert that each slot of each token names.
pub struct Experts<'a> {
    operands: Operands<'a>,
    ids: Node<'a>,
}

impl<'a> Experts<'a> {
    pub fn of(node: Node<'a>) -> Option<Self> {
        let (operands, ids) = (Operands::of(node, 3)?, node.source(2)?);
        let has_row_for_each = [1, ids.shape()[0]].contains(&operands.input.shape()[1]);
        (ids.has_rows_of(|format| format == S32)
            && has_row_for_each
            && operands.input.row_stride(1..3).is_some())
        .then_some(Self { operands, ids })
    }

    /// # Safety
    /// As for [`Step::run`](super::Step::run).
    pub unsafe fn run(&self, context: &Context) -> Result<Execution> {
        let Operands { weights, input, output, rounding } = self.operands;
        let [n, slots, tokens, _] = output.shape();
        let ids_layout =
            Layout::new(tokens, slots).stride((self.ids.strides()[1] / S32.bytes_for(1)).max(slots));
        // SAFETY: the output is apart from all that is read.
        unsafe {
            let (activations, weights) =
                (Activations::new(context, &self.operands)?, Held::new(context, weights));
            let rows = activations.rows([0, 0], input.shape()[1] * tokens, 1..3)?;
            internal::selected_experts(
                context,
                &Expert::new(Matmul::new(rounding.of(rows), weights.get()?)),
                Matrix::from_bytes(S32, self.ids.bytes(), ids_layout)?,
                MatrixMut::from_bytes(F32, output.bytes_mut(), Layout::new(tokens * slots, n))?,
            )
        }
    }
}
