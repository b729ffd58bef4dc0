//! Laying a plan's buffers out in one allocation. Those that are not in use together share memory, which keeps it in cache.

use std::ops::Range;

use crate::link::Slot;

const CACHE_LINE: usize = 64;

/// The offset of each buffer, and the bytes of all.
pub fn lay_out(buffers: &[Slot]) -> (Vec<usize>, usize) {
    let mut used: Vec<_> = buffers.iter().filter_map(|slot| Some((slot, slot.steps.clone()?))).collect();
    used.sort_by_key(|(_, steps)| steps.start);

    let (mut offsets, mut bytes) = (vec![0; buffers.len()], 0);
    // By their offsets: the buffers that are in use, and the step at which each is free again.
    let mut live: Vec<(Range<usize>, usize)> = Vec::new();
    for (slot, steps) in used {
        live.retain(|&(_, free_at)| free_at > steps.start);
        let misalignment = slot.addresses.start % slot.alignment;
        let size =
            (slot.addresses.len() + misalignment).checked_next_multiple_of(CACHE_LINE).unwrap_or(usize::MAX);
        let start_of_gap = |gap: usize| gap.checked_sub(1).map_or(0, |before| live[before].0.end);
        let gap =
            (0..live.len()).find(|&gap| live[gap].0.start - start_of_gap(gap) >= size).unwrap_or(live.len());
        let place = start_of_gap(gap)..start_of_gap(gap).saturating_add(size);
        (offsets[slot.index], bytes) = (place.start.saturating_add(misalignment), bytes.max(place.end));
        live.insert(gap, (place, steps.end));
    }
    (offsets, bytes)
}

/// The first step and the bytes of each buffer which that step does not fill, in the order of the steps.
pub fn partly_written(buffers: &[Slot], offsets: &[usize]) -> Vec<(usize, Range<usize>)> {
    let of = |(slot, &offset): (&Slot, &usize)| {
        let first = slot.steps.as_ref().filter(|_| !slot.is_filled_at_once)?.start;
        Some((first, offset..offset.saturating_add(slot.addresses.len())))
    };
    let mut all: Vec<_> = buffers.iter().zip(offsets).filter_map(of).collect();
    all.sort_by_key(|&(step, _)| step);
    all
}
