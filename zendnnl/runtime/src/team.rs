//! Parallel regions on a host that calls an operator on all its threads at once, as ggml does.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::ParallelFor;
use crate::slots::{self, Slot};

/// Threads that all [enter](Team::enter) a job. The first runs it, and the others help with its parallel regions.
pub struct Team {
    slots: Box<[Slot<()>]>,
}

impl Team {
    /// A team of up to so many threads.
    pub fn new(threads: usize) -> Self {
        Self { slots: (1..threads).map(|_| Slot::watched()).collect() }
    }

    /// Each thread calls this with an index of its own. Thread 0 runs `job` and then sets `is_done`, which starts
    /// false. The others return once it is set. One that comes late, or never, holds nothing up.
    pub fn enter(&self, index: usize, is_done: &AtomicBool, job: impl FnOnce()) {
        struct Finish<'a>(&'a AtomicBool);
        impl Drop for Finish<'_> {
            fn drop(&mut self) {
                self.0.store(true, Release);
            }
        }
        if index == 0 {
            let _even_after_a_panic = Finish(is_done);
            job();
        } else if let Some(slot) = self.slots.get(index - 1) {
            slot.serve_until(|| is_done.load(Acquire), &mut ());
        }
    }
}

impl ParallelFor for Team {
    fn threads(&self) -> usize {
        self.slots.len() + 1
    }

    fn run(&self, count: usize, work: &(dyn Fn() + Sync)) {
        slots::share(&self.slots, count.saturating_sub(1), |_| (), &|()| work(), work);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn every_thread_that_has_entered_helps_with_each_region_and_none_is_waited_for() {
        let (team, is_done, calls) = (Team::new(4), AtomicBool::new(false), AtomicUsize::new(0));
        // Thread 3 never comes. The barrier passes only if the other three all take the work.
        let all_in = Barrier::new(3);
        let region = || {
            all_in.wait();
            calls.fetch_add(1, Relaxed);
        };
        let enter = |index| team.enter(index, &is_done, || (0..10).for_each(|_| team.run(4, &region)));
        std::thread::scope(|scope| (0..3).for_each(|index| _ = scope.spawn(move || enter(index))));
        assert_eq!(calls.into_inner(), 30);
    }
}
