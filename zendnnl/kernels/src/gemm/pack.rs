//! Filling panels from a caller's weights.

use std::mem::MaybeUninit;
use std::ops::Range;

use zendnnl_base::DataType::{Q4_0, Q8_0};
use zendnnl_base::matmul::{PlainWeights, WeightsInfo};
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{Ints, Simd};

use super::decode::{Codes, Decode};
use super::panels::format::{BF16, BYTES, F16, NIBBLES};
use super::panels::{Format, Panels, Strip, WORD};
use super::reader::{self, Block, Buffer, Columns, Quants, Reader};
use super::tables::{self, Table};
use crate::codes;
use crate::elements::{self, for_vectors};
use crate::rows::{self, Rows};
use crate::split::chunks;

/// The dense rows that are packed side by side.
const BAND_ROWS: usize = 32;

/// One matrix of checked weights, and its tables.
#[derive(Clone, Copy)]
pub struct Unpacked {
    pub matrix: RawMatrix,
    tables: [Option<RawMatrix>; 3],
}

impl Unpacked {
    #[inline]
    pub fn new(weights: &PlainWeights<'_>, item: usize) -> Self {
        let matrix = RawMatrix::from(&weights.matrix).item(item);
        // The tables of a batch follow its matrices when those start again.
        let item = item % weights.matrix.batch().max(1);
        let mut tables =
            weights.tables.each().map(|table| table.map(|table| RawMatrix::from(table).item(item)));
        if matches!(matrix.data_type, Q8_0 | Q4_0) {
            tables[0] = Some(codes::block_scales(&matrix.transposed()).transposed());
        }
        Self { matrix, tables }
    }

    /// The part of table `which` that some rows and columns need. One value is repeated for each column.
    #[inline]
    pub fn table(
        &self,
        which: usize,
        info: &WeightsInfo,
        rows: &Range<usize>,
        cols: &Range<usize>,
    ) -> Option<RawMatrix> {
        let table = self.tables[which].filter(|_| info.tables[which].is_some())?;
        let size = info.group_size;
        let groups = if table.rows > 1 { rows.start / size..rows.end.div_ceil(size) } else { 0..1 };
        Some(table.broadcast(table.rows, info.n).window(groups.start, cols.start, groups.len(), cols.len()))
    }
}

