//! The description of scaled dot-product attention, and the rules that it must meet.

use std::ops::Range;

use crate::DataType::*;
use crate::cache::RawCache;
use crate::data_type;
use crate::error::{Result, invalid};
use crate::input::{floats, of_types, one_for_each};
use crate::raw::{self, RawMatrix};
use crate::raw_tensor::RawTensor;
use crate::{Accuracy, Cache, Matrix, Tensor};

/// Which keys a causal mask hides. The two agree when there are as many queries as keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Causal {
    /// The first query sees only the first key, as in PyTorch and ZenDNN.
    TopLeft,
    /// The last query sees every key: the queries are the newest tokens in a cache.
    BottomRight,
}

/// `softmax(scale·Q·Kᵀ + mask)·V`, not yet checked.
#[derive(Clone, Copy, Debug)]
pub struct Attention<'a> {
    /// Batch, heads, queries, size.
    pub query: Tensor<'a>,
    /// Sequences or pages, key heads, keys, size.
    pub key: Cache<'a>,
    /// Likewise, with a size of its own.
    pub value: Cache<'a>,
    /// Floats to add, or u8 in which zero hides a key.
    pub mask: Option<Tensor<'a>>,
    /// Which later keys are hidden.
    pub causal: Option<Causal>,
    /// The factor of the scores, if it is not 1/√size.
    pub scale: Option<f32>,
    /// How closely the exponentials are computed.
    pub accuracy: Accuracy,
    /// For a ragged batch: the first query of each sequence, and then the number of queries.
    pub query_starts: Option<&'a [i32]>,
    /// The keys of each sequence.
    pub key_lengths: Option<&'a [i32]>,
    /// For a paged cache: a row of pages for each sequence.
    pub block_table: Option<Matrix<'a>>,
    /// The keys that a query sees before and after its own position, and how that is counted.
    pub window: Option<([usize; 2], Causal)>,
    /// Scores become `cap·tanh(score/cap)`, before anything is added to them.
    pub soft_cap: Option<f32>,
    /// For each head, the score of a further key whose value is zero.
    pub sinks: Option<Tensor<'a>>,
    /// For each head, what a score loses for each token between its query and its key.
    pub slopes: Option<Tensor<'a>>,
}

/// An attention whose operands fit one another.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "they are those of an `Attention`")]
pub struct Checked<'a> {
    pub query: RawTensor,
    pub key: RawCache,
    pub value: RawCache,
    pub mask: Option<RawTensor>,
    pub output: RawTensor,
    /// With a last axis of one.
    pub log_sum_exp: Option<RawTensor>,
    /// The query heads that share a key head.
    pub group: usize,
    pub sequences: usize,
    pub scale: f32,
    pub accuracy: Accuracy,
    pub soft_cap: Option<f32>,
    /// One row.
    pub sinks: Option<RawMatrix>,
    /// One row.
    pub slopes: Option<RawMatrix>,
    query_starts: Option<&'a [i32]>,
    key_lengths: Option<&'a [i32]>,
    block_table: Option<Matrix<'a>>,
    /// The keys that a sequence has room for.
    capacity: usize,
    /// The keys that a query sees before and after its position.
    reach: [usize; 2],
    alignment: Causal,
}

/// One sequence of a [`Checked`] attention.
#[derive(Clone, Copy, Debug)]
pub struct Sequence {
    /// Which one it is.
    pub index: usize,
    /// Its index on the first axis of the query, the mask and the outputs.
    pub item: usize,
    /// Where its queries start on their third axis.
    pub first_query: usize,
    /// How many it has.
    pub queries: usize,
    /// Likewise.
    pub keys: usize,
    /// The position of its first query among the keys.
    pub first_position: isize,
    reach: [usize; 2],
}

impl Sequence {
    /// The keys that the causal mask and the window leave to any of some queries. There must be a query.
    #[inline]
    pub fn visible(&self, queries: Range<usize>) -> Range<usize> {
        let ([before, after], key) =
            (self.reach, |position: isize| position.clamp(0, self.keys as isize) as usize);
        key((self.first_position + queries.start as isize).saturating_sub_unsigned(before))
            ..key((self.first_position + queries.end as isize).saturating_add_unsigned(after))
    }
}

impl<'a> Attention<'a> {
    /// Every query sees every key.
    pub fn new(query: Tensor<'a>, key: Cache<'a>, value: Cache<'a>) -> Self {
        Self {
            query,
            key,
            value,
            mask: None,
            causal: None,
            scale: None,
            accuracy: Accuracy::default(),
            query_starts: None,
            key_lengths: None,
            block_table: None,
            window: None,
            soft_cap: None,
            sinks: None,
            slopes: None,
        }
    }

