//! Scaled dot-product attention.

use zendnnl_base::attention;

use crate::ops::Op;
use crate::{Accuracy, Cache, Causal, Context, Execution, Matrix, Result, Tensor, TensorMut};

/// `softmax(scale·Q·Kᵀ + mask)·V`, without ever holding all the scores.
///
/// Each tensor has the axes [batch, heads, tokens, size], with any strides, and is f32, bf16 or f16. Keys and
/// values may have fewer heads, each shared by a run of query heads. They are read where they lie, so a cache
/// may be just a [narrowed](Tensor::narrowed) view. For a server's, see [`Append`](crate::Append). A query that sees no key gives zeros.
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
        Self::cached(query, Cache::new(key), Cache::new(value))
    }

    /// The same, with keys and values that may be quantised.
    pub fn cached(query: Tensor<'a>, keys: Cache<'a>, values: Cache<'a>) -> Self {
        Self(attention::Attention::new(query, keys, values))
    }

    /// Makes the batch ragged. The query and the outputs then have a batch of 1, in which sequence i has the tokens from
    /// `starts[i]` to `starts[i + 1]`.
    pub fn query_starts(mut self, starts: &'a [i32]) -> Self {
        self.0.query_starts = Some(starts);
        self
    }

    /// The keys that each sequence has. What lies beyond them is not read.
    pub fn key_lengths(mut self, lengths: &'a [i32]) -> Self {
        self.0.key_lengths = Some(lengths);
        self
    }

    /// Makes the first axis of the keys and values their pages. The table is s32, and lists those of each sequence in a
    /// row. Entries for keys that no query sees may hold anything.
    pub fn paged(mut self, block_table: Matrix<'a>) -> Self {
        self.0.block_table = Some(block_table);
        self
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

    /// Lets a query see only so many keys before and after its own position, which is counted as under that causal mask.
    /// A model's causal window of w tokens is `w - 1` before and none after.
    pub fn window(mut self, alignment: Causal, before: usize, after: usize) -> Self {
        self.0.window = Some(([before, after], alignment));
        self
    }

    /// Turns each scaled score s into `cap·tanh(s/cap)`, before anything is added to it.
    pub fn soft_cap(mut self, cap: f32) -> Self {
        self.0.soft_cap = Some(cap);
        self
    }

    /// For each head, the score of a further key that every query sees, and whose value is zero.
    pub fn sinks(mut self, sinks: impl Into<Tensor<'a>>) -> Self {
        self.0.sinks = Some(sinks.into());
        self
    }

    /// Subtracts from each score its head's slope, times the tokens between the query and the key. Positions are counted
    /// as for the causal mask or the window, or else as in [`Causal::BottomRight`].
    pub fn alibi(mut self, slopes: impl Into<Tensor<'a>>) -> Self {
        self.0.slopes = Some(slopes.into());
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
        let info = zendnnl_ops::attention::run(context.own("attention")?, &self.0, &mut output, None)?;
        Ok(context.recorded(info, |tape| tape.attention(&self.0, &output, None)))
    }

    /// Also fills [batch, heads, queries] with the logarithm of the softmax's denominator, or -inf where a query sees no
    /// key or sink. Results over parts of the keys merge into the whole as their mean, weighted by the exponentials of those.
    pub fn run_with_log_sum_exp(
        &self,
        context: &Context,
        mut output: TensorMut<'_>,
        mut log_sum_exp: TensorMut<'_>,
    ) -> Result<Execution> {
        Op::ATTENTION.require()?;
        let info = zendnnl_ops::attention::run(
            context.own("attention")?,
            &self.0,
            &mut output,
            Some(&mut log_sum_exp),
        )?;
        Ok(context.recorded(info, |tape| tape.attention(&self.0, &output, Some(&log_sum_exp))))
    }
}
