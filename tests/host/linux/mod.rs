//! What only Linux has, or only Linux can show.

mod affinity;
#[cfg(target_arch = "x86_64")]
mod amx;
mod limits;
mod memory;
mod signals;
mod threads;

/// Runs `body` in the child of a `fork`, where no other thread exists, and gives the status of `waitpid`.
/// Call it only when [`alone`](crate::alone), as another test might hold a lock.
fn status_of_child(body: impl FnOnce()) -> i32 {
    // SAFETY: no other thread of this process is at work, and the child leaves without returning.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            libc::_exit(std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).is_err().into());
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        status
    }
}

/// A field of the `status` file of each of the library's threads.
fn of_workers(field: &str) -> Vec<String> {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap();
    let statuses = tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("status")).ok());
    statuses
        .filter(|status| status.starts_with("Name:\tzendnnl-"))
        .map(|status| field_of(&status, field))
        .collect()
}

fn of_this_thread(field: &str) -> String {
    field_of(&std::fs::read_to_string("/proc/thread-self/status").unwrap(), field)
}

fn field_of(status: &str, field: &str) -> String {
    status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap().trim().into()
}

fn eventually(what: &str, condition: impl Fn() -> bool) {
    for _ in 0..3000 {
        if condition() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    panic!("it never came true that {what}");
}
