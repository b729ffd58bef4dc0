//! The query heads that share a key head.

use std::ops::Range;

use zendnnl_base::attention::Checked;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_simd::Simd;
use zendnnl_util::{Rows, convert};

/// Its rows are the first query of each head, then the second of each, and so on, so later rows see more keys.
pub struct Group<'a> {
    pub problem: &'a Checked,
    item: usize,
    key_head: usize,
}

impl<'a> Group<'a> {
    /// The groups of the whole batch.
    pub fn count(problem: &Checked) -> usize {
        problem.key.sizes[0] * problem.key.sizes[1]
    }

    /// The rows of each.
    pub fn rows(problem: &Checked) -> usize {
        problem.query.sizes[2] * problem.group
    }

    /// The keys that a causal mask leaves to a row.
    #[inline]
    pub fn visible(problem: &Checked, row: usize) -> usize {
        ((row / problem.group) as isize + problem.horizon).clamp(0, problem.key.sizes[2] as isize) as usize
    }

    /// Whether any of the keys below `end` may be hidden from `row` or a later one.
    #[inline]
    pub fn may_hide(problem: &Checked, row: usize, end: usize) -> bool {
        problem.mask.is_some() || Self::visible(problem, row) < end
    }

    #[inline]
    pub fn new(problem: &'a Checked, index: usize) -> Self {
        let key_heads = problem.key.sizes[1];
        Self { problem, item: index / key_heads, key_head: index % key_heads }
    }

    /// Some of its keys, and their values.
    #[inline]
    pub fn keys_and_values(&self, keys: &Range<usize>) -> [RawMatrix; 2] {
        [&self.problem.key, &self.problem.value].map(|tensor| {
            tensor.matrix(&[self.item, self.key_head]).window(keys.start, 0, keys.len(), tensor.cols())
        })
    }

    /// Converts some rows and columns of the queries or of the mask.
    ///
    /// # Safety
    /// The CPU has the features of `S`, the tensor is readable, and `to` has room for the padded rows.
    #[inline]
    pub unsafe fn load<S: Simd>(
        &self,
        tensor: &RawTensor,
        rows: &Range<usize>,
        cols: &Range<usize>,
        to: Rows,
    ) {
        for (part, to) in self.heads(tensor, rows, cols, to) {
            // SAFETY: each head's share of the rows has its own rows of `to`.
            unsafe { convert::load::<S>(&part, to) };
        }
    }

    /// Stores some rows of the output.
    ///
    /// # Safety
    /// The CPU has the features of `S`, `from` has the padded rows, and no other thread uses them in the output.
    #[inline(always)]
    pub unsafe fn store<S: Simd>(&self, from: Rows, rows: &Range<usize>) {
        let output = &self.problem.output;
        for (part, from) in self.heads(output, rows, &(0..output.cols()), from) {
            // SAFETY: each head's share of the rows has its own rows of `from`.
            unsafe { convert::store::<S>(from, &part) };
        }
    }

    /// For each head, its share of some rows: in a tensor, and in a copy that has them all.
    #[inline]
    pub fn heads(
        &self,
        tensor: &RawTensor,
        rows: &Range<usize>,
        cols: &Range<usize>,
        copy: Rows,
    ) -> impl Iterator<Item = (RawMatrix, Rows)> {
        let size = self.problem.group;
        (0..size.min(rows.len())).map(move |offset| {
            let (row, count) = (rows.start + offset, (rows.len() - offset).div_ceil(size));
            let head = tensor.matrix(&[self.item, self.key_head * size + row % size]);
            (
                head.window(row / size, cols.start, count, cols.len()),
                Rows::new(copy.row(offset), copy.stride * size),
            )
        })
    }
}
