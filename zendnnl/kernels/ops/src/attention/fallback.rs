//! Attention for one row in `f64`, where no score or sum of finite operands overflows.
//!
//! It serves the rows whose `f32` result is not finite, and those whose weights add up to zero: that is a row
//! that sees no key, but also one whose scores all overflowed to -inf.

use std::ops::Range;

use zendnnl_base::attention::Checked;
use zendnnl_base::cache::RawCache;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::{DataType, bf16, f16};
use zendnnl_simd::MAX_LANES;
use zendnnl_util::convert::PIECE;
use zendnnl_util::machine::VectorOps;
use zendnnl_util::partition::chunks;
use zendnnl_util::scratch::{Region, Scratch, ScratchLayout};
use zendnnl_util::{Machine, Rows, Span};

use super::Group;
use super::mask::{bias_factor, hiding_value};

/// The routines and the scratch memory for one row.
pub struct Fallback<'a> {
    vector: &'a VectorOps,
    /// A piece of the row's mask.
    mask: Region<f32>,
    query: Region<f32>,
    key: Region<f32>,
    value: Region<f32>,
    sums: Region<f64>,
}

impl<'a> Fallback<'a> {
    /// Adds its regions to a layout.
    pub fn new(machine: &'a Machine, problem: &Checked<'_>, scratch: &mut ScratchLayout) -> Self {
        let [key_width, value_width] =
            [problem.key, problem.value].map(|cache| cache.size.next_multiple_of(MAX_LANES));
        let [mask, query, key, value] =
            [PIECE, key_width, key_width, value_width].map(|len| scratch.reserve(len));
        Self { vector: machine.vector, mask, query, key, value, sums: scratch.reserve(value_width) }
    }

