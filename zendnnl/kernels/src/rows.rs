//! Moving blocks between a caller's matrix and rows of whole `f32` vectors.

use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{MAX_LANES, Simd};

/// Rows of `f32`. A stride of zero repeats one row.
#[derive(Clone, Copy)]
pub struct Rows {
    pub start: *mut f32,
    pub stride: usize,
}

/// Copies `from` into `to`, padding each row with zeros to a whole vector.
///
/// # Safety
/// `from` is readable, and `to` has room for its padded rows.
#[inline(never)]
pub unsafe fn load<S: Simd>(from: &RawMatrix, to: Rows) {
    // SAFETY: the caller vouches for both; the level is the one that this function was chosen for.
    unsafe {
        let simd = S::assume();
        simd.run(
            #[inline(always)]
            || {
                if from.has_dense_rows() {
                    copy(simd, from, to);
                } else if from.col_stride == 0 {
                    repeat(simd, from, to);
                } else {
                    transpose(simd, from, to);
                }
            },
        );
    }
}

/// `from` as rows of whole vectors: in place if it is that already, and else copied to `spare`.
///
/// # Safety
/// `from` is readable, and `spare` has room for its padded rows.
#[inline(always)]
pub unsafe fn view<S: Simd>(from: &RawMatrix, spare: *mut f32) -> Rows {
    if from.col_stride == 1 && from.cols.is_multiple_of(S::LANES) {
        return Rows { start: from.start.cast(), stride: from.row_stride };
    }
    let (rows, stride) =
        if from.row_stride == 0 { (1, 0) } else { (from.rows, from.cols.next_multiple_of(S::LANES)) };
    let copy = Rows { start: spare, stride };
    // SAFETY: the caller vouches for both.
    unsafe { load::<S>(&RawMatrix { rows, ..*from }, copy) };
    copy
}

/// Writes padded rows to `to`, and nothing beyond its columns.
///
/// # Safety
/// `to` is writable and has dense rows, and `from` has as many padded rows.
#[inline(always)]
pub unsafe fn store<S: Simd>(simd: S, from: Rows, to: &RawMatrix) {
    let whole = to.cols / S::LANES * S::LANES;
    for row in 0..to.rows {
        // SAFETY: the caller vouches for both.
        unsafe {
            let (source, target) = (from.start.add(row * from.stride), to.at(row, 0).cast::<f32>());
            for col in (0..whole).step_by(S::LANES) {
                simd.store(target.add(col), simd.load(source.add(col)));
            }
            if whole < to.cols {
                simd.store_first(target.add(whole), simd.load(source.add(whole)), to.cols - whole);
            }
        }
    }
}

#[inline(always)]
unsafe fn copy<S: Simd>(simd: S, from: &RawMatrix, to: Rows) {
    let whole = from.cols / S::LANES * S::LANES;
    for row in 0..from.rows {
        // SAFETY: as for `load`.
        unsafe {
            let (source, target) = (from.at(row, 0).cast::<f32>(), to.start.add(row * to.stride));
            for col in (0..whole).step_by(S::LANES) {
                simd.store(target.add(col), simd.load(source.add(col)));
            }
            if whole < from.cols {
                simd.store(target.add(whole), simd.load_first(source.add(whole), from.cols - whole));
            }
        }
    }
}

#[inline(always)]
unsafe fn repeat<S: Simd>(simd: S, from: &RawMatrix, to: Rows) {
    for row in 0..from.rows {
        // SAFETY: as for `load`.
        unsafe {
            let value = simd.splat(from.at(row, 0).cast::<f32>().read());
            for col in (0..from.cols).step_by(S::LANES) {
                simd.store(to.start.add(row * to.stride + col), value);
            }
        }
    }
}

/// Reads a matrix with dense columns a square at a time, each column from end to end.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "a constant count of indices keeps the square in registers")]
unsafe fn transpose<S: Simd>(simd: S, from: &RawMatrix, to: Rows) {
    for col in (0..from.cols).step_by(S::LANES) {
        for row in (0..from.rows).step_by(S::LANES) {
            let (rows, cols) = (S::LANES.min(from.rows - row), S::LANES.min(from.cols - col));
            let mut square = [simd.splat(0.0); MAX_LANES];
            // SAFETY: as for `load`.
            unsafe {
                let (source, target) = (from.at(row, col).cast::<f32>(), to.start.add(row * to.stride + col));
                if (rows, cols) == (S::LANES, S::LANES) {
                    for i in 0..S::LANES {
                        square[i] = simd.load(source.add(i * from.col_stride));
                    }
                } else {
                    for i in 0..S::LANES {
                        if i < cols {
                            square[i] = simd.load_first(source.add(i * from.col_stride), rows);
                        }
                    }
                }
                simd.transpose(&mut square);
                for i in 0..S::LANES {
                    if i < rows {
                        simd.store(target.add(i * to.stride), square[i]);
                    }
                }
            }
        }
    }
}
