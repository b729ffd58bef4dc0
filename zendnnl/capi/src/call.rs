//! What every operator does around its work: choosing a context, and logging.

use zendnnl::{Backend, Context, Result};
pub use zendnnl_settings::call::Report;
use zendnnl_settings::call::{CallLog, with_backend};

use crate::args::{size, sized};
use crate::backend;
use crate::context::{zendnnl_call, zendnnl_context};
use crate::status::{guard, text, zendnnl_status};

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
            context = chosen.insert(with_backend(context, backend, is_hint)?);
        }
        let (log, report) = (CallLog::start(), body(context)?);
        if let Some(log) = log {
            log.finish(&text(label).unwrap_or(name.into()), &report.into());
        }
        Ok(())
    })
}
