//! Functions of the elements in the same place of some tensors.

use std::ops::Range;

use zendnnl_base::elementwise::{Elementwise, Operation};
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::{Accuracy, Result, TensorMut};
use zendnnl_simd::{Floats, Simd};

use crate::eltwise::{self, Block, map_rows};
use crate::lines::{Lines, TILE_VALUES};
use crate::operator::{self, Operator, Work};
use crate::rows::{self, Rows};
use crate::{Machine, Ran, elements};

const CYCLES_PER_VALUE: f64 = 0.4;

/// What becomes of the operands.
#[derive(Clone, Copy)]
pub(crate) enum Formula {
    Public(Operation, Accuracy),
    /// |x - y|.
    Distance,
    /// (x - mean)·factor + shift.
    Normalized,
    /// (x - mean)·inverse deviation·scale + shift, for terms with which `f32` could overflow or underflow on the way.
    NormalizedInF64,
}

impl Formula {
    pub(crate) const COPY: Self = Self::Public(Operation::Copy, Accuracy::Precise);
}

/// Checks and computes an element-wise operation.
pub fn run(machine: &Machine, request: &Elementwise<'_>, output: &mut TensorMut<'_>) -> Result<Ran> {
    let (operands, output) = (request.check(&output.as_tensor())?, RawTensor::from(&*output));
    let formula = Formula::Public(request.operation, request.accuracy);
    // SAFETY: the views are checked, and the output is borrowed exclusively.
    unsafe {
        match operands {
            [Some(x), None, None] => compute(machine, formula, [output, x]),
            [Some(x), Some(y), None] => compute(machine, formula, [output, x, y]),
            [Some(x), Some(y), Some(condition)] => compute(machine, formula, [output, x, y, condition]),
            _ => unreachable!("operands have no gaps"),
        }
    }
}

/// Fills the first tensor from the others, which have its shape.
///
/// # Safety
/// The first is writable and in no other use, and each of the others is readable and apart from it, or is it.
pub(crate) unsafe fn compute<const N: usize>(
    machine: &Machine,
    formula: Formula,
    tensors: [RawTensor; N],
) -> Result<Ran> {
    let lines = Lines::longest(tensors);
    let (units, cycles) = (lines.pieces(), lines.values() * CYCLES_PER_VALUE);
    let work = Work { name: "elementwise", units, cycles, scratch: N * TILE_VALUES };
    // SAFETY: the caller vouches for the tensors.
    unsafe { operator::run(machine, &Map { lines, formula }, work) }
}

struct Map<const N: usize> {
    lines: Lines<N>,
    formula: Formula,
}

impl<const N: usize> Operator for Map<N> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, pieces: Range<usize>, scratch: *mut f32) {
        for tile in self.lines.tiles(pieces) {
            let (output, direct) = (&tile[0], rows::in_place::<S>(&tile[0]));
            let spare = Block::dense(scratch, output.rows, output.cols.next_multiple_of(S::LANES));
            let block = Block { to: direct.unwrap_or(spare.to), ..spare };
            // SAFETY: as for `Operator::run`. Each operand has a tile of the scratch memory.
            unsafe {
                let mut operands = [block.to; N];
                for i in 1..N {
                    operands[i] = rows::view::<S>(&tile[i], scratch.add(i * TILE_VALUES));
                }
                match (self.formula, &operands[1..]) {
                    (Formula::Public(Operation::Copy, _), &[x]) => map_rows!(simd: S, block, [x = x] => x),
                    (Formula::Public(Operation::Unary(function), accuracy), &[x]) => {
                        eltwise::apply::<S>(function, accuracy, block, x)
                    }
                    (Formula::Public(Operation::Binary(operation), _), &[x, y]) => {
                        eltwise::combine::<S>(operation, block, x, y)
                    }
                    (Formula::Public(Operation::Select, _), &[x, y, condition]) => {
                        eltwise::select(simd, block, condition, x, y)
                    }
                    (Formula::Distance, &[x, y]) => {
                        map_rows!(simd: S, block, [x = x, y = y] => (x - y).abs())
                    }
                    (Formula::Normalized, &[x, mean, factor, shift]) => {
                        map_rows!(simd: S, block, [x = x, mean = mean, factor = factor, shift = shift] => {
                            (x - mean).mul_add(factor, shift)
                        })
                    }
                    (Formula::NormalizedInF64, &[x, mean, inverse_deviation, scale, shift]) => {
                        normalize_in_f64(block, [x, mean, inverse_deviation, scale, shift])
                    }
                    _ => unreachable!("each formula comes with its operands"),
                }
                if !output.data_type.is_float() {
                    map_rows!(simd: S, block, [x = block.to] => elements::encode(simd, output.data_type, x, simd.splat(0.0)));
                }
                if direct.is_none() {
                    rows::store(simd, block.to, output);
                }
            }
        }
    }
}

/// Fills `block` with [`Formula::NormalizedInF64`].
///
/// # Safety
/// The block is writable, and each operand has as many readable rows and columns.
#[cold]
unsafe fn normalize_in_f64(block: Block, operands: [Rows; 5]) {
    for row in 0..block.rows {
        for col in 0..block.width {
            // SAFETY: the row and the column lie within the block, and so within each operand.
            unsafe {
                let [x, mean, inverse_deviation, scale, shift] =
                    operands.map(|operand| f64::from(operand.at(row, col).read_unaligned()));
                block
                    .to
                    .at(row, col)
                    .write_unaligned(((x - mean) * inverse_deviation * scale + shift) as f32);
            }
        }
    }
}
