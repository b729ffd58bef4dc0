//! One call of an operator: its operands, the copies that some of them need, and running it without the GIL.

use pyo3::prelude::*;
use zendnnl::{Context, DataType, Elementwise, InPlace, Input, Matrix, Quantization, Tensor};
use zendnnl_runtime::AlignedBuffer;
use zendnnl_settings::call::{CallLog, Report};

use crate::array::{Array, Element, Needs};
use crate::error::{Count, Result, invalid, wrong_type};
use crate::exchange::{self, Borrowed};
use crate::plan;
use crate::threads::Host;

pub type Object<'py> = Bound<'py, PyAny>;

/// The scales, the zero points and the offsets of some integers.
pub type Tables<'py> = (Option<Object<'py>>, Option<Object<'py>>, Option<Object<'py>>);

/// Take the outputs first, so that an input which overlaps one is copied.
pub struct Call<'py> {
    py: Python<'py>,
    host: Host,
    is_recorded: bool,
    borrowed: Vec<Borrowed>,
    outputs: Vec<Array>,
    temporaries: Vec<AlignedBuffer>,
    /// From and to.
    copies_before: Vec<[Array; 2]>,
    copies_after: Vec<[Array; 2]>,
}

impl<'py> Call<'py> {
    pub fn new(py: Python<'py>) -> Result<Self> {
        let mut host = Host::current(py)?;
        Ok(Self {
            py,
            is_recorded: plan::record_on(&mut host.context),
            host,
            borrowed: Vec::with_capacity(4),
            outputs: Vec::new(),
            temporaries: Vec::new(),
            copies_before: Vec::new(),
            copies_after: Vec::new(),
        })
    }

    /// `None` if it is not an array. The flag says whether it can be written.
    pub fn try_borrow(&mut self, name: &'static str, object: &Object<'py>) -> Result<Option<(Array, bool)>> {
        let Some(borrowed) = exchange::borrow(name, object, self.host.wants_gradients)? else {
            return Ok(None);
        };
        if self.is_recorded && !object.hasattr("_traced_array")? {
            // It might be one of the arguments this time, and a later one would then take its place.
            let expected = "memory within one of the plan's arguments, or an operator's result";
            return Err(invalid(name, expected, "an array from outside the function"));
        }
        let found = (borrowed.array, borrowed.is_writable);
        self.borrowed.push(borrowed);
        Ok(Some(found))
    }

    fn borrow(&mut self, name: &'static str, object: &Object<'py>) -> Result<(Array, bool)> {
        self.try_borrow(name, object)?
            .ok_or_else(|| wrong_type(name, "an array or a tensor", object.get_type()))
    }

    /// An input as it lies. It, or a view of it, must go through [`fit`](Self::fit).
    pub fn unfitted(&mut self, name: &'static str, object: &Object<'py>) -> Result<Array> {
        Ok(self.borrow(name, object)?.0)
    }

    /// The array itself if a kernel can read it, and otherwise a dense copy.
    pub fn fit(&mut self, array: Array, needs: Needs) -> Result<Array> {
        if array.suits(needs) && !self.outputs.iter().any(|output| output.may_overlap(&array)) {
            return Ok(array);
        }
        let copy = self.temporary(&array)?;
        self.copies_before.push([array, copy]);
        Ok(copy)
    }

    pub fn input(&mut self, name: &'static str, object: &Object<'py>, needs: Needs) -> Result<Array> {
        let array = self.unfitted(name, object)?;
        self.fit(array, needs)
    }

    pub fn optional(
        &mut self,
        name: &'static str,
        object: &Option<Object<'py>>,
        needs: Needs,
    ) -> Result<Option<Array>> {
        object.as_ref().map(|object| self.input(name, object, needs)).transpose()
    }

    pub fn tensor<'a>(&mut self, name: &'static str, object: &Object<'py>) -> Result<Tensor<'a>> {
        self.input(name, object, Needs::Nothing)?.tensor()
    }

