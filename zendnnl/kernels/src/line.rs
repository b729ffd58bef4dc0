//! One line of floats as `f32`, for operators that pass over it more than once.

use std::ops::Range;

use zendnnl_base::DataType::F32;
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{MAX_LANES, Simd, prefetch_near};

use crate::rows::{self, Rows};
use crate::split::chunks;

/// The most of a line that is converted at once. A longer one is converted again in each pass.
pub const MAX_PIECE: usize = 64 << 10;

/// The values that are summed in `f32` before the sum goes into an `f64`. It divides [`MAX_PIECE`].
pub const RUN: usize = 1024;

/// A longer line would leave the cache before its turn, if it were fetched during the one before.
const MAX_FETCHED: usize = 16 << 10;

/// The floats of spare memory that a line of this length needs.
pub fn spare_len(len: usize) -> usize {
    len.min(MAX_PIECE).next_multiple_of(MAX_LANES)
}

/// A row of a checked matrix. Dense `f32` is used where it lies, and so may end inside a vector.
///
/// It is small enough for registers. A copy of it in memory would wait for every store of the line before.
/// With `IS_PLAIN` it is known to be [plain](Line::is_plain), which spares a short line the tests of its form.
#[derive(Clone, Copy)]
pub struct Line<'a, const IS_PLAIN: bool = false> {
    matrix: &'a RawMatrix,
    row: usize,
    spare: *mut f32,
    /// The start of the piece that the spare memory holds.
    held: usize,
}

const NO_PIECE: usize = usize::MAX;

impl<'a> Line<'a> {
    #[inline(always)]
    pub fn new(matrix: &'a RawMatrix, row: usize, spare: *mut f32) -> Self {
        Self::of(matrix, row, spare)
    }

    /// Whether the rows of a matrix are dense `f32`, and a single [`RUN`] each.
    #[inline(always)]
    pub fn is_plain(matrix: &RawMatrix) -> bool {
        matrix.data_type == F32 && matrix.has_dense_rows() && matrix.cols <= RUN
    }
}

impl<'a, const IS_PLAIN: bool> Line<'a, IS_PLAIN> {
    #[inline(always)]
    pub fn of(matrix: &'a RawMatrix, row: usize, spare: *mut f32) -> Self {
        Self { matrix, row, spare, held: NO_PIECE }
    }

    #[inline(always)]
    pub fn is_direct(&self) -> bool {
        IS_PLAIN || self.matrix.data_type == F32 && self.matrix.has_dense_rows()
    }

    /// A length in parts of `size`, which is a [`RUN`] or more.
    #[inline(always)]
    pub fn parts(len: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
        chunks(0..len, if IS_PLAIN { usize::MAX } else { size }).take(if IS_PLAIN { 1 } else { usize::MAX })
    }

    /// Where the values of a piece are, or are to be put.
    #[inline(always)]
    pub fn place(&self, piece: &Range<usize>) -> *mut f32 {
        if self.is_direct() {
            RawMatrix { data_type: F32, ..*self.matrix }.at(self.row, piece.start).cast()
        } else {
            self.spare
        }
    }

    /// The values of a piece.
    ///
    /// # Safety
    /// The CPU has the level, the line is readable, and the spare memory holds the piece.
    #[inline(always)]
    pub unsafe fn read<S: Simd>(&mut self, piece: &Range<usize>) -> *const f32 {
        if !self.is_direct() && std::mem::replace(&mut self.held, piece.start) != piece.start {
            // SAFETY: the caller vouches for all that.
            unsafe { rows::load::<S>(&self.part(piece), Rows { start: self.spare, stride: 0 }) };
        }
        self.place(piece)
    }

    /// Stores the values that were put in the [place](Self::place) of a piece.
    ///
    /// # Safety
    /// The CPU has the level, and the line is writable.
    #[inline(always)]
    pub unsafe fn write<S: Simd>(&mut self, piece: &Range<usize>) {
        if !self.is_direct() {
            self.held = NO_PIECE;
            // SAFETY: the caller vouches for both.
            unsafe { rows::store_apart::<S>(Rows { start: self.spare, stride: 0 }, &self.part(piece)) };
        }
    }

    /// A piece of the next line, if there is one. It is only for fetching.
    #[inline(always)]
    pub fn later(&self, piece: &Range<usize>) -> Later {
        let place = self.place(piece).cast_const();
        let is_wanted = self.is_direct() && self.matrix.cols <= MAX_FETCHED;
        Later(place.wrapping_add(if is_wanted { self.matrix.row_stride } else { 0 }))
    }

    #[inline(always)]
    fn part(&self, piece: &Range<usize>) -> RawMatrix {
        self.matrix.window(self.row, piece.start, 1, piece.len())
    }
}

/// A line to fetch during the arithmetic on another, which would leave memory idle.
#[derive(Clone, Copy)]
pub struct Later(*const f32);

impl Later {
    #[inline(always)]
    pub fn fetch(self, i: usize) {
        prefetch_near(self.0.wrapping_add(i).cast());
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
