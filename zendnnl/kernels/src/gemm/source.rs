//! Turning a block of A into the words of an arithmetic, quantising it on the way if that was asked for.
//!
//! Integers become s8, as the weights are the unsigned side: u8 and its zero points lose 128.

use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use zendnnl_base::DataType::{self, Bf16, F32, S8, U8};
use zendnnl_base::matmul::Encoding;
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{Floats, Ints, MAX_LANES, Simd};

use super::arithmetic::Word;
use super::panels::WORD;
use super::quantize::Groups;
use crate::bounds::{Bounds, Grid};
use crate::elements::{self, for_vectors};
use crate::rows::{self, Rows};
use crate::split::chunks;

/// One matrix of a checked A, and what is to become of it.
pub struct Activations {
    pub matrix: RawMatrix,
    pub encoding: Encoding,
    /// The type of the numbers that are multiplied.
    pub compute_type: DataType,
    pub scales: Option<RawMatrix>,
    pub zero_points: Option<RawMatrix>,
    /// The grid of a dynamic quantisation of the whole tensor.
    pub tensor_grid: Option<Grid>,
    /// The values in a row that share a grid. The last group may have fewer.
    pub group: usize,
    pub word: Word,
    /// The values of K in a [`Fold`], or zero where sums stay integers to the end.
    pub fold: usize,
    /// What the arithmetic multiplies by for a weight of zero.
    pub b_midpoint: i32,
}

/// What is known of a row of integers so far.
#[derive(Clone, Copy)]
pub struct RowState {
    /// That of its latest group.
    pub grid: Grid,
    /// Of its values as s8.
    pub sum: i32,
}

/// What a micro-kernel needs to add one stretch of a row's integer sums to its float ones.
#[derive(Clone, Copy)]
pub struct Fold {
    pub scale: f32,
    /// Takes the midpoint out of the weights' codes.
    pub bias: i32,
    /// The factor of the weights' zero points.
    minus_sum: f32,
}

impl Fold {
    /// For a stretch whose s8 add up to `sum`.
    #[inline(always)]
    pub fn new(scale: f32, sum: i32, b_midpoint: i32) -> Self {
        Self { scale, bias: -b_midpoint * sum, minus_sum: -sum as f32 }
    }

    /// The integer `sum` of this stretch, less what the weights' zero points add to it.
    #[inline(always)]
    pub fn without<S: Simd>(&self, simd: S, sum: S::F32, zero_points: S::F32) -> S::F32 {
        zero_points.mul_add(simd.splat(self.minus_sum), sum)
    }

    /// The bits of a float `total` once that sum is scaled and added to it.
    #[inline(always)]
    pub fn add_to<S: Simd>(&self, simd: S, total: S::I32, sum: S::F32, b_scales: S::F32) -> S::I32 {
        (sum * b_scales).mul_add(simd.splat(self.scale), total.as_floats()).to_bits()
    }

    /// How many there are in `depth` values of K, if each but the last has `size`. A size of zero means none.
    #[inline]
    pub fn count(depth: usize, size: usize) -> usize {
        if size == 0 { 0 } else { depth.div_ceil(size) }
    }
}

/// Where a prepared block goes. Every part is this thread's own.
pub struct Room {
    /// Rows of words, each with a vector to spare.
    pub words: *mut u8,
    pub stride: usize,
    /// For each run of a window that is read in place, its address in every row.
    pub run_starts: *mut *const u8,
    /// [`staging_bytes`] of memory.
    pub staging: *mut u8,
    /// One for each row, kept from block to block.
    pub states: *mut RowState,
    /// Row after row.
    pub folds: *mut Fold,
}

/// The rows that are converted together: a transposed A is read in whole vectors.
fn band_rows(matrix: &RawMatrix) -> usize {
    if matrix.has_dense_rows() { 1 } else { MAX_LANES }
}

/// A row of floats or bytes with room for a vector to spill over.
fn staged_len(depth: usize) -> usize {
    depth.next_multiple_of(MAX_LANES) + MAX_LANES
}

/// The memory for a band of floats and a row of bytes.
pub fn staging_bytes(matrix: &RawMatrix, depth: usize) -> usize {
    staged_len(depth) * (band_rows(matrix) * WORD + 1)
}

/// Prepares some rows over a block of K. The blocks of a row come in order, and the flag marks the first.
///
/// # Safety
/// The CPU has the function's level, A is readable, and the room is as planned.
pub type PrepareFn = unsafe fn(&Activations, Range<usize>, Range<usize>, bool, &Room);

