//! The description of a matmul, and the rules that it must meet.

use std::fmt;

use crate::DataType::{self, *};
use crate::data_type::{self, ELEMENTS, FLOATS};
use crate::error::{Result, invalid, unsupported};
use crate::format::Format;
use crate::quantization::{Params, Shapes, Tables};
use crate::raw::RawMatrix;
use crate::{Accuracy, Granularity, Matrix, PostOp, post_op};

/// The largest K for which the sum of a row or column of bytes fits 32 bits, as zero-point compensation needs.
pub const MAX_INTEGER_DEPTH: usize = 1 << 24;

/// The left-hand operand.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    /// M×K.
    pub matrix: Matrix<'a>,
    /// Whether and how A is quantised before the GEMM.
    pub encoding: Encoding,
    /// Its quantisation parameters, unless they are computed in the call.
    pub tables: Tables<'a>,
}

/// Whether and how A is quantised before the GEMM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// The elements are multiplied as they are stored.
    AsStored,
    /// They are quantised to this type with the given scales and zero points.
    Static(DataType),
    /// They are quantised to this type with scales from their own range: symmetric for s8, and with
    /// zero points for u8.
    Dynamic(DataType, Granularity),
    /// Dynamic quantisation whose scales are first rounded to the second type, in which the caller receives them.
    Rounded(DataType, Granularity, DataType),
}

impl Encoding {
    /// For dynamic quantisation: which values share a scale, and the type that holds the scales exactly.
    #[inline(always)]
    pub fn own_scales(self) -> Option<(Granularity, DataType)> {
        match self {
            Self::AsStored | Self::Static(_) => None,
            Self::Dynamic(_, granularity) => Some((granularity, F32)),
            Self::Rounded(_, granularity, scale_type) => Some((granularity, scale_type)),
        }
    }
}

#[doc(hidden)]
impl<'a> From<Matrix<'a>> for Source<'a> {
    #[inline]
    fn from(matrix: Matrix<'a>) -> Self {
        Self { matrix, encoding: Encoding::AsStored, tables: Tables::default() }
    }
}

impl Source<'_> {
    /// The type of A as the GEMM sees it, after any quantisation.
    #[inline]
    pub fn compute_type(&self) -> DataType {
        match self.encoding {
            Encoding::AsStored => self.matrix.data_type(),
            Encoding::Static(to) | Encoding::Dynamic(to, _) | Encoding::Rounded(to, ..) => to,
        }
    }

    /// Whether A, after any quantisation, has zero points or is unsigned.
    #[inline]
    pub fn is_asymmetric(&self) -> bool {
        self.tables.zero_points.is_some() || self.compute_type() == U8
    }

    /// Whether all of a matrix of A has the same zero point, after any quantisation.
    #[inline]
    pub fn has_one_zero_point(&self) -> bool {
        match (self.encoding.own_scales(), &self.tables.zero_points) {
            (Some((granularity, _)), _) => granularity == Granularity::Tensor || self.compute_type() != U8,
            (None, table) => table.is_none_or(|table| table.rows() == 1 && table.cols() <= 1),
        }
    }

    /// Whether A, after any quantisation, has scales.
    #[inline]
    pub fn is_scaled(&self) -> bool {
        self.tables.scales.is_some() || self.encoding.own_scales().is_some()
    }

    /// Checks it, and returns the size of the groups in a row.
    pub fn check(&self) -> Result<usize> {
        let (stored, k) = (self.matrix.data_type(), self.matrix.cols());
        match self.encoding {
            Encoding::AsStored if self.tables.is_empty() => {
                return data_type::check("a", stored, &[F32, Bf16, F16, S8, U8]).map(|()| k.max(1));
            }
            Encoding::AsStored => data_type::check("a with scales or zero points", stored, &[S8, U8])?,
            Encoding::Static(to) | Encoding::Dynamic(to, _) | Encoding::Rounded(to, ..) => {
                data_type::check("a to be quantised", stored, FLOATS)?;
                data_type::check("a once quantised", to, &[S8, U8])?;
            }
        }
        match self.encoding {
            Encoding::Dynamic(_, granularity) | Encoding::Rounded(_, granularity, _) => match granularity {
                Granularity::Group(0) => Err(invalid("a's group size", "1 or more", 0)),
                Granularity::Group(size) => Ok(size.min(k).max(1)),
                Granularity::Tensor | Granularity::Token => Ok(k.max(1)),
            },
            Encoding::Static(_) => {
                let (_, groups) = self.tables.check("a", &self.matrix, Shapes::AlongRows)?;
                self.tables.check_as_target("a").map(|()| self.tables.span(k, groups))
            }
            Encoding::AsStored => self
                .tables
                .check_no_offsets("a")
                .and(self.tables.check("a", &self.matrix, Shapes::AlongRows))
                .map(|(_, groups)| self.tables.span(k, groups)),
        }
    }
}

