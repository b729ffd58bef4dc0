//! Distributes a back end's pieces over our threads, and runs the epilogue on their results.

use std::sync::OnceLock;

use zendnnl_base::DataType::F32;
use zendnnl_base::Result;
use zendnnl_base::matmul::Epilogue;
use zendnnl_base::raw::RawMatrix;
use zendnnl_gemm::foreign;
use zendnnl_util::Machine;

/// The work, in multiply-adds, that justifies one more thread.
const WORK_PER_THREAD: f64 = 250_000.0;

/// Calls `piece` with each index and this thread's scratch memory, and returns the number of threads.
pub fn share(
    machine: &Machine,
    count: usize,
    work: f64,
    scratch_bytes: usize,
    piece: impl Fn(usize, *mut u8) -> Result<()> + Sync,
) -> Result<usize> {
    let threads = ((work / WORK_PER_THREAD) as usize).min(count).clamp(1, machine.executor.threads());
    let failure = OnceLock::new();
    machine.executor.run(threads, count, scratch_bytes, &|indices, scratch| {
        for error in indices.filter_map(|index| piece(index, scratch).err()) {
            let _ = failure.set(error);
        }
    })?;
    failure.into_inner().map_or(Ok(threads), Err)
}

/// Whether a matrix is aligned for its element type, as C code requires.
pub fn is_aligned(matrix: &RawMatrix) -> bool {
    matrix.start.addr().is_multiple_of(matrix.data_type.bytes_for(1))
}

/// A checked output. A back end writes straight to it if it can, and otherwise to scratch memory for the epilogue.
pub struct Destination<'a> {
    machine: &'a Machine,
    epilogue: &'a Epilogue<'a>,
    output: RawMatrix,
    is_direct: bool,
}

impl<'a> Destination<'a> {
    /// The back end can write rows that start up to `max_stride` apart.
    pub fn new(
        machine: &'a Machine,
        epilogue: &'a Epilogue<'a>,
        output: RawMatrix,
        max_stride: usize,
    ) -> Self {
        let is_plain = output.data_type == F32
            && is_aligned(&output)
            && (output.cols..=max_stride).contains(&output.row_stride);
        Self { machine, epilogue, output, is_direct: is_plain && epilogue.is_identity() }
    }

    /// The scratch that a piece of this size needs: a multiple of 64.
    pub fn scratch_bytes(&self, rows: usize, cols: usize) -> usize {
        if self.is_direct { 0 } else { F32.bytes_for(rows * cols).next_multiple_of(64) }
    }

    /// Where the back end is to write the piece at `[item, row, col]`.
    pub fn sums(
        &self,
        [item, row, col]: [usize; 3],
        rows: usize,
        cols: usize,
        scratch: *mut u8,
    ) -> RawMatrix {
        match self.is_direct {
            true => self.output.item(item).window(row, col, rows, cols),
            false => RawMatrix::new(scratch, F32, rows, cols, cols),
        }
    }

    /// # Safety
    /// The back end has written those sums, and no other thread uses that place of the output.
    pub unsafe fn finish(&self, place: [usize; 3], sums: &RawMatrix) {
        if !self.is_direct {
            // SAFETY: the epilogue was checked against the output. By this function's contract, `sums` is initialised
            // and no other thread uses this block of the output.
            unsafe { foreign::finish(self.machine, self.epilogue, sums, self.output, place) };
        }
    }
}
