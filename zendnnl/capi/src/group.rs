//! Several products in one call, and the mixture of experts.

use std::ffi::c_void;

use zendnnl::group::{self, Expert, Route};
use zendnnl::internal::{self, Op, check_group};
use zendnnl::{Context, Execution, GatedActivation, Matmul, MatrixMut, Result};
use zendnnl_base::data_type::{self, FLOATS};
use zendnnl_base::error::{invalid, within};
use zendnnl_base::raw::RawMatrix;
use zendnnl_ops::experts::sum_routes;

use crate::args::{self, choice, size, slice};
use crate::call;
use crate::context::zendnnl_call;
use crate::matmul::zendnnl_matmul_desc;
use crate::status::zendnnl_status;
use crate::tensor::zendnnl_tensor;
use crate::translate::{self, Lhs, Storage};
use crate::view::View;
use crate::wanted_scales::WantedScales;

type Desc<'a> = args::Desc<'a, zendnnl_matmul_desc>;

/// How a row of 2d values becomes one of d: half of them gate the other half.
pub type zendnnl_gated_activation = i32;
/// The row stays as it is.
pub const ZENDNNL_GATE_NONE: zendnnl_gated_activation = 0;
/// silu(gate) * up, where the gates are the first d values.
pub const ZENDNNL_GATE_SILU: zendnnl_gated_activation = 1;
/// gelu_erf(gate) * up, likewise.
pub const ZENDNNL_GATE_GELU: zendnnl_gated_activation = 2;
/// (1 + up) * gate * sigmoid(1.702 * gate), where the gates are at the even places, the gate is held to at most 7, and up
/// within 7 of zero.
pub const ZENDNNL_GATE_SWIGLU_OAI: zendnnl_gated_activation = 3;

/// Products, and the stages of a mixture of experts that follow them. All is checked before anything is computed.
#[repr(C)]
pub struct zendnnl_group_matmul_desc {
    /// Of this struct.
    pub size: usize,
    /// One for each expert.
    pub products: *const zendnnl_matmul_desc,
    /// Their number.
    pub count: i64,
    /// Whether they run in order, so that one's A may be an earlier one's C. Then there is no activation or down
    /// projection. Otherwise their work is shared among the threads all at once.
    pub is_chain: bool,
    /// It halves the width of each result, and so of each C.
    pub activation: zendnnl_gated_activation,
    /// NULL, or a down projection for each product. Its C may be the memory of the product's A. If it has no A, and
    /// the product no C, what passes between them is the library's. Otherwise all have both.
    pub down_projections: *const zendnnl_matmul_desc,
    /// Absent, or floats with a row for each token: the weighted sum of its top_k rows, which are of the same type.
    pub mixture: zendnnl_tensor,
    /// The rows in each sum.
    pub top_k: i64,
    /// Those of one token after another. They are read last, so they may point into the outputs.
    pub rows: *const *const c_void,
    /// The weight of each row. NULL means ones.
    pub row_weights: *const f32,
}

/// Computes a group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_group_matmul(
    call: *const zendnnl_call,
    desc: *const zendnnl_group_matmul_desc,
) -> zendnnl_status {
    call::run("zendnnl_group_matmul", call, |context| {
        Op::GROUP.require()?;
        let desc = &*args::desc(desc)?;
        let mixture = desc
            .mixture
            .is_present()
            .then(|| {
                internal::refuse_to_record(context, "a mixture of experts").and_then(|()| Mixture::new(desc))
            })
            .transpose()?;
        let execution = multiply(context, desc)?;
        mixture.map_or(Ok(()), |mixture| mixture.run(context)).map(|()| execution)
    })
}

/// Computes a product and then a gated activation of each row. Its C is floats with half as many columns as its B.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_gated_matmul(
    call: *const zendnnl_call,
    desc: *const zendnnl_matmul_desc,
    activation: zendnnl_gated_activation,
) -> zendnnl_status {
    call::run("zendnnl_gated_matmul", call, |context| {
        experts(context, &[args::desc(desc)?], gated_activation(activation)?, &[])
    })
}

pub(crate) fn gated_activation(code: zendnnl_gated_activation) -> Result<Option<GatedActivation>> {
    use GatedActivation::*;
    choice("activation", code, &[None, Some(Silu), Some(Gelu), Some(SwigluOai)])
}

