//! Lists of operators that are recorded once, and run in one call.

use std::ffi::c_void;

use zendnnl::{Argument, ArgumentMut, Plan, Recorder, Result, internal};
use zendnnl_base::error::invalid;

use crate::args::{self, required, slice};
use crate::call;
use crate::context::{zendnnl_call, zendnnl_context};
use crate::image::zendnnl_filter;
use crate::status::{guard, zendnnl_status};
use crate::weights::zendnnl_weights;

/// Makes a plan from the operators that run on its context.
pub struct zendnnl_recorder {
    inner: Recorder,
    context: zendnnl_context,
}

/// Operators whose shapes, types and options are fixed, and whose memory is given in each run. It keeps no copy of any
/// weights, and any number of threads may run it at once.
pub struct zendnnl_plan(Plan);

/// Some memory, or for an input one of the two kinds of handle.
#[repr(C)]
pub struct zendnnl_argument {
    /// The first byte. That of an output is written through this pointer.
    pub data: *const c_void,
    /// Their number.
    pub bytes: usize,
    /// In the place of memory.
    pub weights: *const zendnnl_weights,
    /// Likewise.
    pub filter: *const zendnnl_filter,
}

/// Where the operands of a plan's steps lie. Each lies wholly within one of these.
#[repr(C)]
pub struct zendnnl_plan_desc {
    /// Of this struct.
    pub size: usize,
    /// What is only read. Weights count, packed or not, so one plan can serve many layers.
    pub inputs: *const zendnnl_argument,
    /// Their number.
    pub input_count: i64,
    /// What is written, and may be read too, as a KV cache is.
    pub outputs: *const zendnnl_argument,
    /// Their number.
    pub output_count: i64,
    /// What only passes results from one step to another. The plan has its own in their place, so a run ignores these.
    pub buffers: *const zendnnl_argument,
    /// Their number.
    pub buffer_count: i64,
}

/// Starts a recording, with the instruction set and the threads of a context, or with NULL of the shared one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_recorder_create(
    context: *const zendnnl_context,
    recorder: *mut *mut zendnnl_recorder,
) -> zendnnl_status {
    guard(|| {
        args::create(recorder, || {
            let context = zendnnl_context::or_shared(context);
            let inner = Recorder::new(&context.inner);
            Ok(zendnnl_recorder {
                context: context.changed(|context| internal::recording(context, &inner)),
                inner,
            })
        })
    })
}

/// The context to name in each call. The call is checked and computed as always, and becomes a step if it succeeds.
/// One that a plan cannot hold fails with ZENDNNL_UNSUPPORTED. The context lasts as long as the recorder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_recorder_context(
    recorder: *const zendnnl_recorder,
) -> *const zendnnl_context {
    recorder.as_ref().map_or(std::ptr::null(), |recorder| &recorder.context)
}

/// Frees a recorder, whatever the outcome, and gives its plan. With NULL as the place for that, none is made.
/// Free no operand of a step before this call, or another could come to have its address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_recorder_finish(
    recorder: *mut zendnnl_recorder,
    desc: *const zendnnl_plan_desc,
    plan: *mut *mut zendnnl_plan,
) -> zendnnl_status {
    guard(|| {
        required("recorder", recorder)?;
        let recorder = Box::from_raw(recorder).inner;
        if plan.is_null() {
            return Ok(());
        }
        args::create(plan, || {
            let desc = &*args::desc(desc)?;
            let (inputs, outputs) = (
                arguments("inputs", desc.inputs, desc.input_count)?,
                arguments("outputs", desc.outputs, desc.output_count)?,
            );
            recorder
                .finish(&inputs, &outputs, &arguments("buffers", desc.buffers, desc.buffer_count)?)
                .map(zendnnl_plan)
        })
    })
}

/// Computes the steps in order. Each argument takes the place of the one that was recorded, and has its size, or if it is
/// packed its shape and types. Arguments overlap just as they did then, except that inputs may come to overlap each other.
/// A step that finds a bad index, slot or length, or no memory, ends the run with the earlier steps done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_plan_run(
    call: *const zendnnl_call,
    plan: *const zendnnl_plan,
    desc: *const zendnnl_plan_desc,
) -> zendnnl_status {
    call::run("zendnnl_plan_run", call, |context| {
        let desc = &*args::desc(desc)?;
        let outputs = slice("outputs", desc.outputs, desc.output_count)?
            .iter()
            .map(|output| Ok(ArgumentMut::from_raw(output.memory("outputs")?.cast_mut(), output.bytes)));
        let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
        required("plan", plan)?.0.run(
            context,
            &arguments("inputs", desc.inputs, desc.input_count)?,
            &mut outputs,
        )
    })
}

/// The memory that a plan keeps from its first run on. Buffers that are not in use together share it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_plan_buffer_bytes(plan: *const zendnnl_plan) -> usize {
    plan.as_ref().map_or(0, |plan| plan.0.buffer_bytes())
}

/// Frees a plan.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_plan_destroy(plan: *mut zendnnl_plan) {
    args::destroy(plan);
}

unsafe fn arguments<'a>(name: &str, start: *const zendnnl_argument, count: i64) -> Result<Vec<Argument<'a>>> {
    let translate =
        |one: &zendnnl_argument| match (one.data.is_null(), one.weights.as_ref(), one.filter.as_ref()) {
            (true, Some(weights), None) => Ok((&weights.0).into()),
            (true, None, Some(filter)) => Ok((&filter.0).into()),
            _ => Ok(Argument::from_raw(one.memory(name)?, one.bytes)),
        };
    slice(name, start, count)?.iter().map(translate).collect()
}

impl zendnnl_argument {
    fn memory(&self, name: &str) -> Result<*const u8> {
        match self {
            _ if !self.weights.is_null() || !self.filter.is_null() => {
                Err(invalid(name, "memory, or for an input one handle in its place", "a handle"))
            }
            _ if self.data.is_null() && self.bytes > 0 => Err(invalid(name, "pointers", "NULL")),
            _ => Ok(self.data.cast()),
        }
    }
}
