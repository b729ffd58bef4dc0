//! Prefetching the next block of B during the arithmetic on this one.
//!
//! Weights come from memory, and each block is then used by one tile after another. Without this, the first tile
//! would wait for memory, and memory would be idle during the others.

use zendnnl_simd::{CACHE_LINE, opaque, prefetch_l1, prefetch_l2};

/// A position in the rows of a block. A micro-kernel advances it by some cache lines in each iteration of its K loop.
#[derive(Clone, Copy)]
pub struct Prefetcher {
    next: *const u8,
    row_end: *const u8,
    /// The length of a row, rounded up to cache lines.
    row_bytes: usize,
    row_stride: usize,
    lines_per_iteration: usize,
    /// A cache line, or part of one if an iteration reads less than a line of B, or the length of a stream.
    step: usize,
    /// The lines that have not been given to a tile yet.
    lines_left: usize,
    is_to_l1: bool,
}

impl Prefetcher {
    /// Prefetches nothing.
    pub const NONE: Self = Self::over(std::ptr::null(), 0, 0, 0);

    /// Over `rows` rows of `bytes` each, which start `stride` bytes apart. The addresses need not be valid.
    #[inline]
    pub const fn over(start: *const u8, rows: usize, bytes: usize, stride: usize) -> Self {
        let row_bytes = bytes.next_multiple_of(CACHE_LINE);
        Self {
            next: start,
            row_end: start.wrapping_add(row_bytes),
            row_bytes,
            row_stride: stride,
            lines_per_iteration: 0,
            step: CACHE_LINE,
            lines_left: rows * (row_bytes / CACHE_LINE),
            is_to_l1: false,
        }
    }

    /// Over contiguous bytes, in so many equal streams that take turns. Memory serves several faster than one.
    #[inline]
    pub const fn in_streams(start: *const u8, bytes: usize, streams: usize) -> Self {
        let len = bytes.div_ceil(streams).next_multiple_of(CACHE_LINE);
        // A row is one line of each stream.
        Self { step: len, ..Self::over(start, 1, streams * len, CACHE_LINE) }
    }

    /// The same, so many bytes further on.
    #[inline]
    #[must_use]
    pub fn skip(self, bytes: usize) -> Self {
        Self { next: self.next.wrapping_add(bytes), row_end: self.row_end.wrapping_add(bytes), ..self }
    }

    /// Chooses L1 as the target instead of L2.
    #[inline]
    #[must_use]
    pub fn to_l1(self, is_to_l1: bool) -> Self {
        Self { is_to_l1, ..self }
    }

    /// How far it is ahead of an address, unless it is [`NONE`](Self::NONE).
    #[inline(always)]
    pub(crate) fn distance_from(&self, start: *const u8) -> Option<usize> {
        (!self.next.is_null()).then(|| self.next.addr().wrapping_sub(start.addr()))
    }

    /// Gives the next tile an even share of what is left, if there are `tiles` to go of `iterations` each.
    #[inline]
    pub fn pace(&mut self, tiles: usize, iterations: usize) {
        if self.lines_left == 0 || iterations == 0 {
            self.lines_per_iteration = 0;
            return;
        }
        let bytes_per_iteration = self.lines_left * CACHE_LINE / (tiles * iterations);
        if tiles == 1 && bytes_per_iteration < CACHE_LINE {
            (self.lines_per_iteration, self.step, self.lines_left) =
                (1, bytes_per_iteration.next_power_of_two(), 0);
        } else {
            self.lines_per_iteration = ((bytes_per_iteration + CACHE_LINE / 2) / CACHE_LINE).max(1);
            self.lines_left = self.lines_left.saturating_sub(self.lines_per_iteration * iterations);
        }
    }

    /// Prefetches one iteration's lines, from each of `PANELS` panels.
    #[inline(always)]
    pub(crate) fn advance<const PANELS: usize>(&mut self, panel_stride: usize) {
        let mut lines = reload(&self.lines_per_iteration);
        if lines == 0 {
            return;
        }
        let (mut next, step, mut row_end) = (reload(&self.next), reload(&self.step), reload(&self.row_end));
        macro_rules! each_line {
            ($prefetch:ident) => {
                while lines > 0 {
                    for panel in 0..PANELS {
                        $prefetch(next.wrapping_add(panel * panel_stride));
                    }
                    next = next.wrapping_add(step);
                    if next == row_end {
                        row_end = row_end.wrapping_add(reload(&self.row_stride));
                        (next, self.row_end) = (row_end.wrapping_sub(reload(&self.row_bytes)), row_end);
                    }
                    // This keeps the loop rolled.
                    lines = opaque(lines - 1);
                }
            };
        }
        if reload(&self.is_to_l1) {
            each_line!(prefetch_l1)
        } else {
            each_line!(prefetch_l2)
        }
        self.next = next;
    }
}

/// Reads a field from memory in each iteration. In registers, the fields would displace the operands' addresses.
#[inline(always)]
fn reload<T: Copy>(field: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { std::ptr::read_volatile(field) }
}
