//! Attention for a few query rows, which is bound by reading the keys and values. They are read where they lie.
//!
//! A unit is one *segment* of a group's keys, and gives a partial result, as in flash decoding. Segments have a fixed
//! length and are merged in order, so the number of threads changes no bit.

use std::ops::Range;

use zendnnl_base::DataType;
use zendnnl_base::Result;
use zendnnl_base::attention::Checked;
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::io::{self, NonFinite};
use zendnnl_simd::{
    Floats, MAX_LANES, Simd, for_accuracy, for_type, for_vectors, math, prefetch_l2, with_target,
};
use zendnnl_util::parallel::{self, Operator, Work};
use zendnnl_util::scratch::{OwnedScratch, Region, Scratch, ScratchLayout};
use zendnnl_util::{Block, KernelInfo, Machine, Rows, Span, map_rows};

use super::fallback::Fallback;
use super::{Group, NO_SCORE, average, hiding_value, masked};

/// The keys in a segment.
const SEGMENT: usize = 512;
/// A segment is read as this many streams of keys side by side, as memory is faster that way.
const STREAMS: usize = 4;
/// How many bytes ahead each stream is prefetched.
const PREFETCH_DISTANCE: usize = 2048;

/// # Safety
/// The inputs are readable, the output is writable and in no other use, and keys and values have contiguous rows.
pub unsafe fn run(machine: &Machine, problem: &Checked) -> Result<KernelInfo> {
    let (groups, rows) = (Group::count(problem), Group::rows(problem));
    let keys = Group::visible(problem, rows - 1);
    let [key_width, value_width] =
        [problem.key, problem.value].map(|tensor| tensor.cols().next_multiple_of(MAX_LANES));
    let (segments, partial_len) = (keys.div_ceil(SEGMENT).max(1), rows * partial_stride(value_width));
    let units = groups * segments;
    let mut shared = ScratchLayout::default();
    let region = shared.reserve(units.saturating_mul(partial_len));
    let partials = (segments > 1).then(|| shared.allocate("the partial results of attention")).transpose()?;

    let mut scratch = ScratchLayout::default();
    let op = Decode {
        problem,
        rows,
        keys,
        key_width,
        value_width,
        segments,
        partials: partials.map(|memory| (memory, region)),
        queries: scratch.reserve(rows * key_width),
        scores: scratch.reserve(rows * SEGMENT),
        masks: scratch.reserve(rows * SEGMENT),
        own_partial: scratch.reserve(partial_len),
        fallback: Fallback::new(machine, problem, &mut scratch),
    };
    let cycles = (groups * (rows + 2)) as f64 * keys as f64 * (key_width + value_width) as f64 / 12.0;
    let work = Work { name: "attention:decode", units, cycles, scratch: &scratch };
    // SAFETY: the merge reads only what the first step wrote. It needs no more scratch memory, so it cannot fail.
    unsafe {
        let info = parallel::run(machine, &op, work)?;
        if op.partials.is_some() {
            parallel::run(
                machine,
                &Merge(&op),
                Work { units: groups, cycles: (units * partial_len) as f64 / 4.0, ..work },
            )?;
        }
        Ok(info)
    }
}

/// A row of a partial result is its weighted sum of values, then a vector of its maximum score, and then a vector of
/// the sum of its weights.
#[inline]
fn partial_stride(value_width: usize) -> usize {
    value_width + 2 * MAX_LANES
}

struct Decode<'a> {
    problem: &'a Checked,
    rows: usize,
    keys: usize,
    /// The sizes of a key and of a value, in whole vectors.
    key_width: usize,
    value_width: usize,
    segments: usize,
    /// The partial result of each unit, unless a group has only one segment.
    partials: Option<(OwnedScratch, Region<f32>)>,
    queries: Region<f32>,
    /// Each row's scores for a segment, which then become its weights.
    scores: Region<f32>,
    masks: Region<f32>,
    /// The partial result of a group that has only one segment.
    own_partial: Region<f32>,
    fallback: Fallback<'a>,
}

