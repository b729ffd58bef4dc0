//! Taking the zero points out of a tile of integer sums, and scaling it.
//!
//! With a and b as stored, and za and zb as their zero points: Σ(a - za)(b - zb) = Σab - zb·Σa - za·Σ(b - zb).

use zendnnl_simd::{Floats, Ints, Simd, math};

use super::epilogue::Place;
use super::micro::MAX_ROWS;
use super::panels::Groups;
use super::shortcut::Shortcut;
use super::source::RowState;
use crate::elements;
use crate::rows::Rows;

/// What corrects a tile of integer sums, which are of A as s8 by the codes of B.
pub struct Corrections<'a> {
    /// What the arithmetic took off each code.
    pub code_offset: i32,
    pub rows: *const RowState,
    /// What A lost in becoming s8.
    pub a_shift: i32,
    /// The sums of the codes of the tile's columns, or null if A is symmetric.
    pub column_sums: *const i32,
    pub columns: &'a Groups,
    /// The values of K in each sum, modulo 2³².
    pub depth: i32,
    /// Whether anything multiplies the sums.
    pub is_scaled: bool,
}

/// Corrects dense rows of sums, gives them a shortcut's additions and ReLU, and stores them in some rows.
///
/// # Safety
/// The CPU has the function's level, and all the memory has the tile's rows and whole vectors of its columns.
pub type CorrectFn = unsafe fn(&Corrections<'_>, &Shortcut, Place, *const f32, Rows);

/// A [`CorrectFn`].
#[inline(never)]
pub unsafe fn correct<S: Simd>(
    corrections: &Corrections<'_>,
    ending: &Shortcut,
    place: Place,
    sums: *const f32,
    to: Rows,
) {
    // SAFETY: the caller vouches for the level and the memory. Tables with one row are dense across panels.
    unsafe {
        on_level!(|simd: S| {
            let Corrections { rows: states, column_sums, columns, .. } = *corrections;
            let (width, rows) = (place.cols.next_multiple_of(S::LANES), place.rows.min(MAX_ROWS));
            // Copies stay in registers, where the originals would be read again after each store.
            let (sums, to) = (sums, to);
            // A zero point far outside its type would overflow sums that their scale brings back into range.
            let (mut near, mut far, mut is_far) = ([0; MAX_ROWS], [0.0; MAX_ROWS], false);
            for row in (0..rows).filter(|_| !column_sums.is_null()) {
                let zero = i64::from((*states.add(row)).grid.zero_point) - i64::from(corrections.a_shift);
                let held = if corrections.is_scaled { zero.clamp(-128, 127) } else { zero };
                (near[row], far[row], is_far) = (held as i32, (held - zero) as f32, is_far || held != zero);
            }
            let only_scales = !is_far && ending.addends().is_empty() && !ending.rectifies;

            for col in (0..width).step_by(S::LANES) {
                let mut b_zero = simd.splat_int(columns.midpoint);
                if !columns.zero_points.start.is_null() {
                    b_zero = b_zero
                        + for_type!(t = columns.zero_points.data_type, [S32, S8, U8] => {
                            elements::load_ints(simd, t, columns.zero_points.start.add(t.bytes_for(col)), S::LANES)
                        });
                }
                let b_sum = match column_sums.is_null() {
                    true => simd.splat_int(0),
                    false => {
                        simd.load(column_sums.add(col).cast()).to_bits()
                            - b_zero * simd.splat_int(corrections.depth)
                    }
                };
                let b_zero = b_zero - simd.splat_int(corrections.code_offset);
                macro_rules! each {
                    (|$row:ident, $sum:ident| $result:expr) => {
                        for $row in 0..rows {
                            let mut $sum = simd.load(sums.add($row * width + col)).to_bits()
                                - b_zero * simd.splat_int((*states.add($row)).sum);
                            if !column_sums.is_null() {
                                $sum = $sum - b_sum * simd.splat_int(near[$row]);
                            }
                            simd.store(to.at($row, col), $result);
                        }
                    };
                }
                if ending.keeps_integers {
                    each!(|row, sum| sum.as_floats());
                    continue;
                }
                let [b_scale] = columns.scales.floats(simd, 0, col / S::LANES, 1.0);
                if only_scales {
                    each!(|row, sum| sum.to_float() * b_scale * simd.splat((*states.add(row)).grid.scale));
                    continue;
                }
                each!(|row, sum| {
                    let mut x = sum.to_float();
                    if is_far {
                        x = b_sum.to_float().mul_add(simd.splat(far[row]), x);
                    }
                    x = x * b_scale * simd.splat((*states.add(row)).grid.scale);
                    for addend in ending.addends() {
                        x = x + simd.load(addend.at(place.row + row, place.col + col));
                    }
                    if ending.rectifies { math::relu(simd, x) } else { x }
                });
            }
        });
    }
}
