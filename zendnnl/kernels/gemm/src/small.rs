//! GEMMs of f32 whose B stays in the core's caches: small ones, batches of them, and tall ones with a short K.
//!
//! They need no blocks and no prefetching, and planning one or walking the driver's loops would take much of its time.
//! So they go straight to kernels that have their own loops, and that give the bits which the driver would.

use std::ops::Range;

use zendnnl_base::DataType::F32;
use zendnnl_base::matmul::{Encoding, Shape, WeightsInfo};
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_base::{PostOp, Result};
use zendnnl_ukernel::Kernel;
use zendnnl_ukernel::layout::{LANE_BYTES, MicroPanels, RhsFormat};
use zendnnl_ukernel::narrow::{MAX_DOTS, NarrowKernels, is_narrow};
use zendnnl_ukernel::small::{Items, Panels, SmallArgs, SmallKernels};
use zendnnl_ukernel::tile::TileArgs;
use zendnnl_util::parallel::Parallelism;
use zendnnl_util::partition::{Partition, chunks};
use zendnnl_util::{Block, KernelInfo, Machine, Rows, Span};

use crate::epilogue::{Epilogue, Extras, Fused};
use crate::kernels::Kernels;
use crate::pack::weights::Layout;
use crate::plan::{DOT_KC, sections_of_k, takes_gemv};
use crate::{Request, Weights};

/// The rows of a unit of work. Its output is still in L2 when an activation comes to it.
const UNIT_ROWS: usize = 96;
/// The values in the matrices of a batch that one call of a kernel takes. Each tile passes over them all, so they fit L1.
const RUN_VALUES: usize = 6 << 10;
/// With fewer rows the driver is faster, as it has wider tiles or reads B where it lies. A batch stays here even so.
const MIN_ROWS: usize = 5;
/// Up to so many weights stay here with any number of rows, as planning would cost more than the driver gains.
const FEW_WEIGHTS: usize = 1024;
/// Packed weights may fill half of L2 if they serve this many rows. The first rows wait for them.
const MIN_ROWS_FROM_L2: usize = 2 * UNIT_ROWS;

/// A checked GEMM that is small.
pub struct Small<'a> {
    kernels: Kernels,
    kernel: &'static Kernel,
    method: Method,
    request: &'a Request<'a>,
    shape: Shape,
    b: Rhs,
    output: RawMatrix,
}

