use std::ptr::null_mut;

use super::{eventually, of_this_thread, of_workers, status_of_child};
use crate::{alone, assert_multiplies, context};

#[test]
fn a_host_can_wait_for_a_signal_that_it_blocks_after_the_workers_started() {
    let wait_for = |signal| {
        let (context, own_mask) = (context(3), of_this_thread("SigBlk"));
        assert_multiplies(&context, 1.0);
        eventually("the workers sleep", || of_workers("State") == ["S (sleeping)"; 2]);
        assert_eq!(of_this_thread("SigBlk"), own_mask);
        // SAFETY: zeros are an empty set, and `taken` is writable.
        unsafe {
            let (mut set, mut taken) = (std::mem::zeroed(), 0);
            libc::sigaddset(&mut set, signal);
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, null_mut());
            libc::kill(libc::getpid(), signal);
            assert_eq!((libc::sigwait(&set, &mut taken), taken), (0, signal));
        }
    };
    alone(&[], || {
        for signal in [libc::SIGTERM, libc::SIGHUP, libc::SIGUSR1, libc::SIGALRM, libc::SIGRTMIN()] {
            assert_eq!(status_of_child(|| wait_for(signal)), 0, "signal {signal}");
        }
    });
}

#[test]
fn a_crash_handler_and_a_profiler_reach_the_workers() {
    alone(&[], || {
        let context = context(2);
        assert_multiplies(&context, 1.0);
        eventually("the worker sleeps", || of_workers("State") == ["S (sleeping)"]);
        let mask = u64::from_str_radix(&of_workers("SigBlk")[0], 16).unwrap();
        let blocked =
            [libc::SIGINT, libc::SIGSEGV, libc::SIGBUS, libc::SIGPROF].map(|signal| mask >> (signal - 1) & 1);
        assert_eq!(blocked, [1, 0, 0, 0]);
    });
}
