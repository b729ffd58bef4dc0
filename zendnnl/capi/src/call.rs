//! What every operator does around its work: choosing a context, and logging.

use std::ffi::c_void;
use std::fmt::Write;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use zendnnl::{Backend, Context, Execution, Result};
use zendnnl_backends::is_built;

use crate::args::{size, sized};
use crate::backend;
use crate::context::{zendnnl_call, zendnnl_context};
use crate::log::{
    self, ZENDNNL_LOG_API, ZENDNNL_LOG_COMMON, ZENDNNL_LOG_INFO, ZENDNNL_LOG_PROFILE, ZENDNNL_LOG_WARNING,
    zendnnl_is_logged,
};
use crate::status::{guard, text, zendnnl_status};

/// What the log says of a call that has run.
#[derive(Default)]
pub struct Report {
    pub execution: Option<Execution>,
    pub weights: Option<*const c_void>,
}

impl From<Execution> for Report {
    fn from(execution: Execution) -> Self {
        Self { execution: Some(execution), weights: None }
    }
}

/// Runs an operator as `call` asks.
#[inline]
pub unsafe fn run<R: Into<Report>>(
    name: &str,
    call: *const zendnnl_call,
    body: impl FnOnce(&Context) -> Result<R>,
) -> zendnnl_status {
    run_with_hint(name, call, || None, body)
}

/// The same for an operator for which the settings may hint at a back end.
#[inline]
pub unsafe fn run_with_hint<R: Into<Report>>(
    name: &str,
    call: *const zendnnl_call,
    hint: impl FnOnce() -> Option<Backend>,
    body: impl FnOnce(&Context) -> Result<R>,
) -> zendnnl_status {
    guard(|| {
        let (mut context, mut label, limited, chosen) =
            (std::ptr::null(), std::ptr::null(), &mut None, &mut None);
        let (mut threads, mut named, mut is_hint) = (0, None, true);
        if !call.is_null() {
            let call = &*sized("call", call)?;
            (context, label, threads) = (call.context, call.label, size("threads", call.threads.into())?);
            named = backend::of(call.backend)?;
            is_hint = named.is_none() || call.backend_is_hint;
        }
        let (mut context, threads) = zendnnl_context::or_shared(context).for_call(threads);
        if (1..context.threads()).contains(&threads) {
            context = limited.insert(context.limited_to(threads));
        }
        if let Some(backend) = named.or_else(hint).filter(|&backend| backend != Backend::Native) {
            context = chosen.insert(backend::choose(context, backend, is_hint)?);
            if !is_built(backend) {
                warn_of_missing(backend);
            }
        }
        let is_logged = [ZENDNNL_LOG_API, ZENDNNL_LOG_PROFILE]
            .iter()
            .any(|&module| zendnnl_is_logged(module, ZENDNNL_LOG_INFO));
        let (start, report) = (is_logged.then(Instant::now), body(context)?);
        if let Some(start) = start {
            describe(&text(label).unwrap_or(name.into()), &report.into(), start);
        }
        Ok(())
    })
}

/// Once for each back end, as a hint comes with every call.
#[cold]
fn warn_of_missing(backend: Backend) {
    static WARNED: AtomicU32 = AtomicU32::new(0);
    let bit = 1 << backend as u32;
    if WARNED.load(Relaxed) & bit == 0 && WARNED.fetch_or(bit, Relaxed) & bit == 0 {
        let line = format_args!("ignoring the hint at {backend} in a call: this build lacks that back end");
        log::write(ZENDNNL_LOG_COMMON, ZENDNNL_LOG_WARNING, line);
    }
}

#[cold]
fn describe(label: &str, report: &Report, start: Instant) {
    let (milliseconds, mut line) = (start.elapsed().as_secs_f64() * 1e3, label.to_owned());
    if let Some(execution) = report.execution {
        let _ = write!(line, ", kernel={}", execution.kernel());
    }
    if let Some(address) = report.weights {
        let _ = write!(line, ", weight_address={address:?}");
    }
    log::write(ZENDNNL_LOG_API, ZENDNNL_LOG_INFO, &line);
    log::write(ZENDNNL_LOG_PROFILE, ZENDNNL_LOG_INFO, format_args!("{line}, time={milliseconds:.6}ms"));
}
