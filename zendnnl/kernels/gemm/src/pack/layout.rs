//! The layout of packed weights.
//!
//! B is cut into panels of NR columns. The last one is narrowed to whole vectors, and padded. Each panel runs the whole
//! of K, a *step* of KR rows at a time. So the layout does not depend on M, the threads or the blocks, and one copy
//! serves a long prompt as well as a single token.
//!
//! After all the panels come the scales, zero points and offsets, in the caller's own types and cut into panels
//! likewise, and then the sum of each column's quants.

use std::ops::Range;

use zendnnl_base::matmul::{ParamInfo, WeightsInfo};
use zendnnl_base::quantization::Params;
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::CACHE_LINE;
use zendnnl_ukernel::layout::{LANE_BYTES, MicroPanels, RhsFormat, RhsLayout};
use zendnnl_ukernel::params::{ParamTable, RhsParams};
use zendnnl_ukernel::prefetch::Prefetcher;
use zendnnl_ukernel::small::Panels;
use zendnnl_util::Span;

use super::params;

/// Where the parts of a packed block lie, as offsets from its start. Sizes saturate.
#[derive(Clone, Copy, Debug)]
pub struct PackedLayout {
    pub rhs: RhsLayout,
    pub info: WeightsInfo,
    steps: usize,
    params: Params<Option<ParamSection>>,
    /// Only weights without groups have them, as only one sum over the whole of K can use them.
    column_sums: Option<usize>,
    pub bytes: usize,
}

/// Where one kind of quantisation parameter lies.
#[derive(Clone, Copy, Debug)]
struct ParamSection {
    info: ParamInfo,
    offset: usize,
    groups: usize,
}

impl PackedLayout {
    /// Room for any `rows` rows and `cols` columns of the weights.
    #[inline]
    pub fn new(rhs: RhsLayout, info: &WeightsInfo, rows: usize, cols: usize) -> Self {
        let (steps, cols, mut bytes) = (rhs.format.steps(rows), rhs.padded(cols), 0usize);
        let mut section = |bytes_per_col: usize| {
            let start = bytes;
            bytes = bytes.saturating_add(bytes_per_col.saturating_mul(cols)).saturating_add(CACHE_LINE - 1)
                & !(CACHE_LINE - 1);
            start
        };
        section(steps.saturating_mul(rhs.format.step_bytes()));
        let params = info.params.and_then(|param| {
            // The rows may start and end inside a group.
            let groups = if param.is_grouped {
                info.k.div_ceil(info.group_size).min(rows / info.group_size + 2)
            } else {
                1
            };
            Some(ParamSection { info: param, offset: section(param.data_type.bytes_for(groups)), groups })
        });
        let column_sums = (matches!(rhs.format, RhsFormat::Int8 | RhsFormat::Int4) && !info.has_groups())
            .then(|| section(size_of::<i32>()));
        Self { rhs, info: *info, steps, params, column_sums, bytes }
    }

    /// The whole of some weights, without their quantisation parameters.
    pub fn without_params(rhs: RhsLayout, info: &WeightsInfo) -> Self {
        Self::new(
            rhs,
            &WeightsInfo { group_size: info.k.max(1), params: Params::NONE, ..*info },
            info.k,
            info.n,
        )
    }

    /// The same memory, for weights whose parameters are [borrowed](PackedBlock::borrowed_params).
    pub fn with_borrowed_params(rhs: RhsLayout, info: &WeightsInfo) -> Self {
        let bare = Self::without_params(rhs, info);
        Self { info: *info, column_sums: bare.column_sums.filter(|_| !info.has_groups()), ..bare }
    }

    /// Where the panels of the whole of B lie.
    #[inline]
    pub fn panels(&self, memory: Span<u8>) -> Panels {
        let (nr, step_bytes) = (self.rhs.nr, self.rhs.format.step_bytes());
        Panels {
            start: memory.at(0, self.bytes),
            stride: nr * step_bytes,
            edge_stride: self.rhs.padded(self.info.n & (nr - 1)) * step_bytes,
            panel_stride: self.panel_offset(nr),
        }
    }

    /// The offset of the panel that starts `col` columns into the block.
    #[inline]
    fn panel_offset(&self, col: usize) -> usize {
        col * self.steps * self.rhs.format.step_bytes()
    }
}

/// A packed block in memory. It is addressed by the rows and columns of the whole of B.
///
/// Each range of columns is one panel, or several whole ones.
#[derive(Clone, Copy)]
pub struct PackedBlock<'a> {
    pub layout: &'a PackedLayout,
    pub memory: Span<u8>,
    pub first_row: usize,
    pub first_col: usize,
    /// Parameters for the whole of B, with contiguous rows of whole vectors, in the place of packed ones.
    pub borrowed_params: Option<&'a Params<Option<RawMatrix>>>,
}

