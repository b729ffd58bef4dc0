//! Building the operands of an attention case, and running it.

use anyhow::Result;
use fastrand::Rng;
use zendnnl::{Attention, Causal, DataType, Tensor};
use zendnnl_base::attention;
use zendnnl_limits::Arithmetic;

use super::Case;
use crate::bench::{Bench, CHECK_BUDGET, Outcome, Work};
use crate::operand::{Operand, Output, flat};

impl Case {
    /// The work of the two GEMMs, counting only the query-key pairs that are visible.
    pub(super) fn operations(&self) -> f64 {
        let (queries, keys) = (self.queries as f64, self.keys as f64);
        let side = queries.min(keys);
        let pairs = match self.causal {
            None => queries * keys,
            Some(Causal::TopLeft) => side * (side + 1.0) / 2.0 + (queries - side) * keys,
            Some(_) => side * (side + 1.0) / 2.0 + (keys - side) * queries,
        };
        4.0 * pairs * (self.batch * self.heads) as f64 * self.size as f64
    }

    /// The order of the axes in memory. It is its own inverse.
    fn order(&self) -> [usize; 4] {
        if self.is_token_major { [0, 2, 1, 3] } else { [0, 1, 2, 3] }
    }

    fn view<'a>(&self, operand: &'a Operand, shape: [usize; 4]) -> zendnnl::Result<Tensor<'a>> {
        operand.tensor(&self.order().map(|axis| shape[axis]))?.permuted(&self.order())
    }
}

pub fn measure(case: &Case, bench: &mut Bench) -> Result<Outcome> {
    let Case { batch, heads, key_heads, queries, keys, size, data_type, causal, .. } = *case;
    let seen = if causal == Some(Causal::TopLeft) { keys.min(queries) } else { keys };
    if seen < keys {
        bench.progress.clear();
        eprintln!(
            "note: as in ZenDNN, only {seen} of {keys} keys are seen; --causal_alignment=bottom_right shows all"
        );
    }
    let (query_shape, key_shape) = ([batch, heads, queries, size], [batch, key_heads, keys, size]);
    let mask_shape = &[batch, heads, queries, keys][4 - case.mask_axes..];
    let bytes = |shape: &[usize]| data_type.bytes_for(flat(shape).2.saturating_mul(2));
    let copies = bench.weight_copies(bytes(&key_shape));
    let footprint = bytes(&key_shape).saturating_mul(copies);
    case.runs
        .begin(bench, footprint.saturating_add(bytes(&query_shape)).saturating_add(bytes(mask_shape)))?;

    let rng = &mut Rng::with_seed(1);
    let query = Operand::random(rng, data_type, flat(&query_shape), 3.0)?;
    let [key, value] = [(); 2].map(|()| Operand::random(rng, data_type, flat(&key_shape), 1.0));
    let mut caches = vec![[key?, value?]];
    for _ in 1..copies {
        caches.push([caches[0][0].try_clone()?, caches[0][1].try_clone()?]);
    }
    let mask = Operand::random(rng, case.mask_type.unwrap_or(DataType::F32), flat(mask_shape), 2.0)?;
    let request = |copy: usize| {
        zendnnl::Result::Ok(attention::Attention {
            mask: (case.mask_axes > 0).then_some(mask.tensor(mask_shape)?),
            causal,
            scale: (case.scale != 0.0).then_some(case.scale),
            ..attention::Attention::new(
                case.view(&query, query_shape)?,
                zendnnl::Cache::new(case.view(&caches[copy][0], key_shape)?),
                zendnnl::Cache::new(case.view(&caches[copy][1], key_shape)?),
            )
        })
    };

    let bytes = bytes(&[batch, key_heads, seen, size]);
    case.runs.measure(
        bench,
        Work { operations: case.operations(), arithmetic: Arithmetic::F32, bytes, footprint: bytes * copies },
        [Output::poisoned(case.output_type.unwrap_or(data_type), flat(&query_shape))?],
        |context, index, [output]| {
            let attention::Attention { query, key, value, mask, scale, .. } = request(index % copies)?;
            let call = mask.into_iter().fold(Attention::cached(query, key, value), Attention::mask);
            let call =
                scale.into_iter().fold(causal.into_iter().fold(call, Attention::causal), Attention::scale);
            call.run(
                context,
                output.tensor_mut(&case.order().map(|axis| query_shape[axis]))?.permuted(&case.order())?,
            )
        },
        |_, [output]| {
            let checked = zendnnl_reference::attention::verify(
                &request(0)?,
                &case.view(output, query_shape)?,
                CHECK_BUDGET,
            )?;
            Ok((checked, flat(&query_shape).2))
        },
    )
}