/// A [`PrepareFn`].
pub unsafe fn prepare<S: Simd>(
    a: &Activations,
    rows: Range<usize>,
    depth: Range<usize>,
    is_first: bool,
    room: &Room,
) {
    let block = a.matrix.window(rows.start, depth.start, rows.len(), depth.len());
    // SAFETY: the caller vouches for the level and the memory.
    unsafe {
        if a.word == Word::F32 && a.compute_type.is_float() {
            return rows::load::<S>(&block, Rows { start: room.words.cast(), stride: room.stride / WORD });
        }
        let staged = Rows { start: room.staging.cast(), stride: staged_len(depth.len()) };
        let spare_bytes = staged.at(band_rows(&block), 0).cast::<u8>();
        let has_bytes = a.word.is_integer() && !block.data_type.is_float() && block.has_dense_rows();
        let has_floats = block.data_type == F32 && block.has_dense_rows();

        if has_bytes && a.word == Word::Quad && a.fold == 0 {
            return copy_bytes::<S>(a, &block, rows.start, is_first, room);
        }
        on_level!(|simd: S| for band in chunks(0..rows.len(), band_rows(&block)) {
            if !has_bytes && !has_floats {
                rows::load::<S>(&block.window(band.start, 0, band.len(), block.cols), staged);
            }
            for index in band.clone() {
                let values = if has_bytes || has_floats {
                    block.at(index, 0)
                } else {
                    staged.at(index - band.start, 0).cast()
                };
                let words = room.words.add(index * room.stride);
                if a.word == Word::Bf16 {
                    for i in (0..depth.len()).step_by(S::LANES) {
                        elements::store(
                            simd,
                            Bf16,
                            words.add(2 * i),
                            simd.load(values.cast::<f32>().add(i)),
                            S::LANES,
                        );
                    }
                    continue;
                }
                if is_first {
                    room.states
                        .add(index)
                        .write(RowState { grid: a.given_grid(rows.start + index, 0), sum: 0 });
                }
                let row = Row {
                    a,
                    index: rows.start + index,
                    depth: depth.clone(),
                    values,
                    has_bytes,
                    target: if a.word == Word::Pair { spare_bytes } else { words },
                    folds: room.folds.wrapping_add(index * Fold::count(depth.len(), a.fold)),
                };
                row.encode(simd, &mut *room.states.add(index));
                if a.word == Word::Pair {
                    widen(
                        from_raw_parts(spare_bytes.cast(), depth.len().div_ceil(4)),
                        from_raw_parts_mut(words.cast(), depth.len().div_ceil(4)),
                    );
                }
            }
        });
    }
}

/// Prepares bytes that have one grid for each row, in a single pass.
#[inline(never)]
unsafe fn copy_bytes<S: Simd>(
    a: &Activations,
    block: &RawMatrix,
    first_row: usize,
    is_first: bool,
    room: &Room,
) {
    let (flip, words) = (a.flip(), block.cols / WORD);
    // SAFETY: as for `PrepareFn`.
    unsafe {
        on_level!(|simd: S| for row in 0..block.rows {
            let (from, to) = (block.at(row, 0), room.words.add(row * room.stride));
            let (flips, mut sums) = (simd.splat_int(i32::from_ne_bytes([flip; WORD])), simd.splat_int(0));
            for_vectors!(S, words, |i, count| {
                let quads = (elements::load_bits(simd, F32, from.add(i * WORD), count) ^ flips).as_floats();
                let quads = elements::pad(simd, quads, count, 0.0);
                simd.store(to.add(i * WORD).cast(), quads);
                sums = sums + sum_quads(simd, quads.to_bits())
            });
            // Zeros fill the last step.
            let (mut last, mut sum) = ([0; WORD], sums.sum());
            for (code, col) in last.iter_mut().zip(words * WORD..block.cols) {
                *code = from.add(col).read() ^ flip;
                sum += i32::from(code.cast_signed());
            }
            to.add(words * WORD).cast::<[u8; WORD]>().write(last);

            let state = room.states.add(row);
            state.write(match is_first {
                true => RowState { grid: a.given_grid(first_row + row, 0), sum },
                false => RowState { sum: (*state).sum.wrapping_add(sum), ..*state },
            });
        });
    }
}

impl Activations {
    /// What turns one of its integers into s8.
    #[inline(always)]
    fn flip(&self) -> u8 {
        if self.compute_type == U8 { 0x80 } else { 0 }
    }

    /// The grid of a group, unless it comes from the group's own range.
    #[inline(always)]
    unsafe fn given_grid(&self, row: usize, group: usize) -> Grid {
        // SAFETY: the tables are checked views.
        let read = |table: RawMatrix| unsafe {
            elements::read(&table, row.min(table.rows - 1), group.min(table.cols.max(1) - 1))
        };
        self.tensor_grid.unwrap_or_else(|| Grid {
            scale: self.scales.map_or(1.0, |scales| read(scales) as f32),
            zero_point: self.zero_points.map_or(0, |zero_points| read(zero_points) as i32),
        })
    }
}

/// One row of a block that has integers, or is to have them. Its methods are as unsafe as [`PrepareFn`].
struct Row<'a> {
    a: &'a Activations,
    index: usize,
    depth: Range<usize>,
    /// Floats, unless `has_bytes`.
    values: *const u8,
    has_bytes: bool,
    /// For s8, or for the floats that they stand for if the arithmetic is not integer.
    target: *mut u8,
    folds: *mut Fold,
}

