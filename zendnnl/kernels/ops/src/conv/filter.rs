//! Filters that are packed once and kept.

use zendnnl_base::Result;
use zendnnl_base::conv::{FilterInfo, PlainFilter};
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_gemm as gemm;
use zendnnl_runtime::{AlignedBuffer, Lifetime};
use zendnnl_util::Machine;

use super::by_groups;
use super::depthwise::DepthwiseFilter;
use crate::elementwise::{self, Formula};

/// A filter in the order in which its kernel reads it.
#[derive(Debug)]
pub struct Packed {
    info: FilterInfo,
    lifetime: Lifetime,
    pub(super) form: Form,
}

#[derive(Debug)]
pub(super) enum Form {
    /// For each group, a row for each tap and input channel.
    Panels(Box<gemm::Packed>),
    Depthwise(DepthwiseFilter),
}

/// A checked filter as a matrix with a row for each tap and input channel. If its strides do not make it one, the matrix
/// is a copy, in the buffer that comes with it.
pub(super) fn to_matrix(
    machine: &Machine,
    filter: &PlainFilter<'_>,
) -> Result<(RawMatrix, Option<AlignedBuffer>)> {
    let tensor = RawTensor::from(&filter.tensor);
    if let Some(matrix) = as_matrix(&tensor) {
        return Ok((matrix, None));
    }
    // With the outputs first, as PyTorch has them, no element moves far.
    let source = tensor.permuted([3, 0, 1, 2]);
    let copy = AlignedBuffer::new(tensor.data_type.bytes_for(tensor.len()), "a copy of the filter")?;
    let dense = RawTensor::dense(copy.start(), tensor.data_type, source.shape());
    // SAFETY: the filter is a checked view, and the buffer holds it.
    unsafe { elementwise::compute(machine, Formula::COPY, [dense, source]) }?;
    Ok((as_matrix(&dense.with_last(0)).expect("a dense filter is a matrix"), Some(copy)))
}

fn as_matrix(tensor: &RawTensor) -> Option<RawMatrix> {
    let [height, width, inputs, outputs, ..] = tensor.sizes;
    let matrix = RawMatrix::new(
        tensor.start,
        tensor.data_type,
        height * width * inputs,
        outputs,
        tensor.merged_stride(0..3)?,
    );
    let matrix = RawMatrix { col_stride: if outputs > 1 { tensor.strides[3] } else { 1 }, ..matrix };
    (matrix.col_stride == 1 || matrix.row_stride == 1 || matrix.is_empty()).then_some(matrix)
}

impl Packed {
    /// Checks and packs a filter for the kernels of `machine`.
    pub fn new(machine: &Machine, filter: &PlainFilter<'_>, lifetime: Lifetime) -> Result<Self> {
        let info = filter.check()?;
        if DepthwiseFilter::suits(&info) {
            let depthwise = DepthwiseFilter::new(machine, &info, &filter.tensor, lifetime)?;
            return Ok(Self { info, lifetime, form: Form::Depthwise(depthwise) });
        }

        let (matrix, _copy) = to_matrix(machine, filter)?;
        // SAFETY: the matrix is the filter or its copy, which nothing writes any more.
        let weights = unsafe { raw::view(by_groups(matrix, info.groups)) };
        Ok(Self {
            info,
            lifetime,
            form: Form::Panels(gemm::pack(machine, &weights.into(), lifetime)?.into()),
        })
    }

    /// The shape and the type of the filter.
    pub fn info(&self) -> &FilterInfo {
        &self.info
    }

    /// How long it is kept.
    pub fn lifetime(&self) -> Lifetime {
        self.lifetime
    }

    /// One weight of a filter of f32. Rows count the input channels of a group, and then the taps.
    pub fn f32_weight(&self, group: usize, row: usize, output: usize) -> f32 {
        let FilterInfo { window: [height, width], groups, inputs, outputs, .. } = self.info;
        assert!(group < groups && row < height * width * inputs && output < outputs);
        let address = match &self.form {
            Form::Depthwise(depthwise) => depthwise.weights(output).row(row).at(group, 1),
            Form::Panels(panels) => {
                let col = output % panels.panel_cols();
                panels.f32_panel(group, output - col).at(row, col).cast()
            }
        };
        // SAFETY: the indices are in range, and packing wrote every weight.
        unsafe { address.read() }
    }

    /// The bytes that it holds.
    pub fn size(&self) -> usize {
        match &self.form {
            Form::Panels(panels) => panels.size(),
            Form::Depthwise(depthwise) => depthwise.size(),
        }
    }
}
