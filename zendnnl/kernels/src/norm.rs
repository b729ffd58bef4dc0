//! Layer, RMS and batch norms.

use std::ops::Range;

use zendnnl_base::DataType::F32;
use zendnnl_base::norm::{BatchNorm, Norm};
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::{Result, TensorMut};
use zendnnl_runtime::AlignedBuffer;
use zendnnl_simd::{Floats, MAX_LANES, Simd};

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
        (if request.centres { "layer_norm" } else { "rms_norm" }, 4 * line::spare_len(lines.len()));
    let work = Work { name, units: lines.count(), cycles: lines.values() * CYCLES_PER_VALUE, scratch };
    let job = Job {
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
}

impl Operator for Job {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, lines: Range<usize>, scratch: *mut f32) {
        let spare = |index: usize| scratch.wrapping_add(index * line::spare_len(self.lines.len()));
        let mut affine = [0, 1].map(|which| self.affine[which].map(|row| Line::new(&row, 0, spare(which))));
        for [output, input, source] in self.lines.blocks(lines, usize::MAX) {
            for row in 0..output.rows {
                let mut source = Line::new(&source, row, spare(2));
                // SAFETY: as for `Operator::run`.
                unsafe {
                    if self.has_residual {
                        self.add(simd, Line::new(&input, row, spare(3)), &mut source);
                    }
                    self.normalize(simd, source, &mut affine, Line::new(&output, row, spare(3)));
                }
            }
        }
    }
}

impl Job {
    #[inline(always)]
    unsafe fn add<S: Simd>(&self, simd: S, mut input: Line, residual: &mut Line) {
        for piece in chunks(0..self.lines.len(), MAX_PIECE) {
            // SAFETY: as for `Operator::run`.
            unsafe {
                let (x, old, sum) =
                    (input.read::<S>(&piece), residual.read::<S>(&piece), residual.place(&piece));
                for_vectors!(S, piece.len(), |i, count| {
                    store(simd, sum, i, count, load(simd, x, i, count) + load(simd, old, i, count))
                });
                residual.write(simd, &piece);
            }
        }
    }

    #[inline(always)]
    unsafe fn normalize<S: Simd>(
        &self,
        simd: S,
        mut source: Line,
        affine: &mut [Option<Line>; 2],
        mut output: Line,
    ) {
        static NEUTRAL: [[f32; MAX_LANES]; 2] = [[1.0; MAX_LANES], [-0.0; MAX_LANES]];
        // SAFETY: as for `Operator::run`.
        unsafe {
            // The moments are taken about a first estimate of the mean, so that they do not cancel.
            let (mut estimate, [mut error, mut square]) = if self.centres {
                let estimate = self.moments(simd, &mut source, None)[0] as f32;
                (estimate, self.moments(simd, &mut source, Some(estimate)))
            } else {
                (0.0, [0.0, self.moments(simd, &mut source, None)[1]])
            };
            if !square.is_finite() {
                estimate =
                    if self.centres { self.wide_moments::<S>(&mut source, 0.0)[0] as f32 } else { 0.0 };
                [error, square] = self.wide_moments::<S>(&mut source, estimate);
                error = if self.centres { error } else { 0.0 };
            }
            let factor = ((square - error * error).abs() + self.epsilon).sqrt().recip();
            let (estimate, error, factor) =
                (simd.splat(estimate), simd.splat(error as f32), simd.splat(factor as f32));

            for piece in chunks(0..self.lines.len(), MAX_PIECE) {
                let (x, y) = (source.read::<S>(&piece), output.place(&piece));
                // The mask keeps an index at the start of a neutral row.
                let [(scale, scale_mask), (shift, shift_mask)] =
                    [0, 1].map(|which| match &mut affine[which] {
                        Some(line) => (line.read::<S>(&piece), usize::MAX),
                        None => (NEUTRAL[which].as_ptr(), 0),
                    });
                for_vectors!(S, piece.len(), |i, count| {
                    let (scale, shift) =
                        (load(simd, scale, i & scale_mask, count), load(simd, shift, i & shift_mask, count));
                    let normal = ((load(simd, x, i, count) - estimate) - error) * factor;
                    store(simd, y, i, count, normal.mul_add(scale, shift))
                });
                output.write(simd, &piece);
            }
        }
    }

    /// The [moments](Self::moments) of values whose squares are beyond `f32`.
    #[cold]
    unsafe fn wide_moments<S: Simd>(&self, line: &mut Line, centre: f32) -> [f64; 2] {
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
    unsafe fn moments<S: Simd>(&self, simd: S, line: &mut Line, centre: Option<f32>) -> [f64; 2] {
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
        let len = self.lines.len() as f64;
        [totals[0] / len, totals[1] / len]
    }
}
