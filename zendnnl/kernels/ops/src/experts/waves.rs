//! Running the experts that some routes choose from stacks.
//!
//! They run in *waves* of some hundreds of rows, so that what passes between the stages stays in the caches and does not
//! grow with the tokens.

use zendnnl_base::error::{filled, invalid, within};
use zendnnl_base::matmul::{PlainWeights, Source};
use zendnnl_base::quantization::Tables;
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_base::{Matrix, PostOp, Result};
use zendnnl_gemm::{Packed, Request, Weights};
use zendnnl_util::{KernelInfo, Machine};

use super::gather::Gathered;
use super::mix::Terms;
use super::shared::SharedSources;
use super::{Expert, Route, Stages, Targets, type_and_cols};

/// A wave ends once it has so many rows for each thread.
const WAVE_ROWS: usize = 96;
pub const PURPOSE: &str = "the routes to the experts";

/// Stacks of experts that are checked, but for what is checked with each expert that is chosen.
pub struct Stacks<'a> {
    stacks: &'a [Expert<'a>],
    /// The id after each stack's last.
    ends: Vec<usize>,
    /// Those of the source.
    rows: usize,
}

impl<'a> Stacks<'a> {
    /// For a source of so many rows, and results of so many columns.
    pub fn check(stacks: &'a [Expert<'a>], rows: usize, cols: usize) -> Result<Self> {
        let mut ends = Vec::new();
        for (index, stack) in stacks.iter().enumerate() {
            let count = check_stack(stack, rows, cols)
                .map_err(|error| within(format_args!("stack {index}"), error))?;
            ends.push(count.saturating_add(*ends.last().unwrap_or(&0)));
        }
        Ok(Self { stacks, ends, rows })
    }

    /// The number of experts.
    pub fn count(&self) -> usize {
        *self.ends.last().unwrap_or(&0)
    }

    /// Computes the experts of `routes`, of which each row of the source has the same number. Ids from
    /// [`count`](Self::count) on are skipped. `take` gets the results of each wave, and whether it is the last.
    pub fn run(
        &self,
        machine: &Machine,
        mut routes: Vec<Route>,
        take: &mut dyn FnMut(Terms<'_>, bool) -> Result<()>,
    ) -> Result<KernelInfo> {
        let (count, ends, per_token) = (self.count(), &self.ends, routes.len() / self.rows.max(1));

        // The token of each route, sorted by expert. Each route then learns its row there.
        let mut order = filled(0, routes.len(), PURPOSE)?;
        order.iter_mut().enumerate().for_each(|(index, place)| *place = index);
        order.retain(|&index| routes[index].expert < count);
        order.sort_unstable_by_key(|&index| (routes[index].expert, index));
        let chosen: Vec<_> = order
            .chunk_by(|&a, &b| routes[a].expert == routes[b].expert)
            .map(|run| (routes[run[0]].expert, run))
            .collect();
        routes.iter_mut().for_each(|route| route.expert = usize::MAX);
        for (place, (_, run)) in chosen.iter().enumerate() {
            run.iter()
                .enumerate()
                .for_each(|(row, &index)| (routes[index].expert, routes[index].row) = (place, row));
        }

        let mut stacks = self.stacks.to_vec();
        // SAFETY: the requests are dropped with the sources.
        let _sources = unsafe {
            SharedSources::quantize(machine, stacks.iter_mut().flat_map(Expert::first_stage).collect(), 1)
        }?;
        let wave_rows = WAVE_ROWS * machine.executor.threads();
        let (mut info, mut first) = (None, 0);
        while info.is_none() || first < chosen.len() {
            let mut rows = 0;
            let len =
                chosen[first..].iter().take_while(|(_, run)| (rows < wave_rows, rows += run.len()).0).count();
            let wave: Vec<_> = chosen[first..][..len]
                .iter()
                .map(|&(id, run)| {
                    let stack = ends.partition_point(|&end| end <= id);
                    Member {
                        stack: &stacks[stack],
                        id,
                        index: id - stack.checked_sub(1).map_or(0, |before| ends[before]),
                        tokens: run.iter().map(|index| index / per_token).collect(),
                    }
                })
                .collect();
            let is_last = first + len == chosen.len();
            let ran = run_wave(machine, &wave, &mut |results| {
                take(Terms { results, first, routes: &routes, earlier: None }, is_last)
            })?;
            (info, first) = (info.or(Some(ran)), first + len);
        }
        Ok(info.expect("there was a wave"))
    }
}

