//! The command line. Flags keep ZenDNN's spellings.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::anyhow;
use clap::parser::ValueSource;
use clap::{ArgAction, CommandFactory, FromArgMatches, Parser, ValueEnum};
use zendnnl::{Backend, Config};

use crate::fields::{boolean, count, list, positive};
use crate::{counters, matmul, sdpa};

const AFTER_HELP: &str = "\
With no file and no shape, a short list of real models' layers runs.

Examples:
  benchdnn --m=128 --k=768 --n=3072 --bias=true --post_ops=gelu_erf
  benchdnn --op=matmul --input_model_file=layers.txt --m=16 --iters=5
  benchdnn --op=sdpa --bs=1 --num_heads=32 --seq_len=1024 --head_dim=128 --is_causal=true

ZENDNNL_MAX_ISA caps the instruction set, and ZENDNNL_NUM_THREADS or OMP_NUM_THREADS sets the threads.
docs/benchdnn.md describes the files and the columns.";

/// Times zendnnl's operators, checks every result, and compares each time with this machine's limit.
#[derive(Parser, Debug)]
#[command(name = "benchdnn", version, rename_all = "snake_case", after_help = AFTER_HELP, args_override_self = true)]
pub struct Cli {
    /// The operator
    #[arg(long, default_value = "matmul", ignore_case = true)]
    pub op: Op,

    /// A file of complete cases, one to a line
    #[arg(long, value_name = "FILE", conflicts_with = "input_model_file")]
    pub input_file: Option<PathBuf>,

    /// A file of named shapes, one to a line; the flags give the rest
    #[arg(long, value_name = "FILE")]
    pub input_model_file: Option<PathBuf>,

    /// Only these lines of the file, such as 3,10-20
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = line_range)]
    pub lines: Vec<RangeInclusive<usize>>,

    /// Print the cases, and run none
    #[arg(long)]
    pub list: bool,

    /// Print the CPU, caches, instruction set, threads and back ends, for a bug report
    #[arg(long)]
    pub info: bool,

    /// Timed calls for each case, in place of the file's [default: 100]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub iters: Option<usize>,

    /// Untimed calls before those, in place of the file's [default: a fifth of --iters]
    #[arg(long, value_name = "N", value_parser = count)]
    pub warmup_iters: Option<usize>,

    /// The most threads for one call; 0 means the default
    #[arg(long, value_name = "N", default_value = "0", value_parser = count)]
    pub num_threads: usize,

    /// Run each case on 1, 2, 4 and so on up to all of those threads, and show what each number gains
    #[arg(long)]
    pub scaling: bool,

    /// Whose kernels run: native, auto for the fastest, or onednn, amdblis, libxsmm, fbgemm or aocldlp if the build has it
    /// [default: the kernel that a case names, or native]
    #[arg(long, value_name = "NAME")]
    pub backend: Option<Backend>,

    /// What the caches hold when a timed call starts
    #[arg(long, default_value = "hot", ignore_case = true)]
    pub cache_mode: CacheMode,

    /// Copies of the weights for --cache_mode=warm [default: as many as fill 256 MiB]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub num_weight_buffers: Option<usize>,

    /// With false, --op=reorder packs weights. Elsewhere both of ZenDNN's APIs run the same kernels
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, value_parser = boolean)]
    pub lowoha: Option<bool>,

    /// Add columns with the events of a timed call, from Linux's performance counters
    #[arg(
        long = "perf-counters",
        value_name = "SET",
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "cache"
    )]
    pub perf_counters: Option<counters::Set>,

    #[command(flatten, next_help_heading = "Matmul")]
    pub matmul: matmul::Flags,

    #[command(flatten, next_help_heading = "SDPA, which also takes --bs and --sdt")]
    pub sdpa: sdpa::Flags,

    /// The flags that were given and that describe a case, without their dashes.
    #[arg(skip)]
    pub case_flags: Vec<String>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Op {
    Matmul,
    GrpMatmul,
    Reorder,
    Embag,
    Normalization,
    Sdpa,
    Softmax,
    Eltwise,
    Conv,
    Pool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum CacheMode {
    /// Whatever the last call left
    Hot,
    /// Not the weights, keys or values: calls take turns with several copies
    Warm,
    /// Nothing: the caches are flushed before each call
    Cold,
}

/// How often a case runs.
#[derive(Clone, Copy, Debug)]
pub struct Iterations {
    pub timed: usize,
    pub warmup: usize,
}

impl Cli {
    pub fn from_arguments(arguments: impl IntoIterator<Item = OsString>) -> Result<Self, clap::Error> {
        let command = Self::command();
        let matches = command.clone().try_get_matches_from(arguments)?;
        let given = command.get_arguments().filter(|flag| {
            flag.get_help_heading().is_some()
                && matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
        });
        let case_flags = given.filter_map(|flag| flag.get_long().map(String::from)).collect();
        Ok(Self { case_flags, ..Self::from_arg_matches(&matches)? })
    }

    /// The instruction set and the threads. ZenDNN's scripts set `OMP_NUM_THREADS`, so that counts, as it does in C.
    pub fn config(&self) -> anyhow::Result<Config> {
        let config = Config::from_env()?;
        let variable = |name| std::env::var(name).ok().filter(|text| !text.trim().is_empty());
        Ok(match variable("OMP_NUM_THREADS") {
            _ if self.num_threads > 0 => config.threads(self.num_threads),
            Some(levels) if variable("ZENDNNL_NUM_THREADS").is_none() => {
                let outermost = positive(levels.split(',').next().unwrap_or_default().trim());
                config.threads(
                    outermost.map_err(|expected| anyhow!("OMP_NUM_THREADS: {expected}, found {levels:?}"))?,
                )
            }
            _ => config,
        })
    }

    /// The flags win over what a file asks for.
    pub fn iterations(&self, timed: usize, warmup: Option<usize>) -> Iterations {
        let (timed, warmup) = self.iters.map_or((timed, warmup), |timed| (timed, None));
        Iterations { timed, warmup: self.warmup_iters.or(warmup).unwrap_or(timed / 5) }
    }
}

fn line_range(text: &str) -> Result<RangeInclusive<usize>, String> {
    match list(&text.replace('-', ":"), positive).as_deref() {
        Ok(&[line]) => Ok(line..=line),
        Ok(&[first, last]) if first <= last => Ok(first..=last),
        _ => Err("expected a line number, or a range such as 10-20".into()),
    }
}
