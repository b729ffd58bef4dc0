//! Functions of the elements at the same position in some tensors.

use std::ops::Range;

use zendnnl_base::elementwise::{Elementwise, Operation};
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::{Accuracy, Eltwise, Result, TensorMut};
use zendnnl_simd::{Floats, Simd, io};
use zendnnl_util::parallel::{self, Operator, Work};
use zendnnl_util::scratch::{Region, Scratch, ScratchLayout};
use zendnnl_util::tensor_iter::{TILE_VALUES, TensorIter};
use zendnnl_util::{Block, KernelInfo, Machine, Rows, convert, eltwise, map_rows};

const CYCLES_PER_VALUE: f64 = 0.4;
/// The same for a function that takes a polynomial, as all but the simplest do.
const CYCLES_PER_FUNCTION: f64 = 1.5;

/// What is computed from the operands.
#[derive(Clone, Copy)]
pub(crate) enum Formula {
    Public(Operation, Accuracy),
    /// |x - y|.
    Distance,
    /// (x - mean)·factor + shift.
    Normalized,
    /// (x - mean)·inverse deviation·scale + shift, for terms with which f32 could overflow or underflow on the way.
    NormalizedInF64,
}

impl Formula {
    pub(crate) const COPY: Self = Self::Public(Operation::Copy, Accuracy::Precise);

    fn cycles(self) -> f64 {
        use Eltwise::{Abs, Clip, LeakyRelu, Linear, Relu};
        match self {
            Self::Public(
                Operation::Unary(Relu | LeakyRelu { .. } | Clip { .. } | Linear { .. } | Abs),
                _,
            ) => CYCLES_PER_VALUE,
            Self::Public(Operation::Unary(_), _) => CYCLES_PER_FUNCTION,
            _ => CYCLES_PER_VALUE,
        }
    }
}

/// Checks and computes an element-wise operation.
pub fn run(machine: &Machine, request: &Elementwise<'_>, output: &mut TensorMut<'_>) -> Result<KernelInfo> {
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
/// The first is writable and in no other use. Each of the others is readable, and either is the first or does not
/// overlap it.
pub(crate) unsafe fn compute<const N: usize>(
    machine: &Machine,
    formula: Formula,
    tensors: [RawTensor; N],
) -> Result<KernelInfo> {
    let (tensors, mut scratch) = (TensorIter::longest(tensors), ScratchLayout::default());
    let (units, cycles) = (tensors.pieces(), tensors.values() * formula.cycles());
    let op = Map { tensors, formula, tiles: [(); N].map(|()| scratch.reserve(TILE_VALUES)) };
    // SAFETY: the operator touches only these tensors.
    unsafe { parallel::run(machine, &op, Work { name: "elementwise", units, cycles, scratch: &scratch }) }
}

/// A unit is a piece of a row.
struct Map<const N: usize> {
    tensors: TensorIter<N>,
    formula: Formula,
    /// One for each tensor, in case it has to be converted.
    tiles: [Region<f32>; N],
}

impl<const N: usize> Operator for Map<N> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, pieces: Range<usize>, scratch: Scratch) {
        for tile in self.tensors.tiles(pieces) {
            let (output, direct) = (&tile[0], Rows::of_whole_vectors::<S>(&tile[0]));
            let buffer =
                Block::dense(scratch.get(self.tiles[0]), output.rows, output.cols.next_multiple_of(S::LANES));
            let block = Block { data: direct.unwrap_or(buffer.data), ..buffer };
            // SAFETY: every operand has the block's shape, and the tile is this thread's own part of the output.
            unsafe {
                let mut operands = [block.data; N];
                for i in 1..N {
                    operands[i] = convert::view::<S>(&tile[i], scratch.get(self.tiles[i]));
                }
                match (self.formula, &operands[1..]) {
                    (Formula::Public(Operation::Copy, _), &[x]) => map_rows!(simd: S, block, [x = x] => x),
                    (Formula::Public(Operation::Unary(function), accuracy), &[x]) => {
                        eltwise::unary::<S>(function, accuracy, block, x)
                    }
                    (Formula::Public(Operation::Binary(operation), _), &[x, y]) => {
                        eltwise::binary::<S>(operation, block, x, y)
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
                    map_rows!(simd: S, block, [x = block.data] => io::encode(simd, output.data_type, x, simd.splat(0.0)));
                }
                if direct.is_none() {
                    convert::store::<S>(block.data, output);
                }
            }
        }
    }
}

/// Fills `block` with [`Formula::NormalizedInF64`].
///
/// # Safety
/// The block is writable, and each operand is readable in its shape.
#[cold]
unsafe fn normalize_in_f64(block: Block, operands: [Rows; 5]) {
    for row in 0..block.rows {
        for col in 0..block.width {
            // SAFETY: the row and the column lie within the block's shape.
            unsafe {
                let [x, mean, inverse_deviation, scale, shift] =
                    operands.map(|operand| f64::from(operand.row(row).read(col)));
                block.data.row(row).write(col, ((x - mean) * inverse_deviation * scale + shift) as f32);
            }
        }
    }
}
