//! The macro-kernel: the two loops around the micro-kernel, over the tiles of one block.
//!
//! The addresses of A, packed B and the accumulators come from spans, with the extent that a micro-kernel touches.

use std::ops::Range;

use zendnnl_ukernel::layout::{LANE_BYTES, MicroPanels};
use zendnnl_ukernel::matrix::Functions;
use zendnnl_ukernel::params::RhsParams;
use zendnnl_ukernel::prefetch::Prefetcher;
use zendnnl_ukernel::rescale::Rescales;
use zendnnl_ukernel::tile::{K_UNROLL, Segments, TileArgs, TileFn, Tiles};
use zendnnl_util::partition::{Partition, chunks};
use zendnnl_util::{Rows, Span};

use super::{Pass, Task};
use crate::epilogue::{Fused, IntegerSums, MAX_TILE_VALUES, TileMemory, TilePosition, wide};
use crate::pack::layout::PackedBlock;
use crate::plan::Route;

/// The columns of B under one column of tiles, over a pass.
pub(super) struct TileColumn<'a> {
    pub cols: Range<usize>,
    pub panels: MicroPanels,
    /// Where its quantisation parameters are, if it has any.
    pub quantized: Option<&'a PackedBlock<'a>>,
    /// The panels from here to the end of the block, among which the prefetches are spread.
    pub panels_left: usize,
}

/// A part of a pass's K that every tile of a column covers before any goes further.
struct Slice<'a> {
    /// Counted from the start of the pass.
    k: Range<usize>,
    is_first: bool,
    is_last: bool,
    /// B as the tiles read it, and the length of their K loop.
    b: MicroPanels,
    loop_k: usize,
    params: &'a RhsParams,
    /// For all the task's rows.
    rescales: Rescales,
    tiles: &'a Tiles,
    /// The tiles among which the prefetches are spread.
    tiles_left: usize,
}

