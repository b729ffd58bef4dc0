//! What Linux says of this process's memory. The library itself never asks, so this is a crate of its own.
//!
//! This crate is internal: only what the `zendnnl` crate re-exports is stable.

mod available;
#[cfg(target_os = "linux")]
mod mapped_file;

pub use available::available_memory;
#[cfg(target_os = "linux")]
pub use mapped_file::MappedFile;
