//! Attention, its KV cache, and rotary embedding.

use zendnnl::{Append, Attention, Cache, CacheMut, Causal, Result, Rotary};
use zendnnl_base::error::invalid;

use crate::args::{self, choice};
use crate::call;
use crate::context::zendnnl_call;
use crate::status::zendnnl_status;
use crate::tensor::{ZENDNNL_S32, accuracy, zendnnl_accuracy, zendnnl_tensor};
use crate::view::View;

/// Which later keys are hidden.
pub type zendnnl_causal = i32;
/// None.
pub const ZENDNNL_CAUSAL_NONE: zendnnl_causal = 0;
/// The first query sees only the first key.
pub const ZENDNNL_CAUSAL_TOP_LEFT: zendnnl_causal = 1;
/// The last query sees every key: the queries are the newest tokens in a cache.
pub const ZENDNNL_CAUSAL_BOTTOM_RIGHT: zendnnl_causal = 2;

/// softmax(scale * Q K' + mask) V. Each tensor is floats with the axes [batch, heads, tokens, size]. K and V may also be
/// s8, F8_E4M3, Q8_0 or Q4_0; the last two need dense rows and strides in whole blocks.
#[repr(C)]
pub struct zendnnl_attention_desc {
    /// Of this struct.
    pub size: usize,
    /// Q.
    pub query: zendnnl_tensor,
    /// K, whose heads divide those of Q.
    pub key: zendnnl_tensor,
    /// V.
    pub value: zendnnl_tensor,
    /// Zeros for a query that sees no key.
    pub output: zendnnl_tensor,
    /// Absent; floats to add; or u8, in which zero hides a key. It is broadcast to [batch, heads, queries, keys].
    pub mask: zendnnl_tensor,
    /// Which later keys are hidden.
    pub causal: zendnnl_causal,
    /// NULL means 1 / sqrt(size).
    pub scale: *const f32,
    /// How closely the exponentials are computed.
    pub accuracy: zendnnl_accuracy,
    /// Absent, or for s8 or FP8 the floats that K is multiplied by. They are broadcast to its first three axes, so one
    /// for each head has the shape [heads, 1].
    pub key_scales: zendnnl_tensor,
    /// Likewise for V.
    pub value_scales: zendnnl_tensor,
    /// Absent, or s32 for a ragged batch. Q and the outputs then have a batch of 1, in which sequence i has the tokens from
    /// entry i to entry i + 1.
    pub query_starts: zendnnl_tensor,
    /// Absent, or s32: the keys that each sequence has.
    pub key_lengths: zendnnl_tensor,
    /// Absent, or s32 with a row of pages for each sequence. The first axis of K and V is then their pages.
    pub block_table: zendnnl_tensor,
    /// Absent, or floats: for each head, the score of a further key whose value is zero.
    pub sinks: zendnnl_tensor,
    /// Absent, or floats: for each head, what a score loses for each token between its query and its key.
    pub alibi_slopes: zendnnl_tensor,
    /// Absent, or floats of [batch, heads, queries] that get the logarithm of the softmax's denominator.
    pub log_sum_exp: zendnnl_tensor,
    /// The keys that a query sees before its own position, and after it, if there is a window.
    pub window: [i64; 2],
    /// ZENDNNL_CAUSAL_NONE for no window, or else how a query's position is counted.
    pub window_alignment: zendnnl_causal,
    /// Unless it is zero, each scaled score s becomes soft_cap * tanh(s / soft_cap).
    pub soft_cap: f32,
}

/// Writes new keys and values into their caches, converted or quantised to the type of each.
#[repr(C)]
pub struct zendnnl_append_desc {
    /// Of this struct.
    pub size: usize,
    /// Floats with the axes [batch, heads, tokens, size].
    pub key: zendnnl_tensor,
    /// Likewise.
    pub value: zendnnl_tensor,
    /// s32, for each token of each batch item: its index on a cache's first axis times the length of the third, plus its
    /// index on that. -1 skips the token.
    pub slots: zendnnl_tensor,
    /// As K in zendnnl_attention_desc.
    pub key_cache: zendnnl_tensor,
    /// As V there.
    pub value_cache: zendnnl_tensor,
    /// As there. What is appended is divided by them.
    pub key_scales: zendnnl_tensor,
    /// Likewise.
    pub value_scales: zendnnl_tensor,
    /// Whether those have an entry for each head of each token, which is set to the largest magnitude there over 127.
    pub has_dynamic_scales: bool,
}

/// Turns pairs of values in each head: (x, y) becomes (x cos - y sin, y cos + x sin).
#[repr(C)]
pub struct zendnnl_rotary_desc {
    /// Of this struct.
    pub size: usize,
    /// Floats whose last axis is a head.
    pub input: zendnnl_tensor,
    /// Of the same shape. It may be the input.
    pub output: zendnnl_tensor,
    /// The last axis has one for each of P pairs, and the others are broadcast.
    pub cos: zendnnl_tensor,
    /// Likewise.
    pub sin: zendnnl_tensor,
    /// Whether pair i is values 2i and 2i + 1, instead of i and P + i.
    pub is_interleaved: bool,
}

