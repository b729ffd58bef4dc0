//! Convolution in which each group is one input channel. The groups are the lanes.

use std::ops::Range;

use zendnnl_base::DataType::F32;
use zendnnl_base::conv::FilterInfo;
use zendnnl_base::matmul::Epilogue;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::{Result, Tensor};
use zendnnl_runtime::{AlignedBuffer, Lifetime};
use zendnnl_simd::{MAX_LANES, Routine, Simd};

use crate::elementwise::{self, Formula};
use crate::gemm::epilogue::{self, Extras, Finish, MAX_TILE_VALUES, Place, TileBuffer};
use crate::operator::{self, Operator, Work};
use crate::rows::Rows;
use crate::split::chunks;
use crate::window::{Fold, Windows};
use crate::{Machine, Ran, elements};

const CYCLES_PER_TAP: f64 = 0.15;

/// With more outputs than this for each input channel, those make better lanes.
const MAX_MULTIPLIER: usize = 8;

const TILE_COLS: usize = 128;

/// The filter in `f32`: for each output of a group, a row of all the groups for each tap.
#[derive(Debug)]
pub struct Factors {
    memory: AlignedBuffer,
    multiplier: usize,
    taps: usize,
    stride: usize,
    /// If so, the taps over the padding add nothing and are skipped.
    is_finite: bool,
}

impl Factors {
    pub fn suit(info: &FilterInfo) -> bool {
        info.inputs == 1 && info.groups > 1 && info.outputs <= MAX_MULTIPLIER
    }

    pub fn at(&self, output: usize, tap: usize, group: usize) -> *const f32 {
        self.memory.start().cast::<f32>().wrapping_add((output * self.taps + tap) * self.stride + group)
    }

    pub fn new(
        machine: &Machine,
        info: &FilterInfo,
        filter: &Tensor<'_>,
        lifetime: Lifetime,
    ) -> Result<Self> {
        let FilterInfo { window: [height, width], groups, outputs: multiplier, .. } = *info;
        let (taps, stride) = (height * width, groups.next_multiple_of(MAX_LANES) + MAX_LANES);
        let bytes = F32.bytes_for(stride.saturating_mul(taps * multiplier));
        let memory = AlignedBuffer::with_lifetime(bytes, "packed weights", lifetime)?;

        let (from, shape) = (RawTensor::from(filter), [height, width, groups, multiplier]);
        let strides = [from.strides[0], from.strides[1], from.strides[3] * multiplier, from.strides[3]];
        let from = RawTensor::new(from.start, from.data_type, shape.into_iter().zip(strides));
        let to = RawTensor::new(
            memory.start(),
            F32,
            shape.into_iter().zip([width * stride, stride, 1, taps * stride]),
        );
        // SAFETY: the filter is a checked view, and the buffer holds its copy.
        unsafe {
            memory.start().write_bytes(0, memory.size());
            elementwise::compute(machine, Formula::COPY, [to, from])?;
        }
        let is_finite = machine.level.dispatch(AllFinite(&memory));
        Ok(Self { memory, multiplier, taps, stride, is_finite })
    }

    pub fn size(&self) -> usize {
        self.memory.size()
    }

    #[inline(always)]
    fn for_output(&self, output: usize) -> Fold {
        let start = self.memory.start().cast::<f32>().wrapping_add(output * self.taps * self.stride);
        Fold::Weighted(Rows { start, stride: self.stride })
    }
}

/// Whether a buffer that is filled with whole vectors of `f32` has only finite ones.
struct AllFinite<'a>(&'a AlignedBuffer);

impl Routine for AllFinite<'_> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> bool {
        // SAFETY: `Factors::new` has written all of the buffer, whose rows are whole vectors.
        unsafe { elements::all_finite(simd, self.0.start().cast(), self.0.size() / size_of::<f32>()) }
    }
}

/// # Safety
/// The operands fit one another, and the output is writable and in no other use.
pub unsafe fn run(
    machine: &Machine,
    windows: &Windows,
    factors: &Factors,
    epilogue: &Epilogue<'_>,
    output: RawMatrix,
) -> Result<Ran> {
    let finish = Finish { epilogue, extras: &Extras::default(), output, item: 0, is_scaled: false };
    let cycles = (output.rows * output.cols) as f64 * (factors.taps + 2) as f64 * CYCLES_PER_TAP;
    let work = Work {
        name: "depthwise",
        units: output.rows,
        cycles,
        scratch: size_of::<TileBuffer>() / size_of::<f32>(),
    };
    // SAFETY: the caller vouches for the operands.
    unsafe { operator::run(machine, &Job { windows, factors, finish }, work) }
}

/// A unit is a pixel of the output.
struct Job<'a> {
    windows: &'a Windows,
    factors: &'a Factors,
    finish: Finish<'a>,
}

impl Job<'_> {
    /// Adds zero times each weight that lies over the padding, as the other convolutions do.
    ///
    /// # Safety
    /// The output and the groups are the filter's, and `sums` has one for each of these groups.
    #[cold]
    #[inline(never)]
    unsafe fn add_padding(
        &self,
        output: usize,
        [_, row, col]: [usize; 3],
        groups: Range<usize>,
        sums: *mut f32,
    ) {
        let [vertical, horizontal] = self.windows.slides;
        let (down, across) = (vertical.taps_inside(row), horizontal.taps_inside(col));
        for tap in 0..self.factors.taps {
            if down.contains(&(tap / horizontal.taps)) && across.contains(&(tap % horizontal.taps)) {
                continue;
            }
            for (i, group) in groups.clone().enumerate() {
                // SAFETY: the three indices are within the filter, and `i` is within the sums.
                unsafe { *sums.add(i) += 0.0 * *self.factors.at(output, tap, group) };
            }
        }
    }
}

impl Operator for Job<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, pixels: Range<usize>, tile: *mut f32) {
        let (channels, multiplier) = (self.finish.output.cols, self.factors.multiplier);
        let mut apart = [0.0; TILE_COLS];
        for pixels in chunks(pixels, MAX_TILE_VALUES / channels.min(TILE_COLS).next_multiple_of(S::LANES)) {
            // A tile has whole groups.
            for groups in chunks(0..channels / multiplier, TILE_COLS / multiplier) {
                let place = Place {
                    row: pixels.start,
                    col: groups.start * multiplier,
                    rows: pixels.len(),
                    cols: groups.len() * multiplier,
                };
                let sums = Rows { start: tile, stride: place.cols.next_multiple_of(S::LANES) };
                // SAFETY: as for `Operator::run`. The sums of a tile are at the start of its buffer.
                unsafe {
                    if multiplier > 1 {
                        tile.write_bytes(0, place.rows * sums.stride);
                    }
                    for (row, pixel) in self.windows.places(pixels.clone()).enumerate() {
                        for output in 0..multiplier {
                            let to = if multiplier == 1 { sums.at(row, 0) } else { apart.as_mut_ptr() };
                            self.windows.fold(
                                simd,
                                self.factors.for_output(output),
                                pixel,
                                groups.clone(),
                                to,
                            );
                            if !self.factors.is_finite {
                                self.add_padding(output, pixel, groups.clone(), to);
                            }
                            for (group, &sum) in
                                apart.iter().enumerate().take(if multiplier == 1 { 0 } else { groups.len() })
                            {
                                sums.at(row, group * multiplier + output).write(sum);
                            }
                        }
                    }
                    epilogue::finish::<S>(&self.finish, None, place, tile.cast());
                }
            }
        }
    }
}
