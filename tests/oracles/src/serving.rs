//! The cases of `serving_cases.py`.

use anyhow::{Context as _, Result, bail};
use zendnnl::group::{Expert, Routing, TopK, routed};
use zendnnl::{
    Append, Attention, Cache, CacheMut, Causal, Context, DataType, GatedActivation, Matmul, PackedWeights,
    Source, Tensor, TensorMut, Weights,
};

use crate::case::Case;

/// A cache of u8 holds FP8.
fn format(cache: Tensor<'_>) -> DataType {
    if cache.data_type() == DataType::U8 { DataType::F8_E4M3 } else { cache.data_type() }
}

fn shaped_like<'a>(tensor: Tensor<'_>, bytes: &'a mut [u8]) -> zendnnl::Result<TensorMut<'a>> {
    TensorMut::from_bytes(tensor.data_type(), bytes, tensor.shape(), None)
}

pub fn attention(case: &Case<'_>, context: &Context) -> Result<()> {
    let cache = |name, tensor| {
        let scales = case.tensor(&format!("{name}_scales"));
        scales.into_iter().fold(Cache::encoded(format(tensor), tensor), Cache::scales)
    };
    let keys = case.tensor("key")?;
    let values = match case.setting("latent") {
        Ok(size) => cache("key", keys.narrowed(3, 0..size)?),
        Err(_) => cache("value", case.tensor("value")?),
    };
    let [starts, lengths] = ["query_starts", "key_lengths"].map(|name| case.list(name, |count| count as i32));

    let mut call = Attention::cached(case.tensor("x")?, cache("key", keys), values);
    call = starts.as_deref().into_iter().fold(call, Attention::query_starts);
    call = lengths.as_deref().into_iter().fold(call, Attention::key_lengths);
    call = case.matrix("block_table").into_iter().fold(call, Attention::paged);
    call = case.setting("scale").into_iter().fold(call, Attention::scale);
    call = case.setting("soft_cap").into_iter().fold(call, Attention::soft_cap);
    call = case.tensor("slopes").into_iter().fold(call, Attention::alibi);
    call = case.tensor("mask").into_iter().fold(call, Attention::mask);
    call = case.tensor("sinks").into_iter().fold(call, Attention::sinks);
    let alignment = if case.setting("top_left")? { Causal::TopLeft } else { Causal::BottomRight };
    if case.setting("causal")? {
        call = call.causal(alignment);
    }
    if let Ok(before) = case.setting("before") {
        call = call.window(alignment, before, case.setting("after")?);
    }

    let Ok(expected) = case.tensor("log_sum_exp") else {
        return case.check_tensor(|output| call.run(context, output));
    };
    let mut bytes = vec![0xff; case.bytes("log_sum_exp")?.len()];
    case.check_tensor(|output| {
        call.run_with_log_sum_exp(context, output, shaped_like(expected, &mut bytes)?)
    })?;
    case.check_also("log_sum_exp", &bytes)
}

/// Every byte of the caches and their scales must be as expected, whether it was to change or not.
pub fn append(case: &Case<'_>, context: &Context) -> Result<()> {
    let names = [["key", "key_scales"], ["value", "value_scales"]];
    let mut memory = names.map(|pair| pair.map(|name| case.bytes(name).unwrap_or_default().to_vec()));
    let mut caches = Vec::new();
    for ([name, scales_name], [bytes, scale_bytes]) in names.into_iter().zip(&mut memory) {
        let tensor = case.tensor(name)?;
        let cache = CacheMut::encoded(format(tensor), shaped_like(tensor, bytes)?);
        caches.push(match case.tensor(scales_name) {
            Ok(scales) if case.setting("dynamic")? => cache.dynamic_scales(shaped_like(scales, scale_bytes)?),
            Ok(scales) => cache.scales(scales),
            Err(_) => cache,
        });
    }
    let [keys, values] = caches.try_into().ok().context("there are two caches")?;
    let slots = case.list("slots", |slot| slot as i32)?;
    Append::new(case.tensor("new_key")?, case.tensor("new_value")?, &slots).run(context, keys, values)?;

    for (name, actual) in names.as_flattened().iter().zip(memory.as_flattened()) {
        let expected = case.bytes(&format!("expected_{name}")).unwrap_or_default();
        if let Some(at) = (0..actual.len()).find(|&at| actual.get(at) != expected.get(at)) {
            bail!("byte {at} of {name} is {:?}, not {:?}", actual.get(at), expected.get(at));
        }
    }
    Ok(())
}

pub fn experts(case: &Case<'_>, context: &Context) -> Result<()> {
    let mut rule = TopK::new(case.setting("k")?);
    if case.setting("normalized")? {
        rule = rule.normalized();
    }
    if case.setting("sigmoid").unwrap_or(false) {
        rule = rule.sigmoid();
    }
    if let Ok(groups) = case.setting("groups") {
        rule = rule.groups(groups, case.setting("kept")?);
    }
    rule = case.matrix("selection_bias").into_iter().fold(rule, TopK::selection_bias);
    rule = case.setting("scale").into_iter().fold(rule, TopK::scale);
    let routing = Routing::from_logits(case.matrix("logits")?, rule);

    let (x, is_packed) = (Source::new(case.matrix("x")?), case.setting("packed")?);
    let activation = if case.setting("oai")? { GatedActivation::SwigluOai } else { GatedActivation::Silu };
    let plain = |name| anyhow::Ok(case.matrix(name)?.transposed());
    let [up, gate, down] =
        ["up", "gate", "down"].map(|name| anyhow::Ok(PackedWeights::new(context, plain(name)?)?));
    let product = |source, name, packed| {
        let weights = if is_packed { Weights::from(packed) } else { plain(name)?.into() };
        let bias = case.matrix(&format!("{name}_bias"));
        anyhow::Ok(bias.into_iter().fold(Matmul::new(source, weights), Matmul::bias))
    };
    let (up, down) = (up?, down?);
    let layer = Expert::new(product(x, "up", &up)?).down(product(Source::previous_output(), "down", &down)?);
    let layer = match &gate {
        Ok(gate) => layer.gated_by(activation, product(x, "gate", gate)?),
        Err(_) => layer.gated(activation),
    };
    case.check(|output| routed(context, &[layer], routing, output))
}
