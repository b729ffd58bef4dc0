//! Reducing the taps of one window, with the channels in the lanes: the kernel of pooling.

use std::ops::Range;

use zendnnl_base::DataType;
use zendnnl_simd::{Floats, Simd, for_type, for_vectors, io, math};
use zendnnl_util::Span;
use zendnnl_util::window::Windows;

/// What becomes of the taps that lie inside the image.
#[derive(Clone, Copy)]
pub enum Reduction {
    Max,
    Sum,
    /// The sum of each times a factor.
    ScaledSum(f32),
}

/// Reduces some channels of the window at a position into whole vectors at `to`, and returns the number of taps.
///
/// # Safety
/// The images are readable, the position and the channels are theirs, and `to` has room.
#[inline(always)]
pub unsafe fn reduce<S: Simd>(
    simd: S,
    windows: &Windows,
    reduction: Reduction,
    position: [usize; 3],
    channels: Range<usize>,
    to: Span<f32>,
) -> usize {
    let taps = [windows.slides[0].taps_inside(position[1]), windows.slides[1].taps_inside(position[2])];
    // SAFETY: each call takes channels within the range, and only the taps that are inside the image.
    for_type!(data_type = windows.images.data_type, [F32, Bf16, F16] => unsafe {
        let (window, mut done) = (Window { simd, windows, data_type, reduction, position, taps: &taps }, 0);
        while channels.len() - done >= 4 * S::LANES {
            window.reduce::<4>(channels.start + done, S::LANES, to.skip(done));
            done += 4 * S::LANES;
        }
        for_vectors!(S, channels.len() - done, |i, count| window.reduce::<1>(channels.start + done + i, count, to.skip(done + i)));
    });
    taps[0].len() * taps[1].len()
}

/// One window, with a constant type and reduction.
struct Window<'a, S> {
    simd: S,
    windows: &'a Windows,
    data_type: DataType,
    reduction: Reduction,
    position: [usize; 3],
    /// Those inside the image: down, and across.
    taps: &'a [Range<usize>; 2],
}

impl<S: Simd> Window<'_, S> {
    /// Reduces `VECTORS` vectors of `count` channels each.
    ///
    /// # Safety
    /// The image has those channels, from `channel` on, and `to` has room for the vectors.
    #[inline(always)]
    unsafe fn reduce<const VECTORS: usize>(&self, channel: usize, count: usize, to: Span<f32>) {
        let Self { simd, data_type, reduction, position: [image, row, col], taps: [down, across], .. } =
            *self;
        let Windows { images, slides: [vertical, horizontal], .. } = self.windows;
        let is_sum = matches!(reduction, Reduction::Sum | Reduction::ScaledSum(_));
        let mut acc =
            [simd.splat(if matches!(reduction, Reduction::Max) { f32::NEG_INFINITY } else { 0.0 }); VECTORS];
        // SAFETY: every tap is inside the image.
        unsafe {
            for y in down.clone() {
                let line = image * images.strides[0]
                    + vertical.position(row, y) as usize * images.strides[1]
                    + channel;
                // Each row of a sum is added up by itself, as one chain over a whole image would lose precision.
                let rows_above = acc;
                if is_sum {
                    acc = [simd.splat(0.0); VECTORS];
                }
                for x in across.clone() {
                    let first = line + horizontal.position(col, x) as usize * images.strides[2];
                    for i in 0..VECTORS {
                        let address = images.start.add((first + i * S::LANES) * data_type.bytes_for(1));
                        let value = io::load_floats(simd, data_type, address, count);
                        acc[i] = match reduction {
                            Reduction::Max => math::max(value, acc[i]),
                            Reduction::Sum => acc[i] + value,
                            Reduction::ScaledSum(factor) => value.mul_add(simd.splat(factor), acc[i]),
                        };
                    }
                }
                for i in (0..VECTORS).filter(|_| is_sum) {
                    acc[i] = acc[i] + rows_above[i];
                }
            }
            for i in 0..VECTORS {
                to.store(simd, i * S::LANES, acc[i]);
            }
        }
    }
}
