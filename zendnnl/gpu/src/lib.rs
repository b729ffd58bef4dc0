//! Runs a chain of zendnnl's element-wise functions as one kernel, on the caller's own OpenCL queue and buffers.
//!
//! The functions are those of `include/zendnnl_device.h`. The driver is loaded at run time. Nothing else in zendnnl
//! depends on this crate, and only its C interface is stable.

mod c_api;
mod chain;
mod runner;

pub use chain::{Chain, MAX_OPERANDS, Step};
pub use runner::Runner;
