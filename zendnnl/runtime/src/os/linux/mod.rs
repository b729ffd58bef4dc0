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

#[cfg(not(target_arch = "x86_64"))]
pub use super::sysfs::data_cache;

/// Writes text without taking the lock of Rust's own handle, which a `fork` could leave held.
pub fn write_to_standard_error(text: &str) {
    // SAFETY: the descriptor is only written to, and never closed.
    let mut output = ManuallyDrop::new(unsafe { File::from_raw_fd(libc::STDERR_FILENO) });
    let _ = output.write_all(text.as_bytes());
}

/// Asks for AMX's registers, as the kernel's `Documentation/arch/x86/xstate.rst` describes. They make each signal's frame
/// 8 KiB larger, so it refuses if a thread's alternate signal stack is too small for that.
pub fn request_tile_registers() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        const ARCH_REQ_XCOMP_PERM: libc::c_ulong = 0x1023;
        const XFEATURE_XTILEDATA: libc::c_ulong = 18;
        // SAFETY: this request takes only numbers.
        unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}
