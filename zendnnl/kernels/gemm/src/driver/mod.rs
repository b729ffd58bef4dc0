//! The loop nest of one task. Nothing here depends on the instruction set.
//!
//! ```text
//! for each block of K (KC)                         this file
//!     pack the task's rows of A (MC), if needed    this file
//!     for each block of columns (NC)               this file, or `plain` if B is not packed
//!         for each tile's columns (NR)             `macro_kernel`
//!             for each tile's rows (MR)            `macro_kernel`
//!                 micro-kernel, and after the last block of K the epilogue
//! ```
//!
//! With groups and many rows, `strips` takes the place of the last two loops, and otherwise a matrix unit has `matrix`.
//! A block format takes `blocks` or `unpacking`, and a few rows of floats `tile_row`.

mod blocks;
mod in_place;
mod integers;
mod macro_kernel;
mod matrix;
mod plain;
mod prefetch;
mod strips;
mod tile_row;
mod unpacking;

use std::ops::Range;

use zendnnl_base::DataType::U8;
use zendnnl_base::format::Format;
use zendnnl_base::matmul::{self, PlainWeights, Source, WeightsInfo};
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_ukernel::Kernel;
use zendnnl_ukernel::compensation::Compensation;
use zendnnl_ukernel::prefetch::Prefetcher;
use zendnnl_ukernel::rescale::{Rescale, Rescales};
use zendnnl_util::Span;
use zendnnl_util::min_max::QuantParams;
use zendnnl_util::partition::{Partition, chunks};
use zendnnl_util::scratch::Scratch;
use zendnnl_util::window::Windows;

use crate::Packed;
use crate::epilogue::{Epilogue, Extras, Fused, TileMemory};
use crate::pack::blocks::BlockMatrix;
use crate::pack::im2col;
use crate::pack::layout::{PackedBlock, PackedLayout};
use crate::pack::lhs::{Lhs, LhsBuffers};
use crate::pack::rhs::PlainMatrix;
use crate::pack::weights::PackedMatrix;
use crate::plan::Plan;

/// B, for the driver.
#[derive(Clone, Copy)]
pub enum Rhs<'a> {
    Plain(&'a PlainWeights<'a>),
    Packed(&'a Packed),
    /// For a batch-reduce GEMM: memory that holds a matrix of this layout at the offset of each term.
    Terms(&'a PackedLayout, Span<u8>),
}

/// The checked operands of a GEMM, and its plan.
#[derive(Clone, Copy)]
pub struct Driver<'a> {
    pub plan: &'a Plan,
    pub a: &'a Source<'a>,
    /// In a convolution, what the rows of A are.
    pub windows: Option<&'a Windows>,
    /// The parameters of a dynamic quantisation of the whole of A.
    pub tensor_params: Option<QuantParams>,
    pub b: Rhs<'a>,
    pub b_info: &'a WeightsInfo,
    /// The start of the section of K that is multiplied.
    pub first_k: usize,
    /// The pairs of A and B whose products are added up, as offsets: into A in elements, and into B in bytes.
    pub terms: &'a [(usize, usize)],
    pub epilogue: &'a matmul::Epilogue<'a>,
    pub extras: &'a Extras<'a>,
    pub output: RawMatrix,
    /// Over the first block of B in the task that this thread is likely to take next.
    pub next_task: Prefetcher,
}

/// A rectangle of the output, and the memory of the thread that computes it.
///
/// # Safety
/// For every unsafe method, here and in the modules below: the conditions of [`Driver::run`] hold, any pass that is
/// given is the current one, and any columns are the task's own.
struct Task<'a> {
    driver: &'a Driver<'a>,
    plan: &'a Plan,
    kernel: &'a Kernel,
    epilogue: Epilogue<'a>,
    fused: Option<Fused>,
    compensation: Option<Compensation>,
    rows: Range<usize>,
    cols: Range<usize>,
    /// The rows of the tiles, counted from the task's first.
    tile_rows: Partition,
    scratch: Scratch,
    tile: TileMemory,
}

/// One block of K of one term, with A ready to be multiplied.
struct Pass {
    k: Range<usize>,
    /// Its number among the blocks of K.
    block: usize,
    is_first: bool,
    is_last: bool,
    /// In the last pass over integers: the greatest distance of any of the task's A from its zero point.
    lhs_bound: u64,
    /// The lanes of the task's rows of A, or their indirection buffer.
    lhs: Span<u8>,
    /// The bytes from one row of that to the next.
    lhs_stride: usize,
    /// The rescales of the first of those rows.
    rescales: Span<Rescale>,
}

