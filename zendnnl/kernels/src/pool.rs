//! Pooling.

use std::ops::Range;

use zendnnl_base::pool::{Pool, Pooling};
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::{Result, TensorMut};
use zendnnl_simd::Simd;

use crate::eltwise::{Block, map_rows};
use crate::operator::{self, Operator, Work};
use crate::rows::{self, PIECE};
use crate::split::chunks;
use crate::window::{Fold, Windows};
use crate::{Machine, Ran};

const CYCLES_PER_TAP: f64 = 0.15;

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
        scratch: PIECE,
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
                    if self.pooling == Pooling::Max {
                        self.windows.fold(simd, Fold::Max, place, piece.clone(), scratch);
                    } else {
                        let inside = self.windows.fold(simd, Fold::Sum, place, piece.clone(), scratch);
                        let count = if self.pooling == Pooling::Average {
                            inside.max(1)
                        } else {
                            vertical.taps * horizontal.taps
                        };
                        map_rows!(simd: S, block, [sum = block.to] => sum / simd.splat(count as f32));
                    }
                    let pixel = RawMatrix::new(self.output.at(&place), data_type, 1, channels, 0);
                    rows::store(simd, block.to, &pixel.window(0, piece.start, 1, piece.len()));
                }
            }
        }
    }
}