    pub fn optional_tensor<'a>(
        &mut self,
        name: &'static str,
        object: &Option<Object<'py>>,
    ) -> Result<Option<Tensor<'a>>> {
        object.as_ref().map(|object| self.tensor(name, object)).transpose()
    }

    pub fn optional_matrix<'a>(
        &mut self,
        name: &'static str,
        object: &Option<Object<'py>>,
    ) -> Result<Option<Matrix<'a>>> {
        self.optional(name, object, Needs::Matrices)?.map(|array| array.matrix()).transpose()
    }

    pub fn optional_i32s<'a>(
        &mut self,
        name: &'static str,
        object: &Option<Object<'py>>,
    ) -> Result<Option<&'a [i32]>> {
        self.optional(name, object, Needs::List)?.map(|array| array.i32s()).transpose()
    }

    /// For an operator that can work in place.
    pub fn input_or_output<'a>(
        &mut self,
        name: &'static str,
        object: &Object<'py>,
        output: &Array,
    ) -> Result<Input<'a>> {
        let array = self.unfitted(name, object)?;
        if array.start == output.start && array.is_like(output) {
            return Ok(InPlace.into());
        }
        Ok(self.fit(array, Needs::Nothing)?.tensor()?.into())
    }

    /// `view` turns each table into the matrix that the library expects.
    pub fn quantization<'a>(
        &mut self,
        (scales, zero_points, offsets): &Tables<'py>,
        group_size: Option<Count>,
        view: fn(Matrix<'a>) -> Matrix<'a>,
    ) -> Result<Quantization<'a>> {
        let mut table = |name, object| Result::Ok(self.optional_matrix(name, object)?.map(view));
        let all = table("scales", scales)?.map(Quantization::new).unwrap_or_default();
        let all = table("zero_points", zero_points)?.into_iter().fold(all, Quantization::zero_points);
        let all = table("offsets", offsets)?.into_iter().fold(all, Quantization::offsets);
        Ok(group_size.into_iter().map(|size| size.0).fold(all, Quantization::group_size))
    }

    pub fn output(&mut self, name: &'static str, object: &Object<'py>, needs: Needs) -> Result<Array> {
        self.written(name, object, needs, false)
    }

    pub fn optional_output(
        &mut self,
        name: &'static str,
        object: &Option<Object<'py>>,
        needs: Needs,
    ) -> Result<Option<Array>> {
        object.as_ref().map(|object| self.output(name, object, needs)).transpose()
    }

    /// The output itself if a kernel can write it, and otherwise memory that is copied to it afterwards.
    pub fn written(
        &mut self,
        name: &'static str,
        object: &Object<'py>,
        needs: Needs,
        is_read: bool,
    ) -> Result<Array> {
        let (array, is_writable) = self.borrow(name, object)?;
        if !is_writable || !array.has_distinct_elements() {
            return Err(invalid(
                name,
                "a writable array whose elements do not overlap",
                "a read-only or expanded one",
            ));
        }
        if let Some(other) = self.outputs.iter().find(|other| other.certainly_overlaps(&array)) {
            return Err(invalid(name, "memory of its own", format_args!("that of {}", other.name)));
        }
        self.outputs.push(array);
        if array.suits(needs) {
            return Ok(array);
        }
        let copy = self.temporary(&array)?;
        self.copies_before.extend(is_read.then_some([array, copy]));
        self.copies_after.push([copy, array]);
        Ok(copy)
    }

    fn temporary(&mut self, like: &Array) -> Result<Array> {
        if self.is_recorded && !kernels_copy(like) {
            return Err(invalid(
                like.name,
                "a dense array, as it is in a plan",
                "a view that a plan cannot copy",
            ));
        }
        let memory =
            AlignedBuffer::new(like.len().saturating_mul(like.element.size()), "a dense copy of an operand")?;
        let array = like.dense_at(memory.start());
        self.temporaries.push(memory);
        Ok(array)
    }

    /// Runs the operator between its copies. Nothing is written to an output if it fails.
    pub fn run<T: Send>(
        self,
        name: &str,
        operator: impl FnOnce(&Context) -> Result<(T, Report)> + Send,
    ) -> Result<T> {
        let (context, before, after) = (&self.host.context, &self.copies_before, &self.copies_after);
        let result = self.py.detach(|| {
            let log = CallLog::start();
            before.iter().try_for_each(|pair| copy(context, pair))?;
            let (result, report) = operator(context)?;
            after.iter().try_for_each(|pair| copy(context, pair))?;
            if let Some(log) = log {
                log.finish(name, &report);
            }
            Ok(result)
        });
        if self.is_recorded {
            plan::note(self.outputs, self.temporaries, self.borrowed);
        }
        result
    }

    /// The same for one that only fills its outputs.
    pub fn compute(
        self,
        name: &str,
        operator: impl FnOnce(&Context) -> zendnnl::Result<zendnnl::Execution> + Send,
    ) -> Result<()> {
        self.run(name, |context| Ok(((), operator(context)?.into())))
    }
}

/// Whether the library can copy it, and so a plan can.
fn kernels_copy(array: &Array) -> bool {
    use DataType::{Bf16, F16, F32, S8, U8};
    array.suits(Needs::Nothing) && matches!(array.element, Element::Number(F32 | Bf16 | F16 | S8 | U8))
}

fn copy(context: &Context, [from, to]: &[Array; 2]) -> Result<()> {
    if kernels_copy(from) && kernels_copy(to) {
        Elementwise::copy(from.tensor()?).run(context, to.tensor_mut()?)?;
    } else {
        // SAFETY: the call holds both, and one of them is its own temporary.
        unsafe { from.copy_to(to) };
    }
    Ok(())
}
