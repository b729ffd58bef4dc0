//! Making a case from the flags, from a line of a model file, or from a complete line.

use anyhow::{Context, Result, bail, ensure};
use zendnnl::DataType;

use super::case::{Case, PostOp};
use crate::cli::Cli;
use crate::factors::{Granularity, Scales};
use crate::fields::{
    Fields, Parsed, boolean, count, data_type, data_type_or_f32, list, number, positive, text, tuple,
};
use crate::kernel_name;
use crate::suite::Format;

const DEFAULT_ITERATIONS: usize = 100;
const BUILT_IN_ITERATIONS: usize = 20;

/// The fields of a complete line, up to the last that ZenDNN demands.
const REQUIRED_FIELDS: usize = 18;

pub fn from_flags(cli: &Cli) -> Result<Option<Case>> {
    match (cli.matmul.m, cli.matmul.k, &cli.matmul.n) {
        (None, None, None) => Ok(None),
        (Some(m), Some(k), Some(n)) => Ok(Some(with_shape(cli, batch_of_flags(cli)?, m, k, n.clone()))),
        _ => bail!("a shape needs all of --m, --k and --n"),
    }
}

pub fn columns(cli: &Cli, format: Format, fields: &[String]) -> Vec<&'static str> {
    match format {
        Format::Full if cli.matmul.ndims == 3 => vec!["bs", "m", "k", "n", "iters"],
        Format::Full => vec!["m", "k", "n", "iters"],
        _ if is_size(fields, 3) && is_size(fields, 4) => vec!["name", "bs", "m", "k", "n"],
        _ if is_size(fields, 3) => vec!["name", "m", "k", "n"],
        _ => vec!["name", "k", "n"],
    }
}

/// `name, [[bs,] m,] k, n [, post_ops, bias, precision]`
pub fn model_line(cli: &Cli, format: Format, fields: &mut Fields<'_>) -> Result<Case> {
    let model = fields.required("name", text)?;
    let batch = match gives_batch(cli, fields, 3)? {
        true => Some(fields.required("bs", positive)?),
        false => batch_of_flags(cli)?,
    };
    let m = is_size(fields.rest(), 2).then(|| fields.required("m", positive)).transpose()?;
    let (k, n) = (fields.required("k", positive)?, fields.required("n", widths)?);
    let m = m.or(cli.matmul.m).context("the line gives only k and n, so --m is needed")?;

    let mut case = Case { model: Some(model), ..with_shape(cli, batch, m, k, n) };
    if let Some(post_ops) = fields.optional("post_ops", PostOp::list)? {
        case.post_ops = post_ops;
    }
    if let Some(has_bias) = fields.optional("bias", boolean)? {
        case.bias = has_bias.then_some(cli.matmul.bias_dt);
    }
    if let Some(weights) = fields.optional("precision", precision)? {
        case = as_engines_run(weights, case);
    }
    if format == Format::BuiltIn {
        case.iterations = cli.iterations(BUILT_IN_ITERATIONS, None);
    }
    Ok(case)
}

pub fn full_line(cli: &Cli, fields: &mut Fields<'_>) -> Result<Case> {
    let is_batched = gives_batch(cli, fields, 4)? || cli.matmul.ndims == 3;
    let (field_count, required_fields) = (fields.rest().len(), REQUIRED_FIELDS + usize::from(is_batched));
    let batch = is_batched.then(|| fields.required("bs", positive)).transpose()?;
    let (m, k, n) =
        (fields.required("m", positive)?, fields.required("k", positive)?, fields.required("n", widths)?);
    let timed = fields.required("iters", positive)?;
    let types = fields.optional("types", |text| tuple(text, "source:weights:output", data_type))?;
    let has_bias = fields.required("bias", boolean)?;
    let bias_type = type_or_f32(fields, "bias_dt")?;
    let post_ops = fields.optional("post_ops", PostOp::list)?.unwrap_or_default();
    let post_op_type = type_or_f32(fields, "post_op_dt")?;
    let backend = fields.optional("kernel", kernel_name::of_matmul)?.unwrap_or_default();
    let constant_weights = fields.optional("is_weights_const", boolean)?.unwrap_or(!is_batched);
    let (transpose_a, transpose_b) =
        (fields.required("isTransA", boolean)?, fields.required("isTransB", boolean)?);
    let alpha = fields.optional("alpha", number)?.unwrap_or(1.0);
    let beta = fields.optional("beta", number)?.unwrap_or(0.0);
    let weight_scales = Scales {
        granularity: fields
            .optional("weight granularity", Granularity::of_weights)?
            .unwrap_or(Granularity::Channel),
        group_size: fields.optional("weight group size", count)?.unwrap_or(0),
        data_type: type_or_f32(fields, "weight scale type")?,
    };
    ensure!(
        field_count >= required_fields,
        "field {}: the line ends before it; {required_fields} are needed, though some may be empty",
        field_count + 1
    );
    let iterations = cli.iterations(timed, fields.optional("warmup", count)?);
    let dynamic_quant = fields.optional("dynamic_quant", boolean)?.unwrap_or(false);
    let source_scales = Scales {
        granularity: fields
            .optional("source granularity", Granularity::of_source)?
            .unwrap_or(Granularity::Tensor),
        group_size: fields.optional("source group size", count)?.unwrap_or(0),
        data_type: type_or_f32(fields, "source scale type")?,
    };
    let [weight_scales, source_scales] = with_one_group_size(weight_scales, source_scales);
    Ok(Case {
        model: None,
        batch,
        m,
        k,
        n,
        iterations,
        types: types.unwrap_or([DataType::F32; 3]),
        bias: has_bias.then_some(bias_type),
        post_ops,
        post_op_type,
        backend,
        constant_weights,
        transpose_a,
        transpose_b,
        alpha,
        beta,
        weight_scales,
        dynamic_quant,
        source_scales,
    })
}

