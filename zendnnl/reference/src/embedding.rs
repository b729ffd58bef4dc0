//! Embedding and embedding bag.

use zendnnl_base::embedding::{Embedding, Padding, Reduction, Table};
use zendnnl_base::{Matrix, f16};

use crate::Estimate;
use crate::output::{Mismatch, element, verify_each};
use crate::quantization::Number;

/// Checks every element of `output`.
pub fn verify(request: &Embedding<'_>, output: &Matrix<'_>) -> Result<(), Mismatch> {
    let Embedding { table, indices, bags, weights, padding_index, .. } = request;
    verify_each(output, |(_, bag, col)| {
        let positions = match bags.map(|bags| bags.offsets) {
            None => bag as i64..bag as i64 + 1,
            Some(offsets) if bag + 1 == offsets.count() => offsets.get(bag)..indices.count() as i64,
            Some(offsets) => offsets.get(bag)..offsets.get(bag + 1),
        };
        let entries = positions
            .map(|position| position as usize)
            .map(|position| (indices.get(position), weights.map_or(1.0, |weights| weights[position].into())));
        let entries = entries.filter(|&(row, _)| Some(row) != padding_index.map(Padding::index));

        let (mut sum, mut size, mut total_weight, mut count, mut greatest) =
            (0.0, 0.0, 0.0, 0, f64::NEG_INFINITY);
        for (row, weight) in entries {
            let row = row as usize;
            let (scale, bias) = factors(table, row);
            let number = Number::of(&table.values, &table.tables, (0, row, col));
            let [scaled, bias] =
                [number.steps * number.scale * scale * weight, (number.offset + bias) * weight];
            (sum, size) = (sum + scaled + bias, size + scaled.abs() + bias.abs());
            (total_weight, count) = (total_weight + weight, count + 1);
            greatest =
                if (scaled + bias).is_nan() || scaled + bias > greatest { scaled + bias } else { greatest };
        }
        // Rows may repeat, so their errors need not cancel.
        let of_bag = Estimate::of_sum(sum, size, count * count);
        let is_copy = table.values.data_type().is_float() && weights.is_none();
        match bags.map(|bags| bags.reduction) {
            _ if count == 0 => Estimate::exact(0.0),
            None | Some(Reduction::Max) if is_copy => Estimate::exact(greatest),
            None | Some(Reduction::Max) => Estimate::of_sum(greatest, size, 1),
            Some(Reduction::Mean) if total_weight > 0.0 => of_bag.over(total_weight).rounded(),
            Some(_) => of_bag,
        }
    })
}

/// The scale and the bias of a row.
fn factors(table: &Table<'_>, row: usize) -> (f64, f64) {
    let Some(factors) = &table.factors else { return (1.0, 0.0) };
    let width = factors.cols() / 2;
    let read = |first: usize| {
        let bits = (first..first + width)
            .rev()
            .fold(0, |bits, col| bits << 8 | element(factors, (0, row, col)) as u32);
        if width == 2 { f16::from_bits(bits as u16).into() } else { f32::from_bits(bits).into() }
    };
    (read(0), read(width))
}
