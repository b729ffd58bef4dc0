//! Statuses, the last error, and the one wrapper that every export goes through.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use zendnnl::{Error, Result};
use zendnnl_settings::log::{self, Level, Module};

/// The outcome of a call. Unless it is ZENDNNL_OK, the outputs are untouched.
pub type zendnnl_status = i32;
/// The call did what was asked.
pub const ZENDNNL_OK: zendnnl_status = 0;
/// An argument is wrong in itself, or does not fit another.
pub const ZENDNNL_INVALID: zendnnl_status = 1;
/// The request makes sense, but nothing here can run it.
pub const ZENDNNL_UNSUPPORTED: zendnnl_status = 2;
/// An allocation failed.
pub const ZENDNNL_OUT_OF_MEMORY: zendnnl_status = 3;
/// A fault in the library or in a back end, after which the outputs may hold anything.
pub const ZENDNNL_INTERNAL: zendnnl_status = 4;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Why this thread's last failed call failed, or "". The text stays until another of its calls fails.
#[unsafe(no_mangle)]
pub extern "C" fn zendnnl_last_error() -> *const c_char {
    LAST_ERROR.try_with(|text| text.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Logs a message and makes it this thread's last error, for a layer above this API that refuses a call itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_set_last_error(message: *const c_char) {
    guard(|| {
        record(&text(message).unwrap_or_default());
        Ok(())
    });
}

/// The version of the library, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn zendnnl_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Turns an error or a panic into a status and a message.
#[inline]
pub(crate) fn guard(body: impl FnOnce() -> Result<()>) -> zendnnl_status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => ZENDNNL_OK,
        Ok(Err(error)) => {
            record(&error.to_string());
            match error {
                Error::Unsupported { .. } | Error::Unimplemented { .. } => ZENDNNL_UNSUPPORTED,
                Error::OutOfMemory { .. } => ZENDNNL_OUT_OF_MEMORY,
                Error::Backend { .. } => ZENDNNL_INTERNAL,
                _ => ZENDNNL_INVALID,
            }
        }
        Err(panic) => {
            let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            record(&format!("internal error: {}", cause.unwrap_or("a panic")));
            ZENDNNL_INTERNAL
        }
    }
}

pub(crate) unsafe fn text<'a>(start: *const c_char) -> Option<std::borrow::Cow<'a, str>> {
    (!start.is_null()).then(|| CStr::from_ptr(start).to_string_lossy())
}

#[cold]
fn record(message: &str) {
    log::write(Module::Api, Level::Error, message);
    let _ = LAST_ERROR.try_with(|text| text.replace(CString::new(message).unwrap_or_default()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        assert_eq!(guard(|| panic!("at {}", 7 * std::hint::black_box(6))), ZENDNNL_INTERNAL);
        // SAFETY: the text stays until the next failure.
        assert_eq!(unsafe { text(zendnnl_last_error()) }.unwrap(), "internal error: at 42");
    }
}
