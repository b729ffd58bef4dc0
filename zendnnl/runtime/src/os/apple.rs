//! macOS and iOS. Apple's "Determining system capabilities" describes the names that `sysctl` takes.
//!
//! Performance level 0 is the fastest kind of core. The system places threads by itself, and gives no way to bind one.

use std::ffi::CStr;
use std::num::NonZero;

use super::Affinity;
pub use super::portable::*;
use crate::placement::{Place, Places};

#[derive(Clone, Copy)]
pub struct Cpus {
    pub count: usize,
}

impl Cpus {
    pub fn of(_: Affinity) -> Self {
        Self { count: std::thread::available_parallelism().map_or(1, NonZero::get) }
    }

    /// Only the performance cores. A parallel region would wait for its tasks on the others.
    pub fn places(&self) -> Places {
        let cores = number(c"hw.perflevel0.physicalcpu").or_else(|| number(c"hw.physicalcpu")).unwrap_or(0);
        (0..cores).map(|core| (core, Place { node: 0, l3: 0, core })).collect()
    }

    pub fn only(&self, cpus: &[usize]) -> Self {
        Self { count: cpus.len() }
    }

    /// Gets a new worker ready to run on them.
    pub(super) fn adopt(&self) {}
}

/// A performance core's L1 data cache, or its share of its cluster's L2.
#[cfg(not(target_arch = "x86_64"))]
pub fn data_cache(level: u8) -> Option<usize> {
    match level {
        1 => number(c"hw.perflevel0.l1dcachesize"),
        2 => Some(number(c"hw.perflevel0.l2cachesize")? / number(c"hw.perflevel0.cpusperl2")?),
        _ => None,
    }
}

/// No Mac has Intel's AMX.
pub fn request_tile_registers() -> bool {
    false
}

/// A value other than zero, of 32 or 64 bits. Every Apple CPU is little-endian, so either fits the same variable.
fn number(name: &CStr) -> Option<usize> {
    let (mut value, mut bytes) = (0usize, size_of::<usize>());
    // SAFETY: the name ends with a zero, `value` has that many bytes, and nothing is set.
    let status = unsafe {
        libc::sysctlbyname(name.as_ptr(), (&raw mut value).cast(), &mut bytes, std::ptr::null_mut(), 0)
    };
    (status == 0 && value > 0).then_some(value)
}
