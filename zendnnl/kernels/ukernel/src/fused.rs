//! The steps of an epilogue that a micro-kernel can run on its accumulators, before it stores them.

use std::ptr::null;

use zendnnl_base::DataType::F32;
use zendnnl_simd::{Floats, Ints, Simd, io, math};

/// The most matrices that are added, such as a bias and a residual.
const MAX_ADDENDS: usize = 2;

/// Vectors of accumulators, in registers or in memory.
pub trait Accumulators<S: Simd> {
    /// Replaces each vector by `function(vector, row, col)`, where both count from the corner of the tile.
    /// The function is an `#[inline(always)]` closure.
    fn update(&mut self, function: impl Fn(S::I32, usize, usize) -> S::I32);
}

/// Up to two additions of f32 matrices, and then a ReLU.
pub struct FusedEpilogue {
    /// Element (0, 0) of each matrix, and its row stride in elements.
    addends: [(*const f32, usize); MAX_ADDENDS],
    addend_count: usize,
    /// Whether a ReLU follows the additions.
    pub has_relu: bool,
    /// Whether `i32` accumulators are stored as they are, once compensated. Then there is no other step.
    pub keeps_integers: bool,
}

impl FusedEpilogue {
    /// No steps.
    pub const EMPTY: Self =
        Self { addends: [(null(), 0); MAX_ADDENDS], addend_count: 0, has_relu: false, keeps_integers: false };

    /// Appends the addition of a matrix with the output's shape and dense rows. `None` if there is no room for it.
    #[inline]
    pub fn push_addend(&mut self, start: *const f32, stride: usize) -> Option<()> {
        *self.addends.get_mut(self.addend_count)? = (start, stride);
        self.addend_count += 1;
        Some(())
    }

    /// The first addend if it has a single row, and the other steps if there are any.
    #[inline]
    pub fn split_off_bias(&self) -> (Option<*const f32>, Option<Self>) {
        let (mut rest, mut bias) = (Self { ..*self }, None);
        if let [(start, 0), ..] = self.addends[..self.addend_count] {
            rest.addends.rotate_left(1);
            (bias, rest.addend_count) = (Some(start), self.addend_count - 1);
        }
        (bias, (rest.addend_count > 0 || rest.has_relu).then_some(rest))
    }

    /// Runs the steps on f32 accumulators whose tile starts at `corner` of the output. `count` gives the columns
    /// in the vector that starts at a column of the tile.
    ///
    /// # Safety
    /// Each addend is readable under the whole tile.
    #[inline(always)]
    pub unsafe fn apply<S: Simd>(
        &self,
        simd: S,
        acc: &mut impl Accumulators<S>,
        corner: (usize, usize),
        count: impl Fn(usize) -> usize,
    ) {
        for &(start, stride) in &self.addends[..self.addend_count.min(MAX_ADDENDS)] {
            let start = start.wrapping_add(corner.0 * stride + corner.1);
            acc.update(
                #[inline(always)]
                |x, row, col| {
                    let from = start.wrapping_add(row * stride + col).cast();
                    // SAFETY: those columns lie under the tile.
                    (x.as_floats() + unsafe { io::load_floats(simd, F32, from, count(col)) }).to_bits()
                },
            );
        }
        if self.has_relu {
            acc.update(
                #[inline(always)]
                |x, _, _| math::relu(simd, x.as_floats()).to_bits(),
            );
        }
    }
}
