//! Unpacking and dequantising packed B into the lanes that are multiplied.
//!
//! For a small M the micro-kernel does this in registers. For a larger one, a micro-panel is unpacked once into
//! scratch memory. Both run the same operations, so they give the same bits.

use std::ops::Range;

use zendnnl_simd::{Floats, Ints, Simd, half, unrolled, with_target};

use crate::layout::rhs::{FP8, INT4};
use crate::layout::{LANE_BYTES, MicroPanels};
use crate::params::RhsParams;

/// 2²³. OR-ing a small integer into its bits gives the float 2²³ + integer, which is cheaper than a conversion.
const MAGIC: f32 = (1 << 23) as f32;

/// One way to unpack a step of B.
pub(crate) trait Unpack {
    /// The lanes that one step gives for each column.
    const PARTS: usize;
    /// Whether the step is those lanes already.
    const IS_IDENTITY: bool = false;
    /// Whether the lanes have yet to go through [`dequantize`](Self::dequantize).
    const DEQUANTIZES: bool = false;
    /// Whether it needs more registers than a full tile leaves.
    const NEEDS_REGISTERS: bool = false;
    /// Whether it has so many steps and constants that it is only ever done into memory.
    const IS_LONG: bool = false;

    /// Part number `part` of one vector of columns.
    ///
    /// # Safety
    /// That vector of the step is readable.
    unsafe fn unpack<S: Simd>(simd: S, step: *const u8, vector: usize, part: usize) -> S::I32;

    /// Turns such a part into floats, if it is not ready to be multiplied.
    #[inline(always)]
    fn dequantize<S: Simd>(_simd: S, lanes: S::I32, _with: &Dequantizer<S>) -> S::I32 {
        lanes
    }
}

/// B is stored as it is multiplied.
pub(crate) struct AsStored;

impl Unpack for AsStored {
    const PARTS: usize = 1;
    const IS_IDENTITY: bool = true;

    #[inline(always)]
    unsafe fn unpack<S: Simd>(simd: S, step: *const u8, vector: usize, _: usize) -> S::I32 {
        // SAFETY: each column has one lane in the step.
        unsafe { simd.load(step.add(vector * S::LANES * LANE_BYTES).cast()) }.to_bits()
    }
}

/// A pair of bf16 into two f32, by a shift and a mask.
pub(crate) struct Bf16ToF32;

impl Unpack for Bf16ToF32 {
    const PARTS: usize = 2;

    #[inline(always)]
    unsafe fn unpack<S: Simd>(simd: S, step: *const u8, vector: usize, part: usize) -> S::I32 {
        // SAFETY: each column has one lane in the step.
        let pair = unsafe { AsStored::unpack(simd, step, vector, 0) };
        if part == 0 { pair << 16 } else { pair & simd.splat_int(!0xffff) }
    }
}

/// One f16 into one f32.
pub(crate) struct F16ToF32;

impl Unpack for F16ToF32 {
    const PARTS: usize = 1;

    #[inline(always)]
    unsafe fn unpack<S: Simd>(simd: S, step: *const u8, vector: usize, _: usize) -> S::I32 {
        // SAFETY: each column has one f16 in the step.
        unsafe { simd.load_f16(step.cast::<u16>().add(vector * S::LANES)) }.to_bits()
    }
}

/// Four quants of `BITS` bits into `PARTS` lanes: one of i8x4, or two of i16x2.
pub(crate) struct Quants<const BITS: usize, const PARTS: usize>;

impl<const BITS: usize, const PARTS: usize> Unpack for Quants<BITS, PARTS> {
    const PARTS: usize = PARTS;
    const NEEDS_REGISTERS: bool = BITS == 4 && PARTS == 2;

    #[inline(always)]
    unsafe fn unpack<S: Simd>(simd: S, step: *const u8, vector: usize, part: usize) -> S::I32 {
        let vectors_per_byte = 8 / BITS;
        // SAFETY: a panel of nibbles is padded to an even number of vectors, so the shared bytes are all there.
        let stored = unsafe { AsStored::unpack(simd, step, vector / vectors_per_byte, 0) };
        let ones = if PARTS == 1 { 0x0101_0101u32 } else { 0x0001_0001 };
        let shift = 8 * part + BITS * (vector % vectors_per_byte);
        (stored >> shift as u32) & simd.splat_int((ones * ((1 << BITS) - 1)).cast_signed())
    }
}

