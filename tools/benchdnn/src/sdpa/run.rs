//! Building the operands of an attention case, and running it.

use anyhow::Result;
use fastrand::Rng;
use zendnnl::DataType::{Bf16, F32};
use zendnnl::{Attention, Causal, Matrix, Tensor};
use zendnnl_base::attention;
use zendnnl_limits::Arithmetic;
use zendnnl_reference::attention::{verify, verify_log_sum_exp};

use super::Case;
use super::cache::Caches;
use crate::bench::{Bench, CHECK_BUDGET, Outcome, Work};
use crate::operand::{Operand, Output, flat};

impl Case {
    /// The queries and the keys of a sequence.
    fn lengths(&self, sequence: usize) -> (usize, usize) {
        match self.serving.ragged && sequence > 0 {
            true => (1, (self.keys * (self.batch - sequence)).div_ceil(self.batch)),
            false => (self.queries, self.keys),
        }
    }

    /// For one head of a sequence: the query-key pairs that are visible, and the keys in any of them.
    fn visible(&self, sequence: usize) -> [f64; 2] {
        let (queries, keys) = self.lengths(sequence);
        let [queries, keys, before] =
            [queries, keys, self.serving.window.map_or(queries + keys, |size| size - 1)].map(|n| n as f64);
        let after = if self.causal.is_some() { 0.0 } else { before };
        let first = if self.alignment == Causal::TopLeft { 0.0 } else { keys - queries };
        // The sum of the positions below an end, each held to the keys.
        let sum_below = |end: f64| {
            let rising = end.clamp(0.0, keys);
            rising * (rising - 1.0) / 2.0 + (end - keys).max(0.0) * keys
        };
        let [start, end] = [first - before, first + after + 1.0];
        let pairs =
            (sum_below(end + queries) - sum_below(end)) - (sum_below(start + queries) - sum_below(start));
        [pairs, (end + queries - 1.0).clamp(0.0, keys) - start.clamp(0.0, keys)]
    }

    /// One of those, over the whole batch.
    fn all_visible(&self, which: usize) -> f64 {
        match self.serving.ragged {
            true => (0..self.batch).map(|sequence| self.visible(sequence)[which]).sum(),
            false => self.batch as f64 * self.visible(0)[which],
        }
    }

    /// The work of the two GEMMs, counting only the query-key pairs that are visible.
    pub(super) fn operations(&self) -> f64 {
        2.0 * self.all_visible(0) * self.heads as f64 * (self.size + self.value_size()) as f64
    }

    fn value_size(&self) -> usize {
        self.serving.value_dim.unwrap_or(self.size)
    }

    /// The order of the axes in memory. It is its own inverse.
    pub(super) fn order(&self) -> [usize; 4] {
        if self.is_token_major { [0, 2, 1, 3] } else { [0, 1, 2, 3] }
    }

    fn view<'a>(&self, operand: &'a Operand, shape: [usize; 4]) -> zendnnl::Result<Tensor<'a>> {
        operand.tensor(&self.order().map(|axis| shape[axis]))?.permuted(&self.order())
    }
}