/// Returns its number of experts.
fn check_stack(stack: &Expert<'_>, rows: usize, cols: usize) -> Result<usize> {
    let count = stack.up.b.check()?.batch;
    for (name, request) in [
        ("up projection", Some(&stack.up)),
        ("gate", stack.gate.as_ref()),
        ("down projection", stack.down.as_ref()),
    ] {
        let Some(Request { a, b, epilogue, follows, .. }) = request else { continue };
        for batch in [b.check()?.batch, epilogue.bias.map_or(1, |bias| bias.batch())] {
            if batch != 1 && batch != count {
                return Err(invalid(
                    name,
                    format_args!("weights and a bias for each of {count} experts, or for all"),
                    batch,
                ));
            }
        }
        if !follows && (a.matrix.batch(), a.matrix.rows()) != (1, rows) {
            return Err(invalid(
                name,
                format_args!("a source of {rows} tokens, as the output has"),
                a.matrix.batch().saturating_mul(a.matrix.rows()),
            ));
        }
        let has_rows = |matrix: &Matrix<'_>| matrix.rows() > 1;
        let post_op_has_rows = |post_op: &PostOp<'_>| match post_op {
            PostOp::Binary(_, operand) => has_rows(operand),
            PostOp::Select(condition, otherwise) => has_rows(condition) || has_rows(otherwise),
            _ => false,
        };
        if epilogue.post_ops.iter().any(post_op_has_rows)
            || (*follows && a.tables.each().into_iter().flatten().any(has_rows))
        {
            return Err(invalid(name, "operands with one row, as its rows are gathered", "one with more"));
        }
        if !follows {
            a.check()?;
            let k = b.check()?.k;
            if a.matrix.cols() != k {
                return Err(invalid(
                    name,
                    format_args!("a source of {k} columns, as its weights have"),
                    a.matrix.cols(),
                ));
            }
        }
    }
    let mut width =
        type_and_cols(&stack.up.b).1 / if stack.activation.is_some() && stack.gate.is_none() { 2 } else { 1 };
    if let Some(down) = stack.down.map(|down| down.b.check()).transpose()? {
        if down.k != width {
            return Err(invalid("down projection", format_args!("weights of {width} rows"), down.k));
        }
        width = down.n;
    }
    if width == cols { Ok(count) } else { Err(invalid("output", format_args!("{width} columns"), cols)) }
}

/// An expert in a wave.
struct Member<'a> {
    stack: &'a Expert<'a>,
    id: usize,
    /// Its place in the stack.
    index: usize,
    tokens: Vec<usize>,
}

/// Computes some experts, and hands their results to `mix`.
fn run_wave(
    machine: &Machine,
    wave: &[Member<'_>],
    mix: &mut dyn FnMut(&[RawMatrix]) -> Result<()>,
) -> Result<KernelInfo> {
    let views: Vec<[Option<Packed>; 3]> = wave
        .iter()
        .map(|Member { stack, index, .. }| {
            [Some(&stack.up), stack.gate.as_ref(), stack.down.as_ref()].map(|request| match request?.b {
                Weights::Packed(packed) if packed.info().batch > 1 => {
                    // SAFETY: the stack borrows its weights for longer than this.
                    Some(unsafe { packed.view_of_item(*index) })
                }
                _ => None,
            })
        })
        .collect();
    let mut gathered = Gathered::default();
    let mut experts: Vec<_> = wave
        .iter()
        .zip(&views)
        .map(|(Member { stack, index, .. }, [up, gate, down])| Expert {
            up: one_of(&stack.up, *index, up),
            gate: stack.gate.map(|request| one_of(&request, *index, gate)),
            down: stack.down.map(|request| one_of(&request, *index, down)),
            activation: stack.activation,
        })
        .collect();
    for (expert, member) in experts.iter_mut().zip(wave) {
        for Request { a: Source { matrix, tables, .. }, .. } in
            expert.first_stage().filter(|request| !request.follows)
        {
            let by_token = [&mut tables.scales, &mut tables.zero_points]
                .into_iter()
                .flatten()
                .filter(|table| (table.rows(), table.cols()) != (1, 1));
            for matrix in by_token.chain([matrix]) {
                // SAFETY: the copies are made before the experts run, and outlive them.
                *matrix = unsafe { raw::view(gathered.add(*raw::of(matrix), &member.tokens)?) };
            }
        }
    }
    let stages = Stages::new(&experts, None, wave.iter().map(|member| member.id))?;
    // SAFETY: the sources are borrowed, and every target is this call's own.
    let info = unsafe { stages.run(machine, &experts, &|| gathered.copy(machine)) }?;
    mix(&stages.targets.iter().map(Targets::last).collect::<Vec<_>>()).map(|()| info)
}

/// One expert's part of a request for a whole stack. `view` has its weights if those are packed.
fn one_of<'a>(request: &Request<'a>, index: usize, view: &'a Option<Packed>) -> Request<'a> {
    let item = |matrix: Matrix<'a>| matrix.item(index).unwrap_or(matrix);
    let mut request = *request;
    request.epilogue.bias = request.epilogue.bias.map(item);
    request.b = match (request.b, view) {
        (Weights::Plain(PlainWeights { matrix, tables }), _) => {
            let [scales, zero_points, offsets] = tables.each().map(|table| table.copied().map(item));
            Weights::Plain(PlainWeights {
                matrix: item(matrix),
                tables: Tables { scales, zero_points, offsets, ..tables },
            })
        }
        (_, Some(view)) => Weights::Packed(view),
        (shared, None) => shared,
    };
    // The rows that share an expert depend on the other tokens, so they must change no bit.
    Request { is_batch_invariant: true, ..request }
}
