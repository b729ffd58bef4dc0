//! Vectors of 128 bits on 64-bit Arm.

use std::arch::aarch64::*;
use std::mem::transmute;

use crate::macros::{in_place, intrinsics, operators, shifts, token};
use crate::traits::{EXPONENT_IN_LOW_BITS, times_pow2_in_halves};
use crate::{Floats, Ints, MAX_LANES, Simd, Target, Vectors};

token! {
    /// NEON, which every 64-bit Arm CPU has.
    Neon for BASELINE: "neon"
}

/// Four `f32`.
#[derive(Clone, Copy)]
pub struct F32x4(pub(crate) float32x4_t);

/// Four `i32`.
#[derive(Clone, Copy)]
pub struct I32x4(pub(crate) int32x4_t);

operators!(I32x4: Add add vaddq_s32, Sub sub vsubq_s32, Mul mul vmulq_s32);
operators!(I32x4: BitAnd bitand vandq_s32, BitOr bitor vorrq_s32, BitXor bitxor veorq_s32);
shifts!(I32x4 by vdupq_n_s32: Shl shl vshlq_s32, Shr shr shift_zeros_in);
operators!(F32x4: Add add vaddq_f32, Sub sub vsubq_f32, Mul mul vmulq_f32, Div div vdivq_f32);

intrinsics! {
    fn shift_zeros_in(vector: int32x4_t, bits: int32x4_t) -> int32x4_t {
        vreinterpretq_s32_u32(vshlq_u32(vreinterpretq_u32_s32(vector), vnegq_s32(bits)))
    }
}

impl Vectors for Neon {
    type F32 = F32x4;
    type I32 = I32x4;

    intrinsics! {
        fn splat(self, value: f32) -> F32x4 { F32x4(vdupq_n_f32(value)) }
    }
}

impl Simd for Neon {
    const LANES: usize = 4;
    const REGISTERS: usize = 32;

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> F32x4 {
        // SAFETY: this reads exactly `LANES` values, which are readable, and needs no alignment.
        F32x4(unsafe { from.cast::<float32x4_t>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, vector: F32x4) {
        // SAFETY: this writes exactly `LANES` values, which are writable, and needs no alignment.
        unsafe { to.cast::<float32x4_t>().write_unaligned(vector.0) }
    }

    #[inline(always)]
    unsafe fn load_u8(self, from: *const u8) -> I32x4 {
        // SAFETY: this reads exactly `LANES` values, which are readable, and needs no alignment.
        unsafe {
            let bytes = vreinterpret_u8_u32(vdup_n_u32(from.cast::<u32>().read_unaligned()));
            I32x4(vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8(bytes)))))
        }
    }

    #[inline(always)]
    unsafe fn load_u16(self, from: *const u16) -> I32x4 {
        // SAFETY: this reads exactly `LANES` values, which are readable, and needs no alignment.
        unsafe { I32x4(vreinterpretq_s32_u32(vmovl_u16(from.cast::<uint16x4_t>().read_unaligned()))) }
    }

    #[inline(always)]
    unsafe fn store_u8(self, to: *mut u8, vector: I32x4) {
        // SAFETY: this writes exactly `LANES` values, which are writable, and needs no alignment.
        unsafe {
            let halves = vmovn_s32(vector.0);
            let bytes = vreinterpret_u32_s8(vmovn_s16(vcombine_s16(halves, halves)));
            to.cast::<u32>().write_unaligned(vget_lane_u32::<0>(bytes));
        }
    }

    #[inline(always)]
    unsafe fn store_u16(self, to: *mut u16, vector: I32x4) {
        // SAFETY: this writes exactly `LANES` values, which are writable, and needs no alignment.
        unsafe { to.cast::<int16x4_t>().write_unaligned(vmovn_s32(vector.0)) }
    }

    #[inline(always)]
    unsafe fn load_f16(self, from: *const u16) -> F32x4 {
        // SAFETY: this reads exactly `LANES` values, which are readable, and needs no alignment.
        unsafe { F32x4(vcvt_f32_f16(from.cast::<float16x4_t>().read_unaligned())) }
    }

    #[inline(always)]
    unsafe fn store_f16(self, to: *mut u16, vector: F32x4) {
        // SAFETY: this writes exactly `LANES` values, which are writable, and needs no alignment.
        unsafe { to.cast::<float16x4_t>().write_unaligned(vcvt_f16_f32(vector.0)) }
    }

    intrinsics! {
        fn look_up_bytes(self, table: &[u8; 16], indices: I32x4) -> I32x4 {
            I32x4(vreinterpretq_s32_u8(vqtbl1q_u8(vld1q_u8(table.as_ptr()), vreinterpretq_u8_s32(indices.0))))
        }

        fn zip(self, a: I32x4, b: I32x4) -> [I32x4; 2] { [I32x4(vzip1q_s32(a.0, b.0)), I32x4(vzip2q_s32(a.0, b.0))] }

        fn transpose(self, square: &mut [F32x4; MAX_LANES]) {
            let [a, b, c, d, ..] = square;
            let (ac, bd) = (vzipq_f32(a.0, c.0), vzipq_f32(b.0, d.0));
            float32x4x2_t(a.0, b.0) = vzipq_f32(ac.0, bd.0);
            float32x4x2_t(c.0, d.0) = vzipq_f32(ac.1, bd.1);
        }
    }
}

