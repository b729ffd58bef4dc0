//! Weights that are packed into the caller's memory, without their tables, which come with each product.
//!
//! That memory has no header, so that it can take the place of its source, and so cannot say what it was packed
//! for. It always has the panels of the CPU's best level. A context that is capped below that converts them.

use zendnnl_base::DataType::*;
use zendnnl_base::error::invalid;
use zendnnl_base::matmul::{PlainWeights, WeightsInfo};
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Matrix, MatrixMut, Result, data_type};
use zendnnl_runtime::{AlignedBuffer, Lifetime};
use zendnnl_simd::{CACHE_LINE, Level};

use super::Packed;
use super::kernel::Family;
use super::pack::Unpacked;
use super::panels::{Format, Geometry, PanelLayout, Panels, WORD};
use super::tables::{self, Table};
use crate::split::chunks;
use crate::{Machine, codes};

fn check(weights: &PlainWeights<'_>) -> Result<WeightsInfo> {
    data_type::check("prepacked weights", weights.matrix.data_type(), &[F32, Bf16, F16, S8, U8, S4, U4])?;
    if weights.matrix.batch() != 1 {
        return Err(invalid(
            "prepacked weights",
            "one matrix",
            format_args!("a batch of {}", weights.matrix.batch()),
        ));
    }
    weights.check()
}

fn geometry() -> Geometry {
    Family::of(Level::best(None)).geometry
}

/// The bytes that a matrix of this shape and type takes: a multiple of 64. Nothing is read.
pub fn size(b: &Matrix<'_>) -> Result<usize> {
    Ok(PanelLayout::bare(geometry(), &check(&(*b).into())?).bytes)
}

/// Packs a matrix.
///
/// # Safety
/// Its [`size`] is writable at `to`, which may overlap it.
pub unsafe fn write(machine: &Machine, b: &Matrix<'_>, to: *mut u8) -> Result<()> {
    let layout = PanelLayout::bare(geometry(), &check(&(*b).into())?);
    let packed = super::pack(machine, &(*b).into(), Lifetime::Brief)?;
    // A plain copy would also hand out the padding, which holds whatever the allocator left there.
    // SAFETY: weights without tables are bare, and the copy is apart from the target.
    unsafe { convert(&Panels::whole(&packed.layout, packed.memory.start()), &Panels::whole(&layout, to)) };
    Ok(())
}

/// Weights whose matrix gives only the address, shape and type of what [`write`] made. They borrow it, and
/// their tables too, as far as the machine's kernels can read those where they lie.
///
/// # Safety
/// The memory and the tables stay as they are for as long as the result is used.
pub unsafe fn adopt(machine: &Machine, weights: &PlainWeights<'_>) -> Result<Packed> {
    let (family, info, from) = (Family::of(machine.level), check(weights)?, Unpacked::new(weights, 0));
    let (given, layout) =
        (PanelLayout::bare(geometry(), &info), PanelLayout::with_lent_tables(family.geometry, &info));
    let mut tables = [0, 1, 2].map(|which| from.table(which, &info, &(0..info.k), &(0..info.n)));

    let width = family.geometry.whole_vectors(info.n);
    let panel_bytes = if given.geometry == layout.geometry { 0 } else { layout.bytes };
    let table_bytes = tables.map(|table| {
        let copied = table.filter(|table| !Table::is_readable(table, family.geometry));
        copied.map_or(0, |table| table.data_type.bytes_for(table.rows.saturating_mul(width)))
    });
    let with_padding = |total: usize, bytes: usize| total.saturating_add(bytes).saturating_add(CACHE_LINE);
    let memory =
        AlignedBuffer::new(table_bytes.into_iter().fold(panel_bytes, with_padding), "packed weights")?;

    let (mut start, mut free) = (from.matrix.start, memory.start().wrapping_add(panel_bytes));
    // SAFETY: the new memory has room for each copy, and the tables are checked views.
    unsafe {
        if panel_bytes > 0 {
            convert(
                &Panels::whole(&given, start),
                &Panels::whole(&PanelLayout::bare(layout.geometry, &info), memory.start()),
            );
            start = memory.start();
        }
        for (table, bytes) in tables.iter_mut().zip(table_bytes) {
            if let Some(table) = table.as_mut().filter(|_| bytes > 0) {
                tables::copy(table, free, width);
                *table = RawMatrix::new(free, table.data_type, table.rows, width, width);
                free = free.add(bytes.next_multiple_of(CACHE_LINE));
            }
        }
    }
    Ok(Packed {
        isa: family.isa,
        layout,
        start: start.expose_provenance(),
        lent_tables: Some(tables),
        memory,
    })
}

