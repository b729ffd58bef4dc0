//! The start of the epilogue for `i32` accumulators: integer addends, and zero-point compensation.
//!
//! Whatever is an integer is added as one, so that nothing is lost to rounding before it cancels.

use zendnnl_base::DataType::S32;
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_base::{Eltwise, PostOp};
use zendnnl_simd::{Floats, Ints, Simd, for_type, for_vectors, io, with_target};
use zendnnl_ukernel::compensation::{ColumnTerms, Compensation, MAX_TILE_COLS};
use zendnnl_ukernel::fused::Accumulators;
use zendnnl_ukernel::params::RhsParams;
use zendnnl_util::{Block, Span, map_rows};

use super::generic::Tile;
use super::wide::{self, WideTerms};
use super::{AddedAsIntegers, TilePosition};

/// What turns the `i32` accumulators of some columns into true sums.
#[derive(Clone, Copy)]
pub struct IntegerSums {
    pub(crate) compensation: Compensation,
    pub(crate) wide: WideTerms,
}

/// What the [`ColumnTerms`] of a tile are made from.
pub struct ColumnInputs<'a> {
    pub cols: usize,
    /// They have no groups, so each is one contiguous row across the panels.
    pub params: &'a RhsParams,
    /// The sums of the quants, if A is asymmetric.
    pub sums: Option<Span<i32>>,
    /// What the instruction subtracts from each quant.
    pub rhs_shift: i32,
    /// The values of K in each sum, modulo 2³².
    pub k: i32,
}

/// Computes the terms of a tile's columns.
///
/// # Safety
/// The CPU has the function's features, the inputs have whole vectors of the columns, and the terms are writable.
pub type ColumnTermsFn = unsafe fn(&ColumnInputs<'_>, *mut ColumnTerms);

/// A [`ColumnTermsFn`].
pub unsafe fn column_terms<S: Simd>(inputs: &ColumnInputs<'_>, terms: *mut ColumnTerms) {
    let ColumnInputs { cols, params, sums, rhs_shift, k } = *inputs;
    let given = &params.tables.zero_points;
    // SAFETY: each load is of one of those vectors, and a tile has no more columns than the terms.
    unsafe {
        let [zero_points, compensated_sums, scales] = [
            (&raw mut (*terms).zero_points).cast(),
            (&raw mut (*terms).sums).cast(),
            (&raw mut (*terms).scales).cast(),
        ]
        .map(|start| Span::<f32>::new(start, MAX_TILE_COLS));
        with_target!(|simd: S| for col in (0..cols).step_by(S::LANES) {
            let mut zero = simd.splat_int(params.quant_offset);
            if !given.is_absent() {
                zero = zero
                    + for_type!(t = given.data_type, [S32, S8, U8] => io::load_ints(simd, t, given.start.add(t.bytes_for(col)), S::LANES));
            }
            zero_points.store(simd, col, (zero - simd.splat_int(rhs_shift)).as_floats());
            if let Some(sums) = sums {
                let sum = sums.cast().load(simd, col).to_bits() - zero * simd.splat_int(k);
                compensated_sums.store(simd, col, sum.as_floats());
            }
            let [scale] = params.tables.scales.load(simd, 0, col / S::LANES, 1.0);
            scales.store(simd, col, scale);
        });
    }
}

/// One vector of accumulators from memory, so that compensation needs only one pass over a tile there.
struct OneVector<S: Simd> {
    value: S::I32,
    col: usize,
}

impl<S: Simd> Accumulators<S> for OneVector<S> {
    #[inline(always)]
    fn update(&mut self, function: impl Fn(S::I32, usize, usize) -> S::I32) {
        self.value = function(self.value, 0, self.col);
    }
}

/// The initial accumulators, the bias and the old output, where each is added as integers.
type Addends<'a> = [Option<&'a RawMatrix>; 3];

