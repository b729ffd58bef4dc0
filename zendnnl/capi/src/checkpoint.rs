//! The quantised layers of GPTQ, AWQ and compressed-tensors checkpoints.

use zendnnl::{Checkpoint, CheckpointFormat, Result};

use crate::args::{self, choice, required};
use crate::call::{self, Report};
use crate::context::zendnnl_call;
use crate::status::zendnnl_status;
use crate::tensor::{self, ZENDNNL_S32, zendnnl_tensor};
use crate::view::View;
use crate::weights::zendnnl_weights;

/// Whose conventions the tensors of a layer follow. It has K inputs in G groups, N outputs, and P quants in an int32_t.
pub type zendnnl_checkpoint_format = i32;
/// qweight is K/P x N, scales G x N and qzeros G x N/P. The zero points are stored minus one.
pub const ZENDNNL_CHECKPOINT_GPTQ: zendnnl_checkpoint_format = 0;
/// The same, with the zero points as they are.
pub const ZENDNNL_CHECKPOINT_GPTQ_V2: zendnnl_checkpoint_format = 1;
/// AWQ's "gemm" version: qweight is K x N/P, scales G x N and qzeros G x N/P.
pub const ZENDNNL_CHECKPOINT_AWQ: zendnnl_checkpoint_format = 2;
/// "pack-quantized": weight_packed is N x K/P, weight_scale N x G, and weight_zero_point N/P x G, or N x G of s8.
pub const ZENDNNL_CHECKPOINT_COMPRESSED_TENSORS: zendnnl_checkpoint_format = 3;

/// The tensors of one linear layer, exactly as they lie in a checkpoint.
#[repr(C)]
pub struct zendnnl_checkpoint_desc {
    /// Of this struct.
    pub size: usize,
    /// Their conventions.
    pub format: zendnnl_checkpoint_format,
    /// Of a quant: 4 or 8.
    pub bits: i32,
    /// The inputs in each group but the last, or zero if the groups divide them evenly.
    pub group_size: i64,
    /// Words of s32.
    pub weights: zendnnl_tensor,
    /// f32, bf16 or f16.
    pub scales: zendnnl_tensor,
    /// Absent if the middle of the range stands for zero.
    pub zero_points: zendnnl_tensor,
    /// Absent, or g_idx: one axis of s32. If it is out of order, the activations of a matmul cannot have groups.
    pub group_indices: zendnnl_tensor,
}

/// Packs a layer, as zendnnl_weights_create does other weights. They become u4 or u8 with u8 zero points, or s4 or s8
/// without them if each is the middle of the range. That is the form that zendnnl_weights_unpack gives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_checkpoint_pack(
    call: *const zendnnl_call,
    desc: *const zendnnl_checkpoint_desc,
    weights: *mut *mut zendnnl_weights,
) -> zendnnl_status {
    call::run("zendnnl_checkpoint_pack", call, |context| {
        let layer = args::desc(desc)?.lower(&View::NOWHERE)?;
        args::create(weights, || layer.pack(context).map(zendnnl_weights)).map(|()| Report::default())
    })
}

/// Writes the weights of a layer as N x K floats.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_checkpoint_dequantize(
    call: *const zendnnl_call,
    desc: *const zendnnl_checkpoint_desc,
    output: *const zendnnl_tensor,
) -> zendnnl_status {
    call::run("zendnnl_checkpoint_dequantize", call, |context| {
        let output = required("output", output)?.view("output")?;
        args::desc(desc)?
            .lower(&output)?
            .dequantize(context, output.as_rows_mut()?)
            .map(|()| Report::default())
    })
}

impl zendnnl_checkpoint_desc {
    unsafe fn lower<'a>(&self, output: &View<'_>) -> Result<Checkpoint<'a>> {
        use CheckpointFormat::*;
        let mut layer = Checkpoint::new(
            choice("format", self.format, &[Gptq, GptqV2, Awq, CompressedTensors])?,
            args::size("bits", self.bits.into())?,
            output.matrix("weights", &self.weights)?,
            output.matrix("scales", &self.scales)?,
        );
        layer = output
            .optional_matrix("zero points", &self.zero_points)?
            .into_iter()
            .fold(layer, Checkpoint::zero_points);
        layer = tensor::group_size(self.group_size)?.into_iter().fold(layer, Checkpoint::group_size);
        if self.group_indices.is_present() {
            output.apart(self.group_indices.view("group indices")?)?;
            layer = layer.group_indices(self.group_indices.list("group indices", ZENDNNL_S32)?);
        }
        Ok(layer)
    }
}
