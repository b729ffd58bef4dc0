//! Vectors of 512 bits.

use std::arch::x86_64::*;
use std::mem::transmute;

use crate::macros::{in_place, intrinsics, operators, shifts, token};
use crate::{Bf16Dot, Floats, Ints, MAX_LANES, QuadDot, Simd, Vectors, array_of, opaque_pointer};

token! {
    /// AVX-512 F, BW, DQ and VL: Skylake servers, Zen 4 and later.
    Avx512 for AVX512: "avx2", "fma", "f16c", "avx512f", "avx512bw", "avx512dq", "avx512vl"
}

/// Sixteen `f32`.
#[derive(Clone, Copy)]
pub struct F32x16(__m512);

/// Sixteen `i32`.
#[derive(Clone, Copy)]
pub struct I32x16(__m512i);

operators!(I32x16: Add add _mm512_add_epi32, Sub sub _mm512_sub_epi32, Mul mul _mm512_mullo_epi32);
operators!(I32x16: BitAnd bitand _mm512_and_si512, BitOr bitor _mm512_or_si512, BitXor bitxor _mm512_xor_si512);
shifts!(I32x16 by _mm_cvtsi32_si128: Shl shl _mm512_sll_epi32, Shr shr _mm512_srl_epi32);
operators!(F32x16: Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps);

#[inline(always)]
fn first_lanes(count: usize) -> __mmask16 {
    ((1u32 << count) - 1) as __mmask16
}

/// The addresses of lanes 0, 4, 8 and 12. One for each lane would use up the registers.
#[inline(always)]
fn every_fourth(from: *const u8, stride: usize) -> [*const u8; 4] {
    let (mut starts, step) = ([opaque_pointer(from); 4], 4 * stride);
    for i in 1..4 {
        starts[i] = opaque_pointer(starts[i - 1].wrapping_add(step));
    }
    starts
}

impl Avx512 {
    intrinsics! {
        // Transposes the 4x4 words in each 128 bits.
        fn transpose_quarters(self, rows: [__m512i; 4]) -> [I32x16; 4] {
            let [a, b, c, d] = rows;
            let (ab_low, ab_high) = (_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
            let (cd_low, cd_high) = (_mm512_unpacklo_epi32(c, d), _mm512_unpackhi_epi32(c, d));
            [
                I32x16(_mm512_unpacklo_epi64(ab_low, cd_low)),
                I32x16(_mm512_unpackhi_epi64(ab_low, cd_low)),
                I32x16(_mm512_unpacklo_epi64(ab_high, cd_high)),
                I32x16(_mm512_unpackhi_epi64(ab_high, cd_high)),
            ]
        }
    }
}

impl Vectors for Avx512 {
    type F32 = F32x16;
    type I32 = I32x16;

    const LOOKS_UP: bool = true;

    intrinsics! {
        fn splat(self, value: f32) -> F32x16 { F32x16(_mm512_set1_ps(value)) }

        fn look_up(self, table: &[f32; MAX_LANES], indices: I32x16) -> F32x16 {
            F32x16(_mm512_permutexvar_ps(indices.0, transmute::<[f32; MAX_LANES], __m512>(*table)))
        }
    }
}

impl Simd for Avx512 {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> F32x16 {
        // SAFETY: this reads exactly `LANES` values, which are readable, and needs no alignment.
        F32x16(unsafe { _mm512_loadu_ps(from) })
    }

    #[inline(always)]
    unsafe fn load_first(self, from: *const f32, count: usize) -> F32x16 {
        // SAFETY: the mask covers only the first `count` lanes, which are readable.
        F32x16(unsafe { _mm512_maskz_loadu_ps(first_lanes(count), from) })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, vector: F32x16) {
        // SAFETY: this writes exactly `LANES` values, which are writable, and needs no alignment.
        unsafe { _mm512_storeu_ps(to, vector.0) }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, vector: F32x16, count: usize) {
        // SAFETY: the mask covers only the first `count` lanes, which are writable.
        unsafe { _mm512_mask_storeu_ps(to, first_lanes(count), vector.0) }
    }

