//! Attention and rotary embedding.

use zendnnl::{Attention, Causal, Rotary};

use crate::args::{self, choice};
use crate::call;
use crate::context::zendnnl_call;
use crate::status::zendnnl_status;
use crate::tensor::{accuracy, zendnnl_accuracy, zendnnl_tensor};

/// Which later keys are hidden.
pub type zendnnl_causal = i32;
/// None.
pub const ZENDNNL_CAUSAL_NONE: zendnnl_causal = 0;
/// The first query sees only the first key.
pub const ZENDNNL_CAUSAL_TOP_LEFT: zendnnl_causal = 1;
/// The last query sees every key: the queries are the newest tokens in a cache.
pub const ZENDNNL_CAUSAL_BOTTOM_RIGHT: zendnnl_causal = 2;

/// softmax(scale * Q K' + mask) V. Each tensor is floats with the axes [batch, heads, tokens, size].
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
        let causal =
            choice("causal", desc.causal, &[None, Some(Causal::TopLeft), Some(Causal::BottomRight)])?;
        let (query, key) = (output.tensor("query", &desc.query)?, output.tensor("key", &desc.key)?);
        let attention = Attention::new(query, key, output.tensor("value", &desc.value)?)
            .accuracy(accuracy(desc.accuracy)?);
        let attention =
            output.optional_tensor("mask", &desc.mask)?.into_iter().fold(attention, Attention::mask);
        let attention = desc.scale.as_ref().copied().into_iter().fold(attention, Attention::scale);
        causal.into_iter().fold(attention, Attention::causal).run(context, output.as_tensor_mut()?)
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
