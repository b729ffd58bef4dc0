//! Loading and storing one vector of the formats that take whole bytes.
//!
//! Each function moves `count` elements, at most a vector's. Given a constant data type, it inlines to a few instructions.

use zendnnl_base::DataType::{self, *};
use zendnnl_base::data_type::integer_range;

use crate::{Floats, Ints, MAX_LANES, Simd, half};

/// The bits of each element, zero-extended to a lane.
///
/// # Safety
/// `count` elements are readable at `from`.
#[inline(always)]
pub unsafe fn load_bits<S: Simd>(simd: S, data_type: DataType, from: *const u8, count: usize) -> S::I32 {
    // SAFETY: the load reads `count` elements of this type, and no more.
    unsafe {
        match data_type {
            F32 | S32 if count == S::LANES => simd.load(from.cast()).to_bits(),
            F32 | S32 => simd.load_first(from.cast(), count).to_bits(),
            Bf16 | F16 if count == S::LANES => simd.load_u16(from.cast()),
            Bf16 | F16 => simd.load_first_u16(from.cast(), count),
            _ if count == S::LANES => simd.load_u8(from),
            _ => simd.load_first_u8(from, count),
        }
    }
}

/// Elements of s32, s8 or u8, as `i32`.
///
/// # Safety
/// `count` elements are readable at `from`.
#[inline(always)]
pub unsafe fn load_ints<S: Simd>(simd: S, data_type: DataType, from: *const u8, count: usize) -> S::I32 {
    // SAFETY: the load reads `count` elements of this type, and no more.
    let bits = unsafe { load_bits(simd, data_type, from, count) };
    if data_type == S8 { (bits << 24).shr_signed(24) } else { bits }
}

/// Elements of any of the types, as `f32`.
///
/// # Safety
/// `count` elements are readable at `from`.
#[inline(always)]
pub unsafe fn load_floats<S: Simd>(simd: S, data_type: DataType, from: *const u8, count: usize) -> S::F32 {
    // SAFETY: the load reads `count` elements of this type, and no more.
    unsafe {
        match data_type {
            F32 => load_bits(simd, F32, from, count).as_floats(),
            Bf16 => (load_bits(simd, Bf16, from, count) << 16).as_floats(),
            F16 if count == S::LANES => simd.load_f16(from.cast()),
            F16 => widen_f16(simd, simd.load_first_u16(from.cast(), count)),
            F8_E4M3 => half::from_e4m3(simd, load_bits(simd, U8, from, count) << 24),
            _ => load_ints(simd, data_type, from, count).to_float(),
        }
    }
}

/// The floats of lanes that each hold the bits of an f16, with zeros above them.
#[inline(always)]
pub fn widen_f16<S: Simd>(simd: S, bits: S::I32) -> S::F32 {
    let mut halves = [0; MAX_LANES];
    // SAFETY: the array holds a whole vector.
    unsafe {
        simd.store_u16(halves.as_mut_ptr(), bits);
        simd.load_f16(halves.as_ptr())
    }
}

/// Stores floats as a float type, rounded to even, or the bits of integers that fit an integer type.
///
/// # Safety
/// `count` elements are writable at `to`.
#[inline(always)]
pub unsafe fn store<S: Simd>(simd: S, data_type: DataType, to: *mut u8, vector: S::F32, count: usize) {
    let mut padded = [0u8; 2 * MAX_LANES];
    let target = if count == S::LANES { to } else { padded.as_mut_ptr() };
    // SAFETY: only `count` elements reach `to`. A partial vector is first stored whole in `padded`.
    unsafe {
        match data_type {
            F32 | S32 if count == S::LANES => return simd.store(to.cast(), vector),
            F32 | S32 => return simd.store_first(to.cast(), vector, count),
            Bf16 => simd.store_u16(target.cast(), half::to_bf16(simd, vector)),
            F16 => simd.store_f16(target.cast(), vector),
            _ => simd.store_u8(target, vector.to_bits() & simd.splat_int(0xff)),
        }
        if count < S::LANES {
            to.copy_from_nonoverlapping(padded.as_ptr(), data_type.bytes_for(count));
        }
    }
}

/// What [`store`] takes for `x + zero_point`. For an integer type, x is rounded to even first, NaN
/// counts as zero, and the sum saturates.
#[inline(always)]
pub fn encode<S: Simd>(simd: S, data_type: DataType, x: S::F32, zero_point: S::F32) -> S::F32 {
    let Some((least, greatest)) = integer_range(data_type) else { return x + zero_point };
    let x = Floats::select(x.is_nan(), simd.splat(0.0), x);
    let rounded = Floats::select(x.abs().less_than(simd.splat((1 << 23) as f32)), x.to_int().to_float(), x);
    let (sum, greatest_float) =
        ((rounded + zero_point).max(simd.splat(least as f32)), simd.splat(greatest as f32));
    Floats::select(
        sum.less_than(greatest_float),
        sum.to_int().as_floats(),
        simd.splat_int(greatest).as_floats(),
    )
}

/// The number of each lane, from 0.
#[inline(always)]
pub fn lane_numbers<S: Simd>(simd: S) -> S::F32 {
    const NUMBERS: [f32; MAX_LANES] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
    simd.load_slice(&NUMBERS)
}

/// `vector`, with `filler` in the lanes from `count` on.
#[inline(always)]
pub fn pad<S: Simd>(simd: S, vector: S::F32, count: usize, filler: f32) -> S::F32 {
    if count == S::LANES {
        return vector;
    }
    Floats::select(lane_numbers(simd).less_than(simd.splat(count as f32)), vector, simd.splat(filler))
}

/// Tracks which lanes have held NaN or an infinity, at a cost of two instructions for each vector.
#[derive(Clone, Copy)]
pub struct NonFinite<S: Simd> {
    simd: S,
    bits: S::I32,
}

impl<S: Simd> NonFinite<S> {
    /// With nothing noted yet.
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        Self { simd, bits: simd.splat_int(0) }
    }

    /// Notes the lanes of `x` that are not finite, and returns `x`.
    #[inline(always)]
    pub fn note(&mut self, x: S::F32) -> S::F32 {
        // Zero times x is ±0 or NaN, and no further bit turns a NaN into a number.
        self.bits = self.bits | (x * self.simd.splat(0.0)).to_bits();
        x
    }

    /// NaN in those lanes, and zero in the others.
    #[inline(always)]
    pub fn lanes(self) -> S::F32 {
        self.bits.as_floats()
    }

    /// Whether any lane has been noted.
    #[inline(always)]
    pub fn any(self) -> bool {
        self.lanes().sum().is_nan()
    }
}