/// Maps each of some things, and says which one an error is about.
fn each<T, U>(
    name: &str,
    things: impl IntoIterator<Item = T>,
    map: impl Fn(T) -> Result<U>,
) -> Result<Vec<U>> {
    let named = |(index, thing)| map(thing).map_err(|error| within(format_args!("{name} {index}"), error));
    things.into_iter().enumerate().map(named).collect()
}

unsafe fn multiply(context: &Context, desc: &zendnnl_group_matmul_desc) -> Result<Execution> {
    let activation = gated_activation(desc.activation)?;
    let (firsts, has_downs) =
        (args::descs("products", desc.products, desc.count)?, !desc.down_projections.is_null());
    let downs =
        args::descs("down_projections", desc.down_projections, if has_downs { desc.count } else { 0 })?;
    if desc.is_chain && (activation.is_some() || has_downs) {
        return Err(invalid("chain", "no activation or down projection", "one"));
    }
    let first_stage = || match activation {
        Some(_) => experts(context, &firsts, activation, &[]),
        None if desc.is_chain => with_matmuls(context, "product", &firsts, |translated, outputs| {
            chain(context, translated, outputs)
        }),
        None => side_by_side(context, "product", &firsts, |matmuls, outputs| {
            group::parallel(context, matmuls, outputs)
        }),
    };

    if downs.is_empty() {
        first_stage()
    } else if firsts.iter().zip(&downs).all(|(first, down)| !first.c.is_present() && !down.a.is_present()) {
        experts(context, &firsts, activation, &downs)
    } else {
        side_by_side(context, "down projection", &downs, |matmuls, outputs| {
            check_group(context, matmuls, outputs)?;
            let execution = first_stage()?;
            group::parallel(context, matmuls, outputs).map(|_| execution)
        })
    }
}

/// The translations of some descriptions.
pub(crate) struct Matmuls<'s> {
    pub matmuls: Vec<Matmul<'s>>,
    pub wanted: Vec<Option<Box<WantedScales>>>,
}

impl<'s> Matmuls<'s> {
    /// Each description comes with the output that its operands must not overlap. `name` says in errors what they are.
    pub unsafe fn translate<'a: 's, 'v>(
        context: &Context,
        name: &str,
        descs: &[Desc<'_>],
        (lhs, outputs): (Lhs, impl Iterator<Item = &'v View<'v>>),
        storage: &'s mut Vec<Storage<'a>>,
    ) -> Result<Self> {
        storage.resize_with(descs.len(), Storage::default);
        let translated = each(name, descs.iter().zip(outputs).zip(storage), |((desc, output), storage)| {
            let mut wanted = None;
            let matmul = translate::matmul(context, desc, (lhs, output), storage, &mut wanted)?;
            wanted.as_deref().map_or(Ok(()), WantedScales::check_not_shared).map(|()| (matmul, wanted))
        })?;
        let (matmuls, wanted) = translated.into_iter().unzip();
        Ok(Self { matmuls, wanted })
    }

    unsafe fn store_scales(&self, context: &Context) -> Result<()> {
        self.wanted.iter().flatten().try_for_each(|wanted| wanted.store(context))
    }
}

