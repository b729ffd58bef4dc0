//! The auto-tuner: it gives the first calls of each shape to each candidate in turn, and the rest to the fastest.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use zendnnl_base::Backend;
use zendnnl_util::Machine;

/// Past this many shapes, new ones get our own kernels without tuning. This bounds the JIT code that back ends
/// generate for their trials: about 150 KiB for each shape.
const MAX_SHAPES: usize = 512;

/// How a candidate's trial times become one score.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Score {
    /// The least.
    Best,
    /// Their sum.
    Total,
}

/// The settings of a [`Tuner`].
#[derive(Clone, Debug)]
pub struct Tuning {
    /// Untimed calls for each candidate, which warm the caches and trigger JIT compilation.
    pub warm_ups: usize,
    /// Timed calls for each candidate: at least one.
    pub trials: usize,
    /// How their times are combined.
    pub score: Score,
    /// Matmuls share a result if their M rounds up to the same multiple of this.
    pub row_bin: usize,
    /// The back ends that may try. Our own kernels always do.
    pub candidates: Vec<Backend>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { warm_ups: 2, trials: 3, score: Score::Best, row_bin: 16, candidates: Backend::ALL.into() }
    }
}

/// Identifies calls that share a tuning result. A hash collision can only cost time.
pub(crate) struct Key {
    shape: u64,
    /// M. It is rounded up to a bin for the look-up, and times are recorded per row.
    rows: usize,
}

impl Key {
    pub fn new(shape: impl Hash, rows: usize) -> Self {
        let mut hasher = DefaultHasher::new();
        shape.hash(&mut hasher);
        Self { shape: hasher.finish(), rows: rows.max(1) }
    }

    pub fn on(self, machine: &Machine, operator: &str) -> Self {
        Self::new((self.shape, operator, machine.isa.name(), machine.executor.threads()), self.rows)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    /// Its time is to be recorded.
    Trial(Backend),
    Settled(Backend),
}

#[derive(Debug)]
struct Candidate {
    backend: Backend,
    calls: usize,
    seconds: Option<f64>,
}

/// Remembers the fastest back end for each shape. Any number of threads may share one.
#[derive(Debug, Default)]
pub struct Tuner {
    tuning: Tuning,
    races: Mutex<HashMap<(u64, usize), Vec<Candidate>>>,
}

impl Tuner {
    /// One that has seen nothing yet.
    pub fn new(tuning: Tuning) -> Self {
        Self { tuning, races: Mutex::default() }
    }

    /// Which back end computes the next call. `backends` are those that have the operator.
    pub(crate) fn turn(&self, key: &Key, backends: impl Iterator<Item = Backend>) -> Turn {
        let (mut races, id) = (self.races(), self.id(key));
        if races.len() >= MAX_SHAPES && !races.contains_key(&id) {
            return Turn::Settled(Backend::Native);
        }
        let race = races.entry(id).or_insert_with(|| {
            let allowed = backends.filter(|backend| self.tuning.candidates.contains(backend));
            [Backend::Native]
                .into_iter()
                .chain(allowed)
                .map(|backend| Candidate { backend, calls: 0, seconds: None })
                .collect()
        });
        let last = race.iter().min_by_key(|candidate| candidate.calls).expect("our own kernels never leave");
        if race.len() > 1 && last.calls < self.calls_each() {
            return Turn::Trial(last.backend);
        }
        let seconds = |candidate: &&Candidate| candidate.seconds.unwrap_or(f64::INFINITY);
        Turn::Settled(race.iter().min_by(|a, b| seconds(a).total_cmp(&seconds(b))).unwrap_or(last).backend)
    }

