//! Depthwise convolution, in which each group is one input channel. The groups are the lanes.

use std::ops::Range;

use zendnnl_base::DataType::F32;
use zendnnl_base::conv::FilterInfo;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::{Result, Tensor, matmul};
use zendnnl_gemm::epilogue::{self, Epilogue, Extras, MAX_TILE_VALUES, TilePosition, TileRegions};
use zendnnl_runtime::{AlignedBuffer, Lifetime};
use zendnnl_simd::io::NonFinite;
use zendnnl_simd::{MAX_LANES, Routine, Simd};
use zendnnl_util::parallel::{self, Operator, Work};
use zendnnl_util::partition::chunks;
use zendnnl_util::scratch::{Region, Scratch, ScratchLayout};
use zendnnl_util::window::Windows;
use zendnnl_util::{KernelInfo, Machine, Rows, Span};

use crate::elementwise::{self, Formula};
use crate::window_reduce::{Reduction, reduce};

const CYCLES_PER_TAP: f64 = 0.15;

/// With more outputs than this for each input channel, a GEMM with those as its lanes is faster.
const MAX_MULTIPLIER: usize = 8;

const TILE_COLS: usize = 128;

/// The filter in f32. For each output of a group, it has a row of all the groups for each tap.
#[derive(Debug)]
pub struct DepthwiseFilter {
    memory: AlignedBuffer,
    /// The outputs of each group.
    multiplier: usize,
    taps: usize,
    stride: usize,
    /// If so, the taps over the padding add nothing, and are skipped.
    is_finite: bool,
}

impl DepthwiseFilter {
    pub fn suits(info: &FilterInfo) -> bool {
        info.inputs == 1 && info.groups > 1 && info.outputs <= MAX_MULTIPLIER
    }

    pub fn new(
        machine: &Machine,
        info: &FilterInfo,
        filter: &Tensor<'_>,
        lifetime: Lifetime,
    ) -> Result<Self> {
        let FilterInfo { window: [height, width], groups, outputs: multiplier, .. } = *info;
        let (taps, stride) = (height * width, groups.next_multiple_of(MAX_LANES) + MAX_LANES);
        let len = stride.saturating_mul(taps * multiplier);
        let memory = AlignedBuffer::with_lifetime(F32.bytes_for(len), "packed weights", lifetime)?;

        let (from, shape) = (RawTensor::from(filter), [height, width, groups, multiplier]);
        let strides = [from.strides[0], from.strides[1], from.strides[3] * multiplier, from.strides[3]];
        let from = RawTensor::new(from.start, from.data_type, shape.into_iter().zip(strides));
        let to = RawTensor::new(
            memory.start(),
            F32,
            shape.into_iter().zip([width * stride, stride, 1, taps * stride]),
        );
        let weights = Span::<f32>::new(memory.start().cast(), len);
        // SAFETY: the filter is a checked view, and the buffer holds its copy, with zeros between the rows.
        let is_finite = unsafe {
            weights.zero(len);
            elementwise::compute(machine, Formula::COPY, [to, from])?;
            machine.isa.dispatch(AllFinite(weights.slice(len)))
        };
        Ok(Self { memory, multiplier, taps, stride, is_finite })
    }

    pub fn size(&self) -> usize {
        self.memory.size()
    }

    /// The weights of one output of every group, with a row for each tap.
    #[inline(always)]
    pub fn weights(&self, output: usize) -> Rows {
        let all = Span::new(self.memory.start(), self.memory.size()).cast();
        Rows::new(all, self.stride).skip(output * self.taps, 0)
    }
}

/// Whether some values, which are whole vectors, are all finite.
struct AllFinite<'a>(&'a [f32]);

impl Routine for AllFinite<'_> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> bool {
        let mut non_finite = NonFinite::new(simd);
        for vector in self.0.chunks_exact(S::LANES) {
            non_finite.note(simd.load_slice(vector));
        }
        !non_finite.any()
    }
}

