//! Settings, from code and from the environment.

use std::fmt;
use std::sync::Arc;

use zendnnl_base::error::invalid;
use zendnnl_runtime::{Affinity, MAX_THREADS};
use zendnnl_util::tuning::Tuning;

use crate::{Error, Isa, ParallelFor, Result};

const THREADS_VARIABLE: &str = "ZENDNNL_NUM_THREADS";
const MAX_ISA_VARIABLE: &str = "ZENDNNL_MAX_ISA";
const MICROARCH_VARIABLE: &str = "ZENDNNL_MICROARCH";

/// The settings of a [`Context`](crate::Context). The default ignores the environment.
///
/// ```
/// use zendnnl::{Config, Context, Isa};
///
/// let context = Context::with_config(Config::default().threads(1).max_isa(Isa::Portable))?;
/// assert_eq!((context.threads(), context.isa()), (1, Isa::Portable));
/// # Ok::<(), zendnnl::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Config {
    pub(crate) threads: Option<usize>,
    pub(crate) max_isa: Option<Isa>,
    pub(crate) microarch: Option<&'static str>,
    pub(crate) host: Option<Arc<dyn ParallelFor>>,
    pub(crate) affinity: Affinity,
}

impl Config {
    /// The default, changed by `ZENDNNL_NUM_THREADS`, `ZENDNNL_MAX_ISA` and `ZENDNNL_MICROARCH`.
    /// An empty variable counts as unset, and any other value that is not understood is an error.
    pub fn from_env() -> Result<Self> {
        let threads = variable(THREADS_VARIABLE).map(|text| match text.parse() {
            Ok(threads) => check_threads(THREADS_VARIABLE, threads),
            Err(_) => Err(bad_thread_count(THREADS_VARIABLE, format_args!("{text:?}"))),
        });
        Ok(Self {
            threads: threads.transpose()?,
            max_isa: named_variable(MAX_ISA_VARIABLE, str::parse)?,
            microarch: named_variable(MICROARCH_VARIABLE, parse_microarch)?,
            ..Self::default()
        })
    }

    /// The most threads that one call uses, counting the caller: from 1 to 4096. The default is the
    /// number of physical cores that the affinity mask and the cgroup's quota allow. With 1, no thread is started.
    ///
    /// The mask is that of the thread that makes the context. If OpenMP has bound that thread to one of its
    /// places, as with `OMP_PROC_BIND`, all the places count.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Caps the instruction set of every operator, packing included: none after this one in [`Isa::ALL`] is used.
    pub fn max_isa(self, isa: Isa) -> Self {
        Self { max_isa: Some(isa), ..self }
    }

    /// Runs parallel work on the host program's threads, so that none is started.
    pub fn executor(self, host: Arc<dyn ParallelFor>) -> Self {
        Self { host: Some(host), ..self }
    }

    /// For the C API, whose shared context is made by whichever thread calls first. It is not stable.
    #[doc(hidden)]
    pub fn affinity(self, affinity: Affinity) -> Self {
        Self { affinity, ..self }
    }

    /// For front ends, which read `ZENDNNL_MICROARCH` themselves. It is not stable.
    #[doc(hidden)]
    pub fn microarch(self, name: &'static str) -> Self {
        Self { microarch: Some(name), ..self }
    }
}

/// The name of a row of tuning data, given in any letter case.
pub fn parse_microarch(text: &str) -> Result<&'static str> {
    Tuning::parse_name(text)
}

/// A variable that holds one of some names. An error names the variable.
fn named_variable<T>(name: &str, parse: fn(&str) -> Result<T>) -> Result<Option<T>> {
    variable(name).map(|text| parse(&text)).transpose().map_err(|error| match error {
        Error::Invalid { expected, found, .. } => invalid(name, expected, found),
        other => other,
    })
}

fn variable(name: &str) -> Option<String> {
    let text = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!text.is_empty()).then_some(text)
}

pub(crate) fn check_threads(argument: &str, threads: usize) -> Result<usize> {
    if (1..=MAX_THREADS).contains(&threads) { Ok(threads) } else { Err(bad_thread_count(argument, threads)) }
}

fn bad_thread_count(argument: &str, found: impl fmt::Display) -> Error {
    invalid(argument, format_args!("a whole number from 1 to {MAX_THREADS}"), found)
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("threads", &self.threads)
            .field("max_isa", &self.max_isa)
            .field("microarch", &self.microarch)
            .field("has_executor", &self.host.is_some())
            .finish()
    }
}
