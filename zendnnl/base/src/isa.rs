//! The names of the instruction-set levels.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, parse_name};

/// A level of instruction set that kernels are written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// What every CPU of the target has: SSE2 on x86-64.
    Portable,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
}

impl Isa {
    /// Every level, the least capable first.
    pub const ALL: &[Self] = &[Self::Portable, Self::Avx2, Self::Avx512];
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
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
