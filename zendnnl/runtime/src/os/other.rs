//! Android, and any system that has no module of its own.

use std::num::NonZero;

use super::Affinity;
pub use super::portable::*;
#[cfg(not(target_arch = "x86_64"))]
pub use super::sysfs::data_cache;
use crate::placement::Places;

#[derive(Clone, Copy)]
pub struct Cpus {
    pub count: usize,
}

impl Cpus {
    pub fn of(_: Affinity) -> Self {
        Self { count: std::thread::available_parallelism().map_or(1, NonZero::get) }
    }

    pub fn places(&self) -> Places {
        Places::new()
    }

    pub fn only(&self, cpus: &[usize]) -> Self {
        Self { count: cpus.len() }
    }

    /// Gets a new worker ready to run on them.
    pub(super) fn adopt(&self) {}
}

pub fn request_tile_registers() -> bool {
    false
}
