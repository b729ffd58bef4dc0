//! The query heads of one sequence that share a key head.

use std::ops::Range;

use zendnnl_base::attention::{Checked, Sequence};
use zendnnl_base::cache::RawCache;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_simd::{Simd, prefetch_l2};
use zendnnl_util::{Rows, Span, convert};

/// Its rows are the first query of each head, then the second of each, and so on, so later rows see later keys.
pub struct Group<'a> {
    pub problem: &'a Checked<'a>,
    pub sequence: Sequence,
    pub key_head: usize,
}

/// Some keys that lie in one page.
pub struct Run {
    /// How many came before them.
    pub offset: usize,
    pub page: usize,
    pub tokens: Range<usize>,
}

impl Group<'_> {
    #[inline]
    pub fn rows(&self) -> usize {
        self.sequence.queries * self.problem.group
    }

    /// The query of a row.
    #[inline]
    pub fn query(&self, row: usize) -> usize {
        if self.problem.group == 1 { row } else { row / self.problem.group }
    }

    /// The keys that the causal mask and the window leave to any of some rows.
    #[inline]
    pub fn visible(&self, rows: &Range<usize>) -> Range<usize> {
        self.sequence.visible(self.query(rows.start)..self.query(rows.end - 1) + 1)
    }

    /// The keys that they leave to all of them. The range may be reversed.
    #[inline]
    pub fn visible_to_all(&self, rows: &Range<usize>) -> Range<usize> {
        self.visible(&(rows.end - 1..rows.end)).start..self.visible(&(rows.start..rows.start + 1)).end
    }

    /// Whether any of some keys may be hidden from any of some rows.
    #[inline]
    pub fn may_hide(&self, rows: &Range<usize>, keys: &Range<usize>) -> bool {
        let common = self.visible_to_all(rows);
        self.problem.mask.is_some() || common.start > keys.start || common.end < keys.end
    }

    /// How far a row's query comes after a key.
    #[inline]
    pub fn distance(&self, row: usize, key: usize) -> isize {
        self.sequence.first_position + self.query(row) as isize - key as isize
    }

    /// A row's entry among those for each head.
    ///
    /// # Safety
    /// They are readable.
    #[inline]
    pub unsafe fn of_head(&self, entries: &RawMatrix, row: usize) -> f32 {
        // SAFETY: there is one for each head.
        unsafe { entries.read(0, self.key_head * self.problem.group + row % self.problem.group) as f32 }
    }

    /// Where some of its keys lie.
    #[inline]
    pub fn runs(&self, keys: &Range<usize>) -> impl Iterator<Item = Run> {
        let mut next = 0;
        self.problem.pages(self.sequence.index, keys.clone()).map(move |(page, tokens)| {
            let offset = next;
            next += tokens.len();
            Run { offset, page, tokens }
        })
    }

    /// The keys or the values of a run.
    #[inline]
    pub fn rows_of(&self, cache: &RawCache, run: &Run) -> RawMatrix {
        cache.rows(run.page, self.key_head, &run.tokens)
    }

    /// Converts the scales that a cache has for some keys.
    ///
    /// # Safety
    /// The CPU has the features of `S`, the scales are readable, and `to` has room for them and a vector.
    #[inline]
    pub unsafe fn load_scales<S: Simd>(&self, cache: &RawCache, keys: &Range<usize>, to: Span<f32>) {
        for run in self.runs(keys) {
            if let Some(scales) = cache.scales_of(run.page, self.key_head, &run.tokens) {
                // SAFETY: the next run overwrites this one's padding.
                unsafe { convert::load::<S>(&scales, Rows::single(to.skip(run.offset))) };
            }
        }
    }

    /// Prefetches both ends of each page's scales. The hardware cannot foresee where the next page is.
    #[inline]
    pub fn prefetch_scales(&self, cache: &RawCache, keys: &Range<usize>) {
        if cache.scales.is_some() {
            for scales in
                self.runs(keys).filter_map(|run| cache.scales_of(run.page, self.key_head, &run.tokens))
            {
                prefetch_l2(scales.at(0, 0));
                prefetch_l2(scales.at(0, scales.cols - 1));
            }
        }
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
        for (part, to) in self.parts(tensor, rows, cols, to) {
            // SAFETY: each part has its own rows of `to`.
            unsafe { convert::load::<S>(&part, to) };
        }
    }

    /// Stores some rows of an output.
    ///
    /// # Safety
    /// The CPU has the features of `S`, `from` has the padded rows, and no other thread uses them in the output.
    #[inline]
    pub unsafe fn store<S: Simd>(&self, from: Rows, rows: &Range<usize>, output: &RawTensor) {
        for (part, from) in self.parts(output, rows, &(0..output.cols()), from) {
            // SAFETY: each part has its own rows of `from`.
            unsafe { convert::store::<S>(from, &part) };
        }
    }

    /// Cuts some rows into those that are evenly spaced: in a tensor, and in a copy that has them all.
    #[inline]
    pub fn parts(
        &self,
        tensor: &RawTensor,
        rows: &Range<usize>,
        cols: &Range<usize>,
        copy: Rows,
    ) -> impl Iterator<Item = (RawMatrix, Rows)> {
        let (size, Sequence { item, first_query, queries, .. }) = (self.problem.group, self.sequence);
        // A part is one head, unless there is only one query.
        let (parts, row_stride) =
            if queries == 1 { (1, tensor.strides[1]) } else { (size, tensor.strides[2]) };
        (0..parts.min(rows.len())).map(move |offset| {
            let (row, count) = (rows.start + offset, (rows.len() - offset).div_ceil(parts));
            let first = tensor.matrix(&[
                item,
                self.key_head * size + row % size,
                first_query + row / size,
                cols.start,
            ]);
            (
                RawMatrix { rows: count, cols: cols.len(), row_stride, ..first },
                Rows::new(copy.row(offset), copy.stride * parts),
            )
        })
    }
}
