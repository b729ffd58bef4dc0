//! The tiles of a small batch-reduce GEMM, listed once. Running the driver's loops in each call would cost a fifth of
//! its time.

use std::ptr::null;

use zendnnl_ukernel::fused::FusedEpilogue;
use zendnnl_ukernel::layout::LANE_BYTES;
use zendnnl_ukernel::prefetch::Prefetcher;
use zendnnl_ukernel::tile::{TileArgs, TileFn};
use zendnnl_util::partition::{Partition, chunks};
use zendnnl_util::{Rows, Span};

use crate::pack::layout::PackedLayout;
use crate::plan::Plan;

/// With more tiles than this, the driver's loops cost next to nothing.
const MAX_TILES: usize = 64;

pub struct Schedule {
    tiles: Vec<ScheduledTile>,
    k: usize,
}

struct ScheduledTile {
    function: TileFn,
    row: usize,
    col: usize,
    rows: usize,
    cols: usize,
    /// In bytes, into packed B.
    b_offset: usize,
}

impl Schedule {
    /// Only for floats that are multiplied as they are stored, and for whole vectors of columns.
    pub fn new(plan: &Plan, layout: &PackedLayout) -> Option<Self> {
        let (shape, kernel) = (plan.shape, plan.selection.kernel);
        let (rows, nr) = (Partition::at_most(shape.m, 1, kernel.tiles.mr), kernel.rhs.nr);
        let is_simple = plan.blocking.lhs_stride.is_none()
            && kernel.unpacking.is_none()
            && shape.n.is_multiple_of(kernel.rhs.lanes)
            && plan.task_count() == 1
            && plan.selection.nr == nr
            && !plan.blocking.prefetches
            && rows.count().saturating_mul(shape.n.div_ceil(nr)) <= MAX_TILES;
        let tiles = chunks(0..shape.n, nr).flat_map(|cols| {
            rows.parts().map(move |rows| ScheduledTile {
                function: kernel.tiles.single_panel(rows.len(), cols.len() / kernel.rhs.lanes),
                row: rows.start,
                col: cols.start,
                rows: rows.len(),
                cols: cols.len(),
                b_offset: layout.panel_offset(cols.start),
            })
        });
        is_simple.then(|| Self { tiles: tiles.collect(), k: shape.k })
    }

    /// Stores the sum of some products in C, or adds it. Their operands start at each pair of addresses.
    ///
    /// # Safety
    /// The operands are readable and fit the plan, C is writable, and `buffer` is this thread's own and holds a tile.
    #[inline]
    pub unsafe fn run(
        &self,
        terms: impl ExactSizeIterator<Item = (*const u8, *const u8)> + Clone,
        a_stride: usize,
        (c, adds_c): (Rows, bool),
        buffer: Span<f32>,
    ) {
        let (mut adding, mut prefetcher) = (FusedEpilogue::EMPTY, Prefetcher::NONE);
        let epilogue = adding.push_addend(c.start(1, 1), c.stride).filter(|()| adds_c).map(|()| &adding);
        let mut args = TileArgs { a_stride, k: self.k, ..TileArgs::EMPTY };
        for tile in &self.tiles {
            (args.b.cols, args.b.stride, args.corner) =
                (tile.cols, tile.cols * LANE_BYTES, (tile.row, tile.col));
            let partial = buffer.at(0, tile.rows * tile.cols).cast::<u8>();
            for (index, (a, b)) in terms.clone().enumerate() {
                (args.a, args.b.start) = (a.wrapping_add(tile.row * a_stride), b.wrapping_add(tile.b_offset));
                args.acc_in = if index == 0 { null() } else { partial };
                (args.acc_out, args.acc_out_stride, args.epilogue) = match index + 1 == terms.len() {
                    true => (
                        c.skip(tile.row, tile.col).start(tile.rows, tile.cols).cast(),
                        c.stride * LANE_BYTES,
                        epilogue,
                    ),
                    false => (partial, tile.cols * LANE_BYTES, None),
                };
                // SAFETY: the micro-kernel has this tile's size, and the tile lies within A, B and C.
                unsafe { (tile.function)(&args, &mut prefetcher) };
            }
        }
    }
}
