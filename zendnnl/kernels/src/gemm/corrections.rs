//! Taking the zero points out of a tile of integer sums, and scaling it.
//!
//! With a and b as stored, and za and zb as their zero points: Σ(a - za)(b - zb) = Σab - zb·Σa - za·Σ(b - zb).

use zendnnl_simd::{Floats, Ints, MAX_LANES, Simd};

use super::epilogue::Place;
use super::micro::MAX_TILE_VECTORS;
use super::source::RowState;
use super::tables::Groups;
use super::wide;
use crate::elements;

pub const MAX_COLS: usize = MAX_TILE_VECTORS * MAX_LANES;

/// What corrects the integer sums of a task, which are of A as s8 by the codes of B.
#[derive(Clone, Copy)]
pub struct Corrections {
    /// The states of the output's rows, from `first_row` on.
    pub rows: *const RowState,
    pub first_row: usize,
    /// Those of the strip whose tiles are being finished.
    pub columns: *mut ColumnTerms,
    /// What A lost in becoming s8.
    pub a_shift: i32,
    /// Whether za may be other than zero.
    pub is_asymmetric: bool,
}

/// The terms that the tiles of a strip share.
#[repr(C, align(64))]
pub struct ColumnTerms {
    /// zb.
    zero_points: [i32; MAX_COLS],
    /// Σ(b - zb), if A is asymmetric.
    sums: [i32; MAX_COLS],
    scales: [f32; MAX_COLS],
    pub strip: wide::Strip,
}

impl ColumnTerms {
    /// The entry of the caller's table of zero points. `base` is what [`column_terms`] added to it.
    ///
    /// # Safety
    /// The terms have been computed for that column.
    #[inline]
    pub unsafe fn zero_point(terms: *const Self, col: usize, base: i32) -> i32 {
        // SAFETY: that entry is initialised.
        unsafe { (*terms).zero_points[col] }.wrapping_sub(base)
    }

    /// # Safety
    /// The terms have been computed for that column.
    #[inline]
    pub unsafe fn scale(terms: *const Self, col: usize) -> f32 {
        // SAFETY: that entry is initialised.
        unsafe { (*terms).scales[col] }
    }
}

/// What the [`ColumnTerms`] of a strip are made from.
pub struct ColumnInputs<'a> {
    pub count: usize,
    pub tables: &'a Groups,
    /// The sums of their codes, or null if A is symmetric.
    pub sums: *const i32,
    /// What the arithmetic took off each code.
    pub code_offset: i32,
    /// The values of K in each sum, modulo 2³².
    pub depth: i32,
}

/// # Safety
/// The CPU has the function's level, the tables and sums have whole vectors of the columns, and the terms are writable.
pub type ColumnTermsFn = unsafe fn(&ColumnInputs<'_>, *mut ColumnTerms);

/// A [`ColumnTermsFn`].
pub unsafe fn column_terms<S: Simd>(columns: &ColumnInputs<'_>, terms: *mut ColumnTerms) {
    let ColumnInputs { count, tables, sums, code_offset, depth } = *columns;
    debug_assert!(count <= MAX_COLS);
    // SAFETY: the caller vouches for the level and the memory. Tables with one row are dense across panels.
    unsafe {
        on_level!(|simd: S| for col in (0..count).step_by(S::LANES) {
            let mut zero = simd.splat_int(tables.midpoint);
            if !tables.zero_points.start.is_null() {
                zero = zero
                    + for_type!(t = tables.zero_points.data_type, [S32, S8, U8] => {
                        elements::load_ints(simd, t, tables.zero_points.start.add(t.bytes_for(col)), S::LANES)
                    });
            }
            simd.store(
                at(&raw mut (*terms).zero_points, col),
                (zero - simd.splat_int(code_offset)).as_floats(),
            );
            if !sums.is_null() {
                let sum = simd.load(sums.add(col).cast()).to_bits() - zero * simd.splat_int(depth);
                simd.store(at(&raw mut (*terms).sums, col), sum.as_floats());
            }
            let [scale] = tables.scales.floats(simd, 0, col / S::LANES, 1.0);
            simd.store(at(&raw mut (*terms).scales, col), scale);
        });
    }
}

/// Rows are those of the output, and columns those of the strip.
///
/// # Safety
/// For all the methods: the row's state and the strip's terms are ready.
impl Corrections {
    /// zb·Σa.
    #[inline(always)]
    pub unsafe fn b_zero_term<S: Simd>(&self, simd: S, row: usize, col: usize) -> S::I32 {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            simd.load(at(&raw mut (*self.columns).zero_points, col)).to_bits()
                * simd.splat_int(self.row(row).sum)
        }
    }

    /// za·Σ(b - zb), for an asymmetric A.
    #[inline(always)]
    pub unsafe fn a_zero_term<S: Simd>(&self, simd: S, row: usize, col: usize) -> S::I32 {
        // SAFETY: the caller vouches for the memory.
        unsafe { self.column_sums(simd, col) * simd.splat_int(self.a_zero(row) as i32) }
    }

    #[inline(always)]
    pub unsafe fn scale<S: Simd>(&self, simd: S, sums: S::F32, row: usize, col: usize) -> S::F32 {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            sums * simd.load(at(&raw mut (*self.columns).scales, col)) * simd.splat(self.row(row).grid.scale)
        }
    }

    /// Corrects dense rows of whole vectors in place, modulo 2³².
    #[inline(always)]
    pub unsafe fn apply<S: Simd>(self, simd: S, place: Place, mut sums: *mut f32, keeps_integers: bool) {
        for row in place.row..place.row + place.rows {
            for col in (0..place.cols).step_by(S::LANES) {
                // SAFETY: the caller vouches for the memory.
                unsafe {
                    let mut sum = simd.load(sums).to_bits() - self.b_zero_term(simd, row, col);
                    if self.is_asymmetric {
                        sum = sum - self.a_zero_term(simd, row, col);
                    }
                    simd.store(
                        sums,
                        if keeps_integers {
                            sum.as_floats()
                        } else {
                            self.scale(simd, sum.to_float(), row, col)
                        },
                    );
                    sums = sums.add(S::LANES);
                }
            }
        }
    }

    #[inline(always)]
    pub unsafe fn row(&self, row: usize) -> RowState {
        // SAFETY: the caller vouches for the memory.
        unsafe { self.rows.add(row - self.first_row).read() }
    }

    #[inline(always)]
    pub unsafe fn a_zero(&self, row: usize) -> i64 {
        // SAFETY: the caller vouches for the memory.
        i64::from(unsafe { self.row(row) }.grid.zero_point) - i64::from(self.a_shift)
    }

    #[inline(always)]
    unsafe fn column_sums<S: Simd>(&self, simd: S, col: usize) -> S::I32 {
        // SAFETY: the caller vouches for the memory.
        unsafe { simd.load(at(&raw mut (*self.columns).sums, col)).to_bits() }
    }
}

#[inline(always)]
fn at<T>(terms: *mut [T; MAX_COLS], col: usize) -> *mut f32 {
    terms.cast::<T>().wrapping_add(col).cast()
}
