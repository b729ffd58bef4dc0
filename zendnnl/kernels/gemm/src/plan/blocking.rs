//! Step 2: the cache blocks, how A is read, and whether B is prefetched.
//!
//! An MC×KC block of A stays in L2 while the panels of B pass by. Each block of B is prefetched during the arithmetic
//! on the one before.

use std::ops::Range;

use zendnnl_base::DataType;
use zendnnl_base::format::{Format, INTERLEAVED_COLS, MAX_BLOCK_LEN};
use zendnnl_base::matmul::{Encoding, Shape};
use zendnnl_base::raw;
use zendnnl_simd::CACHE_LINE;
use zendnnl_ukernel::Kernel;
use zendnnl_ukernel::layout::{LANE_BYTES, LhsFormat};
use zendnnl_ukernel::reader::{self, MIN_CHUNK_LANES};
use zendnnl_ukernel::rescale::Rescale;
use zendnnl_ukernel::strip::MAX_STRETCHES;
use zendnnl_util::partition::Partition;
use zendnnl_util::tuning::Cpu;

use super::{Problem, Route, SMALL_M, Selection, TaskGrid};
use crate::epilogue::wide;
use crate::pack::im2col;
use crate::pack::layout::PackedLayout;
use crate::pack::lhs::Staging;

/// KC for dot products. It decides the order of the additions there, so it must not depend on the size of a cache.
pub const DOT_KC: usize = 4096;
/// A longer KC, in lanes, gains nothing.
const MAX_KC_LANES: usize = 1024;
/// KC is short enough for L2 to hold this many rows of A, which share each reading of B.
const MIN_MC: usize = 128;
/// The largest MC, however short K is.
const MAX_MC: usize = 1024;
/// A task with per-group rescaling may keep so many accumulators between blocks of K, even if L2 is smaller.
const KEPT_LANES_BEYOND_L2: usize = 512 << 10;
/// The largest KC on the small-M route, however few rows there are.
const MAX_SMALL_M_KC: usize = 16 << 10;
/// KC and NC for packing row-major weights. Shorter pieces of their rows would be slow to read.
const ROW_MAJOR_BLOCK: usize = 256;
/// KC is a multiple of this, so that blocks start at whole steps, vectors and iterations of the K loop.
pub const KC_UNIT: usize = 16;
/// The bytes from one cache line to the next in the same set of L1.
const L1_WAY_BYTES: usize = 4 << 10;
/// With this many panels, packing A pays if its rows would share a set of L1.
const MIN_PANELS_TO_PACK_LHS: usize = 32;
/// Likewise for a matrix unit, whose loads are much slower from rows that are not aligned to cache lines.
const MIN_PANELS_TO_ALIGN_LHS: usize = 4;
/// Below this length of a window's segments, im2col is faster than the indirection buffer.
const MIN_INDIRECT_SEGMENT: usize = 16;

/// The equal sections that K×N float weights are cut into, for [split-K](crate::split_k). They decide the order of the
/// additions, so they depend on nothing else.
#[inline]
pub fn sections_of_k(k: usize, n: usize) -> usize {
    /// There are no more sections than would make this many columns, which is a panel for each of 64 threads.
    const COLS: usize = 4096;
    /// Each is a multiple of this, and so of every kernel's steps.
    const UNIT: usize = 64;
    /// None is shorter. Each costs a pass over the output, and for a few rows the start of a task.
    const MIN_LEN: usize = 1024;
    if k < 2 * MIN_LEN || n > COLS / 4 || k < 4 * n {
        return 1;
    }
    let most = (k / MIN_LEN).min(COLS / n.max(UNIT));
    (2..=most).rev().find(|count| k.is_multiple_of(count * UNIT)).unwrap_or(1)
}

