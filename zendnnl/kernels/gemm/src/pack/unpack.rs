//! Turning packed weights back into the bytes that they were made from.

use std::ops::Range;

use zendnnl_base::error::invalid;
use zendnnl_base::format::{Format, INTERLEAVED_COLS};
use zendnnl_base::quantization::Params;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{DataType, MatrixMut, Result};
use zendnnl_ukernel::layout::{RhsFormat, RhsLayout};
use zendnnl_util::partition::chunks;

use super::blocks::BlockMatrix;
use super::layout::{Column, PackedBlock, PackedLayout};
use super::weights::{Packed, PackedMatrix};

impl Packed {
    /// Writes the weights to a K×N matrix, or to an N×K one if `is_transposed`, and each kind of their quantisation
    /// parameters to any G×N table that is given. Everything is checked first.
    pub fn unpack(
        &self,
        weights: Option<&mut MatrixMut<'_>>,
        is_transposed: bool,
        tables: Params<Option<&mut MatrixMut<'_>>>,
    ) -> Result<()> {
        let (info, has_blocks) = (self.info(), Format::of(self.info().data_type).blocks.is_some());
        let mut weights = weights.map(|weights| RawMatrix::from(&*weights));
        if let Some(to) = &mut weights {
            let (rows, cols) = if is_transposed { (info.n, info.k) } else { (info.k, info.n) };
            check_target("output", to, info.data_type, [info.batch, rows, cols])?;
            *to = if is_transposed { to.transposed() } else { *to };
            if has_blocks && to.row_stride != 1 {
                return Err(invalid("output", "blocks that run along K", "blocks that run along N"));
            }
        }
        let tables = self.check_tables(tables, info.n)?;

        // With no rows, there may be more columns than could ever be walked.
        let (weights, has_tables) =
            (weights.filter(|_| info.k > 0), tables.each().iter().flatten().any(|table| !table.is_empty()));
        for item in 0..if weights.is_some() || has_tables { info.batch } else { 0 } {
            let matrix = self.item(item);
            // SAFETY: each target has its part's shape and type, and is borrowed exclusively.
            unsafe {
                if let Some(to) = weights {
                    matrix.unpack(self.row_order.as_deref(), 0..info.n, &to.item(item));
                }
                if let (PackedMatrix::Panels(block), true) = (&matrix, has_tables) {
                    unpack_params(block, 0..info.n, 0, tables.and_then(|table| Some(table.item(item))));
                }
            }
        }
        Ok(())
    }

    /// Writes some columns of one matrix of weights, as the rows of `output` and the columns of any tables.
    pub fn unpack_columns(
        &self,
        cols: &[i32],
        output: &mut MatrixMut<'_>,
        tables: Params<Option<&mut MatrixMut<'_>>>,
    ) -> Result<()> {
        let tables = self.check_tables(tables, cols.len())?;
        let (info, to) = (self.info(), RawMatrix::from(&*output));
        check_target("output", &to, info.data_type, [info.batch, cols.len(), info.k])?;
        if info.batch != 1 || !to.has_dense_rows() {
            return Err(invalid("output", "one matrix with dense rows", "another layout"));
        }
        if let Some(index) = cols.iter().position(|&col| !usize::try_from(col).is_ok_and(|col| col < info.n))
        {
            return Err(invalid(
                format_args!("index {index}"),
                format_args!("one below {}", info.n),
                cols[index],
            ));
        }
        for (row, col) in cols.iter().map(|&col| col as usize).enumerate() {
            let to = to.window(row, 0, 1, info.k).transposed();
            // SAFETY: the row has the column's length and type, and it and the tables are borrowed exclusively.
            unsafe {
                self.item(0).unpack(self.row_order.as_deref(), col..col + 1, &to);
                if let PackedMatrix::Panels(block) = self.item(0) {
                    unpack_params(&block, col..col + 1, row, tables);
                }
            }
        }
        Ok(())
    }

    fn check_tables(
        &self,
        tables: Params<Option<&mut MatrixMut<'_>>>,
        cols: usize,
    ) -> Result<Params<Option<RawMatrix>>> {
        let (info, tables) = (self.info(), tables.and_then(|table| Some(RawMatrix::from(&*table))));
        let names = Params { scales: "scales", zero_points: "zero points", offsets: "offsets" };
        for ((table, param), name) in tables.zip(info.params).zip(names).each() {
            let Some(table) = table else { continue };
            let Some(param) = param.filter(|_| Format::of(info.data_type).blocks.is_none()) else {
                return Err(invalid(name, "none, as the weights have no such table", "a matrix"));
            };
            let groups = if param.is_grouped { info.k.div_ceil(info.group_size) } else { 1 };
            check_target(name, &table, param.data_type, [info.batch, groups, cols])?;
        }
        Ok(tables)
    }
}

fn check_target(name: &str, matrix: &RawMatrix, data_type: DataType, shape: [usize; 3]) -> Result<()> {
    let describe = |data_type, [batch, rows, cols]: [usize; 3]| match batch {
        1 => format!("{rows}x{cols} of {data_type}"),
        _ => format!("{batch} times {rows}x{cols} of {data_type}"),
    };
    match (matrix.data_type, [matrix.batch, matrix.rows, matrix.cols]) {
        found if found == (data_type, shape) => Ok(()),
        (found_type, found) => Err(invalid(name, describe(data_type, shape), describe(found_type, found))),
    }
}

