//! The results of a matmul case, in ZenDNN's columns.

use super::case::Case;
use crate::bench::{Limit, Outcome, Timing};
use crate::fields::joined;
use crate::report::Row;

/// A row for each layer, and a summary if there are several.
pub fn rows(case: &Case, outcomes: &[Outcome]) -> Vec<Row> {
    let operations = |shape| case.operations(shape);
    let whole = outcomes.iter().fold(Outcome::default(), |sum, layer| Outcome {
        timing: Timing {
            calls: layer.timing.calls,
            total: sum.timing.total + layer.timing.total,
            counts: sum.timing.counts.plus(layer.timing.counts),
            ..Timing::default()
        },
        limit: add_limits(sum.limit, layer.limit),
        checked: (sum.checked.0 + layer.checked.0, sum.checked.1 + layer.checked.1),
    });
    let layer_row = |(index, ((k, n), outcome))| {
        row(case, &format!("Layer_{index}"), (k, &[n]), operations((k, n)), outcome, &whole)
    };
    let mut rows: Vec<_> = case.layers().zip(outcomes).enumerate().map(layer_row).collect();
    if outcomes.len() > 1 {
        rows.push(row(
            case,
            "Summary",
            (case.k, &case.n),
            case.layers().map(operations).sum(),
            &whole,
            &whole,
        ));
    }
    rows
}

/// The limit of two steps in sequence, attributed to whichever of compute and memory bounds more of it.
fn add_limits(a: Limit, b: Limit) -> Limit {
    let total = a.arithmetic.max(a.memory) + b.arithmetic.max(b.memory);
    match a.memory + b.memory > a.arithmetic + b.arithmetic {
        true => Limit { memory: total, arithmetic: a.arithmetic + b.arithmetic },
        false => Limit { arithmetic: total, memory: a.memory + b.memory },
    }
}

fn row(
    case: &Case,
    layer: &str,
    (k, n): (usize, &[usize]),
    operations: f64,
    outcome: &Outcome,
    whole: &Outcome,
) -> Row {
    let (timing, is_chain, mut row) = (&outcome.timing, case.n.len() > 1, Row::default());
    let (types, post_ops, gflops) =
        (joined(&case.types), joined(&case.post_ops), timing.giga_rate(operations));

    if is_chain {
        row.show("Layer", layer).save("Layer Number", layer);
    }
    if let Some(model) = &case.model {
        row.show("Model", model).save_text("Model_Name", model);
    }
    if let Some(batch) = case.batch {
        row.show("BS", batch).save("BS", batch);
    }
    row.show("M", case.m).show("K", k).show("N", joined(n)).show("Types", &types);
    let bias = case.bias.map(|_| "bias".to_owned());
    let fused: Vec<_> = bias.into_iter().chain(case.post_ops.iter().map(ToString::to_string)).collect();
    row.show("Fused", joined(&fused));
    row.show_time(timing).show_rate(timing, operations);

    row.save("M", case.m).save("K", k).save("N", joined(n));
    row.save("Iterations", case.iterations.timed).save("Data type", types);
    row.save("Bias Enabled", u8::from(case.bias.is_some()))
        .save("Bias Data type", joined(case.bias.as_slice()));
    row.save("Post Operation", post_ops).save("PostOp Data type", case.post_op_type);
    row.save("Kernel name", timing.kernel()).save("isWeightsConst", u8::from(case.constant_weights));
    row.save("isTransA", u8::from(case.transpose_a)).save("isTransB", u8::from(case.transpose_b));
    row.save("Alpha", case.alpha).save("Beta", case.beta);
    row.save("Weight Scale Granularity", case.weight_scales.granularity);
    row.save("Weight Group Size", case.weight_scales.group_size);
    row.save("Weight Scale Data type", case.weight_scales.data_type);
    row.save("Warmup iterations", case.iterations.warmup)
        .save("Src Dynamic Quant", u8::from(case.dynamic_quant));
    row.save("Src Scale Granularity", case.source_scales.granularity);
    row.save("Src Group Size", case.source_scales.group_size);
    row.save("Src Scale Data type", case.source_scales.data_type);
    row.save_ms("Total time (ms) (all iters)", timing.total_ms());
    row.save_ms("Avg time (ms)", timing.mean_ms()).save("GFLOPS", format_args!("{gflops:.2}"));
    if is_chain {
        row.save("% of Total", format_args!("{:.1}", 100.0 * timing.total_ms() / whole.timing.total_ms()));
    }
    outcome.append_to(&mut row);
    row
}
