//! The Rust of the README and the docs, with what each block takes for granted. `check.py` keeps them alike.

use zendnnl::group::{Expert, Routing, TopK, routed};
use zendnnl::{
    Append, Attention, CacheMut, Causal, Checkpoint, CheckpointFormat, Context, DataType, GatedActivation,
    Granularity, InPlace, Layout, Matmul, Matrix, MatrixMut, Norm, PackedWeights, Recorder, Result, Softmax,
    Source, Tensor, TensorMut, f16,
};

#[test]
fn readme() -> Result<()> {
    use zendnnl::{Context, Matmul, Matrix, MatrixMut};

    let context = Context::new()?;
    let a = Matrix::new(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], 2, 3)?;
    let b = Matrix::new(&[1.0f32, -1.0, 2.0, 0.0, 3.0, 1.0], 3, 2)?;
    let mut c = [0.0f32; 4];
    Matmul::new(a, b).run(&context, MatrixMut::new(&mut c, 2, 2)?)?; // [14, 2, 32, 2]

    assert_eq!(c, [14.0, 2.0, 32.0, 2.0]);
    let refusal =
        Matmul::new(a, Matrix::new(&[0f32; 20], 5, 4)?).run(&context, MatrixMut::new(&mut c, 2, 2)?);
    assert_eq!(refusal.unwrap_err().to_string(), "invalid b: expected 3 rows, as a is 2x3, found 5x4");
    Ok(())
}

#[test]
fn formats() -> Result<()> {
    let (context, n, k, mut sum) = (Context::new()?, 1, 256, [0.0f32]);
    // Each quant is 1, and so is the scale of each sub-block. No minimum counts.
    let bytes = &[&f16::from_f32(0.5).to_le_bytes()[..], &[0; 2], &[1; 12], &[0x11; 128]].concat();
    let (input, output) = (Matrix::row(&[127.0f32; 256]), MatrixMut::new(&mut sum, 1, 1)?);

    // A GGUF tensor of N rows, with the activations quantised as llama.cpp does it.
    let blocks = Matrix::from_bytes(DataType::Q4_K, bytes, Layout::new(n, k))?;
    let weights = PackedWeights::new(&context, blocks.transposed())?;
    let source = Source::new(input).quantize_dynamically(DataType::S8, Granularity::Group(256));
    Matmul::new(source, &weights).run(&context, output)?;

    assert_eq!(sum, [256.0 * 127.0 * 0.5]);
    Ok(())
}

#[test]
fn checkpoints() -> Result<()> {
    // Eight inputs and outputs, where each quant is 7 and each zero point 5.
    let (context, g_idx, mut sums) = (Context::new()?, &[0; 8], [0.0f32; 8]);
    let (qweight, qzeros) = (Matrix::row(&[0x7777_7777; 8]), Matrix::row(&[0x4444_4444]));
    let scales = Matrix::row(&[0.5f32; 8]);

    let layer = Checkpoint::new(CheckpointFormat::Gptq, 4, qweight, scales);
    let weights = layer.zero_points(qzeros).group_indices(g_idx).pack(&context)?;

    Matmul::new(Matrix::row(&[1.0f32; 8]), &weights).run(&context, MatrixMut::new(&mut sums, 1, 8)?)?;
    assert_eq!(sums, [8.0; 8]);
    Ok(())
}

#[test]
fn attention() -> Result<()> {
    let (context, mut memory, mut means) = (Context::new()?, [[f16::NAN; 4]; 2], [0.0f32; 2]);
    let [keys, values] = memory.each_mut().map(|half| TensorMut::new(half, &[2, 1, 2, 1]).map(CacheMut::new));
    let (mut keys, mut values, output) = (keys?, values?, TensorMut::new(&mut means, &[1, 1, 2, 1])?);
    let (new_keys, new_values) =
        (Tensor::new(&[0.0f32; 2], &[1, 1, 2, 1])?, Tensor::new(&[2.0f32, 6.0], &[1, 1, 2, 1])?);
    let (query, slots, starts, lengths, block_table) =
        (new_values, &[2, 3], &[0, 2], &[2], Matrix::row(&[1]));

    Append::new(new_keys, new_values, slots).run(&context, keys.reborrow(), values.reborrow())?;
    Attention::cached(query, keys.as_cache(), values.as_cache())
        .query_starts(starts)
        .key_lengths(lengths)
        .paged(block_table)
        .causal(Causal::BottomRight)
        .run(&context, output)?;

    assert_eq!(means, [2.0, 4.0]);
    Ok(())
}

#[test]
fn groups() -> Result<()> {
    let (context, mut sum) = (Context::new()?, [0.0f32]);
    let (hidden, logits, output) =
        (Matrix::row(&[100.0f32]), Matrix::row(&[0.0f32; 8]), MatrixMut::new(&mut sum, 1, 1)?);
    let gate_and_up = Matrix::with_layout(&[1.0f32; 16], Layout::new(1, 2).batch(8))?;
    let down = Matrix::with_layout(&[0.5f32; 8], Layout::new(1, 1).batch(8))?;

    // Each of the weights is a batch, with a matrix for each expert.
    let layer = Expert::new(Matmul::new(hidden, gate_and_up))
        .gated(GatedActivation::Silu)
        .down(Matmul::new(Source::previous_output(), down));
    routed(&context, &[layer], Routing::from_logits(logits, TopK::new(8).normalized()), output)?;

    assert_eq!(sum, [5000.0]);
    Ok(())
}

#[test]
fn tensors() -> Result<()> {
    let (context, tokens, width, gamma, mut values) = (Context::new()?, 2, 4, [2.0f32; 4], [3.0f32; 8]);

    let mut states = TensorMut::new(&mut values, &[tokens, width])?;
    Norm::rms(InPlace).scale(&gamma).epsilon(1e-6).run(&context, states.reborrow())?;
    Softmax::new(InPlace).run(&context, states)?;

    assert_eq!(values, [0.25; 8]);
    Ok(())
}

#[test]
fn plans() -> Result<()> {
    let context = Context::new()?;
    let weights = PackedWeights::new(&context, Matrix::row(&[1.0f32, -1.0]))?;
    let (input, next_input, mut scores, mut output) = ([3.0f32], [0.0f32], [0.0f32; 2], [0.0f32; 2]);

    let recorder = Recorder::new(&context);
    Matmul::new(Matrix::row(&input), &weights).run(recorder.context(), MatrixMut::new(&mut scores, 1, 2)?)?;
    Softmax::new(&scores).run(recorder.context(), &mut output)?;
    let (inputs, outputs) = ([(&input).into(), (&weights).into()], [(&output).into()]);
    let plan = recorder.finish(&inputs, &outputs, &[(&scores).into()])?;

    plan.run(&context, &[(&next_input).into(), (&weights).into()], &mut [(&mut output).into()])?;

    assert_eq!(output, [0.5; 2]);
    Ok(())
}
