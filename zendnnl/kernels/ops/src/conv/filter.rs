//! Filters that are packed once and kept.

use zendnnl_base::Result;
use zendnnl_base::conv::{FilterInfo, PlainFilter};
use zendnnl_base::matmul::PlainWeights;
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_gemm as gemm;
use zendnnl_runtime::{AlignedBuffer, Lifetime};
use zendnnl_util::Machine;

use super::direct::DirectFilter;
use super::{by_groups, grouped_tables};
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
    Direct(Box<DirectFilter>),
}

/// Lends a checked filter to `body` as a matrix for each group, with a row for each tap and input channel. If its strides do
/// not make it those, they are a copy.
pub(super) fn with_weights<R>(
    machine: &Machine,
    filter: &PlainFilter<'_>,
    body: impl FnOnce(PlainWeights<'_>) -> Result<R>,
) -> Result<R> {
    let (tensor, copy) = (RawTensor::from(&filter.tensor), &mut None);
    let matrix = match as_matrix(&tensor) {
        Some(matrix) => matrix,
        None => {
            // With the outputs first, as PyTorch has them, no element moves far.
            let source = tensor.permuted([3, 0, 1, 2]);
            let copy = copy.insert(AlignedBuffer::new(
                tensor.data_type.bytes_for(tensor.len()),
                "a copy of the filter",
            )?);
            let dense = RawTensor::dense(copy.start(), tensor.data_type, source.shape());
            // SAFETY: the filter is a checked view, and the buffer holds it.
            unsafe { elementwise::compute(machine, Formula::COPY, [dense, source]) }?;
            as_matrix(&dense.with_last(0)).expect("a dense filter is a matrix")
        }
    };
    // SAFETY: the matrix is the filter or its copy, which nothing writes any more.
    let matrix = unsafe { raw::view(by_groups(matrix, filter.groups)) };
    body(PlainWeights { matrix, tables: grouped_tables(&filter.tables, filter.groups) })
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
        let form = match DirectFilter::suits(filter, &info, machine) {
            true => Form::Direct(DirectFilter::new(machine, info, filter, lifetime)?.into()),
            false => Form::Panels(
                with_weights(machine, filter, |weights| gemm::pack(machine, &weights, lifetime))?.into(),
            ),
        };
        Ok(Self { info, lifetime, form })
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
            Form::Direct(direct) => direct.weights().at(direct.index(group, row, output), 1),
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
            Form::Direct(direct) => direct.size(),
        }
    }
}
