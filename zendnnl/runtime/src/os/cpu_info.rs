//! What the system says of the CPU.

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
