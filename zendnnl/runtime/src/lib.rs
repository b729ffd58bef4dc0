//! Threads, scratch memory and CPU facts for zendnnl.
//!
//! This crate is internal: only what the `zendnnl` crate re-exports is stable.

mod buffer;
mod cpu_core;
mod crew;
mod executor;
mod float_mode;
mod lazy;
mod os;
mod scratch;
mod seats;

pub use buffer::{AlignedBuffer, Lifetime};
pub use cpu_core::{Core, Design};
pub use executor::{Executor, ParallelFor, Tasks};
pub use lazy::Lazy;
pub use os::{around_fork, available_memory, cpu_name, write_to_standard_error};
