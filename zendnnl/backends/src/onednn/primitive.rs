//! oneDNN's handles, owned. A primitive runs on the thread that calls it, with that thread's scratch memory.

use std::ffi::c_int;
use std::ptr::null_mut;

use zendnnl_base::Backend::OneDnn;
use zendnnl_base::error::backend_failure;
use zendnnl_base::{DataType, Result};
use zendnnl_onednn_sys::*;

use crate::choice::decline;

/// What one of oneDNN's `create` functions made, and the function that destroys it.
pub struct Handle<T>(pub *mut T, unsafe extern "C" fn(*mut T) -> dnnl_status_t);

// SAFETY: oneDNN lets threads share engines, descriptors and primitives with a user scratchpad. No others are shared.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    fn new(
        destroy: unsafe extern "C" fn(*mut T) -> dnnl_status_t,
        create: impl FnOnce(*mut *mut T) -> dnnl_status_t,
    ) -> Result<Self, dnnl_status_t> {
        let mut handle = null_mut();
        succeed(create(&mut handle)).map(|()| Self(handle, destroy))
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: it was created, and is destroyed once.
        unsafe { (self.1)(self.0) };
    }
}

fn succeed(status: dnnl_status_t) -> Result<(), dnnl_status_t> {
    if status == dnnl_success { Ok(()) } else { Err(status) }
}

fn declined(status: dnnl_status_t) -> zendnnl_base::Error {
    decline(
        OneDnn,
        "a shape and type that it has a kernel for on this CPU",
        format_args!("one that gives its status {status}"),
    )
}

/// While this lives, an OpenMP build of oneDNN runs this thread's calls single-threaded.
struct OneThread(c_int);

impl OneThread {
    fn new() -> Self {
        // SAFETY: it takes no pointers, and changes only this thread's OpenMP thread count.
        Self(unsafe { onednn_shim_set_threads(1) })
    }
}

impl Drop for OneThread {
    fn drop(&mut self) {
        // SAFETY: it takes no pointers, and restores the thread count that `new` saved.
        unsafe { onednn_shim_set_threads(self.0) };
    }
}

/// Sizes as oneDNN takes them.
pub fn dims(sizes: &[usize]) -> dnnl_dims_t {
    std::array::from_fn(|axis| sizes.get(axis).map_or(0, |&size| size as dnnl_dim_t))
}

/// The memory descriptor of an f32 or bf16 tensor. Without strides, a primitive chooses its layout.
pub fn describe(
    data_type: DataType,
    shape: &[usize],
    strides: Option<&[usize]>,
) -> Result<Handle<dnnl_memory_desc>> {
    let (rank, shape) = (shape.len() as c_int, dims(shape));
    let data_type = if data_type == DataType::Bf16 { dnnl_bf16 } else { dnnl_f32 };
    // SAFETY: the arrays are as long as any rank.
    let create = |place| unsafe {
        match strides.map(dims) {
            Some(strides) => {
                dnnl_memory_desc_create_with_strides(place, rank, shape.as_ptr(), data_type, strides.as_ptr())
            }
            None => {
                dnnl_memory_desc_create_with_tag(place, rank, shape.as_ptr(), data_type, dnnl_format_tag_any)
            }
        }
    };
    Handle::new(dnnl_memory_desc_destroy, create).map_err(declined)
}

/// A kernel for one geometry. Its fields are dropped in this order.
pub struct Primitive {
    primitive: Handle<dnnl_primitive>,
    desc: Handle<dnnl_primitive_desc>,
    engine: Handle<dnnl_engine>,
}

impl Primitive {
    /// `create` calls a `primitive_desc_create` function with the given out-pointer, engine and attributes.
    pub fn new(
        create: impl FnOnce(
            *mut dnnl_primitive_desc_t,
            dnnl_engine_t,
            const_dnnl_primitive_attr_t,
        ) -> dnnl_status_t,
    ) -> Result<Self> {
        let _alone = OneThread::new();
        // SAFETY: every handle outlives the calls that get it.
        let build = || unsafe {
            let engine = Handle::new(dnnl_engine_destroy, |place| dnnl_engine_create(place, dnnl_cpu, 0))?;
            let attributes =
                Handle::new(dnnl_primitive_attr_destroy, |place| dnnl_primitive_attr_create(place))?;
            succeed(dnnl_primitive_attr_set_scratchpad_mode(attributes.0, dnnl_scratchpad_mode_user))?;
            // An environment variable could otherwise let oneDNN compute f32 in lower precision.
            succeed(dnnl_primitive_attr_set_fpmath_mode(attributes.0, dnnl_fpmath_mode_strict))?;
            let desc =
                Handle::new(dnnl_primitive_desc_destroy, |place| create(place, engine.0, attributes.0))?;
            let primitive =
                Handle::new(dnnl_primitive_destroy, |place| dnnl_primitive_create(place, desc.0))?;
            Ok(Self { primitive, desc, engine })
        };
        build().map_err(declined)
    }

