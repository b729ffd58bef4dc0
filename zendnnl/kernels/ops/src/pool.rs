//! Max and average pooling.

use std::ops::Range;

use zendnnl_base::pool::{Pool, Pooling};
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::{Result, TensorMut};
use zendnnl_simd::io::NonFinite;
use zendnnl_simd::{Floats, Simd, with_target};
use zendnnl_util::convert::{self, PIECE};
use zendnnl_util::parallel::{self, Operator, Work};
use zendnnl_util::partition::chunks;
use zendnnl_util::scratch::{Region, Scratch, ScratchLayout};
use zendnnl_util::window::Windows;
use zendnnl_util::{Block, KernelInfo, Machine, Rows, map_rows};

use crate::window_reduce::{Reduction, reduce};

const CYCLES_PER_TAP: f64 = 0.15;

/// No window has this many taps, so a sum of finite values that are each divided by it cannot overflow.
const HEADROOM: f32 = (1u128 << 64) as f32;

/// Checks and computes a pooling.
pub fn run(machine: &Machine, request: &Pool<'_>, output: &mut TensorMut<'_>) -> Result<KernelInfo> {
    let windows =
        Windows { slides: request.check(&output.as_tensor())?, images: (&request.input).into(), zero: 0 };
    let (output, mut scratch) = (RawTensor::from(&*output), ScratchLayout::default());
    let op = PoolOp {
        windows,
        pooling: request.pooling,
        output,
        results: scratch.reserve(PIECE),
        scaled_sums: scratch.reserve(PIECE),
    };
    let taps: f64 = windows.slides.iter().map(|slide| slide.taps.min(slide.input) as f64).product();
    let units = output.len().checked_div(output.cols()).unwrap_or(0) * output.cols().div_ceil(PIECE);
    let work =
        Work { name: "pool", units, cycles: output.len() as f64 * taps * CYCLES_PER_TAP, scratch: &scratch };
    // SAFETY: the views are checked, and the output is borrowed exclusively.
    unsafe { parallel::run(machine, &op, work) }
}

/// A unit is a piece of the channels of one pixel.
struct PoolOp {
    windows: Windows,
    pooling: Pooling,
    output: RawTensor,
    results: Region<f32>,
    scaled_sums: Region<f32>,
}

impl Operator for PoolOp {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, units: Range<usize>, scratch: Scratch) {
        // SAFETY: the units are this thread's own. The input does not overlap the output, so it can be read again.
        unsafe {
            if !self.pool::<S, false>(simd, units.clone(), scratch) {
                self.pool_without_overflow::<S>(units, scratch);
            }
        }
    }
}

/// # Safety
/// For both methods: the CPU has the features of `S`, and the conditions of [`Operator::run`] hold.
impl PoolOp {
    #[cold]
    #[inline(never)]
    unsafe fn pool_without_overflow<S: Simd>(&self, units: Range<usize>, scratch: Scratch) {
        // SAFETY: both methods have the same conditions.
        unsafe { with_target!(|simd: S| _ = self.pool::<S, true>(simd, units, scratch)) }
    }

    /// Returns whether every average is finite. If it `RESCALES`, those that are not are computed again from values that
    /// are scaled down. The others keep their bits, so it does not matter which units share a task.
    #[inline(always)]
    unsafe fn pool<S: Simd, const RESCALES: bool>(
        &self,
        simd: S,
        units: Range<usize>,
        scratch: Scratch,
    ) -> bool {
        let (windows, results, mut non_finite) =
            (&self.windows, scratch.get(self.results), NonFinite::new(simd));
        let (data_type, channels) = (self.output.data_type, self.output.cols());
        let (per_pixel, [vertical, horizontal]) = (channels.div_ceil(PIECE), windows.slides);
        let pixels = units.start / per_pixel..units.end.div_ceil(per_pixel);
        for (pixel, position) in pixels.clone().zip(windows.positions(pixels)) {
            let own_channels = units.start.saturating_sub(pixel * per_pixel) * PIECE
                ..channels.min((units.end - pixel * per_pixel) * PIECE);
            for piece in chunks(own_channels, PIECE) {
                let block = Block::dense(results, 1, piece.len().next_multiple_of(S::LANES));
                // SAFETY: the piece is one of this thread's units, and fits either region.
                unsafe {
                    if const { !RESCALES } && self.pooling == Pooling::Max {
                        reduce(simd, windows, Reduction::Max, position, piece.clone(), results);
                    } else {
                        let inside = reduce(simd, windows, Reduction::Sum, position, piece.clone(), results);
                        let count = if self.pooling == Pooling::Average {
                            inside.max(1)
                        } else {
                            vertical.taps * horizontal.taps
                        };
                        let count = simd.splat(count as f32);
                        map_rows!(simd: S, block, [sum = block.data] => non_finite.note(sum) / count);
                        if const { RESCALES } {
                            let scaled = scratch.get(self.scaled_sums);
                            reduce(
                                simd,
                                windows,
                                Reduction::ScaledSum(HEADROOM.recip()),
                                position,
                                piece.clone(),
                                scaled,
                            );
                            map_rows!(simd: S, block, [mean = block.data, sum = Rows::single(scaled)] => {
                                let is_finite = mean.abs().less_than(simd.splat(f32::INFINITY));
                                Floats::select(is_finite, mean, sum / count * simd.splat(HEADROOM))
                            });
                        }
                    }
                    let target = RawMatrix::new(self.output.at(&position), data_type, 1, channels, 0);
                    convert::store_inline(simd, block.data, &target.window(0, piece.start, 1, piece.len()));
                }
            }
        }
        !non_finite.any()
    }
}
