//! Timing a case that is one call.

use std::fmt;

use anyhow::Result;
use zendnnl::{Context, Execution};

use crate::bench::{Bench, Outcome, Step, Work, ensure_memory};
use crate::cli::{Cli, Iterations};
use crate::fields::{Fields, count};
use crate::operand::{Operand, Output};
use crate::report::Row;

/// How often a case runs, and on how many threads; 0 means the default.
#[derive(Clone, Copy)]
pub struct Runs {
    pub iterations: Iterations,
    pub threads: usize,
}

impl Runs {
    /// Reads `[, warm-up, threads]`.
    pub fn parse(cli: &Cli, timed: usize, fields: &mut Fields<'_>) -> Result<Self> {
        let iterations = cli.iterations(timed, fields.optional("warmup", count)?);
        Ok(Self { iterations, threads: fields.optional("threads", count)?.unwrap_or(0) })
    }

    /// Gets the bench ready for operands of this many bytes.
    pub fn begin(&self, bench: &mut Bench, bytes: usize) -> Result<()> {
        // An output is held three times.
        ensure_memory(3.0 * bytes as f64)?;
        bench.use_threads(self.threads)
    }

    /// Times `call`, which is given its index. `verify` is given the outputs as they were before the first call
    /// and after it, and says how many elements of the first of them it checked, out of how many.
    pub fn measure<const N: usize>(
        &self,
        bench: &mut Bench,
        work: Work,
        outputs: [Output; N],
        call: impl Fn(&Context, usize, [&mut Operand; N]) -> zendnnl::Result<Execution>,
        verify: impl Fn([&Operand; N], [&Operand; N]) -> Result<(usize, usize)>,
    ) -> Result<Outcome> {
        let mut step = Call { outputs, call, verify, checked: None };
        let timing = bench.time(self.iterations, &mut step)?;
        Ok(Outcome { timing, limit: bench.limit(work, &timing)?, checked: step.checked.unwrap_or_default() })
    }

    /// Adds the closing columns of an operator that ZenDNN's tool lacks.
    pub fn close(&self, mut row: Row, outcome: &Outcome) -> Row {
        row.save("Iterations", self.iterations.timed).save("Warmup_Iters", self.iterations.warmup);
        row.save_ms("Total_time(ms)", outcome.timing.total_ms())
            .save_ms("Avg_time(ms)", outcome.timing.mean_ms());
        outcome.append_to(&mut row);
        row
    }
}

struct Call<const N: usize, C, V> {
    outputs: [Output; N],
    call: C,
    verify: V,
    checked: Option<(usize, usize)>,
}

impl<const N: usize, C, V> Step for Call<N, C, V>
where
    C: Fn(&Context, usize, [&mut Operand; N]) -> zendnnl::Result<Execution>,
    V: Fn([&Operand; N], [&Operand; N]) -> Result<(usize, usize)>,
{
    fn prepare(&mut self) {
        self.outputs.iter_mut().for_each(Output::reset);
    }

    fn call(&mut self, context: &Context, index: usize) -> Result<Option<Execution>> {
        Ok(Some((self.call)(context, index, self.outputs.each_mut().map(Output::current_mut))?))
    }

    fn forget(&mut self) {
        self.checked = None;
        self.outputs.iter_mut().for_each(Output::forget);
    }

    fn check(&mut self, _: &Context) -> Result<()> {
        if self.checked.is_none() {
            let outputs = self.outputs.each_ref();
            self.checked = Some((self.verify)(outputs.map(Output::initial), outputs.map(Output::current))?);
        }
        self.outputs.iter_mut().try_for_each(|output| output.check(|_, _| Ok(())))
    }
}

impl fmt::Display for Runs {
    /// The last fields of a line.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}, {}", self.iterations.timed, self.iterations.warmup, self.threads)
    }
}
