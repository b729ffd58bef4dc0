//! The one way in which kernels use threads.

use std::fmt;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Arc, OnceLock};

use zendnnl_base::Result;

use crate::crew::Crew;
use crate::float_mode::FloatMode;
use crate::os::Cpus;
use crate::scratch::Scratch;

/// A host program's own threads, for zendnnl to use in place of starting any.
pub trait ParallelFor: Send + Sync {
    /// How many threads can work at once, counting the one that calls [`ParallelFor::run`].
    fn threads(&self) -> usize;

    /// Calls `work` up to `count` times, on different threads where it can, and returns when those
    /// calls have. They share one queue and never wait for each other, so fewer calls are only slower.
    fn run(&self, count: usize, work: &(dyn Fn() + Sync));
}

/// The tasks of one parallel region. Each index is handed out once, to whichever thread asks first.
pub struct Tasks<'a> {
    /// The queue that threads share; `None` where a single thread counts for itself.
    shared: Option<&'a AtomicUsize>,
    next: usize,
    count: usize,
}

impl Iterator for Tasks<'_> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let task = self.shared.map_or(self.next, |queue| queue.fetch_add(1, Relaxed));
        self.next += 1;
        (task < self.count).then_some(task)
    }
}

/// Runs parallel regions, on threads of its own or of the host. Clones share those.
#[derive(Clone)]
pub struct Executor {
    threads: usize,
    pool: Arc<Pool>,
}

struct Pool {
    /// Counting the caller. `None` is one for each CPU.
    threads: Option<usize>,
    host: Option<Arc<dyn ParallelFor>>,
    /// Started by the first region that wants help.
    crew: AtomicPtr<ProcessCrew>,
    /// Those of the thread that made this. The one that starts the crew may be pinned to fewer.
    cpus: Cpus,
    /// The process that those CPUs are for. A child may have been moved to others.
    process: u32,
}

/// A crew, and the process in which its threads exist: they do not follow a `fork`.
struct ProcessCrew {
    process: u32,
    crew: OnceLock<Crew>,
}

impl Executor {
    /// An executor of `threads` threads, counting the caller; by default, one for each usable CPU.
    pub fn new(threads: Option<usize>) -> Self {
        Self::of(threads, None)
    }

    /// An executor that starts no thread, and uses at most `threads` of the host's.
    pub fn hosted(host: Arc<dyn ParallelFor>, threads: Option<usize>) -> Self {
        Self::of(Some(host.threads().min(threads.unwrap_or(usize::MAX))), Some(host))
    }

    fn of(threads: Option<usize>, host: Option<Arc<dyn ParallelFor>>) -> Self {
        let (threads, cpus) = (threads.map(|threads| threads.max(1)), Cpus::current());
        let pool = Pool { threads, host, crew: AtomicPtr::default(), cpus, process: std::process::id() };
        Self { threads: threads.unwrap_or(cpus.count), pool: Arc::new(pool) }
    }

    /// One that uses no more than `threads` of the same threads.
    #[inline]
    pub fn limited(&self, threads: usize) -> Self {
        Self { threads: threads.clamp(1, self.threads), pool: Arc::clone(&self.pool) }
    }

    /// Takes scratch memory for this thread now, so that regions that need no more cannot fail.
    pub fn reserve(&self, scratch_bytes: usize) -> Result<()> {
        Scratch::borrow(scratch_bytes).map(drop)
    }

    /// The most threads that a region can have.
    #[inline]
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Has up to `threads` threads call `work`, which must drain the tasks that it is given. Each gets
    /// `scratch_bytes` of its own, aligned to 64 and uninitialised. An error means that nothing ran.
    #[inline]
    pub fn run(
        &self,
        threads: usize,
        tasks: usize,
        scratch_bytes: usize,
        work: &(dyn Fn(Tasks<'_>, *mut u8) + Sync),
    ) -> Result<()> {
        let scratch = Scratch::borrow(scratch_bytes)?;
        match threads.min(self.threads).min(tasks) {
            0 | 1 => work(Tasks { shared: None, next: 0, count: tasks }, scratch.start()),
            threads => self.run_shared(threads, tasks, scratch_bytes, scratch, work)?,
        }
        Ok(())
    }

    fn run_shared(
        &self,
        threads: usize,
        count: usize,
        scratch_bytes: usize,
        scratch: Scratch,
        work: &(dyn Fn(Tasks<'_>, *mut u8) + Sync),
    ) -> Result<()> {
        let (queue, mode) = (AtomicUsize::new(0), FloatMode::current());
        let drain = |scratch: &Scratch| work(Tasks { shared: Some(&queue), next: 0, count }, scratch.start());
        let help = || {
            // A helper that gets no memory leaves its share to the others.
            if let Ok(scratch) = Scratch::borrow(scratch_bytes) {
                let _own_mode = mode.adopt();
                drain(&scratch);
            }
        };
        match &self.pool.host {
            Some(host) => {
                // The host may call `help` on this thread too, which must then find its memory.
                drop(scratch);
                host.run(threads, &help);
                if queue.load(Relaxed) < count {
                    drain(&Scratch::borrow(scratch_bytes)?);
                }
            }
            None => self.pool.crew().share(threads - 1, &help, || drain(&scratch)),
        }
        Ok(())
    }
}

impl Pool {
    /// This process's crew. It shares no lock with a parent, whose `fork` could leave one held for ever.
    fn crew(&self) -> &Crew {
        let process = std::process::id();
        loop {
            let current = self.crew.load(Acquire);
            // SAFETY: a crew that was published is freed only by `drop`. A parent's is never freed.
            if let Some(found) = unsafe { current.as_ref() }.filter(|found| found.process == process) {
                return found.crew.get_or_init(|| {
                    let cpus = if process == self.process { self.cpus } else { Cpus::current() };
                    Crew::start(self.threads.unwrap_or(cpus.count.min(self.cpus.count)) - 1, cpus)
                });
            }
            let fresh = Box::into_raw(Box::new(ProcessCrew { process, crew: OnceLock::new() }));
            if self.crew.compare_exchange(current, fresh, AcqRel, Acquire).is_err() {
                // SAFETY: another caller won the race, so nobody else has seen this one.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let crew = *self.crew.get_mut();
        // SAFETY: the pointer is null or came from `Box::into_raw`, and no region is running.
        unsafe {
            if crew.as_ref().is_some_and(|found| found.process == std::process::id()) {
                drop(Box::from_raw(crew));
            }
        }
    }
}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executor")
            .field("threads", &self.threads)
            .field("hosted", &self.pool.host.is_some())
            .finish()
    }
}
