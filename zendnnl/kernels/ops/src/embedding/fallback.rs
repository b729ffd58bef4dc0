//! The mean of a bag in `f64`, for one whose sum or total weight may have overflowed `f32`.

use std::ops::Range;

use zendnnl_base::DataType::F32;
use zendnnl_base::embedding::{Embedding, Table};
use zendnnl_base::f16;
use zendnnl_base::raw::RawMatrix;
use zendnnl_util::convert::PIECE;
use zendnnl_util::machine::VectorOps;
use zendnnl_util::partition::chunks;
use zendnnl_util::{Rows, Span};

use super::indices::CheckedIndices;

/// Stores in `output` the weighted mean of the rows at `positions`, except those of the padding index.
///
/// # Safety
/// The request is checked, the positions are within its indices, and `output` is a writable row as
/// wide as the table.
#[cold]
#[inline(never)]
pub unsafe fn mean(vector: &VectorOps, request: &Embedding<'_>, positions: Range<usize>, output: RawMatrix) {
    let (table, indices) = (RawMatrix::from(&request.table.values), CheckedIndices::new(request));
    for piece in chunks(0..table.cols, PIECE) {
        let (mut values, mut sums, mut total_weight) = ([0.0f32; PIECE], [0.0; PIECE], 0.0);
        let buffer = |values: &mut [f32; PIECE]| Rows::single(Span::of(values));
        // SAFETY: every index but the padding is a row of the table, and a piece fits the buffer.
        unsafe {
            for position in positions.clone().filter(|&position| indices.get(position) != indices.padding) {
                let index = indices.get(position);
                let weight = request.weights.map_or(1.0, |weights| f64::from(weights[position]));
                let [scale, bias] = factors(&request.table, index);
                (vector.load)(&table.window(index, piece.start, 1, piece.len()), buffer(&mut values));
                for (sum, &value) in sums.iter_mut().zip(&values[..piece.len()]) {
                    *sum += (f64::from(value) * scale + bias) * weight;
                }
                total_weight += weight;
            }
            values = sums.map(|sum| (sum / total_weight) as f32);
            (vector.store)(buffer(&mut values), &output.window(0, piece.start, 1, piece.len()));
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
