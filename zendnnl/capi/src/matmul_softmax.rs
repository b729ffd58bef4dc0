//! A matmul with a softmax among its post-ops, which the GEMM's epilogue cannot run as it sees only one tile.

use std::ptr::null;

use zendnnl::internal::{Op, refuse_to_record};
use zendnnl::{
    Backend, Binary, Context, Execution, InPlace, Matmul, Matrix, PostOp, Reorder, Result, Softmax,
};
use zendnnl_base::error::invalid;
use zendnnl_base::matmul::{self, Epilogue, PlainWeights};

use crate::args;
use crate::matmul::{multiply, zendnnl_matmul_desc};
use crate::post_op::{self, ZENDNNL_SOFTMAX_OF_ROWS, zendnnl_post_op};
use crate::tensor::{self, ZENDNNL_F32, zendnnl_tensor};
use crate::translate::tables;

/// Each holds a copy of the output.
const MAX_SOFTMAXES: usize = 4;

/// The steps before the last softmax write an f32 copy of the output, and the softmax runs on that. A matmul with K = 0
/// then adds the copy, and runs the remaining steps.
#[cold]
pub unsafe fn multiply_with_softmax(
    context: &Context,
    desc: &zendnnl_matmul_desc,
    post_ops: &[zendnnl_post_op],
) -> Result<Execution> {
    let Some(place) = post_ops.iter().rposition(|post_op| post_op.algorithm == ZENDNNL_SOFTMAX_OF_ROWS)
    else {
        return multiply(context, &zendnnl_matmul_desc { post_op_count: post_ops.len() as i64, ..*desc });
    };
    if post_ops[..place].iter().filter(|post_op| post_op.algorithm == ZENDNNL_SOFTMAX_OF_ROWS).count()
        >= MAX_SOFTMAXES
    {
        return Err(invalid("post_ops", format_args!("at most {MAX_SOFTMAXES} softmaxes"), "more"));
    }
    refuse_to_record(context, "a matmul with a softmax")?;
    let output = desc.c.view("c")?;
    let (old, own) = (output.as_matrix()?, &context.with_backend(Backend::Native)?);
    let (batch, m, n) = (old.batch(), old.rows(), old.cols());
    let mut values = args::filled(0f32, batch.saturating_mul(m).saturating_mul(n), "the input of a softmax")?;
    let copy = zendnnl_tensor {
        data: values.as_mut_ptr().cast(),
        data_type: ZENDNNL_F32,
        strides: [0; _],
        ..desc.c
    };
    let quantization = tables(&output, desc.c_quantization, None, "c")?;
    let layout = |rows, cols| zendnnl::Layout::new(rows, cols).batch(batch);
    let (a, b) = (Matrix::with_layout::<f32>(&[], layout(m, 0))?, Matrix::new::<f32>(&[], 0, n)?);

    // The steps before may write A's scales, so the rest is checked first. Placeholders keep the post-ops'
    // numbers in errors.
    Op::SOFTMAX.require()?;
    let mut steps = vec![PostOp::BinaryWithOutput(Binary::Add); place + 1];
    steps.extend(post_op::lower_from(place + 1, &output, post_ops)?);
    let epilogue = Epilogue { post_ops: &steps, output: quantization.into(), ..Epilogue::default() };
    matmul::check(
        &a.into(),
        &PlainWeights::from(b).check()?,
        &epilogue,
        &output.as_matrix_mut()?.as_matrix(),
    )?;

    if desc.beta != 0.0 {
        Reorder::new(old).dequantize(quantization).run(own, copy.view("c")?.as_matrix_mut()?)?;
    }
    let execution = multiply_with_softmax(
        context,
        &zendnnl_matmul_desc { c: copy, c_quantization: null(), ..*desc },
        &post_ops[..place],
    )?;
    let accuracy = tensor::accuracy(desc.accuracy)?;
    Softmax::new(InPlace)
        .accuracy(accuracy)
        .run(own, zendnnl::TensorMut::new(&mut values, &[batch * m, n])?)?;

    steps[place] = PostOp::Binary(Binary::Add, Matrix::with_layout(&values, layout(m, n))?);
    Matmul::new(a, b)
        .post_ops(&steps[place..])
        .accuracy(accuracy)
        .quantize_output(quantization)
        .run(own, output.as_matrix_mut()?)?;
    Ok(execution)
}
