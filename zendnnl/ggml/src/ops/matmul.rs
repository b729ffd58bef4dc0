//! `MUL_MAT`.

use zendnnl::DataType::F32;
use zendnnl::{Context, Execution, Layout, Matmul, MatrixMut, Result, group};

use super::operands::{Activations, Held, Operands, Rounding, matrices};
use crate::node::Node;

/// Matmuls of the same activations, each by one matrix of weights. They share a parallel region.
pub struct Projections<'a>(Vec<Operands<'a>>);

impl<'a> Projections<'a> {
    /// Those with which some nodes start, and their number.
    pub fn starting(nodes: &[Node<'a>]) -> Option<(Self, usize)> {
        let mut all: Vec<Operands<'a>> = Vec::new();
        for next in nodes.iter().map_while(|&node| Self::one(node)) {
            let can_join = |earlier: &Operands<'a>| {
                (earlier.input, earlier.rounding == Rounding::Bf16)
                    == (next.input, next.rounding == Rounding::Bf16)
                    && !earlier.output.overlaps(next.weights)
                    && ![earlier.output, earlier.weights].into_iter().any(|used| next.output.overlaps(used))
            };
            if !all.iter().all(can_join) {
                break;
            }
            all.push(next);
        }
        let count = all.len();
        (count > 0).then_some((Self(all), count))
    }

    fn one(node: Node<'a>) -> Option<Operands<'a>> {
        let operands = Operands::of(node, 2).filter(|_| node.op() == b"MUL_MAT" && super::is_apart(node))?;
        (operands.weights.shape()[2..] == [1, 1] && operands.input.row_stride(1..4).is_some())
            .then_some(operands)
    }

    /// # Safety
    /// As for [`Step::run`](super::Step::run).
    pub unsafe fn run(&self, context: &Context) -> Result<Execution> {
        let m = self.0[0].input.shape()[1..].iter().product();
        // SAFETY: the outputs are apart from each other, and from all that is read.
        unsafe {
            let activations = Activations::new(context, &self.0[0])?;
            let held: Vec<_> = self.0.iter().map(|one| Held::new(context, one.weights)).collect();
            let (mut matmuls, mut outputs) = (Vec::new(), Vec::new());
            for (Operands { output, rounding, .. }, weights) in self.0.iter().zip(&held) {
                matmuls.push(Matmul::new(rounding.of(activations.rows([0, 0], m, 1..4)?), weights.get()?));
                outputs.push(MatrixMut::from_bytes(
                    F32,
                    output.bytes_mut(),
                    Layout::new(m, output.shape()[0]),
                )?);
            }
            group::parallel(context, &matmuls, &mut outputs)
        }
    }
}

/// Any matmul, such as those of attention without `FLASH_ATTN_EXT`. Each matrix of the weights serves a run of the input's.
pub struct Batched<'a>(Operands<'a>);

impl<'a> Batched<'a> {
    pub fn of(node: Node<'a>) -> Option<Self> {
        Operands::of(node, 2).map(Self)
    }

    /// # Safety
    /// As for [`Step::run`](super::Step::run).
    pub unsafe fn run(&self, context: &Context) -> Result<Execution> {
        let Operands { weights, input, output, rounding } = self.0;
        let ([_, n, weight_heads, weight_batch], [_, m, heads, batch]) = (weights.shape(), input.shape());
        let (shared_heads, shared_batch) = (heads / weight_heads, batch / weight_batch);
        // The heads that share weights are one matrix if their rows are evenly spaced, and the weights are then read once.
        let (merged, axes) = if input.row_stride(1..3).is_some() { (shared_heads, 1..3) } else { (1, 1..2) };
        // SAFETY: the output is apart from all that is read.
        unsafe {
            let activations = Activations::new(context, &self.0)?;
            let (mut matmuls, mut outputs) = (Vec::new(), Vec::new());
            for (index, bytes) in
                output.bytes_mut().chunks_exact_mut(F32.bytes_for(merged * m * n)).enumerate()
            {
                let (head, item) = (index * merged % heads, index * merged / heads);
                let offset =
                    head / shared_heads * weights.strides()[2] + item / shared_batch * weights.strides()[3];
                let rows = activations.rows([head, item], merged * m, axes.clone())?;
                matmuls.push(Matmul::new(rounding.of(rows), matrices(weights, offset, n, 1)?));
                outputs.push(MatrixMut::from_bytes(F32, bytes, Layout::new(merged * m, n))?);
            }
            group::parallel(context, &matmuls, &mut outputs)
        }
    }
}
