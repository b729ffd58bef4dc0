//! Attention for a few query rows, as in flash decoding. Keys and values are read once, where they lie.
//!
//! A unit first lists the addresses of the keys in its segment, less the chunks that a mask hides from every row. So pages
//! cost nothing, and prefetching can run ahead across them. Each entry of that list is a *slot*.

use std::ops::Range;

use zendnnl_base::DataType::{self, *};
use zendnnl_base::attention::Checked;
use zendnnl_base::cache::RawCache;
use zendnnl_simd::io::{self, NonFinite};
use zendnnl_simd::{
    Floats, MAX_LANES, Simd, array_of, for_accuracy, for_type, math, opaque_pointer, with_target,
};
use zendnnl_util::scratch::{Region, ScratchLayout};
use zendnnl_util::{Machine, Rows, Span};

use super::mask::{CHUNK, Survey, masked};
use super::prefetch::{Lookahead, MAX_WINDOW, Prefetcher};
use super::scores::{capped, scaled, with_alibi, within};
use super::streams::{self, Streams};
use super::tiles::{self, QUAD, TILE_ROWS, Tokens, fold_four, fold_two};
use super::{NO_SCORE, Partial, Unit};

/// The keys in a segment.
pub const SEGMENT: usize = 256;
/// The stride of a row for each key of a segment. An odd number of cache lines spreads them over the sets of the cache.
const STRIDE: usize = SEGMENT + MAX_LANES;
/// The weight of a key that a row does not see. One that it sees, however faintly, has +0.
const HIDDEN: f32 = -0.0;

/// The regions are described in [`Segment`].
pub struct Decode {
    lookahead: Lookahead,
    addresses: Region<*const u8>,
    /// For [`Segment::upcoming`], unless that is a part of the addresses.
    reordered: Region<*const u8>,
    queries: Region<f32>,
    staged: Region<f32>,
    dots: Region<f32>,
    scores: Region<f32>,
    mask: Region<f32>,
    scales: Region<f32>,
    /// The partial result of a group that has only one segment.
    own_partial: Region<f32>,
}

impl Decode {
    /// Adds the regions for so many rows to a layout.
    pub fn new(machine: &Machine, problem: &Checked<'_>, rows: usize, scratch: &mut ScratchLayout) -> Self {
        let (width, once) =
            (problem.key.size.max(problem.value.size).next_multiple_of(MAX_LANES), rows.min(1));
        let token_bytes = problem.key.format.bytes_for(problem.key.size);
        Self {
            lookahead: Lookahead::new(machine.cpu.tuning, token_bytes),
            addresses: scratch.reserve(once * 2 * (SEGMENT + MAX_WINDOW)),
            reordered: scratch.reserve(once * 2 * SEGMENT),
            queries: scratch.reserve(rows.saturating_mul(width)),
            staged: scratch.reserve(width.saturating_mul(once * CHUNK)),
            dots: scratch.reserve(rows * QUAD * MAX_LANES),
            scores: scratch.reserve(rows * STRIDE),
            mask: scratch.reserve(if problem.mask.is_some() { rows * STRIDE } else { 0 }),
            scales: scratch.reserve(once * 2 * STRIDE),
            own_partial: scratch.reserve(Partial::len(problem, rows)),
        }
    }

