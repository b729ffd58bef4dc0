//! Turning a finished tile of sums into output, while it is in the first-level cache.
//!
//! Each step is chosen once for the tile and then runs as a loop over its vectors, so a chain of
//! post-ops needs no code of its own.

use zendnnl_base::DataType::S32;
use zendnnl_base::matmul::Epilogue;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Binary, Eltwise, Matrix, PostOp};
use zendnnl_simd::{Floats, Ints, Simd};

use super::panels::Groups;
use super::source::RowState;
use crate::elements::{self, for_vectors};
use crate::eltwise::{self, zip_rows};
use crate::rows::{self, Rows};

/// The most values in a tile: all the vector registers of AVX-512.
const MAX_TILE_VALUES: usize = 512;

/// A tile of sums, in dense rows of whole vectors, and room for an operand of the same shape.
/// The lanes past the last column hold any number.
#[repr(C, align(64))]
pub struct TileBuffer {
    sums: [f32; MAX_TILE_VALUES],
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

/// What the micro-kernel API adds to an [`Epilogue`].
#[derive(Clone, Copy, Default)]
pub struct Extras<'a> {
    /// Earlier sums, of the type of these, to add before anything else.
    pub carried: Option<RawMatrix>,
    /// One factor for the sums, or one for each column.
    pub column_scales: Option<Matrix<'a>>,
    /// The operands of the binary post-ops, in place of their own.
    pub operands: &'a [Matrix<'a>],
}

/// All that finishing the tiles of one matrix of a batch needs.
pub struct Finish<'a> {
    pub epilogue: &'a Epilogue<'a>,
    pub extras: &'a Extras<'a>,
    pub output: RawMatrix,
    pub item: usize,
    /// Whether anything multiplies the sums. If not, integers can stay integers.
    pub is_scaled: bool,
}

/// What corrects a tile of integer sums, which are of A as s8 by the codes of B.
pub struct Corrections<'a> {
    pub rows: *const RowState,
    /// What A lost in becoming s8.
    pub a_shift: i32,
    /// The sums of the codes of the tile's columns, or null if A is symmetric.
    pub column_sums: *const i32,
    pub columns: &'a Groups,
    /// The values of K in each sum, modulo 2³².
    pub depth: i32,
}

/// # Safety
/// The CPU has the function's level, the epilogue was checked against the output, the buffer's sums
/// are initialised, and no other thread uses that place of the output.
pub type FinishFn = unsafe fn(&Finish<'_>, Option<&Corrections<'_>>, Place, *mut TileBuffer);

/// A [`FinishFn`].
pub unsafe fn finish<S: Simd>(
    finish: &Finish<'_>,
    corrections: Option<&Corrections<'_>>,
    place: Place,
    buffer: *mut TileBuffer,
) {
    let width = place.cols.next_multiple_of(S::LANES);
    debug_assert!(place.rows * width <= MAX_TILE_VALUES);
    // SAFETY: the caller vouches for the level and the memory.
    unsafe {
        on_level!(|simd: S| {
            let values =
                std::slice::from_raw_parts_mut((&raw mut (*buffer).sums).cast::<f32>(), place.rows * width);
            let spare = (&raw mut (*buffer).operand).cast::<f32>();
            Work { simd, finish, place, width, spare }.run(corrections, values);
        });
    }
}

/// The methods are as unsafe as [`FinishFn`]. Each operand is a checked view, and its part fits the spare room.
struct Work<'a, S> {
    simd: S,
    finish: &'a Finish<'a>,
    place: Place,
    width: usize,
    spare: *mut f32,
}

