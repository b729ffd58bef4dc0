//! Embedding and embedding bag. A bag's result stays in registers, and rows are fetched well ahead of their use.

use std::ops::Range;

use zendnnl_base::DataType::{self, *};
use zendnnl_base::embedding::{Embedding, Reduction};
use zendnnl_base::error::within;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{MatrixMut, Result};
use zendnnl_simd::{CACHE_LINE, Floats, Ints, MAX_LANES, Simd, math, prefetch};

use crate::gemm::group::check_count;
use crate::operator::{self, Operator, Work};
use crate::rows::{self, Rows};
use crate::{Machine, Ran, elements};

const CYCLES_PER_ROW: f64 = 30.0;
const CYCLES_PER_VALUE: f64 = 0.3;

/// How many indices ahead rows are fetched.
const DISTANCE: usize = 16;
/// The start of a row that is fetched. The CPU follows a longer one by itself.
const FETCHED_BYTES: usize = 1024;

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
            &Job { requests, outputs },
            Work { name: "embedding", units, cycles, scratch: 0 },
        )
    }
}

/// A unit is a bag, and those of one look-up follow those of another.
struct Job<'a, 'b> {
    requests: &'a [Embedding<'a>],
    outputs: &'a [MatrixMut<'b>],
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
                output,
            };
            let is_max = request.bags.is_some_and(|bags| bags.reduction == Reduction::Max);
            // SAFETY: as for `Operator::run`.
            for_type!(t = table.data_type, [F32, Bf16, F16, U8, S8, U4, S4] => unsafe {
                if is_max { lookup.reduce(t, true, bags) } else { lookup.reduce(t, false, bags) }
            });
        }
    }
}

/// The methods are as unsafe as [`Operator::run`], and expect a constant type and mode. Lengths are in bytes.
struct Lookup<'a, S> {
    simd: S,
    request: &'a Embedding<'a>,
    table: *const u8,
    stride: usize,
    value_bytes: usize,
    factor_bytes: usize,
    output: RawMatrix,
}

