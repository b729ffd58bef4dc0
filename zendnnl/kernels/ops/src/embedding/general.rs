//! Any bag of any table, in `f64`. It serves the tables that have no kernel of their own, and a mean whose sum or
//! total weight may have overflowed `f32`.

use std::ops::Range;

use zendnnl_base::DataType::F32;
use zendnnl_base::embedding::{Embedding, Reduction, Table};
use zendnnl_base::f16;
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{MAX_LANES, Simd, with_target};
use zendnnl_util::convert::{self, PIECE};
use zendnnl_util::partition::chunks;
use zendnnl_util::{Rows, Span};

use super::indices::CheckedIndices;
use crate::reorder::Dequantizer;

/// Stores in `output` what becomes of the rows at `positions`, except those of the padding index.
///
/// # Safety
/// The CPU has the features of `S`. The request is checked, the positions are within its indices, and `output` is a
/// writable row as wide as the table.
#[inline(never)]
pub unsafe fn reduce<S: Simd>(request: &Embedding<'_>, positions: Range<usize>, output: RawMatrix) {
    let (table, indices) = (RawMatrix::from(&request.table.values), CheckedIndices::new(request));
    let (dequantizer, reduction) =
        (Dequantizer::new(&table, &request.table.tables), request.bags.map(|bags| bags.reduction));
    let (mut values, mut buffers) = ([0.0f32; PIECE], [[0.0f32; PIECE + MAX_LANES]; 3]);
    // SAFETY: every index but the padding is a row of the table, and a piece fits each buffer.
    unsafe {
        with_target!(|simd: S| for piece in chunks(0..table.cols, PIECE) {
            let is_max = reduction == Some(Reduction::Max);
            let (mut results, mut total_weight, mut count) =
                ([if is_max { f64::NEG_INFINITY } else { -0.0 }; PIECE], 0.0, 0);
            for position in positions.clone().filter(|&position| indices.get(position) != indices.padding) {
                let (index, row) = (indices.get(position), Span::of(&mut values));
                let weight = request.weights.map_or(1.0, |weights| f64::from(weights[position]));
                let [scale, bias] = factors(&request.table, index);
                convert::load::<S>(&table.window(index, piece.start, 1, piece.len()), Rows::single(row));
                dequantizer.apply(
                    simd,
                    row,
                    index,
                    piece.clone(),
                    buffers.each_mut().map(|buffer| Span::of(buffer)),
                );
                for (result, &value) in results.iter_mut().zip(&values[..piece.len()]) {
                    let value = (f64::from(value) * scale + bias) * weight;
                    *result = match is_max {
                        true if value > *result || value.is_nan() => value,
                        true => *result,
                        false => *result + value,
                    };
                }
                (total_weight, count) = (total_weight + weight, count + 1);
            }
            if reduction == Some(Reduction::Mean) && total_weight > 0.0 {
                results.iter_mut().for_each(|result| *result /= total_weight);
            }
            for (value, result) in values.iter_mut().zip(results) {
                *value = if count == 0 { 0.0 } else { result as f32 };
            }
            convert::store::<S>(
                Rows::single(Span::of(&mut values)),
                &output.window(0, piece.start, 1, piece.len()),
            );
        });
    }
}

/// The scale and the bias of a row.
///
/// # Safety
/// The table has that row.
unsafe fn factors(table: &Table<'_>, row: usize) -> [f64; 2] {
    let Some(factors) = table.factors.as_ref().map(RawMatrix::from) else { return [1.0, -0.0] };
    // SAFETY: a row of the factors is the bytes of two f32 or two f16.
    unsafe {
        if factors.cols == F32.bytes_for(2) {
            factors.at(row, 0).cast::<[f32; 2]>().read_unaligned().map(f64::from)
        } else {
            factors.at(row, 0).cast::<[f16; 2]>().read_unaligned().map(f64::from)
        }
    }
}
