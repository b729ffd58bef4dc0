//! Which CPU this is, and the sizes of its caches.

use crate::Lazy;
#[cfg(not(target_arch = "x86_64"))]
use crate::os::data_cache;

/// What a core says about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuId {
    /// Who made it.
    pub vendor: Vendor,
    /// The family from CPUID, with its extension. It is 0 on other architectures than x86.
    pub family: u8,
    /// The model within that family, with its extension.
    pub model: u8,
    /// Whether CPUID lists AVX-512, usable or not. It tells apart some CPUs of one family.
    pub has_avx512: bool,
    /// Whether it lists AMX, with 8 bits and bf16.
    pub has_amx: bool,
    /// The bytes in its L1 data cache, if it says.
    pub l1: Option<usize>,
    /// The bytes in its L2 cache, if it says.
    pub l2: Option<usize>,
}

/// The maker of a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    /// AMD.
    Amd,
    /// Intel.
    Intel,
    /// Any other.
    Other,
}

impl CpuId {
    const UNKNOWN: Self = Self {
        vendor: Vendor::Other,
        family: 0,
        model: 0,
        has_avx512: false,
        has_amx: false,
        l1: None,
        l2: None,
    };

    /// A core of this CPU. The answer is kept, as CPUID is slow in a virtual machine.
    pub fn detect() -> Self {
        static DETECTED: Lazy<CpuId> =
            Lazy::new(|| CpuId { l1: data_cache(1), l2: data_cache(2), ..identify() });
        *DETECTED
    }
}

/// Asks for the use of AMX in every thread of this process, and returns whether that is granted.
pub fn request_amx() -> bool {
    CpuId::detect().has_amx && crate::os::request_tile_registers()
}

#[cfg(target_arch = "x86_64")]
fn identify() -> CpuId {
    let cpu = raw_cpuid::CpuId::new();
    let vendor = match cpu.get_vendor_info().as_ref().map(raw_cpuid::VendorInfo::as_str) {
        Some("AuthenticAMD") => Vendor::Amd,
        Some("GenuineIntel") => Vendor::Intel,
        _ => Vendor::Other,
    };
    let (family, model) = cpu.get_feature_info().map_or((0, 0), |info| (info.family_id(), info.model_id()));
    let (has_avx512, has_amx) = cpu.get_extended_feature_info().map_or((false, false), |features| {
        (
            features.has_avx512f(),
            features.has_amx_tile() && features.has_amx_int8() && features.has_amx_bf16(),
        )
    });
    CpuId { vendor, family, model, has_avx512, has_amx, ..CpuId::UNKNOWN }
}

#[cfg(not(target_arch = "x86_64"))]
fn identify() -> CpuId {
    CpuId::UNKNOWN
}

#[cfg(target_arch = "x86_64")]
fn data_cache(level: u8) -> Option<usize> {
    let mut caches = raw_cpuid::CpuId::new().get_cache_parameters()?;
    let cache = caches.find(|c| c.level() == level && c.cache_type() != raw_cpuid::CacheType::Instruction)?;
    Some(
        cache.associativity() * cache.physical_line_partitions() * cache.coherency_line_size() * cache.sets(),
    )
}
