//! Vectors of 128 bits: the portable instruction set on x86-64. Plain arrays would leave it to chance
//! whether the compiler vectorises a kernel.

use std::arch::x86_64::*;

use crate::macros::{in_place, intrinsics, operators, shifts, token};
use crate::traits::{EXPONENT_IN_LOW_BITS, NO_FRACTION, times_pow2_in_halves};
use crate::{Floats, Ints, MAX_LANES, Simd, Target, Vectors};

token! {
    /// SSE2, which every x86-64 CPU has.
    Sse2 for BASELINE: "sse2"
}

/// Four `f32`.
#[derive(Clone, Copy)]
pub struct F32x4(__m128);

/// Four `i32`.
#[derive(Clone, Copy)]
pub struct I32x4(__m128i);

operators!(I32x4: Add add _mm_add_epi32, Sub sub _mm_sub_epi32);
operators!(I32x4: BitAnd bitand _mm_and_si128, BitOr bitor _mm_or_si128, BitXor bitxor _mm_xor_si128);
shifts!(I32x4 by _mm_cvtsi32_si128: Shl shl _mm_sll_epi32, Shr shr _mm_srl_epi32);
operators!(F32x4: Add add _mm_add_ps, Sub sub _mm_sub_ps, Mul mul _mm_mul_ps, Div div _mm_div_ps);

impl Vectors for Sse2 {
    type F32 = F32x4;
    type I32 = I32x4;

    intrinsics! {
        fn splat(self, value: f32) -> F32x4 { F32x4(_mm_set1_ps(value)) }
    }
}

impl Simd for Sse2 {
    const LANES: usize = 4;
    const FUSES: bool = false;

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> F32x4 {
        // SAFETY: this reads exactly `LANES` values, which are readable, and needs no alignment.
        F32x4(unsafe { _mm_loadu_ps(from) })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, vector: F32x4) {
        // SAFETY: this writes exactly `LANES` values, which are writable, and needs no alignment.
        unsafe { _mm_storeu_ps(to, vector.0) }
    }

    #[inline(always)]
    unsafe fn load_u8(self, from: *const u8) -> I32x4 {
        // SAFETY: this reads exactly `LANES` values, which are readable, and needs no alignment.
        unsafe {
            let zero = _mm_setzero_si128();
            I32x4(_mm_unpacklo_epi16(_mm_unpacklo_epi8(_mm_loadu_si32(from), zero), zero))
        }
    }

    #[inline(always)]
    unsafe fn load_u16(self, from: *const u16) -> I32x4 {
        // SAFETY: this reads exactly `LANES` values, which are readable, and needs no alignment.
        unsafe { I32x4(_mm_unpacklo_epi16(_mm_loadl_epi64(from.cast()), _mm_setzero_si128())) }
    }

    #[inline(always)]
    unsafe fn store_u8(self, to: *mut u8, vector: I32x4) {
        // SAFETY: this writes exactly `LANES` values, which are writable, and needs no alignment.
        unsafe {
            let halves = _mm_packs_epi32(vector.0, vector.0);
            _mm_storeu_si32(to, _mm_packus_epi16(halves, halves));
        }
    }

    #[inline(always)]
    unsafe fn store_u16(self, to: *mut u16, vector: I32x4) {
        // SAFETY: this writes exactly `LANES` values, which are writable, and needs no alignment.
        unsafe {
            // Only the signed pack exists, so the sign is spread first.
            let signed = (vector << 16).shr_signed(16).0;
            _mm_storel_epi64(to.cast(), _mm_packs_epi32(signed, signed));
        }
    }

    intrinsics! {
        fn zip(self, a: I32x4, b: I32x4) -> [I32x4; 2] {
            [I32x4(_mm_unpacklo_epi32(a.0, b.0)), I32x4(_mm_unpackhi_epi32(a.0, b.0))]
        }

        fn transpose(self, square: &mut [F32x4; MAX_LANES]) {
            let [a, b, c, d, ..] = square;
            _MM_TRANSPOSE4_PS(&mut a.0, &mut b.0, &mut c.0, &mut d.0);
        }
    }
}

