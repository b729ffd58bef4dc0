//! Several vectors that take each step together.
//!
//! A function such as GELU is one long chain of steps. A CPU looks too few instructions ahead to overlap enough
//! of those chains, so it waits on each step unless they come interleaved.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Shl, Shr, Sub};

use crate::{Floats, Ints, MAX_LANES, Vectors};

/// Makes `N` vectors of an instruction set at a time.
#[derive(Clone, Copy)]
pub struct Interleaved<S, const N: usize>(pub S);

/// `N` vectors, which act as a longer one.
#[derive(Clone, Copy)]
pub struct Several<V, const N: usize>(pub [V; N]);

/// The [`Several`] of `$count` vectors that has `$vector` at each `$index`. A closure would not inherit the
/// instruction set.
#[macro_export]
macro_rules! several {
    ($index:ident < $count:expr => $vector:expr) => {{
        let $index = 0usize;
        let mut all = [$vector; $count];
        for $index in 1..$count {
            all[$index] = $vector;
        }
        $crate::Several(all)
    }};
}

/// Methods that call their namesakes on each vector.
macro_rules! each {
    ($(fn $name:ident(self $(, $other:ident)*) -> $output:ty;)+) => {$(
        #[inline(always)]
        fn $name(self $(, $other: Self)*) -> $output {
            several!(i < N => self.0[i].$name($($other.0[i]),*))
        }
    )+};
}

macro_rules! operators {
    ($($operator:ident $method:ident),+) => {$(
        impl<V: Copy + $operator<Output = V>, const N: usize> $operator for Several<V, N> {
            type Output = Self;
            each! { fn $method(self, other) -> Self; }
        }
    )+};
}

macro_rules! shifts {
    ($($operator:ident $method:ident),+) => {$(
        impl<V: Ints, const N: usize> $operator<u32> for Several<V, N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, bits: u32) -> Self {
                several!(i < N => self.0[i].$method(bits))
            }
        }
    )+};
}

operators!(Add add, Sub sub, Mul mul, Div div, BitAnd bitand, BitOr bitor, BitXor bitxor);
shifts!(Shl shl, Shr shr);

impl<S: Vectors, const N: usize> Vectors for Interleaved<S, N> {
    type F32 = Several<S::F32, N>;
    type I32 = Several<S::I32, N>;

    const LOOKS_UP: bool = S::LOOKS_UP;

    #[inline(always)]
    fn splat(self, value: f32) -> Self::F32 {
        Several([self.0.splat(value); N])
    }

    #[inline(always)]
    fn look_up(self, table: &[f32; MAX_LANES], indices: Self::I32) -> Self::F32 {
        several!(i < N => self.0.look_up(table, indices.0[i]))
    }
}

impl<V: Floats<Bits: Ints<Floats = V>>, const N: usize> Floats for Several<V, N> {
    type Mask = Several<V::Mask, N>;
    type Bits = Several<V::Bits, N>;

    each! {
        fn to_bits(self) -> Self::Bits;
        fn to_int(self) -> Self::Bits;
        fn is_nan(self) -> Self::Mask;
        fn min(self, other) -> Self;
        fn max(self, other) -> Self;
        fn abs(self) -> Self;
        fn sqrt(self) -> Self;
        fn copysign(self, sign) -> Self;
        fn less_than(self, other) -> Self::Mask;
        fn at_most(self, other) -> Self::Mask;
        fn equals(self, other) -> Self::Mask;
        fn round(self) -> Self;
        fn pow2(self) -> Self;
        fn times_pow2(self, exponent) -> Self;
    }

    /// Unless the steps of a polynomial are pinned, the compiler sorts them into chains again.
    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        several!(i < N => self.0[i].mul_add(factor.0[i], addend.0[i]).to_bits().pinned().as_floats())
    }

    #[inline(always)]
    fn select(mask: Self::Mask, if_set: Self, otherwise: Self) -> Self {
        several!(i < N => V::select(mask.0[i], if_set.0[i], otherwise.0[i]))
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        self.0.into_iter().map(V::sum).sum()
    }

    #[inline(always)]
    fn largest(self) -> f32 {
        self.0.into_iter().map(V::largest).fold(f32::NEG_INFINITY, f32::max)
    }
}

impl<V: Ints<Floats: Copy>, const N: usize> Ints for Several<V, N> {
    type Floats = Several<V::Floats, N>;

    each! {
        fn as_floats(self) -> Self::Floats;
        fn to_float(self) -> Self::Floats;
        fn add_pairs(self, other) -> Self;
        fn dot_pairs(self, other) -> Self;
        fn dot_small_bytes(self, signed) -> Self;
    }

    #[inline(always)]
    fn shr_signed(self, bits: u32) -> Self {
        several!(i < N => self.0[i].shr_signed(bits))
    }

    #[inline(always)]
    fn sum(self) -> i32 {
        self.0.into_iter().map(V::sum).fold(0, i32::wrapping_add)
    }
}
