//! The cases of `checkpoint_cases.py`.

use anyhow::{Context as _, Result, bail};
use zendnnl::{Checkpoint, CheckpointFormat, Context, Matmul, PackedWeights, Quantization, Reorder, Weights};

use crate::case::Case;

/// A case with activations is a matmul, and any other expects the weights themselves.
pub fn integers(case: &Case<'_>, context: &Context) -> Result<()> {
    let format = match &*case.setting::<String>("format")? {
        "gptq" => CheckpointFormat::Gptq,
        "gptq_v2" => CheckpointFormat::GptqV2,
        "awq" => CheckpointFormat::Awq,
        "pack-quantized" => CheckpointFormat::CompressedTensors,
        other => bail!("no format is named {other}"),
    };
    let indices = case.list("group_indices", |index| index as i32).ok();
    let layer =
        Checkpoint::new(format, case.setting("bits")?, case.matrix("weights")?, case.matrix("scales")?);
    let layer = case.matrix("zero_points").into_iter().fold(layer, Checkpoint::zero_points);
    let layer = case.setting("group_size").into_iter().fold(layer, Checkpoint::group_size);
    let layer = indices.as_deref().into_iter().fold(layer, Checkpoint::group_indices);
    let Ok(a) = case.matrix("a") else {
        return case.check(|output| layer.dequantize(context, output));
    };
    case.check(|output| Matmul::new(a, &layer.pack(context)?).run(context, output))
}

/// The same for FP8.
pub fn floats(case: &Case<'_>, context: &Context) -> Result<()> {
    let (weights, scales) = (case.matrix("weights")?, case.matrix("scales")?);
    let block_size = case.setting("block_size").ok();
    let quantization =
        |scales| block_size.into_iter().fold(Quantization::new(scales), Quantization::group_size);
    let Ok(a) = case.matrix("a") else {
        return case
            .check(|output| Reorder::new(weights).dequantize(quantization(scales)).run(context, output));
    };
    let b = Weights::quantized(weights.transposed(), quantization(scales.transposed()));
    case.check(|output| Matmul::new(a, b).run(context, output)).context("plain")?;
    case.check(|output| Matmul::new(a, &PackedWeights::new(context, b)?).run(context, output))
        .context("packed")
}
