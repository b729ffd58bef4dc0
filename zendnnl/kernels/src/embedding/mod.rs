//! Embedding and embedding bag. A bag's result stays in registers, and rows are fetched well ahead of their use.

mod fallback;

use std::mem::MaybeUninit;
use std::ops::Range;

use zendnnl_base::DataType::{self, *};
use zendnnl_base::embedding::{Embedding, List, Reduction};
use zendnnl_base::error::within;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{MatrixMut, Result};
use zendnnl_simd::{CACHE_LINE, Floats, Ints, MAX_LANES, Simd, math, prefetch_near};

use crate::elements::NonFinite;
use crate::gemm::group::check_count;
use crate::operator::{self, Operator, Work};
use crate::rows::{self, Rows};
use crate::{Machine, Ran, elements};

const CYCLES_PER_ROW: f64 = 30.0;
const CYCLES_PER_VALUE: f64 = 0.3;

/// The most indices by which the fetching of rows runs ahead.
const DISTANCE: usize = 32;

/// The most vectors of a result that are summed in one pass over a bag.
const MAX_VECTORS: usize = 8;

/// Checks and computes look-ups, each into the output with the same index.
pub fn run(machine: &Machine, requests: &[Embedding<'_>], outputs: &mut [MatrixMut<'_>]) -> Result<Ran> {
    check_count(outputs.len(), requests.len(), "look-up")?;
    let (mut units, mut cycles) = (0, 0.0);
    for (index, (request, output)) in requests.iter().zip(&*outputs).enumerate() {
        let (checked, output) = (request.check(&output.as_matrix()), RawMatrix::from(output));
        checked.map_err(|error| {
            if requests.len() > 1 { within(format_args!("look-up {index}"), error) } else { error }
        })?;
        units += output.rows;
        cycles += (request.indices.count() + output.rows) as f64
            * (CYCLES_PER_ROW + output.cols as f64 * CYCLES_PER_VALUE);
    }
    // SAFETY: the views, indices and offsets are checked, and the outputs are borrowed exclusively.
    unsafe {
        operator::run(
            machine,
            &Job { requests, outputs, fetched_bytes: machine.core.l1 / 4 },
            Work { name: "embedding", units, cycles, scratch: 0 },
        )
    }
}

/// A unit is a bag, and those of one look-up follow those of another.
struct Job<'a, 'b> {
    requests: &'a [Embedding<'a>],
    outputs: &'a [MatrixMut<'b>],
    /// Wide rows are fetched only so far ahead that they stay in the first-level cache.
    fetched_bytes: usize,
}

impl Operator for Job<'_, '_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, mut units: Range<usize>, _: *mut f32) {
        for (request, output) in self.requests.iter().zip(self.outputs) {
            let (table, output) = (RawMatrix::from(&request.table.values), RawMatrix::from(output));
            let bags = units.start.min(output.rows)..units.end.min(output.rows);
            units = units.start.saturating_sub(output.rows)..units.end.saturating_sub(output.rows);
            let factor_bytes = request.table.factors.map_or(0, |factors| factors.cols());
            let lookup = Lookup {
                simd,
                request,
                table: table.start,
                stride: table.data_type.bytes_for(table.row_stride),
                value_bytes: table.data_type.bytes_for(table.cols),
                factor_bytes,
                distance: (self.fetched_bytes / table.data_type.bytes_for(table.cols).max(1))
                    .clamp(2, DISTANCE),
                output,
                f32_output: rows::dense(&output, F32),
                indices: CheckedIndices::new(request.indices),
                last: request.indices.count().saturating_sub(1),
                padding: request
                    .padding_index
                    .and_then(|padding| CheckedIndices::reading_of(padding.index(), request.indices))
                    .unwrap_or(usize::MAX),
            };
            let is_max = request.bags.is_some_and(|bags| bags.reduction == Reduction::Max);
            // SAFETY: as for `Operator::run`.
            for_type!(t = table.data_type, [F32, Bf16, F16, U8, S8, U4, S4] => unsafe {
                match (is_max, request.weights, request.padding_index) {
                    (true, ..) => lookup.reduce(t, Mode::Max, bags),
                    (_, None, None) => lookup.reduce(t, Mode::PlainSum, bags),
                    _ => lookup.reduce(t, Mode::Sum, bags),
                }
            });
        }
    }
}

/// How the rows of a bag are combined. Each way has a loop of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// With no weights or padding. The fewer instructions a row takes, the more rows the CPU awaits at once.
    PlainSum,
    Sum,
    Max,
}

/// The methods are as unsafe as [`Operator::run`], and expect a constant type and mode. Lengths are in bytes.
struct Lookup<'a, S> {
    simd: S,
    request: &'a Embedding<'a>,
    table: *const u8,
    stride: usize,
    value_bytes: usize,
    factor_bytes: usize,
    distance: usize,
    output: RawMatrix,
    /// The same, if it has dense rows of `f32`.
    f32_output: Option<Rows>,
    indices: CheckedIndices,
    /// The last position among them.
    last: usize,
    /// An index that is left out, or one that no row has.
    padding: usize,
}

