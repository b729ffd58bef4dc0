//! Direct convolution, for groups that are too small for a GEMM each. Depthwise ones are the smallest.
//!
//! 8-bit integers are multiplied as f32 too, which is exact for the short sums that come here.

mod filter;
mod kernel;
mod sliding;
mod taps;
mod target;

use std::ops::Range;

use zendnnl_base::DataType::F32;
use zendnnl_base::Result;
use zendnnl_base::conv::Conv;
use zendnnl_base::error::invalid;
use zendnnl_base::raw::RawMatrix;
use zendnnl_gemm::epilogue::{self, Epilogue, Extras, Fused, MAX_TILE_VALUES, TilePosition, TileRegions};
use zendnnl_simd::Simd;
use zendnnl_util::parallel::{self, Operator, Parallelism, Work};
use zendnnl_util::partition::{Partition, chunks};
use zendnnl_util::scratch::{Scratch, ScratchLayout};
use zendnnl_util::window::Windows;
use zendnnl_util::{Block, KernelInfo, Machine, Rows, eltwise};

pub use self::filter::DirectFilter;
use self::filter::{Method, Vector};
use self::kernel::{PIXELS, Tiles};
use self::taps::{Band, Taps};
use self::target::{Steps, Target};

/// The most pixels in a band, which share each reading of the weights.
const BAND_PIXELS: usize = 3 * PIXELS * sliding::TILE_PIXELS;
/// The general kernel computes vectors in pairs.
const CHUNK_UNIT: usize = 2;
/// With fewer bands than this for each thread, the threads also share out the channels.
const MIN_BANDS_PER_THREAD: usize = 2;
/// The most channels that go through the generic epilogue together.
const EPILOGUE_COLS: usize = 64;

/// # Safety
/// The operands fit one another, the inputs are readable, and the output is writable and in no other use.
pub unsafe fn run(
    machine: &Machine,
    request: &Conv<'_>,
    windows: &Windows,
    filter: &DirectFilter,
    output: RawMatrix,
) -> Result<KernelInfo> {
    if filter.lanes != machine.vector.lanes {
        let expected =
            format_args!("weights packed for this context's instruction set, {}", machine.isa.name());
        return Err(invalid(
            "filter",
            expected,
            format_args!("weights packed for vectors of {} lanes", filter.lanes),
        ));
    }
    let name = if filter.method == Method::Depthwise { "depthwise" } else { "direct" };
    if output.is_empty() {
        return Ok(KernelInfo::new(machine, 1, name));
    }
    let windows = &along_rows(windows);
    let [down, across] = &windows.slides;
    let multiplies = down.taps * across.taps * (filter.tap_stride / filter.row_stride);
    let is_sliding = filter.method == Method::Depthwise && sliding::suits(windows);
    let tile_pixels = if is_sliding { sliding::TILE_PIXELS } else { PIXELS };
    let cols = Partition::at_most(across.output, tile_pixels, BAND_PIXELS);
    let rows = Partition::at_most(down.output, 1, BAND_PIXELS / across.output);
    let bands = windows.images.sizes[0] * cols.count() * rows.count();
    // The sliding kernel reads the pixels of a row in order, which is worth more than keeping its few weights in L1.
    let room = if is_sliding { machine.cpu.l2 / 4 } else { machine.cpu.l1 / 2 };
    let for_caches =
        Partition::at_most(filter.vectors.len(), CHUNK_UNIT, room / F32.bytes_for(multiplies * filter.lanes));
    let cycles = output.rows as f64 * filter.vectors.len() as f64 * (multiplies + 8) as f64;
    let threads = Parallelism::new(cycles, machine.executor.threads()).threads;
    let is_staged = windows.images.data_type != F32 || !filter.reads_whole_vectors();
    // Each thread would stage all the channels.
    let for_threads = if bands < MIN_BANDS_PER_THREAD * threads && !is_staged { threads } else { 1 };
    let chunks = Partition::into_parts(filter.vectors.len(), CHUNK_UNIT, for_caches.count().max(for_threads));

    let ((input_scale, zero_point), mut scratch) = (request.input_params(), ScratchLayout::default());
    let (windows_to_list, largest_band, spare) = if is_sliding {
        let area = [sliding::covered(down, rows.longest()), sliding::covered(across, cols.longest())];
        (&sliding::single_pixels(windows), area, sliding::SPARE_ENTRIES)
    } else {
        (windows, [rows.longest(), cols.longest()], PIXELS - 1)
    };
    let op = Direct {
        windows,
        filter,
        epilogue: Epilogue {
            spec: &request.epilogue,
            extras: &Extras::default(),
            output,
            item: 0,
            is_scaled: true,
        },
        scales: filter.scales.as_deref().map(|scales| (scales, input_scale)),
        is_sliding,
        chunks,
        rows,
        cols,
        taps: Taps::new(
            windows_to_list,
            largest_band,
            spare,
            is_staged.then_some(zero_point as f32),
            &mut scratch,
        ),
        tile: TileRegions::reserve(&mut scratch),
    };
    let units = bands * chunks.count();
    // SAFETY: the operator touches only these operands.
    unsafe { parallel::run(machine, &op, Work { name, units, cycles, scratch: &scratch }) }
}

