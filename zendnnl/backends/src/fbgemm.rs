//! FBGEMM's embedding bag.

use std::ptr::{NonNull, null};

use zendnnl_base::Backend::Fbgemm;
use zendnnl_base::DataType::*;
use zendnnl_base::embedding::{Embedding, Reduction};
use zendnnl_base::error::backend_failure;
use zendnnl_base::matmul::Epilogue;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{MatrixMut, Result};
use zendnnl_fbgemm_sys::*;
use zendnnl_util::partition::TaskList;
use zendnnl_util::{KernelInfo, Machine};

use crate::choice::decline;
use crate::pieces::{self, Destination, is_aligned};

const BAGS_IN_PIECE: usize = 32;

/// Fetching a value from a large table takes as long as several multiply-adds.
const WORK_PER_VALUE: f64 = 8.0;

/// Its kernels hold strides in 32 bits.
const MAX_STRIDE: usize = i32::MAX as usize / size_of::<f32>();

/// Computes checked look-ups.
pub fn look_up(
    machine: &Machine,
    requests: &[Embedding<'_>],
    outputs: &mut [MatrixMut<'_>],
) -> Result<KernelInfo> {
    let epilogue = Epilogue::default();
    let pairs =
        requests.iter().zip(outputs.iter().map(RawMatrix::from)).filter(|(_, output)| !output.is_empty());
    let jobs = pairs.map(|(request, output)| {
        Job::new(request, Destination::new(machine, &epilogue, output, MAX_STRIDE), output)
    });
    let jobs = jobs.collect::<Result<Vec<_>>>()?;

    let tasks = TaskList::new(jobs.iter().map(|job| job.bags.div_ceil(BAGS_IN_PIECE)));
    let values: f64 = jobs.iter().map(|job| job.request.indices.count() as f64 * job.cols as f64).sum();
    let scratch_bytes = jobs.iter().map(Job::scratch_bytes).max().unwrap_or(0);
    let threads =
        pieces::share(machine, tasks.count(), values * WORK_PER_VALUE, scratch_bytes, |index, scratch| {
            let (job, piece) = tasks.locate(index);
            // SAFETY: the outputs are borrowed exclusively, each piece runs once, and the scratch is large enough.
            unsafe { jobs[job].run(piece * BAGS_IN_PIECE, scratch) }
        })?;
    Ok(KernelInfo::of_backend(machine, Fbgemm, threads, "embedding"))
}

struct Job<'a> {
    request: &'a Embedding<'a>,
    destination: Destination<'a>,
    kernel: NonNull<fbgemm_shim_kernel>,
    bags: usize,
    cols: usize,
}

// SAFETY: the kernel never changes, and any number of threads may call it.
unsafe impl Sync for Job<'_> {}

impl<'a> Job<'a> {
    fn new(request: &'a Embedding<'a>, destination: Destination<'a>, output: RawMatrix) -> Result<Self> {
        let (table, reduction) =
            (RawMatrix::from(&request.table.values), request.bags.map(|bags| bags.reduction));
        let table_type = match (table.data_type, request.table.factors.map(|factors| factors.cols())) {
            (F32, _) => fbgemm_shim_f32,
            (Bf16, _) => fbgemm_shim_bf16,
            (F16, _) => fbgemm_shim_f16,
            (U8, Some(8)) => fbgemm_shim_u8,
            (other, _) => {
                return Err(decline(
                    Fbgemm,
                    "a table of floats, or of u8 with scales of f32",
                    format_args!("another of {other}"),
                ));
            }
        };
        let (is_mean, is_weighted) = (reduction == Some(Reduction::Mean), request.weights.is_some());
        for (is_declined, expected, found) in [
            (reduction == Some(Reduction::Max), "a sum or a mean", "the greatest"),
            // FBGEMM would divide by the number of rows, instead of by the sum of the weights.
            (is_mean && is_weighted, "a mean without weights", "weights"),
            (request.padding_index.is_some(), "no padding index", "one"),
            // Older releases of FBGEMM read such a table as f16.
            (table.data_type == Bf16 && table.cols == 1, "a table of bf16 with several columns", "one"),
            (
                !is_aligned(&table) || table.row_stride > MAX_STRIDE,
                "an aligned table with rows under 2 GiB",
                "another",
            ),
        ] {
            if is_declined {
                return Err(decline(Fbgemm, expected, found));
            }
        }
        let desc = fbgemm_shim_desc {
            table_type,
            table: table.at(0, 0).cast(),
            rows: table.rows as i64,
            cols: table.cols as i64,
            table_stride: table.row_stride as i64,
            output_stride: destination.sums([0; 3], 1, output.cols, std::ptr::null_mut()).row_stride as i64,
            is_weighted: is_weighted.into(),
            is_mean: is_mean.into(),
        };
        // SAFETY: `desc` outlives the call, which does not read the table.
        let kernel = NonNull::new(unsafe { fbgemm_shim_create(&desc) });
        let kernel = kernel.ok_or_else(|| decline(Fbgemm, "a table that it has a kernel for", "another"))?;
        Ok(Self { request, destination, kernel, bags: output.rows, cols: output.cols })
    }

    fn sums_bytes(&self) -> usize {
        self.destination.scratch_bytes(self.bags.min(BAGS_IN_PIECE), self.cols)
    }

    /// The range of `indices` used by the piece that starts at bag `first`.
    fn positions(&self, first: usize) -> std::ops::Range<usize> {
        self.request.bag(first).start..self.request.bag(self.bags.min(first + BAGS_IN_PIECE) - 1).end
    }

    /// The scratch holds a piece's sums, and then its indices as i64.
    fn scratch_bytes(&self) -> usize {
        let longest = (0..self.bags).step_by(BAGS_IN_PIECE).map(|first| self.positions(first).len()).max();
        self.sums_bytes() + longest.unwrap_or(0) * size_of::<i64>()
    }

    unsafe fn run(&self, first: usize, scratch: *mut u8) -> Result<()> {
        let (request, positions, bags) =
            (self.request, self.positions(first), (self.bags - first).min(BAGS_IN_PIECE));
        let mut offsets = [0; BAGS_IN_PIECE + 1];
        for (bag, end) in (first..first + bags).zip(&mut offsets[1..]) {
            *end = (request.bag(bag).end - positions.start) as i64;
        }
        let weights = request.weights.map_or(null(), |weights| weights[positions.clone()].as_ptr());
        let sums = self.destination.sums([0, first, 0], bags, self.cols, scratch);
        // SAFETY: indices and offsets were checked against the table. `scratch` is aligned and has `scratch_bytes()`
        // bytes for the sums and indices, and only this thread uses it and these rows of the output.
        unsafe {
            let indices = scratch.add(self.sums_bytes()).cast::<i64>();
            positions
                .enumerate()
                .for_each(|(index, position)| indices.add(index).write(request.indices.get(position)));
            if fbgemm_shim_run(
                self.kernel.as_ptr(),
                bags as i64,
                indices,
                offsets.as_ptr(),
                weights,
                sums.at(0, 0).cast(),
            ) == 0
            {
                return Err(backend_failure(Fbgemm, "its kernel refused the indices"));
            }
            self.destination.finish([0, first, 0], &sums);
        }
        Ok(())
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        // SAFETY: the kernel came from `fbgemm_shim_create`, and is destroyed only here.
        unsafe { fbgemm_shim_destroy(self.kernel.as_ptr()) }
    }
}
