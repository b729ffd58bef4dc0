//! Vectors of 128 bits: the portable level on x86-64. Plain arrays would leave it to chance
//! whether the compiler vectorises a kernel.

use std::arch::x86_64::*;

use crate::traits::{EXPONENT_IN_LOW_BITS, NO_FRACTION, times_pow2_in_halves};
use crate::x86::{intrinsics, operators, token};
use crate::{Floats, MAX_LANES, Simd, Target};

token! {
    /// SSE2, which every x86-64 CPU has.
    Sse2: "sse2"
}

/// Four `f32`.
#[derive(Clone, Copy)]
pub struct F32x4(__m128);

operators!(F32x4: Add add _mm_add_ps, Sub sub _mm_sub_ps, Mul mul _mm_mul_ps, Div div _mm_div_ps);

impl Simd for Sse2 {
    const LANES: usize = 4;
    type F32 = F32x4;

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> F32x4 {
        // SAFETY: the caller vouches for the memory.
        F32x4(unsafe { _mm_loadu_ps(from) })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, vector: F32x4) {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm_storeu_ps(to, vector.0) }
    }

    intrinsics! {
        fn splat(self, value: f32) -> F32x4 { F32x4(_mm_set1_ps(value)) }

        fn transpose(self, square: &mut [F32x4; MAX_LANES]) {
            let [a, b, c, d, ..] = square;
            _MM_TRANSPOSE4_PS(&mut a.0, &mut b.0, &mut c.0, &mut d.0);
        }
    }
}

impl Floats for F32x4 {
    type Mask = Self;

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self * factor + addend
    }

    intrinsics! {
        fn min(self, other: Self) -> Self { Self(_mm_min_ps(self.0, other.0)) }

        fn max(self, other: Self) -> Self { Self(_mm_max_ps(self.0, other.0)) }

        fn abs(self) -> Self { Self(_mm_andnot_ps(_mm_set1_ps(-0.0), self.0)) }

        fn copysign(self, sign: Self) -> Self { Self(_mm_or_ps(self.abs().0, _mm_and_ps(_mm_set1_ps(-0.0), sign.0))) }

        fn less_than(self, other: Self) -> Self { Self(_mm_cmplt_ps(self.0, other.0)) }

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
