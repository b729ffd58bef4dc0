//! Weights that are packed into the caller's memory, without their tables, which come with each product.

use zendnnl_base::DataType::*;
use zendnnl_base::error::invalid;
use zendnnl_base::matmul::{PlainWeights, WeightsInfo};
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Matrix, MatrixMut, Result, data_type};
use zendnnl_runtime::{AlignedBuffer, Lifetime};

use super::Packed;
use super::kernel::Family;
use super::pack::{Unpacked, pack_table};
use super::panels::{Format, PanelLayout, Panels};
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

/// The bytes that a matrix of this shape and type takes: a multiple of 64. Nothing is read.
pub fn size(machine: &Machine, b: &Matrix<'_>) -> Result<usize> {
    Ok(PanelLayout::bare(Family::of(machine.level).geometry, &check(&(*b).into())?).bytes)
}

/// Packs a matrix.
///
/// # Safety
/// Its [`size`] is writable at `to`, which may overlap it.
pub unsafe fn write(machine: &Machine, b: &Matrix<'_>, to: *mut u8) -> Result<()> {
    let (bytes, packed) = (size(machine, b)?, super::pack(machine, &(*b).into(), Lifetime::Brief)?);
    // SAFETY: weights without tables are bare, and the caller vouches for the target.
    unsafe { to.copy_from_nonoverlapping(packed.memory.start(), bytes) };
    Ok(())
}

/// Packs the tables of weights whose matrix gives only the address, shape and type of what [`write`] made.
///
/// # Safety
/// That was made for this machine, and stays as it is for as long as the result is used.
pub unsafe fn adopt(machine: &Machine, weights: &PlainWeights<'_>) -> Result<Packed> {
    let (family, info, from) = (Family::of(machine.level), check(weights)?, Unpacked::new(weights, 0));
    let layout = PanelLayout::new(family.geometry, &info, info.k, info.n);
    let memory = AlignedBuffer::with_lifetime(layout.table_bytes(), "packed weights", Lifetime::Lasting)?;
    let layout = layout.with_tables_at(memory.start());
    let panels = Panels { layout: &layout, start: from.matrix.start, first_row: 0, first_col: 0 };
    for which in (0..3).filter(|&which| info.tables[which].is_some()) {
        for cols in chunks(0..info.n, family.geometry.panel_cols) {
            // SAFETY: the tables are checked views, and only the new memory is written.
            unsafe { pack_table(&from, which, &panels, &(0..info.k), &cols) };
        }
    }
    Ok(Packed { isa: family.isa, layout, start: panels.start.expose_provenance(), memory })
}

/// Turns what [`write`] made back into the matrix.
///
/// # Safety
/// That was made for this machine, from a matrix of the output's shape and type. It may overlap the output.
pub unsafe fn read(machine: &Machine, from: *const u8, output: &mut MatrixMut<'_>) -> Result<()> {
    let (to, info) = (RawMatrix::from(&*output), check(&output.as_matrix().into())?);
    let layout @ PanelLayout { geometry, format, .. } =
        PanelLayout::bare(Family::of(machine.level).geometry, &info);
    if to.is_empty() {
        return Ok(());
    }
    let copy = AlignedBuffer::new(layout.bytes, "a copy of the packed weights")?;
    let panels = Panels { layout: &layout, start: copy.start(), first_row: 0, first_col: 0 };
    let (size, flip) = (info.data_type.bytes_for(1), codes::midpoint(info.data_type) as u8);
    // SAFETY: the caller vouches for the source, and the output is a checked view.
    unsafe {
        copy.start().copy_from_nonoverlapping(from, layout.bytes);
        for cols in chunks(0..info.n, geometry.panel_cols) {
            for row in 0..info.k {
                let part = row % format.depth();
                let step = panels.strip(row - part, &cols).start.add(part * size);
                for (i, col) in cols.clone().enumerate() {
                    let (target, vector) = (to.at(row, col), i / geometry.lanes);
                    match format {
                        Format::Bytes => *target = *step.add(4 * i) ^ flip,
                        Format::Nibbles => {
                            let byte = *step.add(4 * (vector / 2 * geometry.lanes + i % geometry.lanes));
                            let (nibble, shift) =
                                (((byte >> (vector % 2 * 4)) & 0xf) ^ flip, to.index(row, col) % 2 * 4);
                            *target = (*target & !(0xf << shift)) | (nibble << shift);
                        }
                        _ => target.copy_from_nonoverlapping(step.add(i * format.bytes()), size),
                    }
                }
            }
        }
    }
    Ok(())
}
