//! Attention for a few rows, which is bound by reading the keys and values, where they lie.
//!
//! A unit is one *segment* of a group's keys, and gives a partial result. Segments have a fixed length and
//! are merged in order, so threads change no bit.

use std::ops::Range;

use zendnnl_base::DataType::{self, F32};
use zendnnl_base::Result;
use zendnnl_base::attention::Checked;
use zendnnl_base::raw::RawMatrix;
use zendnnl_runtime::AlignedBuffer;
use zendnnl_simd::{Floats, MAX_LANES, Simd, math, prefetch};

use super::{Group, NO_SCORE, average, fallback, hiding_value, masked};
use crate::elements::{self, NonFinite, for_vectors};
use crate::eltwise::{Block, map_rows};
use crate::operator::{self, Operator, Work};
use crate::rows::Rows;
use crate::{Machine, Ran};

const SEGMENT: usize = 512;
/// A segment is read as this many runs of keys side by side, as memory is faster that way.
const STREAMS: usize = 4;
/// How far ahead each run is fetched, in bytes.
const DISTANCE: usize = 2048;

/// # Safety
/// The output is writable and in no other use, and keys and values have dense rows.
pub unsafe fn run(machine: &Machine, problem: &Checked) -> Result<Ran> {
    let (groups, rows) = (Group::count(problem), Group::rows(problem));
    let keys = Group::visible(problem, rows - 1);
    let [size, value_size] =
        [problem.key, problem.value].map(|tensor| tensor.cols().next_multiple_of(MAX_LANES));
    let mut job = Job {
        problem,
        rows,
        keys,
        size,
        value_size,
        segments: keys.div_ceil(SEGMENT).max(1),
        partials: None,
    };
    let units = groups * job.segments;
    if job.segments > 1 {
        let bytes = F32.bytes_for(units.saturating_mul(job.partial_len()));
        job.partials = Some(AlignedBuffer::new(bytes, "the partial results of attention")?);
    }

    let (name, fallback_len) = ("attention:decode", fallback::scratch_len(problem));
    let scratch = rows * (size + 2 * SEGMENT) + job.partial_len() + fallback_len;
    let cycles = (groups * (rows + 2)) as f64 * keys as f64 * (size + value_size) as f64 / 12.0;
    // SAFETY: the caller vouches for the operands. The second step needs no more scratch memory, so it cannot fail.
    unsafe {
        let ran = operator::run(machine, &job, Work { name, units, cycles, scratch })?;
        if job.partials.is_some() {
            let cycles = (units * job.partial_len()) as f64 / 4.0;
            operator::run(
                machine,
                &Merge(&job),
                Work { name, units: groups, cycles, scratch: fallback_len },
            )?;
        }
        Ok(ran)
    }
}

/// The methods are as unsafe as [`Operator::run`].
struct Job<'a> {
    problem: &'a Checked,
    rows: usize,
    keys: usize,
    /// Of keys and of values, in whole vectors.
    size: usize,
    value_size: usize,
    segments: usize,
    /// That of each unit, unless a group has only one. A row of one is its weighted values, and then a
    /// vector of its greatest score and one of the sum of its weights.
    partials: Option<AlignedBuffer>,
}

impl Operator for Job<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, units: Range<usize>, scratch: *mut f32) {
        let queries = Rows { start: scratch, stride: self.size };
        let scores = Rows { start: queries.at(self.rows, 0), stride: SEGMENT };
        let masks = Rows { start: scores.at(self.rows, 0), stride: SEGMENT };
        let own_partial = self.partial_at(masks.at(self.rows, 0));
        for unit in units {
            let (group, first) =
                (Group::new(self.problem, unit / self.segments), unit % self.segments * SEGMENT);
            let (rows, segment) = (0..self.rows, first..self.keys.min(first + SEGMENT));
            let [keys, values] = group.keys_and_values(&segment);
            let partial = self.partial(unit).unwrap_or(own_partial);
            // SAFETY: as for `Operator::run`.
            unsafe {
                group.load::<S>(&self.problem.query, &rows, &(0..keys.cols), queries);
                for_type!(t = keys.data_type, [F32, Bf16, F16] => self.score(simd, t, &keys, queries, scores));
                if let Some(mask) = &self.problem.mask {
                    group.load::<S>(mask, &rows, &segment, masks);
                }
                for row in rows {
                    let seen = Group::visible(self.problem, row).clamp(segment.start, segment.end) - first;
                    self.weigh(
                        simd,
                        scores.at(row, 0),
                        masks.at(row, 0),
                        seen..segment.len(),
                        partial.at(row, 0),
                    );
                }
                for_type!(t = values.data_type, [F32, Bf16, F16] => self.add_values(simd, t, &values, scores, partial));
                if Group::may_hide(self.problem, 0, segment.end) && !self.has_finite_sums(simd, partial) {
                    self.sum_visible_values::<S>(values, first, masks, scores, partial);
                }
                if self.partials.is_none() {
                    self.merge(simd, &group, partial, own_partial.at(self.rows, 0));
                }
            }
        }
    }
}

