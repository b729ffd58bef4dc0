//! Direct convolution, for groups that are too small for a GEMM each. Depthwise ones are the smallest.
//!
//! 8-bit integers are multiplied as f32 too, which is exact for the short sums that come here.

mod filter;
mod kernel;
mod taps;

use std::ops::Range;

use zendnnl_base::DataType::F32;
use zendnnl_base::Result;
use zendnnl_base::conv::Conv;
use zendnnl_base::error::invalid;
use zendnnl_base::raw::RawMatrix;
use zendnnl_gemm::epilogue::{self, Epilogue, Extras, Fused, TilePosition, TileRegions};
use zendnnl_simd::Simd;
use zendnnl_util::parallel::{self, Operator, Work};
use zendnnl_util::partition::{Partition, chunks};
use zendnnl_util::scratch::{Scratch, ScratchLayout};
use zendnnl_util::window::Windows;
use zendnnl_util::{Block, KernelInfo, Machine, Rows, eltwise};

pub use self::filter::DirectFilter;
use self::filter::{Method, Vector};
use self::kernel::{PIXELS, Tiles};
use self::taps::{Band, Taps};

/// The most pixels in a band, which share each reading of the weights.
const BAND_PIXELS: usize = 20 * PIXELS;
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
    let chunks = Partition::at_most(
        filter.vectors.len(),
        2,
        machine.cpu.l1 / 2 / F32.bytes_for(multiplies * filter.lanes),
    );
    let cols = Partition::at_most(across.output, PIXELS, BAND_PIXELS);
    let rows = Partition::at_most(down.output, 1, BAND_PIXELS / across.output);
    let is_staged = windows.images.data_type != F32 || !filter.reads_whole_vectors();

    let ((input_scale, zero_point), mut scratch) = (request.input_params(), ScratchLayout::default());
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
        input_scale,
        chunks,
        rows,
        cols,
        taps: Taps::new(
            windows,
            [rows.longest(), cols.longest()],
            is_staged.then_some(zero_point as f32),
            &mut scratch,
        ),
        tile: TileRegions::reserve(&mut scratch),
    };
    let units = windows.images.sizes[0] * cols.count() * rows.count() * chunks.count();
    let cycles = output.rows as f64 * filter.vectors.len() as f64 * (multiplies + 8) as f64;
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
    input_scale: f32,
    /// The vectors of a pixel, in parts whose weights take half of L1.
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
        let (fused, mut listed) =
            (Fused::of(&self.epilogue, false).filter(|_| self.filter.fills_vectors()), None);
        for unit in units {
            let (band, chunk) = (unit / self.chunks.count(), self.chunks.part(unit % self.chunks.count()));
            let (strip, rows) = (band / self.rows.count(), self.rows.part(band % self.rows.count()));
            let band = Band {
                image: strip / self.cols.count(),
                rows,
                cols: self.cols.part(strip % self.cols.count()),
            };
            // SAFETY: the scratch memory was laid out for the largest band, and this unit is this thread's own.
            unsafe {
                if listed.as_ref() != Some(&band) {
                    self.taps.list::<S>(&band, listed.as_ref(), scratch);
                }
                self.compute(simd, listed.insert(band), &self.filter.vectors[chunk], fused.as_ref(), scratch);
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
        fused: Option<&Fused>,
        scratch: Scratch,
    ) {
        let (filter, [down, across], width) = (self.filter, &self.windows.slides, band.cols.len());
        let first_pixel = (band.image * down.output + band.rows.start) * across.output + band.cols.start;
        let has_padding = |row| down.taps_inside(row).len() < down.taps;
        let skips_taps = filter.is_finite && (has_padding(band.rows.start) || has_padding(band.rows.end - 1));
        let (len, output) = (band.rows.len() * width, fused.and_then(|fused| fused.output));
        // Whole tiles that have the same taps and go straight to the output take one call.
        let (whole, step) = (len - len % PIXELS, if skips_taps || output.is_none() { PIXELS } else { len });
        for pixels in chunks(0..whole, step).chain(chunks(whole..len, PIXELS)) {
            let mut rows = 0..down.taps;
            if skips_taps {
                // The further down a window is, the earlier are the taps that lie inside the image.
                let [first, last] =
                    [pixels.start, pixels.end - 1].map(|pixel| band.rows.start + pixel / width);
                rows = down.taps_inside(last).start..down.taps_inside(first).end;
            }
            let (pixel, fused) = (first_pixel + pixels.start, fused.filter(|_| pixels.end <= whole));
            let tiles = Tiles {
                filter,
                input_scale: self.input_scale,
                count: pixels.len().div_ceil(PIXELS),
                vectors,
                first_tap: rows.start * across.taps,
                taps: rows.len() * across.taps,
                addresses: self.taps.addresses(scratch).skip(pixels.start),
                address_stride: self.taps.stride,
                target: output.map_or(Rows::single(self.tile.get(scratch).accumulators), |output| {
                    output.skip(pixel, vectors[0].output)
                }),
                fused: fused.map(|fused| (fused, pixel)),
            };
            // SAFETY: only whole tiles of full vectors are fused, and those are a block of the output.
            unsafe {
                let Some(fused) = fused.filter(|_| output.is_some()) else {
                    self.run_through_memory(simd, tiles, pixel..pixel + pixels.len(), scratch);
                    continue;
                };
                tiles.run::<S>();
                if let Some(function) = fused.activation {
                    let block =
                        Block { data: tiles.target, rows: pixels.len(), width: vectors.len() * S::LANES };
                    eltwise::unary::<S>(function, self.epilogue.spec.accuracy, block, block.data);
                }
            }
        }
    }

    /// For one tile.
    #[inline(always)]
    unsafe fn run_through_memory<S: Simd>(
        &self,
        simd: S,
        tile: Tiles<'_>,
        pixels: Range<usize>,
        scratch: Scratch,
    ) {
        let memory = self.tile.get(scratch);
        for vectors in tile.vectors.chunks(EPILOGUE_COLS / S::LANES) {
            let (col, last) = (vectors[0].output, &vectors[vectors.len() - 1]);
            let position = TilePosition {
                row: pixels.start,
                col,
                rows: pixels.len(),
                cols: last.output + last.outputs - col,
            };
            let target = Rows::new(memory.accumulators, position.cols.next_multiple_of(S::LANES));
            // SAFETY: the tile fits the epilogue's memory, and the lanes past its columns are zeroed.
            unsafe {
                for row in (0..PIXELS).filter(|_| position.cols < target.stride) {
                    target.store(simd, row, target.stride - S::LANES, simd.splat(0.0));
                }
                Tiles { vectors, target, ..tile }.run::<S>();
                match tile.fused {
                    Some((fused, _)) => fused.finish::<S>(&self.epilogue, position, memory.accumulators),
                    None => epilogue::finish::<S>(&self.epilogue, None, position, &memory),
                }
            }
        }
    }
}
