//! Arm's `usmmla` and `bfmmla`, which multiply two lanes of two rows by two lanes of two columns.
//!
//! Zipping two steps of B gives such pairs of columns. That is done once for all the rows of A, as B is unpacked.
//! Zipping two rows of C gives the instructions' accumulators.

use std::marker::PhantomData;

use zendnnl_simd::{
    Bf16Matrix, Floats, I32, Ints, MAX_LANES, QuadMatrix, Simd, Target, Vectors, array_of, opaque_pointer,
    unrolled, with_target,
};

use super::{LHS_PADDING, MatrixKernel, Product, Unit, row_bytes};
use crate::dequant::{AsStored, Unpack, unpack_panel};
use crate::dot::{Dot, DotBf16x2, DotI8x4};
use crate::layout::{LANE_BYTES, MicroPanels};
use crate::params::RhsParams;
use crate::prefetch::Prefetcher;
use crate::tile::K_UNROLL;

/// The kernels for s8 activations.
pub const fn int8_kernels<T: QuadMatrix>() -> [MatrixKernel; 4] {
    super::int8_kernels::<Mmla<DotI8x4<T>>>(T::FEATURES)
}

/// Those for bf16 activations.
pub const fn bf16_kernels<T: Bf16Matrix>() -> [MatrixKernel; 4] {
    super::bf16_kernels::<Mmla<DotBf16x2<T>>>(T::FEATURES)
}

/// A dot product that also comes as a product of 2×2 matrices of lanes.
trait MatrixDot: Dot {
    fn multiply(target: Self::Target, acc: Lanes<Self>, rows: Lanes<Self>, cols: Lanes<Self>) -> Lanes<Self>;
}

type Lanes<D> = I32<<D as Dot>::Simd>;

impl<T: QuadMatrix> MatrixDot for DotI8x4<T> {
    #[inline(always)]
    fn multiply(target: T, acc: Lanes<Self>, rows: Lanes<Self>, cols: Lanes<Self>) -> Lanes<Self> {
        target.multiply_quads(acc, cols, rows)
    }
}

impl<T: Bf16Matrix> MatrixDot for DotBf16x2<T> {
    #[inline(always)]
    fn multiply(target: T, acc: Lanes<Self>, rows: Lanes<Self>, cols: Lanes<Self>) -> Lanes<Self> {
        target.multiply_bf16(acc.as_floats(), cols, rows).to_bits()
    }
}

struct Mmla<D>(PhantomData<D>);

impl<D: MatrixDot> Unit for Mmla<D> {
    type Dot = D;
    /// A panel is four vectors, so that makes 24 accumulators.
    const MR: usize = 6;
    const INSTRUCTION_SIDE: usize = 2;
    /// Each stretch has to be unzipped, which takes as long as these instructions save on four lanes.
    const STRETCH_UNIT: usize = 8 * D::LHS.kr();
    const SPEEDUP: usize = 2;
    const HAS_VECTOR_BITS: bool = true;
    const PAIRS_STEPS: bool = true;

    #[inline(always)]
    unsafe fn acquire() -> Self {
        const { assert!(D::RHS_SHIFT == 0) };
        Self(PhantomData)
    }

    #[inline(always)]
    fn iterations(lanes: usize, _: usize) -> usize {
        lanes / K_UNROLL
    }

    #[inline(always)]
    unsafe fn multiply<const NV: usize>(&mut self, product: &Product, prefetcher: &mut Prefetcher) {
        // SAFETY: each has enough pairs for the rows.
        unsafe {
            match product.rows {
                ..=2 => tile::<D, 1, NV>(product, prefetcher),
                3..=4 => tile::<D, 2, NV>(product, prefetcher),
                5.. => tile::<D, 3, NV>(product, prefetcher),
            }
        }
    }
}

/// By pair of rows and vector of columns: the two halves of that vector.
type Accumulators<D, const PAIRS: usize, const NV: usize> = [[[Lanes<D>; 2]; NV]; PAIRS];