impl Floats for F32x4 {
    type Mask = uint32x4_t;
    type Bits = I32x4;

    intrinsics! {
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(vfmaq_f32(addend.0, self.0, factor.0)) }

        fn to_bits(self) -> I32x4 { I32x4(vreinterpretq_s32_f32(self.0)) }

        fn to_int(self) -> I32x4 {
            // The instruction saturates, and takes NaN as zero.
            let fits = vcltq_f32(self.0, vdupq_n_f32(-(i32::MIN as f32)));
            I32x4(vbslq_s32(fits, vcvtnq_s32_f32(self.0), vdupq_n_s32(i32::MIN)))
        }

        fn is_nan(self) -> uint32x4_t { vmvnq_u32(self.equals(self)) }

        fn largest(self) -> f32 { vmaxvq_f32(self.0) }

        fn abs(self) -> Self { Self(vabsq_f32(self.0)) }

        fn sqrt(self) -> Self { Self(vsqrtq_f32(self.0)) }

        fn copysign(self, sign: Self) -> Self { Self::select(vdupq_n_u32(1 << 31), sign, self) }

        fn less_than(self, other: Self) -> uint32x4_t { vcltq_f32(self.0, other.0) }

        fn at_most(self, other: Self) -> uint32x4_t { vcleq_f32(self.0, other.0) }

        fn equals(self, other: Self) -> uint32x4_t { vceqq_f32(self.0, other.0) }

        fn select(mask: uint32x4_t, if_set: Self, otherwise: Self) -> Self {
            Self(vbslq_f32(mask, if_set.0, otherwise.0))
        }

        fn round(self) -> Self { Self(vrndnq_f32(self.0)) }

        fn pow2(self) -> Self { ((self + Self(vdupq_n_f32(EXPONENT_IN_LOW_BITS))).to_bits() << 23).as_floats() }

        fn times_pow2(self, exponent: Self) -> Self { times_pow2_in_halves(Neon::assume(), self, exponent) }

        fn sum(self) -> f32 { vaddvq_f32(self.0) }
    }

    // NEON's own minimum and maximum treat the two operands alike when one is NaN.
    #[inline(always)]
    fn min(self, other: Self) -> Self {
        Self::select(self.less_than(other), self, other)
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self::select(other.less_than(self), self, other)
    }
}

impl Ints for I32x4 {
    type Floats = F32x4;

    in_place! {
        int32x4_t, vreg, "neon":

        fn pinned(self) { "/* {0:v} */" }

        fn add_pairs(self, other) { "add {0:v}.8h, {0:v}.8h, {1:v}.8h" }
    }

    intrinsics! {
        fn as_floats(self) -> F32x4 { F32x4(vreinterpretq_f32_s32(self.0)) }

        fn to_float(self) -> F32x4 { F32x4(vcvtq_f32_s32(self.0)) }

        fn shr_signed(self, bits: u32) -> Self { Self(vshlq_s32(self.0, vdupq_n_s32(-(bits as i32)))) }

        fn dot_pairs(self, other: Self) -> Self { Self(vdupq_n_s32(0)).add_dot_pairs(self, other) }

        fn add_dot_pairs(self, a: Self, b: Self) -> Self {
            let (a, b) = (a.lows_then_highs(), b.lows_then_highs());
            Self(vmlal_high_s16(vmlal_s16(self.0, vget_low_s16(a), vget_low_s16(b)), a, b))
        }

        fn dot_small_bytes(self, signed: Self) -> Self {
            let (unsigned, signed) = (vreinterpretq_u16_s32(self.0), signed.pairs());
            let even = vreinterpretq_s16_u16(vandq_u16(unsigned, vdupq_n_u16(0xff)));
            let odd = vreinterpretq_s16_u16(vshrq_n_u16::<8>(unsigned));
            let of_even = vmulq_s16(even, vshrq_n_s16::<8>(vshlq_n_s16::<8>(signed)));
            Self(vreinterpretq_s32_s16(vmlaq_s16(of_even, odd, vshrq_n_s16::<8>(signed))))
        }

        fn sum(self) -> i32 { vaddvq_s32(self.0) }
    }
}

impl I32x4 {
    intrinsics! {
        fn pairs(self) -> int16x8_t { vreinterpretq_s16_s32(self.0) }

        // One shuffle for each operand of a tile, after which a product is two widening multiply-adds.
        fn lows_then_highs(self) -> int16x8_t {
            let order = transmute::<[u8; 16], uint8x16_t>([0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15]);
            vreinterpretq_s16_s8(vqtbl1q_s8(vreinterpretq_s8_s32(self.0), order))
        }
    }
}
