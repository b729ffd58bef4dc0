//! What a back end borrows from our own GEMM: its checks, its packed weights and its epilogue.

use std::mem::MaybeUninit;

use zendnnl_base::DataType::F32;
use zendnnl_base::matmul::{self, Shape};
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Matrix, Result};
use zendnnl_ukernel::layout::RhsFormat;
use zendnnl_util::partition::chunks;
use zendnnl_util::{Machine, Rows, Span};

use crate::call::Gemm;
use crate::epilogue::{Epilogue, Extras, MAX_TILE_VALUES, TileMemory, TilePosition};
use crate::kernels::Kernels;
use crate::pack::layout::PackedBlock;
use crate::pack::weights::PackedMatrix;
use crate::{Packed, Request};

const TILE_COLS: usize = 64;

/// Finds what [`multiply`](crate::multiply) would refuse.
pub fn check(machine: &Machine, request: &Request<'_>, output: &Matrix<'_>) -> Result<Shape> {
    Gemm::new(machine, request, output).map(|gemm| gemm.plan.shape)
}

impl Packed {
    /// The columns in each panel but the last.
    pub fn panel_cols(&self) -> usize {
        self.panels(0).layout.rhs.nr
    }

    fn panels(&self, item: usize) -> PackedBlock<'_> {
        match self.item(item) {
            PackedMatrix::Panels(block) => block,
            PackedMatrix::Blocks(_) => panic!("no back end takes blocks"),
        }
    }

    /// The panel that starts at a column of one matrix of the batch. In f32, each is a plain row-major matrix.
    pub fn f32_panel(&self, item: usize, col: usize) -> RawMatrix {
        let info = self.info();
        assert!(info.data_type == F32 && col.is_multiple_of(self.panel_cols()));
        let panel = self.panels(item).micro_panels(&(0..info.k), &(col..info.n.min(col + self.panel_cols())));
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
    [item, row, col]: [usize; 3],
) {
    let (kernels, mut buffers) = (Kernels::of(machine), [MaybeUninit::<[f32; MAX_TILE_VALUES]>::uninit(); 3]);
    let ([tile, operands @ ..], rhs) =
        (buffers.each_mut().map(Span::of_uninit), kernels.registry.float(RhsFormat::F32).rhs);
    let epilogue = Epilogue { spec, extras: &Extras::default(), output, item, is_scaled: true };
    for rows in chunks(0..accumulators.rows, MAX_TILE_VALUES / TILE_COLS) {
        for cols in chunks(0..accumulators.cols, TILE_COLS) {
            let position = TilePosition {
                row: row + rows.start,
                col: col + cols.start,
                rows: rows.len(),
                cols: cols.len(),
            };
            let part = accumulators.window(rows.start, cols.start, rows.len(), cols.len());
            // SAFETY: the part fits the tile's memory, which is loaded before it is finished.
            unsafe {
                (kernels.vector.load)(&part, Rows::new(tile, rhs.whole_vectors(cols.len())));
                (kernels.routines.finish)(
                    &epilogue,
                    None,
                    position,
                    &TileMemory { accumulators: tile, operands },
                );
            }
        }
    }
}