/// The right-hand operand, as the caller stores it.
#[derive(Clone, Copy, Debug)]
pub struct PlainWeights<'a> {
    /// K×N.
    pub matrix: Matrix<'a>,
    /// Its quantisation parameters.
    pub tables: Tables<'a>,
}

#[doc(hidden)]
impl<'a> From<Matrix<'a>> for PlainWeights<'a> {
    #[inline]
    fn from(matrix: Matrix<'a>) -> Self {
        Self { matrix, tables: Tables::default() }
    }
}

/// What is known of checked weights, plain or packed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WeightsInfo {
    /// The format of the elements.
    pub data_type: DataType,
    /// The number of matrices.
    pub batch: usize,
    /// The rows.
    pub k: usize,
    /// The columns.
    pub n: usize,
    /// The rows in each group but the last, which may have fewer. Without groups it is K, or 1 if K is zero.
    pub group_size: usize,
    /// The quantisation parameters that it has, in tables or in its blocks.
    pub params: Params<Option<ParamInfo>>,
}

/// How one kind of quantisation parameter is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParamInfo {
    /// The type of the entries.
    pub data_type: DataType,
    /// Whether a column has one for each group, or a single one.
    pub is_grouped: bool,
}

impl WeightsInfo {
    /// Whether a column has more than one group.
    #[inline]
    pub fn has_groups(&self) -> bool {
        self.group_size < self.k
    }
}

/// Everything but N.
impl fmt::Display for WeightsInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a batch of {} with {} rows of {}", self.batch, self.k, self.data_type)?;
        for (name, param) in ["scales", "zero points", "offsets"].into_iter().zip(self.params.each()) {
            match param {
                Some(ParamInfo { data_type, is_grouped: true }) => {
                    write!(f, ", {data_type} {name} for groups of {}", self.group_size)?
                }
                Some(ParamInfo { data_type, .. }) => write!(f, ", {data_type} {name}")?,
                None => {}
            }
        }
        Ok(())
    }
}

impl PlainWeights<'_> {
    /// Checks the weights by themselves.
    #[inline]
    pub fn check(&self) -> Result<WeightsInfo> {
        let RawMatrix { data_type, batch, rows: k, cols: n, row_stride, .. } = (&self.matrix).into();
        let mut info = WeightsInfo { data_type, batch, k, n, group_size: k.max(1), params: Params::NONE };
        if let Some(blocks) = &Format::of(data_type).blocks {
            if !self.tables.is_empty() {
                return Err(invalid(
                    "b's quantization",
                    format_args!("none, as {data_type} blocks hold their scales"),
                    "tables",
                ));
            }
            if row_stride != 1 {
                let expected = "blocks that run along K: the transpose of the N x K matrix that GGML stores";
                return Err(invalid("b", expected, "blocks that run along N"));
            }
            info.group_size = blocks.group_len.min(info.group_size);
            let in_blocks = (k > 0).then_some(ParamInfo { data_type: F32, is_grouped: info.has_groups() });
            info.params.scales = in_blocks;
            info.params.offsets = in_blocks.filter(|_| blocks.has_offsets());
        } else if self.tables.is_empty() {
            data_type::check_format("b", data_type, |row| row.range.is_none() || row.is_quantized())?;
        } else {
            if self.tables.zero_points.is_some() || self.tables.offsets.is_some() {
                data_type::check("b with zero points or offsets", data_type, &[S8, U8, S4, U4])?;
            }
            data_type::check("b with scales", data_type, &[S8, U8, S4, U4, F8_E4M3])?;
            info.group_size = self.tables.span(k, self.tables.check("b", &self.matrix, Shapes::AlongCols)?.0);
            // With no rows, a table may have none either.
            info.params = self.tables.params().and_then(|table| {
                (table.rows() > 0)
                    .then_some(ParamInfo { data_type: table.data_type(), is_grouped: table.rows() > 1 })
            });
        }
        Ok(info)
    }
}

/// What turns A·B into the output: `post_ops(alpha·A·B + beta·output + bias)`, quantised.
#[derive(Clone, Copy, Debug)]
pub struct Epilogue<'a> {
    /// The factor of A·B.
    pub alpha: f32,
    /// The factor of the old output, which is not read when this is zero.
    pub beta: f32,
    /// One row, added to every row.
    pub bias: Option<Matrix<'a>>,
    /// The steps that follow, in order.
    pub post_ops: &'a [PostOp<'a>],
    /// How closely they are computed.
    pub accuracy: Accuracy,
    /// The quantisation parameters of the output.
    pub output: Tables<'a>,
}

impl Default for Epilogue<'_> {
    #[inline]
    fn default() -> Self {
        Self {
            alpha: 1.0,
            beta: 0.0,
            bias: None,
            post_ops: &[],
            accuracy: Accuracy::Precise,
            output: Tables::default(),
        }
    }
}