/// A tile of `PAIRS` pairs of rows. An odd last row is paired with itself.
///
/// # Safety
/// The conditions of [`Unit::multiply`] hold, and only the last pair may lack a row.
#[inline(always)]
unsafe fn tile<D: MatrixDot, const PAIRS: usize, const NV: usize>(
    product: &Product,
    prefetcher: &mut Prefetcher,
) {
    let Product { a, a_stride, rows, mut b, b_stride, lanes, acc_in, acc_out, acc_out_stride } = *product;
    let pairs =
        array_of!(pair < PAIRS, max 4 => [2 * pair, if pair + 1 < PAIRS { 2 * pair + 1 } else { rows - 1 }]);
    let (vector_bytes, dense) = (row_bytes::<D::Simd>(1), row_bytes::<D::Simd>(NV));
    // SAFETY: every access is to one of those rows, within `lanes` or within `NV` vectors. B is padded to whole pairs.
    unsafe {
        let simd = D::Simd::assume();
        let mut acc: Accumulators<D, PAIRS, NV> = [[[simd.splat_int(0); 2]; NV]; PAIRS];
        if !acc_in.is_null() {
            unrolled!(pair < PAIRS, max 4 => unrolled!(v < NV, max 4 => {
                let rows = array_of!(i < 2, max 2 => AsStored::unpack(simd, acc_in.add(pairs[pair][i] * dense), v, 0));
                acc[pair][v] = simd.zip(rows[0], rows[1]);
            }));
        }

        let a = array_of!(pair < PAIRS, max 4 => array_of!(i < 2, max 2 => a.add(pairs[pair][i] * a_stride)));
        let mut done = 0;
        macro_rules! add_two_lanes {
            (|$at:ident| $lanes:expr) => {{
                let rows = array_of!(pair < PAIRS, max 4 => array_of!(i < 2, max 2 => {
                    let $at = a[pair][i].add(done * LANE_BYTES);
                    $lanes
                }));
                step::<D, PAIRS, NV>(&mut acc, rows, b, b_stride);
            }};
        }
        macro_rules! add_next_two_lanes {
            () => {{
                add_two_lanes!(|at| at.cast::<u64>().read_unaligned());
                (done, b) = (done + 2, opaque_pointer(b.wrapping_add(2 * b_stride)));
            }};
        }
        for _ in 0..lanes / K_UNROLL {
            prefetcher.advance::<1>(0);
            unrolled!(_pair < K_UNROLL / 2, max 2 => add_next_two_lanes!());
        }
        if lanes - done >= 2 {
            add_next_two_lanes!();
        }
        if done < lanes {
            add_two_lanes!(|at| u64::from(at.cast::<u32>().read_unaligned()) | u64::from(LHS_PADDING) << 32);
        }

        unrolled!(pair < PAIRS, max 4 => unrolled!(v < NV, max 4 => {
            let rows = unzip(simd, acc[pair][v]);
            unrolled!(i < 2, max 2 => {
                simd.store(acc_out.add(pairs[pair][i] * acc_out_stride + v * vector_bytes).cast(), rows[i].as_floats())
            });
        }));
    }
}

/// Accumulates two lanes of each row, by the two steps of B at `b`.
///
/// # Safety
/// The CPU has the instructions, and those steps have `NV` vectors.
#[inline(always)]
unsafe fn step<D: MatrixDot, const PAIRS: usize, const NV: usize>(
    acc: &mut Accumulators<D, PAIRS, NV>,
    rows: [[u64; 2]; PAIRS],
    b: *const u8,
    b_stride: usize,
) {
    // SAFETY: each array holds a vector, with the pair of rows in every 128 bits.
    unsafe {
        let (target, simd) = (D::Target::assume(), D::Simd::assume());
        let rows = array_of!(pair < PAIRS, max 4 => simd.load([rows[pair]; MAX_LANES / 4].as_ptr().cast()).to_bits());
        unrolled!(half < 2, max 2 => unrolled!(v < NV, max 4 => {
            let cols = AsStored::unpack(simd, b.add(half * b_stride), v, 0);
            unrolled!(pair < PAIRS, max 4 => {
                acc[pair][v][half] = D::multiply(target, acc[pair][v][half], rows[pair], cols).pinned()
            });
        }));
    }
}

/// Undoes a zip. Each zip rotates the bits of a lane's number, so enough more of them restore it. The compiler merges
/// those into one shuffle.
#[inline(always)]
fn unzip<S: Simd>(simd: S, mut vectors: [S::I32; 2]) -> [S::I32; 2] {
    unrolled!(_zip < S::LANES.ilog2(), max 4 => vectors = simd.zip(vectors[0], vectors[1]));
    vectors
}

/// An [`UnpackFn`](crate::dequant::UnpackFn) that then zips each two rows of lanes, and an odd last one with zeros.
pub(super) unsafe fn unpack_in_pairs<S: Simd, U: Unpack>(
    panel: &MicroPanels,
    params: &RhsParams,
    steps: usize,
    to: *mut u8,
) -> MicroPanels {
    let (vectors, lanes) = (panel.cols.div_ceil(S::LANES), steps * U::PARTS);
    // SAFETY: the target has room for an even number of rows. If they are zipped in place, each two are read first.
    unsafe {
        let from =
            if const { U::IS_IDENTITY } { *panel } else { unpack_panel::<S, U>(panel, params, steps, to) };
        with_target!(|simd: S| {
            let (from, to, lanes, vectors, stride) = (from, to, lanes, vectors, row_bytes::<S>(vectors));
            for lane in (0..lanes).step_by(2) {
                for v in 0..vectors {
                    let first = AsStored::unpack(simd, from.start.add(lane * from.stride), v, 0);
                    let second = match lane + 1 < lanes {
                        true => AsStored::unpack(simd, from.start.add((lane + 1) * from.stride), v, 0),
                        false => simd.splat_int(0),
                    };
                    let halves = simd.zip(first, second);
                    unrolled!(half < 2, max 2 => {
                        simd.store(to.add((lane + half) * stride + row_bytes::<S>(v)).cast(), halves[half].as_floats())
                    });
                }
            }
        });
    }
    MicroPanels { start: to, cols: panel.cols, stride: row_bytes::<S>(vectors), panel_stride: 0 }
}
