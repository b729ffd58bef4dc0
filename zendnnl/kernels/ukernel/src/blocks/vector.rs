//! One interleaved block of a vector of columns, as a codec reads it.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use zendnnl_base::format::{Blocks, Codec, INTERLEAVED_COLS, MAX_BLOCK_LEN, MIN_GROUP_LEN};
use zendnnl_simd::{Floats, Ints, Simd, io, unrolled};

/// The most groups in a block.
const MAX_GROUPS: usize = MAX_BLOCK_LEN / MIN_GROUP_LEN;

/// The groups in a block.
pub const fn groups<C: Codec>() -> usize {
    C::FORMAT.block_len / C::BLOCKS.group_len
}

/// The scale and the offset of each group of a block. Decoding all of them at once lets them share their work.
pub struct BlockParams<S: Simd>([[MaybeUninit<S::F32>; 2]; MAX_GROUPS]);

/// # Safety
/// For both unsafe methods: a block was decoded that has this group, and this kind of parameter.
impl<S: Simd> BlockParams<S> {
    pub const EMPTY: Self = Self([[MaybeUninit::uninit(); 2]; MAX_GROUPS]);

    #[inline(always)]
    pub fn decode<C: Codec>(&mut self, blocks: &BlockVector<S, C>) {
        unrolled!(group < groups::<C>(), max 16 => {
            self.0[group][0].write(C::scale(blocks, group));
            if const { C::BLOCKS.has_offsets() } {
                self.0[group][1].write(C::offset(blocks, group));
            }
        });
    }

    #[inline(always)]
    pub unsafe fn scale(&self, group: usize) -> S::F32 {
        // SAFETY: decoding wrote it.
        unsafe { self.0.get_unchecked(group)[0].assume_init() }
    }

    #[inline(always)]
    pub unsafe fn offset(&self, group: usize) -> S::F32 {
        // SAFETY: decoding wrote it.
        unsafe { self.0.get_unchecked(group)[1].assume_init() }
    }
}

/// The block of each of a vector of columns.
#[derive(Clone, Copy)]
pub struct BlockVector<S, C> {
    simd: S,
    start: *const u8,
    col: usize,
    codec: PhantomData<C>,
}

impl<S: Simd, C: Codec> BlockVector<S, C> {
    /// Block number `block` of an interleaved panel, for the vector that starts `col` columns into the panel.
    ///
    /// # Safety
    /// That block stays readable for as long as this is used.
    #[inline(always)]
    pub unsafe fn new(simd: S, panel: *const u8, block: usize, col: usize) -> Self {
        let start = panel.wrapping_add(INTERLEAVED_COLS * C::FORMAT.block_bytes * block);
        Self { simd, start, col, codec: PhantomData }
    }

    #[inline(always)]
    fn cell(&self, (offset, size): (usize, usize)) -> *const u8 {
        debug_assert!(offset + size <= C::FORMAT.block_bytes);
        self.start.wrapping_add(INTERLEAVED_COLS * offset + size * self.col)
    }

    /// The cell that holds a byte, shifted down to that byte.
    #[inline(always)]
    fn bits_from(&self, offset: usize) -> S::I32 {
        let cell @ (start, size) = const { C::FORMAT.cells() }.containing(offset);
        // SAFETY: each load reads `size` bytes for each lane, from a cell of the block.
        let bits = unsafe {
            match size {
                1 => self.simd.load_u8(self.cell(cell)),
                2 => self.simd.load_u16(self.cell(cell).cast()),
                _ => self.word(start),
            }
        };
        bits >> (8 * (offset - start)) as u32
    }
}

impl<S: Simd, C: Codec> Blocks for BlockVector<S, C> {
    type Words = S::I32;
    type Floats = S::F32;

    #[inline(always)]
    fn word(&self, offset: usize) -> S::I32 {
        // SAFETY: this is a cell of the block.
        unsafe { self.simd.load(self.cell((offset, 4)).cast()) }.to_bits()
    }

    #[inline(always)]
    fn byte(&self, offset: usize) -> S::I32 {
        self.bits_from(offset) & self.splat(0xff)
    }

    #[inline(always)]
    fn f16(&self, offset: usize) -> S::F32 {
        match const { C::FORMAT.cells() }.containing(offset) {
            // SAFETY: this is a cell of the block.
            cell @ (_, 2) => unsafe { self.simd.load_f16(self.cell(cell).cast()) },
            _ => io::widen_f16(self.simd, self.bits_from(offset) & self.splat(0xffff)),
        }
    }

    #[inline(always)]
    fn half_e8m0(&self, offset: usize) -> S::F32 {
        let (exponent, one) = (self.byte(offset), self.splat(1));
        // The first is -inf or zero for the two subnormal results. The second is the lesser for all others.
        ((exponent - one) << 23).as_floats().max(((exponent + one) << 21).as_floats())
    }

    #[inline(always)]
    fn splat(&self, bits: u32) -> S::I32 {
        self.simd.splat_int(bits.cast_signed())
    }

    #[inline(always)]
    fn splat_float(&self, value: f32) -> S::F32 {
        self.simd.splat(value)
    }

    #[inline(always)]
    fn to_floats(&self, integers: S::I32) -> S::F32 {
        integers.to_float()
    }

    #[inline(always)]
    fn look_up(&self, table: &[u8; 16], indices: S::I32) -> S::I32 {
        self.simd.look_up_bytes(table, indices)
    }
}
