//! Prefetching the next blocks during the work on these.

use zendnnl_simd::{CACHE_LINE, prefetch_l1, prefetch_l2};

/// Some contiguous bytes, cut into *streams* that are prefetched in turn. Some CPUs read several faster than one.
#[derive(Clone, Copy)]
pub struct Streams {
    next: *const u8,
    end: *const u8,
    /// From one stream to the next.
    stride: usize,
    /// From the end of a round to the start of the next.
    back: usize,
    is_to_l1: bool,
}

impl Streams {
    /// Prefetches nothing new. The address is one that is cached anyway, which saves a branch in the kernels.
    #[inline]
    pub fn idle(cached: *const u8) -> Self {
        Self { next: cached, end: cached, stride: 0, back: 0, is_to_l1: false }
    }

    /// Over `count` streams of `len` bytes each, which each move on by `turn_bytes` in their turn.
    #[inline]
    pub fn over(start: *const u8, count: usize, len: usize, turn_bytes: usize) -> Self {
        Self {
            next: start,
            end: start.wrapping_add(count * len),
            stride: len,
            back: count * len - turn_bytes.min(len),
            is_to_l1: false,
        }
    }

    /// Lets the kernels for one row bring the lines on into L1.
    #[inline]
    #[must_use]
    pub fn to_l1(self, is_to_l1: bool) -> Self {
        Self { is_to_l1, ..self }
    }

    /// After [`to_l1`](Self::to_l1), prefetches the whole of the next turn, which has at most `bytes`, a constant. The turn's own prefetches then
    /// find their lines under way, which costs less than a branch around each would on every CPU.
    #[inline(always)]
    pub(super) fn prefetch_to_l1(&self, bytes: usize) {
        if self.is_to_l1 {
            for line in 0..bytes.div_ceil(CACHE_LINE) {
                prefetch_l1(self.next.wrapping_add(line * CACHE_LINE));
            }
        }
    }

    /// Takes a turn. The caller spreads the prefetches of its cache lines among its other work.
    #[inline(always)]
    pub(super) fn turn(&mut self) -> Turn {
        let (turn, next) = (Turn(self.next), self.next.wrapping_add(self.stride));
        self.next = if next < self.end { next } else { next.wrapping_sub(self.back) };
        turn
    }
}

#[derive(Clone, Copy)]
pub(super) struct Turn(*const u8);

impl Turn {
    /// Prefetches part number `part` of `parts`, of a turn that has at most `bytes`. All three are constants.
    #[inline(always)]
    pub fn prefetch(self, bytes: usize, part: usize, parts: usize) {
        let lines = bytes.div_ceil(CACHE_LINE);
        for line in part * lines / parts..(part + 1) * lines / parts {
            prefetch_l2(self.0.wrapping_add(line * CACHE_LINE));
        }
    }
}
