//! Parallel regions on the threads of a host that is written in C, such as OpenMP's.

use std::cell::Cell;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use crate::{MAX_THREADS, ParallelFor};

thread_local! {
    /// The size of the OpenMP team for the call that this thread is in.
    static TEAM: Cell<usize> = const { Cell::new(0) };
}

/// Has this thread's regions on OpenMP ask for that many threads, however few they need. libgomp ends the threads
/// that a smaller team leaves over, and starts new ones for the next large team.
#[inline]
pub fn set_openmp_team(threads: usize) {
    TEAM.set(threads.min(MAX_THREADS));
}

/// Calls `work(argument)` up to `count` times, and returns when those calls have.
type Region = unsafe extern "C" fn(
    host: *mut c_void,
    count: i32,
    work: unsafe extern "C" fn(argument: *mut c_void),
    argument: *mut c_void,
);

/// A C function that opens a parallel region.
pub struct ForeignThreads {
    region: Region,
    host: *mut c_void,
    is_openmp: bool,
}

// SAFETY: any thread may call the function, with that pointer.
unsafe impl Send for ForeignThreads {}
// SAFETY: several may at once.
unsafe impl Sync for ForeignThreads {}

impl ForeignThreads {
    /// On OpenMP, each region has the [whole team](set_openmp_team).
    ///
    /// # Safety
    /// Any number of threads may call `region` with `host`, for as long as the result lives.
    pub unsafe fn new(region: Region, host: *mut c_void, is_openmp: bool) -> Self {
        Self { region, host, is_openmp }
    }
}

impl ParallelFor for ForeignThreads {
    fn threads(&self) -> usize {
        MAX_THREADS
    }

    fn run(&self, count: usize, work: &(dyn Fn() + Sync)) {
        unsafe extern "C" fn enter(argument: *mut c_void) {
            // SAFETY: it is the address of `contained`.
            unsafe { (*argument.cast::<&dyn Fn()>())() };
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
        // SAFETY: the region returns only when its calls have, so `contained` outlives them.
        unsafe { (self.region)(self.host, team as i32, enter, (&raw const contained).cast_mut().cast()) };
        if let Some(cause) = panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(cause);
        }
    }
}