    /// Records the time of a trial. `None` means that the back end declined or failed, and drops it as a candidate.
    pub(crate) fn record(&self, key: &Key, backend: Backend, time: Option<Duration>) {
        let mut races = self.races();
        let Some(race) = races.get_mut(&self.id(key)) else { return };
        let Some(time) = time else {
            return race.retain(|candidate| candidate.backend != backend || backend == Backend::Native);
        };
        // Threads that ran the same trial at once may report more times than are needed.
        for candidate in race.iter_mut().filter(|one| one.backend == backend && one.calls < self.calls_each())
        {
            candidate.calls += 1;
            if candidate.calls > self.tuning.warm_ups {
                let seconds = time.as_secs_f64() / key.rows as f64;
                candidate.seconds = Some(match (candidate.seconds, self.tuning.score) {
                    (None, _) => seconds,
                    (Some(before), Score::Best) => before.min(seconds),
                    (Some(before), Score::Total) => before + seconds,
                });
            }
        }
    }

    fn calls_each(&self) -> usize {
        self.tuning.warm_ups.saturating_add(self.tuning.trials.max(1))
    }

    fn id(&self, key: &Key) -> (u64, usize) {
        (key.shape, key.rows.div_ceil(self.tuning.row_bin.max(1)))
    }

    fn races(&self) -> MutexGuard<'_, HashMap<(u64, usize), Vec<Candidate>>> {
        self.races.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use zendnnl_base::Backend::{AmdBlis, Native, OneDnn};

    use super::*;

    /// Runs a race in which each back end's calls take these microseconds. Returns the trials and the winner.
    fn race(
        tuner: &Tuner,
        key: &Key,
        time: impl Fn(Backend, usize) -> Option<u64>,
    ) -> (Vec<Backend>, Backend) {
        let mut trials = Vec::new();
        loop {
            match tuner.turn(key, [OneDnn, AmdBlis].into_iter()) {
                Turn::Settled(winner) => return (trials, winner),
                Turn::Trial(backend) => {
                    let call = trials.iter().filter(|&&earlier| earlier == backend).count();
                    tuner.record(key, backend, time(backend, call).map(Duration::from_micros));
                    trials.push(backend);
                }
            }
        }
    }

    #[test]
    fn candidates_take_turns_and_warm_ups_do_not_count() {
        let time = |backend, call: usize| match backend {
            Native => Some([1, 1, 50, 50, 50][call]),
            OneDnn => Some([900, 900, 20, 99, 99][call]),
            _ => Some([900, 900, 30, 30, 30][call]),
        };
        for (score, winner) in [(Score::Best, OneDnn), (Score::Total, AmdBlis)] {
            let tuner = Tuner::new(Tuning { score, ..Tuning::default() });
            assert_eq!(race(&tuner, &Key::new(1, 17), time), ([Native, OneDnn, AmdBlis].repeat(5), winner));
            assert_eq!(race(&tuner, &Key::new(1, 32), time), (vec![], winner));
            assert_eq!(race(&tuner, &Key::new(1, 33), time).0.len(), 15);
        }
    }

    #[test]
    fn one_that_declines_or_is_not_allowed_is_out() {
        let tuner = Tuner::new(Tuning { candidates: vec![OneDnn], ..Tuning::default() });
        let outcome = race(&tuner, &Key::new(1, 1), |backend, _| (backend == Native).then_some(9));
        assert_eq!(outcome, (vec![Native, OneDnn], Native));
    }

    #[test]
    fn its_memory_is_bounded_and_it_keeps_what_it_knows() {
        let (tuner, time) = (Tuner::default(), |backend, _| Some(if backend == OneDnn { 1 } else { 9 }));
        let winners: Vec<_> =
            (0..MAX_SHAPES + 9).map(|shape| race(&tuner, &Key::new(shape, 1), time).1).collect();
        assert_eq!(winners, [vec![OneDnn; MAX_SHAPES], vec![Native; 9]].concat());
        assert_eq!(race(&tuner, &Key::new(0usize, 1), time), (vec![], OneDnn));
        assert_eq!(tuner.races().len(), MAX_SHAPES);
    }
}
