//! Detects a `fork` of a multi-threaded process, whose child keeps the state of threads that it does not have.

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

static LOST_THREADS: AtomicBool = AtomicBool::new(false);
static HAD_THREADS_AT_FORK: AtomicBool = AtomicBool::new(false);

/// Starts to keep [`lost_threads_in_fork`] up to date. Of an earlier `fork` it must assume the worst, so the
/// sooner it is called the better. Further calls do nothing.
pub extern "C" fn watch_forks() {
    extern "C" fn before() {
        // The folder has two links, and one more for each thread.
        let is_alone = std::fs::metadata("/proc/self/task").is_ok_and(|tasks| tasks.nlink() == 3);
        HAD_THREADS_AT_FORK.store(!is_alone, Relaxed);
    }
    extern "C" fn in_child() {
        LOST_THREADS.fetch_or(HAD_THREADS_AT_FORK.load(Relaxed), Relaxed);
    }
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.swap(true, Relaxed) {
        // SAFETY: the handlers take no lock and allocate nothing, and glibc forgets them if this code is unloaded.
        unsafe { libc::pthread_atfork(Some(before), None, Some(in_child)) };
        LOST_THREADS.fetch_or(was_forked_without_exec() == Some(true), Relaxed);
    }
}

/// This process's id. Asking the kernel each time would cost as much as handing work to a thread.
#[inline]
pub fn process_id() -> u32 {
    static ID: AtomicU32 = AtomicU32::new(0);
    static IS_FORGOTTEN_IN_CHILD: AtomicBool = AtomicBool::new(false);
    extern "C" fn forget() {
        ID.store(0, Relaxed);
    }
    #[cold]
    fn ask() -> u32 {
        let id = std::process::id();
        // SAFETY: the handler takes no lock and allocates nothing, and threads that race may each add it.
        let add_handler = || unsafe { libc::pthread_atfork(None, None, Some(forget)) } == 0;
        if IS_FORGOTTEN_IN_CHILD.load(Acquire) || add_handler() {
            IS_FORGOTTEN_IN_CHILD.store(true, Release);
            ID.store(id, Relaxed);
        }
        id
    }
    match ID.load(Relaxed) {
        0 => ask(),
        id => id,
    }
}

/// Whether this process may come, with no `exec` since, from the `fork` of one that had several threads.
#[inline]
pub fn lost_threads_in_fork() -> bool {
    LOST_THREADS.load(Relaxed)
}

fn was_forked_without_exec() -> Option<bool> {
    let stat = std::fs::read("/proc/self/stat").ok()?;
    // The flags are the seventh field after the program's name, which may hold anything.
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let flags: u32 = after_name.split_whitespace().nth(6)?.parse().ok()?;
    Some(flags & libc::PF_FORKNOEXEC as u32 != 0)
}
