//! The rate of arithmetic on registers alone.

use std::hint::black_box;
use std::time::Instant;

use zendnnl_base::DataType::{self, *};
use zendnnl_base::Isa;
#[cfg(target_arch = "x86_64")]
use zendnnl_simd::{Avx512Bf16, Avx512Vnni, AvxVnni};
use zendnnl_simd::{Floats, Ints, Level, QuadDot, Routine, Simd, Target, Vectors};

use crate::total_of_best;

/// Enough to cover the latency of two multiply-add pipes, and few enough for 16 registers.
const ACCUMULATORS: usize = 12;

/// A kind of multiply-add, each by the fastest instructions that are exact for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Arithmetic {
    /// Fused multiply-adds.
    #[default]
    F32,
    /// `vdpbf16ps`, or as f32.
    Bf16,
    /// The dot product of four bytes, or that of two `i16` and a sum.
    Int8,
    /// The dot product of four bytes, or that of two and a sum in 16 bits.
    Int4,
}

impl Arithmetic {
    /// That of a product of numbers of these types.
    pub fn of(activations: DataType, weights: DataType) -> Self {
        match (activations, weights) {
            (Bf16, Bf16) => Self::Bf16,
            (F32 | Bf16 | F16, _) => Self::F32,
            (_, S4 | U4 | Q4_0) => Self::Int4,
            _ => Self::Int8,
        }
    }

    /// Operations a second, on `threads` threads together, with the instructions of `isa`.
    pub fn rate(self, isa: Isa, threads: usize) -> f64 {
        let level = Level::best(Some(isa));
        total_of_best(vec![(); threads], |()| {
            self.by_dot_product(level).unwrap_or_else(|| level.dispatch(self))
        })
    }

    fn by_dot_product(self, level: Level) -> Option<f64> {
        match (self, level.isa()) {
            #[cfg(target_arch = "aarch64")]
            (Self::Int8 | Self::Int4, Isa::NeonDotprod) => quads::<zendnnl_simd::NeonDotprod>(),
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
