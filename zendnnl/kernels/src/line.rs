//! One line of floats as `f32`, for operators that pass over it more than once.

use std::ops::Range;

use zendnnl_base::DataType::F32;
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{MAX_LANES, Simd};

use crate::rows::{self, Rows};

/// The most of a line that is converted at once. A longer one is converted again in each pass.
pub const MAX_PIECE: usize = 64 << 10;

/// The values that are summed in `f32` before the sum goes into an `f64`. It divides [`MAX_PIECE`].
pub const RUN: usize = 1024;

/// The floats of spare memory that a line of this length needs.
pub fn spare_len(len: usize) -> usize {
    len.min(MAX_PIECE).next_multiple_of(MAX_LANES)
}

/// A row of a checked matrix. Dense `f32` is used where it lies, and so may end inside a vector.
pub struct Line {
    matrix: RawMatrix,
    spare: *mut f32,
    /// The start of the piece that the spare memory holds.
    held: Option<usize>,
}

impl Line {
    #[inline(always)]
    pub fn new(matrix: &RawMatrix, row: usize, spare: *mut f32) -> Self {
        Self { matrix: matrix.window(row, 0, 1, matrix.cols), spare, held: None }
    }

    #[inline(always)]
    pub fn is_direct(&self) -> bool {
        self.matrix.data_type == F32 && self.matrix.has_dense_rows()
    }

    /// Where the values of a piece are, or are to be put.
    #[inline(always)]
    pub fn place(&self, piece: &Range<usize>) -> *mut f32 {
        if self.is_direct() { self.matrix.at(0, piece.start).cast() } else { self.spare }
    }

    /// The values of a piece.
    ///
    /// # Safety
    /// The CPU has the level, the line is readable, and the spare memory holds the piece.
    #[inline(always)]
    pub unsafe fn read<S: Simd>(&mut self, piece: &Range<usize>) -> *const f32 {
        if !self.is_direct() && self.held.replace(piece.start) != Some(piece.start) {
            // SAFETY: the caller vouches for all that.
            unsafe { rows::load::<S>(&self.part(piece), Rows { start: self.spare, stride: 0 }) };
        }
        self.place(piece)
    }

    /// Stores the values that were put in the [place](Self::place) of a piece.
    ///
    /// # Safety
    /// The line is writable.
    #[inline(always)]
    pub unsafe fn write<S: Simd>(&mut self, simd: S, piece: &Range<usize>) {
        if !self.is_direct() {
            self.held = None;
            // SAFETY: the caller vouches for the line.
            unsafe { rows::store(simd, Rows { start: self.spare, stride: 0 }, &self.part(piece)) };
        }
    }

    #[inline(always)]
    fn part(&self, piece: &Range<usize>) -> RawMatrix {
        self.matrix.window(0, piece.start, 1, piece.len())
    }
}

/// Loads `count` of `f32`, from index `i` on.
#[inline(always)]
pub unsafe fn load<S: Simd>(simd: S, from: *const f32, i: usize, count: usize) -> S::F32 {
    // SAFETY: the caller vouches for the memory.
    unsafe { if count == S::LANES { simd.load(from.add(i)) } else { simd.load_first(from.add(i), count) } }
}

/// Stores `count` of `f32`, from index `i` on.
#[inline(always)]
pub unsafe fn store<S: Simd>(simd: S, to: *mut f32, i: usize, count: usize, vector: S::F32) {
    // SAFETY: the caller vouches for the memory.
    unsafe {
        if count == S::LANES {
            simd.store(to.add(i), vector)
        } else {
            simd.store_first(to.add(i), vector, count)
        }
    }
}