#[derive(Clone)]
pub struct Blocking {
    /// The sections of K. Only split-K has more than one.
    pub sections: usize,
    /// The blocks of each. Each is at most KC.
    pub k_blocks: Partition,
    /// They, and slices of them, start at a multiple of this. They also start at a whole block of a block format.
    pub k_unit: usize,
    /// The columns in a block of B.
    pub nc: usize,
    /// The most of a block of K that a tile covers before the tile below has its turn, or that is unpacked at once.
    pub slice_k: usize,
    /// The most rows in a strip, or in the part of a block format that is unpacked at once.
    pub strip_k: usize,
    /// The most rows of a block format that are interleaved at once, or zero for any other format.
    pub interleaved_k: usize,
    /// The bytes of a panel over those.
    pub interleaved_bytes: usize,
    /// The bytes from one row of packed A to the next. `None` if A is read where it lies.
    pub lhs_stride: Option<usize>,
    /// The bytes from the start of such a row to its rescales.
    pub rescale_offset: usize,
    /// What packing A needs on the way.
    pub lhs_staging: Option<Staging>,
    /// The length of a window's segments, if the tiles read them through an indirection buffer.
    pub indirect_segment: Option<usize>,
    /// The layout of a block of B, if any is packed or unpacked into scratch memory.
    pub rhs_block: Option<PackedLayout>,
    /// The columns of a narrow B that are converted into scratch memory, as they are not contiguous f32.
    pub converted_cols: usize,
    /// Whether B is prefetched in software.
    pub prefetches: bool,
    /// On the small-M, GEMV and block routes: how many bytes ahead that is, and whether it goes into L1.
    pub prefetch_distance: usize,
    pub prefetches_to_l1: bool,
    /// Or else, on the small-M route, the window that is prefetched.
    pub prefetch_window: Option<PrefetchWindow>,
    /// Whether the accumulators of a whole task are stored from one block of K to the next.
    pub keeps_accumulators: bool,
    /// Whether compensation needs the sums of B's columns.
    pub sums_columns: bool,
    /// Whether `i32` accumulators can wrap, so that their true values are kept beside them.
    pub keeps_carries: bool,
}

/// A part of a panel that is prefetched in several streams, while the part before it is multiplied.
#[derive(Clone, Copy)]
pub struct PrefetchWindow {
    /// Its most rows.
    pub k: usize,
    pub streams: usize,
}

impl PrefetchWindow {
    /// Shorter streams would not get up to speed.
    const BYTES: usize = 64 << 10;

    #[inline]
    fn new(problem: &Problem<'_>, selection: &Selection, cpu: &Cpu) -> Option<Self> {
        let rhs = selection.kernel.rhs;
        // The kernels for quantised weights are bound by arithmetic.
        let suits = selection.route == Route::SmallM
            && problem.shape.m <= cpu.tuning.max_m_to_prefetch_in_streams
            && selection.nr == rhs.nr
            && !rhs.format.is_quantized()
            && prefetches(problem, selection, cpu);
        suits.then(|| Self {
            k: Self::BYTES / (rhs.nr * rhs.format.step_bytes()) * rhs.format.kr(),
            streams: cpu.tuning.streams,
        })
    }
}

