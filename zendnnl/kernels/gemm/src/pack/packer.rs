//! Making [`Packed`] weights, at once or from pieces.

use std::ops::Range;

use zendnnl_base::Result;
use zendnnl_base::error::invalid;
use zendnnl_base::format::INTERLEAVED_COLS;
use zendnnl_base::matmul::{PlainWeights, WeightsInfo};
use zendnnl_base::raw::RawMatrix;
use zendnnl_runtime::{AlignedBuffer, Lifetime};
use zendnnl_ukernel::blocks::Streams;
use zendnnl_ukernel::layout::RhsFormat;
use zendnnl_util::parallel::Parallelism;
use zendnnl_util::partition::{Partition, chunks, consecutive};
use zendnnl_util::{Machine, Span};

use super::blocks::BlockMatrix;
use super::rhs::{PackRhs, PlainMatrix};
use super::unpack::copy_floats;
use super::weights::{GivenMemory, Layout, Memory, Packed, PackedMatrix};
use crate::kernels::Kernels;

/// Every piece but the last has a multiple of these columns, which is whole panels for any kernel.
pub const PIECE_COLS: usize = 64;

/// The columns that one task packs.
const TASK_COLS: usize = 256;

const CYCLES_PER_BYTE: f64 = 0.1;

/// Where packed weights go.
pub enum Destination {
    /// Into memory of their own.
    Allocated(Lifetime),
    /// Into the caller's.
    Given(GivenMemory),
}

/// Packed weights whose first columns are filled.
pub struct Packer {
    kernels: Kernels,
    machine: Machine,
    packed: Packed,
    filled: usize,
}

impl Packer {
    /// The bytes that `n` columns like those of `piece` take once they are packed. Nothing is read.
    pub fn size(machine: &Machine, piece: &PlainWeights<'_>, n: usize) -> Result<usize> {
        let info = WeightsInfo { n, ..piece.check()? };
        let bytes = layout(Kernels::of(machine), &info).bytes().saturating_mul(info.batch);
        if bytes > isize::MAX as usize {
            return Err(invalid("cols", "weights that fit the address space", n));
        }
        Ok(bytes)
    }

    /// Makes room for `n` columns like those of `piece`. Nothing is read.
    pub fn new(
        machine: &Machine,
        piece: &PlainWeights<'_>,
        n: usize,
        destination: Destination,
    ) -> Result<Self> {
        Self::with_kernels(Kernels::of(machine), machine, piece, n, destination)
    }

    pub(crate) fn with_kernels(
        kernels: Kernels,
        machine: &Machine,
        piece: &PlainWeights<'_>,
        n: usize,
        destination: Destination,
    ) -> Result<Self> {
        let layout = layout(kernels, &WeightsInfo { n, ..piece.check()? });
        let bytes = layout.bytes().saturating_mul(layout.info().batch);
        let (memory, matrices) = match destination {
            Destination::Given(memory) => Memory::given(memory, bytes)?,
            Destination::Allocated(lifetime) => {
                let buffer = AlignedBuffer::with_lifetime(bytes, "packed weights", lifetime)?;
                let matrices = Span::new(buffer.start(), bytes);
                (Memory::Own(buffer), matrices)
            }
        };
        let packed =
            Packed { isa: machine.isa, layout, matrices, borrowed_params: None, row_order: None, memory };
        Ok(Self { kernels, machine: machine.clone(), packed, filled: 0 })
    }

    /// Packs the next columns. After an error, it is as it was before.
    pub fn push(&mut self, piece: &PlainWeights<'_>) -> Result<()> {
        let (found, info) = (piece.check()?, self.packed.info());
        let left = info.n - self.filled;
        if (WeightsInfo { n: info.n, ..found }) != *info {
            return Err(invalid("piece", format_args!("{info}, as the first"), found));
        }
        if found.n > left || (found.n < left && !found.n.is_multiple_of(PIECE_COLS)) {
            let expected =
                format_args!("the {left} columns that are left, or fewer in a multiple of {PIECE_COLS}");
            return Err(invalid("piece", expected, found.n));
        }
        let has_squares =
            piece.tables.each().iter().flatten().any(|table| (2..found.n).contains(&table.cols()));
        if let Some(side) =
            piece.tables.group_size.filter(|&side| has_squares && !self.filled.is_multiple_of(side))
        {
            let expected =
                format_args!("a start at a multiple of {side} columns, as it has several square blocks");
            return Err(invalid("piece", expected, self.filled));
        }
        // SAFETY: the piece is checked, and nothing else has the packed weights yet.
        unsafe {
            fill(self.kernels, &self.machine, piece, self.filled, &self.packed.layout, self.packed.matrices)
        }?;
        self.filled += found.n;
        Ok(())
    }

