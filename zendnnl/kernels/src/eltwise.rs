//! Element-wise functions over whole vectors that are already in cache.

use zendnnl_base::{Binary, Eltwise};
use zendnnl_simd::{Simd, math};

use crate::rows::Rows;

/// Applies `function` to `values`, whose length is a multiple of the lanes.
#[inline(always)]
pub fn apply<S: Simd>(simd: S, function: Eltwise, values: &mut [f32]) {
    macro_rules! each {
        (|$x:ident| $result:expr) => {
            for vector in values.chunks_exact_mut(S::LANES) {
                let $x = simd.load_slice(vector);
                simd.store_slice(vector, $result);
            }
        };
    }
    match function {
        // A zero parameter has its own arm, as zero times an infinity is not the limit.
        Eltwise::Relu | Eltwise::LeakyRelu { slope: 0.0 } => each!(|x| math::relu(simd, x)),
        Eltwise::Swish { alpha: 0.0 } => each!(|x| x * simd.splat(0.5)),
        Eltwise::LeakyRelu { slope } => each!(|x| math::leaky_relu(simd, x, slope)),
        Eltwise::GeluErf => each!(|x| math::gelu_erf(simd, x)),
        Eltwise::GeluTanh => each!(|x| math::gelu_tanh(simd, x)),
        Eltwise::Sigmoid => each!(|x| math::sigmoid(simd, x)),
        Eltwise::Swish { alpha } => each!(|x| math::swish(simd, x, alpha)),
        Eltwise::Tanh => each!(|x| math::tanh(simd, x)),
        Eltwise::Clip { min, max } => each!(|x| math::clip(simd, x, min, max)),
        _ => unreachable!("{function:?} has no kernel"),
    }
}

/// Replaces each vector `$x` of `$values`, dense rows of `$width`, by `$result`, in which `$y` is the
/// vector in the same place of `$operand`. A macro, as a closure would not inherit the instruction set.
macro_rules! zip_rows {
    ($simd:ident: $S:ident, $values:expr, $width:expr, $operand:expr, |$x:ident, $y:ident| $result:expr) => {{
        let (operand, mut rest): ($crate::rows::Rows, &mut [f32]) = ($operand, $values);
        let mut operand_row = operand.start;
        while let Some((row, after)) = rest.split_at_mut_checked($width) {
            for (i, vector) in row.chunks_exact_mut($S::LANES).enumerate() {
                let ($x, $y) = ($simd.load_slice(vector), $simd.load(operand_row.add(i * $S::LANES)));
                $simd.store_slice(vector, $result);
            }
            (rest, operand_row) = (after, operand_row.wrapping_add(operand.stride));
        }
    }};
}

pub(crate) use zip_rows;

/// Combines `values`, dense rows of `width`, with the rows of `operand`.
///
/// # Safety
/// `width` is a positive multiple of the lanes, and `operand` has as many rows of that width.
#[inline(always)]
pub unsafe fn combine<S: Simd>(simd: S, operation: Binary, values: &mut [f32], width: usize, operand: Rows) {
    // SAFETY: the caller vouches for the operand.
    unsafe {
        match operation {
            Binary::Add => zip_rows!(simd: S, values, width, operand, |x, y| x + y),
            Binary::Mul => zip_rows!(simd: S, values, width, operand, |x, y| x * y),
            _ => unreachable!("{operation:?} has no kernel"),
        }
    }
}
