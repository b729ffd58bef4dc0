//! Convolution and pooling.

use zendnnl::{
    Backend, Context, Conv, Elementwise, Filter, PackedFilter, Pool, Quantization, Result, Tensor, TensorMut,
};
use zendnnl_base::error::invalid;

use crate::args::{self, choice, required, size};
use crate::call::{self, Report};
use crate::context::zendnnl_call;
use crate::matmul::{ZENDNNL_STORAGE_CONSTANT, ZENDNNL_STORAGE_PLAIN, zendnnl_storage};
use crate::post_op::{self, zendnnl_post_op};
use crate::status::zendnnl_status;
use crate::tensor::{accuracy, zendnnl_accuracy, zendnnl_quantization, zendnnl_tensor};
use crate::translate::tables;
use crate::view::View;

/// A copy of a filter, in the order in which the kernels read it. It never changes.
pub struct zendnnl_filter(pub(crate) PackedFilter);

/// post_ops(input * filter + bias): a cross-correlation with zero padding. Pairs are down the image and then across it.
#[repr(C)]
pub struct zendnnl_conv_desc {
    /// Of this struct.
    pub size: usize,
    /// Floats, s8 or u8, with the axes [batch, height, width, channels] and the channels side by side.
    pub input: zendnnl_tensor,
    /// Floats for floats, or else s8 or u8, with the axes [height, width, input channels of a group, output channels], or
    /// [groups, height, width, input channels of a group, output channels of a group].
    pub filter: zendnnl_tensor,
    /// With the axes of the input, of floats or of s32, s8 or u8. Each side is (padded side - dilated window) / stride + 1.
    pub output: zendnnl_tensor,
    /// Absent, or a value for each output channel.
    pub bias: zendnnl_tensor,
    /// The groups that the channels are cut into. Zero means 1.
    pub groups: i64,
    /// In the place of the filter and its groups.
    pub packed_filter: *const zendnnl_filter,
    /// ZENDNNL_STORAGE_PLAIN or ZENDNNL_STORAGE_CONSTANT, which give the same result.
    pub filter_storage: zendnnl_storage,
    /// Not read: every call sees the bytes that the filter holds then.
    pub filter_version: u64,
    /// Two zeros mean ones.
    pub strides: [i64; 2],
    /// Likewise.
    pub dilation: [i64; 2],
    /// Above, below, left and right.
    pub padding: [i64; 4],
    /// The steps after the bias. They see the output as a matrix with a row for each pixel.
    pub post_ops: *const zendnnl_post_op,
    /// Their number.
    pub post_op_count: i64,
    /// How closely they are computed.
    pub accuracy: zendnnl_accuracy,
    /// What the integers of the input stand for, or NULL: one scale, and one zero point, which the padding holds.
    pub input_quantization: *const zendnnl_quantization,
    /// Likewise, with one of each or one for each output channel. A packed filter has its own.
    pub filter_quantization: *const zendnnl_quantization,
    /// Likewise: a result is divided by its scale after the post-ops.
    pub output_quantization: *const zendnnl_quantization,
}

/// What becomes of the values in a window.
pub type zendnnl_pooling = i32;
/// The greatest.
pub const ZENDNNL_POOLING_MAX: zendnnl_pooling = 0;
/// The mean of those inside the image.
pub const ZENDNNL_POOLING_AVERAGE: zendnnl_pooling = 1;
/// The mean of the whole window, in which padding counts as zeros.
pub const ZENDNNL_POOLING_AVERAGE_WITH_PADDING: zendnnl_pooling = 2;

/// A pooling of images that are as those of a convolution.
#[repr(C)]
pub struct zendnnl_pool_desc {
    /// Of this struct.
    pub size: usize,
    /// The images.
    pub input: zendnnl_tensor,
    /// Each side is (padded side - window) / stride + 1.
    pub output: zendnnl_tensor,
    /// What is computed.
    pub pooling: zendnnl_pooling,
    /// Its height and width.
    pub window: [i64; 2],
    /// Two zeros mean the window's size.
    pub strides: [i64; 2],
    /// Above, below, left and right.
    pub padding: [i64; 4],
}

fn pair(name: &str, sides: &[i64]) -> Result<[usize; 2]> {
    Ok([size(name, sides[0])?, size(name, sides[1])?])
}

fn pair_or(name: &str, sides: &[i64], default: [usize; 2]) -> Result<[usize; 2]> {
    if sides == [0; 2] { Ok(default) } else { pair(name, sides) }
}

unsafe fn pack(
    context: &Context,
    filter: &View,
    groups: usize,
    tables: Quantization<'_>,
) -> Result<PackedFilter> {
    let (&[own_groups, height, width, inputs, outputs], tensor) = (filter.shape(), filter.as_tensor()?)
    else {
        return PackedFilter::new(context, Filter::quantized(filter.as_tensor()?, groups, tables));
    };
    if own_groups != groups {
        return Err(invalid("filter", format_args!("{groups} groups"), own_groups));
    }
    let (data_type, count) = (filter.data_type, filter.shape().iter().product());
    let mut bytes = args::filled(0u8, data_type.bytes_for(count), "a copy of the filter")?;
    let copy = TensorMut::from_bytes(data_type, &mut bytes, &[height, width, inputs, groups, outputs], None)?;
    Elementwise::copy(tensor.permuted(&[1, 2, 3, 0, 4])?)
        .run(&context.with_backend(Backend::Native)?, copy)?;
    let merged = Tensor::from_bytes(data_type, &bytes, &[height, width, inputs, groups * outputs], None)?;
    PackedFilter::new(context, Filter::quantized(merged, groups, tables))
}

