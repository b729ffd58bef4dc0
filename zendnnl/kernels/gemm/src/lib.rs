//! Matrix multiplication: C = epilogue(A·B), where A is M×K and B, the weights, is K×N.
//!
//! | Module | Job |
//! |---|---|
//! | `plan` | Chooses the kernel, the route, the blocks, the threads and the scratch memory |
//! | `pack` | Lays A and B out for the micro-kernels |
//! | `driver` | The loop nest of one task, around the micro-kernels of the `ukernel` crate |
//! | `small`, `split_k` | A shorter way for small GEMMs, and a longer one for a long K by few columns |
//! | [`epilogue`] | From accumulators to output: compensation, bias, post-ops and rounding |
//! | [`call`], [`grouped`], [`brgemm`] | One GEMM, several in one parallel region, and the batch-reduce form |
//! | `amx` | Asks for AMX, and tries it out |
//! | [`block`], [`foreign`] | The parts that attention and the back ends borrow |
//!
//! Packing absorbs the storage formats and the epilogue absorbs the output type, so the numbers of formats add instead
//! of multiplying.
//!
//! Each accumulator is one chain of multiply-adds in the order of K, and a later block of K continues from the stored
//! value. So no choice of blocks, tiles or threads changes a bit of the result. Narrow weights and split-K have orders
//! of their own, which depend only on K and N. The GEMV route has one too. It only serves a few rows by weights that are
//! not packed, and a batch-invariant request rules it out. AMX adds bf16 up 32 values of K at a time, so its blocks start at
//! multiples of that.
//!
//! This crate is internal: only what the `zendnnl` crate re-exports is stable.

#![expect(
    clippy::needless_range_loop,
    reason = "loops with constant counts over indices keep arrays of vectors in registers"
)]

mod amx;
pub mod block;
pub mod brgemm;
pub mod call;
mod driver;
pub mod epilogue;
pub mod foreign;
pub mod grouped;
mod kernels;
mod pack;
mod plan;
mod small;
mod split_k;
#[cfg(test)]
mod tests;

use zendnnl_base::matmul::{Epilogue, PlainWeights, Source, WeightsInfo};
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{MatrixMut, Result};
use zendnnl_runtime::Lifetime;
use zendnnl_ukernel::layout::{LhsFormat, RhsFormat};
use zendnnl_ukernel::{Activations, Registry};
use zendnnl_util::{KernelInfo, Machine};

pub use self::amx::best_isa;
use self::kernels::Kernels;
pub use self::pack::packer::{Destination, Packer};
pub use self::pack::weights::{GivenMemory, Packed};
pub use self::pack::{checkpoint, prepacked};

/// The right-hand operand.
#[derive(Clone, Copy, Debug)]
#[expect(clippy::large_enum_variant, reason = "a call must not allocate")]
pub enum Weights<'a> {
    /// As the caller stores it.
    Plain(PlainWeights<'a>),
    /// Packed beforehand.
    Packed(&'a Packed),
}

impl Weights<'_> {
    /// Checks plain weights, and returns their shape and types.
    #[inline]
    pub fn check(&self) -> Result<WeightsInfo> {
        match self {
            Self::Plain(plain) => plain.check(),
            Self::Packed(packed) => Ok(*packed.info()),
        }
    }

    /// Unless they are packed into panels or blocks. Narrow weights are packed as plain columns.
    #[inline]
    fn plain_matrix(&self) -> Option<RawMatrix> {
        match self {
            Self::Plain(plain) => Some((&plain.matrix).into()),
            Self::Packed(packed) => packed.columns().as_ref().map(RawMatrix::from),
        }
    }

    #[inline]
    fn row_order(&self) -> Option<&[u32]> {
        match self {
            Self::Plain(_) => None,
            Self::Packed(packed) => packed.row_order.as_deref(),
        }
    }
}

/// `epilogue(a · b)`, not yet checked.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// M×K.
    pub a: Source<'a>,
    /// Whether the matrix of `a` is only a placeholder for the output of an earlier step.
    pub follows: bool,
    /// K×N.
    pub b: Weights<'a>,
    /// Whether plain weights must give the bits of packed ones, which do not depend on the other rows of the call.
    pub is_batch_invariant: bool,
    /// What turns the accumulators into the output.
    pub epilogue: Epilogue<'a>,
}

/// Whether the machine's int8 kernel multiplies four bytes in each lane at once.
pub fn has_quad_dot(machine: &Machine) -> bool {
    let kernel = Registry::new(machine.isa).find(Activations::Int8, RhsFormat::Int8, u8::MAX);
    kernel.is_some_and(|kernel| kernel.lhs == LhsFormat::I8x4)
}

/// Checks and packs weights for the kernels of `machine`.
pub fn pack(machine: &Machine, weights: &PlainWeights<'_>, lifetime: Lifetime) -> Result<Packed> {
    Packer::new(machine, weights, weights.matrix.cols(), Destination::Allocated(lifetime))?.whole(weights)
}

/// Checks and computes a GEMM.
pub fn multiply(machine: &Machine, request: &Request<'_>, output: &mut MatrixMut<'_>) -> Result<KernelInfo> {
    // SAFETY: the inputs are borrowed views, and the output is borrowed exclusively.
    unsafe { call::run(Kernels::of(machine), machine, request, &output.as_matrix()) }
}
