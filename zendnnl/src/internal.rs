//! What the front ends and benchdnn need beyond the public API. It is not stable.

use std::sync::Arc;

use zendnnl_backends::{Choice, Tuner, Tuning};
use zendnnl_base::matmul::WeightsInfo;
pub use zendnnl_base::quantization::Params;
use zendnnl_gemm as gemm;
pub use zendnnl_runtime::MAX_THREADS;
use zendnnl_util::Machine;

pub use crate::config::parse_microarch;
pub use crate::ops::Op;
use crate::{
    Argument, ArgumentMut, Backend, Context, Execution, GatedActivation, Matmul, Matrix, MatrixMut,
    PackedWeights, Plan, Recorder, Result, group,
};

/// What a context's kernels run on.
pub fn machine(context: &Context) -> &Machine {
    &context.machine
}

/// A context with another policy for choosing back ends.
pub fn choosing(context: &Context, choice: Choice) -> Context {
    Context { machine: context.machine.clone(), choice, tape: context.tape.clone() }
}

/// One that gives a back end the calls that it takes, if the build has it, and our own kernels the rest.
pub fn hinting(context: &Context, backend: Backend) -> Context {
    choosing(context, Choice::hinted(backend, || Arc::new(Tuner::new(Tuning::default()))))
}

/// Weights that were packed by other means.
pub fn packed_weights(packed: gemm::Packed) -> PackedWeights {
    PackedWeights::of(packed)
}

/// [`PackedWeights::unpack`] and its tables in one call, to a K×N matrix.
pub fn unpack(
    packed: &PackedWeights,
    weights: Option<&mut MatrixMut<'_>>,
    tables: Params<Option<&mut MatrixMut<'_>>>,
) -> Result<()> {
    packed.0.unpack(weights, false, tables)
}

/// Some rows of what [`PackedWeights::unpack`] gives, so that an embedding table that is also a layer's weights needs no
/// second copy. Each of `tables` has a column for each of the rows.
pub fn unpack_rows(
    packed: &PackedWeights,
    rows: &[i32],
    mut output: MatrixMut<'_>,
    tables: Params<Option<&mut MatrixMut<'_>>>,
) -> Result<()> {
    packed.0.unpack_columns(rows, &mut output, tables)
}

/// The shape, the types and the groups of packed weights.
#[inline]
pub fn weights_info(weights: &PackedWeights) -> &WeightsInfo {
    weights.0.info()
}

/// Whether the rows of their groups are not consecutive.
pub fn is_act_order(weights: &PackedWeights) -> bool {
    weights.0.is_reordered()
}

/// Finds what [`group::parallel`] would refuse.
pub fn check_group(context: &Context, products: &[Matmul<'_>], outputs: &[MatrixMut<'_>]) -> Result<()> {
    Op::GROUP.require()?;
    gemm::grouped::check(&context.machine, &group::requests(products), outputs)
}

/// A context with the threads of `context`, whose calls `recorder` records.
pub fn recording(context: &Context, recorder: &Recorder) -> Context {
    Context { machine: context.machine.clone(), ..recorder.context().clone() }
}

/// Refuses an operator of a front end's own, if the context is recording.
pub fn refuse_to_record(context: &Context, operator: &str) -> Result<()> {
    context.refuse_to_record(operator)
}

/// Whether a plan would take these arguments.
pub fn fits_plan(plan: &Plan, inputs: &[Argument<'_>], outputs: &[ArgumentMut<'_>]) -> bool {
    plan.0.check(inputs, outputs).is_ok()
}

/// A matmul's request, so that it can be filled in place.
#[inline]
pub fn request<'m, 'a>(matmul: &'m mut Matmul<'a>) -> &'m mut gemm::Request<'a> {
    &mut matmul.0
}

/// As [`group::experts`], with a step between the checks and the work.
pub fn experts(
    context: &Context,
    experts: &[group::Expert<'_>],
    outputs: &mut [MatrixMut<'_>],
    once_checked: &dyn Fn() -> Result<()>,
) -> Result<Execution> {
    group::experts_once_checked(context, experts, outputs, once_checked)
}

/// A stack of experts as in [`group::routed`], without the sum: row i of the output is the result of the expert that id i
/// names, or zeros for -1. The source has a row for each row of `ids`, or for each id. This is ggml's `MUL_MAT_ID`.
pub fn selected_experts(
    context: &Context,
    stack: &group::Expert<'_>,
    ids: Matrix<'_>,
    mut output: MatrixMut<'_>,
) -> Result<Execution> {
    Op::GROUP.require()?;
    let machine = context.unrecorded("a group of products")?;
    zendnnl_ops::experts::routed::select(machine, &stack.0, &ids, &mut output).map(Execution)
}

/// The activation of [`Matmul::run_gated`] by itself, on the gates and the values as two matrices of f32.
pub fn gate(
    context: &Context,
    activation: GatedActivation,
    inputs: [Matrix<'_>; 2],
    mut output: MatrixMut<'_>,
) -> Result<Execution> {
    Op::GROUP.require()?;
    zendnnl_ops::experts::gate_matrices(
        context.unrecorded("a gated activation")?,
        activation,
        inputs,
        &mut output,
    )
    .map(Execution)
}
