//! The family of each level.
//!
//! Each tile is the largest whose sums fit the registers beside a row of B and a word of A.

use zendnnl_base::Isa;
use zendnnl_simd::{Level, Portable};

use super::kernel::{Family, Tiling};

/// For 32 registers: AVX-512 and NEON.
#[cfg(any(test, target_arch = "aarch64", target_arch = "x86_64"))]
pub type RoomyTiling<const FOLD_ROWS: usize> = Tiling<6, FOLD_ROWS, 4>;

/// Without FMA, the products need registers too.
#[cfg(not(target_arch = "aarch64"))]
const PORTABLE: Family = Tiling::<4, 4, 2>::family::<Portable>(Isa::Portable);

impl Family {
    #[cfg(target_arch = "x86_64")]
    #[inline]
    pub fn of(level: Level) -> &'static Self {
        use zendnnl_simd::{Avx2, Avx512, Avx512Bf16, Avx512Vnni, AvxVnni, BUILDS_AVX2, BUILDS_AVX512};
        type Narrow = Tiling<6, 4, 2>;
        type Wide = RoomyTiling<6>;
        const AVX2: Family = Narrow::family::<Avx2>(Isa::Avx2);
        const AVX512: Family = Wide::family::<Avx512>(Isa::Avx512);
        const AVX512_VNNI: Family = Wide::with_quads::<Avx512Vnni>(AVX512, Isa::Avx512Vnni);
        match level.isa() {
            Isa::Avx2 if BUILDS_AVX2 => &AVX2,
            Isa::AvxVnni if BUILDS_AVX2 => &const { Narrow::with_quads::<AvxVnni>(AVX2, Isa::AvxVnni) },
            Isa::Avx512 if BUILDS_AVX512 => &AVX512,
            Isa::Avx512Vnni if BUILDS_AVX512 => &AVX512_VNNI,
            Isa::Avx512Bf16 if BUILDS_AVX512 => {
                &const { Wide::with_bf16::<Avx512Bf16>(AVX512_VNNI, Isa::Avx512Bf16) }
            }
            _ => &PORTABLE,
        }
    }

    #[cfg(target_arch = "aarch64")]
    #[inline]
    pub fn of(level: Level) -> &'static Self {
        use zendnnl_simd::{Neon, NeonDotprod};
        type Tiles = RoomyTiling<4>;
        const NEON: Family = Tiles::family::<Neon>(Isa::Neon);
        match level.isa() {
            Isa::Neon => &NEON,
            Isa::NeonDotprod => &const { Tiles::with_quads::<NeonDotprod>(NEON, Isa::NeonDotprod) },
            _ => &const { Tiles::family::<Portable>(Isa::Portable) },
        }
    }

    #[cfg(not(any(target_arch = "aarch64", target_arch = "x86_64")))]
    #[inline]
    pub fn of(_: Level) -> &'static Self {
        &PORTABLE
    }
}
