//! The indirection buffer of a direct convolution: for each tap, the address under it for each pixel of a band.
//!
//! Padding is the address of some zeros, so the kernel has no edges. An image that it cannot read where it lies is
//! *staged*: converted to f32, a row at a time, into a ring that holds the rows under one band.

use std::ops::Range;

use zendnnl_base::window::Slide;
use zendnnl_simd::{MAX_LANES, Simd, for_type, for_vectors, io, with_target};
use zendnnl_util::Span;
use zendnnl_util::scratch::{Region, Scratch, ScratchLayout};
use zendnnl_util::window::Windows;

use super::kernel::PIXELS;

/// Consecutive pixels of the output: some whole rows, or part of one.
#[derive(Clone, PartialEq, Eq)]
pub struct Band {
    pub image: usize,
    pub rows: Range<usize>,
    pub cols: Range<usize>,
}

pub struct Taps<'a> {
    windows: &'a Windows,
    addresses: Region<*const f32>,
    /// The entries from one tap to the next.
    pub stride: usize,
    zeros: Region<f32>,
    /// The values in those, and in a staged pixel. It has a vector to spare.
    pixel_len: usize,
    ring: Option<Ring>,
}

struct Ring {
    values: Region<f32>,
    /// The row of the image that each place holds.
    rows: Region<usize>,
    places: usize,
    /// The pixels in a place.
    width: usize,
    zero_point: f32,
}

/// The part of the image from the first tap of some consecutive windows to the last.
fn reach(slide: &Slide, places: &Range<usize>) -> Range<usize> {
    let within = |position: isize| position.clamp(0, slide.input as isize) as usize;
    within(slide.position(places.start, 0))..within(slide.position(places.end - 1, slide.taps - 1) + 1)
}

/// The most that so many windows reach.
fn longest_reach(slide: &Slide, places: usize) -> usize {
    slide.input.min((places - 1) * slide.stride + (slide.taps - 1) * slide.dilation + 1)
}

impl<'a> Taps<'a> {
    /// For bands of up to so many rows and columns. With a zero point, the images are staged.
    pub fn new(
        windows: &'a Windows,
        [rows, cols]: [usize; 2],
        zero_point: Option<f32>,
        layout: &mut ScratchLayout,
    ) -> Self {
        let ([down, across], stride) = (&windows.slides, (rows * cols).next_multiple_of(PIXELS));
        let pixel_len = windows.images.cols().next_multiple_of(MAX_LANES) + MAX_LANES;
        let ring = zero_point.map(|zero_point| {
            let (places, width) = (longest_reach(down, rows), longest_reach(across, cols));
            let values = layout.reserve((places * width).saturating_mul(pixel_len));
            Ring { values, rows: layout.reserve(places), places, width, zero_point }
        });
        let addresses = layout.reserve((down.taps * across.taps).saturating_mul(stride));
        Self { windows, addresses, stride, zeros: layout.reserve(pixel_len), pixel_len, ring }
    }

    pub fn addresses(&self, scratch: Scratch) -> Span<*const f32> {
        scratch.get(self.addresses)
    }

    /// Fills the buffer for a band.
    ///
    /// # Safety
    /// The CPU has the features of `S`, and the images are readable. The scratch memory has the layout, is this thread's
    /// own, and was last filled for `previous`.
    #[inline(always)]
    pub unsafe fn list<S: Simd>(&self, band: &Band, previous: Option<&Band>, scratch: Scratch) {
        let ([down, across], zeros, width) = (&self.windows.slides, scratch.get(self.zeros), band.cols.len());
        // SAFETY: the buffer has an entry for each tap and pixel, and only addresses inside the image are listed.
        unsafe {
            if previous.is_none() {
                zeros.zero(self.pixel_len);
            }
            if let Some(ring) = self
                .ring
                .as_ref()
                .filter(|_| previous.is_none_or(|last| (last.image, &last.cols) != (band.image, &band.cols)))
            {
                scratch.get(ring.rows).slice_mut(ring.places).fill(usize::MAX);
            }
            let entries = self.addresses(scratch).slice_mut(down.taps * across.taps * self.stride);
            let (zeros, first_col) =
                (zeros.at(0, self.pixel_len).cast_const(), reach(across, &band.cols).start);
            for x in 0..across.taps {
                // One tap's places along a row are like the taps of a window.
                let run = Slide { taps: width, dilation: across.stride, stride: 1, ..*across };
                let place = band.cols.start * across.stride + x * across.dilation;
                let inside = run.taps_inside(place);
                for y in 0..down.taps {
                    let entries = &mut entries[(y * across.taps + x) * self.stride..][..self.stride];
                    let mut listed = 0;
                    for (first, row) in (0..).step_by(width).zip(band.rows.clone()) {
                        let row = down.position(row, y) as usize;
                        if row < down.input && !inside.is_empty() {
                            let (start, step) = self.row::<S>(band, row, scratch);
                            let start =
                                start.add((run.position(place, inside.start) as usize - first_col) * step);
                            entries[listed..first + inside.start].fill(zeros);
                            listed = first + inside.end;
                            for (index, entry) in entries[first + inside.start..listed].iter_mut().enumerate()
                            {
                                *entry = start.wrapping_add(index * across.stride * step);
                            }
                        }
                    }
                    entries[listed..].fill(zeros);
                }
            }
        }
    }

    /// The first pixel that a band reaches in a row of the image, and the values from each to the next.
    #[inline(always)]
    unsafe fn row<S: Simd>(&self, band: &Band, row: usize, scratch: Scratch) -> (*const f32, usize) {
        let (images, cols) = (&self.windows.images, reach(&self.windows.slides[1], &band.cols));
        let [image_stride, row_stride, col_stride, ..] = images.strides;
        let first = band.image * image_stride + row * row_stride + cols.start * col_stride;
        let Some(ring) = &self.ring else {
            return (images.start.cast::<f32>().wrapping_add(first), col_stride);
        };
        let (place, len) = (row % ring.places, ring.width * self.pixel_len);
        let staged = scratch.get(ring.values).part(place * len, len);
        // SAFETY: the rows under one band have different places, each with room for the columns that it reaches.
        unsafe {
            if scratch.get(ring.rows).at(place, 1).replace(row) != row {
                self.stage::<S>(
                    images.start.add(images.data_type.bytes_for(first)),
                    cols.len(),
                    ring.zero_point,
                    staged,
                );
            }
        }
        (staged.at(0, len), self.pixel_len)
    }

    /// Converts some pixels of a row. A vector of zeros follows each.
    #[inline(never)]
    unsafe fn stage<S: Simd>(&self, from: *const u8, pixels: usize, zero_point: f32, to: Span<f32>) {
        let (images, pixel_len) = (&self.windows.images, self.pixel_len);
        let (channels, stride) = (images.cols(), images.strides[2]);
        // SAFETY: only the channels of those pixels are read, and a staged pixel has a vector to spare.
        unsafe {
            with_target!(
                |simd: S| for_type!(t = images.data_type, [F32, Bf16, F16, S8, U8] => for pixel in 0..pixels {
                    let (from, to, zero_point) = (from.add(t.bytes_for(pixel * stride)), to.skip(pixel * pixel_len), simd.splat(zero_point));
                    for_vectors!(S, channels, |i, count| to.store(simd, i, io::load_floats(simd, t, from.add(t.bytes_for(i)), count) - zero_point));
                    to.store(simd, channels.next_multiple_of(S::LANES), simd.splat(0.0));
                })
            );
        }
    }
}