impl Blocking {
    /// Also returns the largest tasks that the caches allow.
    #[inline]
    pub fn new(problem: &Problem<'_>, selection: &Selection, cpu: &Cpu) -> (Self, TaskGrid) {
        let (Shape { k, n, .. }, &Selection { kernel, route, .. }) = (problem.shape, selection);
        let packs_rows =
            route == Route::Packing && problem.plain_b.as_ref().is_some_and(reader::is_row_major);
        let k_unit = k_unit(selection);
        let block_unit = k_unit.max(Format::of(problem.b.data_type).block_len);
        let may_split = problem.may_split_k && problem.b.data_type.is_float() && !route.takes_dots();
        let sections = if may_split { sections_of_k(k, n) } else { 1 };
        let k_blocks =
            Partition::at_most(k / sections, block_unit, max_kc(problem, selection, packs_rows, cpu));
        let kc = k_blocks.longest();
        let stays_in_l1 = (matches!(route, Route::SmallM | Route::Unpacking) || selection.strips.is_some())
            && problem.shape.m <= SMALL_M;
        let strip_k = match (selection.strips, route) {
            (Some(strips), _) => if stays_in_l1 { l1_strip(kernel, strips.nr, cpu) } else { kc }
                .min(MAX_STRETCHES * selection.rescale_k)
                .max(block_unit)
                .min(kc),
            (None, Route::Unpacking) if stays_in_l1 => (cpu.l1 / 2 / kernel.rhs.nr).max(block_unit).min(kc),
            _ => kc,
        };
        let nc = match route {
            Route::Packing if packs_rows => ROW_MAJOR_BLOCK,
            Route::Packing | Route::Packed | Route::Unpacking => selection.nr,
            Route::SmallM | Route::InPlace | Route::SmallB | Route::Gemv | Route::Narrow | Route::Blocks => n,
        };
        // The small-B and in-place routes pack only the columns that are left over at the edge.
        let packed_cols = match route {
            Route::Packing | Route::Unpacking => Some(nc),
            Route::SmallB => Some(kernel.rhs.nr),
            _ => selection.in_place.map(|plan| plan.kernel.nr).filter(|&nr| !n.is_multiple_of(nr)),
        };
        let packs_lhs = packs_lhs(problem, selection);
        let is_plain_conversion = kernel.lhs == LhsFormat::F32 && problem.a.compute_type().is_float();
        let stages_lhs = packs_lhs && (problem.window_segment.is_some() || !is_plain_conversion);
        let interleaved_k = match (&selection.blocks, route) {
            (Some(plan), _) => plan.slice_k,
            (_, Route::Unpacking) => 2 * MAX_BLOCK_LEN,
            _ => 0,
        };
        // A row has a vector to spare.
        let rescale_offset = (lhs_bytes(kernel, kc) + CACHE_LINE).next_multiple_of(CACHE_LINE);
        let row_bytes = rescale_offset + Rescale::count(kc, selection.rescale_k) * size_of::<Rescale>();
        let blocking = Self {
            sections,
            k_blocks,
            k_unit,
            nc,
            slice_k: if stays_in_l1 { l1_slice(selection, cpu).max(k_unit) } else { kc },
            strip_k,
            interleaved_k,
            interleaved_bytes: INTERLEAVED_COLS * problem.b.data_type.bytes_for(interleaved_k),
            // An odd number of cache lines spreads the rows over the sets of L1.
            lhs_stride: packs_lhs.then(|| row_bytes.next_multiple_of(CACHE_LINE) | CACHE_LINE),
            rescale_offset,
            lhs_staging: stages_lhs.then(|| {
                let least = problem.window_segment.map_or(0, |_| im2col::STAGED_BYTES / LANE_BYTES);
                Staging::new(raw::of(&problem.a.matrix), kc.max(least))
            }),
            indirect_segment: problem
                .window_segment
                .filter(|&len| suits_indirection(problem, selection, len)),
            rhs_block: packed_cols.map(|cols| {
                PackedLayout::new(
                    kernel.rhs,
                    problem.b,
                    if route == Route::Unpacking { strip_k } else { kc },
                    cols.min(n),
                )
            }),
            converted_cols: match problem.plain_b {
                Some(b)
                    if route == Route::Narrow && !(b.data_type == DataType::F32 && b.has_dense_cols()) =>
                {
                    n
                }
                _ => 0,
            },
            prefetches: prefetches(problem, selection, cpu),
            prefetch_distance: cpu.tuning.prefetch_distance,
            prefetches_to_l1: cpu.tuning.prefetches_to_l1,
            prefetch_window: PrefetchWindow::new(problem, selection, cpu),
            keeps_accumulators: k_blocks.count() > 1 || problem.terms > 1 || route == Route::InPlace,
            sums_columns: selection.has_integer_sums() && problem.a.is_asymmetric(),
            keeps_carries: selection.has_integer_sums() && wide::needs_carries(problem.depth()),
        };
        let tasks = blocking.largest_tasks(problem.shape, selection, cpu);
        (blocking, tasks)
    }

