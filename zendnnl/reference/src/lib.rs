//! Plain scalar versions of zendnnl's operators, in `f64`, with the error that each result may have.
//!
//! They share no arithmetic with the kernels. Tests and benchmarks check results against them.
//!
//! This crate is internal: only what the `zendnnl` crate re-exports is stable.

#![forbid(unsafe_code)]

pub mod eltwise;
mod estimate;
mod matmul;

pub use estimate::{Estimate, Mismatch};
pub use matmul::{Data, Matmul};
