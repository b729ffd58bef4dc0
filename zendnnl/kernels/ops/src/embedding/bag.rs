//! The kernel that reduces the rows of a bag.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use zendnnl_base::DataType::{self, *};
use zendnnl_base::data_type;
use zendnnl_base::embedding::{Embedding, Reduction};
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_simd::io::{self, NonFinite};
use zendnnl_simd::{CACHE_LINE, Floats, Ints, MAX_LANES, Simd, math, prefetch_l1, with_target};
use zendnnl_util::{Machine, Rows, Span, convert};

use super::general;
use super::indices::CheckedIndices;

/// The most indices by which prefetching runs ahead.
const MAX_PREFETCH_DISTANCE: usize = 32;

/// The most vectors of a result that are accumulated in one pass over a bag.
const MAX_VECTORS: usize = 8;

// How the rows of a bag are combined. Each way has a loop of its own.
/// A sum with no weights or padding. The fewer instructions a row takes, the more cache misses the CPU overlaps.
const PLAIN_SUM: u8 = 0;
const SUM: u8 = 1;
const MAX: u8 = 2;

/// One checked look-up. Lengths are in bytes.
#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    request: &'a Embedding<'a>,
    table: *const u8,
    stride: usize,
    /// The scale and the bias of the first row, if it is quantised. They have the stride of the values.
    factors: *const u8,
    factor_bytes: usize,
    prefetch_distance: usize,
    output: RawMatrix,
    /// The same, if it has contiguous rows of f32.
    f32_output: Option<Rows>,
    indices: CheckedIndices,
    last_position: usize,
}

impl<'a> Lookup<'a> {
    #[inline]
    pub fn new(machine: &Machine, request: &'a Embedding<'a>, output: RawMatrix) -> Self {
        let table = raw::of(&request.table.values);
        let value_bytes = table.data_type.bytes_for(table.cols);
        Self {
            request,
            table: table.start,
            stride: table.data_type.bytes_for(table.row_stride),
            factors: request.table.factors.map_or(table.start, |factors| raw::of(&factors).start),
            factor_bytes: request.table.factors.map_or(0, |factors| factors.cols()),
            // Wide rows are prefetched only so far ahead that they stay in L1.
            prefetch_distance: (machine.cpu.l1 / 4 / value_bytes.max(1)).clamp(2, MAX_PREFETCH_DISTANCE),
            output,
            f32_output: Rows::of_matrix(&output, F32),
            indices: CheckedIndices::new(request),
            last_position: request.indices.count().saturating_sub(1),
        }
    }

    /// # Safety
    /// The CPU has the features of `S`, and no other thread uses these bags' rows of the output.
    #[inline(always)]
    pub unsafe fn run<S: Simd>(&self, bags: Range<usize>) {
        let request = self.request;
        let is_max = request.bags.is_some_and(|bags| bags.reduction == Reduction::Max);
        macro_rules! choose {
            ($($data_type:ident),+) => {
                match (request.table.values.data_type(), is_max, request.weights, request.padding_index) {
                    $(($data_type, true, ..) => Kernel::<S, { $data_type as usize }, MAX>::run,
                    ($data_type, _, None, None) => Kernel::<S, { $data_type as usize }, PLAIN_SUM>::run,
                    ($data_type, ..) => Kernel::<S, { $data_type as usize }, SUM>::run,)+
                    (other, ..) => unreachable!("{other} was refused earlier"),
                }
            };
        }
        // SAFETY: the kernel is the one for the table's type.
        unsafe { choose!(F32, Bf16, F16, U8, S8, U4, S4)(self, bags) }
    }

    /// The row of the padding index may lie anywhere, and is only prefetched.
    #[inline(always)]
    fn row(&self, index: usize) -> *const u8 {
        self.table.wrapping_add(index.wrapping_mul(self.stride))
    }
}

/// The loops for one type of table, by its number, and one mode.
///
/// # Safety
/// For every function: the conditions of [`Lookup::run`] hold, the table has this type, and any positions and columns
/// are the look-up's own.
struct Kernel<S, const TYPE: usize, const MODE: u8>(PhantomData<S>);

impl<S: Simd, const TYPE: usize, const MODE: u8> Kernel<S, TYPE, MODE> {
    const TYPE: DataType = data_type::ALL[TYPE];
    const IS_FLOAT: bool = Self::TYPE.is_float();
    const IS_4_BIT: bool = matches!(Self::TYPE, U4 | S4);

