//! A row of tuning data for each microarchitecture. No other code knows one CPU from another.
//!
//! To tune for a new CPU, time it with each existing row (`ZENDNNL_MICROARCH=zen4`), copy the best one, and add it to
//! [`TUNINGS`]. No value here changes a bit of any result.

use zendnnl_base::Result;
use zendnnl_base::error::parse_name;
use zendnnl_runtime::{CpuId, Vendor};
use zendnnl_simd::{CpuIsa, Features};

/// The choices in a plan that depend on the microarchitecture.
#[derive(Debug)]
pub struct Tuning {
    /// What `ZENDNNL_MICROARCH` calls it. Rows for one CPU at different widths of vectors share a name.
    pub name: &'static str,
    /// Whether it is for this CPU.
    is_for: fn(&CpuId) -> bool,
    /// The features that the kernels must be using for it to apply.
    needs: Features,

    /// Up to this M, each tile unpacks narrow weights in registers. Above it, they are unpacked once into memory.
    /// It does not apply to weights that are dequantised, which stay in registers only if M fits one tile.
    pub max_m_to_unpack_in_registers: usize,
    /// The same, for widening bytes to `i16` on a CPU without a byte dot product.
    pub max_m_to_widen_in_registers: usize,
    /// A smaller MR for per-group rescaling, once M needs more than one full tile.
    pub grouped_mr: Option<usize>,
    /// A smaller MR for the `i16` kernels, outside the small-M route.
    pub i16_mr: Option<usize>,
    /// When the small-M route reads one panel at a time, though a tile could span several.
    pub single_panel: SinglePanel,
    /// The least size of a block of A, in bytes. Half of L2 is used if that is more.
    pub min_lhs_block_bytes: usize,
    /// When the small-M route leaves prefetching to the hardware.
    pub hardware_prefetch: HardwarePrefetch,
    /// How many bytes ahead a single stream is prefetched: on that route otherwise, for blocks, and for a KV cache.
    pub prefetch_distance: usize,
    /// Whether that goes into L1, or only into L2.
    pub prefetches_to_l1: bool,
    /// In how many places at once weights are prefetched for a small M: those of a block format, and see below.
    pub streams: usize,
    /// Up to this M, the small-M route prefetches a single panel in as many places, instead of at a fixed distance.
    pub max_m_to_prefetch_in_streams: usize,
    /// Whether decoding attention prefetches a KV cache in many places at once, instead of as a single stream.
    pub prefetches_kv_cache_in_streams: bool,
}

/// When one stream from memory is faster than several.
#[derive(Clone, Copy, Debug)]
pub enum SinglePanel {
    /// Several are always faster.
    Never,
    /// With per-group rescaling, up to this K.
    GroupedUpToK(usize),
    /// Whenever the weights do not fit L1.
    BeyondL1,
}

/// The cases in which the hardware prefetcher does better without our help.
#[derive(Clone, Copy, Debug)]
pub struct HardwarePrefetch {
    /// Tiles across several panels, if they do no unpacking or rescaling.
    pub multi_panel: bool,
    /// Any M up to this that fits one tile.
    pub max_m: usize,
    /// The same with per-group rescaling.
    pub max_grouped_m: usize,
}

/// The first row whose `is_for` matches gives the name, and the first row of that name whose `needs` are met applies.
/// So rows that share a name are listed together, widest vectors first. The last row suits any CPU.
pub const TUNINGS: &[Tuning] = &[ZEN_3, ZEN_4, ZEN_4_AVX2, ZEN_5, ZEN_5_AVX2, GENERIC];

const GENERIC: Tuning = Tuning {
    name: "generic",
    is_for: |_| true,
    needs: Features::BASELINE,
    max_m_to_unpack_in_registers: 24,
    max_m_to_widen_in_registers: 24,
    grouped_mr: None,
    i16_mr: None,
    single_panel: SinglePanel::Never,
    min_lhs_block_bytes: 0,
    hardware_prefetch: HardwarePrefetch { multi_panel: true, max_m: 0, max_grouped_m: 0 },
    prefetch_distance: 8 << 10,
    prefetches_to_l1: false,
    streams: 4,
    max_m_to_prefetch_in_streams: 0,
    prefetches_kv_cache_in_streams: true,
};

