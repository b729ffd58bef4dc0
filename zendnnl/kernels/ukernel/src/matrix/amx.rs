//! AMX. A step of packed B is a row of one of its tiles already, and so is a row of A.
//!
//! The eight registers hold a square of 2×2 tiles of C, two tiles of A and two of B. So each load serves two
//! multiplications, and the four chains hide their latency.
//!
//! ```text
//!              LEFT         RIGHT
//! UPPER   UPPER_LEFT   UPPER_RIGHT
//! LOWER   LOWER_LEFT   LOWER_RIGHT
//! ```

use std::marker::PhantomData;

use zendnnl_simd::{Bf16Dot, Features, QuadDot, Simd, TILE_SIDE, Target, TileConfig, TileRegisters, io};

use super::{LHS_PADDING, MatrixKernel, Product, Sums, Unit, row_bytes};
use crate::dot::{Dot, DotBf16x2, DotI8x4};
use crate::layout::LANE_BYTES;
use crate::prefetch::Prefetcher;

pub(super) const MR: usize = 2 * TILE_SIDE;
const TILE_ROW_BYTES: usize = TILE_SIDE * LANE_BYTES;

const UPPER_LEFT: usize = 0;
const UPPER_RIGHT: usize = 1;
const LOWER_LEFT: usize = 2;
const LOWER_RIGHT: usize = 3;
const UPPER: usize = 4;
const LOWER: usize = 5;
const LEFT: usize = 6;
const RIGHT: usize = 7;

/// The kernels for s8 activations, on the registers `R` beside the vectors of `T`.
pub const fn int8_kernels<T: QuadDot, R: TileRegisters>(features: Features) -> [MatrixKernel; 4] {
    super::int8_kernels::<Tiles<DotI8x4<T>, R>>(features)
}

/// Those for bf16 activations.
pub const fn bf16_kernels<T: Bf16Dot, R: TileRegisters>(features: Features) -> [MatrixKernel; 4] {
    super::bf16_kernels::<Tiles<DotBf16x2<T>, R>>(features)
}

struct Tiles<D, R> {
    registers: R,
    /// The rows of A that they are configured for, and the lanes of each that a step takes.
    shape: (usize, usize),
    dot: PhantomData<D>,
}

/// Which tiles of the square are there, beside the upper left one.
#[derive(Clone, Copy)]
struct Square {
    has_lower: bool,
    has_right: bool,
}

/// Runs `$body` for each tile of C in a square, with its register, its first row and the bytes before its first column.
macro_rules! for_each_tile {
    ($square:expr, |$TILE:ident, $row:pat_param, $skipped:pat_param| $body:expr) => {
        for_each_tile!(@if true, UPPER_LEFT, 0, 0, $TILE, $row, $skipped, $body);
        for_each_tile!(@if $square.has_right, UPPER_RIGHT, 0, 1, $TILE, $row, $skipped, $body);
        for_each_tile!(@if $square.has_lower, LOWER_LEFT, 1, 0, $TILE, $row, $skipped, $body);
        for_each_tile!(@if $square.has_lower && $square.has_right, LOWER_RIGHT, 1, 1, $TILE, $row, $skipped, $body);
    };
    (@if $is_there:expr, $tile:ident, $down:literal, $across:literal, $TILE:ident, $row:pat_param, $skipped:pat_param, $body:expr) => {
        if $is_there {
            const $TILE: usize = $tile;
            let ($row, $skipped) = ([0, TILE_SIDE][$down], [0, TILE_ROW_BYTES][$across]);
            $body;
        }
    };
}

impl<D: Dot, R: TileRegisters> Unit for Tiles<D, R> {
    type Dot = D;
    const MR: usize = MR;
    const INSTRUCTION_SIDE: usize = TILE_SIDE;
    const STRETCH_UNIT: usize = 16;
    const SPEEDUP: usize = 8;
    const HAS_VECTOR_BITS: bool = D::LHS.is_integer();
    const PAIRS_STEPS: bool = false;

    #[inline(always)]
    unsafe fn acquire() -> Self {
        const { assert!(D::Simd::LANES == TILE_SIDE && D::RHS_SHIFT == 0) };
        // SAFETY: AMX counts among a CPU's features only once it is granted.
        Self { registers: unsafe { R::acquire() }, shape: (0, 0), dot: PhantomData }
    }

    #[inline(always)]
    fn iterations(lanes: usize, vectors: usize) -> usize {
        lanes.div_ceil(TILE_SIDE) * vectors.div_ceil(2)
    }

