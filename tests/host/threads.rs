use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fs, thread};

use zendnnl::{Config, Context, ParallelFor};

use crate::{alone, assert_multiplies, context};

/// The scheduler's state for each thread of the library.
fn helper_states() -> Vec<char> {
    let tasks = fs::read_dir("/proc/self/task").unwrap();
    let stats = tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("stat")).ok());
    stats
        .filter(|stat| stat.contains("(zendnnl-"))
        .filter_map(|stat| stat.rsplit(") ").next()?.chars().next())
        .collect()
}

fn thread_count() -> usize {
    fs::read_dir("/proc/self/task").unwrap().count()
}

fn eventually(what: &str, condition: impl Fn() -> bool) {
    for _ in 0..3000 {
        if condition() {
            return;
        }
        thread::sleep(Duration::from_millis(10));
    }
    panic!("it never came true that {what}");
}

#[test]
fn one_thread_starts_no_other() {
    alone(&[], || {
        let (before, context) = (thread_count(), context(1));
        assert_multiplies(&context, 1.0);
        assert_eq!(thread_count(), before);
    });
}

#[test]
fn helpers_sleep_when_idle_and_end_with_their_context() {
    alone(&[], || {
        let context = context(2);
        assert_eq!(assert_multiplies(&context, 1.0).threads(), 2);
        eventually("the helper sleeps", || helper_states() == ['S']);
        assert_multiplies(&context, 2.0);
        drop(context);
        eventually("the helper has ended", || helper_states().is_empty());
    });
}

#[test]
fn helpers_do_not_inherit_the_pinning_of_the_caller_that_starts_them() {
    alone(&[], || {
        let allowed =
            |status: String| status.lines().find(|line| line.starts_with("Cpus_allowed:")).map(String::from);
        let (context, everywhere) =
            (context(2), allowed(fs::read_to_string("/proc/thread-self/status").unwrap()));
        crate::pin_this_thread();
        assert_multiplies(&context, 1.0);
        eventually("the helper may run anywhere", || {
            let tasks = fs::read_dir("/proc/self/task").unwrap();
            let statuses = tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok());
            statuses
                .filter(|status| status.starts_with("Name:\tzendnnl-"))
                .map(allowed)
                .eq([everywhere.clone()])
        });
    });
}

/// A host that makes `calls` of the calls that it is asked for, each on a thread of its own.
struct Host {
    calls: usize,
    regions: AtomicUsize,
}

impl ParallelFor for Host {
    fn threads(&self) -> usize {
        3
    }

    fn run(&self, count: usize, work: &(dyn Fn() + Sync)) {
        self.regions.fetch_add(1, Ordering::Relaxed);
        thread::scope(|scope| (0..count.min(self.calls)).for_each(|_| drop(scope.spawn(work))));
    }
}

#[test]
fn a_host_executor_replaces_the_helpers_even_if_it_shirks() {
    alone(&[], || {
        for calls in [3, 1, 0] {
            let host = Arc::new(Host { calls, regions: AtomicUsize::new(0) });
            let context = Context::with_config(Config::default().executor(host.clone())).unwrap();
            assert_eq!(assert_multiplies(&context, 1.0).threads(), 3);
            assert_eq!((host.regions.load(Ordering::Relaxed), helper_states()), (1, vec![]));
        }
    });
}

#[test]
fn a_call_finishes_when_no_thread_can_be_started() {
    if std::env::var_os("ASAN_OPTIONS").is_some() {
        return eprintln!("skipped: AddressSanitizer itself cannot run with a limit on the address space");
    }
    alone(&[], || {
        let context = context(64);
        let pages: u64 =
            fs::read_to_string("/proc/self/statm").unwrap().split(' ').next().unwrap().parse().unwrap();
        // Room for the operands, but not for 63 stacks.
        // SAFETY: these calls only read their arguments.
        unsafe {
            let bytes = pages * libc::sysconf(libc::_SC_PAGESIZE) as u64 + (16 << 20);
            assert_eq!(
                libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes }),
                0
            );
        }
        assert!(assert_multiplies(&context, 1.0).threads() > 1);
    });
}

#[test]
fn many_callers_on_small_stacks_share_a_context() {
    let context = &context(3);
    thread::scope(|scope| {
        for caller in 1..=6 {
            let calls =
                move || (0..20).for_each(|call| _ = assert_multiplies(context, (caller * 100 + call) as f32));
            thread::Builder::new().stack_size(128 << 10).spawn_scoped(scope, calls).unwrap();
        }
    });
}

#[test]
fn both_sides_of_a_fork_keep_working() {
    alone(&[], || {
        let context = context(2);
        assert_multiplies(&context, 1.0);
        // SAFETY: the child uses only the library and the allocator, and leaves without unwinding.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let checks = std::panic::AssertUnwindSafe(|| {
                assert_multiplies(&context, 2.0);
                eventually("the child has a helper of its own", || helper_states().len() == 1);
            });
            // SAFETY: as above.
            unsafe { libc::_exit(std::panic::catch_unwind(checks).is_err().into()) };
        }
        assert_multiplies(&context, 3.0);
        let mut status = -1;
        // SAFETY: `status` is writable.
        assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
    });
}
