//! Memory that starts on a cache line, allocated fallibly.

use std::alloc::{Layout, alloc, dealloc};
use std::ptr::NonNull;

use zendnnl_base::Result;
use zendnnl_base::error::out_of_memory;

use crate::os;

const ALIGNMENT: usize = 64;

/// Uninitialised bytes, aligned to 64.
#[derive(Debug)]
pub struct AlignedBuffer {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: the buffer owns its memory, and hands out only raw pointers to it.
unsafe impl Send for AlignedBuffer {}
// SAFETY: as above.
unsafe impl Sync for AlignedBuffer {}

impl AlignedBuffer {
    /// Allocates `bytes`. `purpose` goes into the error.
    pub fn new(bytes: usize, purpose: &'static str) -> Result<Self> {
        let failure = || out_of_memory(purpose, bytes);
        let alignment = if bytes >= os::HUGE_PAGE { os::HUGE_PAGE } else { ALIGNMENT };
        let layout = Layout::from_size_align(bytes.max(1), alignment).map_err(|_| failure())?;
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc(layout) }).ok_or_else(failure)?;
        os::prefer_huge_pages(start.as_ptr(), bytes);
        Ok(Self { start, layout })
    }

    /// The first byte.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// The size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.layout.size()
    }

    /// Forgets the contents, and gives their pages back to the system. Freeing alone may leave them with the
    /// allocator, for the use of one thread.
    pub fn release_pages(&mut self) {
        // SAFETY: the memory is this buffer's own.
        unsafe { os::release_pages(self.start(), self.size()) }
    }
}

impl Drop for AlignedBuffer {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { dealloc(self.start.as_ptr(), self.layout) }
    }
}
