//! Quantisation parameters: scales, zero points and offsets.

use crate::data_type::{self, FLOATS, INTEGERS};
use crate::error::{Result, invalid};
use crate::{DataType, Matrix};

/// What the stored numbers q of a matrix stand for: `(q - zero_point)·scale + offset`.
///
/// Each of the three is a matrix whose shape says how many elements share a value. For K×N weights,
/// 1×1 is one for the tensor, 1×N one for each channel, and G×N one for each group of K/G values in a
/// column, however the weights lie in memory. For M×K activations, M×1 is one for each token, and M×G
/// one for each group. Where the groups do not divide K, [state their size](Self::group_size). With a stated size,
/// weights may also have one for each square block of that size, as FP8 checkpoints do.
/// The tables of a batch have a batch of one, or of the same size.
///
/// The default is a scale of 1, and no zero point or offset.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Quantization<'a>(Tables<'a>);

impl<'a> Quantization<'a> {
    /// These scales, in f32, bf16 or f16.
    #[inline]
    pub fn new(scales: Matrix<'a>) -> Self {
        Self(Tables { scales: Some(scales), ..Tables::default() })
    }

    /// Adds zero points, in s32, s8 or u8.
    #[inline]
    pub fn zero_points(self, zero_points: Matrix<'a>) -> Self {
        Self(Tables { zero_points: Some(zero_points), ..self.0 })
    }

    /// Adds offsets, in f32, bf16 or f16. Only what is read can have them: weights, or the source of a reorder.
    #[inline]
    pub fn offsets(self, offsets: Matrix<'a>) -> Self {
        Self(Tables { offsets: Some(offsets), ..self.0 })
    }

    /// States how many elements are in a group, so that the last group may be shorter. A side of K then has
    /// K/`size` groups, rounded up. Without this, the groups divide it evenly. A table may still have one entry
    /// for a whole side, or one for each element of it.
    #[inline]
    pub fn group_size(self, size: usize) -> Self {
        Self(Tables { group_size: Some(size), ..self.0 })
    }
}

/// Which activations of a matmul share a dynamically computed scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Granularity {
    /// All of them.
    Tensor,
    /// Each row.
    Token,
    /// Each group of this many in a row. The last may be shorter.
    Group(usize),
}

/// The parts of a [`Quantization`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Tables<'a> {
    /// The scales.
    pub scales: Option<Matrix<'a>>,
    /// The zero points, subtracted before scaling.
    pub zero_points: Option<Matrix<'a>>,
    /// The offsets, added after scaling.
    pub offsets: Option<Matrix<'a>>,
    /// The elements in each group but the last, if that is stated.
    pub group_size: Option<usize>,
}

#[doc(hidden)]
impl<'a> From<Quantization<'a>> for Tables<'a> {
    #[inline]
    fn from(quantization: Quantization<'a>) -> Self {
        quantization.0
    }
}

/// One `T` for each kind of quantisation parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Params<T> {
    /// For the scales.
    pub scales: T,
    /// For the zero points, which are subtracted before scaling.
    pub zero_points: T,
    /// For the offsets, which are added after scaling.
    pub offsets: T,
}

impl<T> Params<T> {
    /// Applies a function to each, in the order of the fields.
    #[inline(always)]
    pub fn map<U>(self, mut function: impl FnMut(T) -> U) -> Params<U> {
        Params {
            scales: function(self.scales),
            zero_points: function(self.zero_points),
            offsets: function(self.offsets),
        }
    }

    /// Pairs each with the other's of the same kind.
    #[inline(always)]
    pub fn zip<U>(self, other: Params<U>) -> Params<(T, U)> {
        Params {
            scales: (self.scales, other.scales),
            zero_points: (self.zero_points, other.zero_points),
            offsets: (self.offsets, other.offsets),
        }
    }

    /// The three, in the order of the fields.
    #[inline(always)]
    pub fn each(self) -> [T; 3] {
        [self.scales, self.zero_points, self.offsets]
    }
}

impl<T> Params<Option<T>> {
    /// No parameter of any kind.
    pub const NONE: Self = Self { scales: None, zero_points: None, offsets: None };

    /// [`Option::and_then`] on each.
    #[inline(always)]
    pub fn and_then<U>(self, mut function: impl FnMut(T) -> Option<U>) -> Params<Option<U>> {
        self.map(|param| param.and_then(&mut function))
    }
}

/// The shapes that the tables of an operand may have.
#[derive(Clone, Copy, Debug)]
pub enum Shapes {
    /// 1×1, M×1 or M×G.
    AlongRows,
    /// 1×1, 1×N or G×N, or with a stated size an entry for each square block.
    AlongCols,
    /// One value, one for each row, one for each column, or one for each element.
    Broadcast,
    /// Any whose sides divide the operand's, or count its groups of a stated size.
    Blocks,
}