/// Runs `$body` for every row of `$matrix`, with an array `$rows` of their numbers and addresses:
/// one from each stream, and at the end those that are left over, one by one.
macro_rules! for_streams {
    ($matrix:expr, |$rows:ident| $body:expr) => {{
        let (matrix, run): (&RawMatrix, usize) = ($matrix, $matrix.rows / STREAMS);
        let (start, stride) = (matrix.at(0, 0).cast_const(), matrix.data_type.bytes_for(matrix.row_stride));
        for first in 0..run {
            let mut $rows = [(0, start); STREAMS];
            for stream in 0..STREAMS {
                $rows[stream] = (stream * run + first, start.add((stream * run + first) * stride));
            }
            $body;
        }
        for row in STREAMS * run..matrix.rows {
            let $rows = [(row, start.add(row * stride))];
            $body;
        }
    }};
}

/// From a place in a row to the same one in the row that is fetched meanwhile.
#[inline]
fn lead(matrix: &RawMatrix) -> usize {
    let bytes = |elements| matrix.data_type.bytes_for(elements);
    DISTANCE.div_ceil(bytes(matrix.cols).max(1)).wrapping_mul(bytes(matrix.row_stride))
}

impl Job<'_> {
    fn partial_len(&self) -> usize {
        self.rows * (self.value_size + 2 * MAX_LANES)
    }

    #[inline]
    fn partial_at(&self, start: *mut f32) -> Rows {
        Rows { start, stride: self.value_size + 2 * MAX_LANES }
    }

    #[inline]
    fn partial(&self, unit: usize) -> Option<Rows> {
        let start = self.partials.as_ref()?.start().cast::<f32>();
        Some(self.partial_at(start.wrapping_add(unit * self.partial_len())))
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
        let dots = Dots { simd, data_type, size: keys.cols, lead: lead(keys), queries, scores };
        // SAFETY: as for `Operator::run`.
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

    /// Turns a row's scores into weights, with none for the keys in `hidden`, and starts its partial result.
    #[inline(always)]
    unsafe fn weigh<S: Simd>(
        &self,
        simd: S,
        scores: *mut f32,
        mask: *const f32,
        hidden: Range<usize>,
        partial: *mut f32,
    ) {
        let (mut greatest, mut total) = (simd.splat(NO_SCORE), simd.splat(0.0));
        // SAFETY: as for `Operator::run`.
        unsafe {
            for_vectors!(S, hidden.start, |i, count| {
                let mut score = elements::load_floats(simd, F32, scores.add(i).cast(), count)
                    * simd.splat(self.problem.scale);
                if let Some(tensor) = &self.problem.mask {
                    score = masked(simd, tensor, score, simd.load(mask.add(i)));
                }
                score = elements::pad(simd, score, count, f32::NEG_INFINITY);
                simd.store(scores.add(i), score);
                greatest = score.max(greatest)
            });
            let greatest = simd.splat(greatest.largest());
            for_accuracy!(accuracy = self.problem.accuracy => for i in (0..hidden.start).step_by(S::LANES) {
                let weight = math::exp_of_non_positive(simd, accuracy, simd.load(scores.add(i)) - greatest, 0);
                simd.store(scores.add(i), weight);
                total = total + weight;
            });
            scores.add(hidden.start).write_bytes(0, hidden.len());

            partial.write_bytes(0, self.value_size);
            simd.store(partial.add(self.value_size), greatest);
            simd.store(partial.add(self.value_size + MAX_LANES), simd.splat(total.sum()));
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
        let (size, lead) = (values.cols, lead(values));
        // SAFETY: as for `Operator::run`.
        unsafe {
            for_streams!(values, |values| for_vectors!(S, size, |col, count| {
                let vectors = load_each(simd, data_type, values, col, count, lead);
                for row in 0..self.rows {
                    let mut sum = simd.load(sums.at(row, col));
                    for i in 0..values.len() {
                        sum = vectors[i].mul_add(simd.splat(*weights.at(row, values[i].0)), sum);
                    }
                    simd.store(sums.at(row, col), sum);
                }
            }));
        }
    }

    #[inline(always)]
    unsafe fn has_finite_sums<S: Simd>(&self, simd: S, partial: Rows) -> bool {
        let mut non_finite = NonFinite::new(simd);
        for row in 0..self.rows {
            for col in (0..self.value_size).step_by(S::LANES) {
                // SAFETY: each row of a partial result starts with this many sums, in whole vectors.
                non_finite.note(unsafe { simd.load(partial.at(row, col)) });
            }
        }
        !non_finite.any()
    }

    /// Replaces the sums of [`add_values`](Self::add_values) by those of the keys that each row sees, in the
    /// same order. The values are those of the keys from `first` on.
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
        // SAFETY: each row has a weight and, if there is a mask, an entry of it for each of these values,
        // and sums in whole vectors.
        unsafe {
            on_level!(|simd: S| for row in 0..self.rows {
                let seen = Group::visible(self.problem, row).saturating_sub(first);
                sums.at(row, 0).write_bytes(0, self.value_size);
                for_streams!(&values, |streams| for (key, value) in streams {
                    if key >= seen || hiding.is_some_and(|hiding| *masks.at(row, key) == hiding) {
                        continue;
                    }
                    let weight = simd.splat(*weights.at(row, key));
                    for_vectors!(S, values.cols, |col, count| {
                        let x = elements::load_floats(
                            simd,
                            data_type,
                            value.add(data_type.bytes_for(col)),
                            count,
                        );
                        simd.store(sums.at(row, col), x.mul_add(weight, simd.load(sums.at(row, col))))
                    });
                });
            });
        }
    }

    /// Adds a group's partial results to the first of them, and stores the output. `scratch` is for the [`fallback`].
    #[inline(always)]
    unsafe fn merge<S: Simd>(&self, simd: S, group: &Group<'_>, first: Rows, scratch: *mut f32) {
        for row in 0..self.rows {
            let part = |segment: usize| Rows { start: first.at(segment * self.rows + row, 0), stride: 0 };
            let block = Block { to: part(0), rows: 1, width: self.value_size };
            // SAFETY: as for `Operator::run`.
            unsafe {
                let (mut greatest, mut total) = (simd.splat(NO_SCORE), simd.splat(0.0));
                for segment in 0..self.segments {
                    greatest = simd.load(part(segment).at(0, self.value_size)).max(greatest);
                }
                for segment in 0..self.segments {
                    let gap = simd.load(part(segment).at(0, self.value_size)) - greatest;
                    let shrink = math::exp_of_non_positive(simd, self.problem.accuracy, gap, 0);
                    total =
                        simd.load(part(segment).at(0, self.value_size + MAX_LANES)).mul_add(shrink, total);
                    map_rows!(simd: S, block, [sum = block.to, more = part(segment)] => {
                        if segment == 0 { sum * shrink } else { more.mul_add(shrink, sum) }
                    });
                }
                let mut non_finite = NonFinite::new(simd);
                map_rows!(simd: S, block, [sum = block.to] => non_finite.note(average(simd, sum, total)));
                // One reduction finds both NaN and a total of zero.
                let check = (non_finite.lanes() + total).sum();
                if check.is_nan() || check == 0.0 {
                    fallback::attend::<S>(group, row, block.to.start, scratch);
                }
            }
        }
        // SAFETY: as for `Operator::run`.
        unsafe { group.store(simd, first, &(0..self.rows)) };
    }
}

