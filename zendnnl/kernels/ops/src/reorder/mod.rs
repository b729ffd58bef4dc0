//! Converting, quantising and dequantising matrices. Every value passes through `f32`.

pub mod checkpoint;
mod conversion;
mod min_max_pass;

use std::ops::Range;

use zendnnl_base::DataType::{self, S4, U4};
use zendnnl_base::error::within;
use zendnnl_base::quantization::Tables;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Matrix, MatrixMut, Result, reorder};
use zendnnl_simd::{MAX_LANES, Simd};
use zendnnl_util::convert::PIECE;
use zendnnl_util::parallel::{self, Operator, Work};
use zendnnl_util::partition::{Partition, TaskList};
use zendnnl_util::scratch::{Region, Scratch, ScratchLayout};
use zendnnl_util::{KernelInfo, Machine, Span};

use self::conversion::Conversion;
pub(crate) use self::conversion::Dequantizer;
use self::min_max_pass::MinMaxPass;

const CYCLES_PER_ELEMENT: f64 = 0.4;

/// About the elements in a unit of work.
const UNIT_ELEMENTS: usize = 32 << 10;

/// The rows of a tile: enough for a transposed source to be read in whole cache lines.
const TILE_ROWS: usize = 32;

/// A quantisation that computes its own scales, and zero points if it has a place for them.
#[derive(Debug)]
pub struct Dynamic<'a> {
    /// Floats.
    pub source: Matrix<'a>,
    /// The type to quantise to.
    pub data_type: DataType,
    /// Where the integers go, unless only the scales are wanted.
    pub output: Option<MatrixMut<'a>>,
    /// Its shape says which elements share a scale.
    pub scales: MatrixMut<'a>,
    /// Of the same shape.
    pub zero_points: Option<MatrixMut<'a>>,
    /// As [`Tables::group_size`].
    pub group_size: Option<usize>,
}

/// Checked scales, zero points or offsets, and the block of elements that shares each. The last blocks along
/// either side may be smaller.
#[derive(Clone, Copy)]
struct Table {
    entries: RawMatrix,
    height: usize,
    width: usize,
}

impl Table {
    fn new(entries: RawMatrix, matrix: &RawMatrix, group_size: Option<usize>) -> Self {
        let rule = Tables { group_size, ..Tables::default() };
        Self {
            entries,
            height: rule.span(matrix.rows, entries.rows),
            width: rule.span(matrix.cols, entries.cols),
        }
    }
}

/// Checks and converts: what `source` stands for under `from` is stored in `output` under `to`.
pub fn convert(
    machine: &Machine,
    source: &Matrix<'_>,
    from: &Tables<'_>,
    output: &mut MatrixMut<'_>,
    to: &Tables<'_>,
) -> Result<KernelInfo> {
    reorder::check(source, from, &output.as_matrix(), to)?;
    let source = RawMatrix::from(source);
    let [[scales, zero_points, offsets], [to_scales, to_zero_points, _]] = [from, to].map(|tables| {
        tables.each().map(|table| table.map(|table| Table::new(table.into(), &source, tables.group_size)))
    });
    let tables = [zero_points, scales, offsets, to_scales, to_zero_points];
    // SAFETY: the views are checked, and the output is borrowed exclusively.
    unsafe { run_conversions(machine, &[Conversion::new(source, (&*output).into(), tables)], "convert") }
}

/// Checks and runs some dynamic quantisations, with all their tasks shared among the threads.
pub fn quantize_dynamically<'a, 'b: 'a>(
    machine: &Machine,
    all: &mut dyn ExactSizeIterator<Item = &'a mut Dynamic<'b>>,
) -> Result<KernelInfo> {
    let (mut min_max_passes, mut conversions, is_group) = (Vec::new(), Vec::new(), all.len() > 1);
    for (index, Dynamic { source, data_type, output, scales, zero_points, group_size }) in all.enumerate() {
        let checked = reorder::check_dynamic(
            source,
            *data_type,
            &scales.as_matrix(),
            zero_points.as_ref().map(MatrixMut::as_matrix).as_ref(),
            *group_size,
        )
        .and(output.as_ref().map_or(Ok(()), |output| reorder::check_same_shape(source, &output.as_matrix())));
        checked
            .map_err(|error| if is_group { within(format_args!("matrix {index}"), error) } else { error })?;

        let (source, scales, zero_points) =
            (RawMatrix::from(&*source), RawMatrix::from(&*scales), zero_points.as_ref().map(RawMatrix::from));
        min_max_passes.push(MinMaxPass::new(source, *data_type, scales, zero_points, *group_size));
        let table = |entries| Table::new(entries, &source, *group_size);
        conversions.extend(output.as_ref().map(|output| {
            Conversion::new(
                source,
                output.into(),
                [None, None, None, Some(table(scales)), zero_points.map(table)],
            )
        }));
    }

    // The first pass takes the scratch memory for both, so that no failure comes after a write.
    // SAFETY: the views are checked, and the scales and zero points are borrowed exclusively.
    let threads = unsafe { run_pass(machine, &min_max_passes, "quantize") }?.threads;
    // SAFETY: the outputs are borrowed exclusively too, and the first pass has written the tables.
    Ok(KernelInfo { threads, ..unsafe { run_conversions(machine, &conversions, "quantize") }? })
}

