//! How C describes memory.

use std::ffi::c_void;

use zendnnl::{Accuracy, DataType, Result};
use zendnnl_base::data_type;
use zendnnl_base::error::invalid;

use crate::args::choice;

/// How elements are stored. The values that ZenDNN has are the same there.
pub type zendnnl_data_type = i32;
/// Marks a tensor as absent.
pub const ZENDNNL_NONE: zendnnl_data_type = 0;
/// IEEE 754 binary32.
pub const ZENDNNL_F32: zendnnl_data_type = 1;
/// IEEE 754 binary16.
pub const ZENDNNL_F16: zendnnl_data_type = 2;
/// The upper half of a float.
pub const ZENDNNL_BF16: zendnnl_data_type = 3;
/// int32_t.
pub const ZENDNNL_S32: zendnnl_data_type = 4;
/// int64_t, for indices only.
pub const ZENDNNL_S64: zendnnl_data_type = 5;
/// int8_t.
pub const ZENDNNL_S8: zendnnl_data_type = 7;
/// -8 to 7, two to a byte. The element with the even index is in the low half.
pub const ZENDNNL_S4: zendnnl_data_type = 8;
/// uint32_t, for indices only.
pub const ZENDNNL_U32: zendnnl_data_type = 9;
/// uint8_t.
pub const ZENDNNL_U8: zendnnl_data_type = 11;
/// 0 to 15, two to a byte.
pub const ZENDNNL_U4: zendnnl_data_type = 12;
/// GGML's blocks of 32 elements in 34 bytes.
pub const ZENDNNL_Q8_0: zendnnl_data_type = 256;
/// GGML's blocks of 32 elements in 18 bytes.
pub const ZENDNNL_Q4_0: zendnnl_data_type = 257;
/// GGML's blocks of 32 elements in 20 bytes.
pub const ZENDNNL_Q4_1: zendnnl_data_type = 258;
/// GGML's blocks of 32 elements in 22 bytes.
pub const ZENDNNL_Q5_0: zendnnl_data_type = 259;
/// GGML's blocks of 32 elements in 24 bytes.
pub const ZENDNNL_Q5_1: zendnnl_data_type = 260;
/// GGML's blocks of 256 elements in 84 bytes.
pub const ZENDNNL_Q2_K: zendnnl_data_type = 261;
/// GGML's blocks of 256 elements in 110 bytes.
pub const ZENDNNL_Q3_K: zendnnl_data_type = 262;
/// GGML's blocks of 256 elements in 144 bytes.
pub const ZENDNNL_Q4_K: zendnnl_data_type = 263;
/// GGML's blocks of 256 elements in 176 bytes.
pub const ZENDNNL_Q5_K: zendnnl_data_type = 264;
/// GGML's blocks of 256 elements in 210 bytes.
pub const ZENDNNL_Q6_K: zendnnl_data_type = 265;
/// GGML's blocks of 32 elements in 18 bytes.
pub const ZENDNNL_IQ4_NL: zendnnl_data_type = 266;
/// GGML's blocks of 256 elements in 136 bytes.
pub const ZENDNNL_IQ4_XS: zendnnl_data_type = 267;
/// GGML's blocks of 32 elements in 17 bytes.
pub const ZENDNNL_MXFP4: zendnnl_data_type = 268;
/// The OCP's 8-bit float, as PyTorch's float8_e4m3fn.
pub const ZENDNNL_F8_E4M3: zendnnl_data_type = 128;

/// How closely the exponential, the logarithm and what is built on them are computed.
pub type zendnnl_accuracy = i32;
/// Within 4 ULP, for every input.
pub const ZENDNNL_ACCURACY_PRECISE: zendnnl_accuracy = 0;
/// Faster, and within 2^-14 of the value.
pub const ZENDNNL_ACCURACY_NATIVE: zendnnl_accuracy = 1;

/// The most axes of a tensor.
pub const ZENDNNL_MAX_RANK: usize = 8;