impl Pass {
    /// The bytes from the first that a tile reads of A to the last.
    #[inline(always)]
    fn lhs_extent(&self, rows: usize, row_bytes: usize) -> usize {
        if row_bytes == 0 { 0 } else { (rows - 1) * self.lhs_stride + row_bytes }
    }
}

impl Driver<'_> {
    /// Computes one rectangle of the output.
    ///
    /// # Safety
    /// The operands fit the plan and one another, the inputs are readable, and no other thread runs this task.
    /// The scratch memory is this thread's own, and has the plan's layout.
    pub unsafe fn run(&self, task: usize, scratch: Scratch) {
        // SAFETY: the task is made from the same plan.
        unsafe { Task::new(self, task, scratch).run() }
    }
}

impl<'a> Task<'a> {
    #[inline(always)]
    fn new(driver: &'a Driver<'a>, index: usize, scratch: Scratch) -> Self {
        let Driver { plan, a, b_info, epilogue: spec, extras, .. } = *driver;
        let ((item, rows, cols), selection) = (plan.task(index), &plan.selection);
        let is_scaled = a.is_scaled()
            || b_info.params.scales.is_some()
            || spec.alpha != 1.0
            || extras.column_scales.is_some();
        let epilogue = Epilogue { spec, extras, output: driver.output.item(item), item, is_scaled };
        Self {
            driver,
            plan,
            kernel: selection.kernel,
            fused: if selection.route.takes_dots() {
                None
            } else {
                Fused::of(&epilogue, selection.has_integer_sums())
            },
            epilogue,
            compensation: selection.has_integer_sums().then(|| Compensation {
                rows: scratch.get(plan.scratch.row_terms).at(0, rows.len()),
                first_row: rows.start,
                columns: scratch.get(plan.scratch.column_terms).at(0, 1),
                lhs_shift: if a.compute_type() == U8 { 128 } else { 0 },
                is_asymmetric: plan.blocking.sums_columns,
                is_uniform: a.has_one_zero_point() && b_info.params.zero_points.is_none(),
            }),
            tile_rows: Partition::at_most(rows.len(), 1, selection.mr),
            rows,
            cols,
            scratch,
            tile: plan.scratch.tile.get(scratch),
        }
    }

    #[inline]
    unsafe fn run(&self) {
        let (k_blocks, terms, item) = (self.plan.blocking.k_blocks, self.driver.terms, self.epilogue.item);
        for (term, &(a_offset, b_offset)) in terms.iter().enumerate() {
            for block in 0..k_blocks.count() {
                let k = self.plan.blocking.k_block(self.driver.first_k, block);
                let (is_first, is_last) =
                    (term == 0 && block == 0, term + 1 == terms.len() && block + 1 == k_blocks.count());
                // SAFETY: the passes come in order, and each packs A before it multiplies.
                unsafe {
                    let (lhs, lhs_stride) = self.lhs_block(a_offset, &k, is_first);
                    let lhs_bound = if is_last { self.lhs_bound() } else { 0 };
                    let rescales = lhs.skip(self.plan.blocking.rescale_offset).cast();
                    let pass = Pass { k, block, is_first, is_last, lhs_bound, lhs, lhs_stride, rescales };
                    match self.driver.b {
                        Rhs::Plain(weights) if Format::of(weights.matrix.data_type()).blocks.is_some() => {
                            self.multiply_blocks(
                                &pass,
                                &BlockMatrix::plain(&raw::of(&weights.matrix).item(item)),
                            )
                        }
                        Rhs::Plain(weights) => self.multiply_plain(&pass, &PlainMatrix::new(weights, item)),
                        Rhs::Packed(packed) => match &packed.item(item) {
                            PackedMatrix::Panels(b) => self.multiply_packed(&pass, b),
                            PackedMatrix::Blocks(b) => self.multiply_blocks(&pass, b),
                            PackedMatrix::Columns(_) => unreachable!("columns come as plain weights"),
                        },
                        Rhs::Terms(layout, memory) => {
                            self.multiply_packed(&pass, &PackedBlock::whole(layout, memory.skip(b_offset)))
                        }
                    }
                }
            }
        }
    }

