//! The library's own source files, on loom's atomics and locks.

#[path = "../../zendnnl/runtime/src/seats.rs"]
mod seats;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicUsize;
use loom::thread::{self, JoinHandle};

use crate::seats::Seat;

fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(body);
}

/// Seats whose helpers leave as soon as they find no work, which is the hardest case.
#[derive(Clone)]
struct Crew {
    seats: Arc<[Seat]>,
    helpers: Arc<Mutex<Vec<JoinHandle<()>>>>,
}

impl Crew {
    fn new(seats: usize) -> Self {
        Self { seats: (0..seats).map(|_| Seat::vacant()).collect(), helpers: Arc::default() }
    }

    fn share(&self, work: &(dyn Fn() + Sync), own: impl FnOnce()) {
        let call_helper = |seat: usize| {
            let seats = Arc::clone(&self.seats);
            let helper = thread::spawn(move || seats[seat].serve(Duration::ZERO));
            self.helpers.lock().unwrap().push(helper);
        };
        seats::share(&self.seats, self.seats.len(), call_helper, work, own);
    }

    /// Doubles some numbers in place, a task for each. Loom fails if two uses of a cell are not ordered.
    fn double(&self) {
        struct Cell(UnsafeCell<usize>);
        // SAFETY: that is what is being checked.
        unsafe impl Sync for Cell {}

        let (cells, queue) = ([0, 0].map(|zero| Cell(UnsafeCell::new(zero))), AtomicUsize::new(0));
        // SAFETY: as above.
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
        let helpers = std::mem::take(&mut *self.helpers.lock().unwrap());
        helpers.into_iter().for_each(|helper| helper.join().unwrap());
    }
}

#[test]
fn one_call_after_another_finds_its_work_done_once() {
    model(4, || {
        let crew = Crew::new(1);
        crew.double();
        crew.double();
        crew.join();
    });
}

#[test]
fn two_helpers_share_a_call() {
    model(3, || {
        let crew = Crew::new(2);
        crew.double();
        crew.join();
    });
}

#[test]
fn two_callers_compete_for_a_seat() {
    model(3, || {
        let crew = Crew::new(1);
        let theirs = crew.clone();
        let other = thread::spawn(move || theirs.double());
        crew.double();
        other.join().unwrap();
        crew.join();
    });
}

#[test]
fn a_helpers_panic_reaches_its_caller_and_the_seat_still_works() {
    model(3, || {
        let (crew, began) = (Crew::new(1), AtomicUsize::new(0));
        let fail = || {
            began.store(1, Relaxed);
            resume_unwind(Box::new(()))
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| crew.share(&fail, thread::yield_now)));
        assert_eq!(outcome.is_err(), began.load(Relaxed) == 1);
        crew.double();
        crew.join();
    });
}
