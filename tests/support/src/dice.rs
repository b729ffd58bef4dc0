//! Seeded choices, for cases whose operands depend on one another's shapes.

use proptest::prelude::*;
use zendnnl_base::data_type::{FLOATS, integer_range};
use zendnnl_base::{Accuracy, DataType};

use crate::{StoredTensor, check_property};

/// Runs `test` on `cases` sets of choices, the same ones every time.
pub fn check_cases(cases: u32, test: impl Fn(&mut Dice)) {
    check_property(cases, any::<u64>().no_shrink(), |seed| test(&mut Dice(fastrand::Rng::with_seed(seed))));
}

/// A source of sizes, types, layouts and values.
pub struct Dice(fastrand::Rng);

impl Dice {
    /// True once in so many times.
    pub fn one_in(&mut self, times: usize) -> bool {
        self.0.usize(..times) == 0
    }

    /// Any of these.
    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    /// Any number in a range.
    pub fn number(&mut self, range: impl std::ops::RangeBounds<usize>) -> usize {
        self.0.usize(range)
    }

    /// A size up to `most`. Small ones and whole vectors come often, and zero now and then.
    pub fn size(&mut self, most: usize) -> usize {
        match self.0.usize(..60) {
            0 => 0,
            1..15 => self.number(1..=most.min(4)),
            15..25 => self.number(1..=most).next_multiple_of(16).min(most),
            _ => self.number(1..=most),
        }
    }

    /// A shape of 1 to 5 axes, of which one is up to `longest`.
    pub fn shape(&mut self, longest: usize) -> Vec<usize> {
        let mut shape: Vec<_> = (0..self.pick(&[1, 2, 2, 3, 3, 4, 5])).map(|_| self.size(4)).collect();
        let long = if self.one_in(3) { self.number(..shape.len()) } else { shape.len() - 1 };
        shape[long] = self.size(longest);
        shape
    }

    /// A shape that can be broadcast to this one.
    pub fn part_of(&mut self, shape: &[usize]) -> Vec<usize> {
        let skipped = if self.one_in(3) { self.number(..=shape.len()) } else { 0 };
        shape[skipped..].iter().map(|&size| if self.one_in(4) { 1 } else { size }).collect()
    }

    /// Either accuracy tier.
    pub fn accuracy(&mut self) -> Accuracy {
        self.pick(&[Accuracy::Precise, Accuracy::Precise, Accuracy::Native])
    }

    /// f32, bf16 or f16.
    pub fn float_type(&mut self) -> DataType {
        if self.one_in(3) { DataType::F32 } else { self.pick(FLOATS) }
    }

    /// A value between -1 and 1.
    pub fn value(&mut self) -> f32 {
        self.0.f32() * 2.0 - 1.0
    }

    /// Poison of any type of floats, in any layout.
    pub fn output(&mut self, shape: &[usize]) -> StoredTensor {
        let data_type = self.float_type();
        self.blank(data_type, shape, 0)
    }

    /// Values up to `scale` of any type of floats, in any layout.
    pub fn floats(&mut self, shape: &[usize], scale: f32) -> StoredTensor {
        let blank = self.output(shape);
        self.fill(blank, scale)
    }

    /// Floats up to `scale`, or bytes over their range with many zeros.
    pub fn fill(&mut self, blank: StoredTensor, scale: f32) -> StoredTensor {
        match integer_range(blank.view().data_type()) {
            None => blank.filled(|_| self.value() * scale),
            Some((least, greatest)) => {
                blank.filled(|_| if self.one_in(4) { 0.0 } else { self.0.i32(least..=greatest) as f32 })
            }
        }
    }

    /// Poison with the axes in any order and with any gaps, but for the last `dense_axes`.
    pub fn blank(&mut self, data_type: DataType, shape: &[usize], dense_axes: usize) -> StoredTensor {
        let (mut order, free_axes): (Vec<_>, _) = ((0..shape.len()).collect(), shape.len() - dense_axes);
        if self.one_in(3) {
            self.0.shuffle(&mut order[..free_axes]);
        }
        let (has_gaps, mut strides, mut span) = (self.one_in(3), vec![0; shape.len()], 1);
        for &axis in order.iter().rev() {
            strides[axis] =
                span + if has_gaps && axis < free_axes && self.one_in(2) { self.number(1..4) } else { 0 };
            span = strides[axis] * shape[axis].max(1);
        }
        StoredTensor::poisoned(data_type, shape, &strides)
    }
}
