//! What every instruction set provides.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Shl, Shr, Sub};

use crate::{Features, half};

/// The most 32-bit lanes that any instruction set has.
pub const MAX_LANES: usize = 16;

/// A proof that the CPU and the operating system allow a set of instructions.
pub trait Target: Copy + Send + Sync + 'static {
    /// The feature bits that code for this target needs.
    const FEATURES: Features;

    /// The proof, if it holds here.
    fn detect() -> Option<Self>;

    /// The proof, taken on trust.
    ///
    /// # Safety
    /// [`Target::detect`] must succeed on this machine.
    unsafe fn assume() -> Self;

    /// Runs `body`, an `#[inline(always)]` closure, compiled with these instructions.
    fn run<R>(self, body: impl FnOnce() -> R) -> R;
}

/// Makes vectors: all that a function of each lane by itself needs.
pub trait Vectors: Copy {
    /// A vector of `f32`.
    type F32: Floats<Bits = Self::I32>;

    /// A vector of `i32`, which also serves as pairs of `i16` and as quads of bytes.
    type I32: Ints<Floats = Self::F32>;

    /// Whether the instruction set has [`Vectors::look_up`], as a single instruction, and a [`Floats::round`] that
    /// ignores the rounding mode.
    const LOOKS_UP: bool = false;

    /// `value` in every lane.
    fn splat(self, value: f32) -> Self::F32;

    /// `value` in every lane.
    #[inline(always)]
    fn splat_int(self, value: i32) -> Self::I32 {
        self.splat(f32::from_bits(value.cast_unsigned())).to_bits()
    }

    /// The entries that the low four bits of each lane choose.
    fn look_up(self, _table: &[f32; MAX_LANES], _indices: Self::I32) -> Self::F32 {
        unreachable!("this instruction set has no look-up")
    }
}

/// Loads and stores the vectors of one instruction set. Pointers need no alignment.
pub trait Simd: Target + Vectors {
    /// The 32-bit lanes in a vector.
    const LANES: usize;

    /// The vectors that the registers hold.
    const REGISTERS: usize = 16;

    /// Whether [`Floats::mul_add`] rounds once.
    const FUSES: bool = true;

    /// Loads a vector.
    ///
    /// # Safety
    /// `LANES` values must be readable.
    unsafe fn load(self, from: *const f32) -> Self::F32;

    /// Loads the first `count` lanes, at most `LANES`, and zeroes the rest.
    ///
    /// # Safety
    /// `count` values must be readable.
    #[inline(always)]
    unsafe fn load_first(self, from: *const f32, count: usize) -> Self::F32 {
        let mut padded = [0.0; MAX_LANES];
        for (i, value) in padded.iter_mut().enumerate().take(Self::LANES) {
            if i < count {
                // SAFETY: `i` is below `count`, so that value is readable.
                *value = unsafe { from.add(i).read_unaligned() };
            }
        }
        // SAFETY: the array holds a whole vector.
        unsafe { self.load(padded.as_ptr()) }
    }

    /// Stores a vector.
    ///
    /// # Safety
    /// `LANES` values must be writable.
    unsafe fn store(self, to: *mut f32, vector: Self::F32);

