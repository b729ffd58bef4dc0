//! Keeping values that are not finite out of a prefill's tiles, where a weight of zero would not cancel them.

use zendnnl_simd::{Floats, Simd};

use crate::elements::NonFinite;
use crate::eltwise::Block;

/// Replaces by zero what is not finite in some transposed values, and marks the keys that had any with NaN.
///
/// # Safety
/// The CPU has the level, the block is writable, and so is a mark for each of its columns.
#[cold]
#[inline(never)]
pub unsafe fn screen<S: Simd>(values: Block, marks: *mut f32) {
    // SAFETY: every vector lies within the block's width.
    unsafe {
        on_level!(|simd: S| for col in (0..values.width).step_by(S::LANES) {
            let mut non_finite = NonFinite::new(simd);
            for row in 0..values.rows {
                let x = non_finite.note(simd.load(values.to.at(row, col)));
                let is_finite = x.abs().less_than(simd.splat(f32::INFINITY));
                simd.store(values.to.at(row, col), Floats::select(is_finite, x, simd.splat(0.0)));
            }
            simd.store(marks.add(col), non_finite.lanes());
        });
    }
}

/// Makes NaN of every score of the keys that [`screen`] marked.
///
/// # Safety
/// The scores are writable, and there is a mark for each of their rows.
#[cold]
#[inline(never)]
pub unsafe fn spoil_marked_keys(scores: Block, marks: *const f32) {
    for key in 0..scores.rows {
        // SAFETY: the key is one of the block's rows.
        unsafe {
            if marks.add(key).read().is_nan() {
                std::slice::from_raw_parts_mut(scores.to.at(key, 0), scores.width).fill(f32::NAN);
            }
        }
    }
}