impl<S: Simd> Work<'_, S> {
    #[inline(always)]
    unsafe fn run(&self, corrections: Option<&Corrections<'_>>, values: &mut [f32]) {
        let Self { simd, width, finish: &Finish { epilogue, extras, ref output, is_scaled, .. }, .. } = *self;
        let target = self.part(output);
        let mut bias = epilogue.bias.as_ref().map(RawMatrix::from);
        // SAFETY: as for `FinishFn`.
        unsafe {
            let mut is_finished = false;
            if let Some(corrections) = corrections {
                // Whatever is an integer is added as one, so that nothing is lost to rounding before it cancels.
                let integer_bias = bias.take_if(|bias| !is_scaled && !bias.data_type.is_float());
                is_finished = !is_scaled && bias.is_none() && self.stays_integer();
                for term in
                    [extras.carried, integer_bias, (is_finished && epilogue.beta != 0.0).then_some(*output)]
                {
                    if let Some(term) = &term {
                        self.add_integers(values, term);
                    }
                }
                self.correct(corrections, values, !is_finished);
            } else if let Some(carried) = &extras.carried {
                eltwise::combine(simd, Binary::Add, values, width, self.operand(carried));
            }

            if is_finished {
                self.finish_integers(values);
            } else {
                self.finish_floats(values, bias.as_ref());
            }
            rows::store(simd, Rows { start: values.as_mut_ptr(), stride: width }, &target);
        }
    }

    /// Whether every step has an exact integer form.
    #[inline(always)]
    fn stays_integer(&self) -> bool {
        let Finish { epilogue, output, .. } = self.finish;
        output.data_type == S32
            && (epilogue.beta == 0.0 || epilogue.beta == 1.0)
            && epilogue.output.scales.is_none()
            && epilogue.post_ops.iter().all(|post_op| matches!(post_op, PostOp::Eltwise(Eltwise::Relu)))
    }

    /// With a and b as stored, and za and zb as their zero points: Σ(a - za)(b - zb) = Σab - zb·Σa - za·Σ(b - zb).
    #[inline(always)]
    unsafe fn correct(&self, corrections: &Corrections<'_>, values: &mut [f32], to_floats: bool) {
        let (simd, Groups { scales, zero_points, midpoint, .. }) = (self.simd, corrections.columns);
        // SAFETY: as for `FinishFn`. Tables with one row are dense across panels.
        unsafe {
            for vector in 0..self.width / S::LANES {
                let col = vector * S::LANES;
                let mut b_zero = simd.splat_int(*midpoint);
                if !zero_points.start.is_null() {
                    b_zero = b_zero
                        + for_type!(t = zero_points.data_type, [S32, S8, U8] => {
                            elements::load_ints(simd, t, zero_points.start.add(t.bytes_for(col)), S::LANES)
                        });
                }
                let [b_scale] = scales.floats(simd, 0, vector, 1.0);
                let b_sum = match corrections.column_sums.is_null() {
                    true => None,
                    false => Some(
                        simd.load(corrections.column_sums.add(col).cast()).to_bits()
                            - b_zero * simd.splat_int(corrections.depth),
                    ),
                };
                for row in 0..self.place.rows {
                    let (place, state) =
                        (values.as_mut_ptr().add(row * self.width + col), corrections.rows.add(row).read());
                    let mut sum = simd.load(place).to_bits() - b_zero * simd.splat_int(state.sum);
                    if let Some(b_sum) = b_sum {
                        sum = sum
                            - b_sum * simd.splat_int(state.grid.zero_point.wrapping_sub(corrections.a_shift));
                    }
                    simd.store(
                        place,
                        if to_floats {
                            sum.to_float() * b_scale * simd.splat(state.grid.scale)
                        } else {
                            sum.as_floats()
                        },
                    );
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn add_integers(&self, values: &mut [f32], term: &RawMatrix) {
        let (simd, term) = (self.simd, self.part(term));
        // SAFETY: as for `FinishFn`.
        unsafe {
            for row in 0..term.rows {
                for_vectors!(S, term.cols, |col, count| {
                    let integers = if term.col_stride == 1 {
                        for_type!(t = term.data_type, [S32, S8, U8] => elements::load_ints(simd, t, term.at(row, col), count))
                    } else {
                        for i in 0..count {
                            self.spare.cast::<i32>().add(i).write(elements::read(&term, row, col + i) as i32);
                        }
                        simd.load_first(self.spare, count).to_bits()
                    };
                    let place = values.as_mut_ptr().add(row * self.width + col);
                    simd.store(place, (simd.load(place).to_bits() + integers).as_floats())
                });
            }
        }
    }

    #[inline(always)]
    unsafe fn finish_integers(&self, values: &mut [f32]) {
        let (simd, epilogue) = (self.simd, self.finish.epilogue);
        if !epilogue.post_ops.is_empty() {
            for vector in values.chunks_exact_mut(S::LANES) {
                let sum = simd.load_slice(vector).to_bits();
                simd.store_slice(vector, (sum ^ (sum & sum.shr_signed(31))).as_floats());
            }
        }
        if let Some(zero_points) = &epilogue.output.zero_points {
            // SAFETY: as for `FinishFn`.
            unsafe { self.add_integers(values, &zero_points.into()) };
        }
    }

    #[inline(always)]
    unsafe fn finish_floats(&self, values: &mut [f32], bias: Option<&RawMatrix>) {
        let Self { simd, width, finish: &Finish { epilogue, extras, ref output, .. }, .. } = *self;
        // SAFETY: as for `FinishFn`.
        unsafe {
            if let Some(scales) = &extras.column_scales {
                eltwise::combine(simd, Binary::Mul, values, width, self.operand(&scales.into()));
            }
            if epilogue.alpha != 1.0 {
                for vector in values.chunks_exact_mut(S::LANES) {
                    simd.store_slice(vector, simd.load_slice(vector) * simd.splat(epilogue.alpha));
                }
            }
            if epilogue.beta != 0.0 {
                let beta = simd.splat(epilogue.beta);
                zip_rows!(simd: S, values, width, self.operand(output), |sum, old| old.mul_add(beta, sum));
            }
            if let Some(bias) = bias {
                eltwise::combine(simd, Binary::Add, values, width, self.operand(bias));
            }

            let mut operands = extras.operands.iter();
            for post_op in epilogue.post_ops {
                let (operation, operand) = match post_op {
                    PostOp::Eltwise(function) => {
                        eltwise::apply(simd, *function, values);
                        continue;
                    }
                    PostOp::Binary(operation, own) => (*operation, operands.next().unwrap_or(own).into()),
                    PostOp::BinaryWithOutput(operation) => (*operation, *output),
                    _ => unreachable!("{post_op:?} has no kernel"),
                };
                eltwise::combine(simd, operation, values, width, self.operand(&operand));
            }

            if let Some(scales) = &epilogue.output.scales {
                zip_rows!(simd: S, values, width, self.operand(&scales.into()), |x, scale| x / scale);
            }
            if let Some(zero_points) = &epilogue.output.zero_points {
                let zero_points = self.operand(&zero_points.into());
                zip_rows!(simd: S, values, width, zero_points, |x, zero| elements::encode(simd, output.data_type, x, zero));
            } else if !output.data_type.is_float() {
                for vector in values.chunks_exact_mut(S::LANES) {
                    simd.store_slice(
                        vector,
                        elements::encode(simd, output.data_type, simd.load_slice(vector), simd.splat(0.0)),
                    );
                }
            }
        }
    }

    /// The tile's part of something that is broadcast to the output.
    #[inline(always)]
    fn part(&self, operand: &RawMatrix) -> RawMatrix {
        let (Place { row, col, rows, cols }, output) = (self.place, &self.finish.output);
        operand.item(self.finish.item).broadcast(output.rows, output.cols).window(row, col, rows, cols)
    }

    #[inline(always)]
    unsafe fn operand(&self, operand: &RawMatrix) -> Rows {
        // SAFETY: as for `FinishFn`.
        unsafe { rows::view::<S>(&self.part(operand), self.spare) }
    }
}
