//! The two GEMVs of a lone row, which read a segment's keys, and then its values, as four streams.
//!
//! A lone row is bound by memory. A Zen 3 reads four streams a third faster than one, but only if the loads and the
//! prefetches alternate between them line by line.

use zendnnl_base::DataType;
use zendnnl_simd::{Floats, Simd, array_of, for_type, io, prefetch_l1, unrolled, with_target};
use zendnnl_util::Span;

const STREAMS: usize = 4;
/// How far ahead each stream is prefetched, in bytes.
const DISTANCE: usize = 2048;

/// Whether a group of so many rows is read that way. It changes the order in which the values are added, so it cannot
/// depend on the tuning. The CPUs that have wider vectors gain nothing.
#[inline(always)]
pub fn suit<S: Simd>(rows: usize) -> bool {
    S::LANES == 8 && rows == 1
}

/// The slot that is read after so many others.
#[inline(always)]
pub fn slot(index: usize, slots: usize) -> usize {
    index % STREAMS * (slots / STREAMS) + index / STREAMS
}

/// Keys or values of `len` numbers in whole vectors. Each quarter of them is a stream.
///
/// # Safety
/// For every method: the CPU has the features of `S`, the tokens are readable, and the other operands have an entry for
/// each slot or each number.
#[derive(Clone, Copy)]
pub struct Streams {
    /// One for each slot, and then as many that will be read next.
    pub addresses: Span<*const u8>,
    pub slots: usize,
    pub data_type: DataType,
    pub len: usize,
}

impl Streams {
    /// Stores the dot product of each key with the query.
    #[inline(never)]
    pub unsafe fn dot<S: Simd>(self, query: Span<f32>, scores: Span<f32>) {
        // SAFETY: each turn has a slot in each stream.
        unsafe {
            with_target!(|simd: S| {
                let (this, query, scores, turns) = (self, query, scores, self.slots / STREAMS);
                for_type!(t = this.data_type, [F32, Bf16, F16, S8] => for turn in 0..turns {
                    let (keys, mut acc) = (this.turn(t, turn), [simd.splat(0.0); STREAMS]);
                    for col in (0..this.len / S::LANES).map(|vector| vector * S::LANES) {
                        let (keys, query) = (keys.load(simd, t, col), query.load(simd, col));
                        unrolled!(stream < STREAMS, max 4 => acc[stream] = query.mul_add(keys[stream], acc[stream]));
                    }
                    unrolled!(stream < STREAMS, max 4 => scores.write(stream * turns + turn, acc[stream].sum()));
                });
            });
        }
    }

    /// Adds each value, times its weight, to the sums.
    #[inline(never)]
    pub unsafe fn add_to<S: Simd>(self, weights: Span<f32>, sums: Span<f32>) {
        // SAFETY: each turn has a slot in each stream.
        unsafe {
            with_target!(|simd: S| {
                let (this, weights, sums, turns) = (self, weights, sums, self.slots / STREAMS);
                for_type!(t = this.data_type, [F32, Bf16, F16, S8] => for turn in 0..turns {
                    let values = this.turn(t, turn);
                    let weights: [_; STREAMS] =
                        array_of!(stream < STREAMS, max 4 => simd.splat(weights.read(stream * turns + turn)));
                    for col in (0..this.len / S::LANES).map(|vector| vector * S::LANES) {
                        let (values, mut sum) = (values.load(simd, t, col), sums.load(simd, col));
                        unrolled!(stream < STREAMS, max 4 => sum = values[stream].mul_add(weights[stream], sum));
                        sums.store(simd, col, sum);
                    }
                });
            });
        }
    }

    #[inline(always)]
    unsafe fn turn(self, data_type: DataType, turn: usize) -> Turn {
        let turns = self.slots / STREAMS;
        let later = turn + DISTANCE.div_ceil(data_type.bytes_for(self.len).max(1)).min(turns);
        // Past its end, a stream goes on with its quarter of the tokens that are read next.
        let later = if later < turns { later } else { later - turns + self.slots };
        // SAFETY: the list has twice the slots.
        let [now, later] = [turn, later].map(
            #[inline(always)]
            |first| unsafe {
                array_of!(stream < STREAMS, max 4 => self.addresses.read(first + stream * turns))
            },
        );
        Turn { now, later }
    }
}

/// A token of each stream, and those that are prefetched meanwhile.
struct Turn {
    now: [*const u8; STREAMS],
    later: [*const u8; STREAMS],
}

impl Turn {
    #[inline(always)]
    unsafe fn load<S: Simd>(&self, simd: S, data_type: DataType, col: usize) -> [S::F32; STREAMS] {
        let offset = col * data_type.bytes_for(1);
        array_of!(stream < STREAMS, max 4 => {
            prefetch_l1(self.later[stream].wrapping_add(offset));
            // SAFETY: the token has that vector.
            unsafe { io::load_floats(simd, data_type, self.now[stream].add(offset), S::LANES) }
        })
    }
}
