//! Threads, scratch memory and CPU facts for zendnnl.
//!
//! This crate is internal: only what the `zendnnl` crate re-exports is stable.

mod buffer;
mod caches;
mod crew;
mod executor;
mod float_mode;
mod lazy;
mod os;
mod scratch;
mod seats;

pub use buffer::AlignedBuffer;
pub use caches::Caches;
pub use executor::{Executor, ParallelFor, Tasks};
pub use lazy::Lazy;
pub use os::{around_fork, available_memory, cpu_name, write_to_standard_error};
