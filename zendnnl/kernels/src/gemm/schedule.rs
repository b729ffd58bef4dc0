//! The tiles of a small product, listed once. Walking its blocks in each call would cost a fifth of its time.

use std::ptr::null;

use super::lookahead::Lookahead;
use super::micro::{Tile, TileFn};
use super::panels::{PanelLayout, Panels, WORD};
use super::plan::Plan;
use super::shortcut::Shortcut;
use crate::rows::Rows;
use crate::split::{Split, chunks};

/// With more tiles than this, the walk costs next to nothing.
const MAX_TILES: usize = 64;

#[derive(Debug)]
pub struct Schedule {
    calls: Vec<Call>,
    depth: usize,
}

#[derive(Debug)]
struct Call {
    function: TileFn,
    row: usize,
    col: usize,
    cols: usize,
    /// In bytes, into packed B.
    b_offset: usize,
}

impl Schedule {
    /// Only for floats that are multiplied as they are stored, and for whole vectors of columns.
    pub fn new(plan: &Plan, layout: &PanelLayout) -> Option<Self> {
        let (shape, geometry, tiles) = (plan.shape, layout.geometry, &plan.kernel.tiles);
        let rows = Split::at_most(shape.m, 1, tiles.rows);
        let is_simple = plan.a_stride.is_none()
            && plan.kernel.decoder.is_none()
            && shape.n.is_multiple_of(geometry.lanes)
            && plan.tasks() == 1
            && plan.strip_cols == geometry.panel_cols
            && !plan.prefetches
            && rows.count().saturating_mul(shape.n.div_ceil(geometry.panel_cols)) <= MAX_TILES;
        let panels = Panels::whole(layout, std::ptr::null_mut());
        let calls = chunks(0..shape.n, geometry.panel_cols).flat_map(|cols| {
            let b_offset = panels.strip(0, &cols).start.addr();
            rows.parts().map(move |rows| Call {
                function: tiles.narrow(rows.len(), cols.len() / geometry.lanes),
                row: rows.start,
                col: cols.start,
                cols: cols.len(),
                b_offset,
            })
        });
        is_simple.then(|| Self { calls: calls.collect(), depth: shape.k })
    }

    /// Stores or adds the sum of some products, whose operands start at each pair of addresses.
    ///
    /// # Safety
    /// The CPU has the plan's level, the operands fit the plan, C is writable, and `scratch` holds a tile.
    #[inline]
    pub unsafe fn run(
        &self,
        terms: impl ExactSizeIterator<Item = (*const u8, *const u8)> + Clone,
        a_stride: usize,
        (c, adds_c): (Rows, bool),
        scratch: *mut u8,
    ) {
        let (shortcut, mut lookahead) = (adds_c.then(|| Shortcut::adding_to(c)), Lookahead::NONE);
        let mut tile = Tile { a_stride, depth: self.depth, ..Tile::EMPTY };
        for call in &self.calls {
            (tile.b.cols, tile.b.stride, tile.corner) = (call.cols, call.cols * WORD, (call.row, call.col));
            for (index, (a, b)) in terms.clone().enumerate() {
                (tile.a, tile.b.start) = (a.wrapping_add(call.row * a_stride), b.wrapping_add(call.b_offset));
                tile.partial = if index == 0 { null() } else { scratch };
                (tile.sums, tile.sums_stride, tile.shortcut) = match index + 1 == terms.len() {
                    true => (c.at(call.row, call.col).cast(), c.stride * WORD, shortcut.as_ref()),
                    false => (scratch, call.cols * WORD, None),
                };
                // SAFETY: the caller vouches for the memory, and the function is the one for this tile's size.
                unsafe { (call.function)(&tile, &mut lookahead) };
            }
        }
    }
}