/// Packs the rows from the panels' first up to a given one, and some columns, which start a panel and
/// end one or the matrix. GGML's rows are whole blocks. If the last argument is set, it also finds the column sums of those rows.
///
/// # Safety
/// The CPU has the function's level, the weights are readable, and those panels are writable.
pub type PackFn = unsafe fn(&Unpacked, &Panels<'_>, usize, Range<usize>, bool);

/// A [`PackFn`].
pub unsafe fn pack<S: Simd>(
    from: &Unpacked,
    to: &Panels<'_>,
    end_row: usize,
    cols: Range<usize>,
    sums_columns: bool,
) {
    let (format, rows, matrix) = (to.layout.format, to.first_row..end_row, &from.matrix);
    let panels = || chunks(cols.clone(), to.layout.geometry.panel_cols);
    // Memory is read fastest along a few lines at a time, whichever way those lie.
    let by_rows = reader::is_by_rows(matrix);
    // SAFETY: the caller vouches for the level and the memory.
    unsafe {
        for rows in chunks(rows.clone(), if by_rows { BAND_ROWS } else { usize::MAX }) {
            for cols in panels() {
                let (part, strip) = (
                    matrix.window(rows.start, cols.start, rows.len(), cols.len()),
                    to.strip(rows.start, &cols),
                );
                let scales = to.table(0, 0, &cols);
                match (format, by_rows) {
                    (Format::F32, _) => rows::load::<S>(
                        &part,
                        Rows { start: strip.start.cast_mut().cast(), stride: strip.stride / WORD },
                    ),
                    (Format::Bf16, true) => fill_from_rows::<S, BF16>(&part, &strip),
                    (Format::F16, true) => copy_rows::<S>(&part, &strip),
                    (Format::Bytes, true) => fill_from_rows::<S, BYTES>(&part, &strip),
                    (Format::Nibbles, true) => fill_from_rows::<S, NIBBLES>(&part, &strip),
                    (Format::Bf16, false) => fill::<S, Columns<S, BF16, 1>, 1>(&part, &strip, &scales),
                    (Format::F16, false) => fill::<S, Columns<S, F16, 1>, 1>(&part, &strip, &scales),
                    (Format::Bytes, false) if matrix.data_type == Q8_0 => {
                        fill::<S, Quants<S, BYTES, 1>, 1>(&part, &strip, &scales)
                    }
                    (Format::Bytes, false) => fill::<S, Columns<S, BYTES, 1>, 1>(&part, &strip, &scales),
                    (Format::Nibbles, false) => fill::<S, Quants<S, NIBBLES, 2>, 2>(&part, &strip, &scales),
                }
            }
        }
        if !format.has_codes() {
            return;
        }
        for cols in panels() {
            for which in (0..3).filter(|_| !matches!(matrix.data_type, Q8_0 | Q4_0)) {
                if let Some(table) = from.table(which, &to.layout.info, &rows, &cols) {
                    tables::copy(&table, to.table(which, 0, &cols).start.cast_mut(), to.width(&cols));
                }
            }
            if let Some(sums) = to.column_sums(cols.start).filter(|_| sums_columns) {
                sum_columns::<S>(format, &to.strip(rows.start, &cols), format.steps(rows.len()), sums);
            }
        }
    }
}

/// The rows of f16 are the steps of a panel already.
#[inline(never)]
unsafe fn copy_rows<S: Simd>(from: &RawMatrix, to: &Strip) {
    // SAFETY: each row goes to its own step, which is padded to whole vectors.
    unsafe {
        on_level!(|simd: S| for row in 0..from.rows {
            let (source, target) = (from.at(row, 0), to.start.add(row * to.stride).cast_mut().cast::<u16>());
            for_vectors!(S, from.cols, |col, count| {
                simd.store_u16(
                    target.add(col),
                    elements::load_bits(simd, from.data_type, source.add(2 * col), count),
                )
            });
        });
    }
}

/// Takes the whole width of a panel at once, so that each cache line is read once.
#[inline(always)]
unsafe fn fill_from_rows<S: Simd, const FORMAT: usize>(from: &RawMatrix, to: &Strip) {
    // SAFETY: the conditions are those of `fill`.
    unsafe {
        if const { S::REGISTERS > 16 } {
            fill::<S, reader::Rows<FORMAT, 4>, 4>(from, to, &Table::ABSENT)
        } else {
            fill::<S, reader::Rows<FORMAT, 2>, 2>(from, to, &Table::ABSENT)
        }
    }
}

/// Fills one panel, and its table of scales if they come in GGML's blocks.
///
/// # Safety
/// The CPU has the level, `from` suits the reader, and the panel and the table have room for it.
#[inline(never)]
unsafe fn fill<S: Simd, R: Reader<S, V>, const V: usize>(from: &RawMatrix, to: &Strip, scales: &Table) {
    let mut buffer = MaybeUninit::<Buffer>::uninit();
    // SAFETY: each window lies within `from`, and goes to its own vectors of the panel.
    unsafe {
        on_level!(|simd: S| {
            let mut reader = R::new(simd, from, buffer.as_mut_ptr());
            for cols in chunks(0..from.cols, V * S::LANES) {
                // The first arm is the second without its tests for the edge.
                if cols.len() == V * S::LANES {
                    fill_vectors(simd, &mut reader, from.rows, [cols.start, V * S::LANES], to, scales);
                } else {
                    fill_vectors(simd, &mut reader, from.rows, [cols.start, cols.len()], to, scales);
                }
            }
        });
    }
}

/// Fills the vectors of a panel that hold `count` columns from `col` on.
#[inline(always)]
unsafe fn fill_vectors<S: Simd, R: Reader<S, V>, const V: usize>(
    simd: S,
    reader: &mut R,
    rows: usize,
    [col, count]: [usize; 2],
    to: &Strip,
    scales: &Table,
) {
    let (vectors, steps, stride) = (count.div_ceil(S::LANES), R::FORMAT.steps(rows), to.stride);
    // A word of f16 is two steps of a panel.
    let steps_per_word = if R::FORMAT == Format::F16 { 2 } else { 1 };
    let (mut target, mut step) = (to.start.cast_mut().wrapping_add(col * R::FORMAT.bytes()), 0);
    let mut scale_row = scales.start.cast_mut().cast::<u16>().wrapping_add(col);
    // SAFETY: only the steps and vectors that the columns have are stored, and the panel is padded to whole ones.
    unsafe {
        reader.start_at(col, count);
        while step < steps {
            let block = reader.next_block(true);
            unrolled!(index < R::STEPS => if step < steps {
                let words = block.stored(simd, index);
                unrolled!(v < V => if v < vectors {
                    let place = target.add(v * S::LANES * R::FORMAT.bytes());
                    match R::FORMAT {
                        Format::F16 => {
                            simd.store_u16(place.cast(), words[v] & simd.splat_int(0xffff));
                            if step + 1 < steps {
                                simd.store_u16(place.add(stride).cast(), words[v] >> 16);
                            }
                        }
                        Format::Nibbles if v % 2 == 1 => {}
                        Format::Nibbles => simd.store(place.cast(), (words[v] | (words[(v + 1) % V] << 4)).as_floats()),
                        _ => simd.store(place.cast(), words[v].as_floats()),
                    }
                }; 0 1 2 3);
                (target, step) = (target.wrapping_add(steps_per_word * stride), step + steps_per_word);
            }; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
            if let Some(bits) = block.scales() {
                unrolled!(v < V => simd.store_u16(scale_row.add(v * S::LANES), bits[v]); 0 1 2 3);
                scale_row = scale_row.wrapping_byte_add(scales.stride);
            }
        }
    }
}

unsafe fn sum_columns<S: Simd>(format: Format, strip: &Strip, steps: usize, to: *mut i32) {
    // SAFETY: as for `pack`.
    unsafe {
        on_level!(|simd: S| for vector in 0..strip.cols.div_ceil(S::LANES) {
            let mut sum = simd.splat_int(0);
            for step in 0..steps {
                let step = strip.start.add(step * strip.stride);
                for part in 0..2 {
                    let pair = match format {
                        Format::Bytes => Codes::<8, 2>::word(simd, step, vector, part),
                        _ => Codes::<4, 2>::word(simd, step, vector, part),
                    };
                    sum = sum + pair.dot_pairs(simd.splat_int(0x1_0001));
                }
            }
            simd.store(to.add(vector * S::LANES).cast(), sum.as_floats());
        });
    }
}