impl Operator for Decode<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, units: Range<usize>, scratch: Scratch) {
        let queries = Rows::new(scratch.get(self.queries), self.key_width);
        let [scores, masks] = [self.scores, self.masks].map(|region| Rows::new(scratch.get(region), SEGMENT));
        let own_partial = Rows::new(scratch.get(self.own_partial), partial_stride(self.value_width));
        for unit in units {
            let (group, first) =
                (Group::new(self.problem, unit / self.segments), unit % self.segments * SEGMENT);
            let (rows, segment) = (0..self.rows, first..self.keys.min(first + SEGMENT));
            let [keys, values] = group.keys_and_values(&segment);
            let partial = self.shared_partial(unit).unwrap_or(own_partial);
            // SAFETY: each region holds the group's rows for one segment, and is written before it is read. The partial
            // result belongs to this unit alone.
            unsafe {
                group.load::<S>(&self.problem.query, &rows, &(0..keys.cols), queries);
                for_type!(t = keys.data_type, [F32, Bf16, F16] => self.score(simd, t, &keys, queries, scores));
                if let Some(mask) = &self.problem.mask {
                    group.load::<S>(mask, &rows, &segment, masks);
                }
                for row in rows {
                    let visible = Group::visible(self.problem, row).clamp(segment.start, segment.end) - first;
                    self.softmax(
                        simd,
                        scores.row(row),
                        masks.row(row),
                        visible..segment.len(),
                        partial.row(row),
                    );
                }
                for_type!(t = values.data_type, [F32, Bf16, F16] => self.add_values(simd, t, &values, scores, partial));
                if Group::may_hide(self.problem, 0, segment.end) && !self.has_finite_sums(simd, partial) {
                    self.sum_visible_values::<S>(values, first, masks, scores, partial);
                }
                if self.partials.is_none() {
                    self.merge(simd, &group, partial, scratch);
                }
            }
        }
    }
}

/// Runs `$body` for every row of `$matrix`, with an array `$rows` of their numbers and addresses: one row from each
/// stream, and at the end those that are left over, one by one.
macro_rules! for_streams {
    ($matrix:expr, |$rows:ident| $body:expr) => {{
        let (matrix, len): (&RawMatrix, usize) = ($matrix, $matrix.rows / STREAMS);
        let (start, stride) = (matrix.at(0, 0).cast_const(), matrix.data_type.bytes_for(matrix.row_stride));
        for first in 0..len {
            let mut $rows = [(0, start); STREAMS];
            for stream in 0..STREAMS {
                $rows[stream] = (stream * len + first, start.add((stream * len + first) * stride));
            }
            $body;
        }
        for row in STREAMS * len..matrix.rows {
            let $rows = [(row, start.add(row * stride))];
            $body;
        }
    }};
}

/// The bytes from an element to the same column of the row that is prefetched meanwhile.
#[inline]
fn prefetch_offset(matrix: &RawMatrix) -> usize {
    let bytes = |elements| matrix.data_type.bytes_for(elements);
    PREFETCH_DISTANCE.div_ceil(bytes(matrix.cols).max(1)).wrapping_mul(bytes(matrix.row_stride))
}

