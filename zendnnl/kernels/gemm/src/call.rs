//! Checked and planned GEMMs, and running any number of them in one parallel region.

use zendnnl_base::error::invalid;
use zendnnl_base::matmul::{self, Encoding, PlainWeights, Shape, WeightsInfo};
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_base::{Granularity, Matrix, Result};
use zendnnl_ukernel::prefetch::Prefetcher;
use zendnnl_util::min_max::{MinMax, QuantParams};
use zendnnl_util::partition::{TaskList, consecutive};
use zendnnl_util::window::Windows;
use zendnnl_util::{KernelInfo, Machine};

use crate::driver::{Driver, Rhs};
use crate::epilogue::Extras;
use crate::kernels::Kernels;
use crate::pack::im2col::Segment;
use crate::pack::rhs::PlainMatrix;
use crate::pack::weights::PackedMatrix;
use crate::plan::{Plan, Problem, Route, Team};
use crate::small::Small;
use crate::split_k::Partials;
use crate::{Request, Weights};

/// A request that has been checked against its output, and its plan.
pub struct Gemm<'a> {
    request: &'a Request<'a>,
    windows: Option<&'a Windows>,
    b_info: WeightsInfo,
    pub(crate) plan: Plan,
    output: RawMatrix,
    tensor_params: Option<QuantParams>,
}

/// What a GEMM is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Operator {
    Matmul,
    Convolution,
}

/// What checking and planning found, to run the same GEMM on other memory.
pub struct Planned {
    b_info: WeightsInfo,
    plan: Plan,
}

impl Planned {
    /// Computes a GEMM that needs no planning, and of whose operands only the values of the scales are checked.
    ///
    /// # Safety
    /// It differs from the one that was planned only in its addresses, and the conditions of [`run_all`] hold.
    #[inline]
    pub unsafe fn run(
        &self,
        machine: &Machine,
        request: &Request<'_>,
        output: &Matrix<'_>,
    ) -> Result<KernelInfo> {
        if let Encoding::Static(_) = request.a.encoding {
            request.a.tables.check_as_target("a")?;
        }
        request.epilogue.output.check_as_target("output")?;
        let (Self { b_info, plan }, output) = (self, output.into());
        // SAFETY: the first such request was checked.
        unsafe {
            if let Some(small) = Small::new(plan.kernels, machine, request, (plan.shape, b_info), output) {
                return small.run(machine);
            }
            let (b_info, plan) = (*b_info, plan.clone());
            run_all(
                machine,
                &mut [Gemm { request, windows: None, b_info, plan, output, tensor_params: None }],
            )
        }
    }
}

impl<'a> Gemm<'a> {
    /// Checks and plans. Nothing is read from the operands yet.
    #[inline]
    pub fn new(machine: &Machine, request: &'a Request<'a>, output: &Matrix<'_>) -> Result<Self> {
        Self::with_kernels(Kernels::of(machine), machine, request, output)
    }

    #[inline]
    pub(crate) fn with_kernels(
        kernels: Kernels,
        machine: &Machine,
        request: &'a Request<'a>,
        output: &Matrix<'_>,
    ) -> Result<Self> {
        Self::plan(kernels, machine, request, None, request.check(output)?, output.into(), Operator::Matmul)
    }

    #[inline]
    fn plan(
        kernels: Kernels,
        machine: &Machine,
        request: &'a Request<'a>,
        windows: Option<&'a Windows>,
        (shape, b_info): (Shape, WeightsInfo),
        output: RawMatrix,
        operator: Operator,
    ) -> Result<Self> {
        let problem = Problem {
            shape,
            a: &request.a,
            window_segment: windows.map(|windows| Segment::of(windows, output.batch).len),
            reorders_k: request.b.row_order().is_some(),
            b: &b_info,
            plain_b: request.b.plain_matrix(),
            is_batch_invariant: request.is_invariant(),
            may_split_k: operator == Operator::Matmul,
            terms: 1,
        };
        let plan = Plan::new(&problem, kernels, &machine.cpu);
        if let Weights::Packed(packed) = request.b {
            let argument = if operator == Operator::Matmul { "b" } else { "filter" };
            packed.check_layout(argument, plan.selection.kernel, machine)?;
        }
        Ok(Self { request, windows, b_info, plan, output, tensor_params: None })
    }

    /// Keeps its plan.
    pub fn planned(self) -> Planned {
        Planned { b_info: self.b_info, plan: self.plan }
    }

    /// The most scratch memory that it can need, as sharing it among threads only makes its tasks smaller.
    #[inline]
    pub fn scratch_bytes(&self) -> usize {
        self.plan.scratch.layout.bytes()
    }

