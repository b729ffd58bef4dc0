//! Prefetching weights that are not packed, at the pace at which they are multiplied.
//!
//! A *line* here is a contiguous row or column of B. The micro-kernel reads a little of many lines in turn, but memory
//! is fast only along one line. So the prefetcher runs ahead through whole lines, one after another. With long columns
//! that would be too far ahead, so those are prefetched side by side instead.

use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{CACHE_LINE, prefetch_l1};

/// A position in the lines of B.
pub struct LinePrefetcher {
    next: *const u8,
    /// The bytes that it moves for each chunk of the micro-kernel, or zero once there is nothing left.
    pace: usize,
    /// From one cache line of a chunk to the next.
    pub(super) stride: usize,
    line_end: *const u8,
    line_bytes: usize,
    line_stride: usize,
    lines_left: usize,
    /// An address that is cached anyway. Once nothing is left, prefetching this saves a branch in the K loop.
    idle: *const u8,
}

impl LinePrefetcher {
    /// Over the contiguous rows of `lines` from row `first` on, `pace` bytes for each chunk.
    #[inline]
    pub fn new(lines: &RawMatrix, first: usize, pace: usize, idle: *const u8) -> Self {
        let (mut line_bytes, line_stride) =
            (lines.data_type.bytes_for(lines.cols), lines.data_type.bytes_for(lines.row_stride));
        let mut lines_left = lines.rows.saturating_sub(first);
        if line_bytes == line_stride && lines_left > 0 {
            (line_bytes, lines_left) = (lines_left * line_bytes, 1);
        }
        let next = lines.at(first, 0).cast_const();
        let line_end = next.wrapping_add(line_bytes);
        let mut this =
            Self { next, pace, stride: CACHE_LINE, line_end, line_bytes, line_stride, lines_left, idle };
        if lines_left == 0 {
            this.stop();
        }
        this
    }

    /// Over `count` contiguous rows of `lines` at a time: a cache line of each for every chunk, `distance` bytes ahead.
    #[inline]
    pub fn side_by_side(lines: &RawMatrix, count: usize, distance: usize, idle: *const u8) -> Self {
        let bands = RawMatrix { rows: lines.rows / count, row_stride: lines.row_stride * count, ..*lines };
        let mut this = Self::new(&bands, 0, CACHE_LINE, idle);
        if this.pace > 0 {
            (this.next, this.stride) =
                (this.next.wrapping_add(distance), lines.data_type.bytes_for(lines.row_stride));
        }
        this
    }

    /// Where the cache lines for the next chunk start. The caller prefetches them, spread among its arithmetic.
    #[inline(always)]
    pub(super) fn next_chunk(&mut self) -> *const u8 {
        while self.next >= self.line_end {
            self.next_line();
        }
        let chunk = self.next;
        self.next = chunk.wrapping_add(self.pace);
        chunk
    }

    /// The last chunk may have run past the end of its line. This prefetches as much of the next line to catch up.
    #[inline(always)]
    fn next_line(&mut self) {
        self.lines_left -= 1;
        if self.lines_left == 0 {
            return self.stop();
        }
        let excess = self.next.addr() - self.line_end.addr();
        self.line_end = self.line_end.wrapping_add(self.line_stride);
        let start = self.line_end.wrapping_sub(self.line_bytes);
        for offset in (0..excess.min(self.line_bytes)).step_by(CACHE_LINE) {
            prefetch_l1(start.wrapping_add(offset));
        }
        self.next = start.wrapping_add(excess);
    }

    #[inline(always)]
    fn stop(&mut self) {
        (self.next, self.line_end, self.pace, self.stride) = (self.idle, self.idle.wrapping_add(1), 0, 0);
    }
}
