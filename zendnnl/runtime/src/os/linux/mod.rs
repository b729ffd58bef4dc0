//! Linux.

mod cpus;
mod fork;
mod openmp;
mod pages;
mod per_thread;
mod thread;
mod topology;

use std::fs::File;
use std::io::Write;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;

pub use cpus::Cpus;
pub use fork::{lost_threads_in_fork, process_id, watch_forks};
pub use pages::{address_space_left, prefer_huge_pages};
pub use per_thread::PerThread;
pub use thread::Thread;

/// Writes text without taking the lock of Rust's own handle, which a `fork` could leave held.
pub fn write_to_standard_error(text: &str) {
    // SAFETY: the descriptor is only written to, and never closed.
    let mut output = ManuallyDrop::new(unsafe { File::from_raw_fd(libc::STDERR_FILENO) });
    let _ = output.write_all(text.as_bytes());
}