    /// Writes the result of a row to `output`, and returns its log-sum-exp.
    ///
    /// # Safety
    /// The inputs are readable. `output` is aligned and has room for a value, and the scratch memory is this thread's own.
    #[cold]
    #[inline(never)]
    pub unsafe fn attend(&self, group: &Group<'_>, row: usize, output: Span<f32>, scratch: Scratch) -> f32 {
        let (problem, sums) = (group.problem, scratch.get(self.sums));
        let (key_len, value_len) = (problem.key.size, problem.value.size);
        let [mask_buffer, query, key, value] =
            [self.mask, self.query, self.key, self.value].map(|region| scratch.get(region));
        // SAFETY: each region holds what is loaded into it with its padding, and is read only after that.
        unsafe {
            sums.zero(value_len);
            let mut mean = WeightedMean::new(sums.slice_mut(value_len));
            let query = self.load_row(group, &problem.query, row, &(0..key_len), query);

            if let Some(sinks) = &problem.sinks {
                mean.add(group.of_head(sinks, row).into(), &[], 0.0);
            }
            let slope = problem.slopes.as_ref().map_or(0.0, |slopes| f64::from(group.of_head(slopes, row)));
            let threshold = self.hiding_threshold(group, row, mask_buffer);
            'keys: for piece in chunks(group.visible(&(row..row + 1)), PIECE) {
                let mask = problem
                    .mask
                    .as_ref()
                    .map(|mask| (self.load_row(group, mask, row, &piece, mask_buffer), bias_factor(mask)));
                // Rows that see no key are common in a padded batch. With no early exit, this loop is vectorised.
                if mask.is_some_and(|(entries, _)| {
                    entries.iter().fold(true, |all, &entry| all & (entry <= threshold))
                }) {
                    continue;
                }
                for (i, index) in piece.enumerate() {
                    let bias = match mask {
                        Some((entries, _)) if entries[i] <= threshold => continue,
                        Some((entries, factor)) => entries[i] * factor,
                        None => 0.0,
                    };
                    let key_scale = self.load_token(group, &problem.key, index, key);
                    let value_scale = self.load_token(group, &problem.value, index, value);
                    let score = dot(query, key.slice(key_len)) * key_scale * f64::from(problem.scale);
                    let score =
                        problem.soft_cap.map(f64::from).map_or(score, |cap| cap * (score / cap).tanh());
                    let bias = f64::from(bias) - slope * group.distance(row, index).abs() as f64;
                    mean.add(score + bias, value.slice(value_len), value_scale);
                    // No later key can change a row of NaN.
                    if mean.total.is_nan() {
                        break 'keys;
                    }
                }
            }
            mean.write(output.slice_mut(value_len))
        }
    }

    /// Converts one key or value, and returns its scale.
    ///
    /// # Safety
    /// The cache is readable, and the buffer has room for a padded row of it.
    unsafe fn load_token(&self, group: &Group<'_>, cache: &RawCache, index: usize, buffer: Span<f32>) -> f64 {
        let run = group.runs(&(index..index + 1)).next().expect("a key lies in a page");
        // SAFETY: the run is that one token.
        unsafe {
            (self.vector.load)(&group.rows_of(cache, &run), Rows::single(buffer));
            cache.scales_of(run.page, group.key_head, &run.tokens).map_or(1.0, |scale| scale.read(0, 0))
        }
    }

    /// The greatest entry of the mask that hides a key from a row.
    ///
    /// Frameworks often mask with the lowest finite number of a type. That gives a key a weight of zero, but zero times NaN
    /// is NaN. So that number counts as hiding, unless the row has no higher entry. Then its keys share the weight as usual.
    ///
    /// # Safety
    /// The mask is readable, and the buffer has room for a piece of it.
    unsafe fn hiding_threshold(&self, group: &Group<'_>, row: usize, buffer: Span<f32>) -> f32 {
        let Some(mask) = &group.problem.mask else { return f32::NEG_INFINITY };
        let lowest = match mask.data_type {
            // Masks of f32 are also made from those of bf16, whose lowest number is a little higher.
            DataType::F32 | DataType::Bf16 => bf16::MIN.to_f32(),
            DataType::F16 => f16::MIN.to_f32(),
            _ => return hiding_value(mask),
        };
        let has_higher = chunks(group.visible(&(row..row + 1)), PIECE).any(|piece| {
            // SAFETY: the piece fits the buffer, and its slice ends before the next is loaded.
            unsafe { self.load_row(group, mask, row, &piece, buffer) }
                .iter()
                .fold(false, |any, &entry| any | (entry > lowest))
        });
        if has_higher { lowest } else { hiding_value(mask) }
    }

    /// Some columns of one row of the queries or of the mask, as f32.
    ///
    /// # Safety
    /// The tensor is readable. The buffer has room for the padded columns, and is not written while the slice lives.
    unsafe fn load_row(
        &self,
        group: &Group<'_>,
        tensor: &RawTensor,
        row: usize,
        cols: &Range<usize>,
        buffer: Span<f32>,
    ) -> &[f32] {
        // SAFETY: one row belongs to one head, whose part fills the buffer before it is read.
        unsafe {
            for (part, to) in group.parts(tensor, &(row..row + 1), cols, Rows::single(buffer)) {
                (self.vector.load)(&part, to);
            }
            buffer.slice(cols.len())
        }
    }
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

    /// Adds a value times its scale. An empty one counts as zeros, if it comes first.
    fn add(&mut self, score: f64, value: &[f32], scale: f64) {
        if value.is_empty() && score == f64::NEG_INFINITY {
            return;
        }
        // It starts finite, so that a score of -inf gets no weight.
        let before = self.greatest.unwrap_or(f64::MIN);
        let greatest = *self.greatest.insert(before.max(score));
        let (shrink, weight) = ((before - greatest).exp(), (score - greatest).exp());
        self.total = self.total * shrink + weight;
        for (sum, &x) in self.sums.iter_mut().zip(value) {
            *sum = *sum * shrink + weight * (scale * f64::from(x));
        }
    }

    /// Also returns the log-sum-exp. The mean of no values is zero.
    fn write(&self, output: &mut [f32]) -> f32 {
        let Some(greatest) = self.greatest else {
            output.fill(0.0);
            return f32::NEG_INFINITY;
        };
        for (mean, sum) in output.iter_mut().zip(&*self.sums) {
            *mean = (sum / self.total) as f32;
        }
        (greatest + self.total.ln()) as f32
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
