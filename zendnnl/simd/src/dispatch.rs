//! Finding out which instructions this CPU has, and running code that is compiled for them.

use zendnnl_base::Isa;

#[cfg(target_arch = "x86_64")]
use crate::{Avx2, Avx512};
use crate::{Features, Portable, Simd, Target};

/// Whether this build has the kernels for 256-bit vectors.
pub const BUILDS_AVX2: bool = !cfg!(zendnnl_without = "avx2");

/// Whether it has those for 512-bit vectors.
pub const BUILDS_AVX512: bool = BUILDS_AVX2 && !cfg!(zendnnl_without = "avx512");

/// Whether it has those for Arm's matrix instructions, and for its bf16 ones. Published peak rates put Apple's CPUs at no
/// more with the first than with dot products, and at about half as much with the second as in f32.
pub const BUILDS_ARM_MATRIX: bool = !cfg!(target_vendor = "apple");

/// The features behind one of the public names.
struct NamedIsa {
    name: Isa,
    features: Features,
    is_built: bool,
    is_detected: fn() -> bool,
}

const fn named<T: Target>(name: Isa, is_built: bool) -> NamedIsa {
    NamedIsa { name, features: T::FEATURES, is_built, is_detected: || T::detect().is_some() }
}

/// The instruction sets of this architecture, in the order of [`Isa::ALL`].
const ISAS: &[NamedIsa] = &[
    named::<Portable>(Isa::Portable, true),
    #[cfg(target_arch = "aarch64")]
    named::<crate::Neon>(Isa::Neon, true),
    #[cfg(target_arch = "aarch64")]
    named::<crate::NeonDotprod>(Isa::NeonDotprod, true),
    #[cfg(target_arch = "aarch64")]
    named::<crate::NeonI8mm>(Isa::NeonI8mm, true),
    #[cfg(target_arch = "aarch64")]
    named::<crate::NeonBf16>(Isa::NeonBf16, BUILDS_ARM_MATRIX),
    #[cfg(target_arch = "x86_64")]
    named::<Avx2>(Isa::Avx2, BUILDS_AVX2),
    #[cfg(target_arch = "x86_64")]
    named::<crate::AvxVnni>(Isa::AvxVnni, BUILDS_AVX2),
    #[cfg(target_arch = "x86_64")]
    named::<Avx512>(Isa::Avx512, BUILDS_AVX512),
    #[cfg(target_arch = "x86_64")]
    named::<crate::Avx512Vnni>(Isa::Avx512Vnni, BUILDS_AVX512),
    #[cfg(target_arch = "x86_64")]
    named::<crate::Avx512Bf16>(Isa::Avx512Bf16, BUILDS_AVX512),
    // A process has to ask for it.
    #[cfg(target_arch = "x86_64")]
    NamedIsa { name: Isa::Amx, features: Features::AMX, is_built: BUILDS_AVX512, is_detected: || false },
];

/// The instruction sets that a cap allows: those that do not come after it in [`Isa::ALL`].
fn allowed_by(cap: Option<Isa>) -> impl Iterator<Item = &'static NamedIsa> {
    let position = |isa| Isa::ALL.iter().position(|&other| other == isa);
    ISAS.iter().filter(move |isa| cap.is_none_or(|cap| position(isa.name) <= position(cap)))
}

/// Features that this build, this CPU and the operating system all have, and that the user's cap allows.
/// Only detection makes one, so it is safe to run any code that needs no more than these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuIsa {
    features: Features,
    cap: Option<Isa>,
}

/// Code that is written once and compiled for each width of vectors.
pub trait Routine {
    /// What the code returns.
    type Output;

    /// The code. Implementations are `#[inline(always)]`.
    fn run<S: Simd>(self, simd: S) -> Self::Output;
}

/// A value that depends on the width of the vectors, such as a table of functions.
pub trait ForVectors {
    /// The value.
    type Output;

    /// Gives the value for `S`. Unlike a [`Routine`], this is not compiled with the instructions of `S`.
    fn get<S: Simd>(self, simd: S) -> Self::Output;
}

impl CpuIsa {
    /// Every usable feature but AMX, up to a cap.
    pub fn best(cap: Option<Isa>) -> Self {
        let usable = allowed_by(cap).filter(|isa| isa.is_built && (isa.is_detected)());
        Self { features: usable.fold(Features::BASELINE, |all, isa| all.union(isa.features)), cap }
    }

    /// Whether the cap allows an instruction set of this architecture.
    pub fn allows(self, isa: Isa) -> bool {
        allowed_by(self.cap).any(|allowed| allowed.name == isa)
    }

    /// Whether the cap allows AMX, and the vector instructions that its kernels need are here.
    pub fn may_add_amx(self) -> bool {
        self.has(Features::AVX512_BF16) && self.allows(Isa::Amx)
    }

    /// With AMX too, which [may be added](Self::may_add_amx).
    ///
    /// # Safety
    /// The CPU has it, and the operating system has granted it to this process.
    #[must_use]
    pub unsafe fn with_amx(self) -> Self {
        assert!(self.may_add_amx(), "AMX was added to a CPU or a cap that is below it");
        Self { features: self.features.union(Features::AMX), ..self }
    }

    /// The features up to `isa`, if that instruction set is usable.
    pub fn detect(isa: Isa) -> Option<Self> {
        Some(Self::best(Some(isa))).filter(|best| best.name() == isa)
    }

    /// The public name: that of the last instruction set whose features are all here.
    pub fn name(self) -> Isa {
        allowed_by(self.cap).filter(|isa| self.has(isa.features)).last().map_or(Isa::Portable, |isa| isa.name)
    }

    /// Whether code that needs these features may run.
    #[inline]
    pub fn has(self, features: Features) -> bool {
        self.features.contains(features)
    }

    /// Only the features that a kernel used, which must be here.
    #[inline]
    #[must_use]
    pub fn narrowed_to(self, features: Features) -> Self {
        assert!(self.has(features), "a kernel ran without its features");
        Self { features, ..self }
    }

    /// The features of the code that [`dispatch`](Self::dispatch) runs.
    #[inline]
    pub fn vector_features(self) -> Features {
        struct FeaturesOf;
        impl ForVectors for FeaturesOf {
            type Output = Features;
            fn get<S: Simd>(self, _: S) -> Features {
                S::FEATURES
            }
        }
        self.select(FeaturesOf)
    }

    /// The value for the widest usable vectors.
    #[inline]
    pub fn select<V: ForVectors>(self, value: V) -> V::Output {
        #[cfg(target_arch = "x86_64")]
        if BUILDS_AVX512 && self.has(Avx512::FEATURES) {
            // SAFETY: these features were detected.
            return value.get(unsafe { Avx512::assume() });
        } else if BUILDS_AVX2 && self.has(Avx2::FEATURES) {
            // SAFETY: these features were detected.
            return value.get(unsafe { Avx2::assume() });
        }
        // SAFETY: every CPU of the target has the baseline.
        value.get(unsafe { Portable::assume() })
    }

    /// Runs a routine, compiled for the widest usable vectors.
    pub fn dispatch<R: Routine>(self, routine: R) -> R::Output {
        struct Run<R>(R);
        impl<R: Routine> ForVectors for Run<R> {
            type Output = R::Output;
            fn get<S: Simd>(self, simd: S) -> R::Output {
                simd.run(
                    #[inline(always)]
                    || self.0.run(simd),
                )
            }
        }
        self.select(Run(routine))
    }
}
