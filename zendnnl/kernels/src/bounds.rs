//! The bounds of some values, and the quantisation that covers them.

use std::mem::MaybeUninit;

use zendnnl_base::DataType::{self, Bf16, F16};
use zendnnl_base::data_type::integer_range;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{bf16, f16};
use zendnnl_simd::{Floats, Simd};

use crate::rows::{self, PIECE};
use crate::split::chunks;

/// The least scale of a grid, which is then never zero.
pub const LEAST_SCALE: f32 = 1e-10;

/// The least and the greatest finite value.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub min: f32,
    pub max: f32,
}

/// What integers stand for: `(q - zero_point)·scale`.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub scale: f32,
    pub zero_point: i32,
}

impl Bounds {
    pub const EMPTY: Self = Self { min: f32::INFINITY, max: f32::NEG_INFINITY };

    #[inline(always)]
    pub fn union(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    /// # Safety
    /// `len` values are readable.
    #[inline(always)]
    pub unsafe fn of_values<S: Simd>(simd: S, values: *const f32, len: usize) -> Self {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            if len < S::LANES {
                let finite =
                    (0..len).map(|i| values.add(i).read_unaligned()).filter(|value| value.is_finite());
                return finite
                    .fold(Self::EMPTY, |bounds, value| bounds.union(Self { min: value, max: value }));
            }
            let mut lanes = (simd.splat(Self::EMPTY.min), simd.splat(Self::EMPTY.max));
            // The last vector overlaps the one before it.
            for i in (0..len).step_by(S::LANES) {
                lanes = widen::<S>(lanes, simd.load(values.add(i.min(len - S::LANES))));
            }
            Self { min: -(simd.splat(0.0) - lanes.0).largest(), max: lanes.1.largest() }
        }
    }

    /// # Safety
    /// The CPU has the level, and the matrix is readable.
    #[inline(never)]
    pub unsafe fn of_matrix<S: Simd>(matrix: &RawMatrix) -> Self {
        let matrix = if matrix.col_stride == 1 { *matrix } else { matrix.transposed() };
        let (mut bounds, mut spare) = (Self::EMPTY, MaybeUninit::<[f32; PIECE]>::uninit());
        // SAFETY: the caller vouches for both, and each piece fits the spare room.
        unsafe {
            on_level!(|simd: S| for row in 0..matrix.rows {
                for piece in chunks(0..matrix.cols, PIECE) {
                    let values = rows::view::<S>(
                        &matrix.window(row, piece.start, 1, piece.len()),
                        spare.as_mut_ptr().cast(),
                    );
                    bounds = bounds.union(Self::of_values(simd, values.start, piece.len()));
                }
            });
        }
        bounds
    }

    /// The grid of an integer type that covers this: about zero if the type is signed, and else from
    /// end to end. The scale is one that `scale_type` holds exactly.
    #[inline(always)]
    pub fn grid(self, data_type: DataType, scale_type: DataType) -> Grid {
        let Self { min, max } = if self.min <= self.max { self } else { Self { min: 0.0, max: 0.0 } };
        let (least, greatest) = integer_range(data_type).unwrap_or((0, 1));
        let steps = greatest as f32;
        let scale = match max - min {
            _ if least < 0 => max.max(-min) / steps,
            0.0 => 1.0 / steps,
            f32::INFINITY => max / steps - min / steps,
            width => width / steps,
        };
        // Finer steps than the values' own would only make the zero point overflow.
        let scale = scale.max(max.max(-min) * f32::EPSILON);
        let scale = match scale_type {
            F16 => f16::from_f32(scale.clamp(f16::MIN_POSITIVE.to_f32(), f16::MAX.to_f32())).to_f32(),
            Bf16 => bf16::from_f32(scale.max(LEAST_SCALE)).to_f32(),
            _ => scale.max(LEAST_SCALE),
        };
        Grid { scale, zero_point: if least < 0 { 0 } else { (-min / scale).round_ties_even() as i32 } }
    }
}

/// Takes the finite lanes of `x` into each lane's least and greatest value.
#[inline(always)]
pub fn widen<S: Simd>((min, max): (S::F32, S::F32), x: S::F32) -> (S::F32, S::F32) {
    (finite::<S>(x).min(min), finite::<S>(x).max(max))
}

/// `x`, with NaN for an infinity. As the first operand of `min` or `max`, that is passed over.
#[inline(always)]
#[expect(clippy::eq_op, reason = "x - x is NaN for an infinity")]
pub fn finite<S: Simd>(x: S::F32) -> S::F32 {
    x + (x - x)
}
