//! What a mask does to a score, and finding the keys that it hides from every row or leaves alone.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use zendnnl_base::DataType::U8;
use zendnnl_base::bf16;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_simd::{Floats, Ints, Simd, io, with_target};
use zendnnl_util::convert::{self, PIECE};
use zendnnl_util::partition::chunks;
use zendnnl_util::{Machine, Rows, Span};

use super::Group;

/// The keys that are skipped together: whole vectors.
pub const CHUNK: usize = 16;

/// The value of a mask that hides a key.
#[inline(always)]
pub fn hiding_value(mask: &RawTensor) -> f32 {
    if mask.data_type == U8 { 0.0 } else { f32::NEG_INFINITY }
}

/// What the other values of a mask are multiplied by, before they are added to the scores.
#[inline(always)]
pub fn bias_factor(mask: &RawTensor) -> f32 {
    if mask.data_type == U8 { 0.0 } else { 1.0 }
}

/// Applies values of a mask, of the type of `tensor`, to scores. A hidden key's own score is dropped, even NaN.
#[inline(always)]
pub fn masked<S: Simd>(simd: S, tensor: &RawTensor, score: S::F32, mask: S::F32) -> S::F32 {
    let kept = mask.mul_add(simd.splat(bias_factor(tensor)), score);
    Floats::select(mask.equals(simd.splat(hiding_value(tensor))), simd.splat(f32::NEG_INFINITY), kept)
}

/// A bit for each [`CHUNK`] of up to [`PIECE`] keys. A bit may be set where it need not be.
#[derive(Clone, Copy)]
pub struct Survey {
    /// Whether any row sees any of its keys.
    pub seen: u16,
    /// The same, if the lowest finite number hides a key too. Frameworks often mask with that.
    pub above_lowest: u16,
    /// Whether the mask changes any of its scores.
    pub changed: u16,
}

impl Survey {
    /// That of so many keys without a mask.
    #[inline]
    pub fn of_no_mask(keys: usize) -> Self {
        let seen = ((1u32 << keys.div_ceil(CHUNK)) - 1) as u16;
        Self { seen, above_lowest: seen, changed: 0 }
    }

    /// Reads a mask over some rows and keys.
    ///
    /// # Safety
    /// The CPU has the features of `S`, the mask is readable, and the buffer has room for those rows of it, padded.
    #[inline(never)]
    pub unsafe fn new<S: Simd>(
        group: &Group<'_>,
        mask: &RawTensor,
        rows: &Range<usize>,
        keys: &Range<usize>,
        buffer: Span<f32>,
    ) -> Self {
        let mut survey = Self::of_no_mask(0);
        for part in distinct_rows(group, mask, rows, keys) {
            // SAFETY: the view has the part's rows, in whole vectors.
            unsafe {
                let (entries, hiding) = (convert::view::<S>(&part, buffer), hiding_value(mask));
                with_target!(|simd: S| for cols in chunks(0..part.cols, S::LANES) {
                    let first = entries.load(simd, 0, cols.start);
                    let mut differences = simd.splat_int(0);
                    for row in 1..part.rows {
                        differences =
                            differences | (entries.load(simd, row, cols.start).to_bits() ^ first.to_bits());
                    }
                    // NaN stands for a key whose entries differ. It is seen, and changes its score.
                    let [zero, one] = [simd.splat(0.0), simd.splat(1.0)];
                    let entry =
                        Floats::select(differences.to_float().equals(zero), first, simd.splat(f32::NAN));
                    let seen = Floats::select(entry.at_most(simd.splat(hiding)), zero, one);
                    let above_lowest =
                        Floats::select(entry.at_most(simd.splat(bf16::MIN.to_f32())), zero, seen);
                    let changed = (one - seen) + entry.abs() * simd.splat(bias_factor(mask));
                    let Self { seen: any_seen, above_lowest: any_above, changed: any_changed } = &mut survey;
                    for (bits, lanes) in [(any_seen, seen), (any_above, above_lowest), (any_changed, changed)]
                    {
                        *bits |= u16::from(io::pad(simd, lanes, cols.len(), 0.0).sum() != 0.0)
                            << (cols.start / CHUNK);
                    }
                });
            }
        }
        survey
    }
}

