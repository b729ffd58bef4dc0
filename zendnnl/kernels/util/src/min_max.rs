//! The range of some values, and the quantisation parameters that cover it.

use std::mem::MaybeUninit;

use zendnnl_base::DataType::{self, Bf16, F16};
use zendnnl_base::data_type::integer_range;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{bf16, f16};
use zendnnl_simd::{Floats, Simd, with_target};

use crate::Span;
use crate::convert::{self, PIECE};
use crate::partition::chunks;

/// The scale of a symmetric block that is all zeros. Any would do, and this is ZenDNN's.
pub const SCALE_OF_ZEROS: f32 = 1e-10;

/// The least and the greatest value. NaN counts as +inf, so a bound is infinite if any value is not finite.
#[derive(Clone, Copy)]
pub struct MinMax {
    /// The least.
    pub min: f32,
    /// The greatest.
    pub max: f32,
}

/// What integers stand for: `(q - zero_point)·scale`.
#[derive(Clone, Copy, Debug)]
pub struct QuantParams {
    /// The step from one integer to the next.
    pub scale: f32,
    /// The integer that stands for zero.
    pub zero_point: i32,
}

impl MinMax {
    /// The range of no values.
    pub const EMPTY: Self = Self { min: f32::INFINITY, max: f32::NEG_INFINITY };

    /// The range of the values of both.
    #[inline(always)]
    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    /// The range of the first `len` values.
    ///
    /// # Safety
    /// `len` values are readable.
    #[inline(always)]
    pub unsafe fn of_values<S: Simd>(simd: S, values: Span<f32>, len: usize) -> Self {
        // SAFETY: no load passes `len`.
        unsafe {
            if len < S::LANES {
                let values =
                    (0..len).map(|i| values.read(i)).map(|x| if x.is_nan() { f32::INFINITY } else { x });
                return values.fold(Self::EMPTY, |range, x| range.union(Self { min: x, max: x }));
            }
            let mut lanes = (simd.splat(Self::EMPTY.min), simd.splat(Self::EMPTY.max));
            // The last vector overlaps the one before it.
            for i in (0..len).step_by(S::LANES) {
                lanes = include(simd, lanes, values.load(simd, i.min(len - S::LANES)));
            }
            Self { min: -(simd.splat(0.0) - lanes.0).largest(), max: lanes.1.largest() }
        }
    }

    /// The range of the first matrix of a batch, of any type.
    ///
    /// # Safety
    /// The CPU has the features of `S`, and the matrix is readable.
    #[inline(never)]
    pub unsafe fn of_matrix<S: Simd>(matrix: &RawMatrix) -> Self {
        let matrix = if matrix.col_stride == 1 { *matrix } else { matrix.transposed() };
        let (mut range, mut buffer) = (Self::EMPTY, MaybeUninit::<[f32; PIECE]>::uninit());
        // SAFETY: each piece lies within the matrix, and fits the buffer.
        unsafe {
            with_target!(|simd: S| for row in 0..matrix.rows {
                for piece in chunks(0..matrix.cols, PIECE) {
                    let values = convert::view::<S>(
                        &matrix.window(row, piece.start, 1, piece.len()),
                        Span::of_uninit(&mut buffer),
                    );
                    range = range.union(Self::of_values(simd, values.data, piece.len()));
                }
            });
        }
        range
    }

    /// The parameters with which an integer type covers this range: symmetric if the type is signed, and else
    /// asymmetric. The scale is one that `scale_type` holds exactly, or NaN if none is large enough.
    #[inline(always)]
    pub fn quant_params(self, data_type: DataType, scale_type: DataType) -> QuantParams {
        let Self { min, max } = match self {
            Self { min, max } if min < max => self,
            // A constant has no range of its own, so it is covered from zero.
            Self { min, max } if min == max => Self { min: min.min(0.0), max: max.max(0.0) },
            _ => Self { min: 0.0, max: 0.0 },
        };
        let (least, greatest) = integer_range(data_type).unwrap_or((0, 1));
        let (is_signed, steps, magnitude) = (least < 0, greatest as f32, max.max(-min));
        let span = if is_signed { magnitude } else { max - min };
        // A scale below the precision of the values would gain nothing, and could make the zero point overflow.
        let mut scale = round(scale_type, (span / steps).max(magnitude * f32::EPSILON));
        if !(least_normal(scale_type)..=f32::MAX).contains(&scale) {
            scale = Self { min, max }.extreme_scale(is_signed, steps, scale_type);
        }
        QuantParams { scale, zero_point: if is_signed { 0 } else { (-min / scale).round_ties_even() as i32 } }
    }

    /// The scale, where the usual formula gives no normal number of `scale_type`.
    #[cold]
    fn extreme_scale(self, is_signed: bool, steps: f32, scale_type: DataType) -> f32 {
        let (min, max, least_normal) = (f64::from(self.min), f64::from(self.max), least_normal(scale_type));
        let magnitude = max.max(-min);
        if magnitude == 0.0 {
            return round(scale_type, if is_signed { SCALE_OF_ZEROS.max(least_normal) } else { 1.0 / steps });
        }
        let span = if is_signed { magnitude } else { max - min };
        let mut scale = (span / f64::from(steps)).max(magnitude * f64::from(f32::EPSILON));
        if scale < least_normal.into() {
            // A subnormal has so few bits that rounding it down would saturate much of the range.
            let ulp = f64::from(least_normal) * f64::from(epsilon(scale_type));
            scale = (scale / ulp).ceil() * ulp;
        }
        match round(scale_type, scale as f32) {
            // Integers cannot hold NaN or an infinity, so the scale carries it to whatever uses them.
            f32::INFINITY => f32::NAN,
            // The caller's floating-point mode flushes subnormals.
            0.0 => least_normal,
            scale => scale,
        }
    }
}

/// The nearest value of a floating-point type.
#[inline(always)]
fn round(data_type: DataType, x: f32) -> f32 {
    match data_type {
        F16 => f16::from_f32(x).to_f32(),
        Bf16 => bf16::from_f32(x).to_f32(),
        _ => x,
    }
}

#[inline(always)]
fn least_normal(data_type: DataType) -> f32 {
    if data_type == F16 { f16::MIN_POSITIVE.to_f32_const() } else { f32::MIN_POSITIVE }
}

fn epsilon(data_type: DataType) -> f32 {
    match data_type {
        F16 => f16::EPSILON.to_f32(),
        Bf16 => bf16::EPSILON.to_f32(),
        _ => f32::EPSILON,
    }
}

/// Includes `x` in each lane's least and greatest value.
#[inline(always)]
pub fn include<S: Simd>(simd: S, (min, max): (S::F32, S::F32), x: S::F32) -> (S::F32, S::F32) {
    let x = nan_to_infinity(simd, x);
    (x.min(min), x.max(max))
}

/// `x`, with +inf for NaN, which `max` would pass over.
#[inline(always)]
pub fn nan_to_infinity<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    let infinity = simd.splat(f32::INFINITY);
    // On Arm, the minimum with a constant may become an instruction that keeps a signalling NaN.
    if cfg!(target_arch = "x86_64") { x.min(infinity) } else { Floats::select(x.is_nan(), infinity, x) }
}
