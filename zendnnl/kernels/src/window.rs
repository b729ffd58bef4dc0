//! Visiting the windows of a batch of images, with the channels in the lanes.

use std::ops::Range;

use zendnnl_base::DataType;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::window::Slide;
use zendnnl_simd::{Floats, Simd, math};

use crate::elements::{self, for_vectors};
use crate::rows::Rows;

/// Images whose channels lie side by side, and how a window slides down and across them.
#[derive(Clone, Copy)]
pub struct Windows {
    pub images: RawTensor,
    pub slides: [Slide; 2],
}

/// What becomes of the taps of a window that lie inside the image.
#[derive(Clone, Copy)]
pub enum Fold {
    Max,
    Sum,
    /// The sum of each times a factor.
    ScaledSum(f32),
    /// Their sum with a row of factors for each tap, which has a vector to spare.
    Weighted(Rows),
}

impl Windows {
    /// The image, the row and the column of each of some pixels of the output.
    #[inline]
    pub fn places(&self, pixels: Range<usize>) -> impl Iterator<Item = [usize; 3]> + use<> {
        let ([height, width], first) = (self.slides.map(|slide| slide.output), pixels.start);
        let mut next = [first / width / height, first / width % height, first % width];
        pixels.map(move |_| {
            let place @ [image, row, col] = next;
            next = match (row + 1 < height, col + 1 < width) {
                (_, true) => [image, row, col + 1],
                (true, false) => [image, row + 1, 0],
                (false, false) => [image + 1, 0, 0],
            };
            place
        })
    }

    /// Folds some channels of the window at a place into whole vectors at `to`, and returns the number of taps.
    ///
    /// # Safety
    /// The images are readable, and the place and the channels are theirs.
    #[inline(always)]
    pub unsafe fn fold<S: Simd>(
        &self,
        simd: S,
        how: Fold,
        place: [usize; 3],
        channels: Range<usize>,
        to: *mut f32,
    ) -> usize {
        let taps = [self.slides[0].taps_inside(place[1]), self.slides[1].taps_inside(place[2])];
        // SAFETY: the caller vouches for all that.
        for_type!(t = self.images.data_type, [F32, Bf16, F16] => unsafe {
            let mut done = 0;
            while channels.len() - done >= 4 * S::LANES {
                self.fold_vectors::<S, 4>(simd, t, how, (place, &taps), (channels.start + done, S::LANES), to.add(done));
                done += 4 * S::LANES;
            }
            for_vectors!(S, channels.len() - done, |i, count| {
                self.fold_vectors::<S, 1>(simd, t, how, (place, &taps), (channels.start + done + i, count), to.add(done + i))
            });
        });
        taps[0].len() * taps[1].len()
    }

    #[inline(always)]
    unsafe fn fold_vectors<S: Simd, const VECTORS: usize>(
        &self,
        simd: S,
        data_type: DataType,
        how: Fold,
        ([image, row, col], [down, across]): ([usize; 3], &[Range<usize>; 2]),
        (channel, count): (usize, usize),
        to: *mut f32,
    ) {
        let ([vertical, horizontal], strides) = (&self.slides, &self.images.strides);
        let is_sum = matches!(how, Fold::Sum | Fold::ScaledSum(_));
        let mut folded =
            [simd.splat(if matches!(how, Fold::Max) { f32::NEG_INFINITY } else { 0.0 }); VECTORS];
        // SAFETY: as for `fold`.
        unsafe {
            for y in down.clone() {
                let line = image * strides[0] + vertical.position(row, y) as usize * strides[1] + channel;
                // Each row of a sum is added up by itself, as one chain over a whole image would drift.
                let rows_above = folded;
                if is_sum {
                    folded = [simd.splat(0.0); VECTORS];
                }
                for x in across.clone() {
                    let first = line + horizontal.position(col, x) as usize * strides[2];
                    for i in 0..VECTORS {
                        let address = self.images.start.add((first + i * S::LANES) * data_type.bytes_for(1));
                        let value = elements::load_floats(simd, data_type, address, count);
                        folded[i] = match how {
                            Fold::Max => math::max(value, folded[i]),
                            Fold::Sum => folded[i] + value,
                            Fold::ScaledSum(factor) => value.mul_add(simd.splat(factor), folded[i]),
                            Fold::Weighted(factors) => value.mul_add(
                                simd.load(factors.at(y * horizontal.taps + x, channel + i * S::LANES)),
                                folded[i],
                            ),
                        };
                    }
                }
                for i in (0..VECTORS).filter(|_| is_sum) {
                    folded[i] = folded[i] + rows_above[i];
                }
            }
            for i in 0..VECTORS {
                simd.store(to.add(i * S::LANES), folded[i]);
            }
        }
    }
}