    #[inline(always)]
    unsafe fn multiply<const NV: usize>(&mut self, product: &Product, prefetcher: &mut Prefetcher) {
        let (Product { rows, lanes, acc_in, acc_out, acc_out_stride, .. }, dense) =
            (*product, row_bytes::<D::Simd>(NV));
        let step = lanes.clamp(1, TILE_SIDE);
        let whole = if lanes < TILE_SIDE { lanes } else { lanes / TILE_SIDE * TILE_SIDE };
        // SAFETY: the tiles are configured for these rows, and each square takes only the vectors that there are.
        unsafe {
            self.configure(rows, step);
            for vector in (0..NV).step_by(2) {
                let square = Square { has_lower: rows > TILE_SIDE, has_right: vector + 1 < NV };
                let first = vector * TILE_ROW_BYTES;
                if acc_in.is_null() {
                    for_each_tile!(square, |TILE, _, _| self.registers.zero::<TILE>());
                } else {
                    for_each_tile!(square, |TILE, row, skipped| self
                        .registers
                        .load::<TILE>(acc_in.add(row * dense + first + skipped), dense));
                }

                let mut rest = Product { b: product.b.wrapping_add(first), ..*product };
                while rest.lanes > lanes - whole {
                    prefetcher.advance::<1>(0);
                    self.step(square, &rest);
                    (rest.a, rest.b) =
                        (rest.a.wrapping_add(TILE_ROW_BYTES), rest.b.wrapping_add(TILE_SIDE * rest.b_stride));
                    rest.lanes -= step;
                }
                if rest.lanes > 0 {
                    prefetcher.advance::<1>(0);
                    self.padded_step(square, &rest);
                }
                for_each_tile!(square, |TILE, row, skipped| self
                    .registers
                    .store::<TILE>(acc_out.add(row * acc_out_stride + first + skipped), acc_out_stride));
            }
        }
    }
}

/// # Safety
/// For every method: any product has the rows that the tiles are configured for, and the columns of the square.
impl<D: Dot, R: TileRegisters> Tiles<D, R> {
    /// A new configuration takes as long as a dozen multiplications, so it is loaded only if it differs.
    #[inline(always)]
    unsafe fn configure(&mut self, rows: usize, lanes: usize) {
        if std::mem::replace(&mut self.shape, (rows, lanes)) != (rows, lanes) {
            let (upper, lower) = (rows.min(TILE_SIDE), rows.saturating_sub(TILE_SIDE));
            let [upper_c, lower_c, b] = [upper, lower, lanes].map(|rows| (rows, TILE_SIDE));
            let config =
                TileConfig::new([upper_c, upper_c, lower_c, lower_c, (upper, lanes), (lower, lanes), b, b]);
            // SAFETY: a product has at most MR rows, and a step from 1 to `TILE_SIDE` lanes.
            unsafe { self.registers.configure(&config) };
        }
    }

    /// Accumulates as many lanes as the tiles are configured for. Each load comes just before its first use, as tile
    /// registers are not renamed, and so it waits for the last use of the old contents.
    #[inline(always)]
    unsafe fn step(&mut self, square: Square, &Product { a, a_stride, b, b_stride, .. }: &Product) {
        // SAFETY: the operands have those lanes.
        unsafe {
            // The rows of A serve the next square too, so B is the one to stay out of L1.
            self.registers.load::<UPPER>(a, a_stride);
            self.registers.stream::<LEFT>(b, b_stride);
            self.dot::<UPPER_LEFT, UPPER, LEFT>();
            if square.has_right {
                self.registers.stream::<RIGHT>(b.add(TILE_ROW_BYTES), b_stride);
                self.dot::<UPPER_RIGHT, UPPER, RIGHT>();
            }
            if square.has_lower {
                self.registers.load::<LOWER>(a.add(TILE_SIDE * a_stride), a_stride);
                self.dot::<LOWER_LEFT, LOWER, LEFT>();
                if square.has_right {
                    self.dot::<LOWER_RIGHT, LOWER, RIGHT>();
                }
            }
        }
    }

    /// Accumulates the last lanes, which are less than a step, from padded copies. Configuring the tiles for them would
    /// zero C.
    #[inline(always)]
    unsafe fn padded_step(&mut self, square: Square, rest: &Product) {
        let (mut a, mut b) = (Sums::<1>::new(), Sums::<1>::new());
        let (a, b, vectors) = (a.start(), b.start(), 1 + usize::from(square.has_right));
        // SAFETY: only the lanes that are left are read. Each copy has room for MR vectors.
        unsafe {
            let simd = D::Simd::assume();
            for row in 0..rest.rows {
                let lanes = simd.load_first(rest.a.add(row * rest.a_stride).cast(), rest.lanes);
                simd.store(
                    a.add(row * TILE_SIDE),
                    io::pad(simd, lanes, rest.lanes, f32::from_bits(LHS_PADDING)),
                );
            }
            for step in 0..TILE_SIDE {
                for v in 0..vectors {
                    let from = rest.b.wrapping_add(step * rest.b_stride + v * TILE_ROW_BYTES);
                    let lanes = simd.load_first(from.cast(), if step < rest.lanes { TILE_SIDE } else { 0 });
                    simd.store(b.add((2 * step + v) * TILE_SIDE), lanes);
                }
            }
            let (a, b) = (a.cast_const().cast(), b.cast_const().cast());
            self.step(
                square,
                &Product { a, a_stride: TILE_ROW_BYTES, b, b_stride: 2 * TILE_ROW_BYTES, ..*rest },
            );
        }
    }

    #[inline(always)]
    unsafe fn dot<const C: usize, const A: usize, const B: usize>(&mut self) {
        // SAFETY: the three are configured to fit.
        unsafe {
            if const { D::LHS.is_integer() } {
                self.registers.dot_bytes::<C, A, B>()
            } else {
                self.registers.dot_bf16::<C, A, B>()
            }
        }
    }
}
