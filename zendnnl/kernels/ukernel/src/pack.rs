//! The packing kernels, which fill one panel of B from the caller's weights.

use std::mem::MaybeUninit;

use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{Ints, Simd, for_vectors, io, unrolled, with_target};

use crate::column_sums::{SumColumnsFn, sum_columns};
use crate::layout::rhs::{BF16, F16, INT4, INT8};
use crate::layout::{MicroPanels, RhsFormat};
use crate::reader::{self, Chunk, ColumnMajor, QuantColumns, Reader, RowMajor};

/// Packs a matrix of at most NR columns into a panel, and pads it to whole steps and vectors.
///
/// # Safety
/// The CPU has the kernel's features. The matrix is readable, and has the packer's format and order. The panel
/// has room for it.
pub type PackFn = unsafe fn(&RawMatrix, &MicroPanels);

/// The packing kernels of one layout of B.
#[derive(Debug)]
pub struct RhsPacker {
    /// For a [row-major](reader::is_row_major) source.
    pub row_major: PackFn,
    /// For a column-major source.
    pub column_major: PackFn,
    /// For quants.
    pub sum_columns: Option<SumColumnsFn>,
}

impl RhsPacker {
    pub(crate) const fn new<S: Simd, const FORMAT: usize>() -> Option<Self> {
        const fn floats(row_major: PackFn, column_major: PackFn) -> Option<RhsPacker> {
            Some(RhsPacker { row_major, column_major, sum_columns: None })
        }
        match RhsFormat::ALL[FORMAT] {
            RhsFormat::F32 => None,
            RhsFormat::Bf16 => floats(from_rows::<S, BF16>(), pack::<S, ColumnMajor<S, BF16, 1>, 1>),
            RhsFormat::F16 => floats(copy_f16_rows::<S>, pack::<S, ColumnMajor<S, F16, 1>, 1>),
            RhsFormat::Int8 => Some(Self {
                row_major: from_rows::<S, INT8>(),
                column_major: pack::<S, ColumnMajor<S, INT8, 1>, 1>,
                sum_columns: Some(sum_columns::<S, 8>),
            }),
            RhsFormat::Int4 => Some(Self {
                row_major: from_rows::<S, INT4>(),
                column_major: pack::<S, QuantColumns<S, INT4, 2>, 2>,
                sum_columns: Some(sum_columns::<S, 4>),
            }),
            RhsFormat::Fp8 => floats(from_rows::<S, INT8>(), pack::<S, ColumnMajor<S, INT8, 1>, 1>),
        }
    }
}

/// It takes the whole width of a panel at once, so that each cache line is read once.
const fn from_rows<S: Simd, const FORMAT: usize>() -> PackFn {
    if S::REGISTERS > 16 { pack::<S, RowMajor<FORMAT, 4>, 4> } else { pack::<S, RowMajor<FORMAT, 2>, 2> }
}

/// A [`PackFn`]. Rows of f16 are the steps of a panel already.
unsafe fn copy_f16_rows<S: Simd>(from: &RawMatrix, to: &MicroPanels) {
    // SAFETY: only a row's own columns are read, and each row goes to its own step, which has whole vectors.
    unsafe {
        with_target!(|simd: S| for row in 0..from.rows {
            let (source, target) = (from.at(row, 0), to.start.add(row * to.stride).cast_mut().cast::<u16>());
            for_vectors!(S, from.cols, |col, count| {
                simd.store_u16(
                    target.add(col),
                    io::load_bits(simd, from.data_type, source.add(2 * col), count),
                )
            });
        });
    }
}

/// A [`PackFn`] that takes `NV` vectors of columns at a time from a reader.
unsafe fn pack<S: Simd, R: Reader<S, NV>, const NV: usize>(from: &RawMatrix, to: &MicroPanels) {
    let mut buffer = MaybeUninit::<reader::Buffer>::uninit();
    // SAFETY: the buffer outlives the reader, and each range of columns lies within `from`.
    unsafe {
        with_target!(|simd: S| {
            let mut reader = R::new(simd, from, buffer.as_mut_ptr());
            for col in (0..from.cols).step_by(NV * S::LANES) {
                // With a constant count, the first arm has no tests for the edge.
                if from.cols - col >= NV * S::LANES {
                    pack_columns(simd, &mut reader, from.rows, [col, NV * S::LANES], to);
                } else {
                    pack_columns(simd, &mut reader, from.rows, [col, from.cols - col], to);
                }
            }
        });
    }
}

/// Fills the vectors of a panel that hold `count` columns from `col` on.
///
/// # Safety
/// The reader's matrix has those columns and `rows` rows, and the panel has room for them.
#[inline(always)]
unsafe fn pack_columns<S: Simd, R: Reader<S, NV>, const NV: usize>(
    simd: S,
    reader: &mut R,
    rows: usize,
    [col, count]: [usize; 2],
    to: &MicroPanels,
) {
    let (vectors, steps, stride) = (count.div_ceil(S::LANES), R::FORMAT.steps(rows), to.stride);
    // A lane of f16 from a reader is two steps of a panel.
    let steps_per_lane = if R::FORMAT == RhsFormat::F16 { 2 } else { 1 };
    let (mut target, mut step) = (to.start.cast_mut().wrapping_add(col * R::FORMAT.step_bytes()), 0);
    // SAFETY: only the steps and vectors that the columns have are stored, and the panel is padded to whole ones.
    unsafe {
        reader.start_at(col, count);
        while step < steps {
            let chunk = reader.next_chunk(true);
            unrolled!(index < R::CHUNK_LANES, max 16 => if step < steps {
                let lanes = chunk.packed(simd, index);
                unrolled!(v < NV, max 4 => if v < vectors {
                    let address = target.add(v * S::LANES * R::FORMAT.step_bytes());
                    match R::FORMAT {
                        RhsFormat::F16 => {
                            simd.store_u16(address.cast(), lanes[v] & simd.splat_int(0xffff));
                            if step + 1 < steps {
                                simd.store_u16(address.add(stride).cast(), lanes[v] >> 16);
                            }
                        }
                        RhsFormat::Int4 if v % 2 == 1 => {}
                        RhsFormat::Int4 => simd.store(address.cast(), (lanes[v] | (lanes[(v + 1) % NV] << 4)).as_floats()),
                        _ => simd.store(address.cast(), lanes[v].as_floats()),
                    }
                });
                (target, step) = (target.wrapping_add(steps_per_lane * stride), step + steps_per_lane);
            });
        }
    }
}