    fn layout(&self, argument: u32) -> const_dnnl_memory_desc_t {
        // SAFETY: `self` owns the primitive descriptor, which owns the memory descriptor that is returned.
        unsafe { dnnl_primitive_desc_query_md(self.desc.0, dnnl_query_exec_arg_md, argument as c_int) }
    }

    /// The size of an argument.
    pub fn bytes(&self, argument: u32) -> usize {
        // SAFETY: `layout` returns a descriptor that lives as long as `self`. An absent argument has size zero.
        unsafe { dnnl_memory_desc_get_size(self.layout(argument)) }
    }

    /// For each axis of an argument: the offset in elements that each index adds.
    pub fn offsets(&self, argument: u32) -> Result<Vec<Vec<usize>>> {
        let layout = self.layout(argument);
        let (mut kind, mut rank, mut block_count) = (dnnl_format_kind_undef, 0 as c_int, 0 as c_int);
        // SAFETY: each out-pointer has the type that oneDNN documents for its query, and the arrays live with `self`.
        let read = || unsafe {
            succeed(dnnl_memory_desc_query(layout, dnnl_query_format_kind, (&raw mut kind).cast()))?;
            succeed(if kind == dnnl_blocked { dnnl_success } else { dnnl_unimplemented })?;
            succeed(dnnl_memory_desc_query(layout, dnnl_query_ndims_s32, (&raw mut rank).cast()))?;
            succeed(dnnl_memory_desc_query(
                layout,
                dnnl_query_inner_nblks_s32,
                (&raw mut block_count).cast(),
            ))?;
            let list = |query, count: c_int| {
                let mut array: *const dnnl_dims_t = std::ptr::null();
                succeed(dnnl_memory_desc_query(layout, query, (&raw mut array).cast()))?;
                Ok::<Vec<_>, dnnl_status_t>(
                    (0..count as usize).map(|index| (*array)[index] as usize).collect(),
                )
            };
            let blocks =
                (list(dnnl_query_inner_idxs, block_count)?, list(dnnl_query_inner_blks, block_count)?);
            Ok((list(dnnl_query_dims, rank)?, list(dnnl_query_strides, rank)?, blocks))
        };
        let (shape, strides, (block_axes, block_sizes)) = { read }().map_err(declined)?;

        // Inner blocks are listed outermost first. Each is one mixed-radix digit of the index along its axis.
        let offset = |axis: usize, mut index: usize| {
            let (mut offset, mut stride) = (0, 1);
            for (&block_axis, &size) in block_axes.iter().zip(&block_sizes).rev() {
                if block_axis == axis {
                    offset += index % size * stride;
                    index /= size;
                }
                stride *= size;
            }
            offset + index * strides[axis]
        };
        Ok(shape
            .iter()
            .enumerate()
            .map(|(axis, &size)| (0..size).map(|index| offset(axis, index)).collect())
            .collect())
    }

    /// # Safety
    /// Each address has the layout of its argument, and the output and the scratchpad are this thread's.
    pub unsafe fn run(&self, arguments: &[(u32, *mut u8)]) -> Result<()> {
        let (_alone, engine) = (OneThread::new(), self.engine.0);
        // SAFETY: every handle outlives the calls that use it. By this function's contract, each address has its
        // argument's layout, and only this thread uses the output and the scratchpad.
        let execute = || unsafe {
            let (mut memories, mut list) = (Vec::new(), Vec::new());
            for &(argument, start) in arguments.iter().filter(|(argument, _)| self.bytes(*argument) > 0) {
                let layout = self.layout(argument);
                let memory = Handle::new(dnnl_memory_destroy, |place| {
                    dnnl_memory_create(place, layout, engine, start.cast())
                })?;
                list.push(dnnl_exec_arg_t { arg: argument as c_int, memory: memory.0 });
                memories.push(memory);
            }
            let stream = Handle::new(dnnl_stream_destroy, |place| {
                dnnl_stream_create(place, engine, dnnl_stream_default_flags)
            })?;
            succeed(dnnl_primitive_execute(self.primitive.0, stream.0, list.len() as c_int, list.as_ptr()))?;
            succeed(dnnl_stream_wait(stream.0))
        };
        execute().map_err(|status| backend_failure(OneDnn, format_args!("status {status}")))
    }
}
