//! The quantisation parameters of a strip, as f32.

use std::mem::MaybeUninit;

use zendnnl_simd::{Floats, Ints, MAX_LANES, Simd, with_target};

use crate::column_sums::sum_quants;
use crate::layout::{MicroPanels, RhsFormat};
use crate::params::RhsParams;

/// The most stretches in a strip.
pub const MAX_STRETCHES: usize = 128;

/// The most columns in a strip.
const MAX_COLS: usize = 2 * MAX_LANES;

/// A kind of parameter. See [`rescale`](crate::rescale).
#[derive(Clone, Copy)]
pub enum Param {
    /// sb.
    Scales,
    /// The offsets.
    Offsets,
    /// zb, without the quant offset.
    ZeroPoints,
    /// Σ(q - zb), if A is asymmetric.
    ColumnSums,
}

/// Which kinds a strip has, beside its scales.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "they are the kinds of `Param`")]
pub struct Present {
    pub offsets: bool,
    pub zero_points: bool,
    pub column_sums: bool,
}

/// A table for each kind, with a dense row of whole vectors for each stretch. The tables are a constant distance apart,
/// so the K loop needs only one pointer.
#[repr(C, align(64))]
pub struct StripParams([MaybeUninit<[f32; MAX_STRETCHES * MAX_COLS]>; 4]);

impl StripParams {
    /// Where a table starts.
    #[inline(always)]
    pub fn table(this: *const Self, param: Param) -> *mut f32 {
        this.cast::<f32>().cast_mut().wrapping_add(param as usize * MAX_STRETCHES * MAX_COLS)
    }
}

/// Fills the tables that are present, for some rows of a packed panel in stretches of a length.
///
/// # Safety
/// The CPU has the kernel's features. The panel and its parameters have those rows, which are at most
/// [`MAX_STRETCHES`], and the target is writable.
pub type PrepareFn = unsafe fn(&MicroPanels, &RhsParams, [usize; 2], Present, *mut StripParams);

/// A [`PrepareFn`] for quants of `BITS` bits.
pub(super) unsafe fn prepare<S: Simd, const BITS: usize>(
    panel: &MicroPanels,
    params: &RhsParams,
    [k, stretch_k]: [usize; 2],
    present: Present,
    to: *mut StripParams,
) {
    let (mut panel, mut params, mut index) = (*panel, *params, 0);
    // SAFETY: the loops stay within the rows and the vectors, in the panel, the parameters and the target.
    unsafe {
        with_target!(|simd: S| for first in (0..k).step_by(stretch_k) {
            let len = stretch_k.min(k - first);
            let steps = RhsFormat::Int8.steps(len);
            params.advance_if_group_ended();
            params.left_in_group -= len;
            for vector in 0..panel.cols.div_ceil(S::LANES) {
                macro_rules! store {
                    ($param:ident, $values:expr) => {
                        simd.store(StripParams::table(to, Param::$param).add(index), $values)
                    };
                }
                let [scales] = params.tables.scales.load(simd, 0, vector, 1.0);
                store!(Scales, scales);
                if present.offsets {
                    let [offsets] = params.tables.offsets.load(simd, 0, vector, 0.0);
                    store!(Offsets, offsets);
                }
                let [zero_points] = params.tables.zero_points.load(simd, 0, vector, 0.0);
                if present.zero_points {
                    store!(ZeroPoints, zero_points);
                }
                if present.column_sums {
                    let zero = zero_points + simd.splat(params.quant_offset as f32);
                    let quants = sum_quants::<S, BITS>(simd, &panel, vector, steps).to_float();
                    store!(ColumnSums, zero.mul_add(simd.splat(-(len as f32)), quants));
                }
                index += S::LANES;
            }
            panel.start = panel.start.wrapping_add(steps * panel.stride);
        });
    }
}