/// Packs a filter, for contexts with the instruction set of this call's. Zero groups mean 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_filter_create(
    call: *const zendnnl_call,
    tensor: *const zendnnl_tensor,
    groups: i64,
    filter: *mut *mut zendnnl_filter,
) -> zendnnl_status {
    create_filter("zendnnl_filter_create", call, tensor, std::ptr::null(), groups, filter)
}

/// The same for a filter of s8 or u8, with a copy of its scales and zero points.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_filter_create_quantized(
    call: *const zendnnl_call,
    tensor: *const zendnnl_tensor,
    quantization: *const zendnnl_quantization,
    groups: i64,
    filter: *mut *mut zendnnl_filter,
) -> zendnnl_status {
    create_filter("zendnnl_filter_create_quantized", call, tensor, quantization, groups, filter)
}

unsafe fn create_filter(
    name: &str,
    call: *const zendnnl_call,
    tensor: *const zendnnl_tensor,
    quantization: *const zendnnl_quantization,
    groups: i64,
    filter: *mut *mut zendnnl_filter,
) -> zendnnl_status {
    call::run(name, call, |context| {
        let (plain, groups) = (required("filter", tensor)?.view("filter")?, size("groups", groups)?.max(1));
        let tables = tables(&View::NOWHERE, quantization, None, "filter")?;
        args::create(filter, || pack(context, &plain, groups, tables).map(zendnnl_filter))
            .map(|()| Report::default())
    })
}

/// Frees a packed filter.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_filter_destroy(filter: *mut zendnnl_filter) {
    args::destroy(filter);
}

/// Computes a convolution.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_conv(
    call: *const zendnnl_call,
    desc: *const zendnnl_conv_desc,
) -> zendnnl_status {
    call::run("zendnnl_conv", call, |context| {
        let desc = &*args::desc(desc)?;
        let (output, groups) = (desc.output.view("output")?, size("groups", desc.groups)?.max(1));
        choice("filter_storage", desc.filter_storage, &[ZENDNNL_STORAGE_PLAIN, ZENDNNL_STORAGE_CONSTANT])?;
        let merged;
        let of_filter = tables(&output, desc.filter_quantization, None, "filter")?;
        let filter = match desc.packed_filter.as_ref() {
            Some(_) if desc.filter.is_present() => {
                return Err(invalid("filter", "none, as there is a packed one", "one"));
            }
            Some(_) if !desc.filter_quantization.is_null() => {
                return Err(invalid("filter_quantization", "none, as a packed filter has its own", "one"));
            }
            Some(packed) => Filter::from(&packed.0),
            None => match output.apart(desc.filter.view("filter")?)? {
                by_groups if by_groups.shape().len() == 5 => {
                    merged = pack(context, &by_groups, groups, of_filter)?;
                    Filter::from(&merged)
                }
                plain => Filter::quantized(plain.as_tensor()?, groups, of_filter),
            },
        };
        let post_ops = post_op::lower(&output, desc.post_ops, desc.post_op_count)?;
        let conv = Conv::new(output.tensor("input", &desc.input)?, filter)
            .strides(pair_or("strides", &desc.strides, [1; 2])?)
            .dilation(pair_or("dilation", &desc.dilation, [1; 2])?)
            .padding(pair("padding", &desc.padding[..2])?, pair("padding", &desc.padding[2..])?)
            .input_quantization(tables(&output, desc.input_quantization, None, "input")?)
            .quantize_output(tables(&output, desc.output_quantization, None, "output")?)
            .post_ops(&post_ops)
            .accuracy(accuracy(desc.accuracy)?);
        output
            .optional_matrix("bias", &desc.bias)?
            .into_iter()
            .fold(conv, Conv::bias)
            .run(context, output.as_tensor_mut()?)
    })
}

/// Computes a pooling.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_pool(
    call: *const zendnnl_call,
    desc: *const zendnnl_pool_desc,
) -> zendnnl_status {
    call::run("zendnnl_pool", call, |context| {
        let desc = &*args::desc(desc)?;
        let (output, window) = (desc.output.view("output")?, pair("window", &desc.window)?);
        let pool = choice(
            "pooling",
            desc.pooling,
            &[Pool::max as fn(_, _) -> _, Pool::average, Pool::average_with_padding],
        )?;
        pool(output.tensor("input", &desc.input)?, window)
            .strides(pair_or("strides", &desc.strides, window)?)
            .padding(pair("padding", &desc.padding[..2])?, pair("padding", &desc.padding[2..])?)
            .run(context, output.as_tensor_mut()?)
    })
}
