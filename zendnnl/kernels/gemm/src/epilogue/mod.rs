//! From a tile of accumulators to the output.
//!
//! [`Epilogue::try_steps`] is the one definition of what happens, and in which order. `generic` runs any list of steps
//! on a tile in L1. `fused` recognises the commonest lists, which the micro-kernel runs in its registers, with the same
//! bits. `i32` accumulators first go through `integer`, or through `wide` if their true sums may not fit 32 bits.

mod block;
mod fused;
mod generic;
mod integer;
pub(crate) mod wide;

use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_base::{Binary, Eltwise, Matrix, PostOp, matmul};
pub use zendnnl_ukernel::fused::{Accumulators, FusedEpilogue};
use zendnnl_util::Span;
use zendnnl_util::scratch::{Region, Scratch, ScratchLayout};

pub(crate) use self::block::finish_block;
pub(crate) use self::fused::FinishFusedFn;
pub use self::fused::Fused;
pub(crate) use self::generic::FinishFn;
pub use self::generic::finish;
pub use self::integer::IntegerSums;
pub(crate) use self::integer::{ColumnInputs, ColumnTermsFn, column_terms};

/// The most values in a tile: all the vector registers of AVX-512.
pub const MAX_TILE_VALUES: usize = 512;

/// The scratch memory of the generic epilogue.
#[derive(Clone, Copy)]
pub struct TileRegions([Region<f32>; 3]);

/// That memory itself. Each part has room for [`MAX_TILE_VALUES`].
#[derive(Clone, Copy)]
pub struct TileMemory {
    /// The accumulators, in dense rows of whole vectors. The lanes past the last column hold any number.
    pub accumulators: Span<f32>,
    /// For operands that have to be converted.
    pub operands: [Span<f32>; 2],
}

impl TileRegions {
    /// Adds them to a layout.
    #[inline]
    pub fn reserve(layout: &mut ScratchLayout) -> Self {
        Self([(); 3].map(|()| layout.reserve(MAX_TILE_VALUES)))
    }

    /// Finds them in a thread's memory.
    #[inline]
    pub fn get(&self, scratch: Scratch) -> TileMemory {
        let [accumulators, operands @ ..] = self.0.map(|region| scratch.get(region));
        TileMemory { accumulators, operands }
    }
}

/// Where a tile lies in the output.
#[derive(Clone, Copy)]
pub struct TilePosition {
    /// Its first row.
    pub row: usize,
    /// Its first column.
    pub col: usize,
    /// Its height.
    pub rows: usize,
    /// Its width, without padding.
    pub cols: usize,
}

/// What the batch-reduce API adds to a [`matmul::Epilogue`].
#[derive(Clone, Copy, Default)]
pub struct Extras<'a> {
    /// Earlier accumulators, of the same type as these, to add before anything else.
    pub initial: Option<RawMatrix>,
    /// One factor for the accumulators, or one for each column.
    pub column_scales: Option<Matrix<'a>>,
    /// The operands of the binary post-ops, in the place of their own.
    pub operands: &'a [Matrix<'a>],
}

/// The epilogue of one matrix of a batch.
pub struct Epilogue<'a> {
    /// What the caller asked for. It was checked against the output.
    pub spec: &'a matmul::Epilogue<'a>,
    /// What the batch-reduce API adds.
    pub extras: &'a Extras<'a>,
    /// That matrix of the output.
    pub output: RawMatrix,
    /// Its index in the batch.
    pub item: usize,
    /// Whether anything multiplies the accumulators. If not, integers can stay integers.
    pub is_scaled: bool,
}

/// The right-hand side of a step. It is broadcast to the output's shape.
#[derive(Clone, Copy)]
enum Operand<'a> {
    Matrix(&'a RawMatrix),
    /// What the output stood for before the call.
    OldOutput,
}

/// One operation on a tile of f32.
#[derive(Clone, Copy)]
enum Step<'a> {
    Binary(Binary, Operand<'a>),
    Scale(f32),
    /// Adds this multiple of the old output.
    AddScaledOutput(f32),
    Unary(&'a Eltwise),
    /// Keeps the value where the first is not zero, and takes the second elsewhere.
    Select(&'a RawMatrix, &'a RawMatrix),
    /// Adds any zero points, and rounds and saturates if the output is an integer.
    Encode(Option<&'a RawMatrix>),
}

/// The addends that were already added to `i32` accumulators, as integers.
#[derive(Clone, Copy, Default)]
struct AddedAsIntegers {
    initial: bool,
    bias: bool,
}

impl<'a> Epilogue<'a> {
    /// Calls `step` with each step in order, until it returns `None`.
    ///
    /// `step` is an `#[inline(always)]` closure, so that each call below compiles to only its own kind of step.
    #[inline(always)]
    fn try_steps(&self, added: AddedAsIntegers, mut step: impl FnMut(Step<'a>) -> Option<()>) -> Option<()> {
        let Self { spec, extras, .. } = *self;
        let with = |operation, matrix| Step::Binary(operation, Operand::Matrix(matrix));
        if let (Some(initial), false) = (&extras.initial, added.initial) {
            step(with(Binary::Add, initial))?;
        }
        if let Some(scales) = &extras.column_scales {
            step(with(Binary::Mul, raw::of(scales)))?;
        }
        if spec.alpha != 1.0 {
            step(Step::Scale(spec.alpha))?;
        }
        if spec.beta == 1.0 {
            step(Step::Binary(Binary::Add, Operand::OldOutput))?;
        } else if spec.beta != 0.0 {
            step(Step::AddScaledOutput(spec.beta))?;
        }
        if let (Some(bias), false) = (&spec.bias, added.bias) {
            step(with(Binary::Add, raw::of(bias)))?;
        }

        let mut supplied = extras.operands.iter();
        let mut operand = |own| raw::of(supplied.next().unwrap_or(own));
        for post_op in spec.post_ops {
            match post_op {
                PostOp::Eltwise(function) => step(Step::Unary(function))?,
                PostOp::Binary(operation, own) => step(with(*operation, operand(own)))?,
                PostOp::BinaryWithOutput(operation) => step(Step::Binary(*operation, Operand::OldOutput))?,
                PostOp::Select(condition, otherwise) => {
                    step(Step::Select(operand(condition), operand(otherwise)))?
                }
                _ => unreachable!("{post_op:?} has no kernel"),
            }
        }

        if let Some(scales) = &spec.output.scales {
            step(with(Binary::Div, raw::of(scales)))?;
        }
        if spec.output.zero_points.is_some() || !self.output.data_type.is_float() {
            step(Step::Encode(spec.output.zero_points.as_ref().map(raw::of)))?;
        }
        Some(())
    }

    /// This matrix's share of an operand, in the output's shape.
    #[inline(always)]
    fn broadcast(&self, operand: &RawMatrix) -> RawMatrix {
        operand.item(self.item).broadcast(self.output.rows, self.output.cols)
    }
}
