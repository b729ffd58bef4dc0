//! `RMS_NORM` and `NORM`, with the `MUL` and the `ADD` that follow them.

use zendnnl::DataType::F32;
use zendnnl::{Context, Execution, Result, Tensor};

use crate::node::Node;

pub struct Norm<'a> {
    input: Node<'a>,
    output: Node<'a>,
    scale: Option<Node<'a>>,
    shift: Option<Node<'a>>,
}

impl<'a> Norm<'a> {
    /// The norm with which some nodes start, and the number of them that it stands for.
    pub fn starting(nodes: &[Node<'a>]) -> Option<(Self, usize)> {
        let (output, input, epsilon) = (nodes[0], nodes[0].source(0)?, nodes[0].float_parameter(0));
        let is_taken = output.has_at_most(1, 1) && epsilon > 0.0 && epsilon.is_finite();
        if !is_taken || !output.is_dense(F32) || !input.is_input_of(output) {
            return None;
        }
        // ggml computes a node in the place of its source once nothing else needs that.
        let row_in_place = |index: usize, op: &[u8]| {
            let (node, before) = (*nodes.get(index)?, nodes[index - 1]);
            let follows = node.op() == op && node.has_at_most(2, 0) && node.source(0) == Some(before);
            let is_row = |row: &Node<'_>| row.is_dense(F32) && row.shape() == [output.shape()[0], 1, 1, 1];
            node.source(1)
                .filter(|row| follows && node.coincides_with(output) && is_row(row) && !row.overlaps(output))
        };
        let scale = row_in_place(1, b"MUL");
        let shift = scale.and_then(|_| row_in_place(2, b"ADD"));
        Some((Self { input, output, scale, shift }, 1 + scale.iter().chain(&shift).count()))
    }

    /// # Safety
    /// As for [`Step::run`](super::Step::run).
    pub unsafe fn run(&self, context: &Context) -> Result<Execution> {
        // SAFETY: the output is the input, or apart from all that is read.
        unsafe {
            let row = |row: Node<'a>| Tensor::from_bytes(F32, row.bytes(), &row.shape()[..1], None);
            let input = self.input.input_of(self.output)?;
            let mut norm = if self.output.op() == b"NORM" {
                zendnnl::Norm::layer(input)
            } else {
                zendnnl::Norm::rms(input)
            };
            if let Some(scale) = self.scale {
                norm = norm.scale(row(scale)?);
            }
            if let Some(shift) = self.shift {
                norm = norm.shift(row(shift)?);
            }
            norm.epsilon(self.output.float_parameter(0)).run(context, self.output.tensor_mut()?)
        }
    }
}
