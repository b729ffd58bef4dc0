//! Packing B: filling a [`PackedBlock`] from the caller's weights.

use std::ops::Range;

use zendnnl_base::DataType::{U4, U8};
use zendnnl_base::format::{BlockFormat, MAX_BLOCK_LEN, MIN_GROUP_LEN};
use zendnnl_base::matmul::{PlainWeights, WeightsInfo};
use zendnnl_base::quantization::Params;
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_ukernel::layout::{LANE_BYTES, RhsFormat};
use zendnnl_ukernel::pack::RhsPacker;
use zendnnl_ukernel::params::ParamTable;
use zendnnl_ukernel::{Kernel, reader};
use zendnnl_util::machine::VectorOps;
use zendnnl_util::partition::chunks;
use zendnnl_util::quants::{self, BlockUnpacker};
use zendnnl_util::{Rows, Span};

use super::layout::PackedBlock;
use super::params;

/// The rows of row-major weights that are packed side by side. Memory is fastest along a few lines at a time.
const BAND_ROWS: usize = 32;

/// The most columns in a panel of any kernel.
const MAX_NR: usize = 64;

/// One matrix of checked weights that are not packed, and its tables of quantisation parameters.
#[derive(Clone, Copy)]
pub struct PlainMatrix {
    pub matrix: RawMatrix,
    params: Params<Option<RawMatrix>>,
}

impl PlainMatrix {
    #[inline]
    pub fn new(weights: &PlainWeights<'_>, item: usize) -> Self {
        // When the matrices of a batch start again, so do their tables.
        let table_item = item % weights.matrix.batch().max(1);
        let params = weights
            .tables
            .params()
            .and_then(|table| (table.rows() > 0).then(|| raw::of(table).item(table_item)));
        Self { matrix: raw::of(&weights.matrix).item(item), params }
    }

    /// The part of each table that some rows and columns need. A single value is repeated for each column.
    #[inline]
    pub fn params(
        &self,
        info: &WeightsInfo,
        rows: &Range<usize>,
        cols: &Range<usize>,
    ) -> Params<Option<RawMatrix>> {
        self.params.and_then(|table| {
            let groups = if table.rows > 1 {
                rows.start / info.group_size..rows.end.div_ceil(info.group_size)
            } else {
                0..1
            };
            Some(table.broadcast(table.rows, info.n).window(
                groups.start,
                cols.start,
                groups.len(),
                cols.len(),
            ))
        })
    }
}

/// One block to pack, with the functions that do it.
pub struct PackRhs<'a> {
    pub kernel: &'a Kernel,
    pub vector: &'a VectorOps,
    pub from: &'a PlainMatrix,
    /// It has the kernel's layout.
    pub to: &'a PackedBlock<'a>,
    /// The rows from the block's first up to this one are packed.
    pub end_row: usize,
    /// Whether to find the sums of the columns over those rows too.
    pub sums_columns: bool,
}

