//! Lists of operators that are recorded once, and run in one call.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use zendnnl_backends::Choice;
use zendnnl_plan::Tape;

use crate::{Argument, ArgumentMut, Context, Execution, Result};

/// Makes a [`Plan`] from the operators that run on [its context](Self::context).
///
/// ```
/// use zendnnl::{Context, Matmul, Matrix, MatrixMut, PackedWeights, Recorder, Softmax};
///
/// let context = Context::new()?;
/// let weights = PackedWeights::new(&context, Matrix::row(&[1.0f32, -1.0]))?;
/// let (input, mut scores, mut output) = ([3.0f32], [0.0f32; 2], [0.0f32; 2]);
///
/// let recorder = Recorder::new(&context);
/// Matmul::new(Matrix::row(&input), &weights).run(recorder.context(), MatrixMut::new(&mut scores, 1, 2)?)?;
/// Softmax::new(&scores).run(recorder.context(), &mut output)?;
/// let plan = recorder.finish(&[(&input).into(), (&weights).into()], &[(&output).into()], &[(&scores).into()])?;
///
/// plan.run(&context, &[(&[0.0f32]).into(), (&weights).into()], &mut [(&mut output).into()])?;
/// assert_eq!(output, [0.5, 0.5]);
/// # Ok::<(), zendnnl::Error>(())
/// ```
#[derive(Debug)]
pub struct Recorder(Context);

impl Recorder {
    /// For the instruction set of this context.
    pub fn new(context: &Context) -> Self {
        Self(Context {
            machine: context.machine.clone(),
            choice: Choice::Own,
            tape: Some(SharedTape::default()),
        })
    }

    /// A call on this is checked and computed as always, and becomes a step if it succeeds. One that a plan cannot hold
    /// is refused: a reorder, a comparison, a chain, or a mixture of experts with its routes.
    pub fn context(&self) -> &Context {
        &self.0
    }

    /// Ends the recording. Every operand of the steps must lie within one of these, of which only the addresses are used:
    ///
    /// - `inputs` are only read. Weights count, packed or not, so one plan can serve many layers.
    /// - `outputs` are written, and may be read too, as a KV cache is.
    /// - `buffers` only pass results from one step to another. The plan has its own in their place, and what no step has
    ///   written of those is zero.
    ///
    /// Free none of the operands before this call, or another could come to have its address.
    pub fn finish(
        self,
        inputs: &[Argument<'_>],
        outputs: &[Argument<'_>],
        buffers: &[Argument<'_>],
    ) -> Result<Plan> {
        let tape = self.0.tape.map(|tape| tape.with(std::mem::take)).unwrap_or_default();
        zendnnl_plan::Plan::new(&self.0.machine, tape, [inputs, outputs, buffers]).map(Plan)
    }
}

/// Operators whose shapes, types and options are fixed, and whose memory is given in each run. A [`Recorder`] makes one.
///
/// It borrows nothing, and keeps no copy of any weights. Any number of threads may run it at once.
pub struct Plan(pub(crate) zendnnl_plan::Plan);

impl Plan {
    /// Computes the steps in order, with the same bits as their own calls would give. Each argument takes the place of
    /// the one that was recorded, and has its size, or if it is packed its shape and types.
    ///
    /// # Errors
    /// If the arguments or the context's instruction set differ from those recorded. The outputs are then untouched.
    /// A step that finds a bad index, slot or length, or no memory, ends the run with the earlier steps done.
    pub fn run(
        &self,
        context: &Context,
        inputs: &[Argument<'_>],
        outputs: &mut [ArgumentMut<'_>],
    ) -> Result<Execution> {
        self.0.run(context.unrecorded("a plan")?, inputs, outputs).map(Execution)
    }

    /// The memory that it keeps from its first run on. Buffers that are not in use together share it.
    pub fn buffer_bytes(&self) -> usize {
        self.0.buffer_bytes()
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Plan({} steps, {} bytes of buffers)", self.0.step_count(), self.buffer_bytes())
    }
}

/// What a recorder's context and its clones add their steps to.
#[derive(Clone, Default)]
pub(crate) struct SharedTape(Arc<Mutex<Tape>>);

impl SharedTape {
    #[cold]
    pub fn with<T>(&self, change: impl FnOnce(&mut Tape) -> T) -> T {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl fmt::Debug for SharedTape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Tape")
    }
}
