//! What a front end does around each call: choosing its back end, and logging it.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use zendnnl::{Backend, Context, Execution, Result, internal};
use zendnnl_backends::{Choice, Tuner, is_built};
use zendnnl_runtime::Lazy;

use crate::SETTINGS;
use crate::log::{self, Level, Module};

/// A context like this one, on a back end. With `is_hint`, calls that it cannot run go to our own kernels. The auto-tuner
/// is one for the whole process.
pub fn with_backend(context: &Context, backend: Backend, is_hint: bool) -> Result<Context> {
    static TUNER: Lazy<Arc<Tuner>> = Lazy::new(|| Arc::new(Tuner::new(SETTINGS.tuning.clone())));
    let tuner = || Arc::clone(&TUNER);
    let choice = if is_hint { Choice::hinted(backend, tuner) } else { Choice::named(backend, tuner)? };
    if !is_built(backend) {
        warn_of_missing(backend);
    }
    Ok(internal::choosing(context, choice))
}

/// Warns only once for each back end, as a hint comes with every call.
#[cold]
fn warn_of_missing(backend: Backend) {
    static WARNED: AtomicU32 = AtomicU32::new(0);
    let bit = 1 << backend as u32;
    if WARNED.load(Relaxed) & bit == 0 && WARNED.fetch_or(bit, Relaxed) & bit == 0 {
        let line = format_args!("ignoring the hint at {backend} in a call: this build lacks that back end");
        log::write(Module::Common, Level::Warning, line);
    }
}

/// What the log says of a call that has run.
#[derive(Default)]
pub struct Report {
    /// Its kernel.
    pub execution: Option<Execution>,
    /// Where its weights are, which tells the layers of a model apart.
    pub weight_address: Option<usize>,
}

impl From<Execution> for Report {
    fn from(execution: Execution) -> Self {
        Self { execution: Some(execution), weight_address: None }
    }
}

/// The start of a call that is being logged.
pub struct CallLog(Instant);

impl CallLog {
    /// `None` unless the settings ask for a line for each call.
    #[inline]
    pub fn start() -> Option<Self> {
        (log::is_enabled(Module::Api, Level::Info) || log::is_enabled(Module::Profile, Level::Info))
            .then(|| Self(Instant::now()))
    }

    /// Writes the call's lines.
    #[cold]
    pub fn finish(self, label: &str, report: &Report) {
        let (milliseconds, mut line) = (self.0.elapsed().as_secs_f64() * 1e3, label.to_owned());
        if let Some(execution) = report.execution {
            let _ = write!(line, ", kernel={}", execution.kernel());
        }
        if let Some(address) = report.weight_address {
            let _ = write!(line, ", weight_address={address:#x}");
        }
        log::write(Module::Api, Level::Info, &line);
        log::write(Module::Profile, Level::Info, format_args!("{line}, time={milliseconds:.6}ms"));
    }
}
