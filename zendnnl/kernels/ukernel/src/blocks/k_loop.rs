//! The micro-kernel for a few rows of s8 by blocks. It multiplies each word of quants as soon as that is decoded.

use std::hint::black_box;
use std::marker::PhantomData;

use zendnnl_base::format::{Codec, INTERLEAVED_COLS, WORD_QUANTS};
use zendnnl_simd::{I32, Ints, Simd, Target, Vectors, array_of, opaque, unrolled, with_target};

use super::vector::{BlockParams, BlockVector};
use super::{BlockArgs, Streams};
use crate::dot::Dot;
use crate::layout::LhsFormat;
use crate::reader::unpack_quants;
use crate::rescale::{Grid, Rescale, Stretch, empty_span};

/// The [function](super::BlockKernel::function) for `MR` rows and `NV` vectors of columns.
pub unsafe fn multiply<D: Dot, C: Codec, const MR: usize, const NV: usize>(
    args: &BlockArgs,
    streams: &mut Streams,
) {
    // SAFETY: the kernel's features include those of its vectors. A row that A lacks is replaced by its last.
    unsafe {
        with_target!(|target: D::Target| {
            let (simd, BlockArgs { panels, blocks, rescales, .. }) = (D::Simd::assume(), *args);
            let (totals, has_spans) = (&mut *args.totals.cast(), rescales.span > C::BLOCKS.group_len);
            let mut span_sums = if has_spans { empty_span(simd) } else { *totals };
            if 2 * MR * NV + NV + 6 > D::Simd::REGISTERS {
                // The compiler might otherwise spill the accumulators of a stretch, which change in every step.
                black_box(&mut span_sums);
            }
            let mut state = KLoop::<D, C, MR, NV> {
                target,
                simd,
                a: array_of!(row < MR, max 8 => args.a.add(row.min(args.rows - 1) * rescales.stride).cast()),
                lane: 0,
                rescale_offset: rescales.start.addr() - args.a.addr(),
                span: rescales.span / C::BLOCKS.group_len * KLoop::<D, C, MR, NV>::GROUP_LANES,
                streams: *streams,
                span_sums: &mut span_sums,
                totals,
                codec: PhantomData,
            };
            for block in 0..blocks {
                state.add_block(&array_of!(v < NV, max 4 => {
                    let col = v * D::Simd::LANES;
                    BlockVector::new(simd, panels[col / INTERLEAVED_COLS], block, col % INTERLEAVED_COLS)
                }));
            }
            state.end_last_span();
            *streams = state.streams;
        });
    }
}

/// The state of the K loop.
///
/// # Safety
/// For every unsafe method: A and its rescales reach as far along K as the method goes.
struct KLoop<'a, D: Dot, C, const MR: usize, const NV: usize> {
    target: D::Target,
    simd: D::Simd,
    a: [*const i32; MR],
    /// The lanes of each row that are done.
    lane: usize,
    /// The bytes from the start of a row to its next rescale.
    rescale_offset: usize,
    /// The lanes in a span: a power of two.
    span: usize,
    streams: Streams,
    /// If each group is a span of its own, these hold the totals instead.
    span_sums: &'a mut Grid<I32<D::Simd>, MR, NV>,
    totals: &'a mut Grid<I32<D::Simd>, MR, NV>,
    codec: PhantomData<C>,
}

