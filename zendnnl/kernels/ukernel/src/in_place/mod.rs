//! Micro-kernels for a small M, which read B once, where it lies, without packing it.
//!
//! With so few rows, the time is that of reading B, and packing it first would more than double that. One micro-kernel
//! holds the accumulators of every row, for a few vectors of columns. Its [reader](crate::reader) gives it the lanes
//! of a packed panel in their order, so the result has the same bits as with packed weights.

mod k_loop;
mod prefetch;

use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{MAX_LANES, Simd};

pub use self::prefetch::LinePrefetcher;
use crate::dot::Dot;
use crate::layout::{LhsFormat, RhsFormat};
use crate::params::RhsParams;
use crate::reader::{Buffer, ColumnMajor, QuantColumns, Reader, RowMajor};
use crate::rescale::Rescale;

/// How many values of MR may have a micro-kernel. Any other M takes the next larger one.
const SIZES: usize = 7;

/// The arguments of an in-place micro-kernel: all the rows of A, by some columns of B over a block of K.
pub struct InPlaceArgs<'a> {
    /// A, interleaved: the lanes of one chunk of K for each of the MR rows in turn, and then the next chunk.
    pub a: *const i32,
    /// Interleaved likewise: one for each row, and then those of the next stretch of K.
    pub rescales: *const Rescale,
    /// The values of K in such a stretch: whole chunks.
    pub rescale_k: usize,
    /// Its columns are a multiple of the micro-kernel's NR.
    pub b: RawMatrix,
    /// With contiguous rows, and groups of whole chunks.
    pub params: &'a RhsParams,
    /// One dense MR×NR tile after another, aligned to a vector.
    pub accumulators: *mut f32,
    /// The sum of the quants in each column, or null if those are not needed.
    pub column_sums: *mut i32,
    /// Whether the accumulators and the column sums start from zero.
    pub is_first: bool,
    /// The reader's workspace.
    pub buffer: *mut Buffer,
}

/// An in-place micro-kernel of one size.
#[derive(Clone, Copy, Debug)]
pub struct InPlaceKernel {
    /// Unsafe to call unless the CPU has the kernel's features, and the memory is as [`InPlaceArgs`] describes it.
    pub function: unsafe fn(&InPlaceArgs<'_>, &mut LinePrefetcher),
    /// The rows that it computes.
    pub mr: usize,
    /// The columns that it computes at once.
    pub nr: usize,
    /// The values of K in a chunk of its reader.
    pub chunk_k: usize,
}

/// The in-place micro-kernels of one [`Kernel`](crate::Kernel), in the order of their MR.
#[derive(Debug)]
pub struct InPlaceKernels {
    column_major: [Option<InPlaceKernel>; SIZES],
    row_major: [Option<InPlaceKernel>; SIZES],
}

impl InPlaceKernels {
    pub(crate) const NONE: Self = Self { column_major: [None; SIZES], row_major: [None; SIZES] };

    pub(crate) const fn new<D: Dot, const FORMAT: usize, const GROUPED: bool>(all_sizes: bool) -> Self {
        // Only the functions that end up in the table are compiled.
        macro_rules! list {
            ($vectors:ident, |$nv:ident| $reader:ty) => { list!($vectors, $nv, $reader: 1 2 4 6 8 12 16) };
            ($vectors:ident, $nv:ident, $reader:ty: $($mr:literal)+) => {
                [$(list!($vectors, $nv, $reader, $mr: 1 2 4)),+]
            };
            ($vectors:ident, $nv:ident, $reader:ty, $mr:literal: $($count:literal)+) => {
                match $vectors::<D>(RhsFormat::ALL[FORMAT], $mr) {
                    _ if $mr > max_mr::<D>(RhsFormat::ALL[FORMAT]) || !(all_sizes || matches!($mr, 2 | 6)) => None,
                    $($count => {
                        const $nv: usize = $count;
                        let function = k_loop::multiply::<D, $reader, GROUPED, $mr, $nv>;
                        let chunk_k = <$reader as Reader<D::Simd, $nv>>::CHUNK_K;
                        Some(InPlaceKernel { function, mr: $mr, nr: $nv * D::Simd::LANES, chunk_k })
                    })+
                    _ => None,
                }
            };
        }
        // With one `i32` sum over all of K, s8 and u8 have no groups to stop at.
        let format = RhsFormat::ALL[FORMAT];
        let takes_whole_lines =
            !format.is_quantized() || (matches!(format, RhsFormat::Int8) && D::LHS.is_integer() && !GROUPED);
        Self {
            column_major: match takes_whole_lines {
                true => list!(column_major_vectors, |NV| ColumnMajor<D::Simd, FORMAT, NV>),
                false => list!(column_major_vectors, |NV| QuantColumns<D::Simd, FORMAT, NV>),
            },
            row_major: list!(row_major_vectors, |NV| RowMajor<FORMAT, NV>),
        }
    }

    /// The smallest one that has `m` rows.
    #[inline]
    pub fn select(&self, m: usize, is_row_major: bool) -> Option<InPlaceKernel> {
        let list = if is_row_major { &self.row_major } else { &self.column_major };
        list.iter().flatten().find(|kernel| kernel.mr >= m).copied()
    }
}

/// The largest MR that is worth a micro-kernel. The more arithmetic a weight takes, the less packing adds to it.
const fn max_mr<D: Dot>(format: RhsFormat) -> usize {
    match D::LHS {
        // CPUs without FMA are too rare to be worth the code. They pack as they go.
        _ if !D::Simd::FUSES => 0,
        LhsFormat::I16x2 => 8,
        LhsFormat::F32 | LhsFormat::Bf16x2 if format.is_quantized() => 8,
        _ => D::Simd::REGISTERS / 2,
    }
}

/// The vectors in a row of a tile, for column-major weights.
///
/// A few rows need two vectors to hide the latency of the arithmetic. But the columns of real layers lie a multiple
/// of 4 KiB apart, so they share one set of the cache, and more than 16 of them thrash it. With 16 lanes, a second
/// vector pays only where there is much arithmetic for each cache line: with 4 bits, or when dequantising.
const fn column_major_vectors<D: Dot>(format: RhsFormat, mr: usize) -> usize {
    let dequantizes = format.is_quantized() && !D::LHS.is_integer();
    let takes_two = D::Simd::LANES < MAX_LANES || dequantizes || matches!(format, RhsFormat::Int4);
    if mr <= 4 && takes_two { 2 } else { 1 }
}

/// The same for row-major weights: as many as fit the registers, or zero for no micro-kernel.
/// Narrow weights need at least two to use enough of each cache line.
const fn row_major_vectors<D: Dot>(format: RhsFormat, mr: usize) -> usize {
    match (D::Simd::REGISTERS - 8) / mr {
        // The dequantisers leave too few registers.
        _ if mr > 2 && format.is_quantized() && !D::LHS.is_integer() => 0,
        4.. => 4,
        2.. => 2,
        1 if matches!(format, RhsFormat::F32) => 1,
        _ => 0,
    }
}
