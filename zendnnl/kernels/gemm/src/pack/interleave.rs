//! Putting A in the order in which the in-place micro-kernels read it.

use zendnnl_base::DataType::{S4, U4};
use zendnnl_base::raw::RawMatrix;
use zendnnl_ukernel::in_place::InPlaceKernel;
use zendnnl_ukernel::layout::{LANE_BYTES, LhsFormat, RhsFormat};
use zendnnl_ukernel::reader::{self, MIN_CHUNK_LANES};
use zendnnl_ukernel::rescale::Rescale;
use zendnnl_util::Span;

/// A block of A as rows of lanes, each padded to a whole step of B.
pub struct LhsRows {
    pub lanes: Span<u8>,
    /// In bytes.
    pub stride: usize,
    pub rows: usize,
    pub format: LhsFormat,
    /// Those of the first row. They have the stride of the lanes.
    pub rescales: Span<Rescale>,
    pub rescales_per_row: usize,
}

/// Writes one chunk of K of each row in turn, so that the micro-kernel needs only one pointer into A. The rescales are
/// interleaved likewise. If the micro-kernel has more rows than A, those repeat the last.
///
/// # Safety
/// A covers the rows of `b`, and both targets have room for the micro-kernel's MR.
pub unsafe fn interleave(
    a: &LhsRows,
    b: &RawMatrix,
    kernel: &InPlaceKernel,
    to: Span<u32>,
    rescales: Span<Rescale>,
) {
    let format = RhsFormat::of(b.data_type);
    let (chunk_lanes, lanes) =
        (a.format.lanes(kernel.chunk_k), a.format.lanes(format.steps(b.rows) * format.kr()));
    // Adding -0 changes nothing, not even the sign of a zero.
    let padding = match a.format {
        LhsFormat::F32 => 0x8000_0000,
        LhsFormat::Bf16x2 => 0x8000_8000,
        LhsFormat::I16x2 | LhsFormat::I8x4 => 0,
    };
    let has_even_rows_first =
        matches!(b.data_type, S4 | U4) && a.format.is_integer() && !reader::is_row_major(b);
    for row in 0..kernel.mr {
        let source_row = row.min(a.rows - 1);
        // SAFETY: only the row's own lanes are read, and each chunk has its own place in the target.
        unsafe {
            for (index, first) in (0..lanes).step_by(chunk_lanes).enumerate() {
                let (source, target) = (
                    a.lanes.skip(source_row * a.stride + first * LANE_BYTES),
                    to.skip((index * kernel.mr + row) * chunk_lanes),
                );
                if first + chunk_lanes <= lanes {
                    // Copies of a constant size need no call.
                    for i in 0..chunk_lanes / MIN_CHUNK_LANES {
                        target.cast::<[u32; MIN_CHUNK_LANES]>().write(i, source.cast().read(i));
                    }
                } else {
                    target.slice_mut(chunk_lanes).fill(padding);
                    target.copy_from(source.cast().at(0, lanes - first), lanes - first);
                }
                if has_even_rows_first {
                    put_even_rows_first(a.format, target);
                }
            }
            for index in 0..a.rescales_per_row {
                rescales.write(
                    index * kernel.mr + row,
                    a.rescales.cast::<u8>().skip(source_row * a.stride).cast().read(index),
                );
            }
        }
    }
}

/// Gives the 32 integers of a chunk of A the order in which the reader unpacks column-major s4 and u4.
///
/// # Safety
/// The chunk is initialised.
#[inline]
unsafe fn put_even_rows_first(format: LhsFormat, chunk: Span<u32>) {
    let order = |k: usize| k % 16 * 2 + k / 16;
    // SAFETY: the chunk has 32 values of the format's size.
    unsafe {
        if format == LhsFormat::I8x4 {
            let values: [u8; 32] = chunk.cast().read(0);
            chunk.cast::<[u8; 32]>().write(0, std::array::from_fn(|k| values[order(k)]));
        } else {
            // i16x2 swaps the middle two of each four.
            let position = |k: usize| k / 4 * 4 + [0, 2, 1, 3][k % 4];
            let values: [u16; 32] = chunk.cast().read(0);
            chunk.cast::<[u16; 32]>().write(0, std::array::from_fn(|i| values[position(order(position(i)))]));
        }
    }
}
