//! Weights that the caller has packed: behind a handle, or in its own memory.

use std::ffi::c_void;

use zendnnl::internal::{self, Op, machine};
use zendnnl::{PackedWeights, Result, Weights};
use zendnnl_base::error::invalid;
use zendnnl_base::quantization::Params;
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
        let b = plain_weights(b, quantization, group_size)?;
        args::create(weights, || PackedWeights::new(context, b).map(zendnnl_weights))
            .map(|()| Report::default())
    })
}

pub(crate) unsafe fn plain_weights<'a>(
    b: *const zendnnl_tensor,
    quantization: *const zendnnl_quantization,
    group_size: i64,
) -> Result<Weights<'a>> {
    let group_size = tensor::group_size(group_size)?;
    let tables =
        quantization.as_ref().map(|tables| View::NOWHERE.quantization(tables, group_size)).transpose()?;
    Ok(Weights::quantized(View::NOWHERE.matrix("b", required("b", b)?)?, tables.unwrap_or_default()))
}

/// Writes the very bits that were packed to K x N weights, and to any tables that are present. Each of those has its own
/// type, N columns, and a row for each group, or one if it had none. Either `b` or the quantization may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_weights_unpack(
    call: *const zendnnl_call,
    weights: *const zendnnl_weights,
    b: *const zendnnl_tensor,
    quantization: *const zendnnl_quantization,
) -> zendnnl_status {
    call::run("zendnnl_weights_unpack", call, |_| {
        let mut earlier = Vec::<View<'_>>::new();
        let mut output = |name, tensor: Option<&'static zendnnl_tensor>| {
            let Some(tensor) = tensor.filter(|tensor| tensor.is_present()) else { return Ok(None) };
            let view = earlier.iter().try_fold(tensor.view(name)?, |view, other| other.apart(view))?;
            let matrix = view.as_matrix_mut();
            earlier.push(view);
            matrix.map(Some)
        };
        let tables = quantization.as_ref();
        let (mut b, mut scales) =
            (output("b", b.as_ref())?, output("scales", tables.map(|all| &all.scales))?);
        let mut zero_points = output("zero points", tables.map(|all| &all.zero_points))?;
        let mut offsets = output("offsets", tables.map(|all| &all.offsets))?;
        let tables =
            Params { scales: scales.as_mut(), zero_points: zero_points.as_mut(), offsets: offsets.as_mut() };
        internal::unpack(&required("weights", weights)?.0, b.as_mut(), tables).map(|()| Report::default())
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

/// The bytes that zendnnl_prepack needs for one matrix, whose data may be NULL: a multiple of 64, or for GGML's
/// blocks just their own size.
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
/// so do not store it. GGML's blocks keep their scales, and may be packed in pieces of a multiple of 64 columns,
/// each at its own offset.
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
