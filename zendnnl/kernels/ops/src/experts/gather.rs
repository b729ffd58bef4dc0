//! Copying the rows of the tokens that go to each expert.

use zendnnl_base::Result;
use zendnnl_base::raw::RawMatrix;
use zendnnl_runtime::AlignedBuffer;
use zendnnl_util::Machine;
use zendnnl_util::parallel::Parallelism;

const CYCLES_PER_BYTE: f64 = 0.1;

/// Copies that have their memory, and are made together.
#[derive(Default)]
pub struct Gathered<'a>(Vec<Part<'a>>);

struct Part<'a> {
    from: RawMatrix,
    rows: &'a [usize],
    to: RawMatrix,
    _memory: AlignedBuffer,
}

impl<'a> Gathered<'a> {
    /// Where some rows of a matrix of whole bytes will be, as long as this lives.
    pub fn add(&mut self, from: RawMatrix, rows: &'a [usize]) -> Result<RawMatrix> {
        if let &[row] = rows {
            return Ok(from.window(row, 0, 1, from.cols));
        }
        // A gate reads what its up projection does.
        let mut same_expert = self.0.iter().rev().take_while(|part| std::ptr::eq(part.rows, rows));
        if let Some(part) = same_expert.find(|part| part.from == from) {
            return Ok(part.to);
        }
        let memory = AlignedBuffer::new(
            from.data_type.bytes_for(rows.len().saturating_mul(from.cols)),
            "the experts' tokens",
        )?;
        let to = RawMatrix::new(memory.start(), from.data_type, rows.len(), from.cols, from.cols);
        self.0.push(Part { from, rows, to, _memory: memory });
        Ok(to)
    }

    /// # Safety
    /// The matrices are readable, and nothing else uses the copies meanwhile.
    pub unsafe fn copy(&self, machine: &Machine) -> Result<()> {
        let bytes: usize =
            self.0.iter().map(|Part { to, .. }| to.data_type.bytes_for(to.rows * to.cols)).sum();
        let threads = Parallelism::new(bytes as f64 * CYCLES_PER_BYTE, machine.executor.threads()).threads;
        machine.executor.run(threads, self.0.len(), 0, &|parts, _| {
            for Part { from, rows, to, .. } in parts.map(|index| &self.0[index]) {
                let run = if from.has_dense_rows() { from.cols.max(1) } else { 1 };
                for (index, &row) in rows.iter().enumerate() {
                    for col in (0..from.cols).step_by(run) {
                        // SAFETY: both have so many adjacent elements there.
                        unsafe {
                            to.at(index, col)
                                .copy_from_nonoverlapping(from.at(row, col), from.data_type.bytes_for(run))
                        };
                    }
                }
            }
        })
    }
}
