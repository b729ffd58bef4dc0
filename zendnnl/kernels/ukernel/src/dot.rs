//! The multiply-add instructions. Each takes a lane of A, broadcast, and a vector of B.

use std::marker::PhantomData;

use zendnnl_simd::{Bf16Dot, Floats, I32, Ints, QuadDot, Simd, Target, Vectors};

use crate::layout::LhsFormat;
use crate::rescale::Rescale;

/// One way to multiply and accumulate. Operands and accumulators are vectors of bits, whatever they stand for.
pub trait Dot {
    /// The instructions that it needs.
    type Target: Target;
    /// Its vectors.
    type Simd: Simd;
    /// What a lane of each operand holds.
    const LHS: LhsFormat;
    /// The greatest quant of B that it takes.
    const MAX_QUANT: u8 = u8::MAX;
    /// What the instruction subtracts from each quant of B. Compensation adds it back.
    const RHS_SHIFT: i32 = 0;

    /// `acc + a·b`, in the register of `acc`.
    fn dot(
        target: Self::Target,
        acc: I32<Self::Simd>,
        a: I32<Self::Simd>,
        b: I32<Self::Simd>,
    ) -> I32<Self::Simd>;

    /// The same, in a form that lets the compiler broadcast `a` from memory within the instruction.
    #[inline(always)]
    fn dot_broadcast(
        target: Self::Target,
        acc: I32<Self::Simd>,
        a: I32<Self::Simd>,
        b: I32<Self::Simd>,
    ) -> I32<Self::Simd> {
        Self::dot(target, acc, a, b)
    }

    /// The initial accumulator of a stretch.
    #[inline(always)]
    fn begin_group(simd: Self::Simd, rescale: &Rescale) -> I32<Self::Simd> {
        simd.splat_int(rescale.bias)
    }

    /// That stretch's sum as `i32`, with the rescale's bias in it.
    #[inline(always)]
    fn end_group(_simd: Self::Simd, acc: I32<Self::Simd>, _: &Rescale) -> I32<Self::Simd> {
        acc
    }
}

/// The f32 multiply-add.
pub struct Fma<S>(PhantomData<S>);

impl<S: Simd> Dot for Fma<S> {
    type Target = S;
    type Simd = S;
    const LHS: LhsFormat = LhsFormat::F32;

    #[inline(always)]
    fn dot(_: S, acc: S::I32, a: S::I32, b: S::I32) -> S::I32 {
        acc.as_floats().add_product(a.as_floats(), b.as_floats()).to_bits()
    }

    #[inline(always)]
    fn dot_broadcast(_: S, acc: S::I32, a: S::I32, b: S::I32) -> S::I32 {
        a.as_floats().mul_add(b.as_floats(), acc.as_floats()).to_bits()
    }
}

/// The dot product of two bf16: `vdpbf16ps`, or Arm's `bfdot`.
pub struct DotBf16x2<T>(PhantomData<T>);

impl<T: Bf16Dot> Dot for DotBf16x2<T> {
    type Target = T;
    type Simd = T::Simd;
    const LHS: LhsFormat = LhsFormat::Bf16x2;

    #[inline(always)]
    fn dot(target: T, acc: I32<T::Simd>, a: I32<T::Simd>, b: I32<T::Simd>) -> I32<T::Simd> {
        target.dot_bf16(acc.as_floats(), b, a).to_bits()
    }
}

/// Bytes widened to 16 bits: `pmaddwd`. `pmaddubsw` would take the bytes as they are, but it saturates.
pub struct DotI16x2<S>(PhantomData<S>);

impl<S: Simd> Dot for DotI16x2<S> {
    type Target = S;
    type Simd = S;
    const LHS: LhsFormat = LhsFormat::I16x2;

    #[inline(always)]
    fn dot(_: S, acc: S::I32, a: S::I32, b: S::I32) -> S::I32 {
        acc.add_dot_pairs(a, b)
    }
}

/// The dot product of four bytes, with B as the unsigned side: `vpdpbusd`, or Arm's `sdot` or `usdot`.
pub struct DotI8x4<T>(PhantomData<T>);

impl<T: QuadDot> Dot for DotI8x4<T> {
    type Target = T;
    type Simd = T::Simd;
    const LHS: LhsFormat = LhsFormat::I8x4;
    const RHS_SHIFT: i32 = T::OFFSET;

    #[inline(always)]
    fn dot(target: T, acc: I32<T::Simd>, a: I32<T::Simd>, b: I32<T::Simd>) -> I32<T::Simd> {
        target.dot_quads(acc, b, a)
    }
}

/// For quants of up to 6 bits on a CPU without a byte dot product: `pmaddubsw` into `i16` accumulators.
///
/// Over 32 values of K, each `i16` adds up 16 products, which fits for 4-bit quants. For 5 bits, or for 6 over 16
/// values, the possible sums still span less than 2¹⁶. So the accumulator starts from minus their midpoint.
pub struct DotSmallQuants<S>(PhantomData<S>);

impl<S: Simd> Dot for DotSmallQuants<S> {
    type Target = S;
    type Simd = S;
    const LHS: LhsFormat = LhsFormat::I8x4;
    const MAX_QUANT: u8 = 63;

    #[inline(always)]
    fn dot(_: S, acc: S::I32, a: S::I32, b: S::I32) -> S::I32 {
        acc.add_pairs(b.dot_small_bytes(a))
    }

    #[inline(always)]
    fn begin_group(simd: S, rescale: &Rescale) -> S::I32 {
        simd.splat_int(rescale.initial_pair)
    }

    #[inline(always)]
    fn end_group(simd: S, acc: S::I32, rescale: &Rescale) -> S::I32 {
        acc.dot_pairs(simd.splat_int(0x1_0001)) + simd.splat_int(rescale.bias)
    }
}