/// Listing the taps is quickest along rows, so a sequence that runs down an image of one column is turned on its side.
fn along_rows(windows: &Windows) -> Windows {
    let [down, across] = windows.slides;
    match across.output == 1 && across.taps == 1 {
        true => Windows { images: windows.images.permuted([0, 2, 1, 3]), slides: [across, down], ..*windows },
        false => *windows,
    }
}

/// A unit is a chunk of the channels of a band. Bands follow one another down the image, as they share rows.
struct Direct<'a> {
    windows: &'a Windows,
    filter: &'a DirectFilter,
    epilogue: Epilogue<'a>,
    /// See [`Steps::scales`].
    scales: Option<(&'a [f32], f32)>,
    is_sliding: bool,
    /// The vectors of a pixel, in parts whose weights stay in the caches.
    chunks: Partition,
    /// The rows and the columns of the bands.
    rows: Partition,
    cols: Partition,
    taps: Taps<'a>,
    tile: TileRegions,
}

impl Operator for Direct<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, units: Range<usize>, scratch: Scratch) {
        let (fused, mut listed) = (Fused::of(&self.epilogue, false), None);
        let (bias, rest) = fused.as_ref().map_or((None, None), |fused| fused.in_registers.split_off_bias());
        let steps = Steps { scales: self.scales, bias, rest: rest.as_ref() };
        for unit in units {
            let (band, chunk) = (unit / self.chunks.count(), self.chunks.part(unit % self.chunks.count()));
            let (strip, rows) = (band / self.rows.count(), self.rows.part(band % self.rows.count()));
            let band = Band {
                image: strip / self.cols.count(),
                rows,
                cols: self.cols.part(strip % self.cols.count()),
            };
            let (area, vectors) = (
                if self.is_sliding { sliding::area(self.windows, &band) } else { band.clone() },
                &self.filter.vectors[chunk],
            );
            // SAFETY: the scratch memory was laid out for the largest band, and this unit is this thread's own.
            unsafe {
                if listed.as_ref() != Some(&area) {
                    self.taps.list::<S>(&area, listed.as_ref(), scratch);
                    listed = Some(area);
                }
                self.compute(simd, &band, vectors, (steps, fused.as_ref()), scratch);
            }
        }
    }
}