impl PackRhs<'_> {
    /// Packs some columns, which start a panel, and end one or the matrix.
    ///
    /// # Safety
    /// The CPU has the functions' features, the weights are readable, and no other thread uses those panels.
    pub unsafe fn run(&self, cols: Range<usize>) {
        let (rows, nr) = (self.to.first_row..self.end_row, self.kernel.rhs.nr);
        let band_rows = if reader::is_row_major(&self.from.matrix) { BAND_ROWS } else { usize::MAX };
        // SAFETY: each range lies within the weights and the block, and the quants are packed before they are summed.
        unsafe {
            for rows in chunks(rows.clone(), band_rows) {
                for cols in chunks(cols.clone(), nr) {
                    self.pack_panel(&rows, &cols);
                }
            }
            if let Some(RhsPacker { sum_columns: Some(sum_columns), .. }) = self.kernel.rhs_packer {
                for cols in chunks(cols, nr) {
                    self.copy_params(&rows, &cols);
                    if let Some(sums) = self.to.column_sums(cols.start).filter(|_| self.sums_columns) {
                        let sums = sums.at(0, self.kernel.rhs.whole_vectors(cols.len()));
                        sum_columns(
                            &self.to.micro_panels(&rows, &cols),
                            self.kernel.rhs.format.steps(rows.len()),
                            sums,
                        );
                    }
                }
            }
        }
    }

    /// # Safety
    /// The conditions of [`run`](Self::run) hold, and the columns are one panel's.
    unsafe fn pack_panel(&self, rows: &Range<usize>, cols: &Range<usize>) {
        let part = self.from.matrix.window(rows.start, cols.start, rows.len(), cols.len());
        let panel = self.to.micro_panels(rows, cols);
        // SAFETY: each packer gets the order and the format that it is for, and the panel has room for the part.
        unsafe {
            match (&self.kernel.rhs_packer, &part.format().blocks) {
                (None, _) => {
                    let stride = panel.stride / LANE_BYTES;
                    (self.vector.load)(
                        &part,
                        Rows::new(Span::new(panel.start.cast_mut().cast(), rows.len() * stride), stride),
                    )
                }
                (Some(RhsPacker { blocks: Some(pack), .. }), Some(blocks)) if blocks.is_scale_then_quants => {
                    pack(&part, &panel, &self.to.param_tables(0, cols).scales)
                }
                (Some(packer), Some(blocks)) => self.unpack_blocks(packer, blocks, rows, cols),
                (Some(packer), None) if reader::is_row_major(&self.from.matrix) => {
                    (packer.row_major)(&part, &panel, &ParamTable::ABSENT)
                }
                (Some(packer), None) => (packer.column_major)(&part, &panel, &ParamTable::ABSENT),
            }
        }
    }

    /// Packs one panel of any block format: its blocks become plain u4 or u8 on the stack, and those are packed.
    ///
    /// # Safety
    /// The conditions of [`pack_panel`](Self::pack_panel) hold, and the rows start at a group.
    #[inline(never)]
    unsafe fn unpack_blocks(
        &self,
        packer: &RhsPacker,
        format: &'static BlockFormat,
        rows: &Range<usize>,
        cols: &Range<usize>,
    ) {
        let (mut unpacker, mut staged) = (BlockUnpacker::new(format), [[0u8; MAX_BLOCK_LEN]; MAX_NR]);
        let [mut scales, mut offsets] = [[[0.0f32; MAX_NR]; MAX_BLOCK_LEN / MIN_GROUP_LEN]; 2];
        let (data_type, stride) = match self.kernel.rhs.format {
            RhsFormat::Int4 => (U4, 2 * MAX_BLOCK_LEN),
            _ => (U8, MAX_BLOCK_LEN),
        };
        let mut row = rows.start;
        while row < rows.end {
            let columns = self.from.matrix.window(row, cols.start, rows.end - row, cols.len()).transposed();
            let mut len = 0;
            // SAFETY: every column unpacks the same rows, which fit its row of the staged matrix. The tables have a
            // row of the panel's width for each of their groups.
            unsafe {
                for (col, staged) in staged[..cols.len()].iter_mut().enumerate() {
                    let part = unpacker.unpack(&columns, col, 0);
                    len = part.len;
                    if data_type == U4 {
                        quants::store_nibbles(
                            &part.quants[..len],
                            &RawMatrix::new(staged.as_mut_ptr(), U4, 1, len, 0),
                            0,
                            0,
                        );
                    } else {
                        staged[..len].copy_from_slice(&part.quants[..len]);
                    }
                    for (group, params) in part.params.iter().enumerate() {
                        (scales[group][col], offsets[group][col]) = (params.scale, params.offset);
                    }
                }
                let quants = RawMatrix::new(staged.as_mut_ptr().cast(), data_type, cols.len(), len, stride)
                    .transposed();
                (packer.column_major)(
                    &quants,
                    &self.to.micro_panels(&(row..row + len), cols),
                    &ParamTable::ABSENT,
                );

                let tables = self.to.param_tables((row - self.to.first_row) / format.group_len, cols);
                for (table, values) in [(tables.scales, &mut scales), (tables.offsets, &mut offsets)] {
                    if !table.is_absent() {
                        let (groups, width) = (len / format.group_len, self.to.panel_width(cols));
                        let target =
                            RawMatrix::new(table.start.cast_mut(), table.data_type, groups, width, width);
                        (self.vector.store)(Rows::new(Span::of(values.as_flattened_mut()), MAX_NR), &target);
                    }
                }
            }
            row += len;
        }
    }

    /// # Safety
    /// The conditions of [`pack_panel`](Self::pack_panel) hold.
    unsafe fn copy_params(&self, rows: &Range<usize>, cols: &Range<usize>) {
        let given = self.from.params(&self.to.layout.info, rows, cols);
        for (source, target) in given.zip(self.to.param_tables(0, cols)).each() {
            if let Some(source) = source {
                let target = Span::new(target.start.cast_mut(), target.panel_stride);
                // SAFETY: the layout has room for every group that these rows touch.
                unsafe { params::copy(&source, target, self.to.panel_width(cols)) };
            }
        }
    }
}
