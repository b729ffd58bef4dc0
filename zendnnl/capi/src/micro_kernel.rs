//! The batch-reduce micro-kernel.

use std::ffi::c_void;
use std::mem::offset_of;

use zendnnl::internal::{Op, machine};
use zendnnl::{Algorithm, DataType, Matrix, PostOp, Result};
use zendnnl_base::error::invalid;
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_gemm::brgemm::{Brgemm, Description, Operands, Parameters};

use crate::args::{self, required, size, slice};
use crate::context::zendnnl_context;
use crate::post_op::{self, zendnnl_post_op};
use crate::status::{guard, zendnnl_status};
use crate::tensor::{accuracy, data_type, zendnnl_accuracy, zendnnl_data_type, zendnnl_tensor};
use crate::view::View;

/// A planned product, after oneDNN's BRGEMM ukernel: sums = [C +] A0 B0 + A1 B1 + ..., and
/// D = post_ops(a_scale * b_scales * sums) / d_scale. A call runs on the calling thread and allocates nothing. Any
/// number of threads may call one at once, each with scratch memory of its own.
pub struct zendnnl_ukernel {
    inner: Brgemm,
    a_type: DataType,
    d_type: DataType,
}

/// What changes from call to call. It must supply exactly what the kernel declares.
#[derive(Default)]
pub struct zendnnl_ukernel_attr_params {
    post_op_args: Vec<Matrix<'static>>,
    a_scale: Option<f32>,
    b_scales: Option<Vec<f32>>,
    d_scale: Option<f32>,
}

/// All that is fixed when a kernel is made.
#[repr(C)]
pub struct zendnnl_ukernel_desc {
    /// Of this struct.
    pub size: usize,
    /// The rows of each A.
    pub m: i64,
    /// Its columns.
    pub k: i64,
    /// The columns of each B.
    pub n: i64,
    /// The products that a call adds up. Zero means 1.
    pub batch_size: i64,
    /// The leading dimension of A. Zero means dense.
    pub a_stride: i64,
    /// Likewise.
    pub c_stride: i64,
    /// Likewise.
    pub d_stride: i64,
    /// Floats, for sums in f32; or s8 or u8, for exact sums in s32. C has the type of the sums.
    pub a_type: zendnnl_data_type,
    /// Floats; or s8, u8, s4 or u4.
    pub b_type: zendnnl_data_type,
    /// f32, bf16, f16, s32, s8 or u8.
    pub d_type: zendnnl_data_type,
    /// Whether the sums start from C.
    pub adds_c: bool,
    /// Their tensors are not used: those come with each call.
    pub post_ops: *const zendnnl_post_op,
    /// Their number.
    pub post_op_count: i64,
    /// How closely they are computed.
    pub accuracy: zendnnl_accuracy,
    /// Whether A has a scale.
    pub has_a_scale: bool,
    /// The scales of B: 0, 1 or n.
    pub b_scale_count: i64,
    /// Whether D has a scale.
    pub has_d_scale: bool,
}

/// Where one product's operands start.
#[repr(C)]
pub struct zendnnl_ukernel_offsets {
    /// Within A, in elements.
    pub a: usize,
    /// Within the packed B, in bytes.
    pub b: usize,
}

/// The memory of one call, each with its size in bytes.
#[repr(C)]
pub struct zendnnl_ukernel_args {
    /// Of this struct.
    pub size: usize,
    /// It holds every A.
    pub a: *const c_void,
    /// Its size.
    pub a_bytes: usize,
    /// It holds every packed B.
    pub b: *const c_void,
    /// Its size.
    pub b_bytes: usize,
    /// A pair for each product of the batch.
    pub offsets: *const zendnnl_ukernel_offsets,
    /// Their number.
    pub offset_count: i64,
    /// The sums to start from, or NULL. Without a D, the bare sums go here.
    pub c: *mut c_void,
    /// Its size.
    pub c_bytes: usize,
    /// Where the finished results go, or NULL.
    pub d: *mut c_void,
    /// Its size.
    pub d_bytes: usize,
    /// Of the kernel's scratch size, at any alignment.
    pub scratch: *mut c_void,
    /// Its size.
    pub scratch_bytes: usize,
}

