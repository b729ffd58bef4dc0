//! Making a case from the flags, from a line of a model file, or from a complete line.

use anyhow::{Context, Result, bail, ensure};
use zendnnl::DataType;

use super::case::{Case, Granularity, PostOp, Scales};
use crate::cli::Cli;
use crate::fields::{Fields, Parsed, boolean, count, data_type, list, number, positive, text, tuple};
use crate::suite::Format;

const DEFAULT_ITERATIONS: usize = 100;
const BUILT_IN_ITERATIONS: usize = 20;

/// The fields of a complete line, up to the last that ZenDNN demands.
const REQUIRED_FIELDS: usize = 18;

pub fn from_flags(cli: &Cli) -> Result<Option<Case>> {
    match (cli.matmul.m, cli.matmul.k, &cli.matmul.n) {
        (None, None, None) => Ok(None),
        (Some(m), Some(k), Some(n)) => Ok(Some(with_shape(cli, m, k, n.clone()))),
        _ => bail!("a shape needs all of --m, --k and --n"),
    }
}

pub fn columns(_cli: &Cli, format: Format, fields: &[String]) -> Vec<&'static str> {
    match format {
        Format::Full => vec!["m", "k", "n", "iters"],
        _ if gives_m(&fields[1..]) => vec!["name", "m", "k", "n"],
        _ => vec!["name", "k", "n"],
    }
}

/// `name, [m,] k, n [, post_ops, bias]`
pub fn model_line(cli: &Cli, format: Format, fields: &mut Fields<'_>) -> Result<Case> {
    let model = fields.required("name", text)?;
    let m = gives_m(fields.rest()).then(|| fields.required("m", positive)).transpose()?;
    let (k, n) = (fields.required("k", positive)?, fields.required("n", widths)?);
    let m = m.or(cli.matmul.m).context("the line gives only k and n, so --m is needed")?;

    let mut case = Case { model: Some(model), ..with_shape(cli, m, k, n) };
    if let Some(post_ops) = fields.optional("post_ops", PostOp::list)? {
        case.post_ops = post_ops;
    }
    if let Some(has_bias) = fields.optional("bias", boolean)? {
        case.bias = has_bias.then_some(cli.matmul.bias_dt);
    }
    if format == Format::BuiltIn {
        case.iterations = cli.iterations(BUILT_IN_ITERATIONS, None);
    }
    Ok(case)
}

pub fn full_line(cli: &Cli, fields: &mut Fields<'_>) -> Result<Case> {
    let field_count = fields.rest().len();
    let (m, k, n) =
        (fields.required("m", positive)?, fields.required("k", positive)?, fields.required("n", widths)?);
    let timed = fields.required("iters", positive)?;
    let types = fields.optional("types", |text| tuple(text, "source:weights:output", data_type))?;
    let has_bias = fields.required("bias", boolean)?;
    let bias_type = type_or_f32(fields, "bias_dt")?;
    let post_ops = fields.optional("post_ops", PostOp::list)?.unwrap_or_default();
    let post_op_type = type_or_f32(fields, "post_op_dt")?;
    let _hint = fields.optional("kernel", text)?;
    let constant_weights = fields.optional("is_weights_const", boolean)?.unwrap_or(true);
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
        field_count >= REQUIRED_FIELDS,
        "field {}: the line ends before it; {REQUIRED_FIELDS} are needed, though some may be empty",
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
    Ok(Case {
        model: None,
        m,
        k,
        n,
        iterations,
        types: types.unwrap_or([DataType::F32; 3]),
        bias: has_bias.then_some(bias_type),
        post_ops,
        post_op_type,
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
fn with_shape(cli: &Cli, m: usize, k: usize, n: Vec<usize>) -> Case {
    let flags = &cli.matmul;
    Case {
        model: None,
        m,
        k,
        n,
        iterations: cli.iterations(DEFAULT_ITERATIONS, None),
        types: [flags.sdt, flags.wdt, flags.ddt],
        bias: flags.bias.then_some(flags.bias_dt),
        post_ops: flags.post_ops.clone(),
        post_op_type: flags.post_op_dt,
        constant_weights: flags.is_weights_const.unwrap_or(true),
        transpose_a: flags.is_trans_a,
        transpose_b: flags.is_trans_b,
        alpha: flags.alpha,
        beta: flags.beta,
        weight_scales: Scales {
            granularity: flags.weight_scale_granularity,
            group_size: flags.weight_group_size,
            data_type: flags.weight_scale_dt,
        },
        dynamic_quant: flags.dynamic_quant,
        source_scales: Scales {
            granularity: flags.src_scale_granularity,
            group_size: flags.src_group_size,
            data_type: flags.src_scale_dt,
        },
    }
}

/// Whether the third field after the name is a size, and not a post-op.
fn gives_m(after_name: &[String]) -> bool {
    after_name.get(2).is_some_and(|field| field.starts_with(|c: char| !c.is_alphabetic()))
}

fn widths(text: &str) -> Parsed<Vec<usize>> {
    list(text, positive)
}

fn type_or_f32(fields: &mut Fields<'_>, name: &str) -> Result<DataType> {
    Ok(fields.optional(name, data_type)?.unwrap_or(DataType::F32))
}
