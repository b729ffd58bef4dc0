//! Attention in f32, against the machine's limits.

use std::time::Instant;

use anyhow::{Result, ensure};
use zendnnl::{Attention, Causal, Context, Tensor, TensorMut};
use zendnnl_base::attention;
use zendnnl_limits::{Arithmetic, Memory};
use zendnnl_test_support::{Guarded, bits, random_values};

use crate::{TIME_PER_SHAPE, copies_for, describe_limit};

/// The shapes are heads, keys and the size of a head.
pub const ROWS: [&str; 3] = ["attention:12x512x64", "causal:32x1024x128", "decode:32x2048x128"];

pub fn has_kind(name: &str) -> bool {
    ["attention", "causal", "decode"].contains(&name)
}

/// The cells of a row of the table, from the time on.
pub fn measure(context: &Context, kind: &str, (heads, keys, size): (usize, usize, usize)) -> Result<String> {
    let (queries, causal) =
        (if kind == "decode" { 1 } else { keys }, (kind == "causal").then_some(Causal::TopLeft));
    let (query_shape, key_shape) = ([1, heads, queries, size], [1, heads, keys, size]);
    let (query, cache) =
        (Guarded::new(&random_values(1, heads * queries * size)), random_values(2, 2 * heads * keys * size));
    let bytes = size_of_val(&cache[..]);
    let caches: Vec<_> = (0..copies_for(queries, bytes)).map(|_| Guarded::new(&cache)).collect();
    let request = |copy: usize| {
        let (key, value) = caches[copy].split_at(cache.len() / 2);
        let (query, key, value) = (
            Tensor::new(&query, &query_shape)?,
            Tensor::new(key, &key_shape)?,
            Tensor::new(value, &key_shape)?,
        );
        anyhow::Ok(attention::Attention {
            query,
            key,
            value,
            mask: None,
            causal,
            scale: None,
            accuracy: Default::default(),
        })
    };
    let run = |copy: usize, output: &mut [f32]| {
        let attention::Attention { query, key, value, .. } = request(copy)?;
        let call = causal.into_iter().fold(Attention::new(query, key, value), Attention::causal);
        anyhow::Ok(call.run(context, TensorMut::new(output, &query_shape)?)?)
    };

    let mut output = Guarded::zeroed(query.len());
    run(0, &mut output)?;
    zendnnl_reference::attention::verify(&request(0)?, &Tensor::new(&output, &query_shape)?, 1 << 28)?;
    let (verified, memory) = (bits(&output), Memory::new(caches.len() * bytes)?);

    let (mut best, mut rate, mut read_rate, start) = (f64::INFINITY, 0f64, 0f64, Instant::now());
    while start.elapsed() < TIME_PER_SHAPE / 2 {
        for _ in 0..4 {
            let mut seconds = 0.0;
            for copy in 0..caches.len() {
                output.fill(f32::NAN);
                let start = Instant::now();
                run(copy, &mut output)?;
                seconds += start.elapsed().as_secs_f64();
                ensure!(bits(&output) == verified, "two calls gave different results");
            }
            best = best.min(seconds / caches.len() as f64);
        }
        (rate, read_rate) =
            (rate.max(Arithmetic::F32.rate(context.isa(), 1)), read_rate.max(memory.read_rate(1)));
    }
    let operations = (heads * queries * keys * size) as f64 * if causal.is_some() { 2.0 } else { 4.0 };
    let limit = describe_limit(best, (operations, rate), (bytes, read_rate));
    Ok(format!("{:.3} | {:.0} | {limit}", best * 1e3, operations / best / 1e9))
}
