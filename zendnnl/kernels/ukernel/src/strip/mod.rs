//! The kernel for many rows of integers by weights with groups.
//!
//! With short groups, the [generic tile](crate::tile) spends more on finding and converting parameters than on
//! arithmetic, and its f32 accumulators do not fit the registers. Here a *strip* of B, which is a few columns over a
//! slice of K, is prepared once: its quants are ready to multiply, and its parameters are f32, with a row for each
//! stretch. One call then takes every row of A over it.

mod k_loop;
mod params;

use zendnnl_simd::Simd;

use self::k_loop::{AnyForm, Short};
pub use self::params::{MAX_STRETCHES, Param, PrepareFn, Present, StripParams};
use crate::dot::Dot;
use crate::fused::FusedEpilogue;
use crate::layout::MicroPanels;
use crate::prefetch::Prefetcher;
use crate::rescale::Rescales;

/// The arguments of a strip's micro-kernel.
pub struct StripArgs<'a> {
    /// The first row of packed A.
    pub a: *const u8,
    /// The bytes from one row to the next.
    pub a_stride: usize,
    /// The rows.
    pub rows: usize,
    /// Their rescales.
    pub rescales: Rescales,
    /// The lanes of B.
    pub b: MicroPanels,
    /// The values of K: at least one. Both operands are padded to a whole step of B.
    pub k: usize,
    /// B's parameters.
    pub params: *const StripParams,
    /// Which of those it has.
    pub present: Present,
    /// Dense rows of accumulators, which are also a workspace.
    pub acc: *mut f32,
    /// Whether they start from zero instead.
    pub is_first: bool,
    /// Where the accumulators are stored in the end.
    pub acc_out: *mut f32,
    /// The elements from one row of those to the next.
    pub acc_out_stride: usize,
    /// What to do to them first, once K is complete.
    pub epilogue: Option<&'a FusedEpilogue>,
    /// The row and the column of the output at which they start.
    pub corner: (usize, usize),
    /// The strips from this one on, among which the prefetches are spread.
    pub strips_left: usize,
}

/// A micro-kernel for strips of one width.
///
/// # Safety
/// The CPU has the kernel's features, and the memory is as [`StripArgs`] describes it.
pub type StripFn = unsafe fn(&StripArgs<'_>, &mut Prefetcher);

#[derive(Clone, Copy, Debug)]
struct Functions {
    /// By vectors from 1.
    any: [Option<StripFn>; 4],
    /// For NR columns in stretches of 16 or of 32, by whether they have offsets.
    short: [[Option<StripFn>; 2]; 2],
}

/// The strip kernels of one [`Kernel`](crate::Kernel).
#[derive(Debug)]
pub struct StripKernels {
    /// The rows of a tile.
    pub mr: usize,
    /// The columns of a strip.
    pub nr: usize,
    /// By whether a span has several stretches.
    functions: [Functions; 2],
    /// For weights whose parameters are in tables.
    pub prepare: PrepareFn,
}

impl StripKernels {
    /// For quants of `BITS` bits.
    pub(crate) const fn new<D: Dot, const BITS: usize>() -> Self {
        // Only the functions that end up in the table are compiled.
        macro_rules! function {
            ($form:ty, $spans:literal, $vectors:literal if $is_wanted:expr) => {
                if $is_wanted { Some(k_loop::multiply::<D, $form, $spans, $vectors> as StripFn) } else { None }
            };
            ($form:ty, $spans:literal) => {
                match vectors::<D::Simd>() {
                    // Widened bytes take so long that the overhead does not show. Nor does it without FMA.
                    _ if !D::Simd::FUSES || D::LHS.kr() < 4 => None,
                    2 => function!($form, $spans, 2 if true),
                    _ => function!($form, $spans, 4 if true),
                }
            };
        }
        macro_rules! functions {
            ($spans:literal: $($vectors:literal)+) => {
                Functions {
                    any: [$(function!(AnyForm, $spans, $vectors if $vectors <= vectors::<D::Simd>())),+],
                    short: [
                        [function!(Short<16, false>, $spans), function!(Short<16, true>, $spans)],
                        [function!(Short<32, false>, $spans), function!(Short<32, true>, $spans)],
                    ],
                }
            };
        }
        Self {
            mr: mr::<D::Simd>(),
            nr: vectors::<D::Simd>() * D::Simd::LANES,
            functions: [functions!(false: 1 2 3 4), functions!(true: 1 2 3 4)],
            prepare: params::prepare::<D::Simd, BITS>,
        }
    }

    /// From functions that each take any strip of their width, by vectors from 1.
    pub(crate) const fn for_any_form<S: Simd, const BITS: usize>(
        mr: usize,
        any: [Option<StripFn>; 4],
    ) -> Self {
        Self {
            mr,
            nr: vectors::<S>() * S::LANES,
            functions: [Functions { any, short: [[None; 2]; 2] }; 2],
            prepare: params::prepare::<S, BITS>,
        }
    }

    /// The one for a strip of so many vectors of columns.
    #[inline]
    pub fn select(&self, args: &StripArgs<'_>, vectors: usize) -> StripFn {
        let (Rescales { k, span, .. }, Present { offsets, zero_points, column_sums }) =
            (args.rescales, args.present);
        let functions = &self.functions[usize::from(span > k)];
        let is_widest = functions.any.get(vectors).is_none_or(Option::is_none);
        let is_short =
            matches!(k, 16 | 32) && args.k.is_multiple_of(k) && is_widest && !zero_points && !column_sums;
        let short = if is_short { functions.short[k / 32][usize::from(offsets)] } else { None };
        short.or(functions.any[vectors - 1]).expect("a strip has at most NR columns")
    }
}

/// The vectors in a row of a tile.
pub(crate) const fn vectors<S: Simd>() -> usize {
    if S::REGISTERS > 16 && S::LANES == 4 { 4 } else { 2 }
}

/// With 32 registers, the largest MR for which the `i32` and the f32 accumulators both fit. With 16, that would be too
/// few to hide the latency of the arithmetic, so the f32 ones stay in memory.
const fn mr<S: Simd>() -> usize {
    if S::REGISTERS > 16 { 12 / vectors::<S>() } else { 4 }
}
