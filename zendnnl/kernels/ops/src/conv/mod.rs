//! Convolution: an implicit GEMM whose rows are the windows, unless it is depthwise.

mod depthwise;
mod filter;

use zendnnl_base::conv::{Conv, PlainFilter};
use zendnnl_base::matmul::Epilogue;
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::{Matrix, PostOp, Result, TensorMut};
use zendnnl_gemm::call::{self, Gemm};
use zendnnl_gemm::{Request, Weights};
use zendnnl_runtime::Lifetime;
use zendnnl_util::window::Windows;
use zendnnl_util::{KernelInfo, Machine};

use self::depthwise::DepthwiseFilter;
use self::filter::Form;
pub use self::filter::Packed;

/// Checks and computes a convolution.
pub fn run(
    machine: &Machine,
    request: &Conv<'_>,
    filter: &Packed,
    output: &mut TensorMut<'_>,
) -> Result<KernelInfo> {
    let (slides, pixels) = request.check(filter.info(), &output.as_tensor())?;
    let windows = Windows { images: RawTensor::from(&request.input), slides };
    // SAFETY: the views are checked, and the output is borrowed exclusively.
    unsafe {
        match &filter.form {
            Form::Depthwise(filter) => depthwise::run(machine, &windows, filter, &request.epilogue, pixels),
            Form::Panels(panels) => {
                multiply(machine, &windows, Weights::Packed(panels), &request.epilogue, pixels)
            }
        }
    }
}

/// The same with a filter that is not packed. Unless it is depthwise, it is read as the plain weights of a GEMM are.
pub fn run_plain(
    machine: &Machine,
    request: &Conv<'_>,
    filter: &PlainFilter<'_>,
    output: &mut TensorMut<'_>,
) -> Result<KernelInfo> {
    let info = filter.check()?;
    if DepthwiseFilter::suits(&info) {
        return run(machine, request, &Packed::new(machine, filter, Lifetime::Brief)?, output);
    }
    let (slides, pixels) = request.check(&info, &output.as_tensor())?;
    let (matrix, _copy) = filter::to_matrix(machine, filter)?;
    let windows = Windows { images: RawTensor::from(&request.input), slides };
    // SAFETY: the views are checked, the matrix is the filter or its copy, and the output is borrowed exclusively.
    unsafe {
        let weights = Weights::Plain(raw::view(by_groups(matrix, info.groups)).into());
        multiply(machine, &windows, weights, &request.epilogue, pixels)
    }
}

/// # Safety
/// The operands fit one another, the inputs are readable, and the output is writable and in no other use.
unsafe fn multiply(
    machine: &Machine,
    windows: &Windows,
    b: Weights<'_>,
    epilogue: &Epilogue<'_>,
    pixels: RawMatrix,
) -> Result<KernelInfo> {
    let b_info = b.check()?;
    let (images, groups) = (&windows.images, b_info.batch);
    // With a 1×1 window that skips no pixel, the images themselves are A.
    let is_pointwise = windows
        .slides
        .iter()
        .all(|slide| slide.taps == 1 && slide.stride == 1 && slide.output == slide.input);
    let stride = images.merged_stride(0..3).filter(|_| is_pointwise);
    let a =
        RawMatrix::new(images.start, images.data_type, pixels.rows, groups * b_info.k, stride.unwrap_or(0));

    // SAFETY: each view covers only the memory of an operand. With windows, the matrix of A is never read.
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
            b,
            epilogue: Epilogue { bias: epilogue.bias.as_ref().map(operand), post_ops, ..*epilogue },
        };
        let windows = stride.is_none().then_some(windows);
        call::run_all(
            machine,
            &mut [Gemm::convolution(machine, &request, windows, b_info, by_groups(pixels, groups))?],
        )
    }
}

/// The columns of a matrix, cut into a batch of one for each group.
fn by_groups(matrix: RawMatrix, groups: usize) -> RawMatrix {
    let cols = matrix.cols / groups;
    RawMatrix { cols, batch: groups, batch_stride: cols * matrix.col_stride, ..matrix }
}
