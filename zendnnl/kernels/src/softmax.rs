//! Softmax, in three passes: the greatest score, the weights and their sum, and the quotients.

use std::ops::Range;

use zendnnl_base::raw::RawMatrix;
use zendnnl_base::softmax::Softmax;
use zendnnl_base::{Accuracy, Result, TensorMut};
use zendnnl_simd::{Floats, MAX_LANES, Simd, math};

use crate::elements::{for_vectors, for_vectors_in_turns, pad};
use crate::eltwise::{Block, map_rows};
use crate::line::{self, Line, MAX_PIECE, RUN, load, store};
use crate::lines::Lines;
use crate::operator::{self, Operator, Work};
use crate::rows::{self, Rows};
use crate::split::chunks;
use crate::{Machine, Ran};

const CYCLES_PER_VALUE: f64 = 1.0;

/// Weights are 2 to this power too large, so that the quotient alone is ever subnormal.
const BOOST: u8 = 64;
const UNBOOST: f32 = 1.0 / (1u128 << BOOST) as f32;

/// The lines that are computed together when they lie side by side.
const BAND: usize = 128;

/// Checks and computes a softmax.
pub fn run(machine: &Machine, request: &Softmax<'_>, output: &mut TensorMut<'_>) -> Result<Ran> {
    let tensors = request.check(&output.as_tensor())?;
    let lines = Lines::along_last(tensors);
    let is_across = tensors[0].strides[tensors[0].rank - 1] > 1 && tensors[0].strides.contains(&1);
    let scratch = if is_across { MAX_PIECE } else { 2 * line::spare_len(lines.len()) };
    let work =
        Work { name: "softmax", units: lines.count(), cycles: lines.values() * CYCLES_PER_VALUE, scratch };
    let sign = if request.min { -1.0 } else { 1.0 };
    let job = Job { lines, is_across, sign, is_log: request.log, accuracy: request.accuracy };
    // SAFETY: the views are checked, and the output is borrowed exclusively.
    unsafe { operator::run(machine, &job, work) }
}

/// The methods are as unsafe as [`Operator::run`].
struct Job {
    lines: Lines<2>,
    /// Whether neighbours in the output's memory belong to different lines.
    is_across: bool,
    sign: f32,
    is_log: bool,
    accuracy: Accuracy,
}

impl Operator for Job {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, lines: Range<usize>, scratch: *mut f32) {
        // SAFETY: as for `Operator::run`.
        for_accuracy!(accuracy = self.accuracy => for [output, input] in self.lines.blocks(lines, BAND) { unsafe {
            if self.is_across {
                self.across(simd, accuracy, &input.transposed(), &output.transposed(), scratch);
                continue;
            }
            let spare = scratch.add(line::spare_len(input.cols));
            for row in 0..input.rows {
                self.along(simd, accuracy, Line::new(&input, row, scratch), Line::new(&output, row, spare));
            }
        }});
    }
}

impl Job {
    /// One line, with its values in the lanes.
    #[inline(always)]
    unsafe fn along<S: Simd>(&self, simd: S, accuracy: Accuracy, mut input: Line<'_>, mut output: Line<'_>) {
        let (len, sign) = (self.lines.len(), simd.splat(self.sign));
        let piece_len = if input.is_direct() && output.is_direct() { len } else { MAX_PIECE };
        let keeps_weights = !self.is_log && len <= piece_len;
        // SAFETY: as for `Operator::run`.
        unsafe {
            let mut most = [simd.splat(f32::NEG_INFINITY); 4];
            for piece in chunks(0..len, piece_len) {
                let x = input.read::<S>(&piece);
                for_vectors_in_turns!(S, piece.len(), |turn, i, count| {
                    most[turn] =
                        pad(simd, load(simd, x, i, count) * sign, count, f32::NEG_INFINITY).max(most[turn])
                });
            }
            let minus_most = simd.splat(-most[0].max(most[1]).max(most[2].max(most[3])).largest());
            macro_rules! gap {
                ($x:ident, $i:expr, $count:ident) => {
                    load(simd, $x, $i, $count).mul_add(sign, minus_most)
                };
            }

            let mut total = 0.0;
            for piece in chunks(0..len, piece_len) {
                let (x, weights) = (input.read::<S>(&piece), output.place(&piece));
                let (next_input, next_output) = (input.later(&piece), output.later(&piece));
                for run in chunks(0..piece.len(), RUN) {
                    let mut sum = simd.splat(0.0);
                    for_vectors!(S, run.len(), |i, count| {
                        next_input.fetch(run.start + i);
                        next_output.fetch(run.start + i);
                        let gap = pad(simd, gap!(x, run.start + i, count), count, f32::NEG_INFINITY);
                        let weight = math::exp_of_non_positive(simd, accuracy, gap, BOOST);
                        if keeps_weights {
                            store(simd, weights, run.start + i, count, weight);
                        }
                        sum = sum + weight
                    });
                    total += f64::from(sum.sum());
                }
            }

            let share = simd.splat(total.recip() as f32);
            for piece in chunks(0..len, piece_len) {
                let (x, y) = (input.read::<S>(&piece), output.place(&piece));
                if keeps_weights {
                    for_vectors!(S, len, |i, count| store(
                        simd,
                        y,
                        i,
                        count,
                        load(simd, y, i, count) * share
                    ));
                } else if self.is_log {
                    let log_total = math::log(simd, accuracy, simd.splat(total as f32 * UNBOOST));
                    for_vectors!(S, piece.len(), |i, count| store(
                        simd,
                        y,
                        i,
                        count,
                        gap!(x, i, count) - log_total
                    ));
                } else {
                    for_vectors!(S, piece.len(), |i, count| {
                        store(
                            simd,
                            y,
                            i,
                            count,
                            math::exp_of_non_positive(simd, accuracy, gap!(x, i, count), BOOST) * share,
                        )
                    });
                }
                output.write::<S>(&piece);
            }
        }
    }

