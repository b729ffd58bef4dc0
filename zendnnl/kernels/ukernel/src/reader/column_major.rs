//! Column-major weights: N×K in memory, as PyTorch and GGML store them.
//!
//! A cache line of each column is transposed as 32-bit lanes, whatever those hold. After that, each lane of a vector
//! belongs to one column.

use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{CACHE_LINE, Floats, MAX_LANES, Simd, opaque_pointer, unrolled};

use super::{Buffer, Chunk, Reader, copy_padded, sign_flip, starts_on_bytes, unpack_quants, whole_bytes};
use crate::layout::rhs::{BF16, F16, F32};
use crate::layout::{LANE_BYTES, LhsFormat, RhsFormat};

/// The lanes in a cache line.
pub const LINE_LANES: usize = CACHE_LINE / LANE_BYTES;

/// Some contiguous columns, and how far down they have been read.
pub struct Transposer<S> {
    simd: S,
    b: *const RawMatrix,
    start: *const u8,
    stride: usize,
    first_col: usize,
    cols: usize,
    /// The bytes of each column that can be read without a copy.
    readable: usize,
    /// The bytes of each column that have been read.
    pub offset: usize,
    pub buffer: *mut Buffer,
}

impl<S: Simd> Transposer<S> {
    #[inline(always)]
    pub fn new(simd: S, b: &RawMatrix, buffer: *mut Buffer) -> Self {
        let (start, stride) = (b.at(0, 0), b.data_type.bytes_for(b.col_stride));
        let readable = if starts_on_bytes(b) { whole_bytes(&b.transposed()) } else { 0 };
        Self { simd, b, start, stride, first_col: 0, cols: 0, readable, offset: 0, buffer }
    }

    #[inline(always)]
    pub fn start_at(&mut self, col: usize, count: usize) {
        (self.first_col, self.cols, self.offset) = (col, count, 0);
    }

    /// Transposes the next cache line of one vector of columns into [`LINE_LANES`] vectors, `spacing` apart.
    ///
    /// # Safety
    /// The matrix and the buffer are as [`Reader::new`] needs them, and `to` has room for those vectors.
    #[inline(always)]
    pub unsafe fn transpose(&self, vector: usize, to: *mut S::I32, spacing: usize) {
        let (simd, col) = (self.simd, self.first_col + vector * S::LANES);
        let (mut corner, mut stride) =
            (self.start.wrapping_add(col * self.stride + self.offset), self.stride);
        // SAFETY: a line is loaded from the matrix only if the column has all of it, and else from a padded copy.
        unsafe {
            if self.offset + CACHE_LINE > self.readable {
                let edge = (&raw mut (*self.buffer).edge).cast();
                copy_padded(&(*self.b).transposed(), [col, self.offset], [S::LANES, CACHE_LINE], edge);
                (corner, stride) = (edge, CACHE_LINE);
            }
            unrolled!(part < LINE_LANES / S::LANES, max 4 => {
                let mut square = [simd.splat(0.0); MAX_LANES];
                let mut line = corner.wrapping_add(part * S::LANES * LANE_BYTES);
                for i in 0..S::LANES {
                    if vector * S::LANES + i < self.cols {
                        square[i] = simd.load(line.cast());
                    }
                    // One pointer walks the columns, as an address for each would use up the registers.
                    line = opaque_pointer(line.wrapping_add(stride));
                }
                simd.transpose(&mut square);
                for i in 0..S::LANES {
                    to.add((part * S::LANES + i) * spacing).write(square[i].to_bits());
                }
            });
        }
    }
}

/// The reader for floats, s8 and u8. Their lanes are ready once they are transposed, so they stay in registers.
pub struct ColumnMajor<S, const FORMAT: usize, const NV: usize> {
    transposer: Transposer<S>,
    sign_flip: i32,
}

impl<S: Simd, const FORMAT: usize, const NV: usize> Reader<S, NV> for ColumnMajor<S, FORMAT, NV> {
    const FORMAT: RhsFormat = RhsFormat::ALL[FORMAT];
    const CHUNK_LANES: usize = LINE_LANES;
    type Chunk = TransposedLines<S, FORMAT, NV>;

    #[inline(always)]
    unsafe fn new(simd: S, b: &RawMatrix, buffer: *mut Buffer) -> Self {
        let sign_flip = i32::from_ne_bytes([sign_flip(b.data_type); LANE_BYTES]);
        Self { transposer: Transposer::new(simd, b, buffer), sign_flip }
    }

    #[inline(always)]
    fn start_at(&mut self, col: usize, count: usize) {
        self.transposer.start_at(col, count);
    }

    #[inline(always)]
    unsafe fn next_chunk(&mut self, _: bool) -> Self::Chunk {
        let mut lanes = [[self.transposer.simd.splat_int(0); NV]; LINE_LANES];
        // SAFETY: the array has a line of lanes for each vector.
        unrolled!(v < NV, max 4 => unsafe { self.transposer.transpose(v, lanes.as_mut_ptr().cast::<S::I32>().add(v), NV) });
        self.transposer.offset += CACHE_LINE;
        TransposedLines { lanes, sign_flip: self.sign_flip }
    }
}

/// A cache line of each column.
pub struct TransposedLines<S: Simd, const FORMAT: usize, const NV: usize> {
    lanes: [[S::I32; NV]; LINE_LANES],
    sign_flip: i32,
}

impl<S: Simd, const FORMAT: usize, const NV: usize> Chunk<S, NV> for TransposedLines<S, FORMAT, NV> {
    #[inline(always)]
    unsafe fn packed(&self, simd: S, lane: usize) -> [S::I32; NV] {
        let mut lanes = self.lanes[lane];
        if const { RhsFormat::ALL[FORMAT].is_quantized() } {
            unrolled!(v < NV, max 4 => lanes[v] = lanes[v] ^ simd.splat_int(self.sign_flip));
        }
        lanes
    }

    #[inline(always)]
    unsafe fn unpacked(&self, simd: S, lhs: LhsFormat, lane: usize, part: usize) -> [S::I32; NV] {
        // SAFETY: both methods have the same conditions.
        let mut lanes = unsafe { self.packed(simd, lane) };
        if const { FORMAT == F32 } || matches!(lhs, LhsFormat::Bf16x2 | LhsFormat::I8x4) {
            return lanes;
        }
        unrolled!(v < NV, max 4 => lanes[v] = if const { FORMAT == BF16 } {
            if part == 0 { lanes[v] << 16 } else { lanes[v] & simd.splat_int(!0xffff) }
        } else if const { FORMAT == F16 } {
            let mut rows = [0; 2 * MAX_LANES];
            // SAFETY: the array holds both rows.
            unsafe {
                simd.store_unzipped_u16(rows.as_mut_ptr(), lanes[v]);
                simd.load_f16(rows.as_ptr().add(part * S::LANES)).to_bits()
            }
        } else {
            unpack_quants(simd, lanes[v], lhs, part)
        });
        lanes
    }
}
