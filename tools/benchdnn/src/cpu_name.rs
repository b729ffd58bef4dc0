//! What the system calls the CPU.

use procfs_core::{CpuInfo, FromRead};

/// The CPU's name and ID numbers. Arm has only the numbers: its implementer and part.
pub fn cpu_name() -> Option<String> {
    let info = CpuInfo::from_file("/proc/cpuinfo").ok()?;
    let numbers = ["cpu family", "model", "CPU implementer", "CPU part"]
        .into_iter()
        .filter_map(|name| Some(format!("{name} {}", info.get_field(0, name)?)));
    info.model_name(0).map(String::from).into_iter().chain(numbers).reduce(|all, one| format!("{all}, {one}"))
}
