//! Converting and quantising matrices.

use zendnnl_ops::reorder;

use crate::ops::Op;
use crate::{Context, DataType, Execution, Matrix, MatrixMut, Quantization, Result};

/// Copies a matrix into another format or layout: `output = (value / scale) + zero_point`, where the
/// value is the dequantised source.
///
/// Values pass through f32, and are rounded to the nearest, with ties to even. For an integer output that
/// comes before the zero point is added; then the sum saturates, and NaN gives the zero point. The sides
/// of a table of scales may be any divisors of the matrix's, or count groups of a
/// [stated size](Quantization::group_size).
///
/// ```
/// use zendnnl::{Context, Matrix, MatrixMut, Quantization, Reorder};
///
/// let mut output = [0i8; 4];
/// Reorder::new(Matrix::row(&[0.25f32, 0.75, 63.75, -70.0]))
///     .quantize(Quantization::new(Matrix::scalar(&0.5f32)))
///     .run(&Context::new()?, MatrixMut::new(&mut output, 1, 4)?)?;
/// assert_eq!(output, [0, 2, 127, -128]);
/// # Ok::<(), zendnnl::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct Reorder<'a> {
    source: Matrix<'a>,
    from: Quantization<'a>,
    to: Quantization<'a>,
}

impl<'a> Reorder<'a> {
    /// A source of any format and layout.
    pub fn new(source: Matrix<'a>) -> Self {
        Self { source, from: Quantization::default(), to: Quantization::default() }
    }

    /// Dequantises the source with these parameters.
    pub fn dequantize(self, quantization: Quantization<'a>) -> Self {
        Self { from: quantization, ..self }
    }

    /// Quantises the output with these parameters.
    pub fn quantize(self, quantization: Quantization<'a>) -> Self {
        Self { to: quantization, ..self }
    }

    /// Fills `output`, which has the source's shape and any format but GGML's and FP8.
    pub fn run(&self, context: &Context, mut output: MatrixMut<'_>) -> Result<Execution> {
        Op::REORDER.require()?;
        reorder::convert(
            context.unrecorded("reorder")?,
            &self.source,
            &self.from.into(),
            &mut output,
            &self.to.into(),
        )
        .map(Execution)
    }
}

/// Quantises floats with scales that are computed from them, one for each block.
///
/// | Output | Scale | Zero point |
/// |---|---|---|
/// | s8, s4 | the greatest magnitude over 127 or 7 | none |
/// | u8, u4 | (max - min) over 255 or 15; the range of a constant runs from zero | -min/scale, rounded, in s32 |
///
/// A scale is at least 2⁻²³ of the greatest magnitude. It is rounded to its type before it is used: to the
/// nearest, or up if it is subnormal. A block that holds NaN or an infinity, or whose scale would overflow
/// its type, gets a scale of NaN, so that all of it stands for NaN.
#[derive(Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct DynamicQuantize<'a>(reorder::Dynamic<'a>);

impl<'a> DynamicQuantize<'a> {
    /// The shape of `scales`, whose sides divide those of `source`, says which elements share a scale.
    pub fn new(source: Matrix<'a>, output: MatrixMut<'a>, scales: MatrixMut<'a>) -> Self {
        let data_type = output.as_matrix().data_type();
        Self(reorder::Dynamic {
            source,
            data_type,
            output: Some(output),
            scales,
            zero_points: None,
            group_size: None,
        })
    }

    /// Computes only the scales and zero points that quantising to `data_type` would use.
    pub fn scales_only(source: Matrix<'a>, data_type: DataType, scales: MatrixMut<'a>) -> Self {
        Self(reorder::Dynamic {
            source,
            data_type,
            output: None,
            scales,
            zero_points: None,
            group_size: None,
        })
    }

    /// Where the zero points of an unsigned output go. It has the shape of the scales.
    pub fn zero_points(self, zero_points: MatrixMut<'a>) -> Self {
        Self(reorder::Dynamic { zero_points: Some(zero_points), ..self.0 })
    }

    /// States how many elements are in a group, so that the last may be shorter: see [`Quantization::group_size`].
    pub fn group_size(self, size: usize) -> Self {
        Self(reorder::Dynamic { group_size: Some(size), ..self.0 })
    }

    /// Fills the scales, the zero points and the output.
    pub fn run(&mut self, context: &Context) -> Result<Execution> {
        Self::run_all(context, std::slice::from_mut(self))
    }

    /// Runs several at once, with all their work shared among the threads.
    pub fn run_all(context: &Context, all: &mut [Self]) -> Result<Execution> {
        Op::REORDER.require()?;
        reorder::quantize_dynamically(
            context.unrecorded("reorder")?,
            &mut all.iter_mut().map(|one| &mut one.0),
        )
        .map(Execution)
    }
}
