//! Attention, and appending to a KV cache.

use pyo3::prelude::*;
use zendnnl::{Append, Attention, Cache, CacheMut, Causal, DataType};

use crate::array::{Array, Element, Needs};
use crate::call::{Call, Object};
use crate::error::{Count, Result};
use crate::functions::{self, choose};

const ALIGNMENTS: &[(&str, Causal)] = &[("top_left", Causal::TopLeft), ("bottom_right", Causal::BottomRight)];

/// The array, the format of its bytes, and its scales.
type Stored<'py> = (Object<'py>, Option<String>, Option<Object<'py>>);

/// The library views FP8 as bytes.
fn format_and_view(array: Array, format: &Option<String>) -> Result<(DataType, Array)> {
    let format = functions::format(format.as_deref())?.map_or_else(|| array.data_type(), Ok)?;
    let mut view = array;
    if array.element == Element::Number(DataType::F8_E4M3) {
        view.element = Element::Number(DataType::U8);
    }
    Ok((format, view))
}

fn cache<'a, 'py>(
    call: &mut Call<'py>,
    name: &'static str,
    (array, format, scales): &Stored<'py>,
) -> Result<Cache<'a>> {
    let needs = if format.is_some() { Needs::DenseRows } else { Needs::Nothing };
    let (format, array) = format_and_view(call.input(name, array, needs)?, format)?;
    Ok(call
        .optional_tensor("scales", scales)?
        .into_iter()
        .fold(Cache::encoded(format, array.tensor()?), Cache::scales))
}

#[pyfunction]
pub fn attention<'py>(
    query: &Object<'py>,
    key: Stored<'py>,
    value: Stored<'py>,
    out: &Object<'py>,
    log_sum_exp: Option<Object<'py>>,
    mask: Option<Object<'py>>,
    causal: Option<&str>,
    window: Option<(Count, Count)>,
    scale: Option<f32>,
    soft_cap: Option<f32>,
    sinks: Option<Object<'py>>,
    alibi: Option<Object<'py>>,
    query_starts: Option<Object<'py>>,
    key_lengths: Option<Object<'py>>,
    block_table: Option<Object<'py>>,
) -> Result<()> {
    let mut call = Call::new(query.py())?;
    let out = call.output("out", out, Needs::Nothing)?.tensor_mut()?;
    let sums = call
        .optional_output("log_sum_exp", &log_sum_exp, Needs::Nothing)?
        .map(|sums| sums.tensor_mut())
        .transpose()?;
    let causal = causal.map(|name| choose("causal", ALIGNMENTS, name)).transpose()?;

    let (keys, values) = (cache(&mut call, "key", &key)?, cache(&mut call, "value", &value)?);
    let mut op = Attention::cached(call.tensor("query", query)?, keys, values);
    op = causal.into_iter().fold(op, Attention::causal);
    if let Some((Count(before), Count(after))) = window {
        op = op.window(causal.unwrap_or(Causal::BottomRight), before, after);
    }
    op = scale.into_iter().fold(op, Attention::scale);
    op = soft_cap.into_iter().fold(op, Attention::soft_cap);
    op = call.optional_tensor("mask", &mask)?.into_iter().fold(op, Attention::mask);
    op = call.optional_tensor("sinks", &sinks)?.into_iter().fold(op, Attention::sinks);
    op = call.optional_tensor("alibi", &alibi)?.into_iter().fold(op, Attention::alibi);
    op = call.optional_i32s("query_starts", &query_starts)?.into_iter().fold(op, Attention::query_starts);
    op = call.optional_i32s("key_lengths", &key_lengths)?.into_iter().fold(op, Attention::key_lengths);
    op = call.optional_matrix("block_table", &block_table)?.into_iter().fold(op, Attention::paged);
    call.compute("attention", |context| match sums {
        Some(sums) => op.run_with_log_sum_exp(context, out, sums),
        None => op.run(context, out),
    })
}

fn target<'a, 'py>(
    call: &mut Call<'py>,
    name: &'static str,
    (array, format, scales): &Stored<'py>,
    is_dynamic: bool,
) -> Result<CacheMut<'a>> {
    let needs = if format.is_some() { Needs::DenseRows } else { Needs::Nothing };
    let (format, array) = format_and_view(call.written(name, array, needs, true)?, format)?;
    let cache = CacheMut::encoded(format, array.tensor_mut()?);
    Ok(match scales {
        Some(scales) if is_dynamic => {
            cache.dynamic_scales(call.written("scales", scales, Needs::Nothing, true)?.tensor_mut()?)
        }
        Some(scales) => cache.scales(call.tensor("scales", scales)?),
        None => cache,
    })
}

#[pyfunction]
pub fn append<'py>(
    key: &Object<'py>,
    value: &Object<'py>,
    slots: &Object<'py>,
    key_cache: Stored<'py>,
    value_cache: Stored<'py>,
    is_dynamic: [bool; 2],
) -> Result<()> {
    let mut call = Call::new(key.py())?;
    let keys = target(&mut call, "key_cache", &key_cache, is_dynamic[0])?;
    let values = target(&mut call, "value_cache", &value_cache, is_dynamic[1])?;
    let slots = call.input("slots", slots, Needs::List)?.i32s()?;
    let op = Append::new(call.tensor("key", key)?, call.tensor("value", value)?, slots);
    call.compute("append", |context| op.run(context, keys, values))
}