    /// Stores the first `count` lanes, at most `LANES`.
    ///
    /// # Safety
    /// `count` values must be writable.
    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, vector: Self::F32, count: usize) {
        let mut padded = [0.0; MAX_LANES];
        // SAFETY: the array holds a whole vector.
        unsafe { self.store(padded.as_mut_ptr(), vector) };
        for (i, value) in padded.into_iter().enumerate().take(Self::LANES) {
            if i < count {
                // SAFETY: `i` is below `count`, so that value is writable.
                unsafe { to.add(i).write_unaligned(value) };
            }
        }
    }

    /// Loads a byte into each lane, with zeros above it.
    ///
    /// # Safety
    /// `LANES` bytes must be readable.
    unsafe fn load_u8(self, from: *const u8) -> Self::I32;

    /// Loads 16 bits into each lane, with zeros above them.
    ///
    /// # Safety
    /// `LANES` values must be readable.
    unsafe fn load_u16(self, from: *const u16) -> Self::I32;

    /// Loads the first `count` of `LANES` bytes, as [`Simd::load_u8`] does, and zeroes the other lanes.
    ///
    /// # Safety
    /// `count` bytes must be readable.
    #[inline(always)]
    unsafe fn load_first_u8(self, from: *const u8, count: usize) -> Self::I32 {
        let mut padded = [0; MAX_LANES];
        // SAFETY: only `count` values are copied, and the array holds a whole vector.
        unsafe {
            padded.as_mut_ptr().copy_from_nonoverlapping(from, count);
            self.load_u8(padded.as_ptr())
        }
    }

    /// Loads the first `count` of `LANES` values, as [`Simd::load_u16`] does, and zeroes the other lanes.
    ///
    /// # Safety
    /// `count` values must be readable.
    #[inline(always)]
    unsafe fn load_first_u16(self, from: *const u16, count: usize) -> Self::I32 {
        let mut padded = [0u16; MAX_LANES];
        // SAFETY: only `count` values are copied, and the array holds a whole vector.
        unsafe {
            padded.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(from.cast(), 2 * count);
            self.load_u16(padded.as_ptr())
        }
    }

    /// Stores lanes that are from 0 to 255 as bytes.
    ///
    /// # Safety
    /// `LANES` bytes must be writable.
    unsafe fn store_u8(self, to: *mut u8, vector: Self::I32);

    /// Stores lanes that are from 0 to 65535 as 16 bits each.
    ///
    /// # Safety
    /// `LANES` values must be writable.
    unsafe fn store_u16(self, to: *mut u16, vector: Self::I32);

    /// Stores the low 16 bits of every lane, and after those the high 16 bits of every lane.
    ///
    /// # Safety
    /// Twice `LANES` values must be writable.
    #[inline(always)]
    unsafe fn store_unzipped_u16(self, to: *mut u16, vector: Self::I32) {
        // SAFETY: each half goes to its own `LANES` values.
        unsafe {
            self.store_u16(to, vector & self.splat_int(0xffff));
            self.store_u16(to.add(Self::LANES), vector >> 16);
        }
    }

    /// Loads and widens f16.
    ///
    /// # Safety
    /// `LANES` values must be readable.
    #[inline(always)]
    unsafe fn load_f16(self, from: *const u16) -> Self::F32 {
        // SAFETY: this reads exactly `LANES` values, which are readable, and needs no alignment.
        half::from_f16(self, unsafe { self.load_u16(from) })
    }

    /// Rounds to the nearest f16, with ties to even, and stores that.
    ///
    /// # Safety
    /// `LANES` values must be writable.
    #[inline(always)]
    unsafe fn store_f16(self, to: *mut u16, vector: Self::F32) {
        // SAFETY: this writes exactly `LANES` values, which are writable, and needs no alignment.
        unsafe { self.store_u16(to, half::to_f16(self, vector)) }
    }

    /// Transposes the square that the first `LANES` vectors form. Only bits are moved.
    fn transpose(self, square: &mut [Self::F32; MAX_LANES]);

    /// Loads 16 bytes for each lane, `stride` bytes apart, and transposes them. Vector i has word i of each.
    ///
    /// # Safety
    /// Those bytes must be readable.
    #[inline(always)]
    unsafe fn load_quads(self, from: *const u8, stride: usize) -> [Self::I32; 4] {
        let mut square = [self.splat(0.0); MAX_LANES];
        for (lane, quad) in square.iter_mut().enumerate().take(Self::LANES) {
            // SAFETY: either load reads the four words of one lane.
            *quad = unsafe {
                let from = from.add(lane * stride).cast();
                if Self::LANES == 4 { self.load(from) } else { self.load_first(from, 4) }
            };
        }
        self.transpose(&mut square);
        [square[0].to_bits(), square[1].to_bits(), square[2].to_bits(), square[3].to_bits()]
    }

    /// [`load_quads`](Self::load_quads) for 32 bytes.
    ///
    /// # Safety
    /// Those bytes must be readable.
    #[inline(always)]
    unsafe fn load_octs(self, from: *const u8, stride: usize) -> [[Self::I32; 4]; 2] {
        // SAFETY: these are the two halves of those bytes.
        unsafe { [self.load_quads(from, stride), self.load_quads(from.add(16), stride)] }
    }

    /// Replaces each byte, which is below 16, by that entry of the table.
    #[inline(always)]
    fn look_up_bytes(self, table: &[u8; 16], indices: Self::I32) -> Self::I32 {
        let mut bytes = [0u8; 4 * MAX_LANES];
        // SAFETY: the array holds a whole vector.
        unsafe {
            self.store(bytes.as_mut_ptr().cast(), indices.as_floats());
            for byte in &mut bytes[..4 * Self::LANES] {
                *byte = table[usize::from(*byte % 16)];
            }
            self.load(bytes.as_ptr().cast()).to_bits()
        }
    }

    /// In each lane, the lane of `vector` that its index names, which is below `LANES`.
    #[inline(always)]
    fn permute(self, vector: Self::F32, indices: Self::I32) -> Self::F32 {
        let (mut values, mut lanes) = ([0.0; MAX_LANES], [0.0f32; MAX_LANES]);
        self.store_slice(&mut values, vector);
        self.store_slice(&mut lanes, indices.as_floats());
        for lane in &mut lanes[..Self::LANES] {
            *lane = values[lane.to_bits() as usize % Self::LANES];
        }
        self.load_slice(&lanes)
    }

    /// The lanes of `a` and `b` in turn: first those of their lower halves, and then those of their upper ones.
    fn zip(self, a: Self::I32, b: Self::I32) -> [Self::I32; 2];

    /// Loads the start of a slice, padded with zeros if it is short.
    #[inline(always)]
    fn load_slice(self, from: &[f32]) -> Self::F32 {
        // SAFETY: neither load passes the end of the slice.
        unsafe {
            if from.len() >= Self::LANES {
                self.load(from.as_ptr())
            } else {
                self.load_first(from.as_ptr(), from.len())
            }
        }
    }

    /// Stores as many lanes as fit at the start of a slice.
    #[inline(always)]
    fn store_slice(self, to: &mut [f32], vector: Self::F32) {
        // SAFETY: neither store passes the end of the slice.
        unsafe {
            if to.len() >= Self::LANES {
                self.store(to.as_mut_ptr(), vector);
            } else {
                self.store_first(to.as_mut_ptr(), vector, to.len());
            }
        }
    }
}

