//! The one way in which kernels use threads.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use zendnnl_base::Result;

use crate::float_mode::FloatMode;
use crate::lazy_pool::LazyPool;
use crate::os::Affinity;
use crate::scratch::Scratch;

/// More threads than any machine has cores; a larger count is taken for a mistake.
pub const MAX_THREADS: usize = 4096;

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
    source: Arc<Source>,
}

/// Where the threads come from.
enum Source {
    Own(Box<LazyPool>),
    Host(Arc<dyn ParallelFor>),
}

impl Executor {
    /// An executor of `threads` threads, counting the caller; by default, one for each usable CPU.
    pub fn new(threads: Option<usize>) -> Self {
        Self::with_affinity(threads, Affinity::Thread)
    }

    /// An executor of `threads` threads on the CPUs that `affinity` names.
    pub fn with_affinity(threads: Option<usize>, affinity: Affinity) -> Self {
        let pool = LazyPool::new(threads.map(|threads| threads.max(1)), affinity);
        Self { threads: pool.threads(), source: Arc::new(Source::Own(Box::new(pool))) }
    }

    /// An executor that starts no thread, and uses at most `threads` of the host's.
    pub fn hosted(host: Arc<dyn ParallelFor>, threads: Option<usize>) -> Self {
        let threads = host.threads().min(threads.unwrap_or(usize::MAX)).max(1);
        Self { threads, source: Arc::new(Source::Host(host)) }
    }

    /// One that uses no more than `threads` of the same threads.
    #[inline]
    pub fn limited(&self, threads: usize) -> Self {
        Self { threads: threads.clamp(1, self.threads), source: Arc::clone(&self.source) }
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
        let drain = |scratch| work(Tasks { shared: Some(&queue), next: 0, count }, scratch);
        // A worker that cannot get scratch memory leaves its tasks to the others.
        let help = |scratch: Option<*mut u8>| {
            if let Some(scratch) = scratch {
                let _own_mode = mode.adopt();
                drain(scratch);
            }
        };
        match &*self.source {
            Source::Host(host) => {
                // The host may call `help` on this thread too, so this thread's scratch must be available to it.
                drop(scratch);
                host.run(threads, &|| {
                    help(Scratch::borrow_in_team(scratch_bytes, threads).as_ref().map(Scratch::start))
                });
                if queue.load(Relaxed) < count {
                    drain(Scratch::borrow(scratch_bytes)?.start());
                }
            }
            Source::Own(pool) => {
                pool.get().share(threads - 1, &|own| help(own.get(scratch_bytes)), || drain(scratch.start()));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executor")
            .field("threads", &self.threads)
            .field("hosted", &matches!(*self.source, Source::Host(_)))
            .finish()
    }
}
