//! Matrix multiplication.

use zendnnl::{Context, Execution, Result};
use zendnnl_settings::SETTINGS;

use crate::args;
use crate::call::{self, Report};
use crate::context::zendnnl_call;
use crate::matmul_softmax::multiply_with_softmax;
use crate::post_op::{self, ZENDNNL_SOFTMAX_OF_ROWS, zendnnl_post_op};
use crate::status::zendnnl_status;
use crate::tensor::{zendnnl_accuracy, zendnnl_data_type, zendnnl_quantization, zendnnl_tensor};
use crate::translate::{self, Lhs, Storage};
use crate::weights::zendnnl_weights;

/// What the memory of some weights holds.
pub type zendnnl_storage = i32;
/// Plain weights, which each call reads where they lie. No copy is kept.
pub const ZENDNNL_STORAGE_PLAIN: zendnnl_storage = 0;
/// The same, for the weights of a layer: a row of a product gets the same bits whatever other rows share its call.
pub const ZENDNNL_STORAGE_CONSTANT: zendnnl_storage = 1;
/// What zendnnl_prepack made of a matrix of this shape and type. Its scales are read in each call.
pub const ZENDNNL_STORAGE_PREPACKED: zendnnl_storage = 2;
/// The same as ZENDNNL_STORAGE_PREPACKED.
pub const ZENDNNL_STORAGE_PREPACKED_CONSTANT: zendnnl_storage = 3;

/// C = post_ops(alpha * A B + beta * C + bias). With batches, the smaller starts again when it runs out.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct zendnnl_matmul_desc {
    /// Of this struct.
    pub size: usize,
    /// M x K, of f32, bf16, f16, s8 or u8.
    pub a: zendnnl_tensor,
    /// K x N, of any type. GGML's blocks run along K, so they have the strides {1, K}.
    pub b: zendnnl_tensor,
    /// M x N, of f32, bf16, f16, s32, s8 or u8.
    pub c: zendnnl_tensor,
    /// N values, or absent.
    pub bias: zendnnl_tensor,
    /// In the place of b and its quantization.
    pub packed_b: *const zendnnl_weights,
    /// What the memory of b holds.
    pub b_storage: zendnnl_storage,
    /// Not read: every call sees the bytes that b holds then.
    pub b_version: u64,
    /// NULL means 1.
    pub alpha: *const f32,
    /// With 0, C is never read.
    pub beta: f32,
    /// The steps after the bias, in order.
    pub post_ops: *const zendnnl_post_op,
    /// Their number.
    pub post_op_count: i64,
    /// How closely they are computed.
    pub accuracy: zendnnl_accuracy,
    /// s8 or u8, to have the floats of A quantised in each call.
    pub quantize_a_to: zendnnl_data_type,
    /// Whether that finds its own scales: by default one for each row, or as the shape of A's scales says. If those
    /// have data, they receive the scales, which are rounded to their type before they are used. So do the zero
    /// points of u8, if they have data.
    pub is_dynamic: bool,
    /// What the numbers of A stand for, or NULL.
    pub a_quantization: *const zendnnl_quantization,
    /// Likewise.
    pub b_quantization: *const zendnnl_quantization,
    /// Likewise: a result is divided by its scale after the post-ops.
    pub c_quantization: *const zendnnl_quantization,
    /// The values of K in a group, for the tables of A and of b, those of a dynamic quantisation included. G is then
    /// K / group_size, rounded up, and the last group may be short. With 0, the groups divide K evenly.
    pub group_size: i64,
}

/// Computes a product.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_matmul(
    call: *const zendnnl_call,
    desc: *const zendnnl_matmul_desc,
) -> zendnnl_status {
    let hint = || match SETTINGS.matmul_hints {
        [None, None] => None,
        hints => {
            hints[usize::from(args::desc(desc).is_ok_and(|desc| desc.c.rank > 2 && desc.c.shape[0] > 1))]
        }
    };
    call::run_with_hint("zendnnl_matmul", call, hint, |context| {
        let desc = &*args::desc(desc)?;
        let post_ops = post_op::all(desc.post_ops, desc.post_op_count)?;
        let execution = match post_ops.iter().any(|post_op| post_op.algorithm == ZENDNNL_SOFTMAX_OF_ROWS) {
            false => multiply(context, desc)?,
            true => multiply_with_softmax(context, desc, post_ops)?,
        };
        Ok(Report { execution: Some(execution), weight_address: Some(desc.b.data.addr()) })
    })
}

#[inline]
pub(crate) unsafe fn multiply(context: &Context, desc: &zendnnl_matmul_desc) -> Result<Execution> {
    let (output, mut storage, mut wanted) = (desc.c.view("c")?, Storage::default(), None);
    let matmul = translate::matmul(context, desc, (Lhs::Described, &output), &mut storage, &mut wanted)?;
    let output = output.as_matrix_mut()?;
    let execution = match &wanted {
        Some(wanted) if wanted.are_shared_by_batch() => wanted.quantize_and_run(context, &matmul, output)?,
        _ => matmul.run(context, output)?,
    };
    wanted.map_or(Ok(()), |wanted| wanted.store(context)).map(|()| execution)
}
