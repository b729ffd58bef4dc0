//! The per-group rescale, which turns the accumulators of one *stretch* of K into part of the f32 result.
//!
//! A stretch lies within a group of both operands. Over it, with A = (a - za)·sa and B = (q - zb)·sb + offset:
//!
//! ```text
//! Σ A·B = sa·(sb·(Σa·q - zb·Σa - za·Σ(q - zb)) + offset·Σ(a - za))
//! ```
//!
//! The inner bracket is an exact integer. Consecutive stretches that share sa may form a *span*, and are then added up
//! before sa is applied. Every kernel uses the steps here, in this order, so all of them give the same bits.

use std::ptr::null;

use zendnnl_simd::{Floats, Ints, Simd, unrolled};

use crate::dot::Dot;
use crate::params::RhsParams;

/// The most values of K in a span.
pub const MAX_SPAN: usize = 256;

/// What a rescale needs of one row of A, over one stretch.
#[derive(Clone, Copy)]
pub struct Rescale {
    /// sa.
    scale: f32,
    /// -za, with A as s8.
    minus_zero_point: f32,
    /// The two `i16` that accumulators of that type start from.
    pub(crate) initial_pair: i32,
    /// Added to the `i32` sum, this compensates for those, and for the quant offset of B.
    pub(crate) bias: i32,
    /// -Σa.
    minus_sum: f32,
    /// Σ(a - za).
    centered_sum: f32,
}

/// The quants of B, as an instruction sees them.
#[derive(Clone, Copy)]
pub struct QuantsSeen {
    /// What it sees for a weight of zero.
    pub zero: i32,
    /// The greatest quant, if `i16` accumulators are to start from minus half of the greatest sum. Otherwise zero.
    pub centered_max: i32,
}

impl Rescale {
    /// Without its sums. The zero point is that of A as s8.
    #[inline(always)]
    pub fn new(scale: f32, zero_point: f32) -> Self {
        Self {
            scale,
            minus_zero_point: -zero_point,
            initial_pair: 0,
            bias: 0,
            minus_sum: 0.0,
            centered_sum: 0.0,
        }
    }

    /// For floats that add up to `sum`.
    #[inline(always)]
    pub fn of_floats(sum: f32) -> Self {
        Self { centered_sum: sum, ..Self::new(1.0, 0.0) }
    }

    /// With the sums of `len` values: that of the first two bytes of every lane, and that of the last two.
    #[inline(always)]
    #[must_use]
    pub fn with_sums(self, [low, high]: [i32; 2], len: usize, quants: QuantsSeen) -> Self {
        let (sum, low, high) =
            (low + high, (-quants.centered_max * low) >> 1, (-quants.centered_max * high) >> 1);
        Self {
            initial_pair: (low & 0xffff) | (high << 16),
            bias: -quants.zero * sum - low - high,
            minus_sum: -sum as f32,
            centered_sum: (f64::from(sum) + f64::from(self.minus_zero_point) * len as f64) as f32,
            ..self
        }
    }

    /// How many there are in `k` values of K, if each but the last covers `rescale_k`. Zero there means none.
    #[inline]
    pub fn count(k: usize, rescale_k: usize) -> usize {
        if rescale_k == 0 { 0 } else { k.div_ceil(rescale_k) }
    }
}

/// The [`Rescale`]s of the rows of a tile.
#[derive(Clone, Copy)]
pub struct Rescales {
    /// The first of the first row.
    pub start: *const Rescale,
    /// The bytes from one row to the next: the stride of packed A, whose rows they follow.
    pub stride: usize,
    /// The values of K in each stretch but the last. It divides the groups of both operands.
    pub k: usize,
    /// The values of K in each span but the last: a multiple of `k`. Only block formats have longer ones.
    pub span: usize,
}

impl Rescales {
    /// For a kernel that has none.
    pub const NONE: Self = Self { start: null(), stride: 0, k: 0, span: 0 };
}

/// Vectors by row and by column.
pub(crate) type Grid<T, const MR: usize, const NV: usize> = [[T; NV]; MR];

/// The sums of a span that has no stretch yet. Adding to -0 changes nothing, not even the sign of a zero.
#[inline(always)]
pub(crate) fn empty_span<S: Simd, const MR: usize, const NV: usize>(simd: S) -> Grid<S::I32, MR, NV> {
    [[simd.splat(-0.0).to_bits(); NV]; MR]
}

/// The sums of one stretch of a tile, on their way into the result.
pub(crate) struct Stretch<S: Simd, const MR: usize, const NV: usize> {
    simd: S,
    rows: [*const Rescale; MR],
    pub sums: Grid<S::I32, MR, NV>,
}

