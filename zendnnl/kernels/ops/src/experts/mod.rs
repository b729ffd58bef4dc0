//! A mixture of experts: up projections, gated activations, down projections, and a weighted sum.
//!
//! Each stage is one parallel region over all the experts, so that no thread waits for a large one.

mod gate;
mod gather;
mod mix;
pub mod routed;
mod router;
mod shared;
mod waves;

use zendnnl_base::DataType::{self, Bf16, F32};
use zendnnl_base::data_type::{self, FLOATS};
use zendnnl_base::error::{invalid, within};
use zendnnl_base::matmul::Encoding;
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_base::{GatedActivation, Matrix, MatrixMut, PostOp, Result};
use zendnnl_gemm::call::{Gemm, run_all};
use zendnnl_gemm::grouped::{self, check_count};
use zendnnl_gemm::{Request, Weights};
use zendnnl_util::scratch::{OwnedScratch, ScratchLayout};
use zendnnl_util::{KernelInfo, Machine};

pub use self::gate::of_matrices as gate_matrices;
use self::gate::{Gate, GateInput};
pub use self::mix::{Route, run as sum_routes};
use self::shared::SharedSources;

/// One expert, with the rows that were routed to it as the A of `up`.
#[derive(Clone, Copy, Debug)]
pub struct Expert<'a> {
    /// The up projection.
    pub up: Request<'a>,
    /// A projection of its own that gives the gates. Without it, those are half of the up projection.
    pub gate: Option<Request<'a>>,
    /// What joins each gate to its value.
    pub activation: Option<GatedActivation>,
    /// The down projection.
    pub down: Option<Request<'a>>,
}