/// # Safety
/// The conditions of [`run_pass`] hold.
unsafe fn run_conversions(machine: &Machine, all: &[Conversion], name: &'static str) -> Result<KernelInfo> {
    // With an odd stride, two threads could write the halves of one byte.
    let shares_bytes = |c: &Conversion| {
        matches!(c.output.data_type, S4 | U4) && (c.output.row_stride | c.output.batch_stride) % 2 == 1
    };
    let one_thread = all.iter().any(shares_bytes).then(|| machine.limited_to(1));
    // SAFETY: no two threads write the same byte.
    unsafe { run_pass(one_thread.as_ref().unwrap_or(machine), all, name) }
}

/// One pass over one matrix, or one batch.
trait Pass: Sync {
    fn source(&self) -> &RawMatrix;

    fn units(&self) -> &Units;

    /// Implementations are `#[inline(always)]`.
    ///
    /// # Safety
    /// The inputs are readable, the outputs are writable, and no other thread uses this unit or these buffers.
    unsafe fn run<S: Simd>(&self, simd: S, unit: usize, buffers: &Buffers);
}

/// A thread's scratch memory.
struct Buffers {
    /// [`TILE_ROWS`] rows of a [`PIECE`].
    tile: Span<f32>,
    /// Each has a piece of one row, and a vector to spare.
    rows: [Span<f32>; 5],
}

/// Runs a pass over several matrices in one parallel region.
///
/// # Safety
/// The inputs are readable, and the outputs are writable and in no other use.
unsafe fn run_pass(machine: &Machine, passes: &[impl Pass], name: &'static str) -> Result<KernelInfo> {
    let (units, mut scratch) =
        (TaskList::new(passes.iter().map(|pass| pass.units().count())), ScratchLayout::default());
    let elements: f64 =
        passes.iter().map(Pass::source).map(|m| m.batch as f64 * m.rows as f64 * m.cols as f64).sum();
    let (tile, rows) =
        (scratch.reserve(TILE_ROWS * PIECE), [(); 5].map(|()| scratch.reserve(PIECE + MAX_LANES)));
    let work = Work { name, units: units.count(), cycles: elements * CYCLES_PER_ELEMENT, scratch: &scratch };
    // SAFETY: the operator touches only the passes' operands.
    unsafe { parallel::run(machine, &Passes { passes, units, tile, rows }, work) }
}

/// The units of one pass follow those of another.
struct Passes<'a, P> {
    passes: &'a [P],
    units: TaskList,
    tile: Region<f32>,
    rows: [Region<f32>; 5],
}

impl<P: Pass> Operator for Passes<'_, P> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, units: Range<usize>, scratch: Scratch) {
        let buffers =
            Buffers { tile: scratch.get(self.tile), rows: self.rows.map(|region| scratch.get(region)) };
        for (pass, unit) in units.map(|unit| self.units.locate(unit)) {
            // SAFETY: the unit and the buffers are this thread's own.
            unsafe { self.passes[pass].run(simd, unit, &buffers) };
        }
    }
}

/// Cuts a batch of matrices into units.
struct Units {
    batch: usize,
    rows: Partition,
    cols: Partition,
}

impl Units {
    fn count(&self) -> usize {
        if self.rows.longest() == 0 || self.cols.longest() == 0 {
            0
        } else {
            self.batch * self.rows.count() * self.cols.count()
        }
    }

    fn part(&self, unit: usize) -> (usize, Range<usize>, Range<usize>) {
        let (band, col) = (unit / self.cols.count(), unit % self.cols.count());
        (band / self.rows.count(), self.rows.part(band % self.rows.count()), self.cols.part(col))
    }
}
