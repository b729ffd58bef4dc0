//! The address space: the size of its pages, and its limits.

use std::io::Read;

use crate::os::HUGE_PAGE;

/// Asks for huge pages for the part of a range that whole huge pages cover, so that no memory
/// is wasted. Streaming weights through small pages misses the TLB every 4 KiB.
pub fn prefer_huge_pages(start: *mut u8, bytes: usize) {
    let skipped = start.align_offset(HUGE_PAGE);
    let covered = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if covered > 0 {
        // SAFETY: this advice changes no contents, and a refusal is harmless.
        unsafe { libc::madvise(start.wrapping_add(skipped).cast(), covered, libc::MADV_HUGEPAGE) };
    }
}

/// The bytes that can still be mapped under `RLIMIT_AS` and `RLIMIT_DATA`, if either is set.
/// It allocates nothing, as memory may already be exhausted.
pub fn address_space_left() -> Option<usize> {
    let left = |(resource, field)| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: `limit` is writable.
        unsafe { libc::getrlimit(resource, &mut limit) };
        (limit.rlim_cur != libc::RLIM_INFINITY)
            .then(|| (limit.rlim_cur as usize).saturating_sub(bytes_in_statm(field).unwrap_or(0)))
    };
    [(libc::RLIMIT_AS, 0), (libc::RLIMIT_DATA, 5)].into_iter().filter_map(left).min()
}

fn bytes_in_statm(field: usize) -> Option<usize> {
    let mut text = [0; 256];
    let length = std::fs::File::open("/proc/self/statm").ok()?.read(&mut text).ok()?;
    let pages: usize = str::from_utf8(&text[..length]).ok()?.split(' ').nth(field)?.parse().ok()?;
    // SAFETY: this only reads a constant of the system.
    pages.checked_mul(unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize)
}
