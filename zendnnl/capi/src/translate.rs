//! From a `zendnnl_matmul_desc` to a [`Matmul`], in one pass. Nothing after this reads the description.

use zendnnl::DataType::{S8, U8};
use zendnnl::internal::{Op, machine, packed_weights, refuse_to_record, request, weights_info};
use zendnnl::{
    Context, DataType, Granularity, Matmul, Matrix, PackedWeights, PostOp, Quantization, Result, Source,
    Weights,
};
use zendnnl_base::data_type;
use zendnnl_base::error::{invalid, within};
use zendnnl_base::matmul::{Encoding, PlainWeights};
use zendnnl_gemm::prepacked;

use crate::args::choice;
use crate::matmul::{
    ZENDNNL_STORAGE_CONSTANT, ZENDNNL_STORAGE_PLAIN, ZENDNNL_STORAGE_PREPACKED,
    ZENDNNL_STORAGE_PREPACKED_CONSTANT, zendnnl_matmul_desc,
};
use crate::post_op;
use crate::tensor::{self, ZENDNNL_NONE, zendnnl_quantization};
use crate::view::View;
use crate::wanted_scales::WantedScales;

/// What a translated [`Matmul`] borrows, beside the caller's memory.
#[derive(Default)]
pub struct Storage<'a> {
    post_ops: Vec<PostOp<'a>>,
    prepacked: Option<PackedWeights>,
}

/// Where A comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lhs {
    Described,
    /// The description has none, as it follows another step.
    PreviousOutput,
}

/// Translates a description whose operands must not overlap `output`. If the caller wants the scales of a dynamic
/// quantisation, they are described in `wanted`.
#[inline(always)]
pub unsafe fn matmul<'s, 'a: 's>(
    context: &Context,
    desc: &zendnnl_matmul_desc,
    (lhs, output): (Lhs, &View<'_>),
    storage: &'s mut Storage<'a>,
    wanted: &mut Option<Box<WantedScales>>,
) -> Result<Matmul<'s>> {
    storage.post_ops = post_op::lower(output, desc.post_ops, desc.post_op_count)?;
    let group_size = tensor::group_size(desc.group_size)?;
    let (b, k) = weights(context, desc, output, group_size, &mut storage.prepacked)?;
    let a = (lhs == Lhs::Described).then(|| output.matrix("a", &desc.a)).transpose()?;
    let mut matmul = Matmul::new(a.map_or_else(Source::previous_output, Source::new), b);

    // The request is large, so the rest is filled in where it lies instead of through the builder.
    let request = request(&mut matmul);
    request.is_batch_invariant = desc.b_storage == ZENDNNL_STORAGE_CONSTANT;
    if desc.is_dynamic {
        let (to, granularity) = (quantized_type(desc)?, granularity(desc, a, k, group_size)?);
        *wanted = WantedScales::new(desc.a_quantization.as_ref(), a, to, group_size, output)?;
        if wanted.is_some() {
            refuse_to_record(context, "a matmul that returns its scales")?;
        }
        request.a.encoding =
            wanted.as_ref().map_or(Encoding::Dynamic(to, granularity), |wanted| wanted.encoding(granularity));
    } else {
        if desc.quantize_a_to != ZENDNNL_NONE {
            request.a.encoding = Encoding::Static(quantized_type(desc)?);
        }
        if !desc.a_quantization.is_null() {
            request.a.tables = tables(output, desc.a_quantization, group_size, "a")?.into();
        }
    }

    let epilogue = &mut request.epilogue;
    (epilogue.alpha, epilogue.beta) = (desc.alpha.as_ref().map_or(1.0, |&alpha| alpha), desc.beta);
    (epilogue.post_ops, epilogue.accuracy) = (&storage.post_ops, tensor::accuracy(desc.accuracy)?);
    if desc.bias.is_present() {
        epilogue.bias = Some(output.matrix("bias", &desc.bias)?);
    }
    if !desc.c_quantization.is_null() {
        epilogue.output = tables(output, desc.c_quantization, None, "c")?.into();
    }
    Ok(matmul)
}

