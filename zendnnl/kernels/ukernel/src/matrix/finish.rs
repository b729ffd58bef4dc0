//! Compensation and the fused epilogue, on the sums that a matrix unit has stored.

use zendnnl_simd::Simd;

use crate::compensation::Compensation;
use crate::fused::FusedEpilogue;
use crate::tile::Tile;

/// The rows that pass through the registers together, and so share the loads of their columns' terms.
const ROWS: usize = 4;

/// What is left to do for one tile. [`TileArgs`](crate::tile::TileArgs) describes the fields.
pub(super) struct Finish<'a> {
    pub compensation: Option<Compensation>,
    pub epilogue: &'a FusedEpilogue,
    pub corner: (usize, usize),
    pub out: *mut u8,
    pub out_stride: usize,
}

impl Finish<'_> {
    /// # Safety
    /// The CPU has the features of `S`. `sums` has so many dense rows of `NV` vectors, and all else covers those.
    #[inline(always)]
    pub unsafe fn run<S: Simd, const NV: usize>(&self, sums: *const f32, rows: usize) {
        let whole = rows / ROWS * ROWS;
        // SAFETY: each row is taken once.
        unsafe {
            for first in (0..whole).step_by(ROWS) {
                self.rows::<S, ROWS, NV>(sums, first);
            }
            for first in whole..rows {
                self.rows::<S, 1, NV>(sums, first);
            }
        }
    }

    #[inline(always)]
    unsafe fn rows<S: Simd, const MR: usize, const NV: usize>(&self, sums: *const f32, first: usize) {
        let corner = (self.corner.0 + first, self.corner.1);
        // SAFETY: these are some of the tile's rows.
        unsafe {
            let simd = S::assume();
            let mut acc = Tile::<S, MR, 1, NV>::load(simd, sums.add(first * NV * S::LANES));
            if let Some(compensation) = self.compensation {
                compensation.apply(simd, &mut acc, corner.0, self.epilogue.keeps_integers);
            }
            self.epilogue.apply(simd, &mut acc, corner, |_| S::LANES);
            acc.store(simd, self.out.add(first * self.out_stride), self.out_stride);
        }
    }
}