    /// Packs a block of A if the plan says so. Returns [`Pass::lhs`] and its stride.
    #[inline]
    unsafe fn lhs_block(&self, offset: usize, k: &Range<usize>, is_first: bool) -> (Span<u8>, usize) {
        let (Driver { a, tensor_params, b_info, plan, .. }, item) = (self.driver, self.epilogue.item);
        let mut matrix = raw::of(&a.matrix).item(item);
        matrix.first += offset;
        let Some(stride) = plan.blocking.lhs_stride else {
            let block = matrix.window(self.rows.start, k.start, self.rows.len(), k.len());
            return (Span::of_matrix(&block), matrix.data_type.bytes_for(matrix.row_stride));
        };
        let buffers = LhsBuffers {
            packed: self.scratch.get(plan.scratch.lhs),
            stride,
            indirection: self.scratch.get(plan.scratch.indirection),
            staged_floats: self.scratch.get(plan.scratch.staged_floats),
            staged_bytes: self.scratch.get(plan.scratch.staged_bytes),
            row_terms: self.scratch.get(plan.scratch.row_terms),
            rescale_offset: plan.blocking.rescale_offset,
        };
        let lhs = Lhs {
            matrix,
            encoding: a.encoding,
            compute_type: a.compute_type(),
            scales: a.tables.scales.as_ref().map(|table| raw::of(table).item(item)),
            zero_points: a.tables.zero_points.as_ref().map(|table| raw::of(table).item(item)),
            tensor_params: *tensor_params,
            group_size: plan.shape.a_group_size,
            format: self.kernel.lhs,
            rescale_k: plan.selection.rescale_k,
            quants: self.kernel.quants_seen(Format::of(b_info.data_type)),
            order: match self.driver.b {
                Rhs::Packed(packed) => packed.row_order.as_deref(),
                Rhs::Plain(_) | Rhs::Terms(..) => None,
            },
        };
        // SAFETY: the buffers were planned for the largest task and block of K.
        unsafe {
            match self.driver.windows {
                Some(windows) => im2col::pack(windows, plan, (item, lhs), self.rows.clone(), k, &buffers),
                None => {
                    (plan.kernels.routines.pack_lhs)(&lhs, self.rows.clone(), k.clone(), is_first, &buffers)
                }
            }
        }
        match plan.blocking.indirect_segment {
            Some(_) => (buffers.indirection.cast(), size_of::<*const u8>()),
            None => (buffers.packed, stride),
        }
    }

    #[inline]
    unsafe fn multiply_blocks(&self, pass: &Pass, b: &BlockMatrix) {
        // SAFETY: the scratch memory was planned for this route.
        unsafe {
            match &self.plan.selection.blocks {
                Some(plan) => self.multiply_as_decoded(pass, plan, b),
                None => self.unpack_and_multiply(pass, b),
            }
        }
    }

    #[inline]
    unsafe fn multiply_packed(&self, pass: &Pass, b: &PackedBlock<'_>) {
        // SAFETY: the block is the whole of B, so it has every row and column of the task.
        unsafe {
            // Its column sums are over the whole of K.
            if pass.block == 0 {
                self.add_column_sums(pass, b, &self.cols);
            }
            for cols in chunks(self.multiply_tile_row(pass, b), self.plan.blocking.nc) {
                let mut prefetcher = self.prefetcher_after(pass, cols.end, |k, cols| b.prefetcher(k, cols));
                self.multiply_block(pass, b, cols, &mut prefetcher);
            }
        }
    }

    /// Whether rescales follow each row of A. bf16 that is read where it lies has none, and needs none.
    #[inline(always)]
    fn has_rescales(&self) -> bool {
        self.plan.selection.rescale_k > 0 && self.plan.blocking.lhs_stride.is_some()
    }

    /// The rescales of the task's rows over part of a pass, which is counted from its start.
    #[inline(always)]
    fn rescales_of(&self, pass: &Pass, k: &Range<usize>) -> Rescales {
        let (selection, stride) = (&self.plan.selection, pass.lhs_stride);
        if !self.has_rescales() || k.is_empty() {
            return Rescales { k: selection.rescale_k, ..Rescales::NONE };
        }
        let (first, end) = (k.start / selection.rescale_k, k.end.div_ceil(selection.rescale_k));
        let bytes = (self.rows.len() - 1) * stride + (end - first) * size_of::<Rescale>();
        let start = pass.rescales.skip(first).cast::<u8>().at(0, bytes).cast();
        Rescales { start, stride, k: selection.rescale_k, span: selection.span }
    }

    /// Where the accumulators of the tiles that start at a column wait for the next pass.
    #[inline]
    fn stored_accumulators(&self, col: usize) -> Span<f32> {
        let earlier_cols = if self.plan.blocking.keeps_accumulators { col - self.cols.start } else { 0 };
        let rows = self.plan.selection.in_place.as_ref().map_or(self.rows.len(), |plan| plan.kernel.mr);
        self.scratch.get(self.plan.scratch.accumulators).skip(earlier_cols * rows)
    }
}
