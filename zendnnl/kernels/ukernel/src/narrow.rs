//! The kernel for float weights that have only a few columns, such as a router's or a classifier's.
//!
//! A tile of theirs would be mostly padding, and its few chains of multiply-adds would each wait for the last. So the
//! lanes run along K, and each result is the sum of a vector. That is another order of additions than the other
//! kernels have. Whether weights are [narrow](is_narrow) depends only on their shape, so a row still gets the same bits
//! in any batch.

use std::mem::MaybeUninit;

use zendnnl_base::DataType::F32;
use zendnnl_simd::io::load_floats;
use zendnnl_simd::{
    CACHE_LINE, Floats, MAX_LANES, Simd, array_of, for_vectors, opaque_pointer, prefetch_l2, unrolled,
    with_target,
};

use crate::layout::LANE_BYTES;
use crate::prefetch::Prefetcher;
use crate::small::Items;
use crate::tile::{TileArgs, TileFn};

/// The most results of one call.
pub const MAX_DOTS: usize = 128;
/// The most columns that are multiplied side by side.
const MAX_BLOCK_COLS: usize = 4;
/// A is prefetched a block of rows ahead, within this range of bytes. Longer rows are left to the hardware.
const PREFETCH_DISTANCE: std::ops::Range<usize> = 2 << 10..16 << 10;

/// Whether K×N weights take this kernel. K must be long enough to pay for summing a vector for each column.
#[inline]
pub fn is_narrow(k: usize, n: usize, lanes: usize) -> bool {
    (1..=lanes).contains(&n) && k >= 2 * n * n
}

/// The ways to call it. In both, A and B are f32, and B's stride is from one column to the next.
#[derive(Clone, Copy, Debug)]
pub struct NarrowKernels {
    /// For [`TileArgs::rows`] rows. The segments of an indirect GEMM must be whole vectors.
    pub tile: TileFn,
    /// For a batch. It stores only the results, row after row and item after item, and reads no accumulators.
    pub dense: unsafe fn(&TileArgs<'_>, Items, *mut f32),
}

impl NarrowKernels {
    pub(crate) const fn new<S: Simd>() -> Self {
        Self { tile: padded::<S>, dense: dense::<S> }
    }
}

/// [`NarrowKernels::tile`].
unsafe fn padded<S: Simd>(args: &TileArgs<'_>, _: &mut Prefetcher) {
    let mut results = MaybeUninit::<[f32; MAX_DOTS + MAX_LANES]>::uninit();
    let (results, cols) = (results.as_mut_ptr().cast::<f32>(), args.b.cols);
    // SAFETY: a vector of zeros follows the results, and each row of the accumulators is one vector.
    unsafe {
        dense::<S>(args, Items::ONE, results);
        with_target!(|simd: S| {
            simd.store(results.add(args.rows * cols), simd.splat(0.0));
            for row in 0..args.rows {
                let mut sums = simd.load(results.add(row * cols));
                if !args.acc_in.is_null() {
                    sums = sums + simd.load(args.acc_in.cast::<f32>().add(row * S::LANES));
                }
                simd.store(args.acc_out.add(row * args.acc_out_stride).cast(), sums);
            }
        });
    }
}

/// [`NarrowKernels::dense`].
#[inline(never)]
unsafe fn dense<S: Simd>(args: &TileArgs<'_>, items: Items, to: *mut f32) {
    let mut vectors = MaybeUninit::<[S::F32; MAX_DOTS]>::uninit();
    let (vectors, cols) = (vectors.as_mut_ptr().cast::<S::F32>(), args.b.cols);
    let count = items.count * args.rows * cols;
    assert!(count <= MAX_DOTS);
    // SAFETY: the blocks cover each row and column once, and so write each vector before it is summed.
    unsafe {
        with_target!(|simd: S| {
            // A copy cannot be changed by a store, and so need not be read again after each.
            let (dots, mut col) = (Dots { simd, args: &TileArgs { ..*args }, items, vectors }, 0);
            while col < cols {
                // Five columns are three and two, as a block of one has more loads than multiply-adds.
                let width = if cols - col == MAX_BLOCK_COLS + 1 { 3 } else { MAX_BLOCK_COLS.min(cols - col) };
                match width {
                    1 => dots.columns::<8, 1>(col),
                    2 => dots.columns::<4, 2>(col),
                    3 => dots.columns::<3, 3>(col),
                    _ => dots.columns::<3, 4>(col),
                }
                col += width;
            }
            for_vectors!(S, count, |first, count| {
                let mut square = [simd.splat(0.0); MAX_LANES];
                unrolled!(i < S::LANES, max 16 => if i < count { square[i] = vectors.add(first + i).read() });
                let sums = sum_each(simd, square);
                if count == S::LANES {
                    simd.store(to.add(first), sums)
                } else {
                    simd.store_first(to.add(first), sums, count)
                }
            });
        });
    }
}

/// Lane i of the result is the sum of vector i, added up as a tree.
#[inline(always)]
fn sum_each<S: Simd>(simd: S, mut square: [S::F32; MAX_LANES]) -> S::F32 {
    simd.transpose(&mut square);
    unrolled!(level < S::LANES.ilog2() as usize, max 4 => {
        let half = S::LANES >> (level + 1);
        unrolled!(i < S::LANES / 2, max 8 => if i < half { square[i] = square[i] + square[i + half] });
    });
    square[0]
}

/// The dot products of one call, before their lanes are summed.
///
/// # Safety
/// For every unsafe method: the operands have the rows and columns that it is given, and `vectors` has room for all.
struct Dots<'a, S: Simd> {
    simd: S,
    args: &'a TileArgs<'a>,
    items: Items,
    vectors: *mut S::F32,
}

