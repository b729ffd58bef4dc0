//! Cutting a length into parts of nearly equal size.

use std::ops::Range;

/// `0..len` in consecutive parts. Each starts at a multiple of a unit, and no two differ by more
/// than one unit, so 260 in parts of at most 256 is 130 + 130, not 256 + 4.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition {
    len: usize,
    unit: usize,
    count: usize,
    /// The size of the shorter parts.
    short: usize,
    /// How many parts, at the front, are one unit longer.
    long_parts: usize,
}

impl Partition {
    /// `count` parts, or fewer if the units run out. An empty length has one empty part.
    #[inline]
    pub fn into_parts(len: usize, unit: usize, count: usize) -> Self {
        if count <= 1 || len <= unit {
            return Self { len, unit, count: 1, short: len, long_parts: 0 };
        }
        let units = len.div_ceil(unit);
        let count = count.min(units);
        Self { len, unit, count, short: units / count * unit, long_parts: units % count }
    }

    /// As few parts as keep each within `limit`, or within one unit if that is more.
    #[inline]
    pub fn at_most(len: usize, unit: usize, limit: usize) -> Self {
        let count = if len <= limit { 1 } else { len.div_ceil(unit).div_ceil((limit / unit).max(1)) };
        Self::into_parts(len, unit, count)
    }

    /// The number of parts.
    #[inline]
    pub fn count(&self) -> usize {
        self.count
    }

    /// The length of the first part, which no other exceeds.
    #[inline]
    pub fn longest(&self) -> usize {
        self.part(0).len()
    }

    /// One part.
    #[inline]
    pub fn part(&self, index: usize) -> Range<usize> {
        let start =
            |index: usize| (index * self.short + index.min(self.long_parts) * self.unit).min(self.len);
        start(index)..start(index + 1)
    }

    /// Every part.
    #[inline]
    pub fn parts(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count).map(move |index| self.part(index))
    }
}

/// `range` in parts of `size`, and a shorter one if any is left.
#[inline]
pub fn chunks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let chunk = start..range.end.min(start.saturating_add(size));
        start = chunk.end;
        (!chunk.is_empty()).then_some(chunk)
    })
}

/// Renumbers one of `count` tasks so that each thread has consecutive ones. The executor deals them out in turn.
#[inline]
pub fn consecutive(task: usize, count: usize, threads: usize) -> usize {
    if threads <= 1 {
        return task;
    }
    let shares = Partition::into_parts(count, 1, threads);
    shares.part(task % shares.count()).start + task / shares.count()
}

/// The tasks of several jobs, numbered one job after another.
pub struct TaskList {
    /// The first task of each job but the first, so that a single job allocates nothing.
    starts: Vec<usize>,
    count: usize,
}

impl TaskList {
    /// From the number of tasks in each job.
    pub fn new(mut counts: impl Iterator<Item = usize>) -> Self {
        let mut count = counts.next().unwrap_or(0);
        let mut starts = Vec::new();
        for tasks in counts {
            starts.push(count);
            count += tasks;
        }
        Self { starts, count }
    }

    /// The tasks of all the jobs.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The job that a task belongs to, and its number there.
    pub fn locate(&self, task: usize) -> (usize, usize) {
        let job = self.starts.partition_point(|&start| start <= task);
        (job, task - job.checked_sub(1).map_or(0, |before| self.starts[before]))
    }
}
