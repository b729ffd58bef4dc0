//! A thread pool that starts on first use, and again in the child of a `fork`.

use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use crate::os::{Affinity, Cpus, process_id};
use crate::placement;
use crate::thread_pool::ThreadPool;

pub struct LazyPool {
    /// Counting the caller.
    threads: usize,
    /// Whether that is one for each core, and so may be fewer in a child.
    follows_cores: bool,
    affinity: Affinity,
    /// Captured at construction, as the thread that starts the pool may be pinned to fewer CPUs.
    cpus: Cpus,
    /// The process that those CPUs are for. A child may have been moved to others.
    process: u32,
    /// Always from `Box::into_raw`.
    current: AtomicPtr<ProcessPool>,
}

/// A pool, and the process in which its threads exist: they do not follow a `fork`.
struct ProcessPool {
    process: u32,
    pool: OnceLock<ThreadPool>,
}

impl ProcessPool {
    fn boxed(process: u32) -> *mut Self {
        Box::into_raw(Box::new(Self { process, pool: OnceLock::new() }))
    }
}

impl LazyPool {
    pub fn new(threads: Option<usize>, affinity: Affinity) -> Self {
        let (process, cpus) = (process_id(), Cpus::of(affinity));
        Self {
            threads: threads.unwrap_or_else(|| usable_cores(&cpus)),
            follows_cores: threads.is_none(),
            affinity,
            cpus,
            process,
            current: ProcessPool::boxed(process).into(),
        }
    }

    /// Counting the caller.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// This process's pool. It shares no lock with a parent, whose `fork` could leave one held for ever.
    pub fn get(&self) -> &ThreadPool {
        let process = process_id();
        loop {
            let current = self.current.load(Acquire);
            // SAFETY: a pool that was published is freed only by `drop`. A parent's is never freed.
            let found = unsafe { &*current };
            if found.process == process {
                return found.pool.get_or_init(|| {
                    let cpus = if process == self.process { self.cpus } else { Cpus::of(self.affinity) };
                    let most = if self.follows_cores { usable_cores(&cpus) } else { usize::MAX };
                    ThreadPool::start(self.threads.min(most) - 1, &cpus)
                });
            }
            let fresh = ProcessPool::boxed(process);
            if self.current.compare_exchange(current, fresh, AcqRel, Acquire).is_err() {
                // SAFETY: another caller won the race, so nobody else has seen this one.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

/// One thread keeps a core's vector units busy. A second would only halve its caches.
fn usable_cores(cpus: &Cpus) -> usize {
    match placement::cores(cpus.places().values()) {
        0 => cpus.count,
        cores => cores.min(cpus.count),
    }
}

impl Drop for LazyPool {
    fn drop(&mut self) {
        let current = *self.current.get_mut();
        // SAFETY: the pointer came from `Box::into_raw`, and no region is running.
        unsafe {
            // A parent's threads cannot be joined. Only the kernel knows of a fork that ran no handlers.
            if (*current).process == std::process::id() {
                drop(Box::from_raw(current));
            }
        }
    }
}