impl Floats for F32x4 {
    type Mask = Self;
    type Bits = I32x4;

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self * factor + addend
    }

    #[inline(always)]
    fn add_product(self, a: Self, b: Self) -> Self {
        self.add_in_place(a * b)
    }

    intrinsics! {
        fn to_bits(self) -> I32x4 { I32x4(_mm_castps_si128(self.0)) }

        fn to_int(self) -> I32x4 { I32x4(_mm_cvtps_epi32(self.0)) }

        fn is_nan(self) -> Self { Self(_mm_cmpunord_ps(self.0, self.0)) }

        fn largest(self) -> f32 {
            let two = _mm_max_ps(self.0, _mm_movehl_ps(self.0, self.0));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_shuffle_ps::<1>(two, two)))
        }

        fn min(self, other: Self) -> Self { Self(_mm_min_ps(self.0, other.0)) }

        fn max(self, other: Self) -> Self { Self(_mm_max_ps(self.0, other.0)) }

        fn abs(self) -> Self { Self(_mm_andnot_ps(_mm_set1_ps(-0.0), self.0)) }

        fn sqrt(self) -> Self { Self(_mm_sqrt_ps(self.0)) }

        fn copysign(self, sign: Self) -> Self { Self(_mm_or_ps(self.abs().0, _mm_and_ps(_mm_set1_ps(-0.0), sign.0))) }

        fn less_than(self, other: Self) -> Self { Self(_mm_cmplt_ps(self.0, other.0)) }

        fn at_most(self, other: Self) -> Self { Self(_mm_cmple_ps(self.0, other.0)) }

        fn equals(self, other: Self) -> Self { Self(_mm_cmpeq_ps(self.0, other.0)) }

        fn select(mask: Self, if_set: Self, otherwise: Self) -> Self {
            Self(_mm_or_ps(_mm_and_ps(mask.0, if_set.0), _mm_andnot_ps(mask.0, otherwise.0)))
        }

        fn round(self) -> Self { (self + Self(_mm_set1_ps(NO_FRACTION))) - Self(_mm_set1_ps(NO_FRACTION)) }

        fn pow2(self) -> Self {
            let biased = _mm_add_ps(self.0, _mm_set1_ps(EXPONENT_IN_LOW_BITS));
            Self(_mm_castsi128_ps(_mm_slli_epi32::<23>(_mm_castps_si128(biased))))
        }

        fn times_pow2(self, exponent: Self) -> Self { times_pow2_in_halves(Sse2::assume(), self, exponent) }

        fn sum(self) -> f32 {
            let two = _mm_add_ps(self.0, _mm_movehl_ps(self.0, self.0));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_shuffle_ps::<1>(two, two)))
        }
    }
}

impl F32x4 {
    in_place! {
        __m128, xmm_reg, "sse2":

        fn add_in_place(self, other) { "addps {0}, {1}" }
    }
}

impl Ints for I32x4 {
    type Floats = F32x4;

    in_place! {
        __m128i, xmm_reg, "sse2":

        fn pinned(self) { "/* {0} */" }

        fn add_in_place(self, other) { "paddd {0}, {1}" }

        fn add_pairs(self, other) { "paddw {0}, {1}" }
    }

    intrinsics! {
        fn as_floats(self) -> F32x4 { F32x4(_mm_castsi128_ps(self.0)) }

        fn to_float(self) -> F32x4 { F32x4(_mm_cvtepi32_ps(self.0)) }

        fn shr_signed(self, bits: u32) -> Self { Self(_mm_sra_epi32(self.0, _mm_cvtsi32_si128(bits as i32))) }

        fn dot_pairs(self, other: Self) -> Self { Self(_mm_madd_epi16(self.0, other.0)) }

        fn dot_small_bytes(self, signed: Self) -> Self {
            let signed_even = _mm_srai_epi16::<8>(_mm_slli_epi16::<8>(signed.0));
            let even = _mm_mullo_epi16(_mm_and_si128(self.0, _mm_set1_epi16(0xff)), signed_even);
            Self(_mm_add_epi16(even, _mm_mullo_epi16(_mm_srli_epi16::<8>(self.0), _mm_srai_epi16::<8>(signed.0))))
        }

        fn sum(self) -> i32 { std::mem::transmute::<__m128i, [i32; 4]>(self.0).into_iter().fold(0, i32::wrapping_add) }
    }
}

impl std::ops::Mul for I32x4 {
    type Output = Self;

    intrinsics! {
        fn mul(self, other: Self) -> Self {
            let even = _mm_mul_epu32(self.0, other.0);
            let odd = _mm_mul_epu32(_mm_srli_epi64::<32>(self.0), _mm_srli_epi64::<32>(other.0));
            Self(_mm_unpacklo_epi32(_mm_shuffle_epi32::<8>(even), _mm_shuffle_epi32::<8>(odd)))
        }
    }
}
