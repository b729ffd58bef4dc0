//! Whether a product is read in place, and in what blocks.

use zendnnl_base::DataType::{Q4_0, Q8_0};
use zendnnl_base::raw::RawMatrix;
use zendnnl_runtime::Core;

use super::MicroKernel;
use crate::gemm::corrections::MAX_COLS;
use crate::gemm::epilogue::MAX_TILE_VALUES;
use crate::gemm::kernel::Kernel;
use crate::gemm::panels::{Format, WORD};
use crate::gemm::plan::Problem;
use crate::gemm::reader;
use crate::gemm::wide;

/// The most words of a row of A in a block of K. Dense columns are fetched fastest from end to end.
const MAX_WORDS: usize = 4096;
/// The most values of K in one, which bounds the scratch memory for A and for the tables.
const MAX_DEPTH: usize = 8 << 10;
/// The dense rows that are read side by side: no more streams than a CPU's prefetcher follows.
const STREAMS: usize = 16;
/// A thread's share of a dense row is slow to fetch if it has fewer bytes.
const SHORTEST_RUN: usize = 2 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub kernel: MicroKernel,
    pub by_rows: bool,
    /// The longest block of K, unless a fold is longer.
    pub max_depth: usize,
    /// The most columns in a task, and what they are best a multiple of.
    pub max_cols: usize,
    pub run_cols: usize,
    /// The columns whose sums are finished together.
    pub strip_cols: usize,
    /// The tables that may have to be copied, and the rows that share an entry.
    tables: usize,
    group_size: usize,
}

impl Plan {
    #[inline]
    pub fn new(
        problem: &Problem<'_>,
        b: &RawMatrix,
        kernel: &Kernel,
        fold: usize,
        core: Core,
    ) -> Option<Self> {
        let (info, m, by_rows) = (problem.b, problem.shape.m, reader::is_by_rows(b));
        let (word, format) = (kernel.word, Format::of(info.data_type));
        let kernel @ MicroKernel { depth: block, .. } = kernel.in_place.for_rows(m, by_rows)?;
        let is_ggml = matches!(info.data_type, Q8_0 | Q4_0);
        let is_supported = match word.is_integer() {
            true if fold == 0 => !is_ggml && !wide::needs_carries(info.k),
            true => fold.is_multiple_of(block),
            // Padding that is dequantised need not come out finite, so there may be none.
            false => {
                !format.has_codes() || [info.k, info.group_size].iter().all(|size| size.is_multiple_of(block))
            }
        };
        if !is_supported || b.is_empty() || b.cols < kernel.cols || !reader::starts_on_bytes(b) {
            return None;
        }

        let cols_in = |bytes: usize| (bytes / info.data_type.bytes_for(kernel.cols)).max(1) * kernel.cols;
        let max_depth =
            if by_rows { STREAMS.max(block).max(fold) } else { MAX_DEPTH.min(MAX_WORDS * word.depth()) };
        // The second-level cache holds the sums, and of dense rows this pass and the next.
        let by_sums = core.l2 / 4 / WORD / kernel.rows;
        let max_cols = if by_rows { by_sums.min(cols_in(core.l2 / 4 / max_depth)) } else { by_sums };
        let run_cols = if by_rows { cols_in(SHORTEST_RUN).min(max_cols) } else { 0 };
        Some(Self {
            kernel,
            by_rows,
            max_depth,
            max_cols,
            run_cols: (run_cols / kernel.cols).max(1) * kernel.cols,
            strip_cols: (MAX_TILE_VALUES / m.max(1)).min(MAX_COLS) / kernel.cols * kernel.cols,
            tables: if is_ggml { 0 } else { info.tables.iter().flatten().count() },
            group_size: info.group_size,
        })
    }

    /// The entries in copies of one strip's tables, for a block of K.
    #[inline]
    pub fn table_entries(&self, depth: usize) -> usize {
        self.tables * (depth / self.group_size + 2) * self.strip_cols
    }
}