    #[inline(never)]
    unsafe fn run(lookup: &Lookup<'_>, bags: Range<usize>) {
        // SAFETY: each pass takes columns that the output has.
        unsafe {
            with_target!(|simd: S| {
                // A local copy stays in registers. The captured one would be reloaded after each store.
                let lookup = *lookup;
                for bag in bags {
                    let (positions, mut col, mut needs_f64) = (lookup.request.bag(bag), 0, false);
                    while col < lookup.output.cols {
                        let left = lookup.output.cols - col;
                        macro_rules! pass {
                            ($vectors:expr, $cols:expr) => {{
                                let (acc, is_finite) = Self::reduce::<{ $vectors }>(
                                    simd,
                                    &lookup,
                                    positions.clone(),
                                    col,
                                    $cols,
                                );
                                needs_f64 |= !is_finite;
                                Self::store(simd, &lookup, acc, bag, col..col + $cols);
                                col += $cols;
                            }};
                        }
                        if left >= MAX_VECTORS * S::LANES {
                            pass!(MAX_VECTORS, MAX_VECTORS * S::LANES)
                        } else if left >= 4 * S::LANES {
                            pass!(4, 4 * S::LANES)
                        } else {
                            pass!(2, left.min(2 * S::LANES))
                        }
                    }
                    if needs_f64 {
                        let row = lookup.output.window(bag, 0, 1, lookup.output.cols);
                        general::reduce::<S>(lookup.request, positions, row);
                    }
                }
            });
        }
    }

    /// Reduces `cols` columns of a bag, from `col` on, and prefetches the same columns of later rows. The flag is false
    /// for a mean that is not finite, or whose divisor is not.
    #[inline(always)]
    unsafe fn reduce<const VECTORS: usize>(
        simd: S,
        lookup: &Lookup<'_>,
        positions: Range<usize>,
        col: usize,
        cols: usize,
    ) -> ([S::F32; VECTORS], bool) {
        let weights = if const { MODE == PLAIN_SUM } { None } else { lookup.request.weights };
        let (start, bytes) = (Self::TYPE.bytes_for(col), Self::TYPE.bytes_for(cols));
        let mut acc = [simd.splat(if MODE == MAX { f32::NEG_INFINITY } else { -0.0 }); VECTORS];
        let factor_bytes = if Self::IS_FLOAT { 0 } else { lookup.factor_bytes };
        let (mut count, mut total_weight) = (0usize, 0.0);
        for position in positions {
            // SAFETY: both positions are within the list, and every index but the padding is a row of the table.
            unsafe {
                let later = lookup.indices.get(lookup.last_position.min(position + lookup.prefetch_distance));
                let later = lookup.row(later).wrapping_add(start);
                for line in 0..bytes.div_ceil(CACHE_LINE) {
                    prefetch_l1(later.wrapping_add(line * CACHE_LINE));
                }
                prefetch_l1(later.wrapping_add(bytes + factor_bytes - 1));
                let index = lookup.indices.get(position);
                if MODE != PLAIN_SUM && index == lookup.indices.padding {
                    continue;
                }

                let row = lookup.row(index);
                let (mut scale, mut bias) = if const { Self::IS_FLOAT } {
                    (simd.splat(1.0), simd.splat(-0.0))
                } else {
                    (Self::factor(simd, lookup, row, 0), Self::factor(simd, lookup, row, 1))
                };
                count += 1;
                if let Some(weights) = weights {
                    let weight = simd.splat(weights[position]);
                    scale = scale * weight;
                    bias = if Self::IS_FLOAT { bias } else { bias * weight };
                    total_weight += f64::from(weights[position]);
                }
                // Two vectors at a time leave the accumulators their registers.
                for first in (0..VECTORS).step_by(2) {
                    let from = row.wrapping_add(start + Self::TYPE.bytes_for(first * S::LANES));
                    let values = Self::load(simd, from, cols.saturating_sub(first * S::LANES));
                    for i in 0..2 {
                        let acc = &mut acc[first + i];
                        *acc = if const { MODE == MAX } {
                            math::max(values[i].mul_add(scale, bias), *acc)
                        } else if const { Self::IS_FLOAT } {
                            values[i].mul_add(scale, *acc)
                        } else {
                            // The bias cancels most of the product, which loses less before the sum is added.
                            values[i].mul_add(scale, bias) + *acc
                        };
                    }
                }
            }
        }

        let total_weight = if weights.is_some() { total_weight } else { count as f64 };
        if count == 0 {
            acc = [simd.splat(0.0); VECTORS];
        } else if const { MODE != MAX }
            && lookup.request.bags.is_some_and(|bags| bags.reduction == Reduction::Mean)
            && total_weight > 0.0
        {
            let mut non_finite = NonFinite::new(simd);
            let divisor = non_finite.note(simd.splat(total_weight as f32));
            for acc in &mut acc {
                *acc = non_finite.note(*acc / divisor);
            }
            return (acc, !non_finite.any());
        }
        (acc, true)
    }

