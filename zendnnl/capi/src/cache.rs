//! Packed copies of weights that callers only say are constant, found by address.
//!
//! A model walks its weights in a cycle, in which plain LRU would always drop the one that is needed next. So once
//! the cache is full, a newcomer displaces only what has not been used since that newcomer was last turned away.
//! Weights that are used several times in a pass can fool that. So whenever a displaced one comes back, the cache
//! learns to wait longer.

use std::collections::BTreeMap;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;
#[cfg(not(loom))]
use std::sync::{RwLock, RwLockWriteGuard, atomic::AtomicU64};

#[cfg(loom)]
use loom::sync::{RwLock, RwLockWriteGuard, atomic::AtomicU64};

/// Past this many, the newcomers that were turned away are forgotten.
const MAX_WAITING: usize = 1 << 16;
/// In misses. It is far above those of any one pass.
const MAX_PATIENCE: u64 = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub address: usize,
    /// The type, the shape, the strides, and whatever else sets the layout of the copy.
    pub geometry: [usize; 8],
}

#[derive(Clone, Copy)]
pub struct Size {
    pub bytes: usize,
    pub entries: usize,
}

struct Entry<T> {
    value: T,
    bytes: usize,
    fingerprint: u64,
    last_used: AtomicU64,
}

struct State<T> {
    entries: BTreeMap<Key, Entry<T>>,
    /// When each newcomer was last turned away.
    waiting: BTreeMap<Key, u64>,
    /// When each displaced copy was last used.
    displaced: BTreeMap<Key, u64>,
    /// The misses for which a copy must have gone unused, before it is displaced.
    patience: u64,
    bytes: usize,
    budget: Size,
    /// It counts misses, so that hits write no memory that they share.
    clock: u64,
}

pub struct Cache<T>(RwLock<State<T>>);

impl<T: Clone> Cache<T> {
    pub fn new(budget: Size) -> Self {
        Self(RwLock::new(State {
            entries: BTreeMap::new(),
            waiting: BTreeMap::new(),
            displaced: BTreeMap::new(),
            patience: 0,
            bytes: 0,
            budget,
            clock: 0,
        }))
    }

    /// The copy of these weights, which `pack` makes if there is room for about `bytes`, with its true size.
    #[inline]
    pub fn get<E>(
        &self,
        key: &Key,
        fingerprint: u64,
        bytes: usize,
        pack: impl FnOnce() -> Result<(T, usize), E>,
    ) -> Result<Option<T>, E> {
        {
            let state = self.0.read().unwrap_or_else(PoisonError::into_inner);
            if let Some(entry) = state.entries.get(key).filter(|entry| entry.fingerprint == fingerprint) {
                if entry.last_used.load(Relaxed) != state.clock {
                    entry.last_used.store(state.clock, Relaxed);
                }
                return Ok(Some(entry.value.clone()));
            }
        }
        if !self.lock().make_room(key, bytes) {
            return Ok(None);
        }
        let (value, bytes) = pack()?;
        let mut state = self.lock();
        // The copy may be larger than was thought, and other threads may have taken the room.
        if state.make_room(key, bytes) {
            let last_used = AtomicU64::new(state.clock);
            state.waiting.remove(key);
            state.entries.insert(*key, Entry { value: value.clone(), bytes, fingerprint, last_used });
            state.bytes += bytes;
        }
        Ok(Some(value))
    }

    /// Drops the copies of the weights at an address, or all.
    pub fn forget(&self, address: Option<usize>) {
        let mut state = self.lock();
        state.entries.retain(|key, _| address.is_some_and(|address| key.address != address));
        state.bytes = state.entries.values().map(|entry| entry.bytes).sum();
        if address.is_none() {
            (state.waiting, state.displaced, state.patience) = Default::default();
        }
    }

    pub fn set_budget(&self, bytes: usize) {
        let mut state = self.lock();
        state.budget.bytes = bytes;
        for key in state.unused_since(u64::MAX) {
            if state.bytes > bytes {
                state.remove(&key);
            }
        }
    }

    /// What it holds, and what it may.
    pub fn sizes(&self) -> [Size; 2] {
        let state = self.lock();
        [Size { bytes: state.bytes, entries: state.entries.len() }, state.budget]
    }

    /// Keeps every other thread out for as long as the result lives.
    pub fn hold(&self) -> impl Sized {
        self.lock()
    }

