//! Plain scalar versions of zendnnl's operators, in `f64`, with the error that each result may have.
//!
//! They share no arithmetic with the kernels. Tests and benchmarks check results against them.
//!
//! This crate is internal: only what the `zendnnl` crate re-exports is stable.

#![forbid(unsafe_code)]

pub mod attention;
mod binary;
pub mod compare;
pub mod elementwise;
pub mod eltwise;
pub mod embedding;
mod epilogue;
mod estimate;
pub mod experts;
mod lines;
mod matmul;
pub mod norm;
mod output;
mod quantization;
pub mod reorder;
pub mod rotary;
pub mod softmax;
pub mod window;

pub use estimate::Estimate;
pub use lines::Verdict;
pub use matmul::{Data, Matmul};
pub use output::Mismatch;