    /// # Safety
    /// The conditions of [`Operator::run`](zendnnl_util::parallel::Operator::run) hold. The unit has all of its group's
    /// rows and up to a [`SEGMENT`] of keys, and keys and values have dense rows.
    #[inline(never)]
    pub unsafe fn run<S: Simd>(&self, unit: &Unit<'_>) {
        let (Unit { group, rows, keys, scratch, .. }, problem) = (unit, unit.group.problem);
        let rows_of = |region, stride| Rows::new(scratch.get(region), stride);
        let partial =
            unit.shared.unwrap_or_else(|| Partial::at(scratch.get(self.own_partial), problem, rows.len()));
        // SAFETY: each region holds the group's rows for one segment, and is written before it is read.
        unsafe {
            let survey = match &problem.mask {
                Some(mask) => Survey::new::<S>(group, mask, rows, keys, scratch.get(self.mask)),
                None => Survey::of_no_mask(keys.len()),
            };
            let mut segment = Segment {
                unit,
                lookahead: self.lookahead,
                upcoming: scratch.get(self.reordered),
                survey,
                slots: survey.seen.count_ones() as usize * CHUNK,
                addresses: scratch.get(self.addresses),
                queries: rows_of(self.queries, problem.key.size.next_multiple_of(MAX_LANES)),
                staged: scratch.get(self.staged),
                dots: rows_of(self.dots, QUAD * MAX_LANES),
                scores: rows_of(self.scores, STRIDE),
                mask: rows_of(self.mask, STRIDE),
                scales: rows_of(self.scales, STRIDE),
                partial,
            };
            partial.sums.data.zero(rows.len() * partial.sums.stride);
            let Segment { slots, addresses, .. } = segment;
            if slots > 0 {
                segment.load::<S>();
                segment.upcoming = segment.lookahead.order(addresses, 2 * slots, segment.upcoming);
                segment.score::<S>();
                segment.load_scales::<S>();
            }
            segment.softmax::<S>();
            segment.add_values::<S>();
            if unit.shared.is_none() {
                unit.merger.run::<S>(group, rows.clone(), partial, 1, *scratch);
            }
        }
    }
}

/// # Safety
/// For every unsafe method: the conditions of [`Decode::run`] hold, and the steps before it there have run.
#[derive(Clone, Copy)]
struct Segment<'a> {
    unit: &'a Unit<'a>,
    survey: Survey,
    /// The keys in the chunks that are seen. The last of those is filled up with its last key.
    slots: usize,
    /// The key of each slot, then the value of each, and then what is worth prefetching after them.
    addresses: Span<*const u8>,
    lookahead: Lookahead,
    /// For each key and value in that list, the token that is prefetched meanwhile.
    upcoming: Span<*const u8>,
    queries: Rows,
    /// Some keys or values, as f32.
    staged: Span<f32>,
    /// For each row, the dot products of a vector of slots on their way to being added up.
    dots: Rows,
    /// Each row's score for each slot, and then its weight.
    scores: Rows,
    /// Each row's entry for each key.
    mask: Rows,
    /// The scale of each key, and in a second row that of each value.
    scales: Rows,
    partial: Partial,
}

