//! The kinds of work in `peers/serving.py`.

#![forbid(unsafe_code)]

use zendnnl::DataType::{self, *};
use zendnnl::group::{Expert, Routing, routed};
use zendnnl::{
    Attention, Cache, Causal, GatedActivation, Granularity, Layout, Matmul, Matrix, MatrixMut, PackedWeights,
    Result, Source, Tensor, TensorMut,
};

use crate::calls::{Call, Work, filling};

const PAGE_TOKENS: usize = 16;

pub fn prompt(work: Work) -> Result<Call> {
    let [heads, tokens, size, ..] = work.sizes;
    let shape = [1, heads, tokens, size];
    let tensor = |operand: usize| Tensor::from_bytes(Bf16, work.operands[operand], &shape, None);
    let attention = Attention::new(tensor(0)?, tensor(1)?, tensor(2)?).causal(Causal::TopLeft);
    Ok(Box::new(move |output| {
        attention.run(work.context, TensorMut::from_bytes(Bf16, output, &shape, None)?).map(drop)
    }))
}

/// A paged cache is the same memory, cut into pages that are taken in a scattered order.
pub fn decoding(work: Work, format: DataType) -> Result<Call> {
    let [heads, key_heads, keys, size, ..] = work.sizes;
    let (is_paged, query) = (work.kind.starts_with("paged"), work.tensor(0, &[1, heads, 1, size])?);
    let tokens = if is_paged { PAGE_TOKENS } else { keys };
    let pages = keys / tokens;
    let cache = |half: usize| {
        let (stored, row) = if format == Q8_0 { (U8, format.bytes_for(size)) } else { (format, size) };
        let numbers =
            Tensor::from_bytes(stored, work.operands[1 + half], &[key_heads, pages, tokens, row], None)?;
        let cache = Cache::encoded(format, numbers.permuted(&[1, 0, 2, 3])?);
        if format != S8 {
            return Ok(cache);
        }
        let scales = work.tensor(3, &[2 * key_heads, pages, tokens])?;
        Ok(cache.scales(scales.narrowed(0, half * key_heads..(half + 1) * key_heads)?.permuted(&[1, 0, 2])?))
    };
    let attention = Attention::cached(query, cache(0)?, cache(1)?);
    let mut table: Vec<_> = (0..pages as i32).collect();
    table.sort_by_key(|page| page.wrapping_mul(0x61c8_8647));
    filling([1, heads, 1, size], move |output| {
        if is_paged { attention.paged(Matrix::row(&table)) } else { attention }.run(work.context, output)
    })
}

pub fn experts(work: Work) -> Result<Call> {
    let [tokens, hidden, width, count, top_k, ..] = work.sizes;
    let pack = |operand: usize, k, n| {
        let layout = Layout::new(n, k).batch(count.min(tokens * top_k));
        PackedWeights::new(
            work.context,
            Matrix::from_bytes(Q4_K, work.operands[operand], layout)?.transposed(),
        )
    };
    let (up, down) = (pack(1, hidden, 2 * width)?, pack(2, width, hidden)?);
    let (ids, weights) = work.operands[3].split_at(S32.bytes_for(tokens * top_k));
    let layout = Layout::new(tokens, top_k);
    let routing =
        Routing::chosen(Matrix::from_bytes(S32, ids, layout)?, Matrix::from_bytes(F32, weights, layout)?);
    let [states, gated] = [Source::new(work.matrix(0, F32, tokens, hidden)?), Source::previous_output()]
        .map(|source| source.quantize_dynamically(S8, Granularity::Group(256)));
    Ok(Box::new(move |output| {
        let layer = Expert::new(Matmul::new(states, &up))
            .gated(GatedActivation::Silu)
            .down(Matmul::new(gated, &down));
        routed(
            work.context,
            &[layer],
            routing,
            MatrixMut::from_bytes(F32, output, Layout::new(tokens, hidden))?,
        )
        .map(drop)
    }))
}
