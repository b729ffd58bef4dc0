//! Times and verifies zendnnl's operators, from ZenDNN's benchmark flags and files.
//!
//! The program is what is stable. This library is for it and for its fuzzer.

#![forbid(unsafe_code)]

mod bench;
mod cli;
mod conv;
mod counters;
mod cpu_name;
mod eltwise;
mod embag;
mod factors;
mod fields;
mod group;
mod info;
mod input;
mod kernel_name;
mod matmul;
mod normalization;
mod operand;
mod pool;
mod progress;
mod reorder;
mod report;
mod scaling;
mod sdpa;
mod single;
mod softmax;
mod suite;
mod warning;

use std::ffi::OsString;
use std::process::ExitCode;

use zendnnl::Backend;

use crate::cli::{CacheMode, Cli, Op};
use crate::warning::warn;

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
    if cli.num_weight_buffers.is_some() && cli.cache_mode != CacheMode::Warm {
        warn("--num_weight_buffers has no effect without --cache_mode=warm");
    }
    anyhow::ensure!(
        cli.cache_mode != CacheMode::Warm || matches!(cli.op, Op::Matmul | Op::GrpMatmul | Op::Sdpa),
        "--cache_mode=warm is for matmul, grp_matmul and sdpa; this operator takes hot or cold"
    );
    for name in ["ZENDNNL_MATMUL_ALGO", "ZENDNNL_BMM_ALGO", "ZENDNNL_EMBAG_ALGO", "ZENDNNL_CONFIG_FILE"] {
        if std::env::var_os(name).is_some_and(|value| !value.is_empty()) {
            warn(format_args!("{name} has no effect on benchdnn; --backend chooses the kernels"));
        }
    }
    match cli.op {
        Op::Matmul => suite::run::<matmul::Case>(cli),
        Op::GrpMatmul => suite::run::<group::Case>(cli),
        Op::Reorder if cli.lowoha == Some(false) => {
            let backend = cli.backend.unwrap_or_default();
            anyhow::ensure!(
                matches!(backend, Backend::Native | Backend::Auto),
                "{backend} does not pack weights"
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
