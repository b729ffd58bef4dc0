//! `--perf-counters`: the events of the timed calls, on all their threads.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "other.rs")]
mod system;

use clap::ValueEnum;
pub use system::Counters;

/// The most events in a set. A core has at least as many counters.
const MAX_EVENTS: usize = 4;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Set {
    /// Loads and misses in L1, and references and misses in what the kernel calls the last level
    Cache,
    /// Loads and misses in the data TLB, cycles and instructions
    Tlb,
    /// Cycles, instructions, and stalls of the front end and the back end
    Stalls,
    /// CPU time and page faults, which need no hardware counters
    Software,
}

/// The total of each event over some calls, by the name of its column. NaN is an event that the kernel had no
/// counter free for.
#[derive(Clone, Copy, Default)]
pub struct Counts([Option<(&'static str, f64)>; MAX_EVENTS]);

impl Counts {
    pub fn plus(mut self, other: Self) -> Self {
        for (sum, term) in self.0.iter_mut().zip(other.0) {
            *sum = term.map(|(name, count)| (name, count + sum.map_or(0.0, |(_, sum)| sum))).or(*sum);
        }
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static str, f64)> {
        self.0.into_iter().flatten()
    }
}
