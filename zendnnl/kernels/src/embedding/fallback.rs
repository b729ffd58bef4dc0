//! The mean of a bag in `f64`, for one whose sum or total weight may have overflowed `f32`.

use std::ops::Range;

use zendnnl_base::DataType::F32;
use zendnnl_base::embedding::{Embedding, Table};
use zendnnl_base::f16;
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::Simd;

use super::CheckedIndices;
use crate::rows::{self, PIECE, Rows};
use crate::split::chunks;

/// Stores in `output` the weighted mean of the rows at `positions`, but for those whose index is `padding`.
///
/// # Safety
/// The CPU has the level, the indices are the checked ones of `request`, and `output` is a writable row as
/// wide as the table.
#[cold]
#[inline(never)]
pub unsafe fn mean<S: Simd>(
    request: &Embedding<'_>,
    indices: CheckedIndices,
    padding: usize,
    positions: Range<usize>,
    output: RawMatrix,
) {
    let table = RawMatrix::from(&request.table.values);
    for piece in chunks(0..table.cols, PIECE) {
        let (mut values, mut sums, mut total_weight) = ([0.0f32; PIECE], [0.0; PIECE], 0.0);
        let buffer = |values: &mut [f32; PIECE]| Rows { start: values.as_mut_ptr(), stride: 0 };
        // SAFETY: every index but the padding is a row of the table, and a piece fits the buffer.
        unsafe {
            for position in positions.clone().filter(|&position| indices.get(position) != padding) {
                let index = indices.get(position);
                let weight = request.weights.map_or(1.0, |weights| f64::from(weights[position]));
                let [scale, bias] = factors(&request.table, index);
                rows::load::<S>(&table.window(index, piece.start, 1, piece.len()), buffer(&mut values));
                for (sum, &value) in sums.iter_mut().zip(&values[..piece.len()]) {
                    *sum += (f64::from(value) * scale + bias) * weight;
                }
                total_weight += weight;
            }
            values = sums.map(|sum| (sum / total_weight) as f32);
            rows::store_apart::<S>(buffer(&mut values), &output.window(0, piece.start, 1, piece.len()));
        }
    }
}

/// The scale and the bias of a row.
///
/// # Safety
/// The table has that row.
unsafe fn factors(table: &Table<'_>, row: usize) -> [f64; 2] {
    let Some(factors) = table.factors.as_ref().map(RawMatrix::from) else { return [1.0, 0.0] };
    // SAFETY: a row of the factors is the bytes of two f32 or two f16.
    unsafe {
        if factors.cols == F32.bytes_for(2) {
            factors.at(row, 0).cast::<[f32; 2]>().read_unaligned().map(f64::from)
        } else {
            factors.at(row, 0).cast::<[f16; 2]>().read_unaligned().map(f64::from)
        }
    }
}
