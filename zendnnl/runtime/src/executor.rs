//! The one way in which kernels use threads.

use std::fmt;
use std::mem::MaybeUninit;
use std::sync::Arc;

use zendnnl_base::Result;

use crate::float_mode::FloatMode;
use crate::lazy_pool::LazyPool;
use crate::local::LOCAL;
use crate::os::Affinity;
use crate::queue::{Queue, Tasks};
use crate::scratch::Scratch;
use crate::thread_pool::Worker;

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
    /// An executor of `threads` threads, counting the caller; by default, one for each usable core.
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
    ///
    /// Task i goes to thread i modulo their number, unless that one falls behind.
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
            0 | 1 => work(Tasks::all(tasks), scratch.start()),
            threads => self.run_shared(threads, tasks, scratch_bytes, scratch, work)?,
        }
        Ok(())
    }

    // The queue would otherwise be in the stack frame of every call.
    #[inline(never)]
    fn run_shared(
        &self,
        threads: usize,
        count: usize,
        scratch_bytes: usize,
        scratch: Scratch,
        work: &(dyn Fn(Tasks<'_>, *mut u8) + Sync),
    ) -> Result<()> {
        let mut shares = [const { MaybeUninit::uninit() }; _];
        let (queue, mode) = (Queue::new(&mut shares, threads, count), FloatMode::current());
        // A thread that cannot get scratch memory leaves its tasks to the others.
        match &*self.source {
            Source::Host(host) => {
                // The host may call the work on this thread too, so this thread's scratch must be available to it.
                drop(scratch);
                host.run(threads, &|| {
                    let Some(scratch) = Scratch::borrow_in_team(scratch_bytes, threads) else { return };
                    let (share, tasks) = queue.join(LOCAL.with(|local| local.share.get()).unwrap_or(0));
                    LOCAL.with(|local| local.share.set(share));
                    let _own_mode = mode.adopt();
                    work(tasks, scratch.start());
                });
                if !queue.is_empty() {
                    work(queue.drain(), Scratch::borrow(scratch_bytes)?.start());
                }
            }
            Source::Own(pool) => {
                let pool = pool.get();
                let help = |worker: &mut Worker| {
                    let Some(scratch) = worker.scratch.get(scratch_bytes) else { return };
                    let _own_mode = mode.adopt();
                    work(queue.join(pool.placement.rank(worker.thread, threads)).1, scratch);
                };
                pool.share(threads - 1, &help, || work(queue.drain(), scratch.start()));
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
