//! Timing calls, and setting the times against the machine's limits.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use zendnnl::{Backend, Config, Context, Execution, Matmul, Matrix, MatrixMut, internal};
use zendnnl_limits::{Arithmetic, BEYOND_CACHES, Memory};
use zendnnl_memory::available_memory;

use crate::cli::{CacheMode, Cli, Iterations};
use crate::counters::{Counters, Counts};
use crate::progress::Progress;
use crate::report::Row;
use crate::warning::warn;

/// The multiplications that checking one result against the reference may take.
pub const CHECK_BUDGET: usize = 1 << 27;

/// The most copies that `--cache_mode=warm` makes unasked, however small the weights are.
const MAX_COPIES: usize = 4096;

/// The calls after which the auto-tuner has settled: five for each of five candidates.
const TUNER_TRIALS: usize = 25;

/// What the cases of one run share.
pub struct Bench {
    /// For all but the calls that are timed.
    pub context: Context,
    /// For those: the same threads, and the chosen back end.
    chosen: Context,
    /// Whether `--backend` overrides the kernels that the cases name.
    backend_is_fixed: bool,
    pub counters: Counters,
    pub progress: Progress,
    config: Config,
    /// Whether `--num_threads` overrides the cases' own.
    threads_are_fixed: bool,
    cache_mode: CacheMode,
    weight_copies: Option<usize>,
    /// What is read to flush the caches.
    flusher: Option<Memory>,
}

/// One step of a case: a call, and what must happen around it off the clock.
pub trait Step {
    /// Puts the output into the state in which the call expects it.
    fn prepare(&mut self);

    /// Makes the `index`th call, and gives its report if it has one.
    fn call(&mut self, context: &Context, index: usize) -> Result<Option<Execution>>;

    /// Makes the next result the new baseline, as another back end gives other bits.
    fn forget(&mut self) {}

    /// Checks the first result against the reference, and each later one against the first.
    fn check(&mut self, context: &Context) -> Result<()>;
}

/// What one call has to do.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub operations: f64,
    pub arithmetic: Arithmetic,
    /// The bytes that must be read, of weights or of whatever else the operator is bound by.
    pub bytes: usize,
    /// The working set: how many such bytes the calls cycle through before they reuse any.
    pub footprint: usize,
}

impl Work {
    /// For an operator that does little but read and write this much.
    pub fn moving(bytes: usize) -> Self {
        Self { bytes, footprint: bytes, ..Self::default() }
    }
}

/// The timed calls of one step.
#[derive(Clone, Copy, Default)]
pub struct Timing {
    pub calls: usize,
    pub total: Duration,
    pub least: Duration,
    pub execution: Option<Execution>,
    pub counts: Counts,
}

/// The least time that a call could take, by each of the two limits, in seconds.
#[derive(Clone, Copy, Default)]
pub struct Limit {
    pub arithmetic: f64,
    pub memory: f64,
}

impl Bench {
    pub fn new(cli: &Cli) -> Result<Self> {
        // Before any worker starts, so that the workers inherit them.
        let counters = cli.perf_counters.map(Counters::open).transpose()?.unwrap_or_default();
        let config = cli.config()?;
        let context = Context::with_config(config.clone())?;
        Ok(Self {
            chosen: context.with_backend(cli.backend.unwrap_or_default())?,
            backend_is_fixed: cli.backend.is_some(),
            counters,
            context,
            config,
            threads_are_fixed: cli.num_threads > 0,
            progress: Progress::new(),
            cache_mode: cli.cache_mode,
            weight_copies: cli.num_weight_buffers,
            flusher: (cli.cache_mode == CacheMode::Cold).then(|| Memory::new(BEYOND_CACHES)).transpose()?,
        })
    }

    /// Takes the threads that a case asks for, where 0 means the default.
    pub fn use_threads(&mut self, threads: usize) -> Result<()> {
        let config = self.config.clone();
        let config = if threads == 0 || self.threads_are_fixed { config } else { config.threads(threads) };
        self.context = Context::with_config(config)?;
        self.chosen = self.context.with_backend(self.chosen.backend())?;
        Ok(())
    }

    /// Takes so many threads from now on, whatever the cases ask for.
    pub fn fix_threads(&mut self, threads: usize) -> Result<()> {
        (self.config, self.threads_are_fixed) = (self.config.clone().threads(threads), true);
        self.use_threads(threads)
    }

