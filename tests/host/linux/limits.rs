use super::{eventually, of_this_thread, of_workers, status_of_child};
use crate::{alone, assert_multiplies, context};

/// Asks for 64 threads under a limit that leaves `spare` bytes, and expects at least `workers` to start.
fn multiply_with(spare: usize, is_data: bool, workers: usize) {
    let (resource, field) = if is_data { (libc::RLIMIT_DATA, "VmData") } else { (libc::RLIMIT_AS, "VmSize") };
    let kib = || of_this_thread(field).trim_end_matches(" kB").parse::<usize>().unwrap();
    let (context, before) = (context(64), kib());
    let bytes = ((before << 10) + spare) as u64;
    // SAFETY: this only reads its argument.
    assert_eq!(unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes }) }, 0);
    assert_multiplies(&context, 1.0);
    eventually("the workers sleep", || {
        let states = of_workers("State");
        states.len() >= workers && states.iter().all(|state| state == "S (sleeping)")
    });
    // The first 4 MiB are for the caller's own operands and scratch memory.
    assert!((kib() - before) << 10 <= (4 << 20) + spare / 2);
}

#[test]
fn under_any_cap_on_memory_a_call_finishes_and_leaves_the_host_half() {
    if std::env::var_os("ASAN_OPTIONS").is_some() {
        return eprintln!("skipped: AddressSanitizer itself cannot run with a limit on the address space");
    }
    alone(&[], || {
        for mib in (5..300).step_by(9) {
            for is_data in [false, true] {
                let status = status_of_child(|| multiply_with(mib << 20, is_data, mib / 32));
                assert_eq!(status, 0, "with {mib} MiB");
            }
        }
    });
}
