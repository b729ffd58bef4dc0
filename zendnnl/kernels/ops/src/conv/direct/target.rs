//! Where the sums of a direct convolution go, and the part of the epilogue that runs on them in registers.

use zendnnl_base::DataType;
use zendnnl_gemm::epilogue::{Accumulators, FusedEpilogue};
use zendnnl_simd::{F32, Floats, Ints, Simd, array_of, io, unrolled, with_target};
use zendnnl_util::Rows;

use super::filter::Vector;

/// A row of sums for each of some consecutive pixels.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub rows: Rows,
    /// The row and the column of the output that they start at.
    pub corner: (usize, usize),
    pub steps: Steps<'a>,
}

/// What is done to the sums in registers.
#[derive(Clone, Copy)]
pub struct Steps<'a> {
    /// For integers: the scale of each output with a vector to spare, and the input's.
    pub scales: Option<(&'a [f32], f32)>,
    /// A bias, apart from the other addends so that a tile loads it once.
    pub bias: Option<*const f32>,
    pub rest: Option<&'a FusedEpilogue>,
}

/// # Safety
/// For every unsafe method: the rows have the outputs of the vectors for those pixels, and are this thread's own.
impl Target<'_> {
    /// The same, from a pixel on.
    #[inline(always)]
    pub fn skip(self, pixels: usize) -> Self {
        Self { rows: self.rows.skip(pixels, 0), corner: (self.corner.0 + pixels, self.corner.1), ..self }
    }

    /// Stores the first `pixels` of a tile.
    #[inline(always)]
    pub unsafe fn store<S: Simd, const PIXELS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        sums: [[F32<S>; VECTORS]; PIXELS],
        vectors: [&Vector; VECTORS],
        pixels: usize,
    ) {
        // SAFETY: a tile is stored at once only if all of it is output.
        unsafe {
            if pixels == PIXELS && vectors.iter().all(|vector| vector.outputs == S::LANES) {
                self.finish(simd, sums, vectors, S::LANES);
            } else {
                unrolled!(v < VECTORS, max 2 => {
                    let column = array_of!(pixel < PIXELS, max 8 => sums[pixel][v]);
                    self.store_edge::<S>(&column[..pixels], vectors[v]);
                });
            }
        }
    }

    /// One vector of a tile that lacks some pixels or some lanes.
    #[inline(never)]
    unsafe fn store_edge<S: Simd>(self, sums: &[F32<S>], vector: &Vector) {
        // SAFETY: only the vector's own outputs are touched.
        unsafe {
            with_target!(|simd: S| {
                let lanes = io::lane_numbers(simd).to_int() + simd.splat_int(vector.first_lane as i32);
                let lanes = lanes & simd.splat_int(S::LANES as i32 - 1);
                for (pixel, &sum) in sums.iter().enumerate() {
                    let sum = if vector.first_lane > 0 { simd.permute(sum, lanes) } else { sum };
                    self.skip(pixel).finish(simd, [[sum]], [vector], vector.outputs);
                }
            });
        }
    }

    /// For vectors of `count` outputs each.
    #[inline(always)]
    unsafe fn finish<S: Simd, const PIXELS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        sums: [[F32<S>; VECTORS]; PIXELS],
        vectors: [&Vector; VECTORS],
        count: usize,
    ) {
        let cols = array_of!(v < VECTORS, max 2 => vectors[v].output - self.corner.1);
        let mut tile = Sums::<S, PIXELS, VECTORS> { sums, cols };
        // SAFETY: each access is of `count` outputs, except that of the scales, which have a vector to spare.
        unsafe {
            if let Some((scales, input_scale)) = self.steps.scales {
                let scales = scales.as_ptr().add(self.corner.1);
                tile.update(
                    #[inline(always)]
                    |x, _, col| {
                        (x.as_floats() * simd.load(scales.add(col)) * simd.splat(input_scale)).to_bits()
                    },
                );
            }
            if let Some(bias) = self.steps.bias {
                let bias = bias.add(self.corner.1);
                tile.update(
                    #[inline(always)]
                    |x, _, col| {
                        (x.as_floats() + io::load_floats(simd, DataType::F32, bias.add(col).cast(), count))
                            .to_bits()
                    },
                );
            }
            if let Some(rest) = self.steps.rest {
                rest.apply(simd, &mut tile, self.corner, |_| count);
            }
            unrolled!(pixel < PIXELS, max 8 => unrolled!(v < VECTORS, max 2 => {
                self.rows.row(pixel).store_first(simd, cols[v], count, tile.sums[pixel][v]);
            }));
        }
    }
}

/// The sums of a tile, and the column of each vector.
struct Sums<S: Simd, const PIXELS: usize, const VECTORS: usize> {
    sums: [[F32<S>; VECTORS]; PIXELS],
    cols: [usize; VECTORS],
}

impl<S: Simd, const PIXELS: usize, const VECTORS: usize> Accumulators<S> for Sums<S, PIXELS, VECTORS> {
    #[inline(always)]
    fn update(&mut self, function: impl Fn(S::I32, usize, usize) -> S::I32) {
        unrolled!(pixel < PIXELS, max 8 => unrolled!(v < VECTORS, max 2 => {
            self.sums[pixel][v] = function(self.sums[pixel][v].to_bits(), pixel, self.cols[v]).as_floats();
        }));
    }
}
