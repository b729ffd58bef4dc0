//! Times and verifies zendnnl's operators, from ZenDNN's benchmark flags and files.
//!
//! The program is what is stable. This library is for it and for its fuzzer.

#![forbid(unsafe_code)]

mod bench;
mod cli;
mod conv;
mod eltwise;
mod embag;
mod factors;
mod fields;
mod group;
mod info;
mod input;
mod matmul;
mod normalization;
mod operand;
mod pool;
mod progress;
mod reorder;
mod report;
mod sdpa;
mod single;
mod softmax;
mod suite;

use std::ffi::OsString;
use std::process::ExitCode;

use zendnnl::Backend;

use crate::cli::{CacheMode, Cli, Op};

/// Does what a command line asks. The first argument is the program's name.
#[doc(hidden)]
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let cli = match Cli::from_arguments(arguments) {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(u8::from(error.use_stderr()));
        }
    };
    match run(&cli) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("benchdnn: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(cli: &Cli) -> anyhow::Result<()> {
    if cli.info {
        return info::print(cli);
    }
    // `bazel run` starts programs in a folder of its own, but paths are meant from where the user stands.
    if let Some(folder) = std::env::var_os("BUILD_WORKING_DIRECTORY") {
        std::env::set_current_dir(folder)?;
    }
    if cli.perf_counters.is_some() {
        eprintln!("benchdnn: warning: --perf-counters has no effect; run this command under `perf stat`");
    }
    if cli.num_weight_buffers.is_some() && cli.cache_mode != CacheMode::Warm {
        eprintln!("benchdnn: warning: --num_weight_buffers has no effect without --cache_mode=warm");
    }
    match cli.op {
        Op::Matmul => suite::run::<matmul::Case>(cli),
        Op::GrpMatmul => suite::run::<group::Case>(cli),
        Op::Reorder if cli.lowoha == Some(false) => {
            anyhow::ensure!(
                matches!(cli.backend, Backend::Native | Backend::Auto),
                "{} does not pack weights",
                cli.backend
            );
            suite::run::<reorder::Packing>(cli)
        }
        Op::Reorder => suite::run::<reorder::Case>(cli),
        Op::Embag => suite::run::<embag::Case>(cli),
        Op::Normalization => suite::run::<normalization::Case>(cli),
        Op::Sdpa => suite::run::<sdpa::Case>(cli),
        Op::Softmax => suite::run::<softmax::Case>(cli),
        Op::Eltwise => suite::run::<eltwise::Case>(cli),
        Op::Conv => suite::run::<conv::Case>(cli),
        Op::Pool => suite::run::<pool::Case>(cli),
    }
}
