//! Handing work to helper threads within a microsecond. `tests/loom` checks this file as a model.
//!
//! Each helper stays for a short while and watches a *seat*, an atomic word of its own. A caller offers work at
//! free seats, does the work itself, and then withdraws each offer that was not taken up. It waits only for helpers
//! that really began.
//!
//! ```text
//! VACANT --caller, which calls a helper--> offered --helper--> taken --helper--> IDLE
//! IDLE   --caller------------------------> offered --caller, withdrawing-------> IDLE
//! IDLE   --helper, out of patience-------> VACANT
//! ```

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
#[cfg(not(loom))]
use std::{hint::spin_loop, sync::atomic::AtomicUsize, thread::yield_now};

#[cfg(loom)]
use loom::{hint::spin_loop, sync::atomic::AtomicUsize, thread::yield_now};

/// No helper watches the seat.
const VACANT: usize = 0;
/// A helper watches the seat, or soon will. Any larger value is the address of an [`Offer`].
const IDLE: usize = 2;
/// Set beside that address while the helper works.
const TAKEN: usize = 1;

/// Spins between looks at the clock, or before a waiting caller starts to yield.
const SPINS: usize = if cfg!(loom) { 1 } else { 64 };

/// Aligned to two cache lines, as CPUs fetch them in pairs.
#[repr(align(128))]
pub struct Seat(AtomicUsize);

/// Work that lives on its caller's stack.
struct Offer<'a> {
    work: &'a (dyn Fn() + Sync),
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// Runs `own` here, while up to `helpers` other threads each run `work`. A panic in any of them is passed on once
/// all have stopped. `call_helper` must have a thread [serve](Seat::serve) the seat with that index, however late.
pub fn share(
    seats: &[Seat],
    helpers: usize,
    call_helper: impl Fn(usize),
    work: &(dyn Fn() + Sync),
    own: impl FnOnce(),
) {
    let offer = Offer { work, panic: Mutex::new(None) };
    {
        let address = (&raw const offer).expose_provenance();
        let (mut posting, mut posted) = (Posting { seats, offer: address, reach: 0 }, 0);
        while posted < helpers && posting.reach < seats.len() {
            let index = posting.reach;
            posting.reach += 1;
            let claim = |state| (state == VACANT || state == IDLE).then_some(address);
            let before = seats[index].0.fetch_update(AcqRel, Relaxed, claim);
            if before == Ok(VACANT) {
                call_helper(index);
            }
            posted += usize::from(before.is_ok());
        }
        own();
    }
    if let Some(panic) = offer.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
        resume_unwind(panic);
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
                    spin_loop()
                } else {
                    yield_now()
                }
                seen = state.load(Acquire);
            }
        }
    }
}

impl Seat {
    pub fn vacant() -> Self {
        Self(AtomicUsize::new(VACANT))
    }

    /// Takes up offers until none has come for `patience`.
    pub fn serve(&self, patience: Duration) {
        let mut idle_since = Instant::now();
        loop {
            for _ in 0..SPINS {
                if self.take_offer() {
                    idle_since = Instant::now();
                }
                spin_loop();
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