    /// The min-max pass of a dynamic quantisation of the whole of A.
    ///
    /// # Safety
    /// A is readable.
    #[inline]
    unsafe fn find_tensor_params(&mut self) {
        if let Some((Granularity::Tensor, scale_type)) = self.request.a.encoding.own_scales() {
            let a = raw::of(&self.request.a.matrix);
            let items = if a.is_empty() || self.plan.task_count() == 0 { 0 } else { a.batch };
            // SAFETY: each item is a matrix of A.
            let ranges = (0..items).map(|item| unsafe { (self.plan.kernels.vector.min_max)(&a.item(item)) });
            self.tensor_params = Some(
                ranges
                    .fold(MinMax::EMPTY, MinMax::union)
                    .quant_params(self.request.a.compute_type(), scale_type),
            );
        }
    }

    /// Computes a rectangle, or if there are `partials` one section of K of it.
    ///
    /// # Safety
    /// The conditions of [`Driver::run`] hold, and the memory is aligned and has the plan's size.
    #[inline]
    unsafe fn run(&self, task: usize, partials: Option<&Partials>, next_task: Prefetcher, memory: *mut u8) {
        let Self {
            request: Request { a, b, epilogue, .. },
            windows,
            ref b_info,
            ref plan,
            output,
            tensor_params,
        } = *self;
        let columns;
        let b = match b {
            Weights::Plain(plain) => Rhs::Plain(plain),
            Weights::Packed(packed) => {
                columns = packed.columns().map(PlainWeights::from);
                columns.as_ref().map_or(Rhs::Packed(packed), Rhs::Plain)
            }
        };
        let (extras, terms, sections) = (&Extras::default(), &[(0, 0)], plan.blocking.sections);
        let driver = Driver {
            plan,
            a,
            windows,
            tensor_params,
            b,
            b_info,
            first_k: 0,
            terms,
            epilogue,
            extras,
            output,
            next_task,
        };
        // SAFETY: the plan was made for these operands.
        unsafe {
            plan.scratch.layout.with(memory, |scratch| match partials {
                Some(partials) => driver.run_section(task / sections, task % sections, partials, scratch),
                None if sections > 1 => driver.run_sections(task, scratch, |k| self.prefetcher_for(task, k)),
                None => driver.run(task, scratch),
            })
        }
    }

    /// Over the first block of B in a task, from a K on. Without this, each task would start by waiting for memory, and
    /// some are only two blocks long.
    fn prefetcher_for(&self, task: usize, first_k: usize) -> Prefetcher {
        let (Plan { blocking, selection, .. }, (item, _, cols)) = (&self.plan, self.plan.task(task));
        let (k, cols) = (blocking.k_block(first_k, 0), cols.start..cols.end.min(cols.start + blocking.nc));
        match (selection.route, &self.request.b) {
            _ if !blocking.prefetches => Prefetcher::NONE,
            (Route::Packing, Weights::Plain(plain)) => PlainMatrix::new(plain, item).prefetcher(&k, &cols),
            (Route::Packed, Weights::Packed(packed)) => match packed.item(item) {
                PackedMatrix::Panels(block) => block.prefetcher(&k, &cols),
                _ => Prefetcher::NONE,
            },
            _ => Prefetcher::NONE,
        }
    }

    fn kernel_info(&self, machine: &Machine, threads: usize) -> KernelInfo {
        let selection = &self.plan.selection;
        let (mr, nr) = selection
            .in_place
            .as_ref()
            .map_or((selection.mr, selection.nr), |plan| (plan.kernel.mr, plan.kernel.nr));
        let (name, features) = selection.identity();
        KernelInfo {
            isa: machine.isa.narrowed_to(features),
            tiling: Some((mr, nr, selection.route.name())),
            ..KernelInfo::new(machine, threads, name)
        }
    }
}

impl Request<'_> {
    /// Whether a row must get the same bits in any batch.
    #[inline]
    pub(crate) fn is_invariant(&self) -> bool {
        self.is_batch_invariant || matches!(self.b, Weights::Packed(_))
    }

    #[inline]
    fn check(&self, output: &Matrix<'_>) -> Result<(Shape, WeightsInfo)> {
        if self.follows {
            return Err(invalid("a", "a matrix, as no step comes before this one", "the previous output"));
        }
        let b_info = self.b.check()?;
        let shape = matmul::check(&self.a, &b_info, &self.epilogue, output)?;
        if self.b.row_order().is_some() && shape.a_group_size < shape.k {
            let expected = "no groups, as those of b are not consecutive rows (act-order)";
            return Err(invalid("a's group size", expected, shape.a_group_size));
        }
        Ok((shape, b_info))
    }
}

/// Checks and computes one GEMM.
///
/// # Safety
/// The conditions of [`run_all`] hold.
#[inline]
pub(crate) unsafe fn run(
    kernels: Kernels,
    machine: &Machine,
    request: &Request<'_>,
    output: &Matrix<'_>,
) -> Result<KernelInfo> {
    let (checked, output) = (request.check(output)?, output.into());
    // SAFETY: the request is checked.
    unsafe { run_checked(kernels, machine, request, None, checked, output, Operator::Matmul) }
}

