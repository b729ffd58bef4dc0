//! Number formats.

use std::fmt::{self, Display};
use std::str::FromStr;

use half::{bf16, f16};

use self::DataType::*;
use crate::error::{Error, Result, parse_name, unsupported};

/// How the elements of a matrix are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
// A whole word leaves views without padding, which is copied in pieces that stall the loads after them.
#[repr(usize)]
pub enum DataType {
    /// IEEE 754 binary32.
    F32,
    /// The upper half of an `f32`.
    Bf16,
    /// IEEE 754 binary16.
    F16,
    /// `i32`.
    S32,
    /// `i8`.
    S8,
    /// `u8`.
    U8,
    /// -8 to 7, two to a byte. The element with the even index is in the low half.
    S4,
    /// 0 to 15, two to a byte. The element with the even index is in the low half.
    U4,
    /// GGML's blocks of 32 elements in 34 bytes: an f16 scale, then 32 of `i8`.
    Q8_0,
    /// GGML's blocks of 32 elements in 18 bytes: an f16 scale, then 16 bytes whose low halves are the
    /// first 16 elements, each stored plus 8.
    Q4_0,
}

/// The elements in one of GGML's blocks.
pub const GGML_BLOCK: usize = 32;

/// The floating-point formats.
pub const FLOATS: &[DataType] = &[F32, Bf16, F16];
/// The integer formats of whole bytes.
pub const INTEGERS: &[DataType] = &[S32, S8, U8];
/// The formats that have a Rust type.
pub const ELEMENTS: &[DataType] = &[F32, Bf16, F16, S32, S8, U8];
/// Every format.
pub const ALL: &[DataType] = &[F32, Bf16, F16, S32, S8, U8, S4, U4, Q8_0, Q4_0];

impl DataType {
    /// The bytes that hold `count` elements in a row, in whole bytes and blocks. It saturates.
    #[inline]
    pub const fn bytes_for(self, count: usize) -> usize {
        match self {
            F32 | S32 => count.saturating_mul(4),
            Bf16 | F16 => count.saturating_mul(2),
            S8 | U8 => count,
            S4 | U4 => count.div_ceil(2),
            Q8_0 => count.div_ceil(GGML_BLOCK).saturating_mul(2 + GGML_BLOCK),
            Q4_0 => count.div_ceil(GGML_BLOCK).saturating_mul(2 + GGML_BLOCK / 2),
        }
    }

    /// Whether this is f32, bf16 or f16.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, F32 | Bf16 | F16)
    }
}

/// The least and the greatest integer of a format, or `None` for a floating-point one.
#[inline]
pub const fn integer_range(data_type: DataType) -> Option<(i32, i32)> {
    match data_type {
        F32 | Bf16 | F16 => None,
        S32 => Some((i32::MIN, i32::MAX)),
        S8 | Q8_0 => Some((-128, 127)),
        U8 => Some((0, 255)),
        S4 | Q4_0 => Some((-8, 7)),
        U4 => Some((0, 15)),
    }
}

/// Refuses a format that is not one of `accepted`, and lists those.
#[inline]
pub fn check(argument: impl Display, found: DataType, accepted: &[DataType]) -> Result<()> {
    if accepted.contains(&found) { Ok(()) } else { Err(refusal(&argument, found, accepted)) }
}

#[cold]
fn refusal(argument: &dyn Display, found: DataType, accepted: &[DataType]) -> Error {
    let names: Vec<_> = accepted.iter().map(DataType::to_string).collect();
    let expected = match &names[..] {
        [others @ .., last] if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => names.concat(),
    };
    unsupported(format_args!("type of {argument}"), expected, found)
}

impl Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for DataType {
    type Err = Error;

    /// Takes the names that `Display` gives, in any letter case.
    fn from_str(text: &str) -> Result<Self> {
        parse_name("data type", ALL, text)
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

macro_rules! elements {
    ($($type:ty: $data_type:ident),+) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DATA_TYPE: DataType = $data_type;
        }
    )+};
}

elements!(f32: F32, bf16: Bf16, f16: F16, i32: S32, i8: S8, u8: U8);
