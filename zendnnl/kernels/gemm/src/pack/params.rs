//! Bringing the caller's tables of quantisation parameters into the form that the micro-kernels read.

use std::ops::Range;

use zendnnl_base::raw::RawMatrix;
use zendnnl_ukernel::layout::RhsLayout;
use zendnnl_ukernel::params::ParamTable;
use zendnnl_util::Span;

/// The part of a caller's table that some columns of B need.
#[derive(Clone, Copy)]
pub struct TablePart {
    pub entries: RawMatrix,
    /// The columns of B that share an entry: more than one only for square blocks.
    sharing: usize,
    /// Those of the first entry's that come before the part.
    skipped: usize,
    cols: usize,
}

/// A [readable](TablePart::is_readable) table, which starts at the tile's first column.
#[inline]
pub fn in_place(table: &RawMatrix, rhs: RhsLayout) -> ParamTable {
    let (data_type, start) = (table.data_type, table.at(0, 0));
    let stride = if table.rows > 1 { data_type.bytes_for(table.row_stride) } else { 0 };
    ParamTable { start, data_type, stride, panel_stride: data_type.bytes_for(rhs.nr) }
}

impl TablePart {
    /// Of a table in which `sharing` columns of B have the same entry.
    #[inline]
    pub fn new(table: &RawMatrix, groups: Range<usize>, cols: &Range<usize>, sharing: usize) -> Self {
        let (first, end) = if sharing == 1 {
            (cols.start, cols.end)
        } else {
            (cols.start / sharing, cols.end.div_ceil(sharing))
        };
        let entries = table.window(groups.start, first, groups.len(), end - first);
        Self { entries, sharing, skipped: cols.start - first * sharing, cols: cols.len() }
    }

    /// Whether it can be read where it lies, in whole vectors.
    #[inline]
    pub fn is_readable(&self, rhs: RhsLayout) -> bool {
        self.sharing == 1 && self.entries.col_stride == 1 && rhs.whole_vectors(self.cols) == self.cols
    }

    /// Copies it into dense rows with an entry for each column, padded with zeros to `width`, and returns the copy.
    ///
    /// # Safety
    /// The table is readable, and `to` has room for those rows.
    pub unsafe fn copy(&self, to: Span<u8>, width: usize) -> RawMatrix {
        let RawMatrix { data_type, rows, .. } = self.entries;
        // SAFETY: each type has the size of the entries.
        unsafe {
            match data_type.bytes_for(1) {
                1 => self.copy_as::<u8>(to, width),
                2 => self.copy_as::<u16>(to.cast(), width),
                _ => self.copy_as::<u32>(to.cast(), width),
            }
        }
        RawMatrix::new(to.at(0, data_type.bytes_for(rows * width)), data_type, rows, width, width)
    }

    /// [`copy`](Self::copy), for entries of the size of `T`.
    unsafe fn copy_as<T>(&self, to: Span<T>, width: usize) {
        let from = &self.entries;
        let source = Span::of_matrix(from).cast::<T>();
        // SAFETY: every index is within the table, or within its padded copy.
        unsafe {
            if self.cols < width {
                to.zero(from.rows * width);
            }
            if self.sharing == 1 && from.col_stride == 1 {
                for row in 0..from.rows {
                    to.skip(row * width).copy_from(source.at(row * from.row_stride, self.cols), self.cols);
                }
                return;
            }
            for col in 0..self.cols {
                let entry = if self.sharing == 1 { col } else { (self.skipped + col) / self.sharing };
                for row in 0..from.rows {
                    to.write(row * width + col, source.read(row * from.row_stride + entry * from.col_stride));
                }
            }
        }
    }
}