/// # Safety
/// For every unsafe method: the conditions of [`Operator::run`] hold for this unit, and its band is listed.
impl Direct<'_> {
    #[inline(always)]
    unsafe fn compute<S: Simd>(
        &self,
        simd: S,
        band: &Band,
        vectors: &[Vector],
        (steps, fused): (Steps<'_>, Option<&Fused>),
        scratch: Scratch,
    ) {
        let (filter, [down, across], width) = (self.filter, &self.windows.slides, band.cols.len());
        let first_pixel = (band.image * down.output + band.rows.start) * across.output + band.cols.start;
        let has_padding = |row| down.taps_inside(row).len() < down.taps;
        let skips_taps = filter.is_finite && (has_padding(band.rows.start) || has_padding(band.rows.end - 1));
        let len = band.rows.len() * width;
        let (step, address_stride) = match self.is_sliding {
            true => (width, sliding::covered(across, width)),
            false => (if skips_taps { PIXELS } else { len }, self.taps.stride),
        };
        // An activation takes whole vectors.
        let output = fused.filter(|fused| fused.activation.is_none() || filter.fills_vectors());
        let output = output.and_then(|fused| Some((fused.output?, fused.activation)));

        for (index, pixels) in chunks(0..len, step).enumerate() {
            let mut rows = 0..down.taps;
            if skips_taps {
                // The further down a window is, the earlier are the taps that lie inside the image.
                let [first, last] =
                    [pixels.start, pixels.end - 1].map(|pixel| band.rows.start + pixel / width);
                rows = down.taps_inside(last).start..down.taps_inside(first).end;
            }
            let first_entry = match self.is_sliding {
                true => (index * down.stride + rows.start) * address_stride,
                false => rows.start * across.taps * address_stride + pixels.start,
            };
            let tiles = Tiles {
                filter,
                sliding: self.is_sliding.then_some(across.stride),
                pixels: pixels.len(),
                vectors,
                window_rows: (rows.start, rows.len()),
                row_taps: across.taps,
                addresses: self.taps.addresses(scratch).skip(first_entry),
                address_stride,
            };
            let corner @ (pixel, col) = (first_pixel + pixels.start, vectors[0].output);
            // SAFETY: the tiles are a block of the output.
            unsafe {
                let Some((output, activation)) = output else {
                    self.run_through_memory(simd, tiles, pixel, (steps, fused), scratch);
                    continue;
                };
                let rows = output.skip(pixel, col);
                tiles.run::<S>(Target { rows, corner, steps });
                if let Some(function) = activation {
                    let block = Block { data: rows, rows: pixels.len(), width: vectors.len() * S::LANES };
                    eltwise::unary::<S>(function, self.epilogue.spec.accuracy, block, rows);
                }
            }
        }
    }

    /// Computes as much at a time as the epilogue's memory holds, and finishes it from there.
    #[inline(always)]
    unsafe fn run_through_memory<S: Simd>(
        &self,
        simd: S,
        tiles: Tiles<'_>,
        first_pixel: usize,
        (steps, fused): (Steps<'_>, Option<&Fused>),
        scratch: Scratch,
    ) {
        let memory = self.tile.get(scratch);
        let tile_pixels = if self.is_sliding { sliding::TILE_PIXELS } else { PIXELS };
        let widest = EPILOGUE_COLS.min(tiles.vectors.len() * S::LANES);
        for pixels in chunks(0..tiles.pixels, MAX_TILE_VALUES / (widest * tile_pixels) * tile_pixels) {
            for vectors in tiles.vectors.chunks(EPILOGUE_COLS / S::LANES) {
                let (corner @ (row, col), last) =
                    ((first_pixel + pixels.start, vectors[0].output), &vectors[vectors.len() - 1]);
                let position =
                    TilePosition { row, col, rows: pixels.len(), cols: last.output + last.outputs - col };
                let rows = Rows::new(memory.accumulators, position.cols.next_multiple_of(S::LANES));
                // SAFETY: these sums fit the epilogue's memory, and the lanes past their columns are zeroed.
                unsafe {
                    for row in (0..pixels.len()).filter(|_| position.cols < rows.stride) {
                        rows.store(simd, row, rows.stride - S::LANES, simd.splat(0.0));
                    }
                    let target = Target { rows, corner, steps };
                    Tiles { vectors, ..tiles.part(pixels.clone()) }.run::<S>(target);
                    match fused {
                        Some(fused) => fused.finish::<S>(&self.epilogue, position, memory.accumulators),
                        None => epilogue::finish::<S>(&self.epilogue, None, position, &memory),
                    }
                }
            }
        }
    }
}
