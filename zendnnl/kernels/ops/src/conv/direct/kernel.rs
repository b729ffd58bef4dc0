//! The micro-kernel of a direct convolution: a few pixels by two vectors of outputs.

use zendnnl_gemm::epilogue::{Accumulators, Fused};
use zendnnl_simd::{F32, Floats, Ints, Simd, array_of, opaque, unrolled, with_target};
use zendnnl_util::{Rows, Span};

use super::filter::{DirectFilter, Method, Vector};

/// The pixels of a tile.
pub const PIXELS: usize = 6;

/// An unrolled loop over the pixels of a tile.
macro_rules! each_pixel {
    ($pixel:ident => $body:expr) => {
        unrolled!(@copies $pixel, PIXELS, 6, $body; 0 1 2 3 4 5)
    };
}

/// Some tiles of consecutive pixels of the output, and some vectors of their channels.
#[derive(Clone, Copy)]
pub struct Tiles<'a> {
    pub filter: &'a DirectFilter,
    /// The input's scale, which applies only if the filter has scales.
    pub input_scale: f32,
    pub count: usize,
    /// The first has an even index in the filter, as vectors are computed in pairs.
    pub vectors: &'a [Vector],
    /// The first tap that counts, and their number.
    pub first_tap: usize,
    pub taps: usize,
    /// The indirection buffer from the first pixel on, and its entries from one tap to the next.
    pub addresses: Span<*const f32>,
    pub address_stride: usize,
    /// Where the sums go, from the first of those vectors on.
    pub target: Rows,
    /// The epilogue, if it runs in registers, and the row of the output that the first pixel has.
    pub fused: Option<(&'a Fused, usize)>,
}

