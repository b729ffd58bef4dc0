//! A mixture of experts: up projections, gated activations, down projections, and a weighted sum.
//!
//! Each stage is one parallel region over all the experts, so that no thread waits for a large one.

mod gate;
mod mix;

use zendnnl_base::DataType::{self, Bf16, F32};
use zendnnl_base::data_type::{self, FLOATS};
use zendnnl_base::error::{invalid, within};
use zendnnl_base::matmul::Encoding;
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_base::{GatedActivation, MatrixMut, PostOp, Result};
use zendnnl_runtime::AlignedBuffer;
use zendnnl_simd::CACHE_LINE;

use self::gate::Gate;
pub use self::mix::{Route, run as sum_routes};
use crate::gemm::group::check_count;
use crate::gemm::product::{Product, run_all};
use crate::gemm::{Request, Weights};
use crate::{Machine, Ran};

/// One expert, with the rows that were routed to it as the A of `up`.
#[derive(Clone, Copy, Debug)]
pub struct Expert<'a> {
    /// The first product.
    pub up: Request<'a>,
    /// What halves its width.
    pub activation: Option<GatedActivation>,
    /// The product that follows.
    pub down: Option<Request<'a>>,
}

/// Checks and computes each expert into its own output.
/// `once_checked` runs between the two.
pub fn run(
    machine: &Machine,
    experts: &[Expert<'_>],
    outputs: &mut [MatrixMut<'_>],
    once_checked: &dyn Fn() -> Result<()>,
) -> Result<Ran> {
    check_count(outputs.len(), experts.len(), "expert")?;
    let outputs: Vec<_> = outputs.iter().map(RawMatrix::from).collect();
    // SAFETY: the outputs are borrowed exclusively.
    unsafe { Stages::new(experts, Some(&outputs))?.run(machine, experts, once_checked) }
}

/// Checks and computes the experts, and adds up rows of theirs into each row of `output`.
pub fn mix(
    machine: &Machine,
    experts: &[Expert<'_>],
    routes: &[Route],
    output: &mut MatrixMut<'_>,
) -> Result<Ran> {
    let stages = Stages::new(experts, None)?;
    let results: Vec<_> = stages.places.iter().map(Places::last).collect();
    mix::check(&results, routes, &output.as_matrix())?;
    // SAFETY: the results are in this call's own memory, and the output is borrowed exclusively.
    unsafe {
        let ran = stages.run(machine, experts, &|| Ok(()))?;
        mix::run(machine, &results, routes, (&*output).into())?;
        Ok(ran)
    }
}

/// Where the stages of one expert write.
struct Places {
    up: RawMatrix,
    gated: Option<RawMatrix>,
    down: Option<RawMatrix>,
}

impl Places {
    fn last(&self) -> RawMatrix {
        self.down.or(self.gated).unwrap_or(self.up)
    }

    fn each(&mut self) -> impl Iterator<Item = &mut RawMatrix> {
        [Some(&mut self.up), self.gated.as_mut(), self.down.as_mut()].into_iter().flatten()
    }
}

struct Stages {
    places: Vec<Places>,
    /// Holds every place that is not the caller's.
    _memory: AlignedBuffer,
}

impl Stages {
    fn new(experts: &[Expert<'_>], outputs: Option<&[RawMatrix]>) -> Result<Self> {
        let place = |(index, expert): (usize, &Expert<'_>)| {
            expert
                .places(outputs.map(|outputs| outputs[index]))
                .map_err(|error| within(format_args!("expert {index}"), error))
        };
        let mut places = experts.iter().enumerate().map(place).collect::<Result<Vec<_>>>()?;

        let size = |place: &RawMatrix| {
            place.data_type.bytes_for(place.rows.saturating_mul(place.cols)).saturating_add(CACHE_LINE - 1)
                & !(CACHE_LINE - 1)
        };
        let mut own: Vec<_> =
            places.iter_mut().flat_map(Places::each).filter(|place| place.start.is_null()).collect();
        let memory = AlignedBuffer::new(
            own.iter().map(|place| size(place)).fold(0, usize::saturating_add),
            "the experts' intermediate results",
        )?;
        let mut next = memory.start();
        for place in &mut own {
            (place.start, next) = (next, next.wrapping_add(size(place)));
        }
        Ok(Self { places, _memory: memory })
    }

    /// # Safety
    /// The caller's places are writable, and overlap nothing else that is in use.
    unsafe fn run(
        &self,
        machine: &Machine,
        experts: &[Expert<'_>],
        once_checked: &dyn Fn() -> Result<()>,
    ) -> Result<Ran> {
        let all = || experts.iter().zip(&self.places).enumerate();
        // SAFETY: each view is read only by the stage after the one that writes it.
        let view = |place: RawMatrix| unsafe { raw::view(place) };
        let check = |stage: &str, index: usize, request, place| {
            Product::new(machine, request, &view(place))
                .map_err(|error| within(format_args!("expert {index}'s {stage} projection"), error))
        };
        let downs: Vec<_> = all()
            .filter_map(|(i, (expert, at))| {
                Some((i, expert.down?.after(view(at.gated.unwrap_or(at.up))), at.down?))
            })
            .collect();
        let mut ups =
            all().map(|(i, (expert, at))| check("up", i, &expert.up, at.up)).collect::<Result<Vec<_>>>()?;
        let mut downs = downs
            .iter()
            .map(|(i, down, place)| check("down", *i, down, *place))
            .collect::<Result<Vec<_>>>()?;
        let gates: Vec<_> = all()
            .filter_map(|(_, (expert, at))| {
                Some(Gate {
                    activation: expert.activation?,
                    accuracy: expert.up.epilogue.accuracy,
                    input: at.up,
                    output: at.gated?,
                })
            })
            .collect();

        // Taking the memory now leaves nothing that can fail after the first write.
        machine.executor.reserve(ups.iter().chain(&downs).map(Product::scratch_bytes).max().unwrap_or(0))?;
        once_checked()?;
        // SAFETY: no two places overlap, and the stages run in order.
        unsafe {
            let ran = run_all(machine, &mut ups)?;
            gate::run(machine, &gates)?;
            run_all(machine, &mut downs)?;
            Ok(ran)
        }
    }
}

impl Expert<'_> {
    /// The places of its stages, of which the last may be the caller's. The others have no address yet.
    fn places(&self, output: Option<RawMatrix>) -> Result<Places> {
        let (rows, width) = (self.up.a.matrix.rows(), self.up.b.shape().1);
        let own = |data_type, cols| RawMatrix::new(std::ptr::null_mut(), data_type, rows, cols, cols);
        // bf16 by bf16 is the one case in which narrower activations are faster.
        let stays_bf16 = self.up.a.matrix.data_type() == Bf16
            && self
                .down
                .is_some_and(|down| down.a.encoding == Encoding::AsStored && down.b.shape().0 == Bf16);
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
        let mut places = Places {
            up: own(if self.activation.is_some() { F32 } else { hidden_type }, width),
            gated: self.activation.map(|_| own(hidden_type, width / 2)),
            down: self.down.map(|down| own(F32, down.b.shape().1)),
        };
        if let (Some(output), Some(last)) = (output, places.each().last()) {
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
        for (name, request, place) in [
            ("up projection", Some(&self.up), Some(places.up)),
            ("down projection", self.down.as_ref(), places.down),
        ] {
            if let (Some(request), Some(place)) = (request, place)
                && place.start.is_null()
                && request.uses_output()
            {
                return Err(invalid(
                    name,
                    "no beta, output operand or output quantization, as its output is the library's",
                    "one of those",
                ));
            }
        }
        Ok(places)
    }
}

impl Request<'_> {
    fn uses_output(&self) -> bool {
        let epilogue = &self.epilogue;
        epilogue.beta != 0.0
            || !epilogue.output.is_empty()
            || epilogue.post_ops.iter().any(|op| matches!(op, PostOp::BinaryWithOutput(_)))
    }
}

impl Weights<'_> {
    /// The type and the number of columns.
    fn shape(&self) -> (DataType, usize) {
        match self {
            Self::Plain(plain) => (plain.matrix.data_type(), plain.matrix.cols()),
            Self::Packed(packed) => (packed.info().data_type, packed.info().n),
        }
    }
}
