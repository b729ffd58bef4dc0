//! Lines on standard error, in ZenDNN's form.

use std::fmt::Display;
use std::time::Instant;

use zendnnl_runtime::{Lazy, write_to_standard_error};

use crate::SETTINGS;

/// A part of the log, with a level of its own.
#[derive(Clone, Copy, Debug)]
pub enum Module {
    /// Settings.
    Common,
    /// Calls and their errors.
    Api,
    /// For a program's own tests.
    Test,
    /// The time of each call.
    Profile,
    /// For a program's own debugging.
    Debug,
}

/// How much a line matters. As a setting, it is the last kind of line that is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// No line has this level.
    Disabled,
    /// A call failed.
    Error,
    /// Something is not as it was asked for.
    Warning,
    /// A line for each call.
    Info,
    /// All that there is.
    Verbose,
}

impl Module {
    /// By ZenDNN's numbers.
    pub const ALL: [Self; 5] = [Self::Common, Self::Api, Self::Test, Self::Profile, Self::Debug];
    const NAMES: [&str; 5] = ["COMMON", "API", "TEST", "PROF", "DEBUG"];
}

impl Level {
    /// By ZenDNN's numbers.
    pub const ALL: [Self; 5] = [Self::Disabled, Self::Error, Self::Warning, Self::Info, Self::Verbose];
    pub(crate) const NAMES: [&str; 5] = ["disabled", "error", "warning", "info", "verbose"];
}

/// The time from which lines count their seconds.
pub(crate) static START: Lazy<Instant> = Lazy::new(Instant::now);

/// Whether the settings let such lines through.
#[inline]
pub fn is_enabled(module: Module, level: Level) -> bool {
    level != Level::Disabled && level <= SETTINGS.log_levels[module as usize]
}

/// Writes a line, if the settings let it through.
pub fn write(module: Module, level: Level, line: impl Display) {
    if is_enabled(module, level) {
        write_always(module, level, line);
    }
}

/// Control characters are spelled out, so that no text can start a line of its own.
pub(crate) fn write_always(module: Module, level: Level, line: impl Display) {
    let (module, level) = (Module::NAMES[module as usize], Level::NAMES[level as usize]);
    let mut whole = format!("[{module:7}][{level:7}][{:.6}]:", START.elapsed().as_secs_f64());
    for c in line.to_string().chars() {
        if c.is_control() { whole.extend(c.escape_default()) } else { whole.push(c) }
    }
    write_to_standard_error(&(whole + "\n"));
}