/// # Safety
/// For every unsafe method: the keys and values are those of one segment, with a constant type. The scores, the masks and
/// the partial result each have the group's rows.
impl Decode<'_> {
    /// The partial results from a unit's on.
    #[inline]
    fn shared_partial(&self, unit: usize) -> Option<Rows> {
        let (memory, region) = self.partials.as_ref()?;
        Some(Rows::new(memory.get(*region), partial_stride(self.value_width)).skip(unit * self.rows, 0))
    }

    #[inline(always)]
    unsafe fn score<S: Simd>(
        &self,
        simd: S,
        data_type: DataType,
        keys: &RawMatrix,
        queries: Rows,
        scores: Rows,
    ) {
        let dots =
            Dots { simd, data_type, len: keys.cols, prefetch_offset: prefetch_offset(keys), queries, scores };
        // SAFETY: each row is one of the group's, and each key one of the segment's.
        unsafe {
            for_streams!(keys, |keys| {
                for pair in 0..self.rows / 2 {
                    dots.run::<2, _>(2 * pair, keys);
                }
                if self.rows % 2 == 1 {
                    dots.run::<1, _>(self.rows - 1, keys);
                }
            });
        }
    }

    /// Turns a row's scores into weights, which are zero for the keys in `hidden`, and starts its partial result.
    #[inline(always)]
    unsafe fn softmax<S: Simd>(
        &self,
        simd: S,
        scores: Span<f32>,
        mask: Span<f32>,
        hidden: Range<usize>,
        partial: Span<f32>,
    ) {
        let (mut max, mut total) = (simd.splat(NO_SCORE), simd.splat(0.0));
        // SAFETY: a segment is whole vectors, so the last vector of the visible keys ends within the row.
        unsafe {
            for_vectors!(S, hidden.start, |i, count| {
                let mut score = scores.load_first(simd, i, count) * simd.splat(self.problem.scale);
                if let Some(tensor) = &self.problem.mask {
                    score = masked(simd, tensor, score, mask.load(simd, i));
                }
                score = io::pad(simd, score, count, f32::NEG_INFINITY);
                scores.store(simd, i, score);
                max = score.max(max)
            });
            let max = simd.splat(max.largest());
            for_accuracy!(accuracy = self.problem.accuracy => for i in (0..hidden.start).step_by(S::LANES) {
                let weight = math::exp_of_non_positive(simd, accuracy, scores.load(simd, i) - max, 0);
                scores.store(simd, i, weight);
                total = total + weight;
            });
            scores.skip(hidden.start).zero(hidden.len());

            partial.zero(self.value_width);
            partial.store(simd, self.value_width, max);
            partial.store(simd, self.value_width + MAX_LANES, simd.splat(total.sum()));
        }
    }

    #[inline(always)]
    unsafe fn add_values<S: Simd>(
        &self,
        simd: S,
        data_type: DataType,
        values: &RawMatrix,
        weights: Rows,
        sums: Rows,
    ) {
        let (len, prefetch_offset) = (values.cols, prefetch_offset(values));
        // SAFETY: each row has a weight for each value, and sums in whole vectors.
        unsafe {
            for_streams!(values, |values| for_vectors!(S, len, |col, count| {
                let vectors = load_each(simd, data_type, values, col, count, prefetch_offset);
                for row in 0..self.rows {
                    let mut sum = sums.load(simd, row, col);
                    for i in 0..values.len() {
                        sum = vectors[i].mul_add(simd.splat(weights.row(row).read(values[i].0)), sum);
                    }
                    sums.store(simd, row, col, sum);
                }
            }));
        }
    }

    #[inline(always)]
    unsafe fn has_finite_sums<S: Simd>(&self, simd: S, partial: Rows) -> bool {
        let mut non_finite = NonFinite::new(simd);
        for row in 0..self.rows {
            for col in (0..self.value_width).step_by(S::LANES) {
                // SAFETY: each row of a partial result starts with this many sums, in whole vectors.
                non_finite.note(unsafe { partial.load(simd, row, col) });
            }
        }
        !non_finite.any()
    }

    /// Replaces the sums of [`add_values`](Self::add_values) by those over only the keys that each row sees, in the same
    /// order. The values are those of the keys from `first` on.
    #[cold]
    #[inline(never)]
    unsafe fn sum_visible_values<S: Simd>(
        &self,
        values: RawMatrix,
        first: usize,
        masks: Rows,
        weights: Rows,
        sums: Rows,
    ) {
        let (data_type, hiding) = (values.data_type, self.problem.mask.as_ref().map(hiding_value));
        // SAFETY: each row has a weight for each value, an entry of any mask too, and sums in whole vectors.
        unsafe {
            with_target!(|simd: S| for row in 0..self.rows {
                let visible = Group::visible(self.problem, row).saturating_sub(first);
                sums.row(row).zero(self.value_width);
                for_streams!(&values, |streams| for (key, value) in streams {
                    if key >= visible || hiding.is_some_and(|hiding| masks.row(row).read(key) == hiding) {
                        continue;
                    }
                    let weight = simd.splat(weights.row(row).read(key));
                    for_vectors!(S, values.cols, |col, count| {
                        let x = io::load_floats(simd, data_type, value.add(data_type.bytes_for(col)), count);
                        sums.store(simd, row, col, x.mul_add(weight, sums.load(simd, row, col)))
                    });
                });
            });
        }
    }

    /// Adds a group's partial results to the first of them, and stores the output.
    #[inline(always)]
    unsafe fn merge<S: Simd>(&self, simd: S, group: &Group<'_>, partials: Rows, scratch: Scratch) {
        for row in 0..self.rows {
            let partial = |segment: usize| partials.row(segment * self.rows + row);
            let block = Block::dense(partial(0), 1, self.value_width);
            // SAFETY: every segment of the group has written its partial result.
            unsafe {
                let (mut max, mut total) = (simd.splat(NO_SCORE), simd.splat(0.0));
                for segment in 0..self.segments {
                    max = partial(segment).load(simd, self.value_width).max(max);
                }
                for segment in 0..self.segments {
                    let shifted = partial(segment).load(simd, self.value_width) - max;
                    let rescale = math::exp_of_non_positive(simd, self.problem.accuracy, shifted, 0);
                    total = partial(segment).load(simd, self.value_width + MAX_LANES).mul_add(rescale, total);
                    map_rows!(simd: S, block, [sum = block.data, more = Rows::single(partial(segment))] => {
                        if segment == 0 { sum * rescale } else { more.mul_add(rescale, sum) }
                    });
                }
                let mut non_finite = NonFinite::new(simd);
                map_rows!(simd: S, block, [sum = block.data] => non_finite.note(average(simd, sum, total)));
                // One reduction finds both NaN and a total of zero.
                let check = (non_finite.lanes() + total).sum();
                if check.is_nan() || check == 0.0 {
                    self.fallback.attend(group, row, partial(0), scratch);
                }
            }
        }
        // SAFETY: the first partial result now holds the group's rows of the output.
        unsafe { group.store::<S>(partials, &(0..self.rows)) };
    }
}

