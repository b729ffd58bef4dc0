//! The windows that slide over a batch of images.

use std::ops::Range;

use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::window::Slide;

/// Images in NHWC order with contiguous channels, and how a window slides over them.
#[derive(Clone, Copy)]
pub struct Windows {
    /// The input.
    pub images: RawTensor,
    /// Down, and across.
    pub slides: [Slide; 2],
    /// The byte that stands for zero, and so fills the padding.
    pub zero: u8,
}

impl Windows {
    /// The image, the row and the column of each of some pixels of the output.
    #[inline]
    pub fn positions(&self, pixels: Range<usize>) -> impl Iterator<Item = [usize; 3]> + use<> {
        let ([height, width], first) = (self.slides.map(|slide| slide.output), pixels.start);
        let mut next = [first / width / height, first / width % height, first % width];
        pixels.map(move |_| {
            let position @ [image, row, col] = next;
            next = match (row + 1 < height, col + 1 < width) {
                (_, true) => [image, row, col + 1],
                (true, false) => [image, row + 1, 0],
                (false, false) => [image + 1, 0, 0],
            };
            position
        })
    }
}
