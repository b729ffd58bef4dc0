//! Vectors as plain arrays: a model of every instruction set for tests, and the portable instruction set on other CPUs.

use crate::traits::{EXPONENT_IN_LOW_BITS, NO_FRACTION, times_pow2_in_halves};
use crate::{Bf16Dot, Bf16Matrix, Floats, Ints, MAX_LANES, QuadDot, QuadMatrix, Simd, Target, Vectors};

/// Every operation on lanes goes through this. Where it is only a model, it stays out of line: tiles of 16 lanes
/// would take many minutes to compile.
#[cfg_attr(any(target_arch = "aarch64", target_arch = "x86_64"), inline(never))]
#[cfg_attr(not(any(target_arch = "aarch64", target_arch = "x86_64")), inline(always))]
fn from_fn<T, const N: usize>(lane: impl FnMut(usize) -> T) -> [T; N] {
    std::array::from_fn(lane)
}

#[inline(always)]
fn map<T: Copy, U, const N: usize>(lanes: &[T; N], function: impl Fn(T) -> U) -> [U; N] {
    from_fn(|i| function(lanes[i]))
}

/// `N` lanes in plain Rust, on any CPU. `FUSED` says whether a multiply-add rounds once.
#[derive(Clone, Copy, Debug)]
pub struct Lanes<const N: usize, const FUSED: bool>;

/// `N` values of `f32`.
#[derive(Clone, Copy)]
pub struct F32xN<const N: usize, const FUSED: bool>([f32; N]);

/// `N` values of `i32`.
#[derive(Clone, Copy)]
pub struct I32xN<const N: usize, const FUSED: bool>([i32; N]);

impl<const N: usize, const FUSED: bool> Target for Lanes<N, FUSED> {
    const FEATURES: crate::Features = crate::Features::BASELINE;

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

impl<const N: usize, const FUSED: bool> Vectors for Lanes<N, FUSED> {
    type F32 = F32xN<N, FUSED>;
    type I32 = I32xN<N, FUSED>;

    const LOOKS_UP: bool = N == MAX_LANES;

    #[inline(always)]
    fn splat(self, value: f32) -> Self::F32 {
        F32xN([value; N])
    }

