//! Lines on standard error, in ZenDNN's form.

use std::ffi::c_char;

use zendnnl_settings::log::{self, Level, Module};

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

/// `None` if either number is not one of those above.
fn translate(module: zendnnl_log_module, level: zendnnl_log_level) -> Option<(Module, Level)> {
    Some((*Module::ALL.get(module as usize)?, *Level::ALL.get(level as usize)?))
}

/// Whether the settings let such lines through.
#[unsafe(no_mangle)]
pub extern "C" fn zendnnl_is_logged(module: zendnnl_log_module, level: zendnnl_log_level) -> bool {
    translate(module, level).is_some_and(|(module, level)| log::is_enabled(module, level))
}

/// Writes a line to standard error, if the settings let it through.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_log(
    module: zendnnl_log_module,
    level: zendnnl_log_level,
    line: *const c_char,
) {
    guard(|| {
        if let Some((module, level)) = translate(module, level) {
            log::write(module, level, text(line).unwrap_or_default());
        }
        Ok(())
    });
}
