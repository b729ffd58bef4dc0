//! Quantisation parameters, as the micro-kernels read them.

use std::ptr::null;

use zendnnl_base::DataType;
use zendnnl_base::format::Format;
use zendnnl_base::matmul::WeightsInfo;
use zendnnl_base::quantization::Params;
use zendnnl_simd::{Simd, for_type, io};

/// The scales, the zero points or the offsets of a tile's columns. It has a row for each group along K.
#[derive(Clone, Copy)]
pub struct ParamTable {
    /// The current group's row, or null if the weights have no such parameter.
    pub start: *const u8,
    /// The type of the entries.
    pub data_type: DataType,
    /// The bytes from one group to the next, or zero if one row serves them all.
    pub stride: usize,
    /// The bytes from one panel to the next.
    pub panel_stride: usize,
}

impl ParamTable {
    /// For weights that have no such parameter.
    pub const ABSENT: Self = Self { start: null(), data_type: DataType::F32, stride: 0, panel_stride: 0 };

    /// Whether the weights have no such parameter.
    #[inline(always)]
    pub fn is_absent(&self) -> bool {
        self.start.is_null()
    }

    /// Loads `NV` vectors of a panel as f32, from vector `first` on. An absent table gives `default`.
    ///
    /// # Safety
    /// The current row has those vectors.
    #[inline(always)]
    pub unsafe fn load<S: Simd, const NV: usize>(
        &self,
        simd: S,
        panel: usize,
        first: usize,
        default: f32,
    ) -> [S::F32; NV] {
        let mut values = [simd.splat(default); NV];
        if !self.is_absent() {
            let row = self.start.wrapping_add(panel * self.panel_stride);
            for_type!(t = self.data_type, [F32, F16, Bf16, S8, U8, S32] => for v in 0..NV {
                // SAFETY: this is one of the `NV` vectors.
                values[v] = unsafe { io::load_floats(simd, t, row.add(t.bytes_for(1) * (first + v) * S::LANES), S::LANES) };
            });
        }
        values
    }
}

/// The quantisation parameters of a tile's columns, at a position along K.
#[derive(Clone, Copy)]
pub struct RhsParams {
    /// Each is at the current group.
    pub tables: Params<ParamTable>,
    /// The quant that stands for zero, before any zero point.
    pub quant_offset: i32,
    /// The rows of B that are left in the current group.
    pub(crate) left_in_group: usize,
    group_size: usize,
    /// The rows from the end of the current group to the end of K.
    left_after_group: usize,
}

impl RhsParams {
    /// For float weights.
    pub const NONE: Self = Self {
        tables: Params {
            scales: ParamTable::ABSENT,
            zero_points: ParamTable::ABSENT,
            offsets: ParamTable::ABSENT,
        },
        quant_offset: 0,
        left_in_group: 0,
        group_size: 0,
        left_after_group: 0,
    };

    /// At a row of the weights. The tables are at that row's group.
    #[inline]
    pub fn new(info: &WeightsInfo, row: usize, tables: Params<ParamTable>) -> Self {
        let WeightsInfo { k, group_size, data_type, .. } = *info;
        let end = if info.has_groups() { k.min((row / group_size + 1) * group_size) } else { k };
        let quant_offset = Format::of(data_type).quant_offset();
        Self { tables, quant_offset, left_in_group: end - row, group_size, left_after_group: k - end }
    }

    /// The same, from so many columns further into the panel.
    #[inline]
    #[must_use]
    pub fn skip_cols(self, cols: usize) -> Self {
        let skip = |table: ParamTable| match table.is_absent() {
            true => table,
            false => ParamTable { start: table.start.wrapping_add(table.data_type.bytes_for(cols)), ..table },
        };
        Self { tables: self.tables.map(skip), ..self }
    }

    /// Moves to the next group if no row is left in this one, and returns whether it did.
    /// The last group also covers the padding of the last step.
    #[inline(always)]
    pub(crate) fn advance_if_group_ended(&mut self) -> bool {
        if self.left_in_group > 0 {
            return false;
        }
        if self.left_after_group == 0 {
            self.left_in_group = usize::MAX;
            return false;
        }
        self.left_in_group = self.group_size.min(self.left_after_group);
        self.left_after_group -= self.left_in_group;
        let Params { scales, zero_points, offsets } = &mut self.tables;
        for table in [scales, zero_points, offsets] {
            table.start = table.start.wrapping_add(table.stride);
        }
        true
    }
}