    fn look_up(self, table: &[f32; MAX_LANES], indices: Self::I32) -> Self::F32 {
        F32xN(map(&indices.0, |index| table[index as usize % MAX_LANES]))
    }
}

impl<const N: usize, const FUSED: bool> Simd for Lanes<N, FUSED> {
    const LANES: usize = N;
    const FUSES: bool = FUSED;

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> Self::F32 {
        // SAFETY: this reads exactly `LANES` values, which are readable, and needs no alignment.
        F32xN(unsafe { from.cast::<[f32; N]>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, vector: Self::F32) {
        // SAFETY: this writes exactly `LANES` values, which are writable, and needs no alignment.
        unsafe { to.cast::<[f32; N]>().write_unaligned(vector.0) }
    }

    #[inline(always)]
    unsafe fn load_u8(self, from: *const u8) -> Self::I32 {
        // SAFETY: this reads exactly `LANES` values, which are readable, and needs no alignment.
        I32xN(map(&unsafe { from.cast::<[u8; N]>().read_unaligned() }, i32::from))
    }

    #[inline(always)]
    unsafe fn store_u8(self, to: *mut u8, vector: Self::I32) {
        // SAFETY: this writes exactly `LANES` values, which are writable, and needs no alignment.
        unsafe { to.cast::<[u8; N]>().write_unaligned(map(&vector.0, |lane| lane as u8)) }
    }

    #[inline(always)]
    unsafe fn load_u16(self, from: *const u16) -> Self::I32 {
        // SAFETY: this reads exactly `LANES` values, which are readable, and needs no alignment.
        I32xN(map(&unsafe { from.cast::<[u16; N]>().read_unaligned() }, i32::from))
    }

    #[inline(always)]
    unsafe fn store_u16(self, to: *mut u16, vector: Self::I32) {
        // SAFETY: this writes exactly `LANES` values, which are writable, and needs no alignment.
        unsafe { to.cast::<[u16; N]>().write_unaligned(map(&vector.0, |lane| lane as u16)) }
    }

    fn transpose(self, square: &mut [Self::F32; MAX_LANES]) {
        let rows = *square;
        for (i, column) in square.iter_mut().enumerate().take(N) {
            column.0 = from_fn(|j| rows[j].0[i]);
        }
    }

    #[inline(always)]
    fn zip(self, a: Self::I32, b: Self::I32) -> [Self::I32; 2] {
        [0, N / 2].map(|first| I32xN(from_fn(|i| [a, b][i % 2].0[first + i / 2])))
    }
}

impl<const N: usize, const FUSED: bool> F32xN<N, FUSED> {
    #[inline(always)]
    fn zip(self, other: Self, function: impl Fn(f32, f32) -> f32) -> Self {
        Self(from_fn(|i| function(self.0[i], other.0[i])))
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
    type Bits = I32xN<N, FUSED>;

    #[inline(always)]
    fn to_bits(self) -> Self::Bits {
        I32xN(map(&self.0, |x| x.to_bits().cast_signed()))
    }

    #[inline(always)]
    fn to_int(self) -> Self::Bits {
        I32xN(map(&self.0, |x| if x < -(i32::MIN as f32) { x.round_ties_even() as i32 } else { i32::MIN }))
    }

    #[inline(always)]
    fn is_nan(self) -> [bool; N] {
        map(&self.0, f32::is_nan)
    }

    #[inline(always)]
    fn largest(self) -> f32 {
        self.0.into_iter().fold(f32::NEG_INFINITY, f32::max)
    }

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
    fn sqrt(self) -> Self {
        self.map(f32::sqrt)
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
    fn at_most(self, other: Self) -> [bool; N] {
        from_fn(|i| self.0[i] <= other.0[i])
    }

    #[inline(always)]
    fn equals(self, other: Self) -> [bool; N] {
        from_fn(|i| self.0[i] == other.0[i])
    }

    #[inline(always)]
    fn select(mask: [bool; N], if_set: Self, otherwise: Self) -> Self {
        Self(from_fn(|i| if mask[i] { if_set.0[i] } else { otherwise.0[i] }))
    }

    #[inline(always)]
    fn round(self) -> Self {
        self.map(|x| if N == MAX_LANES { x.round_ties_even() } else { (x + NO_FRACTION) - NO_FRACTION })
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

macro_rules! integer_operators {
    ($($operator:ident $method:ident $function:path),+) => {$(
        impl<const N: usize, const FUSED: bool> std::ops::$operator for I32xN<N, FUSED> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(from_fn(|i| $function(self.0[i], other.0[i])))
            }
        }
    )+};
}

integer_operators!(Add add i32::wrapping_add, Sub sub i32::wrapping_sub, Mul mul i32::wrapping_mul);
integer_operators!(BitAnd bitand i32::bitand, BitOr bitor i32::bitor, BitXor bitxor i32::bitxor);

impl<const N: usize, const FUSED: bool> std::ops::Shl<u32> for I32xN<N, FUSED> {
    type Output = Self;

    #[inline(always)]
    fn shl(self, bits: u32) -> Self {
        Self(map(&self.0, |x| x << bits))
    }
}

impl<const N: usize, const FUSED: bool> std::ops::Shr<u32> for I32xN<N, FUSED> {
    type Output = Self;

    #[inline(always)]
    fn shr(self, bits: u32) -> Self {
        Self(map(&self.0, |x| (x.cast_unsigned() >> bits).cast_signed()))
    }
}

#[inline(always)]
fn halves(lane: i32) -> [i32; 2] {
    [(lane as i16).into(), lane >> 16]
}

#[inline(always)]
fn from_halves(low: i32, high: i32) -> i32 {
    (low & 0xffff) | (high << 16)
}

#[inline(always)]
pub(crate) fn byte_products(unsigned: i32, signed: i32) -> [i32; 4] {
    from_fn(|i| i32::from(unsigned.to_le_bytes()[i]) * i32::from(signed.to_le_bytes()[i].cast_signed()))
}

impl<const N: usize, const FUSED: bool> Ints for I32xN<N, FUSED> {
    type Floats = F32xN<N, FUSED>;

    #[inline(always)]
    fn as_floats(self) -> Self::Floats {
        F32xN(map(&self.0, |x| f32::from_bits(x.cast_unsigned())))
    }

    #[inline(always)]
    fn to_float(self) -> Self::Floats {
        F32xN(map(&self.0, |x| x as f32))
    }

    #[inline(always)]
    fn shr_signed(self, bits: u32) -> Self {
        Self(map(&self.0, |x| x >> bits))
    }

    #[inline(always)]
    fn sum(self) -> i32 {
        self.0.into_iter().fold(0, i32::wrapping_add)
    }

    #[inline(always)]
    fn add_pairs(self, other: Self) -> Self {
        Self(from_fn(|i| {
            let (a, b) = (halves(self.0[i]), halves(other.0[i]));
            from_halves(a[0] + b[0], a[1] + b[1])
        }))
    }

    #[inline(always)]
    fn dot_pairs(self, other: Self) -> Self {
        Self(from_fn(|i| {
            let (a, b) = (halves(self.0[i]), halves(other.0[i]));
            (a[0] * b[0]).wrapping_add(a[1] * b[1])
        }))
    }

    #[inline(always)]
    fn dot_small_bytes(self, signed: Self) -> Self {
        Self(from_fn(|i| {
            let [a, b, c, d] = byte_products(self.0[i], signed.0[i]);
            from_halves(a + b, c + d)
        }))
    }
}

impl<const N: usize, const FUSED: bool> QuadDot for Lanes<N, FUSED> {
    type Simd = Self;

    #[inline(never)]
    fn dot_quads(
        self,
        sums: I32xN<N, FUSED>,
        unsigned: I32xN<N, FUSED>,
        signed: I32xN<N, FUSED>,
    ) -> I32xN<N, FUSED> {
        sums + I32xN(from_fn(|i| byte_products(unsigned.0[i], signed.0[i]).into_iter().sum()))
    }
}

impl<const N: usize, const FUSED: bool> Bf16Dot for Lanes<N, FUSED> {
    type Simd = Self;

    #[inline(never)]
    fn dot_bf16(self, sums: F32xN<N, FUSED>, a: I32xN<N, FUSED>, b: I32xN<N, FUSED>) -> F32xN<N, FUSED> {
        F32xN(from_fn(|i| {
            let (a, b) = (bf16_halves(a.0[i]), bf16_halves(b.0[i]));
            [1, 0].into_iter().fold(flush(sums.0[i]), |sum, half| flush(a[half].mul_add(b[half], sum)))
        }))
    }
}

impl<const N: usize, const FUSED: bool> QuadMatrix for Lanes<N, FUSED> {
    #[inline(never)]
    fn multiply_quads(
        self,
        sums: I32xN<N, FUSED>,
        a: I32xN<N, FUSED>,
        b: I32xN<N, FUSED>,
    ) -> I32xN<N, FUSED> {
        matrix_steps(a, b).into_iter().fold(sums, |sums, (a, b)| self.dot_quads(sums, a, b))
    }
}

impl<const N: usize, const FUSED: bool> Bf16Matrix for Lanes<N, FUSED> {
    #[inline(never)]
    fn multiply_bf16(self, sums: F32xN<N, FUSED>, a: I32xN<N, FUSED>, b: I32xN<N, FUSED>) -> F32xN<N, FUSED> {
        matrix_steps(a, b).into_iter().fold(sums, |sums, (a, b)| self.dot_bf16(sums, a, b))
    }
}

/// The operands of the two dot products that make a product of 2×2 matrices.
fn matrix_steps<const N: usize, const FUSED: bool>(
    a: I32xN<N, FUSED>,
    b: I32xN<N, FUSED>,
) -> [(I32xN<N, FUSED>, I32xN<N, FUSED>); 2] {
    [0, 1]
        .map(|k| (I32xN(from_fn(|i| a.0[i / 2 * 2 + k])), I32xN(from_fn(|i| b.0[i / 4 * 4 + i % 2 * 2 + k]))))
}

/// Zero in the place of a subnormal.
pub(crate) fn flush(x: f32) -> f32 {
    if x.is_subnormal() { 0f32.copysign(x) } else { x }
}

/// The lower and the upper bf16 of a lane, as a dot product sees them.
pub(crate) fn bf16_halves(lane: i32) -> [f32; 2] {
    halves(lane).map(|half| flush(f32::from_bits((half << 16).cast_unsigned())))
}
