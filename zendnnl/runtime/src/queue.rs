//! The tasks of a parallel region, dealt out to its threads like cards.
//!
//! With T threads, *share* s holds the tasks s, s + T, s + 2T and so on. A thread that has the same share in every call
//! finds its data in its own caches. Once its share is empty it steals from the next ones, so a slow or absent
//! thread holds nothing up.

use std::mem::MaybeUninit;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// More threads than this double up, so that a queue fits on the stack.
const MAX_SHARES: usize = 256;
/// A helper leaves after finding so many shares empty in a row. On a large machine, reading every counter would take
/// longer than a small region.
const HELPER_REACH: usize = 8;

/// The tasks that were taken from a share, in a cache line of their own.
#[repr(align(64))]
pub struct Share(AtomicUsize);

/// The memory of a queue.
pub type Shares = [MaybeUninit<Share>; MAX_SHARES];

#[derive(Clone, Copy)]
pub struct Queue<'a> {
    shares: &'a [Share],
    count: usize,
}

impl<'a> Queue<'a> {
    pub fn new(memory: &'a mut Shares, threads: usize, count: usize) -> Self {
        let shares = &mut memory[..threads.min(MAX_SHARES)];
        shares.fill_with(|| MaybeUninit::new(Share(AtomicUsize::new(0))));
        // SAFETY: each was just written.
        Self { shares: unsafe { &*(std::ptr::from_ref(shares) as *const [Share]) }, count }
    }

    /// For a thread that helps. It gets the share that it prefers, or the next that nobody has begun, and is told which.
    pub fn join(self, preferred: usize) -> (usize, Tasks<'a>) {
        let (len, preferred) = (self.shares.len(), preferred % self.shares.len());
        let claim = |&share: &usize| self.shares[share].0.compare_exchange(0, 1, Relaxed, Relaxed).is_ok();
        let claimed = (preferred..len).chain(0..preferred).find(claim);
        let share = claimed.unwrap_or(preferred);
        let held = claimed.map_or(0..0, |first| first..self.count.min(first + 1));
        (share, Tasks { queue: self, held, share, reach: HELPER_REACH.min(len) })
    }

    /// For the thread that answers for the region. When these tasks end, all have been handed out.
    pub fn drain(self) -> Tasks<'a> {
        Tasks { queue: self, held: 0..0, share: 0, reach: self.shares.len() }
    }

    pub fn is_empty(self) -> bool {
        (0..self.shares.len()).all(|share| self.peek(share).is_none())
    }

    #[inline]
    fn take(self, share: usize) -> Option<usize> {
        // Looking first leaves the cache line of an empty share where it is.
        self.peek(share).and_then(|_| self.task(share, self.shares[share].0.fetch_add(1, Relaxed)))
    }

    #[inline]
    fn peek(self, share: usize) -> Option<usize> {
        self.task(share, self.shares[share].0.load(Relaxed))
    }

    #[inline]
    fn task(self, share: usize, taken: usize) -> Option<usize> {
        Some(share + taken * self.shares.len()).filter(|&task| task < self.count)
    }
}

/// One thread's tasks in a parallel region. Each index is handed out once.
pub struct Tasks<'a> {
    queue: Queue<'a>,
    /// Those that are this thread's already.
    held: std::ops::Range<usize>,
    /// Where it last found one.
    share: usize,
    /// How many shares it looks at for the next.
    reach: usize,
}

impl Tasks<'_> {
    /// For a region that has one thread.
    #[inline]
    pub(crate) fn all(count: usize) -> Self {
        Self { queue: Queue { shares: &[], count }, held: 0..count, share: 0, reach: 0 }
    }
}

impl Iterator for Tasks<'_> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.held.next().or_else(|| {
            (0..self.reach).find_map(|_| {
                let task = self.queue.take(self.share);
                if task.is_none() {
                    self.share = (self.share + 1) % self.queue.shares.len();
                }
                task
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory() -> Shares {
        [const { MaybeUninit::uninit() }; _]
    }

    #[test]
    fn threads_of_equal_speed_get_the_same_tasks_in_whatever_order_they_come() {
        for order in [[0, 1, 2], [2, 0, 1], [1, 2, 0]] {
            let mut memory = memory();
            let queue = Queue::new(&mut memory, 3, 9);
            let mut threads = order.map(|thread| queue.join(thread).1);
            for round in 0..3 {
                assert_eq!(
                    threads.each_mut().map(|tasks| tasks.next().unwrap()),
                    order.map(|thread| 3 * round + thread)
                );
            }
            assert!(queue.is_empty());
        }
    }

    #[test]
    fn threads_that_prefer_one_share_get_one_each() {
        let mut memory = memory();
        let queue = Queue::new(&mut memory, 3, 9);
        assert_eq!([(); 3].map(|()| queue.join(2).0), [2, 0, 1]);
    }

    #[test]
    fn each_task_is_handed_out_once_however_few_threads_come() {
        for (threads, count, helpers) in
            [(2, 2, 0), (5, 23, 3), (64, 64, 1), (192, 1000, 191), (1000, 1001, 700)]
        {
            let mut memory = memory();
            let queue = Queue::new(&mut memory, threads, count);
            let mut helpers: Vec<_> = (1..=helpers).map(|thread| queue.join(thread).1).collect();
            let mut tasks: Vec<_> = helpers.iter_mut().flatten().chain(queue.drain()).collect();
            tasks.sort_unstable();
            assert_eq!(tasks, Vec::from_iter(0..count));
        }
    }
}
