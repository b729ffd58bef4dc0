//! Dynamic quantisation of a row of A in short groups.
//!
//! One group at a time would spend longer on its horizontal reductions and its scale than on its values. So a vector of
//! groups is handled at once, and transposed so that each group's reduction happens in its own lane.

use zendnnl_base::DataType::{self, F32, S8, U8};
use zendnnl_simd::{Floats, Ints, MAX_LANES, Simd, io, with_target};
use zendnnl_ukernel::rescale::Rescale;
use zendnnl_util::Span;
use zendnnl_util::min_max::{self, MinMax, QuantParams, SCALE_OF_ZEROS, nan_to_infinity};
use zendnnl_util::partition::chunks;

/// Whole groups of f32. Each is whole vectors.
///
/// # Safety
/// For every unsafe method: the CPU has the features of `S`, the values are readable, and both targets have room.
pub struct Groups {
    pub values: Span<f32>,
    pub count: usize,
    pub size: usize,
    /// What their scales are rounded to.
    pub scale_type: DataType,
    /// Where their s8 go.
    pub bytes: Span<u8>,
    /// Where their rescales go, without sums.
    pub rescales: Span<Rescale>,
    pub rescales_per_group: usize,
}

impl Groups {
    /// Quantises them to s8.
    #[inline(never)]
    pub unsafe fn quantize_symmetric<S: Simd>(&self) {
        // SAFETY: every vector lies within one of the groups.
        unsafe {
            with_target!(|simd: S| for groups in chunks(0..self.count, S::LANES) {
                let (mut square, mut scales) = ([simd.splat(0.0); MAX_LANES], [0.0; MAX_LANES]);
                for (max, group) in square.iter_mut().zip(groups.clone()) {
                    for i in self.vectors::<S>(group) {
                        *max = nan_to_infinity(simd, self.values.load(simd, i).abs()).max(*max);
                    }
                }
                let are_usual =
                    store_scales(simd, &mut scales, greatest_of_each(simd, square), self.scale_type);

                for (scale, group) in scales.into_iter().zip(groups) {
                    for i in self.vectors::<S>(group) {
                        let mut x = self.values.load(simd, i) / simd.splat(scale);
                        if !are_usual {
                            x = Floats::select(x.is_nan(), simd.splat(0.0), x);
                            x = x.max(simd.splat(i8::MIN.into())).min(simd.splat(i8::MAX.into()));
                        }
                        io::store(simd, S8, self.bytes.at(i, S::LANES), x.to_int().as_floats(), S::LANES);
                    }
                    self.set_rescales(group, Rescale::new(scale, 0.0));
                }
            });
        }
    }

    /// Quantises them to u8, which is stored less 128.
    #[inline(never)]
    pub unsafe fn quantize_asymmetric<S: Simd>(&self) {
        // SAFETY: every vector lies within one of the groups.
        unsafe {
            with_target!(|simd: S| for groups in chunks(0..self.count, S::LANES) {
                let (mut negated_mins, mut maxes) =
                    ([simd.splat(0.0); MAX_LANES], [simd.splat(0.0); MAX_LANES]);
                for (lane, group) in groups.clone().enumerate() {
                    let mut range = (simd.splat(MinMax::EMPTY.min), simd.splat(MinMax::EMPTY.max));
                    for i in self.vectors::<S>(group) {
                        range = min_max::include(simd, range, self.values.load(simd, i));
                    }
                    (negated_mins[lane], maxes[lane]) = (simd.splat(0.0) - range.0, range.1);
                }
                let (mut lows, mut highs) = ([0.0; MAX_LANES], [0.0; MAX_LANES]);
                simd.store_slice(&mut lows, greatest_of_each(simd, negated_mins));
                simd.store_slice(&mut highs, greatest_of_each(simd, maxes));

                for (lane, group) in groups.enumerate() {
                    let QuantParams { scale, zero_point } =
                        MinMax { min: -lows[lane], max: highs[lane] }.quant_params(U8, self.scale_type);
                    for i in self.vectors::<S>(group) {
                        let x = io::encode(
                            simd,
                            U8,
                            self.values.load(simd, i) / simd.splat(scale),
                            simd.splat(zero_point as f32),
                        );
                        let integers = x.to_bits() ^ simd.splat_int(0x80);
                        io::store(simd, S8, self.bytes.at(i, S::LANES), integers.as_floats(), S::LANES);
                    }
                    self.set_rescales(group, Rescale::new(scale, (i64::from(zero_point) - 128) as f32));
                }
            });
        }
    }

    /// Where the vectors of a group start.
    #[inline(always)]
    fn vectors<S: Simd>(&self, group: usize) -> impl Iterator<Item = usize> + use<S> {
        let start = group * self.size;
        (0..self.size / S::LANES).map(move |i| start + i * S::LANES)
    }

    #[inline(always)]
    unsafe fn set_rescales(&self, group: usize, rescale: Rescale) {
        for index in 0..self.rescales_per_group {
            // SAFETY: each group has so many.
            unsafe { self.rescales.write(group * self.rescales_per_group + index, rescale) };
        }
    }
}

/// In each lane, the greatest value of the vector of that number.
#[inline(always)]
fn greatest_of_each<S: Simd>(simd: S, mut square: [S::F32; MAX_LANES]) -> S::F32 {
    simd.transpose(&mut square);
    let mut max = square[0];
    for lane in 1..S::LANES {
        max = max.max(square[lane]);
    }
    max
}

/// Stores the scale that [`MinMax::quant_params`] gives for the greatest magnitude in each lane.
///
/// Returns whether they are all normal and not rounded again, so that no quotient is NaN or rounds to beyond 127.
#[inline(always)]
fn store_scales<S: Simd>(
    simd: S,
    scales: &mut [f32; MAX_LANES],
    magnitudes: S::F32,
    scale_type: DataType,
) -> bool {
    let quotients = magnitudes / simd.splat(i8::MAX.into());
    let usual = Floats::select(magnitudes.equals(simd.splat(0.0)), simd.splat(SCALE_OF_ZEROS), quotients);
    simd.store_slice(scales, usual);

    let is_subnormal = usual.less_than(simd.splat(f32::MIN_POSITIVE));
    let are_usual = scale_type == F32
        && Floats::select(is_subnormal, simd.splat(f32::INFINITY), usual).largest() < f32::INFINITY;
    if !are_usual {
        simd.store_slice(scales, magnitudes);
        magnitudes_to_scales(&mut scales[..S::LANES], scale_type);
    }
    are_usual
}

#[cold]
#[inline(never)]
fn magnitudes_to_scales(values: &mut [f32], scale_type: DataType) {
    for value in values {
        *value = MinMax { min: 0.0, max: *value }.quant_params(S8, scale_type).scale;
    }
}