    /// The columns of a matrix, with one in each lane.
    #[inline(always)]
    unsafe fn across<S: Simd>(
        &self,
        simd: S,
        accuracy: Accuracy,
        input: &RawMatrix,
        output: &RawMatrix,
        scratch: *mut f32,
    ) {
        let (width, sign) = (input.cols.next_multiple_of(S::LANES), simd.splat(self.sign));
        let piece_rows = MAX_PIECE / input.cols.next_multiple_of(MAX_LANES);
        let (is_whole, pieces) = (input.rows <= piece_rows, || chunks(0..input.rows, piece_rows));
        let mut state = [[f32::NEG_INFINITY; BAND], [0.0; BAND], [0.0; BAND]];
        // Each row of a block updates the same row of these.
        let [most, total, lost] = state.each_mut().map(|row| Rows { start: row.as_mut_ptr(), stride: 0 });
        // SAFETY: as for `Operator::run`.
        unsafe {
            let read = |rows: &Range<usize>, is_held: bool| {
                let block = Block::dense(scratch, rows.len(), width);
                if !is_held {
                    rows::load::<S>(&input.window(rows.start, 0, rows.len(), input.cols), block.to);
                }
                block
            };
            for rows in pieces() {
                let block = read(&rows, false);
                map_rows!(simd: S, Block { to: most, ..block }, [x = block.to, most = most] => (x * sign).max(most));
            }

            for rows in pieces() {
                let block = read(&rows, is_whole);
                for row in 0..block.rows {
                    for col in (0..width).step_by(S::LANES) {
                        let gap = simd.load(block.to.at(row, col)) * sign - simd.load(most.at(0, col));
                        let weight = math::exp_of_non_positive(simd, accuracy, gap, BOOST);
                        simd.store(block.to.at(row, col), if self.is_log { gap } else { weight });
                        // Kahan's sum, as one chain runs the whole length of a line.
                        let (before, term) =
                            (simd.load(total.at(0, col)), weight + simd.load(lost.at(0, col)));
                        simd.store(total.at(0, col), before + term);
                        simd.store(lost.at(0, col), term - ((before + term) - before));
                    }
                }
            }

            map_rows!(simd: S, Block { to: total, rows: 1, width }, [total = total] => match self.is_log {
                true => math::log(simd, accuracy, total * simd.splat(UNBOOST)),
                false => simd.splat(1.0) / total,
            });
            for rows in pieces() {
                let block = read(&rows, is_whole);
                if !is_whole {
                    map_rows!(simd: S, block, [x = block.to, most = most] => match self.is_log {
                        true => x * sign - most,
                        false => math::exp_of_non_positive(simd, accuracy, x * sign - most, BOOST),
                    });
                }
                map_rows!(simd: S, block, [x = block.to, total = total] => if self.is_log { x - total } else { x * total });
                rows::store(simd, block.to, &output.window(rows.start, 0, rows.len(), output.cols));
            }
        }
    }
}