/// A case that takes all but its shape from the flags.
fn with_shape(cli: &Cli, batch: Option<usize>, m: usize, k: usize, n: Vec<usize>) -> Case {
    let flags = &cli.matmul;
    let [weight_scales, source_scales] = with_one_group_size(
        Scales {
            granularity: flags.weight_scale_granularity,
            group_size: flags.weight_group_size,
            data_type: flags.weight_scale_dt,
        },
        Scales {
            granularity: flags.src_scale_granularity,
            group_size: flags.src_group_size,
            data_type: flags.src_scale_dt,
        },
    );
    Case {
        model: None,
        batch,
        m,
        k,
        n,
        iterations: cli.iterations(DEFAULT_ITERATIONS, None),
        types: [flags.sdt, flags.wdt, flags.ddt],
        bias: flags.bias.then_some(flags.bias_dt),
        post_ops: flags.post_ops.clone(),
        post_op_type: flags.post_op_dt,
        backend: flags.kernel_name,
        constant_weights: flags.is_weights_const.unwrap_or(batch.is_none()),
        transpose_a: flags.is_trans_a,
        transpose_b: flags.is_trans_b,
        alpha: flags.alpha,
        beta: flags.beta,
        weight_scales,
        dynamic_quant: flags.dynamic_quant,
        source_scales,
    }
}

/// The type of the weights, by a name that says all about a case's types.
fn precision(text: &str) -> Parsed<DataType> {
    let named = data_type(text).ok().filter(|&weights| weights.is_float() || block_len(weights).is_some());
    named
        .or(text.eq_ignore_ascii_case("int8").then_some(DataType::S8))
        .ok_or("expected f32, bf16, f16, int8 or a GGML format, such as q4_k".into())
}

/// Float weights get activations of their own type. Others get f32 activations, which are quantised in each call: by
/// token for int8 weights, and by the block for GGML's.
fn as_engines_run(weights: DataType, case: Case) -> Case {
    if weights.is_float() {
        return Case { types: [weights; 3], ..case };
    }
    Case {
        types: [DataType::F32, weights, DataType::F32],
        weight_scales: Scales::new(Granularity::Channel),
        dynamic_quant: true,
        source_scales: match block_len(weights) {
            None => Scales::new(Granularity::Token),
            Some(group_size) => Scales { group_size, ..Scales::new(Granularity::Group) },
        },
        ..case
    }
}

fn block_len(data_type: DataType) -> Option<usize> {
    let format = zendnnl_base::format::Format::of(data_type);
    format.blocks.map(|_| format.block_len)
}

/// A side that gives no group size takes the other's.
fn with_one_group_size(weights: Scales, source: Scales) -> [Scales; 2] {
    let given = weights.group_size.max(source.group_size);
    [weights, source]
        .map(|scales| if scales.group_size == 0 { Scales { group_size: given, ..scales } } else { scales })
}

fn batch_of_flags(cli: &Cli) -> Result<Option<usize>> {
    ensure!(cli.matmul.ndims == 2 || cli.matmul.bs.is_some(), "--ndims=3 needs a batch size: give --bs");
    Ok(cli.matmul.bs)
}

/// Whether the sizes run on to this place of the rest of the line, as only those of a batch do.
fn gives_batch(cli: &Cli, fields: &Fields<'_>, place: usize) -> Result<bool> {
    let gives_batch = (0..=place).all(|place| is_size(fields.rest(), place));
    ensure!(
        !gives_batch || cli.matmul.ndims == 3,
        "the line has one size too many; if the first is a batch size, add --ndims=3"
    );
    Ok(gives_batch)
}

/// Whether a field is a size, and not a name.
fn is_size(fields: &[String], place: usize) -> bool {
    fields.get(place).is_some_and(|field| field.starts_with(|c: char| !c.is_alphabetic()))
}

fn widths(text: &str) -> Parsed<Vec<usize>> {
    list(text, positive)
}

fn type_or_f32(fields: &mut Fields<'_>, name: &str) -> Result<DataType> {
    Ok(fields.optional(name, data_type_or_f32)?.unwrap_or(DataType::F32))
}
