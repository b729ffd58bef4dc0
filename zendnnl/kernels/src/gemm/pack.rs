//! Packed weights.
//!
//! B is cut into panels of a tile's width, the last one narrowed to whole vectors and padded with
//! zeros. Each panel runs the whole of K, row after row. So the format does not depend on M, the
//! threads or the blocks, and one copy serves a long prompt as well as a single token.

use std::ops::Range;

use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Isa, Matrix, Result};
use zendnnl_runtime::{AlignedBuffer, Executor};

use super::kernel::Kernel;
use super::micro::Strip;
use crate::rows::Rows;
use crate::split::{Split, chunks};

/// The bytes in a lane.
pub const WORD: usize = size_of::<f32>();

/// The columns that one task packs.
const TASK_COLS: usize = 256;

/// The dense rows that are packed side by side.
const BAND_ROWS: usize = 32;

/// The bytes that make another thread worth its start.
const BYTES_PER_THREAD: usize = 256 << 10;

/// A matrix in the format of one kernel.
#[derive(Debug)]
pub struct Packed {
    kernel: &'static Kernel,
    rows: usize,
    cols: usize,
    memory: AlignedBuffer,
}

impl Packed {
    pub(super) fn new(kernel: &'static Kernel, executor: &Executor, weights: &Matrix<'_>) -> Result<Self> {
        let source = RawMatrix::from(weights);
        let RawMatrix { rows, cols, .. } = source;
        let padded_cols = cols.checked_next_multiple_of(kernel.lanes).unwrap_or(usize::MAX);
        let bytes = rows.saturating_mul(padded_cols).saturating_mul(WORD);
        let packed = Self { kernel, rows, cols, memory: AlignedBuffer::new(bytes, "packed weights")? };
        if bytes > 0 {
            let shares = Split::at_most(cols, kernel.panel_cols, TASK_COLS);
            executor.run(bytes / BYTES_PER_THREAD, shares.count(), 0, &|tasks, _| {
                for task in tasks {
                    // SAFETY: the source is a checked view, and this task alone writes these panels.
                    unsafe { packed.panels().fill(&source, 0..rows, shares.part(task)) };
                }
            })?;
        }
        Ok(packed)
    }

    /// The rows and columns of the matrix.
    pub fn shape(&self) -> (usize, usize) {
        (self.rows, self.cols)
    }

    /// The level that it was packed for.
    pub fn isa(&self) -> Isa {
        self.kernel.isa
    }

    /// The bytes that it holds.
    pub fn size(&self) -> usize {
        self.memory.size()
    }

    #[inline]
    pub(super) fn suits(&self, kernel: &Kernel) -> bool {
        (self.kernel.lanes, self.kernel.panel_cols) == (kernel.lanes, kernel.panel_cols)
    }

    #[inline]
    pub(super) fn panels(&self) -> Panels {
        Panels::new(self.kernel, self.memory.start(), 0..self.rows, 0)
    }
}

/// The place of some rows of B, from one column on, in packed form. It is addressed as B is.
pub struct Panels {
    kernel: &'static Kernel,
    start: *mut u8,
    rows: Range<usize>,
    first_col: usize,
}

impl Panels {
    #[inline]
    pub fn new(kernel: &'static Kernel, start: *mut u8, rows: Range<usize>, first_col: usize) -> Self {
        Self { kernel, start, rows, first_col }
    }

    /// One panel or several whole ones, from row `row` on.
    #[inline]
    pub fn strip(&self, row: usize, cols: Range<usize>) -> Strip {
        let stride = self.kernel.whole_vectors(cols.len().min(self.kernel.panel_cols)) * WORD;
        let offset =
            (cols.start - self.first_col) * self.rows.len() * WORD + (row - self.rows.start) * stride;
        Strip {
            start: self.start.wrapping_add(offset),
            cols: cols.len(),
            stride,
            panel_stride: self.rows.len() * stride,
        }
    }

    /// Packs part of `source`. `cols` starts a panel, and ends one or the matrix.
    ///
    /// # Safety
    /// The CPU has the kernel's level, that part of `source` is readable, and its panels are writable.
    pub unsafe fn fill(&self, source: &RawMatrix, rows: Range<usize>, cols: Range<usize>) {
        // Memory is read fastest along a few lines at a time, whichever way those lie.
        let band = if source.has_dense_rows() { BAND_ROWS } else { rows.len().max(1) };
        for rows in chunks(rows, band) {
            for cols in chunks(cols.clone(), self.kernel.panel_cols) {
                let part = source.window(rows.start, cols.start, rows.len(), cols.len());
                let strip = self.strip(rows.start, cols);
                let target = Rows { start: strip.start.cast_mut().cast(), stride: strip.stride / WORD };
                // SAFETY: the caller vouches for the level and the memory.
                unsafe { (self.kernel.load_rows)(&part, target) };
            }
        }
    }
}
