//! Softmax, in three passes: the maximum, the exponentials and their sum, and the quotients.

use std::ops::Range;

use zendnnl_base::raw::RawMatrix;
use zendnnl_base::softmax::Softmax;
use zendnnl_base::{Accuracy, Result, TensorMut};
use zendnnl_simd::io::pad;
use zendnnl_simd::{
    Floats, MAX_LANES, Simd, for_accuracy, for_vectors, for_vectors_in_fours, math, prefetch_l1,
};
use zendnnl_util::parallel::{self, Operator, Work};
use zendnnl_util::partition::chunks;
use zendnnl_util::scratch::{Region, Scratch, ScratchLayout};
use zendnnl_util::tensor_iter::TensorIter;
use zendnnl_util::{Block, KernelInfo, Machine, Rows, Span, convert, map_rows};

use crate::f32_row::{self, F32Row, MAX_PIECE, SUM_BLOCK};

const CYCLES_PER_VALUE: f64 = 1.0;

/// The exponentials are computed times 2 to this power, so that only the final quotient can be subnormal.
const BOOST: u8 = 64;
const UNBOOST: f32 = 1.0 / (1u128 << BOOST) as f32;

/// The rows that are computed together when they lie side by side in memory.
const BAND: usize = 128;

/// Checks and computes a softmax.
pub fn run(machine: &Machine, request: &Softmax<'_>, output: &mut TensorMut<'_>) -> Result<KernelInfo> {
    let checked = request.check(&output.as_tensor())?;
    let (tensors, mut scratch) = (TensorIter::along_last(checked), ScratchLayout::default());
    let is_transposed = checked[0].strides[checked[0].rank - 1] > 1 && checked[0].strides.contains(&1);
    let lengths = if is_transposed { [MAX_PIECE, 0] } else { [f32_row::buffer_len(tensors.cols()); 2] };
    let (units, cycles) = (tensors.rows(), tensors.values() * CYCLES_PER_VALUE);
    let op = SoftmaxOp {
        tensors,
        is_transposed,
        sign: if request.min { -1.0 } else { 1.0 },
        is_log: request.log,
        accuracy: request.accuracy,
        buffers: lengths.map(|len| scratch.reserve(len)),
    };
    // SAFETY: the views are checked, and the output is borrowed exclusively.
    unsafe { parallel::run(machine, &op, Work { name: "softmax", units, cycles, scratch: &scratch }) }
}

/// A unit is a row: the values along the softmax's axis.
struct SoftmaxOp {
    /// The output and the input.
    tensors: TensorIter<2>,
    /// Whether neighbours in the output's memory belong to different rows.
    is_transposed: bool,
    sign: f32,
    is_log: bool,
    accuracy: Accuracy,
    /// For the input and for the output.
    buffers: [Region<f32>; 2],
}

impl Operator for SoftmaxOp {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, rows: Range<usize>, scratch: Scratch) {
        let [for_input, for_output] = self.buffers.map(|region| scratch.get(region));
        // SAFETY: the rows are this thread's own, and the buffers were sized for this order of memory.
        for_accuracy!(accuracy = self.accuracy => for [output, input] in self.tensors.blocks(rows, BAND) { unsafe {
            if self.is_transposed {
                self.each_column(simd, accuracy, &input.transposed(), &output.transposed(), for_input);
                continue;
            }
            for row in 0..input.rows {
                self.one_row(simd, accuracy, F32Row::new(&input, row, for_input), F32Row::new(&output, row, for_output));
            }
        }});
    }
}

