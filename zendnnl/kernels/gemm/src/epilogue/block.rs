//! Running an epilogue on sums that are in memory already.

use std::mem::MaybeUninit;

use zendnnl_base::matmul;
use zendnnl_base::raw::RawMatrix;
use zendnnl_ukernel::layout::RhsFormat;
use zendnnl_util::partition::chunks;
use zendnnl_util::{Rows, Span};

use super::{Epilogue, Extras, MAX_TILE_VALUES, TileMemory, TilePosition};
use crate::kernels::Kernels;

const TILE_COLS: usize = 64;

/// Takes f32 `accumulators` through an epilogue, into the part of `output` that starts at `[item, row, col]`.
///
/// # Safety
/// The epilogue was checked against the output, the accumulators are readable, and no other thread uses that part.
pub unsafe fn finish_block(
    kernels: Kernels,
    spec: &matmul::Epilogue<'_>,
    accumulators: &RawMatrix,
    output: RawMatrix,
    [item, row, col]: [usize; 3],
) {
    let mut buffers = [MaybeUninit::<[f32; MAX_TILE_VALUES]>::uninit(); 3];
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
