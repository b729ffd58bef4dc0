//! Fetching the next block of weights during the arithmetic on this one.
//!
//! Weights come from memory, and a block is then used by tile after tile. Left to itself the CPU
//! would wait on memory through the first tile, and leave memory idle through the others.

use zendnnl_simd::{CACHE_LINE, opaque, prefetch, prefetch_near};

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

    /// Fetches one round's lines, from each of `PANELS` panels.
    #[inline(always)]
    pub fn advance<const PANELS: usize>(&mut self, panel_stride: usize) {
        let mut lines = afresh(&self.lines_per_round);
        if lines == 0 {
            return;
        }
        let (mut next, step, mut run_end) = (afresh(&self.next), afresh(&self.step), afresh(&self.run_end));
        macro_rules! each_line {
            ($fetch:ident) => {
                while lines > 0 {
                    for panel in 0..PANELS {
                        $fetch(next.wrapping_add(panel * panel_stride));
                    }
                    next = next.wrapping_add(step);
                    if next == run_end {
                        run_end = run_end.wrapping_add(afresh(&self.run_stride));
                        (next, self.run_end) = (run_end.wrapping_sub(afresh(&self.run_bytes)), run_end);
                    }
                    // This keeps the loop rolled.
                    lines = opaque(lines - 1);
                }
            };
        }
        if afresh(&self.is_near) {
            each_line!(prefetch_near)
        } else {
            each_line!(prefetch)
        }
        self.next = next;
    }
}

/// Reads a field again in each round. Held in registers, the fields would displace the addresses of the operands.
#[inline(always)]
fn afresh<T: Copy>(field: &T) -> T {
    // SAFETY: it is a reference.
    unsafe { std::ptr::read_volatile(field) }
}
