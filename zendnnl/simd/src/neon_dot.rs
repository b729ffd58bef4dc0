//! The dot products and matrix instructions that extend NEON.

use std::arch::aarch64::{float32x4_t, int32x4_t};

use crate::macros::{intrinsics, token};
use crate::neon::{F32x4, I32x4, Neon};
use crate::{Bf16Dot, Bf16Matrix, QuadDot, QuadMatrix, Target, Vectors};

/// Declares functions that add to their first operand with one instruction. Stable Rust has no intrinsics for them.
macro_rules! accumulating {
    ($(fn $name:ident($sums:ty) with $feature:literal { $code:literal })+) => {$(
        #[inline]
        #[target_feature(enable = $feature)]
        fn $name(mut sums: $sums, a: int32x4_t, b: int32x4_t) -> $sums {
            // SAFETY: it touches only these registers.
            unsafe {
                std::arch::asm!($code, inout(vreg) sums, in(vreg) a, in(vreg) b, options(pure, nomem, nostack, preserves_flags));
            }
            sums
        }
    )+};
}

accumulating! {
    fn sdot(int32x4_t) with "dotprod" { "sdot {:v}.4s, {:v}.16b, {:v}.16b" }
    fn usdot(int32x4_t) with "i8mm" { "usdot {:v}.4s, {:v}.16b, {:v}.16b" }
    fn usmmla(int32x4_t) with "i8mm" { "usmmla {:v}.4s, {:v}.16b, {:v}.16b" }
    fn bfdot(float32x4_t) with "bf16" { "bfdot {:v}.4s, {:v}.8h, {:v}.8h" }
    fn bfmmla(float32x4_t) with "bf16" { "bfmmla {:v}.4s, {:v}.8h, {:v}.8h" }
}

token! {
    /// NEON with 8-bit dot products: Cortex-A55, Neoverse N1 and later.
    NeonDotprod for NEON_DOTPROD: "neon", "dotprod"
}

impl QuadDot for NeonDotprod {
    type Simd = Neon;
    const OFFSET: i32 = 128;

    intrinsics! {
        fn dot_quads(self, sums: I32x4, unsigned: I32x4, signed: I32x4) -> I32x4 {
            let signs = Neon::assume().splat_int(i32::from_ne_bytes([0x80; 4]));
            I32x4(sdot(sums.0, (unsigned ^ signs).0, signed.0))
        }
    }
}

token! {
    /// NEON with 8-bit matrix instructions: Neoverse V1 and N2, Apple's M2, and later.
    NeonI8mm for NEON_I8MM: "neon", "dotprod", "i8mm"
}

impl QuadDot for NeonI8mm {
    type Simd = Neon;

    intrinsics! {
        fn dot_quads(self, sums: I32x4, unsigned: I32x4, signed: I32x4) -> I32x4 {
            I32x4(usdot(sums.0, unsigned.0, signed.0))
        }
    }
}

impl QuadMatrix for NeonI8mm {
    intrinsics! {
        fn multiply_quads(self, sums: I32x4, unsigned: I32x4, signed: I32x4) -> I32x4 {
            I32x4(usmmla(sums.0, unsigned.0, signed.0))
        }
    }
}

token! {
    /// The same with bf16.
    NeonBf16 for NEON_BF16: "neon", "dotprod", "i8mm", "bf16"
}

impl Bf16Dot for NeonBf16 {
    type Simd = Neon;

    intrinsics! {
        fn dot_bf16(self, sums: F32x4, a: I32x4, b: I32x4) -> F32x4 { F32x4(bfdot(sums.0, a.0, b.0)) }
    }
}

impl Bf16Matrix for NeonBf16 {
    intrinsics! {
        fn multiply_bf16(self, sums: F32x4, a: I32x4, b: I32x4) -> F32x4 { F32x4(bfmmla(sums.0, a.0, b.0)) }
    }
}