impl Task<'_> {
    /// Multiplies the pass's A by some packed columns.
    #[inline]
    pub(super) unsafe fn multiply_block(
        &self,
        pass: &Pass,
        b: &PackedBlock<'_>,
        cols: Range<usize>,
        prefetcher: &mut Prefetcher,
    ) {
        let (end, quantized) = (cols.end, self.kernel.rhs.format.is_quantized().then_some(b));
        for cols in self.tile_columns(cols) {
            let (panels, panels_left) =
                (b.micro_panels(&pass.k, &cols), (end - cols.start).div_ceil(self.kernel.rhs.nr));
            // SAFETY: the block has the pass's rows of these columns.
            unsafe {
                self.multiply_column(pass, &TileColumn { cols, panels, quantized, panels_left }, prefetcher)
            };
        }
    }

    /// `cols`, in the widest pieces that have a micro-kernel.
    #[inline]
    pub(super) fn tile_columns(&self, mut cols: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let widest = self.plan.selection.nr;
        let narrower = if self.plan.selection.route == Route::Gemv { widest } else { self.kernel.rhs.nr };
        std::iter::from_fn(move || {
            let piece =
                cols.start..cols.start + if cols.len() >= widest { widest } else { cols.len().min(narrower) };
            cols.start = piece.end;
            (!piece.is_empty()).then_some(piece)
        })
    }

    /// Computes one column of tiles, whose panels are readable over the pass's K.
    pub(super) unsafe fn multiply_column(
        &self,
        pass: &Pass,
        column: &TileColumn<'_>,
        prefetcher: &mut Prefetcher,
    ) {
        if let Some(kernels) = self.plan.selection.strips {
            // SAFETY: with strips, a column is one panel.
            return unsafe { self.multiply_by_strips(pass, kernels, column, prefetcher) };
        }
        if let Some(Functions::Panels(functions)) = self.plan.selection.matrix.map(|matrix| &matrix.functions)
        {
            // SAFETY: on a matrix unit too, a column is one panel.
            return unsafe { self.multiply_on_matrix_unit(pass, functions, column, prefetcher) };
        }
        let (blocking, format, (tiles, unpacks)) =
            (&self.plan.blocking, self.kernel.rhs.format, self.choose_tiles(column));
        // Slices keep B in L1 from one tile to the next, and bound the memory for unpacking it.
        let max_k = if self.tile_rows.count() == 1 && !unpacks { usize::MAX } else { blocking.slice_k };
        let window = self.prefetch_window(pass).filter(|_| column.cols.len() == self.kernel.rhs.nr);
        for part in
            Partition::at_most(pass.k.len(), blocking.k_unit, window.map_or(usize::MAX, |window| window.k))
                .parts()
        {
            let slices = Partition::at_most(part.len(), blocking.k_unit, max_k);
            if let Some(window) = window {
                *prefetcher = self.next_window(pass, column, &part, window.streams);
            }
            for (index, k) in slices.parts().enumerate() {
                let k = part.start + k.start..part.start + k.end;
                let (start, steps) = (
                    column.panels.start.wrapping_add(format.steps(k.start) * column.panels.stride),
                    format.steps(k.len()),
                );
                let params = column.quantized.map(|block| block.params(pass.k.start + k.start, &column.cols));
                let mut slice = Slice {
                    is_first: pass.is_first && k.start == 0,
                    is_last: pass.is_last && k.end == pass.k.len(),
                    b: MicroPanels { start, ..column.panels },
                    loop_k: k.len(),
                    rescales: self.rescales_of(pass, &k),
                    k,
                    params: params.as_ref().unwrap_or(&RhsParams::NONE),
                    tiles,
                    tiles_left: column.panels_left * self.tile_rows.count(),
                };
                if window.is_some() {
                    slice.tiles_left = (slices.count() - index) * self.tile_rows.count();
                } else if self.plan.selection.route == Route::SmallM && blocking.prefetches {
                    (*prefetcher, slice.tiles_left) =
                        (self.at_fixed_distance(&slice.b, steps), self.tile_rows.count());
                }
                // SAFETY: the slice lies within the pass, and the plan left room to unpack the longest one.
                unsafe {
                    if unpacks {
                        // i16x2 needs the whole of a padded step, as its lanes hold alternate rows.
                        (slice.b, slice.loop_k) =
                            (self.unpacked(&slice.b, slice.params, steps), steps * format.kr());
                    }
                    self.multiply_slice(pass, &column.cols, &slice, prefetcher);
                }
            }
        }
        // SAFETY: every tile of the column has stored its accumulators.
        unsafe { self.update_carries(pass, &column.cols) };
    }

    /// Some steps of a micro-panel as lanes that are ready to multiply: as they are, or unpacked into scratch memory.
    #[inline]
    pub(super) unsafe fn unpacked(
        &self,
        panel: &MicroPanels,
        params: &RhsParams,
        steps: usize,
    ) -> MicroPanels {
        let Some(unpack) = self.plan.selection.unpack_to_memory() else { return *panel };
        let lanes = self.kernel.lhs.lanes(steps * self.kernel.rhs.format.kr()).next_multiple_of(2)
            * self.kernel.rhs.whole_vectors(panel.cols);
        // SAFETY: the address is taken with the extent of those lanes.
        unsafe {
            unpack(panel, params, steps, self.scratch.get(self.plan.scratch.unpacked_rhs).at(0, lanes).cast())
        }
    }

    /// The tiles for a column, and whether it must first be unpacked for them.
    #[inline]
    fn choose_tiles(&self, column: &TileColumn<'_>) -> (&Tiles, bool) {
        let (kernel, selection) = (self.kernel, &self.plan.selection);
        let is_whole_panel = kernel.rhs.whole_vectors(column.cols.len()) >= kernel.rhs.nr;
        match &kernel.unpacking {
            Some(unpacking) if selection.unpacks_in_registers && is_whole_panel => (&unpacking.tiles, false),
            unpacking => (&kernel.tiles, unpacking.is_some() && selection.route != Route::Gemv),
        }
    }

    /// Runs the micro-kernel for each tile of a column, and finishes the tiles if the slice ends K.
    #[inline(always)]
    unsafe fn multiply_slice(
        &self,
        pass: &Pass,
        cols: &Range<usize>,
        slice: &Slice<'_>,
        prefetcher: &mut Prefetcher,
    ) {
        let width = self.kernel.rhs.whole_vectors(cols.len());
        let integer_sums = match slice.is_last {
            // SAFETY: in the last slice, the sums of A's rows and B's columns are complete.
            true => unsafe { self.integer_sums(pass, cols, slice.params) },
            false => None,
        };
        let fused = self.fused_for(cols, integer_sums.as_ref()).filter(|_| slice.is_last);
        let (stored, mut args) =
            (Rows::new(self.stored_accumulators(cols.start), width), self.shared_args(pass, slice, fused));

        let (output, mr) = (fused.and_then(Fused::direct_output), self.tile_rows.longest());
        // The tiles have two heights. With a short K, finding their kernels and A for each would show.
        let tall = self.micro_kernel(slice.tiles, mr, width);
        let has_short = mr * self.tile_rows.count() > self.rows.len();
        let short = if has_short { self.micro_kernel(slice.tiles, mr - 1, width) } else { tall };
        let (lhs, row_bytes) = self.lhs_of_slice(pass, slice);
        let iterations = self.kernel.lhs.lanes(slice.k.len()) / K_UNROLL;
        // What is left of the epilogue costs less for each value if it takes several tiles at once.
        let mut first_unfinished = 0;

        for (index, rows) in self.tile_rows.parts().enumerate() {
            let corner = (self.rows.start + rows.start, cols.start);
            let target = match output {
                _ if !slice.is_last => stored.skip(rows.start, 0),
                Some(output) => output.skip(corner.0, corner.1),
                None => Rows::new(self.tile.accumulators, width).skip(rows.start - first_unfinished, 0),
            };
            args.a = lhs.at(rows.start * pass.lhs_stride, pass.lhs_extent(rows.len(), row_bytes));
            args.rescales.start = slice.rescales.start.wrapping_byte_add(rows.start * slice.rescales.stride);
            (args.acc_out, args.acc_out_stride) =
                (target.start(rows.len(), width).cast(), target.stride * LANE_BYTES);
            (args.rows, args.corner) = (rows.len(), corner);
            if !slice.is_first {
                args.acc_in = stored.skip(rows.start, 0).start(rows.len(), width).cast();
            }
            prefetcher.pace(slice.tiles_left - index, iterations);
            // SAFETY: the micro-kernel has this tile's size, and each of its addresses was taken with that extent.
            unsafe { (if rows.len() == mr { tall } else { short })(&args, prefetcher) };

            let unfinished = rows.end - first_unfinished;
            let is_full = rows.end == self.rows.len() || (unfinished + mr) * width > MAX_TILE_VALUES;
            if slice.is_last && output.is_none() && is_full {
                let row = self.rows.start + first_unfinished;
                let position = TilePosition { row, col: cols.start, rows: unfinished, cols: cols.len() };
                // SAFETY: the tile's memory holds those rows.
                unsafe { self.finish_tile(fused, integer_sums.as_ref(), position, &self.tile) };
                first_unfinished = rows.end;
            }
        }
    }

    /// The epilogue that the micro-kernel can run on some columns, once K is complete.
    #[inline(always)]
    pub(super) fn fused_for(
        &self,
        cols: &Range<usize>,
        integer_sums: Option<&IntegerSums>,
    ) -> Option<&Fused> {
        let needs_wide_sums = integer_sums.is_some_and(|sums| wide::exceeds_i32(sums.wide.bound));
        self.fused.as_ref().filter(|fused| {
            self.kernel.rhs.whole_vectors(cols.len()) == cols.len()
                && (fused.in_registers.keeps_integers || !needs_wide_sums)
        })
    }

    /// The arguments that are the same for every tile of a slice.
    #[inline(always)]
    fn shared_args<'s>(&'s self, pass: &Pass, slice: &Slice<'s>, fused: Option<&'s Fused>) -> TileArgs<'s> {
        let segments = self
            .plan
            .blocking
            .indirect_segment
            .map(|len| Segments { first_len: len - pass.k.start % len, len });
        debug_assert!(segments.is_none() || slice.k.start == 0, "an indirection buffer covers a whole pass");
        TileArgs {
            a_stride: pass.lhs_stride * if segments.is_some() { self.rows.len() } else { 1 },
            segments,
            b: slice.b,
            k: slice.loop_k,
            params: slice.params,
            rescales: slice.rescales,
            epilogue: fused.map(|fused| &fused.in_registers),
            compensation: self.compensation.as_ref(),
            ..TileArgs::EMPTY
        }
    }

    /// A from the first lane of a slice on, and the bytes that a tile reads of each row.
    #[inline(always)]
    fn lhs_of_slice(&self, pass: &Pass, slice: &Slice<'_>) -> (Span<u8>, usize) {
        let (kernel, selection, format) = (self.kernel, &self.plan.selection, self.kernel.rhs.format);
        let row_bytes = match self.plan.blocking.indirect_segment {
            Some(_) => size_of::<*const u8>(),
            None if selection.route == Route::Gemv => slice.k.len() * LANE_BYTES,
            None => kernel.lhs.lanes(format.steps(slice.k.len()) * format.kr()) * LANE_BYTES,
        };
        (pass.lhs.skip(kernel.lhs.lanes(slice.k.start) * LANE_BYTES), row_bytes)
    }

    #[inline]
    pub(super) fn micro_kernel(&self, tiles: &Tiles, rows: usize, width: usize) -> TileFn {
        match (self.plan.selection.route, &self.kernel.gemv, &self.kernel.narrow) {
            (Route::Gemv, Some(gemv), _) => gemv[rows - 1],
            (Route::Narrow, _, Some(narrow)) => narrow.tile,
            _ if width > self.kernel.rhs.nr => tiles.multi_panel(rows),
            _ => tiles.single_panel(rows, width >> self.kernel.rhs.lanes.trailing_zeros()),
        }
    }

    /// Finishes all the task's rows of some columns, from their stored accumulators.
    #[inline]
    pub(super) unsafe fn finish_stored(
        &self,
        fused: Option<&Fused>,
        integer_sums: Option<&IntegerSums>,
        cols: &Range<usize>,
    ) {
        let width = self.kernel.rhs.whole_vectors(cols.len());
        let stored = Rows::new(self.stored_accumulators(cols.start), width);
        for rows in chunks(0..self.rows.len(), MAX_TILE_VALUES / width) {
            let memory = TileMemory { accumulators: stored.row(rows.start), ..self.tile };
            let position = TilePosition {
                row: self.rows.start + rows.start,
                col: cols.start,
                rows: rows.len(),
                cols: cols.len(),
            };
            // SAFETY: the memory holds those rows.
            unsafe { self.finish_tile(fused, integer_sums, position, &memory) };
        }
    }

    /// Does what the micro-kernel has left of the epilogue, if anything. The accumulators are then in `memory`.
    #[inline]
    pub(super) unsafe fn finish_tile(
        &self,
        fused: Option<&Fused>,
        integer_sums: Option<&IntegerSums>,
        position: TilePosition,
        memory: &TileMemory,
    ) {
        let kernels = &self.plan.kernels;
        // SAFETY: this part of the output is the task's own. A fused tile has no padding.
        unsafe {
            match fused {
                None => (kernels.routines.finish)(&self.epilogue, integer_sums, position, memory),
                Some(fused) if fused.direct_output().is_none() => {
                    (kernels.routines.finish_fused)(fused, &self.epilogue, position, memory.accumulators)
                }
                Some(_) => {}
            }
        }
    }
}
