//! How the library behaves as a guest in a process: memory, threads, signals, `fork` and the environment.

mod affinity;
mod environment;
mod float_mode;
mod limits;
mod memory;
mod signals;
mod stack;
mod threads;

use std::process::Command;

use zendnnl::{Config, Context, Execution, Matmul, Matrix, MatrixMut};

const ALONE: &str = "ZENDNNL_TEST_ALONE";

/// Runs `body` in a process where this is the only test, with these variables set.
fn alone(variables: &[(&str, &str)], body: impl FnOnce()) {
    if std::env::var_os(ALONE).is_some() {
        return body();
    }
    let thread = std::thread::current();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", thread.name().unwrap()]).env(ALONE, "1");
    for name in ["ZENDNNL_NUM_THREADS", "ZENDNNL_MAX_ISA", "ZENDNNL_MICROARCH"] {
        command.env_remove(name);
    }
    command.envs(variables.iter().copied());
    let output = command.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{}: {report}", output.status);
}

/// Runs `body` in the child of a `fork`, where no other thread exists, and gives the status of `waitpid`.
/// Call it only when [`alone`], as another test might hold a lock.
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

fn context(threads: usize) -> Context {
    Context::with_config(Config::default().threads(threads)).unwrap()
}

/// Multiplies matrices that hold one value each, large enough for several threads.
fn multiply_uniform(context: &Context, a: f32, b: f32) -> (Vec<f32>, Execution) {
    const SIZE: usize = 256;
    let (a, b, mut c) = (vec![a; SIZE * SIZE], vec![b; SIZE * SIZE], vec![f32::NAN; SIZE * SIZE]);
    let matmul = Matmul::new(Matrix::new(&a, SIZE, SIZE).unwrap(), Matrix::new(&b, SIZE, SIZE).unwrap());
    let execution = matmul.run(context, MatrixMut::new(&mut c, SIZE, SIZE).unwrap()).unwrap();
    (c, execution)
}

fn assert_multiplies(context: &Context, value: f32) -> Execution {
    let (output, execution) = multiply_uniform(context, value, 0.5);
    assert!(output.iter().all(|&sum| sum == 128.0 * value));
    execution
}
