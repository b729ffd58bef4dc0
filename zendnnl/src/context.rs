//! What operators run on.

use zendnnl_backends::Choice;
use zendnnl_base::error::unsupported;
use zendnnl_plan::Tape;
use zendnnl_runtime::Executor;
use zendnnl_simd::CpuIsa;
use zendnnl_util::tuning::Cpu;
use zendnnl_util::{KernelInfo, Machine};

use crate::config::check_threads;
use crate::ops::Op;
use crate::plan::SharedTape;
use crate::{Backend, Config, Execution, Isa, Result};

/// An instruction set and a group of threads. Make one and keep it: any number of threads may
/// use it at once, and its clones share its threads.
///
/// Threads start with the first call that is large enough to need them, sleep while there is no
/// work, and end when the last clone is dropped. They take none of the signals that are sent to the process.
#[derive(Clone, Debug)]
pub struct Context {
    pub(crate) machine: Machine,
    pub(crate) choice: Choice,
    /// Only the context of a [`Recorder`](crate::Recorder) has one.
    pub(crate) tape: Option<SharedTape>,
}

impl Context {
    /// A context with the settings of [`Config::from_env`].
    pub fn new() -> Result<Self> {
        Self::with_config(Config::from_env()?)
    }

    /// A context with exactly these settings.
    pub fn with_config(config: Config) -> Result<Self> {
        let threads = config.threads.map(|threads| check_threads("threads", threads)).transpose()?;
        let executor = match config.host {
            Some(host) => Executor::hosted(host, threads),
            None => Executor::with_affinity(threads, config.affinity),
        };
        let isa = if Op::any_uses_gemm() {
            zendnnl_gemm::best_isa(config.max_isa)
        } else {
            CpuIsa::best(config.max_isa)
        };
        let machine = Machine::new(isa, Cpu::detect(isa, config.microarch), executor);
        Ok(Self { machine, choice: Choice::Own, tape: None })
    }

    /// A context that shares this one's threads, but uses no more than `threads` in a call. It is cheap to make.
    #[inline]
    #[must_use]
    pub fn limited_to(&self, threads: usize) -> Self {
        Self {
            machine: self.machine.limited_to(threads),
            choice: self.choice.clone(),
            tape: self.tape.clone(),
        }
    }

    /// A context that shares this one's threads and packed weights, but computes with another back end.
    ///
    /// With a named one, every operator runs on it or fails with [`Error::Unsupported`](crate::Error). With
    /// [`Backend::Auto`], the first calls of each shape take turns on all that can run it, and later ones get the
    /// fastest. The new context and its clones remember that, so keep it.
    ///
    /// ```
    /// use zendnnl::{Backend, Context};
    ///
    /// let context = Context::new()?;
    /// let tuned = context.with_backend(Backend::Auto)?;
    /// assert_eq!((context.backend(), tuned.backend()), (Backend::Native, Backend::Auto));
    /// # Ok::<(), zendnnl::Error>(())
    /// ```
    ///
    /// # Errors
    /// If this build lacks the back end. Each is a Cargo feature, and a flag in Bazel.
    pub fn with_backend(&self, backend: Backend) -> Result<Self> {
        Ok(Self { choice: Choice::named(backend, Default::default)?, ..self.clone() })
    }

    /// The back end that was chosen.
    pub fn backend(&self) -> Backend {
        self.choice.backend()
    }

    /// The machine for an operator that no back end implements.
    #[inline]
    pub(crate) fn own(&self, operator: &str) -> Result<&Machine> {
        self.choice.allow_own(operator).map(|()| &self.machine)
    }

    /// The same, for one that no plan can hold either.
    #[inline]
    pub(crate) fn unrecorded(&self, operator: &str) -> Result<&Machine> {
        self.refuse_to_record(operator).and(self.own(operator))
    }

    #[inline]
    pub(crate) fn refuse_to_record(&self, operator: &str) -> Result<()> {
        match self.tape {
            Some(_) => Err(unsupported("step of a plan", "an operator that can be recorded", operator)),
            None => Ok(()),
        }
    }

    /// The report of a call that has been computed, once any recorder has its step.
    #[inline]
    pub(crate) fn recorded(&self, info: KernelInfo, record: impl FnOnce(&mut Tape)) -> Execution {
        if let Some(tape) = &self.tape {
            tape.with(record);
        }
        Execution(info)
    }

    /// The best instruction set that the CPU, the operating system and the settings all allow.
    pub fn isa(&self) -> Isa {
        self.machine.isa.name()
    }

    /// The most threads that one call uses, counting the caller.
    pub fn threads(&self) -> usize {
        self.machine.executor.threads()
    }
}
