//! `--op=grp_matmul`: grouped matmuls, up to a whole mixture of experts.

mod run;

use std::fmt;

use anyhow::{Result, ensure};
use zendnnl::{DataType, GatedActivation};

use crate::bench::{Bench, Outcome};
use crate::cli::{Cli, Iterations};
use crate::fields::{Fields, boolean, count, data_type, joined, list, one_of, positive, tuple};
use crate::report::Row;
use crate::suite::{self, Format};

/// More than any model has.
const MAX_EXPERTS: usize = 1 << 16;

/// By ZenDNN's numbers.
const ACTIVATIONS: [(&str, Option<GatedActivation>); 4] = [
    ("0", None),
    ("1", Some(GatedActivation::Silu)),
    ("2", Some(GatedActivation::Gelu)),
    ("3", Some(GatedActivation::SwigluOai)),
];

pub struct Case {
    experts: usize,
    /// The rows of the first experts. The others have as many as the last of these.
    m: Vec<usize>,
    k: usize,
    n: usize,
    iterations: Iterations,
    /// Of the source, the weights and the output.
    types: [DataType; 3],
    constant_weights: bool,
    /// The rows that are added up for each token, or zero for no such sum.
    top_k: usize,
    activation: Option<GatedActivation>,
    /// Zero for no down projection.
    n_down: usize,
    /// Only reported: what passes between the stages is always the library's.
    internal_alloc: bool,
    /// The type that the source is quantised to in each call.
    dynamic: Option<DataType>,
}

impl Case {
    fn rows(&self) -> impl Iterator<Item = usize> {
        (0..self.experts).map(|expert| self.m[expert.min(self.m.len() - 1)])
    }

    /// The width after the activation.
    fn hidden(&self) -> usize {
        if self.activation.is_some() { self.n / 2 } else { self.n }
    }

    fn weights_per_expert(&self) -> usize {
        self.k * self.n + self.hidden() * self.n_down
    }

    fn operations(&self) -> f64 {
        2.0 * self.rows().sum::<usize>() as f64 * self.weights_per_expert() as f64
    }

    fn activation_number(&self) -> usize {
        ACTIVATIONS.iter().position(|&(_, activation)| activation == self.activation).unwrap_or(0)
    }
}

impl suite::Case for Case {
    const BUILT_IN: &str = "\
        8,  1,                2048, 1536, 20, bf16:bf16:bf16, true, , 8, 1, 2048
        16, 90:40:20:10:10:4:2, 2048, 1536, 10, bf16:bf16:bf16, true, , 2, 1, 2048
        16, 90:40:20:10:10:4:2, 2048, 1536, 10, bf16:s8:bf16,   true, , 2, 1, 2048, , , true, s8";

    const COLUMNS: &[&str] = &["num_ops", "m", "k", "n", "iters"];

    fn parse(cli: &Cli, _: Format, fields: &mut Fields<'_>) -> Result<Self> {
        let experts = fields.required("num_ops", positive)?;
        ensure!(experts <= MAX_EXPERTS, "field 1 (num_ops): expected at most {MAX_EXPERTS}, found {experts}");
        let m = fields.required("m", |text| list(text, count))?;
        ensure!(m.len() <= experts, "field 2 (m): expected at most {experts} sizes, found {}", m.len());
        let (k, n) = (fields.required("k", positive)?, fields.required("n", positive)?);
        let timed = fields.required("iters", positive)?;
        let types = fields.required("types", |text| tuple(text, "source:weights:output", data_type))?;
        let constant_weights = fields.required("is_weights_const", boolean)?;
        let iterations = cli.iterations(timed, fields.optional("warmup", count)?);
        let top_k = fields.optional("topk", count)?.unwrap_or(0);
        let activation = fields.optional("activation", |text| one_of(text, &ACTIVATIONS))?.flatten();
        let n_down = fields.optional("n_down", count)?.unwrap_or(0);
        let internal_alloc = fields.optional("internal alloc", boolean)?.unwrap_or(false);
        // The idle experts cost nothing: their weights were packed when the model loaded.
        fields.optional("total experts", count)?;
        let is_dynamic = fields.optional("dynamic_quant", boolean)?.unwrap_or(false);
        let compute_type = fields
            .optional("compute type", |text| one_of(text, &[("s8", DataType::S8), ("u8", DataType::U8)]))?;
        let dynamic = is_dynamic.then_some(compute_type.unwrap_or(DataType::S8));

        let case = Self {
            experts,
            m,
            k,
            n,
            iterations,
            types,
            constant_weights,
            top_k,
            activation,
            n_down,
            internal_alloc,
            dynamic,
        };
        ensure!(top_k <= MAX_EXPERTS, "field 9 (topk): expected at most {MAX_EXPERTS}, found {top_k}");
        ensure!(case.rows().any(|m| m > 0), "field 2 (m): no expert has a row");
        ensure!(
            activation.is_none() || n % 2 == 0,
            "field 4 (n): expected an even size for a gated activation, found {n}"
        );
        Ok(case)
    }
}

impl suite::OneRow for Case {
    fn measure(&self, bench: &mut Bench) -> Result<Outcome> {
        run::measure(self, bench)
    }

    fn row(&self, outcome: &Outcome) -> Row {
        let (timing, types, mut row) = (&outcome.timing, joined(&self.types), Row::default());
        let (gflops, least_ms) = (timing.giga_rate(self.operations()), timing.least.as_secs_f64() * 1e3);
        row.show("Experts", self.experts).show("Rows", self.rows().sum::<usize>());
        row.show("K", self.k).show("N", self.n).show("N down", self.n_down).show("Top k", self.top_k);
        row.show("Gate", self.activation.map(|gate| format!("{gate:?}").to_lowercase()).unwrap_or_default());
        row.show("Types", &types).show_time(timing).show("GFLOPS", format_args!("{gflops:7.1}"));

        row.save("num_ops", self.experts).save("M", joined(&self.m)).save("K", self.k).save("N", self.n);
        row.save("iters", self.iterations.timed).save("warmup", self.iterations.warmup).save("dtypes", types);
        row.save("is_weights_const", u8::from(self.constant_weights)).save("moe_topk", self.top_k);
        row.save("gated_act", self.activation_number()).save("N_down", self.n_down);
        row.save("use_internal_alloc", u8::from(self.internal_alloc));
        row.save_ms("wall_ms", timing.total_ms()).save_ms("sum_iter_ms", timing.total_ms());
        row.save_ms("avg_ms", timing.mean_ms()).save_ms("min_ms", least_ms);
        row.save("GFLOPS_avg", format_args!("{gflops:.2}"));
        row.save("GFLOPS_peak", format_args!("{:.2}", self.operations() / least_ms / 1e6));
        outcome.append_to(&mut row);
        row
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            experts,
            k,
            n,
            iterations: Iterations { timed, warmup },
            constant_weights,
            top_k,
            n_down,
            ..
        } = self;
        let (m, types, activation) = (joined(&self.m), joined(&self.types), self.activation_number());
        write!(f, "{experts}, {m}, {k}, {n}, {timed}, {types}, {constant_weights}, {warmup}, ")?;
        write!(f, "{top_k}, {activation}, {n_down}, {}", self.internal_alloc)?;
        self.dynamic.map_or(Ok(()), |to| write!(f, ", 0, true, {to}"))
    }
}
