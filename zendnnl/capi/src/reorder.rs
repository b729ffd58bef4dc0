//! Converting and quantising matrices.

use zendnnl::{DynamicQuantize, Reorder};
use zendnnl_base::error::within;

use crate::args;
use crate::call;
use crate::context::zendnnl_call;
use crate::status::zendnnl_status;
use crate::tensor::{data_type, group_size, zendnnl_quantization, zendnnl_tensor};

/// output = value / scale + zero_point, where the value is what the source stands for. The sides of a table may be
/// any divisors of the matrix's, unless a group size is stated.
#[repr(C)]
pub struct zendnnl_reorder_desc {
    /// Of this struct.
    pub size: usize,
    /// A matrix of any type. Floats and integers of whole bytes, other than FP8, may have any strides.
    pub source: zendnnl_tensor,
    /// One of the same shape with dense rows, of any type but GGML's and FP8.
    pub output: zendnnl_tensor,
    /// What the source's numbers stand for, or NULL.
    pub source_quantization: *const zendnnl_quantization,
    /// Likewise.
    pub output_quantization: *const zendnnl_quantization,
    /// The elements in a group, so that the last may be short. Along each side a table then has one entry, one for
    /// each element, or one for each group. With 0, the groups divide each side evenly.
    pub group_size: i64,
}

/// Quantises floats with scales that are computed from them: symmetric for s8 and s4, and with zero points for u8 and u4.
#[repr(C)]
pub struct zendnnl_dynamic_quantize_desc {
    /// Of this struct.
    pub size: usize,
    /// A matrix of floats.
    pub source: zendnnl_tensor,
    /// One of the same shape with dense rows. If its data is NULL, only the scales and zero points are computed.
    pub output: zendnnl_tensor,
    /// They are written. Their shape says which elements share one.
    pub scales: zendnnl_tensor,
    /// Likewise, in s32, for an unsigned output.
    pub zero_points: zendnnl_tensor,
    /// As in zendnnl_reorder_desc.
    pub group_size: i64,
}

/// Converts a matrix.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_reorder(
    call: *const zendnnl_call,
    desc: *const zendnnl_reorder_desc,
) -> zendnnl_status {
    call::run("zendnnl_reorder", call, |context| {
        let desc = &*args::desc(desc)?;
        let (output, group_size) = (desc.output.view("output")?, group_size(desc.group_size)?);
        let [from, to] = [(desc.source_quantization, "source"), (desc.output_quantization, "output")].map(
            |(tables, name)| {
                let tables =
                    tables.as_ref().map(|tables| output.quantization(tables, group_size)).transpose();
                tables.map(Option::unwrap_or_default).map_err(|error| within(name, error))
            },
        );
        Reorder::new(output.apart(desc.source.view("source")?)?.as_strided_matrix()?)
            .dequantize(from?)
            .quantize(to?)
            .run(context, output.as_rows_mut()?)
    })
}

/// Quantises `count` matrices, with all their work shared among the threads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_dynamic_quantize(
    call: *const zendnnl_call,
    descs: *const zendnnl_dynamic_quantize_desc,
    count: i64,
) -> zendnnl_status {
    call::run("zendnnl_dynamic_quantize", call, |context| {
        let lower = |desc: args::Desc<'_, zendnnl_dynamic_quantize_desc>| {
            let scales = desc.scales.view("scales")?;
            let stored = scales.apart(desc.source.view("source")?)?;
            let source = stored.as_strided_matrix()?;
            let quantize = if desc.output.data.is_null() {
                DynamicQuantize::scales_only(
                    source,
                    data_type("output", desc.output.data_type)?,
                    scales.as_matrix_mut()?,
                )
            } else {
                let output = scales.apart(desc.output.view("output")?)?;
                DynamicQuantize::new(
                    output.apart(stored).and(Ok(source))?,
                    output.as_rows_mut()?,
                    scales.as_matrix_mut()?,
                )
            };
            let quantize =
                group_size(desc.group_size)?.into_iter().fold(quantize, DynamicQuantize::group_size);
            let zero_points = desc
                .zero_points
                .is_present()
                .then(|| scales.apart(desc.zero_points.view("zero points")?)?.as_matrix_mut());
            Ok(zero_points.transpose()?.into_iter().fold(quantize, DynamicQuantize::zero_points))
        };
        let mut all = args::descs("descs", descs, count)?
            .into_iter()
            .map(lower)
            .collect::<zendnnl::Result<Vec<_>>>()?;
        DynamicQuantize::run_all(context, &mut all)
    })
}
