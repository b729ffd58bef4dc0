//! Windows.

mod cpus;
mod topology;

pub use cpus::Cpus;
pub(super) use cpus::stay_loaded;
#[cfg(not(target_arch = "x86_64"))]
pub use topology::data_cache;

pub use super::portable::*;

/// Windows grants AMX's registers to any thread that uses them, if it has enabled them at all.
pub fn request_tile_registers() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        /// The bits of XCR0 for the tiles' configuration and their data.
        const TILES: u64 = 0b11 << 17;
        // SAFETY: this only asks for a number.
        unsafe { windows_sys::Win32::System::Diagnostics::Debug::GetEnabledXStateFeatures() & TILES == TILES }
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}
