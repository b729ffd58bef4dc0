//! One product.

use zendnnl::{Algorithm, Matmul, MatrixMut, PackedWeights, PostOp, Result, Weights};

use crate::operand::{Operand, Output};
use crate::{Context, Outcome, guarded};

#[cxx::bridge(namespace = "zendnnl::bridge")]
mod ffi {
    extern "C++" {
        include!("tests/gtest/bridge/bridge.h");
        include!("tests/gtest/bridge/operand.h");
        type Context = crate::Context;
        type View<'a> = crate::ffi::View<'a>;
        type Operand<'a> = crate::operand::Operand<'a>;
        type Output<'a> = crate::operand::Output<'a>;
    }

    /// A function by oneDNN's id. It takes `alpha` and `beta` or, if it is binary, `operand`.
    struct PostOp<'a> {
        id: u32,
        alpha: f32,
        beta: f32,
        operand: View<'a>,
    }

    struct Matmul<'a> {
        a: View<'a>,
        b: View<'a>,
        pack_b: bool,
        alpha: f32,
        beta: f32,
        /// Empty for none.
        bias: &'a [f32],
        post_ops: &'a [PostOp<'a>],
    }

    extern "Rust" {
        fn matmul(context: &Context, call: &Matmul, output: &mut [f32], stride: usize) -> Result<()>;
        /// The bare product of any types.
        fn multiply(context: &Context, a: &Operand, b: &Operand, pack_b: bool, output: Output) -> Result<()>;
    }
}

fn matmul(context: &Context, call: &ffi::Matmul, output: &mut [f32], stride: usize) -> Outcome {
    guarded(|| {
        let (a, b) = (call.a.matrix()?, call.b.matrix()?);
        let packed = call.pack_b.then(|| PackedWeights::new(&context.0, b)).transpose()?;
        let post_ops = call.post_ops.iter().map(post_op).collect::<Result<Vec<_>>>()?;

        let matmul = Matmul::new(a, packed.as_ref().map_or(b.into(), Weights::from));
        let matmul = matmul.alpha(call.alpha).beta(call.beta).post_ops(&post_ops);
        let matmul = if call.bias.is_empty() { matmul } else { matmul.bias(call.bias) };
        matmul.run(&context.0, MatrixMut::with_stride(output, a.rows(), b.cols(), stride)?).map(drop)
    })
}

fn multiply(context: &Context, a: &Operand, b: &Operand, pack_b: bool, mut output: Output) -> Outcome {
    guarded(|| {
        let (a, b) = (a.matrix()?, b.matrix()?);
        let packed = pack_b.then(|| PackedWeights::new(&context.0, b)).transpose()?;
        let matmul = Matmul::new(a, packed.as_ref().map_or(b.into(), Weights::from));
        matmul.run(&context.0, output.matrix()?).map(drop)
    })
}

fn post_op<'a>(step: &ffi::PostOp<'a>) -> Result<PostOp<'a>> {
    let algorithm = Algorithm::from_id(step.id)?;
    Ok(match algorithm.binary() {
        Some(function) => PostOp::Binary(function, step.operand.matrix()?),
        None => algorithm.eltwise(step.alpha, step.beta).expect("a select has two operands").into(),
    })
}
