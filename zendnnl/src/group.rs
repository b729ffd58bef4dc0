//! Several matmuls in one call: side by side, one after another, or as a mixture of experts.
//!
//! Every matmul is checked before any is computed, and an error names the one at fault. A matmul
//! may have no rows. The [`Execution`] is that of the largest matmul, or of the first in a chain.

pub use zendnnl_base::routing::{Routing, TopK};
use zendnnl_gemm as gemm;
use zendnnl_ops::experts;
pub use zendnnl_ops::experts::Route;

use crate::ops::Op;
use crate::{Context, Execution, GatedActivation, Matmul, MatrixMut, Result};

/// Computes independent matmuls, each into the output with the same index. Their work is partitioned by size,
/// so a few large ones among many small ones still keep every thread busy. Those that quantise one matrix in the same way,
/// as the projections to Q, K and V do, share that work.
pub fn parallel(
    context: &Context,
    products: &[Matmul<'_>],
    outputs: &mut [MatrixMut<'_>],
) -> Result<Execution> {
    Op::GROUP.require()?;
    let info = experts::parallel(context.own("a group of products")?, requests(products), outputs)?;
    Ok(context.recorded(info, |tape| tape.parallel(requests(products), outputs)))
}

/// Computes matmuls in order. One whose A is [`Source::previous_output`](crate::Source::previous_output)
/// reads the output of the one before.
pub fn chain(context: &Context, products: &[Matmul<'_>], outputs: &mut [MatrixMut<'_>]) -> Result<Execution> {
    Op::GROUP.require()?;
    gemm::grouped::chain(context.unrecorded("a chain of products")?, &requests(products), outputs)
        .map(Execution)
}

/// Computes each expert into the output with the same index.
pub fn experts(
    context: &Context,
    experts: &[Expert<'_>],
    outputs: &mut [MatrixMut<'_>],
) -> Result<Execution> {
    experts_once_checked(context, experts, outputs, &|| Ok(()))
}

/// Computes the experts, and then each token's row of `output` as a weighted sum of their rows.
/// `routes` has the same number of terms for each token, those of one token after another.
///
/// ```
/// use zendnnl::group::{Expert, Route, mixture};
/// use zendnnl::{Context, GatedActivation, Matmul, Matrix, MatrixMut, Source};
///
/// // One token goes to two experts. Each has a gate and an up column, and then one down weight.
/// let token = Matrix::row(&[100.0f32]);
/// let up = Matmul::new(token, Matrix::row(&[1.0f32, 0.5]));
/// let experts = [&2.0f32, &4.0].map(|down| {
///     Expert::new(up).gated(GatedActivation::Silu).down(Matmul::new(Source::previous_output(), Matrix::scalar(down)))
/// });
/// let routes = [Route::new(0, 0, 0.75), Route::new(1, 0, 0.25)];
///
/// let mut output = [0.0f32];
/// mixture(&Context::new()?, &experts, &routes, MatrixMut::new(&mut output, 1, 1)?)?;
/// assert_eq!(output, [100.0 * 50.0 * (0.75 * 2.0 + 0.25 * 4.0)]);
/// # Ok::<(), zendnnl::Error>(())
/// ```
pub fn mixture(
    context: &Context,
    experts: &[Expert<'_>],
    routes: &[Route],
    mut output: MatrixMut<'_>,
) -> Result<Execution> {
    Op::GROUP.require()?;
    experts::mix(context.unrecorded("a mixture of experts")?, &inner(experts), routes, &mut output)
        .map(Execution)
}

/// Computes a whole mixture-of-experts layer: it gathers each expert's tokens, and gives each token's weighted sum.
///
/// Each of `stacks` is an [`Expert`] whose source is all the tokens, and whose weights are a batch with a matrix for each
/// expert. Any bias is such a batch too, or one row for them all. Ids count through one stack after another, so there may
/// be one stack with all the experts, or one for each. A token gets the same bits whatever other tokens share the call,
/// unless a dynamic scale is for a whole tensor.
///
/// ```
/// use zendnnl::group::{Expert, Routing, TopK, routed};
/// use zendnnl::{Context, Layout, Matmul, Matrix, MatrixMut};
///
/// // Three experts, with one weight each. The router prefers the last two.
/// let weights = Matrix::with_layout(&[1.0f32, 2.0, 4.0], Layout::new(1, 1).batch(3))?;
/// let stack = Expert::new(Matmul::new(Matrix::row(&[10.0f32]), weights));
/// let routing = Routing::from_logits(Matrix::row(&[0.0f32, 1.0, 1.0]), TopK::new(2).normalized());
///
/// let mut output = [0.0f32];
/// routed(&Context::new()?, &[stack], routing, MatrixMut::new(&mut output, 1, 1)?)?;
/// assert_eq!(output, [10.0 * (2.0 + 4.0) / 2.0]);
/// # Ok::<(), zendnnl::Error>(())
/// ```
pub fn routed(
    context: &Context,
    stacks: &[Expert<'_>],
    routing: Routing<'_>,
    mut output: MatrixMut<'_>,
) -> Result<Execution> {
    Op::GROUP.require()?;
    experts::routed::run(
        context.unrecorded("a mixture of experts")?,
        &inner(stacks),
        &routing.into(),
        &mut output,
    )
    .map(Execution)
}

/// A matmul over the rows that were routed to one expert, with an optional activation and down projection.
///
/// What passes between the stages is f32, in memory that the call allocates. Only if the source and the
/// down weights are both multiplied as bf16 is the input of the down projection rounded to bf16.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Expert<'a>(pub(crate) experts::Expert<'a>);

impl<'a> Expert<'a> {
    /// An expert that is just this matmul.
    pub fn new(up: Matmul<'a>) -> Self {
        Self(experts::Expert { up: up.0, gate: None, activation: None, down: None })
    }

    /// Adds an activation, which halves the width.
    pub fn gated(self, activation: GatedActivation) -> Self {
        Self(experts::Expert { gate: None, activation: Some(activation), ..self.0 })
    }

    /// Adds an activation whose gates come from a matmul of their own, as wide as the up projection.
    pub fn gated_by(self, activation: GatedActivation, gate: Matmul<'a>) -> Self {
        Self(experts::Expert { gate: Some(gate.0), activation: Some(activation), ..self.0 })
    }

    /// Adds the down projection: a matmul whose A is [`Source::previous_output`](crate::Source::previous_output).
    pub fn down(self, down: Matmul<'a>) -> Self {
        Self(experts::Expert { down: Some(down.0), ..self.0 })
    }
}

pub(crate) fn experts_once_checked(
    context: &Context,
    experts: &[Expert<'_>],
    outputs: &mut [MatrixMut<'_>],
    once_checked: &dyn Fn() -> Result<()>,
) -> Result<Execution> {
    Op::GROUP.require()?;
    let info = experts::run(context.own("a group of products")?, &inner(experts), outputs, once_checked)?;
    Ok(context.recorded(info, |tape| tape.experts(inner(experts), outputs)))
}

pub(crate) fn requests<'a>(products: &[Matmul<'a>]) -> Vec<gemm::Request<'a>> {
    products.iter().map(|product| product.0).collect()
}

fn inner<'a>(all: &[Expert<'a>]) -> Vec<experts::Expert<'a>> {
    all.iter().map(|expert| expert.0).collect()
}
