//! Converting a matrix whose scales are known.

use std::ops::Range;

use zendnnl_base::DataType;
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{Floats, MAX_LANES, Routine, Simd};

use super::{TASK_ELEMENTS, TILE_ROWS, Table, Task, Tasks};
use crate::elements;
use crate::rows::{self, PIECE, Rows};
use crate::split::{Split, chunks};

pub struct Conversion {
    pub source: RawMatrix,
    pub output: RawMatrix,
    /// In the order of their use: subtracted, multiplied, added, divided by, and added after rounding.
    tables: [Option<Table>; 5],
    tasks: Tasks,
}

impl Conversion {
    pub(super) fn new(source: RawMatrix, output: RawMatrix, tables: [Option<Table>; 5]) -> Self {
        let rows = Split::at_most(source.rows, tile_rows(&source), TASK_ELEMENTS / source.cols.max(1));
        let cols = Split::at_most(source.cols, PIECE, 4 * TASK_ELEMENTS / rows.longest().max(1));
        Self { source, output, tables, tasks: Tasks { batch: source.batch, rows, cols } }
    }

    pub fn tasks(&self) -> usize {
        self.tasks.count()
    }
}

/// Long dense rows are read one after another, as memory is fastest that way.
#[inline(always)]
fn tile_rows(source: &RawMatrix) -> usize {
    if source.col_stride == 1 && source.cols > PIECE { 1 } else { TILE_ROWS }
}

impl Routine for Task<'_, Conversion> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (item, rows, cols) = self.job.tasks.part(self.task);
        let (source, output) = (self.job.source.item(item), self.job.output.item(item));
        let tables = self
            .job
            .tables
            .map(|table| table.map(|table| Table { entries: table.entries.item(item), ..table }));
        // SAFETY: the views are checked, this task alone writes its part, and the buffers are its own.
        unsafe {
            let tile = Rows { start: (&raw mut (*self.buffers).tile).cast(), stride: PIECE };
            let spread = (&raw mut (*self.buffers).tables).cast::<[f32; PIECE + MAX_LANES]>();
            for rows in chunks(rows, tile_rows(&source)) {
                for cols in chunks(cols.clone(), PIECE) {
                    rows::load::<S>(&source.window(rows.start, cols.start, rows.len(), cols.len()), tile);
                    for row in rows.clone() {
                        let mut values = [None; 5];
                        for i in 0..5 {
                            if let Some(table) = &tables[i] {
                                values[i] =
                                    Some(spread_row(simd, table, row, cols.clone(), spread.add(i).cast()));
                            }
                        }
                        transform(simd, tile.at(row - rows.start, 0), cols.len(), values, output.data_type);
                    }
                    rows::store(simd, tile, &output.window(rows.start, cols.start, rows.len(), cols.len()));
                }
            }
        }
    }
}

/// The value of `table` for each of some elements in a row.
#[inline(always)]
unsafe fn spread_row<S: Simd>(
    simd: S,
    table: &Table,
    row: usize,
    cols: Range<usize>,
    spare: *mut f32,
) -> *const f32 {
    let (table, row, run) = (&table.entries, row / table.height, table.width);
    // SAFETY: the table is a checked view, and `spare` has a vector more than the columns.
    unsafe {
        if run == 1 {
            return rows::view::<S>(&table.window(row, cols.start, 1, cols.len()), spare).start;
        }
        // Each run spills into the next, which then overwrites that.
        let (mut col, mut index) = (cols.start, cols.start / run);
        while col < cols.end {
            let (value, end) =
                (simd.splat(elements::read(table, row, index) as f32), cols.end.min((index + 1) * run));
            for col in (col..end).step_by(S::LANES) {
                simd.store(spare.add(col - cols.start), value);
            }
            (col, index) = (end, index + 1);
        }
        simd.store(spare.add(cols.len()), simd.splat(1.0));
    }
    spare
}

#[inline(always)]
unsafe fn transform<S: Simd>(
    simd: S,
    values: *mut f32,
    len: usize,
    tables: [Option<*const f32>; 5],
    to: DataType,
) {
    let [zero_points, scales, offsets, divisors, output_zero_points] = tables;
    if to.is_float() && tables.iter().all(Option::is_none) {
        return;
    }
    for i in (0..len).step_by(S::LANES) {
        macro_rules! or {
            ($table:ident, $neutral:literal) => {
                if let Some(table) = $table { simd.load(table.add(i)) } else { simd.splat($neutral) }
            };
        }
        // SAFETY: all of these are rows of whole vectors. Adding -0 changes nothing, not even a zero's sign.
        unsafe {
            let mut x = (simd.load(values.add(i)) - or!(zero_points, 0.0))
                .mul_add(or!(scales, 1.0), or!(offsets, -0.0));
            if let Some(divisors) = divisors {
                x = x / simd.load(divisors.add(i));
            }
            simd.store(values.add(i), elements::encode(simd, to, x, or!(output_zero_points, -0.0)));
        }
    }
}
