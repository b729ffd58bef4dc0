//! Checking a run's arguments, and replaying the steps on them.

use std::ops::Range;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Mutex;

use zendnnl_base::error::{invalid, within};
use zendnnl_base::{Isa, Matrix, PostOp, Result, Tensor, raw, tensor};
use zendnnl_runtime::AlignedBuffer;
use zendnnl_util::{KernelInfo, Machine};

use crate::argument::{Argument, ArgumentMut};
use crate::buffers;
use crate::link::{Link, Slot, link};
use crate::operands::{Access, Operands, Visitor};
use crate::tape::{Step, Tape};

/// Steps that are ready to run.
pub struct Plan {
    isa: Isa,
    steps: Vec<Step>,
    links: Vec<Link>,
    post_ops: Vec<PostOp<'static>>,
    /// The inputs, and then the outputs.
    arguments: Vec<Slot>,
    input_count: usize,
    buffer_offsets: Vec<usize>,
    buffer_bytes: usize,
    /// In the order of the steps: the bytes of each buffer that its first step writes only in part.
    partly_written: Vec<(usize, Range<usize>)>,
    /// Made by the first run. A run that finds it in use, also in the child of a `fork`, allocates its own.
    memory: Mutex<Option<AlignedBuffer>>,
}

impl Plan {
    /// From a tape that was recorded on `machine`, and its inputs, outputs and buffers. None of them is read.
    pub fn new(
        machine: &Machine,
        tape: Tape,
        arguments @ [inputs, outputs, _]: [&[Argument<'_>]; 3],
    ) -> Result<Self> {
        let (mut arguments, links) = link(&tape, arguments)?;
        let buffers = arguments.split_off(inputs.len() + outputs.len());
        let (buffer_offsets, buffer_bytes) = buffers::lay_out(&buffers);
        Ok(Self {
            isa: machine.isa.name(),
            steps: tape.steps,
            links,
            post_ops: tape.post_ops,
            arguments,
            input_count: inputs.len(),
            partly_written: buffers::partly_written(&buffers, &buffer_offsets),
            buffer_offsets,
            buffer_bytes,
            memory: Mutex::default(),
        })
    }

    /// The number of steps.
    pub fn step_count(&self) -> usize {
        self.steps.len()
    }

    /// The memory of its buffers.
    pub fn buffer_bytes(&self) -> usize {
        self.buffer_bytes
    }

    /// Finds what [`run`](Self::run) would refuse in its arguments.
    pub fn check(&self, inputs: &[Argument<'_>], outputs: &[ArgumentMut<'_>]) -> Result<()> {
        let output_count = self.arguments.len() - self.input_count;
        for (name, expected, found) in
            [("inputs", self.input_count, inputs.len()), ("outputs", output_count, outputs.len())]
        {
            if found != expected {
                return Err(invalid(name, format_args!("{expected}, as the plan was recorded with"), found));
            }
        }
        let given = |slot: usize| inputs.get(slot).unwrap_or_else(|| &outputs[slot - inputs.len()].0);
        let shift = |slot: usize| given(slot).start.addr().wrapping_sub(self.arguments[slot].addresses.start);
        for (index, slot) in self.arguments.iter().enumerate() {
            if given(index).kind != slot.kind {
                return Err(invalid(slot, slot.kind, given(index).kind));
            }
            if shift(index) & (slot.alignment - 1) != 0 {
                return Err(invalid(
                    slot,
                    format_args!("lists that are aligned to {}", slot.alignment),
                    "another address",
                ));
            }
            // An operand that lay in both was linked to only one of them.
            if shift(index) != shift(slot.leader) {
                let expected = format_args!(
                    "the overlap with {} that it was recorded with",
                    self.arguments[slot.leader]
                );
                return Err(invalid(slot, expected, "another place"));
            }
        }
        for (index, slot) in self.arguments.iter().enumerate().skip(inputs.len()) {
            let written = given(index).addresses();
            let overlaps = |&other: &usize| {
                let other = given(other).addresses();
                written.start.max(other.start) < written.end.min(other.end)
            };
            if let Some(other) =
                (0..index).filter(|&other| self.arguments[other].leader != slot.leader).find(overlaps)
            {
                return Err(invalid(
                    slot,
                    "memory of its own",
                    format_args!("an overlap with {}", self.arguments[other]),
                ));
            }
        }
        Ok(())
    }

    /// Computes the steps in order. The report has the most threads that any of them used.
    pub fn run(
        &self,
        machine: &Machine,
        inputs: &[Argument<'_>],
        outputs: &mut [ArgumentMut<'_>],
    ) -> Result<KernelInfo> {
        if machine.isa.name() != self.isa {
            let expected = format_args!("the instruction set that the plan was recorded with, {}", self.isa);
            return Err(invalid("context", expected, machine.isa.name()));
        }
        self.check(inputs, outputs)?;

        let (mut kept, mut own) = (self.memory.try_lock(), None);
        let memory = match kept.as_deref_mut().unwrap_or(&mut own) {
            Some(memory) => memory,
            empty => empty.insert(self.allocate()?),
        };
        let arguments =
            inputs.iter().chain(outputs.iter().map(|output| &output.0)).map(|argument| argument.start);
        let buffers = self.buffer_offsets.iter().map(|&offset| memory.start().wrapping_add(offset));
        let mut linker = Linker {
            starts: arguments.chain(buffers).collect(),
            links: self.links.iter(),
            recorded_post_ops: self.post_ops.iter(),
            post_ops: Vec::with_capacity(self.post_ops.len()),
        };

        let (mut threads, mut partly_written) = (1, self.partly_written.iter().peekable());
        for (index, Step { name, replay }) in self.steps.iter().enumerate() {
            // Otherwise a later step could read what another buffer, or another run, has left there.
            while let Some((_, bytes)) = partly_written.next_if(|(step, _)| *step == index) {
                // SAFETY: they are a buffer's own from this step on.
                unsafe { memory.start().add(bytes.start).write_bytes(0, bytes.len()) };
            }
            let info = replay(machine, &mut linker)
                .map_err(|error| within(format_args!("step {index} ({name})"), error))?;
            threads = threads.max(info.threads);
        }
        Ok(KernelInfo::new(machine, threads, "plan"))
    }

    /// It is cleared, so that it is initialised whatever the steps skip.
    fn allocate(&self) -> Result<AlignedBuffer> {
        let memory = AlignedBuffer::new(self.buffer_bytes, "a plan's buffers")?;
        // SAFETY: it has so many bytes.
        unsafe { memory.start().write_bytes(0, self.buffer_bytes) };
        Ok(memory)
    }
}

/// Puts one run's addresses into the descriptions.
struct Linker<'a> {
    /// The address of each slot in this run.
    starts: Vec<*mut u8>,
    links: slice::Iter<'a, Link>,
    recorded_post_ops: slice::Iter<'a, PostOp<'static>>,
    /// It has room for all, so that none moves.
    post_ops: Vec<PostOp<'static>>,
}

impl Linker<'_> {
    #[inline]
    fn next(&mut self) -> (*mut u8, usize) {
        let &Link { place, len } = self.links.next().expect("each visit was recorded");
        // An empty operand's address is not null, which stands for the library's own memory.
        (place.map_or(ptr::dangling_mut(), |(slot, offset)| self.starts[slot].wrapping_offset(offset)), len)
    }
}

// SAFETY: each operand lay within a slot, and this run's slot was checked to be of the same kind, size and alignment.
// An empty operand had none, and is not read.
unsafe impl Visitor for Linker<'_> {
    fn matrix(&mut self, matrix: &mut Matrix<'_>, _: Access) {
        // SAFETY: as above.
        unsafe { *raw::address(matrix) = self.next().0 };
    }

    fn tensor(&mut self, tensor: &mut Tensor<'_>, _: Access) {
        // SAFETY: as above.
        unsafe { *tensor::address(tensor) = self.next().0 };
    }

    fn list(&mut self, _: (*const u8, usize), _: usize) -> (*const u8, usize) {
        let (start, len) = self.next();
        (start, len)
    }

    fn handle(&mut self, _: Option<Argument<'_>>) -> Option<NonNull<u8>> {
        let is_handle = self.links.as_slice()[0].place.is_some();
        NonNull::new(self.next().0).filter(|_| is_handle)
    }

    fn post_ops(&mut self, post_ops: &mut &[PostOp<'_>]) {
        let (first, (_, count)) = (self.post_ops.len(), self.next());
        for _ in 0..count {
            let mut post_op = *self.recorded_post_ops.next().expect("each was recorded");
            post_op.visit(self);
            self.post_ops.push(post_op);
        }
        // SAFETY: these stay where they are until the run ends.
        *post_ops = unsafe { slice::from_raw_parts(self.post_ops.as_ptr().add(first), count) };
    }
}
