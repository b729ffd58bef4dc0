//! Attention for one row in `f64`, where no score or sum of finite operands overflows.
//!
//! It serves the rows whose `f32` result is not finite, and those whose weights add up to zero: that is a row
//! that sees no key, but also one whose scores all overflowed to -inf.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use zendnnl_base::attention::Checked;
use zendnnl_base::{DataType, bf16, f16};
use zendnnl_simd::{MAX_LANES, Simd};

use super::{Group, bias_factor, hiding_value};
use crate::rows::{self, PIECE, Rows};
use crate::split::chunks;

/// The floats in each section of scratch memory: a piece of the mask, the query, a key, a value, and `f64` sums.
fn sections(problem: &Checked) -> [usize; 5] {
    let [size, value_size] =
        [problem.key, problem.value].map(|tensor| tensor.cols().next_multiple_of(MAX_LANES));
    [PIECE, size, size, value_size, value_size.saturating_mul(2)]
}

/// The floats of scratch memory that [`attend`] needs. They are whole cache lines.
pub fn scratch_len(problem: &Checked) -> usize {
    sections(problem).into_iter().fold(0, usize::saturating_add)
}

/// Writes the result of a row to `output`.
///
/// # Safety
/// The CPU has the level, and the inputs are readable. `output` has room for a value and `scratch` for
/// [`scratch_len`] floats. They are aligned to 64, and overlap nothing that is in use.
#[cold]
#[inline(never)]
pub unsafe fn attend<S: Simd>(group: &Group<'_>, row: usize, output: *mut f32, mut scratch: *mut f32) {
    let (problem, rows) = (group.problem, row..row + 1);
    let (size, value_size) = (problem.key.cols(), problem.value.cols());
    let [masks, query, key, value, sums] = sections(problem).map(|len| {
        scratch = scratch.wrapping_add(len);
        Rows { start: scratch.wrapping_sub(len), stride: 0 }
    });
    // SAFETY: each section holds what is loaded into it with its padding, and is read only after that.
    unsafe {
        sums.start.write_bytes(0, 2 * value_size);
        let mut mean = WeightedMean::new(from_raw_parts_mut(sums.start.cast(), value_size));
        group.load::<S>(&problem.query, &rows, &(0..size), query);

        let hiding = hidden_up_to::<S>(group, row, masks);
        'keys: for piece in chunks(0..Group::visible(problem, row), PIECE) {
            if let Some(mask) = &problem.mask {
                group.load::<S>(mask, &rows, &piece, masks);
                // Rows that see no key are common in a padded batch. With no early exit, this is vectorised.
                let entries = from_raw_parts(masks.start, piece.len());
                if entries.iter().fold(true, |all, &entry| all & (entry <= hiding)) {
                    continue;
                }
            }
            for (i, index) in piece.enumerate() {
                let bias = match &problem.mask {
                    Some(_) if *masks.at(0, i) <= hiding => continue,
                    Some(mask) => *masks.at(0, i) * bias_factor(mask),
                    None => 0.0,
                };
                let [stored_key, stored_value] = group.keys_and_values(&(index..index + 1));
                rows::load::<S>(&stored_key, key);
                rows::load::<S>(&stored_value, value);
                let product = dot(from_raw_parts(query.start, size), from_raw_parts(key.start, size));
                let score = product * f64::from(problem.scale) + f64::from(bias);
                mean.add(score, from_raw_parts(value.start, value_size));
                // No later key can change a row of NaN.
                if mean.total.is_nan() {
                    break 'keys;
                }
            }
        }
        mean.write(from_raw_parts_mut(output, value_size));
    }
}

/// The greatest entry of the mask that hides a key from a row.
///
/// Frameworks often mask with the lowest finite number of a type. That leaves a key no weight, but zero times NaN
/// is NaN. So it counts as hiding, unless the row has nothing better, when its keys share the weight as ever.
///
/// # Safety
/// As for [`attend`], with room for a piece of the mask.
unsafe fn hidden_up_to<S: Simd>(group: &Group<'_>, row: usize, room: Rows) -> f32 {
    let Some(mask) = &group.problem.mask else { return f32::NEG_INFINITY };
    let lowest = match mask.data_type {
        // Masks of f32 are also made from those of bf16, whose lowest number is a little higher.
        DataType::F32 | DataType::Bf16 => bf16::MIN.to_f32(),
        DataType::F16 => f16::MIN.to_f32(),
        _ => return hiding_value(mask),
    };
    // SAFETY: each piece is read only after it is loaded.
    let has_better = chunks(0..Group::visible(group.problem, row), PIECE).any(|piece| unsafe {
        group.load::<S>(mask, &(row..row + 1), &piece, room);
        from_raw_parts(room.start, piece.len()).iter().fold(false, |any, &entry| any | (entry > lowest))
    });
    if has_better { lowest } else { hiding_value(mask) }
}

/// The mean of some values, weighted by the softmax of their scores.
struct WeightedMean<'a> {
    sums: &'a mut [f64],
    /// The greatest score, if there has been any.
    greatest: Option<f64>,
    total: f64,
}

impl<'a> WeightedMean<'a> {
    /// The sums start as zeros.
    fn new(sums: &'a mut [f64]) -> Self {
        Self { sums, greatest: None, total: 0.0 }
    }

    fn add(&mut self, score: f64, value: &[f32]) {
        // It starts finite, so that a score of -inf gets no weight.
        let before = self.greatest.unwrap_or(f64::MIN);
        let greatest = *self.greatest.insert(before.max(score));
        let (shrink, weight) = ((before - greatest).exp(), (score - greatest).exp());
        self.total = self.total * shrink + weight;
        for (sum, &x) in self.sums.iter_mut().zip(value) {
            *sum = *sum * shrink + weight * f64::from(x);
        }
    }

    /// The mean of no values is zero.
    fn write(&self, output: &mut [f32]) {
        if self.greatest.is_none() {
            return output.fill(0.0);
        }
        for (mean, sum) in output.iter_mut().zip(&*self.sums) {
            *mean = (sum / self.total) as f32;
        }
    }
}

/// In several partial sums, so that it is vectorised.
fn dot(a: &[f32], b: &[f32]) -> f64 {
    let mut sums = [0.0; 8];
    for (a, b) in a.chunks(sums.len()).zip(b.chunks(sums.len())) {
        for (sum, (&a, &b)) in sums.iter_mut().zip(a.iter().zip(b)) {
            *sum += f64::from(a) * f64::from(b);
        }
    }
    sums.iter().sum()
}