impl Segment<'_> {
    /// The first key of each chunk that is seen, counted from the segment's start.
    #[inline(always)]
    fn seen_chunks(&self) -> impl Iterator<Item = usize> + use<> {
        let mut left = self.survey.seen;
        std::iter::from_fn(move || {
            let chunk = (left != 0).then(|| left.trailing_zeros() as usize)?;
            left &= left - 1;
            Some(chunk * CHUNK)
        })
    }

    /// Lists the addresses, converts the queries and the mask, and prefetches the scales.
    #[inline(always)]
    unsafe fn load<S: Simd>(&self) {
        let (Unit { group, rows, keys, end, .. }, problem) = (self.unit, self.unit.group.problem);
        // SAFETY: the list has room for two segments and two windows, and the other regions for their rows.
        unsafe {
            for (index, cache) in [&problem.key, &problem.value].into_iter().enumerate() {
                let list = self.addresses.skip(index * self.slots);
                self.list(cache, keys, list, keys.len().next_multiple_of(CHUNK));
                for (slot, key) in
                    (0..).step_by(CHUNK).zip(self.seen_chunks()).filter(|(slot, key)| slot != key)
                {
                    list.skip(slot).copy_from(list.at(key, CHUNK), CHUNK);
                }
                group.prefetch_scales(cache, keys);
            }
            let window = self.lookahead.window;
            let ahead = if self.is_in_streams::<S>() { self.slots } else { window };
            let upcoming = keys.end.min(end - 1)..(*end).min(keys.end + ahead);
            self.list(&problem.key, &upcoming, self.addresses.skip(2 * self.slots), ahead.max(2 * window));

            group.load::<S>(&problem.query, rows, &(0..problem.key.size), self.queries);
            if problem.query.strides[3] == 0 {
                // A row that repeats one value is not padded with zeros.
                let size = problem.key.size;
                rows.clone()
                    .for_each(|row| self.queries.row(row).skip(size).zero(self.queries.stride - size));
            }
            if let Some(mask) = problem.mask.as_ref().filter(|_| self.survey.seen & self.survey.changed != 0)
            {
                group.load::<S>(mask, rows, keys, self.mask);
            }
        }
    }

    #[inline(always)]
    unsafe fn load_scales<S: Simd>(&self) {
        let (Unit { group, keys, .. }, problem) = (self.unit, self.unit.group.problem);
        for (index, cache) in [&problem.key, &problem.value].into_iter().enumerate() {
            if cache.scales.is_some() {
                // SAFETY: each row has room for a segment and a vector.
                unsafe {
                    self.scales.row(index).zero(STRIDE);
                    group.load_scales::<S>(cache, keys, self.scales.row(index));
                }
            }
        }
    }

    /// Writes the addresses of one or more keys or values, and repeats the last up to `len`.
    #[inline(always)]
    unsafe fn list(&self, cache: &RawCache, keys: &Range<usize>, to: Span<*const u8>, len: usize) {
        let (group, tensor) = (&self.unit.group, &cache.tensor);
        let [page_stride, stride] = [0, 2].map(|axis| tensor.data_type.bytes_for(tensor.strides[axis]));
        // SAFETY: there is room for `len` addresses.
        let (list, start) = (unsafe { to.slice_mut(len) }, tensor.at(&[0, group.key_head]).cast_const());
        for run in group.runs(keys) {
            let mut next = start.wrapping_add(run.page * page_stride + run.tokens.start * stride);
            // Pages are short, so whole chunks are worth their own loop, which has no remainder.
            let (chunks, rest) = list[run.offset..][..run.tokens.len()].as_chunks_mut::<CHUNK>();
            for chunk in chunks {
                *chunk = array_of!(index < CHUNK, max 16 => next.wrapping_add(index * stride));
                next = next.wrapping_add(CHUNK * stride);
            }
            for address in rest {
                (*address, next) = (next, opaque_pointer(next.wrapping_add(stride)));
            }
        }
        let last = list[keys.len() - 1];
        list[keys.len()..].fill(last);
    }

    /// The type in which the tokens of a cache are multiplied, and whether they are first converted to that. Converting in
    /// registers is faster unless many tiles of rows would repeat it.
    #[inline(always)]
    fn reading<S: Simd>(&self, cache: &RawCache) -> (DataType, bool) {
        match cache.format {
            _ if !cache.size.is_multiple_of(S::LANES) => (F32, true),
            F32 => (F32, false),
            // CPUs without FMA are too rare to be worth the code.
            Bf16 | F16 | S8 if S::FUSES && self.unit.rows.len() <= 3 * TILE_ROWS => (cache.format, false),
            _ => (F32, true),
        }
    }

    /// Whether [`Streams`] does the arithmetic.
    #[inline(always)]
    fn is_in_streams<S: Simd>(&self) -> bool {
        let problem = self.unit.group.problem;
        streams::suit::<S>(self.unit.rows.len())
            && !self.reading::<S>(&problem.key).1
            && !self.reading::<S>(&problem.value).1
    }

    /// The tokens of a cache, whose part of the list starts at `first`.
    #[inline(always)]
    fn streams(&self, cache: &RawCache, first: usize) -> Streams {
        Streams {
            addresses: self.addresses.skip(first),
            slots: self.slots,
            data_type: cache.format,
            len: cache.size,
        }
    }

    /// For the work on a cache, whose part of the list starts at `first`.
    #[inline(always)]
    fn prefetcher(&self, cache: &RawCache, first: usize) -> Prefetcher {
        self.lookahead.prefetcher(self.upcoming.skip(first), cache.format.bytes_for(cache.size))
    }

    #[inline(never)]
    unsafe fn score<S: Simd>(&self) {
        // SAFETY: each quad is in the list, and each row is one of the group's.
        unsafe {
            if self.is_in_streams::<S>() {
                return self
                    .streams(&self.unit.group.problem.key, 0)
                    .dot::<S>(self.queries.data, self.scores.data);
            }
            with_target!(|simd: S| {
                let (this, cache, rows) = (*self, self.unit.group.problem.key, self.unit.rows.len());
                let ((data_type, stages), quads) = (this.reading::<S>(&cache), S::LANES / QUAD);
                let (len, mut upcoming) = (cache.size.next_multiple_of(S::LANES), this.prefetcher(&cache, 0));
                for_type!(t = data_type, [F32, Bf16, F16, S8] => for vector in 0..this.slots / S::LANES {
                    // Each quad takes slots that are apart, so that folding the quads puts the slots in order.
                    for index in 0..quads {
                        let mut keys = array_of!(key < QUAD, max 4 => this.addresses.read(vector * S::LANES + index + key * quads));
                        if t == F32 && stages {
                            tiles::stage::<S>(&cache, &mut keys, &mut upcoming, Rows::new(this.staged, len));
                        }
                        let (dots, upcoming) = (this.dots.skip(0, index * S::LANES), (t != F32 || !stages).then_some(&mut upcoming));
                        Tokens { rows: &keys, data_type: t, len }.dot(simd, this.queries, rows, dots, upcoming);
                    }
                    for row in 0..rows {
                        let dots = this.dots.row(row);
                        let scores = match quads {
                            1 => dots.load(simd, 0),
                            2 => fold_two(simd, dots.load(simd, 0), dots.load(simd, S::LANES)),
                            _ => fold_four(simd, array_of!(index < 4, max 4 => dots.load(simd, index * S::LANES))),
                        };
                        this.scores.store(simd, row, vector * S::LANES, scores);
                    }
                });
            });
        }
    }

    /// Turns the scores into weights, and gives each row its maximum and its total.
    #[inline(never)]
    unsafe fn softmax<S: Simd>(&self) {
        // SAFETY: each row has a score for each slot.
        unsafe {
            with_target!(|simd: S| {
                let (this, problem) = (*self, self.unit.group.problem);
                let (rows, has_value_scales) = (this.unit.rows.len(), problem.value.scales.is_some());
                for row in 0..rows {
                    this.partial.max.write(row, this.adjust(simd, row).largest());
                }
                for_accuracy!(accuracy = problem.accuracy => for row in 0..rows {
                    let (max, mut total) = (simd.splat(this.partial.max.read(row)), simd.splat(0.0));
                    for (chunk, first) in this.seen_chunks().enumerate() {
                        for lane in (0..CHUNK / S::LANES).map(|vector| vector * S::LANES) {
                            let score = this.scores.load(simd, row, chunk * CHUNK + lane);
                            let mut weight = math::exp_of_non_positive(simd, accuracy, score - max, 0);
                            total = total + weight;
                            if has_value_scales {
                                weight = weight * this.scales.load(simd, 1, first + lane);
                            }
                            let is_hidden = score.equals(simd.splat(f32::NEG_INFINITY));
                            this.scores.store(simd, row, chunk * CHUNK + lane, Floats::select(is_hidden, simd.splat(HIDDEN), weight));
                        }
                    }
                    this.partial.total.write(row, total.sum());
                });
            });
        }
    }

    /// Turns a row's dot products into its final scores, and returns the maximum in each lane.
    #[inline(always)]
    unsafe fn adjust<S: Simd>(&self, simd: S, row: usize) -> S::F32 {
        let (Unit { group, keys, .. }, problem) = (self.unit, self.unit.group.problem);
        let (visible, mut max) = (group.visible(&(row..row + 1)), simd.splat(NO_SCORE));
        let [start, end] =
            [visible.start.saturating_sub(keys.start), visible.end.min(keys.end).saturating_sub(keys.start)];
        // SAFETY: the mask and the scales have a padded entry for each key.
        unsafe {
            let alibi = problem
                .slopes
                .as_ref()
                .map(|slopes| (group.of_head(slopes, row), group.distance(row, keys.start) as f32));
            for (chunk, first) in self.seen_chunks().enumerate() {
                for lane in (0..CHUNK / S::LANES).map(|vector| vector * S::LANES) {
                    let (slot, key) = (chunk * CHUNK + lane, first + lane);
                    let mut score = scaled(simd, self.scores.load(simd, row, slot), problem.scale);
                    if problem.key.scales.is_some() {
                        score = score * self.scales.load(simd, 0, key);
                    }
                    if let Some(cap) = problem.soft_cap {
                        score = capped(simd, score, cap);
                    }
                    if let Some((slope, distance)) = alibi {
                        score = with_alibi(
                            simd,
                            score,
                            simd.splat(slope),
                            simd.splat(distance - key as f32) - io::lane_numbers(simd),
                        );
                    }
                    if let (Some(mask), true) =
                        (&problem.mask, self.survey.changed >> (key / CHUNK) & 1 == 1 && key < end)
                    {
                        score = masked(simd, mask, score, self.mask.load(simd, row, key));
                    }
                    if key < start || key + S::LANES > end {
                        let bounds = [simd.splat(start as f32), simd.splat(end as f32)];
                        score = within(simd, score, simd.splat(key as f32) + io::lane_numbers(simd), bounds);
                    }
                    self.scores.store(simd, row, slot, score);
                    max = score.max(max);
                }
            }
        }
        max
    }

    #[inline(never)]
    unsafe fn add_values<S: Simd>(&self) {
        // SAFETY: each quad is in the list, and each row has a weight for each slot and sums in whole vectors.
        unsafe {
            with_target!(|simd: S| {
                let (this, cache, rows) = (*self, self.unit.group.problem.value, self.unit.rows.len());
                let (data_type, stages) = this.reading::<S>(&cache);
                let (len, mut upcoming) =
                    (cache.size.next_multiple_of(S::LANES), this.prefetcher(&cache, this.slots));
                if this.is_in_streams::<S>() {
                    this.streams(&cache, this.slots).add_to::<S>(this.scores.data, this.partial.sums.data);
                } else {
                    for_type!(t = data_type, [F32, Bf16, F16, S8] => for slot in (0..this.slots / CHUNK).map(|chunk| chunk * CHUNK) {
                        let mut values = this.addresses.cast::<[_; CHUNK]>().read((this.slots + slot) / CHUNK);
                        if t == F32 && stages {
                            tiles::stage::<S>(&cache, &mut values, &mut upcoming, Rows::new(this.staged, len));
                        }
                        let (values, upcoming) = (Tokens { rows: &values, data_type: t, len }, (t != F32 || !stages).then_some(&mut upcoming));
                        values.add_to(simd, this.scores.skip(0, slot), rows, this.partial.sums, upcoming);
                    });
                }
                if !this.unit.group.may_hide(&this.unit.rows, &this.unit.keys) {
                    return;
                }
                let mut non_finite = NonFinite::new(simd);
                for vector in 0..rows * this.partial.sums.stride / S::LANES {
                    non_finite.note(this.partial.sums.data.load(simd, vector * S::LANES));
                }
                if non_finite.any() {
                    self.add_visible_values::<S>();
                }
            });
        }
    }

    /// Replaces the sums by those over only the keys that each row sees, in the same order.
    #[cold]
    #[inline(never)]
    unsafe fn add_visible_values<S: Simd>(&self) {
        let (cache, sums) = (&self.unit.group.problem.value, self.partial.sums);
        // SAFETY: as for `add_values`.
        unsafe {
            sums.data.zero(self.unit.rows.len() * sums.stride);
            with_target!(|simd: S| for first in (0..self.slots).step_by(CHUNK) {
                let mut slots: [_; CHUNK] = std::array::from_fn(|index| first + index);
                if self.is_in_streams::<S>() {
                    slots = slots.map(|index| streams::slot(index, self.slots));
                }
                let mut values = slots.map(|slot| self.addresses.read(self.slots + slot));
                let len = cache.size.next_multiple_of(S::LANES);
                tiles::stage::<S>(
                    cache,
                    &mut values,
                    &mut self.prefetcher(cache, self.slots + first),
                    Rows::new(self.staged, len),
                );
                for (slot, value) in slots.into_iter().zip(values) {
                    for row in self.unit.rows.clone() {
                        let weight = self.scores.row(row).read(slot);
                        for col in (0..len).step_by(S::LANES).filter(|_| weight.to_bits() != HIDDEN.to_bits())
                        {
                            let sum = simd
                                .load(value.cast::<f32>().add(col))
                                .mul_add(simd.splat(weight), sums.load(simd, row, col));
                            sums.store(simd, row, col, sum);
                        }
                    }
                }
            });
        }
    }
}
