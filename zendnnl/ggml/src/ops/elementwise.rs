//! `ADD`, `MUL` and `GLU`.

use zendnnl::DataType::F32;
use zendnnl::{
    Binary, Context, Elementwise, Execution, GatedActivation, Layout, Matrix, MatrixMut, Result, internal,
};

use crate::node::Node;

/// A sum or a product of f32, such as a residual or a bias.
pub struct Arithmetic<'a> {
    operands: [Node<'a>; 2],
    output: Node<'a>,
}

impl<'a> Arithmetic<'a> {
    pub fn of(output: Node<'a>) -> Option<Self> {
        let operands = [output.source(0)?, output.source(1)?];
        // ggml can also tile an axis that is longer than 1, which zendnnl cannot.
        let broadcasts = |node: Node<'_>| {
            node.shape().into_iter().zip(output.shape()).all(|(size, all)| size == 1 || size == all)
        };
        let can_read = operands.into_iter().all(|node| node.is_input_of(output) && broadcasts(node));
        (output.has_at_most(2, 0) && output.is_dense(F32) && can_read).then_some(Self { operands, output })
    }

    /// # Safety
    /// As for [`Step::run`](super::Step::run).
    pub unsafe fn run(&self, context: &Context) -> Result<Execution> {
        let function = if self.output.op() == b"ADD" { Binary::Add } else { Binary::Mul };
        // SAFETY: each operand is the output, or apart from it.
        unsafe {
            let [x, y] = self.operands.map(|operand| operand.input_of(self.output));
            Elementwise::binary(function, x?, y?).run(context, self.output.tensor_mut()?)
        }
    }
}

/// The activation of a gated MLP.
pub struct Gate<'a> {
    activation: GatedActivation,
    /// The tensors of the gates and of the values, and the columns at which they start. Both may be halves of one.
    inputs: [(Node<'a>, usize); 2],
    output: Node<'a>,
}

impl<'a> Gate<'a> {
    /// The parameter that says whether the gates are the second half.
    const IS_SWAPPED: usize = 1;

    pub fn of(output: Node<'a>) -> Option<Self> {
        let activation = match output.function() {
            b"SWIGLU" => GatedActivation::Silu,
            b"GEGLU_ERF" => GatedActivation::Gelu,
            _ => return None,
        };
        let (first, half) = (output.source(0)?, output.shape()[0]);
        let inputs = match output.source(1) {
            Some(second) => [(first, 0), (second, 0)],
            None if output.parameter(Self::IS_SWAPPED) == 0 => [(first, 0), (first, half)],
            None => [(first, half), (first, 0)],
        };
        let has_rows =
            |(node, _): &(Node<'_>, _)| node.is_input_of(output) && node.row_stride(1..4).is_some();
        (output.has_at_most(2, 2) && output.is_dense(F32) && inputs.iter().all(has_rows)).then_some(Self {
            activation,
            inputs,
            output,
        })
    }

    /// # Safety
    /// As for [`Step::run`](super::Step::run).
    pub unsafe fn run(&self, context: &Context) -> Result<Execution> {
        let [cols, rows @ ..] = self.output.shape();
        let layout = Layout::new(rows.iter().product(), cols);
        // SAFETY: the output is apart from all that is read.
        unsafe {
            let [gates, values] = self.inputs.map(|(node, first)| {
                let stride = node.row_stride(1..4).expect("it was checked") / F32.bytes_for(1);
                Matrix::from_bytes(F32, &node.bytes()[F32.bytes_for(first)..], layout.stride(stride))
            });
            let output = MatrixMut::from_bytes(F32, self.output.bytes_mut(), layout)?;
            internal::gate(context, self.activation, [gates?, values?], output)
        }
    }
}
