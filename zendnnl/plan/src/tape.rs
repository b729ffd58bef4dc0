//! The steps that have been recorded, with their addresses taken out.

use std::ops::Range;
use std::ptr::{self, NonNull};

use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::{Matrix, PostOp, Result, Tensor};
use zendnnl_util::{KernelInfo, Machine};

use crate::argument::{Argument, Kind};
use crate::operands::{Access, Operands, Visitor};

/// A list of steps that is still growing.
#[derive(Default)]
pub struct Tape {
    pub(crate) steps: Vec<Step>,
    /// Those of all the steps, in the order of their visits.
    pub(crate) uses: Vec<Use>,
    /// Likewise.
    pub(crate) post_ops: Vec<PostOp<'static>>,
    reads_output: bool,
}

/// Has the visitor fill in a copy of the description, and computes that.
type Replay<'a> = dyn Fn(&Machine, &mut dyn Visitor) -> Result<KernelInfo> + Send + Sync + 'a;

pub struct Step {
    pub name: &'static str,
    pub replay: Box<Replay<'static>>,
}

/// What was taken out of a description in one visit.
pub struct Use {
    pub step: usize,
    /// The elements of a list, or the post-ops.
    pub len: usize,
    pub target: Option<Target>,
}

/// The memory or the handle of an operand that is not empty.
pub struct Target {
    /// The address in the description. That of a window of a matrix comes before its first element.
    pub start: usize,
    pub addresses: Range<usize>,
    /// Those of its elements, without the gaps between them.
    pub bytes: usize,
    pub handle: Option<Kind>,
    pub alignment: usize,
    pub access: Access,
}

impl Tape {
    /// Adds a call that has been computed. `run` is given a copy of it, in other memory.
    pub(crate) fn push<'a, T: Operands + Clone + Send + Sync + 'a>(
        &mut self,
        name: &'static str,
        mut call: T,
        run: impl Fn(&Machine, &T) -> Result<KernelInfo> + Send + Sync + 'static,
    ) {
        let first = self.uses.len();
        call.visit(self);
        let replay: Box<Replay<'a>> = Box::new(move |machine, visitor| {
            let mut call = call.clone();
            call.visit(visitor);
            run(machine, &call)
        });
        // SAFETY: the visit has taken every reference out of the call, and its other addresses are only overwritten.
        let replay = unsafe { std::mem::transmute::<Box<Replay<'a>>, Box<Replay<'static>>>(replay) };
        self.end_step(first, Step { name, replay });
    }

    fn end_step(&mut self, first_use: usize, step: Step) {
        if std::mem::take(&mut self.reads_output) {
            let targets = self.uses[first_use..].iter_mut().filter_map(|one| one.target.as_mut());
            targets
                .filter(|target| target.access == Access::Write)
                .for_each(|target| target.access = Access::Update);
        }
        self.steps.push(step);
    }

    fn note(&mut self, len: usize, target: Option<Target>) {
        self.uses.push(Use { step: self.steps.len(), len, target });
    }
}

impl Target {
    fn memory(start: *const u8, bytes: Range<usize>, access: Access) -> Self {
        let start = start.addr();
        Self {
            start,
            addresses: start + bytes.start..start + bytes.end,
            bytes: bytes.len(),
            handle: None,
            alignment: 1,
            access,
        }
    }
}

// SAFETY: views keep addresses that no one reads through, and all else is left empty.
unsafe impl Visitor for Tape {
    fn matrix(&mut self, matrix: &mut Matrix<'_>, access: Access) {
        let raw @ &RawMatrix { start, first, data_type, batch, rows, cols, .. } = raw::of(matrix);
        let target = (!raw.is_empty()).then(|| {
            let last = raw.item(batch - 1).index(rows - 1, cols - 1);
            let bytes = data_type.bytes_for(cols).saturating_mul(rows).saturating_mul(batch);
            let extent = raw.format().offset_of(first)..data_type.bytes_for(last + 1);
            Target { bytes, ..Target::memory(start, extent, access) }
        });
        self.note(0, target);
    }

    fn tensor(&mut self, tensor: &mut Tensor<'_>, access: Access) {
        let raw = RawTensor::from(&*tensor);
        let target = (!raw.is_empty()).then(|| {
            let last: usize =
                raw.sizes.iter().zip(raw.strides).map(|(size, stride)| (size - 1) * stride).sum();
            let bytes = raw.data_type.bytes_for(1).saturating_mul(raw.len());
            Target { bytes, ..Target::memory(raw.start, 0..raw.data_type.bytes_for(last + 1), access) }
        });
        self.note(0, target);
    }

    fn list(&mut self, (start, len): (*const u8, usize), element: usize) -> (*const u8, usize) {
        let target = Target { alignment: element, ..Target::memory(start, 0..len * element, Access::Read) };
        self.note(len, (len > 0).then_some(target));
        (ptr::null(), 0)
    }

    fn handle(&mut self, handle: Option<Argument<'_>>) -> Option<NonNull<u8>> {
        let target = |handle: Argument<'_>| Target {
            handle: Some(handle.kind),
            ..Target::memory(handle.start, 0..1, Access::Read)
        };
        self.note(0, handle.map(target));
        None
    }

    fn post_ops(&mut self, post_ops: &mut &[PostOp<'_>]) {
        self.note(post_ops.len(), None);
        for &(mut post_op) in std::mem::take(post_ops) {
            post_op.visit(self);
            // SAFETY: a post-op has only views, whose addresses are overwritten before they are read through.
            self.post_ops.push(unsafe { std::mem::transmute::<PostOp<'_>, PostOp<'static>>(post_op) });
        }
    }

    fn reads_output(&mut self) {
        self.reads_output = true;
    }
}