#[derive(Clone, Copy)]
enum Method {
    Tiles(&'static SmallKernels),
    /// For narrow weights. B is then the transpose, whose rows are its columns.
    Dots(&'static NarrowKernels),
}

#[derive(Clone, Copy)]
enum Rhs {
    /// The first matrix, the number of them, and the bytes from each to the next.
    Ready(Panels, usize, usize),
    /// Each matrix is converted to rows of f32 in scratch memory.
    Converted(RawMatrix),
}

impl<'a> Small<'a> {
    /// `None` if the GEMM is for the driver.
    #[inline]
    pub fn new(
        kernels: Kernels,
        machine: &Machine,
        request: &'a Request<'a>,
        (shape, b_info): (Shape, &WeightsInfo),
        output: RawMatrix,
    ) -> Option<Self> {
        let (Shape { batch, m, k, n, .. }, a) = (shape, raw::of(&request.a.matrix));
        let is_f32 =
            a.data_type == F32 && request.a.encoding == Encoding::AsStored && b_info.data_type.is_float();
        if !is_f32 || !a.has_dense_rows() || a.is_empty() || output.is_empty() {
            return None;
        }
        let kernel = kernels.registry.float(RhsFormat::F32);
        let fits = |cols: usize, bytes: usize| k.saturating_mul(cols) <= bytes / LANE_BYTES;
        let plain = request.b.plain_matrix();
        // GEMV adds in an order of its own.
        if plain.is_some_and(|b| takes_gemv(shape, &b, request.is_invariant(), kernel.rhs.lanes)) {
            return None;
        }

        let (method, b) = if is_narrow(k, n, kernel.rhs.lanes) {
            let is_dense = output.data_type == F32
                && output.has_dense_rows()
                && (m == 1 || output.row_stride == n)
                && (batch == 1 || output.batch_stride == m * n);
            let columns =
                plain.filter(|_| is_dense && request.epilogue.is_identity() && k <= DOT_KC)?.transposed();
            let b = Rhs::of_rows(columns, 0).or(fits(n, machine.cpu.l1).then_some(Rhs::Converted(columns)))?;
            (Method::Dots(kernel.narrow.as_ref()?), b)
        } else {
            if (m < MIN_ROWS && batch == 1 && !fits(n, FEW_WEIGHTS * LANE_BYTES)) || sections_of_k(k, n) > 1 {
                return None;
            }
            let b = match (plain, request.b) {
                (Some(b), _) => Rhs::of_rows(b, kernel.rhs.nr)
                    .filter(|_| fits(b.row_stride.max(n), machine.cpu.l1))
                    .or(fits(n, machine.cpu.l1).then_some(Rhs::Converted(b)))?,
                (None, Weights::Packed(packed)) => {
                    let room = if m < MIN_ROWS_FROM_L2 { machine.cpu.l1 } else { machine.cpu.l2 / 2 };
                    let Layout::Panels(layout) = &packed.layout else { return None };
                    let panels = (layout.rhs == kernel.rhs && fits(n, room))
                        .then(|| layout.panels(packed.matrices))?;
                    Rhs::Ready(panels, b_info.batch, layout.bytes)
                }
                (None, Weights::Plain(_)) => return None,
            };
            (Method::Tiles(kernel.small.as_ref()?), b)
        };
        let small = Self { kernels, kernel, method, request, shape, b, output };
        let suits = |fused: Fused| {
            fused.output.is_some() && (fused.activation.is_none() || n.is_multiple_of(kernel.rhs.lanes))
        };
        small.fused(0).is_some_and(suits).then_some(small)
    }

    /// # Safety
    /// The inputs are initialised, and the output is writable and in no other use.
    #[inline]
    pub unsafe fn run(&self, machine: &Machine) -> Result<KernelInfo> {
        let (Shape { batch, m, k, n, .. }, rhs) = (self.shape, self.kernel.rhs);
        let (route, unit_rows, cycles_per_row) = match self.method {
            Method::Tiles(_) => ("small", UNIT_ROWS, (k + 8) * n.div_ceil(rhs.lanes) / 2),
            // Reading A takes longer than one or two columns do.
            Method::Dots(_) => ("narrow", MAX_DOTS / n, (k.div_ceil(rhs.lanes) + 2) * n.max(3)),
        };
        let cycles = batch as f64 * m as f64 * cycles_per_row as f64;
        let Parallelism { threads, tasks_per_thread } = Parallelism::new(cycles, machine.executor.threads());
        let tasks = threads * tasks_per_thread;
        // A batch is cut between its matrices, unless it has too few.
        let items = Partition::into_parts(batch, 1, tasks);
        let rows = Partition::into_parts(m, self.kernel.tiles.mr, tasks.div_ceil(items.count()));
        let scratch_bytes = match &self.b {
            Rhs::Ready(..) => 0,
            Rhs::Converted(b) => b.rows * rhs.whole_vectors(b.cols) * LANE_BYTES,
        };
        let tasks = items.count() * rows.count();
        machine.executor.run(threads, tasks, scratch_bytes, &|indices, scratch| {
            for index in indices {
                let (items, rows) = (items.part(index / rows.count()), rows.part(index % rows.count()));
                // SAFETY: each task is handed out once, with scratch memory of that size.
                unsafe { self.run_task(items, rows, unit_rows, Span::new(scratch, scratch_bytes)) };
            }
        })?;
        Ok(KernelInfo {
            isa: machine.isa.narrowed_to(self.kernel.features),
            tiling: Some((self.kernel.tiles.mr.min(m), rhs.nr, route)),
            ..KernelInfo::new(machine, threads.min(tasks), self.kernel.name)
        })
    }

    #[inline]
    unsafe fn run_task(&self, items: Range<usize>, rows: Range<usize>, unit_rows: usize, scratch: Span<u8>) {
        let Shape { k, n, .. } = self.shape;
        let run_len = match self.method {
            _ if items.len() == 1 || !self.steps_evenly() => 1,
            Method::Tiles(_) => (RUN_VALUES / (rows.len() * (k + n) + k * n)).max(1),
            Method::Dots(_) => (unit_rows / rows.len()).max(1),
        };
        let mut fused = None;
        for run in chunks(items, run_len) {
            if fused.is_none() || run_len == 1 {
                fused = self.fused(run.start);
            }
            let fused = fused.as_ref().expect("each matrix has the same kinds of steps");
            // SAFETY: the scratch memory holds a matrix of B, and these rows of these items are the task's own.
            unsafe {
                let b = self.panels(run.start, scratch);
                chunks(rows.clone(), unit_rows).for_each(|rows| self.multiply(run.clone(), rows, b, fused));
            }
        }
    }

    /// Whether one call of a kernel can take several matrices.
    fn steps_evenly(&self) -> bool {
        let (epilogue, Rhs::Ready(_, b_batch, _)) = (&self.request.epilogue, self.b) else { return false };
        [self.request.a.matrix.batch(), b_batch].iter().all(|batch| [1, self.shape.batch].contains(batch))
            && epilogue.beta == 0.0
            && epilogue.bias.is_none_or(|bias| bias.batch() == 1)
            && epilogue.post_ops.iter().all(|post_op| matches!(post_op, PostOp::Eltwise(_)))
    }

    #[inline]
    fn fused(&self, item: usize) -> Option<Fused> {
        let (spec, extras) = (&self.request.epilogue, &Extras::default());
        Fused::of(&Epilogue { spec, extras, output: self.output.item(item), item, is_scaled: false }, false)
    }

    /// One matrix of B, and the bytes from it to the next.
    #[inline]
    unsafe fn panels(&self, item: usize, scratch: Span<u8>) -> (Panels, usize) {
        match self.b {
            Rhs::Ready(panels, 1, _) => (panels, 0),
            Rhs::Ready(panels, batch, stride) => {
                (Panels { start: panels.start.wrapping_add(item % batch * stride), ..panels }, stride)
            }
            Rhs::Converted(b) => {
                let rows = Rows::new(scratch.cast(), self.kernel.rhs.whole_vectors(b.cols));
                // SAFETY: the scratch memory has room for those rows.
                unsafe { (self.kernels.vector.load)(&b.item(item), rows) };
                (panels_of(&rows.matrix(b.rows, b.cols), self.kernel.rhs.nr), 0)
            }
        }
    }

    #[inline]
    unsafe fn multiply(
        &self,
        run: Range<usize>,
        rows: Range<usize>,
        (b, b_stride): (Panels, usize),
        fused: &Fused,
    ) {
        let (Shape { k, n, .. }, a, output) = (self.shape, raw::of(&self.request.a.matrix), &self.output);
        let items = Items {
            count: run.len(),
            a_stride: if a.batch > 1 { a.batch_stride * LANE_BYTES } else { 0 },
            b_stride,
            c_stride: output.batch_stride * LANE_BYTES,
        };
        let (a_stride, c_stride) = (a.row_stride * LANE_BYTES, output.row_stride * LANE_BYTES);
        let (a, c) = (a.item(run.start).at(rows.start, 0), output.item(run.start).at(rows.start, 0));
        // SAFETY: the operands have these rows of these items, and for dot products the output is dense.
        unsafe {
            match self.method {
                Method::Tiles(kernels) => kernels.run(&SmallArgs {
                    a,
                    a_stride,
                    b,
                    c,
                    c_stride,
                    rows: rows.len(),
                    cols: n,
                    steps: k,
                    items,
                    terms: &[(0, 0)],
                    epilogue: &fused.in_registers,
                    reads_c: self.request.epilogue.reads_output(),
                    corner: (rows.start, 0),
                }),
                Method::Dots(kernels) => {
                    let b = MicroPanels { start: b.start, cols: n, stride: b.stride, panel_stride: 0 };
                    (kernels.dense)(
                        &TileArgs { a, a_stride, b, k, rows: rows.len(), ..TileArgs::EMPTY },
                        items,
                        c.cast(),
                    )
                }
            }
            let Some(function) = fused.activation else { return };
            for item in run {
                let sums = output.item(item).window(rows.start, 0, rows.len(), n);
                let sums = Rows::new(Span::of_matrix(&sums).cast(), sums.row_stride);
                let block = Block { data: sums, rows: rows.len(), width: n };
                (self.kernels.vector.unary)(function, self.request.epilogue.accuracy, block, sums);
            }
        }
    }
}

impl Rhs {
    /// A matrix where it lies, if it has dense rows of f32.
    #[inline]
    fn of_rows(matrix: RawMatrix, nr: usize) -> Option<Self> {
        (matrix.data_type == F32 && matrix.has_dense_rows())
            .then(|| Self::Ready(panels_of(&matrix, nr), matrix.batch, matrix.batch_stride * LANE_BYTES))
    }
}

#[inline]
fn panels_of(rows: &RawMatrix, nr: usize) -> Panels {
    let stride = rows.row_stride * LANE_BYTES;
    Panels { start: rows.at(0, 0), stride, edge_stride: stride, panel_stride: nr * LANE_BYTES }
}
