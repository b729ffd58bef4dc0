use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, thread};

use zendnnl::{Config, Context, ParallelFor};

use super::{eventually, of_workers, status_of_child};
use crate::{alone, assert_multiplies, context};

fn thread_count() -> usize {
    fs::read_dir("/proc/self/task").unwrap().count()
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
fn workers_sleep_when_idle_and_end_with_their_context() {
    alone(&[], || {
        let context = context(2);
        assert_eq!(assert_multiplies(&context, 1.0).threads(), 2);
        eventually("the worker sleeps", || of_workers("State") == ["S (sleeping)"]);
        assert_multiplies(&context, 2.0);
        drop(context);
        eventually("the worker has ended", || of_workers("Name").is_empty());
    });
}

/// A host pool that makes only `calls` of the requested calls, each on a thread of its own.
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
fn a_host_executor_replaces_the_workers_even_if_it_shirks() {
    alone(&[], || {
        for calls in [3, 1, 0] {
            let host = Arc::new(Host { calls, regions: AtomicUsize::new(0) });
            let context = Context::with_config(Config::default().executor(host.clone())).unwrap();
            assert_eq!(assert_multiplies(&context, 1.0).threads(), 3);
            assert_eq!((host.regions.load(Ordering::Relaxed), of_workers("Name")), (1, vec![]));
        }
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
        let in_child = || {
            assert_multiplies(&context, 2.0);
            eventually("the child has a worker of its own", || of_workers("Name").len() == 1);
        };
        assert_eq!(status_of_child(in_child), 0);
        assert_multiplies(&context, 3.0);
        // The child must not wait for its parent's workers to end.
        assert_eq!(status_of_child(|| drop(context)), 0);
    });
}
