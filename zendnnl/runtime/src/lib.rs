//! Threads, scratch memory and CPU facts for zendnnl.
//!
//! This crate is internal: only what the `zendnnl` crate re-exports is stable.

mod buffer;
mod caches;
mod crew;
mod executor;
mod float_mode;
mod os;
mod scratch;

pub use buffer::AlignedBuffer;
pub use caches::Caches;
pub use executor::{Executor, ParallelFor, Tasks};
pub use os::{available_memory, cpu_name};
