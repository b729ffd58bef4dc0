//! Scaled dot-product attention.
//!
//! The query heads that share a key head form a `Group`, whose queries are the *rows* of one problem, so keys and values
//! are read once for them all. Many rows go to `prefill`, and a few to `decode`. Both use an online softmax: they keep
//! each row's maximum score and the sum of its weights, and divide once at the end.
//!
//! A hidden key has a weight of zero, but zero times a value of NaN or infinity is NaN. Checking the values first would
//! be slow. So where a sum comes out not finite, it is taken again without the hidden values, in the same order, and what
//! a hidden key holds changes no bit. A row that is still not finite goes to `fallback`.

mod decode;
mod fallback;
mod group;
mod non_finite;
mod prefill;

use zendnnl_base::DataType::U8;
use zendnnl_base::attention::Attention;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::{Result, TensorMut};
use zendnnl_simd::{Floats, Simd};
use zendnnl_util::{KernelInfo, Machine};

use self::group::Group;

/// With no more rows than this, the prefill kernel would leave too many lanes empty.
const DECODE_ROWS: usize = 8;

/// The maximum score of a row that has seen no key. It is finite, so that hidden keys still get no weight.
const NO_SCORE: f32 = f32::MIN;

/// Checks and computes an attention.
pub fn run(machine: &Machine, request: &Attention<'_>, output: &mut TensorMut<'_>) -> Result<KernelInfo> {
    let problem = request.check(&output.as_tensor())?;
    if problem.output.is_empty() {
        return Ok(KernelInfo::new(machine, 1, "nothing"));
    }
    let has_dense_rows =
        [problem.key, problem.value].iter().all(|tensor| tensor.matrix(&[]).has_dense_rows());
    // SAFETY: the views are checked, and the output is borrowed exclusively.
    unsafe {
        if Group::rows(&problem) <= DECODE_ROWS && has_dense_rows {
            decode::run(machine, &problem)
        } else {
            prefill::run(machine, &problem)
        }
    }
}

/// The value of a mask that hides a key.
#[inline(always)]
fn hiding_value(mask: &RawTensor) -> f32 {
    if mask.data_type == U8 { 0.0 } else { f32::NEG_INFINITY }
}

/// What the other values of a mask are multiplied by, before they are added to the scores.
#[inline(always)]
fn bias_factor(mask: &RawTensor) -> f32 {
    if mask.data_type == U8 { 0.0 } else { 1.0 }
}

/// Applies values of a mask, of the type of `tensor`, to scores. A hidden key's own score is dropped, even NaN.
#[inline(always)]
fn masked<S: Simd>(simd: S, tensor: &RawTensor, score: S::F32, mask: S::F32) -> S::F32 {
    let kept = mask.mul_add(simd.splat(bias_factor(tensor)), score);
    Floats::select(mask.equals(simd.splat(hiding_value(tensor))), simd.splat(f32::NEG_INFINITY), kept)
}

/// Weighted values over the sum of their weights, or zero for a row that saw no key.
#[inline(always)]
fn average<S: Simd>(simd: S, sum: S::F32, total: S::F32) -> S::F32 {
    Floats::select(total.equals(simd.splat(0.0)), total, sum / total)
}