// The kernel takes tuples, which must then be laid out as these pairs are.
const _: () = assert!(
    size_of::<(usize, usize)>() == size_of::<zendnnl_ukernel_offsets>() && offset_of!((usize, usize), 0) == 0
);

/// Makes a kernel for the instruction set of a context, or with NULL of the shared one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_ukernel_create(
    context: *const zendnnl_context,
    desc: *const zendnnl_ukernel_desc,
    kernel: *mut *mut zendnnl_ukernel,
) -> zendnnl_status {
    guard(|| {
        args::create(kernel, || {
            Op::MICRO_KERNEL.require()?;
            let description @ Description { a_type, d_type, .. } = args::desc(desc)?.lower()?;
            let inner = Brgemm::new(machine(&zendnnl_context::or_shared(context).inner), description)?;
            Ok(zendnnl_ukernel { inner, a_type, d_type })
        })
    })
}

impl zendnnl_ukernel_desc {
    unsafe fn lower(&self) -> Result<Description> {
        let (k, n, b_scales) =
            (size("k", self.k)?, size("n", self.n)?, size("b_scale_count", self.b_scale_count)?);
        if ![0, 1, n].contains(&b_scales) {
            return Err(invalid("b_scale_count", format_args!("0, 1 or {n}"), b_scales));
        }
        let or = |name, value, default| if value == 0 { Ok(default) } else { size(name, value) };
        let post_op = |post_op: &zendnnl_post_op| {
            let (algorithm, stand_in) = (Algorithm::from_id(post_op.algorithm)?, Matrix::scalar(&0f32));
            let binary = algorithm
                .binary()
                .map_or(PostOp::Select(stand_in, stand_in), |function| PostOp::Binary(function, stand_in));
            Ok(algorithm.eltwise(post_op.alpha, post_op.beta).map_or(binary, PostOp::Eltwise))
        };
        Ok(Description {
            m: size("m", self.m)?,
            k,
            n,
            batch: or("batch_size", self.batch_size, 1)?,
            a_stride: or("a_stride", self.a_stride, k)?,
            c_stride: or("c_stride", self.c_stride, n)?,
            d_stride: or("d_stride", self.d_stride, n)?,
            a_type: data_type("a", self.a_type)?,
            b_type: data_type("b", self.b_type)?,
            d_type: data_type("d", self.d_type)?,
            adds_c: self.adds_c,
            post_ops: post_op::all(self.post_ops, self.post_op_count)?
                .iter()
                .map(post_op)
                .collect::<Result<_>>()?,
            accuracy: accuracy(self.accuracy)?,
            has_a_scale: self.has_a_scale,
            b_scales,
            has_d_scale: self.has_d_scale,
        })
    }
}

/// Frees a kernel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_ukernel_destroy(kernel: *mut zendnnl_ukernel) {
    args::destroy(kernel);
}

/// The bytes of scratch memory that a call needs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_ukernel_scratch_size(kernel: *const zendnnl_ukernel) -> usize {
    kernel.as_ref().map_or(0, |kernel| kernel.inner.scratch_size())
}

/// The bytes of one packed B: a multiple of 64.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_ukernel_packed_size(kernel: *const zendnnl_ukernel) -> usize {
    kernel.as_ref().map_or(0, |kernel| kernel.inner.packed_size())
}

/// Packs a K x N matrix for this kernel, into memory apart from it. The layout is private, so do not store it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_ukernel_pack(
    kernel: *const zendnnl_ukernel,
    b: *const zendnnl_tensor,
    packed: *mut c_void,
    bytes: usize,
) -> zendnnl_status {
    guard(|| {
        required("kernel", kernel)?
            .inner
            .pack(&View::NOWHERE.matrix("b", required("b", b)?)?, bytes_mut("packed", packed, bytes)?)
    })
}