/// # Safety
/// For both methods: the input is readable, and the output is writable. They have one shape, and may be the same.
impl SoftmaxOp {
    /// One row, with its values in the lanes.
    #[inline(always)]
    unsafe fn one_row<S: Simd>(
        &self,
        simd: S,
        accuracy: Accuracy,
        mut input: F32Row<'_>,
        mut output: F32Row<'_>,
    ) {
        let (len, sign) = (self.tensors.cols(), simd.splat(self.sign));
        let piece_len = if input.is_direct() && output.is_direct() { len } else { MAX_PIECE };
        let keeps_exponentials = !self.is_log && len <= piece_len;
        // SAFETY: each access takes `count` elements within a piece, and reads a value before it writes that position.
        unsafe {
            let mut max = [simd.splat(f32::NEG_INFINITY); 4];
            for piece in chunks(0..len, piece_len) {
                let x = input.read::<S>(&piece);
                for_vectors_in_fours!(S, piece.len(), |chain, i, count| {
                    max[chain] = pad(simd, x.load_first(simd, i, count) * sign, count, f32::NEG_INFINITY)
                        .max(max[chain])
                });
            }
            let minus_max = simd.splat(-max[0].max(max[1]).max(max[2].max(max[3])).largest());
            macro_rules! shifted {
                ($x:ident, $i:expr, $count:ident) => {
                    $x.load_first(simd, $i, $count).mul_add(sign, minus_max)
                };
            }

            let mut total = 0.0;
            for piece in chunks(0..len, piece_len) {
                let (x, y) = (input.read::<S>(&piece), output.memory(&piece));
                let (next_input, next_output) = (input.to_prefetch(&piece), output.to_prefetch(&piece));
                for block in chunks(0..piece.len(), SUM_BLOCK) {
                    let mut sum = simd.splat(0.0);
                    for_vectors!(S, block.len(), |i, count| {
                        let i = block.start + i;
                        prefetch_l1(next_input.hint(i));
                        prefetch_l1(next_output.hint(i));
                        let shifted = pad(simd, shifted!(x, i, count), count, f32::NEG_INFINITY);
                        let exponential = math::exp_of_non_positive(simd, accuracy, shifted, BOOST);
                        if keeps_exponentials {
                            y.store_first(simd, i, count, exponential);
                        }
                        sum = sum + exponential
                    });
                    total += f64::from(sum.sum());
                }
            }

            let inverse = simd.splat(total.recip() as f32);
            for piece in chunks(0..len, piece_len) {
                let (x, y) = (input.read::<S>(&piece), output.memory(&piece));
                if keeps_exponentials {
                    for_vectors!(S, len, |i, count| y.store_first(
                        simd,
                        i,
                        count,
                        y.load_first(simd, i, count) * inverse
                    ));
                } else if self.is_log {
                    let log_total = math::log(simd, accuracy, simd.splat(total as f32 * UNBOOST));
                    for_vectors!(S, piece.len(), |i, count| y.store_first(
                        simd,
                        i,
                        count,
                        shifted!(x, i, count) - log_total
                    ));
                } else {
                    for_vectors!(S, piece.len(), |i, count| {
                        let exponential =
                            math::exp_of_non_positive(simd, accuracy, shifted!(x, i, count), BOOST);
                        y.store_first(simd, i, count, exponential * inverse)
                    });
                }
                output.write::<S>(&piece);
            }
        }
    }

    /// The softmax of each column of a matrix of at most [`BAND`], with one column in each lane.
    #[inline(always)]
    unsafe fn each_column<S: Simd>(
        &self,
        simd: S,
        accuracy: Accuracy,
        input: &RawMatrix,
        output: &RawMatrix,
        buffer: Span<f32>,
    ) {
        let (width, sign) = (input.cols.next_multiple_of(S::LANES), simd.splat(self.sign));
        let piece_rows = MAX_PIECE / input.cols.next_multiple_of(MAX_LANES);
        let (fits_buffer, pieces) = (input.rows <= piece_rows, || chunks(0..input.rows, piece_rows));
        let mut state = [[f32::NEG_INFINITY; BAND], [0.0; BAND], [0.0; BAND]];
        // With a stride of zero, every row of a block updates the same one.
        let [max, total, lost] = state.each_mut().map(|row| Rows::single(Span::of(row)));
        // SAFETY: each piece fits the buffer, and the state has the width of a band.
        unsafe {
            let read = |rows: &Range<usize>, is_buffered: bool| {
                let block = Block::dense(buffer, rows.len(), width);
                if !is_buffered {
                    convert::load::<S>(&input.window(rows.start, 0, rows.len(), input.cols), block.data);
                }
                block
            };
            for rows in pieces() {
                let block = read(&rows, false);
                map_rows!(simd: S, Block { data: max, ..block }, [x = block.data, max = max] => (x * sign).max(max));
            }

            for rows in pieces() {
                let block = read(&rows, fits_buffer);
                for row in 0..block.rows {
                    for col in (0..width).step_by(S::LANES) {
                        let shifted = block.data.load(simd, row, col) * sign - max.load(simd, 0, col);
                        let exponential = math::exp_of_non_positive(simd, accuracy, shifted, BOOST);
                        block.data.store(simd, row, col, if self.is_log { shifted } else { exponential });
                        // Kahan summation, as one chain runs the whole length of a column.
                        let (before, term) =
                            (total.load(simd, 0, col), exponential + lost.load(simd, 0, col));
                        total.store(simd, 0, col, before + term);
                        lost.store(simd, 0, col, term - ((before + term) - before));
                    }
                }
            }

            map_rows!(simd: S, Block { data: total, rows: 1, width }, [total = total] => match self.is_log {
                true => math::log(simd, accuracy, total * simd.splat(UNBOOST)),
                false => simd.splat(1.0) / total,
            });
            for rows in pieces() {
                let block = read(&rows, fits_buffer);
                if !fits_buffer {
                    map_rows!(simd: S, block, [x = block.data, max = max] => match self.is_log {
                        true => x * sign - max,
                        false => math::exp_of_non_positive(simd, accuracy, x * sign - max, BOOST),
                    });
                }
                map_rows!(simd: S, block, [x = block.data, total = total] => if self.is_log { x - total } else { x * total });
                convert::store::<S>(block.data, &output.window(rows.start, 0, rows.len(), output.cols));
            }
        }
    }
}
