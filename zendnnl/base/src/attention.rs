//! The description of scaled dot-product attention, and the rules that it must meet.

use crate::DataType::*;
use crate::error::{Result, invalid};
use crate::input::{floats, of_types};
use crate::raw_tensor::RawTensor;
use crate::{Accuracy, Tensor};

/// Which keys a causal mask hides. The two agree when there are as many queries as keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Causal {
    /// The first query sees only the first key, as in PyTorch and ZenDNN.
    TopLeft,
    /// The last query sees every key: the queries are the newest tokens in a cache.
    BottomRight,
}

/// `softmax(scale·Q·Kᵀ + mask)·V`, not yet checked.
#[derive(Clone, Copy, Debug)]
pub struct Attention<'a> {
    /// Batch, heads, queries, size.
    pub query: Tensor<'a>,
    /// Batch, key heads, keys, size.
    pub key: Tensor<'a>,
    /// Batch, key heads, keys, value size.
    pub value: Tensor<'a>,
    /// Floats to add, or u8 in which zero hides a key.
    pub mask: Option<Tensor<'a>>,
    /// Which later keys are hidden.
    pub causal: Option<Causal>,
    /// The factor of the scores, if it is not 1/√size.
    pub scale: Option<f32>,
    /// How closely the exponentials are computed.
    pub accuracy: Accuracy,
}

/// An attention whose operands fit one another. Each has four axes.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "they are those of an `Attention`")]
pub struct Checked {
    pub query: RawTensor,
    pub key: RawTensor,
    pub value: RawTensor,
    pub mask: Option<RawTensor>,
    pub output: RawTensor,
    /// The query heads that share a key head.
    pub group: usize,
    /// Query i sees the keys whose index is below i + this offset.
    pub horizon: isize,
    pub scale: f32,
    pub accuracy: Accuracy,
}

impl Attention<'_> {
    /// Checks it.
    pub fn check(&self, output: &Tensor<'_>) -> Result<Checked> {
        let (query, key) = (floats("query", &self.query)?, floats("key", &self.key)?);
        let (value, output) = (floats("value", &self.value)?, floats("output", output)?);
        let [batch, heads, queries, size] = query.four_axes("query", "batch, heads, queries, size")?;
        let [_, key_heads, keys, _] = key.four_axes("key", "batch, heads, keys, size")?;
        let [.., value_size] = value.four_axes("value", "batch, heads, keys, size")?;

        if !heads.is_multiple_of(key_heads) {
            return Err(invalid("key", format_args!("heads that divide the query's {heads}"), key_heads));
        }
        key.check_shape(
            "key",
            &[batch, key_heads, keys, size],
            format_args!("as query is {:?}", query.shape()),
        )?;
        value.check_shape(
            "value",
            &[batch, key_heads, keys, value_size],
            format_args!("as key is {:?}", key.shape()),
        )?;
        output.check_shape(
            "output",
            &[batch, heads, queries, value_size],
            format_args!("as query is {:?} and value is {:?}", query.shape(), value.shape()),
        )?;
        let mask = self.mask.map(|mask| {
            of_types("mask", &mask, &[F32, Bf16, F16, U8])?.broadcast("mask", &[batch, heads, queries, keys])
        });
        let scale = self.scale.unwrap_or((size.max(1) as f64).sqrt().recip() as f32);
        if !scale.is_finite() {
            return Err(invalid("scale", "a finite number", scale));
        }
        let horizon = match self.causal {
            None => keys as isize,
            Some(Causal::TopLeft) => 1,
            Some(Causal::BottomRight) => 1 + keys as isize - queries as isize,
        };
        let (group, accuracy) = (heads / key_heads.max(1), self.accuracy);
        Ok(Checked { query, key, value, mask: mask.transpose()?, output, group, horizon, scale, accuracy })
    }
}
