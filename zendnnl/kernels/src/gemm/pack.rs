//! Filling panels from a caller's weights.

use std::ops::Range;

use zendnnl_base::DataType::{self, *};
use zendnnl_base::matmul::PlainWeights;
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{Floats, Ints, MAX_LANES, Simd};

use super::decode::{Codes, Decode};
use super::panels::{Format, Panels, Strip, Table, WORD};
use crate::rows::{self, Rows};
use crate::split::chunks;
use crate::{codes, elements};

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
}

/// Packs the rows from the panels' first up to a given one, and some columns, which start a panel and
/// end one or the matrix. With a flag, it also finds the column sums of those rows.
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
    let by_rows = matrix.col_stride == 1 && (matrix.cols > 1 || matrix.row_stride != 1);
    // SAFETY: the caller vouches for the level and the memory.
    unsafe {
        for rows in chunks(rows.clone(), if by_rows { BAND_ROWS } else { usize::MAX }) {
            for cols in panels() {
                let (part, strip) = (
                    matrix.window(rows.start, cols.start, rows.len(), cols.len()),
                    to.strip(rows.start, &cols),
                );
                match matrix.data_type {
                    F32 => rows::load::<S>(
                        &part,
                        Rows { start: strip.start.cast_mut().cast(), stride: strip.stride / WORD },
                    ),
                    Bf16 | F16 | S8 | U8 => pack_elements::<S>(&part, by_rows, format, &strip, 0),
                    _ => pack_by_way_of_bytes::<S>(&part, by_rows, format, &strip),
                }
            }
        }
        if !format.has_codes() {
            return;
        }
        for cols in panels() {
            for which in 0..3 {
                pack_table(from, which, to, &rows, &cols);
            }
            if let Some(sums) = to.column_sums(cols.start).filter(|_| sums_columns) {
                sum_columns::<S>(format, &to.strip(rows.start, &cols), format.steps(rows.len()), sums);
            }
        }
    }
}

/// Spreads 4-bit or GGML weights to a byte each, a piece at a time, and packs those.
unsafe fn pack_by_way_of_bytes<S: Simd>(from: &RawMatrix, by_rows: bool, format: Format, to: &Strip) {
    const LINE: usize = 256;
    let mut lines = [[0u8; LINE]; MAX_LANES];
    let (height, width) = if by_rows { (MAX_LANES, LINE) } else { (LINE, S::LANES) };
    // SAFETY: as for `pack`.
    unsafe {
        on_level!(|_simd: S| for cols in chunks(0..from.cols, width) {
            for rows in chunks(0..from.rows, height) {
                let part = from.window(rows.start, cols.start, rows.len(), cols.len());
                let part = if by_rows { part } else { part.transposed() };
                for line in 0..part.rows {
                    codes::unpack(&part, line, 0, &mut lines[line][..part.cols]);
                }
                let bytes = RawMatrix::new(lines.as_mut_ptr().cast(), U8, part.rows, part.cols, LINE);
                let target = Strip { start: to.start.add(format.steps(rows.start) * to.stride), ..*to };
                pack_elements::<S>(
                    &if by_rows { bytes } else { bytes.transposed() },
                    by_rows,
                    format,
                    &target,
                    cols.start / S::LANES,
                );
            }
        });
    }
}

/// Packs elements of one or two bytes into a panel, from its vector `first` on.
#[inline(never)]
unsafe fn pack_elements<S: Simd>(from: &RawMatrix, by_rows: bool, format: Format, to: &Strip, first: usize) {
    macro_rules! as_format {
        ($simd:ident, $data_type:expr, $format:ident) => {
            match by_rows {
                true => interleave_rows($simd, from, $data_type, Format::$format, to, first),
                false => transpose_columns($simd, from, $data_type, Format::$format, to, first),
            }
        };
    }
    // SAFETY: as for `pack`.
    unsafe {
        on_level!(|simd: S| match format {
            Format::Bf16 => as_format!(simd, Bf16, Bf16),
            Format::F16 => as_format!(simd, F16, F16),
            Format::Bytes => as_format!(simd, U8, Bytes),
            _ => as_format!(simd, U8, Nibbles),
        });
    }
}

/// What turns the bytes of a matrix into codes.
#[inline(always)]
fn flip(from: &RawMatrix) -> u8 {
    codes::midpoint(from.data_type) as u8
}

#[inline(always)]
unsafe fn interleave_rows<S: Simd>(
    simd: S,
    from: &RawMatrix,
    bits_of: DataType,
    format: Format,
    to: &Strip,
    first: usize,
) {
    let (start, size, flip) = (from.at(0, 0), bits_of.bytes_for(1), simd.splat_int(flip(from).into()));
    for step in 0..format.steps(from.rows) {
        // SAFETY: as for `pack`.
        unsafe {
            elements::for_vectors!(S, from.cols, |col, count| {
                let mut word = simd.splat_int(0);
                for part in 0..format.depth() {
                    let row = step * format.depth() + part;
                    if row < from.rows {
                        let bits = elements::load_bits(
                            simd,
                            bits_of,
                            start.add((row * from.row_stride + col) * size),
                            count,
                        );
                        word = word | ((bits ^ flip) << (8 * size * part) as u32);
                    }
                }
                put(simd, format, to, step, first + col / S::LANES, word)
            });
        }
    }
}

