//! The cases of `pytorch_cases.py`.

use anyhow::{Result, bail};
use zendnnl::{
    Algorithm, Attention, BatchNorm, Causal, Compare, Context, Conv, DataType, Elementwise, Embedding,
    EmbeddingTable, Filter, Matmul, Norm, Pool, Reduction, Rotary, Softmax, TensorMut,
};

use crate::case::Case;

pub fn replay(operator: &str, case: &Case<'_>, context: &Context) -> Result<()> {
    if operator == "embedding" {
        return embedding(case, context);
    }
    let (x, is) = (case.tensor("x")?, |name| case.setting(name).unwrap_or(false));
    let pair = |name| anyhow::Ok(<[usize; 2]>::try_from(&case.list(name, |size| size as usize)?[..])?);
    match operator {
        "elementwise" => {
            let algorithm = Algorithm::from_id(case.setting("id")?)?;
            let call = match (
                algorithm.eltwise(case.setting("alpha")?, case.setting("beta")?),
                algorithm.binary(),
            ) {
                (Some(function), _) => Elementwise::unary(function, x),
                (_, Some(function)) => Elementwise::binary(function, x, case.tensor("y")?),
                _ => Elementwise::select(case.tensor("condition")?, x, case.tensor("y")?),
            };
            case.check_tensor(|output| call.run(context, output))
        }
        "linear" => {
            let call = Matmul::new(case.matrix("x")?, case.matrix("weights")?.transposed())
                .bias(case.matrix("bias")?);
            case.check(|output| call.run(context, output))
        }
        "softmax" => {
            let call = Softmax::new(x).axis(case.setting("axis")?);
            let call = if is("log") { call.log() } else { call };
            case.check_tensor(|output| if is("min") { call.softmin() } else { call }.run(context, output))
        }
        "norm" => {
            let call = if is("centres") { Norm::layer(x).shift(case.tensor("shift")?) } else { Norm::rms(x) };
            let call = call.scale(case.tensor("scale")?);
            let Ok(mut residual) = case.list("residual", |value| value as f32) else {
                return case.check_tensor(|output| call.run(context, output));
            };
            case.check_tensor(|output| {
                call.run_with_residual(context, TensorMut::new(&mut residual, x.shape())?, output)
            })
        }
        "batch_norm" => {
            let call = BatchNorm::new(x, 1, case.tensor("mean")?, case.tensor("variance")?);
            let call = call.scale(case.tensor("scale")?).shift(case.tensor("shift")?);
            case.check_tensor(|output| call.run(context, output))
        }
        "rotary" => {
            let call = Rotary::new(x, case.tensor("cos")?, case.tensor("sin")?);
            case.check_tensor(|output| {
                if is("interleaved") { call.interleaved() } else { call }.run(context, output)
            })
        }
        "attention" => {
            let call = Attention::new(x, case.tensor("key")?, case.tensor("value")?);
            let call = case
                .setting("scale")
                .into_iter()
                .fold(case.tensor("mask").into_iter().fold(call, Attention::mask), Attention::scale);
            let call = match &*case.setting::<String>("causal")? {
                "top_left" => call.causal(Causal::TopLeft),
                "bottom_right" => call.causal(Causal::BottomRight),
                _ => call,
            };
            case.check_tensor(|output| call.run(context, output))
        }
        "conv" => {
            let filter =
                Filter::grouped(case.tensor("weights")?.permuted(&[2, 3, 1, 0])?, case.setting("groups")?);
            let call = Conv::new(x, filter)
                .strides(pair("strides")?)
                .dilation(pair("dilation")?)
                .bias(case.matrix("bias")?);
            let call = call.padding(pair("vertical")?, pair("horizontal")?);
            case.check_tensor(|output| call.run(context, output))
        }
        "pool" => {
            let call = match &*case.setting::<String>("kind")? {
                "max" => Pool::max(x, pair("window")?),
                "average" => Pool::average(x, pair("window")?),
                _ => Pool::average_with_padding(x, pair("window")?),
            };
            let call = call.strides(pair("strides")?).padding(pair("vertical")?, pair("horizontal")?);
            case.check_tensor(|output| call.run(context, output))
        }
        "compare" => {
            let of = Compare::new(x, case.tensor("y")?).tolerance(case.setting("tolerance")?).run(context)?;
            let statistics =
                [of.match_percent, of.max_deviation, of.mean_deviation, of.min_deviation, of.relative_error];
            case.check_tensor(|output| {
                Elementwise::copy(&statistics.map(|value| value as f32)).run(context, output)
            })
        }
        _ => bail!("no operator is named {operator}"),
    }
}

fn embedding(case: &Case<'_>, context: &Context) -> Result<()> {
    let table = match case.setting::<DataType>("rowwise") {
        Ok(data_type) => EmbeddingTable::rowwise(
            data_type,
            case.bytes("table")?,
            case.setting("cols")?,
            case.setting("scale_type")?,
        )?,
        Err(_) => case.matrix("table")?.into(),
    };
    let (indices, offsets) =
        (case.list("indices", |index| index as i64)?, case.list("offsets", |offset| offset as i64)?);
    let weights = case.list("weights", |weight| weight as f32).ok();
    let call = match &*case.setting::<String>("mode")? {
        "sum" => Embedding::bags(table, &indices, &offsets, Reduction::Sum),
        "mean" => Embedding::bags(table, &indices, &offsets, Reduction::Mean),
        "max" => Embedding::bags(table, &indices, &offsets, Reduction::Max),
        _ => Embedding::lookup(table, &indices),
    };
    let call = case
        .setting("padding")
        .into_iter()
        .fold(weights.as_deref().into_iter().fold(call, Embedding::weights), Embedding::padding_index);
    let call = if case.setting("has_last")? { call.include_last_offset() } else { call };
    case.check(|output| call.run(context, output))
}
