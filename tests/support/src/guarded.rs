//! Buffers that end where the address space does.

use std::ops::{Deref, DerefMut};
use std::ptr::null_mut;

/// A multiple of every page size in use.
const GUARD: usize = 64 << 10;

/// A slice of numbers between two inaccessible regions, hard against the second.
pub struct Guarded<T> {
    mapping: *mut libc::c_void,
    mapped: usize,
    start: *mut T,
    len: usize,
}

// SAFETY: it owns its elements, as a `Vec` does.
unsafe impl<T: Send> Send for Guarded<T> {}
// SAFETY: a shared reference gives only shared access to the elements.
unsafe impl<T: Sync> Sync for Guarded<T> {}

impl<T: Copy + Default> Guarded<T> {
    /// A copy of `values`.
    pub fn new(values: &[T]) -> Self {
        let mut copy = Self::zeroed(values.len());
        copy.copy_from_slice(values);
        copy
    }

    /// Zeros, which take no memory until they are written.
    pub fn zeroed(len: usize) -> Self {
        let usable = (len * size_of::<T>()).next_multiple_of(GUARD);
        let mapped = usable + 2 * GUARD;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: this maps fresh memory and opens the middle of it.
        unsafe {
            let mapping = libc::mmap(null_mut(), mapped, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(mapping, libc::MAP_FAILED, "cannot map {mapped} bytes");
            assert_eq!(libc::mprotect(mapping.add(GUARD), usable, libc::PROT_READ | libc::PROT_WRITE), 0);
            Self { mapping, mapped, start: mapping.add(GUARD + usable).cast::<T>().sub(len), len }
        }
    }
}

impl<T> Deref for Guarded<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the memory is mapped, and zero bits are a value of every number type.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl<T> DerefMut for Guarded<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the memory is mapped and initialised, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl<T> Drop for Guarded<T> {
    fn drop(&mut self) {
        // SAFETY: `zeroed` mapped exactly this.
        unsafe { libc::munmap(self.mapping, self.mapped) };
    }
}
