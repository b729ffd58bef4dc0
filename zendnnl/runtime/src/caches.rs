//! The sizes of a core's caches.

use crate::Lazy;
#[cfg(not(target_arch = "x86_64"))]
use crate::os::data_cache;

/// The data caches of one core, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caches {
    /// The first-level data cache.
    pub l1: usize,
    /// The second-level cache.
    pub l2: usize,
}

impl Caches {
    /// What is assumed of a CPU that does not say.
    const TYPICAL: Self = Self { l1: 32 << 10, l2: 512 << 10 };

    /// The caches of this CPU. The answer is kept, as CPUID is slow in a virtual machine.
    pub fn detect() -> Self {
        static DETECTED: Lazy<Caches> = Lazy::new(|| {
            // Hypervisors report all sorts, and these sizes set the size of scratch memory.
            let l1 = data_cache(1).map_or(Caches::TYPICAL.l1, |bytes| bytes.clamp(16 << 10, 128 << 10));
            let l2 = data_cache(2).map_or(Caches::TYPICAL.l2, |bytes| bytes.clamp(128 << 10, 2 << 20));
            Caches { l1, l2 }
        });
        *DETECTED
    }
}

#[cfg(target_arch = "x86_64")]
fn data_cache(level: u8) -> Option<usize> {
    let mut caches = raw_cpuid::CpuId::new().get_cache_parameters()?;
    let cache = caches.find(|c| c.level() == level && c.cache_type() != raw_cpuid::CacheType::Instruction)?;
    Some(
        cache.associativity() * cache.physical_line_partitions() * cache.coherency_line_size() * cache.sets(),
    )
}
