//! A linear layer, with its weights in one of several formats.

use anyhow::Result;
use clap::ValueEnum;
use zendnnl::group::{self, Expert};
use zendnnl::{
    Context, DataType, DynamicQuantize, GatedActivation, Granularity, Layout, Matmul, Matrix, MatrixMut,
    PackedWeights, PostOp, Quantization, Reorder, Source, Weights, bf16, f16,
};

/// The values that share a scale, in weights and in activations.
const GROUP: usize = 32;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    F32,
    Bf16,
    /// With activations in bf16 too, which is faster on a CPU that multiplies bf16
    AllBf16,
    /// With activations in int8 too
    Int8,
    /// With zero points, and activations in int8
    Int4,
}

pub struct Linear {
    weights: PackedWeights,
    format: Format,
}

impl Linear {
    /// `stored` has a row for each output, as in PyTorch.
    pub fn new(context: &Context, stored: Matrix<'_>, format: Format) -> Result<Self> {
        let data_type = match format {
            Format::F32 => DataType::F32,
            Format::Bf16 | Format::AllBf16 => DataType::Bf16,
            Format::Int8 => DataType::S8,
            Format::Int4 => DataType::U4,
        };
        let (rows, cols, groups) = (stored.rows(), stored.cols(), stored.cols() / GROUP);
        let mut bytes = vec![0; data_type.bytes_for(rows * cols)];
        let mut converted = MatrixMut::from_bytes(data_type, &mut bytes, Layout::new(rows, cols))?;
        if data_type.is_float() {
            Reorder::new(stored).run(context, converted.reborrow())?;
            return Ok(Self {
                weights: PackedWeights::new(context, converted.as_matrix().transposed())?,
                format,
            });
        }

        let (mut scales, mut zero_points) = (vec![f16::ZERO; rows * groups], vec![0i32; rows * groups]);
        let mut quantize =
            DynamicQuantize::new(stored, converted.reborrow(), MatrixMut::new(&mut scales, rows, groups)?);
        if format == Format::Int4 {
            quantize = quantize.zero_points(MatrixMut::new(&mut zero_points, rows, groups)?);
        }
        quantize.run(context)?;

        // Packed weights keep the types of their tables, so zero points are best as bytes, if they fit.
        let narrow: Result<Vec<i8>, _> =
            zero_points.iter().map(|&zero_point| zero_point.try_into()).collect();
        let mut tables = Quantization::new(Matrix::new(&scales, rows, groups)?.transposed());
        if format == Format::Int4 {
            let zero_points = narrow
                .as_ref()
                .map_or(Matrix::new(&zero_points, rows, groups), |bytes| Matrix::new(bytes, rows, groups));
            tables = tables.zero_points(zero_points?.transposed());
        }
        let weights = Weights::quantized(converted.as_matrix().transposed(), tables);
        Ok(Self { weights: PackedWeights::new(context, weights)?, format })
    }

    pub fn run(
        &self,
        context: &Context,
        input: &[f32],
        post_ops: &[PostOp<'_>],
        output: &mut [f32],
    ) -> Result<()> {
        let mut narrow = Vec::new();
        let product = Matmul::new(self.source(context, input, &mut narrow)?, &self.weights);
        product.post_ops(post_ops).run(context, self.rows(output)?)?;
        Ok(())
    }

    /// Multiplies this layer's output by the SiLU of `gate`'s.
    pub fn run_gated(&self, context: &Context, gate: &Self, input: &[f32], output: &mut [f32]) -> Result<()> {
        let mut narrow = Vec::new();
        let source = self.source(context, input, &mut narrow)?;
        let [up, gate] = [self, gate].map(|layer| Matmul::new(source, &layer.weights));
        let gated = Expert::new(up).gated_by(GatedActivation::Silu, gate);
        group::experts(context, &[gated], &mut [self.rows(output)?])?;
        Ok(())
    }

    fn source<'a>(
        &self,
        context: &Context,
        input: &'a [f32],
        narrow: &'a mut Vec<bf16>,
    ) -> Result<Source<'a>> {
        let (tokens, width) = (input.len() / self.weights.rows(), self.weights.rows());
        let input = Matrix::new(input, tokens, width)?;
        Ok(match self.format {
            Format::F32 | Format::Bf16 => Source::new(input),
            Format::AllBf16 => {
                narrow.resize(tokens * width, bf16::ZERO);
                Reorder::new(input).run(context, MatrixMut::new(narrow, tokens, width)?)?;
                Source::new(Matrix::new(narrow, tokens, width)?)
            }
            Format::Int8 | Format::Int4 => {
                Source::new(input).quantize_dynamically(DataType::S8, Granularity::Group(GROUP))
            }
        })
    }

    fn rows<'a>(&self, output: &'a mut [f32]) -> zendnnl::Result<MatrixMut<'a>> {
        let width = self.weights.cols();
        MatrixMut::new(output, output.len() / width, width)
    }
}
