//! The rate of arithmetic on registers alone.

use std::hint::black_box;
use std::time::Instant;

use zendnnl_base::DataType::{self, *};
use zendnnl_base::Isa;
use zendnnl_base::format::Format;
#[cfg(target_arch = "x86_64")]
use zendnnl_simd::{Avx512Bf16, Avx512Vnni, AvxVnni};
#[cfg(target_arch = "aarch64")]
use zendnnl_simd::{Bf16Matrix, Neon, NeonBf16, NeonDotprod, NeonI8mm, QuadMatrix};
use zendnnl_simd::{CpuIsa, Floats, Ints, QuadDot, Routine, Simd, Target, Vectors};

use crate::total_of_best;

/// Enough to cover the latency of two multiply-add pipes, and few enough for 16 registers.
const ACCUMULATORS: usize = 12;

/// A kind of multiply-add, each by the fastest instructions that are exact for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Arithmetic {
    /// Fused multiply-adds.
    #[default]
    F32,
    /// A matrix instruction or a dot product of bf16, or else as f32.
    Bf16,
    /// A matrix instruction or a four-byte dot product, or else an i16x2 dot product and an add.
    Int8,
    /// For up to 6 bits: the same, or else a two-byte dot product and a 16-bit add.
    Int4,
}

impl Arithmetic {
    /// The kind that a matmul of these types uses.
    pub fn of(activations: DataType, weights: DataType) -> Self {
        match (activations, weights) {
            (Bf16, _) if !matches!(weights, F32 | F16) => Self::Bf16,
            (F32 | Bf16 | F16, _) => Self::F32,
            _ if Format::of(weights).max_quant() < 64 => Self::Int4,
            _ => Self::Int8,
        }
    }

    /// Operations a second, on `threads` threads together, with the instructions of `isa`.
    pub fn rate(self, isa: Isa, threads: usize) -> f64 {
        let usable = CpuIsa::best(Some(isa));
        total_of_best(vec![(); threads], |()| {
            #[cfg(target_arch = "x86_64")]
            if isa == Isa::Amx
                && self != Self::F32
                && let Some(rate) = crate::amx::rate(self == Self::Bf16)
            {
                return rate;
            }
            self.by_dot_product(usable).unwrap_or_else(|| usable.dispatch(self))
        })
    }

    fn by_dot_product(self, usable: CpuIsa) -> Option<f64> {
        match (self, usable.name()) {
            #[cfg(target_arch = "aarch64")]
            (Self::Int8 | Self::Int4, Isa::NeonDotprod) => quads::<NeonDotprod>(),
            #[cfg(target_arch = "aarch64")]
            (Self::Int8 | Self::Int4, Isa::NeonI8mm | Isa::NeonBf16) => quad_matrices(),
            #[cfg(target_arch = "aarch64")]
            (Self::Bf16, Isa::NeonBf16) => bf16_matrices(),
            #[cfg(target_arch = "x86_64")]
            (Self::Int8 | Self::Int4, Isa::AvxVnni) => quads::<AvxVnni>(),
            #[cfg(target_arch = "x86_64")]
            (Self::Int8 | Self::Int4, Isa::Avx512Vnni | Isa::Avx512Bf16) => quads::<Avx512Vnni>(),
            #[cfg(target_arch = "x86_64")]
            (Self::Bf16, Isa::Avx512Bf16) => pairs::<Avx512Bf16>(),
            _ => None,
        }
    }
}

/// Times `$step`, which does `$products` multiply-adds in each lane, on chains of vectors like `$one`.
macro_rules! probe {
    ($S:ty, $one:expr, $products:expr, |$sum:ident, $x:ident| $step:expr) => {{
        const ROUNDS: usize = 100_000;
        // Values that the compiler cannot see keep it from merging the chains.
        let (mut sums, $x) = (black_box([$one; ACCUMULATORS]), black_box($one));
        let start = Instant::now();
        for _ in 0..ROUNDS {
            for place in &mut sums {
                let $sum = *place;
                *place = $step;
            }
        }
        black_box(sums);
        (ROUNDS * ACCUMULATORS * <$S>::LANES * $products * 2) as f64 / start.elapsed().as_secs_f64()
    }};
}

impl Routine for Arithmetic {
    type Output = f64;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> f64 {
        match self {
            Self::F32 | Self::Bf16 => probe!(S, simd.splat(0.5), 1, |sum, x| sum.mul_add(x, x)),
            Self::Int8 => probe!(S, simd.splat_int(1), 2, |sum, x| sum.dot_pairs(x) + x),
            Self::Int4 => probe!(S, simd.splat_int(1), 4, |sum, x| sum.dot_small_bytes(x).add_pairs(x)),
        }
    }
}

fn quads<T: QuadDot>() -> Option<f64> {
    let (target, simd) = (T::detect()?, T::Simd::detect()?);
    Some(target.run(
        #[inline(always)]
        || probe!(T::Simd, simd.splat_int(1), 4, |sum, x| target.dot_quads(sum, x, x)),
    ))
}

#[cfg(target_arch = "x86_64")]
fn pairs<T: zendnnl_simd::Bf16Dot>() -> Option<f64> {
    let (target, simd) = (T::detect()?, T::Simd::detect()?);
    Some(target.run(
        #[inline(always)]
        || probe!(T::Simd, simd.splat(0.5), 2, |sum, x| target.dot_bf16(sum, x.to_bits(), x.to_bits())),
    ))
}

#[cfg(target_arch = "aarch64")]
fn quad_matrices() -> Option<f64> {
    let (target, simd) = (NeonI8mm::detect()?, Neon::detect()?);
    Some(target.run(
        #[inline(always)]
        || probe!(Neon, simd.splat_int(1), 8, |sum, x| target.multiply_quads(sum, x, x)),
    ))
}

#[cfg(target_arch = "aarch64")]
fn bf16_matrices() -> Option<f64> {
    let (target, simd) = (NeonBf16::detect()?, Neon::detect()?);
    Some(target.run(
        #[inline(always)]
        || probe!(Neon, simd.splat(0.5), 4, |sum, x| target.multiply_bf16(sum, x.to_bits(), x.to_bits())),
    ))
}
