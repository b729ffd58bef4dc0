//! Turning a finished tile of sums into output, while it is in the first-level cache.
//!
//! Each step is chosen once for the tile and then runs as a loop over its vectors, so a chain of
//! post-ops needs no code of its own.

use zendnnl_base::DataType::S32;
use zendnnl_base::matmul::Epilogue;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Binary, Eltwise, Matrix, PostOp};
use zendnnl_simd::{Floats, Ints, Simd};

use super::corrections::{ColumnTerms, Corrections};
use super::wide;
use crate::elements::{self, for_vectors};
use crate::eltwise::{self, Block, map_rows};
use crate::rows::{self, Rows};

/// The most values in a tile: all the vector registers of AVX-512.
pub const MAX_TILE_VALUES: usize = 512;

/// A tile of sums, in dense rows of whole vectors, and room for two operands of the same shape.
/// The lanes past the last column hold any number.
#[repr(C, align(64))]
pub struct TileBuffer {
    sums: [f32; MAX_TILE_VALUES],
    operands: [[f32; MAX_TILE_VALUES]; 2],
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

/// # Safety
/// The CPU has the function's level, the epilogue was checked against the output, the buffer's sums
/// are initialised, and no other thread uses that place of the output.
pub type FinishFn = unsafe fn(&Finish<'_>, Option<&Corrections>, Place, *mut TileBuffer);

/// A [`FinishFn`].
pub unsafe fn finish<S: Simd>(
    finish: &Finish<'_>,
    corrections: Option<&Corrections>,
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
            let spare = (&raw mut (*buffer).operands).cast::<f32>();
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
    unsafe fn run(&self, corrections: Option<&Corrections>, values: &mut [f32]) {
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
                let old_output = (is_finished && epilogue.beta != 0.0).then_some(*output);
                let terms = [extras.carried, integer_bias, old_output];
                // Additions give the same s32 whether or not they wrap on the way. Nothing else does.
                let may_wrap = is_finished && epilogue.post_ops.is_empty() && epilogue.output.is_empty();
                if !may_wrap && wide::may_wrap(self.bound(corrections, &terms)) {
                    self.correct_widely(corrections, values, &terms, is_finished);
                } else {
                    for term in terms.iter().flatten() {
                        self.add_integers(values, term, false);
                    }
                    corrections.apply(simd, self.place, values.as_mut_ptr(), is_finished);
                    if is_finished {
                        self.finish_integers(values);
                    }
                }
            } else if let Some(carried) = &extras.carried {
                let block = Block::dense(values.as_mut_ptr(), self.place.rows, width);
                eltwise::combine::<S>(Binary::Add, block, block.to, self.operand(carried));
            }

            if !is_finished {
                self.finish_floats(values, bias.as_ref());
            }
            rows::store(simd, Rows { start: values.as_mut_ptr(), stride: width }, &target);
        }
    }

    /// The greatest magnitude that a corrected sum can have, once these integers are added to it.
    #[inline(always)]
    unsafe fn bound(&self, corrections: &Corrections, terms: &[Option<RawMatrix>; 3]) -> u64 {
        // SAFETY: the strip's terms are ready, and the second spare tile has room for one of these.
        unsafe {
            let (mut bound, len) = ((*corrections.columns).strip.bound, self.place.rows * self.width);
            for term in terms.iter().flatten() {
                let start = self.spare.add(MAX_TILE_VALUES);
                start.write_bytes(0, len);
                let tile = std::slice::from_raw_parts_mut(start, len);
                self.add_integers(tile, term, false);
                let greatest =
                    tile.iter().map(|x| x.to_bits().cast_signed().unsigned_abs()).fold(0, u32::max);
                bound = bound.saturating_add(greatest.into());
            }
            bound
        }
    }

    /// Makes floats of sums that may not fit 32 bits, or if they `stay_integers`, takes those to the end.
    #[cold]
    #[inline(never)]
    unsafe fn correct_widely(
        &self,
        corrections: &Corrections,
        values: &mut [f32],
        terms: &[Option<RawMatrix>; 3],
        stay_integers: bool,
    ) {
        let (Place { row: first_row, rows, cols, .. }, epilogue) = (self.place, self.finish.epilogue);
        let [terms @ .., zero_points] =
            [terms[0], terms[1], terms[2], epilogue.output.zero_points.map(|table| (&table).into())]
                .map(|matrix| matrix.map(|matrix| self.part(&matrix)));
        for (row, col) in (0..rows).flat_map(|row| (0..cols).map(move |col| (row, col))) {
            // SAFETY: the parts have the tile's shape, and the states of its rows and the strip's terms are ready.
            unsafe {
                let (value, read) =
                    (&mut values[row * self.width + col], |part| elements::read(part, row, col) as i128);
                let accumulator = value.to_bits().cast_signed();
                let sum = wide::sum(corrections, accumulator, first_row + row, col)
                    + terms.iter().flatten().map(read).sum::<i128>();
                *value = if stay_integers {
                    let rectified = if epilogue.post_ops.is_empty() { sum } else { sum.max(0) };
                    let moved = rectified + zero_points.as_ref().map_or(0, read);
                    f32::from_bits(moved.clamp(i32::MIN.into(), i32::MAX.into()) as u32)
                } else {
                    sum as f32
                        * ColumnTerms::scale(corrections.columns, col)
                        * corrections.row(first_row + row).grid.scale
                };
            }
        }
    }