/// B, and its number of rows.
#[inline(always)]
unsafe fn weights<'s>(
    context: &Context,
    desc: &zendnnl_matmul_desc,
    output: &View<'_>,
    group_size: Option<usize>,
    prepacked: &'s mut Option<PackedWeights>,
) -> Result<(Weights<'s>, usize)> {
    let storages = [
        ZENDNNL_STORAGE_PLAIN,
        ZENDNNL_STORAGE_CONSTANT,
        ZENDNNL_STORAGE_PREPACKED,
        ZENDNNL_STORAGE_PREPACKED_CONSTANT,
    ];
    let is_prepacked = choice("b_storage", desc.b_storage, &storages)? & ZENDNNL_STORAGE_PREPACKED != 0;
    if let Some(handle) = desc.packed_b.as_ref() {
        if desc.b.is_present() || !desc.b_quantization.is_null() {
            return Err(invalid("b", "none, and no quantization, as there are packed weights", "one"));
        }
        let info = weights_info(&handle.0);
        if let Some(size) =
            group_size.filter(|&size| info.has_groups() && !size.is_multiple_of(info.group_size))
        {
            return Err(invalid(
                "group_size",
                format_args!("{}, which the weights were packed with, or a multiple", info.group_size),
                size,
            ));
        }
        return Ok(((&handle.0).into(), info.k));
    }
    let matrix = output.matrix("b", &desc.b)?;
    let weights = if is_prepacked {
        Op::require_packing()?;
        refuse_to_record(context, "a matmul on prepacked memory")?;
        let tables = tables(output, desc.b_quantization, group_size, "b")?.into();
        (&*prepacked
            .insert(packed_weights(prepacked::adopt(machine(context), &PlainWeights { matrix, tables })?)))
            .into()
    } else if desc.b_quantization.is_null() {
        matrix.into()
    } else {
        Weights::quantized(matrix, tables(output, desc.b_quantization, group_size, "b")?)
    };
    Ok((weights, matrix.rows()))
}

/// The quantisation of the operand that `name` names in errors, or none for NULL.
#[inline]
pub unsafe fn tables<'a>(
    output: &View<'_>,
    tables: *const zendnnl_quantization,
    group_size: Option<usize>,
    name: &str,
) -> Result<Quantization<'a>> {
    tables.as_ref().map_or(Ok(Quantization::default()), |tables| {
        output.quantization(tables, group_size).map_err(|error| within(name, error))
    })
}

fn quantized_type(desc: &zendnnl_matmul_desc) -> Result<DataType> {
    let to = tensor::data_type("a once quantised", desc.quantize_a_to)?;
    data_type::check("a once quantised", to, &[S8, U8]).map(|()| to)
}

/// Which values share a dynamic scale, as the shape of A's scales says.
unsafe fn granularity(
    desc: &zendnnl_matmul_desc,
    a: Option<Matrix<'_>>,
    k: usize,
    group_size: Option<usize>,
) -> Result<Granularity> {
    let Some(tables) = desc.a_quantization.as_ref().filter(|tables| tables.scales.is_present()) else {
        return Ok(Granularity::Token);
    };
    let scales = tables.scales.outline("a's scales")?.as_matrix()?;
    let (rows, groups, m) = (scales.rows(), scales.cols(), a.map_or(scales.rows(), |a| a.rows()));
    match (scales.batch() * rows, groups, group_size) {
        (1, 1, _) => Ok(Granularity::Tensor),
        (_, 1, _) if rows == m => Ok(Granularity::Token),
        (_, 2.., None) if rows == m && k.is_multiple_of(groups) => Ok(Granularity::Group(k / groups)),
        (_, 2.., Some(size)) if rows == m && groups == k.div_ceil(size) => Ok(Granularity::Group(size)),
        (.., size) => {
            let rule = match size {
                Some(size) => format!("is {}, for groups of {size}", k.div_ceil(size)),
                None => format!("divides {k}"),
            };
            Err(invalid(
                "a's scales",
                format_args!("1x1, {m}x1, or {m}xG where G {rule}"),
                format_args!("{rows}x{groups}"),
            ))
        }
    }
}
