//! The functions and sizes that make up a kernel, gathered once for each level.

use zendnnl_base::Isa;
use zendnnl_base::raw::RawMatrix;
#[cfg(target_arch = "x86_64")]
use zendnnl_simd::{Avx2, Avx512};
use zendnnl_simd::{Level, Portable, Simd};

use super::dots::{self, DOT_ROWS};
use super::epilogue::{self, FinishFn};
use super::micro::{TileFn, Tiles};
use crate::rows::{self, Rows};

/// Its functions may be called only on a CPU that has its level.
#[derive(Debug)]
pub struct Kernel {
    pub isa: Isa,
    pub lanes: usize,
    /// The columns in a panel of packed weights, and in a full tile.
    pub panel_cols: usize,
    pub tiles: Tiles,
    /// By the number of rows, from 1.
    pub dots: [TileFn; DOT_ROWS],
    pub load_rows: unsafe fn(&RawMatrix, Rows),
    pub finish: FinishFn,
}

impl Kernel {
    /// A kernel whose full tile is `ROWS` rows of `VECTORS` vectors.
    const fn new<S: Simd, const ROWS: usize, const VECTORS: usize>(isa: Isa) -> Self {
        Self {
            isa,
            lanes: S::LANES,
            panel_cols: VECTORS * S::LANES,
            tiles: Tiles::new::<S, ROWS, VECTORS>(),
            dots: dots::table::<S>(),
            load_rows: rows::load::<S>,
            finish: epilogue::finish::<S>,
        }
    }

    /// `count`, rounded up to whole vectors without a division.
    #[inline]
    pub fn whole_vectors(&self, count: usize) -> usize {
        (count + self.lanes - 1) & !(self.lanes - 1)
    }

    // Each tile is the largest whose sums fit the registers beside a row of B and a value of A.

    pub const fn avx512<S: Simd>() -> Self {
        Self::new::<S, 6, 4>(Isa::Avx512)
    }

    pub const fn avx2<S: Simd>() -> Self {
        Self::new::<S, 6, 2>(Isa::Avx2)
    }

    /// Without FMA, the products need registers too.
    pub const fn portable<S: Simd>() -> Self {
        Self::new::<S, 4, 2>(Isa::Portable)
    }

    #[inline]
    pub fn of(level: Level) -> &'static Self {
        match level.isa() {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => &const { Self::avx512::<Avx512>() },
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => &const { Self::avx2::<Avx2>() },
            _ => &const { Self::portable::<Portable>() },
        }
    }
}
