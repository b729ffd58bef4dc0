//! Recording the operators that a Python function calls, and replaying them on its later arguments.

use std::cell::RefCell;

use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyList, PyTuple, PyType};
use zendnnl::{Argument, ArgumentMut, Context, Recorder, internal};
use zendnnl_runtime::AlignedBuffer;

use crate::array::Array;
use crate::call::{Call, Object};
use crate::error::{Result, invalid};
use crate::exchange::Borrowed;
use crate::threads::Host;
use crate::weights::packed;

/// What this thread's operators have done since a [`Recording`] began.
struct Trace {
    recorder: Recorder,
    written: Vec<Array>,
    /// The operands, and the dense copies of some. Each is kept, so that no later one gets its address.
    operands: Vec<Borrowed>,
    temporaries: Vec<AlignedBuffer>,
}

thread_local! {
    static TRACE: RefCell<Option<Trace>> = const { RefCell::new(None) };
}

/// Has a call's context record it, if this thread is recording.
pub fn record_on(context: &mut Context) -> bool {
    TRACE.with_borrow(|trace| {
        trace.as_ref().map(|trace| *context = internal::recording(context, &trace.recorder)).is_some()
    })
}

#[pyfunction]
pub fn is_recording() -> bool {
    TRACE.with_borrow(Option::is_some)
}

/// Takes the memory of a recorded call.
pub fn note(written: Vec<Array>, temporaries: Vec<AlignedBuffer>, operands: Vec<Borrowed>) {
    TRACE.with_borrow_mut(|trace| {
        let trace = trace.as_mut().expect("the call is recorded");
        trace.written.extend(written);
        trace.temporaries.extend(temporaries);
        trace.operands.extend(operands);
    });
}

