//! Converting a matrix whose quantisation parameters are known.

use std::ops::Range;

use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{DataType, Matrix, quantization};
use zendnnl_simd::{Floats, Simd, io};
use zendnnl_util::convert::{self, PIECE};
use zendnnl_util::partition::{Partition, chunks};
use zendnnl_util::{Rows, Span};

use super::{Buffers, Pass, TILE_ROWS, Table, UNIT_ELEMENTS, Units};

/// The tables, in the order of their use. Those of the source are subtracted, multiplied by and added. Those of the
/// output are divided by, and added after rounding.
pub type Tables<T> = [Option<T>; 5];

pub struct Conversion {
    source: RawMatrix,
    pub output: RawMatrix,
    tables: Tables<Table>,
    units: Units,
}

impl Conversion {
    pub(super) fn new(source: RawMatrix, output: RawMatrix, tables: Tables<Table>) -> Self {
        let rows = Partition::at_most(source.rows, tile_rows(&source), UNIT_ELEMENTS / source.cols.max(1));
        let cols = Partition::at_most(source.cols, PIECE, 4 * UNIT_ELEMENTS / rows.longest().max(1));
        Self { source, output, tables, units: Units { batch: source.batch, rows, cols } }
    }
}

/// Long contiguous rows are read one after another, as memory is fastest that way.
#[inline(always)]
fn tile_rows(source: &RawMatrix) -> usize {
    if source.col_stride == 1 && source.cols > PIECE { 1 } else { TILE_ROWS }
}

impl Pass for Conversion {
    fn source(&self) -> &RawMatrix {
        &self.source
    }

    fn units(&self) -> &Units {
        &self.units
    }

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, unit: usize, buffers: &Buffers) {
        let (item, rows, cols) = self.units.part(unit);
        let (source, output, tile) =
            (self.source.item(item), self.output.item(item), Rows::new(buffers.tile, PIECE));
        let tables =
            self.tables.map(|table| table.map(|table| Table { entries: table.entries.item(item), ..table }));
        // SAFETY: each tile lies within the unit, which this thread alone writes, and fits the buffers.
        unsafe {
            for rows in chunks(rows, tile_rows(&source)) {
                for cols in chunks(cols.clone(), PIECE) {
                    convert::load::<S>(&source.window(rows.start, cols.start, rows.len(), cols.len()), tile);
                    for row in rows.clone() {
                        let mut values = [None; 5];
                        for i in 0..5 {
                            if let Some(table) = &tables[i] {
                                values[i] = Some(expand_row(simd, table, row, cols.clone(), buffers.rows[i]));
                            }
                        }
                        transform(simd, tile.row(row - rows.start), cols.len(), values, output.data_type);
                    }
                    convert::store::<S>(tile, &output.window(rows.start, cols.start, rows.len(), cols.len()));
                }
            }
        }
    }
}

/// The tables of one matrix, for an operator that dequantises some of its rows.
pub struct Dequantizer([Option<Table>; 3]);

impl Dequantizer {
    /// The tables were checked against the matrix.
    pub fn new(matrix: &RawMatrix, tables: &quantization::Tables<'_>) -> Self {
        let table = |entries: Matrix<'_>| Table::new((&entries).into(), matrix, tables.group_size);
        Self([tables.zero_points, tables.scales, tables.offsets].map(|entries| entries.map(table)))
    }

    /// Dequantises the numbers that are stored in some columns of a row.
    ///
    /// # Safety
    /// `values` has those, padded to whole vectors, and each buffer has a vector more than the columns.
    #[inline(always)]
    pub unsafe fn apply<S: Simd>(
        &self,
        simd: S,
        values: Span<f32>,
        row: usize,
        cols: Range<usize>,
        buffers: [Span<f32>; 3],
    ) {
        let mut entries = [None; 5];
        // SAFETY: the tables cover the matrix.
        unsafe {
            for i in 0..3 {
                if let Some(table) = &self.0[i] {
                    entries[i] = Some(expand_row(simd, table, row, cols.clone(), buffers[i]));
                }
            }
            transform(simd, values, cols.len(), entries, DataType::F32);
        }
    }
}

/// The entry of `table` for each of some elements in a row.
///
/// # Safety
/// The table covers those elements, and the buffer has a vector more than the columns.
#[inline(always)]
unsafe fn expand_row<S: Simd>(
    simd: S,
    table: &Table,
    row: usize,
    cols: Range<usize>,
    buffer: Span<f32>,
) -> Span<f32> {
    let (entries, row, width) = (&table.entries, row / table.height, table.width);
    // SAFETY: no store starts past the columns, so each ends within the buffer.
    unsafe {
        if width == 1 {
            return convert::view::<S>(&entries.window(row, cols.start, 1, cols.len()), buffer).data;
        }
        // The last vector of each entry spills into the next one's columns, which then overwrites it.
        let (mut col, mut index) = (cols.start, cols.start / width);
        while col < cols.end {
            let (value, end) =
                (simd.splat(entries.read(row, index) as f32), cols.end.min((index + 1) * width));
            for col in (col..end).step_by(S::LANES) {
                buffer.store(simd, col - cols.start, value);
            }
            (col, index) = (end, index + 1);
        }
        buffer.store(simd, cols.len(), simd.splat(1.0));
    }
    buffer
}

/// Dequantises a row in place, and quantises it again for an output of type `to`.
///
/// # Safety
/// The values and each table have `len` elements, padded to whole vectors.
#[inline(always)]
unsafe fn transform<S: Simd>(
    simd: S,
    values: Span<f32>,
    len: usize,
    tables: Tables<Span<f32>>,
    to: DataType,
) {
    let [zero_points, scales, offsets, divisors, output_zero_points] = tables;
    if to.is_float() && tables.iter().all(Option::is_none) {
        return;
    }
    for i in (0..len).step_by(S::LANES) {
        // Adding -0 changes nothing, not even the sign of a zero.
        macro_rules! or {
            ($table:ident, $neutral:literal) => {
                if let Some(table) = $table { table.load(simd, i) } else { simd.splat($neutral) }
            };
        }
        // SAFETY: this vector lies within the padded length.
        unsafe {
            let mut x =
                (values.load(simd, i) - or!(zero_points, 0.0)).mul_add(or!(scales, 1.0), or!(offsets, -0.0));
            if let Some(divisors) = divisors {
                x = x / divisors.load(simd, i);
            }
            values.store(simd, i, io::encode(simd, to, x, or!(output_zero_points, -0.0)));
        }
    }
}