/// Four quants or 8-bit floats into `PARTS` lanes: four of f32 weights, or two of bf16 pairs.
///
/// A weight would have to be rounded to fit bf16. So a pair holds only the integers less their zero point, or the 8-bit
/// floats, and the scales are applied to the sums.
pub(crate) struct ToFloats<const FORMAT: usize, const PARTS: usize>;

impl<const FORMAT: usize, const PARTS: usize> Unpack for ToFloats<FORMAT, PARTS> {
    const PARTS: usize = PARTS;
    const DEQUANTIZES: bool = true;
    const NEEDS_REGISTERS: bool = true;
    const IS_LONG: bool = FORMAT == FP8;

    #[inline(always)]
    unsafe fn unpack<S: Simd>(simd: S, step: *const u8, vector: usize, part: usize) -> S::I32 {
        let (stored, nibble) = if FORMAT == INT4 { (vector / 2, vector % 2) } else { (vector, 0) };
        // SAFETY: a panel of nibbles is padded to an even number of vectors, so the shared bytes are all there.
        let stored = unsafe { AsStored::unpack(simd, step, stored, 0) };
        stored >> (32 / PARTS * part + 4 * nibble) as u32
    }

    #[inline(always)]
    fn dequantize<S: Simd>(simd: S, lanes: S::I32, with: &Dequantizer<S>) -> S::I32 {
        if PARTS == 4 { with.weights::<FORMAT>(simd, lanes) } else { with.pairs::<FORMAT>(simd, lanes) }
    }
}

/// Turns the quants of one vector of columns, in one group, into f32 weights.
#[derive(Clone, Copy)]
pub(crate) struct Dequantizer<S: Simd> {
    /// [`MAGIC`] plus the quant that stands for zero.
    zero: S::F32,
    scale: S::F32,
    offset: S::F32,
}

impl<S: Simd> Dequantizer<S> {
    /// One for each of `NV` vectors of a panel, from vector `first` on.
    ///
    /// # Safety
    /// The tables have those vectors.
    #[inline(always)]
    pub unsafe fn load<const NV: usize>(
        simd: S,
        params: &RhsParams,
        panel: usize,
        first: usize,
    ) -> [Self; NV] {
        // SAFETY: each table is read at the same vectors.
        let [scales, zero_points, offsets]: [[S::F32; NV]; 3] = unsafe {
            [
                params.tables.scales.load(simd, panel, first, 1.0),
                params.tables.zero_points.load(simd, panel, first, 0.0),
                params.tables.offsets.load(simd, panel, first, 0.0),
            ]
        };
        let zero = simd.splat(MAGIC + params.quant_offset as f32);
        let mut all = [Self::unused(simd); NV];
        for v in 0..NV {
            all[v] = Self { zero: zero + zero_points[v], scale: scales[v], offset: offsets[v] };
        }
        all
    }

    /// A placeholder, for kernels that do not dequantise.
    #[inline(always)]
    pub fn unused(simd: S) -> Self {
        Self { zero: simd.splat(0.0), scale: simd.splat(0.0), offset: simd.splat(0.0) }
    }

    /// The f32 weight of the lowest quant or 8-bit float in each lane.
    #[inline(always)]
    pub fn weights<const FORMAT: usize>(&self, simd: S, lanes: S::I32) -> S::I32 {
        self.unscaled::<FORMAT>(simd, lanes).mul_add(self.scale, self.offset).to_bits()
    }

    /// The lowest two in each lane as a pair of bf16, before their scale and offset.
    #[inline(always)]
    pub fn pairs<const FORMAT: usize>(&self, simd: S, lanes: S::I32) -> S::I32 {
        // Both are exact in bf16, so their low halves are zero.
        (self.unscaled::<FORMAT>(simd, lanes).to_bits() >> 16)
            | self.unscaled::<FORMAT>(simd, lanes >> 8).to_bits()
    }