#[inline(always)]
unsafe fn transpose_columns<S: Simd>(
    simd: S,
    from: &RawMatrix,
    bits_of: DataType,
    format: Format,
    to: &Strip,
    first: usize,
) {
    let (start, size, flip) = (from.at(0, 0), bits_of.bytes_for(1), flip(from));
    let (stride, rows_per_word) = (from.col_stride * size, WORD / size);
    for cols in chunks(0..from.cols, S::LANES) {
        for rows in chunks(0..from.rows, S::LANES * rows_per_word) {
            // SAFETY: as for `pack`.
            unsafe {
                let (mut corner, mut stride) =
                    (start.add(cols.start * stride + rows.start * size).cast_const(), stride);
                // A last word that is not whole is padded with what becomes a zero.
                let mut padded;
                if !rows.len().is_multiple_of(rows_per_word) {
                    padded = [[flip; MAX_LANES * WORD]; MAX_LANES];
                    for line in 0..cols.len() {
                        padded[line]
                            .as_mut_ptr()
                            .copy_from_nonoverlapping(corner.add(line * stride), rows.len() * size);
                    }
                    (corner, stride) = (padded.as_ptr().cast(), MAX_LANES * WORD);
                }
                let square = rows::load_transposed(
                    simd,
                    corner,
                    stride,
                    cols.len(),
                    rows.len().div_ceil(rows_per_word),
                );
                let vector = first + cols.start / S::LANES;
                for i in 0..S::LANES {
                    let (row, word) = (
                        rows.start + i * rows_per_word,
                        square[i].to_bits() ^ simd.splat_int(i32::from_ne_bytes([flip; 4])),
                    );
                    if row < rows.end && format != Format::F16 {
                        put(simd, format, to, row / rows_per_word, vector, word);
                    } else if row < rows.end {
                        put(simd, format, to, row, vector, word & simd.splat_int(0xffff));
                        if row + 1 < rows.end {
                            put(simd, format, to, row + 1, vector, word >> 16);
                        }
                    }
                }
            }
        }
    }
}

/// Stores one vector of a step. Of two that share bytes, the even one must come first.
#[inline(always)]
unsafe fn put<S: Simd>(simd: S, format: Format, to: &Strip, step: usize, vector: usize, word: S::I32) {
    // SAFETY: as for `pack`.
    unsafe {
        let step = to.start.add(step * to.stride).cast_mut();
        match format {
            Format::F16 => simd.store_u16(step.cast::<u16>().add(vector * S::LANES), word),
            Format::Nibbles => {
                let place = step.cast::<f32>().add(vector / 2 * S::LANES);
                simd.store(
                    place,
                    if vector.is_multiple_of(2) { word } else { simd.load(place).to_bits() | (word << 4) }
                        .as_floats(),
                );
            }
            _ => simd.store(step.cast::<f32>().add(vector * S::LANES), word.as_floats()),
        }
    }
}

/// Copies the part of a table that some rows of a panel need. One value is repeated for each column.
///
/// # Safety
/// As for a [`PackFn`].
pub unsafe fn pack_table(
    from: &Unpacked,
    which: usize,
    to: &Panels<'_>,
    rows: &Range<usize>,
    cols: &Range<usize>,
) {
    let (target, info) = (to.table(which, 0, cols), &to.layout.info);
    let Some(table) = from.tables[which].filter(|_| !target.start.is_null()) else { return };
    let groups = match info.k / info.groups {
        size if table.rows > 1 => rows.start / size..rows.end.div_ceil(size),
        _ => 0..1,
    };
    let part = table.broadcast(table.rows, info.n).window(groups.start, cols.start, groups.len(), cols.len());
    // SAFETY: as for `pack`.
    unsafe {
        match table.data_type.bytes_for(1) {
            1 => copy_table::<u8>(&part, &target, to.width(cols)),
            2 => copy_table::<u16>(&part, &target, to.width(cols)),
            _ => copy_table::<u32>(&part, &target, to.width(cols)),
        }
    }
}

unsafe fn copy_table<T: Default>(from: &RawMatrix, to: &Table, width: usize) {
    let (source, target) = (from.at(0, 0).cast::<T>(), to.start.cast_mut().cast::<T>());
    // SAFETY: as for `pack`.
    unsafe {
        if from.cols < width {
            target.write_bytes(0, from.rows * width);
        }
        if from.col_stride == 1 {
            for row in 0..from.rows {
                target.add(row * width).cast::<u8>().copy_from_nonoverlapping(
                    source.add(row * from.row_stride).cast(),
                    from.cols * size_of::<T>(),
                );
            }
            return;
        }
        for col in 0..from.cols {
            for row in 0..from.rows {
                target.add(row * width + col).write_unaligned(
                    source.add(row * from.row_stride + col * from.col_stride).read_unaligned(),
                );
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
