//! Windows that slide over an image, as in convolution and pooling.

use std::ops::Range;

use crate::error::{Result, invalid};
use crate::raw_tensor::RawTensor;

/// No side of an image or a window, and no stride, padding or dilation, may be larger.
const MAX_SIDE: usize = i32::MAX as usize;

/// How a window moves: down the image, and across it.
#[derive(Clone, Copy, Debug)]
pub struct Motion {
    /// The stride: from one window to the next.
    pub strides: [usize; 2],
    /// The dilation: from one tap of a window to the next.
    pub dilation: [usize; 2],
    /// The padding before the image and after it.
    pub padding: [[usize; 2]; 2],
}

impl Default for Motion {
    fn default() -> Self {
        Self { strides: [1; 2], dilation: [1; 2], padding: [[0; 2]; 2] }
    }
}

/// A checked [`Motion`] along one axis.
#[derive(Clone, Copy, Debug)]
pub struct Slide {
    /// The length of the image.
    pub input: usize,
    /// The taps of the window.
    pub taps: usize,
    /// The length of the output: the number of window positions.
    pub output: usize,
    /// From one window position to the next.
    pub stride: usize,
    /// From one tap to the next.
    pub dilation: usize,
    /// The padding before the image.
    pub before: usize,
}

impl Motion {
    /// Checks the motion of a window with these taps over an image with these sides.
    pub fn over(&self, image: [usize; 2], window: [usize; 2]) -> Result<[Slide; 2]> {
        let [vertical, horizontal] = self.padding;
        for (name, pair, least) in [
            ("image", image, 0),
            ("window", window, 1),
            ("strides", self.strides, 1),
            ("dilation", self.dilation, 1),
            ("padding", vertical, 0),
            ("padding", horizontal, 0),
        ] {
            if !pair.iter().all(|side| (least..=MAX_SIDE).contains(side)) {
                return Err(invalid(
                    name,
                    format_args!("sizes from {least} to {MAX_SIDE}"),
                    format_args!("{pair:?}"),
                ));
            }
        }
        let slide = |axis: usize, name: &str| {
            let (input, taps, [before, after]) = (image[axis], window[axis], self.padding[axis]);
            let (stride, dilation) = (self.strides[axis], self.dilation[axis]);
            let (padded, span) = (before + input + after, (taps - 1) * dilation + 1);
            if span > padded {
                return Err(invalid(
                    "window",
                    format_args!("at most the padded image's {name} of {padded}"),
                    span,
                ));
            }
            Ok(Slide { input, taps, output: (padded - span) / stride + 1, stride, dilation, before })
        };
        Ok([slide(0, "height")?, slide(1, "width")?])
    }
}

impl Slide {
    /// Where a tap of the window at `place` lies in the image; before its start or past its end in the padding.
    #[inline(always)]
    pub fn position(&self, place: usize, tap: usize) -> isize {
        (place * self.stride + tap * self.dilation) as isize - self.before as isize
    }

    /// The taps of the window at `place` that lie inside the image.
    #[inline(always)]
    pub fn taps_inside(&self, place: usize) -> Range<usize> {
        let (first, last) = (self.position(place, 0), self.position(place, self.taps - 1));
        let taps_before = |end: isize| ((end - first).max(0) as usize).div_ceil(self.dilation).min(self.taps);
        if first >= 0 && last < self.input as isize {
            0..self.taps
        } else {
            taps_before(0)..taps_before(self.input as isize)
        }
    }
}

/// The sizes of a batch of images whose channels lie side by side.
pub(crate) fn image_axes(argument: &str, images: &RawTensor) -> Result<[usize; 4]> {
    let axes = images.four_axes(argument, "batch, height, width, channels")?;
    if axes[3] > 1 && images.strides[3] != 1 && !images.is_empty() {
        let found = format_args!("a stride of {}", images.strides[3]);
        return Err(invalid(argument, "channels that lie side by side, as in NHWC", found));
    }
    Ok(axes)
}
