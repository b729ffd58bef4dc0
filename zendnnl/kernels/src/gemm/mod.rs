//! Matrix multiplication.
//!
//! A [`plan`] cuts a product into tasks and blocks. The [`driver`] walks them, and hands each tile to
//! a [`micro`]-kernel, which accumulates, and then to the [`epilogue`], unless that has a [`shortcut`].
//! Storage, arithmetic and output are kept apart: [`source`] and [`pack`] absorb the first and the
//! epilogue the last, so the numbers of formats add instead of multiplying.
//!
//! Each sum is one chain of multiply-adds in the order of K, and a later block of K carries on from
//! the stored sum. So no choice of blocks, tiles or threads changes a bit of the result. The one
//! exception is [`dots`], which serves only weights that are not packed, unless the caller rules it out.
//!
//! Weights that are not packed come through a [`reader`]: into scratch memory a block at a time, or with a few
//! rows of A straight into the registers of an [`in_place`] micro-kernel.

/// A short loop, written out. One that the compiler leaves rolled keeps its sums in memory. It has up to
/// [`micro::MAX_ROWS`] turns, or one for each of the values that are listed.
///
/// The count is a constant, so that rustc drops the turns past it. LLVM would first inline all that they call.
macro_rules! unrolled {
    ($index:ident < $count:expr => $body:expr) => {
        unrolled!($index < $count => $body; 0 1 2 3 4 5)
    };
    ($index:ident < $count:expr => $body:expr; $($value:literal)+) => {{$(
        if const { $count > $value } {
            let $index: usize = $value;
            $body;
        }
    )+}};
}

mod arithmetic;
pub(crate) mod block;
pub mod brgemm;
mod corrections;
mod decode;
mod dots;
mod driver;
pub(crate) mod epilogue;
pub mod foreign;
mod gather;
pub mod group;
mod in_place;
mod kernel;
mod levels;
mod lookahead;
mod micro;
mod pack;
mod packed;
mod panels;
mod plan;
pub mod prepacked;
pub(crate) mod product;
mod quantize;
mod reader;
mod schedule;
mod share;
mod shortcut;
mod source;
mod tables;
#[cfg(test)]
mod tests;
mod wide;

use zendnnl_base::matmul::{Epilogue, PlainWeights, Source};
use zendnnl_base::{MatrixMut, Result};
use zendnnl_runtime::Lifetime;

use self::kernel::Family;
pub use self::packed::Packed;
use self::product::Product;
use crate::{Machine, Ran};

/// The right-hand operand.
#[derive(Clone, Copy, Debug)]
#[expect(clippy::large_enum_variant, reason = "a call must not allocate")]
pub enum Weights<'a> {
    /// As the caller stores it.
    Plain(PlainWeights<'a>),
    /// Packed beforehand.
    Packed(&'a Packed),
}

/// `epilogue(a · b)`, not yet checked.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// M×K.
    pub a: Source<'a>,
    /// Whether the matrix of `a` is only a stand-in for the output of an earlier step.
    pub follows: bool,
    /// K×N.
    pub b: Weights<'a>,
    /// Whether plain weights must give the bits of packed ones, which do not depend on the other rows of the call.
    pub is_batch_invariant: bool,
    /// What follows the sums.
    pub epilogue: Epilogue<'a>,
}

/// Checks and packs weights for the level of `machine`.
pub fn pack(machine: &Machine, weights: &PlainWeights<'_>, lifetime: Lifetime) -> Result<Packed> {
    Packed::new(Family::of(machine.level), &machine.executor, weights, lifetime)
}

/// Checks and computes a product.
pub fn multiply(machine: &Machine, request: &Request<'_>, output: &mut MatrixMut<'_>) -> Result<Ran> {
    let product = Product::new(machine, request, &output.as_matrix())?;
    // SAFETY: the output is borrowed exclusively.
    unsafe { product::run_all(machine, &mut [product]) }
}