pub fn measure(case: &Case, bench: &mut Bench) -> Result<Outcome> {
    let Case { batch, heads, key_heads, queries, keys, size, data_type, causal, serving, .. } = *case;
    if causal == Some(Causal::TopLeft) && queries < keys {
        bench.progress.clear();
        eprintln!(
            "note: as in ZenDNN, only {queries} of {keys} keys are seen; --causal_alignment=bottom_right shows all"
        );
    }
    let rows = if serving.ragged { [1, heads, queries + batch - 1] } else { [batch, heads, queries] };
    let [query_shape, output_shape, mask_shape] =
        [size, case.value_size(), keys].map(|cols| [rows[0], rows[1], rows[2], cols]);
    let (mask_shape, format) = (&mask_shape[4 - case.mask_axes..], case.cache_format());
    let cache_bytes = format.bytes_for(flat(&case.cache_shape(size + case.value_size())).2);
    let copies = bench.weight_copies(cache_bytes);
    let others = [&query_shape, &output_shape, mask_shape].map(|shape| F32.bytes_for(flat(shape).2));
    case.runs
        .begin(bench, others.into_iter().fold(cache_bytes.saturating_mul(copies), usize::saturating_add))?;

    let rng = &mut Rng::with_seed(1);
    let query = Operand::random(rng, data_type, flat(&query_shape), 3.0)?;
    let (key, value) =
        (Caches::random(rng, case, size, copies)?, Caches::random(rng, case, case.value_size(), copies)?);
    let mask = Operand::random(rng, case.mask_type.unwrap_or(F32), flat(mask_shape), 2.0)?;
    let starts: Vec<_> =
        (0..=batch).map(|sequence| if sequence == 0 { 0 } else { (queries + sequence - 1) as i32 }).collect();
    let lengths: Vec<_> = (0..batch).map(|sequence| case.lengths(sequence).1 as i32).collect();
    let mut table: Vec<_> = (0..(batch * case.pages()) as i32).collect();
    rng.shuffle(&mut table);
    let of_heads: Vec<_> = (1..=heads).map(|head| (-8.0 * head as f32 / heads as f32).exp2()).collect();
    let request = |call: usize| {
        zendnnl::Result::Ok(attention::Attention {
            mask: (case.mask_axes > 0).then_some(mask.tensor(mask_shape)?),
            causal,
            scale: (case.scale != 0.0).then_some(case.scale),
            query_starts: serving.ragged.then_some(&starts[..]),
            key_lengths: (serving.ragged || serving.page_size.is_some()).then_some(&lengths[..]),
            block_table: serving.page_size.and(Some(Matrix::new(&table, batch, case.pages())?)),
            window: serving.window.map(|size| ([size - 1; 2], case.alignment)),
            soft_cap: serving.soft_cap,
            sinks: serving.sinks.then_some(of_heads[..].into()),
            slopes: serving.alibi.then_some(of_heads[..].into()),
            ..attention::Attention::new(case.view(&query, query_shape)?, key.view(call)?, value.view(call)?)
        })
    };

    let output_type = case.output_type.unwrap_or(data_type);
    let bytes = format.bytes_for(case.all_visible(1) as usize * key_heads * (size + case.value_size()));
    let arithmetic =
        if [data_type, format, output_type] == [Bf16; 3] { Arithmetic::Bf16 } else { Arithmetic::F32 };
    case.runs.measure(
        bench,
        Work { operations: case.operations(), arithmetic, bytes, footprint: bytes * copies },
        [
            Output::poisoned(output_type, flat(&output_shape))?,
            Output::new(Operand::from_fn(F32, flat(&rows), || 0.0)?)?,
        ],
        |context, index, [output, logarithms]| {
            let output =
                output.tensor_mut(&case.order().map(|axis| output_shape[axis]))?.permuted(&case.order())?;
            match serving.log_sum_exp {
                true => call(&request(index)?).run_with_log_sum_exp(
                    context,
                    output,
                    logarithms.tensor_mut(&rows)?,
                ),
                false => call(&request(index)?).run(context, output),
            }
        },
        |_, [output, logarithms]| {
            if serving.log_sum_exp {
                verify_log_sum_exp(&request(0)?, &logarithms.tensor(&rows)?, CHECK_BUDGET)?;
            }
            Ok((
                verify(&request(0)?, &case.view(output, output_shape)?, CHECK_BUDGET)?,
                flat(&output_shape).2,
            ))
        },
    )
}

fn call<'a>(request: &attention::Attention<'a>) -> Attention<'a> {
    let mut call = Attention::cached(request.query, request.key, request.value);
    call = request.mask.into_iter().fold(call, Attention::mask);
    call = request.causal.into_iter().fold(call, Attention::causal);
    call = request.scale.into_iter().fold(call, Attention::scale);
    call = request.query_starts.into_iter().fold(call, Attention::query_starts);
    call = request.key_lengths.into_iter().fold(call, Attention::key_lengths);
    call = request.block_table.into_iter().fold(call, Attention::paged);
    call = request.soft_cap.into_iter().fold(call, Attention::soft_cap);
    call = request.sinks.into_iter().fold(call, Attention::sinks);
    call = request.slopes.into_iter().fold(call, Attention::alibi);
    request
        .window
        .into_iter()
        .fold(call, |call, ([before, after], alignment)| call.window(alignment, before, after))
}
