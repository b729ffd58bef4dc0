//! Pooling.

use std::ops::Range;

use zendnnl_base::pool::{Pool, Pooling};
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::{Result, TensorMut};
use zendnnl_simd::{Floats, Simd};

use crate::elements::NonFinite;
use crate::eltwise::{Block, map_rows};
use crate::operator::{self, Operator, Work};
use crate::rows::{self, PIECE, Rows};
use crate::split::chunks;
use crate::window::{Fold, Windows};
use crate::{Machine, Ran};

const CYCLES_PER_TAP: f64 = 0.15;

/// No window has this many taps, so a sum of finite values that are divided by it cannot overflow.
const HEADROOM: f32 = (1u128 << 64) as f32;

/// Checks and computes a pooling.
pub fn run(machine: &Machine, request: &Pool<'_>, output: &mut TensorMut<'_>) -> Result<Ran> {
    let windows = Windows { slides: request.check(&output.as_tensor())?, images: (&request.input).into() };
    let job = Job { windows, pooling: request.pooling, output: (&*output).into() };
    let taps: f64 = windows.slides.iter().map(|slide| slide.taps.min(slide.input) as f64).product();
    let pieces =
        job.output.len().checked_div(job.output.cols()).unwrap_or(0) * job.output.cols().div_ceil(PIECE);
    let work = Work {
        name: "pool",
        units: pieces,
        cycles: job.output.len() as f64 * taps * CYCLES_PER_TAP,
        scratch: 2 * PIECE,
    };
    // SAFETY: the views are checked, and the output is borrowed exclusively.
    unsafe { operator::run(machine, &job, work) }
}

/// A unit is a piece of the channels of one pixel.
struct Job {
    windows: Windows,
    pooling: Pooling,
    output: RawTensor,
}

impl Operator for Job {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, units: Range<usize>, scratch: *mut f32) {
        // SAFETY: as for `Operator::run`. The input is apart from the output, so it can be read again.
        unsafe {
            if !self.pool::<S, false>(simd, units.clone(), scratch) {
                self.pool_without_overflow::<S>(units, scratch);
            }
        }
    }
}

/// The methods are as unsafe as [`Operator::run`].
impl Job {
    #[cold]
    #[inline(never)]
    unsafe fn pool_without_overflow<S: Simd>(&self, units: Range<usize>, scratch: *mut f32) {
        // SAFETY: the caller runs on this level, and passes on its own units and scratch memory.
        unsafe { on_level!(|simd: S| _ = self.pool::<S, true>(simd, units, scratch)) }
    }

    /// Returns whether every average is finite. If it `RESCALES`, those that are not come from sums that
    /// are scaled down. The others keep their bits, so it does not matter which units share a task.
    #[inline(always)]
    unsafe fn pool<S: Simd, const RESCALES: bool>(
        &self,
        simd: S,
        units: Range<usize>,
        scratch: *mut f32,
    ) -> bool {
        let mut non_finite = NonFinite::new(simd);
        let (data_type, channels) = (self.output.data_type, self.output.cols());
        let (per_pixel, [vertical, horizontal]) = (channels.div_ceil(PIECE), self.windows.slides);
        let pixels = units.start / per_pixel..units.end.div_ceil(per_pixel);
        for (pixel, place) in pixels.clone().zip(self.windows.places(pixels)) {
            let own = units.start.saturating_sub(pixel * per_pixel) * PIECE
                ..channels.min((units.end - pixel * per_pixel) * PIECE);
            for piece in chunks(own, PIECE) {
                let block = Block::dense(scratch, 1, piece.len().next_multiple_of(S::LANES));
                // SAFETY: as for `Operator::run`.
                unsafe {
                    if !RESCALES && self.pooling == Pooling::Max {
                        self.windows.fold(simd, Fold::Max, place, piece.clone(), scratch);
                    } else {
                        let inside = self.windows.fold(simd, Fold::Sum, place, piece.clone(), scratch);
                        let count = if self.pooling == Pooling::Average {
                            inside.max(1)
                        } else {
                            vertical.taps * horizontal.taps
                        };
                        let count = simd.splat(count as f32);
                        map_rows!(simd: S, block, [sum = block.to] => non_finite.note(sum) / count);
                        if RESCALES {
                            let (how, scaled) = (
                                Fold::ScaledSum(HEADROOM.recip()),
                                Rows { start: scratch.add(PIECE), stride: 0 },
                            );
                            self.windows.fold(simd, how, place, piece.clone(), scaled.start);
                            map_rows!(simd: S, block, [mean = block.to, sum = scaled] => {
                                let is_finite = mean.abs().less_than(simd.splat(f32::INFINITY));
                                Floats::select(is_finite, mean, sum / count * simd.splat(HEADROOM))
                            });
                        }
                    }
                    let pixel = RawMatrix::new(self.output.at(&place), data_type, 1, channels, 0);
                    rows::store(simd, block.to, &pixel.window(0, piece.start, 1, piece.len()));
                }
            }
        }
        !non_finite.any()
    }
}
