//! The layout of packed weights.
//!
//! B is cut into panels of a tile's width, the last one narrowed to whole vectors and padded. Each
//! panel runs the whole of K, a *step* of one to four rows at a time. So the layout does not depend
//! on M, the threads or the blocks, and one copy serves a long prompt as well as a single token.
//!
//! After all the panels come the tables of scales, zero points and offsets, in the caller's own types
//! and cut into panels likewise, and then the sum of each column's codes.

use std::ops::Range;

use zendnnl_base::DataType::{self, *};
use zendnnl_base::matmul::WeightsInfo;
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::CACHE_LINE;

use super::tables::{Groups, Table};

/// The bytes in a lane.
pub const WORD: usize = size_of::<f32>();

/// What a step holds for each column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    F32,
    /// Two rows.
    Bf16,
    F16,
    /// The codes of four rows.
    Bytes,
    /// The codes of four rows, each in half a byte. The other halves are the next vector's.
    Nibbles,
}

impl Format {
    /// By their [numbers](format).
    pub const ALL: [Self; 5] = [Self::F32, Self::Bf16, Self::F16, Self::Bytes, Self::Nibbles];

    #[inline]
    pub fn of(data_type: DataType) -> Self {
        match data_type {
            F32 => Self::F32,
            Bf16 => Self::Bf16,
            F16 => Self::F16,
            S4 | U4 | Q4_0 => Self::Nibbles,
            _ => Self::Bytes,
        }
    }

    /// The rows in a step.
    #[inline]
    pub const fn depth(self) -> usize {
        match self {
            Self::F32 | Self::F16 => 1,
            Self::Bf16 => 2,
            Self::Bytes | Self::Nibbles => 4,
        }
    }

    /// The steps that hold `rows` rows.
    #[inline]
    pub const fn steps(self, rows: usize) -> usize {
        (rows >> self.depth().trailing_zeros()) + (rows & (self.depth() - 1) != 0) as usize
    }

    /// The bytes of a step for each column.
    #[inline]
    pub const fn bytes(self) -> usize {
        if matches!(self, Self::F16 | Self::Nibbles) { 2 } else { WORD }
    }

    #[inline]
    pub const fn has_codes(self) -> bool {
        matches!(self, Self::Bytes | Self::Nibbles)
    }
}

/// The number of each [`Format`], for constant parameters.
pub mod format {
    use super::Format;

    pub const F32: usize = Format::F32 as usize;
    pub const BF16: usize = Format::Bf16 as usize;
    pub const F16: usize = Format::F16 as usize;
    pub const BYTES: usize = Format::Bytes as usize;
    pub const NIBBLES: usize = Format::Nibbles as usize;
}

/// The widths of a level. Both are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub lanes: usize,
    /// The columns in a panel, and in a full tile.
    pub panel_cols: usize,
}

impl Geometry {
    /// `count`, rounded up to whole vectors without a division.
    #[inline]
    pub fn whole_vectors(self, count: usize) -> usize {
        count.saturating_add(self.lanes - 1) & !(self.lanes - 1)
    }

    /// `cols`, rounded up to what a format stores.
    #[inline]
    fn padded(self, format: Format, cols: usize) -> usize {
        let unit = if format == Format::Nibbles { 2 * self.lanes } else { self.lanes };
        cols.saturating_add(unit - 1) & !(unit - 1)
    }
}

/// Where the parts of a packed block lie, as offsets from its start. Sizes saturate.
#[derive(Clone, Copy, Debug)]
pub struct PanelLayout {
    pub geometry: Geometry,
    pub format: Format,
    pub info: WeightsInfo,
    steps: usize,
    /// The offset of each table, and its rows.
    tables: [(usize, usize); 3],
    /// Only weights without groups have them, as nothing else can use them.
    pub column_sums: Option<usize>,
    pub bytes: usize,
}

impl PanelLayout {
    /// Room for any `rows` rows and `cols` columns of the weights.
    #[inline]
    pub fn new(geometry: Geometry, info: &WeightsInfo, rows: usize, cols: usize) -> Self {
        let format = Format::of(info.data_type);
        let (steps, cols, mut bytes) = (format.steps(rows), geometry.padded(format, cols), 0usize);
        let mut section = |bytes_per_col: usize| {
            let start = bytes;
            bytes = bytes.saturating_add(bytes_per_col.saturating_mul(cols)).saturating_add(CACHE_LINE - 1)
                & !(CACHE_LINE - 1);
            start
        };
        section(steps.saturating_mul(format.bytes()));
        let tables = info.tables.map(|table| {
            let Some((data_type, is_grouped)) = table else { return (0, 0) };
            let groups =
                if is_grouped { info.k.div_ceil(info.group_size).min(rows / info.group_size + 2) } else { 1 };
            (section(data_type.bytes_for(groups)), groups)
        });
        let column_sums = (format.has_codes() && !info.has_groups()).then(|| section(WORD));
        Self { geometry, format, info: *info, steps, tables, column_sums, bytes }
    }