impl<S: Simd> Tile<'_, S> {
    /// Returns `None` if the tile is now the s32 output. Otherwise it is f32, and the float steps follow.
    #[inline(always)]
    pub(super) unsafe fn finish_integers(&self, sums: &IntegerSums) -> Option<AddedAsIntegers> {
        let (simd, epilogue, spec) = (self.simd, self.epilogue, self.epilogue.spec);
        let bias =
            spec.bias.as_ref().map(raw::of).filter(|bias| !epilogue.is_scaled && !bias.data_type.is_float());
        let stays_integer =
            !epilogue.is_scaled && bias.is_some() == spec.bias.is_some() && self.has_only_integer_steps();
        let addends = [
            epilogue.extras.initial.as_ref(),
            bias,
            (stays_integer && spec.beta != 0.0).then_some(&epilogue.output),
        ];
        // Additions give the same s32 whether or not they wrap on the way. Nothing else does.
        let may_wrap = stays_integer && spec.post_ops.is_empty() && spec.output.is_empty();
        // SAFETY: the addends are the epilogue's, and the terms cover the tile's rows and whole vectors of its columns.
        unsafe {
            if !may_wrap && wide::exceeds_i32(self.bound(sums, &addends)) {
                self.finish_widely(sums, &addends, stays_integer);
            } else {
                for addend in addends.into_iter().flatten() {
                    self.add_integers(self.block, addend, false);
                }
                for row in 0..self.block.rows {
                    for col in (0..self.block.width).step_by(S::LANES) {
                        let mut acc =
                            OneVector::<S> { value: self.block.data.load(simd, row, col).to_bits(), col };
                        sums.compensation.apply(simd, &mut acc, self.position.row + row, stays_integer);
                        self.block.data.store(simd, row, col, acc.value.as_floats());
                    }
                }
                if stays_integer {
                    self.run_integer_steps();
                }
            }
        }
        (!stays_integer).then_some(AddedAsIntegers { initial: true, bias: bias.is_some() })
    }

    /// Whether every step after the bias has an exact integer form.
    #[inline(always)]
    fn has_only_integer_steps(&self) -> bool {
        let spec = self.epilogue.spec;
        self.epilogue.output.data_type == S32
            && (spec.beta == 0.0 || (spec.beta == 1.0 && spec.output.zero_points.is_none()))
            && spec.output.scales.is_none()
            && spec.post_ops.iter().all(|post_op| matches!(post_op, PostOp::Eltwise(Eltwise::Relu)))
    }

    /// Those steps: any ReLU, and the output's zero points.
    #[inline(always)]
    unsafe fn run_integer_steps(&self) {
        let (simd, spec) = (self.simd, self.epilogue.spec);
        // SAFETY: the block is initialised, and the zero points are the epilogue's.
        unsafe {
            if !spec.post_ops.is_empty() {
                map_rows!(simd: S, self.block, [x = self.block.data] => (x.to_bits() ^ (x.to_bits() & x.to_bits().shr_signed(31))).as_floats());
            }
            if let Some(zero_points) = &spec.output.zero_points {
                self.add_integers(self.block, raw::of(zero_points), true);
            }
        }
    }

    /// The greatest magnitude that a true sum can have, once the addends are in it.
    #[inline(always)]
    unsafe fn bound(&self, sums: &IntegerSums, addends: &Addends<'_>) -> u64 {
        let (mut bound, len) = (sums.wide.bound, self.block.rows * self.block.width);
        for addend in addends.iter().flatten() {
            // SAFETY: the second buffer holds a tile, and is zeroed first. `add_integers` uses only the first.
            unsafe {
                self.buffers[1].zero(len);
                self.add_integers(
                    Block::dense(self.buffers[1], self.block.rows, self.block.width),
                    addend,
                    false,
                );
                let magnitudes = self.buffers[1].cast::<i32>().slice(len).iter().map(|x| x.unsigned_abs());
                bound = bound.saturating_add(magnitudes.fold(0, u32::max).into());
            }
        }
        bound
    }

    /// Adds the tile's part of a matrix of integers to a block of `i32`.
    #[inline(never)]
    unsafe fn add_integers(&self, block: Block, matrix: &RawMatrix, saturates: bool) {
        let (part, gathered) = (self.part(matrix), self.buffers[0]);
        // SAFETY: each load reads `count` elements of a row of the part, and the block has whole vectors of it.
        unsafe {
            with_target!(|simd: S| for row in 0..part.rows {
                for_vectors!(S, part.cols, |col, count| {
                    let addend = if part.col_stride == 1 {
                        for_type!(t = part.data_type, [S32, S8, U8] => io::load_ints(simd, t, part.at(row, col), count))
                    } else {
                        for i in 0..count {
                            gathered.cast().write(i, part.read(row, col + i) as i32);
                        }
                        gathered.load_first(simd, 0, count).to_bits()
                    };
                    let before = block.data.load(simd, row, col).to_bits();
                    let mut sum = before + addend;
                    if saturates {
                        let overflows = ((before ^ sum) & (addend ^ sum)).shr_signed(31);
                        sum = sum ^ ((sum ^ before.shr_signed(31) ^ simd.splat_int(i32::MAX)) & overflows);
                    }
                    block.data.store(simd, row, col, sum.as_floats())
                });
            });
        }
    }

    /// The same result as the vector path, one element at a time in `i128`, for sums that may not fit 32 bits.
    #[cold]
    #[inline(never)]
    unsafe fn finish_widely(&self, sums: &IntegerSums, addends: &Addends<'_>, stays_integer: bool) {
        let (TilePosition { row: first_row, rows, cols, .. }, spec) = (self.position, self.epilogue.spec);
        let addends = addends.map(|matrix| matrix.map(|matrix| self.part(matrix)));
        let zero_points = spec.output.zero_points.as_ref().map(|table| self.part(raw::of(table)));
        for (row, col) in (0..rows).flat_map(|row| (0..cols).map(move |col| (row, col))) {
            // SAFETY: the parts have the tile's shape, and the terms cover its rows and columns.
            unsafe {
                let (values, read) =
                    (self.block.data.row(row), |part: &RawMatrix| part.read(row, col) as i128);
                let sum = wide::true_sum(sums, values.cast().read(col), first_row + row, col)
                    + addends.iter().flatten().map(read).sum::<i128>();
                if stays_integer {
                    let rectified = if spec.post_ops.is_empty() { sum } else { sum.max(0) };
                    let moved = rectified + zero_points.as_ref().map_or(0, read);
                    values.cast().write(col, moved.clamp(i32::MIN.into(), i32::MAX.into()) as i32);
                } else {
                    let compensation = &sums.compensation;
                    values.write(
                        col,
                        sum as f32
                            * (*compensation.columns).scales[col]
                            * compensation.row(first_row + row).scale,
                    );
                }
            }
        }
    }
}
