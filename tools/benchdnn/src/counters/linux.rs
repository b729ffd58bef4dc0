//! The counters of `perf_event_open`.

use anyhow::{Context, Result, bail};
use perf_event::events::{Cache, CacheOp, CacheResult, Event, Hardware, Software, WhichCache};
use perf_event::{Builder, CountAndTime, Counter};

use super::{Counts, Set};
use crate::warning::warn;

impl Set {
    /// These are Linux's generic events, which it maps to those of each CPU.
    fn events(self) -> Vec<(&'static str, Event)> {
        let read = |which, result| Cache { which, operation: CacheOp::READ, result }.into();
        let (cycles, instructions) =
            (("Cycles", Hardware::CPU_CYCLES.into()), ("Instructions", Hardware::INSTRUCTIONS.into()));
        match self {
            Self::Cache => vec![
                ("L1 loads", read(WhichCache::L1D, CacheResult::ACCESS)),
                ("L1 misses", read(WhichCache::L1D, CacheResult::MISS)),
                ("Cache references", Hardware::CACHE_REFERENCES.into()),
                ("Cache misses", Hardware::CACHE_MISSES.into()),
            ],
            Self::Tlb => vec![
                ("TLB loads", read(WhichCache::DTLB, CacheResult::ACCESS)),
                ("TLB misses", read(WhichCache::DTLB, CacheResult::MISS)),
                cycles,
                instructions,
            ],
            Self::Stalls => vec![
                cycles,
                instructions,
                ("Front-end stalls", Hardware::STALLED_CYCLES_FRONTEND.into()),
                ("Back-end stalls", Hardware::STALLED_CYCLES_BACKEND.into()),
            ],
            Self::Software => {
                vec![("CPU ns", Software::TASK_CLOCK.into()), ("Page faults", Software::PAGE_FAULTS.into())]
            }
        }
    }
}

/// Without the flag there are none.
#[derive(Default)]
pub struct Counters(Vec<Open>);

struct Open {
    name: &'static str,
    counter: Counter,
    last: CountAndTime,
}

impl Counters {
    /// They see only this thread and those that it starts later.
    pub fn open(set: Set) -> Result<Self> {
        let (mut open, mut missing) = (Vec::new(), Vec::new());
        for (name, event) in set.events() {
            let mut builder = Builder::new().kind(event);
            builder.inherit(true);
            match builder.build() {
                Ok(mut counter) => open.push(Open { name, last: counter.read_count_and_time()?, counter }),
                Err(error) => missing.push((name, error)),
            }
        }
        if let (true, Some((_, error))) = (open.is_empty(), missing.first()) {
            bail!(
                "--perf-counters: this system gives none of these counters: {error}. A virtual machine may have only \
                 the set `software`, and kernel.perf_event_paranoid must be 2 or less"
            );
        }
        for (name, error) in missing {
            warn(format_args!("--perf-counters: this system does not count {name}: {error}"));
        }
        Ok(Self(open))
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|open| open.name)
    }

    /// Counts the events during `body`.
    pub fn during<T>(&mut self, body: impl FnOnce() -> T) -> Result<(T, Counts)> {
        self.0.iter_mut().try_for_each(|open| open.counter.enable()).context("cannot start a counter")?;
        let result = body();
        self.0.iter_mut().try_for_each(|open| open.counter.disable()).context("cannot stop a counter")?;
        let mut counts = Counts::default();
        for (place, Open { name, counter, last }) in counts.0.iter_mut().zip(&mut self.0) {
            let now = counter.read_count_and_time().context("cannot read a counter")?;
            // Events take turns if there are too few counters.
            let share =
                (now.time_running - last.time_running) as f64 / (now.time_enabled - last.time_enabled) as f64;
            (*place, *last) = (Some((*name, (now.count - last.count) as f64 / share)), now);
        }
        Ok((result, counts))
    }
}
