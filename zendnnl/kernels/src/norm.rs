//! Layer and RMS norms.

use std::ops::Range;

use zendnnl_base::norm::Norm;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::{Result, TensorMut};
use zendnnl_simd::{CACHE_LINE, Floats, Simd, prefetch_near};

use crate::elements::{for_vectors, for_vectors_in_turns, pad};
use crate::line::{self, Line, MAX_PIECE, RUN, load, store};
use crate::lines::Lines;
use crate::operator::{self, Operator, Work};
use crate::{Machine, Ran};

const CYCLES_PER_VALUE: f64 = 0.5;
/// How many values ahead the input and the output are fetched.
const AHEAD: usize = 768;
/// Below this sum of the mean square and epsilon, squares that underflowed in `f32` could matter.
const LEAST_SQUARE: f64 = 1e-30;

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
        (if request.centres { "layer_norm" } else { "rms_norm" }, 6 * line::spare_len(lines.len()));
    let work = Work { name, units: lines.count(), cycles: lines.values() * CYCLES_PER_VALUE, scratch };
    let affine = affine.map(|row| row.map(|row| row.matrix(&[])));
    let first_lines = lines.blocks(0..lines.count(), 1).next();
    let job = Job {
        is_plain: first_lines.iter().flatten().chain(affine.iter().flatten()).all(Line::is_plain),
        share: (lines.len() as f64).recip(),
        lines,
        has_residual: residual.is_some(),
        centres: request.centres,
        affine,
        epsilon: request.affine.epsilon.into(),
    };
    // SAFETY: the views are checked, and the output and the residual are borrowed exclusively.
    unsafe { operator::run(machine, &job, work) }
}

/// The methods are as unsafe as [`Operator::run`].
struct Job {
    /// The output, the input, and what is normalised: the residual, or the input again.
    lines: Lines<3>,
    has_residual: bool,
    centres: bool,
    /// Whether every operand [is](Line::is_plain).
    is_plain: bool,
    affine: [Option<RawMatrix>; 2],
    epsilon: f64,
    /// One over the length of a row.
    share: f64,
}

/// What gives a row a mean of 0 and a variance of 1: `(x - centre - mean)·factor`, in that order, so that the
/// differences are exact.
#[derive(Clone, Copy)]
struct Standard {
    centre: f32,
    mean: f32,
    factor: f32,
}

/// The sum of a line's values, and that of their squares.
struct Moments<S: Simd> {
    /// Of the latest [`RUN`], each in four parts.
    parts: [[S::F32; 4]; 2],
    totals: [f64; 2],
}

impl<S: Simd> Moments<S> {
    #[inline(always)]
    fn new(simd: S) -> Self {
        Self { parts: [[simd.splat(0.0); 4]; 2], totals: [0.0; 2] }
    }

    #[inline(always)]
    fn add(&mut self, turn: usize, x: S::F32) {
        let [sums, squares] = &mut self.parts;
        (sums[turn], squares[turn]) = (sums[turn] + x, x.mul_add(x, squares[turn]));
    }

    #[inline(always)]
    fn end_run(&mut self, simd: S) {
        for which in 0..2 {
            let [a, b, c, d] = std::mem::replace(&mut self.parts[which], [simd.splat(0.0); 4]);
            self.totals[which] += f64::from(((a + b) + (c + d)).sum());
        }
    }
}

impl Operator for Job {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, lines: Range<usize>, scratch: *mut f32) {
        // SAFETY: as for `Operator::run`.
        unsafe {
            match (self.centres, self.is_plain) {
                (true, true) => self.run_as::<S, true, true>(simd, lines, scratch),
                (true, false) => self.run_as::<S, true, false>(simd, lines, scratch),
                (false, true) => self.run_as::<S, false, true>(simd, lines, scratch),
                (false, false) => self.run_as::<S, false, false>(simd, lines, scratch),
            }
        }
    }
}

