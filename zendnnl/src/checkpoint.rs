//! The quantised layers of GPTQ, AWQ and compressed-tensors checkpoints.

use zendnnl_base::checkpoint;
use zendnnl_gemm as gemm;

use crate::ops::Op;
use crate::{CheckpointFormat, Context, Matrix, MatrixMut, PackedWeights, Result};

/// The tensors of one linear layer, exactly as they lie in a checkpoint. [`CheckpointFormat`] has their names and shapes.
///
/// ```
/// use zendnnl::{Checkpoint, CheckpointFormat, Context, Matmul, Matrix, MatrixMut};
///
/// // One output of eight inputs, whose quants are 0 to 7. Without zero points, 8 stands for zero.
/// let (words, scale) = ([0x7654_3210], [0.5f32]);
/// let layer = Checkpoint::new(CheckpointFormat::CompressedTensors, 4, Matrix::row(&words), Matrix::row(&scale));
/// let context = Context::new()?;
/// let mut output = [0.0f32];
/// Matmul::new(Matrix::row(&[1.0f32; 8]), &layer.pack(&context)?).run(&context, MatrixMut::new(&mut output, 1, 1)?)?;
/// assert_eq!(output, [-18.0]);
/// # Ok::<(), zendnnl::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Checkpoint<'a>(checkpoint::Checkpoint<'a>);

impl<'a> Checkpoint<'a> {
    /// From its words of s32, which hold quants of 4 or 8 `bits`, and its scales.
    pub fn new(format: CheckpointFormat, bits: usize, weights: Matrix<'a>, scales: Matrix<'a>) -> Self {
        Self(checkpoint::Checkpoint {
            format,
            bits,
            weights,
            scales,
            zero_points: None,
            group_size: None,
            group_indices: None,
        })
    }

    /// Without these, the middle of the range stands for zero.
    pub fn zero_points(self, zero_points: Matrix<'a>) -> Self {
        Self(checkpoint::Checkpoint { zero_points: Some(zero_points), ..self.0 })
    }

    /// States how many inputs are in a group, so that the last group may be shorter.
    pub fn group_size(self, size: usize) -> Self {
        Self(checkpoint::Checkpoint { group_size: Some(size), ..self.0 })
    }

    /// `g_idx`: the group of each input. If those are out of order (act-order), the activations of a matmul cannot
    /// have groups of their own.
    pub fn group_indices(self, indices: &'a [i32]) -> Self {
        Self(checkpoint::Checkpoint { group_indices: Some(indices), ..self.0 })
    }

    /// Packs it, as u4 or u8 with u8 zero points. If every zero point is the middle of the range, it becomes s4 or s8
    /// without them.
    pub fn pack(&self, context: &Context) -> Result<PackedWeights> {
        Op::require_packing()?;
        gemm::checkpoint::pack(&context.machine, &self.0).map(PackedWeights::of)
    }

    /// Writes its weights as N×K floats, as PyTorch stores a linear layer.
    pub fn dequantize(&self, context: &Context, mut output: MatrixMut<'_>) -> Result<()> {
        Op::REORDER.require()?;
        context.refuse_to_record("dequantising a checkpoint")?;
        zendnnl_ops::reorder::checkpoint::dequantize(&context.machine, &self.0, &mut output)
    }
}
