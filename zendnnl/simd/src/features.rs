//! Feature bits: the extensions that a kernel needs, or that a CPU has.

/// A set of instruction-set extensions. Each constant includes the extensions that it builds on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features(u32);

impl Features {
    /// What every CPU of the target has: SSE2 on x86-64, and NEON on 64-bit Arm.
    pub const BASELINE: Self = Self(0);
    /// AVX2 with FMA and F16C.
    pub const AVX2: Self = Self::BASELINE.with_bit(0);
    /// 8-bit dot products on 256 bits.
    pub const AVX_VNNI: Self = Self::AVX2.with_bit(1);
    /// AVX-512 F, BW, DQ and VL.
    pub const AVX512: Self = Self::AVX2.with_bit(2);
    /// 8-bit dot products on 512 bits.
    pub const AVX512_VNNI: Self = Self::AVX512.with_bit(3);
    /// bf16 dot products on 512 bits.
    pub const AVX512_BF16: Self = Self::AVX512_VNNI.with_bit(4);
    /// Intel's tile registers, with their 8-bit and bf16 products.
    pub const AMX: Self = Self::AVX512_BF16.with_bit(5);
    /// Arm's 8-bit dot products.
    pub const NEON_DOTPROD: Self = Self::BASELINE.with_bit(6);
    /// Arm's 8-bit matrix instructions, and its dot product of unsigned by signed bytes.
    pub const NEON_I8MM: Self = Self::NEON_DOTPROD.with_bit(7);
    /// Arm's bf16 dot products and matrix instructions.
    pub const NEON_BF16: Self = Self::NEON_I8MM.with_bit(8);

    const fn with_bit(self, bit: u32) -> Self {
        Self(self.0 | 1 << bit)
    }

    /// Whether this has every extension of `other`.
    #[inline]
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// The extensions of either.
    #[must_use]
    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
