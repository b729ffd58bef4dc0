//! The accumulators of a tile, in registers.

use zendnnl_simd::{Floats, Ints, Simd, unrolled};

use crate::fused::Accumulators;
use crate::layout::LANE_BYTES;
use crate::rescale::Grid;

/// The accumulators, by panel, row and vector.
pub(crate) struct Tile<S: Simd, const MR: usize, const PANELS: usize, const NV: usize>(
    pub [Grid<S::I32, MR, NV>; PANELS],
);

impl<S: Simd, const MR: usize, const PANELS: usize, const NV: usize> Tile<S, MR, PANELS, NV> {
    /// The vectors in a row.
    const WIDTH: usize = PANELS * NV;

    #[inline(always)]
    fn zeros(simd: S) -> Self {
        Self([[[simd.splat_int(0); NV]; MR]; PANELS])
    }

    /// # Safety
    /// `from` is null, or holds a dense tile.
    #[inline(always)]
    pub unsafe fn load(simd: S, from: *const f32) -> Self {
        let mut tile = Self::zeros(simd);
        if !from.is_null() {
            for row in 0..MR {
                for i in 0..Self::WIDTH {
                    // SAFETY: this is a vector of the dense tile.
                    let vector = unsafe { simd.load(from.add((row * Self::WIDTH + i) * S::LANES)) };
                    tile.0[i / NV][row][i % NV] = vector.to_bits();
                }
            }
        }
        tile
    }

    /// # Safety
    /// `to` has room for the tile's rows, `stride` bytes apart.
    #[inline(always)]
    pub unsafe fn store(&self, simd: S, to: *mut u8, stride: usize) {
        for row in 0..MR {
            for i in 0..Self::WIDTH {
                let vector = self.0[i / NV][row][i % NV].as_floats();
                // SAFETY: this is a vector of one of those rows.
                unsafe { simd.store(to.add(row * stride + i * S::LANES * LANE_BYTES).cast(), vector) };
            }
        }
    }
}

impl<S: Simd, const MR: usize, const PANELS: usize, const NV: usize> Accumulators<S>
    for Tile<S, MR, PANELS, NV>
{
    #[inline(always)]
    fn update(&mut self, function: impl Fn(S::I32, usize, usize) -> S::I32) {
        unrolled!(row < MR, max 8 => unrolled!(panel < PANELS, max 4 => unrolled!(v < NV, max 4 => {
            self.0[panel][row][v] = function(self.0[panel][row][v], row, (panel * NV + v) * S::LANES);
        })));
    }
}