    /// Takes the back end that a case names.
    pub fn use_backend(&mut self, backend: Backend) {
        if self.backend_is_fixed || backend == self.chosen.backend() {
            return;
        }
        if backend == Backend::AoclDlp {
            // ZenDNN's files name this kernel by default, whatever their types.
            self.chosen = internal::hinting(&self.context, backend);
        } else {
            self.chosen = self.context.with_backend(backend).unwrap_or_else(|_| {
                warn(format_args!("this build lacks {backend}, so our kernels run the cases that name it"));
                self.context.clone()
            });
        }
    }

    /// How many copies of weights of this size the calls rotate through.
    pub fn weight_copies(&self, bytes: usize) -> usize {
        match self.cache_mode {
            CacheMode::Warm => {
                self.weight_copies.unwrap_or(BEYOND_CACHES.div_ceil(bytes.max(1)).min(MAX_COPIES))
            }
            CacheMode::Hot | CacheMode::Cold => 1,
        }
    }

    /// Times a case of one step.
    pub fn time(&mut self, iterations: Iterations, step: &mut dyn Step) -> Result<Timing> {
        Ok(self.repeat(iterations, 1, |clock| clock.time(step))?[0])
    }

    /// Runs `round` once to check its results against the reference, and then once for each iteration.
    pub fn repeat(
        &mut self,
        iterations: Iterations,
        steps: usize,
        mut round: impl FnMut(&mut Clock<'_>) -> Result<()>,
    ) -> Result<Vec<Timing>> {
        let trials = if self.chosen.backend() == Backend::Auto { TUNER_TRIALS } else { 0 };
        let (untimed, mut timings) = (1 + trials + iterations.warmup, vec![Timing::default(); steps]);
        for index in 0..untimed + iterations.timed {
            round(&mut Clock {
                bench: self,
                index,
                is_timed: index >= untimed,
                timings: timings.iter_mut(),
            })?;
            self.progress.update(index, untimed + iterations.timed - 1);
        }
        Ok(timings)
    }

    /// Checking a result takes long enough for the workers to fall asleep, which they would not do
    /// between the operators of a model. This runs small matmuls until `threads` of them are awake.
    fn rouse(&self, threads: usize) -> Result<()> {
        const SIDE: usize = 64;
        const DEPTH: usize = 256;
        static ZEROS: [f32; SIDE * DEPTH] = [0.0; SIDE * DEPTH];
        if threads > 1 {
            let (a, mut output) = (vec![0.0f32; threads * SIDE * DEPTH], vec![0.0f32; threads * SIDE * SIDE]);
            let matmul =
                Matmul::new(Matrix::new(&a, threads * SIDE, DEPTH)?, Matrix::new(&ZEROS, DEPTH, SIDE)?);
            let start = Instant::now();
            while start.elapsed() < Duration::from_micros(300) {
                matmul.run(&self.context, MatrixMut::new(&mut output, threads * SIDE, SIDE)?)?;
            }
        }
        Ok(())
    }

    /// Measures the limits now, with the instruction set and the threads of a call.
    pub fn limit(&self, work: Work, timing: &Timing) -> Result<Limit> {
        let (isa, threads) = match timing.execution {
            Some(execution) => (execution.isa(), execution.threads()),
            None => (self.context.isa(), self.context.threads()),
        };
        let read_rate = match &self.flusher {
            Some(memory) => memory.read_rate(threads),
            None => Memory::new(work.footprint.min(4 * BEYOND_CACHES))?.read_rate(threads),
        };
        let arithmetic = work.operations / work.arithmetic.rate(isa, threads);
        Ok(Limit { arithmetic, memory: work.bytes as f64 / read_rate })
    }
}

/// Times the steps of one round, in order.
pub struct Clock<'a> {
    bench: &'a mut Bench,
    index: usize,
    is_timed: bool,
    timings: std::slice::IterMut<'a, Timing>,
}