    /// Checks it, with every length and every page that it may read.
    pub fn check(&self, output: &Tensor<'_>, log_sum_exp: Option<&Tensor<'_>>) -> Result<Checked<'a>> {
        let (query, key) = (floats("query", &self.query)?, RawCache::new("key", &self.key)?);
        let (value, output) = (RawCache::new("value", &self.value)?, floats("output", output)?);
        let [batch, heads, queries, size] = query.four_axes("query", "batch, heads, queries, size")?;
        let [pages, key_heads, page_tokens, _] = key.shape();
        let sequences = self.count_sequences(batch, queries)?;

        if !heads.is_multiple_of(key_heads) {
            return Err(invalid("key", format_args!("heads that divide the query's {heads}"), key_heads));
        }
        let pages = if self.block_table.is_some() { pages } else { sequences };
        check_cache("key", &key, [pages, key_heads, page_tokens, size], "query", query.shape())?;
        check_cache("value", &value, [pages, key_heads, page_tokens, value.size], "key", &key.shape())?;
        output.check_shape(
            "output",
            &[batch, heads, queries, value.size],
            format_args!("as query is {:?} and value is {:?}", query.shape(), value.shape()),
        )?;
        let log_sum_exp = log_sum_exp.map(|tensor| {
            let tensor = floats("log-sum-exp", tensor)?;
            tensor.check_shape("log-sum-exp", &[batch, heads, queries], "for one value for each query")?;
            Ok(RawTensor { rank: 4, ..tensor })
        });

        let capacity =
            self.check_block_table(sequences)?.saturating_mul(page_tokens).min(isize::MAX as usize / 2);
        let longest = self.check_key_lengths(sequences, capacity)?;
        let mask = self.mask.map(|mask| {
            let mask = of_types("mask", &mask, &[F32, Bf16, F16, U8])?;
            let keys = if self.key_lengths.is_some() { longest.max(mask.cols()) } else { longest };
            mask.broadcast("mask", &[batch, heads, queries, keys])
        });
        let scale = self.scale.unwrap_or((size.max(1) as f64).sqrt().recip() as f32);
        if !scale.is_finite() {
            return Err(invalid("scale", "a finite number", scale));
        }
        if let Some(cap) = self.soft_cap.filter(|&cap| !(cap > 0.0 && cap.is_normal())) {
            return Err(invalid("soft cap", "a finite number above zero", cap));
        }
        let of_heads = |name, tensor: Option<Tensor<'_>>| {
            tensor.map(|tensor| Ok(one_for_each(name, &tensor, heads, "head")?.matrix(&[]))).transpose()
        };
        let (reach, alignment) = self.reach()?;
        let checked = Checked {
            query,
            key,
            value,
            mask: mask.transpose()?,
            output,
            log_sum_exp: log_sum_exp.transpose()?,
            group: heads / key_heads.max(1),
            sequences,
            scale,
            accuracy: self.accuracy,
            soft_cap: self.soft_cap,
            sinks: of_heads("sinks", self.sinks)?,
            slopes: of_heads("ALiBi slopes", self.slopes)?,
            query_starts: self.query_starts,
            key_lengths: self.key_lengths,
            block_table: self.block_table,
            capacity,
            reach,
            alignment,
        };
        checked.check_pages().map(|()| checked)
    }

    fn reach(&self) -> Result<([usize; 2], Causal)> {
        match (self.window, self.causal) {
            (None, None) => Ok(([usize::MAX; 2], Causal::BottomRight)),
            (None, Some(alignment)) => Ok(([usize::MAX, 0], alignment)),
            (Some(window), None) => Ok(window),
            (Some(([before, _], own)), Some(alignment)) if own == alignment => Ok(([before, 0], alignment)),
            (Some((_, own)), Some(alignment)) => Err(invalid(
                "window",
                format_args!("the causal mask's alignment, {alignment:?}"),
                format_args!("{own:?}"),
            )),
        }
    }

    fn count_sequences(&self, batch: usize, queries: usize) -> Result<usize> {
        let Some(starts) = self.query_starts else { return Ok(batch) };
        if batch != 1 {
            return Err(invalid("query", "a batch of 1, as it has query starts", batch));
        }
        let last =
            starts.len().checked_sub(1).ok_or_else(|| invalid("query starts", "at least one", "none"))?;
        for (index, &start) in starts.iter().enumerate() {
            let least = if index == last {
                queries
            } else if index > 0 {
                starts[index - 1] as usize
            } else {
                0
            };
            let most = if index == 0 { 0 } else { queries };
            if !usize::try_from(start).is_ok_and(|start| (least..=most).contains(&start)) {
                let expected = format_args!("starts that rise from 0 to the {queries} queries");
                return Err(invalid(format_args!("query start {index}"), expected, start));
            }
        }
        Ok(last)
    }

    /// Returns the pages that a sequence has room for.
    fn check_block_table(&self, sequences: usize) -> Result<usize> {
        let Some(table) = &self.block_table else { return Ok(1) };
        data_type::check("block table", table.data_type(), &[S32])?;
        if (table.batch(), table.rows()) != (1, sequences) {
            let expected = format_args!("a row for each of the {sequences} sequences");
            return Err(invalid("block table", expected, table.batch().saturating_mul(table.rows())));
        }
        Ok(table.cols())
    }

    /// Returns the longest.
    fn check_key_lengths(&self, sequences: usize, capacity: usize) -> Result<usize> {
        let Some(lengths) = self.key_lengths else { return Ok(capacity) };
        if lengths.len() != sequences {
            return Err(invalid(
                "key lengths",
                format_args!("one for each of the {sequences} sequences"),
                lengths.len(),
            ));
        }
        lengths.iter().enumerate().try_fold(0, |longest, (index, &length)| match usize::try_from(length) {
            Ok(length) if length <= capacity => Ok(length.max(longest)),
            _ => Err(invalid(format_args!("key length {index}"), format_args!("0 to {capacity}"), length)),
        })
    }
}