/// Lane-wise arithmetic on a vector of `f32`.
pub trait Floats:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    /// The outcome of a comparison.
    type Mask: Copy;

    /// The vector of integers of the same width.
    type Bits;

    /// The same bits, as integers.
    fn to_bits(self) -> Self::Bits;

    /// The nearest integer, with ties to even. It is `i32::MIN` for NaN and for what does not fit.
    fn to_int(self) -> Self::Bits;

    /// Where the value is NaN.
    fn is_nan(self) -> Self::Mask;

    /// `self * factor + addend`, rounded once if the instruction set [fuses](Simd::FUSES) them.
    fn mul_add(self, factor: Self, addend: Self) -> Self;

    /// `a.mul_add(b, self)`, in the register of `self`.
    #[inline(always)]
    fn add_product(self, a: Self, b: Self) -> Self {
        a.mul_add(b, self)
    }

    /// The smaller value; `other` if they are equal or either is NaN.
    fn min(self, other: Self) -> Self;

    /// The larger value; `other` if they are equal or either is NaN.
    fn max(self, other: Self) -> Self;

    /// The magnitude.
    fn abs(self) -> Self;

    /// The square root, correctly rounded.
    fn sqrt(self) -> Self;

    /// The magnitude of `self` with the sign of `sign`.
    fn copysign(self, sign: Self) -> Self;

    /// Where `self < other`, which is nowhere that either is NaN.
    fn less_than(self, other: Self) -> Self::Mask;

    /// Where `self <= other`, likewise.
    fn at_most(self, other: Self) -> Self::Mask;

    /// Where `self == other`, likewise.
    fn equals(self, other: Self) -> Self::Mask;

    /// `if_set` where the mask is set, and `otherwise` elsewhere.
    fn select(mask: Self::Mask, if_set: Self, otherwise: Self) -> Self;

    /// The nearest whole number, with ties to even, for magnitudes up to 2²².
    fn round(self) -> Self;

    /// 2 to the power of a whole number from -126 to 127.
    fn pow2(self) -> Self;

    /// `self` times 2 to the power of a whole number from -252 to 254, with gradual underflow.
    fn times_pow2(self, exponent: Self) -> Self;

    /// The sum of the lanes, added in an order that is fixed for each instruction set.
    fn sum(self) -> f32;

    /// The largest lane, where none is NaN.
    fn largest(self) -> f32;
}

