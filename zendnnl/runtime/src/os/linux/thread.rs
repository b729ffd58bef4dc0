//! Threads that neither allocate nor take the host's signals.
//!
//! A thread of `std::thread` allocates as it starts, and ends the process if that fails. Its first `malloc` or `free`
//! also makes glibc reserve an arena, which is 64 MiB of address space.

use std::ffi::{CString, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Arc;

use super::Cpus;

/// The signals that belong to the thread that causes them: faults, which the host's crash handler should see, and
/// the ticks of a profiler.
const UNBLOCKED: [i32; 7] =
    [libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSEGV, libc::SIGSYS, libc::SIGTRAP, libc::SIGPROF];

/// Dropping it waits for its body to return.
pub struct Thread {
    id: libc::pthread_t,
    /// The thread only borrows this, so that it has nothing to free.
    _start: Arc<Start>,
}

struct Start {
    name: CString,
    body: Box<dyn Fn() + Send + Sync>,
}

// SAFETY: any thread may join another. With musl the id is a pointer, which is never read here.
unsafe impl Send for Thread {}
// SAFETY: nothing can be done with a shared reference.
unsafe impl Sync for Thread {}

impl Thread {
    /// Runs `body` on `cpus`, with `stack` bytes of stack, unless the system refuses another thread.
    pub fn start(
        name: &str,
        stack: usize,
        cpus: &Cpus,
        body: impl Fn() + Send + Sync + 'static,
    ) -> Option<Self> {
        let start = Arc::new(Start { name: CString::new(name).ok()?, body: Box::new(body) });
        let (mut id, mut attributes) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        let (attributes, mut own_mask) = (attributes.as_mut_ptr(), all_signals_but(&[]));
        // SAFETY: the attributes and the id are read only after they were written. `start` outlives the thread,
        // as `drop` joins it first.
        let id = unsafe {
            libc::pthread_attr_init(attributes);
            libc::pthread_attr_setstacksize(attributes, stack + reserved_stack(attributes));
            // A thread inherits its mask, so there is no moment at which it could take a signal.
            libc::pthread_sigmask(libc::SIG_SETMASK, &all_signals_but(&[]), &mut own_mask);
            let error = libc::pthread_create(
                id.as_mut_ptr(),
                attributes,
                enter,
                Arc::as_ptr(&start).cast_mut().cast(),
            );
            libc::pthread_sigmask(libc::SIG_SETMASK, &own_mask, null_mut());
            libc::pthread_attr_destroy(attributes);
            (error == 0).then(|| id.assume_init())?
        };
        let thread = Self { id, _start: start };
        if let Some(mask) = &cpus.mask {
            // SAFETY: the thread has not been joined, and the size is that of the set.
            unsafe { libc::pthread_setaffinity_np(id, size_of_val(&mask.0), &mask.0) };
        }
        Some(thread)
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // SAFETY: this is the only join of a thread that was not detached.
        unsafe { libc::pthread_join(self.id, null_mut()) };
    }
}

extern "C" fn enter(start: *mut c_void) -> *mut c_void {
    // SAFETY: the `Thread` keeps its `Start` until this has returned.
    let start = unsafe { &*start.cast::<Start>() };
    // SAFETY: the name ends with a zero, and the set is initialised.
    unsafe {
        libc::prctl(libc::PR_SET_NAME, start.name.as_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, &all_signals_but(&UNBLOCKED), null_mut());
    }
    (start.body)();
    null_mut()
}

fn all_signals_but(exceptions: &[i32]) -> libc::sigset_t {
    // SAFETY: zeros are a valid set, which these calls only edit.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigfillset(&mut set);
        for &signal in exceptions {
            libc::sigdelset(&mut set, signal);
        }
        set
    }
}

/// The stack that glibc reserves in each thread, mostly for the host's thread-locals. Other C libraries add it on top.
///
/// # Safety
/// The attributes are initialised.
unsafe fn reserved_stack(attributes: *const libc::pthread_attr_t) -> usize {
    type MinStack = unsafe extern "C" fn(*const libc::pthread_attr_t) -> usize;
    // SAFETY: that is the function's type in glibc, and null is `None`.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"__pthread_get_minstack".as_ptr());
        std::mem::transmute::<*mut libc::c_void, Option<MinStack>>(symbol)
            .map_or(0, |function| function(attributes))
    }
}
