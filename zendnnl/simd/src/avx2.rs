//! Vectors of 256 bits.

use std::arch::x86_64::*;

use crate::macros::{in_place, intrinsics, operators, shifts, token};
use crate::traits::{EXPONENT_IN_LOW_BITS, times_pow2_in_halves};
use crate::{Floats, Ints, MAX_LANES, QuadDot, Simd, Target, Vectors, opaque_pointer};

token! {
    /// AVX2 with FMA and F16C: Haswell, Zen and later.
    Avx2 for AVX2: "avx2", "fma", "f16c"
}

/// Eight `f32`.
#[derive(Clone, Copy)]
pub struct F32x8(__m256);

/// Eight `i32`.
#[derive(Clone, Copy)]
pub struct I32x8(__m256i);

operators!(I32x8: Add add _mm256_add_epi32, Sub sub _mm256_sub_epi32, Mul mul _mm256_mullo_epi32);
operators!(I32x8: BitAnd bitand _mm256_and_si256, BitOr bitor _mm256_or_si256, BitXor bitxor _mm256_xor_si256);
shifts!(I32x8 by _mm_cvtsi32_si128: Shl shl _mm256_sll_epi32, Shr shr _mm256_srl_epi32);
operators!(F32x8: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps);

impl Avx2 {
    intrinsics! {
        fn lane_numbers(self) -> __m256i {
            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)
        }

        fn first_lanes(self, count: usize) -> __m256i {
            _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), self.lane_numbers())
        }
    }
}

impl Vectors for Avx2 {
    type F32 = F32x8;
    type I32 = I32x8;

    intrinsics! {
        fn splat(self, value: f32) -> F32x8 { F32x8(_mm256_set1_ps(value)) }
    }
}

impl Simd for Avx2 {
    const LANES: usize = 8;

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> F32x8 {
        // SAFETY: this reads exactly `LANES` values, which are readable, and needs no alignment.
        F32x8(unsafe { _mm256_loadu_ps(from) })
    }

    #[inline(always)]
    unsafe fn load_first(self, from: *const f32, count: usize) -> F32x8 {
        // AMD leaves it open whether a lane that is masked off faults, and under QEMU it does. So the
        // vector stays on pages that hold some of the values: near the end of one, it ends where they do.
        const PAGE: usize = 4096;
        // SAFETY: the mask covers only the first `count` lanes, which are readable.
        F32x8(unsafe {
            if count == 0 {
                _mm256_setzero_ps()
            } else if from.addr() % PAGE <= PAGE - size_of::<__m256>() {
                _mm256_maskload_ps(from, self.first_lanes(count))
            } else {
                let spare = Self::LANES.saturating_sub(count);
                let last_lanes = _mm256_xor_si256(self.first_lanes(spare), _mm256_set1_epi32(-1));
                let rotation = _mm256_add_epi32(self.lane_numbers(), _mm256_set1_epi32(spare as i32));
                _mm256_permutevar8x32_ps(_mm256_maskload_ps(from.wrapping_sub(spare), last_lanes), rotation)
            }
        })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, vector: F32x8) {
        // SAFETY: this writes exactly `LANES` values, which are writable, and needs no alignment.
        unsafe { _mm256_storeu_ps(to, vector.0) }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, vector: F32x8, count: usize) {
        // A masked store takes dozens of cycles on AMD's CPUs, so this stores a half, a quarter and a lane.
        // SAFETY: the pieces add up to `count` lanes, which are writable, and none needs alignment.
        unsafe {
            if count >= Self::LANES {
                return self.store(to, vector);
            }
            let (mut to, mut rest) = (to, _mm256_castps256_ps128(vector.0));
            if count & 4 != 0 {
                _mm_storeu_ps(to, rest);
                (to, rest) = (to.add(4), _mm256_extractf128_ps::<1>(vector.0));
            }
            if count & 2 != 0 {
                to.cast::<f64>().write_unaligned(_mm_cvtsd_f64(_mm_castps_pd(rest)));
                (to, rest) = (to.add(2), _mm_movehl_ps(rest, rest));
            }
            if count & 1 != 0 {
                to.write_unaligned(_mm_cvtss_f32(rest));
            }
        }
    }