    /// The layout of the whole of some weights without their tables.
    pub fn bare(geometry: Geometry, info: &WeightsInfo) -> Self {
        Self::new(
            geometry,
            &WeightsInfo { group_size: info.k.max(1), tables: [None; 3], ..*info },
            info.k,
            info.n,
        )
    }

    /// The same, for weights whose tables are [lent](Panels::lent_tables).
    pub fn with_lent_tables(geometry: Geometry, info: &WeightsInfo) -> Self {
        let bare = Self::bare(geometry, info);
        Self { info: *info, column_sums: bare.column_sums.filter(|_| !info.has_groups()), ..bare }
    }
}

/// A packed block in memory. It is addressed by the rows and columns of the whole of B.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    pub layout: &'a PanelLayout,
    pub start: *mut u8,
    pub first_row: usize,
    pub first_col: usize,
    /// Tables of the whole of B with dense rows of whole vectors, in the place of packed ones.
    pub lent_tables: Option<&'a [Option<RawMatrix>; 3]>,
}

/// Columns of B. Strides are in bytes.
#[derive(Clone, Copy)]
pub struct Strip {
    pub start: *const u8,
    pub cols: usize,
    /// From one step to the next; for dot products, from one column to the next.
    pub stride: usize,
    /// From one panel to the next.
    pub panel_stride: usize,
}

impl<'a> Panels<'a> {
    /// The whole of B, with its own tables.
    #[inline]
    pub fn whole(layout: &'a PanelLayout, start: *mut u8) -> Self {
        Self { layout, start, first_row: 0, first_col: 0, lent_tables: None }
    }

    /// One panel or several whole ones, from row `row` on, which starts a step.
    #[inline]
    pub fn strip(&self, row: usize, cols: &Range<usize>) -> Strip {
        let PanelLayout { format, steps, .. } = *self.layout;
        let stride = self.width(cols) * format.bytes();
        let offset = (cols.start - self.first_col) * steps * format.bytes()
            + format.steps(row - self.first_row) * stride;
        Strip {
            start: self.start.wrapping_add(offset),
            cols: cols.len(),
            stride,
            panel_stride: steps * stride,
        }
    }

    /// The tables of that strip.
    #[inline]
    pub fn groups(&self, row: usize, cols: &Range<usize>) -> Groups {
        let PanelLayout { ref info, geometry, .. } = *self.layout;
        let group_of = |row: usize| if info.has_groups() { row / info.group_size } else { 0 };
        let group = group_of(row) - group_of(self.first_row);
        let tables = match self.lent_tables {
            None => [0, 1, 2].map(|which| self.table(which, group, cols)),
            Some(tables) => tables.each_ref().map(|table| {
                table.map_or(Table::ABSENT, |table| {
                    let first = table.index(group.min(table.rows - 1), cols.start);
                    Table::of_rows(&RawMatrix { first, ..table }, geometry)
                })
            }),
        };
        Groups::new(info, row, tables)
    }

    /// Table `which`, at the block's group number `group`.
    #[inline]
    pub fn table(&self, which: usize, group: usize, cols: &Range<usize>) -> Table {
        let Some((data_type, is_grouped)) = self.layout.info.tables[which] else { return Table::ABSENT };
        let ((offset, rows), row_bytes) = (self.layout.tables[which], data_type.bytes_for(self.width(cols)));
        let stride = if is_grouped { row_bytes } else { 0 };
        let offset = offset + data_type.bytes_for((cols.start - self.first_col) * rows) + group * stride;
        Table { start: self.start.wrapping_add(offset), data_type, stride, panel_stride: rows * row_bytes }
    }

    #[inline]
    pub fn column_sums(&self, col: usize) -> Option<*mut i32> {
        self.layout
            .column_sums
            .map(|offset| self.start.wrapping_add(offset + (col - self.first_col) * WORD).cast())
    }

    /// The columns that a panel of this strip stores.
    #[inline]
    pub fn width(&self, cols: &Range<usize>) -> usize {
        let PanelLayout { geometry, format, .. } = *self.layout;
        geometry.padded(format, cols.len().min(geometry.panel_cols))
    }
}
