//! Layer, RMS and batch norms.

use std::ops::Range;

use zendnnl_base::DataType::F32;
use zendnnl_base::norm::{BatchNorm, Norm};
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::{Result, TensorMut};
use zendnnl_runtime::AlignedBuffer;
use zendnnl_simd::{CACHE_LINE, Floats, Simd};

use crate::elements::{self, for_vectors, for_vectors_in_turns, pad};
use crate::elementwise::{self, Formula};
use crate::line::{self, Line, MAX_PIECE, RUN, load, store};
use crate::lines::Lines;
use crate::operator::{self, Operator, Work};
use crate::split::chunks;
use crate::{Machine, Ran};

const CYCLES_PER_VALUE: f64 = 0.5;

/// Checks and computes a norm of each row. With a residual, the input is first added to that, and the sum
/// takes its place.
pub fn run(
    machine: &Machine,
    request: &Norm<'_>,
    residual: Option<&mut TensorMut<'_>>,
    output: &mut TensorMut<'_>,
) -> Result<Ran> {
    let residual = residual.map(|residual| residual.as_tensor());
    let ([output, input], affine) = request.check(residual.as_ref(), &output.as_tensor())?;
    let lines = Lines::along_last([output, input, residual.as_ref().map_or(input, RawTensor::from)]);
    let (name, scratch) =
        (if request.centres { "layer_norm" } else { "rms_norm" }, 5 * line::spare_len(lines.len()));
    let work = Work { name, units: lines.count(), cycles: lines.values() * CYCLES_PER_VALUE, scratch };
    let job = Job {
        share: (lines.len() as f64).recip(),
        lines,
        has_residual: residual.is_some(),
        centres: request.centres,
        affine: affine.map(|row| row.map(|row| row.matrix(&[]))),
        epsilon: request.affine.epsilon.into(),
    };
    // SAFETY: the views are checked, and the output and the residual are borrowed exclusively.
    unsafe { operator::run(machine, &job, work) }
}

/// Checks and computes a norm with given statistics.
pub fn run_batch(machine: &Machine, request: &BatchNorm<'_>, output: &mut TensorMut<'_>) -> Result<Ran> {
    let ([output, input], rows) = request.check(&output.as_tensor())?;
    let channels = if output.is_empty() { 0 } else { output.cols() };
    let terms = AlignedBuffer::new(F32.bytes_for(3 * channels), "the terms of a batch norm")?;
    let term = |index: usize| terms.start().cast::<f32>().wrapping_add(index * channels);
    let rows = rows.map(|row| row.map(|row| row.matrix(&[])));
    // SAFETY: the views are checked, the buffer holds three rows, and the output is borrowed exclusively.
    unsafe {
        for channel in 0..channels {
            let read = |which: usize, absent| {
                rows[which].as_ref().map_or(absent, |row| elements::read(row, 0, channel))
            };
            let factor = read(2, 1.0) / (read(1, 1.0) + f64::from(request.affine.epsilon)).sqrt();
            for (index, value) in [read(0, 0.0), factor, read(3, 0.0)].into_iter().enumerate() {
                term(index).add(channel).write(value as f32);
            }
        }
        let spread =
            |index| RawTensor::dense(term(index).cast(), F32, &[output.cols()]).broadcast("", output.shape());
        let ran = elementwise::compute(
            machine,
            Formula::Normalized,
            [output, input, spread(0)?, spread(1)?, spread(2)?],
        )?;
        Ok(Ran { name: "batch_norm", ..ran })
    }
}

/// The methods are as unsafe as [`Operator::run`].
struct Job {
    /// The output, the input, and what is normalised: the residual, or the input again.
    lines: Lines<3>,
    has_residual: bool,
    centres: bool,
    affine: [Option<RawMatrix>; 2],
    epsilon: f64,
    /// One over the length of a row.
    share: f64,
}

/// What gives a row a mean of 0 and a variance of 1: `(x - centre - mean)·factor`, in that order, so that the
/// differences are exact.
struct Standard {
    centre: f32,
    mean: f32,
    factor: f32,
}

impl Operator for Job {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, lines: Range<usize>, scratch: *mut f32) {
        // SAFETY: as for `Operator::run`.
        unsafe {
            if self.centres {
                self.run_as::<S, true>(simd, lines, scratch)
            } else {
                self.run_as::<S, false>(simd, lines, scratch)
            }
        }
    }
}

