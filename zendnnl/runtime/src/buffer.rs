//! Memory that starts on a cache line, allocated fallibly.

use std::alloc::{Layout, alloc, dealloc};
use std::ptr::NonNull;

use memmap2::{MmapMut, MmapRaw};
use zendnnl_base::Result;
use zendnnl_base::error::out_of_memory;

use crate::os;

const ALIGNMENT: usize = 64;
/// A smaller buffer is not worth pages of its own.
const LEAST_MAPPED: usize = 128 << 10;

/// How long a buffer is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    /// From the allocator, which can reuse the memory for the next call.
    Brief,
    /// Mapped separately. Among the host's short-lived allocations, long-lived ones would fragment the heap, so
    /// that it could not be returned to the system.
    Lasting,
}

/// Uninitialised bytes, aligned to 64.
#[derive(Debug)]
pub struct AlignedBuffer {
    start: NonNull<u8>,
    size: usize,
    origin: Origin,
}

/// What holds a buffer's bytes, and any slack that aligns them.
#[derive(Debug)]
enum Origin {
    Allocator(NonNull<u8>, Layout),
    Mapping(#[allow(dead_code, reason = "it is unmapped on drop")] MmapRaw),
}

// SAFETY: the buffer owns its memory, and hands out only raw pointers to it.
unsafe impl Send for AlignedBuffer {}
// SAFETY: a shared reference gives only raw pointers, whose users answer for their accesses.
unsafe impl Sync for AlignedBuffer {}

impl AlignedBuffer {
    /// Takes `bytes` from the allocator. `purpose` goes into the error.
    pub fn new(bytes: usize, purpose: &'static str) -> Result<Self> {
        Self::with_lifetime(bytes, purpose, Lifetime::Brief)
    }

    /// Allocates or maps `bytes`, whichever suits the buffer's lifetime.
    pub fn with_lifetime(bytes: usize, purpose: &'static str, lifetime: Lifetime) -> Result<Self> {
        // A process may have only so many mappings, so the allocator may succeed where mapping fails.
        let is_mapped = lifetime == Lifetime::Lasting && bytes >= LEAST_MAPPED;
        // glibc never reuses memory that is aligned to a huge page, so each call would fault its pages in again.
        let allocate = || Self::allocated(Layout::from_size_align(bytes.max(1), ALIGNMENT).ok()?);
        let buffer = is_mapped.then(|| Self::mapped(bytes)).flatten().or_else(allocate);
        buffer.ok_or_else(|| out_of_memory(purpose, bytes))
    }

    /// One from the allocator that is kept, and so is worth aligning to any huge pages that it can fill.
    pub(crate) fn kept(bytes: usize, purpose: &'static str) -> Result<Self> {
        layout_of(bytes).and_then(Self::allocated).ok_or_else(|| out_of_memory(purpose, bytes))
    }

    /// One with pages of its own, on a system that can give those.
    pub(crate) fn mapped(bytes: usize) -> Option<Self> {
        let layout = layout_of(bytes)?;
        if !cfg!(any(unix, windows)) {
            return Self::allocated(layout);
        }
        let mapping = MmapRaw::from(MmapMut::map_anon(Self::span(bytes)).ok()?);
        let start = mapping.as_mut_ptr();
        Self::within(start, layout, Origin::Mapping(mapping))
    }

    /// The address space that a mapped buffer takes, with the slack that aligns it.
    pub(crate) fn span(bytes: usize) -> usize {
        layout_of(bytes).map_or(usize::MAX, |layout| layout.size() + layout.align() - ALIGNMENT)
    }

    fn allocated(layout: Layout) -> Option<Self> {
        // glibc seldom reuses a freed block for an aligned one of the same size, so the heap would grow with each call.
        let asked = match layout.align() {
            ALIGNMENT if layout.size() >= LEAST_MAPPED => {
                Layout::array::<u8>(layout.size() + ALIGNMENT - 1).ok()?
            }
            _ => layout,
        };
        // SAFETY: the size is not zero.
        let memory = NonNull::new(unsafe { alloc(asked) })?;
        Self::within(memory.as_ptr(), layout, Origin::Allocator(memory, asked))
    }

    fn within(memory: *mut u8, layout: Layout, origin: Origin) -> Option<Self> {
        let start = NonNull::new(memory.wrapping_add(memory.align_offset(layout.align())))?;
        os::prefer_huge_pages(start.as_ptr(), layout.size());
        Some(Self { start, size: layout.size(), origin })
    }

    /// The first byte.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// The size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }
}

fn layout_of(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.max(1), if bytes >= os::HUGE_PAGE { os::HUGE_PAGE } else { ALIGNMENT }).ok()
}

impl Drop for AlignedBuffer {
    fn drop(&mut self) {
        if let Origin::Allocator(memory, layout) = self.origin {
            // SAFETY: it was allocated with this layout.
            unsafe { dealloc(memory.as_ptr(), layout) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapped_buffer_is_aligned_and_lies_within_its_pages() {
        let huge = os::HUGE_PAGE;
        for (bytes, alignment) in [(0, ALIGNMENT), (huge - 1, ALIGNMENT), (huge, huge), (huge + 1, huge)] {
            let buffer = AlignedBuffer::mapped(bytes).unwrap();
            let Origin::Mapping(pages) = &buffer.origin else { panic!("it is not mapped") };
            assert!(buffer.start().addr().is_multiple_of(alignment) && buffer.size() >= bytes);
            assert!(buffer.start().addr() - pages.as_ptr().addr() + buffer.size() <= pages.len());
        }
    }

    #[test]
    fn more_than_the_address_space_is_an_error() {
        for bytes in [1 << 62, usize::MAX] {
            assert!(AlignedBuffer::with_lifetime(bytes, "a test", Lifetime::Lasting).is_err());
        }
    }
}