/// Computes an attention.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_attention(
    call: *const zendnnl_call,
    desc: *const zendnnl_attention_desc,
) -> zendnnl_status {
    call::run("zendnnl_attention", call, |context| {
        let desc = &*args::desc(desc)?;
        let output = desc.output.view("output")?;
        let attention = desc.lower(&output)?;
        if !desc.log_sum_exp.is_present() {
            return attention.run(context, output.as_tensor_mut()?);
        }
        let log_sum_exp = output.apart(desc.log_sum_exp.view("log-sum-exp")?)?;
        desc.lower(&log_sum_exp)?.run_with_log_sum_exp(
            context,
            output.as_tensor_mut()?,
            log_sum_exp.as_tensor_mut()?,
        )
    })
}

impl zendnnl_attention_desc {
    /// It refuses an input that overlaps `output`.
    unsafe fn lower<'a>(&self, output: &View<'_>) -> Result<Attention<'a>> {
        let cache = |[name, scales_name]: [_; 2], tensor: &zendnnl_tensor, scales| -> Result<Cache<'a>> {
            let cache = output.apart(tensor.view(name)?)?.as_cache()?;
            Ok(output.optional_tensor(scales_name, scales)?.into_iter().fold(cache, Cache::scales))
        };
        let list = |name, tensor: &zendnnl_tensor| {
            let apart = || output.apart(tensor.view(name)?).and_then(|_| tensor.list(name, ZENDNNL_S32));
            tensor.is_present().then(apart).transpose()
        };
        let alignment =
            |name, code| choice(name, code, &[None, Some(Causal::TopLeft), Some(Causal::BottomRight)]);
        let mut call = Attention::cached(
            output.tensor("query", &self.query)?,
            cache(["key", "key scales"], &self.key, &self.key_scales)?,
            cache(["value", "value scales"], &self.value, &self.value_scales)?,
        );
        call = alignment("causal", self.causal)?.into_iter().fold(call, Attention::causal);
        call = self.scale.as_ref().copied().into_iter().fold(call, Attention::scale);
        call = output.optional_tensor("mask", &self.mask)?.into_iter().fold(call, Attention::mask);
        call = output.optional_tensor("sinks", &self.sinks)?.into_iter().fold(call, Attention::sinks);
        call = output
            .optional_tensor("ALiBi slopes", &self.alibi_slopes)?
            .into_iter()
            .fold(call, Attention::alibi);
        call = output
            .optional_matrix("block table", &self.block_table)?
            .into_iter()
            .fold(call, Attention::paged);
        call = list("query starts", &self.query_starts)?.into_iter().fold(call, Attention::query_starts);
        call = list("key lengths", &self.key_lengths)?.into_iter().fold(call, Attention::key_lengths);
        if let Some(alignment) = alignment("window_alignment", self.window_alignment)? {
            call = call.window(
                alignment,
                args::size("window", self.window[0])?,
                args::size("window", self.window[1])?,
            );
        } else if self.window != [0; 2] {
            return Err(invalid("window_alignment", "an alignment, as there is a window", "none"));
        }
        if self.soft_cap != 0.0 {
            call = call.soft_cap(self.soft_cap);
        }
        Ok(call.accuracy(accuracy(self.accuracy)?))
    }
}

/// Appends to a KV cache.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_append(
    call: *const zendnnl_call,
    desc: *const zendnnl_append_desc,
) -> zendnnl_status {
    call::run("zendnnl_append", call, |context| {
        let desc = &*args::desc(desc)?;
        let operands = [
            ("key cache", &desc.key_cache),
            ("value cache", &desc.value_cache),
            ("key scales", &desc.key_scales),
            ("value scales", &desc.value_scales),
            ("key", &desc.key),
            ("value", &desc.value),
            ("slots", &desc.slots),
        ];
        let given =
            |range: std::ops::Range<usize>| operands[range].iter().filter(|(_, tensor)| tensor.is_present());
        for index in 0..if desc.has_dynamic_scales { 4 } else { 2 } {
            for (name, written) in given(index..index + 1) {
                for (other_name, other) in given(index + 1..operands.len()) {
                    written.view(name)?.apart(other.view(other_name)?)?;
                }
            }
        }
        let cache = |index: usize| -> Result<CacheMut<'_>> {
            let [(name, cache), (scales_name, scales)] = [operands[index], operands[index + 2]];
            let cache = cache.view(name)?.as_cache_mut()?;
            Ok(match scales.is_present() {
                false => cache,
                true if desc.has_dynamic_scales => {
                    cache.dynamic_scales(scales.view(scales_name)?.as_tensor_mut()?)
                }
                true => cache.scales(scales.view(scales_name)?.as_tensor()?),
            })
        };
        let (key, value) = (desc.key.view("key")?.as_tensor()?, desc.value.view("value")?.as_tensor()?);
        Append::new(key, value, desc.slots.list("slots", ZENDNNL_S32)?).run(context, cache(0)?, cache(1)?)
    })
}

/// Computes a rotary embedding.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_rotary(
    call: *const zendnnl_call,
    desc: *const zendnnl_rotary_desc,
) -> zendnnl_status {
    call::run("zendnnl_rotary", call, |context| {
        let desc = &*args::desc(desc)?;
        let output = desc.output.view("output")?;
        let rotary = Rotary::new(
            output.input("input", &desc.input)?,
            output.tensor("cos", &desc.cos)?,
            output.tensor("sin", &desc.sin)?,
        );
        if desc.is_interleaved { rotary.interleaved() } else { rotary }.run(context, output.as_tensor_mut()?)
    })
}
