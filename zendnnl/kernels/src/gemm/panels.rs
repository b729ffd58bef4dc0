//! The layout of packed weights.
//!
//! B is cut into panels of a tile's width, the last one narrowed to whole vectors and padded. Each
//! panel runs the whole of K, a *step* of one to four rows at a time. So the layout does not depend
//! on M, the threads or the blocks, and one copy serves a long prompt as well as a single token.
//!
//! After all the panels come the tables of scales, zero points and offsets, in the caller's own types
//! and cut into panels likewise, and then the sum of each column's codes.

use std::ops::Range;
use std::ptr::null;

use zendnnl_base::DataType::{self, *};
use zendnnl_base::matmul::WeightsInfo;
use zendnnl_simd::{CACHE_LINE, Simd};

use crate::{codes, elements};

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
    /// The exposed address that the offsets of the tables count from, if they lie apart from the panels.
    tables_apart: Option<usize>,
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
            let groups = if is_grouped { info.groups.min(rows / (info.k / info.groups) + 2) } else { 1 };
            (section(data_type.bytes_for(groups)), groups)
        });
        let column_sums = (format.has_codes() && info.groups == 1).then(|| section(WORD));
        Self { geometry, format, info: *info, steps, tables, tables_apart: None, column_sums, bytes }
    }

    /// The layout of the whole of some weights without their tables.
    pub fn bare(geometry: Geometry, info: &WeightsInfo) -> Self {
        Self::new(geometry, &WeightsInfo { groups: 1, tables: [None; 3], ..*info }, info.k, info.n)
    }

    /// The bytes of the tables, and perhaps a few more.
    pub fn table_bytes(&self) -> usize {
        self.bytes - self.first_table()
    }

    /// This layout of whole weights, for panels and sums that are [bare](Self::bare) and tables at `start`.
    pub fn with_tables_at(self, start: *mut u8) -> Self {
        let tables = self.tables.map(|(offset, rows)| (offset.saturating_sub(self.first_table()), rows));
        let column_sums = self.column_sums.and(Self::bare(self.geometry, &self.info).column_sums);
        Self { tables, tables_apart: Some(start.expose_provenance()), column_sums, ..self }
    }

    fn first_table(&self) -> usize {
        self.tables.iter().find(|(_, rows)| *rows > 0).map_or(self.bytes, |&(offset, _)| offset)
    }
}

/// A packed block in memory. It is addressed by the rows and columns of the whole of B.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    pub layout: &'a PanelLayout,
    pub start: *mut u8,
    pub first_row: usize,
    pub first_col: usize,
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

/// The scales, zero points or offsets of a strip, at some group.
#[derive(Clone, Copy)]
pub struct Table {
    /// Null if the weights have no such table.
    pub start: *const u8,
    pub data_type: DataType,
    /// From one group to the next, or zero if one row serves them all.
    pub stride: usize,
    pub panel_stride: usize,
}

/// The tables of a strip, and a place along K.
#[derive(Clone, Copy)]
pub struct Groups {
    pub scales: Table,
    pub zero_points: Table,
    pub offsets: Table,
    /// The code of zero.
    pub midpoint: i32,
    /// The rows that are left in this group.
    pub left: usize,
    /// The rows in a group, and those from the end of this one to the end of K.
    size: usize,
    beyond: usize,
}

impl Panels<'_> {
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
        let WeightsInfo { k, groups, data_type, .. } = self.layout.info;
        let (size, group, first_group) = match k / groups {
            size if groups > 1 => (size, row / size, self.first_row / size),
            _ => (k, 0, 0),
        };
        let [scales, zero_points, offsets] =
            [0, 1, 2].map(|which| self.table(which, group - first_group, cols));
        let end = (group + 1) * size;
        Groups {
            scales,
            zero_points,
            offsets,
            midpoint: codes::midpoint(data_type),
            left: end - row,
            size,
            beyond: k - end,
        }
    }

    /// Table `which`, at the block's group number `group`.
    #[inline]
    pub fn table(&self, which: usize, group: usize, cols: &Range<usize>) -> Table {
        let Some((data_type, is_grouped)) = self.layout.info.tables[which] else { return Table::ABSENT };
        let ((offset, rows), row_bytes) = (self.layout.tables[which], data_type.bytes_for(self.width(cols)));
        let stride = if is_grouped { row_bytes } else { 0 };
        let offset = offset + data_type.bytes_for((cols.start - self.first_col) * rows) + group * stride;
        let start = self.layout.tables_apart.map_or(self.start, std::ptr::with_exposed_provenance_mut);
        Table { start: start.wrapping_add(offset), data_type, stride, panel_stride: rows * row_bytes }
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

impl Table {
    const ABSENT: Self = Self { start: null(), data_type: F32, stride: 0, panel_stride: 0 };

    /// `VECTORS` vectors of a panel, from vector `first` on, or `absent` in every lane.
    ///
    /// # Safety
    /// The table has those columns.
    #[inline(always)]
    pub unsafe fn floats<S: Simd, const VECTORS: usize>(
        &self,
        simd: S,
        panel: usize,
        first: usize,
        absent: f32,
    ) -> [S::F32; VECTORS] {
        let mut values = [simd.splat(absent); VECTORS];
        if !self.start.is_null() {
            let row = self.start.wrapping_add(panel * self.panel_stride);
            for_type!(t = self.data_type, [F16, F32, Bf16, S8, U8, S32] => for i in 0..VECTORS {
                // SAFETY: the caller vouches for the memory.
                values[i] = unsafe { elements::load_floats(simd, t, row.add(t.bytes_for(1) * (first + i) * S::LANES), S::LANES) };
            });
        }
        values
    }
}

impl Groups {
    pub const NONE: Self = Self {
        scales: Table::ABSENT,
        zero_points: Table::ABSENT,
        offsets: Table::ABSENT,
        midpoint: 0,
        left: 0,
        size: 0,
        beyond: 0,
    };

    /// Moves to the next group if no row is left in this one, and says whether it did.
    /// The last group stretches over the padding of the last step.
    #[inline(always)]
    pub fn next_if_spent(&mut self) -> bool {
        if self.left > 0 {
            return false;
        }
        if self.beyond == 0 {
            self.left = usize::MAX;
            return false;
        }
        (self.left, self.beyond) = (self.size, self.beyond - self.size);
        for table in [&mut self.scales, &mut self.zero_points, &mut self.offsets] {
            table.start = table.start.wrapping_add(table.stride);
        }
        true
    }
}
