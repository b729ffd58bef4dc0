//! The sums of a packed row of A, which compensate for the zero points and the offsets of B.

use zendnnl_base::format::QUAD_BYTES;
use zendnnl_simd::{Floats, Ints, MAX_LANES, Simd, for_vectors, with_target};
use zendnnl_ukernel::layout::LANE_BYTES;
use zendnnl_ukernel::rescale::{QuantsSeen, Rescale};
use zendnnl_util::Span;
use zendnnl_util::partition::chunks;

/// The sum of `len` values of s8.
///
/// # Safety
/// They are initialised, and padded with zeros to a whole lane.
#[inline(always)]
pub unsafe fn sum_bytes<S: Simd>(simd: S, bytes: Span<u8>, len: usize) -> i32 {
    let mut sums = simd.splat_int(0);
    for_vectors!(S, len.div_ceil(LANE_BYTES), |i, count| {
        // SAFETY: these lanes hold the values or their padding.
        sums = sums + sum_each_lane(simd, unsafe { bytes.cast().load_first(simd, i, count) }.to_bits())
    });
    sums.sum()
}

/// The sum of the four s8 in each lane.
#[inline(always)]
pub fn sum_each_lane<S: Simd>(simd: S, bytes: S::I32) -> S::I32 {
    sum_each_half(simd, bytes).dot_pairs(simd.splat_int(0x1_0001))
}

/// The sum of the two s8 in each half of each lane, as `i16`.
#[inline(always)]
fn sum_each_half<S: Simd>(simd: S, bytes: S::I32) -> S::I32 {
    simd.splat_int(0x0101_0101).dot_small_bytes(bytes)
}

/// Gives each [`Rescale`] of a row of `len` values of s8 the sums of its stretch.
///
/// # Safety
/// The CPU has the features of `S`. The values are initialised and padded with zeros to a whole lane, and each stretch
/// has a rescale. A stretch is whole lanes, and no more than 256 values, so that each half's sum fits `i16`.
#[inline(never)]
pub unsafe fn sum_stretches<S: Simd>(
    bytes: Span<u8>,
    [len, k]: [usize; 2],
    quants: QuantsSeen,
    rescales: Span<Rescale>,
) {
    // With a stretch in each lane, no horizontal sum is needed.
    let in_lanes = if k.is_multiple_of(QUAD_BYTES) { len / k / S::LANES * S::LANES } else { 0 };
    // SAFETY: each load lies within its stretches, or their padding.
    unsafe {
        with_target!(|simd: S| {
            for first in (0..in_lanes).step_by(S::LANES) {
                let (start, mut sums) = (bytes.at(first * k, S::LANES * k), simd.splat_int(0));
                for offset in (0..k).step_by(QUAD_BYTES) {
                    for word in simd.load_quads(start.add(offset), k) {
                        sums = sums.add_pairs(sum_each_half(simd, word));
                    }
                }
                let mut pairs = [[0i16; 2]; MAX_LANES];
                simd.store(pairs.as_mut_ptr().cast(), sums.as_floats());
                for (index, pair) in (first..first + S::LANES).zip(pairs) {
                    rescales.write(index, rescales.read(index).with_sums(pair.map(i32::from), k, quants));
                }
            }
            for (index, stretch) in (in_lanes..).zip(chunks(in_lanes * k..len, k)) {
                let mut sums = simd.splat_int(0);
                for_vectors!(S, stretch.len().div_ceil(LANE_BYTES), |i, count| {
                    let lanes = bytes.skip(stretch.start).cast().load_first(simd, i, count).to_bits();
                    sums = sums.add_pairs(sum_each_half(simd, lanes))
                });
                let halves = [(sums << 16).shr_signed(16).sum(), sums.shr_signed(16).sum()];
                rescales.write(index, rescales.read(index).with_sums(halves, stretch.len(), quants));
            }
        });
    }
}

/// Writes a [`Rescale`] for each stretch of `k` of a row of `len` floats.
///
/// # Safety
/// The values are initialised, and there is room for the rescales.
#[inline(always)]
pub unsafe fn sum_float_stretches<S: Simd>(
    simd: S,
    values: Span<f32>,
    [len, k]: [usize; 2],
    rescales: Span<Rescale>,
) {
    for (index, stretch) in chunks(0..len, k).enumerate() {
        let mut sums = simd.splat(0.0);
        // SAFETY: each load lies within the stretch.
        unsafe {
            for_vectors!(S, stretch.len(), |i, count| sums =
                sums + values.load_first(simd, stretch.start + i, count));
            rescales.write(index, Rescale::of_floats(sums.sum()));
        }
    }
}
