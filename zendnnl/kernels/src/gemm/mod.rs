//! Matrix multiplication.
//!
//! A [`plan`] cuts a product into tasks and blocks. The [`driver`] walks them, and hands each tile to
//! a [`micro`]-kernel, which only accumulates, and then to the [`epilogue`], which does the rest.
//!
//! Each sum is one chain of multiply-adds in the order of K, and a later block of K carries on from
//! the stored sum. So no choice of blocks, tiles or threads changes a bit of the result. The one
//! exception is [`dots`], which serves only weights that are not packed.

mod dots;
mod driver;
mod epilogue;
mod kernel;
mod lookahead;
mod micro;
mod pack;
mod plan;
#[cfg(test)]
mod tests;

use std::fmt;

use zendnnl_base::error::invalid;
use zendnnl_base::matmul::{self, Epilogue};
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Isa, Matrix, MatrixMut, Result};

use self::driver::Job;
use self::kernel::Kernel;
pub use self::pack::Packed;
use self::plan::{Plan, Problem, Route};
use crate::Machine;

/// The right-hand operand.
#[derive(Clone, Copy, Debug)]
pub enum Weights<'a> {
    /// As the caller stores it.
    Plain(Matrix<'a>),
    /// Packed beforehand.
    Packed(&'a Packed),
}

/// What ran. It displays as the name of the kernel.
#[derive(Clone, Copy, Debug)]
pub struct Ran {
    /// The level of the kernel.
    pub isa: Isa,
    /// The threads that the work was planned for.
    pub threads: usize,
    route: Route,
    tile: (usize, usize),
}

/// Packs weights for the level of `machine`.
pub fn pack(machine: &Machine, weights: &Matrix<'_>) -> Result<Packed> {
    Packed::new(Kernel::of(machine.level), &machine.executor, weights)
}

/// Checks and computes `output = epilogue(a · b)`.
pub fn multiply(
    machine: &Machine,
    a: &Matrix<'_>,
    b: &Weights<'_>,
    epilogue: &Epilogue<'_>,
    output: &mut MatrixMut<'_>,
) -> Result<Ran> {
    multiply_with(Kernel::of(machine.level), machine, a, b, epilogue, output)
}

#[inline]
fn multiply_with(
    kernel: &'static Kernel,
    machine: &Machine,
    a: &Matrix<'_>,
    b: &Weights<'_>,
    epilogue: &Epilogue<'_>,
    output: &mut MatrixMut<'_>,
) -> Result<Ran> {
    let (b_shape, plain_b) = match b {
        Weights::Plain(b) => ((b.rows(), b.cols()), Some(RawMatrix::from(b))),
        Weights::Packed(b) if b.suits(kernel) => (b.shape(), None),
        Weights::Packed(b) => {
            let expected = format_args!("weights packed for this context's level, {}", kernel.isa);
            return Err(invalid("b", expected, format_args!("weights packed for {}", b.isa())));
        }
    };
    let shape = matmul::check(a, b_shape, epilogue, &output.as_matrix())?;
    let problem = Problem { shape, a: a.into(), plain_b };
    let plan = Plan::new(&problem, kernel, machine.caches, machine.executor.threads());

    let job = Job { kernel, plan: &plan, a: problem.a, b, epilogue, output: (&*output).into() };
    machine.executor.run(plan.threads, plan.tasks(), plan.scratch.bytes, &|tasks, scratch| {
        for task in tasks {
            // SAFETY: the views are checked against their memory and each other, the output is
            // borrowed exclusively, each task runs once, and the scratch has the planned size.
            unsafe { job.run(task, scratch) };
        }
    })?;
    Ok(Ran {
        isa: kernel.isa,
        threads: plan.threads,
        route: plan.route,
        tile: (plan.tile_rows, plan.strip_cols),
    })
}

impl fmt::Display for Ran {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let route = match self.route {
            Route::Packed => "packed",
            Route::Stream => "stream",
            Route::Pack => "packing",
            Route::InPlace => "in_place",
            Route::Dots => "dots",
        };
        write!(f, "{}_f32_{}x{}_{route}", self.isa, self.tile.0, self.tile.1)
    }
}