    /// The lowest in each lane, before its scale and offset.
    #[inline(always)]
    fn unscaled<const FORMAT: usize>(&self, simd: S, lanes: S::I32) -> S::F32 {
        if FORMAT == FP8 {
            return half::from_e4m3(simd, lanes << 24);
        }
        let quants = lanes & simd.splat_int(if FORMAT == INT4 { 0xf } else { 0xff });
        (quants | simd.splat(MAGIC).to_bits()).as_floats() - self.zero
    }
}

/// Unpacks some steps of one micro-panel into dense rows of lanes at an address, and describes the result.
///
/// # Safety
/// The CPU has the kernel's features, the panel and its parameters have those steps, and the target has room for
/// whole vectors of their lanes, in an even number of rows.
pub type UnpackFn = unsafe fn(&MicroPanels, &RhsParams, usize, *mut u8) -> MicroPanels;

/// An [`UnpackFn`].
pub(crate) unsafe fn unpack_panel<S: Simd, U: Unpack>(
    panel: &MicroPanels,
    params: &RhsParams,
    steps: usize,
    to: *mut u8,
) -> MicroPanels {
    /// Few enough steps to stay in L1 while each vector of columns passes over them.
    const BAND: usize = 32;
    let vectors = panel.cols.div_ceil(S::LANES);
    let stride = vectors * S::LANES * LANE_BYTES;
    // SAFETY: the loops stay within `steps` and `vectors`, in the source, the parameters and the target.
    unsafe {
        with_target!(|simd: S| {
            // The compiler would read whatever the closure borrows again after each store.
            let (panel, stride, to, mut band_params) = (*panel, stride, to, *params);
            for first in (0..steps).step_by(BAND) {
                let (mut params, end) = (band_params, steps.min(first + BAND));
                for vector in 0..vectors {
                    params = band_params;
                    let to = (to.add(vector * S::LANES * LANE_BYTES), stride);
                    unpack_vector::<S, U>(simd, &panel, vector, first..end, &mut params, to);
                }
                band_params = params;
            }
        });
    }
    MicroPanels { start: to, cols: panel.cols, stride, panel_stride: 0 }
}

/// Unpacks some steps of one vector of columns into rows with a stride, and moves the parameters past them.
#[inline(always)]
unsafe fn unpack_vector<S: Simd, U: Unpack>(
    simd: S,
    panel: &MicroPanels,
    vector: usize,
    mut steps: Range<usize>,
    params: &mut RhsParams,
    (to, stride): (*mut u8, usize),
) {
    // SAFETY: the conditions of an `UnpackFn` hold for these steps.
    unsafe {
        let mut dequantizer = Dequantizer::unused(simd);
        if U::DEQUANTIZES {
            [dequantizer] = Dequantizer::load(simd, params, 0, vector);
        }
        macro_rules! unpack {
            ($step:expr, $part:expr) => {{
                let lanes = U::unpack(simd, panel.start.add($step * panel.stride), vector, $part);
                let target = to.add(($step * U::PARTS + $part) * stride);
                simd.store(target.cast(), U::dequantize(simd, lanes, &dequantizer).as_floats());
            }};
        }
        while !steps.is_empty() {
            let whole = if U::DEQUANTIZES { steps.len().min(params.left_in_group / 4) } else { steps.len() };
            for step in steps.start..steps.start + whole {
                unrolled!(part < U::PARTS, max 4 => unpack!(step, part));
            }
            steps.start += whole;
            if U::DEQUANTIZES {
                params.left_in_group -= 4 * whole;
                // A group ends before or within the next step.
                let Some(step) = steps.next() else { break };
                for part in 0..U::PARTS {
                    if params.advance_if_group_ended() {
                        [dequantizer] = Dequantizer::load(simd, params, 0, vector);
                    }
                    params.left_in_group = params.left_in_group.saturating_sub(4 / U::PARTS);
                    unpack!(step, part);
                }
            }
        }
    }
}