    /// The weights, once every column is packed.
    pub fn finish(self) -> Result<Packed> {
        match self.packed.info().n {
            n if n == self.filled => Ok(self.packed),
            n => Err(invalid("pieces", format_args!("{n} columns in all"), self.filled)),
        }
    }

    /// Packs a piece that is all of the weights.
    pub(crate) fn whole(mut self, weights: &PlainWeights<'_>) -> Result<Packed> {
        self.push(weights)?;
        self.finish()
    }
}

fn layout(kernels: Kernels, info: &WeightsInfo) -> Layout {
    Layout::new(kernels.registry.float(RhsFormat::of(info.data_type)).rhs, info)
}

/// Packs a piece as the columns from `first_col` on, of a batch of matrices.
///
/// # Safety
/// The piece is checked, fits the layout there, and starts and ends at whole panels. The layout is that of the kernels,
/// and the memory is writable and apart from the piece.
pub(super) unsafe fn fill(
    kernels: Kernels,
    machine: &Machine,
    piece: &PlainWeights<'_>,
    first_col: usize,
    layout: &Layout,
    memory: Span<u8>,
) -> Result<()> {
    let (info, n) = (layout.info(), piece.matrix.cols());
    if layout.bytes() == 0 || info.batch == 0 || n == 0 {
        return Ok(());
    }
    let parts = Partition::at_most(n, PIECE_COLS, TASK_COLS);
    let cycles = info.data_type.bytes_for(info.k) as f64 * n as f64 * info.batch as f64 * CYCLES_PER_BYTE;
    let threads = Parallelism::new(cycles, machine.executor.threads()).threads;
    let count = info.batch * parts.count();
    machine.executor.run(threads, count, 0, &|tasks, _| {
        // A page goes to the NUMA node that first writes it, and a GEMM shares out the columns in the same way.
        for task in tasks.map(|task| consecutive(task, count, threads)) {
            let (item, cols) = (task / parts.count(), parts.part(task % parts.count()));
            let (from, cols) =
                (&PlainMatrix::piece(piece, item, first_col), first_col + cols.start..first_col + cols.end);
            // SAFETY: this task alone writes these panels.
            unsafe {
                match &layout.matrix(memory.skip(item * layout.bytes())) {
                    PackedMatrix::Blocks(to) => {
                        interleave(kernels, &from.part(&(0..info.k), &cols), to, cols)
                    }
                    PackedMatrix::Columns(to) => copy_floats(&from.matrix, to),
                    PackedMatrix::Panels(to) => {
                        let (kernel, vector) = (kernels.registry.float(to.layout.rhs.format), kernels.vector);
                        PackRhs { kernel, vector, from, to, end_row: info.k, sums_columns: true }.run(cols)
                    }
                }
            }
        }
    })
}

/// Packs some blocks as the columns `cols` of a matrix.
///
/// # Safety
/// The blocks are readable, and those columns start a panel, are writable, and are apart from them.
unsafe fn interleave(kernels: Kernels, from: &RawMatrix, to: &BlockMatrix, cols: Range<usize>) {
    let (format, first) = (from.format(), cols.start);
    let (interleave, stride) =
        (kernels.routines.blocks[format.codec_index()].interleave, format.bytes_for(from.col_stride));
    // SAFETY: a panel takes as many bytes as its columns.
    unsafe {
        for panel in chunks(cols, INTERLEAVED_COLS) {
            if panel.start < to.interleaved_cols {
                let target = to.column(panel.start).at(0, INTERLEAVED_COLS * to.col_stride);
                interleave(
                    from.at(0, panel.start - first),
                    stride,
                    format.blocks_in(from.rows),
                    target,
                    &mut Streams::idle(target),
                );
            } else {
                for col in panel {
                    to.column(col).copy_from(from.at(0, col - first), to.col_stride);
                }
            }
        }
    }
}
