//! Which CPUs share a core, an L3 cache and a NUMA node, from sysfs.
//!
//! The kernel's `Documentation/ABI` describes the files, in `sysfs-devices-system-cpu` and `sysfs-devices-node`.

use std::collections::BTreeMap;
use std::path::Path;

use crate::Lazy;
use crate::placement::{Place, Places};

/// Every CPU that is online, or none if sysfs is hidden.
pub static PLACES: Lazy<Places> = Lazy::new(|| read(Path::new("/sys/devices/system")));

fn read(system: &Path) -> Places {
    let cpus = list(&system.join("cpu/online"));
    let folder = |cpu| system.join(format!("cpu/cpu{cpu}"));
    let cores = parts(&cpus, |cpu| list(&folder(cpu).join("topology/thread_siblings_list")));
    let caches = parts(&cpus, |cpu| {
        let caches = (0..).map(|index| folder(cpu).join(format!("cache/index{index}")));
        let l3 = caches.take_while(|cache| cache.exists()).find(|cache| list(&cache.join("level")) == [3]);
        l3.map_or_else(|| cpus.clone(), |cache| list(&cache.join("shared_cpu_list")))
    });
    let mut nodes = BTreeMap::new();
    for node in list(&system.join("node/online")) {
        nodes.extend(
            list(&system.join(format!("node/node{node}/cpulist"))).into_iter().map(|cpu| (cpu, node)),
        );
    }
    let place =
        |cpu| Place { node: nodes.get(&cpu).copied().unwrap_or(0), l3: caches[&cpu], core: cores[&cpu] };
    cpus.iter().map(|&cpu| (cpu, place(cpu))).collect()
}

/// For each CPU, the first of those that share some part with it. Each part is asked about once.
fn parts(cpus: &[usize], sharers: impl Fn(usize) -> Vec<usize>) -> BTreeMap<usize, usize> {
    let mut firsts = BTreeMap::new();
    for &cpu in cpus {
        if !firsts.contains_key(&cpu) {
            firsts.extend(sharers(cpu).into_iter().chain([cpu]).map(|sharer| (sharer, cpu)));
        }
    }
    firsts
}

/// The numbers in a file such as `0-3,8`. A file that is missing has none.
fn list(path: &Path) -> Vec<usize> {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse::<usize>().ok()?..=last.parse().ok()?)
    };
    std::fs::read_to_string(path).unwrap_or_default().trim().split(',').filter_map(range).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::placement::cores;

    fn read_files(name: &str, files: impl IntoIterator<Item = (String, String)>) -> Places {
        let root = std::env::temp_dir().join(format!("zendnnl-{name}-{}", std::process::id()));
        for (path, text) in files {
            std::fs::create_dir_all(root.join(&path).parent().unwrap()).unwrap();
            std::fs::write(root.join(path), text + "\n").unwrap();
        }
        let places = read(&root);
        std::fs::remove_dir_all(root).unwrap();
        places
    }

    #[test]
    fn two_sockets_of_two_caches_with_two_threads_to_a_core() {
        // CPU 15 is offline, and node 3 has only memory.
        let lists = [
            ("cpu/online", "0-14"),
            ("node/online", "0,2-3"),
            ("node/node0/cpulist", "0-3,8-11"),
            ("node/node2/cpulist", "4-7,12-14"),
            ("node/node3/cpulist", ""),
        ];
        let of_cpu = |cpu: usize| {
            let (core, first) = (cpu % 8, cpu % 8 / 2 * 2);
            let siblings = if core == 7 { "7".into() } else { format!("{core},{}", core + 8) };
            let l3 = format!("{first}-{},{}-{}", first + 1, first + 8, (first + 9).min(14));
            [
                ("topology/thread_siblings_list", siblings.clone()),
                ("cache/index0/level", "2".into()),
                ("cache/index0/shared_cpu_list", siblings),
                ("cache/index1/level", "3".into()),
                ("cache/index1/shared_cpu_list", l3),
            ]
            .map(|(path, text)| (format!("cpu/cpu{cpu}/{path}"), text))
        };
        let files =
            lists.map(|(path, text)| (path.into(), text.into())).into_iter().chain((0..15).flat_map(of_cpu));
        let expected = |cpu| (cpu, Place { node: cpu % 8 / 4 * 2, l3: cpu % 8 / 2 * 2, core: cpu % 8 });
        assert_eq!(read_files("sockets", files), (0..15).map(expected).collect());
    }

    #[test]
    fn with_nothing_known_each_cpu_is_a_core_and_all_are_neighbours() {
        let places = read_files("bare", [("cpu/online".into(), "0-2".into())]);
        assert!(cores(places.values()) == 3 && places.values().all(|place| (place.node, place.l3) == (0, 0)));
    }
}
