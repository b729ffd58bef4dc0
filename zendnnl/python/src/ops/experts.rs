//! Several layers on one input: side by side, as a gated MLP, or as a mixture of experts.

use pyo3::prelude::*;
use zendnnl::group::{self, Expert, Routing, TopK};
use zendnnl::{Granularity, Matmul, Matrix, Source};

use super::check_rows;
use super::matmul::{granularity, source};
use crate::array::{Array, Needs};
use crate::call::{Call, Object};
use crate::error::{Count, Result, invalid};
use crate::functions::{GATES, choose, post_ops_of_rows, rows};
use crate::weights;

/// Its weights, and its bias.
type Layer<'py> = (Object<'py>, Option<Object<'py>>);

fn product<'a, 'py>(
    call: &mut Call<'py>,
    (input, granularity): (Source<'a>, Option<Granularity>),
    name: &'static str,
    (weight, bias): &'a Layer<'py>,
) -> Result<Matmul<'a>> {
    let product = Matmul::new(source(input, granularity), weights::of_layer(call, name, weight)?);
    Ok(call.optional_matrix("bias", bias)?.into_iter().fold(product, Matmul::bias))
}

fn tokens<'a, 'py>(call: &mut Call<'py>, x: &Object<'py>, outputs: &[Array]) -> Result<Source<'a>> {
    let x = call.input("x", x, Needs::Rows)?;
    outputs.iter().try_for_each(|output| check_rows(&x, output))?;
    Ok(rows(&x).matrix()?.into())
}

#[pyfunction]
pub fn linears<'py>(
    x: &Object<'py>,
    layers: Vec<Layer<'py>>,
    outs: Vec<Object<'py>>,
    quantize: Option<Object<'py>>,
) -> Result<()> {
    let mut call = Call::new(x.py())?;
    let outs = outs.iter().map(|out| call.output("out", out, Needs::Rows)).collect::<Result<Vec<_>>>()?;
    let input = (tokens(&mut call, x, &outs)?, granularity(quantize)?);
    let products =
        layers.iter().map(|layer| product(&mut call, input, "weight", layer)).collect::<Result<Vec<_>>>()?;
    let mut outs = outs.iter().map(|out| rows(out).matrix_mut(None)).collect::<Result<Vec<_>>>()?;
    call.compute("linears", |context| group::parallel(context, &products, &mut outs))
}

/// The fields of a `zendnnl.Router` or a `zendnnl.Routes`.
#[derive(FromPyObject)]
pub enum Choice<'py> {
    Router {
        logits: Object<'py>,
        top_k: Count,
        sigmoid: bool,
        normalize: bool,
        scale: f32,
        selection_bias: Option<Object<'py>>,
        groups: (Count, Count),
    },
    Routes {
        ids: Object<'py>,
        weights: Object<'py>,
    },
}

impl<'py> Choice<'py> {
    fn routing<'a>(&self, call: &mut Call<'py>) -> Result<Routing<'a>> {
        let mut table =
            |name, object| -> Result<Matrix<'a>> { rows(&call.input(name, object, Needs::Rows)?).matrix() };
        Ok(match self {
            Self::Routes { ids, weights } => Routing::chosen(table("ids", ids)?, table("weights", weights)?),
            Self::Router { logits, top_k, sigmoid, normalize, scale, selection_bias, groups } => {
                let (logits, rule) = (
                    table("logits", logits)?,
                    TopK::new(top_k.0).scale(*scale).groups(groups.0.0, groups.1.0),
                );
                let rule = if *sigmoid { rule.sigmoid() } else { rule };
                let rule = if *normalize { rule.normalized() } else { rule };
                let bias = call.optional_matrix("selection_bias", selection_bias)?;
                Routing::from_logits(logits, bias.into_iter().fold(rule, TopK::selection_bias))
            }
        })
    }
}

/// Without a choice of experts, it is one gated MLP.
#[pyfunction]
pub fn experts<'py>(
    x: &Object<'py>,
    gate: Option<Layer<'py>>,
    up: Layer<'py>,
    down: Layer<'py>,
    activation: &str,
    out: &Object<'py>,
    post_ops: Vec<Object<'py>>,
    quantize: Option<Object<'py>>,
    choice: Option<Choice<'py>>,
) -> Result<()> {
    let (mut call, granularity) = (Call::new(x.py())?, granularity(quantize)?);
    let (out, activation) = (call.output("out", out, Needs::Rows)?, choose("activation", GATES, activation)?);
    let input = (tokens(&mut call, x, &[out])?, granularity);
    let expert = Expert::new(product(&mut call, input, "up", &up)?);
    let expert = match &gate {
        Some(gate) => expert.gated_by(activation, product(&mut call, input, "gate", gate)?),
        None => expert.gated(activation),
    };
    let post_ops = post_ops_of_rows(&mut call, &post_ops, &out)?;
    let down = product(&mut call, (Source::previous_output(), granularity), "down", &down)?;
    let (expert, out) = (expert.down(down.post_ops(&post_ops)), rows(&out).matrix_mut(None)?);
    match choice.map(|choice| choice.routing(&mut call)).transpose()? {
        Some(_) if !post_ops.is_empty() => Err(invalid("post_ops", "none in a mixture", post_ops.len())),
        Some(routing) => call.compute("experts", |context| group::routed(context, &[expert], routing, out)),
        None => call.compute("gated_mlp", |context| group::experts(context, &[expert], &mut [out])),
    }
}
