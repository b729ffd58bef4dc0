//! Running any epilogue on a finished tile, while that is in L1.
//!
//! Each step is chosen once for the tile and then runs as a loop over its vectors, so a chain of post-ops needs no code
//! of its own.

use zendnnl_base::Binary;
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_simd::{Floats, Simd, io, with_target};
use zendnnl_util::{Block, Rows, Span, convert, eltwise, map_rows};

use super::{AddedAsIntegers, Epilogue, IntegerSums, Operand, Step, TileMemory, TilePosition};

/// [`finish`], for one width of vectors.
pub type FinishFn = unsafe fn(&Epilogue<'_>, Option<&IntegerSums>, TilePosition, &TileMemory);

/// Takes a tile through an epilogue, into the output. Its accumulators are f32, unless `integer_sums` is given.
///
/// # Safety
/// The CPU has the features of `S`, the accumulators are initialised, the terms of any integer sums are those of this
/// tile, and no other thread uses this part of the output.
#[inline(never)]
pub unsafe fn finish<S: Simd>(
    epilogue: &Epilogue<'_>,
    integer_sums: Option<&IntegerSums>,
    position: TilePosition,
    memory: &TileMemory,
) {
    let block = Block::dense(memory.accumulators, position.rows, position.cols.next_multiple_of(S::LANES));
    // SAFETY: every operand was checked against the output, so each has a part under the tile, which fits a buffer.
    unsafe {
        with_target!(|simd: S| {
            let tile = Tile { simd, epilogue, position, block, buffers: memory.operands };
            let float_steps = match integer_sums {
                Some(sums) => tile.finish_integers(sums),
                None => Some(AddedAsIntegers::default()),
            };
            if let Some(added) = float_steps {
                epilogue.try_steps(
                    added,
                    #[inline(always)]
                    |step| {
                        tile.run(step);
                        Some(())
                    },
                );
            }
            convert::store_inline(simd, block.data, &tile.part(&epilogue.output));
        });
    }
}

/// A tile on its way to the output.
///
/// # Safety
/// For every unsafe method: the conditions of [`finish`] hold, and any matrix given is one of the epilogue's.
pub(super) struct Tile<'a, S> {
    pub simd: S,
    pub epilogue: &'a Epilogue<'a>,
    pub position: TilePosition,
    /// The accumulators.
    pub block: Block,
    /// Room for two operands of the same shape.
    pub buffers: [Span<f32>; 2],
}

impl<S: Simd> Tile<'_, S> {
    #[inline(always)]
    unsafe fn run(&self, step: Step<'_>) {
        let (simd, block, output_type) = (self.simd, self.block, self.epilogue.output.data_type);
        // A step without an operand needs only one loop.
        let (acc, flat) = (block.data, Block::dense(block.data.data, 1, block.rows * block.width));
        // SAFETY: each operand has the block's shape, and two that are used together have different buffers.
        unsafe {
            match step {
                Step::Binary(operation, Operand::Matrix(matrix)) => {
                    eltwise::binary::<S>(operation, block, acc, self.operand(matrix, 0))
                }
                Step::Binary(operation, Operand::OldOutput) => {
                    eltwise::binary::<S>(operation, block, acc, self.old_output())
                }
                Step::Scale(alpha) => map_rows!(simd: S, flat, [x = acc] => x * simd.splat(alpha)),
                Step::AddScaledOutput(beta) => {
                    map_rows!(simd: S, block, [x = acc, old = self.old_output()] => old.mul_add(simd.splat(beta), x))
                }
                Step::Unary(function) => {
                    eltwise::unary::<S>(*function, self.epilogue.spec.accuracy, flat, acc)
                }
                Step::Select(condition, otherwise) => {
                    eltwise::select(simd, block, self.operand(condition, 1), acc, self.operand(otherwise, 0))
                }
                Step::Encode(Some(zero_points)) => {
                    map_rows!(simd: S, block, [x = acc, zero = self.operand(zero_points, 0)] => io::encode(simd, output_type, x, zero))
                }
                Step::Encode(None) => {
                    map_rows!(simd: S, flat, [x = acc] => io::encode(simd, output_type, x, simd.splat(0.0)))
                }
            }
        }
    }

    /// The tile's part of the output before the call, dequantised. It may use both buffers.
    #[inline(always)]
    unsafe fn old_output(&self) -> Rows {
        let (tables, output) = (&self.epilogue.spec.output, &self.epilogue.output);
        // SAFETY: the output goes into the first buffer, and each of its tables in turn into the second.
        unsafe {
            if tables.is_empty() {
                return self.operand(output, 0);
            }
            let block = Block::dense(self.buffers[0], self.block.rows, self.block.width);
            convert::load::<S>(&self.part(output), block.data);
            for (operation, table) in [(Binary::Sub, &tables.zero_points), (Binary::Mul, &tables.scales)] {
                if let Some(table) = table {
                    eltwise::binary::<S>(operation, block, block.data, self.operand(raw::of(table), 1));
                }
            }
            block.data
        }
    }

    /// The tile's part of a matrix that is broadcast to the output.
    #[inline(always)]
    pub fn part(&self, matrix: &RawMatrix) -> RawMatrix {
        let TilePosition { row, col, rows, cols } = self.position;
        self.epilogue.broadcast(matrix).window(row, col, rows, cols)
    }

    /// That part as f32: where it lies, or in one of the buffers.
    #[inline(always)]
    unsafe fn operand(&self, matrix: &RawMatrix, buffer: usize) -> Rows {
        // SAFETY: the part is within a checked view, and has the tile's shape.
        unsafe { convert::view::<S>(&self.part(matrix), self.buffers[buffer]) }
    }
}
