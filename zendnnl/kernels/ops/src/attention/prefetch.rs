//! Prefetching for decoding, which reads each key and value once, from memory.

use zendnnl_simd::{CACHE_LINE, opaque, opaque_pointer, prefetch_l1, prefetch_l2};
use zendnnl_util::Span;
use zendnnl_util::tuning::Tuning;

use super::mask::CHUNK;

/// The most tokens that prefetching is ahead.
pub const MAX_WINDOW: usize = 128;
/// The streams of a window, on a CPU that reads several faster than one.
const STREAMS: usize = 8;

/// While a *window* of tokens is multiplied, the next is prefetched: in order, or as streams that take turns.
#[derive(Clone, Copy)]
pub struct Lookahead {
    pub window: usize,
    is_in_streams: bool,
    is_to_l1: bool,
}

impl Lookahead {
    /// For tokens of so many bytes.
    pub fn new(tuning: &Tuning, token_bytes: usize) -> Self {
        let is_in_streams = tuning.prefetches_kv_cache_in_streams;
        // The tiles read a chunk out of order, so its last token is due that much sooner.
        let distance = (tuning.prefetch_distance / token_bytes.max(1) + CHUNK).next_power_of_two();
        let window = if is_in_streams { MAX_WINDOW } else { distance.min(MAX_WINDOW) };
        Self { window, is_in_streams, is_to_l1: tuning.prefetches_to_l1 }
    }

    /// The addresses from the second window of a list on, in the order in which they are prefetched.
    ///
    /// # Safety
    /// The list goes on for two windows after `len`, and the buffer has room for `len` in whole windows.
    #[inline(always)]
    pub unsafe fn order(self, list: Span<*const u8>, len: usize, buffer: Span<*const u8>) -> Span<*const u8> {
        const STREAM_LEN: usize = MAX_WINDOW / STREAMS;
        let list = list.skip(self.window);
        if !self.is_in_streams {
            return list;
        }
        for first in (0..len).step_by(MAX_WINDOW) {
            for turn in 0..STREAM_LEN {
                for stream in 0..STREAMS {
                    // SAFETY: both have this window. `opaque_pointer` keeps out gathers, which are slow on many CPUs.
                    unsafe {
                        let token = opaque_pointer(list.read(first + stream * STREAM_LEN + turn));
                        buffer.write(first + turn * STREAMS + stream, token);
                    }
                }
            }
        }
        buffer
    }

    /// At the start of some tokens in that order.
    #[inline(always)]
    pub fn prefetcher(self, tokens: Span<*const u8>, token_bytes: usize) -> Prefetcher {
        Prefetcher {
            tokens,
            token_bytes,
            next: std::ptr::null(),
            end: std::ptr::null(),
            is_to_l1: self.is_to_l1,
        }
    }
}

/// A position in a list of tokens. It takes each from end to end, whatever the order in which a kernel reads them: a Zen 5
/// is a fifth slower if it follows a tile down its columns.
#[derive(Clone, Copy)]
pub struct Prefetcher {
    /// Those that it has not begun.
    tokens: Span<*const u8>,
    token_bytes: usize,
    next: *const u8,
    /// The end of the token that it is in.
    end: *const u8,
    is_to_l1: bool,
}

impl Prefetcher {
    /// Prefetches the next bytes, whose number is a constant.
    ///
    /// # Safety
    /// The list has the token in which they start.
    #[inline(always)]
    pub unsafe fn advance(&mut self, bytes: usize) {
        let mut next = self.next;
        while next >= self.end {
            // SAFETY: the bytes start in this token or a later one.
            let token = unsafe { self.tokens.read(0) };
            let mut skipped = next.addr() - self.end.addr();
            next = token.wrapping_add(skipped);
            // The last step ran on past its token, but this one may lie elsewhere.
            while skipped > 0 {
                skipped = opaque(skipped.saturating_sub(CACHE_LINE));
                prefetch_l2(token.wrapping_add(skipped));
            }
            (self.tokens, self.end) = (self.tokens.skip(1), token.wrapping_add(self.token_bytes));
        }
        let lines = (0..bytes.div_ceil(CACHE_LINE)).map(|line| next.wrapping_add(line * CACHE_LINE));
        if self.is_to_l1 {
            lines.for_each(prefetch_l1)
        } else {
            lines.for_each(prefetch_l2)
        }
        self.next = next.wrapping_add(bytes);
    }

    /// Prefetches a whole token instead, into L2, as L1 is needed for the converted ones.
    ///
    /// # Safety
    /// The list has another.
    #[inline(always)]
    pub unsafe fn advance_by_token(&mut self) {
        // SAFETY: it has this one.
        let (token, mut offset) = (unsafe { self.tokens.read(0) }, 0);
        while offset < self.token_bytes {
            prefetch_l2(token.wrapping_add(offset));
            // This keeps the loop rolled.
            offset = opaque(offset + CACHE_LINE);
        }
        self.tokens = self.tokens.skip(1);
    }
}
