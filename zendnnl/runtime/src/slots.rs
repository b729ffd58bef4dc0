//! Handing work to worker threads within a microsecond. `tests/loom` checks this file as a model.
//!
//! Each worker stays for a short while and watches a *slot*, an atomic word of its own. A caller offers work at
//! free slots, does the work itself, and then withdraws each offer that was not taken up. It waits only for workers
//! that really began.
//!
//! ```text
//! VACANT --caller, which wakes a worker--> offered --worker--> taken --worker--> IDLE
//! IDLE   --caller------------------------> offered --caller, withdrawing-------> IDLE
//! IDLE   --worker, after its spin time---> VACANT
//! ```

use std::any::Any;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
#[cfg(not(loom))]
use std::{hint::spin_loop, sync::atomic::AtomicUsize, thread::yield_now};

#[cfg(loom)]
use loom::{hint::spin_loop, sync::atomic::AtomicUsize, thread::yield_now};

/// No worker watches the slot.
const VACANT: usize = 0;
/// A worker watches the slot, or soon will. Any larger value is the address of an [`Offer`].
const IDLE: usize = 2;
/// Set beside that address while the worker works.
const TAKEN: usize = 1;

/// Spins between looks at the clock, or before a waiting caller starts to yield.
const SPINS: usize = if cfg!(loom) { 1 } else { 64 };

/// Aligned to two cache lines, as CPUs fetch them in pairs. `Local` is what its worker keeps between offers.
#[repr(align(128))]
pub struct Slot<Local>(AtomicUsize, PhantomData<fn(&mut Local)>);

/// Work that lives on its caller's stack.
struct Offer<'a, Local> {
    work: &'a (dyn Fn(&mut Local) + Sync),
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// Runs `own` here, while up to `workers` other threads each run `work`. A panic in any of them is passed on once
/// all have stopped. `wake` must have a thread [serve](Slot::serve) the slot with that index, however late.
pub fn share<Local>(
    slots: &[Slot<Local>],
    workers: usize,
    wake: impl Fn(usize),
    work: &(dyn Fn(&mut Local) + Sync),
    own: impl FnOnce(),
) {
    let offer = Offer { work, panic: Mutex::new(None) };
    {
        let address = (&raw const offer).expose_provenance();
        let (mut posting, mut posted) = (Posting { slots, offer: address, reach: 0 }, 0);
        while posted < workers && posting.reach < slots.len() {
            let index = posting.reach;
            posting.reach += 1;
            let claim = |state| (state == VACANT || state == IDLE).then_some(address);
            let before = slots[index].0.fetch_update(AcqRel, Relaxed, claim);
            if before == Ok(VACANT) {
                wake(index);
            }
            posted += usize::from(before.is_ok());
        }
        own();
    }
    if let Some(panic) = offer.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
        resume_unwind(panic);
    }
}

/// An offer that may be on the first `reach` slots. Dropping this ends all use of it.
struct Posting<'a, Local> {
    slots: &'a [Slot<Local>],
    offer: usize,
    reach: usize,
}

impl<Local> Drop for Posting<'_, Local> {
    fn drop(&mut self) {
        for Slot(state, _) in &self.slots[..self.reach] {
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

impl<Local> Slot<Local> {
    pub fn vacant() -> Self {
        Self(AtomicUsize::new(VACANT), PhantomData)
    }

    /// A slot whose worker never sleeps, and so is never woken.
    pub fn watched() -> Self {
        Self(AtomicUsize::new(IDLE), PhantomData)
    }

    /// Takes up offers at a [watched](Self::watched) slot until `is_over`.
    pub fn serve_until(&self, is_over: impl Fn() -> bool, local: &mut Local) {
        let mut spins = 0;
        while !is_over() {
            spins = if self.take_offer(local) { 0 } else { spins + 1 };
            // With more threads than CPUs, the caller may be waiting for this one.
            if spins < SPINS * SPINS { spin_loop() } else { yield_now() }
        }
    }

    /// Takes up offers until none has come for `spin_time`.
    pub fn serve(&self, spin_time: Duration, local: &mut Local) {
        let mut idle_since = Instant::now();
        loop {
            for _ in 0..SPINS {
                if self.take_offer(local) {
                    idle_since = Instant::now();
                }
                spin_loop();
            }
            if idle_since.elapsed() >= spin_time
                && self.0.compare_exchange(IDLE, VACANT, AcqRel, Relaxed).is_ok()
            {
                return;
            }
        }
    }

    fn take_offer(&self, local: &mut Local) -> bool {
        let address = self.0.load(Relaxed);
        if address == IDLE || self.0.compare_exchange(address, address | TAKEN, Acquire, Relaxed).is_err() {
            return false;
        }
        // SAFETY: the caller's `Posting` keeps the offer alive until this slot is no longer taken.
        let offer = unsafe { &*std::ptr::with_exposed_provenance::<Offer<'_, Local>>(address) };
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| (offer.work)(local))) {
            *offer.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
        }
        self.0.store(IDLE, Release);
        true
    }
}
