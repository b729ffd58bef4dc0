//! A packed filter, and the copies that a back end makes of it.

use std::sync::{Arc, Mutex, PoisonError};

use zendnnl_base::Backend::OneDnn;
use zendnnl_base::Result;
use zendnnl_ops::conv::Packed;
use zendnnl_runtime::AlignedBuffer;

use crate::choice::decline;

/// A back end may want another layout for another image size. The oldest copy is evicted first.
const MAX_COPIES: usize = 4;

/// For each of the groups, outputs, inputs, height and width: the offset that each index adds.
pub(crate) type Offsets = [Vec<usize>; 5];

/// A filter that any back end can take.
#[derive(Debug)]
pub struct Filter {
    /// For our own kernels.
    pub packed: Packed,
    copies: Mutex<Vec<(Offsets, Arc<AlignedBuffer>)>>,
}

impl From<Packed> for Filter {
    fn from(packed: Packed) -> Self {
        Self { packed, copies: Mutex::default() }
    }
}

impl Filter {
    /// This filter of f32 in another layout of so many bytes, which is padded with zeros.
    pub(crate) fn copy(&self, offsets: Offsets, bytes: usize) -> Result<Arc<AlignedBuffer>> {
        let mut copies = self.copies.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, copy)) = copies.iter().find(|(known, copy)| *known == offsets && copy.size() == bytes)
        {
            return Ok(Arc::clone(copy));
        }
        let copy = Arc::new(AlignedBuffer::with_lifetime(
            bytes,
            "a back end's copy of the filter",
            self.packed.lifetime(),
        )?);
        // SAFETY: the buffer is new, aligned and this large, and zeros are floats.
        let values = unsafe {
            copy.start().write_bytes(0, bytes);
            std::slice::from_raw_parts_mut(copy.start().cast::<f32>(), bytes / size_of::<f32>())
        };
        let [groups, outputs, inputs, height, width] = &offsets;
        let taps = height.iter().flat_map(|down| width.iter().map(move |across| down + across));
        for (row, row_offset) in taps.flat_map(|tap| inputs.iter().map(move |input| tap + input)).enumerate()
        {
            for (group, group_offset) in groups.iter().enumerate() {
                for (output, offset) in outputs.iter().enumerate() {
                    values[row_offset + group_offset + offset] = self.packed.f32_weight(group, row, output);
                }
            }
        }
        if let Some(weight) = values.iter().find(|weight| !weight.is_finite()) {
            return Err(decline(OneDnn, "finite weights, as it skips those over the padding", weight));
        }
        if copies.len() == MAX_COPIES {
            copies.remove(0);
        }
        copies.push((offsets, Arc::clone(&copy)));
        Ok(copy)
    }
}