/// Replaces each sum of a stretch.
macro_rules! update {
    ($stretch:ident, |$x:ident, $row:ident, $v:ident| $value:expr) => {
        unrolled!($row < MR, max 16 => unrolled!($v < NV, max 4 => {
            let $x = $stretch.sums[$row][$v].as_floats();
            $stretch.sums[$row][$v] = $value.to_bits();
        }))
    };
}

/// # Safety
/// For every method: each row's [`Rescale`] is written. Under bf16 activations, that is needed only for offsets.
impl<S: Simd, const MR: usize, const NV: usize> Stretch<S, MR, NV> {
    /// With the accumulators that `D` starts from.
    #[inline(always)]
    pub unsafe fn begin<D: Dot<Simd = S>>(simd: S, rows: [*const Rescale; MR]) -> Self {
        let mut sums = [[simd.splat_int(0); NV]; MR];
        if const { D::LHS.is_integer() } {
            // SAFETY: the row's rescale is written.
            unrolled!(row < MR, max 16 => sums[row] = [D::begin_group(simd, unsafe { &*rows[row] }); NV]);
        }
        Self { simd, rows, sums }
    }

    /// With sums that were kept elsewhere meanwhile.
    #[inline(always)]
    pub fn resume(simd: S, rows: [*const Rescale; MR], sums: Grid<S::I32, MR, NV>) -> Self {
        Self { simd, rows, sums }
    }

    /// Turns the accumulators of `D` into f32.
    #[inline(always)]
    pub unsafe fn end<D: Dot<Simd = S>>(&mut self) {
        if const { D::LHS.is_integer() } {
            // SAFETY: the row's rescale is written.
            update!(self, |x, row, v| D::end_group(self.simd, x.to_bits(), unsafe { &*self.rows[row] })
                .to_float());
        }
    }

    /// Subtracts zb·Σa.
    #[inline(always)]
    pub unsafe fn subtract_zero_points(&mut self, zero_points: [S::F32; NV]) {
        update!(self, |x, row, v| {
            // SAFETY: the row's rescale is written.
            zero_points[v].mul_add(self.simd.splat(unsafe { (*self.rows[row]).minus_sum }), x)
        });
    }

    /// Subtracts za·Σ(q - zb).
    #[inline(always)]
    pub unsafe fn subtract_lhs_zero_points(&mut self, column_sums: [S::F32; NV]) {
        update!(self, |x, row, v| {
            // SAFETY: the row's rescale is written.
            column_sums[v].mul_add(self.simd.splat(unsafe { (*self.rows[row]).minus_zero_point }), x)
        });
    }

    /// Multiplies by B's scales, and adds any earlier stretches of the span.
    #[inline(always)]
    pub fn scale(&mut self, scales: [S::F32; NV], earlier: Option<&Grid<S::I32, MR, NV>>) {
        match earlier {
            Some(earlier) => update!(self, |x, row, v| x.mul_add(scales[v], earlier[row][v].as_floats())),
            None => update!(self, |x, row, v| (x * scales[v])),
        }
    }

    /// Adds what B's offsets contribute.
    #[inline(always)]
    pub unsafe fn add_offsets(&mut self, offsets: [S::F32; NV]) {
        update!(self, |x, row, v| {
            // SAFETY: the row's rescale is written.
            offsets[v].mul_add(self.simd.splat(unsafe { (*self.rows[row]).centered_sum }), x)
        });
    }

    /// Ends a span: multiplies by A's scales, and adds that to the totals.
    #[inline(always)]
    pub unsafe fn add_to(mut self, totals: &mut Grid<S::I32, MR, NV>) {
        update!(self, |x, row, v| {
            // SAFETY: the row's rescale is written.
            x.mul_add(self.simd.splat(unsafe { (*self.rows[row]).scale }), totals[row][v].as_floats())
        });
        *totals = self.sums;
    }

    /// Every step from [`end`](Self::end) to [`add_offsets`](Self::add_offsets), for a symmetric A, with B's
    /// parameters in tables of any type.
    ///
    /// # Safety
    /// The tables of the panel have `NV` vectors from vector `first` on.
    #[inline(always)]
    pub unsafe fn dequantize<D: Dot<Simd = S>>(
        &mut self,
        params: &RhsParams,
        [panel, first]: [usize; 2],
        earlier: Option<&Grid<S::I32, MR, NV>>,
    ) {
        let (simd, tables) = (self.simd, &params.tables);
        // SAFETY: each load is of those vectors, and of a row's rescale.
        unsafe {
            self.end::<D>();
            // A bf16 kernel has subtracted the zero points already, while it unpacked B.
            if const { D::LHS.is_integer() } && !tables.zero_points.is_absent() {
                self.subtract_zero_points(tables.zero_points.load(simd, panel, first, 0.0));
            }
            self.scale(tables.scales.load(simd, panel, first, 1.0), earlier);
            if !tables.offsets.is_absent() {
                self.add_offsets(tables.offsets.load(simd, panel, first, 0.0));
            }
        }
    }
}