/// Turns what [`write`] made back into the matrix.
///
/// # Safety
/// That was made from a matrix of the output's shape and type. It may overlap the output.
pub unsafe fn read(from: *const u8, output: &mut MatrixMut<'_>) -> Result<()> {
    let (to, info) = (RawMatrix::from(&*output), check(&output.as_matrix().into())?);
    let layout @ PanelLayout { geometry, format, .. } = PanelLayout::bare(geometry(), &info);
    if to.is_empty() {
        return Ok(());
    }
    let copy = AlignedBuffer::new(layout.bytes, "a copy of the packed weights")?;
    let panels = Panels::whole(&layout, copy.start());
    let (size, flip) = (info.data_type.bytes_for(1), codes::midpoint(info.data_type) as u8);
    // SAFETY: the copy has the layout's bytes, and the output is a checked view.
    unsafe {
        copy.start().copy_from_nonoverlapping(from, layout.bytes);
        for cols in chunks(0..info.n, geometry.panel_cols) {
            let columns: Vec<_> = cols.clone().map(|col| Column::of(&panels, col)).collect();
            for row in 0..info.k {
                for (col, column) in cols.clone().zip(&columns) {
                    let source = column.at(row / format.depth()).add(row % format.depth() * size);
                    let target = to.at(row, col);
                    match format {
                        Format::Bytes => *target = *source ^ flip,
                        Format::Nibbles => {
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
    Ok(())
}

/// Where a column lies in the panels.
struct Column {
    start: *mut u8,
    stride: usize,
    /// With 4 bits, to its half of each byte.
    shift: usize,
}

impl Column {
    fn of(panels: &Panels<'_>, col: usize) -> Self {
        let PanelLayout { geometry: Geometry { lanes, panel_cols }, format, info, .. } = *panels.layout;
        let (first, index) = (col - col % panel_cols, col % panel_cols);
        let strip = panels.strip(0, &(first..info.n.min(first + panel_cols)));
        let (offset, shift) = match format {
            Format::Nibbles => ((index / lanes / 2 * lanes + index % lanes) * WORD, index / lanes % 2 * 4),
            _ => (index * format.bytes(), 0),
        };
        Self { start: strip.start.cast_mut().wrapping_add(offset), stride: strip.stride, shift }
    }

    #[inline]
    fn at(&self, step: usize) -> *mut u8 {
        self.start.wrapping_add(step * self.stride)
    }
}

/// Copies bare weights into the panels of any level, and pads those with zeros.
///
/// # Safety
/// Both have the bytes of their layouts, and do not overlap.
unsafe fn convert(from: &Panels<'_>, to: &Panels<'_>) {
    /// So many columns lie side by side at every level.
    const RUN: usize = 4;
    let PanelLayout { format, info, geometry, .. } = *from.layout;
    // SAFETY: both layouts have every step of every run, as they pad to whole vectors.
    unsafe {
        to.start.write_bytes(0, to.layout.bytes);
        // With no rows there may be more columns than could ever be walked.
        for cols in chunks(
            0..if info.k == 0 { 0 } else { info.n },
            geometry.panel_cols.max(to.layout.geometry.panel_cols),
        ) {
            let runs: Vec<_> =
                cols.step_by(RUN).map(|col| [from, to].map(|panels| Column::of(panels, col))).collect();
            for step in 0..format.steps(info.k) {
                for [source, target] in &runs {
                    let (from, to) = (source.at(step), target.at(step));
                    match format {
                        Format::F16 => to.copy_from_nonoverlapping(from, RUN * format.bytes()),
                        Format::Nibbles => {
                            let (from, to) = (from.cast::<u128>(), to.cast::<u128>());
                            let codes =
                                (from.read_unaligned() >> source.shift) & u128::from_ne_bytes([0xf; _]);
                            to.write_unaligned(to.read_unaligned() | (codes << target.shift));
                        }
                        _ => to.copy_from_nonoverlapping(from, RUN * WORD),
                    }
                }
            }
        }
        if let (Some(from), Some(to)) = (from.column_sums(0), to.column_sums(0)) {
            to.cast::<u8>().copy_from_nonoverlapping(from.cast(), info.n * WORD);
        }
    }
}
