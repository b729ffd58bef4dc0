//! How many threads a call gets, and sharing an operator's work among them.

use std::ops::Range;

use zendnnl_base::Result;
use zendnnl_simd::{Routine, Simd};

use crate::partition::Partition;
use crate::scratch::{Scratch, ScratchLayout};
use crate::{KernelInfo, Machine};

/// The work, in cycles, that pays for waking one more thread.
const CYCLES_PER_THREAD: f64 = 12_000.0;
/// A thread's share is cut into tasks of at least this much, so that a slow thread can take fewer of them.
const CYCLES_PER_TASK: f64 = 200_000.0;

/// How finely some work is worth sharing. Every parallel region in the library asks this.
#[derive(Clone, Copy, Debug)]
pub struct Parallelism {
    /// The threads to use, counting the caller.
    pub threads: usize,
    /// The tasks to cut for each of them.
    pub tasks_per_thread: usize,
}

impl Parallelism {
    /// For work that would take one thread about `cycles`.
    #[inline]
    pub fn new(cycles: f64, max_threads: usize) -> Self {
        let threads = max_threads.min((cycles / CYCLES_PER_THREAD) as usize).max(1);
        let tasks_per_thread =
            if threads == 1 { 1 } else { ((cycles / CYCLES_PER_TASK) as usize / threads).max(1) };
        Self { threads, tasks_per_thread }
    }
}

/// A checked call, made of *units* of work. A unit's result does not depend on which others run with it, so the
/// number of threads changes no bit.
pub trait Operator: Sync {
    /// Computes some units. Implementations are `#[inline(always)]`.
    ///
    /// # Safety
    /// The operator's inputs are readable and its outputs writable, no other thread runs these units, and `scratch` is
    /// this thread's own, with the layout of the call's [`Work`].
    unsafe fn run<S: Simd>(&self, simd: S, units: Range<usize>, scratch: Scratch);
}

/// The size of a call.
#[derive(Clone, Copy)]
pub struct Work<'a> {
    /// What logs call the kernel.
    pub name: &'static str,
    /// The number of units.
    pub units: usize,
    /// A rough time for all of them on one thread.
    pub cycles: f64,
    /// What each thread needs.
    pub scratch: &'a ScratchLayout,
}

/// Computes every unit of an operator. An error means that nothing was written.
///
/// # Safety
/// The operator's inputs are readable, and its outputs are writable and in no other use.
pub unsafe fn run(machine: &Machine, operator: &impl Operator, work: Work<'_>) -> Result<KernelInfo> {
    let Parallelism { threads, tasks_per_thread } =
        Parallelism::new(work.cycles, machine.executor.threads().min(work.units));
    let tasks = Partition::into_parts(work.units, 1, threads.saturating_mul(tasks_per_thread));
    if work.units > 0 {
        machine.executor.run(threads, tasks.count(), work.scratch.bytes(), &|indices, memory| {
            let run_tasks = |scratch| {
                for index in indices {
                    machine.isa.dispatch(Task { operator, units: tasks.part(index), scratch });
                }
            };
            // SAFETY: the executor gives each thread aligned memory of its own, of the size that was asked for.
            unsafe { work.scratch.with(memory, run_tasks) }
        })?;
    }
    Ok(KernelInfo::new(machine, threads, work.name))
}

/// Only [`run`] makes one, once for each range of units.
struct Task<'a, O> {
    operator: &'a O,
    units: Range<usize>,
    scratch: Scratch,
}

impl<O: Operator> Routine for Task<'_, O> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        // SAFETY: the caller of `run` answers for the operands, and these units and this scratch go to no other task.
        unsafe { self.operator.run(simd, self.units, self.scratch) }
    }
}
