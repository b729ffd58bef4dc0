//! The general micro-kernel of a direct convolution: a few pixels by two vectors of outputs.

use std::ops::Range;

use zendnnl_simd::{F32, Floats, Ints, Simd, array_of, opaque, unrolled, with_target};
use zendnnl_util::Span;
use zendnnl_util::partition::chunks;

use super::filter::{DirectFilter, Method, Vector};
use super::target::Target;

/// The pixels of a tile.
pub const PIXELS: usize = 6;

// What a kernel's `DEPTH` says of the inputs under a tap.
/// They are one vector, with an input in each lane.
const IN_LANES: usize = 0;
/// The three colours of a picture are broadcast. A loop over so few would take a large part of the time.
const RGB: usize = 3;
/// Those of a group are broadcast, however many they are.
const ANY_DEPTH: usize = usize::MAX;

/// Some consecutive pixels of the output, and some vectors of their channels.
#[derive(Clone, Copy)]
pub struct Tiles<'a> {
    pub filter: &'a DirectFilter,
    /// If they are in one row, and take the [sliding](super::sliding) kernel: the stride along it.
    pub sliding: Option<usize>,
    pub pixels: usize,
    /// The first has an even index in the filter, as vectors are computed in pairs.
    pub vectors: &'a [Vector],
    /// The first row of the window that counts, and their number.
    pub window_rows: (usize, usize),
    /// The taps in each.
    pub row_taps: usize,
    /// The indirection buffer, from the first of those taps of the first pixel on.
    pub addresses: Span<*const f32>,
    /// Its entries from one tap to the next, or when sliding from one row to the next.
    pub address_stride: usize,
}