/// Lane-wise arithmetic on a vector of `i32`. It wraps, and `>>` shifts zeros in. Shifts are below 32.
pub trait Ints:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + Shl<u32, Output = Self>
    + Shr<u32, Output = Self>
{
    /// The vector of floats of the same width.
    type Floats;

    /// The same bits, as floats.
    fn as_floats(self) -> Self::Floats;

    /// The nearest `f32`.
    fn to_float(self) -> Self::Floats;

    /// Shifts right, and copies the sign in.
    fn shr_signed(self, bits: u32) -> Self;

    /// The sum of the lanes.
    fn sum(self) -> i32;

    /// The same vector, computed by this point and held in a register. Left alone, the compiler
    /// interleaves the steps of an unrolled loop until their accumulators spill.
    #[inline(always)]
    fn pinned(self) -> Self {
        self
    }

    /// The sum, in the register of `self`.
    #[inline(always)]
    fn add_in_place(self, other: Self) -> Self {
        self + other
    }

    /// Adds as `i16`.
    fn add_pairs(self, other: Self) -> Self;

    /// The dot product of each pair of `i16` with the other's.
    fn dot_pairs(self, other: Self) -> Self;

    /// `self` plus [`Ints::dot_pairs`].
    #[inline(always)]
    fn add_dot_pairs(self, a: Self, b: Self) -> Self {
        self.add_in_place(a.dot_pairs(b))
    }

    /// The dot product of each two unsigned bytes with the other's two signed ones, as an `i16`.
    /// Only for values whose sum fits one: some instruction sets saturate, and others wrap.
    fn dot_small_bytes(self, signed: Self) -> Self;
}

/// An instruction for the dot product of four bytes.
pub trait QuadDot: Target {
    /// The instruction set that it extends.
    type Simd: Simd;

    /// What each unsigned byte loses before it is multiplied. It is 128 where both sides must be signed.
    const OFFSET: i32 = 0;

    /// `sums` plus the dot product of each quad of unsigned bytes with one of signed bytes. It wraps.
    fn dot_quads(
        self,
        sums: I32<Self::Simd>,
        unsigned: I32<Self::Simd>,
        signed: I32<Self::Simd>,
    ) -> I32<Self::Simd>;
}

/// An instruction for the dot product of two bf16.
pub trait Bf16Dot: Target {
    /// The instruction set that it extends.
    type Simd: Simd;

    /// `sums` plus both products. Subnormal inputs and results count as zero.
    ///
    /// On x86, the product of the upper values is added and then that of the lower ones, each rounded once, to even.
    /// On Arm, the products are added to each other first, and each step rounds to odd.
    fn dot_bf16(self, sums: F32<Self::Simd>, a: I32<Self::Simd>, b: I32<Self::Simd>) -> F32<Self::Simd>;
}

/// An instruction that multiplies 2×2 matrices of lanes of four bytes, in each 128 bits.
pub trait QuadMatrix: QuadDot {
    /// Lane `2i + j` of `sums` gains the dot products of lanes `2i` and `2i + 1` of `unsigned` with lanes `2j` and `2j + 1`
    /// of `signed`.
    fn multiply_quads(
        self,
        sums: I32<Self::Simd>,
        unsigned: I32<Self::Simd>,
        signed: I32<Self::Simd>,
    ) -> I32<Self::Simd>;
}

/// The same for lanes of two bf16.
pub trait Bf16Matrix: Bf16Dot {
    /// It gives the bits of two [`dot_bf16`](Bf16Dot::dot_bf16) in turn.
    fn multiply_bf16(self, sums: F32<Self::Simd>, a: I32<Self::Simd>, b: I32<Self::Simd>) -> F32<Self::Simd>;
}

/// The vector of floats of an instruction set.
pub type F32<S> = <S as Vectors>::F32;

/// The vector of integers of an instruction set.
pub type I32<S> = <S as Vectors>::I32;

/// A sum with this has no room for a fraction, which rounds without a rounding instruction.
pub(crate) const NO_FRACTION: f32 = (3 << 22) as f32;

/// Adding this leaves a whole number, biased as an exponent, in the low bits of an `f32`.
pub(crate) const EXPONENT_IN_LOW_BITS: f32 = NO_FRACTION + 127.0;

/// [`Floats::times_pow2`] in two steps, each by a power that is a normal number.
#[inline(always)]
pub(crate) fn times_pow2_in_halves<S: Simd>(simd: S, value: S::F32, exponent: S::F32) -> S::F32 {
    let half = (exponent * simd.splat(0.5)).round();
    value * half.pow2() * (exponent - half).pow2()
}
