//! oneDNN's matmul, convolution, pooling and softmax, through its C API.

mod matmul;
mod primitive;
mod softmax;
mod window;

pub use matmul::Gemm;
pub use softmax::softmax;
pub use window::{conv, pool};
use zendnnl_base::Backend::OneDnn;
use zendnnl_base::DataType::F32;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::{Result, Tensor};

use crate::choice::decline;

/// oneDNN sums sequentially, so the rounding error grows too large beyond this many terms in a vector lane.
const MAX_TERMS: usize = 1024;

fn check_sum(terms: usize, lanes: usize) -> Result<()> {
    if terms > MAX_TERMS * lanes {
        return Err(decline(OneDnn, format_args!("sums of at most {} values", MAX_TERMS * lanes), terms));
    }
    Ok(())
}

/// The values of a contiguous, row-major f32 tensor. Any other is declined.
fn dense_f32<'a>(name: &str, tensor: &Tensor<'a>) -> Result<&'a [f32]> {
    let raw = RawTensor::from(tensor);
    let (start, is_dense) =
        (raw.start.cast::<f32>(), raw.len() == 1 || raw.merged_stride(0..raw.rank) == Some(1));
    if raw.data_type != F32 || !is_dense || !start.is_aligned() {
        let found =
            format_args!("{} at {start:?} with the strides {:?}", raw.data_type, &raw.strides[..raw.rank]);
        return Err(decline(OneDnn, format_args!("{name} of dense, aligned f32"), found));
    }
    // SAFETY: the view borrows just these elements.
    Ok(unsafe { std::slice::from_raw_parts(start, raw.len()) })
}

/// The first value that meets `condition`. Optimised for the case that none does.
fn find(values: &[f32], condition: impl Fn(f32) -> bool) -> Option<f32> {
    // The fold has no early exit, so it is vectorised.
    let has_one = |piece: &&[f32]| piece.iter().fold(false, |found, &value| found | condition(value));
    values.chunks(256).find(has_one)?.iter().copied().find(|&value| condition(value))
}
