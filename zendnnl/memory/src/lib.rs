//! What the system says of this process's memory. The library itself never asks, so this is a crate of its own.
//!
//! This crate is internal: only what the `zendnnl` crate re-exports is stable.

#[cfg(target_os = "linux")]
mod available;
#[cfg(target_os = "linux")]
mod mapped_file;

#[cfg(target_os = "linux")]
pub use available::available_memory;
#[cfg(target_os = "linux")]
pub use mapped_file::MappedFile;

/// The bytes that this process could take now without swapping, if that is known.
#[cfg(not(target_os = "linux"))]
pub fn available_memory() -> Option<usize> {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    usize::try_from(system.available_memory()).ok().filter(|&bytes| bytes > 0)
}
