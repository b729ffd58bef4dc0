//! Quantising a row of A in short groups about zero, with a group in each lane wherever that can be.
//!
//! One group at a time would spend longer on finding its scale than on its values.

use zendnnl_base::DataType::{self, F32, S8};
use zendnnl_simd::{Floats, Ints, MAX_LANES, Simd};

use super::source::Fold;
use crate::bounds::{Bounds, SCALE_OF_ZEROS, nan_to_infinity};
use crate::elements;
use crate::split::chunks;

/// Whole groups of floats, each of which is whole vectors and one [`Fold`].
pub struct Groups {
    pub values: *const f32,
    pub count: usize,
    pub size: usize,
    /// What their scales are rounded to.
    pub scale_type: DataType,
}

impl Groups {
    /// Writes their s8 and their folds, for weights whose zero is multiplied as `b_midpoint`.
    ///
    /// # Safety
    /// The CPU has the level, the values are readable, and there is room for both.
    #[inline(never)]
    pub unsafe fn quantize<S: Simd>(&self, codes: *mut u8, folds: *mut Fold, b_midpoint: i32) {
        let (least, greatest) = (f32::from(i8::MIN), f32::from(i8::MAX));
        // SAFETY: the caller vouches for the level and the memory.
        unsafe {
            on_level!(|simd: S| for groups in chunks(0..self.count, S::LANES) {
                let places =
                    |group: usize| (0..self.size / S::LANES).map(move |i| group * self.size + i * S::LANES);
                let (mut square, mut scales, mut sums) =
                    ([simd.splat(0.0); MAX_LANES], [0.0; MAX_LANES], [0.0; MAX_LANES]);

                for (most, group) in square.iter_mut().zip(groups.clone()) {
                    for i in places(group) {
                        *most = nan_to_infinity(simd, simd.load(self.values.add(i)).abs()).max(*most);
                    }
                }
                simd.transpose(&mut square);
                let mut most = square[0];
                for lane in 1..S::LANES {
                    most = most.max(square[lane]);
                }
                store_scales(simd, &mut scales, most, self.scale_type);

                for ((sum, &scale), group) in square.iter_mut().zip(&scales).zip(groups.clone()) {
                    let mut total = simd.splat_int(0);
                    for i in places(group) {
                        let x = elements::load_floats(simd, F32, self.values.add(i).cast(), S::LANES)
                            / simd.splat(scale);
                        let x = Floats::select(x.is_nan(), simd.splat(0.0), x);
                        let integers = x.max(simd.splat(least)).min(simd.splat(greatest)).to_int();
                        elements::store(simd, S8, codes.add(i), integers.as_floats(), S::LANES);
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
                    folds.add(group).write(Fold::new(scale, sum.to_int_unchecked(), b_midpoint));
                }
            });
        }
    }
}

/// Stores the scale that [`Bounds::grid`] gives for the greatest magnitude in each lane.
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
        *value = Bounds { min: 0.0, max: *value }.grid(S8, scale_type).scale;
    }
}
