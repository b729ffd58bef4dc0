//! Buffers that end where the address space does.

use std::ops::{Deref, DerefMut};

/// A multiple of every page size in use.
const GUARD: usize = 64 << 10;

/// A slice of numbers between two inaccessible regions, hard against the second.
pub struct Guarded<T> {
    mapping: *mut u8,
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
        let mapping = pages::map(mapped, GUARD, usable);
        Self {
            mapping,
            mapped,
            start: mapping.wrapping_add(GUARD + usable).cast::<T>().wrapping_sub(len),
            len,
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
        unsafe { pages::unmap(self.mapping, self.mapped) };
    }
}

#[cfg(unix)]
mod pages {
    /// Maps fresh memory, and opens `usable` bytes of it from `first` on.
    pub fn map(bytes: usize, first: usize, usable: usize) -> *mut u8 {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: only that memory is changed.
        unsafe {
            let mapping = libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(mapping, libc::MAP_FAILED, "cannot map {bytes} bytes");
            assert_eq!(libc::mprotect(mapping.add(first), usable, libc::PROT_READ | libc::PROT_WRITE), 0);
            mapping.cast()
        }
    }

    pub unsafe fn unmap(mapping: *mut u8, bytes: usize) {
        // SAFETY: it is a whole mapping, which is no longer used.
        unsafe { libc::munmap(mapping.cast(), bytes) };
    }
}

#[cfg(windows)]
mod pages {
    use windows_sys::Win32::System::Memory::*;

    /// Reserves fresh memory, and commits `usable` bytes of it from `first` on.
    pub fn map(bytes: usize, first: usize, usable: usize) -> *mut u8 {
        // SAFETY: only that memory is changed.
        unsafe {
            let mapping = VirtualAlloc(std::ptr::null(), bytes, MEM_RESERVE, PAGE_NOACCESS);
            let commit = || VirtualAlloc(mapping.add(first), usable, MEM_COMMIT, PAGE_READWRITE);
            assert!(!mapping.is_null() && (usable == 0 || !commit().is_null()), "cannot map {bytes} bytes");
            mapping.cast()
        }
    }

    pub unsafe fn unmap(mapping: *mut u8, _bytes: usize) {
        // SAFETY: it is a whole reservation, which is no longer used.
        unsafe { VirtualFree(mapping.cast(), 0, MEM_RELEASE) };
    }
}