/// The second step, in which a unit is a group.
struct Merge<'a>(&'a Job<'a>);

impl Operator for Merge<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, groups: Range<usize>, scratch: *mut f32) {
        for group in groups {
            let first = self.0.partial(group * self.0.segments).expect("there are partial results to merge");
            // SAFETY: as for `Operator::run`.
            unsafe { self.0.merge(simd, &Group::new(self.0.problem, group), first, scratch) };
        }
    }
}

/// Dot products of queries and keys of a constant type.
struct Dots<S> {
    simd: S,
    data_type: DataType,
    size: usize,
    lead: usize,
    queries: Rows,
    scores: Rows,
}

impl<S: Simd> Dots<S> {
    #[inline(always)]
    unsafe fn run<const ROWS: usize, const KEYS: usize>(
        &self,
        first_row: usize,
        keys: [(usize, *const u8); KEYS],
    ) {
        let (simd, mut sums) = (self.simd, [[self.simd.splat(0.0); KEYS]; ROWS]);
        // SAFETY: as for `Operator::run`.
        unsafe {
            for_vectors!(S, self.size, |col, count| {
                let vectors = load_each(simd, self.data_type, keys, col, count, self.lead);
                for row in 0..ROWS {
                    let query =
                        elements::pad(simd, simd.load(self.queries.at(first_row + row, col)), count, 0.0);
                    for key in 0..KEYS {
                        sums[row][key] = query.mul_add(vectors[key], sums[row][key]);
                    }
                }
            });
            for row in 0..ROWS {
                for key in 0..KEYS {
                    self.scores.at(first_row + row, keys[key].0).write(sums[row][key].sum());
                }
            }
        }
    }
}

/// One vector of each of some rows. What lies `lead` bytes further on is fetched.
#[inline(always)]
unsafe fn load_each<S: Simd, const N: usize>(
    simd: S,
    data_type: DataType,
    rows: [(usize, *const u8); N],
    col: usize,
    count: usize,
    lead: usize,
) -> [S::F32; N] {
    let mut vectors = [simd.splat(0.0); N];
    for i in 0..N {
        let address = rows[i].1.wrapping_add(col * data_type.bytes_for(1));
        prefetch(address.wrapping_add(lead));
        // SAFETY: the caller vouches for the rows.
        vectors[i] = unsafe { elements::load_floats(simd, data_type, address, count) };
    }
    vectors
}
