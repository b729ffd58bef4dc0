//! What every operator does around its work: reading structs, choosing a context, and logging.

use std::ffi::c_void;
use std::fmt::{Display, Write};
use std::time::Instant;

use zendnnl::{Backend, Context, Execution, Result};
use zendnnl_base::error::{invalid, out_of_memory, unsupported};

use crate::backend;
use crate::context::{zendnnl_call, zendnnl_context};
use crate::log::{self, ZENDNNL_LOG_API, ZENDNNL_LOG_INFO, ZENDNNL_LOG_PROFILE, zendnnl_is_logged};
use crate::status::{guard, text, zendnnl_status};

/// No struct will ever be larger, so a larger size is one that was never set.
const MAX_STRUCT_BYTES: usize = 1 << 16;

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
        let (mut threads, mut named) = (0, None);
        if !call.is_null() {
            let call = sized("call", call)?;
            (context, label, threads) = (call.context, call.label, size("threads", call.threads.into())?);
            named = backend::of(call.backend)?.map(|backend| (backend, call.backend_is_hint));
        }
        let mut context = &zendnnl_context::or_shared(context).inner;
        if (1..context.threads()).contains(&threads) {
            context = limited.insert(context.limited_to(threads));
        }
        if let Some((backend, is_hint)) =
            named.or_else(|| Some((hint()?, true))).filter(|choice| choice.0 != Backend::Native)
        {
            context = chosen.insert(backend::choose(context, backend, is_hint)?);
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

/// A struct that starts with its size. One from a later release is accepted if it uses nothing that is new.
/// A new field must start where the struct ended before: older callers leave anything in its padding.
#[inline]
pub unsafe fn sized<'a, T>(name: &str, start: *const T) -> Result<&'a T> {
    let size = *required(name, start.cast::<usize>())?;
    if !(size_of::<T>()..MAX_STRUCT_BYTES).contains(&size) {
        return Err(invalid(
            format_args!("{name}'s size"),
            format_args!("that of the struct, {}", size_of::<T>()),
            size,
        ));
    }
    if std::slice::from_raw_parts(start.add(1).cast::<u8>(), size - size_of::<T>())
        .iter()
        .any(|&byte| byte != 0)
    {
        return Err(unsupported(name, "only the fields of this release", "a later one that is set"));
    }
    Ok(&*start)
}

#[inline]
pub unsafe fn desc<'a, T>(start: *const T) -> Result<&'a T> {
    sized("desc", start)
}

/// An array of such structs.
pub unsafe fn descs<'a, T>(name: &str, start: *const T, count: i64) -> Result<Vec<&'a T>> {
    let mut next = start;
    let one = |_| {
        let desc = sized(name, next)?;
        next = next.byte_add(next.cast::<usize>().read());
        Ok(desc)
    };
    (0..size(format_args!("count of {name}"), count)?).map(one).collect()
}

#[inline]
pub unsafe fn required<'a, T>(name: &str, start: *const T) -> Result<&'a T> {
    Ok(&slice(name, start, 1)?[0])
}

#[inline]
pub unsafe fn slice<'a, T>(name: &str, start: *const T, count: i64) -> Result<&'a [T]> {
    match size(format_args!("count of {name}"), count)? {
        0 => Ok(&[]),
        _ if start.is_null() || !start.is_aligned() => {
            Err(invalid(name, "an aligned pointer that is not NULL", format_args!("{start:?}")))
        }
        count if count > isize::MAX as usize / size_of::<T>() => {
            Err(invalid(name, "a count that fits the address space", count))
        }
        count => Ok(std::slice::from_raw_parts(start, count)),
    }
}

#[inline]
pub fn size(name: impl Display, value: i64) -> Result<usize> {
    usize::try_from(value).map_err(|_| invalid(name, "zero or more", value))
}

/// The member of an enum whose values count from zero.
#[inline]
pub fn choice<T: Copy>(name: &str, value: i32, members: &[T]) -> Result<T> {
    members
        .get(value as usize)
        .copied()
        .ok_or_else(|| invalid(name, format_args!("0 to {}", members.len() - 1), value))
}

/// Stores a result where the caller wants it.
pub unsafe fn give<T>(place: *mut T, make: impl FnOnce() -> Result<T>) -> Result<()> {
    required("the place for the result", place.cast::<std::mem::MaybeUninit<T>>())?;
    make().map(|value| place.write(value))
}

pub unsafe fn create<T>(handle: *mut *mut T, make: impl FnOnce() -> Result<T>) -> Result<()> {
    give(handle, || make().map(|value| Box::into_raw(Box::new(value))))
}

pub unsafe fn destroy<T>(handle: *mut T) {
    guard(|| {
        drop((!handle.is_null()).then(|| Box::from_raw(handle)));
        Ok(())
    });
}

/// Memory whose size the caller's shapes set, so that there may not be enough.
pub fn filled<T: Clone>(value: T, count: usize, purpose: &'static str) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values
        .try_reserve_exact(count)
        .map_err(|_| out_of_memory(purpose, count.saturating_mul(size_of::<T>())))?;
    values.resize(count, value);
    Ok(values)
}