/// # Safety
/// For every unsafe method: the CPU has the features of `S`, each address has the inputs of the vectors, and the
/// target has their outputs for every pixel and is this thread's own.
impl Tiles<'_> {
    #[inline(always)]
    pub unsafe fn run<S: Simd>(&self) {
        // SAFETY: each gets the filter that it is for.
        unsafe {
            match self.filter.method {
                Method::Depthwise => self.in_pairs::<S, false, false>(),
                Method::Rotating => self.rotating::<S>(),
                Method::Broadcast if self.filter.pairs_share_inputs() => self.in_pairs::<S, true, true>(),
                Method::Broadcast => self.in_pairs::<S, true, false>(),
            }
        }
    }

    #[inline(never)]
    unsafe fn in_pairs<S: Simd, const BROADCAST: bool, const SHARED: bool>(&self) {
        // SAFETY: a last vector that has no partner is computed twice.
        unsafe {
            with_target!(|simd: S| {
                let mut tile = *self;
                while tile.count > 0 {
                    for pair in tile.vectors.chunks(2) {
                        let [first, second] = [&pair[0], &pair[pair.len() - 1]];
                        let sums = tile.accumulate::<S, BROADCAST, SHARED>(
                            simd,
                            [first.input, second.input],
                            [first.weights, second.weights],
                        );
                        tile.store(simd, sums, [first, second]);
                    }
                    tile.advance();
                }
            });
        }
    }

    #[inline(never)]
    unsafe fn rotating<S: Simd>(&self) {
        // SAFETY: each tap has a row of weights for each turn, and a turn has a whole vector of lanes.
        unsafe {
            with_target!(|simd: S| {
                let (mut tile, stride) = (*self, self.filter.row_stride);
                while tile.count > 0 {
                    for vector in tile.vectors {
                        let mut totals = [[simd.splat(0.0)]; PIXELS];
                        for (pair, turns) in tile.filter.turns.chunks_exact(2).enumerate() {
                            let first = vector.weights + 2 * pair * stride;
                            let sums = tile.accumulate::<S, false, true>(
                                simd,
                                [vector.input; 2],
                                [first, first + stride],
                            );
                            unrolled!(turn < 2, max 2 => {
                                let sources = simd.load(turns[turn].sources.as_ptr().cast()).to_bits();
                                let mask = simd.load(turns[turn].mask.as_ptr().cast()).to_bits();
                                each_pixel!(pixel => {
                                    let moved = simd.permute(sums[pixel][turn], sources).to_bits() & mask;
                                    totals[pixel][0] = totals[pixel][0] + moved.as_floats();
                                });
                            });
                        }
                        tile.store(simd, totals, [vector]);
                    }
                    tile.advance();
                }
            });
        }
    }

    #[inline(always)]
    fn advance(&mut self) {
        (self.count, self.addresses, self.target) =
            (self.count - 1, self.addresses.skip(PIXELS), self.target.skip(PIXELS, 0));
        if let Some((_, first_pixel)) = &mut self.fused {
            *first_pixel += PIXELS;
        }
    }

    /// The loop over the taps, for two vectors that start at these inputs and these weights.
    #[inline(always)]
    unsafe fn accumulate<S: Simd, const BROADCAST: bool, const SHARED: bool>(
        &self,
        simd: S,
        inputs: [usize; 2],
        weights: [usize; 2],
    ) -> [[F32<S>; 2]; PIXELS] {
        let DirectFilter { tap_stride, row_stride, ref info, .. } = *self.filter;
        let (depth, row_stride) = if BROADCAST { (info.inputs, row_stride) } else { (1, tap_stride) };
        let mut weights =
            array_of!(v < 2, max 2 => self.filter.weights().skip(weights[v] + self.first_tap * tap_stride));
        let (mut addresses, mut sums) =
            (self.addresses.skip(self.first_tap * self.address_stride), [[simd.splat(0.0); 2]; PIXELS]);
        // SAFETY: the indirection buffer has each of these taps, and the filter has their weights.
        unsafe {
            for _ in 0..self.taps {
                let starts = addresses.cast::<[*const f32; PIXELS]>().read(0);
                for input in 0..depth {
                    let factors = array_of!(v < 2, max 2 => weights[v].load(simd, 0));
                    // Otherwise the compiler would keep an address for each pixel and vector, and run out of registers.
                    let offsets = array_of!(v < 2, max 2 => if BROADCAST && !SHARED { opaque(inputs[v] + input) } else { inputs[v] + input });
                    each_pixel!(pixel => {
                        let first = operand::<S, BROADCAST>(simd, starts[pixel].add(offsets[0]));
                        let values = [first, if SHARED { first } else { operand::<S, BROADCAST>(simd, starts[pixel].add(offsets[1])) }];
                        // A vector that is used once can be an operand in memory.
                        unrolled!(v < 2, max 2 => sums[pixel][v] = match BROADCAST || SHARED {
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

    #[inline(always)]
    unsafe fn store<S: Simd, const VECTORS: usize>(
        &self,
        simd: S,
        sums: [[F32<S>; VECTORS]; PIXELS],
        vectors: [&Vector; VECTORS],
    ) {
        let first_output = self.vectors[0].output;
        let cols = array_of!(v < VECTORS, max 2 => vectors[v].output - first_output);
        let mut results = Results::<S, VECTORS> { sums, cols };
        // SAFETY: only the tile's own outputs are touched, and the scales have a vector to spare. With a fused epilogue, every vector is full.
        unsafe {
            if let Some(scales) = &self.filter.scales {
                unrolled!(v < VECTORS, max 2 => {
                    let scale = simd.load(scales.as_ptr().add(vectors[v].output));
                    each_pixel!(pixel => results.sums[pixel][v] = results.sums[pixel][v] * scale * simd.splat(self.input_scale));
                });
            }
            if let Some((fused, first_pixel)) = self.fused {
                fused.in_registers.apply(simd, &mut results, (first_pixel, first_output), S::LANES);
            }
            unrolled!(v < VECTORS, max 2 => match vectors[v].outputs {
                count if count == S::LANES => each_pixel!(pixel => self.target.store(simd, pixel, cols[v], results.sums[pixel][v])),
                count => each_pixel!(pixel => self.target.row(pixel).store_first(simd, cols[v], count, results.sums[pixel][v])),
            });
        }
    }
}

/// # Safety
/// One value is readable, or without `BROADCAST` a vector.
#[inline(always)]
unsafe fn operand<S: Simd, const BROADCAST: bool>(simd: S, from: *const f32) -> F32<S> {
    // SAFETY: that is what each reads.
    unsafe { if BROADCAST { simd.splat(from.read_unaligned()) } else { simd.load(from) } }
}

/// The sums of a tile, and the column of each vector.
struct Results<S: Simd, const VECTORS: usize> {
    sums: [[F32<S>; VECTORS]; PIXELS],
    cols: [usize; VECTORS],
}

impl<S: Simd, const VECTORS: usize> Accumulators<S> for Results<S, VECTORS> {
    #[inline(always)]
    fn update(&mut self, function: impl Fn(S::I32, usize, usize) -> S::I32) {
        each_pixel!(pixel => unrolled!(v < VECTORS, max 2 => {
            self.sums[pixel][v] = function(self.sums[pixel][v].to_bits(), pixel, self.cols[v]).as_floats();
        }));
    }
}
