//! Reading a checked list of indices, whatever its type.

use zendnnl_base::embedding::{Embedding, List};

/// Only the padding index can be negative, so the width of the indices is all that decides how to read them.
#[derive(Clone, Copy)]
pub struct CheckedIndices {
    start: *const u32,
    is_64_bit: bool,
    /// What [`get`](Self::get) gives for the padding index, or else a number that is no row's.
    pub padding: usize,
}

impl CheckedIndices {
    pub fn new(request: &Embedding<'_>) -> Self {
        let padding = request.padding_index.map(|padding| padding.index());
        let (start, is_64_bit, padding) = match request.indices {
            List::I32(list) => (
                list.as_ptr().cast(),
                false,
                padding.and_then(|index| Some(i32::try_from(index).ok()? as u32 as usize)),
            ),
            List::U32(list) => {
                (list.as_ptr(), false, padding.and_then(|index| Some(u32::try_from(index).ok()? as usize)))
            }
            List::I64(list) => (list.as_ptr().cast(), true, padding.map(|index| index as usize)),
        };
        Self { start, is_64_bit, padding: padding.unwrap_or(usize::MAX) }
    }

    /// # Safety
    /// The list has that position.
    #[inline(always)]
    pub unsafe fn get(self, position: usize) -> usize {
        // SAFETY: the list is an aligned slice of this width.
        unsafe {
            match self.is_64_bit {
                true => self.start.cast::<u64>().add(position).read() as usize,
                false => self.start.add(position).read() as usize,
            }
        }
    }
}
