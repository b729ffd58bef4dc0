//! Scaled dot-product attention.

use zendnnl_base::attention;

use crate::ops::Op;
use crate::{Accuracy, Causal, Context, Execution, Result, Tensor, TensorMut};

/// `softmax(scale·Q·Kᵀ + mask)·V`, without ever holding all the scores.
///
/// Each tensor has the axes [batch, heads, tokens, size], with any strides, and is f32, bf16 or f16. Keys and
/// values may have fewer heads, each shared by a run of query heads. They are read where they lie, so a cache
/// is just a [narrowed](Tensor::narrowed) view. A query that sees no key gives zeros.
///
/// ```
/// use zendnnl::{Attention, Causal, Context, Tensor, TensorMut};
///
/// // A cache with room for three tokens holds two. The newest attends to both.
/// let keys = Tensor::new(&[0.0f32; 3], &[1, 1, 3, 1])?.narrowed(2, 0..2)?;
/// let values = Tensor::new(&[2.0f32, 6.0, f32::NAN], &[1, 1, 3, 1])?.narrowed(2, 0..2)?;
/// let mut output = [0.0f32];
/// Attention::new(Tensor::new(&[1.0f32], &[1; 4])?, keys, values)
///     .causal(Causal::BottomRight)
///     .run(&Context::new()?, TensorMut::new(&mut output, &[1; 4])?)?;
/// assert_eq!(output, [4.0]);
/// # Ok::<(), zendnnl::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct Attention<'a>(attention::Attention<'a>);

impl<'a> Attention<'a> {
    /// Every query sees every key.
    pub fn new(query: Tensor<'a>, key: Tensor<'a>, value: Tensor<'a>) -> Self {
        Self(attention::Attention {
            query,
            key,
            value,
            mask: None,
            causal: None,
            scale: None,
            accuracy: Accuracy::default(),
        })
    }

    /// The factor of the scores. The default is 1/√size.
    pub fn scale(mut self, scale: f32) -> Self {
        self.0.scale = Some(scale);
        self
    }

    /// Floats to add to the scores, where -inf hides a key, or u8, where zero does. It is broadcast to
    /// [batch, heads, queries, keys]. A hidden key takes no part, even if it or its value is NaN.
    pub fn mask(mut self, mask: impl Into<Tensor<'a>>) -> Self {
        self.0.mask = Some(mask.into());
        self
    }

    /// Also hides from each query the keys that come after it.
    pub fn causal(mut self, alignment: Causal) -> Self {
        self.0.causal = Some(alignment);
        self
    }

    /// How closely the exponentials are computed.
    pub fn accuracy(mut self, accuracy: Accuracy) -> Self {
        self.0.accuracy = accuracy;
        self
    }

    /// Fills `output`, which has the shape of the queries and the size of the values.
    pub fn run(&self, context: &Context, mut output: TensorMut<'_>) -> Result<Execution> {
        Op::ATTENTION.require()?;
        zendnnl_ops::attention::run(context.own("attention")?, &self.0, &mut output).map(Execution)
    }
}
