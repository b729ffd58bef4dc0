//! The sums of the columns of packed quants, which compensate for the zero points of A.

use zendnnl_simd::{Ints, Simd, with_target};

use crate::dequant::{Quants, Unpack};
use crate::layout::MicroPanels;

/// Writes the sum of the quants in each column of a panel, over a number of steps.
///
/// # Safety
/// The CPU has the kernel's features, the panel has those steps, and the target has room for whole vectors.
pub type SumColumnsFn = unsafe fn(&MicroPanels, usize, *mut i32);

/// A [`SumColumnsFn`] for quants of `BITS` bits.
pub(crate) unsafe fn sum_columns<S: Simd, const BITS: usize>(
    panel: &MicroPanels,
    steps: usize,
    to: *mut i32,
) {
    // SAFETY: the loop stays within the panel's vectors, and the target has as many.
    unsafe {
        with_target!(|simd: S| for vector in 0..panel.cols.div_ceil(S::LANES) {
            simd.store(
                to.add(vector * S::LANES).cast(),
                sum_quants::<S, BITS>(simd, panel, vector, steps).as_floats(),
            );
        });
    }
}

/// The sums of one vector of columns.
///
/// # Safety
/// The panel has that vector, over those steps.
#[inline(always)]
pub(crate) unsafe fn sum_quants<S: Simd, const BITS: usize>(
    simd: S,
    panel: &MicroPanels,
    vector: usize,
    steps: usize,
) -> S::I32 {
    let mut sum = simd.splat_int(0);
    for step in 0..steps {
        // SAFETY: this is one of those steps.
        let quants =
            unsafe { Quants::<BITS, 1>::unpack(simd, panel.start.add(step * panel.stride), vector, 0) };
        sum = sum + quants.dot_small_bytes(simd.splat_int(0x0101_0101)).dot_pairs(simd.splat_int(0x1_0001));
    }
    sum
}
