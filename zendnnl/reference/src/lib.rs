//! Plain scalar versions of zendnnl's operators, in `f64`, with the error that each result may have.
//!
//! They share no arithmetic with the kernels. Tests and benchmarks check results against them.
//!
//! This crate is internal: only what the `zendnnl` crate re-exports is stable.

#![forbid(unsafe_code)]

pub mod eltwise;
mod estimate;
pub mod experts;
mod matmul;
mod output;
mod quantization;
pub mod reorder;

pub use estimate::Estimate;
pub use matmul::{Data, Matmul};
pub use output::Mismatch;
