//! The indirection buffer of a direct convolution: for each tap, the address under it for each pixel of a band.
//!
//! Padding is the address of some zeros, so the kernel has no edges. An image that it cannot read where it lies is
//! *staged*: converted to f32, a row at a time, into a ring that holds the rows under one band.

use std::ops::Range;

use zendnnl_base::window::Slide;
use zendnnl_simd::{MAX_LANES, Simd, array_of, for_type, for_vectors, io, with_target};
use zendnnl_util::Span;
use zendnnl_util::scratch::{Region, Scratch, ScratchLayout};
use zendnnl_util::window::Windows;

/// Consecutive pixels of the output: some whole rows, or part of one. For the [sliding](super::sliding) kernel, what is
/// listed is the rectangle of the padded image under those.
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
    staging: Option<Staging>,
}

struct Staging {
    values: Region<f32>,
    zero_point: f32,
    /// `None` if the taps are so far apart that each entry had better have a pixel of its own.
    ring: Option<Ring>,
}

struct Ring {
    /// The row of the image that each place holds.
    rows: Region<usize>,
    places: usize,
    /// The pixels in a place.
    width: usize,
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

/// Lists addresses that are `step` values apart. Four at a time, they are one vector.
#[inline(always)]
fn fill_evenly(entries: &mut [*const f32], start: *const f32, step: usize) {
    let mut next = array_of!(i < 4, max 4 => start.wrapping_add(step.wrapping_mul(i)));
    let (fours, rest) = entries.as_chunks_mut::<4>();
    for four in fours {
        (*four, next) = (next, array_of!(i < 4, max 4 => next[i].wrapping_add(step.wrapping_mul(4))));
    }
    rest.iter_mut().zip(next).for_each(|(entry, address)| *entry = address);
}

impl<'a> Taps<'a> {
    /// For bands of up to so many rows and columns. `spare` entries of padding follow those of each tap, for a tile that
    /// lacks some pixels. With a zero point, the images are staged.
    pub fn new(
        windows: &'a Windows,
        [rows, cols]: [usize; 2],
        spare: usize,
        zero_point: Option<f32>,
        layout: &mut ScratchLayout,
    ) -> Self {
        let ([down, across], stride) = (&windows.slides, rows.saturating_mul(cols).saturating_add(spare));
        let pixel_len = windows.images.cols().next_multiple_of(MAX_LANES) + MAX_LANES;
        let entries = (down.taps * across.taps).saturating_mul(stride);
        let staging = zero_point.map(|zero_point| {
            let (places, width) = (longest_reach(down, rows), longest_reach(across, cols));
            let ring =
                (places * width <= entries).then(|| Ring { rows: layout.reserve(places), places, width });
            Staging {
                values: layout.reserve(entries.min(places * width).saturating_mul(pixel_len)),
                zero_point,
                ring,
            }
        });
        Self {
            windows,
            addresses: layout.reserve(entries),
            stride,
            zeros: layout.reserve(pixel_len),
            pixel_len,
            staging,
        }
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
            let is_new_strip =
                previous.is_none_or(|last| (last.image, &last.cols) != (band.image, &band.cols));
            if let (Some(Staging { ring: Some(ring), .. }), true) = (&self.staging, is_new_strip) {
                scratch.get(ring.rows).slice_mut(ring.places).fill(usize::MAX);
            }
            let entries = self.addresses(scratch).slice_mut(down.taps * across.taps * self.stride);
            let zeros = zeros.at(0, self.pixel_len).cast_const();
            for x in 0..across.taps {
                // One tap's places along a row are like the taps of a window.
                let run = Slide { taps: width, dilation: across.stride, stride: 1, ..*across };
                let place = band.cols.start * across.stride + x * across.dilation;
                let inside = run.taps_inside(place);
                for y in 0..down.taps {
                    let first = (y * across.taps + x) * self.stride;
                    let mut listed = first;
                    for (first, row) in (first..).step_by(width).zip(band.rows.clone()) {
                        let row = down.position(row, y) as usize;
                        if row < down.input && !inside.is_empty() {
                            let (pixel, run) = (
                                [row, run.position(place, inside.start) as usize],
                                first + inside.start..first + inside.end,
                            );
                            let (start, step) = self.locate::<S>(band, pixel, &run, scratch);
                            entries[listed..run.start].fill(zeros);
                            listed = run.end;
                            fill_evenly(&mut entries[run], start, step);
                        }
                    }
                    entries[listed..first + self.stride].fill(zeros);
                }
            }
        }
    }

    /// The address for the first of a run of entries, which is under this row and column, and the values to each next one.
    #[inline(always)]
    unsafe fn locate<S: Simd>(
        &self,
        band: &Band,
        [row, col]: [usize; 2],
        run: &Range<usize>,
        scratch: Scratch,
    ) -> (*const f32, usize) {
        let (Windows { images, slides: [_, across], .. }, len) = (self.windows, self.pixel_len);
        let [image_stride, row_stride, col_stride, ..] = images.strides;
        let (line, step) =
            (band.image * image_stride + row * row_stride, across.stride.wrapping_mul(col_stride));
        let Some(Staging { values, zero_point, ring }) = &self.staging else {
            return (images.start.cast::<f32>().wrapping_add(line + col * col_stride), step);
        };
        // SAFETY: the rows under one band have different places, each with room for the columns that it reaches.
        unsafe {
            let Some(ring) = ring else {
                let staged = scratch.get(*values).part(run.start * len, run.len() * len);
                self.stage::<S>([line + col * col_stride, step, run.len()], *zero_point, staged);
                return (staged.at(0, len), len);
            };
            let (place, cols) = (row % ring.places, reach(across, &band.cols));
            let staged = scratch.get(*values).part(place * ring.width * len, cols.len() * len);
            if scratch.get(ring.rows).at(place, 1).replace(row) != row {
                self.stage::<S>(
                    [line + cols.start * col_stride, col_stride, cols.len()],
                    *zero_point,
                    staged,
                );
            }
            (staged.at((col - cols.start) * len, len), across.stride.wrapping_mul(len))
        }
    }

    /// Converts some pixels, from an element of the images on and `step` elements apart. A vector of zeros follows each.
    #[inline(never)]
    unsafe fn stage<S: Simd>(&self, [first, step, pixels]: [usize; 3], zero_point: f32, to: Span<f32>) {
        let (images, len, channels) = (&self.windows.images, self.pixel_len, self.windows.images.cols());
        // SAFETY: only the channels of those pixels are read, and a staged pixel has a vector to spare.
        unsafe {
            with_target!(
                |simd: S| for_type!(t = images.data_type, [F32, Bf16, F16, S8, U8] => for pixel in 0..pixels {
                    let (from, to) = (images.start.add(t.bytes_for(first + pixel * step)), to.skip(pixel * len));
                    for_vectors!(S, channels, |i, count| {
                        let values = io::load_floats(simd, t, from.add(t.bytes_for(i)), count);
                        to.store(simd, i, values - simd.splat(zero_point))
                    });
                    to.store(simd, channels.next_multiple_of(S::LANES), simd.splat(0.0));
                })
            );
        }
    }
}