/// Recent surveys of a mask that all heads share, so that one head's serve the next. Each entry is a survey and a tag.
pub struct Surveys(Vec<AtomicU64>);

impl Surveys {
    const MAX_ENTRIES: usize = 8 << 10;

    /// For the surveys whose numbers are below `count`.
    pub fn new(count: usize) -> Self {
        let entries =
            if count / Self::MAX_ENTRIES < u16::MAX.into() { count.min(Self::MAX_ENTRIES) } else { 0 };
        Self((0..entries).map(|_| AtomicU64::new(0)).collect())
    }

    /// The survey with a number, which is made unless it is still here.
    #[inline]
    pub fn get(&self, number: usize, make: impl FnOnce() -> Survey) -> Survey {
        let Some(entry) = self.0.get(number % Self::MAX_ENTRIES) else { return make() };
        let (tag, stored) = ((number / Self::MAX_ENTRIES + 1) as u64, entry.load(Relaxed));
        if stored >> 48 == tag {
            return Survey {
                seen: stored as u16,
                above_lowest: (stored >> 16) as u16,
                changed: (stored >> 32) as u16,
            };
        }
        let survey @ Survey { seen, above_lowest, changed } = make();
        entry.store(
            tag << 48 | u64::from(changed) << 32 | u64::from(above_lowest) << 16 | u64::from(seen),
            Relaxed,
        );
        survey
    }
}

/// The keys from the first to the last of some chunks, within those that were surveyed.
#[inline]
pub fn hull(chunks: u16, keys: &Range<usize>) -> Range<usize> {
    let key = |chunk: u32| keys.end.min(keys.start + chunk as usize * CHUNK);
    if chunks == 0 { keys.start..keys.start } else { key(chunks.trailing_zeros())..key(chunks.ilog2() + 1) }
}

/// Some rows and columns of a mask, without most of the repeats that broadcasting makes.
#[inline]
fn distinct_rows(
    group: &Group<'_>,
    mask: &RawTensor,
    rows: &Range<usize>,
    keys: &Range<usize>,
) -> impl Iterator<Item = RawMatrix> {
    let (is_shared, queries) =
        (mask.strides[1] == 0, group.query(rows.end - 1) + 1 - group.query(rows.start));
    let parts = group.parts(mask, rows, keys, Rows::new(Span::new(std::ptr::null_mut(), 0), 0));
    parts.take(if is_shared { 1 } else { usize::MAX }).map(move |(part, _)| {
        let rows = if part.row_stride == 0 {
            1
        } else if is_shared {
            queries
        } else {
            part.rows
        };
        RawMatrix { rows, ..part }
    })
}

/// Drops the keys at either end that a mask hides from every head of a sequence, so that no unit is spent on them.
///
/// # Safety
/// The mask is readable.
pub unsafe fn trim(machine: &Machine, group: &Group<'_>, mut keys: Range<usize>) -> Range<usize> {
    let Some(mask) = group.problem.mask.as_ref().filter(|mask| mask.strides[1] == 0) else { return keys };
    let (rows, hiding, mut entries) = (0..group.rows(), hiding_value(mask), [0.0; PIECE]);
    let mut is_hidden = |piece: Range<usize>| {
        distinct_rows(group, mask, &rows, &piece).all(|part| {
            (0..part.rows).all(|row| {
                // SAFETY: the array holds a padded piece.
                unsafe {
                    (machine.vector.load)(
                        &part.window(row, 0, 1, part.cols),
                        Rows::single(Span::of(&mut entries)),
                    )
                };
                // With no early exit, this loop is vectorised.
                entries[..part.cols].iter().fold(true, |all, &entry| all & (entry == hiding))
            })
        })
    };
    while keys.len() > PIECE && is_hidden(keys.end - PIECE..keys.end) {
        keys.end -= PIECE;
    }
    while keys.len() > PIECE && is_hidden(keys.start..keys.start + PIECE) {
        keys.start += PIECE;
    }
    keys
}