/// Checks and computes each expert into its own output.
/// `once_checked` runs between the two.
pub fn run(
    machine: &Machine,
    experts: &[Expert<'_>],
    outputs: &mut [MatrixMut<'_>],
    once_checked: &dyn Fn() -> Result<()>,
) -> Result<KernelInfo> {
    check_count(outputs.len(), experts.len(), "expert")?;
    let outputs: Vec<_> = outputs.iter().map(RawMatrix::from).collect();
    let mut experts = experts.to_vec();
    // SAFETY: the outputs are borrowed exclusively, and the requests are dropped with their sources.
    unsafe {
        let _sources =
            SharedSources::quantize(machine, experts.iter_mut().flat_map(Expert::first_stage).collect(), 2)?;
        Stages::new(&experts, Some(&outputs), 0..experts.len())?.run(machine, &experts, once_checked)
    }
}

/// Checks and computes independent GEMMs, which may share the quantising of a source.
pub fn parallel(
    machine: &Machine,
    mut requests: Vec<Request<'_>>,
    outputs: &mut [MatrixMut<'_>],
) -> Result<KernelInfo> {
    // SAFETY: the requests are dropped with their sources.
    let _sources = unsafe { SharedSources::quantize(machine, requests.iter_mut().collect(), 2) }?;
    grouped::parallel(machine, &requests, outputs)
}

/// Checks and computes the experts, and adds up rows of theirs into each row of `output`.
pub fn mix(
    machine: &Machine,
    experts: &[Expert<'_>],
    routes: &[Route],
    output: &mut MatrixMut<'_>,
) -> Result<KernelInfo> {
    let stages = Stages::new(experts, None, 0..experts.len())?;
    let results: Vec<_> = stages.targets.iter().map(Targets::last).collect();
    mix::check(&results, routes, &output.as_matrix())?;
    // SAFETY: the results are in this call's own memory, and the output is borrowed exclusively.
    unsafe {
        let info = stages.run(machine, experts, &|| Ok(()))?;
        mix::run(machine, &results, routes, (&*output).into())?;
        Ok(info)
    }
}

/// Where the stages of one expert write.
struct Targets {
    up: RawMatrix,
    gated: Option<RawMatrix>,
    down: Option<RawMatrix>,
}

impl Targets {
    fn last(&self) -> RawMatrix {
        self.down.or(self.gated).unwrap_or(self.up)
    }

    /// Those of the up projection: the gates, and the values.
    fn halves(&self) -> [RawMatrix; 2] {
        let RawMatrix { rows, cols, .. } = self.up;
        [self.up.window(0, 0, rows, cols / 2), self.up.window(0, cols / 2, rows, cols / 2)]
    }

    fn each(&mut self) -> impl Iterator<Item = &mut RawMatrix> {
        [Some(&mut self.up), self.gated.as_mut(), self.down.as_mut()].into_iter().flatten()
    }
}

struct Stages {
    targets: Vec<Targets>,
    /// What errors call the experts.
    ids: Vec<usize>,
    /// Holds every target that is not the caller's.
    _memory: OwnedScratch,
}

impl Stages {
    fn new(
        experts: &[Expert<'_>],
        outputs: Option<&[RawMatrix]>,
        ids: impl Iterator<Item = usize>,
    ) -> Result<Self> {
        let ids: Vec<_> = ids.collect();
        let target = |(index, expert): (usize, &Expert<'_>)| {
            expert
                .targets(outputs.map(|outputs| outputs[index]))
                .map_err(|error| within(format_args!("expert {}", ids[index]), error))
        };
        let mut targets = experts.iter().enumerate().map(target).collect::<Result<Vec<_>>>()?;

        let bytes = |matrix: &RawMatrix| matrix.data_type.bytes_for(matrix.rows.saturating_mul(matrix.cols));
        let mut layout = ScratchLayout::default();
        let own = targets.iter_mut().flat_map(Targets::each).filter(|matrix| matrix.start.is_null());
        let own: Vec<_> = own.map(|matrix| (layout.reserve::<u8>(bytes(matrix)), matrix)).collect();
        let memory = layout.allocate("the experts' intermediate results")?;
        for (region, matrix) in own {
            matrix.start = memory.get(region).at(0, bytes(matrix));
        }
        Ok(Self { targets, ids, _memory: memory })
    }

    /// # Safety
    /// The caller's targets are writable, and overlap nothing else that is in use.
    unsafe fn run(
        &self,
        machine: &Machine,
        experts: &[Expert<'_>],
        once_checked: &dyn Fn() -> Result<()>,
    ) -> Result<KernelInfo> {
        let all = || experts.iter().zip(&self.targets).enumerate();
        // SAFETY: each view is read only by the stage after the one that writes it.
        let view = |target: RawMatrix| unsafe { raw::view(target) };
        let check = |stage, index: usize, request, target| {
            plan(machine, (self.ids[index], stage), request, &view(target))
        };
        let downs: Vec<_> = all()
            .filter_map(|(i, (expert, at))| {
                Some((i, expert.down?.after(view(at.gated.unwrap_or(at.up))), at.down?))
            })
            .collect();
        let mut ups = Vec::new();
        for (i, (expert, at)) in all() {
            let [gates, values] = at.halves();
            ups.push(check("up", i, &expert.up, if expert.gate.is_some() { values } else { at.up })?);
            ups.extend(expert.gate.as_ref().map(|gate| check("gate", i, gate, gates)).transpose()?);
        }
        let mut downs = downs
            .iter()
            .map(|(i, down, target)| check("down", *i, down, *target))
            .collect::<Result<Vec<_>>>()?;
        let gates: Vec<_> = all()
            .filter_map(|(_, (expert, at))| {
                Some(Gate {
                    activation: expert.activation?,
                    accuracy: expert.up.epilogue.accuracy,
                    input: match (expert.activation?, expert.gate) {
                        (GatedActivation::SwigluOai, None) => GateInput::Alternating(at.up),
                        _ => GateInput::Apart(at.halves()),
                    },
                    output: at.gated?,
                })
            })
            .collect();

        // Taking the memory now leaves nothing that can fail after the first write.
        machine.executor.reserve(ups.iter().chain(&downs).map(Gemm::scratch_bytes).max().unwrap_or(0))?;
        once_checked()?;
        // SAFETY: no two targets overlap, and the stages run in order.
        unsafe {
            let info = run_all(machine, &mut ups)?;
            gate::run(machine, &gates)?;
            run_all(machine, &mut downs)?;
            Ok(info)
        }
    }
}

impl<'a> Expert<'a> {
    /// The projections that read its source.
    fn first_stage(&mut self) -> impl Iterator<Item = &mut Request<'a>> {
        std::iter::once(&mut self.up).chain(&mut self.gate)
    }

    /// The targets of its stages, of which the last may be the caller's. The others have no address yet.
    fn targets(&self, output: Option<RawMatrix>) -> Result<Targets> {
        let (rows, width) = (self.up.a.matrix.rows(), type_and_cols(&self.up.b).1);
        let width = if self.gate.is_some() { width.saturating_mul(2) } else { width };
        let own = |data_type, cols| RawMatrix::new(std::ptr::null_mut(), data_type, rows, cols, cols);
        // bf16 by bf16 is the one case in which narrower activations are faster.
        let stays_bf16 = self.up.a.compute_type() == Bf16
            && self.down.is_some_and(|down| {
                down.a.encoding == Encoding::AsStored && type_and_cols(&down.b).0 == Bf16
            });
        let hidden_type = if stays_bf16 { Bf16 } else { F32 };

        if self.activation.is_some() && width % 2 == 1 {
            return Err(invalid("up projection", "an even number of columns for a gated activation", width));
        }
        if self.down.is_some_and(|down| !down.follows) {
            return Err(invalid(
                "down projection",
                "the previous output as its source",
                "a matrix of its own",
            ));
        }
        let mut targets = Targets {
            up: own(if self.activation.is_some() { F32 } else { hidden_type }, width),
            gated: self.activation.map(|_| own(hidden_type, width / 2)),
            down: self.down.map(|down| own(F32, type_and_cols(&down.b).1)),
        };
        if let (Some(output), Some(last)) = (output, targets.each().last()) {
            if (output.batch, output.rows, output.cols) != (1, rows, last.cols) {
                return Err(invalid(
                    "output",
                    format_args!("one matrix of {rows}x{}", last.cols),
                    format_args!("{} of {}x{}", output.batch, output.rows, output.cols),
                ));
            }
            if self.activation.is_some() && self.down.is_none() {
                data_type::check("output of a gated activation", output.data_type, FLOATS)?;
            }
            *last = output;
        }
        for (name, request, target) in [
            ("up projection", Some(&self.up), Some(targets.up)),
            ("gate projection", self.gate.as_ref(), Some(targets.up)),
            ("down projection", self.down.as_ref(), targets.down),
        ] {
            if let (Some(request), Some(target)) = (request, target)
                && target.start.is_null()
                && uses_output(request)
            {
                return Err(invalid(
                    name,
                    "no beta, output operand or output quantization, as its output is the library's",
                    "one of those",
                ));
            }
        }
        Ok(targets)
    }
}

/// Checks and plans a stage of an expert. Planning is long, so every stage calls this one copy of it.
#[inline(never)]
fn plan<'a>(
    machine: &Machine,
    (id, stage): (usize, &str),
    request: &'a Request<'a>,
    output: &Matrix<'_>,
) -> Result<Gemm<'a>> {
    Gemm::new(machine, request, output)
        .map_err(|error| within(format_args!("expert {id}'s {stage} projection"), error))
}

fn uses_output(Request { epilogue, .. }: &Request<'_>) -> bool {
    epilogue.beta != 0.0
        || !epilogue.output.is_empty()
        || epilogue.post_ops.iter().any(|op| matches!(op, PostOp::BinaryWithOutput(_)))
}

/// The type and the number of columns, of weights that may not be checked yet.
fn type_and_cols(weights: &Weights<'_>) -> (DataType, usize) {
    match weights {
        Weights::Plain(plain) => (plain.matrix.data_type(), plain.matrix.cols()),
        Weights::Packed(packed) => (packed.info().data_type, packed.info().n),
    }
}
