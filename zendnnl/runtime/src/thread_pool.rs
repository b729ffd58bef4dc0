//! The library's own threads.
//!
//! A sleeping thread takes tens of microseconds to wake, so after a region each worker spins on its [`Slot`] for a
//! short while. Workers use neither the allocator nor thread-local storage, as either can end the process when
//! memory runs out. That rules out rayon's threads.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::os::{self, Cpus, Thread};
use crate::placement::Placement;
use crate::scratch::WorkerScratch;
use crate::slots::{self, Slot};

/// How long a worker waits for more work: long enough to bridge the gaps between a model's operators.
const SPIN_TIME: Duration = Duration::from_micros(200);

/// Our kernels need 128 KiB. The rest is for back ends.
const STACK_BYTES: usize = 2 << 20;
/// The address space of a worker: its stack, 4 MiB of scratch memory, and the slack that aligns it.
const WORKER_BYTES: usize = STACK_BYTES + (4 << 20) + os::HUGE_PAGE;

pub struct ThreadPool {
    /// `None` if there is no room for even one worker.
    shared: Option<Arc<Shared>>,
    /// One for each of the first slots.
    threads: Vec<Thread>,
    pub placement: Placement,
}

/// What a worker keeps on its stack.
pub struct Worker {
    /// Its number in the placement, where 0 is the caller.
    pub thread: usize,
    pub scratch: WorkerScratch,
}

struct Shared {
    slots: Box<[Slot<Worker>]>,
    /// Where the worker of each slot sleeps.
    signals: Box<[Signal]>,
}

impl ThreadPool {
    /// Starts `workers` threads on `cpus`, or as many of them as the system allows. With more threads
    /// than CPUs they never spin, as that would hold up one that has work.
    pub fn start(workers: usize, cpus: &Cpus) -> Self {
        let spin_time = if workers < cpus.count { SPIN_TIME } else { Duration::ZERO };
        // Under an address-space limit, leave half of what remains to the host.
        let workers =
            workers.min(os::address_space_left().map_or(usize::MAX, |left| left / 2 / WORKER_BYTES));
        if workers == 0 {
            return Self { shared: None, threads: Vec::new(), placement: Placement::default() };
        }
        let placement = Placement::new(&cpus.places(), workers + 1);
        let shared = Arc::new(Shared {
            slots: (0..workers).map(|_| Slot::vacant()).collect(),
            signals: (0..workers).map(|_| Signal::default()).collect(),
        });
        let start = |index: usize| {
            let shared = Arc::clone(&shared);
            let cpus = placement.cpus(index + 1).map_or(*cpus, |domain| cpus.only(domain));
            Thread::start(&format!("zendnnl-{index}"), STACK_BYTES, &cpus, move || {
                let mut worker = Worker { thread: index + 1, scratch: WorkerScratch::default() };
                while shared.signals[index].wait() == Order::Serve {
                    shared.slots[index].serve(spin_time, &mut worker);
                }
            })
        };
        Self { threads: (0..workers).map_while(start).collect(), shared: Some(shared), placement }
    }

    /// As [`slots::share`].
    pub fn share(&self, workers: usize, work: &(dyn Fn(&mut Worker) + Sync), own: impl FnOnce()) {
        let Some(shared) = &self.shared else { return own() };
        let wake = |index: usize| shared.signals[index].send(Order::Serve);
        slots::share(&shared.slots[..self.threads.len()], workers, wake, work, own);
    }
}

impl Drop for ThreadPool {
    /// The threads are joined after this, so that none is left in code that the host may unload. Windows keeps the
    /// code loaded instead.
    fn drop(&mut self) {
        self.shared.iter().flat_map(|shared| &shared.signals).for_each(|signal| signal.send(Order::End));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    Serve,
    End,
}

/// Holds the latest request to a worker until the worker takes it.
#[derive(Default)]
struct Signal {
    order: Mutex<Option<Order>>,
    sent: Condvar,
}

impl Signal {
    fn send(&self, order: Order) {
        *self.order.lock().unwrap_or_else(PoisonError::into_inner) = Some(order);
        self.sent.notify_one();
    }

    fn wait(&self) -> Order {
        let mut place = self.order.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            match place.take() {
                Some(order) => return order,
                None => place = self.sent.wait(place).unwrap_or_else(PoisonError::into_inner),
            }
        }
    }
}