impl Job {
    #[inline(always)]
    unsafe fn run_as<S: Simd, const CENTRES: bool>(&self, simd: S, lines: Range<usize>, scratch: *mut f32) {
        let spare = |index: usize| scratch.wrapping_add(index * line::spare_len(self.lines.len()));
        let mut affine =
            [0, 1].map(|which| self.affine[which].as_ref().map(|row| Line::new(row, 0, spare(which))));
        for [output, input, source] in self.lines.blocks(lines, usize::MAX) {
            // A row is written after the next is summed, which hides the wait for its square root.
            let mut waiting = None;
            for row in 0..=output.rows {
                let mut summed = None;
                // SAFETY: as for `Operator::run`.
                unsafe {
                    if row < output.rows {
                        let mut source = Line::new(&source, row, spare(2 + row % 2));
                        if self.has_residual {
                            self.add(simd, Line::new(&input, row, spare(4)), &mut source);
                        }
                        summed = Some((self.standard::<S, CENTRES>(simd, &mut source), source));
                    }
                    if let Some((standard, source)) = std::mem::replace(&mut waiting, summed) {
                        self.normalize::<S, CENTRES>(
                            simd,
                            standard,
                            source,
                            &mut affine,
                            Line::new(&output, row - 1, spare(4)),
                        );
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn add<S: Simd>(&self, simd: S, mut input: Line<'_>, residual: &mut Line<'_>) {
        for piece in chunks(0..self.lines.len(), MAX_PIECE) {
            // SAFETY: as for `Operator::run`.
            unsafe {
                let (x, old, sum) =
                    (input.read::<S>(&piece), residual.read::<S>(&piece), residual.place(&piece));
                for_vectors!(S, piece.len(), |i, count| {
                    store(simd, sum, i, count, load(simd, x, i, count) + load(simd, old, i, count))
                });
                residual.write::<S>(&piece);
            }
        }
    }

    #[inline(always)]
    unsafe fn standard<S: Simd, const CENTRES: bool>(&self, simd: S, source: &mut Line<'_>) -> Standard {
        // SAFETY: as for `Operator::run`.
        unsafe {
            let (mut centre, [mut mean, mut square]) = (0.0, self.moments(simd, source, None));
            // A mean that is not small beside the deviation would cancel, so the moments are taken again about it.
            if CENTRES && 8.0 * mean * mean > square {
                centre = mean as f32;
                [mean, square] = self.moments(simd, source, Some(centre));
            }
            if !square.is_finite() {
                centre = if CENTRES { self.wide_moments::<S>(*source, 0.0)[0] as f32 } else { 0.0 };
                [mean, square] = self.wide_moments::<S>(*source, centre);
            }
            let mean = if CENTRES { mean } else { 0.0 };
            let factor = ((square - mean * mean).abs() + self.epsilon).sqrt().recip();
            Standard { centre, mean: mean as f32, factor: factor as f32 }
        }
    }

    #[inline(always)]
    unsafe fn normalize<S: Simd, const CENTRES: bool>(
        &self,
        simd: S,
        Standard { centre, mean, factor }: Standard,
        mut source: Line<'_>,
        [scale, shift]: &mut [Option<Line<'_>>; 2],
        mut output: Line<'_>,
    ) {
        let (centre, mean, factor) = (simd.splat(centre), simd.splat(mean), simd.splat(factor));
        for piece in chunks(0..self.lines.len(), MAX_PIECE) {
            // SAFETY: as for `Operator::run`.
            unsafe {
                let (x, y) = (source.read::<S>(&piece), output.place(&piece));
                let (next_source, next_output) = (source.later(2, &piece), output.later(1, &piece));
                macro_rules! write {
                    (|$normal:ident, $i:ident, $count:ident| $result:expr) => {
                        for_vectors_in_turns!(S, piece.len(), |turn, $i, $count| {
                            if (turn * S::LANES * size_of::<f32>()).is_multiple_of(CACHE_LINE) {
                                next_source.fetch($i);
                                next_output.fetch($i);
                            }
                            let x = load(simd, x, $i, $count);
                            let $normal = if CENTRES { (x - centre) - mean } else { x } * factor;
                            store(simd, y, $i, $count, $result)
                        })
                    };
                }
                match (&mut *scale, &mut *shift) {
                    (Some(scale), Some(shift)) => {
                        let (scale, shift) = (scale.read::<S>(&piece), shift.read::<S>(&piece));
                        write!(
                            |x, i, count| x.mul_add(load(simd, scale, i, count), load(simd, shift, i, count))
                        )
                    }
                    (Some(scale), None) => {
                        let scale = scale.read::<S>(&piece);
                        write!(|x, i, count| x * load(simd, scale, i, count))
                    }
                    (None, Some(shift)) => {
                        let shift = shift.read::<S>(&piece);
                        write!(|x, i, count| x + load(simd, shift, i, count))
                    }
                    (None, None) => write!(|x, i, count| x),
                }
                output.write::<S>(&piece);
            }
        }
    }

    /// The [moments](Self::moments) of values whose squares are beyond `f32`.
    #[cold]
    unsafe fn wide_moments<S: Simd>(&self, mut line: Line<'_>, centre: f32) -> [f64; 2] {
        let mut totals = [0.0; 2];
        for piece in chunks(0..self.lines.len(), MAX_PIECE) {
            // SAFETY: as for `Operator::run`.
            unsafe {
                let values = line.read::<S>(&piece);
                for i in 0..piece.len() {
                    let x = f64::from(values.add(i).read_unaligned()) - f64::from(centre);
                    totals = [totals[0] + x, totals[1] + x * x];
                }
            }
        }
        totals.map(|total| total / self.lines.len() as f64)
    }

    /// The mean of the values less `centre`, and the mean of their squares.
    #[inline(always)]
    unsafe fn moments<S: Simd>(&self, simd: S, line: &mut Line<'_>, centre: Option<f32>) -> [f64; 2] {
        let mut totals = [0.0; 2];
        for piece in chunks(0..self.lines.len(), MAX_PIECE) {
            // SAFETY: as for `Operator::run`.
            unsafe {
                let values = line.read::<S>(&piece);
                for run in chunks(0..piece.len(), RUN) {
                    let (mut sums, mut squares) = ([simd.splat(0.0); 4], [simd.splat(0.0); 4]);
                    for_vectors_in_turns!(S, run.len(), |turn, i, count| {
                        let mut x = load(simd, values, run.start + i, count);
                        if let Some(centre) = centre {
                            x = pad(simd, x - simd.splat(centre), count, 0.0);
                        }
                        (sums[turn], squares[turn]) = (sums[turn] + x, x.mul_add(x, squares[turn]))
                    });
                    totals[0] += f64::from(((sums[0] + sums[1]) + (sums[2] + sums[3])).sum());
                    totals[1] += f64::from(((squares[0] + squares[1]) + (squares[2] + squares[3])).sum());
                }
            }
        }
        [totals[0] * self.share, totals[1] * self.share]
    }
}
