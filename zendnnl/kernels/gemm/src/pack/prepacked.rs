//! Weights that are packed into the caller's memory. Their quantisation parameters come with each call instead.
//!
//! That memory has no header, so that it can take the place of its source, and so it cannot say what it was packed for.
//! It always has the layout of the CPU's best kernels. A context that is capped below those converts it in each call.
//! Blocks hold their own parameters. They and narrow weights have a layout that all kernels read.

use zendnnl_base::error::invalid;
use zendnnl_base::matmul::{PlainWeights, WeightsInfo};
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Matrix, MatrixMut, Result};
use zendnnl_runtime::{AlignedBuffer, Lifetime};
use zendnnl_simd::{CACHE_LINE, CpuIsa};
use zendnnl_ukernel::Registry;
use zendnnl_ukernel::layout::{LANE_BYTES, RhsFormat, RhsLayout};
use zendnnl_util::partition::chunks;
use zendnnl_util::{Machine, Span};

use super::layout::{Column, PackedBlock, PackedLayout};
use super::packer;
use super::rhs::PlainMatrix;
use super::weights::{Layout, Memory, Packed, PackedMatrix};
use crate::kernels::Kernels;

fn check(weights: &PlainWeights<'_>) -> Result<WeightsInfo> {
    if weights.matrix.batch() != 1 {
        return Err(invalid(
            "prepacked weights",
            "one matrix",
            format_args!("a batch of {}", weights.matrix.batch()),
        ));
    }
    weights.check()
}

fn rhs_layout(isa: CpuIsa, info: &WeightsInfo) -> RhsLayout {
    Registry::new(isa).float(RhsFormat::of(info.data_type)).rhs
}

/// The layout of the caller's memory.
fn stored_layout(info: &WeightsInfo) -> Layout {
    match Layout::new(rhs_layout(CpuIsa::best(None), info), info) {
        Layout::Panels(layout) => Layout::Panels(PackedLayout::without_params(layout.rhs, info)),
        other => other,
    }
}

/// The bytes that a matrix of this shape and type takes. Nothing is read.
pub fn size(b: &Matrix<'_>) -> Result<usize> {
    Ok(stored_layout(&check(&(*b).into())?).bytes())
}

/// Packs a matrix.
///
/// # Safety
/// Its [`size`] is writable at `to`, which may overlap it.
pub unsafe fn write(machine: &Machine, b: &Matrix<'_>, to: *mut u8) -> Result<()> {
    let (layout, from) = (stored_layout(&check(&(*b).into())?), RawMatrix::from(b));
    let to = Span::new(to, layout.bytes());
    let is_apart = from.is_empty()
        || to.hint(layout.bytes()) <= from.at(0, 0)
        || to.hint(0) >= from.at(from.rows - 1, from.cols - 1).wrapping_add(from.format().block_bytes);
    if is_apart && matches!(layout, Layout::Blocks(_)) {
        // SAFETY: the matrix is checked, and is the whole of the layout.
        return unsafe { packer::fill(Kernels::of(machine), machine, &(*b).into(), 0, &layout, to) };
    }
    let packed = crate::pack(machine, &(*b).into(), Lifetime::Brief)?;
    // SAFETY: neither layout has parameters, and the new copy does not overlap the target.
    unsafe {
        match (packed.item(0), layout.matrix(to)) {
            // A plain copy would also hand out the padding, which holds whatever the allocator left there.
            (PackedMatrix::Panels(from), PackedMatrix::Panels(to)) => convert(&from, &to),
            // The context's vectors are too short for it to find them narrow.
            (from @ PackedMatrix::Panels(_), PackedMatrix::Columns(to)) => from.unpack(None, 0..to.cols, &to),
            _ => to.copy_from(packed.matrices.at(0, layout.bytes()), layout.bytes()),
        }
    }
    Ok(())
}

