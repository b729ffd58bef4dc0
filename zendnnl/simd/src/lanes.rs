//! Vectors as plain arrays: a model of every level for tests, and the portable level on other CPUs.

use std::array::from_fn;

use crate::traits::{EXPONENT_IN_LOW_BITS, NO_FRACTION, times_pow2_in_halves};
use crate::{Floats, MAX_LANES, Simd, Target};

/// `N` lanes in plain Rust, on any CPU. `FUSED` says whether a multiply-add rounds once.
#[derive(Clone, Copy, Debug)]
pub struct Lanes<const N: usize, const FUSED: bool>;

/// `N` values of `f32`.
#[derive(Clone, Copy)]
pub struct F32xN<const N: usize, const FUSED: bool>([f32; N]);

impl<const N: usize, const FUSED: bool> Target for Lanes<N, FUSED> {
    fn detect() -> Option<Self> {
        Some(Self)
    }

    #[inline(always)]
    unsafe fn assume() -> Self {
        Self
    }

    #[inline(always)]
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }
}

impl<const N: usize, const FUSED: bool> Simd for Lanes<N, FUSED> {
    const LANES: usize = N;
    type F32 = F32xN<N, FUSED>;

    #[inline(always)]
    fn splat(self, value: f32) -> Self::F32 {
        F32xN([value; N])
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> Self::F32 {
        // SAFETY: the caller vouches for the memory.
        F32xN(unsafe { from.cast::<[f32; N]>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, vector: Self::F32) {
        // SAFETY: the caller vouches for the memory.
        unsafe { to.cast::<[f32; N]>().write_unaligned(vector.0) }
    }

    #[inline(always)]
    fn transpose(self, square: &mut [Self::F32; MAX_LANES]) {
        let rows = *square;
        for (i, column) in square.iter_mut().enumerate().take(N) {
            column.0 = from_fn(|j| rows[j].0[i]);
        }
    }
}

impl<const N: usize, const FUSED: bool> F32xN<N, FUSED> {
    #[inline(always)]
    fn zip(mut self, other: Self, function: impl Fn(f32, f32) -> f32) -> Self {
        for i in 0..N {
            self.0[i] = function(self.0[i], other.0[i]);
        }
        self
    }

    #[inline(always)]
    fn map(self, function: impl Fn(f32) -> f32) -> Self {
        self.zip(self, |x, _| function(x))
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident),+) => {$(
        impl<const N: usize, const FUSED: bool> std::ops::$operator for F32xN<N, FUSED> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.zip(other, std::ops::$operator::$method)
            }
        }
    )+};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl<const N: usize, const FUSED: bool> Floats for F32xN<N, FUSED> {
    type Mask = [bool; N];

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        if FUSED {
            Self(from_fn(|i| self.0[i].mul_add(factor.0[i], addend.0[i])))
        } else {
            self * factor + addend
        }
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        self.zip(other, |a, b| if a < b { a } else { b })
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        self.zip(other, |a, b| if a > b { a } else { b })
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self.map(f32::abs)
    }

    #[inline(always)]
    fn copysign(self, sign: Self) -> Self {
        self.zip(sign, f32::copysign)
    }

    #[inline(always)]
    fn less_than(self, other: Self) -> [bool; N] {
        from_fn(|i| self.0[i] < other.0[i])
    }

    #[inline(always)]
    fn select(mask: [bool; N], if_set: Self, otherwise: Self) -> Self {
        Self(from_fn(|i| if mask[i] { if_set.0[i] } else { otherwise.0[i] }))
    }

    #[inline(always)]
    fn round(self) -> Self {
        self.map(|x| (x + NO_FRACTION) - NO_FRACTION)
    }

    #[inline(always)]
    fn pow2(self) -> Self {
        self.map(|x| f32::from_bits((x + EXPONENT_IN_LOW_BITS).to_bits() << 23))
    }

    #[inline(always)]
    fn times_pow2(self, exponent: Self) -> Self {
        times_pow2_in_halves(Lanes::<N, FUSED>, self, exponent)
    }

    #[inline(always)]
    fn sum(mut self) -> f32 {
        let mut half = N / 2;
        while half > 0 {
            for i in 0..half {
                self.0[i] += self.0[i + half];
            }
            half /= 2;
        }
        self.0[0]
    }
}
