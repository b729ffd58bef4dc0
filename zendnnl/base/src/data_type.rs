//! Number formats.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, parse_name};

/// How the elements of a matrix are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DataType {
    /// IEEE 754 binary32.
    F32,
}

impl DataType {
    const ALL: [Self; 1] = [Self::F32];

    /// The width of one element.
    pub const fn bits(self) -> usize {
        match self {
            Self::F32 => 32,
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "f32",
        })
    }
}

impl FromStr for DataType {
    type Err = Error;

    /// Takes the names that `Display` gives, in any letter case.
    fn from_str(text: &str) -> Result<Self, Error> {
        parse_name("data type", &Self::ALL, text)
    }
}

/// A Rust type that a matrix can hold. It cannot be implemented outside this library.
pub trait Element: Copy + Send + Sync + sealed::Sealed + 'static {
    /// The format of this type.
    const DATA_TYPE: DataType;
}

mod sealed {
    pub trait Sealed {}
}

impl sealed::Sealed for f32 {}

impl Element for f32 {
    const DATA_TYPE: DataType = DataType::F32;
}
