//! The scales, zero points and offsets of B, as micro-kernels read them.

use std::ptr::null;

use zendnnl_base::DataType::{self, F32};
use zendnnl_base::matmul::WeightsInfo;
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::Simd;

use super::panels::Geometry;
use crate::{codes, elements};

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

impl Table {
    pub const ABSENT: Self = Self { start: null(), data_type: F32, stride: 0, panel_stride: 0 };

    /// Whether part of a caller's table can be read where it lies, in whole vectors.
    #[inline]
    pub fn is_readable(table: &RawMatrix, geometry: Geometry) -> bool {
        table.col_stride == 1 && geometry.whole_vectors(table.cols) == table.cols
    }

    /// One with dense rows, which starts at the strip's first column.
    #[inline]
    pub fn of_rows(rows: &RawMatrix, geometry: Geometry) -> Self {
        let (data_type, start) = (rows.data_type, rows.at(0, 0));
        let stride = if rows.rows > 1 { data_type.bytes_for(rows.row_stride) } else { 0 };
        Self { start, data_type, stride, panel_stride: data_type.bytes_for(geometry.panel_cols) }
    }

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

    /// At a row of the weights. The tables are at that row's group.
    #[inline]
    pub fn new(info: &WeightsInfo, row: usize, [scales, zero_points, offsets]: [Table; 3]) -> Self {
        let WeightsInfo { k, group_size: size, data_type, .. } = *info;
        let end = if info.has_groups() { k.min((row / size + 1) * size) } else { k };
        let midpoint = codes::midpoint(data_type);
        Self { scales, zero_points, offsets, midpoint, left: end - row, size, beyond: k - end }
    }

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
        self.left = self.size.min(self.beyond);
        self.beyond -= self.left;
        for table in [&mut self.scales, &mut self.zero_points, &mut self.offsets] {
            table.start = table.start.wrapping_add(table.stride);
        }
        true
    }
}

/// Copies a table into dense rows of `width` entries, which are padded with zeros.
///
/// # Safety
/// The table is readable, and `to` has room for those rows.
pub unsafe fn copy(from: &RawMatrix, to: *mut u8, width: usize) {
    // SAFETY: each type has the size of the entries.
    unsafe {
        match from.data_type.bytes_for(1) {
            1 => copy_as::<u8>(from, to.cast(), width),
            2 => copy_as::<u16>(from, to.cast(), width),
            _ => copy_as::<u32>(from, to.cast(), width),
        }
    }
}

unsafe fn copy_as<T>(from: &RawMatrix, target: *mut T, width: usize) {
    let source = from.at(0, 0).cast::<T>();
    // SAFETY: every index is within the table, or within its padded copy.
    unsafe {
        if from.cols < width {
            target.write_bytes(0, from.rows * width);
        }
        if from.col_stride == 1 {
            for row in 0..from.rows {
                target.add(row * width).cast::<u8>().copy_from_nonoverlapping(
                    source.add(row * from.row_stride).cast(),
                    from.cols * size_of::<T>(),
                );
            }
            return;
        }
        for col in 0..from.cols {
            for row in 0..from.rows {
                target.add(row * width + col).write_unaligned(
                    source.add(row * from.row_stride + col * from.col_stride).read_unaligned(),
                );
            }
        }
    }
}