    #[inline(always)]
    unsafe fn load_u8(self, from: *const u8) -> I32x16 {
        // SAFETY: this reads exactly `LANES` values, which are readable, and needs no alignment.
        unsafe { I32x16(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn load_u16(self, from: *const u16) -> I32x16 {
        // SAFETY: this reads exactly `LANES` values, which are readable, and needs no alignment.
        unsafe { I32x16(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn load_first_u8(self, from: *const u8, count: usize) -> I32x16 {
        // SAFETY: the mask covers only the first `count` lanes, which are readable.
        unsafe { I32x16(_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(first_lanes(count), from.cast()))) }
    }

    #[inline(always)]
    unsafe fn load_first_u16(self, from: *const u16, count: usize) -> I32x16 {
        // SAFETY: the mask covers only the first `count` lanes, which are readable.
        unsafe { I32x16(_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(first_lanes(count), from.cast()))) }
    }

    #[inline(always)]
    unsafe fn store_u8(self, to: *mut u8, vector: I32x16) {
        // SAFETY: this writes exactly `LANES` values, which are writable, and needs no alignment.
        unsafe { _mm_storeu_si128(to.cast(), _mm512_cvtepi32_epi8(vector.0)) }
    }

    #[inline(always)]
    unsafe fn store_u16(self, to: *mut u16, vector: I32x16) {
        // SAFETY: this writes exactly `LANES` values, which are writable, and needs no alignment.
        unsafe { _mm256_storeu_si256(to.cast(), _mm512_cvtepi32_epi16(vector.0)) }
    }

    #[inline(always)]
    unsafe fn store_unzipped_u16(self, to: *mut u16, vector: I32x16) {
        // SAFETY: twice the lanes of 16 bits are one vector.
        unsafe {
            // Each 32 bits name two values, which lie two places apart.
            let even = _mm512_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28, 1, 5, 9, 13, 17, 21, 25, 29);
            let order =
                _mm512_or_si512(even, _mm512_slli_epi32::<16>(_mm512_add_epi32(even, _mm512_set1_epi32(2))));
            _mm512_storeu_si512(to.cast(), _mm512_permutexvar_epi16(order, vector.0))
        }
    }

    #[inline(always)]
    unsafe fn load_f16(self, from: *const u16) -> F32x16 {
        // SAFETY: this reads exactly `LANES` values, which are readable, and needs no alignment.
        unsafe { F32x16(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn store_f16(self, to: *mut u16, vector: F32x16) {
        // SAFETY: this writes exactly `LANES` values, which are writable, and needs no alignment.
        unsafe { _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector.0)) }
    }

    #[inline(always)]
    unsafe fn load_quads(self, from: *const u8, stride: usize) -> [I32x16; 4] {
        let starts = every_fourth(from, stride);
        // SAFETY: each load reads the 16 bytes of one lane, and needs no alignment.
        self.transpose_quarters(array_of!(i < 4, max 4 => unsafe {
            let [a, b, c, d] = array_of!(quarter < 4, max 4 => starts[quarter].add(i * stride).cast());
            _mm512_inserti64x4::<1>(_mm512_castsi256_si512(_mm256_loadu2_m128i(b, a)), _mm256_loadu2_m128i(d, c))
        }))
    }

    #[inline(always)]
    unsafe fn load_octs(self, from: *const u8, stride: usize) -> [[I32x16; 4]; 2] {
        let starts = every_fourth(from, stride);
        // SAFETY: each load reads the 32 bytes of one lane, and needs no alignment.
        unsafe {
            let [low, high] = array_of!(half < 2, max 2 => self.transpose_quarters(array_of!(i < 4, max 4 => {
                let [a, b] = array_of!(j < 2, max 2 => _mm256_loadu_si256(starts[2 * half + j].add(i * stride).cast()));
                _mm512_inserti64x4::<1>(_mm512_castsi256_si512(a), b)
            })));
            [
                array_of!(i < 4, max 4 => I32x16(_mm512_shuffle_i32x4::<0x88>(low[i].0, high[i].0))),
                array_of!(i < 4, max 4 => I32x16(_mm512_shuffle_i32x4::<0xdd>(low[i].0, high[i].0))),
            ]
        }
    }

    intrinsics! {
        fn look_up_bytes(self, table: &[u8; 16], indices: I32x16) -> I32x16 {
            I32x16(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(table.as_ptr().cast())), indices.0))
        }

        fn permute(self, vector: F32x16, indices: I32x16) -> F32x16 { F32x16(_mm512_permutexvar_ps(indices.0, vector.0)) }

        fn zip(self, a: I32x16, b: I32x16) -> [I32x16; 2] {
            let lower = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let upper = _mm512_add_epi32(lower, _mm512_set1_epi32(8));
            [I32x16(_mm512_permutex2var_epi32(a.0, lower, b.0)), I32x16(_mm512_permutex2var_epi32(a.0, upper, b.0))]
        }

        fn transpose(self, square: &mut [F32x16; MAX_LANES]) {
            // Each 4x4 block is transposed within its 128 bits; then the blocks change places.
            let mut blocks = [_mm512_setzero_ps(); 16];
            for i in [0, 4, 8, 12] {
                let (a, b, c, d) = (square[i].0, square[i + 1].0, square[i + 2].0, square[i + 3].0);
                let (ab_low, ab_high) = (_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
                let (cd_low, cd_high) = (_mm512_unpacklo_ps(c, d), _mm512_unpackhi_ps(c, d));
                blocks[i] = _mm512_shuffle_ps::<0x44>(ab_low, cd_low);
                blocks[i + 1] = _mm512_shuffle_ps::<0xee>(ab_low, cd_low);
                blocks[i + 2] = _mm512_shuffle_ps::<0x44>(ab_high, cd_high);
                blocks[i + 3] = _mm512_shuffle_ps::<0xee>(ab_high, cd_high);
            }
            for i in 0..4 {
                let (a, b, c, d) = (blocks[i], blocks[i + 4], blocks[i + 8], blocks[i + 12]);
                let (ab_even, ab_odd) = (_mm512_shuffle_f32x4::<0x88>(a, b), _mm512_shuffle_f32x4::<0xdd>(a, b));
                let (cd_even, cd_odd) = (_mm512_shuffle_f32x4::<0x88>(c, d), _mm512_shuffle_f32x4::<0xdd>(c, d));
                square[i].0 = _mm512_shuffle_f32x4::<0x88>(ab_even, cd_even);
                square[i + 4].0 = _mm512_shuffle_f32x4::<0x88>(ab_odd, cd_odd);
                square[i + 8].0 = _mm512_shuffle_f32x4::<0xdd>(ab_even, cd_even);
                square[i + 12].0 = _mm512_shuffle_f32x4::<0xdd>(ab_odd, cd_odd);
            }
        }
    }
}

impl Floats for F32x16 {
    type Mask = __mmask16;
    type Bits = I32x16;

    in_place! {
        __m512, zmm_reg, "avx512f":

        fn add_product(self, a, b) { "vfmadd231ps {0}, {1}, {2}" }
    }

    intrinsics! {
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm512_fmadd_ps(self.0, factor.0, addend.0)) }

        fn to_bits(self) -> I32x16 { I32x16(_mm512_castps_si512(self.0)) }

        fn to_int(self) -> I32x16 { I32x16(_mm512_cvtps_epi32(self.0)) }

        fn is_nan(self) -> __mmask16 { _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(self.0, self.0) }

        fn largest(self) -> f32 { _mm512_reduce_max_ps(self.0) }

        fn min(self, other: Self) -> Self { Self(_mm512_min_ps(self.0, other.0)) }

        fn max(self, other: Self) -> Self { Self(_mm512_max_ps(self.0, other.0)) }

        fn abs(self) -> Self { Self(_mm512_abs_ps(self.0)) }

        fn sqrt(self) -> Self { Self(_mm512_sqrt_ps(self.0)) }

        fn copysign(self, sign: Self) -> Self {
            Self(_mm512_or_ps(self.abs().0, _mm512_and_ps(_mm512_set1_ps(-0.0), sign.0)))
        }

        fn less_than(self, other: Self) -> __mmask16 { _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0) }

        fn at_most(self, other: Self) -> __mmask16 { _mm512_cmp_ps_mask::<_CMP_LE_OQ>(self.0, other.0) }

        fn equals(self, other: Self) -> __mmask16 { _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0) }

