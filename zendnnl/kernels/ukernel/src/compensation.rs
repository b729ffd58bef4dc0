//! Zero-point compensation: turning `i32` accumulators into the true sums, and scaling those to f32.
//!
//! With a and b as they are multiplied, and za and zb as their zero points:
//! Σ(a - za)(b - zb) = Σab - zb·Σa - za·Σ(b - zb). All of it is computed modulo 2³².

use zendnnl_simd::{Floats, Ints, MAX_LANES, Simd};

use crate::fused::Accumulators;
use crate::tile::MAX_TILE_VECTORS;

/// The most columns in a tile.
pub const MAX_TILE_COLS: usize = MAX_TILE_VECTORS * MAX_LANES;

/// The terms of one row of A.
#[derive(Clone, Copy)]
pub struct RowTerms {
    /// The scale of the row, or while it is packed that of its latest group.
    pub scale: f32,
    /// The zero point that goes with it, in the caller's type.
    pub zero_point: i32,
    /// Σa, over the values as s8.
    pub sum: i32,
}

/// The terms of the columns of a tile.
#[repr(C, align(64))]
pub struct ColumnTerms {
    /// zb.
    pub zero_points: [i32; MAX_TILE_COLS],
    /// Σ(b - zb), if A is asymmetric.
    pub sums: [i32; MAX_TILE_COLS],
    /// The scales of B.
    pub scales: [f32; MAX_TILE_COLS],
}

/// Where the terms are. Rows are numbered as in the output, and columns from the tile's first.
#[derive(Clone, Copy)]
pub struct Compensation {
    /// The terms of the rows from `first_row` on.
    pub rows: *const RowTerms,
    /// The first row that has terms.
    pub first_row: usize,
    /// The terms of the current tile's columns.
    pub columns: *const ColumnTerms,
    /// What was subtracted from A to make it s8: 128 for u8.
    pub lhs_shift: i32,
    /// Whether za may be other than zero.
    pub is_asymmetric: bool,
    /// Whether all rows have the same za, and all columns the same zb. A product then serves a whole row or column.
    pub is_uniform: bool,
}

impl Compensation {
    /// Compensates accumulators that start at `first_row`. Unless it `keeps_integers`, it then scales them to f32.
    ///
    /// # Safety
    /// The terms of those rows, and of whole vectors of the columns, have been written.
    #[inline(always)]
    pub unsafe fn apply<S: Simd>(
        self,
        simd: S,
        acc: &mut impl Accumulators<S>,
        first_row: usize,
        keeps_integers: bool,
    ) {
        // SAFETY: every load is of a row or a vector of columns that the accumulators have.
        unsafe {
            let zero_points = (&raw const (*self.columns).zero_points).cast::<f32>();
            let sums = (&raw const (*self.columns).sums).cast::<f32>();
            let scales = (&raw const (*self.columns).scales).cast::<f32>();
            // With a constant index, the compiler computes each product once.
            macro_rules! compensate {
                ($is_uniform:literal) => {{
                    acc.update(
                        #[inline(always)]
                        |x, row, col| {
                            let zero_points = simd.load(zero_points.add(if $is_uniform { 0 } else { col }));
                            x - zero_points.to_bits() * simd.splat_int(self.row(first_row + row).sum)
                        },
                    );
                    if self.is_asymmetric {
                        acc.update(
                            #[inline(always)]
                            |x, row, col| {
                                let zero_point =
                                    self.lhs_zero_point(first_row + if $is_uniform { 0 } else { row });
                                x - simd.load(sums.add(col)).to_bits() * simd.splat_int(zero_point as i32)
                            },
                        );
                    }
                }};
            }
            if self.is_uniform {
                compensate!(true)
            } else {
                compensate!(false)
            }
            if !keeps_integers {
                acc.update(
                    #[inline(always)]
                    |x, row, col| {
                        (x.to_float()
                            * simd.load(scales.add(col))
                            * simd.splat(self.row(first_row + row).scale))
                        .to_bits()
                    },
                );
            }
        }
    }

    /// The terms of a row.
    ///
    /// # Safety
    /// They have been written.
    #[inline(always)]
    pub unsafe fn row(&self, row: usize) -> RowTerms {
        // SAFETY: `rows` starts with the terms of `first_row`.
        unsafe { self.rows.add(row - self.first_row).read() }
    }

    /// za: the zero point of a row as s8.
    ///
    /// # Safety
    /// The terms of the row have been written.
    #[inline(always)]
    pub unsafe fn lhs_zero_point(&self, row: usize) -> i64 {
        // SAFETY: `row` needs the same.
        i64::from(unsafe { self.row(row) }.zero_point) - i64::from(self.lhs_shift)
    }
}