impl<S: Simd> Dots<'_, S> {
    /// `COLS` columns of every row and item.
    #[inline(always)]
    unsafe fn columns<const MR: usize, const COLS: usize>(&self, col: usize) {
        let rows = self.args.rows;
        for item in 0..self.items.count {
            // SAFETY: the last block moves up to end with the last row.
            unsafe {
                if rows >= MR {
                    for row in (0..rows).step_by(MR) {
                        self.block::<MR, COLS>(item, row.min(rows - MR), col);
                    }
                } else if const { COLS == 1 } && rows >= 4 {
                    for row in (0..rows).step_by(4) {
                        self.block::<4, COLS>(item, row.min(rows - 4), col);
                    }
                } else {
                    for row in 0..rows {
                        self.block::<1, COLS>(item, row, col);
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn block<const MR: usize, const COLS: usize>(&self, item: usize, row: usize, col: usize) {
        let Self { simd, args, items, .. } = *self;
        let mut acc = [[simd.splat(0.0); COLS]; MR];
        let (mut a, mut b) =
            (args.a.wrapping_add(item * items.a_stride), args.b.start.wrapping_add(item * items.b_stride));
        let (mut left, mut len) = (args.k, args.segments.map_or(args.k, |segments| segments.first_len));
        let ahead = (MR * args.k * LANE_BYTES).max(PREFETCH_DISTANCE.start);
        let (ahead, pace) = if ahead < PREFETCH_DISTANCE.end { (ahead, MR) } else { (0, 0) };
        // SAFETY: each load takes `count` values, which end within the segment.
        unsafe {
            loop {
                let mut starts = [a.wrapping_add(row * args.a_stride); MR];
                match args.segments {
                    Some(_) => starts = a.cast::<*const u8>().add(row).cast::<[*const u8; MR]>().read(),
                    None => {
                        unrolled!(i < MR, max 8 => if i > 0 { starts[i] = opaque_pointer(starts[i.saturating_sub(1)].add(args.a_stride)) })
                    }
                }
                let upcoming = starts[0].wrapping_add(ahead);
                for_vectors!(S, len.min(left), |k, count| {
                    let (offset, b) = (k * LANE_BYTES, b.add(col * args.b.stride + k * LANE_BYTES));
                    // Whichever operand has fewer vectors waits in registers.
                    if const { MR > COLS } {
                        // So few columns are bound by reading A. If it is dense, this reads the next rows in order.
                        for line in (0..MR * S::LANES * LANE_BYTES).step_by(CACHE_LINE) {
                            prefetch_l2(upcoming.wrapping_add(pace * offset + line));
                        }
                        let b = array_of!(j < COLS, max 4 => load_floats(simd, F32, b.add(j * args.b.stride), count));
                        unrolled!(i < MR, max 8 => {
                            let a = load_floats(simd, F32, starts[i].add(offset), count);
                            unrolled!(j < COLS, max 4 => acc[i][j] = acc[i][j].add_product(a, b[j]));
                        });
                    } else {
                        let a =
                            array_of!(i < MR, max 8 => load_floats(simd, F32, starts[i].add(offset), count));
                        unrolled!(j < COLS, max 4 => {
                            let b = load_floats(simd, F32, b.add(j * args.b.stride), count);
                            unrolled!(i < MR, max 8 => acc[i][j] = acc[i][j].add_product(a[i], b));
                        });
                    }
                });
                let Some(segments) = args.segments.filter(|_| len < left) else { break };
                (a, b, left, len) = (a.add(args.a_stride), b.add(len * LANE_BYTES), left - len, segments.len);
            }
            let mut to = self.vectors.add((item * args.rows + row) * args.b.cols + col);
            for sums in acc {
                to.cast::<[S::F32; COLS]>().write(sums);
                to = opaque_pointer(to.wrapping_add(args.b.cols).cast::<u8>()).cast_mut().cast();
            }
        }
    }
}