/// As only padding can be negative, their width alone tells how to read them.
#[derive(Clone, Copy)]
struct CheckedIndices {
    start: *const u32,
    is_wide: bool,
}

impl CheckedIndices {
    fn new(list: List<'_>) -> Self {
        match list {
            List::I32(list) => Self { start: list.as_ptr().cast(), is_wide: false },
            List::U32(list) => Self { start: list.as_ptr(), is_wide: false },
            List::I64(list) => Self { start: list.as_ptr().cast(), is_wide: true },
        }
    }

    /// What [`get`](Self::get) gives for an index, if the list's type can hold it.
    fn reading_of(index: i64, list: List<'_>) -> Option<usize> {
        match list {
            List::I32(_) => i32::try_from(index).ok().map(|index| index as u32 as usize),
            List::U32(_) => u32::try_from(index).ok().map(|index| index as usize),
            List::I64(_) => Some(index as usize),
        }
    }

    #[inline(always)]
    unsafe fn get(self, position: usize) -> usize {
        // SAFETY: the caller vouches for the position.
        unsafe {
            match self.is_wide {
                true => self.start.cast::<u64>().add(position).read() as usize,
                false => self.start.add(position).read() as usize,
            }
        }
    }
}

impl<S: Simd> Lookup<'_, S> {
    #[inline(always)]
    unsafe fn reduce(&self, data_type: DataType, mode: Mode, bags: Range<usize>) {
        for bag in bags {
            let (positions, mut col, mut is_spoilt) = (self.request.bag(bag), 0, false);
            while col < self.output.cols {
                let left = self.output.cols - col;
                macro_rules! pass {
                    ($vectors:expr, $cols:expr) => {{
                        let (sums, is_finite) =
                            self.pass::<{ $vectors }>(data_type, mode, positions.clone(), col, $cols);
                        is_spoilt |= !is_finite;
                        self.store(data_type, sums, bag, col..col + $cols);
                        col += $cols;
                    }};
                }
                // SAFETY: as for `Operator::run`.
                unsafe {
                    if left >= MAX_VECTORS * S::LANES {
                        pass!(MAX_VECTORS, MAX_VECTORS * S::LANES)
                    } else if left >= 4 * S::LANES {
                        pass!(4, 4 * S::LANES)
                    } else {
                        pass!(2, left.min(2 * S::LANES))
                    }
                }
            }
            if is_spoilt {
                let row = self.output.window(bag, 0, 1, self.output.cols);
                // SAFETY: the indices are checked, and this thread has just written the same row.
                unsafe { fallback::mean::<S>(self.request, self.indices, self.padding, positions, row) };
            }
        }
    }

    /// Reduces `cols` columns of a bag, from `col` on, and fetches the same columns of later rows. The flag
    /// is false for a mean that is not finite, or whose divisor is not.
    #[inline(always)]
    unsafe fn pass<const VECTORS: usize>(
        &self,
        data_type: DataType,
        mode: Mode,
        positions: Range<usize>,
        col: usize,
        cols: usize,
    ) -> ([S::F32; VECTORS], bool) {
        let (simd, &Embedding { weights, bags, .. }) = (self.simd, self.request);
        let (weights, is_max) = (weights.filter(|_| mode != Mode::PlainSum), mode == Mode::Max);
        let (start, bytes) = (data_type.bytes_for(col), data_type.bytes_for(cols));
        let mut sums = [simd.splat(if is_max { f32::NEG_INFINITY } else { -0.0 }); VECTORS];
        let factor_bytes = if data_type.is_float() { 0 } else { self.factor_bytes };
        let (mut count, mut total_weight) = (0usize, 0.0);
        for position in positions {
            // SAFETY: as for `Operator::run`.
            unsafe {
                let later =
                    self.row(self.indices.get(self.last.min(position + self.distance))).wrapping_add(start);
                for line in 0..bytes.div_ceil(CACHE_LINE) {
                    prefetch_near(later.wrapping_add(line * CACHE_LINE));
                }
                prefetch_near(later.wrapping_add(bytes + factor_bytes - 1));
                let index = self.indices.get(position);
                if mode != Mode::PlainSum && index == self.padding {
                    continue;
                }

                let row = self.row(index);
                let (mut scale, mut bias) = match data_type.is_float() {
                    true => (simd.splat(1.0), simd.splat(-0.0)),
                    false => (self.factor(row, 0), self.factor(row, 1)),
                };
                count += 1;
                if let Some(weights) = weights {
                    let weight = simd.splat(weights[position]);
                    scale = scale * weight;
                    bias = if data_type.is_float() { bias } else { bias * weight };
                    total_weight += f64::from(weights[position]);
                }
                // Two vectors at a time leave the sums their registers.
                for first in (0..VECTORS).step_by(2) {
                    let from = row.wrapping_add(start + data_type.bytes_for(first * S::LANES));
                    let values = self.values(data_type, from, cols.saturating_sub(first * S::LANES));
                    for i in 0..2 {
                        let sum = &mut sums[first + i];
                        *sum = match is_max {
                            true => math::max(values[i].mul_add(scale, bias), *sum),
                            false if data_type.is_float() => values[i].mul_add(scale, *sum),
                            // The bias cancels most of the product, which is best done before the sum grows.
                            false => values[i].mul_add(scale, bias) + *sum,
                        };
                    }
                }
            }
        }

        let total_weight = if weights.is_some() { total_weight } else { count as f64 };
        if count == 0 {
            sums = [simd.splat(0.0); VECTORS];
        } else if bags.is_some_and(|bags| bags.reduction == Reduction::Mean) && total_weight > 0.0 {
            let mut non_finite = NonFinite::new(simd);
            let divisor = non_finite.note(simd.splat(total_weight as f32));
            for sum in &mut sums {
                *sum = non_finite.note(*sum / divisor);
            }
            return (sums, !non_finite.any());
        }
        (sums, true)
    }

    /// That of padding may lie anywhere, and is only prefetched.
    #[inline(always)]
    fn row(&self, index: usize) -> *const u8 {
        self.table.wrapping_add(index.wrapping_mul(self.stride))
    }

    /// Stores what a [pass](Self::pass) gave.
    #[inline(always)]
    unsafe fn store<const VECTORS: usize>(
        &self,
        data_type: DataType,
        sums: [S::F32; VECTORS],
        bag: usize,
        cols: Range<usize>,
    ) {
        let mut spare = MaybeUninit::<[f32; MAX_VECTORS * MAX_LANES]>::uninit();
        let in_place = self.f32_output.filter(|_| cols.len() == VECTORS * S::LANES);
        let start = in_place.map_or(spare.as_mut_ptr().cast(), |rows| rows.at(bag, cols.start));
        let result = Rows { start, stride: 0 };
        // SAFETY: as for `Operator::run`.
        unsafe {
            for i in (0..VECTORS).step_by(2) {
                let pair = match data_type {
                    U4 | S4 => interleave(self.simd, sums[i], sums[i + 1]),
                    _ => [sums[i], sums[i + 1]],
                };
                self.simd.store(result.at(0, i * S::LANES), pair[0]);
                self.simd.store(result.at(0, (i + 1) * S::LANES), pair[1]);
            }
            if in_place.is_none() {
                rows::store_apart::<S>(result, &self.output.window(bag, cols.start, 1, cols.len()));
            }
        }
    }

    /// Up to `cols` values of a row. Those of 4 bits come as a vector of even columns and one of odd columns.
    #[inline(always)]
    unsafe fn values(&self, data_type: DataType, from: *const u8, cols: usize) -> [S::F32; 2] {
        let (simd, mut values) = (self.simd, [self.simd.splat(0.0); 2]);
        // SAFETY: as for `Operator::run`.
        unsafe {
            if matches!(data_type, U4 | S4) {
                let bytes = elements::load_bits(simd, U8, from, cols.div_ceil(2).min(S::LANES));
                let (even, odd) = match data_type {
                    U4 => (bytes & simd.splat_int(0xf), bytes >> 4),
                    _ => ((bytes << 28).shr_signed(28), (bytes << 24).shr_signed(28)),
                };
                return [even.to_float(), odd.to_float()];
            }
            for i in 0..2 {
                let (from, left) =
                    (from.wrapping_add(data_type.bytes_for(i * S::LANES)), cols.saturating_sub(i * S::LANES));
                if left > 0 {
                    values[i] = elements::load_floats(simd, data_type, from, left.min(S::LANES));
                }
            }
        }
        values
    }

    /// The scale of a row of integers, or with 1 its bias.
    #[inline(always)]
    unsafe fn factor(&self, row: *const u8, which: usize) -> S::F32 {
        // SAFETY: as for `Operator::run`.
        unsafe {
            let factors = row.add(self.value_bytes);
            if self.factor_bytes == F32.bytes_for(2) {
                self.simd.splat(factors.cast::<f32>().add(which).read_unaligned())
            } else {
                self.simd.load_f16([factors.cast::<u16>().add(which).read_unaligned(); MAX_LANES].as_ptr())
            }
        }
    }
}

/// The lanes of two vectors in turns.
#[inline(always)]
fn interleave<S: Simd>(simd: S, even: S::F32, odd: S::F32) -> [S::F32; 2] {
    let (mut apart, mut both) = ([[0.0; MAX_LANES]; 2], [0.0; 2 * MAX_LANES]);
    simd.store_slice(&mut apart[0], even);
    simd.store_slice(&mut apart[1], odd);
    for lane in 0..S::LANES {
        (both[2 * lane], both[2 * lane + 1]) = (apart[0][lane], apart[1][lane]);
    }
    [simd.load_slice(&both), simd.load_slice(&both[S::LANES..])]
}
