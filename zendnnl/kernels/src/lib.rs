//! The CPU kernels of zendnnl.
//!
//! Everything exported here is free of generics, so that it is compiled once, in this crate.
//!
//! This crate is internal: only what the `zendnnl` crate re-exports is stable.

mod eltwise;
pub mod gemm;
mod rows;
mod split;

use zendnnl_runtime::{Caches, Executor};
use zendnnl_simd::Level;

/// What a kernel may use.
#[derive(Debug)]
pub struct Machine {
    /// The instruction set.
    pub level: Level,
    /// The caches that blocks are sized for.
    pub caches: Caches,
    /// The threads.
    pub executor: Executor,
}