    /// A block of the section that starts at `first_k`.
    #[inline]
    pub fn k_block(&self, first_k: usize, block: usize) -> Range<usize> {
        let k = self.k_blocks.part(block);
        first_k + k.start..first_k + k.end
    }

    #[inline]
    fn largest_tasks(&self, Shape { m, n, .. }: Shape, selection: &Selection, cpu: &Cpu) -> TaskGrid {
        let kc = self.k_blocks.longest();
        let row_bytes =
            lhs_bytes(selection.kernel, kc) + Rescale::count(kc, selection.rescale_k) * size_of::<Rescale>();
        let mc =
            if m <= SMALL_M { SMALL_M } else { (lhs_block_bytes(cpu) / row_bytes.max(1)).clamp(1, MAX_MC) };
        // What a task keeps for each column should fit L2. A carry takes two lanes.
        let l2_lanes = cpu.l2 / LANE_BYTES;
        // Each task quantises its A again, which costs more than fetching the accumulators from L3 once in a long KC.
        let kept_lanes = if selection.rescale_k > 0 { KEPT_LANES_BEYOND_L2.max(l2_lanes) } else { l2_lanes };
        let lanes_per_sum = usize::from(self.keeps_accumulators) * if self.keeps_carries { 3 } else { 1 }
            + usize::from(self.sections > 1);
        let (col_unit, max_cols) = match &selection.in_place {
            Some(plan) => (plan.task_col_unit, plan.max_task_cols),
            // A task takes one section after another, so a wider one would not read each panel from end to end.
            None if self.sections > 1 && selection.route == Route::SmallM => (selection.nr, selection.nr),
            None if lanes_per_sum > 0 => {
                (selection.nr, kept_lanes / (m.clamp(1, mc) * lanes_per_sum + usize::from(self.sums_columns)))
            }
            None if self.sums_columns => (selection.nr, l2_lanes / 4),
            None => (selection.nr, n),
        };
        let rows = Partition::at_most(m, if m <= mc { 1 } else { selection.row_unit() }, mc);
        TaskGrid { rows, cols: Partition::at_most(n, col_unit, max_cols) }
    }
}

/// The cache that a block of A may take.
#[inline]
fn lhs_block_bytes(cpu: &Cpu) -> usize {
    (cpu.l2 / 2).max(cpu.tuning.min_lhs_block_bytes)
}

/// The bytes of a packed row of A.
#[inline]
fn lhs_bytes(kernel: &Kernel, kc: usize) -> usize {
    kernel.lhs.lanes(kc.next_multiple_of(KC_UNIT)) * LANE_BYTES
}

/// Blocks of K never cut a span of rescales, a reader's chunk, or what a matrix unit takes at once.
#[inline]
fn k_unit(selection: &Selection) -> usize {
    match selection.rescale_k {
        0 => KC_UNIT
            .max(MIN_CHUNK_LANES * reader::lane_k(selection.kernel.rhs.format))
            .max(selection.matrix.map_or(0, |matrix| matrix.instruction_k)),
        _ => selection.span,
    }
}

#[inline]
fn max_kc(problem: &Problem<'_>, selection: &Selection, packs_rows: bool, cpu: &Cpu) -> usize {
    let (l2_lanes, kr) = (cpu.l2 / LANE_BYTES, selection.kernel.lhs.kr());
    match (selection.route, &selection.in_place) {
        (_, Some(plan)) => plan.max_kc,
        (Route::Gemv | Route::Narrow, _) => DOT_KC,
        (Route::Blocks, _) => usize::MAX,
        (Route::SmallM | Route::Unpacking, _) if problem.shape.m <= SMALL_M => {
            MAX_SMALL_M_KC.min(l2_lanes / 2 / problem.shape.m.max(1) * kr)
        }
        _ if packs_rows => ROW_MAJOR_BLOCK.min(l2_lanes / 4 / ROW_MAJOR_BLOCK),
        _ => {
            let by_lanes = MAX_KC_LANES.min(lhs_block_bytes(cpu) / LANE_BYTES / MIN_MC) * kr;
            // With short groups, the rescales of a block may take the other half of L2.
            let rescales = cpu.l2 / 2 / MIN_MC / size_of::<Rescale>();
            if selection.rescale_k > 0 { by_lanes.min(rescales * selection.rescale_k) } else { by_lanes }
        }
    }
}

