//! The description of a look-up in a table of embeddings, and the rules that it must meet.

use std::ops::Range;

use crate::DataType::{self, *};
use crate::data_type::{self, FLOATS};
use crate::error::{Result, invalid};
use crate::format::Format;
use crate::quantization::{Shapes, Tables};
use crate::raw::RawMatrix;
use crate::{Layout, Matrix};

/// How the rows of a bag become one. A bag with none gives zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// Their sum, divided by the sum of their weights if that is above zero.
    Mean,
    /// The greatest value in each column, or NaN if it has one.
    Max,
}

/// A list of rows or of offsets. It is made, by `into`, from a slice of `i32`, `i64` or `u32`.
#[derive(Clone, Copy, Debug)]
pub struct Indices<'a>(List<'a>);

/// The slice behind [`Indices`].
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "they are the types")]
pub enum List<'a> {
    I32(&'a [i32]),
    I64(&'a [i64]),
    U32(&'a [u32]),
}

macro_rules! index_types {
    ($($type:ty: $variant:ident),+) => {$(
        impl<'a> From<&'a [$type]> for Indices<'a> {
            fn from(list: &'a [$type]) -> Self {
                Self(List::$variant(list))
            }
        }

        impl<'a, const N: usize> From<&'a [$type; N]> for Indices<'a> {
            fn from(list: &'a [$type; N]) -> Self {
                Self(List::$variant(list))
            }
        }

        impl<'a> From<&'a Vec<$type>> for Indices<'a> {
            fn from(list: &'a Vec<$type>) -> Self {
                Self(List::$variant(list))
            }
        }
    )+};
}

index_types!(i32: I32, i64: I64, u32: U32);

#[doc(hidden)]
impl<'a> From<Indices<'a>> for List<'a> {
    fn from(indices: Indices<'a>) -> Self {
        indices.0
    }
}

macro_rules! on_slice {
    ($list:expr, |$slice:ident| $body:expr) => {
        match $list {
            List::I32($slice) => $body,
            List::I64($slice) => $body,
            List::U32($slice) => $body,
        }
    };
}

#[expect(clippy::useless_conversion, reason = "one body serves every type")]
impl List<'_> {
    /// The number of entries.
    #[inline]
    pub fn count(&self) -> usize {
        on_slice!(self, |slice| slice.len())
    }

    /// One entry.
    #[inline(always)]
    pub fn get(&self, position: usize) -> i64 {
        on_slice!(self, |slice| slice[position].into())
    }

    /// The position of the first entry, other than `excused`, that is negative or not below `end`.
    fn first_outside(&self, end: usize, excused: Option<i64>) -> Option<usize> {
        on_slice!(self, |slice| {
            // No early exit, so the loop vectorises. An entry below 0 or past the last sets the sign bit.
            let last = i64::try_from(end).unwrap_or(i64::MAX) - 1;
            let signs = |entry: i64| entry | last.wrapping_sub(entry);
            let all = slice.iter().fold(0, |all, &entry| all | signs(entry.into()));
            let is_bad = |entry: i64| signs(entry) < 0 && Some(entry) != excused;
            if all < 0 { slice.iter().position(|&entry| is_bad(entry.into())) } else { None }
        })
    }
}

/// Rows of any format. Integers have tables, or are each followed by their scale and bias.
#[derive(Clone, Copy, Debug)]
pub struct Table<'a> {
    /// The floats, or the integers, with the stride of whole rows.
    pub values: Matrix<'a>,
    /// For integers: the bytes of the scale and the bias of each row, as two of f16 or of f32.
    pub factors: Option<Matrix<'a>>,
    /// For integers without those, and for FP8.
    pub tables: Tables<'a>,
}

#[doc(hidden)]
impl<'a> From<Matrix<'a>> for Table<'a> {
    fn from(values: Matrix<'a>) -> Self {
        Self { values, factors: None, tables: Tables::default() }
    }
}

impl<'a> Table<'a> {
    /// Views rows of `cols` integers, padded to a whole byte, a scale and a bias.
    pub fn rowwise(data_type: DataType, bytes: &'a [u8], cols: usize, scale_type: DataType) -> Result<Self> {
        data_type::check("table", data_type, &[U8, S8, U4, S4])?;
        data_type::check("table's scales", scale_type, &[F32, F16])?;
        let (value_bytes, factor_bytes) = (data_type.bytes_for(cols), scale_type.bytes_for(2));
        let row_bytes = value_bytes.saturating_add(factor_bytes);
        if !bytes.len().is_multiple_of(row_bytes) {
            let expected = format_args!(
                "whole rows of {row_bytes} bytes, for {cols} of {data_type} and two of {scale_type}"
            );
            return Err(invalid("table", expected, format_args!("{} bytes", bytes.len())));
        }
        let (rows, per_byte) = (bytes.len() / row_bytes, 2 / data_type.bytes_for(2));
        let values = Layout::new(rows, cols).stride(row_bytes.saturating_mul(per_byte));
        let factors = Layout::new(rows, factor_bytes).stride(row_bytes);
        Ok(Self {
            values: Matrix::from_bytes(data_type, bytes, values)?,
            factors: Some(Matrix::from_bytes(U8, bytes.get(value_bytes..).unwrap_or_default(), factors)?),
            tables: Tables::default(),
        })
    }
}