    /// Stores what [`reduce`](Self::reduce) gave.
    #[inline(always)]
    unsafe fn store<const VECTORS: usize>(
        simd: S,
        lookup: &Lookup<'_>,
        acc: [S::F32; VECTORS],
        bag: usize,
        cols: Range<usize>,
    ) {
        let mut buffer = MaybeUninit::<[f32; MAX_VECTORS * MAX_LANES]>::uninit();
        let direct = lookup.f32_output.filter(|_| cols.len() == VECTORS * S::LANES);
        let target = direct.map_or(Span::of_uninit(&mut buffer), |rows| rows.row(bag).skip(cols.start));
        // SAFETY: whole vectors go straight to the output only if it has them all, and else to the buffer.
        unsafe {
            for i in (0..VECTORS).step_by(2) {
                let pair = if const { Self::IS_4_BIT } {
                    interleave(simd, acc[i], acc[i + 1])
                } else {
                    [acc[i], acc[i + 1]]
                };
                target.store(simd, i * S::LANES, pair[0]);
                target.store(simd, (i + 1) * S::LANES, pair[1]);
            }
            if direct.is_none() {
                convert::store::<S>(
                    Rows::single(target),
                    &lookup.output.window(bag, cols.start, 1, cols.len()),
                );
            }
        }
    }

    /// Up to two vectors of a row that has `cols` left. With 4 bits, they are its even and its odd columns.
    #[inline(always)]
    unsafe fn load(simd: S, from: *const u8, cols: usize) -> [S::F32; 2] {
        // SAFETY: no load passes the bytes that hold those columns.
        unsafe {
            if const { Self::IS_4_BIT } {
                let bytes = io::load_bits(simd, U8, from, cols.div_ceil(2).min(S::LANES));
                let (even, odd) = match Self::TYPE {
                    U4 => (bytes & simd.splat_int(0xf), bytes >> 4),
                    _ => ((bytes << 28).shr_signed(28), (bytes << 24).shr_signed(28)),
                };
                [even.to_float(), odd.to_float()]
            } else {
                let mut values = [simd.splat(0.0); 2];
                for i in 0..2 {
                    let (from, left) = (
                        from.wrapping_add(Self::TYPE.bytes_for(i * S::LANES)),
                        cols.saturating_sub(i * S::LANES),
                    );
                    if left > 0 {
                        values[i] = io::load_floats(simd, Self::TYPE, from, left.min(S::LANES));
                    }
                }
                values
            }
        }
    }

    /// The scale of a quantised row, or with 1 its bias.
    #[inline(always)]
    unsafe fn factor(simd: S, lookup: &Lookup<'_>, row: *const u8, which: usize) -> S::F32 {
        // SAFETY: each row has two f32 or two f16.
        unsafe {
            let factors = lookup.factors.add(row.addr() - lookup.table.addr());
            if lookup.factor_bytes == F32.bytes_for(2) {
                simd.splat(factors.cast::<f32>().add(which).read_unaligned())
            } else {
                simd.load_f16([factors.cast::<u16>().add(which).read_unaligned(); MAX_LANES].as_ptr())
            }
        }
    }
}

/// The lanes of two vectors in turns.
#[inline(always)]
fn interleave<S: Simd>(simd: S, even: S::F32, odd: S::F32) -> [S::F32; 2] {
    let [low, high] = simd.zip(even.to_bits(), odd.to_bits());
    [low.as_floats(), high.as_floats()]
}
