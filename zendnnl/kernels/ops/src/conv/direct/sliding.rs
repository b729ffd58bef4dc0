//! The micro-kernel for the usual depthwise convolutions: some pixels of a row, by one vector of channels.
//!
//! A load for each multiply-add would bound its speed. So it loads each input once for up to three taps of a row, and
//! adds it to every pixel whose window has it. Each sum still takes its taps in order.

use zendnnl_base::window::Slide;
use zendnnl_simd::{F32, Floats, Simd, array_of, unrolled, with_target};
use zendnnl_util::Span;
use zendnnl_util::partition::chunks;
use zendnnl_util::window::Windows;

use super::kernel::Tiles;
use super::taps::Band;
use super::target::Target;

/// The pixels of a tile. It divides the widths that images of 224 and 448 come down to.
pub const TILE_PIXELS: usize = 7;
/// Those of the tiles that end a row.
const FEW_PIXELS: usize = 4;
const MAX_STRIDE: usize = 2;
/// The entries after the last of a band that a tile which lacks some pixels may read.
pub const SPARE_ENTRIES: usize = TILE_PIXELS * MAX_STRIDE;

/// Whether the windows leave out no pixel of the area that they cover, have several taps in a row, and move at most
/// [`MAX_STRIDE`] pixels along it.
pub fn suits(Windows { slides: [down, across], .. }: &Windows) -> bool {
    let skips_rows = (down.taps > 1 && down.dilation > 1) || (down.output > 1 && down.stride > down.taps);
    across.taps > 1 && across.dilation == 1 && across.stride <= MAX_STRIDE && !skips_rows
}

/// The pixels of the padded image under so many windows.
pub fn covered(slide: &Slide, places: usize) -> usize {
    (places - 1) * slide.stride + slide.taps
}

/// This kernel's indirection buffer lists each pixel of the padded image once, as that of a 1×1 window would.
pub fn single_pixels(windows: &Windows) -> Windows {
    let single = |slide: Slide| Slide {
        taps: 1,
        stride: 1,
        dilation: 1,
        output: covered(&slide, slide.output),
        ..slide
    };
    Windows { slides: windows.slides.map(single), ..*windows }
}

/// Those pixels that lie under a band.
pub fn area(Windows { slides: [down, across], .. }: &Windows, band: &Band) -> Band {
    let [rows, cols] = [(down, &band.rows), (across, &band.cols)].map(|(slide, places)| {
        let first = places.start * slide.stride;
        first..first + covered(slide, places.len())
    });
    Band { image: band.image, rows, cols }
}

/// # Safety
/// For every unsafe method: the conditions of [`Tiles::run`] hold, and the windows [suit](suits) this kernel.
impl Tiles<'_> {
    #[inline(always)]
    pub(super) unsafe fn slide<S: Simd, const STRIDE: usize>(&self, target: Target<'_>) {
        // SAFETY: both need the same.
        unsafe {
            match self.row_taps {
                3 => self.slide_row::<S, STRIDE, true>(target),
                _ => self.slide_row::<S, STRIDE, false>(target),
            }
        }
    }

    /// With `THREE_TAPS`, a row of the window needs no loop, which would take a third of the time.
    #[inline(always)]
    unsafe fn slide_row<S: Simd, const STRIDE: usize, const THREE_TAPS: bool>(&self, target: Target<'_>) {
        let (pixels, left_over) = (self.pixels, self.pixels % TILE_PIXELS);
        // A tile that lacks pixels is slow to store, so up to six small ones are taken if they make the count exact.
        let exact = (0..TILE_PIXELS)
            .map_while(|small_tiles| pixels.checked_sub(small_tiles * FEW_PIXELS))
            .find(|rest| rest.is_multiple_of(TILE_PIXELS));
        let in_full_tiles = exact.unwrap_or(if left_over < FEW_PIXELS { pixels - left_over } else { pixels });
        // SAFETY: the two parts are all the pixels.
        unsafe {
            if in_full_tiles > 0 {
                self.part(0..in_full_tiles).slide_tiles::<S, STRIDE, THREE_TAPS, TILE_PIXELS>(target);
            }
            if in_full_tiles < pixels {
                let rest = self.part(in_full_tiles..pixels);
                rest.slide_tiles::<S, STRIDE, THREE_TAPS, FEW_PIXELS>(target.skip(in_full_tiles));
            }
        }
    }

    #[inline(never)]
    unsafe fn slide_tiles<S: Simd, const STRIDE: usize, const THREE_TAPS: bool, const PIXELS: usize>(
        &self,
        target: Target<'_>,
    ) {
        // SAFETY: each row of the window has its entries, with some to spare, and the filter has its weights.
        unsafe {
            with_target!(|simd: S| {
                let Self { filter, pixels, vectors, window_rows: (first_row, rows), .. } = *self;
                let row_taps = if THREE_TAPS { 3 } else { self.row_taps };
                let (addresses, address_stride, tap_stride) =
                    (self.addresses, self.address_stride, filter.tap_stride);
                let (weights, target) = (filter.weights().skip(first_row * row_taps * tap_stride), target);
                // Any number of taps from two up is some threes, and then at most two pairs.
                let pairs = (3 - row_taps % 3) % 3;
                let threes = (row_taps - 2 * pairs) / 3;
                for pixels in chunks(0..pixels, PIXELS) {
                    let (addresses, target) =
                        (addresses.skip(pixels.start * STRIDE), target.skip(pixels.start));
                    for vector in vectors {
                        let mut tile = Tile::<S, STRIDE, PIXELS> {
                            sums: [[simd.splat(0.0)]; PIXELS],
                            addresses,
                            input: vector.input,
                            weights: weights.skip(vector.weights),
                            tap_stride,
                        };
                        for row in 0..rows {
                            tile.addresses = addresses.skip(row * address_stride);
                            for _ in 0..threes {
                                tile.add::<3>(simd);
                            }
                            for _ in 0..pairs {
                                tile.add::<2>(simd);
                            }
                        }
                        target.store(simd, tile.sums, [vector], pixels.len());
                    }
                }
            });
        }
    }
}

/// The sums of a tile, and where its next tap is.
struct Tile<S: Simd, const STRIDE: usize, const PIXELS: usize> {
    sums: [[F32<S>; 1]; PIXELS],
    addresses: Span<*const f32>,
    /// The vector's first channel.
    input: usize,
    weights: Span<f32>,
    tap_stride: usize,
}

impl<S: Simd, const STRIDE: usize, const PIXELS: usize> Tile<S, STRIDE, PIXELS> {
    /// # Safety
    /// The window's row has so many more taps.
    #[inline(always)]
    unsafe fn add<const TAPS: usize>(&mut self, simd: S) {
        // SAFETY: these are the weights of those taps, and the inputs under them.
        unsafe {
            let weights = array_of!(tap < TAPS, max 4 => self.weights.load(simd, tap * self.tap_stride));
            unrolled!(col < (PIXELS - 1) * STRIDE + TAPS, max 16 => {
                let value = simd.load(self.addresses.read(col).add(self.input));
                unrolled!(tap < TAPS, max 4 => {
                    let offset = col.wrapping_sub(tap);
                    if offset.is_multiple_of(STRIDE) && let Some([sum]) = self.sums.get_mut(offset / STRIDE) {
                        *sum = sum.add_product(value, weights[tap]);
                    }
                });
            });
        }
        (self.addresses, self.weights) =
            (self.addresses.skip(TAPS), self.weights.skip(TAPS * self.tap_stride));
    }
}