    #[inline(always)]
    unsafe fn load_u8(self, from: *const u8) -> I32x8 {
        // SAFETY: this reads exactly `LANES` values, which are readable, and needs no alignment.
        unsafe { I32x8(_mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn load_u16(self, from: *const u16) -> I32x8 {
        // SAFETY: this reads exactly `LANES` values, which are readable, and needs no alignment.
        unsafe { I32x8(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn store_u8(self, to: *mut u8, vector: I32x8) {
        // SAFETY: this writes exactly `LANES` values, which are writable, and needs no alignment.
        unsafe { _mm_storel_epi64(to.cast(), _mm_packus_epi16(vector.narrow(), _mm_setzero_si128())) }
    }

    #[inline(always)]
    unsafe fn store_u16(self, to: *mut u16, vector: I32x8) {
        // SAFETY: this writes exactly `LANES` values, which are writable, and needs no alignment.
        unsafe { _mm_storeu_si128(to.cast(), vector.narrow()) }
    }

    #[inline(always)]
    unsafe fn store_unzipped_u16(self, to: *mut u16, vector: I32x8) {
        // SAFETY: twice the lanes of 16 bits are one vector.
        unsafe {
            let order = _mm256_broadcastsi128_si256(_mm_setr_epi8(
                0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15,
            ));
            _mm256_storeu_si256(
                to.cast(),
                _mm256_permute4x64_epi64::<0xd8>(_mm256_shuffle_epi8(vector.0, order)),
            )
        }
    }

    #[inline(always)]
    unsafe fn load_f16(self, from: *const u16) -> F32x8 {
        // SAFETY: this reads exactly `LANES` values, which are readable, and needs no alignment.
        unsafe { F32x8(_mm256_cvtph_ps(_mm_loadu_si128(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn store_f16(self, to: *mut u16, vector: F32x8) {
        // SAFETY: this writes exactly `LANES` values, which are writable, and needs no alignment.
        unsafe { _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector.0)) }
    }

    #[inline(always)]
    unsafe fn load_quads(self, from: *const u8, stride: usize) -> [I32x8; 4] {
        // SAFETY: each load reads the 16 bytes of one lane, and needs no alignment.
        unsafe {
            // Loads put each quad in its half of a vector, which leaves only shuffles within the halves.
            let mut rows = [_mm256_setzero_si256(); 4];
            // Two pointers and their offsets, as an address for each lane would use up the registers.
            let (low, high) = (opaque_pointer(from), opaque_pointer(opaque_pointer(from).add(4 * stride)));
            for (i, row) in rows.iter_mut().enumerate() {
                *row = _mm256_loadu2_m128i(high.add(i * stride).cast(), low.add(i * stride).cast());
            }
            let [a, b, c, d] = rows;
            let (ab_low, ab_high) = (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
            let (cd_low, cd_high) = (_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
            [
                I32x8(_mm256_unpacklo_epi64(ab_low, cd_low)),
                I32x8(_mm256_unpackhi_epi64(ab_low, cd_low)),
                I32x8(_mm256_unpacklo_epi64(ab_high, cd_high)),
                I32x8(_mm256_unpackhi_epi64(ab_high, cd_high)),
            ]
        }
    }

    intrinsics! {
        fn look_up_bytes(self, table: &[u8; 16], indices: I32x8) -> I32x8 {
            I32x8(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast())), indices.0))
        }

        fn permute(self, vector: F32x8, indices: I32x8) -> F32x8 { F32x8(_mm256_permutevar8x32_ps(vector.0, indices.0)) }

        fn zip(self, a: I32x8, b: I32x8) -> [I32x8; 2] {
            let (low, high) = (_mm256_unpacklo_epi32(a.0, b.0), _mm256_unpackhi_epi32(a.0, b.0));
            [I32x8(_mm256_permute2x128_si256::<0x20>(low, high)), I32x8(_mm256_permute2x128_si256::<0x31>(low, high))]
        }

        fn transpose(self, square: &mut [F32x8; MAX_LANES]) {
            // Each 4x4 corner is transposed within its 128 bits; then the corners change places.
            let mut corners = [_mm256_setzero_ps(); 8];
            for i in [0, 4] {
                let (a, b, c, d) = (square[i].0, square[i + 1].0, square[i + 2].0, square[i + 3].0);
                let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                corners[i] = _mm256_shuffle_ps::<0x44>(ab_low, cd_low);
                corners[i + 1] = _mm256_shuffle_ps::<0xee>(ab_low, cd_low);
                corners[i + 2] = _mm256_shuffle_ps::<0x44>(ab_high, cd_high);
                corners[i + 3] = _mm256_shuffle_ps::<0xee>(ab_high, cd_high);
            }
            for i in 0..4 {
                square[i].0 = _mm256_permute2f128_ps::<0x20>(corners[i], corners[i + 4]);
                square[i + 4].0 = _mm256_permute2f128_ps::<0x31>(corners[i], corners[i + 4]);
            }
        }
    }
}

impl Floats for F32x8 {
    type Mask = Self;
    type Bits = I32x8;

    in_place! {
        __m256, ymm_reg, "fma":

        fn add_product(self, a, b) { "vfmadd231ps {0}, {1}, {2}" }
    }

    intrinsics! {
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm256_fmadd_ps(self.0, factor.0, addend.0)) }

        fn to_bits(self) -> I32x8 { I32x8(_mm256_castps_si256(self.0)) }

        fn to_int(self) -> I32x8 { I32x8(_mm256_cvtps_epi32(self.0)) }

        fn is_nan(self) -> Self { Self(_mm256_cmp_ps::<_CMP_UNORD_Q>(self.0, self.0)) }

        fn largest(self) -> f32 {
            let four = _mm_max_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        }

        fn min(self, other: Self) -> Self { Self(_mm256_min_ps(self.0, other.0)) }

        fn max(self, other: Self) -> Self { Self(_mm256_max_ps(self.0, other.0)) }

        fn abs(self) -> Self { Self(_mm256_andnot_ps(_mm256_set1_ps(-0.0), self.0)) }

        fn sqrt(self) -> Self { Self(_mm256_sqrt_ps(self.0)) }

        fn copysign(self, sign: Self) -> Self {
            Self(_mm256_or_ps(self.abs().0, _mm256_and_ps(_mm256_set1_ps(-0.0), sign.0)))
        }

        fn less_than(self, other: Self) -> Self { Self(_mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0)) }

        fn at_most(self, other: Self) -> Self { Self(_mm256_cmp_ps::<_CMP_LE_OQ>(self.0, other.0)) }

        fn equals(self, other: Self) -> Self { Self(_mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0)) }

        fn select(mask: Self, if_set: Self, otherwise: Self) -> Self {
            Self(_mm256_blendv_ps(otherwise.0, if_set.0, mask.0))
        }

        fn round(self) -> Self {
            Self(_mm256_round_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0))
        }

        fn pow2(self) -> Self {
            let biased = _mm256_add_ps(self.0, _mm256_set1_ps(EXPONENT_IN_LOW_BITS));
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(biased))))
        }

        fn times_pow2(self, exponent: Self) -> Self {
            times_pow2_in_halves(Avx2::assume(), self, exponent)
        }

        fn sum(self) -> f32 {
            let four = _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
    }
}

impl Ints for I32x8 {
    type Floats = F32x8;