fn check_cache(
    name: &str,
    cache: &RawCache,
    expected: [usize; 4],
    other: &str,
    shape: &[usize],
) -> Result<()> {
    if cache.shape() != expected {
        let expected = format_args!("the shape {expected:?}, as {other} is {shape:?}");
        return Err(invalid(name, expected, format_args!("{:?}", cache.shape())));
    }
    Ok(())
}

impl Checked<'_> {
    /// One of the sequences.
    #[inline]
    pub fn sequence(&self, index: usize) -> Sequence {
        let (item, first_query, queries) = match self.query_starts {
            Some(starts) => (0, starts[index] as usize, (starts[index + 1] - starts[index]) as usize),
            None => (index, 0, self.query.sizes[2]),
        };
        let keys = self.key_lengths.map_or(self.capacity, |lengths| lengths[index] as usize);
        let first_position =
            if self.alignment == Causal::TopLeft { 0 } else { keys as isize - queries as isize };
        Sequence { index, item, first_query, queries, keys, first_position, reach: self.reach }
    }

    /// Whether the keys of a sequence may lie apart.
    #[inline]
    pub fn is_paged(&self) -> bool {
        self.block_table.is_some()
    }

    /// The pages that hold some keys which a sequence sees, each with the tokens there.
    #[inline]
    pub fn pages(
        &self,
        sequence: usize,
        mut keys: Range<usize>,
    ) -> impl Iterator<Item = (usize, Range<usize>)> {
        let page_tokens = self.key.tensor.sizes[2];
        let mut entry = if self.is_paged() && !keys.is_empty() { keys.start / page_tokens } else { 0 };
        std::iter::from_fn(move || {
            let first = entry * page_tokens;
            let end = (!keys.is_empty()).then(|| keys.end.min(first + page_tokens))?;
            let page =
                self.block_table.as_ref().map_or(sequence, |table| page(table, sequence, entry) as usize);
            let tokens = keys.start - first..end - first;
            (keys.start, entry) = (end, entry + 1);
            Some((page, tokens))
        })
    }

    /// Entries for keys that no query sees, such as those that a window has passed, may hold anything.
    fn check_pages(&self) -> Result<()> {
        let (Some(table), [pages, _, page_tokens, _]) = (&self.block_table, self.key.shape()) else {
            return Ok(());
        };
        if self.query.sizes[..3].contains(&0) {
            return Ok(());
        }
        for sequence in
            (0..self.sequences).map(|index| self.sequence(index)).filter(|sequence| sequence.queries > 0)
        {
            let keys = sequence.visible(0..sequence.queries);
            for entry in
                if keys.is_empty() { 0..0 } else { keys.start / page_tokens..keys.end.div_ceil(page_tokens) }
            {
                let page = page(table, sequence.index, entry);
                if !usize::try_from(page).is_ok_and(|page| page < pages) {
                    let position =
                        format_args!("entry {entry} of sequence {} in the block table", sequence.index);
                    return Err(invalid(position, format_args!("one of the {pages} pages"), page));
                }
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn page(table: &Matrix<'_>, sequence: usize, entry: usize) -> i32 {
    assert!(sequence < table.rows() && entry < table.cols());
    // SAFETY: the view is borrowed, and has that element, of s32.
    unsafe { raw::of(table).at(sequence, entry).cast::<i32>().read_unaligned() }
}
