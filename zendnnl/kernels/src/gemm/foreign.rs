//! What a back end borrows from our own product: its checks, its packed weights and its epilogue.

use std::mem::MaybeUninit;
use std::ptr::with_exposed_provenance_mut;

use zendnnl_base::DataType::F32;
use zendnnl_base::matmul::{Epilogue, Shape};
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Matrix, Result};

use super::epilogue::{Extras, Finish, MAX_TILE_VALUES, Place, TileBuffer};
use super::kernel::Family;
use super::panels::Panels;
use super::product::Product;
use super::{Packed, Request};
use crate::Machine;
use crate::rows::Rows;
use crate::split::chunks;

const TILE_COLS: usize = 64;

/// Finds what [`multiply`](super::multiply) would refuse.
pub fn check(machine: &Machine, request: &Request<'_>, output: &Matrix<'_>) -> Result<Shape> {
    Product::new(machine, request, output).map(|product| product.plan.shape)
}

impl Packed {
    /// The columns in each panel but the last.
    pub fn panel_cols(&self) -> usize {
        self.layout.geometry.panel_cols
    }

    /// The panel that starts at a column of one matrix of the batch. In f32, each is a plain matrix.
    pub fn f32_panel(&self, item: usize, col: usize) -> RawMatrix {
        let info = self.info();
        assert!(info.data_type == F32 && col.is_multiple_of(self.panel_cols()));
        let start = with_exposed_provenance_mut(self.start + item % info.batch * self.layout.bytes);
        let panels = Panels::whole(&self.layout, start);
        let strip = panels.strip(0, &(col..info.n.min(col + self.panel_cols())));
        RawMatrix::new(strip.start.cast_mut(), F32, info.k, strip.cols, strip.stride / size_of::<f32>())
    }
}

/// Takes f32 `sums` through an epilogue, into the place of `output` that starts at `[item, row, col]`.
///
/// # Safety
/// The epilogue was checked against the output, the sums are readable, and no other thread uses that place.
pub unsafe fn finish(
    machine: &Machine,
    epilogue: &Epilogue<'_>,
    sums: &RawMatrix,
    output: RawMatrix,
    [item, row, col]: [usize; 3],
) {
    let (family, mut buffer) = (Family::of(machine.level), MaybeUninit::<TileBuffer>::uninit());
    let finish = Finish { epilogue, extras: &Extras::default(), output, item, is_scaled: true };
    for rows in chunks(0..sums.rows, MAX_TILE_VALUES / TILE_COLS) {
        for cols in chunks(0..sums.cols, TILE_COLS) {
            let tile =
                Rows { start: buffer.as_mut_ptr().cast(), stride: family.geometry.whole_vectors(cols.len()) };
            let place =
                Place { row: row + rows.start, col: col + cols.start, rows: rows.len(), cols: cols.len() };
            // SAFETY: the family is the machine's, the tile fits the buffer's sums, and the caller vouches for the rest.
            unsafe {
                (family.load)(&sums.window(rows.start, cols.start, place.rows, place.cols), tile);
                (family.finish)(&finish, None, place, buffer.as_mut_ptr());
            }
        }
    }
}
