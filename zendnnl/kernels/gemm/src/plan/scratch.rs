//! Step 4: the regions of each thread's scratch memory. Those that a plan does not use are empty.

use zendnnl_ukernel::blocks::MAX_PANELS;
use zendnnl_ukernel::compensation::{ColumnTerms, RowTerms};
use zendnnl_ukernel::reader::{self, MAX_CHUNK_K};
use zendnnl_ukernel::rescale::Rescale;
use zendnnl_ukernel::strip::StripParams;
use zendnnl_util::scratch::{Region, ScratchLayout};

use super::blocking::KC_UNIT;
use super::{Blocking, Selection, TaskGrid};
use crate::epilogue::TileRegions;

#[derive(Clone)]
pub struct Regions {
    pub layout: ScratchLayout,
    /// One tile, on its way through the epilogue.
    pub tile: TileRegions,

    /// A packed block of A. Any rescales follow each row.
    pub lhs: Region<u8>,
    /// For each segment of a window, its address in every row.
    pub indirection: Region<*const u8>,
    /// Rows of A as f32, on their way to being packed.
    pub staged_floats: Region<f32>,
    /// One row of A as s8, on its way to being widened.
    pub staged_bytes: Region<u8>,
    /// One for each row of the task, kept from one block of K to the next.
    pub row_terms: Region<RowTerms>,

    /// A packed block of B, or a strip of its blocks.
    pub rhs: Region<u8>,
    /// The columns of a narrow B, as f32.
    pub columns: Region<f32>,
    /// Panels of a block format, interleaved, and the last one filled up on its way there.
    pub interleaved: [Region<u8>; MAX_PANELS],
    pub edge_panel: Region<u8>,
    /// One micro-panel of B, unpacked into lanes.
    pub unpacked_rhs: Region<u32>,
    /// The sum of the quants in each of the task's columns.
    pub column_sums: Region<i32>,
    /// The parameters of a strip.
    pub strip_params: Region<StripParams>,
    /// The compensation terms of the columns that are being finished.
    pub column_terms: Region<ColumnTerms>,

    /// Unfinished accumulators: the rows of one tile's columns, and then those of the next.
    pub accumulators: Region<f32>,
    /// With split-K, the sum of a task's earlier sections.
    pub totals: Region<f32>,
    /// The true values of the accumulators, if they can wrap: row after row of the task.
    pub carries: Region<i64>,

    /// For the in-place route: A and its rescales in the micro-kernel's order.
    pub interleaved_lhs: Region<u32>,
    pub interleaved_rescales: Region<Rescale>,
    /// For the in-place route: copies of quantisation parameters whose rows are not contiguous.
    pub params: Region<u32>,
    pub reader: Region<reader::Buffer>,
}

impl Regions {
    #[inline]
    pub fn new(selection: &Selection, blocking: &Blocking, tasks: &TaskGrid) -> Self {
        let (kernel, in_place) = (selection.kernel, selection.in_place.as_ref());
        let (rows, cols, kc) = (
            tasks.rows.longest(),
            kernel.rhs.whole_vectors(tasks.cols.longest()),
            blocking.k_blocks.longest(),
        );
        let (rescales, in_place_mr) =
            (Rescale::count(kc, selection.rescale_k), in_place.map_or(0, |plan| plan.kernel.mr));
        let reads_where_it_lies = in_place.is_some() || selection.blocks.is_some();
        let unpacks =
            selection.unpack_to_memory().is_some() && (!reads_where_it_lies || blocking.rhs_block.is_some());
        let unpacked_rows = kernel.lhs.lanes(
            if selection.strips.is_some() { blocking.strip_k } else { kc.min(blocking.slice_k) } + KC_UNIT,
        );
        let accumulator_cols = if blocking.keeps_accumulators { cols } else { selection.nr };
        let when = |is_needed: bool, len: usize| if is_needed { len } else { 0 };

        let mut layout = ScratchLayout::default();
        Self {
            tile: TileRegions::reserve(&mut layout),
            lhs: layout.reserve(rows * blocking.lhs_stride.unwrap_or(0)),
            // A block of K may start and end inside a segment.
            indirection: layout.reserve(rows * blocking.indirect_segment.map_or(0, |len| kc / len + 2)),
            staged_floats: layout
                .reserve(blocking.lhs_staging.map_or(0, |staging| staging.rows * staging.stride)),
            staged_bytes: layout.reserve(blocking.lhs_staging.map_or(0, |staging| staging.stride)),
            row_terms: layout.reserve(when(blocking.lhs_staging.is_some(), rows)),
            rhs: layout.reserve(blocking.rhs_block.as_ref().map_or(0, |block| block.bytes)),
            columns: layout.reserve(blocking.converted_cols * kernel.rhs.whole_vectors(kc)),
            interleaved: [(); MAX_PANELS].map(|()| layout.reserve(blocking.interleaved_bytes)),
            edge_panel: layout.reserve(blocking.interleaved_bytes),
            unpacked_rhs: layout.reserve(when(unpacks, unpacked_rows * kernel.rhs.nr)),
            column_sums: layout.reserve(when(blocking.sums_columns, cols)),
            strip_params: layout.reserve(when(selection.strips.is_some(), 1)),
            column_terms: layout.reserve(when(selection.has_integer_sums(), 1)),
            accumulators: layout.reserve(
                accumulator_cols
                    * rows.max(in_place_mr).max(selection.blocks.map_or(0, |plan| plan.padded_rows)),
            ),
            totals: layout.reserve(when(blocking.sections > 1, rows * cols)),
            carries: layout.reserve(when(blocking.keeps_carries, rows * cols)),
            interleaved_lhs: layout.reserve(in_place_mr * kernel.lhs.lanes(kc.next_multiple_of(MAX_CHUNK_K))),
            interleaved_rescales: layout.reserve(in_place_mr * rescales),
            params: layout.reserve(in_place.map_or(0, |plan| plan.param_entries(kc))),
            reader: layout.reserve(when(in_place.is_some(), 1)),
            layout,
        }
    }
}
