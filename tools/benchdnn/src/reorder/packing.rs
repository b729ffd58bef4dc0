//! Packing weights, which is what ZenDNN's reorder operator does.

use std::fmt;

use anyhow::{Context as _, Result};
use fastrand::Rng;
use zendnnl::DataType::{self, F32};
use zendnnl::{Context, Execution, Matmul, PackedWeights};
use zendnnl_base::format;
use zendnnl_reference::Data;

use crate::bench::{Bench, Outcome, Step, Work, ensure_memory};
use crate::cli::{Cli, Iterations};
use crate::fields::{Fields, boolean, count, data_type, positive};
use crate::kernel_name;
use crate::operand::{Operand, Output};
use crate::report::Row;
use crate::suite::{self, Format};
use crate::warning::warn;

pub struct Packing {
    k: usize,
    n: usize,
    iterations: Iterations,
    data_type: DataType,
}

impl Packing {
    fn bytes(&self) -> usize {
        self.data_type.bytes_for(self.k * self.n).saturating_mul(2)
    }
}

impl suite::Case for Packing {
    const BUILT_IN: &str = "4096, 4096, 10, f32, aocl, false\n4096, 4096, 10, bf16, aocl, false\n4096, 4096, 10, s8, aocl, false";

    const COLUMNS: &[&str] = &["rows", "cols", "iters"];

    fn parse(cli: &Cli, _: Format, fields: &mut Fields<'_>) -> Result<Self> {
        let (k, n) = (fields.required("rows", positive)?, fields.required("cols", positive)?);
        let (timed, data_type) = (fields.required("iters", positive)?, fields.required("type", data_type)?);
        fields.optional("kernel", kernel_name::own)?;
        if fields.required("in-place", boolean)? {
            warn("weights are not packed in place: the times are those of a copy");
        }
        Ok(Self { k, n, iterations: cli.iterations(timed, fields.optional("warmup", count)?), data_type })
    }
}

impl suite::OneRow for Packing {
    fn measure(&self, bench: &mut Bench) -> Result<Outcome> {
        ensure_memory(self.bytes() as f64)?;
        let (rng, &Self { k, n, data_type, .. }) = (&mut Rng::with_seed(1), self);
        let weights = match format::Format::of(data_type).blocks {
            Some(_) => Operand::random(rng, data_type, (1, n, k), 1.0)?.transposed(),
            None => Operand::random(rng, data_type, (1, k, n), 1.0)?,
        };
        let (probe, product) =
            (Operand::random(rng, F32, (1, 1, k), 1.0)?, Output::poisoned(F32, (1, 1, n))?);
        let timing = bench.time(self.iterations, &mut Call { weights, packed: None, probe, product })?;
        let limit = bench.limit(Work::moving(self.bytes()), &timing)?;
        Ok(Outcome { timing, limit, checked: (n, n) })
    }

    fn row(&self, outcome: &Outcome) -> Row {
        let (timing, mut row) = (&outcome.timing, Row::default());
        row.show("Rows", self.k).show("Cols", self.n).show("Type", self.data_type);
        row.show_time(timing).show_bandwidth(timing, self.bytes());
        row.save("Rows", self.k).save("Cols", self.n).save("Iterations", self.iterations.timed);
        row.save("Data_type", self.data_type).save("Warmup_iters", self.iterations.warmup);
        row.save_ms("Total_time(ms)", timing.total_ms()).save_ms("Avg_time(ms)", timing.mean_ms());
        outcome.append_to(&mut row);
        row
    }
}

impl fmt::Display for Packing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { k, n, iterations: Iterations { timed, warmup }, data_type } = self;
        write!(f, "{k}, {n}, {timed}, {data_type}, aocl, false, {warmup}")
    }
}

/// The format is private, so packed weights are checked by multiplying a row by them.
struct Call {
    weights: Operand,
    packed: Option<PackedWeights>,
    probe: Operand,
    product: Output,
}

impl Step for Call {
    fn prepare(&mut self) {
        self.packed = None;
        self.product.reset();
    }

    fn call(&mut self, context: &Context, _: usize) -> Result<Option<Execution>> {
        self.packed = Some(PackedWeights::new(context, self.weights.view())?);
        Ok(None)
    }

    fn check(&mut self, context: &Context) -> Result<()> {
        let packed = self.packed.as_ref().context("nothing was packed")?;
        Matmul::new(self.probe.view(), packed).run(context, self.product.view_mut())?;
        self.product.check(|old_output, output| {
            let (a, b, epilogue) = (self.probe.view().into(), self.weights.view().into(), Default::default());
            Ok(zendnnl_reference::Matmul { a, b, epilogue, old_output, data: Data::ZeroMean }
                .verify(&output)?)
        })
    }
}
