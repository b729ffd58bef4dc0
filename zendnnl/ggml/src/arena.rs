//! One mapping for a model's packed weights.
//!
//! They lie in the order of their first use, which is the order in which each token reads them. Even the small ones are
//! in huge pages.

use std::ops::Range;
use std::sync::Arc;

use zendnnl::Result;
use zendnnl_runtime::{AlignedBuffer, Lifetime};

const CACHE_LINE: usize = 64;

/// Its pages are only taken from the system once they are written.
pub struct Arena {
    memory: Arc<AlignedBuffer>,
    used: usize,
}

/// Bytes of an arena that nothing else has.
pub struct Part(Arc<AlignedBuffer>, Range<usize>);

impl Arena {
    pub fn new(bytes: usize) -> Result<Self> {
        let memory = AlignedBuffer::with_lifetime(bytes, "packed weights", Lifetime::Lasting)?;
        Ok(Self { memory: Arc::new(memory), used: 0 })
    }

    pub fn left(&self) -> usize {
        self.memory.size().saturating_sub(self.used)
    }

    /// `None` if there is no room.
    pub fn take(&mut self, bytes: usize) -> Option<Part> {
        let range = (bytes <= self.left()).then_some(self.used..self.used + bytes)?;
        self.used = range.end.next_multiple_of(CACHE_LINE);
        Some(Part(Arc::clone(&self.memory), range))
    }
}

impl AsMut<[u8]> for Part {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the range is inside the memory, and apart from that of any other part. The packer writes it before it is read.
        unsafe { std::slice::from_raw_parts_mut(self.0.start().add(self.1.start), self.1.len()) }
    }
}