/// # Safety
/// For every unsafe method: the CPU has the features of `S`, and each address of a whole tile has the inputs of the
/// vectors. The target has their outputs for every pixel, and is this thread's own.
impl Tiles<'_> {
    /// Some of the pixels.
    #[inline(always)]
    pub fn part(&self, pixels: Range<usize>) -> Self {
        let addresses = self.addresses.skip(pixels.start * self.sliding.unwrap_or(1));
        Self { pixels: pixels.len(), addresses, ..*self }
    }

    #[inline(always)]
    pub unsafe fn run<S: Simd>(&self, target: Target<'_>) {
        // SAFETY: each gets the filter that it is for.
        unsafe {
            match (self.filter.method, self.sliding) {
                (_, Some(1)) => self.slide::<S, 1>(target),
                (_, Some(_)) => self.slide::<S, 2>(target),
                (Method::Depthwise, _) => self.in_pairs::<S, IN_LANES, false>(target),
                (Method::Rotating, _) => self.rotating::<S>(target),
                _ if !self.filter.pairs_share_inputs() => self.in_pairs::<S, ANY_DEPTH, false>(target),
                _ if self.filter.info.inputs == RGB => self.in_pairs::<S, RGB, true>(target),
                _ => self.in_pairs::<S, ANY_DEPTH, true>(target),
            }
        }
    }

    #[inline(never)]
    unsafe fn in_pairs<S: Simd, const DEPTH: usize, const SHARED: bool>(&self, target: Target<'_>) {
        // SAFETY: a last vector that has no partner is computed twice, and stored once.
        unsafe {
            with_target!(|simd: S| {
                let (all, target) = (*self, target);
                for pixels in chunks(0..all.pixels, PIXELS) {
                    let (target, tile) = (target.skip(pixels.start), all.part(pixels));
                    for pair in tile.vectors.chunks(2) {
                        let [first, second] = [&pair[0], &pair[pair.len() - 1]];
                        let sums = tile.accumulate::<S, DEPTH, SHARED>(
                            simd,
                            [first.input, second.input],
                            [first.weights, second.weights],
                        );
                        if pair.len() == 2 {
                            target.store(simd, sums, [first, second], tile.pixels);
                        } else {
                            let sums = array_of!(pixel < PIXELS, max 6 => [sums[pixel][0]]);
                            target.store(simd, sums, [first], tile.pixels);
                        }
                    }
                }
            });
        }
    }

    #[inline(never)]
    unsafe fn rotating<S: Simd>(&self, target: Target<'_>) {
        // SAFETY: each tap has a row of weights for each turn, and a turn has a whole vector of lanes.
        unsafe {
            with_target!(|simd: S| {
                let (all, target, stride) = (*self, target, self.filter.row_stride);
                for pixels in chunks(0..all.pixels, PIXELS) {
                    let (target, tile) = (target.skip(pixels.start), all.part(pixels));
                    for vector in tile.vectors {
                        let mut totals = [[simd.splat(0.0)]; PIXELS];
                        for (pair, turns) in tile.filter.turns.chunks_exact(2).enumerate() {
                            let first = vector.weights + 2 * pair * stride;
                            let sums = tile.accumulate::<S, IN_LANES, true>(
                                simd,
                                [vector.input; 2],
                                [first, first + stride],
                            );
                            unrolled!(turn < 2, max 2 => {
                                let sources = simd.load(turns[turn].sources.as_ptr().cast()).to_bits();
                                let mask = simd.load(turns[turn].mask.as_ptr().cast()).to_bits();
                                unrolled!(pixel < PIXELS, max 6 => {
                                    let moved = simd.permute(sums[pixel][turn], sources).to_bits() & mask;
                                    totals[pixel][0] = totals[pixel][0] + moved.as_floats();
                                });
                            });
                        }
                        target.store(simd, totals, [vector], tile.pixels);
                    }
                }
            });
        }
    }

    /// The loop over the taps, for two vectors that start at these inputs and these weights.
    #[inline(always)]
    unsafe fn accumulate<S: Simd, const DEPTH: usize, const SHARED: bool>(
        &self,
        simd: S,
        inputs: [usize; 2],
        weights: [usize; 2],
    ) -> [[F32<S>; 2]; PIXELS] {
        let DirectFilter { tap_stride, row_stride, ref info, .. } = *self.filter;
        let (depth, row_stride) = match DEPTH {
            IN_LANES => (1, tap_stride),
            ANY_DEPTH => (info.inputs, row_stride),
            _ => (DEPTH, row_stride),
        };
        let (first_tap, taps) = (self.window_rows.0 * self.row_taps, self.window_rows.1 * self.row_taps);
        let mut weights =
            array_of!(v < 2, max 2 => self.filter.weights().skip(weights[v] + first_tap * tap_stride));
        let (mut addresses, mut sums) = (self.addresses, [[simd.splat(0.0); 2]; PIXELS]);
        // SAFETY: the indirection buffer has each of these taps, and the filter has their weights.
        unsafe {
            for _ in 0..taps {
                let starts = addresses.cast::<[*const f32; PIXELS]>().read(0);
                for input in 0..depth {
                    let factors = array_of!(v < 2, max 2 => weights[v].load(simd, 0));
                    // Otherwise the compiler would keep an address for each pixel and vector, and run out of registers.
                    let offsets = array_of!(v < 2, max 2 => if DEPTH != IN_LANES && !SHARED { opaque(inputs[v] + input) } else { inputs[v] + input });
                    unrolled!(pixel < PIXELS, max 6 => {
                        let first = operand::<S, DEPTH>(simd, starts[pixel].add(offsets[0]));
                        let values = [first, if SHARED { first } else { operand::<S, DEPTH>(simd, starts[pixel].add(offsets[1])) }];
                        // A vector that is used once can be an operand in memory.
                        unrolled!(v < 2, max 2 => sums[pixel][v] = match DEPTH != IN_LANES || SHARED {
                            true => sums[pixel][v].add_product(values[v], factors[v]),
                            false => values[v].mul_add(factors[v], sums[pixel][v]),
                        });
                    });
                    weights = array_of!(v < 2, max 2 => weights[v].skip(row_stride));
                }
                addresses = addresses.skip(self.address_stride);
            }
        }
        sums
    }
}

/// # Safety
/// One value is readable, or for [`IN_LANES`] a vector.
#[inline(always)]
unsafe fn operand<S: Simd, const DEPTH: usize>(simd: S, from: *const f32) -> F32<S> {
    // SAFETY: that is what each reads.
    unsafe { if DEPTH == IN_LANES { simd.load(from) } else { simd.splat(from.read_unaligned()) } }
}
