//! The names of the instruction sets.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, parse_name};

/// An instruction set that kernels are written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// What every CPU of the target has: SSE2 on x86-64. On 64-bit Arm, it has the kernels of [`Isa::Neon`].
    Portable,
    /// NEON, which every 64-bit Arm CPU has.
    Neon,
    /// NEON with 8-bit dot products.
    NeonDotprod,
    /// NEON with 8-bit matrix instructions.
    NeonI8mm,
    /// NEON with 8-bit and bf16 matrix instructions.
    NeonBf16,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX2 with 8-bit dot products on 256 bits.
    AvxVnni,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
    /// AVX-512 with 8-bit dot products.
    Avx512Vnni,
    /// AVX-512 with 8-bit and bf16 dot products.
    Avx512Bf16,
    /// AVX-512 with Intel's matrix unit, for 8 bits and bf16.
    Amx,
}

impl Isa {
    /// Every instruction set of every architecture, ordered by vector width and then by extensions.
    pub const ALL: &[Self] = &[
        Self::Portable,
        Self::Neon,
        Self::NeonDotprod,
        Self::NeonI8mm,
        Self::NeonBf16,
        Self::Avx2,
        Self::AvxVnni,
        Self::Avx512,
        Self::Avx512Vnni,
        Self::Avx512Bf16,
        Self::Amx,
    ];
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Portable => "portable",
            Self::Neon => "neon",
            Self::NeonDotprod => "neon_dotprod",
            Self::NeonI8mm => "neon_i8mm",
            Self::NeonBf16 => "neon_bf16",
            Self::Avx2 => "avx2",
            Self::AvxVnni => "avx_vnni",
            Self::Avx512 => "avx512",
            Self::Avx512Vnni => "avx512_vnni",
            Self::Avx512Bf16 => "avx512_bf16",
            Self::Amx => "amx",
        })
    }
}

impl FromStr for Isa {
    type Err = Error;

    /// Takes the names that `Display` gives, in any letter case.
    fn from_str(text: &str) -> Result<Self, Error> {
        parse_name("instruction set", Self::ALL, text)
    }
}
