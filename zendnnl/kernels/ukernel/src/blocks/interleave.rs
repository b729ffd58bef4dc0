//! Interleaving the blocks of a panel, by transposing 16 or 32 bytes of each column at a time.

use std::marker::PhantomData;

use zendnnl_base::format::{Cells, Codec, INTERLEAVED_COLS, QUAD_BYTES};
use zendnnl_simd::{Ints, Simd, unrolled, with_target};

use super::Streams;

/// See [`BlockRoutines::interleave`](super::BlockRoutines::interleave).
pub unsafe fn panel<S: Simd, C: Codec>(
    from: *const u8,
    stride: usize,
    blocks: usize,
    to: *mut u8,
    streams: &mut Streams,
) {
    // SAFETY: the loop stays within the blocks.
    unsafe {
        with_target!(|simd: S| {
            // Local copies stay in registers. The captured ones would be reloaded after each store.
            let (mut block, mut ahead) =
                (Block::<S, C> { simd, from, stride, to, codec: PhantomData }, *streams);
            if const { Block::<S, C>::TAKES_NEXT_HEADER } && blocks > 0 {
                unrolled!(v < INTERLEAVED_COLS / S::LANES, max 4 => block.header(v * S::LANES));
            }
            for left in (0..blocks).rev() {
                block.interleave(left > 0, &mut ahead);
                block = block.next();
            }
            *streams = ahead;
        });
    }
}

/// One block of each column of a panel, and the place for them once they are interleaved.
///
/// # Safety
/// For every unsafe method: the blocks are readable, and that place is writable. `col` starts a vector.
#[derive(Clone, Copy)]
struct Block<S, C> {
    simd: S,
    from: *const u8,
    stride: usize,
    to: *mut u8,
    codec: PhantomData<C>,
}

impl<S: Simd, C: Codec> Block<S, C> {
    const CELLS: Cells = C::FORMAT.cells();
    const QUADS: usize = Self::CELLS.block_bytes / QUAD_BYTES;
    const HEADER_CELLS: usize = Self::CELLS.header_bytes().div_ceil(4);
    /// A body of one quad is transposed together with the header of the next block, which follows it.
    const TAKES_NEXT_HEADER: bool = Self::QUADS == 1 && Self::CELLS.is_header_first;

    #[inline(always)]
    fn next(self) -> Self {
        let bytes = Self::CELLS.block_bytes;
        Self {
            from: self.from.wrapping_add(bytes),
            to: self.to.wrapping_add(INTERLEAVED_COLS * bytes),
            ..self
        }
    }

    /// If it `has_next`, the next block must be usable too.
    #[inline(always)]
    unsafe fn interleave(&self, has_next: bool, streams: &mut Streams) {
        let (turn, octs) = (streams.turn(), Self::QUADS / 2);
        // SAFETY: every load lies within this block, or reaches at most 16 bytes into the next.
        unsafe {
            unrolled!(v < INTERLEAVED_COLS / S::LANES, max 4 => {
                let (col, mut offset) = (v * S::LANES, Self::CELLS.body_start());
                let bytes = if v == 0 { INTERLEAVED_COLS * Self::CELLS.block_bytes / 2 } else { 0 };
                unrolled!(oct < Self::QUADS / 2, max 8 => {
                    turn.prefetch(bytes, oct, octs + 1);
                    let [first, second] = self.simd.load_octs(self.at(col, offset), self.stride);
                    self.store_quad(first, col, offset);
                    self.store_quad(second, col, offset + QUAD_BYTES);
                    offset += 2 * QUAD_BYTES;
                });
                turn.prefetch(bytes, octs, octs + 1);
                if const { Self::TAKES_NEXT_HEADER } && has_next {
                    let [body, header] = self.simd.load_octs(self.at(col, offset), self.stride);
                    self.store_quad(body, col, offset);
                    self.next().store_header(header, col);
                } else if const { Self::QUADS % 2 == 1 } {
                    self.store_quad(self.simd.load_quads(self.at(col, offset), self.stride), col, offset);
                }
                if const { Self::HEADER_CELLS > 0 && !Self::TAKES_NEXT_HEADER } {
                    self.header(col);
                }
            });
        }
    }

    #[inline(always)]
    fn at(&self, col: usize, offset: usize) -> *const u8 {
        self.from.wrapping_add(col * self.stride + offset)
    }

    /// Where the quad starts that has the header. It overlaps the body.
    const HEADER_QUAD: usize =
        if Self::CELLS.is_header_first { 0 } else { Self::CELLS.block_bytes - QUAD_BYTES };

    #[inline(always)]
    unsafe fn header(&self, col: usize) {
        // SAFETY: the quad lies within the block.
        unsafe { self.store_header(self.simd.load_quads(self.at(col, Self::HEADER_QUAD), self.stride), col) }
    }

    #[inline(always)]
    unsafe fn store_header(&self, words: [S::I32; 4], col: usize) {
        unrolled!(i < Self::HEADER_CELLS, max 4 => {
            // The words are counted from the block's edge. The short cell is the outer part of the last.
            let (word, byte) = if Self::CELLS.is_header_first { (i, 0) } else { (3 - i, 3) };
            let start = Self::HEADER_QUAD + 4 * word;
            let cell @ (offset, _) = Self::CELLS.containing(start + byte);
            // SAFETY: this is a cell of the block.
            unsafe { self.store_cell(words[word] >> (8 * (offset - start)) as u32, col, cell) };
        });
    }

    #[inline(always)]
    unsafe fn store_quad(&self, words: [S::I32; 4], col: usize, offset: usize) {
        // SAFETY: a quad of the body is four cells.
        unrolled!(i < 4, max 4 => unsafe { self.store_cell(words[i], col, (offset + 4 * i, 4)) });
    }

    /// Stores the low bytes of each lane.
    #[inline(always)]
    unsafe fn store_cell(&self, bits: S::I32, col: usize, (offset, size): (usize, usize)) {
        let (simd, to) = (self.simd, self.to.wrapping_add(INTERLEAVED_COLS * offset + size * col));
        // SAFETY: each store writes `size` bytes for each lane, which is that cell of those columns.
        unsafe {
            match size {
                1 => simd.store_u8(to, bits & simd.splat_int(0xff)),
                2 => simd.store_u16(to.cast(), bits & simd.splat_int(0xffff)),
                _ => simd.store(to.cast(), bits.as_floats()),
            }
        }
    }
}
