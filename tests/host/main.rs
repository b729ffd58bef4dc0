//! How the library behaves as a guest in a process: memory, threads, signals, `fork` and the environment.

mod environment;
mod float_mode;
#[cfg(target_os = "linux")]
mod linux;
mod stack;
#[cfg(windows)]
mod windows;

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
