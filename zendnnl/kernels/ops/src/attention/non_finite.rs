//! Keeping values that are not finite out of the prefill's GEMMs, where a weight of zero would not cancel them.

use zendnnl_simd::io::NonFinite;
use zendnnl_simd::{Floats, Simd, with_target};
use zendnnl_util::{Block, Span};

/// Replaces by zero what is not finite in some transposed values, and marks the keys that had any with NaN.
///
/// # Safety
/// The CPU has the features of `S`, the block is writable, and so is a mark for each of its columns.
#[cold]
#[inline(never)]
pub unsafe fn zero_and_mark<S: Simd>(values: Block, marks: Span<f32>) {
    // SAFETY: every vector lies within the block's width.
    unsafe {
        with_target!(|simd: S| for col in (0..values.width).step_by(S::LANES) {
            let mut non_finite = NonFinite::new(simd);
            for row in 0..values.rows {
                let x = non_finite.note(values.data.load(simd, row, col));
                let is_finite = x.abs().less_than(simd.splat(f32::INFINITY));
                values.data.store(simd, row, col, Floats::select(is_finite, x, simd.splat(0.0)));
            }
            marks.store(simd, col, non_finite.lanes());
        });
    }
}

/// Sets every score of the keys that [`zero_and_mark`] marked to NaN.
///
/// # Safety
/// The scores are writable, and there is a mark for each of their rows.
#[cold]
#[inline(never)]
pub unsafe fn poison_marked_keys(scores: Block, marks: Span<f32>) {
    for key in 0..scores.rows {
        // SAFETY: the key is one of the block's rows.
        unsafe {
            if marks.read(key).is_nan() {
                scores.data.row(key).slice_mut(scores.width).fill(f32::NAN);
            }
        }
    }
}