    in_place! {
        __m256i, ymm_reg, "avx2":

        fn pinned(self) { "/* {0} */" }

        fn add_in_place(self, other) { "vpaddd {0}, {0}, {1}" }

        fn add_pairs(self, other) { "vpaddw {0}, {0}, {1}" }
    }

    intrinsics! {
        fn as_floats(self) -> F32x8 { F32x8(_mm256_castsi256_ps(self.0)) }

        fn to_float(self) -> F32x8 { F32x8(_mm256_cvtepi32_ps(self.0)) }

        fn shr_signed(self, bits: u32) -> Self { Self(_mm256_sra_epi32(self.0, _mm_cvtsi32_si128(bits as i32))) }

        fn dot_pairs(self, other: Self) -> Self { Self(_mm256_madd_epi16(self.0, other.0)) }

        fn dot_small_bytes(self, signed: Self) -> Self { Self(_mm256_maddubs_epi16(self.0, signed.0)) }

        fn sum(self) -> i32 { std::mem::transmute::<__m256i, [i32; 8]>(self.0).into_iter().fold(0, i32::wrapping_add) }
    }
}

impl I32x8 {
    intrinsics! {
        fn narrow(self) -> __m128i {
            _mm_packus_epi32(_mm256_castsi256_si128(self.0), _mm256_extracti128_si256::<1>(self.0))
        }
    }
}

token! {
    /// AVX2 with VNNI on 256 bits: Alder Lake, Sapphire Rapids, Zen 5 and later.
    AvxVnni for AVX_VNNI: "avx2", "fma", "f16c", "avxvnni"
}

impl QuadDot for AvxVnni {
    type Simd = Avx2;

    intrinsics! {
        fn dot_quads(self, sums: I32x8, unsigned: I32x8, signed: I32x8) -> I32x8 {
            I32x8(_mm256_dpbusd_avx_epi32(sums.0, unsigned.0, signed.0))
        }
    }
}