/// A view of the caller's memory.
///
/// Where a matrix is needed, it has up to 3 axes: a batch, rows and columns. One of the last two has a stride of 1.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct zendnnl_tensor {
    /// The first element, at any alignment, unless it is of a list of indices or of their weights. That of an output is written through this pointer.
    pub data: *const c_void,
    /// ZENDNNL_NONE where an operand is left out.
    pub data_type: zendnnl_data_type,
    /// The number of axes.
    pub rank: i32,
    /// The length of each axis.
    pub shape: [i64; ZENDNNL_MAX_RANK],
    /// The step along each axis, in elements. If all are zero, the tensor is dense and the last axis runs fastest.
    /// So to repeat a single value, give it a shape of ones.
    pub strides: [i64; ZENDNNL_MAX_RANK],
}

/// What the stored numbers q of a matrix stand for: (q - zero_point) * scale + offset. Each may be absent.
///
/// The shape of each says which elements share a value. For K x N weights it is 1 x 1, 1 x N, or G x N for groups.
/// For M x K activations it is 1 x 1, M x 1 or M x G. G divides K, unless the call states a group_size.
/// With one, weights may also have an entry for each square block of that size.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct zendnnl_quantization {
    /// f32, bf16 or f16.
    pub scales: zendnnl_tensor,
    /// s32, s8 or u8.
    pub zero_points: zendnnl_tensor,
    /// f32, bf16 or f16. Only weights and the source of a reorder can have them.
    pub offsets: zendnnl_tensor,
}

impl zendnnl_quantization {
    pub(crate) fn is_present(&self) -> bool {
        self.scales.is_present() || self.zero_points.is_present() || self.offsets.is_present()
    }
}

/// Zero states none.
#[inline]
pub(crate) fn group_size(size: i64) -> Result<Option<usize>> {
    crate::args::size("group_size", size).map(|size| (size > 0).then_some(size))
}

#[inline]
pub(crate) fn data_type(name: impl std::fmt::Display, code: zendnnl_data_type) -> Result<DataType> {
    Ok(match code {
        ZENDNNL_F32 => DataType::F32,
        ZENDNNL_F16 => DataType::F16,
        ZENDNNL_BF16 => DataType::Bf16,
        ZENDNNL_S32 => DataType::S32,
        ZENDNNL_S8 => DataType::S8,
        ZENDNNL_S4 => DataType::S4,
        ZENDNNL_U8 => DataType::U8,
        ZENDNNL_U4 => DataType::U4,
        ZENDNNL_Q8_0 => DataType::Q8_0,
        ZENDNNL_Q4_0 => DataType::Q4_0,
        ZENDNNL_Q4_1 => DataType::Q4_1,
        ZENDNNL_Q5_0 => DataType::Q5_0,
        ZENDNNL_Q5_1 => DataType::Q5_1,
        ZENDNNL_Q2_K => DataType::Q2_K,
        ZENDNNL_Q3_K => DataType::Q3_K,
        ZENDNNL_Q4_K => DataType::Q4_K,
        ZENDNNL_Q5_K => DataType::Q5_K,
        ZENDNNL_Q6_K => DataType::Q6_K,
        ZENDNNL_IQ4_NL => DataType::IQ4_NL,
        ZENDNNL_IQ4_XS => DataType::IQ4_XS,
        ZENDNNL_MXFP4 => DataType::MXFP4,
        ZENDNNL_F8_E4M3 => DataType::F8_E4M3,
        _ => {
            let found = if code == ZENDNNL_NONE { "none".into() } else { format!("the value {code}") };
            let expected = data_type::list(data_type::ALL);
            return Err(invalid(format_args!("type of {name}"), expected, found));
        }
    })
}

#[inline]
pub(crate) fn accuracy(code: zendnnl_accuracy) -> Result<Accuracy> {
    choice("accuracy", code, &[Accuracy::Precise, Accuracy::Native])
}
