//! Carving scratch memory into regions.
//!
//! A call reserves its regions in a [`ScratchLayout`] when it is planned, and each thread then turns them into spans
//! of its own memory. With debug assertions, a canary follows each region. It catches an overrun by code that works
//! on raw pointers, as the micro-kernels do, which no guard page or sanitiser would see inside one allocation.

use std::marker::PhantomData;

use zendnnl_base::Result;
use zendnnl_runtime::AlignedBuffer;
use zendnnl_simd::CACHE_LINE;

use crate::Span;

const CANARY: [u8; if cfg!(debug_assertions) { CACHE_LINE } else { 0 }] = [0xca; _];

/// Regions after this many get no canary, so that a layout never allocates.
const MAX_CANARIES: usize = if cfg!(debug_assertions) { 24 } else { 0 };

/// The regions of some scratch memory. Each starts on a cache line. Sizes saturate, so that too large a layout
/// fails to allocate.
#[derive(Clone, Copy, Debug, Default)]
pub struct ScratchLayout {
    bytes: usize,
    /// The offset of each canary, followed by zeros.
    canaries: [usize; MAX_CANARIES],
}

/// Where some elements of type `T` lie in scratch memory.
pub struct Region<T> {
    offset: usize,
    #[cfg(debug_assertions)]
    len: usize,
    element: PhantomData<fn() -> T>,
}

impl<T> Clone for Region<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Region<T> {}

impl ScratchLayout {
    /// Adds a region of `len` elements. An empty one takes no memory.
    #[inline]
    pub fn reserve<T>(&mut self, len: usize) -> Region<T> {
        const { assert!(align_of::<T>() <= CACHE_LINE) };
        let offset = self.bytes;
        if len > 0 {
            let end = offset.saturating_add(len.saturating_mul(size_of::<T>()));
            self.bytes = end.saturating_add(CANARY.len() + CACHE_LINE - 1) & !(CACHE_LINE - 1);
            if let Some(free) = self.canaries.iter_mut().find(|offset| **offset == 0) {
                *free = end;
            }
        }
        Region {
            offset,
            #[cfg(debug_assertions)]
            len,
            element: PhantomData,
        }
    }

    /// The bytes of all the regions.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Lends memory to `body` as this layout, and afterwards checks the canaries.
    ///
    /// # Safety
    /// `start` is aligned to a cache line, and has [`bytes`](Self::bytes) that nothing else uses meanwhile.
    #[inline(always)]
    pub unsafe fn with<R>(&self, start: *mut u8, body: impl FnOnce(Scratch) -> R) -> R {
        // SAFETY: the memory has the layout's size.
        unsafe { self.set_canaries(start) };
        let result = body(Scratch(start));
        // SAFETY: the canaries were set in the same memory.
        unsafe { self.check_canaries(start) };
        result
    }

    /// Allocates memory of this layout, which threads may share. `purpose` goes into the error.
    pub fn allocate(self, purpose: &'static str) -> Result<OwnedScratch> {
        let memory = AlignedBuffer::new(self.bytes, purpose)?;
        // SAFETY: the buffer has the layout's size.
        unsafe { self.set_canaries(memory.start()) };
        Ok(OwnedScratch { layout: self, memory })
    }

    #[inline(always)]
    fn canaries(&self) -> impl Iterator<Item = usize> {
        self.canaries.iter().copied().take_while(|&offset| offset > 0)
    }

    /// # Safety
    /// The layout's bytes are writable at `start`.
    #[inline(always)]
    unsafe fn set_canaries(&self, start: *mut u8) {
        for offset in self.canaries() {
            // SAFETY: `reserve` left room for a canary at this offset.
            unsafe { start.add(offset).copy_from_nonoverlapping(CANARY.as_ptr(), CANARY.len()) };
        }
    }

    /// # Safety
    /// The canaries were set at `start`.
    #[inline(always)]
    unsafe fn check_canaries(&self, start: *mut u8) {
        for (region, offset) in self.canaries().enumerate() {
            // SAFETY: these bytes were written when the canary was set.
            let found = unsafe { std::slice::from_raw_parts(start.add(offset), CANARY.len()) };
            assert!(found == CANARY, "scratch region {region}, which ends at byte {offset}, was overrun");
        }
    }
}

/// Memory that has some [`ScratchLayout`].
#[derive(Clone, Copy)]
pub struct Scratch(*mut u8);

impl Scratch {
    /// The memory of a region of that layout.
    #[inline(always)]
    pub fn get<T>(self, region: Region<T>) -> Span<T> {
        #[cfg(debug_assertions)]
        let len = region.len;
        // A span has no length then.
        #[cfg(not(debug_assertions))]
        let len = 0;
        Span::new(self.0.wrapping_add(region.offset).cast(), len)
    }
}

/// Scratch memory on the heap, for results that pass from one parallel region to the next.
#[derive(Debug)]
pub struct OwnedScratch {
    layout: ScratchLayout,
    memory: AlignedBuffer,
}

impl OwnedScratch {
    /// The memory of a region of its layout.
    #[inline]
    pub fn get<T>(&self, region: Region<T>) -> Span<T> {
        Scratch(self.memory.start()).get(region)
    }
}

impl Drop for OwnedScratch {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: `allocate` set them.
            unsafe { self.layout.check_canaries(self.memory.start()) };
        }
    }
}
