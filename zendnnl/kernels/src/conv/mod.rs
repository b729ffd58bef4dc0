//! Convolution: a matrix product whose rows are the windows, unless it is [`depthwise`].

mod depthwise;
mod filter;

use zendnnl_base::conv::Conv;
use zendnnl_base::matmul::Epilogue;
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::{Matrix, PostOp, Result, TensorMut};

use self::filter::Form;
pub use self::filter::Packed;
use crate::gemm::product::{self, Product};
use crate::gemm::{self, Request, Weights};
use crate::window::Windows;
use crate::{Machine, Ran};

/// Checks and computes a convolution.
pub fn run(
    machine: &Machine,
    request: &Conv<'_>,
    filter: &Packed,
    output: &mut TensorMut<'_>,
) -> Result<Ran> {
    let (slides, pixels) = request.check(filter.info(), &output.as_tensor())?;
    let windows = Windows { images: RawTensor::from(&request.input), slides };
    // SAFETY: the views are checked, and the output is borrowed exclusively.
    unsafe {
        match &filter.form {
            Form::Depthwise(factors) => depthwise::run(machine, &windows, factors, &request.epilogue, pixels),
            Form::Panels(panels) => multiply(machine, &windows, panels, &request.epilogue, pixels),
        }
    }
}

/// # Safety
/// The operands fit one another, and the output is writable and in no other use.
unsafe fn multiply(
    machine: &Machine,
    windows: &Windows,
    b: &gemm::Packed,
    epilogue: &Epilogue<'_>,
    pixels: RawMatrix,
) -> Result<Ran> {
    b.check_level("filter", machine.level)?;
    let (images, groups) = (&windows.images, b.info().batch);
    // Windows of one pixel that skip none are the images themselves.
    let is_pointwise = windows
        .slides
        .iter()
        .all(|slide| slide.taps == 1 && slide.stride == 1 && slide.output == slide.input);
    let stride = images.merged_stride(0..3).filter(|_| is_pointwise);
    let a =
        RawMatrix::new(images.start, images.data_type, pixels.rows, groups * b.info().k, stride.unwrap_or(0));

    // SAFETY: the caller vouches for the operands. A without a stride is never read, as the windows stand in for it.
    unsafe {
        let operand = |matrix: &Matrix<'_>| {
            raw::view(by_groups(RawMatrix::from(matrix).broadcast(pixels.rows, pixels.cols), groups))
        };
        let regrouped = epilogue.post_ops.iter().filter(|_| groups > 1).map(|post_op| match post_op {
            PostOp::Binary(operation, matrix) => PostOp::Binary(*operation, operand(matrix)),
            PostOp::Select(condition, otherwise) => PostOp::Select(operand(condition), operand(otherwise)),
            other => *other,
        });
        let regrouped: Vec<_> = regrouped.collect();
        let post_ops = if groups > 1 { &regrouped } else { epilogue.post_ops };
        let request = Request {
            a: raw::view(by_groups(a, groups)).into(),
            follows: false,
            is_batch_invariant: true,
            b: Weights::Packed(b),
            epilogue: Epilogue { bias: epilogue.bias.as_ref().map(operand), post_ops, ..*epilogue },
        };
        let windows = stride.is_none().then_some(windows);
        product::run_all(
            machine,
            &mut [Product::convolution(machine, &request, windows, b, by_groups(pixels, groups))],
        )
    }
}

/// The columns of a matrix, cut into a batch of one for each group.
fn by_groups(matrix: RawMatrix, groups: usize) -> RawMatrix {
    let cols = matrix.cols / groups;
    RawMatrix { cols, batch: groups, batch_stride: cols * matrix.col_stride, ..matrix }
}