/// A later step may overwrite the A of an earlier one, so scales are taken as soon as their step is done.
unsafe fn chain(
    context: &Context,
    Matmuls { matmuls, wanted }: &Matmuls<'_>,
    outputs: &mut [MatrixMut<'_>],
) -> Result<Execution> {
    if wanted.iter().all(Option::is_none) {
        return group::chain(context, matmuls, outputs);
    }
    check_group(context, matmuls, outputs)?;
    let mut step = |i: usize| {
        let execution = group::chain(context, &matmuls[i..=i], &mut outputs[i..=i])?;
        wanted[i].as_ref().map_or(Ok(()), |wanted| wanted.store(context)).map(|()| execution)
    };
    let first = step(0)?;
    (1..matmuls.len()).try_fold(first, |_, i| step(i))
}

/// Has `run` compute independent matmuls, and then stores the scales that are wanted.
unsafe fn side_by_side(
    context: &Context,
    name: &str,
    descs: &[Desc<'_>],
    run: impl FnOnce(&[Matmul<'_>], &mut [MatrixMut<'_>]) -> Result<Execution>,
) -> Result<Execution> {
    with_matmuls(context, name, descs, |translated, outputs| {
        let execution = run(&translated.matmuls, outputs)?;
        translated.store_scales(context).map(|()| execution)
    })
}

/// Has `run` compute matmuls that each have an A and a C.
unsafe fn with_matmuls(
    context: &Context,
    name: &str,
    descs: &[Desc<'_>],
    run: impl FnOnce(&Matmuls<'_>, &mut [MatrixMut<'_>]) -> Result<Execution>,
) -> Result<Execution> {
    let (outputs, mut storage) = (each(name, descs, |desc| desc.c.view("c"))?, Vec::new());
    let translated =
        Matmuls::translate(context, name, descs, (Lhs::Described, outputs.iter()), &mut storage)?;
    run(&translated, &mut each(name, &outputs, |output| output.as_matrix_mut())?)
}

/// Computes matmuls with the stages that follow them. There is a down projection for each, or for none.
unsafe fn experts(
    context: &Context,
    ups: &[Desc<'_>],
    activation: Option<GatedActivation>,
    downs: &[Desc<'_>],
) -> Result<Execution> {
    let (has_downs, [mut up_storage, mut down_storage]) = (!downs.is_empty(), [Vec::new(), Vec::new()]);
    let outputs = each("product", if has_downs { downs } else { ups }, |desc| desc.c.view("c"))?;
    // A down projection may overwrite the operands of its up projection.
    let up_outputs = outputs.iter().map(|output| if has_downs { &View::NOWHERE } else { output });
    let ups = Matmuls::translate(context, "product", ups, (Lhs::Described, up_outputs), &mut up_storage)?;
    let downs = Matmuls::translate(
        context,
        "down projection",
        downs,
        (Lhs::PreviousOutput, outputs.iter()),
        &mut down_storage,
    )?;
    let expert = |(index, &up)| {
        let gated = activation.into_iter().fold(Expert::new(up), Expert::gated);
        downs.matmuls.get(index).map_or(gated, |&down| gated.down(down))
    };
    let experts: Vec<_> = ups.matmuls.iter().enumerate().map(expert).collect();
    let mut views =
        each(
            "product",
            &outputs,
            |output| if has_downs { output.as_matrix_mut() } else { output.as_rows_mut() },
        )?;
    // The results may replace the sources, so their scales are taken first.
    internal::experts(context, &experts, &mut views, &|| ups.store_scales(context))
}

/// Weighted sums of rows that lie anywhere. They are those of a matrix that starts a row at every element.
struct Mixture {
    rows: RawMatrix,
    routes: Vec<Route>,
    output: RawMatrix,
}

impl Mixture {
    unsafe fn new(desc: &zendnnl_group_matmul_desc) -> Result<Self> {
        let output = RawMatrix::from(&desc.mixture.view("mixture")?.as_rows_mut()?);
        let RawMatrix { data_type, batch, rows: tokens, cols, .. } = output;
        data_type::check("mixture", data_type, FLOATS)?;
        if batch != 1 {
            return Err(invalid("mixture", "one matrix", format_args!("a batch of {batch}")));
        }
        let count = tokens.saturating_mul(size("top_k", desc.top_k)?).min(i64::MAX as usize) as i64;
        let (rows, width) = (slice("rows", desc.rows, count)?, data_type.bytes_for(1));
        if let Some(index) = rows.iter().position(|row| row.is_null() || !row.addr().is_multiple_of(width)) {
            return Err(invalid(
                format_args!("rows[{index}]"),
                "an aligned pointer that is not NULL",
                format_args!("{:?}", rows[index]),
            ));
        }
        let weights =
            slice("row_weights", desc.row_weights, if desc.row_weights.is_null() { 0 } else { count })?;
        let first = rows.iter().map(|row| row.expose_provenance()).min().unwrap_or(0);
        let place = |row: &*const c_void| (row.addr() - first) / width;
        let route = |(index, row)| Route::new(0, place(row), weights.get(index).copied().unwrap_or(1.0));
        let places = rows.iter().map(place).max().map_or(0, |last| last + 1);
        Ok(Self {
            rows: RawMatrix::new(std::ptr::with_exposed_provenance_mut(first), data_type, places, cols, 1),
            routes: rows.iter().enumerate().map(route).collect(),
            output,
        })
    }

    unsafe fn run(self, context: &Context) -> Result<()> {
        sum_routes(internal::machine(context), &[self.rows], &self.routes, self.output)
    }
}