/// The second step, in which a unit is a group.
struct Merge<'a>(&'a Decode<'a>);

impl Operator for Merge<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, groups: Range<usize>, scratch: Scratch) {
        for group in groups {
            let partials =
                self.0.shared_partial(group * self.0.segments).expect("there are partial results to merge");
            // SAFETY: the first step has ended, and this group is this thread's own.
            unsafe { self.0.merge(simd, &Group::new(self.0.problem, group), partials, scratch) };
        }
    }
}

/// Dot products of queries with keys of a constant type.
struct Dots<S> {
    simd: S,
    data_type: DataType,
    len: usize,
    prefetch_offset: usize,
    queries: Rows,
    scores: Rows,
}

impl<S: Simd> Dots<S> {
    /// # Safety
    /// The queries and the scores have `ROWS` rows from `first_row` on, and each key is readable.
    #[inline(always)]
    unsafe fn run<const ROWS: usize, const KEYS: usize>(
        &self,
        first_row: usize,
        keys: [(usize, *const u8); KEYS],
    ) {
        let (simd, mut acc) = (self.simd, [[self.simd.splat(0.0); KEYS]; ROWS]);
        // SAFETY: the queries are padded to whole vectors, and only `count` elements of a key are loaded.
        unsafe {
            for_vectors!(S, self.len, |col, count| {
                let vectors = load_each(simd, self.data_type, keys, col, count, self.prefetch_offset);
                for row in 0..ROWS {
                    let query = io::pad(simd, self.queries.load(simd, first_row + row, col), count, 0.0);
                    for key in 0..KEYS {
                        acc[row][key] = query.mul_add(vectors[key], acc[row][key]);
                    }
                }
            });
            for row in 0..ROWS {
                for key in 0..KEYS {
                    self.scores.row(first_row + row).write(keys[key].0, acc[row][key].sum());
                }
            }
        }
    }
}

/// Loads one vector of each of some rows, and prefetches what lies `prefetch_offset` bytes further on.
///
/// # Safety
/// Each row has `count` elements from `col` on.
#[inline(always)]
unsafe fn load_each<S: Simd, const N: usize>(
    simd: S,
    data_type: DataType,
    rows: [(usize, *const u8); N],
    col: usize,
    count: usize,
    prefetch_offset: usize,
) -> [S::F32; N] {
    let mut vectors = [simd.splat(0.0); N];
    for i in 0..N {
        let address = rows[i].1.wrapping_add(col * data_type.bytes_for(1));
        prefetch_l2(address.wrapping_add(prefetch_offset));
        // SAFETY: this loads those elements and no more.
        vectors[i] = unsafe { io::load_floats(simd, data_type, address, count) };
    }
    vectors
}