impl PackedMatrix<'_> {
    /// Writes some of its columns to a matrix of K rows, with row `i` as row `row_order[i]`.
    ///
    /// # Safety
    /// That has their number and type, with any blocks along K, and is writable and apart from it.
    pub(super) unsafe fn unpack(&self, row_order: Option<&[u32]>, cols: Range<usize>, to: &RawMatrix) {
        // SAFETY: both have the same conditions.
        unsafe {
            match self {
                Self::Panels(block) => unpack_panels(block, row_order, cols, to),
                Self::Blocks(blocks) => unpack_blocks(blocks, cols, to),
                Self::Columns(matrix) => {
                    copy_floats(&matrix.window(0, cols.start, matrix.rows, cols.len()), to)
                }
            }
        }
    }
}

/// Copies the bits of a matrix of floats.
///
/// # Safety
/// It is readable. The target has its shape and type, and is writable and apart from it.
pub(super) unsafe fn copy_floats(from: &RawMatrix, to: &RawMatrix) {
    for (row, col) in (0..from.cols).flat_map(|col| (0..from.rows).map(move |row| (row, col))) {
        // SAFETY: both have this element.
        unsafe { to.at(row, col).copy_from_nonoverlapping(from.at(row, col), from.data_type.bytes_for(1)) };
    }
}

/// # Safety
/// The conditions of [`PackedMatrix::unpack`] hold.
unsafe fn unpack_panels(
    block: &PackedBlock<'_>,
    row_order: Option<&[u32]>,
    all_cols: Range<usize>,
    to: &RawMatrix,
) {
    let PackedLayout { rhs: RhsLayout { format, nr, .. }, info, .. } = *block.layout;
    let (size, flip) = (info.data_type.bytes_for(1), Format::of(info.data_type).quant_offset() as u8);
    for cols in chunks(all_cols.clone(), nr) {
        let columns: Vec<_> = cols.clone().map(|col| Column::of(block, col)).collect();
        for index in 0..info.k {
            let row = row_order.map_or(index, |order| order[index] as usize);
            for (col, column) in (cols.start - all_cols.start..).zip(&columns) {
                // SAFETY: this row and column are within both matrices.
                unsafe {
                    let (source, target) =
                        (column.at(index / format.kr()).add(index % format.kr() * size), to.at(row, col));
                    match format {
                        RhsFormat::Int8 | RhsFormat::Fp8 => *target = *source ^ flip,
                        RhsFormat::Int4 => {
                            let (nibble, shift) =
                                (((*source >> column.shift) & 0xf) ^ flip, to.index(row, col) % 2 * 4);
                            *target = (*target & !(0xf << shift)) | (nibble << shift);
                        }
                        _ => target.copy_from_nonoverlapping(source, size),
                    }
                }
            }
        }
    }
}

/// # Safety
/// The conditions of [`PackedMatrix::unpack`] hold.
unsafe fn unpack_blocks(blocks: &BlockMatrix, cols: Range<usize>, to: &RawMatrix) {
    let cells = to.format().cells();
    for (index, col) in cols.enumerate() {
        let (lane, target) = (col % INTERLEAVED_COLS, to.at(0, index));
        // SAFETY: every cell lies within the column's bytes, and within its panel's.
        unsafe {
            if col >= blocks.interleaved_cols {
                target
                    .copy_from_nonoverlapping(blocks.column(col).at(0, blocks.col_stride), blocks.col_stride);
                continue;
            }
            let mut offset = 0;
            while offset < blocks.col_stride {
                let (_, size) = cells.containing(offset % cells.block_bytes);
                let source = blocks.column(col - lane).at(INTERLEAVED_COLS * offset + size * lane, size);
                target.add(offset).copy_from_nonoverlapping(source, size);
                offset += size;
            }
        }
    }
}

/// Writes the entries of some columns, from column `first` of each table on.
///
/// # Safety
/// Each table has the type and the groups of one of the block's, and room for those columns, and is writable.
unsafe fn unpack_params(
    block: &PackedBlock<'_>,
    wanted: Range<usize>,
    first: usize,
    tables: Params<Option<RawMatrix>>,
) {
    let (n, nr) = (block.layout.info.n, block.layout.rhs.nr);
    for panel in chunks(wanted.start - wanted.start % nr..n.min(wanted.end.next_multiple_of(nr)), nr) {
        let cols = panel.start.max(wanted.start)..panel.end.min(wanted.end);
        for (from, to) in block.params(0, &panel).tables.zip(tables).each() {
            let Some(to) = to else { continue };
            let size = to.data_type.bytes_for(1);
            for (row, col) in (0..to.rows).flat_map(|row| cols.clone().map(move |col| (row, col))) {
                // SAFETY: the panel has an entry for each of its columns in each group.
                unsafe {
                    let source = from.start.add(row * from.stride + (col - panel.start) * size);
                    to.at(row, first + col - wanted.start).copy_from_nonoverlapping(source, size);
                }
            }
        }
    }
}
