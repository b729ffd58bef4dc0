//! Reading a segment's keys, and its values, as four streams that take turns.
//!
//! A lone row is bound by memory. A Zen 3 reads four streams a third faster than one, but only if the loads themselves
//! alternate, and not just the prefetches. So the slots are interleaved for the two GEMVs, and put back in order for the
//! softmax between them.

use std::mem::MaybeUninit;

use zendnnl_simd::Simd;
use zendnnl_util::Span;

use super::decode::SEGMENT;

const STREAMS: usize = 4;

/// Whether a group of so many rows is read that way. It changes the order in which the values are added, so it cannot
/// depend on the tuning. The CPUs that have wider vectors gain nothing.
#[inline(always)]
pub fn suit<S: Simd>(rows: usize) -> bool {
    S::LANES == 8 && rows == 1
}

/// Takes an entry from each quarter of a list in turn.
///
/// # Safety
/// The list has `len` entries: a multiple of four, and at most a segment.
#[inline(always)]
pub unsafe fn interleave<T: Copy>(list: Span<T>, len: usize) {
    // SAFETY: it needs the same.
    unsafe { permute(list, len, |in_order, interleaved| (in_order, interleaved)) }
}

/// Undoes that.
///
/// # Safety
/// The conditions of [`interleave`] hold.
#[inline(always)]
pub unsafe fn restore<T: Copy>(list: Span<T>, len: usize) {
    // SAFETY: it needs the same.
    unsafe { permute(list, len, |in_order, interleaved| (interleaved, in_order)) }
}

/// `from_and_to` is given an entry's two places.
#[inline(always)]
unsafe fn permute<T: Copy>(list: Span<T>, len: usize, from_and_to: impl Fn(usize, usize) -> (usize, usize)) {
    let (mut buffer, stream_len) = (MaybeUninit::<[T; SEGMENT]>::uninit(), len / STREAMS);
    let copy = Span::new(buffer.as_mut_ptr().cast::<T>(), SEGMENT);
    // SAFETY: every place is below `len`.
    unsafe {
        copy.copy_from(list.at(0, len), len);
        for turn in 0..stream_len {
            for stream in 0..STREAMS {
                let (from, to) = from_and_to(stream * stream_len + turn, turn * STREAMS + stream);
                list.write(to, copy.read(from));
            }
        }
    }
}
