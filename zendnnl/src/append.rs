//! Appending to a KV cache.

use zendnnl_base::append;

use crate::ops::Op;
use crate::{CacheMut, Context, Execution, Result, Tensor};

/// Writes new keys and values into their caches, converted or quantised to the format of each.
///
/// ```
/// use zendnnl::{Append, Attention, CacheMut, Causal, Context, Matrix, Tensor, TensorMut, f16};
///
/// // Two pages of two tokens, with one head of one value.
/// let (context, mut memory) = (Context::new()?, [[f16::NAN; 4]; 2]);
/// let [keys, values] = memory.each_mut().map(|half| TensorMut::new(half, &[2, 1, 2, 1]));
/// let (mut keys, mut values) = (CacheMut::new(keys?), CacheMut::new(values?));
///
/// // One sequence brings two tokens to page 1, and another brings one to page 0.
/// let tokens = |numbers| Tensor::new::<f32>(numbers, &[1, 1, 3, 1]);
/// Append::new(tokens(&[0.0; 3])?, tokens(&[2.0, 6.0, 9.0])?, &[2, 3, 0])
///     .run(&context, keys.reborrow(), values.reborrow())?;
///
/// let mut output = [0.0f32; 3];
/// Attention::cached(tokens(&[1.0; 3])?, keys.as_cache(), values.as_cache())
///     .query_starts(&[0, 2, 3])
///     .key_lengths(&[2, 1])
///     .paged(Matrix::new(&[1, 0], 2, 1)?)
///     .causal(Causal::BottomRight)
///     .run(&context, TensorMut::new(&mut output, &[1, 1, 3, 1])?)?;
/// assert_eq!(output, [2.0, 4.0, 9.0]);
/// # Ok::<(), zendnnl::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is written until `run`"]
pub struct Append<'a>(append::Append<'a>);

impl<'a> Append<'a> {
    /// From floats with the axes [batch, heads, tokens, size], and a slot for each token of each batch item.
    ///
    /// A slot is the index on a cache's first axis times the length of its third, plus the index on that. -1 skips a
    /// token. Of two tokens with one slot, the later stays.
    pub fn new(keys: Tensor<'a>, values: Tensor<'a>, slots: &'a [i32]) -> Self {
        Self(append::Append { tokens: [keys, values], slots })
    }

    /// Writes them.
    pub fn run(
        &self,
        context: &Context,
        mut keys: CacheMut<'_>,
        mut values: CacheMut<'_>,
    ) -> Result<Execution> {
        Op::ATTENTION.require()?;
        let info = zendnnl_ops::append::run(
            context.own("a KV cache")?,
            &self.0,
            [keys.reborrow(), values.reborrow()],
        )?;
        Ok(context.recorded(info, |tape| tape.append(&self.0, [&keys, &values])))
    }
}