/// Runs a kernel. The parameters may be NULL if it declares none, and are not used without a D.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_ukernel_run(
    kernel: *const zendnnl_ukernel,
    args: *const zendnnl_ukernel_args,
    params: *const zendnnl_ukernel_attr_params,
) -> zendnnl_status {
    guard(|| {
        let (zendnnl_ukernel { inner, a_type, d_type }, args) =
            (required("kernel", kernel)?, &*args::sized("args", args)?);
        let operands = Operands {
            a: raw::view(row("a", args.a, args.a_bytes, *a_type)?),
            b: slice("b", args.b.cast(), args.b_bytes as i64)?,
            offsets: slice("offsets", args.offsets.cast(), args.offset_count)?,
        };
        let (c, scratch) = (
            || row("c", args.c, args.c_bytes, inner.c_type()),
            bytes_mut("scratch", args.scratch, args.scratch_bytes)?,
        );
        if args.d.is_null() {
            return inner.accumulate(&operands, &mut raw::view_mut(c()?), scratch);
        }
        let parameters = params.as_ref().map_or(Parameters::default(), |params| Parameters {
            post_op_args: &params.post_op_args,
            a_scale: params.a_scale,
            b_scales: params.b_scales.as_deref(),
            d_scale: params.d_scale,
        });
        let c = (!args.c.is_null()).then(c).transpose()?.map(|c| raw::view(c));
        inner.finish(
            &operands,
            c.as_ref(),
            &mut raw::view_mut(row("d", args.d, args.d_bytes, *d_type)?),
            scratch,
            &parameters,
        )
    })
}

fn row(name: &str, start: *const c_void, bytes: usize, data_type: DataType) -> Result<RawMatrix> {
    if start.is_null() && bytes > 0 {
        return Err(invalid(name, "a pointer to its elements", "NULL"));
    }
    let count = size(format_args!("size of {name}"), bytes as i64)? / data_type.bytes_for(1);
    Ok(RawMatrix::new(start.cast_mut().cast(), data_type, 1, count, count))
}

unsafe fn bytes_mut<'a>(name: &str, start: *mut c_void, bytes: usize) -> Result<&'a mut [u8]> {
    let count = row(name, start, bytes, DataType::U8)?.cols;
    Ok(if count == 0 { &mut [] } else { std::slice::from_raw_parts_mut(start.cast(), count) })
}

/// Makes parameters that supply nothing yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_ukernel_attr_params_create(
    params: *mut *mut zendnnl_ukernel_attr_params,
) -> zendnnl_status {
    guard(|| args::create(params, || Ok(zendnnl_ukernel_attr_params::default())))
}

/// Frees parameters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_ukernel_attr_params_destroy(params: *mut zendnnl_ukernel_attr_params) {
    args::destroy(params);
}

unsafe fn change(
    params: *mut zendnnl_ukernel_attr_params,
    edit: impl FnOnce(&mut zendnnl_ukernel_attr_params) -> Result<()>,
) -> zendnnl_status {
    guard(|| {
        required("params", params)?;
        edit(&mut *params)
    })
}

/// Supplies an operand for each binary post-op, and a condition and an operand for each select, in order. Each is
/// M x N, 1 x N, M x 1 or 1 x 1. Their elements are read in each run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_ukernel_attr_params_set_post_op_args(
    params: *mut zendnnl_ukernel_attr_params,
    args: *const zendnnl_tensor,
    count: i64,
) -> zendnnl_status {
    change(params, |params| {
        let args = slice("post-op arguments", args, count)?
            .iter()
            .map(|arg| View::NOWHERE.matrix("post-op argument", arg));
        args.clone().try_for_each(|arg| arg.map(drop))?;
        params.post_op_args.clear();
        params.post_op_args.extend(args.flatten());
        Ok(())
    })
}

/// Supplies the scale of A, which multiplies the finished sums.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_ukernel_attr_params_set_a_scale(
    params: *mut zendnnl_ukernel_attr_params,
    scale: f32,
) -> zendnnl_status {
    change(params, |params| {
        params.a_scale = Some(scale);
        Ok(())
    })
}

/// Supplies a copy of the scales of B, which multiply the finished sums.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_ukernel_attr_params_set_b_scales(
    params: *mut zendnnl_ukernel_attr_params,
    scales: *const f32,
    count: i64,
) -> zendnnl_status {
    change(params, |params| {
        slice("b's scales", scales, count)
            .map(|scales| scales.clone_into(params.b_scales.get_or_insert_default()))
    })
}

/// Supplies the scale of D, which divides after the post-ops.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_ukernel_attr_params_set_d_scale(
    params: *mut zendnnl_ukernel_attr_params,
    scale: f32,
) -> zendnnl_status {
    change(params, |params| {
        params.d_scale = Some(scale);
        Ok(())
    })
}
