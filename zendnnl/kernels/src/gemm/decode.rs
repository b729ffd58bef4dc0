//! How the stored form of B becomes the words that are multiplied.
//!
//! A few rows of A decode in registers, inside the micro-kernel. For more, a block is expanded once
//! into scratch memory. Both go through the same operations, so they give the same bits.

use zendnnl_simd::{Floats, Ints, Simd};

use super::panels::{Strip, WORD};
use super::tables::Groups;

/// The float that has an integer below 2²³ in its low bits, when that integer is zero.
const INTEGER_BASE: f32 = (1 << 23) as f32;

pub trait Decode {
    /// The words that one step of a panel gives for each column.
    const PARTS: usize;
    /// Whether there is nothing to decode.
    const IS_WORDS: bool = false;
    /// Whether those are integers that a [`Dequantizer`] has yet to turn into weights.
    const NEEDS_SCALES: bool = false;
    /// Whether decoding needs more registers than the largest tile leaves.
    const NEEDS_ROOM: bool = false;

    /// # Safety
    /// That vector of the step is readable.
    unsafe fn word<S: Simd>(simd: S, step: *const u8, vector: usize, part: usize) -> S::I32;
}

/// Stored as they are multiplied.
pub struct Words;

impl Decode for Words {
    const PARTS: usize = 1;
    const IS_WORDS: bool = true;

    #[inline(always)]
    unsafe fn word<S: Simd>(simd: S, step: *const u8, vector: usize, _: usize) -> S::I32 {
        // SAFETY: the caller vouches for the memory.
        unsafe { simd.load(step.add(vector * S::LANES * WORD).cast()) }.to_bits()
    }
}

/// Pairs of bf16 into two f32, by a shift and a mask.
pub struct Bf16ToF32;

impl Decode for Bf16ToF32 {
    const PARTS: usize = 2;

    #[inline(always)]
    unsafe fn word<S: Simd>(simd: S, step: *const u8, vector: usize, part: usize) -> S::I32 {
        // SAFETY: the caller vouches for the memory.
        let pair = unsafe { Words::word(simd, step, vector, 0) };
        if part == 0 { pair << 16 } else { pair & simd.splat_int(!0xffff) }
    }
}

pub struct F16ToF32;

impl Decode for F16ToF32 {
    const PARTS: usize = 1;

    #[inline(always)]
    unsafe fn word<S: Simd>(simd: S, step: *const u8, vector: usize, _: usize) -> S::I32 {
        // SAFETY: the caller vouches for the memory.
        unsafe { simd.load_f16(step.cast::<u16>().add(vector * S::LANES)) }.to_bits()
    }
}

/// Quads of codes of `BITS` bits into one quad of bytes, two pairs of `i16`, or four floats.
pub struct Codes<const BITS: usize, const PARTS: usize>;

impl<const BITS: usize, const PARTS: usize> Decode for Codes<BITS, PARTS> {
    const PARTS: usize = PARTS;
    const NEEDS_SCALES: bool = PARTS == 4;
    const NEEDS_ROOM: bool = Self::NEEDS_SCALES || (BITS == 4 && PARTS == 2);

    #[inline(always)]
    unsafe fn word<S: Simd>(simd: S, step: *const u8, vector: usize, part: usize) -> S::I32 {
        let vectors_per_byte = 8 / BITS;
        // SAFETY: the caller vouches for the memory.
        let stored = unsafe { Words::word(simd, step, vector / vectors_per_byte, 0) };
        let places = match PARTS {
            1 => 0x0101_0101u32,
            2 => 0x0001_0001,
            _ => 1,
        };
        let shift = 8 * part + BITS * (vector % vectors_per_byte);
        let codes = (stored >> shift as u32) & simd.splat_int((places * ((1 << BITS) - 1)).cast_signed());
        if Self::NEEDS_SCALES { codes | simd.splat(INTEGER_BASE).to_bits() } else { codes }
    }
}

/// What the codes of one vector of columns stand for, in one group.
#[derive(Clone, Copy)]
pub struct Dequantizer<S: Simd> {
    zero: S::F32,
    scale: S::F32,
    offset: S::F32,
}

