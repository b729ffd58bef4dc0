//! The ways to multiply. Each takes a 32-bit *word* of A, the same in every lane, and a word of B in each.

use std::marker::PhantomData;

use zendnnl_simd::{Bf16Dot, Floats, I32, Ints, QuadDot, Simd, Target, Vectors};

/// What a word of A holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    F32,
    /// Two bf16.
    Bf16,
    /// Two s8, widened to `i16`. Of four in a row, one word has the even ones and the next the odd ones.
    Pair,
    /// Four s8.
    Quad,
}

impl Word {
    /// The values of K in a word.
    #[inline]
    pub const fn depth(self) -> usize {
        match self {
            Self::F32 => 1,
            Self::Bf16 | Self::Pair => 2,
            Self::Quad => 4,
        }
    }

    #[inline]
    pub const fn is_integer(self) -> bool {
        matches!(self, Self::Pair | Self::Quad)
    }
}

/// Sums are vectors of bits here, whether they stand for floats or integers.
pub trait Arithmetic {
    type Target: Target;
    type Simd: Simd;
    const WORD: Word;
    /// The most values of K whose integer sum goes into a float at once. This many are exact in one.
    const MAX_FOLD: usize = 256;
    /// What each code of B loses before it is multiplied. The sums of A's rows make up for it.
    const CODE_OFFSET: i32 = 0;

    fn add_product(
        target: Self::Target,
        sum: I32<Self::Simd>,
        a: I32<Self::Simd>,
        b: I32<Self::Simd>,
    ) -> I32<Self::Simd>;

    /// The same, in a form that lets the compiler broadcast `a` from memory within the instruction.
    #[inline(always)]
    fn add_broadcast_product(
        target: Self::Target,
        sum: I32<Self::Simd>,
        a: I32<Self::Simd>,
        b: I32<Self::Simd>,
    ) -> I32<Self::Simd> {
        Self::add_product(target, sum, a, b)
    }

    /// The start of a sum that is to have `bias` in it.
    #[inline(always)]
    fn begin(simd: Self::Simd, bias: i32) -> I32<Self::Simd> {
        simd.splat_int(bias)
    }

    /// That sum as `i32`.
    #[inline(always)]
    fn end(_simd: Self::Simd, sum: I32<Self::Simd>, _bias: i32) -> I32<Self::Simd> {
        sum
    }
}

pub struct Fma<S>(PhantomData<S>);

impl<S: Simd> Arithmetic for Fma<S> {
    type Target = S;
    type Simd = S;
    const WORD: Word = Word::F32;

    #[inline(always)]
    fn add_product(_: S, sum: S::I32, a: S::I32, b: S::I32) -> S::I32 {
        sum.as_floats().add_product(a.as_floats(), b.as_floats()).to_bits()
    }

    #[inline(always)]
    fn add_broadcast_product(_: S, sum: S::I32, a: S::I32, b: S::I32) -> S::I32 {
        a.as_floats().mul_add(b.as_floats(), sum.as_floats()).to_bits()
    }
}

pub struct Bf16Pairs<T>(PhantomData<T>);

impl<T: Bf16Dot> Arithmetic for Bf16Pairs<T> {
    type Target = T;
    type Simd = T::Simd;
    const WORD: Word = Word::Bf16;

    #[inline(always)]
    fn add_product(target: T, sum: I32<T::Simd>, a: I32<T::Simd>, b: I32<T::Simd>) -> I32<T::Simd> {
        target.dot_bf16(sum.as_floats(), b, a).to_bits()
    }
}

/// Bytes widened to 16 bits. The instruction that multiplies bytes directly would saturate.
pub struct Pairs<S>(PhantomData<S>);

impl<S: Simd> Arithmetic for Pairs<S> {
    type Target = S;
    type Simd = S;
    const WORD: Word = Word::Pair;

    #[inline(always)]
    fn add_product(_: S, sum: S::I32, a: S::I32, b: S::I32) -> S::I32 {
        sum.add_dot_pairs(a, b)
    }
}

/// The dot product of four bytes, with B as the unsigned side.
pub struct Quads<T>(PhantomData<T>);

impl<T: QuadDot> Arithmetic for Quads<T> {
    type Target = T;
    type Simd = T::Simd;
    const WORD: Word = Word::Quad;
    const CODE_OFFSET: i32 = T::OFFSET;

    #[inline(always)]
    fn add_product(target: T, sum: I32<T::Simd>, a: I32<T::Simd>, b: I32<T::Simd>) -> I32<T::Simd> {
        target.dot_quads(sum, b, a)
    }
}

/// For 4-bit weights without that. Each half of a lane sums 16 products of at most 15·128, which fits.
pub struct SmallQuads<S>(PhantomData<S>);

impl<S: Simd> Arithmetic for SmallQuads<S> {
    type Target = S;
    type Simd = S;
    const WORD: Word = Word::Quad;
    const MAX_FOLD: usize = 32;

    #[inline(always)]
    fn add_product(_: S, sum: S::I32, a: S::I32, b: S::I32) -> S::I32 {
        sum.add_pairs(b.dot_small_bytes(a))
    }

    #[inline(always)]
    fn begin(simd: S, _bias: i32) -> S::I32 {
        simd.splat_int(0)
    }

    #[inline(always)]
    fn end(simd: S, sum: S::I32, bias: i32) -> S::I32 {
        sum.dot_pairs(simd.splat_int(0x1_0001)) + simd.splat_int(bias)
    }
}
