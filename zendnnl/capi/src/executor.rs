//! Running parallel regions on a host's threads.

use std::cell::Cell;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use zendnnl::ParallelFor;
use zendnnl::internal::MAX_THREADS;

use crate::context::zendnnl_executor;

thread_local! {
    /// The size of the OpenMP team for the call that this thread is in.
    static TEAM: Cell<usize> = const { Cell::new(0) };
}

/// Has this thread's regions on OpenMP ask for that many threads, however few they need. libgomp ends the threads
/// that a smaller team leaves over, and starts new ones for the next large team.
#[inline]
pub(crate) fn set_team(threads: usize) {
    TEAM.set(threads.min(MAX_THREADS));
}

pub(crate) struct Host {
    pub executor: zendnnl_executor,
    pub host: *mut c_void,
    pub is_openmp: bool,
}

// SAFETY: whoever gives an executor to a context promises that any thread may call it, with that pointer.
unsafe impl Send for Host {}
// SAFETY: the same promise covers several threads at once.
unsafe impl Sync for Host {}

impl ParallelFor for Host {
    fn threads(&self) -> usize {
        MAX_THREADS
    }

    fn run(&self, count: usize, work: &(dyn Fn() + Sync)) {
        unsafe extern "C" fn enter(argument: *mut c_void) {
            (*argument.cast::<&dyn Fn()>())();
        }
        let team = if self.is_openmp { TEAM.get().max(count) } else { count };
        let (arrivals, panic) = (AtomicUsize::new(0), Mutex::new(None));
        let contained: &dyn Fn() = &|| {
            if team > count && arrivals.fetch_add(1, Relaxed) >= count {
                return;
            }
            // A panic must not unwind through the host's frames.
            if let Err(cause) = catch_unwind(AssertUnwindSafe(work)) {
                *panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(cause);
            }
        };
        if let Some(executor) = self.executor {
            // SAFETY: the executor returns only when its calls have, so `contained` outlives them.
            unsafe { executor(self.host, team as i32, enter, (&raw const contained).cast_mut().cast()) };
        }
        if let Some(cause) = panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(cause);
        }
    }
}
