//! Every operator other than matmul, written once over the vectors of `zendnnl_simd`.
//!
//! Each module checks its request, cuts the work into units, and hands an [`Operator`](zendnnl_util::parallel::Operator)
//! to [`zendnnl_util::parallel::run`]. [`rotary`] is the shortest example.
//!
//! Nothing that is exported is generic, so each kernel is compiled once, here.
//!
//! This crate is internal: only what the `zendnnl` crate re-exports is stable.

#![expect(
    clippy::needless_range_loop,
    reason = "loops with constant counts over indices keep arrays of vectors in registers"
)]

pub mod append;
pub mod attention;
pub mod batch_norm;
pub mod compare;
pub mod conv;
pub mod elementwise;
pub mod embedding;
pub mod experts;
mod f32_row;
pub mod norm;
pub mod pool;
pub mod reorder;
pub mod rotary;
pub mod softmax;
mod window_reduce;
