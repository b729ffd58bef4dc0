//! The names of the number formats. [`crate::format`] has their properties.

use std::fmt::{self, Display};
use std::str::FromStr;

use half::{bf16, f16};

use self::DataType::*;
use crate::error::{Error, Result, parse_name, unsupported};
use crate::format::{FORMATS, Format};

/// How the elements of a matrix are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
// With a smaller tag, a view would have padding and be copied in odd pieces, which defeats store forwarding.
#[repr(usize)]
#[expect(non_camel_case_types, reason = "these are the names in model files")]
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
    /// GGML's blocks of 32 elements in 20 bytes: an f16 scale, an f16 offset, then 16 bytes whose low halves are the
    /// first 16 elements, each from 0 to 15.
    Q4_1,
    /// GGML's blocks of 32 elements in 22 bytes: 5 bits each, and a scale.
    Q5_0,
    /// GGML's blocks of 32 elements in 24 bytes: 5 bits each, a scale and an offset.
    Q5_1,
    /// GGML's blocks of 256 elements in 84 bytes: 2 bits each, with a scale and an offset for every 16.
    Q2_K,
    /// GGML's blocks of 256 elements in 110 bytes: 3 bits each, with a scale for every 16.
    Q3_K,
    /// GGML's blocks of 256 elements in 144 bytes: 4 bits each, with a scale and an offset for every 32.
    Q4_K,
    /// GGML's blocks of 256 elements in 176 bytes: 5 bits each, with a scale and an offset for every 32.
    Q5_K,
    /// GGML's blocks of 256 elements in 210 bytes: 6 bits each, with a scale for every 16.
    Q6_K,
    /// GGML's blocks of 32 elements in 18 bytes: 4-bit indices of unevenly spaced values, and a scale.
    IQ4_NL,
    /// GGML's blocks of 256 elements in 136 bytes: the same indices, with a scale for every 32.
    IQ4_XS,
    /// GGML's blocks of 32 elements in 17 bytes: 4-bit floats, and a power of two as their scale.
    MXFP4,
    /// The OCP's 8-bit float, as PyTorch's `float8_e4m3fn`: it reaches 448, and has NaN but no infinity.
    F8_E4M3,
}

/// The floating-point formats.
pub const FLOATS: &[DataType] = &[F32, Bf16, F16];
/// The integer formats of whole bytes.
pub const INTEGERS: &[DataType] = &[S32, S8, U8];
/// The formats that have a Rust type.
pub const ELEMENTS: &[DataType] = &[F32, Bf16, F16, S32, S8, U8];
/// Every format.
pub const ALL: &[DataType] = &{
    let (mut all, mut index) = ([F32; FORMATS.len()], 0);
    while index < all.len() {
        all[index] = FORMATS[index].data_type;
        index += 1;
    }
    all
};

impl DataType {
    /// The bytes that hold `count` elements in a row, in whole bytes and blocks. It saturates.
    #[inline(always)]
    pub const fn bytes_for(self, count: usize) -> usize {
        Format::of(self).bytes_for(count)
    }

    /// Whether this is f32, bf16 or f16.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, F32 | Bf16 | F16)
    }
}

/// The least and the greatest integer of a format, or `None` for a floating-point one.
#[inline(always)]
pub const fn integer_range(data_type: DataType) -> Option<(i32, i32)> {
    Format::of(data_type).range
}

/// Refuses a format that is not one of `accepted`, and lists those.
#[inline]
pub fn check(argument: impl Display, found: DataType, accepted: &[DataType]) -> Result<()> {
    if accepted.contains(&found) { Ok(()) } else { Err(refusal(&argument, found, accepted)) }
}

/// Refuses a format whose row is not accepted, and lists those that are.
#[inline]
pub fn check_format(argument: impl Display, found: DataType, accepts: fn(&Format) -> bool) -> Result<()> {
    if accepts(Format::of(found)) {
        return Ok(());
    }
    let accepted: Vec<_> = FORMATS.iter().filter(|row| accepts(row)).map(|row| row.data_type).collect();
    Err(refusal(&argument, found, &accepted))
}

#[cold]
fn refusal(argument: &dyn Display, found: DataType, accepted: &[DataType]) -> Error {
    unsupported(format_args!("type of {argument}"), list(accepted), found)
}

/// The names of some types, for a message: "f32, bf16 or f16".
pub fn list(types: &[DataType]) -> String {
    let names: Vec<_> = types.iter().map(DataType::to_string).collect();
    match &names[..] {
        [others @ .., last] if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => names.concat(),
    }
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