impl<S: Simd> Dequantizer<S> {
    /// One for each of `VECTORS` vectors of a panel, from vector `first` on.
    ///
    /// # Safety
    /// The tables have those columns.
    #[inline(always)]
    pub unsafe fn load<const VECTORS: usize>(
        simd: S,
        groups: &Groups,
        panel: usize,
        first: usize,
    ) -> [Self; VECTORS] {
        // SAFETY: the caller vouches for the tables.
        let [scales, zero_points, offsets]: [[S::F32; VECTORS]; 3] = unsafe {
            [
                groups.scales.floats(simd, panel, first, 1.0),
                groups.zero_points.floats(simd, panel, first, 0.0),
                groups.offsets.floats(simd, panel, first, 0.0),
            ]
        };
        let base = simd.splat(INTEGER_BASE + groups.midpoint as f32);
        let mut all = [Self::unused(simd); VECTORS];
        for i in 0..VECTORS {
            all[i] = Self { zero: base + zero_points[i], scale: scales[i], offset: offsets[i] };
        }
        all
    }

    /// For codes that have only a scale.
    #[inline(always)]
    pub fn symmetric(simd: S, midpoint: i32, scale: S::F32) -> Self {
        Self { zero: simd.splat(INTEGER_BASE + midpoint as f32), scale, offset: simd.splat(0.0) }
    }

    #[inline(always)]
    pub fn unused(simd: S) -> Self {
        Self { zero: simd.splat(0.0), scale: simd.splat(0.0), offset: simd.splat(0.0) }
    }

    /// Finishes a word from `D`.
    #[inline(always)]
    pub fn apply<D: Decode>(&self, word: S::I32) -> S::I32 {
        if D::NEEDS_SCALES { self.weights(word) } else { word }
    }

    /// The same for a code in each lane, with zeros above it.
    #[inline(always)]
    pub fn apply_to_codes(&self, simd: S, codes: S::I32) -> S::I32 {
        self.weights(codes | simd.splat(INTEGER_BASE).to_bits())
    }

    #[inline(always)]
    fn weights(&self, word: S::I32) -> S::I32 {
        (word.as_floats() - self.zero).mul_add(self.scale, self.offset).to_bits()
    }
}

/// Expands `steps` steps of one panel into dense rows of words.
///
/// # Safety
/// The CPU has the function's level, the strip and its groups have those steps, and `to` has room.
pub type ExpandFn = unsafe fn(&Strip, &Groups, usize, *mut u8) -> Strip;

/// An [`ExpandFn`].
pub unsafe fn expand<S: Simd, D: Decode>(strip: &Strip, groups: &Groups, steps: usize, to: *mut u8) -> Strip {
    /// Few enough steps to stay in the first-level cache until each vector has had its turn.
    const BAND: usize = 32;
    let vectors = strip.cols.div_ceil(S::LANES);
    let (stride, mut band_groups) = (vectors * S::LANES * WORD, *groups);
    // SAFETY: the caller vouches for the level and the memory.
    unsafe {
        on_level!(|simd: S| for first in (0..steps).step_by(BAND) {
            let mut groups = band_groups;
            for vector in 0..vectors {
                groups = band_groups;
                let mut dequantizer = Dequantizer::unused(simd);
                if D::NEEDS_SCALES {
                    [dequantizer] = Dequantizer::load(simd, &groups, 0, vector);
                }
                for step in first..steps.min(first + BAND) {
                    for part in 0..D::PARTS {
                        if D::NEEDS_SCALES {
                            if groups.next_if_spent() {
                                [dequantizer] = Dequantizer::load(simd, &groups, 0, vector);
                            }
                            groups.left -= 1;
                        }
                        let word = dequantizer.apply::<D>(D::word(
                            simd,
                            strip.start.add(step * strip.stride),
                            vector,
                            part,
                        ));
                        simd.store(
                            to.add((step * D::PARTS + part) * stride + vector * S::LANES * WORD).cast(),
                            word.as_floats(),
                        );
                    }
                }
            }
            band_groups = groups;
        });
    }
    Strip { start: to, cols: strip.cols, stride, panel_stride: 0 }
}
