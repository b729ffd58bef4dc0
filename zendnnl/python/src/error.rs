//! The library's errors, as Python's exceptions.

use std::fmt::Display;

use pyo3::exceptions::{PyMemoryError, PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use zendnnl_base::error;

/// An exception, which `?` also makes from an error of the library.
pub struct Error(PyErr);

pub type Result<T> = std::result::Result<T, Error>;

/// A `ValueError`, worded as the library's are.
#[cold]
pub fn invalid(argument: impl Display, expected: impl Display, found: impl Display) -> Error {
    error::invalid(argument, expected, found).into()
}

/// Likewise, a `TypeError`.
#[cold]
pub fn wrong_type(argument: impl Display, expected: impl Display, found: impl Display) -> Error {
    error::unsupported(format_args!("type of {argument}"), expected, found).into()
}

impl From<zendnnl::Error> for Error {
    #[cold]
    fn from(error: zendnnl::Error) -> Self {
        let message = error.to_string();
        Self(match error {
            zendnnl::Error::OutOfMemory { .. } => PyMemoryError::new_err(message),
            zendnnl::Error::Unsupported { argument, .. } if argument.starts_with("type of ") => {
                PyTypeError::new_err(message)
            }
            _ => PyValueError::new_err(message),
        })
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        error.0
    }
}

/// A size or a count. As a `usize`, a negative one would be an `OverflowError`.
#[derive(Clone, Copy)]
pub struct Count(pub usize);

impl FromPyObject<'_, '_> for Count {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        object.extract().map(Self).map_err(|error| {
            match error.is_instance_of::<PyOverflowError>(object.py()) {
                true => invalid("size or count", "zero or more, within the address space", &*object).into(),
                false => error,
            }
        })
    }
}