/// Computes the GEMM of a convolution, with a matrix for each group. Unlike any other, it may have a bias for each of
/// them. With `windows`, the matrix of A gives only a shape and a type.
///
/// # Safety
/// The operands fit one another, and the conditions of [`run_all`] hold.
pub unsafe fn convolve(
    machine: &Machine,
    request: &Request<'_>,
    windows: Option<&Windows>,
    output: RawMatrix,
) -> Result<KernelInfo> {
    let (kernels, b_info) = (Kernels::of(machine), request.b.check()?);
    let shape = Shape {
        batch: output.batch,
        m: output.rows,
        k: b_info.k,
        n: b_info.n,
        a_group_size: b_info.group_size,
    };
    // SAFETY: the operands fit one another, which is what a check would find.
    unsafe { run_checked(kernels, machine, request, windows, (shape, b_info), output, Operator::Convolution) }
}

/// Computes a GEMM with no plan if it is [`Small`], and with one otherwise.
///
/// # Safety
/// The operands fit one another, and the conditions of [`run_all`] hold.
#[inline(always)]
unsafe fn run_checked(
    kernels: Kernels,
    machine: &Machine,
    request: &Request<'_>,
    windows: Option<&Windows>,
    checked: (Shape, WeightsInfo),
    output: RawMatrix,
    operator: Operator,
) -> Result<KernelInfo> {
    // SAFETY: only the driver reads windows, and `Small` gets none.
    unsafe {
        if windows.is_none()
            && let Some(small) = Small::new(kernels, machine, request, (checked.0, &checked.1), output)
        {
            return small.run(machine);
        }
        run_all(machine, &mut [Gemm::plan(kernels, machine, request, windows, checked, output, operator)?])
    }
}

/// Cuts the GEMMs into tasks for the threads, puts those with the longest tasks first, and returns the number of threads.
#[inline]
pub(crate) fn share_out(gemms: &mut [Gemm<'_>], max_threads: usize) -> usize {
    if max_threads == 1 {
        return 1;
    }
    let cycles = gemms.iter().map(|gemm| gemm.plan.cycles()).sum();
    let matrices = gemms.iter().map(|gemm| gemm.plan.shape.batch).fold(0, usize::saturating_add);
    let team = Team::new(cycles, matrices, max_threads);
    if let [gemm] = gemms {
        gemm.plan.take_whole_team(&team);
        return team.threads;
    }
    gemms.iter_mut().for_each(|gemm| gemm.plan.share_among(&team));
    let task_cycles = |gemm: &Gemm<'_>| gemm.plan.cycles() / gemm.plan.task_count().max(1) as f64;
    gemms.sort_unstable_by(|a, b| task_cycles(b).total_cmp(&task_cycles(a)));
    team.threads
}

/// Computes the GEMMs, in any order, and reports the kernel of the largest. An error means that nothing was written.
///
/// # Safety
/// The GEMMs were made for this machine. Their inputs are initialised, and their outputs are writable and overlap
/// nothing else that is in use.
pub unsafe fn run_all(machine: &Machine, gemms: &mut [Gemm<'_>]) -> Result<KernelInfo> {
    for gemm in &mut *gemms {
        // SAFETY: its A is one of the inputs.
        unsafe { gemm.find_tensor_params() };
    }
    let threads = share_out(gemms, machine.executor.threads());
    // If there is no memory for the partial sums, each thread takes all the sections of its rectangles.
    let partials =
        gemms.first().filter(|gemm| gemm.plan.shares_sections).and_then(|gemm| Partials::new(&gemm.plan));
    let parts = |plan: &Plan| if partials.is_some() { plan.blocking.sections } else { 1 };
    let (gemms, tasks) =
        (&*gemms, TaskList::new(gemms.iter().map(|gemm| gemm.plan.task_count() * parts(&gemm.plan))));
    let (scratch_bytes, count) = (gemms.iter().map(Gemm::scratch_bytes).max().unwrap_or(0), tasks.count());
    // In a lone GEMM, each thread has the columns that it packed, or that others of its NUMA node did.
    let locate =
        |index| tasks.locate(if gemms.len() == 1 { consecutive(index, count, threads) } else { index });
    machine.executor.run(threads, count, scratch_bytes, &|indices, scratch| {
        for index in indices {
            let next = (index + threads < count && partials.is_none()).then(|| locate(index + threads));
            let next = next.map_or(Prefetcher::NONE, |(gemm, task)| gemms[gemm].prefetcher_for(task, 0));
            let (gemm, task) = locate(index);
            // SAFETY: the executor hands out each task once, with aligned memory that is large enough for any of them.
            unsafe { gemms[gemm].run(task, partials.as_ref(), next, scratch) };
        }
    })?;

    let threads = threads.min(count).max(1);
    let largest = gemms.iter().max_by(|a, b| a.plan.cycles().total_cmp(&b.plan.cycles()));
    Ok(largest.map_or_else(
        || KernelInfo::new(machine, threads, "nothing"),
        |gemm| gemm.kernel_info(machine, threads),
    ))
}