/// Weights whose matrix gives only the address, shape and type of what [`write`] made. They borrow that memory, and
/// their tables too, as far as the machine's kernels can read those where they lie.
///
/// # Safety
/// The memory and the tables stay as they are for as long as the result is used.
pub unsafe fn adopt(machine: &Machine, weights: &PlainWeights<'_>) -> Result<Packed> {
    let (info, from) = (check(weights)?, PlainMatrix::new(weights, 0));
    let adopted = |layout, matrices, borrowed_params, memory| {
        Ok(Packed { isa: machine.isa, layout, matrices, borrowed_params, row_order: None, memory })
    };
    let (stored, rhs) = match stored_layout(&info) {
        Layout::Panels(stored) => (stored, rhs_layout(machine.isa, &info)),
        other => {
            return adopted(other, Span::new(from.matrix.start, other.bytes()), None, Memory::Borrowed);
        }
    };
    let (layout, width) = (PackedLayout::with_borrowed_params(rhs, &info), rhs.whole_vectors(info.n));

    let panel_bytes = if stored.rhs == rhs { 0 } else { layout.bytes };
    let tables = from.params(&info, &(0..info.k), &(0..info.n));
    let copy_bytes = tables.map(|table| {
        let copied = table.filter(|table| !table.is_readable(rhs));
        copied.map_or(0, |table| table.entries.data_type.bytes_for(table.entries.rows.saturating_mul(width)))
    });
    let with_padding = |total: usize, bytes: usize| total.saturating_add(bytes).saturating_add(CACHE_LINE);
    let memory =
        AlignedBuffer::new(copy_bytes.each().into_iter().fold(panel_bytes, with_padding), "packed weights")?;

    let (mut panels, mut free) =
        (Span::new(from.matrix.start, stored.bytes), Span::new(memory.start(), memory.size()));
    if panel_bytes > 0 {
        let converted = PackedLayout::without_params(rhs, &info);
        // SAFETY: the caller's memory has the stored layout, and the new memory starts with room for the other.
        unsafe { convert(&PackedBlock::whole(&stored, panels), &PackedBlock::whole(&converted, free)) };
        (panels, free) = (free.part(0, panel_bytes), free.skip(panel_bytes));
    }
    let tables = tables.zip(copy_bytes).map(|(table, bytes)| {
        let Some(table) = table.filter(|_| bytes > 0) else { return table.map(|table| table.entries) };
        let target = free.part(0, bytes);
        free = free.skip(bytes.next_multiple_of(CACHE_LINE));
        // SAFETY: the table is a checked view, and the new memory has room for each copy.
        Some(unsafe { table.copy(target, width) })
    });
    adopted(Layout::Panels(layout), panels, Some(tables), Memory::Own(memory))
}

/// Turns what [`write`] made back into the matrix.
///
/// # Safety
/// That was made from a matrix of the output's shape and type. It may overlap the output.
pub unsafe fn read(from: *const u8, output: &mut MatrixMut<'_>) -> Result<()> {
    let (to, info) = (RawMatrix::from(&*output), check(&output.as_matrix().into())?);
    let layout = stored_layout(&info);
    if to.is_empty() {
        return Ok(());
    }
    let copy = AlignedBuffer::new(layout.bytes(), "a copy of the packed weights")?;
    let memory = Span::new(copy.start(), layout.bytes());
    // SAFETY: the copy has the layout's bytes, and the output was checked as weights are.
    unsafe {
        memory.copy_from(from, layout.bytes());
        layout.matrix(memory).unpack(None, 0..info.n, &to);
    }
    Ok(())
}

/// Copies weights without parameters into panels of any other width, and pads those with zeros.
///
/// # Safety
/// The source is readable, the target is writable, and they do not overlap.
unsafe fn convert(from: &PackedBlock<'_>, to: &PackedBlock<'_>) {
    /// So many columns are adjacent in every layout: the lanes of the narrowest vector.
    const COLS: usize = 4;
    let PackedLayout { rhs: RhsLayout { format, nr, .. }, info, .. } = *from.layout;
    // With no rows, there may be more columns than could ever be walked.
    let n = if info.k == 0 { 0 } else { info.n };
    // SAFETY: both layouts have every step of these columns, as they pad to whole vectors.
    unsafe {
        to.memory.zero(to.layout.bytes);
        for cols in chunks(0..n, nr.max(to.layout.rhs.nr)) {
            let pairs: Vec<_> =
                cols.step_by(COLS).map(|col| [from, to].map(|block| Column::of(block, col))).collect();
            for step in 0..format.steps(info.k) {
                for [source, target] in &pairs {
                    let (from, to) = (source.at(step), target.at(step));
                    match format {
                        RhsFormat::F16 => to.copy_from_nonoverlapping(from, COLS * format.step_bytes()),
                        RhsFormat::Int4 => {
                            let (from, to) = (from.cast::<u128>(), to.cast::<u128>());
                            let quants =
                                (from.read_unaligned() >> source.shift) & u128::from_ne_bytes([0xf; _]);
                            to.write_unaligned(to.read_unaligned() | (quants << target.shift));
                        }
                        _ => to.copy_from_nonoverlapping(from, COLS * LANE_BYTES),
                    }
                }
            }
        }
        if let (Some(from), Some(to)) = (from.column_sums(0), to.column_sums(0)) {
            to.copy_from(from.at(0, info.n), info.n);
        }
    }
}