impl Row<'_> {
    #[inline(always)]
    unsafe fn encode<S: Simd>(&self, simd: S, state: &mut RowState) {
        let (a, len) = (self.a, self.depth.len());
        let (mut done, mut fold, mut group) = (0, self.folds, self.depth.start / a.group);
        // SAFETY: as for `PrepareFn`.
        unsafe {
            let own_scales = a.encoding.own_scales().filter(|_| a.tensor_grid.is_none());
            let suits_lanes = a.compute_type == S8 && a.fold == a.group && a.group.is_multiple_of(S::LANES);
            if let (Some((_, scale_type)), true) = (own_scales, suits_lanes) {
                let groups =
                    Groups { values: self.values.cast(), count: len / a.group, size: a.group, scale_type };
                groups.quantize::<S>(self.target, self.folds, a.b_midpoint);
                (done, fold, group) = (groups.count * a.group, fold.add(groups.count), group + groups.count);
            }
            let unsummed = done;
            while done < len {
                let (start, end) = (group * a.group, len.min((group + 1) * a.group - self.depth.start));
                if start == self.depth.start + done {
                    let size = a.group.min(a.matrix.cols - start);
                    state.grid = match own_scales {
                        Some((_, scale_type)) => match end - done == size {
                            true => Bounds::of_values(simd, self.values.cast::<f32>().add(done), size),
                            false => Bounds::of_matrix::<S>(&a.matrix.window(self.index, start, 1, size)),
                        }
                        .grid(a.compute_type, scale_type),
                        None => a.given_grid(self.index, group),
                    };
                }
                self.encode_run(simd, done..end, state.grid);
                if a.fold > 0 {
                    for _ in (done..end).step_by(a.fold) {
                        (&raw mut (*fold).scale).write(state.grid.scale);
                        fold = fold.add(1);
                    }
                }
                (done, group) = (end, group + 1);
            }

            // Zeros fill the last step.
            if !a.word.is_integer() {
                return self.target.cast::<f32>().add(len).write_bytes(0, 3);
            }
            self.target.add(len).write_bytes(0, 3);
            if a.fold == 0 {
                state.sum = state.sum.wrapping_add(sum_bytes(simd, self.target, len));
                return;
            }
            for values in chunks(unsummed..len, a.fold) {
                let sum = sum_bytes(simd, self.target.add(values.start), values.len());
                let fold = self.folds.add(values.start / a.fold);
                fold.write(Fold::new((*fold).scale, sum, a.b_midpoint));
            }
        }
    }

    /// Encodes values that share a grid. Up to a vector after them is overwritten.
    #[inline(always)]
    unsafe fn encode_run<S: Simd>(&self, simd: S, run: Range<usize>, grid: Grid) {
        let (a, flip) = (self.a, self.a.flip());
        let (scale, zero_point) = (simd.splat(grid.scale), simd.splat(grid.zero_point as f32));
        // SAFETY: as for `PrepareFn`.
        unsafe {
            if self.has_bytes {
                let target = from_raw_parts_mut(self.target.add(run.start), run.len());
                for (code, value) in
                    target.iter_mut().zip(from_raw_parts(self.values.add(run.start), run.len()))
                {
                    *code = value ^ flip;
                }
                return;
            }
            for_vectors!(S, run.len(), |i, count| {
                let i = run.start + i;
                let x = elements::load_floats(simd, F32, self.values.add(i * WORD), count);
                let integers = match a.encoding {
                    Encoding::AsStored => x.to_int(),
                    _ => elements::encode(simd, a.compute_type, x / scale, zero_point).to_bits(),
                };
                if a.word.is_integer() {
                    elements::store(
                        simd,
                        S8,
                        self.target.add(i),
                        (integers ^ simd.splat_int(flip.into())).as_floats(),
                        S::LANES,
                    );
                } else {
                    simd.store(self.target.cast::<f32>().add(i), (integers.to_float() - zero_point) * scale);
                }
            });
        }
    }
}

/// The sum of `len` of s8, which are padded with zeros to a whole word.
#[inline(always)]
unsafe fn sum_bytes<S: Simd>(simd: S, bytes: *const u8, len: usize) -> i32 {
    let mut sums = simd.splat_int(0);
    for_vectors!(S, len.div_ceil(WORD), |i, count| {
        // SAFETY: the caller vouches for the memory.
        let quads = unsafe { elements::load_bits(simd, F32, bytes.add(i * WORD), count) };
        sums = sums + sum_quads(simd, quads)
    });
    sums.sum()
}

/// The sum of the four s8 in each lane.
#[inline(always)]
fn sum_quads<S: Simd>(simd: S, quads: S::I32) -> S::I32 {
    simd.splat_int(0x0101_0101).dot_small_bytes(quads).dot_pairs(simd.splat_int(0x1_0001))
}

/// Quads of s8 into the order of [`Word::Pair`].
#[inline(always)]
fn widen(quads: &[[i8; 4]], pairs: &mut [[i16; 4]]) {
    for (pairs, &[a, b, c, d]) in pairs.iter_mut().zip(quads) {
        *pairs = [a.into(), c.into(), b.into(), d.into()];
    }
}