impl Job {
    #[inline(always)]
    unsafe fn run_as<S: Simd, const CENTRES: bool, const IS_PLAIN: bool>(
        &self,
        simd: S,
        lines: Range<usize>,
        scratch: *mut f32,
    ) {
        let spare = |index: usize| scratch.wrapping_add(index * line::spare_len(self.lines.len()));
        let affine_lines = || {
            [0, 1].map(|which| {
                self.affine[which].as_ref().map(|row| Line::<IS_PLAIN>::of(row, 0, spare(which)))
            })
        };
        let mut affine = affine_lines();
        for [output, input, source] in self.lines.blocks(lines, usize::MAX) {
            // A row is written while the next but one is summed. That keeps memory busy in both directions,
            // and hides the wait for a square root.
            let (mut due, mut next) = (None, None);
            for row in 0..output.rows + 2 {
                let mut line =
                    (row < output.rows).then(|| Line::<IS_PLAIN>::of(&source, row, spare(2 + row % 3)));
                // SAFETY: as for `Operator::run`.
                unsafe {
                    if let Some(line) = line.as_mut().filter(|_| self.has_residual) {
                        self.add(simd, Line::<IS_PLAIN>::of(&input, row, spare(5)), line);
                    }
                    let moments = match (due, &mut line) {
                        (Some(due), line) => {
                            let output = Line::<IS_PLAIN>::of(&output, row - 2, spare(5));
                            self.normalize::<S, CENTRES, IS_PLAIN>(
                                simd,
                                due,
                                &mut affine,
                                output,
                                line.as_mut(),
                            )
                        }
                        (None, Some(line)) => self.moments(simd, line, None),
                        (None, None) => [0.0; 2],
                    };
                    (due, next) = (next, None);
                    let Some(mut line) = line else { continue };
                    if let Some(standard) = self.standard::<S, CENTRES, IS_PLAIN>(simd, &mut line, moments) {
                        next = Some((standard, line));
                    } else {
                        let output = Line::<IS_PLAIN>::of(&output, row, spare(5));
                        self.normalize_in_f64::<S, IS_PLAIN>(line, affine_lines(), output);
                        // That may have left other pieces of them in the spare memory.
                        affine = affine_lines();
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn add<S: Simd, const IS_PLAIN: bool>(
        &self,
        simd: S,
        mut input: Line<'_, IS_PLAIN>,
        residual: &mut Line<'_, IS_PLAIN>,
    ) {
        for piece in Line::<IS_PLAIN>::parts(self.lines.len(), MAX_PIECE) {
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

    /// `None` if the squares are out of the range of `f32`.
    #[inline(always)]
    unsafe fn standard<S: Simd, const CENTRES: bool, const IS_PLAIN: bool>(
        &self,
        simd: S,
        source: &mut Line<'_, IS_PLAIN>,
        [mut mean, mut square]: [f64; 2],
    ) -> Option<Standard> {
        // SAFETY: as for `Operator::run`.
        unsafe {
            let mut centre = 0.0;
            // A mean that is not small beside the deviation would cancel, so the moments are taken again about it.
            if CENTRES && 8.0 * mean * mean > square {
                centre = mean as f32;
                [mean, square] = self.moments(simd, source, Some(centre));
            }
            if !(LEAST_SQUARE..f64::INFINITY).contains(&(square + self.epsilon)) {
                return None;
            }
            let mean = if CENTRES { mean } else { 0.0 };
            let factor = ((square - mean * mean).abs() + self.epsilon).sqrt().recip();
            Some(Standard { centre, mean: mean as f32, factor: factor as f32 })
        }
    }

    /// Writes one line, and meanwhile finds the [moments](Self::moments) of another, or else of that one.
    #[inline(always)]
    unsafe fn normalize<S: Simd, const CENTRES: bool, const IS_PLAIN: bool>(
        &self,
        simd: S,
        (Standard { centre, mean, factor }, mut source): (Standard, Line<'_, IS_PLAIN>),
        [scale, shift]: &mut [Option<Line<'_, IS_PLAIN>>; 2],
        mut output: Line<'_, IS_PLAIN>,
        mut summed: Option<&mut Line<'_, IS_PLAIN>>,
    ) -> [f64; 2] {
        let (centre, mean, factor) = (simd.splat(centre), simd.splat(mean), simd.splat(factor));
        let mut moments = Moments::new(simd);
        for piece in Line::<IS_PLAIN>::parts(self.lines.len(), MAX_PIECE) {
            // SAFETY: as for `Operator::run`.
            unsafe {
                let (x, y) = (source.read::<S>(&piece), output.place(&piece));
                let values = if let Some(line) = &mut summed { line.read::<S>(&piece) } else { x };
                macro_rules! write {
                    (|$normal:ident, $i:ident, $count:ident| $result:expr) => {
                        for run in Line::<IS_PLAIN>::parts(piece.len(), RUN) {
                            for_vectors_in_turns!(S, run.len(), |turn, i, $count| {
                                let $i = run.start + i;
                                if (turn * S::LANES * size_of::<f32>()).is_multiple_of(CACHE_LINE) {
                                    prefetch_near(values.wrapping_add($i + AHEAD).cast());
                                    prefetch_near(y.wrapping_add($i + AHEAD).cast());
                                }
                                moments.add(turn, load(simd, values, $i, $count));
                                let x = load(simd, x, $i, $count);
                                let $normal = if CENTRES { (x - centre) - mean } else { x } * factor;
                                store(simd, y, $i, $count, $result)
                            });
                            moments.end_run(simd);
                        }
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
        moments.totals.map(|total| total * self.share)
    }

    /// Writes a line whose squares are out of the range of `f32`, as its differences and its factor may be.
    #[cold]
    #[inline(never)]
    unsafe fn normalize_in_f64<S: Simd, const IS_PLAIN: bool>(
        &self,
        mut source: Line<'_, IS_PLAIN>,
        mut affine: [Option<Line<'_, IS_PLAIN>>; 2],
        mut output: Line<'_, IS_PLAIN>,
    ) {
        // SAFETY: the lines have one length and spare memory of their own. If the output is the source, each
        // value is read before it is written.
        unsafe {
            let mean = if self.centres { self.wide_moments::<S, IS_PLAIN>(&mut source, 0.0)[0] } else { 0.0 };
            let [_, variance] = self.wide_moments::<S, IS_PLAIN>(&mut source, mean);
            let factor = (variance + self.epsilon).sqrt().recip();
            for piece in Line::<IS_PLAIN>::parts(self.lines.len(), MAX_PIECE) {
                let (x, y) = (source.read::<S>(&piece), output.place(&piece));
                let [scale, shift] = affine.each_mut().map(|line| Some(line.as_mut()?.read::<S>(&piece)));
                for i in 0..piece.len() {
                    let at = |values: *const f32| f64::from(values.add(i).read_unaligned());
                    let result = (at(x) - mean) * factor * scale.map_or(1.0, at) + shift.map_or(-0.0, at);
                    y.add(i).write_unaligned(result as f32);
                }
                output.write::<S>(&piece);
            }
        }
    }

    /// The [moments](Self::moments), summed in `f64`.
    unsafe fn wide_moments<S: Simd, const IS_PLAIN: bool>(
        &self,
        line: &mut Line<'_, IS_PLAIN>,
        centre: f64,
    ) -> [f64; 2] {
        let mut totals = [0.0; 2];
        for piece in Line::<IS_PLAIN>::parts(self.lines.len(), MAX_PIECE) {
            // SAFETY: as for `Operator::run`.
            unsafe {
                let values = line.read::<S>(&piece);
                for i in 0..piece.len() {
                    let x = f64::from(values.add(i).read_unaligned()) - centre;
                    totals = [totals[0] + x, totals[1] + x * x];
                }
            }
        }
        totals.map(|total| total / self.lines.len() as f64)
    }

    /// The mean of the values less `centre`, and the mean of their squares.
    #[inline(always)]
    unsafe fn moments<S: Simd, const IS_PLAIN: bool>(
        &self,
        simd: S,
        line: &mut Line<'_, IS_PLAIN>,
        centre: Option<f32>,
    ) -> [f64; 2] {
        let mut moments = Moments::new(simd);
        for piece in Line::<IS_PLAIN>::parts(self.lines.len(), MAX_PIECE) {
            // SAFETY: as for `Operator::run`.
            unsafe {
                let values = line.read::<S>(&piece);
                for run in Line::<IS_PLAIN>::parts(piece.len(), RUN) {
                    for_vectors_in_turns!(S, run.len(), |turn, i, count| {
                        let mut x = load(simd, values, run.start + i, count);
                        if let Some(centre) = centre {
                            x = pad(simd, x - simd.splat(centre), count, 0.0);
                        }
                        moments.add(turn, x)
                    });
                    moments.end_run(simd);
                }
            }
        }
        moments.totals.map(|total| total * self.share)
    }
}
