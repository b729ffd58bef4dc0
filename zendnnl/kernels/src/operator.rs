//! Sharing the work of an operator among threads.

use std::ops::Range;

use zendnnl_base::Result;
use zendnnl_simd::{Routine, Simd};

use crate::split::Split;
use crate::{Machine, Ran};

/// The work, in cycles, that pays for one more thread.
const CYCLES_PER_THREAD: f64 = 8_000.0;
/// Tasks are cut to about this much, so that a slow thread can take fewer.
const CYCLES_PER_TASK: f64 = 100_000.0;

/// A checked call, made of *units* whose results do not depend on which of them run together.
pub trait Operator: Sync {
    /// Computes some units. Implementations are `#[inline(always)]`.
    ///
    /// # Safety
    /// The operands are accessible, no other thread runs these units, and `scratch` is this thread's own,
    /// of the size that was asked for and aligned to 64.
    unsafe fn run<S: Simd>(&self, simd: S, units: Range<usize>, scratch: *mut f32);
}

/// The size of a call.
pub struct Work {
    pub name: &'static str,
    pub units: usize,
    /// A rough time for all of them.
    pub cycles: f64,
    /// For each thread, in floats.
    pub scratch: usize,
}

/// Computes every unit. An error means that nothing was written.
///
/// # Safety
/// The inputs are readable, and the outputs are writable and in no other use.
pub unsafe fn run(machine: &Machine, operator: &impl Operator, work: Work) -> Result<Ran> {
    let threads =
        ((work.cycles / CYCLES_PER_THREAD) as usize).min(work.units).clamp(1, machine.executor.threads());
    let rounds = if threads == 1 { 1 } else { (work.cycles / CYCLES_PER_TASK) as usize / threads + 1 };
    let tasks = Split::into_parts(work.units, 1, rounds * threads);
    if work.units > 0 {
        let scratch_bytes = work.scratch.saturating_mul(size_of::<f32>());
        machine.executor.run(threads, tasks.count(), scratch_bytes, &|indices, scratch| {
            for index in indices {
                machine.level.dispatch(Task { operator, units: tasks.part(index), scratch: scratch.cast() });
            }
        })?;
    }
    Ok(Ran::new(machine, threads, work.name))
}

/// Made only by [`run`], once for each task.
struct Task<'a, O> {
    operator: &'a O,
    units: Range<usize>,
    scratch: *mut f32,
}

impl<O: Operator> Routine for Task<'_, O> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        // SAFETY: as for `run`.
        unsafe { self.operator.run(simd, self.units, self.scratch) }
    }
}