        fn select(mask: __mmask16, if_set: Self, otherwise: Self) -> Self {
            Self(_mm512_mask_blend_ps(mask, otherwise.0, if_set.0))
        }

        fn round(self) -> Self {
            Self(_mm512_roundscale_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0))
        }

        fn pow2(self) -> Self { Self(_mm512_scalef_ps(_mm512_set1_ps(1.0), self.0)) }

        fn times_pow2(self, exponent: Self) -> Self { Self(_mm512_scalef_ps(self.0, exponent.0)) }

        fn sum(self) -> f32 { _mm512_reduce_add_ps(self.0) }
    }
}

impl Ints for I32x16 {
    type Floats = F32x16;

    in_place! {
        __m512i, zmm_reg, "avx512f":

        fn pinned(self) { "/* {0} */" }

        fn add_in_place(self, other) { "vpaddd {0}, {0}, {1}" }

        fn add_pairs(self, other) { "vpaddw {0}, {0}, {1}" }
    }

    intrinsics! {
        fn as_floats(self) -> F32x16 { F32x16(_mm512_castsi512_ps(self.0)) }

        fn to_float(self) -> F32x16 { F32x16(_mm512_cvtepi32_ps(self.0)) }

        fn shr_signed(self, bits: u32) -> Self { Self(_mm512_sra_epi32(self.0, _mm_cvtsi32_si128(bits as i32))) }

        fn dot_pairs(self, other: Self) -> Self { Self(_mm512_madd_epi16(self.0, other.0)) }

        fn dot_small_bytes(self, signed: Self) -> Self { Self(_mm512_maddubs_epi16(self.0, signed.0)) }

        fn sum(self) -> i32 { _mm512_reduce_add_epi32(self.0) }
    }
}

token! {
    /// AVX-512 with VNNI: Cascade Lake, Zen 4 and later.
    Avx512Vnni for AVX512_VNNI: "avx2", "fma", "f16c", "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni"
}

impl QuadDot for Avx512Vnni {
    type Simd = Avx512;

    intrinsics! {
        fn dot_quads(self, sums: I32x16, unsigned: I32x16, signed: I32x16) -> I32x16 {
            I32x16(_mm512_dpbusd_epi32(sums.0, unsigned.0, signed.0))
        }
    }
}

token! {
    /// AVX-512 with VNNI and BF16: Cooper Lake, Sapphire Rapids, Zen 4 and later.
    Avx512Bf16 for AVX512_BF16: "avx2", "fma", "f16c", "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni", "avx512bf16"
}

impl Bf16Dot for Avx512Bf16 {
    type Simd = Avx512;

    intrinsics! {
        fn dot_bf16(self, sums: F32x16, a: I32x16, b: I32x16) -> F32x16 {
            let (a, b) = (transmute::<__m512i, __m512bh>(a.0), transmute::<__m512i, __m512bh>(b.0));
            F32x16(_mm512_dpbf16_ps(sums.0, a, b))
        }
    }
}
