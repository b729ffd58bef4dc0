//! The benchmark program.

fn main() -> std::process::ExitCode {
    benchdnn::main(std::env::args_os())
}