    /// Whether every step has an exact integer form.
    #[inline(always)]
    fn stays_integer(&self) -> bool {
        let Finish { epilogue, output, .. } = self.finish;
        output.data_type == S32
            && (epilogue.beta == 0.0 || (epilogue.beta == 1.0 && epilogue.output.zero_points.is_none()))
            && epilogue.output.scales.is_none()
            && epilogue.post_ops.iter().all(|post_op| matches!(post_op, PostOp::Eltwise(Eltwise::Relu)))
    }

    #[inline(always)]
    unsafe fn add_integers(&self, values: &mut [f32], term: &RawMatrix, saturates: bool) {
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
                    let before = simd.load(place).to_bits();
                    let mut sum = before + integers;
                    if saturates {
                        let overflows = ((before ^ sum) & (integers ^ sum)).shr_signed(31);
                        sum = sum ^ ((sum ^ before.shr_signed(31) ^ simd.splat_int(i32::MAX)) & overflows);
                    }
                    simd.store(place, sum.as_floats())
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
            unsafe { self.add_integers(values, &zero_points.into(), true) };
        }
    }

    #[inline(always)]
    unsafe fn finish_floats(&self, values: &mut [f32], bias: Option<&RawMatrix>) {
        let Self { simd, width, finish: &Finish { epilogue, extras, ref output, .. }, .. } = *self;
        let block = Block::dense(values.as_mut_ptr(), self.place.rows, width);
        let (sums, one_row) = (block.to, Block::dense(block.to.start, 1, block.rows * width));
        // SAFETY: as for `FinishFn`.
        unsafe {
            if let Some(scales) = &extras.column_scales {
                eltwise::combine::<S>(Binary::Mul, block, sums, self.operand(&scales.into()));
            }
            if epilogue.alpha != 1.0 {
                map_rows!(simd: S, one_row, [x = sums] => x * simd.splat(epilogue.alpha));
            }
            if epilogue.beta == 1.0 {
                // The shortcut only adds, and a product could flush a subnormal value.
                eltwise::combine::<S>(Binary::Add, block, sums, self.old_output());
            } else if epilogue.beta != 0.0 {
                let beta = simd.splat(epilogue.beta);
                map_rows!(simd: S, block, [x = sums, old = self.old_output()] => old.mul_add(beta, x));
            }
            if let Some(bias) = bias {
                map_rows!(simd: S, block, [x = sums, bias = self.operand(bias)] => x + bias);
            }

            let mut operands = extras.operands.iter();
            for post_op in epilogue.post_ops {
                let mut supplied = |own| RawMatrix::from(operands.next().unwrap_or(own));
                match post_op {
                    PostOp::Eltwise(function) => {
                        eltwise::apply::<S>(*function, epilogue.accuracy, one_row, sums)
                    }
                    PostOp::Binary(operation, own) => {
                        eltwise::combine::<S>(*operation, block, sums, self.operand(&supplied(own)));
                    }
                    PostOp::BinaryWithOutput(operation) => {
                        eltwise::combine::<S>(*operation, block, sums, self.old_output());
                    }
                    PostOp::Select(condition, otherwise) => {
                        let condition = self.second_operand(&supplied(condition));
                        eltwise::select(simd, block, condition, sums, self.operand(&supplied(otherwise)));
                    }
                    _ => unreachable!("{post_op:?} has no kernel"),
                }
            }

            if let Some(scales) = &epilogue.output.scales {
                eltwise::combine::<S>(Binary::Div, block, sums, self.operand(&scales.into()));
            }
            if let Some(zero_points) = &epilogue.output.zero_points {
                let zero_points = self.operand(&zero_points.into());
                map_rows!(simd: S, block, [x = sums, zero = zero_points] => elements::encode(simd, output.data_type, x, zero));
            } else if !output.data_type.is_float() {
                map_rows!(simd: S, one_row, [x = sums] => elements::encode(simd, output.data_type, x, simd.splat(0.0)));
            }
        }
    }

    /// What the tile's part of the output stood for before the call.
    #[inline(always)]
    unsafe fn old_output(&self) -> Rows {
        let Finish { epilogue: Epilogue { output: tables, .. }, output, .. } = self.finish;
        let block = Block::dense(self.spare, self.place.rows, self.width);
        // SAFETY: as for `FinishFn`.
        unsafe {
            if tables.is_empty() {
                return self.operand(output);
            }
            rows::load::<S>(&self.part(output), block.to);
            for (operation, table) in [(Binary::Sub, &tables.zero_points), (Binary::Mul, &tables.scales)] {
                if let Some(table) = table {
                    eltwise::combine::<S>(operation, block, block.to, self.second_operand(&table.into()));
                }
            }
        }
        block.to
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

    #[inline(always)]
    unsafe fn second_operand(&self, operand: &RawMatrix) -> Rows {
        // SAFETY: as for `FinishFn`.
        unsafe { rows::view::<S>(&self.part(operand), self.spare.add(MAX_TILE_VALUES)) }
    }
}
