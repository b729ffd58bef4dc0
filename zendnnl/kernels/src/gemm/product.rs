//! Checked and planned products, and running any number of them in one parallel region.

use zendnnl_base::error::invalid;
use zendnnl_base::matmul::{self, Shape, WeightsInfo};
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Granularity, Matrix, Result};

use super::driver::{Job, Rhs};
use super::epilogue::Extras;
use super::gather::TapRun;
use super::kernel::Family;
use super::plan::{Plan, Problem};
use super::share::Share;
use super::{Request, Weights};
use crate::bounds::{Bounds, Grid};
use crate::split::TaskList;
use crate::window::Windows;
use crate::{Machine, Ran};

pub struct Product<'a> {
    request: &'a Request<'a>,
    windows: Option<&'a Windows>,
    b_info: WeightsInfo,
    pub(super) plan: Plan,
    output: RawMatrix,
    tensor_grid: Option<Grid>,
}

impl<'a> Product<'a> {
    /// Nothing is read from the operands yet.
    #[inline]
    pub fn new(machine: &Machine, request: &'a Request<'a>, output: &Matrix<'_>) -> Result<Self> {
        Self::in_family(Family::of(machine.level), machine, request, output)
    }

    #[inline]
    pub(super) fn in_family(
        family: &'static Family,
        machine: &Machine,
        request: &'a Request<'a>,
        output: &Matrix<'_>,
    ) -> Result<Self> {
        if request.follows {
            return Err(invalid("a", "a matrix, as no step comes before this one", "the previous output"));
        }
        let (b_info, plain_b) = match &request.b {
            Weights::Plain(b) => (b.check()?, Some(RawMatrix::from(&b.matrix))),
            Weights::Packed(b) => (b.check_family("b", family).map(|()| *b.info())?, None),
        };
        let shape = matmul::check(&request.a, &b_info, &request.epilogue, output)?;
        let plan = Plan::new(
            &Problem {
                shape,
                a: &request.a,
                window_run: None,
                b: &b_info,
                plain_b,
                is_batch_invariant: request.is_batch_invariant,
                terms: 1,
            },
            family,
            machine.core,
        );
        Ok(Self { request, windows: None, b_info, plan, output: output.into(), tensor_grid: None })
    }

    /// The product that a checked convolution comes to, with a matrix for each group. Unlike any other, it
    /// may have a bias for each of them.
    pub fn convolution(
        machine: &Machine,
        request: &'a Request<'a>,
        windows: Option<&'a Windows>,
        b_info: WeightsInfo,
        output: RawMatrix,
    ) -> Self {
        let window_run = windows.map(|windows| TapRun::of(windows, output.batch).len);
        let plain_b = match &request.b {
            Weights::Plain(b) => Some(RawMatrix::from(&b.matrix)),
            Weights::Packed(_) => None,
        };
        let shape = Shape {
            batch: output.batch,
            m: output.rows,
            k: b_info.k,
            n: b_info.n,
            a_group_size: b_info.group_size,
        };
        let problem = Problem {
            shape,
            a: &request.a,
            window_run,
            b: &b_info,
            plain_b,
            is_batch_invariant: true,
            terms: 1,
        };
        let plan = Plan::new(&problem, Family::of(machine.level), machine.core);
        Self { request, windows, b_info, plan, output, tensor_grid: None }
    }

    /// The most scratch memory that it can need, as sharing it only makes its tasks smaller.
    pub fn scratch_bytes(&self) -> usize {
        self.plan.scratch.bytes
    }

    /// Finds the grid of a dynamic quantisation of the whole of A.
    #[inline]
    unsafe fn survey(&mut self) {
        if let Some((Granularity::Tensor, scale_type)) = self.request.a.encoding.own_scales() {
            let a = RawMatrix::from(&self.request.a.matrix);
            let items = if a.is_empty() || self.plan.tasks() == 0 { 0 } else { a.batch };
            // SAFETY: the caller vouches for A, and the family is that of the machine.
            let bounds = (0..items).map(|item| unsafe { (self.plan.family.bounds)(&a.item(item)) });
            self.tensor_grid = Some(
                bounds.fold(Bounds::EMPTY, Bounds::union).grid(self.request.a.compute_type(), scale_type),
            );
        }
    }

    #[inline]
    unsafe fn run(&self, task: usize, scratch: *mut u8) {
        let Self {
            request: Request { a, b, epilogue, .. },
            windows,
            ref b_info,
            ref plan,
            output,
            tensor_grid,
        } = *self;
        let b = match b {
            Weights::Plain(plain) => Rhs::Plain(plain),
            Weights::Packed(packed) => Rhs::Packed(&packed.layout, packed.start, packed.lent_tables.as_ref()),
        };
        let job = Job {
            plan,
            a,
            windows,
            tensor_grid,
            b,
            b_info,
            terms: &[(0, 0)],
            epilogue,
            extras: &Extras::default(),
            output,
        };
        // SAFETY: the operands are checked against the plan, and the caller vouches for the rest.
        unsafe { job.run(task, scratch) };
    }
}

/// Cuts the products for the threads, with the longest tasks first, and returns the number of threads.
#[inline]
pub(super) fn share_out(products: &mut [Product<'_>], most_threads: usize) -> usize {
    if most_threads == 1 {
        return 1;
    }
    let cycles = products.iter().map(|product| product.plan.cycles()).sum();
    let matrices = products.iter().map(|product| product.plan.shape.batch).fold(0, usize::saturating_add);
    let share = Share::new(cycles, matrices, most_threads);
    products.iter_mut().for_each(|product| product.plan.share(&share));
    let task_cycles = |product: &Product<'_>| product.plan.cycles() / product.plan.tasks().max(1) as f64;
    products.sort_unstable_by(|a, b| task_cycles(b).total_cmp(&task_cycles(a)));
    share.threads
}

/// Computes the products, in any order, and reports the kernel of the largest. An error means that nothing was written.
///
/// # Safety
/// The products were made for this machine. Their inputs are initialised, and their outputs are
/// writable and overlap nothing else that is in use.
#[inline]
pub unsafe fn run_all(machine: &Machine, products: &mut [Product<'_>]) -> Result<Ran> {
    for product in &mut *products {
        // SAFETY: the caller vouches for the inputs.
        unsafe { product.survey() };
    }
    let threads = share_out(products, machine.executor.threads());
    let (products, tasks) = (&*products, TaskList::new(products.iter().map(|product| product.plan.tasks())));
    let scratch_bytes = products.iter().map(Product::scratch_bytes).max().unwrap_or(0);
    machine.executor.run(threads, tasks.count(), scratch_bytes, &|indices, scratch| {
        for (product, task) in indices.map(|index| tasks.locate(index)) {
            // SAFETY: each task runs once, with scratch of the planned size, and the caller vouches for the rest.
            unsafe { products[product].run(task, scratch) };
        }
    })?;

    let threads = threads.min(tasks.count()).max(1);
    let largest =
        products.iter().map(|product| &product.plan).max_by(|a, b| a.cycles().total_cmp(&b.cycles()));
    let ran = Ran::new(machine, threads, "nothing");
    Ok(largest.map_or(ran, |plan| Ran {
        isa: plan.kernel.isa,
        name: plan.kernel.name,
        tiling: Some(match plan.in_place {
            Some(in_place) => (in_place.kernel.rows, in_place.kernel.cols, plan.route.name()),
            None => (plan.tile_rows, plan.strip_cols, plan.route.name()),
        }),
        ..ran
    }))
}
