//! Symmetric quantisation of a row of A in short groups.
//!
//! One group at a time would spend longer on its horizontal reductions and its scale than on its values. So a vector of
//! groups is handled at once, and transposed so that each group's reduction happens in its own lane.

use zendnnl_base::DataType::{self, F32, S8};
use zendnnl_simd::{Floats, Ints, MAX_LANES, Simd, io, with_target};
use zendnnl_ukernel::params::Rescale;
use zendnnl_util::Span;
use zendnnl_util::min_max::{MinMax, SCALE_OF_ZEROS, nan_to_infinity};
use zendnnl_util::partition::chunks;

/// Whole groups of f32. Each is whole vectors, and has one [`Rescale`].
pub struct SymmetricGroups {
    pub values: Span<f32>,
    pub count: usize,
    pub size: usize,
    /// What their scales are rounded to.
    pub scale_type: DataType,
}

impl SymmetricGroups {
    /// Writes their s8 and their rescales. `rhs_zero` is what the instruction sees for a weight of zero.
    ///
    /// # Safety
    /// The CPU has the features of `S`, the values are readable, and both targets have room.
    #[inline(never)]
    pub unsafe fn quantize<S: Simd>(&self, bytes: Span<u8>, rescales: Span<Rescale>, rhs_zero: i32) {
        let (least, greatest) = (f32::from(i8::MIN), f32::from(i8::MAX));
        // SAFETY: every vector lies within one of the groups. A sum of at most 256 bytes is a float that fits `i32`.
        unsafe {
            with_target!(|simd: S| for groups in chunks(0..self.count, S::LANES) {
                let vectors =
                    |group: usize| (0..self.size / S::LANES).map(move |i| group * self.size + i * S::LANES);
                let (mut square, mut scales, mut sums) =
                    ([simd.splat(0.0); MAX_LANES], [0.0; MAX_LANES], [0.0; MAX_LANES]);

                for (max, group) in square.iter_mut().zip(groups.clone()) {
                    for i in vectors(group) {
                        *max = nan_to_infinity(simd, self.values.load(simd, i).abs()).max(*max);
                    }
                }
                simd.transpose(&mut square);
                let mut max = square[0];
                for lane in 1..S::LANES {
                    max = max.max(square[lane]);
                }
                store_scales(simd, &mut scales, max, self.scale_type);

                for ((sum, &scale), group) in square.iter_mut().zip(&scales).zip(groups.clone()) {
                    let mut total = simd.splat_int(0);
                    for i in vectors(group) {
                        let x = self.values.load(simd, i) / simd.splat(scale);
                        let x = Floats::select(x.is_nan(), simd.splat(0.0), x);
                        let integers = x.max(simd.splat(least)).min(simd.splat(greatest)).to_int();
                        io::store(simd, S8, bytes.at(i, S::LANES), integers.as_floats(), S::LANES);
                        total = total + integers;
                    }
                    *sum = total.as_floats();
                }
                simd.transpose(&mut square);
                let mut total = square[0].to_bits();
                for lane in 1..S::LANES {
                    total = total + square[lane].to_bits();
                }
                simd.store_slice(&mut sums, total.to_float());

                for ((group, scale), sum) in groups.zip(scales).zip(sums) {
                    rescales.write(group, Rescale::new(scale, sum.to_int_unchecked(), rhs_zero));
                }
            });
        }
    }
}

/// Stores the scale that [`MinMax::quant_params`] gives for the greatest magnitude in each lane.
#[inline(always)]
fn store_scales<S: Simd>(simd: S, scales: &mut [f32; MAX_LANES], magnitudes: S::F32, scale_type: DataType) {
    let quotients = magnitudes / simd.splat(i8::MAX.into());
    let usual = Floats::select(magnitudes.equals(simd.splat(0.0)), simd.splat(SCALE_OF_ZEROS), quotients);
    simd.store_slice(scales, usual);

    let is_subnormal = usual.less_than(simd.splat(f32::MIN_POSITIVE));
    if scale_type != F32
        || Floats::select(is_subnormal, simd.splat(f32::INFINITY), usual).largest() == f32::INFINITY
    {
        simd.store_slice(scales, magnitudes);
        magnitudes_to_scales(&mut scales[..S::LANES], scale_type);
    }
}

#[cold]
#[inline(never)]
fn magnitudes_to_scales(values: &mut [f32], scale_type: DataType) {
    for value in values {
        *value = MinMax { min: 0.0, max: *value }.quant_params(S8, scale_type).scale;
    }
}
