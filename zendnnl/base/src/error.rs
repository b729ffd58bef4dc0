//! The one error type, and its constructors.

use std::fmt::Display;

use crate::Backend;

/// Why a call was refused. Its output is untouched, unless a [back end failed](Error::Backend).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument or setting is wrong in itself, or does not fit another.
    #[error("invalid {argument}: expected {expected}, found {found}")]
    #[non_exhaustive]
    Invalid {
        /// The argument or setting at fault.
        argument: String,
        /// What would be accepted.
        expected: String,
        /// What was given.
        found: String,
    },
    /// The request makes sense, but nothing here can run it.
    #[error("unsupported {argument}: expected {expected}, found {found}")]
    #[non_exhaustive]
    Unsupported {
        /// The argument or setting at fault.
        argument: String,
        /// What would be accepted.
        expected: String,
        /// What was given.
        found: String,
    },
    /// The library was built without this operator.
    #[error("unimplemented: this build leaves out {operator}; add it to --ops")]
    #[non_exhaustive]
    Unimplemented {
        /// Its name among the build's flags.
        operator: &'static str,
    },
    /// An allocation failed.
    #[error("out of memory: cannot allocate {bytes} bytes for {purpose}")]
    #[non_exhaustive]
    OutOfMemory {
        /// What the memory was for.
        purpose: &'static str,
        /// How much was asked for.
        bytes: usize,
    },
    /// A back end took a call and then failed, so the output may hold anything.
    #[error("{backend} failed: {reason}")]
    #[non_exhaustive]
    Backend {
        /// Which.
        backend: Backend,
        /// What it reported.
        reason: String,
    },
}

/// The result of a call that can be refused.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Makes an [`Error::Invalid`].
#[cold]
pub fn invalid(argument: impl Display, expected: impl Display, found: impl Display) -> Error {
    Error::Invalid {
        argument: argument.to_string(),
        expected: expected.to_string(),
        found: found.to_string(),
    }
}

/// Makes an [`Error::Unsupported`].
#[cold]
pub fn unsupported(argument: impl Display, expected: impl Display, found: impl Display) -> Error {
    Error::Unsupported {
        argument: argument.to_string(),
        expected: expected.to_string(),
        found: found.to_string(),
    }
}

/// Makes an [`Error::Unimplemented`].
#[cold]
pub fn unimplemented(operator: &'static str) -> Error {
    Error::Unimplemented { operator }
}

/// Makes an [`Error::OutOfMemory`].
#[cold]
pub fn out_of_memory(purpose: &'static str, bytes: usize) -> Error {
    Error::OutOfMemory { purpose, bytes }
}

/// Makes an [`Error::Backend`].
#[cold]
pub fn backend_failure(backend: Backend, reason: impl Display) -> Error {
    Error::Backend { backend, reason: reason.to_string() }
}

/// The choice that displays as `text`, in any letter case, or an error that lists them all.
pub fn parse_name<T: Copy + Display>(argument: &str, choices: &[T], text: &str) -> Result<T> {
    let names: Vec<_> = choices.iter().map(T::to_string).collect();
    match names.iter().position(|name| name.eq_ignore_ascii_case(text.trim())) {
        Some(index) => Ok(choices[index]),
        None => Err(invalid(argument, format_args!("one of {}", names.join(", ")), format_args!("{text:?}"))),
    }
}

/// Says which part of a larger call an error is about.
#[cold]
pub fn within(part: impl Display, mut error: Error) -> Error {
    if let Error::Invalid { argument, .. } | Error::Unsupported { argument, .. } = &mut error {
        *argument = format!("{argument} of {part}");
    }
    error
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
