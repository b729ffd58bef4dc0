//! Which part of B a task prefetches while it multiplies another.

use std::ops::Range;

use zendnnl_ukernel::layout::MicroPanels;
use zendnnl_ukernel::prefetch::Prefetcher;

use super::macro_kernel::TileColumn;
use super::{Pass, Task};
use crate::plan::{PrefetchWindow, Route};

/// Nothing prefetches a task's first window, so a task with fewer than these keeps to a fixed distance.
const MIN_WINDOWS: usize = 4;
/// A window ends with its panel. If that makes it over so many times shorter, its streams would not get ahead.
const MAX_SHORTENING: usize = 2;

impl Task<'_> {
    /// For the block of B that comes after the one that ends at `col`. `over` makes one for some rows and columns.
    #[inline]
    pub(super) fn prefetcher_after(
        &self,
        pass: &Pass,
        col: usize,
        over: impl FnOnce(&Range<usize>, &Range<usize>) -> Prefetcher,
    ) -> Prefetcher {
        let blocking = &self.plan.blocking;
        let (block, col) =
            if col < self.cols.end { (pass.block, col) } else { (pass.block + 1, self.cols.start) };
        if !blocking.prefetches || self.plan.selection.route == Route::SmallM {
            Prefetcher::NONE
        } else if block < blocking.k_blocks.count() {
            over(&blocking.k_block(self.driver.first_k, block), &(col..self.cols.end.min(col + blocking.nc)))
        } else {
            self.driver.next_task
        }
    }

    /// On the small-M route, a panel is prefetched a fixed distance ahead of the slice that is being read.
    #[inline]
    pub(super) fn at_fixed_distance(&self, slice: &MicroPanels, steps: usize) -> Prefetcher {
        let (blocking, tiles, bytes) = (&self.plan.blocking, self.tile_rows.count(), steps * slice.stride);
        // The first tile reads the whole slice while it prefetches only its own share, so the distance must be longer.
        let distance = blocking.prefetch_distance + bytes * (tiles - 1) / tiles;
        Prefetcher::over(slice.start.wrapping_add(distance), 1, bytes, 0).to_l1(blocking.prefetches_to_l1)
    }

    /// If it is prefetched a window at a time instead.
    #[inline]
    pub(super) fn prefetch_window(&self, pass: &Pass) -> Option<PrefetchWindow> {
        self.plan.blocking.prefetch_window.filter(|window| {
            pass.k.len() >= window.k / MAX_SHORTENING
                && self.cols.len() * pass.k.len() >= MIN_WINDOWS * window.k * self.kernel.rhs.nr
        })
    }

    /// Over the window after the one that has some of a pass's K. It is about as long.
    #[inline]
    pub(super) fn next_window(
        &self,
        pass: &Pass,
        TileColumn { cols, panels, .. }: &TileColumn<'_>,
        k: &Range<usize>,
        streams: usize,
    ) -> Prefetcher {
        let bytes = |k: usize| self.kernel.rhs.format.steps(k) * panels.stride;
        let offset = match (k.end < pass.k.len(), cols.end < self.cols.end) {
            (true, _) => bytes(k.end),
            (false, true) => panels.panel_stride,
            // What follows may be another thread's.
            (false, false) => return Prefetcher::NONE,
        };
        Prefetcher::in_streams(panels.start.wrapping_add(offset), bytes(k.len()), streams)
    }
}