/// How indices are gathered into bags.
#[derive(Clone, Copy, Debug)]
pub struct Bags<'a> {
    /// Where each bag starts among the indices.
    pub offsets: List<'a>,
    /// How its rows become one.
    pub reduction: Reduction,
}

/// An index that is left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Padding {
    /// A row of the table.
    Row(usize),
    /// Any number, such as -1.
    Any(i64),
}

impl Padding {
    /// Its value, once it is checked.
    #[inline]
    pub fn index(self) -> i64 {
        match self {
            Self::Row(row) => row as i64,
            Self::Any(index) => index,
        }
    }
}

/// A look-up, not yet checked.
#[derive(Clone, Copy, Debug)]
pub struct Embedding<'a> {
    /// What is looked up.
    pub table: Table<'a>,
    /// Rows of it.
    pub indices: List<'a>,
    /// Without these, each index is a bag.
    pub bags: Option<Bags<'a>>,
    /// Whether one more offset ends the last bag.
    pub includes_last_offset: bool,
    /// The factor of the row of each index.
    pub weights: Option<&'a [f32]>,
    /// An index that is left out.
    pub padding_index: Option<Padding>,
}

impl Embedding<'_> {
    /// The positions among the indices of one bag, once the offsets are checked.
    #[inline(always)]
    pub fn bag(&self, bag: usize) -> Range<usize> {
        let Some(Bags { offsets, .. }) = &self.bags else { return bag..bag + 1 };
        let end =
            if bag + 1 < offsets.count() { offsets.get(bag + 1) as usize } else { self.indices.count() };
        offsets.get(bag) as usize..end
    }

    /// Checks it, with every index and offset.
    pub fn check(&self, output: &Matrix<'_>) -> Result<()> {
        let (table, count) = (RawMatrix::from(&self.table.values), self.indices.count());
        if !self.table.tables.is_empty() {
            data_type::check("table with scales", table.data_type, &[S8, U8, S4, U4, F8_E4M3])?;
            self.table.tables.check("table", &self.table.values, Shapes::Blocks)?;
        } else if self.table.factors.is_none() {
            let needs_no_scales = |row: &Format| row.range.is_none() || row.blocks.is_some();
            data_type::check_format("table without scales", table.data_type, needs_no_scales)?;
        }
        if table.batch != 1
            || !table.has_dense_rows()
            || (table.format().block_len > 1 && table.col_stride != 1)
        {
            return Err(invalid(
                "table",
                "one matrix, stored row after row",
                format_args!("{:?}", self.table.values),
            ));
        }
        data_type::check("output", output.data_type(), FLOATS)?;
        let (rows, each) = match &self.bags {
            None if self.includes_last_offset => {
                return Err(invalid("offsets", "some, as the last is to be included", "none"));
            }
            None => (count, "index"),
            Some(Bags { offsets, .. }) => (self.check_offsets(offsets)?, "bag"),
        };
        if (output.batch(), output.rows(), output.cols()) != (1, rows, table.cols) {
            let expected = format_args!("{rows}x{}, a row of the table for each {each}", table.cols);
            let found = format_args!("{}x{}", output.batch().saturating_mul(output.rows()), output.cols());
            return Err(invalid("output", expected, found));
        }
        if let Some(weights) = self.weights.filter(|weights| weights.len() != count) {
            return Err(invalid("weights", format_args!("{count}, one for each index"), weights.len()));
        }
        let a_row = format_args!("one of the table's {} rows", table.rows);
        if let Some(Padding::Row(padding)) = self.padding_index
            && padding >= table.rows
        {
            return Err(invalid("padding index", a_row, padding));
        }
        match self.indices.first_outside(table.rows, self.padding_index.map(Padding::index)) {
            Some(position) => {
                Err(invalid(format_args!("indices[{position}]"), a_row, self.indices.get(position)))
            }
            None => Ok(()),
        }
    }

    /// Returns the number of bags.
    fn check_offsets(&self, offsets: &List<'_>) -> Result<usize> {
        let (mut least, most) = (0, self.indices.count() as i64);
        for position in 0..offsets.count() {
            let offset = offsets.get(position);
            if !(least..=most).contains(&offset) {
                let expected =
                    format_args!("{least} to {most}, as offsets rise and there are {most} indices");
                return Err(invalid(format_args!("offsets[{position}]"), expected, offset));
            }
            least = offset;
        }
        let bags = offsets.count().checked_sub(self.includes_last_offset.into());
        bags.ok_or_else(|| invalid("offsets", "at least the one that ends the last bag", "none"))
    }
}