    fn lock(&self) -> RwLockWriteGuard<'_, State<T>> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> State<T> {
    /// Drops any older copy under this key, and says whether a new one now fits.
    fn make_room(&mut self, key: &Key, bytes: usize) -> bool {
        self.clock += 1;
        self.remove(key);
        let fits = |used: usize, entries: usize| {
            used.saturating_add(bytes) <= self.budget.bytes && entries < self.budget.entries
        };
        if fits(self.bytes, self.entries.len()) {
            return true;
        }
        if let Some(last_used) = self.displaced.remove(key) {
            self.patience = self.patience.max(2 * (self.clock - last_used)).min(MAX_PATIENCE);
        }
        let long_ago = self.clock.saturating_sub(self.patience);
        let stale = self.waiting.get(key).map_or(Vec::new(), |&since| self.unused_since(since.min(long_ago)));
        let mut used = self.bytes;
        let enough = stale.iter().zip(1..).position(|(key, dropped)| {
            used -= self.entries[key].bytes;
            fits(used, self.entries.len() - dropped)
        });
        if self.waiting.len() + self.displaced.len() >= MAX_WAITING {
            (self.waiting, self.displaced) = Default::default();
        }
        for key in &stale[..enough.map_or(0, |last| last + 1)] {
            self.displaced.insert(*key, self.entries[key].last_used.load(Relaxed));
            self.remove(key);
        }
        if enough.is_none() {
            self.waiting.insert(*key, self.clock);
        }
        enough.is_some()
    }

    /// The longest unused come first.
    fn unused_since(&self, time: u64) -> Vec<Key> {
        let uses = self.entries.iter().map(|(key, entry)| (entry.last_used.load(Relaxed), *key));
        let mut stale: Vec<_> = uses.filter(|&(last_used, _)| last_used < time).collect();
        stale.sort_unstable();
        stale.into_iter().map(|(_, key)| key).collect()
    }

    fn remove(&mut self, key: &Key) {
        self.bytes -= self.entries.remove(key).map_or(0, |entry| entry.bytes);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// Uses each of some weights of 10 bytes once, and counts those that were packed and those that were turned away.
    fn walk(
        cache: &Cache<usize>,
        addresses: impl IntoIterator<Item = usize>,
        fingerprint: u64,
    ) -> (usize, usize) {
        let (mut packed, mut turned_away) = (0, 0);
        for address in addresses {
            let pack = || {
                packed += 1;
                Ok::<_, ()>((address, 10))
            };
            match cache.get(&Key { address, geometry: [0; 8] }, fingerprint, 9, pack).unwrap() {
                Some(value) => assert_eq!(value, address),
                None => turned_away += 1,
            }
            let [held, budget] = cache.sizes();
            assert!(held.bytes <= budget.bytes && held.entries <= budget.entries);
        }
        (packed, turned_away)
    }

    #[test]
    fn a_cycle_that_does_not_fit_keeps_a_fixed_part() {
        for budget in [Size { bytes: 75, entries: 100 }, Size { bytes: 1000, entries: 7 }] {
            let cache = Cache::new(budget);
            assert_eq!([(); 4].map(|()| walk(&cache, 0..10, 0)), [(7, 3), (0, 3), (0, 3), (0, 3)]);
        }
    }

    #[test]
    fn a_cycle_that_repeats_its_weights_soon_keeps_a_fixed_part() {
        for offsets in [&[0, 0][..], &[0, 0, 0, 0, 0], &[0, 1, 0], &[0, 2, 1, 0]] {
            let cache = Cache::new(Size { bytes: 70, entries: 100 });
            let pass = || (0..10).flat_map(|first| offsets.iter().map(move |offset| (first + offset) % 10));
            let passes = [(); 8].map(|()| walk(&cache, pass(), 0));
            assert_eq!(passes[3..], [(0, 3 * offsets.len()); 5], "{offsets:?}");
        }
    }

    #[test]
    fn a_new_model_displaces_one_that_is_no_longer_used() {
        let cache = Cache::new(Size { bytes: 70, entries: 100 });
        walk(&cache, 0..7, 0);
        assert_eq!([(); 3].map(|()| walk(&cache, 20..26, 0)), [(0, 6), (6, 0), (0, 0)]);
    }

    #[test]
    fn other_contents_replace_a_copy_and_copies_can_be_dropped() {
        let cache = Cache::new(Size { bytes: 70, entries: 100 });
        assert_eq!([0, 1, 1].map(|fingerprint| walk(&cache, 0..7, fingerprint)), [(7, 0), (7, 0), (0, 0)]);
        cache.forget(Some(3));
        assert_eq!(walk(&cache, 0..7, 1), (1, 0));
        cache.set_budget(25);
        assert_eq!(cache.sizes()[0].bytes, 20);
        cache.forget(None);
        assert_eq!(cache.sizes()[0].bytes, 0);
    }
}
