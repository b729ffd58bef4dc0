//! Helper threads that can join a call within a microsecond.
//!
//! A sleeping rayon worker takes tens of microseconds to wake, and a scope waits for it even when
//! the work is done. So each helper is a rayon job that stays for a short while and watches a
//! *seat*, an atomic word of its own. A caller offers work at free seats, does the work itself, and
//! then withdraws each offer that was not taken up. It waits only for helpers that really began.
//!
//! ```text
//! VACANT --caller, which spawns a job--> offered --helper--> taken --helper--> IDLE
//! IDLE   --caller----------------------> offered --caller, withdrawing-------> IDLE
//! IDLE   --helper, out of patience-----> VACANT
//! ```

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::os::Cpus;

/// No job watches the seat.
const VACANT: usize = 0;
/// A job watches the seat, or soon will. Any larger value is the address of an [`Offer`].
const IDLE: usize = 2;
/// Set beside that address while the helper works.
const TAKEN: usize = 1;

/// How long a helper waits for more work: long enough to bridge the gaps between a model's operators.
const PATIENCE: Duration = Duration::from_micros(200);

/// Spins between looks at the clock, or before a waiting caller starts to yield.
const SPINS: usize = 64;

/// Aligned to two cache lines, as CPUs fetch them in pairs.
#[repr(align(128))]
struct Seat(AtomicUsize);

/// Work that lives on its caller's stack.
struct Offer<'a> {
    work: &'a (dyn Fn() + Sync),
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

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
        let seats = (0..helpers).map(|_| Seat(AtomicUsize::new(VACANT))).collect();
        Self { pool, seats, patience: if cpus_to_spare { PATIENCE } else { Duration::ZERO } }
    }

    /// Runs `own` here, while up to `helpers` other threads each run `work`. A panic in any of them
    /// is passed on once all have stopped.
    pub fn share(&self, helpers: usize, work: &(dyn Fn() + Sync), own: impl FnOnce()) {
        let offer = Offer { work, panic: Mutex::new(None) };
        {
            let mut posting =
                Posting { seats: &self.seats, offer: (&raw const offer).expose_provenance(), reach: 0 };
            let mut posted = 0;
            while posted < helpers && posting.reach < self.seats.len() {
                posting.reach += 1;
                posted += usize::from(self.post(posting.reach - 1, posting.offer));
            }
            own();
        }
        if let Some(panic) = offer.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(panic);
        }
    }

    /// Puts an offer on a seat, unless another caller is using it.
    fn post(&self, seat: usize, offer: usize) -> bool {
        let claim = |state| (state == VACANT || state == IDLE).then_some(offer);
        let before = self.seats[seat].0.fetch_update(AcqRel, Relaxed, claim);
        if let (Ok(VACANT), Some(pool)) = (before, &self.pool) {
            let (seats, patience) = (Arc::clone(&self.seats), self.patience);
            pool.spawn(move || seats[seat].serve(patience));
        }
        before.is_ok()
    }
}

/// An offer that may be on the first `reach` seats. Dropping this ends all use of it.
struct Posting<'a> {
    seats: &'a [Seat],
    offer: usize,
    reach: usize,
}

impl Drop for Posting<'_> {
    fn drop(&mut self) {
        for Seat(state) in &self.seats[..self.reach] {
            let mut seen =
                state.compare_exchange(self.offer, IDLE, Acquire, Acquire).unwrap_or_else(|seen| seen);
            let mut spins = 0;
            while seen == self.offer | TAKEN {
                spins += 1;
                if spins < SPINS {
                    std::hint::spin_loop()
                } else {
                    std::thread::yield_now()
                }
                seen = state.load(Acquire);
            }
        }
    }
}

impl Seat {
    /// Takes up offers until none has come for `patience`.
    fn serve(&self, patience: Duration) {
        let mut idle_since = Instant::now();
        loop {
            for _ in 0..SPINS {
                if self.take_offer() {
                    idle_since = Instant::now();
                }
                std::hint::spin_loop();
            }
            if idle_since.elapsed() >= patience
                && self.0.compare_exchange(IDLE, VACANT, AcqRel, Relaxed).is_ok()
            {
                return;
            }
        }
    }

    fn take_offer(&self) -> bool {
        let address = self.0.load(Relaxed);
        if address == IDLE || self.0.compare_exchange(address, address | TAKEN, Acquire, Relaxed).is_err() {
            return false;
        }
        // SAFETY: the caller's `Posting` keeps the offer alive until this seat is no longer taken.
        let offer = unsafe { &*std::ptr::with_exposed_provenance::<Offer<'_>>(address) };
        if let Err(panic) = catch_unwind(AssertUnwindSafe(offer.work)) {
            *offer.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
        }
        self.0.store(IDLE, Release);
        true
    }
}
