//! The layouts of packed A and packed B.
//!
//! Every multiply-add works on 32-bit lanes. A lane holds KR consecutive values of K: one f32, two 16-bit values
//! or four bytes. A lane of A is broadcast, and a vector of B has one column in each lane.

use zendnnl_base::DataType;

/// The bytes in a lane.
pub const LANE_BYTES: usize = size_of::<f32>();

/// What a lane of packed A holds. Packed A is row-major.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LhsFormat {
    /// One f32.
    F32,
    /// Two bf16.
    Bf16x2,
    /// Two s8, widened to `i16`. Of four consecutive values, one lane has the even ones and the next the odd ones.
    I16x2,
    /// Four s8.
    I8x4,
}

impl LhsFormat {
    /// The values of K in a lane.
    #[inline]
    pub const fn kr(self) -> usize {
        match self {
            Self::F32 => 1,
            Self::Bf16x2 | Self::I16x2 => 2,
            Self::I8x4 => 4,
        }
    }

    /// The whole lanes in `k` values of K. A shift, as a division would show in a small GEMM.
    #[inline]
    pub const fn lanes(self, k: usize) -> usize {
        k >> self.kr().trailing_zeros()
    }

    /// Whether elements of this type are its lanes already.
    #[inline]
    pub const fn holds(self, data_type: DataType) -> bool {
        matches!((data_type, self), (DataType::F32, Self::F32) | (DataType::Bf16, Self::Bf16x2))
    }

    /// Whether it is multiplied into `i32` accumulators.
    #[inline]
    pub const fn is_integer(self) -> bool {
        matches!(self, Self::I16x2 | Self::I8x4)
    }
}

/// What one *step* of a packed panel of B holds for each column. A step covers KR rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RhsFormat {
    /// One f32.
    F32,
    /// Two bf16.
    Bf16,
    /// One f16.
    F16,
    /// Four 8-bit quants.
    Int8,
    /// Four 4-bit quants. Two vectors of columns share their bytes: the first has the low nibbles.
    Int4,
    /// Four 8-bit floats, laid out as `Int8` is.
    Fp8,
}

impl RhsFormat {
    /// Every format, at its number in [`rhs`].
    pub(crate) const ALL: [Self; 6] = [Self::F32, Self::Bf16, Self::F16, Self::Int8, Self::Int4, Self::Fp8];

    /// The format that checked weights of this type are packed in. Blocks are unpacked to 8-bit quants.
    #[inline]
    pub fn of(data_type: DataType) -> Self {
        match data_type {
            DataType::F32 => Self::F32,
            DataType::Bf16 => Self::Bf16,
            DataType::F16 => Self::F16,
            DataType::S4 | DataType::U4 => Self::Int4,
            DataType::F8_E4M3 => Self::Fp8,
            _ => Self::Int8,
        }
    }

    /// The rows of B in a step.
    #[inline]
    pub const fn kr(self) -> usize {
        match self {
            Self::F32 | Self::F16 => 1,
            Self::Bf16 => 2,
            Self::Int8 | Self::Int4 | Self::Fp8 => 4,
        }
    }

    /// The steps that hold `k` rows. The last is padded with zeros.
    #[inline]
    pub const fn steps(self, k: usize) -> usize {
        (k >> self.kr().trailing_zeros()) + (k & (self.kr() - 1) != 0) as usize
    }

    /// The bytes of a step for each column.
    #[inline]
    pub const fn step_bytes(self) -> usize {
        if matches!(self, Self::F16 | Self::Int4) { 2 } else { LANE_BYTES }
    }

    /// Whether it may have quantisation parameters.
    #[inline]
    pub const fn is_quantized(self) -> bool {
        matches!(self, Self::Int8 | Self::Int4 | Self::Fp8)
    }
}

/// The number of each [`RhsFormat`], as an enum cannot be a const parameter.
pub(crate) mod rhs {
    use super::RhsFormat;

    pub const F32: usize = RhsFormat::F32 as usize;
    pub const BF16: usize = RhsFormat::Bf16 as usize;
    pub const F16: usize = RhsFormat::F16 as usize;
    pub const INT8: usize = RhsFormat::Int8 as usize;
    pub const INT4: usize = RhsFormat::Int4 as usize;
    pub const FP8: usize = RhsFormat::Fp8 as usize;
}

/// The layout of the panels that a kernel reads. Kernels with the same layout can share packed weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RhsLayout {
    /// What a step holds.
    pub format: RhsFormat,
    /// The lanes in a vector: a power of two.
    pub lanes: usize,
    /// The columns in a panel, and in a full tile: a power of two.
    pub nr: usize,
}

impl RhsLayout {
    /// `cols`, rounded up to whole vectors.
    #[inline]
    pub fn whole_vectors(self, cols: usize) -> usize {
        cols.saturating_add(self.lanes - 1) & !(self.lanes - 1)
    }

    /// `cols`, rounded up to the columns that a panel stores for them.
    #[inline]
    pub fn padded(self, cols: usize) -> usize {
        let unit = if self.format == RhsFormat::Int4 { 2 * self.lanes } else { self.lanes };
        cols.saturating_add(unit - 1) & !(unit - 1)
    }
}

/// The columns of B under one tile, from some row on: one micro-panel, or several side by side.
#[derive(Clone, Copy)]
pub struct MicroPanels {
    /// The first step of the first panel.
    pub start: *const u8,
    /// The columns, without padding.
    pub cols: usize,
    /// The bytes from one step to the next. For GEMV, from one column to the next.
    pub stride: usize,
    /// The bytes from one panel to the next.
    pub panel_stride: usize,
}
