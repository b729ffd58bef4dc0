//! What is particular to an operating system.

use std::num::NonZero;

/// The CPUs that this thread may use, within its affinity mask and its cgroup's quota.
pub fn usable_cpus() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

/// Asks for huge pages behind the part of a range that whole ones would cover, so that no memory
/// is wasted. Streaming weights through small pages misses the TLB every 4 KiB.
#[cfg(target_os = "linux")]
pub fn prefer_huge_pages(start: *mut u8, bytes: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = start.align_offset(HUGE_PAGE);
    let covered = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if covered > 0 {
        // SAFETY: this advice changes no contents, and a refusal is harmless.
        unsafe { libc::madvise(start.wrapping_add(skipped).cast(), covered, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
pub fn prefer_huge_pages(_start: *mut u8, _bytes: usize) {}
