//! Choosing a level at run time.

use zendnnl_base::Isa;

#[cfg(target_arch = "x86_64")]
use crate::{Avx2, Avx512, Avx512Bf16, Avx512Vnni, AvxVnni};
use crate::{Portable, Simd, Target};

/// Whether this build has the levels of 256 bits.
pub const BUILDS_AVX2: bool = !cfg!(zendnnl_without = "avx2");

/// Whether it has those of 512 bits.
pub const BUILDS_AVX512: bool = BUILDS_AVX2 && !cfg!(zendnnl_without = "avx512");

/// A level that this machine is known to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Level(Isa);

/// Code that is written once for every level.
pub trait Routine {
    /// What the code returns.
    type Output;

    /// The code. Implementations are `#[inline(always)]`.
    fn run<S: Simd>(self, simd: S) -> Self::Output;
}

impl Level {
    /// The level, if this build has it, and the CPU and the operating system allow it.
    pub fn detect(isa: Isa) -> Option<Self> {
        let present = match isa {
            Isa::Portable => true,
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => true,
            #[cfg(target_arch = "aarch64")]
            Isa::NeonDotprod => crate::NeonDotprod::detect().is_some(),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => BUILDS_AVX2 && Avx2::detect().is_some(),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => BUILDS_AVX512 && Avx512::detect().is_some(),
            #[cfg(target_arch = "x86_64")]
            Isa::AvxVnni => BUILDS_AVX2 && AvxVnni::detect().is_some(),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Vnni => BUILDS_AVX512 && Avx512Vnni::detect().is_some(),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Bf16 => BUILDS_AVX512 && Avx512Bf16::detect().is_some(),
            _ => false,
        };
        present.then_some(Self(isa))
    }

    /// The best level here that does not come after `cap` in [`Isa::ALL`].
    pub fn best(cap: Option<Isa>) -> Self {
        let allowed = Isa::ALL.iter().rev().skip_while(|&&isa| cap.is_some_and(|cap| isa != cap));
        allowed.copied().find_map(Self::detect).unwrap_or(Self(Isa::Portable))
    }

    /// Which level this is.
    #[inline]
    pub fn isa(self) -> Isa {
        self.0
    }

    /// Runs a routine, compiled for the vectors of this level.
    pub fn dispatch<R: Routine>(self, routine: R) -> R::Output {
        // SAFETY: a `Level` is made only by detection.
        unsafe {
            match self.0 {
                #[cfg(target_arch = "x86_64")]
                Isa::Avx2 | Isa::AvxVnni if BUILDS_AVX2 => enter(Avx2::assume(), routine),
                #[cfg(target_arch = "x86_64")]
                Isa::Avx512 | Isa::Avx512Vnni | Isa::Avx512Bf16 if BUILDS_AVX512 => {
                    enter(Avx512::assume(), routine)
                }
                _ => enter(Portable::assume(), routine),
            }
        }
    }
}

fn enter<S: Simd, R: Routine>(simd: S, routine: R) -> R::Output {
    simd.run(
        #[inline(always)]
        || routine.run(simd),
    )
}
