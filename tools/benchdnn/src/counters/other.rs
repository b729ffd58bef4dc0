//! Other systems keep the CPU's counters from ordinary programs.

use anyhow::{Result, bail};

use super::{Counts, Set};

#[derive(Default)]
pub struct Counters(());

impl Counters {
    pub fn open(_: Set) -> Result<Self> {
        bail!("--perf-counters: this system gives none of these counters. Only Linux does")
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        std::iter::empty()
    }

    pub fn during<T>(&mut self, body: impl FnOnce() -> T) -> Result<(T, Counts)> {
        Ok((body(), Counts::default()))
    }
}
