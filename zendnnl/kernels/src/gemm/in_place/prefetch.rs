//! Fetching plain weights at the pace at which they are multiplied.
//!
//! The micro-kernel reads a little of many lines in turn, and memory is fast only along one. So this runs
//! ahead through whole lines, one after another: rows or columns, whichever are dense. Long columns
//! would put that too far ahead, so they are fetched side by side instead.

use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{CACHE_LINE, prefetch_near};

pub struct Prefetcher {
    next: *const u8,
    /// The bytes in a block of the micro-kernel, or zero once there is nothing left to fetch.
    pace: usize,
    /// From one cache line of a block to the next.
    pub stride: usize,
    line_end: *const u8,
    line_bytes: usize,
    line_stride: usize,
    lines_left: usize,
    /// An address that is in the cache anyway.
    rest: *const u8,
}

impl Prefetcher {
    /// Over the dense rows of `lines` from row `first` on. Blocks of `pace` bytes follow one another along them.
    #[inline]
    pub fn new(lines: &RawMatrix, first: usize, pace: usize, rest: *const u8) -> Self {
        let (mut line_bytes, line_stride) =
            (lines.data_type.bytes_for(lines.cols), lines.data_type.bytes_for(lines.row_stride));
        let mut lines_left = lines.rows.saturating_sub(first);
        if line_bytes == line_stride && lines_left > 0 {
            (line_bytes, lines_left) = (lines_left * line_bytes, 1);
        }
        let next = lines.at(first, 0).cast_const();
        let mut this = Self {
            next,
            pace,
            stride: CACHE_LINE,
            line_end: next.wrapping_add(line_bytes),
            line_bytes,
            line_stride,
            lines_left,
            rest,
        };
        if lines_left == 0 {
            this.stop();
        }
        this
    }

    /// Over `count` dense rows of `lines` at a time, a cache line of each for every block, and `lead` bytes ahead.
    #[inline]
    pub fn side_by_side(lines: &RawMatrix, count: usize, lead: usize, rest: *const u8) -> Self {
        let bands = RawMatrix { rows: lines.rows / count, row_stride: lines.row_stride * count, ..*lines };
        let mut this = Self::new(&bands, 0, CACHE_LINE, rest);
        if this.pace > 0 {
            (this.next, this.stride) =
                (this.next.wrapping_add(lead), lines.data_type.bytes_for(lines.row_stride));
        }
        this
    }

    /// Where the cache lines of the next block start. The caller fetches them, spread among its arithmetic.
    #[inline(always)]
    pub fn next_block(&mut self) -> *const u8 {
        while self.next >= self.line_end {
            self.next_line();
        }
        let block = self.next;
        self.next = block.wrapping_add(self.pace);
        block
    }

    /// Makes up, in the next line, for what the last block fetched past the end of this one.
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
            prefetch_near(start.wrapping_add(offset));
        }
        self.next = start.wrapping_add(excess);
    }

    #[inline(always)]
    fn stop(&mut self) {
        (self.next, self.line_end, self.pace, self.stride) = (self.rest, self.rest.wrapping_add(1), 0, 0);
    }
}
