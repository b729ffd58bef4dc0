//! Weights that the caller has packed: behind a handle, or in its own memory.

use std::ffi::c_void;

use zendnnl::internal::{Op, machine};
use zendnnl::{PackedWeights, Result, Weights};
use zendnnl_base::error::invalid;
use zendnnl_gemm::prepacked;

use crate::args::{self, required};
use crate::call::{self, Report};
use crate::context::zendnnl_call;
use crate::status::zendnnl_status;
use crate::tensor::{self, zendnnl_quantization, zendnnl_tensor};
use crate::view::View;

/// A copy of some weights with their scales, in the order in which the kernels read them. It never changes.
pub struct zendnnl_weights(pub(crate) PackedWeights);

/// Packs K x N weights, for contexts with the instruction set of this call's. The quantization may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_weights_create(
    call: *const zendnnl_call,
    b: *const zendnnl_tensor,
    quantization: *const zendnnl_quantization,
    weights: *mut *mut zendnnl_weights,
) -> zendnnl_status {
    create("zendnnl_weights_create", call, b, quantization, 0, weights)
}

/// The same, with a group size as in zendnnl_matmul_desc. The handle keeps it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_weights_create_grouped(
    call: *const zendnnl_call,
    b: *const zendnnl_tensor,
    quantization: *const zendnnl_quantization,
    group_size: i64,
    weights: *mut *mut zendnnl_weights,
) -> zendnnl_status {
    create("zendnnl_weights_create_grouped", call, b, quantization, group_size, weights)
}

unsafe fn create(
    function: &'static str,
    call: *const zendnnl_call,
    b: *const zendnnl_tensor,
    quantization: *const zendnnl_quantization,
    group_size: i64,
    weights: *mut *mut zendnnl_weights,
) -> zendnnl_status {
    call::run(function, call, |context| {
        let group_size = tensor::group_size(group_size)?;
        let tables =
            quantization.as_ref().map(|tables| View::NOWHERE.quantization(tables, group_size)).transpose()?;
        let b = Weights::quantized(View::NOWHERE.matrix("b", required("b", b)?)?, tables.unwrap_or_default());
        args::create(weights, || PackedWeights::new(context, b).map(zendnnl_weights))
            .map(|()| Report::default())
    })
}

/// The memory that packed weights take.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_weights_size(weights: *const zendnnl_weights) -> usize {
    weights.as_ref().map_or(0, |weights| weights.0.size_in_bytes())
}

/// Frees packed weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_weights_destroy(weights: *mut zendnnl_weights) {
    args::destroy(weights);
}

/// The bytes that zendnnl_prepack needs for one matrix, whose data may be NULL: a multiple of 64.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_prepack_size(
    call: *const zendnnl_call,
    b: *const zendnnl_tensor,
    bytes: *mut usize,
) -> zendnnl_status {
    call::run("zendnnl_prepack_size", call, |_| {
        Op::require_packing()?;
        let b = required("b", b)?.outline("b")?.as_matrix()?;
        args::give(bytes, || prepacked::size(&b)).map(|()| Report::default())
    })
}

/// Packs K x N weights, without their scales, into the caller's memory, which may be theirs. It is read fastest from
/// a multiple of 64. It suits every context on this CPU. The layout is private and differs between CPUs and releases,
/// so do not store it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_prepack(
    call: *const zendnnl_call,
    b: *const zendnnl_tensor,
    packed: *mut c_void,
    bytes: usize,
) -> zendnnl_status {
    call::run("zendnnl_prepack", call, |context| {
        Op::require_packing()?;
        let b = View::NOWHERE.matrix("b", required("b", b)?)?;
        check_room(prepacked::size(&b)?, packed, bytes)?;
        prepacked::write(machine(context), &b, packed.cast()).map(|()| Report::default())
    })
}

/// Turns what zendnnl_prepack made back into `b`, which has the shape and the type that it was made from.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_unpack(
    call: *const zendnnl_call,
    packed: *const c_void,
    bytes: usize,
    b: *const zendnnl_tensor,
) -> zendnnl_status {
    call::run("zendnnl_unpack", call, |_| {
        Op::require_packing()?;
        let mut b = required("b", b)?.view("b")?.as_matrix_mut()?;
        check_room(prepacked::size(&b.as_matrix())?, packed, bytes)?;
        prepacked::read(packed.cast(), &mut b).map(|()| Report::default())
    })
}

fn check_room(needed: usize, start: *const c_void, bytes: usize) -> Result<()> {
    match (start.is_null(), bytes < needed) {
        (true, _) => Err(invalid("packed", "a pointer", "NULL")),
        (_, true) => Err(invalid("packed", format_args!("at least {needed} bytes"), bytes)),
        _ => Ok(()),
    }
}
