//! Rotary position embedding.

use zendnnl_base::rotary;

use crate::ops::Op;
use crate::{Context, Execution, Input, Result, Tensor, TensorMut};

/// Turns pairs of values in each head: (x, y) becomes (x·cos - y·sin, y·cos + x·sin).
///
/// The last axis of the input is a head. That of the tables has an angle for each of P pairs, and their other
/// axes are broadcast. Pair i is values i and P + i, as in Llama and GPT-NeoX. Values from 2P on stay as they are.
///
/// ```
/// use zendnnl::{Context, InPlace, Rotary, Tensor, TensorMut};
///
/// // Two tokens of two heads. The second token is turned by a right angle.
/// let mut heads = [1.0f32, 2.0, 3.0, 4.0, 1.0, 2.0, 3.0, 4.0];
/// let (cos, sin) = (Tensor::new(&[1.0f32, 0.0], &[2, 1, 1])?, Tensor::new(&[0.0f32, 1.0], &[2, 1, 1])?);
/// Rotary::new(InPlace, cos, sin).run(&Context::new()?, TensorMut::new(&mut heads, &[2, 2, 2])?)?;
/// assert_eq!(heads, [1.0, 2.0, 3.0, 4.0, -2.0, 1.0, -4.0, 3.0]);
/// # Ok::<(), zendnnl::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct Rotary<'a>(rotary::Rotary<'a>);

impl<'a> Rotary<'a> {
    /// Each tensor is f32, bf16 or f16. The tables have one shape.
    pub fn new(input: impl Into<Input<'a>>, cos: impl Into<Tensor<'a>>, sin: impl Into<Tensor<'a>>) -> Self {
        Self(rotary::Rotary { input: input.into(), cos: cos.into(), sin: sin.into(), interleaved: false })
    }

    /// Pair i is values 2i and 2i + 1 instead, as in GPT-J.
    pub fn interleaved(mut self) -> Self {
        self.0.interleaved = true;
        self
    }

    /// Fills `output`, which has the input's shape.
    pub fn run<'b>(&self, context: &Context, output: impl Into<TensorMut<'b>>) -> Result<Execution> {
        Op::ROTARY.require()?;
        let mut output = output.into();
        let info = zendnnl_ops::rotary::run(context.own("rotary embedding")?, &self.0, &mut output)?;
        Ok(context.recorded(info, |tape| tape.rotary(&self.0, &output)))
    }
}
