//! `FLASH_ATTN_EXT`.

use zendnnl::DataType::{self, *};
use zendnnl::{Cache, Context, Execution, Matrix, Result, Tensor};

use crate::node::Node;

/// Its parameters. Two more follow, which are hints: the least precision, and the most keys that a query sees.
const SCALE: usize = 0;
const MAX_BIAS: usize = 1;
const SOFT_CAP: usize = 2;
const PARAMETERS: usize = 5;

/// llama.cpp pads its lists of cells to multiples of this.
const MAX_PAGE: usize = 256;

pub struct Attention<'a> {
    output: Node<'a>,
    query: Node<'a>,
    keys: Node<'a>,
    values: Node<'a>,
    mask: Option<Node<'a>>,
    sinks: Option<Node<'a>>,
    /// For each sequence, the cells of a cache that they all share. Negative ones are padding, which the mask hides.
    cells: Option<Node<'a>>,
}

impl<'a> Attention<'a> {
    pub fn of(output: Node<'a>) -> Option<Self> {
        let [query, keys, values, mask, sinks, cells] = std::array::from_fn(|index| output.source(index));
        let (query, keys, values) = (query?, keys?, values?);
        let [_, _, heads, batch] = query.shape();
        let is_cache = |cache: Node<'_>| {
            cache.has_rows_of(|format| format.is_float() || matches!(format, Q8_0 | Q4_0 | F8_E4M3))
                && cache.shape()[1..] == keys.shape()[1..]
                && [1, batch].contains(&cache.shape()[3])
        };
        let is_mask = |mask: Node<'_>| {
            let [_, _, mask_heads, mask_batch] = mask.shape();
            mask.has_rows_of(DataType::is_float)
                && [1, heads].contains(&mask_heads)
                && [1, batch].contains(&mask_batch)
        };
        let (scale, soft_cap) = (output.float_parameter(SCALE), output.float_parameter(SOFT_CAP));
        // ggml's ALiBi multiplies the mask by each head's slope, and ours counts the distances itself.
        let is_taken = output.has_at_most(6, PARAMETERS)
            && output.float_parameter(MAX_BIAS) == 0.0
            && scale.is_finite()
            && (soft_cap == 0.0 || (soft_cap > 0.0 && soft_cap.is_normal()))
            && output.is_dense(F32)
            && query.has_rows_of(DataType::is_float)
            && is_cache(keys)
            && is_cache(values)
            && heads.is_multiple_of(keys.shape()[2])
            && mask.is_none_or(is_mask)
            && sinks.is_none_or(|sinks| sinks.is_dense(F32))
            && cells.is_none_or(|cells| cells.is_dense(S32) && mask.is_some());
        is_taken.then_some(Self { output, query, keys, values, mask, sinks, cells })
    }

    /// # Safety
    /// As for [`Step::run`](super::Step::run).
    pub unsafe fn run(&self, context: &Context) -> Result<Execution> {
        let ([_, queries, heads, batch], [_, tokens, ..]) = (self.query.shape(), self.keys.shape());
        // SAFETY: the output is apart from all that is read.
        unsafe {
            let pages = self.cells.map(|cells| Pages::new(&cells.integers(), batch, tokens));
            let view = |node: Node<'a>| match &pages {
                // A page may start at any cell.
                Some(pages) => cache(node, [tokens + 1 - pages.size, node.strides()[1]], pages.size),
                None => {
                    cache(node, [batch, if node.shape()[3] == 1 { 0 } else { node.strides()[3] }], tokens)
                }
            };
            let mut attention =
                zendnnl::Attention::cached(self.query.tensor()?, view(self.keys)?, view(self.values)?)
                    .scale(self.output.float_parameter(SCALE));
            if let Some(pages) = &pages {
                attention = attention
                    .paged(Matrix::new(&pages.starts, batch, pages.starts.len() / batch)?)
                    .key_lengths(&pages.lengths);
            }
            if let Some(mask) = self.mask {
                let keys = self.cells.map_or(tokens, |cells| cells.shape()[0]);
                attention = attention.mask(mask.tensor()?.narrowed(2, 0..queries)?.narrowed(3, 0..keys)?);
            }
            if let Some(sinks) = self.sinks {
                attention = attention.sinks(Tensor::from_bytes(F32, sinks.bytes(), &[heads], None)?);
            }
            if self.output.float_parameter(SOFT_CAP) != 0.0 {
                attention = attention.soft_cap(self.output.float_parameter(SOFT_CAP));
            }
            attention.run(context, self.output.tensor_mut()?.permuted(&[0, 2, 1, 3])?)
        }
    }
}

/// Keys or values, with this size and stride in bytes for the first axis, and so many tokens.
///
/// # Safety
/// Nothing writes them while the result lives.
unsafe fn cache(node: Node<'_>, [count, stride]: [usize; 2], tokens: usize) -> Result<Cache<'_>> {
    let (format, [size, _, heads, _], strides) =
        (node.data_type().expect("it has rows"), node.shape(), node.strides());
    let (element, size) = if format.is_float() { (format, size) } else { (U8, format.bytes_for(size)) };
    let unit = element.bytes_for(1);
    let strides = [stride, strides[2], strides[1], unit].map(|stride| stride / unit);
    // SAFETY: the caller says so.
    let tensor =
        Tensor::from_bytes(element, unsafe { node.bytes() }, &[count, heads, tokens, size], Some(&strides))?;
    Ok(match format {
        F8_E4M3 => Cache::encoded(format, tensor).scales(Tensor::scalar(&1f32)),
        Q8_0 | Q4_0 => Cache::encoded(format, tensor),
        _ => Cache::new(tensor),
    })
}

/// Lists of cells as a block table, with the longest pages whose cells are adjacent.
struct Pages {
    size: usize,
    /// The first cell of each page.
    starts: Vec<i32>,
    /// The cells of each list, before the padding at its end.
    lengths: Vec<i32>,
}

impl Pages {
    fn new(cells: &[i32], lists: usize, capacity: usize) -> Self {
        // The mask hides padding, so a page may read any cell of the cache in its place.
        let start = |page: &[i32]| {
            let first = page[0].max(0);
            let is_run = page.iter().zip(first..).all(|(&cell, expected)| cell < 0 || cell == expected);
            (page.len() == 1 || (is_run && first as usize + page.len() <= capacity)).then_some(first)
        };
        let (len, sizes) = (cells.len() / lists, (0..=MAX_PAGE.ilog2()).rev().map(|bits| 1 << bits));
        let (size, starts) = sizes
            .filter(|&size| len.is_multiple_of(size))
            .find_map(|size| Some((size, cells.chunks(size).map(start).collect::<Option<_>>()?)))
            .expect("pages of one cell always do");
        let length =
            |list: &[i32]| list.iter().rposition(|&cell| cell >= 0).map_or(0, |last| last as i32 + 1);
        Self { size, starts, lengths: cells.chunks(len).map(length).collect() }
    }
}
