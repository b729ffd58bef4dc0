//! How much memory is left for this process.

use std::path::Path;

use procfs_core::process::Status;
use procfs_core::{FromRead, Meminfo, ProcessCGroup, ProcessCGroups};
use zendnnl_runtime::address_space_left;

/// The bytes that this process could take now without swapping or passing a limit, if that is known.
/// The kernel would also give up the pages of mapped files, but they may be a model that is in use.
pub fn available_memory() -> Option<usize> {
    let in_system = Meminfo::from_file("/proc/meminfo").ok()?.mem_available? as usize;
    let mapped_kib = Status::from_file("/proc/self/status").ok().and_then(|status| status.rssfile);
    let mapped = (mapped_kib.unwrap_or(0) as usize).saturating_mul(1024);
    let memberships = ProcessCGroups::from_file("/proc/self/cgroup").map(|all| all.0).unwrap_or_default();
    let read = |file: &Path| std::fs::read_to_string(Path::new("/sys/fs/cgroup").join(file)).ok();
    let in_cgroups = left_in_cgroups(&memberships, read).unwrap_or(usize::MAX);
    Some(in_cgroups.min(in_system).saturating_sub(mapped).min(address_space_left().unwrap_or(usize::MAX)))
}

/// The least that is left under the memory limits of the cgroups in `memberships`, and of those above them.
/// The sysinfo crate reads neither `memory.high` nor any cgroup below the root.
fn left_in_cgroups(memberships: &[ProcessCGroup], read: impl Fn(&Path) -> Option<String>) -> Option<usize> {
    let in_hierarchy = |ProcessCGroup { controllers, pathname, .. }: &ProcessCGroup| {
        // For v2 and v1: the folder, the limits, and the lines of `memory.stat` for what cannot be dropped.
        // Past `memory.high` the kernel throttles a process. It counts shared memory among the files.
        let (folder, limits, used): (_, &[_], _) = match controllers[..] {
            [] => ("", &["memory.max", "memory.high"], ["anon ", "shmem "]),
            _ if controllers.iter().any(|name| name == "memory") => {
                ("memory", &["memory.limit_in_bytes"], ["total_rss ", "total_shmem "])
            }
            _ => return None,
        };
        let in_group = |group: &Path| {
            let number =
                |name, file: &str| number_after(name, &read(&Path::new(folder).join(group).join(file))?);
            let limit = limits.iter().filter_map(|file| number("", file)).min()?;
            let used = used.iter().filter_map(|name| number(name, "memory.stat"));
            Some(used.fold(limit, usize::saturating_sub))
        };
        Path::new(pathname.trim_start_matches('/')).ancestors().filter_map(in_group).min()
    };
    memberships.iter().filter_map(in_hierarchy).min()
}

/// The number that follows a name at the start of a line.
fn number_after(name: &str, text: &str) -> Option<usize> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn left(memberships: &str, files: &[(&str, &str)]) -> Option<usize> {
        left_in_cgroups(&ProcessCGroups::from_read(memberships.as_bytes()).unwrap().0, |path| {
            Some(files.iter().find(|file| path == Path::new(file.0))?.1.into())
        })
    }

    #[test]
    fn the_lower_of_max_and_high_binds() {
        let cases = [("900", "max", Some(800)), ("max", "500", Some(400)), ("900", "500", Some(400))];
        for (max, high, expected) in cases.into_iter().chain([("max", "max", None), ("max", "50", Some(0))]) {
            let files = [("a/memory.max", max), ("a/memory.high", high), ("a/memory.stat", "anon 100\n")];
            assert_eq!(left("0::/a\n", &files), expected, "{max} and {high}");
        }
    }

    #[test]
    fn shared_memory_is_used_memory_and_the_page_cache_is_not() {
        let stat = "anon_thp 7\nanon 100\nfile 700\nshmem_thp 7\nshmem 300\n";
        assert_eq!(left("0::/\n", &[("memory.max", "1000"), ("memory.stat", stat)]), Some(600));

        let stat = "total_cache 700\ntotal_rss 100\ntotal_rss_huge 7\ntotal_shmem 300\n";
        let files = [("memory/a/memory.limit_in_bytes", "1000"), ("memory/a/memory.stat", stat)];
        assert_eq!(left("3:cpu:/b\n2:memory:/a\n0::/\n", &files), Some(600));
    }

    #[test]
    fn a_parents_limit_binds_with_what_all_its_children_use() {
        let files = [
            ("a/memory.high", "1000"),
            ("a/memory.stat", "anon 500\nshmem 400\n"),
            ("a/b/memory.max", "600"),
            ("a/b/memory.stat", "anon 50\nshmem 0\n"),
        ];
        assert_eq!(left("0::/a/b\n", &files), Some(100));
    }
}