impl<'a> PackedBlock<'a> {
    /// The whole of B, with its own parameters.
    #[inline]
    pub fn whole(layout: &'a PackedLayout, memory: Span<u8>) -> Self {
        Self {
            layout,
            memory: memory.part(0, layout.bytes),
            first_row: 0,
            first_col: 0,
            borrowed_params: None,
        }
    }

    /// The columns that each panel of this range stores.
    #[inline]
    pub fn panel_width(&self, cols: &Range<usize>) -> usize {
        self.layout.rhs.padded(cols.len().min(self.layout.rhs.nr))
    }

    /// The panels of this range that come before its last one.
    #[inline]
    fn earlier_panels(&self, cols: &Range<usize>) -> usize {
        cols.len().saturating_sub(1) >> self.layout.rhs.nr.trailing_zeros()
    }

    /// Some rows, which start at a step, of some panels.
    #[inline]
    pub fn micro_panels(&self, rows: &Range<usize>, cols: &Range<usize>) -> MicroPanels {
        let format = self.layout.rhs.format;
        let stride = self.panel_width(cols) * format.step_bytes();
        let panel_stride = self.layout.steps * stride;
        let offset = self.layout.panel_offset(cols.start - self.first_col)
            + format.steps(rows.start - self.first_row) * stride;
        let start = self
            .memory
            .at(offset, self.earlier_panels(cols) * panel_stride + format.steps(rows.len()) * stride);
        MicroPanels { start, cols: cols.len(), stride, panel_stride }
    }

    /// Over some rows of one panel.
    #[inline]
    pub fn prefetcher(&self, rows: &Range<usize>, cols: &Range<usize>) -> Prefetcher {
        let panel = self.micro_panels(rows, cols);
        Prefetcher::over(panel.start, 1, self.layout.rhs.format.steps(rows.len()) * panel.stride, 0)
    }

    /// The quantisation parameters of some panels, at a row.
    #[inline]
    pub fn params(&self, row: usize, cols: &Range<usize>) -> RhsParams {
        let PackedLayout { ref info, rhs, .. } = *self.layout;
        let group_of = |row: usize| if info.has_groups() { row / info.group_size } else { 0 };
        let group = group_of(row) - group_of(self.first_row);
        let tables = match self.borrowed_params {
            None => self.param_tables(group, cols),
            Some(borrowed) => borrowed.map(|table| {
                table.map_or(ParamTable::ABSENT, |table| {
                    params::in_place(
                        &RawMatrix { first: table.index(group.min(table.rows - 1), cols.start), ..table },
                        rhs,
                    )
                })
            }),
        };
        RhsParams::new(info, row, tables)
    }

    /// The block's own tables for some panels, at its group number `group`.
    #[inline]
    pub fn param_tables(&self, group: usize, cols: &Range<usize>) -> Params<ParamTable> {
        self.layout.params.map(|section| {
            let Some(ParamSection { info: ParamInfo { data_type, is_grouped }, offset, groups }) = section
            else {
                return ParamTable::ABSENT;
            };
            let row_bytes = data_type.bytes_for(self.panel_width(cols));
            let (stride, panel_stride) = (if is_grouped { row_bytes } else { 0 }, groups * row_bytes);
            let offset = offset + data_type.bytes_for((cols.start - self.first_col) * groups);
            let panels = self.memory.part(offset, (self.earlier_panels(cols) + 1) * panel_stride);
            ParamTable { start: panels.at(group * stride, row_bytes), data_type, stride, panel_stride }
        })
    }

    /// The sums of the columns from `col` on, if the block has them.
    #[inline]
    pub fn column_sums(&self, col: usize) -> Option<Span<i32>> {
        self.layout.column_sums.map(|offset| self.memory.skip(offset).cast().skip(col - self.first_col))
    }
}

/// Where a column lies in the panels.
pub struct Column {
    start: *mut u8,
    stride: usize,
    /// With 4 bits, the position of its nibble in each byte.
    pub shift: usize,
}

impl Column {
    pub fn of(block: &PackedBlock<'_>, col: usize) -> Self {
        let PackedLayout { rhs: RhsLayout { format, lanes, nr }, info, .. } = *block.layout;
        let (first, index) = (col - col % nr, col % nr);
        let panel = block.micro_panels(&(0..info.k), &(first..info.n.min(first + nr)));
        let (offset, shift) = match format {
            RhsFormat::Int4 => {
                ((index / lanes / 2 * lanes + index % lanes) * LANE_BYTES, index / lanes % 2 * 4)
            }
            _ => (index * format.step_bytes(), 0),
        };
        Self { start: panel.start.cast_mut().wrapping_add(offset), stride: panel.stride, shift }
    }

    #[inline]
    pub fn at(&self, step: usize) -> *mut u8 {
        self.start.wrapping_add(step * self.stride)
    }
}