impl<D: Dot, C: Codec, const MR: usize, const NV: usize> KLoop<'_, D, C, MR, NV> {
    /// The lanes of A for each word of quants.
    const PARTS: usize = WORD_QUANTS / D::LHS.kr();
    const GROUP_WORDS: usize = C::BLOCKS.group_len / WORD_QUANTS;
    const GROUP_LANES: usize = Self::GROUP_WORDS * Self::PARTS;
    const PERIOD_GROUPS: usize = C::PERIOD / C::BLOCKS.group_len;
    /// The bytes of the tile's columns for each group, on average.
    const GROUP_BYTES: usize =
        NV * D::Simd::LANES * C::FORMAT.block_bytes * C::BLOCKS.group_len / C::FORMAT.block_len;

    #[inline(always)]
    unsafe fn add_block(&mut self, blocks: &[BlockVector<D::Simd, C>; NV]) {
        let mut params = [const { BlockParams::<D::Simd>::EMPTY }; NV];
        unrolled!(v < NV, max 4 => params[v].decode(&blocks[v]));
        let mut period = 0;
        while period < C::FORMAT.block_len / C::PERIOD {
            // SAFETY: this is the next group.
            unrolled!(group < Self::PERIOD_GROUPS, max 8 => unsafe { self.add_group(blocks, &params, period, group) });
            period += 1;
            if const { C::FORMAT.block_len > C::PERIOD } {
                // This keeps the loop rolled.
                period = opaque(period);
            }
        }
    }

    /// Adds a constant group of a period.
    #[inline(always)]
    unsafe fn add_group(
        &mut self,
        blocks: &[BlockVector<D::Simd, C>; NV],
        params: &[BlockParams<D::Simd>; NV],
        period: usize,
        group: usize,
    ) {
        if MR == 1 {
            self.streams.prefetch_to_l1(Self::GROUP_BYTES);
        }
        let (simd, turn, index) = (self.simd, self.streams.turn(), period * Self::PERIOD_GROUPS + group);
        // SAFETY: each row has the lanes and the rescale of this group.
        unsafe {
            let mut stretch = Stretch::begin::<D>(simd, self.rescales());
            unrolled!(word < Self::GROUP_WORDS, max 8 => {
                turn.prefetch(Self::GROUP_BYTES, word, Self::GROUP_WORDS);
                let quants = array_of!(v < NV, max 4 => C::quants(&blocks[v], period, group * Self::GROUP_WORDS + word));
                unrolled!(part < Self::PARTS, max 2 => {
                    let mut b = quants;
                    if const { matches!(D::LHS, LhsFormat::I16x2) } {
                        unrolled!(v < NV, max 4 => b[v] = unpack_quants(simd, b[v], D::LHS, part));
                    }
                    unrolled!(row < MR, max 8 => {
                        let a = simd.splat_int(*self.a[row].add(self.lane + word * Self::PARTS + part));
                        let sums = &mut stretch.sums[row];
                        unrolled!(v < NV, max 4 => sums[v] = D::dot(self.target, sums[v], a, b[v]).pinned());
                    });
                });
            });
            stretch.end::<D>();
            macro_rules! dequantize {
                ($earlier:expr) => {
                    stretch.scale(array_of!(v < NV, max 4 => params[v].scale(index)), $earlier);
                    if const { C::BLOCKS.has_offsets() } {
                        stretch.add_offsets(array_of!(v < NV, max 4 => params[v].offset(index)));
                    }
                };
            }
            (self.lane, self.rescale_offset) =
                (self.lane + Self::GROUP_LANES, opaque(self.rescale_offset + size_of::<Rescale>()));
            if self.span == Self::GROUP_LANES {
                dequantize!(None);
                return stretch.add_to(self.span_sums);
            }
            dequantize!(Some(self.span_sums));
            if self.lane & (self.span - 1) == 0 {
                stretch.add_to(self.totals);
                *self.span_sums = empty_span(simd);
            } else {
                *self.span_sums = stretch.sums;
            }
        }
    }

    #[inline(always)]
    fn rescales(&self) -> [*const Rescale; MR] {
        array_of!(row < MR, max 8 => self.a[row].wrapping_byte_add(self.rescale_offset).cast())
    }

    /// Completes the totals. K may end within a span.
    #[inline(always)]
    unsafe fn end_last_span(&mut self) {
        if self.span == Self::GROUP_LANES {
            *self.totals = *self.span_sums;
        } else if self.lane & (self.span - 1) != 0 {
            self.rescale_offset -= size_of::<Rescale>();
            // SAFETY: each row has a rescale for the last group.
            unsafe { Stretch::resume(self.simd, self.rescales(), *self.span_sums).add_to(self.totals) };
        }
    }
}