/// # Safety
/// The operands fit one another, the inputs are readable, and the output is writable and in no other use.
pub unsafe fn run(
    machine: &Machine,
    windows: &Windows,
    filter: &DepthwiseFilter,
    spec: &matmul::Epilogue<'_>,
    output: RawMatrix,
) -> Result<KernelInfo> {
    let (epilogue, mut scratch) = (
        Epilogue { spec, extras: &Extras::default(), output, item: 0, is_scaled: false },
        ScratchLayout::default(),
    );
    let op = Depthwise {
        windows,
        filter,
        epilogue,
        tile: TileRegions::reserve(&mut scratch),
        one_output: scratch.reserve(TILE_COLS),
    };
    let cycles = (output.rows * output.cols) as f64 * (filter.taps + 2) as f64 * CYCLES_PER_TAP;
    // SAFETY: the operator touches only these operands.
    unsafe {
        parallel::run(machine, &op, Work { name: "depthwise", units: output.rows, cycles, scratch: &scratch })
    }
}

/// A unit is a pixel of the output.
struct Depthwise<'a> {
    windows: &'a Windows,
    filter: &'a DepthwiseFilter,
    epilogue: Epilogue<'a>,
    tile: TileRegions,
    /// With a multiplier, one output of each group, before they are interleaved into the tile.
    one_output: Region<f32>,
}

impl Depthwise<'_> {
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
        sums: Span<f32>,
    ) {
        let [vertical, horizontal] = self.windows.slides;
        let (down, across) = (vertical.taps_inside(row), horizontal.taps_inside(col));
        for tap in 0..self.filter.taps {
            if down.contains(&(tap / horizontal.taps)) && across.contains(&(tap % horizontal.taps)) {
                continue;
            }
            for (i, group) in groups.clone().enumerate() {
                // SAFETY: the output, the tap and the group are within the filter, and `i` is within the sums.
                unsafe {
                    sums.write(i, sums.read(i) + 0.0 * self.filter.weights(output).row(tap).read(group))
                };
            }
        }
    }
}

impl Operator for Depthwise<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, pixels: Range<usize>, scratch: Scratch) {
        let (channels, multiplier) = (self.epilogue.output.cols, self.filter.multiplier);
        let (tile, one_output) = (self.tile.get(scratch), scratch.get(self.one_output));
        for pixels in chunks(pixels, MAX_TILE_VALUES / channels.min(TILE_COLS).next_multiple_of(S::LANES)) {
            // A tile has whole groups.
            for groups in chunks(0..channels / multiplier, TILE_COLS / multiplier) {
                let position = TilePosition {
                    row: pixels.start,
                    col: groups.start * multiplier,
                    rows: pixels.len(),
                    cols: groups.len() * multiplier,
                };
                let acc = Rows::new(tile.accumulators, position.cols.next_multiple_of(S::LANES));
                // SAFETY: the tile fits its memory, is written in whole before it is finished, and is this thread's own
                // part of the output.
                unsafe {
                    if multiplier > 1 {
                        acc.data.zero(position.rows * acc.stride);
                    }
                    for (row, pixel) in self.windows.positions(pixels.clone()).enumerate() {
                        for output in 0..multiplier {
                            let to = if multiplier == 1 { acc.row(row) } else { one_output };
                            reduce(
                                simd,
                                self.windows,
                                Reduction::Weighted(self.filter.weights(output)),
                                pixel,
                                groups.clone(),
                                to,
                            );
                            if !self.filter.is_finite {
                                self.add_padding(output, pixel, groups.clone(), to);
                            }
                            for group in 0..if multiplier == 1 { 0 } else { groups.len() } {
                                acc.row(row).write(group * multiplier + output, one_output.read(group));
                            }
                        }
                    }
                    epilogue::finish::<S>(&self.epilogue, None, position, &tile);
                }
            }
        }
    }
}
