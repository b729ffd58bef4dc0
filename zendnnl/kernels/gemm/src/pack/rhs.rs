//! Packing B: filling a [`PackedBlock`] from the caller's weights.

use std::ops::Range;

use zendnnl_base::matmul::{PlainWeights, WeightsInfo};
use zendnnl_base::quantization::Params;
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_simd::CACHE_LINE;
use zendnnl_ukernel::layout::LANE_BYTES;
use zendnnl_ukernel::prefetch::Prefetcher;
use zendnnl_ukernel::{Kernel, reader};
use zendnnl_util::machine::VectorOps;
use zendnnl_util::partition::chunks;
use zendnnl_util::{Rows, Span};

use super::layout::PackedBlock;
use super::params::TablePart;

/// The rows of row-major weights that are packed side by side. Memory is fastest along a few lines at a time.
const BAND_ROWS: usize = 32;
/// The rows of column-major weights that are packed at once, if a vector fills only part of a cache line. The lines of
/// the panel are then still in L1 when the next columns come to fill the rest.
const NARROW_BAND_ROWS: usize = 128;

/// One matrix of checked weights that are not packed, and its tables of quantisation parameters.
#[derive(Clone, Copy)]
pub struct PlainMatrix {
    pub matrix: RawMatrix,
    params: Params<Option<RawMatrix>>,
    /// The side of a square block, if the tables may have those.
    block_side: usize,
    /// The column of the whole of B that this starts at.
    first_col: usize,
}

impl PlainMatrix {
    #[inline]
    pub fn new(weights: &PlainWeights<'_>, item: usize) -> Self {
        Self::piece(weights, item, 0)
    }

    /// Over a block of it.
    #[inline]
    pub fn prefetcher(&self, k: &Range<usize>, cols: &Range<usize>) -> Prefetcher {
        let block = self.matrix.window(k.start, cols.start, k.len(), cols.len());
        let lines = if block.col_stride == 1 { block } else { block.transposed() };
        let bytes = |elements| block.data_type.bytes_for(elements);
        Prefetcher::over(lines.at(0, 0), lines.rows, bytes(lines.cols), bytes(lines.row_stride))
    }

    /// For weights that are the columns of B from `first_col` on.
    #[inline]
    pub fn piece(weights: &PlainWeights<'_>, item: usize, first_col: usize) -> Self {
        // When the matrices of a batch start again, so do their tables.
        let table_item = item % weights.matrix.batch().max(1);
        let params = weights
            .tables
            .params()
            .and_then(|table| (table.rows() > 0).then(|| raw::of(table).item(table_item)));
        let block_side = weights.tables.group_size.unwrap_or(1);
        Self { matrix: raw::of(&weights.matrix).item(item), params, block_side, first_col }
    }

    /// Some rows and columns of B.
    #[inline]
    pub fn part(&self, rows: &Range<usize>, cols: &Range<usize>) -> RawMatrix {
        self.matrix.window(rows.start, cols.start - self.first_col, rows.len(), cols.len())
    }

    /// The part of each table that some rows and columns need. A single value is repeated for each column.
    #[inline]
    pub fn params(
        &self,
        info: &WeightsInfo,
        rows: &Range<usize>,
        cols: &Range<usize>,
    ) -> Params<Option<TablePart>> {
        let (n, cols) = (self.matrix.cols, cols.start - self.first_col..cols.end - self.first_col);
        self.params.and_then(|table| {
            let groups = if table.rows > 1 {
                rows.start / info.group_size..rows.end.div_ceil(info.group_size)
            } else {
                0..1
            };
            Some(match table.cols {
                1 => TablePart::new(&table.broadcast(table.rows, n), groups, &cols, 1),
                entries => {
                    TablePart::new(&table, groups, &cols, if entries == n { 1 } else { self.block_side })
                }
            })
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
        let is_narrow = self.kernel.rhs.lanes * LANE_BYTES < CACHE_LINE;
        // SAFETY: each range lies within the weights and the block, and the quants are packed before they are summed.
        unsafe {
            for rows in chunks(rows.clone(), band_rows) {
                for cols in chunks(cols.clone(), nr) {
                    for rows in chunks(rows.clone(), if is_narrow { NARROW_BAND_ROWS } else { usize::MAX }) {
                        self.pack_panel(&rows, &cols);
                    }
                }
            }
            if !self.kernel.rhs.format.is_quantized() {
                return;
            }
            let sum_columns = self.kernel.rhs_packer.as_ref().and_then(|packer| packer.sum_columns);
            for cols in chunks(cols, nr) {
                self.copy_params(&rows, &cols);
                if let (true, Some(sum_columns), Some(sums)) =
                    (self.sums_columns, sum_columns, self.to.column_sums(cols.start))
                {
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

    /// # Safety
    /// The conditions of [`run`](Self::run) hold, and the columns are one panel's.
    unsafe fn pack_panel(&self, rows: &Range<usize>, cols: &Range<usize>) {
        let part = self.from.part(rows, cols);
        let panel = self.to.micro_panels(rows, cols);
        // SAFETY: each packer gets the order and the format that it is for, and the panel has room for the part.
        unsafe {
            match &self.kernel.rhs_packer {
                None => {
                    let stride = panel.stride / LANE_BYTES;
                    (self.vector.load)(
                        &part,
                        Rows::new(Span::new(panel.start.cast_mut().cast(), rows.len() * stride), stride),
                    )
                }
                Some(packer) if reader::is_row_major(&self.from.matrix) => (packer.row_major)(&part, &panel),
                Some(packer) => (packer.column_major)(&part, &panel),
            }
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
                unsafe { source.copy(target, self.to.panel_width(cols)) };
            }
        }
    }
}
