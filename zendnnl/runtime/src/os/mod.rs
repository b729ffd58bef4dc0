//! What is particular to an operating system. Each has a module with the same items. Only x86 lets a program ask the CPU
//! itself for the sizes of its caches, so elsewhere those include `data_cache`.

#[cfg(not(target_os = "linux"))]
mod portable;
#[cfg(not(any(target_arch = "x86_64", target_vendor = "apple", windows)))]
mod sysfs;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_vendor = "apple", path = "apple.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
#[cfg_attr(not(any(target_os = "linux", target_vendor = "apple", windows)), path = "other.rs")]
mod system;

pub use system::*;

/// The size of a huge page, where pages have 4 KiB.
pub const HUGE_PAGE: usize = 2 << 20;

/// Whose affinity mask a thread pool takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Affinity {
    /// The calling thread's, so that a host can make a pool for each socket.
    #[default]
    Thread,
    /// The main thread's too, for a pool that the whole process shares, whichever thread happens to make it.
    Process,
}

/// The number of hardware threads that an affinity mask allows, which is the size of OpenMP's own default team.
pub fn usable_cpus(affinity: Affinity) -> usize {
    Cpus::of(affinity).count
}