impl<S: Simd> Lookup<'_, S> {
    #[inline(always)]
    unsafe fn reduce(&self, data_type: DataType, is_max: bool, bags: Range<usize>) {
        let mut result = [0.0; MAX_VECTORS * MAX_LANES];
        for bag in bags {
            let (positions, mut col) = (self.request.bag(bag), 0);
            while col < self.output.cols {
                let left = self.output.cols - col;
                // SAFETY: as for `Operator::run`.
                unsafe {
                    let done = if left >= MAX_VECTORS * S::LANES {
                        self.pass::<MAX_VECTORS>(
                            data_type,
                            is_max,
                            &positions,
                            col,
                            MAX_VECTORS * S::LANES,
                            &mut result,
                        )
                    } else if left >= 4 * S::LANES {
                        self.pass::<4>(data_type, is_max, &positions, col, 4 * S::LANES, &mut result)
                    } else {
                        self.pass::<2>(
                            data_type,
                            is_max,
                            &positions,
                            col,
                            left.min(2 * S::LANES),
                            &mut result,
                        )
                    };
                    self.store(&mut result, bag, col, done);
                    col += done;
                }
            }
        }
    }

    /// Reduces `cols` columns of a bag, from `col` on, into `result`, and returns that number.
    #[inline(always)]
    unsafe fn pass<const VECTORS: usize>(
        &self,
        data_type: DataType,
        is_max: bool,
        positions: &Range<usize>,
        col: usize,
        cols: usize,
        result: &mut [f32; MAX_VECTORS * MAX_LANES],
    ) -> usize {
        let (simd, Embedding { indices, weights, padding_index, bags, .. }) = (self.simd, self.request);
        let mut sums = [simd.splat(if is_max { f32::NEG_INFINITY } else { -0.0 }); VECTORS];
        let (mut total_weight, mut is_empty) = (0.0, true);
        for position in positions.clone() {
            if col == 0 && position + DISTANCE < indices.count() {
                self.fetch(indices.get(position + DISTANCE) as usize);
            }
            let index = indices.get(position) as usize;
            if Some(index) == *padding_index {
                continue;
            }
            let weight = weights.map_or(1.0, |weights| weights[position]);
            (total_weight, is_empty) = (total_weight + f64::from(weight), false);
            // SAFETY: as for `Operator::run`.
            unsafe {
                let (row, weight) = (self.table.add(index * self.stride), simd.splat(weight));
                let values = self.values::<VECTORS>(data_type, row.add(data_type.bytes_for(col)), cols);
                let (scale, bias) = match data_type.is_float() {
                    true => (weight, simd.splat(-0.0)),
                    false => (self.factor(row, 0) * weight, self.factor(row, 1) * weight),
                };
                for i in 0..VECTORS {
                    sums[i] = match is_max {
                        true => math::max(values[i].mul_add(scale, bias), sums[i]),
                        false if data_type.is_float() => values[i].mul_add(scale, sums[i]),
                        // The bias cancels most of the product, which is best done before the sum grows.
                        false => values[i].mul_add(scale, bias) + sums[i],
                    };
                }
            }
        }

        let divides = bags.is_some_and(|bags| bags.reduction == Reduction::Mean) && total_weight > 0.0;
        for i in 0..VECTORS {
            let sum = if is_empty { simd.splat(0.0) } else { sums[i] };
            simd.store_slice(
                &mut result[i * S::LANES..],
                if divides { sum / simd.splat(total_weight as f32) } else { sum },
            );
        }
        if matches!(data_type, U4 | S4) {
            let apart = *result;
            for (pairs, both) in
                result.chunks_exact_mut(2 * S::LANES).zip(apart.chunks_exact(2 * S::LANES)).take(VECTORS / 2)
            {
                for lane in 0..S::LANES {
                    (pairs[2 * lane], pairs[2 * lane + 1]) = (both[lane], both[S::LANES + lane]);
                }
            }
        }
        cols
    }

    /// `cols` values of a row. Those of 4 bits come as a vector of even columns and then one of odd columns.
    #[inline(always)]
    unsafe fn values<const VECTORS: usize>(
        &self,
        data_type: DataType,
        from: *const u8,
        cols: usize,
    ) -> [S::F32; VECTORS] {
        let (simd, mut values) = (self.simd, [self.simd.splat(0.0); VECTORS]);
        for i in 0..VECTORS {
            let (from, left) =
                (from.wrapping_add(data_type.bytes_for(i * S::LANES)), cols.saturating_sub(i * S::LANES));
            // SAFETY: as for `Operator::run`.
            unsafe {
                if !matches!(data_type, U4 | S4) {
                    if left > 0 {
                        values[i] = elements::load_floats(simd, data_type, from, left.min(S::LANES));
                    }
                } else if i % 2 == 0 {
                    let bytes = elements::load_bits(simd, U8, from, left.div_ceil(2).min(S::LANES));
                    let (even, odd) = match data_type {
                        U4 => (bytes & simd.splat_int(0xf), bytes >> 4),
                        _ => ((bytes << 28).shr_signed(28), (bytes << 24).shr_signed(28)),
                    };
                    (values[i], values[i + 1]) = (even.to_float(), odd.to_float());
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

    #[inline(always)]
    fn fetch(&self, index: usize) {
        let (row, bytes) =
            (self.table.wrapping_add(index * self.stride), self.value_bytes + self.factor_bytes);
        let skew = row.addr() % CACHE_LINE;
        for line in 0..(skew + bytes.min(FETCHED_BYTES)).div_ceil(CACHE_LINE) {
            prefetch(row.wrapping_add(line * CACHE_LINE));
        }
    }

    #[inline(never)]
    unsafe fn store(&self, result: &mut [f32], bag: usize, col: usize, cols: usize) {
        let result = Rows { start: result.as_mut_ptr(), stride: 0 };
        // SAFETY: as for `Operator::run`.
        unsafe { on_level!(|simd: S| rows::store(simd, result, &self.output.window(bag, col, 1, cols))) }
    }
}
