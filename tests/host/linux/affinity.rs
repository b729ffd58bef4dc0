use zendnnl::{Config, Context};

use super::{eventually, of_this_thread, of_workers};
use crate::{alone, assert_multiplies, context};

fn pin_this_thread() {
    // SAFETY: the set is initialised, and has the size that is given.
    unsafe {
        let mut one_cpu: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut one_cpu);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&one_cpu), &one_cpu), 0);
    }
}

/// With `OMP_PROC_BIND`, this binds the thread to one CPU.
fn load_libgomp() -> bool {
    // SAFETY: the name ends with a zero, and the library's constructor touches nothing of Rust's.
    let is_loaded = !unsafe { libc::dlopen(c"libgomp.so.1".as_ptr(), libc::RTLD_NOW) }.is_null();
    if !is_loaded {
        eprintln!("skipped: this system has no libgomp");
    }
    is_loaded
}

const BINDING: [(&str, &str); 2] = [("OMP_PROC_BIND", "true"), ("OMP_PLACES", "threads")];

#[test]
fn the_default_thread_count_follows_the_affinity_mask() {
    alone(&[], || {
        pin_this_thread();
        assert_eq!(Context::new().unwrap().threads(), 1);
    });
}

#[test]
fn workers_do_not_inherit_the_pinning_of_the_caller_that_starts_them() {
    alone(&[], || {
        let (context, everywhere) = (context(2), of_this_thread("Cpus_allowed"));
        pin_this_thread();
        assert_multiplies(&context, 1.0);
        eventually("the worker may run anywhere", || of_workers("Cpus_allowed") == [everywhere.as_str()]);
    });
}

#[test]
fn openmp_binds_its_own_threads_and_not_ours() {
    alone(&BINDING, || {
        let default_threads = || Context::with_config(Config::default()).unwrap().threads();
        let (threads, everywhere) = (default_threads(), of_this_thread("Cpus_allowed"));
        if !load_libgomp() {
            return;
        }
        let place = of_this_thread("Cpus_allowed");
        assert!(threads == 1 || place != everywhere);
        let context = context(2);
        assert_multiplies(&context, 1.0);
        eventually("the worker may run anywhere", || of_workers("Cpus_allowed") == [everywhere.as_str()]);
        assert_eq!((default_threads(), of_this_thread("Cpus_allowed")), (threads, place));
    });
}

#[test]
fn the_mask_from_before_openmp_still_binds() {
    alone(&BINDING, || {
        pin_this_thread();
        load_libgomp();
        assert_eq!(Context::new().unwrap().threads(), 1);
    });
}