/// The rows of a panel that fill half of L1, in the form in which the tiles read it.
#[inline]
fn l1_slice(&Selection { kernel, unpacks_in_registers, .. }: &Selection, cpu: &Cpu) -> usize {
    let format = kernel.rhs.format;
    let (bytes, kr) =
        if unpacks_in_registers { (format.step_bytes(), format.kr()) } else { (LANE_BYTES, kernel.lhs.kr()) };
    cpu.l1 / 2 / (kernel.rhs.nr * bytes) * kr
}

/// The rows of a strip whose lanes fill half of L1.
#[inline]
fn l1_strip(kernel: &Kernel, nr: usize, cpu: &Cpu) -> usize {
    cpu.l1 / 2 / (nr * LANE_BYTES) * kernel.lhs.kr()
}

#[inline]
fn packs_lhs(problem: &Problem<'_>, &Selection { kernel, matrix, route, rescale_k, .. }: &Selection) -> bool {
    let (Shape { m, k, n, .. }, a) = (problem.shape, raw::of(&problem.a.matrix));
    let is_readable = problem.a.encoding == Encoding::AsStored
        && kernel.lhs.holds(problem.a.matrix.data_type())
        && problem.window_segment.is_none()
        && !problem.reorders_k
        // Offsets need the sums of its rows.
        && (rescale_k == 0 || problem.b.params.offsets.is_none())
        && a.has_dense_rows()
        && (route == Route::Gemv || k.is_multiple_of(kernel.rhs.format.kr()));
    let thrashes_l1 = m > SMALL_M
        && n >= MIN_PANELS_TO_PACK_LHS * kernel.rhs.nr
        && a.data_type.bytes_for(a.row_stride).is_multiple_of(L1_WAY_BYTES);
    let needs_alignment = matrix.is_some() && n >= MIN_PANELS_TO_ALIGN_LHS * kernel.rhs.nr;
    !is_readable || thrashes_l1 || needs_alignment
}

#[inline]
fn suits_indirection(
    problem: &Problem<'_>,
    &Selection { kernel, matrix, route, .. }: &Selection,
    segment: usize,
) -> bool {
    problem.shape.m > SMALL_M
        && matrix.is_none()
        && kernel.unpacking.is_none()
        && kernel.lhs.holds(problem.a.matrix.data_type())
        && segment >= MIN_INDIRECT_SEGMENT
        && segment.is_multiple_of(if route == Route::Narrow { kernel.rhs.lanes } else { kernel.lhs.kr() })
}

#[inline]
fn prefetches(problem: &Problem<'_>, selection: &Selection, cpu: &Cpu) -> bool {
    let (&Selection { kernel, rescale_k, mr, nr, .. }, hardware) = (selection, cpu.tuning.hardware_prefetch);
    // Unpacking or rescaling keeps the CPU from running far enough ahead by itself.
    let is_plain_multi_panel = nr > kernel.rhs.nr && kernel.unpacking.is_none() && rescale_k == 0;
    let max_m = mr.min(if rescale_k > 0 { hardware.max_grouped_m } else { hardware.max_m });
    let hardware_suffices = problem.shape.m <= max_m || (hardware.multi_panel && is_plain_multi_panel);
    match selection.route {
        Route::SmallB | Route::Narrow => false,
        // Otherwise GEMV reads several streams at once, and prefetches them by itself.
        Route::Gemv if cpu.tuning.streams > 1 => false,
        Route::SmallM if hardware_suffices => false,
        _ => !problem.rhs_fits_l1(cpu),
    }
}
