//! Working memory that each thread keeps from call to call.

use zendnnl_base::Result;

use crate::AlignedBuffer;
use crate::local::LOCAL;
use crate::os::address_space_left;

/// A thread's buffer, borrowed. A nested borrow finds the thread's slot empty and allocates its own.
pub struct Scratch(Option<AlignedBuffer>);

impl Scratch {
    /// Borrows at least `bytes`, and allocates only if this thread has never needed as much.
    #[inline]
    pub fn borrow(bytes: usize) -> Result<Self> {
        Self::kept(bytes).map_or_else(|| Ok(Self(Some(AlignedBuffer::kept(bytes, "scratch memory")?))), Ok)
    }

    /// Borrows for one of the host's `threads`, which together may take half of the remaining address space.
    #[inline]
    pub fn borrow_in_team(bytes: usize, threads: usize) -> Option<Self> {
        Self::kept(bytes).or_else(|| {
            let has_room =
                address_space_left().is_none_or(|left| left / 2 / threads >= AlignedBuffer::span(bytes));
            has_room.then(|| AlignedBuffer::mapped(bytes)).flatten().map(|buffer| Self(Some(buffer)))
        })
    }

    #[inline]
    fn kept(bytes: usize) -> Option<Self> {
        LOCAL
            .with(|local| local.scratch.take())
            .flatten()
            .filter(|kept| kept.size() >= bytes)
            .map(|kept| Self(Some(kept)))
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.0.as_ref().map_or(std::ptr::null_mut(), AlignedBuffer::start)
    }
}

impl Drop for Scratch {
    #[inline]
    fn drop(&mut self) {
        LOCAL.with(|local| local.scratch.set(self.0.take()));
    }
}

/// The scratch buffer of one of the library's own workers, whose handle lives on the worker's stack.
#[derive(Default)]
pub struct WorkerScratch(Option<AlignedBuffer>);

impl WorkerScratch {
    /// The start of at least `bytes`, if the system has them.
    #[inline]
    pub fn get(&mut self, bytes: usize) -> Option<*mut u8> {
        if self.0.as_ref().is_none_or(|kept| kept.size() < bytes) {
            // The old one goes first, so that the two are never held at once.
            self.0 = None;
            self.0 = AlignedBuffer::mapped(bytes);
        }
        self.0.as_ref().map(AlignedBuffer::start)
    }
}