impl<'a> Tables<'a> {
    /// Whether there is no scale, zero point or offset.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.scales.is_none() && self.zero_points.is_none() && self.offsets.is_none()
    }

    /// Scales, zero points and offsets, in that order.
    #[inline]
    pub fn each(&self) -> [Option<&Matrix<'a>>; 3] {
        [self.scales.as_ref(), self.zero_points.as_ref(), self.offsets.as_ref()]
    }

    /// The same, by name.
    #[inline]
    pub fn params(&self) -> Params<Option<&Matrix<'a>>> {
        Params {
            scales: self.scales.as_ref(),
            zero_points: self.zero_points.as_ref(),
            offsets: self.offsets.as_ref(),
        }
    }

    /// How many elements share an entry, along a side of `length` elements where a checked table has `entries`.
    #[inline]
    pub fn span(&self, length: usize, entries: usize) -> usize {
        match self.group_size {
            _ if entries <= 1 => length.max(1),
            Some(size) if entries < length => size,
            _ => length / entries,
        }
    }

    /// Checks the tables of `operand`, and returns their greatest number of rows and of columns.
    pub fn check(&self, name: &str, operand: &Matrix<'_>, shapes: Shapes) -> Result<(usize, usize)> {
        let kinds = [("scales", FLOATS), ("zero points", INTEGERS), ("offsets", FLOATS)];
        check_group_size(format_args!("{name}'s group size"), self.group_size)?;
        let mut finest = (1, 1);
        for (table, (kind, types)) in self.each().into_iter().zip(kinds) {
            let Some(table) = table else { continue };
            check_table(format_args!("{name}'s {kind}"), table, types, operand, shapes, self.group_size)?;

            let disagree = |known: usize, own: usize| known > 1 && own > 1 && known != own;
            if !matches!(shapes, Shapes::Blocks)
                && (disagree(finest.0, table.rows()) || disagree(finest.1, table.cols()))
            {
                let expected =
                    format_args!("no groups, or the same as the scales: {}x{}", finest.0, finest.1);
                return Err(invalid(
                    format_args!("{name}'s {kind}"),
                    expected,
                    format_args!("{}x{}", table.rows(), table.cols()),
                ));
            }
            finest = (finest.0.max(table.rows()), finest.1.max(table.cols()));
        }
        Ok(finest)
    }

    /// Refuses offsets.
    pub fn check_no_offsets(&self, name: &str) -> Result<()> {
        self.offsets.map_or(Ok(()), |_| {
            Err(invalid(format_args!("{name}'s quantization"), "scales and zero points only", "offsets"))
        })
    }

    /// Refuses parameters that cannot be used to quantise: offsets, and a scale that is zero or not finite.
    pub fn check_as_target(&self, name: &str) -> Result<()> {
        let items =
            self.scales.iter().flat_map(|scales| (0..scales.batch()).filter_map(|item| scales.item(item)));
        for scales in items {
            for (row, col) in (0..scales.rows()).flat_map(|row| (0..scales.cols()).map(move |col| (row, col)))
            {
                if let Some(scale) = scales.get(row, col).filter(|&scale| scale == 0.0 || !scale.is_finite())
                {
                    let argument = format_args!("{name}'s scales[{row}, {col}]");
                    return Err(invalid(argument, "a finite number that is not zero", scale));
                }
            }
        }
        self.check_no_offsets(name)
    }
}

pub(crate) fn check_group_size(argument: std::fmt::Arguments<'_>, size: Option<usize>) -> Result<()> {
    if size == Some(0) { Err(invalid(argument, "1 or more", 0)) } else { Ok(()) }
}

/// Checks the type and the shape of one table.
pub(crate) fn check_table(
    argument: std::fmt::Arguments<'_>,
    table: &Matrix<'_>,
    types: &[DataType],
    operand: &Matrix<'_>,
    shapes: Shapes,
    group_size: Option<usize>,
) -> Result<()> {
    data_type::check(argument, table.data_type(), types)?;
    let ((r, c), (rows, cols)) = ((table.rows(), table.cols()), (operand.rows(), operand.cols()));
    let divides = |count: usize, length: usize| {
        let is_even = length > 0 && length.is_multiple_of(count);
        count == 1 || count == length || group_size.map_or(is_even, |size| count == length.div_ceil(size))
    };
    let fits = match shapes {
        Shapes::AlongRows => (r, c) == (1, 1) || (r == rows && divides(c, cols)),
        Shapes::AlongCols => {
            let has_square_blocks =
                group_size.is_some_and(|size| (r, c) == (rows.div_ceil(size), cols.div_ceil(size)));
            (r, c) == (1, 1) || (c == cols && divides(r, rows)) || has_square_blocks
        }
        Shapes::Broadcast => [1, rows].contains(&r) && [1, cols].contains(&c),
        Shapes::Blocks => divides(r, rows) && divides(c, cols),
    };
    if !fits {
        let groups = |length: usize| match group_size {
            Some(size) => format!("G is {}, for groups of {size}", length.div_ceil(size)),
            None => format!("G divides {length}, unless a group size is stated"),
        };
        let expected = match (shapes, group_size) {
            (Shapes::AlongRows, _) => format!("1x1, {rows}x1, or {rows}xG where {}", groups(cols)),
            (Shapes::AlongCols, None) => format!("1x1, 1x{cols}, or Gx{cols} where {}", groups(rows)),
            (Shapes::AlongCols, Some(size)) => {
                format!("1x1, 1x{cols}, Gx{cols} or Gx{} where {}", cols.div_ceil(size), groups(rows))
            }
            (Shapes::Broadcast, _) => format!("1x1, 1x{cols}, {rows}x1 or {rows}x{cols}"),
            (Shapes::Blocks, None) => format!("a shape whose sides divide those of {rows}x{cols}"),
            (Shapes::Blocks, Some(size)) => {
                format!(
                    "sides with one entry, one for each of {rows}x{cols}, or one for each group of {size}"
                )
            }
        };
        return Err(invalid(argument, expected, format_args!("{r}x{c}")));
    }
    if ![1, operand.batch()].contains(&table.batch()) {
        return Err(invalid(argument, format_args!("a batch of 1 or {}", operand.batch()), table.batch()));
    }
    Ok(())
}
