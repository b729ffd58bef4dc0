//! Converting, quantising and dequantising matrices. Every value passes through `f32`.

mod conversion;
mod survey;

use std::ops::Range;

use zendnnl_base::DataType::{self, S4, U4};
use zendnnl_base::error::within;
use zendnnl_base::quantization::Tables;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Matrix, MatrixMut, Result, reorder};
use zendnnl_simd::MAX_LANES;

use self::conversion::Conversion;
use self::survey::Survey;
use crate::rows::PIECE;
use crate::split::{Split, TaskList};
use crate::{Machine, Ran};

/// The elements in a task, and also those that make another thread worth its start.
const TASK_ELEMENTS: usize = 32 << 10;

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
) -> Result<Ran> {
    reorder::check(source, from, &output.as_matrix(), to)?;
    let source = RawMatrix::from(source);
    let [[scales, zero_points, offsets], [to_scales, to_zero_points, _]] = [from, to].map(|tables| {
        tables.each().map(|table| table.map(|table| Table::new(table.into(), &source, tables.group_size)))
    });
    let tables = [zero_points, scales, offsets, to_scales, to_zero_points];
    run_conversions(machine, &[Conversion::new(source, (&*output).into(), tables)], "convert")
}

/// Checks and runs some dynamic quantisations, with all their tasks shared among the threads.
pub fn quantize_dynamically<'a, 'b: 'a>(
    machine: &Machine,
    all: &mut dyn ExactSizeIterator<Item = &'a mut Dynamic<'b>>,
) -> Result<Ran> {
    let (mut surveys, mut conversions, is_group) = (Vec::new(), Vec::new(), all.len() > 1);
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
        surveys.push(Survey::new(source, *data_type, scales, zero_points, *group_size));
        let table = |entries| Table::new(entries, &source, *group_size);
        conversions.extend(output.as_ref().map(|output| {
            Conversion::new(
                source,
                output.into(),
                [None, None, None, Some(table(scales)), zero_points.map(table)],
            )
        }));
    }

    // Memory for both steps is taken in the first, so that no failure comes after a write.
    let tasks = TaskList::new(surveys.iter().map(Survey::tasks));
    let threads = threads_for(machine, surveys.iter().map(|survey| &survey.source));
    machine.executor.run(threads, tasks.count(), size_of::<Buffers>(), &|indices, scratch| {
        for (survey, task) in indices.map(|index| tasks.locate(index)) {
            machine.level.dispatch(Task { job: &surveys[survey], task, buffers: scratch.cast() });
        }
    })?;
    Ok(Ran { threads, ..run_conversions(machine, &conversions, "quantize")? })
}

fn threads_for<'a>(machine: &Machine, matrices: impl Iterator<Item = &'a RawMatrix>) -> usize {
    let elements = matrices
        .map(|m| m.batch.saturating_mul(m.rows).saturating_mul(m.cols))
        .fold(0, usize::saturating_add);
    (elements / TASK_ELEMENTS).clamp(1, machine.executor.threads())
}

fn run_conversions(machine: &Machine, all: &[Conversion], name: &'static str) -> Result<Ran> {
    let tasks = TaskList::new(all.iter().map(Conversion::tasks));
    // With an odd stride, two tasks could write the halves of one byte.
    let shares_bytes = |c: &Conversion| {
        matches!(c.output.data_type, S4 | U4) && (c.output.row_stride | c.output.batch_stride) % 2 == 1
    };
    let threads =
        if all.iter().any(shares_bytes) { 1 } else { threads_for(machine, all.iter().map(|c| &c.source)) };
    machine.executor.run(threads, tasks.count(), size_of::<Buffers>(), &|indices, scratch| {
        for (conversion, task) in indices.map(|index| tasks.locate(index)) {
            machine.level.dispatch(Task { job: &all[conversion], task, buffers: scratch.cast() });
        }
    })?;
    Ok(Ran::new(machine, threads, name))
}

/// A thread's scratch memory.
#[repr(C, align(64))]
struct Buffers {
    tile: [f32; TILE_ROWS * PIECE],
    /// The value of each table for each column of the tile.
    tables: [[f32; PIECE + MAX_LANES]; 5],
}

/// One task of a checked job, made only where it runs once and has these buffers to itself.
struct Task<'a, Job> {
    job: &'a Job,
    task: usize,
    buffers: *mut Buffers,
}

/// Cuts a batch of matrices into tasks.
struct Tasks {
    batch: usize,
    rows: Split,
    cols: Split,
}

impl Tasks {
    fn count(&self) -> usize {
        if self.rows.longest() == 0 || self.cols.longest() == 0 {
            0
        } else {
            self.batch * self.rows.count() * self.cols.count()
        }
    }

    fn part(&self, task: usize) -> (usize, Range<usize>, Range<usize>) {
        let (band, col) = (task / self.cols.count(), task % self.cols.count());
        (band / self.rows.count(), self.rows.part(band % self.rows.count()), self.cols.part(col))
    }
}
