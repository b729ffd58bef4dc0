//! What a back end borrows from our own GEMM: its checks, its packed weights and its epilogue.

use zendnnl_base::DataType::F32;
use zendnnl_base::matmul::{self, Shape};
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Matrix, Result};
use zendnnl_util::Machine;

use crate::call::Gemm;
use crate::epilogue::finish_block;
use crate::kernels::Kernels;
use crate::pack::weights::{Layout, PackedMatrix};
use crate::{Packed, Request};

/// Finds what [`multiply`](crate::multiply) would refuse.
pub fn check(machine: &Machine, request: &Request<'_>, output: &Matrix<'_>) -> Result<Shape> {
    Gemm::new(machine, request, output).map(|gemm| gemm.plan.shape)
}

impl Packed {
    /// The columns in each panel but the last.
    pub fn panel_cols(&self) -> usize {
        match &self.layout {
            Layout::Panels(layout) => layout.rhs.nr,
            Layout::Blocks(info) | Layout::Columns(info) => info.n,
        }
    }

    /// The panel that starts at a column of one matrix of the batch. In f32, each is a plain matrix.
    pub fn f32_panel(&self, item: usize, col: usize) -> RawMatrix {
        let info = self.info();
        assert!(info.data_type == F32 && col.is_multiple_of(self.panel_cols()));
        let panel = match self.item(item) {
            PackedMatrix::Panels(block) => {
                block.micro_panels(&(0..info.k), &(col..info.n.min(col + self.panel_cols())))
            }
            PackedMatrix::Columns(matrix) => return matrix,
            PackedMatrix::Blocks(_) => unreachable!("f32 has no blocks"),
        };
        RawMatrix::new(panel.start.cast_mut(), F32, info.k, panel.cols, panel.stride / size_of::<f32>())
    }
}

/// Takes f32 `accumulators` through an epilogue, into the part of `output` that starts at `[item, row, col]`.
///
/// # Safety
/// The epilogue was checked against the output, the accumulators are readable, and no other thread uses that part.
pub unsafe fn finish(
    machine: &Machine,
    spec: &matmul::Epilogue<'_>,
    accumulators: &RawMatrix,
    output: RawMatrix,
    place: [usize; 3],
) {
    // SAFETY: the conditions of both are the same.
    unsafe { finish_block(Kernels::of(machine), spec, accumulators, output, place) }
}
