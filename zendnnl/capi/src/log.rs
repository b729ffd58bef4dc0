//! Lines on standard error, in ZenDNN's form.

use std::ffi::c_char;
use std::fmt::Display;
use std::time::Instant;

use zendnnl_runtime::{Lazy, write_to_standard_error};

use crate::settings::SETTINGS;
use crate::status::{guard, text};

/// A part of the log, with a level of its own.
pub type zendnnl_log_module = i32;
/// Settings.
pub const ZENDNNL_LOG_COMMON: zendnnl_log_module = 0;
/// Calls and their errors.
pub const ZENDNNL_LOG_API: zendnnl_log_module = 1;
/// For a program's own tests.
pub const ZENDNNL_LOG_TEST: zendnnl_log_module = 2;
/// The time of each call, if the profiler is on.
pub const ZENDNNL_LOG_PROFILE: zendnnl_log_module = 3;
/// For a program's own debugging.
pub const ZENDNNL_LOG_DEBUG: zendnnl_log_module = 4;

/// How much a line matters.
pub type zendnnl_log_level = i32;
/// A call failed.
pub const ZENDNNL_LOG_ERROR: zendnnl_log_level = 1;
/// Something is not as it was asked for. This is the default level.
pub const ZENDNNL_LOG_WARNING: zendnnl_log_level = 2;
/// A line for each call.
pub const ZENDNNL_LOG_INFO: zendnnl_log_level = 3;
/// All that there is.
pub const ZENDNNL_LOG_VERBOSE: zendnnl_log_level = 4;

const MODULES: [&str; 5] = ["COMMON", "API", "TEST", "PROF", "DEBUG"];
pub(crate) const LEVELS: [&str; 5] = ["disabled", "error", "warning", "info", "verbose"];

pub(crate) static START: Lazy<Instant> = Lazy::new(Instant::now);

/// Whether the settings let such lines through.
#[unsafe(no_mangle)]
pub extern "C" fn zendnnl_is_logged(module: zendnnl_log_module, level: zendnnl_log_level) -> bool {
    SETTINGS.log_levels.get(module as usize).is_some_and(|&most| (1..=most).contains(&level))
}

/// Writes a line to standard error, if the settings let it through.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_log(
    module: zendnnl_log_module,
    level: zendnnl_log_level,
    line: *const c_char,
) {
    guard(|| {
        write(module, level, text(line).unwrap_or_default());
        Ok(())
    });
}

pub(crate) fn write(module: zendnnl_log_module, level: zendnnl_log_level, line: impl Display) {
    if zendnnl_is_logged(module, level) {
        write_always(module, level, line);
    }
}

/// Control characters are spelled out, so that no text can start a line of its own.
pub(crate) fn write_always(module: zendnnl_log_module, level: zendnnl_log_level, line: impl Display) {
    let (module, level, seconds) =
        (MODULES[module as usize], LEVELS[level as usize], START.elapsed().as_secs_f64());
    let mut whole = format!("[{module:7}][{level:7}][{seconds:.6}]:");
    for c in line.to_string().chars() {
        if c.is_control() { whole.extend(c.escape_default()) } else { whole.push(c) }
    }
    write_to_standard_error(&(whole + "\n"));
}