/// One argument of a function.
enum Given<'a, 'py> {
    Array { array: Array, is_writable: bool, class: Bound<'py, PyType> },
    Packed(&'a zendnnl::PackedWeights),
    Other(&'a Object<'py>),
}

/// What a later argument must be, for the same plan to serve.
enum Expected {
    Array {
        like: Array,
        is_written: bool,
        /// It decides the class of the results.
        class: Py<PyType>,
    },
    /// The library compares those.
    Packed,
    Equal(Py<PyAny>),
}

fn take<'a, 'py>(call: &mut Call<'py>, objects: &'a [Object<'py>]) -> Result<Vec<Given<'a, 'py>>> {
    let one = |object: &'a Object<'py>| {
        Ok(match packed(object) {
            Some(packed) => Given::Packed(packed),
            // NumPy's float64 is a float with a buffer.
            None if object.is_none() || object.is_instance_of::<PyFloat>() => Given::Other(object),
            None => match call.try_borrow("argument of a plan", object)? {
                Some((array, is_writable)) => Given::Array { array, is_writable, class: object.get_type() },
                None => Given::Other(object),
            },
        })
    };
    objects.iter().map(one).collect()
}

fn memory(array: &Array) -> (*mut u8, usize) {
    let memory = array.memory();
    (memory.start, memory.end.addr() - memory.start.addr())
}

fn input<'a>(array: &Array) -> Argument<'a> {
    let (start, bytes) = memory(array);
    // SAFETY: the call holds the array. Its strides are those that were recorded, so no step touches its gaps.
    unsafe { Argument::from_raw(start, bytes) }
}

fn output<'a>(array: &Array) -> ArgumentMut<'a> {
    let (start, bytes) = memory(array);
    // SAFETY: as for an input, and the plan refuses one that overlaps another argument.
    unsafe { ArgumentMut::from_raw(start, bytes) }
}

/// A context manager, inside which this thread's operators are recorded.
#[pyclass(frozen, module = "zendnnl._native")]
pub struct Recording;

#[pymethods]
impl Recording {
    #[new]
    fn new() -> Self {
        Self
    }

    fn __enter__(this: Py<Self>, py: Python<'_>) -> Result<Py<Self>> {
        let recorder = Recorder::new(&Host::current(py)?.context);
        let new = Trace { recorder, written: Vec::new(), operands: Vec::new(), temporaries: Vec::new() };
        TRACE.with_borrow_mut(|trace| match trace {
            Some(_) => Err(invalid("plan", "one recording at a time", "one inside another")),
            None => {
                *trace = Some(new);
                Ok(())
            }
        })?;
        Ok(this)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        TRACE.take();
    }

    /// `allocate` makes the results of a later run.
    fn finish<'py>(
        &self,
        arguments: Vec<Object<'py>>,
        results: Vec<Object<'py>>,
        buffers: Vec<Object<'py>>,
        allocate: Object<'py>,
    ) -> Result<Plan> {
        let trace = TRACE.take().ok_or_else(|| invalid("recording", "one that has begun", "none"))?;
        let mut call = Call::new(allocate.py())?;
        let (mut inputs, mut outputs, mut expected) = (Vec::new(), Vec::new(), Vec::new());
        for given in take(&mut call, &arguments)? {
            expected.push(match given {
                Given::Array { array, class, .. } => {
                    let is_written = trace.written.iter().any(|written| written.may_overlap(&array));
                    if is_written { &mut outputs } else { &mut inputs }.push(input(&array));
                    Expected::Array { like: array, is_written, class: class.unbind() }
                }
                Given::Packed(packed) => {
                    inputs.push(packed.into());
                    Expected::Packed
                }
                Given::Other(object) => Expected::Equal(object.clone().unbind()),
            });
        }
        let mut arrays = |objects: &[Object<'py>]| {
            objects.iter().map(|object| call.unfitted("result", object)).collect::<Result<Vec<_>>>()
        };
        let (results, buffers) = (arrays(&results)?, arrays(&buffers)?);
        outputs.extend(results.iter().map(input));
        // SAFETY: only their addresses are used.
        let temporaries = trace
            .temporaries
            .iter()
            .map(|memory| unsafe { Argument::from_raw(memory.start(), memory.size()) });
        let buffers: Vec<_> = buffers.iter().map(input).chain(temporaries).collect();
        Ok(Plan {
            inner: trace.recorder.finish(&inputs, &outputs, &buffers)?,
            expected,
            results,
            allocate: allocate.unbind(),
        })
    }
}

/// What was recorded for one set of shapes, types, strides and options.
#[pyclass(frozen, module = "zendnnl._native")]
pub struct Plan {
    inner: zendnnl::Plan,
    expected: Vec<Expected>,
    results: Vec<Array>,
    allocate: Py<PyAny>,
}

#[pymethods]
impl Plan {
    #[getter]
    fn buffer_bytes(&self) -> usize {
        self.inner.buffer_bytes()
    }
}

impl Plan {
    /// The library's inputs and outputs, if the arguments are like those that were recorded.
    fn sort<'a>(&self, given: &[Given<'a, '_>]) -> Result<Option<(Vec<Argument<'a>>, Vec<ArgumentMut<'a>>)>> {
        let (mut inputs, mut outputs) = (Vec::with_capacity(given.len()), Vec::new());
        for pair in self.expected.iter().zip(given) {
            match pair {
                (Expected::Array { class, .. }, Given::Array { class: other, .. }) if !other.is(class) => {
                    return Ok(None);
                }
                (Expected::Array { like, is_written: false, .. }, Given::Array { array, .. })
                    if array.is_like(like) =>
                {
                    inputs.push(input(array))
                }
                (Expected::Array { like, .. }, Given::Array { array, is_writable: true, .. })
                    if array.is_like(like) =>
                {
                    outputs.push(output(array))
                }
                (Expected::Packed, &Given::Packed(packed)) => inputs.push(packed.into()),
                (Expected::Equal(value), Given::Other(object))
                    if object.is(value)
                        || object.get_type().is(value.bind(object.py()).get_type())
                            && object.eq(value)? => {}
                _ => return Ok(None),
            }
        }
        Ok((given.len() == self.expected.len()).then_some((inputs, outputs)))
    }
}

/// Runs the first of the plans that fits the arguments, and returns it and its results.
#[pyfunction]
pub fn run_first_fit<'py>(
    plans: &Bound<'py, PyList>,
    arguments: &Bound<'py, PyTuple>,
) -> Result<Option<(Bound<'py, Plan>, Object<'py>)>> {
    let (mut call, objects) = (Call::new(plans.py())?, arguments.iter().collect::<Vec<_>>());
    let given = take(&mut call, &objects)?;
    for candidate in plans {
        let candidate = candidate.cast_into::<Plan>().map_err(PyErr::from)?;
        let plan = candidate.get();
        let Some((inputs, mut outputs)) = plan.sort(&given)? else { continue };
        let returned = plan.allocate.bind(plans.py()).call0()?;
        let results =
            returned.cast::<PyTuple>().map_or_else(|_| vec![returned.clone()], |all| all.iter().collect());
        for (result, like) in results.iter().zip(&plan.results) {
            let array = call.unfitted("result", result)?;
            if !array.is_like(like) {
                return Err(invalid("result", "the layout that was recorded", "another"));
            }
            outputs.push(output(&array));
        }
        if internal::fits_plan(&plan.inner, &inputs, &outputs) {
            call.compute("plan", |context| plan.inner.run(context, &inputs, &mut outputs))?;
            return Ok(Some((candidate, returned)));
        }
    }
    Ok(None)
}
