//! Functions of each element.

use zendnnl_base::elementwise::{self, Operation};

use crate::ops::Op;
use crate::{Accuracy, Binary, Context, Eltwise, Execution, Input, Result, TensorMut};

/// Fills each element of the output from the elements in the same place of its operands.
///
/// Operands are broadcast to the output by NumPy's rule, and any of them may be [`InPlace`](crate::InPlace).
/// Each tensor is f32, bf16, f16, s8 or u8. Values pass through f32; an integer output is rounded to even
/// and saturates, and NaN becomes zero in it.
///
/// ```
/// use zendnnl::{Binary, Context, Elementwise, Eltwise, InPlace, Tensor, TensorMut};
///
/// let context = Context::new()?;
/// let mut values = [1.0f32, -2.0, 3.0, -4.0];
/// Elementwise::unary(Eltwise::Relu, InPlace).run(&context, &mut values)?;
/// let column = Tensor::new(&[10.0f32, 20.0], &[2, 1])?;
/// Elementwise::binary(Binary::Add, InPlace, column).run(&context, TensorMut::new(&mut values, &[2, 2])?)?;
/// assert_eq!(values, [11.0, 10.0, 23.0, 20.0]);
/// # Ok::<(), zendnnl::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct Elementwise<'a>(elementwise::Elementwise<'a>);

impl<'a> Elementwise<'a> {
    /// x itself: a change of type or of layout.
    pub fn copy(x: impl Into<Input<'a>>) -> Self {
        Self::of(Operation::Copy, [Some(x.into()), None, None])
    }

    /// A function of x.
    pub fn unary(function: Eltwise, x: impl Into<Input<'a>>) -> Self {
        Self::of(Operation::Unary(function), [Some(x.into()), None, None])
    }

    /// A function of x and y.
    pub fn binary(function: Binary, x: impl Into<Input<'a>>, y: impl Into<Input<'a>>) -> Self {
        Self::of(Operation::Binary(function), [Some(x.into()), Some(y.into()), None])
    }

    /// x where the condition is not zero, and y elsewhere.
    pub fn select(condition: impl Into<Input<'a>>, x: impl Into<Input<'a>>, y: impl Into<Input<'a>>) -> Self {
        Self::of(Operation::Select, [Some(x.into()), Some(y.into()), Some(condition.into())])
    }

    fn of(operation: Operation, operands: [Option<Input<'a>>; 3]) -> Self {
        Self(elementwise::Elementwise { operation, operands, accuracy: Accuracy::default() })
    }

    /// How closely the function is computed.
    pub fn accuracy(mut self, accuracy: Accuracy) -> Self {
        self.0.accuracy = accuracy;
        self
    }

    /// Fills `output`.
    pub fn run<'b>(&self, context: &Context, output: impl Into<TensorMut<'b>>) -> Result<Execution> {
        Op::ELEMENTWISE.require()?;
        let mut output = output.into();
        let info =
            zendnnl_ops::elementwise::run(context.own("an element-wise function")?, &self.0, &mut output)?;
        Ok(context.recorded(info, |tape| tape.elementwise(&self.0, &output)))
    }
}
