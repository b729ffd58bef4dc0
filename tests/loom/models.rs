//! The library's own source files, on loom's atomics and locks.

#[path = "../../zendnnl/runtime/src/slots.rs"]
mod slots;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicUsize;
use loom::thread::{self, JoinHandle};

use crate::slots::Slot;

fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(body);
}

/// Slots whose workers leave as soon as they find no work, which is the hardest case.
#[derive(Clone)]
struct Pool {
    slots: Arc<[Slot<()>]>,
    workers: Arc<Mutex<Vec<JoinHandle<()>>>>,
}

impl Pool {
    fn new(slots: usize) -> Self {
        Self { slots: (0..slots).map(|_| Slot::vacant()).collect(), workers: Arc::default() }
    }

    fn share(&self, work: &(dyn Fn() + Sync), own: impl FnOnce()) {
        let wake = |slot: usize| {
            let slots = Arc::clone(&self.slots);
            let worker = thread::spawn(move || slots[slot].serve(Duration::ZERO, &mut ()));
            self.workers.lock().unwrap().push(worker);
        };
        slots::share(&self.slots, self.slots.len(), wake, &|()| work(), own);
    }

    /// Doubles some numbers in place, a task for each. Loom fails if two uses of a cell are not ordered.
    fn double(&self) {
        struct Cell(UnsafeCell<usize>);
        // SAFETY: that is what is being checked.
        unsafe impl Sync for Cell {}

        let (cells, queue) = ([0, 0].map(|zero| Cell(UnsafeCell::new(zero))), AtomicUsize::new(0));
        // SAFETY: loom fails the model if two threads ever reach one cell at once.
        let update = |cell: &Cell, new: fn(usize) -> usize| {
            cell.0.with_mut(|value| unsafe { value.replace(new(*value)) })
        };
        cells.iter().for_each(|cell| _ = update(cell, |_| 21));
        let drain = || {
            while let Some(cell) = cells.get(queue.fetch_add(1, Relaxed)) {
                update(cell, |value| 2 * value);
            }
        };
        self.share(&drain, drain);
        assert!(cells.iter().all(|cell| update(cell, |_| 0) == 42));
    }

    fn join(self) {
        let workers = std::mem::take(&mut *self.workers.lock().unwrap());
        workers.into_iter().for_each(|worker| worker.join().unwrap());
    }
}

#[test]
fn one_call_after_another_finds_its_work_done_once() {
    model(4, || {
        let pool = Pool::new(1);
        pool.double();
        pool.double();
        pool.join();
    });
}

#[test]
fn two_workers_share_a_call() {
    model(3, || {
        let pool = Pool::new(2);
        pool.double();
        pool.join();
    });
}

#[test]
fn two_callers_compete_for_a_slot() {
    model(3, || {
        let pool = Pool::new(1);
        let theirs = pool.clone();
        let other = thread::spawn(move || theirs.double());
        pool.double();
        other.join().unwrap();
        pool.join();
    });
}

#[test]
fn a_workers_panic_reaches_its_caller_and_the_slot_still_works() {
    model(3, || {
        let (pool, began) = (Pool::new(1), AtomicUsize::new(0));
        let fail = || {
            began.store(1, Relaxed);
            resume_unwind(Box::new(()))
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| pool.share(&fail, thread::yield_now)));
        assert_eq!(outcome.is_err(), began.load(Relaxed) == 1);
        pool.double();
        pool.join();
    });
}

#[test]
fn a_watcher_that_may_come_late_is_done_with_each_offer_when_its_caller_goes_on() {
    model(3, || {
        let pool = Pool { slots: Arc::new([Slot::watched()]), workers: Arc::default() };
        let is_over = Arc::new(AtomicUsize::new(0));
        let (slots, seen) = (Arc::clone(&pool.slots), Arc::clone(&is_over));
        let watcher = thread::spawn(move || slots[0].serve_until(|| seen.load(Relaxed) == 1, &mut ()));
        pool.double();
        is_over.store(1, Relaxed);
        watcher.join().unwrap();
        assert!(pool.workers.lock().unwrap().is_empty(), "nobody is woken");
    });
}
