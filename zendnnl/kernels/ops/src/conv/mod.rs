//! Convolution: an implicit GEMM whose rows are the windows, unless its groups are small.

mod direct;
mod filter;
mod gaps;

use zendnnl_base::conv::{Conv, FilterInfo, PlainFilter};
use zendnnl_base::matmul::{Epilogue, Source};
use zendnnl_base::quantization::Tables;
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::{Matrix, PostOp, Result, TensorMut};
use zendnnl_gemm::{Request, Weights, call};
use zendnnl_runtime::Lifetime;
use zendnnl_util::window::Windows;
use zendnnl_util::{KernelInfo, Machine};

use self::direct::DirectFilter;
use self::filter::Form;
pub use self::filter::Packed;

/// Checks and computes a convolution.
pub fn run(
    machine: &Machine,
    request: &Conv<'_>,
    filter: &Packed,
    output: &mut TensorMut<'_>,
) -> Result<KernelInfo> {
    // SAFETY: the operands are checked first.
    checked(request, filter.info(), output, |windows, pixels| unsafe {
        match &filter.form {
            Form::Direct(filter) => direct::run(machine, request, windows, filter, pixels),
            Form::Panels(panels) => {
                multiply(machine, request, windows, (Weights::Packed(panels), filter.info()), pixels)
            }
        }
    })
}

/// The same with a filter that is not packed. Unless its groups are small, it is read as the plain weights of a GEMM are.
pub fn run_plain(
    machine: &Machine,
    request: &Conv<'_>,
    filter: &PlainFilter<'_>,
    output: &mut TensorMut<'_>,
) -> Result<KernelInfo> {
    let info = filter.check()?;
    if DirectFilter::suits(filter, &info, machine) {
        return run(machine, request, &Packed::new(machine, filter, Lifetime::Brief)?, output);
    }
    checked(request, &info, output, |windows, pixels| {
        // SAFETY: the operands are checked first.
        filter::with_weights(machine, filter, |weights| unsafe {
            multiply(machine, request, windows, (Weights::Plain(weights), &info), pixels)
        })
    })
}

/// Checks the operands, and has `compute` fill the output, which it gets with a row for each pixel.
fn checked(
    request: &Conv<'_>,
    filter: &FilterInfo,
    output: &mut TensorMut<'_>,
    compute: impl FnOnce(&Windows, RawMatrix) -> Result<KernelInfo>,
) -> Result<KernelInfo> {
    let (slides, pixels) = request.check(filter, &output.as_tensor())?;
    let windows =
        Windows { images: RawTensor::from(&request.input), slides, zero: request.input_params().1 as u8 };
    // SAFETY: the output is borrowed exclusively.
    unsafe {
        gaps::with_pixels(request, RawTensor::from(&*output), pixels, |pixels| compute(&windows, pixels))
    }
}

/// # Safety
/// The operands fit one another, the inputs are readable, and the output is writable and in no other use.
unsafe fn multiply(
    machine: &Machine,
    Conv { tables, epilogue, .. }: &Conv<'_>,
    windows: &Windows,
    (b, info): (Weights<'_>, &FilterInfo),
    pixels: RawMatrix,
) -> Result<KernelInfo> {
    let (images, groups, depth) =
        (&windows.images, info.groups, info.window[0] * info.window[1] * info.inputs);
    // With a 1×1 window that skips no pixel, the images themselves are A.
    let is_pointwise = windows
        .slides
        .iter()
        .all(|slide| slide.taps == 1 && slide.stride == 1 && slide.output == slide.input);
    let stride = images.merged_stride(0..3).filter(|_| is_pointwise);
    let a = RawMatrix::new(images.start, images.data_type, pixels.rows, groups * depth, stride.unwrap_or(0));

    let regrouped = epilogue.post_ops.iter().filter(|_| groups > 1).map(|post_op| match post_op {
        PostOp::Binary(operation, matrix) => PostOp::Binary(*operation, grouped(matrix, groups)),
        PostOp::Select(condition, otherwise) => {
            PostOp::Select(grouped(condition, groups), grouped(otherwise, groups))
        }
        other => *other,
    });
    let regrouped: Vec<_> = regrouped.collect();
    let epilogue = Epilogue {
        bias: epilogue.bias.map(|bias| grouped(&bias, groups)),
        post_ops: if groups > 1 { &regrouped } else { epilogue.post_ops },
        output: grouped_tables(&epilogue.output, groups),
        ..*epilogue
    };
    // SAFETY: with windows, the matrix of A is never read. Without, it is the images.
    unsafe {
        let a = Source { tables: *tables, ..raw::view(by_groups(a, groups)).into() };
        let request = Request { a, follows: false, is_batch_invariant: true, b, epilogue };
        call::convolve(machine, &request, stride.is_none().then_some(windows), by_groups(pixels, groups))
    }
}

/// An operand with a column for each output channel, as one for each group. A single column serves them all.
fn grouped<'a>(operand: &Matrix<'a>, groups: usize) -> Matrix<'a> {
    // SAFETY: the view has the same elements.
    if operand.cols() == 1 { *operand } else { unsafe { raw::view(by_groups(operand.into(), groups)) } }
}

fn grouped_tables<'a>(tables: &Tables<'a>, groups: usize) -> Tables<'a> {
    let [scales, zero_points] =
        [tables.scales, tables.zero_points].map(|table| table.map(|table| grouped(&table, groups)));
    Tables { scales, zero_points, ..Tables::default() }
}

/// The columns of a matrix, cut into a batch of one for each group.
fn by_groups(matrix: RawMatrix, groups: usize) -> RawMatrix {
    let cols = matrix.cols / groups;
    RawMatrix { cols, batch: groups, batch_stride: cols * matrix.col_stride, ..matrix }
}
