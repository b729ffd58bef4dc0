//! Which back end gets a call, and what happens if it declines.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Instant;

use zendnnl_base::Backend::{self, *};
use zendnnl_base::Isa;
use zendnnl_base::error::unsupported;
use zendnnl_base::{Error, Result};
use zendnnl_runtime::CpuId;
use zendnnl_simd::CpuIsa;
use zendnnl_util::{KernelInfo, Machine};

use crate::tuner::{Key, Tuner, Turn};

/// Whether this build has it.
pub fn is_built(backend: Backend) -> bool {
    const OPTIONAL: [(Backend, bool); 5] = [
        (OneDnn, cfg!(feature = "onednn")),
        (AmdBlis, cfg!(feature = "amdblis")),
        (Libxsmm, cfg!(feature = "libxsmm")),
        (Fbgemm, cfg!(feature = "fbgemm")),
        (AoclDlp, cfg!(feature = "aocldlp")),
    ];
    !OPTIONAL.contains(&(backend, false))
}

/// The error of a back end that declines a call. It says what the back end would accept.
#[cold]
pub(crate) fn decline(backend: Backend, expected: impl Display, found: impl Display) -> Error {
    unsupported(format_args!("call for {backend}"), expected, found)
}

/// How a context chooses its kernels.
#[derive(Clone, Debug, Default)]
pub enum Choice {
    /// Always our own.
    #[default]
    Own,
    /// This back end's, or the call fails.
    Named(Backend),
    /// This back end's where it takes the call, and otherwise our own.
    Hinted(Backend),
    /// The fastest, as measured by the auto-tuner.
    Tuned(Arc<Tuner>),
}

/// An operator, and the back ends that implement it.
pub(crate) struct Operator {
    pub name: &'static str,
    pub backends: &'static [Backend],
}

impl Choice {
    /// A choice by name, which this build must have. `tuner` is called for [`Backend::Auto`].
    pub fn named(backend: Backend, tuner: impl FnOnce() -> Arc<Tuner>) -> Result<Self> {
        match backend {
            Native => Ok(Self::Own),
            Auto => Ok(Self::Tuned(tuner())),
            _ if is_built(backend) => Ok(Self::Named(backend)),
            _ => {
                let built: Vec<_> =
                    Backend::ALL.iter().filter(|&&one| is_built(one)).map(Backend::to_string).collect();
                Err(unsupported(
                    "back end",
                    format_args!("one that this build has: {}", built.join(", ")),
                    backend,
                ))
            }
        }
    }

    /// Prefers a back end, and falls back to our own kernels.
    pub fn hinted(backend: Backend, tuner: impl FnOnce() -> Arc<Tuner>) -> Self {
        match backend {
            Auto => Self::Tuned(tuner()),
            _ if backend != Native && is_built(backend) => Self::Hinted(backend),
            _ => Self::Own,
        }
    }

    /// Its name.
    pub fn backend(&self) -> Backend {
        match self {
            Self::Own => Native,
            Self::Named(backend) | Self::Hinted(backend) => *backend,
            Self::Tuned(_) => Auto,
        }
    }

    /// Refuses an operator that no back end has, if one was named.
    #[inline]
    pub fn allow_own(&self, operator: &str) -> Result<()> {
        match self {
            Self::Named(backend) => Err(lacks(*backend, operator)),
            _ => Ok(()),
        }
    }

    /// Has `run` compute a checked call that is not empty, with the chosen back end. `key` tells shapes apart.
    pub(crate) fn route(
        &self,
        machine: &Machine,
        operator: &Operator,
        key: impl FnOnce() -> Key,
        mut run: impl FnMut(Backend) -> Result<KernelInfo>,
    ) -> Result<KernelInfo> {
        let mut attempt = |backend| {
            let uncapped = CpuIsa::best(None);
            let best =
                if uncapped.may_add_amx() && CpuId::detect().has_amx { Isa::Amx } else { uncapped.name() };
            match backend {
                Native => run(Native),
                _ if !operator.backends.contains(&backend) => Err(lacks(backend, operator.name)),
                // A back end's ISA cap is process-wide, so it cannot follow a context's cap.
                _ if !machine.isa.allows(best) => {
                    Err(decline(backend, format_args!("no cap below this CPU's {best}"), machine.isa.name()))
                }
                _ => run(backend),
            }
        };
        let rivals = || operator.backends.iter().copied().filter(|&one| is_built(one));
        let outcome = match self {
            Self::Own => return attempt(Native),
            Self::Named(backend) => return attempt(*backend),
            Self::Hinted(backend) => attempt(*backend),
            // With no other candidate, the tuner's lock is never taken, so a `fork` cannot leave it held.
            Self::Tuned(_) if rivals().next().is_none() => return attempt(Native),
            Self::Tuned(tuner) => {
                let key = key().on(machine, operator.name);
                match tuner.turn(&key, rivals()) {
                    Turn::Settled(backend) => attempt(backend),
                    Turn::Trial(backend) => {
                        let (start, outcome) = (Instant::now(), attempt(backend));
                        tuner.record(&key, backend, outcome.is_ok().then(|| start.elapsed()));
                        outcome
                    }
                }
            }
        };
        match outcome {
            Err(Error::Unsupported { .. }) => attempt(Native),
            outcome => outcome,
        }
    }
}

fn lacks(backend: Backend, operator: &str) -> Error {
    decline(backend, "an operator that it has", operator)
}
