//! Unpacking blocks into the panel that 8-bit weights with f32 scales and offsets would have.
//!
//! Every kernel for such weights then serves every block format.

use std::ops::Range;

use zendnnl_base::format::Codec;
use zendnnl_simd::{Ints, Simd, opaque, opaque_pointer, unrolled, with_target};

use super::Unpacked;
use super::vector::{BlockParams, BlockVector, groups};

/// See [`BlockRoutines::unpack`](super::BlockRoutines::unpack).
pub unsafe fn unpack<S: Simd, C: Codec>(panel: *const u8, blocks: usize, cols: Range<usize>, to: &Unpacked) {
    // SAFETY: the loops stay within the blocks and the vectors of columns, in the panel and in each target.
    unsafe {
        with_target!(|simd: S| for col in cols.clone().step_by(S::LANES) {
            // Local copies stay in registers. The captured ones would be reloaded after each store.
            let (panel, Unpacked { quants, scales, offsets, stride }) = (panel, *to);
            let (mut step, mut row) = (quants.add(col - cols.start), col - cols.start);
            for block in 0..blocks {
                let (blocks, mut params) =
                    (BlockVector::<S, C>::new(simd, panel, block, col), BlockParams::EMPTY);
                params.decode(&blocks);
                // Here and below one index walks the rows, as an address for each would use up the registers.
                unrolled!(group < groups::<C>(), max 16 => {
                    simd.store(scales.add(row), params.scale(group));
                    if const { C::BLOCKS.has_offsets() } {
                        simd.store(offsets.add(row), params.offset(group));
                    }
                    row = opaque(row + stride);
                });
                for period in 0..C::FORMAT.block_len / C::PERIOD {
                    unrolled!(quad < C::PERIOD / 16, max 8 => unrolled!(i < 4, max 4 => {
                        simd.store(step.cast(), C::quants(&blocks, period, 4 * quad + i).as_floats());
                        step = opaque_pointer(step.wrapping_add(stride)).cast_mut();
                    }));
                }
            }
        });
    }
}
