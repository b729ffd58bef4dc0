//! What a planner needs to know of a core, beyond its instructions.

use crate::Lazy;
#[cfg(not(target_arch = "x86_64"))]
use crate::os::data_cache;

/// One core of a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Core {
    /// The bytes in its first-level data cache.
    pub l1: usize,
    /// The bytes in its second-level cache.
    pub l2: usize,
    /// Its design.
    pub design: Design,
}

/// The designs that are known to want other choices than the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Design {
    /// AMD's Zen 3. Its second-level cache is small, but the third keeps up with a tile.
    Zen3,
    /// AMD's Zen 4. A product of 512 bits takes it two cycles, which leaves time to load and to decode.
    Zen4,
    /// AMD's Zen 5. It has pipes to spare for decoding, and reads fastest from one stream, fetched ahead.
    Zen5,
    /// Any other.
    Other,
}

impl Core {
    /// What is assumed of a CPU that does not say.
    const TYPICAL: Self = Self { l1: 32 << 10, l2: 512 << 10, design: Design::Other };

    /// A core of this CPU. The answer is kept, as CPUID is slow in a virtual machine.
    pub fn detect() -> Self {
        static DETECTED: Lazy<Core> = Lazy::new(|| {
            // Hypervisors report all sorts, and these sizes set the size of scratch memory.
            let l1 = data_cache(1).map_or(Core::TYPICAL.l1, |bytes| bytes.clamp(16 << 10, 128 << 10));
            let l2 = data_cache(2).map_or(Core::TYPICAL.l2, |bytes| bytes.clamp(128 << 10, 2 << 20));
            Core { l1, l2, design: design() }
        });
        *DETECTED
    }
}

#[cfg(target_arch = "x86_64")]
fn design() -> Design {
    let cpu = raw_cpuid::CpuId::new();
    let is_amd = cpu.get_vendor_info().is_some_and(|vendor| vendor.as_str() == "AuthenticAMD");
    match cpu.get_feature_info().filter(|_| is_amd).map(|info| info.family_id()) {
        // Of the two designs in this family, only the later has AVX-512.
        Some(0x19) if cpu.get_extended_feature_info().is_some_and(|features| features.has_avx512f()) => {
            Design::Zen4
        }
        Some(0x19) => Design::Zen3,
        Some(0x1a) => Design::Zen5,
        _ => Design::Other,
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn design() -> Design {
    Design::Other
}

#[cfg(target_arch = "x86_64")]
fn data_cache(level: u8) -> Option<usize> {
    let mut caches = raw_cpuid::CpuId::new().get_cache_parameters()?;
    let cache = caches.find(|c| c.level() == level && c.cache_type() != raw_cpuid::CacheType::Instruction)?;
    Some(
        cache.associativity() * cache.physical_line_partitions() * cache.coherency_line_size() * cache.sets(),
    )
}
