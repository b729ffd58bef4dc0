//! Fetching the next block of weights during the arithmetic on this one.
//!
//! Weights come from memory, and a block is then used by tile after tile. Left to itself the CPU
//! would wait on memory through the first tile, and leave memory idle through the others.

use zendnnl_simd::{CACHE_LINE, prefetch, prefetch_near};

/// A cursor over runs of memory, which micro-kernels move on by some cache lines in every round.
#[derive(Clone, Copy)]
pub struct Lookahead {
    next: *const u8,
    run_end: *const u8,
    /// The length of a run, in whole lines.
    run_bytes: usize,
    run_stride: usize,
    lines_per_round: usize,
    /// A line, or part of one where a round reads less than a line.
    step: usize,
    /// The lines that no tile has been given yet.
    lines_left: usize,
    is_near: bool,
}

impl Lookahead {
    pub const NONE: Self = Self::over(std::ptr::null(), 0, 0, 0);

    /// `runs` runs of `bytes` each, which start `stride` bytes apart.
    #[inline]
    pub const fn over(start: *const u8, runs: usize, bytes: usize, stride: usize) -> Self {
        let run_bytes = bytes.next_multiple_of(CACHE_LINE);
        let (run_end, lines_left) = (start.wrapping_add(run_bytes), runs * (run_bytes / CACHE_LINE));
        Self {
            next: start,
            run_end,
            run_bytes,
            run_stride: stride,
            lines_per_round: 0,
            step: CACHE_LINE,
            lines_left,
            is_near: false,
        }
    }

    /// Chooses the first-level cache over the second.
    #[inline]
    pub fn near(self, is_near: bool) -> Self {
        Self { is_near, ..self }
    }

    /// Sets the pace for the first of `tiles` tiles, each of which has `rounds` rounds.
    #[inline]
    pub fn pace(&mut self, tiles: usize, rounds: usize) {
        if self.lines_left == 0 || rounds == 0 {
            self.lines_per_round = 0;
            return;
        }
        let bytes_per_round = self.lines_left * CACHE_LINE / (tiles * rounds);
        if tiles == 1 && bytes_per_round < CACHE_LINE {
            (self.lines_per_round, self.step, self.lines_left) = (1, bytes_per_round.next_power_of_two(), 0);
        } else {
            self.lines_per_round = ((bytes_per_round + CACHE_LINE / 2) / CACHE_LINE).max(1);
            self.lines_left = self.lines_left.saturating_sub(self.lines_per_round * rounds);
        }
    }

    /// A copy for a micro-kernel. Read as one vector, fields that were just written one by one would wait for
    /// every earlier store, those of the last tile included.
    #[inline(always)]
    pub fn take_up(&self) -> Self {
        fn alone<T: Copy>(field: &T) -> T {
            // SAFETY: it is a reference.
            unsafe { std::ptr::read_volatile(field) }
        }
        Self {
            next: alone(&self.next),
            run_end: alone(&self.run_end),
            run_bytes: alone(&self.run_bytes),
            run_stride: alone(&self.run_stride),
            lines_per_round: alone(&self.lines_per_round),
            step: alone(&self.step),
            lines_left: 0,
            is_near: alone(&self.is_near),
        }
    }

    /// Moves on to where a micro-kernel's copy stopped.
    #[inline(always)]
    pub fn resume_after(&mut self, copy: &Self) {
        (self.next, self.run_end) = (copy.next, copy.run_end);
    }

    /// Fetches one round's lines, from each of `PANELS` panels.
    #[inline(always)]
    pub fn advance<const PANELS: usize>(&mut self, panel_stride: usize) {
        for _ in 0..self.lines_per_round {
            for panel in 0..PANELS {
                let line = self.next.wrapping_add(panel * panel_stride);
                if self.is_near { prefetch_near(line) } else { prefetch(line) }
            }
            self.next = self.next.wrapping_add(self.step);
            if self.next == self.run_end {
                self.run_end = self.run_end.wrapping_add(self.run_stride);
                self.next = self.run_end.wrapping_sub(self.run_bytes);
            }
        }
    }
}
