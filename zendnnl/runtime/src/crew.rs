//! The library's own threads.
//!
//! A sleeping rayon worker takes tens of microseconds to wake, and a scope waits for it even when
//! the work is done. So each helper is a rayon job that stays for a short while and watches a [`Seat`].

use std::sync::Arc;
use std::time::Duration;

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::os::Cpus;
use crate::seats::{self, Seat};

/// How long a helper waits for more work: long enough to bridge the gaps between a model's operators.
const PATIENCE: Duration = Duration::from_micros(200);

pub struct Crew {
    /// `None` if not even one thread could be started.
    pool: Option<ThreadPool>,
    seats: Arc<[Seat]>,
    patience: Duration,
}

impl Crew {
    /// Starts `helpers` threads on `cpus`, or as many of them as the system allows. With more threads
    /// than CPUs they never spin, as that would hold up one that has work.
    pub fn start(mut helpers: usize, cpus: Cpus) -> Self {
        let (mut pool, cpus_to_spare) = (None, helpers < cpus.count);
        while helpers > 0 {
            let builder =
                ThreadPoolBuilder::new().num_threads(helpers).thread_name(|i| format!("zendnnl-{i}"));
            pool = builder.start_handler(move |_| cpus.adopt()).build().ok();
            if pool.is_some() {
                break;
            }
            helpers /= 2;
        }
        let seats = (0..helpers).map(|_| Seat::vacant()).collect();
        Self { pool, seats, patience: if cpus_to_spare { PATIENCE } else { Duration::ZERO } }
    }

    /// As [`seats::share`].
    pub fn share(&self, helpers: usize, work: &(dyn Fn() + Sync), own: impl FnOnce()) {
        let Some(pool) = &self.pool else { return own() };
        let call_helper = |seat: usize| {
            let (seats, patience) = (Arc::clone(&self.seats), self.patience);
            pool.spawn(move || seats[seat].serve(patience));
        };
        seats::share(&self.seats, helpers, call_helper, work, own);
    }
}