impl Epilogue<'_> {
    #[inline]
    fn only_adds_integers(&self) -> bool {
        self.alpha == 1.0
            && [0.0, 1.0].contains(&self.beta)
            && self.bias.is_none_or(|bias| !bias.data_type().is_float())
            && self.post_ops.is_empty()
            && self.output.is_empty()
    }

    /// Whether the result depends on what the output held.
    #[inline]
    pub fn reads_output(&self) -> bool {
        self.beta != 0.0 || self.post_ops.iter().any(|post_op| matches!(post_op, PostOp::BinaryWithOutput(_)))
    }

    /// Whether the output is just A·B.
    #[inline]
    pub fn is_identity(&self) -> bool {
        self.alpha == 1.0
            && self.beta == 0.0
            && self.bias.is_none()
            && self.post_ops.is_empty()
            && self.output.is_empty()
    }
}

/// The sizes of a GEMM: `batch` times, A is `m`×`k` and B is `k`×`n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The number of GEMMs.
    pub batch: usize,
    /// The rows of A and of the output.
    pub m: usize,
    /// The columns of A and the rows of B.
    pub k: usize,
    /// The columns of B and of the output.
    pub n: usize,
    /// As [`WeightsInfo::group_size`], for a row of A.
    pub a_group_size: usize,
}

/// Checks that the operands of a GEMM fit one another.
#[inline]
pub fn check(a: &Source<'_>, b: &WeightsInfo, epilogue: &Epilogue<'_>, output: &Matrix<'_>) -> Result<Shape> {
    let (m, k, n, a_group_size) = (a.matrix.rows(), a.matrix.cols(), b.n, a.check()?);
    if b.k != k {
        return Err(invalid("b", format_args!("{k} rows, as a is {m}x{k}"), format_args!("{}x{n}", b.k)));
    }
    if !a.compute_type().is_float() {
        data_type::check_format(
            format_args!("b under {} activations", a.compute_type()),
            b.data_type,
            Format::is_quantized,
        )?;
    }
    if a_group_size < k && b.has_groups() && !a_group_size.is_multiple_of(b.group_size) {
        let expected = format_args!("that of b, {}, a multiple of it, or no groups", b.group_size);
        return Err(invalid("a's group size", expected, a_group_size));
    }
    let is_unscaled = !a.compute_type().is_float() && !a.is_scaled() && b.params.scales.is_none();
    let has_groups = a_group_size < k || b.has_groups();
    if is_unscaled && has_groups && output.data_type() == S32 {
        let expected = "scales, or an output that is not s32, as groups are added up in f32";
        return Err(unsupported("groups of zero points", expected, "neither"));
    }

    if !a.compute_type().is_float() && !has_groups && b.params.offsets.is_none() {
        let only_adds = is_unscaled && epilogue.only_adds_integers();
        check_integer_depth("a's columns", k, only_adds && output.data_type() == S32)?;
    }

    let (fewer, batch) = (a.matrix.batch().min(b.batch), a.matrix.batch().max(b.batch));
    let batch = if fewer == 0 { 0 } else { batch };
    if fewer > 1 && !batch.is_multiple_of(fewer) {
        return Err(invalid(
            "b",
            format_args!("a batch that divides a's {}, or is a multiple of it", a.matrix.batch()),
            b.batch,
        ));
    }
    if (output.rows(), output.cols()) != (m, n) {
        let expected = format_args!("{m}x{n}, as a is {m}x{k} and b is {k}x{n}");
        return Err(invalid("output", expected, format_args!("{}x{}", output.rows(), output.cols())));
    }
    if output.batch() != batch {
        return Err(invalid("output", format_args!("a batch of {batch}"), output.batch()));
    }
    check_epilogue(epilogue, output)?;
    Ok(Shape { batch, m, k, n, a_group_size })
}

/// Refuses a sum of too many integers to be exact, unless it `may_wrap`.
#[inline]
pub fn check_integer_depth(argument: &str, depth: usize, may_wrap: bool) -> Result<()> {
    if depth > MAX_INTEGER_DEPTH && !may_wrap {
        let expected =
            format_args!("at most {MAX_INTEGER_DEPTH} integers in a sum that is not stored in s32 as it is");
        return Err(invalid(argument, expected, depth));
    }
    Ok(())
}

#[inline]
pub(crate) fn check_epilogue(epilogue: &Epilogue<'_>, output: &Matrix<'_>) -> Result<()> {
    data_type::check("output", output.data_type(), ELEMENTS)?;
    if let Some(bias) = &epilogue.bias {
        data_type::check("bias", bias.data_type(), ELEMENTS)?;
        if (bias.batch(), bias.rows(), bias.cols()) != (1, 1, output.cols()) {
            let expected =
                format_args!("a row of {} values, one for each column of the output", output.cols());
            return Err(invalid(
                "bias",
                expected,
                format_args!("{}x{}", bias.batch().saturating_mul(bias.rows()), bias.cols()),
            ));
        }
    }
    if !epilogue.output.is_empty() {
        epilogue.output.check("output", output, Shapes::Broadcast)?;
        epilogue.output.check_as_target("output")?;
    }
    post_op::check_all(epilogue.post_ops, (output.batch(), output.rows(), output.cols()))
}