impl Clock<'_> {
    pub fn time(&mut self, step: &mut dyn Step) -> Result<()> {
        let timing = self.timings.next().context("a round has more steps than it declared")?;
        step.prepare();
        if let Some(flusher) = self.bench.flusher.as_ref().filter(|_| self.is_timed) {
            flusher.sweep();
        }
        self.bench.rouse(timing.execution.map_or(1, |execution| execution.threads()))?;
        let ((execution, elapsed), counts) = self.bench.counters.during(|| {
            let start = Instant::now();
            (step.call(&self.bench.chosen, self.index), start.elapsed())
        })?;
        let execution = execution?;
        if timing.execution.map(|last| last.backend()) != execution.map(|this| this.backend()) {
            step.forget();
        }
        timing.execution = execution;
        if self.is_timed {
            timing.least = if timing.calls == 0 { elapsed } else { timing.least.min(elapsed) };
            (timing.calls, timing.total) = (timing.calls + 1, timing.total + elapsed);
            timing.counts = timing.counts.plus(counts);
        }
        step.check(&self.bench.context).context("WRONG RESULT")
    }
}

impl Timing {
    pub fn total_ms(&self) -> f64 {
        self.total.as_secs_f64() * 1e3
    }

    pub fn mean_ms(&self) -> f64 {
        self.total_ms() / self.calls.max(1) as f64
    }

    /// Billions of `things` a second, where one call does that many.
    pub fn giga_rate(&self, things: f64) -> f64 {
        things / self.mean_ms() / 1e6
    }

    pub fn kernel(&self) -> String {
        self.execution.map(|execution| execution.kernel()).unwrap_or_default()
    }
}

/// What every operator reports beyond ZenDNN's columns.
#[derive(Clone, Copy, Default)]
pub struct Outcome {
    pub timing: Timing,
    pub limit: Limit,
    /// The number of elements checked against the reference, and the total.
    pub checked: (usize, usize),
}

impl Row {
    pub fn show_time(&mut self, timing: &Timing) -> &mut Self {
        self.mean_ms = Some(timing.mean_ms());
        self.show("Avg ms", format_args!("{:9.4}", timing.mean_ms()))
    }

    pub fn show_bandwidth(&mut self, timing: &Timing, bytes: usize) -> &mut Self {
        self.show("GB/s", format_args!("{:6.1}", timing.giga_rate(bytes as f64)))
    }

    pub fn show_rate(&mut self, timing: &Timing, operations: f64) -> &mut Self {
        self.show("GFLOPS", format_args!("{:7.1}", timing.giga_rate(operations)))
    }

    pub fn count(&mut self, event: &'static str, per_call: f64) -> &mut Self {
        self.show(event, format_args!("{per_call:<16.0}")).save(event, format_args!("{per_call:.0}"))
    }

    pub fn save_ms(&mut self, column: &'static str, milliseconds: f64) -> &mut Self {
        self.save(column, format_args!("{milliseconds:.6}"))
    }
}

impl Outcome {
    /// Adds the closing columns. An outcome with no calls gives the widest cells.
    pub fn append_to(&self, row: &mut Row) {
        let Limit { arithmetic, memory } = self.limit;
        let share = format!("{:.0}", 1e5 * arithmetic.max(memory) / self.timing.mean_ms());
        let bound = if memory > arithmetic { "memory" } else { "arithmetic" };
        let threads =
            self.timing.execution.map_or(String::new(), |execution| execution.threads().to_string());
        let checked = match self.checked {
            (checked, all) if checked == all => "ok".to_owned(),
            (checked, _) => format!("ok ({checked} sampled)"),
        };
        row.show("% of limit", &share).show("Bound by", bound).show("Threads", &threads);
        row.show("Kernel", format_args!("{:40}", self.timing.kernel())).show("Check", &checked);
        row.save("Threads", threads).save("% of Limit", share).save("Bound by", bound).save("Check", checked);
        for (name, total) in self.timing.counts.iter().filter(|(_, total)| total.is_finite()) {
            row.count(name, total / self.timing.calls as f64);
        }
    }
}

/// Refuses a case whose operands would push the machine into swapping, or have the process killed.
pub fn ensure_memory(bytes: f64) -> Result<()> {
    let available = available_memory().map_or(f64::MAX, |bytes| bytes as f64);
    let [needed, available] = [bytes, available].map(|bytes| bytes / f64::from(1 << 30));
    ensure!(
        needed <= available,
        "the case needs {needed:.1} GiB of memory, and {available:.1} GiB is available"
    );
    Ok(())
}

impl fmt::Display for Bench {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (isa, threads) = (self.context.isa(), self.context.threads());
        let mode = format!("{:?}", self.cache_mode).to_lowercase();
        write!(
            f,
            "zendnnl {}, instruction set: {isa}, threads: {threads}, caches: {mode}",
            env!("CARGO_PKG_VERSION")
        )
    }
}
