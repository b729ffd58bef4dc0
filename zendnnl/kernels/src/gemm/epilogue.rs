//! Turning a finished tile of sums into output, while it is in the first-level cache.
//!
//! Each step is chosen once for the tile and then runs as a loop over its vectors, so a chain of
//! post-ops needs no code of its own.

use zendnnl_base::matmul::Epilogue;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Binary, Matrix, PostOp};
use zendnnl_simd::{Floats, Simd};

use crate::eltwise::{self, zip_rows};
use crate::rows::{self, Rows};

/// The most values in a tile: all the vector registers of AVX-512.
const MAX_TILE_VALUES: usize = 512;

/// A tile of sums, in dense rows of whole vectors, and room for an operand of the same shape.
/// The lanes past the last column hold any number.
#[repr(C, align(64))]
pub struct TileBuffer {
    pub sums: [f32; MAX_TILE_VALUES],
    operand: [f32; MAX_TILE_VALUES],
}

/// Where a tile lies in the output.
#[derive(Clone, Copy)]
pub struct Place {
    pub row: usize,
    pub col: usize,
    pub rows: usize,
    pub cols: usize,
}

/// # Safety
/// The CPU has the function's level, the epilogue was checked against the output, the buffer's sums
/// are initialised, and no other thread uses that place of the output.
pub type FinishFn = unsafe fn(&Epilogue<'_>, &RawMatrix, Place, *mut TileBuffer);

/// A [`FinishFn`].
pub unsafe fn finish<S: Simd>(
    epilogue: &Epilogue<'_>,
    output: &RawMatrix,
    place: Place,
    buffer: *mut TileBuffer,
) {
    // SAFETY: the caller vouches for the level and the memory.
    unsafe {
        let simd = S::assume();
        simd.run(
            #[inline(always)]
            || finish_on(simd, epilogue, output, place, buffer),
        );
    }
}

#[inline(always)]
unsafe fn finish_on<S: Simd>(
    simd: S,
    epilogue: &Epilogue<'_>,
    output: &RawMatrix,
    place: Place,
    buffer: *mut TileBuffer,
) {
    let width = place.cols.next_multiple_of(S::LANES);
    debug_assert!(place.rows * width <= MAX_TILE_VALUES);
    let target = output.window(place.row, place.col, place.rows, place.cols);
    let part_of = |operand: &Matrix<'_>| {
        RawMatrix::from(operand)
            .broadcast(output.rows, output.cols)
            .window(place.row, place.col, place.rows, place.cols)
    };
    // SAFETY: as for `FinishFn`. Each operand is a checked view, and its part fits the spare room.
    unsafe {
        let values =
            std::slice::from_raw_parts_mut((&raw mut (*buffer).sums).cast::<f32>(), place.rows * width);
        let spare = (&raw mut (*buffer).operand).cast::<f32>();

        if epilogue.alpha != 1.0 {
            for vector in values.chunks_exact_mut(S::LANES) {
                simd.store_slice(vector, simd.load_slice(vector) * simd.splat(epilogue.alpha));
            }
        }
        if epilogue.beta != 0.0 {
            let beta = simd.splat(epilogue.beta);
            zip_rows!(simd: S, values, width, rows::view::<S>(&target, spare), |sum, old| old.mul_add(beta, sum));
        }
        if let Some(bias) = &epilogue.bias {
            eltwise::combine(simd, Binary::Add, values, width, rows::view::<S>(&part_of(bias), spare));
        }
        for post_op in epilogue.post_ops {
            let (operation, operand) = match post_op {
                PostOp::Eltwise(function) => {
                    eltwise::apply(simd, *function, values);
                    continue;
                }
                PostOp::Binary(operation, operand) => (*operation, part_of(operand)),
                PostOp::BinaryWithOutput(operation) => (*operation, target),
                _ => unreachable!("{post_op:?} has no kernel"),
            };
            eltwise::combine(simd, operation, values, width, rows::view::<S>(&operand, spare));
        }
        rows::store(simd, Rows { start: values.as_mut_ptr(), stride: width }, &target);
    }
}
