//! What is particular to an operating system.

#[cfg(not(target_arch = "x86_64"))]
mod cpu_info;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "other.rs")]
mod system;

#[cfg(not(target_arch = "x86_64"))]
pub use cpu_info::data_cache;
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
