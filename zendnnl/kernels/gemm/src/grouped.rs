//! Grouped GEMM: several in one call. All are checked before any is computed.

use zendnnl_base::error::{invalid, within};
use zendnnl_base::matmul::Source;
use zendnnl_base::{Matrix, MatrixMut, Result};
use zendnnl_util::{KernelInfo, Machine};

use crate::Request;
use crate::call::{Gemm, run_all};

/// Computes independent GEMMs, with all their tasks shared among the threads.
pub fn parallel(
    machine: &Machine,
    requests: &[Request<'_>],
    outputs: &mut [MatrixMut<'_>],
) -> Result<KernelInfo> {
    let mut gemms = check_all(machine, requests, outputs)?;
    // SAFETY: the outputs are borrowed exclusively.
    unsafe { run_all(machine, &mut gemms) }
}

/// Finds what [`parallel`] would refuse.
pub fn check(machine: &Machine, requests: &[Request<'_>], outputs: &[MatrixMut<'_>]) -> Result<()> {
    check_all(machine, requests, outputs).map(drop)
}

/// Computes GEMMs in order. One that `follows` takes the output of the one before as its A.
pub fn chain(
    machine: &Machine,
    requests: &[Request<'_>],
    outputs: &mut [MatrixMut<'_>],
) -> Result<KernelInfo> {
    let previous = |index: usize| outputs.get(index.checked_sub(1)?).map(MatrixMut::as_matrix);
    let linked: Vec<_> = requests
        .iter()
        .enumerate()
        .map(|(index, request)| previous(index).map_or(*request, |a| request.after(a)))
        .collect();
    let mut gemms = check_all(machine, &linked, outputs)?;
    // Taking the memory now leaves nothing that can fail after the first write.
    machine.executor.reserve(gemms.iter().map(Gemm::scratch_bytes).max().unwrap_or(0))?;

    // SAFETY: the outputs are borrowed exclusively, and each is read only after it was written.
    let mut runs = gemms.chunks_mut(1).map(|gemm| unsafe { run_all(machine, gemm) });
    // SAFETY: there is nothing to run.
    let first = runs.next().unwrap_or_else(|| unsafe { run_all(machine, &mut []) })?;
    runs.try_fold(first, |first, info| Ok(KernelInfo { threads: first.threads.max(info?.threads), ..first }))
}

impl<'a> Request<'a> {
    /// This request, with `previous` as its A if it follows another.
    #[must_use]
    pub fn after(&self, previous: Matrix<'a>) -> Self {
        if self.follows {
            Self { a: Source { matrix: previous, ..self.a }, follows: false, ..*self }
        } else {
            *self
        }
    }
}

/// Checks that there is an output for each of `count` things.
pub fn check_count(outputs: usize, count: usize, each: &str) -> Result<()> {
    if outputs == count {
        Ok(())
    } else {
        Err(invalid("outputs", format_args!("{count}, one for each {each}"), outputs))
    }
}

fn check_all<'a>(
    machine: &Machine,
    requests: &'a [Request<'a>],
    outputs: &[MatrixMut<'_>],
) -> Result<Vec<Gemm<'a>>> {
    check_count(outputs.len(), requests.len(), "product")?;
    let check = |(index, (request, output)): (usize, (&'a Request<'a>, &MatrixMut<'_>))| {
        Gemm::new(machine, request, &output.as_matrix())
            .map_err(|error| within(format_args!("product {index}"), error))
    };
    requests.iter().zip(outputs).enumerate().map(check).collect()
}