const ZEN_3: Tuning = Tuning {
    name: "zen3",
    // Zen 3 and Zen 4 share a family, and only Zen 4 has AVX-512.
    is_for: |cpu| (cpu.vendor, cpu.family) == (Vendor::Amd, 0x19) && !cpu.has_avx512,
    max_m_to_unpack_in_registers: usize::MAX,
    max_m_to_widen_in_registers: 64,
    // With every register taken, `pmaddwd` runs a little more slowly.
    i16_mr: Some(5),
    // All of its L2, whatever a hypervisor reports. L3 keeps up with a tile, so a longer KC gains more than A loses
    // by spilling into it.
    min_lhs_block_bytes: 512 << 10,
    hardware_prefetch: HardwarePrefetch { multi_panel: true, max_m: 1, max_grouped_m: 1 },
    prefetch_distance: 2 << 10,
    streams: 2,
    // With more rows, arithmetic bounds the speed.
    max_m_to_prefetch_in_streams: 10,
    prefetches_kv_cache_in_streams: false,
    ..GENERIC
};

const ZEN_4_AVX2: Tuning = Tuning {
    name: "zen4",
    is_for: |cpu| (cpu.vendor, cpu.family) == (Vendor::Amd, 0x19),
    // Zen 4's hardware prefetcher follows any stream that is read without a pause.
    hardware_prefetch: HardwarePrefetch { multi_panel: false, max_m: usize::MAX, max_grouped_m: 2 },
    streams: 2,
    prefetches_kv_cache_in_streams: false,
    ..GENERIC
};

/// A 512-bit multiply-add takes two cycles, which leaves time to load and unpack B again for every tile.
const ZEN_4: Tuning = Tuning {
    needs: Features::AVX512,
    max_m_to_unpack_in_registers: usize::MAX,
    max_m_to_widen_in_registers: usize::MAX,
    // The largest MR for which the `i32` and the f32 accumulators both fit in 32 registers.
    grouped_mr: Some(3),
    // Shorter panels end before a second stream has got up to speed.
    single_panel: SinglePanel::GroupedUpToK(1024),
    ..ZEN_4_AVX2
};

/// It reads fastest from a single stream that is prefetched into L1.
const ZEN_5_AVX2: Tuning = Tuning {
    name: "zen5",
    is_for: |cpu| (cpu.vendor, cpu.family) == (Vendor::Amd, 0x1a),
    single_panel: SinglePanel::BeyondL1,
    prefetches_to_l1: true,
    streams: 1,
    prefetches_kv_cache_in_streams: false,
    ..GENERIC
};

/// It has spare pipes for unpacking B again for every tile.
const ZEN_5: Tuning = Tuning {
    needs: Features::AVX512,
    max_m_to_unpack_in_registers: usize::MAX,
    max_m_to_widen_in_registers: usize::MAX,
    grouped_mr: Some(3),
    ..ZEN_5_AVX2
};

impl Tuning {
    /// The name of a row, given in any letter case.
    pub fn parse_name(text: &str) -> Result<&'static str> {
        let mut names: Vec<_> = TUNINGS.iter().map(|row| row.name).collect();
        names.dedup();
        parse_name("microarchitecture", &names, text)
    }

    /// The row of this name for kernels that use these features, or else the generic one.
    pub fn named(name: &str, features: Features) -> &'static Self {
        TUNINGS.iter().find(|row| row.name == name && features.contains(row.needs)).unwrap_or(&GENERIC)
    }
}

/// What a plan knows of the CPU, beyond its instructions.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    /// The bytes in a core's L1 data cache.
    pub l1: usize,
    /// The bytes in its L2 cache.
    pub l2: usize,
    /// Its row.
    pub tuning: &'static Tuning,
}

impl Cpu {
    /// This CPU, when its kernels use `isa`. `microarch` names a row to use instead of its own.
    pub fn detect(isa: CpuIsa, microarch: Option<&str>) -> Self {
        let id = CpuId::detect();
        let own = || TUNINGS.iter().find(|row| (row.is_for)(&id)).map_or(GENERIC.name, |row| row.name);
        Self {
            // Hypervisors report all sorts of sizes, and these decide the size of scratch memory.
            l1: id.l1.map_or(32 << 10, |bytes| bytes.clamp(16 << 10, 128 << 10)),
            l2: id.l2.map_or(512 << 10, |bytes| bytes.clamp(128 << 10, 2 << 20)),
            tuning: Tuning::named(microarch.unwrap_or_else(own), isa.vector_features()),
        }
    }
}
