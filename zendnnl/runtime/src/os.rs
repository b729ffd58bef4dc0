//! What is particular to an operating system.

use std::io::Write;
use std::num::NonZero;
use std::path::Path;

/// The CPUs that a thread may use.
#[derive(Clone, Copy)]
pub struct Cpus {
    /// How many, within its affinity mask and its cgroup's quota.
    pub count: usize,
    #[cfg(target_os = "linux")]
    mask: Option<libc::cpu_set_t>,
}

impl Cpus {
    /// Those of this thread.
    pub fn current() -> Self {
        Self {
            count: std::thread::available_parallelism().map_or(1, NonZero::get),
            #[cfg(target_os = "linux")]
            // SAFETY: zeros are an empty set, and the size is its own.
            mask: unsafe {
                let mut mask = std::mem::zeroed();
                (libc::sched_getaffinity(0, size_of_val(&mask), &mut mask) == 0).then_some(mask)
            },
        }
    }

    /// Lets this thread run on these, as far as the system allows.
    pub fn adopt(&self) {
        #[cfg(target_os = "linux")]
        if let Some(mask) = &self.mask {
            // SAFETY: the size is that of the set.
            unsafe { libc::sched_setaffinity(0, size_of_val(mask), mask) };
        }
    }
}

/// Has the thread that forks call `before`, and then `after` in both processes.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub fn around_fork(before: extern "C" fn(), after: extern "C" fn()) {
    #[cfg(target_os = "linux")]
    // SAFETY: the functions may be called at any time.
    unsafe {
        libc::pthread_atfork(Some(before), Some(after), Some(after));
    }
}

/// Writes text without taking the lock of Rust's own handle, which a `fork` could leave held.
pub fn write_to_standard_error(text: &str) {
    #[cfg(target_os = "linux")]
    // SAFETY: the descriptor is only written to, and never closed.
    let mut output =
        std::mem::ManuallyDrop::new(unsafe { <std::fs::File as std::os::fd::FromRawFd>::from_raw_fd(2) });
    #[cfg(not(target_os = "linux"))]
    let mut output = std::io::stderr();
    let _ = output.write_all(text.as_bytes());
}

/// The size of a huge page, where pages have 4 KiB.
pub const HUGE_PAGE: usize = 2 << 20;

/// Asks for huge pages behind the part of a range that whole ones would cover, so that no memory
/// is wasted. Streaming weights through small pages misses the TLB every 4 KiB.
#[cfg(target_os = "linux")]
pub fn prefer_huge_pages(start: *mut u8, bytes: usize) {
    let skipped = start.align_offset(HUGE_PAGE);
    let covered = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if covered > 0 {
        // SAFETY: this advice changes no contents, and a refusal is harmless.
        unsafe { libc::madvise(start.wrapping_add(skipped).cast(), covered, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
pub fn prefer_huge_pages(_start: *mut u8, _bytes: usize) {}

/// Pages straight from the system, to which they go back.
#[derive(Debug)]
pub struct Mapping {
    pub start: *mut u8,
    #[cfg(target_os = "linux")]
    bytes: usize,
}

impl Mapping {
    #[cfg(target_os = "linux")]
    pub fn new(bytes: usize) -> Option<Self> {
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the system chooses addresses that are not in use.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, kind, -1, 0) };
        (start != libc::MAP_FAILED).then(|| Self { start: start.cast(), bytes })
    }

    #[cfg(not(target_os = "linux"))]
    pub fn new(_bytes: usize) -> Option<Self> {
        None
    }
}

#[cfg(target_os = "linux")]
impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the pages are its own.
        unsafe { libc::munmap(self.start.cast(), self.bytes) };
    }
}

/// The bytes that this process could take now without swapping or passing a limit, if that is known.
/// The kernel would also give up the pages of mapped files, but they may be a model that is in use.
pub fn available_memory() -> Option<usize> {
    let kib = |path: &str, name: &str| Some(number_after(name, path)?.saturating_mul(1024));
    let in_system = kib("/proc/meminfo", "MemAvailable:")?;
    let mapped = kib("/proc/self/status", "RssFile:").unwrap_or(0);
    let resident = room_in_cgroups().unwrap_or(usize::MAX).min(in_system).saturating_sub(mapped);
    let addresses = number_after("Max address space", "/proc/self/limits").unwrap_or(usize::MAX);
    Some(resident.min(addresses.saturating_sub(kib("/proc/self/status", "VmSize:").unwrap_or(0))))
}

/// The least that is left under the memory limit of this process's cgroup, or of one above it.
fn room_in_cgroups() -> Option<usize> {
    let memberships = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let rooms = memberships.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        // For v2 and v1: the folder, the limit, and the line of `memory.stat` for what cannot be dropped.
        let (root, limit, used) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max", "anon "),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss "),
            _ => return None,
        };
        let room = |group: &Path| {
            let read = |name, file| number_after(name, &format!("{root}{}/{file}", group.display()));
            Some(read("", limit)?.saturating_sub(read(used, "memory.stat")?))
        };
        Path::new(group).ancestors().filter_map(room).min()
    });
    rooms.min()
}

/// The number that follows a name at the start of a line in a file.
fn number_after(name: &str, path: &str) -> Option<usize> {
    let text = std::fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

/// The bytes in the first CPU's data cache of a level. Only x86 lets a program ask the CPU itself.
#[cfg(not(target_arch = "x86_64"))]
pub fn data_cache(level: u8) -> Option<usize> {
    std::fs::read_dir("/sys/devices/system/cpu/cpu0/cache").ok()?.flatten().find_map(|cache| {
        let read = |name: &str| std::fs::read_to_string(cache.path().join(name)).ok();
        let is_wanted = read("level")?.trim().parse() == Ok(level) && read("type")?.trim() != "Instruction";
        let kib = read("size")?.trim().strip_suffix('K')?.parse::<usize>().ok()?;
        is_wanted.then(|| kib.saturating_mul(1024))
    })
}

/// What the system calls the CPU. On Arm, that is the numbers of its maker and its design.
pub fn cpu_name() -> Option<String> {
    const FIELDS: [&str; 5] = ["model name", "cpu family", "model", "CPU implementer", "CPU part"];
    let text = std::fs::read_to_string("/proc/cpuinfo").ok()?;
    let field = |name: &str| {
        let (_, value) =
            text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name)?;
        Some(if name == FIELDS[0] { value.trim().to_owned() } else { format!("{name} {}", value.trim()) })
    };
    FIELDS.into_iter().filter_map(field).reduce(|all, one| format!("{all}, {one}"))
}
