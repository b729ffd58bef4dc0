//! The caches of an Arm CPU, as Linux and Android describe them.

/// The size of the first CPU's L1, L2 or other data cache.
pub fn data_cache(level: u8) -> Option<usize> {
    std::fs::read_dir("/sys/devices/system/cpu/cpu0/cache").ok()?.flatten().find_map(|cache| {
        let read = |name: &str| std::fs::read_to_string(cache.path().join(name)).ok();
        let is_wanted = read("level")?.trim().parse() == Ok(level) && read("type")?.trim() != "Instruction";
        let kib = read("size")?.trim().strip_suffix('K')?.parse::<usize>().ok()?;
        is_wanted.then(|| kib.saturating_mul(1024))
    })
}
