//! What the system calls the CPU.

/// The CPU's name and ID numbers. Arm has only the numbers: its implementer and part.
#[cfg(target_os = "linux")]
pub fn cpu_name() -> Option<String> {
    use procfs_core::{CpuInfo, FromRead};

    let info = CpuInfo::from_file("/proc/cpuinfo").ok()?;
    let numbers = ["cpu family", "model", "CPU implementer", "CPU part"]
        .into_iter()
        .filter_map(|name| Some(format!("{name} {}", info.get_field(0, name)?)));
    info.model_name(0).map(String::from).into_iter().chain(numbers).reduce(|all, one| format!("{all}, {one}"))
}

/// The CPU's name.
#[cfg(not(target_os = "linux"))]
pub fn cpu_name() -> Option<String> {
    let mut system = sysinfo::System::new();
    system.refresh_cpu_list(sysinfo::CpuRefreshKind::nothing());
    Some(system.cpus().first()?.brand().trim().into())
}
