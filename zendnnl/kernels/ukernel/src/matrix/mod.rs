//! Kernels for instructions that multiply small matrices: Intel's AMX, and Arm's `usmmla` and `bfmmla`.
//!
//! They read the same packed A and B as the vector kernels, and the planner puts one in a vector kernel's place when there
//! are enough rows. Each call takes every row of A, so that setting the unit up costs little.
//!
//! | Module | Job |
//! |---|---|
//! | [`amx`], [`mmla`] | A [`Unit`] each: the sums of one tile, from memory to memory |
//! | `panel` | The loop over the tiles, with one sum over the whole of K |
//! | `strip` | The same with a rescale for each stretch of K |
//! | `finish` | The fused epilogue, on sums in memory |

pub mod amx;
mod finish;
pub mod mmla;
mod panel;
mod strip;

use std::mem::MaybeUninit;

use zendnnl_simd::{Features, Simd};

use crate::dequant::{AsStored, Quants, ToFloats, Unpack, UnpackFn};
use crate::dot::Dot;
use crate::layout::RhsFormat;
use crate::prefetch::Prefetcher;
use crate::registry::Activations;
use crate::strip::{StripFn, StripKernels};
use crate::tile::TileArgs;

/// Two bf16 of -0. Where a step passes the end of K, A is filled with these and B with +0. Their product is -0, which is
/// the only number whose addition changes no bit of any sum.
const LHS_PADDING: u32 = 0x8000_8000;

/// A matrix unit on one format of weights.
#[derive(Debug)]
pub struct MatrixKernel {
    /// What logs call it.
    pub name: &'static str,
    /// What the CPU must have.
    pub features: Features,
    /// Those of the vector kernel that it stands in for.
    pub activations: Activations,
    /// Likewise the format of its weights.
    pub format: RhsFormat,
    /// Whether it gives that kernel's bits.
    pub has_vector_bits: bool,
    /// The rows of a full tile.
    pub mr: usize,
    /// The rows that one instruction takes.
    pub instruction_rows: usize,
    /// The values of K that it takes.
    pub instruction_k: usize,
    /// It takes stretches that are a multiple of this. On shorter ones, the vector kernel does no more work.
    pub stretch_unit: usize,
    /// Its multiply-adds in a cycle, over the vector kernel's.
    pub speedup: usize,
    /// Turns a micro-panel into what it reads, unless it reads packed B as that is.
    pub unpack: Option<UnpackFn>,
    /// Its functions.
    pub functions: Functions,
}

/// The functions of a [`MatrixKernel`].
#[derive(Debug)]
pub enum Functions {
    /// By vectors of columns, from 1.
    Panels([PanelFn; 4]),
    /// For activations that [rescale](Activations::rescales).
    Strips(StripKernels),
}

/// Takes any number of rows over one panel. The prefetches are spread over so many calls.
///
/// # Safety
/// The conditions of a [`TileFn`](crate::tile::TileFn) hold for [`TileArgs::rows`] rows, and there are no segments.
pub type PanelFn = unsafe fn(&TileArgs<'_>, &mut Prefetcher, usize);

/// The kernels of a unit for s8 activations.
const fn int8_kernels<U: Unit>(features: Features) -> [MatrixKernel; 4] {
    use Activations::{Int8, Int8Grouped};
    [
        kernel::<U, AsStored>("matrix_int8", features, Int8, RhsFormat::Int8, panels::<U>()),
        kernel::<U, Quants<4, 1>>("matrix_int8_int4", features, Int8, RhsFormat::Int4, panels::<U>()),
        kernel::<U, AsStored>("matrix_int8_groups", features, Int8Grouped, RhsFormat::Int8, strips::<U, 8>()),
        kernel::<U, Quants<4, 1>>(
            "matrix_int8_int4_groups",
            features,
            Int8Grouped,
            RhsFormat::Int4,
            strips::<U, 4>(),
        ),
    ]
}

/// Those for bf16 activations.
const fn bf16_kernels<U: Unit>(features: Features) -> [MatrixKernel; 4] {
    use Activations::{Bf16, Bf16Grouped};

    use crate::layout::rhs::{FP8, INT4, INT8};
    [
        kernel::<U, AsStored>("matrix_bf16", features, Bf16, RhsFormat::Bf16, panels::<U>()),
        kernel::<U, ToFloats<INT8, 2>>(
            "matrix_bf16_int8",
            features,
            Bf16Grouped,
            RhsFormat::Int8,
            strips::<U, 8>(),
        ),
        kernel::<U, ToFloats<INT4, 2>>(
            "matrix_bf16_int4",
            features,
            Bf16Grouped,
            RhsFormat::Int4,
            strips::<U, 4>(),
        ),
        kernel::<U, ToFloats<FP8, 2>>(
            "matrix_bf16_fp8",
            features,
            Bf16Grouped,
            RhsFormat::Fp8,
            strips::<U, 8>(),
        ),
    ]
}

const fn kernel<U: Unit, P: Unpack>(
    name: &'static str,
    features: Features,
    activations: Activations,
    format: RhsFormat,
    functions: Functions,
) -> MatrixKernel {
    MatrixKernel {
        name,
        features,
        activations,
        format,
        has_vector_bits: U::HAS_VECTOR_BITS,
        mr: U::MR,
        instruction_rows: U::INSTRUCTION_SIDE,
        instruction_k: U::INSTRUCTION_SIDE * <U::Dot as Dot>::LHS.kr(),
        stretch_unit: U::STRETCH_UNIT,
        speedup: U::SPEEDUP,
        unpack: match (U::PAIRS_STEPS, P::IS_IDENTITY) {
            (true, _) => Some(mmla::unpack_in_pairs::<VectorsOf<U>, P>),
            (false, false) => Some(crate::dequant::unpack_panel::<VectorsOf<U>, P>),
            (false, true) => None,
        },
        functions,
    }
}

const fn panels<U: Unit>() -> Functions {
    use self::panel::multiply;
    Functions::Panels([multiply::<U, 1>, multiply::<U, 2>, multiply::<U, 3>, multiply::<U, 4>])
}

/// For quants of `BITS` bits.
const fn strips<U: Unit, const BITS: usize>() -> Functions {
    macro_rules! by_vectors {
        ($($vectors:literal)+) => {[$(
            match $vectors <= crate::strip::vectors::<VectorsOf<U>>() {
                true => Some(strip::multiply::<U, $vectors> as StripFn),
                false => None,
            }
        ),+]};
    }
    Functions::Strips(StripKernels::for_any_form::<VectorsOf<U>, BITS>(U::MR, by_vectors!(1 2 3 4)))
}

/// A matrix unit, while one call uses it.
trait Unit {
    /// The vector instruction that takes the same lanes. Its target has all the vector instructions that are needed.
    type Dot: Dot;
    /// The most rows of a tile.
    const MR: usize;
    /// The rows of A that one instruction takes, and the lanes of each.
    const INSTRUCTION_SIDE: usize;
    /// See [`MatrixKernel::stretch_unit`].
    const STRETCH_UNIT: usize;
    /// See [`MatrixKernel::speedup`].
    const SPEEDUP: usize;
    /// See [`MatrixKernel::has_vector_bits`].
    const HAS_VECTOR_BITS: bool;
    /// Whether it reads B as [`mmla::unpack_in_pairs`] leaves it.
    const PAIRS_STEPS: bool;

    /// # Safety
    /// The CPU has the kernel's features.
    unsafe fn acquire() -> Self;

    /// How often [`multiply`](Self::multiply) advances the prefetcher.
    fn iterations(lanes: usize, vectors: usize) -> usize;

    /// Computes a tile of `NV` vectors of columns.
    ///
    /// # Safety
    /// The memory is as the product describes it.
    unsafe fn multiply<const NV: usize>(&mut self, product: &Product, prefetcher: &mut Prefetcher);
}

type VectorsOf<U> = <<U as Unit>::Dot as Dot>::Simd;

/// The operands of one tile. Strides are in bytes.
#[derive(Clone, Copy)]
struct Product {
    a: *const u8,
    a_stride: usize,
    /// From 1 to MR.
    rows: usize,
    b: *const u8,
    b_stride: usize,
    /// Those of a row of A, and so the steps of B.
    lanes: usize,
    /// Dense accumulators to continue from, or null to start from zero.
    acc_in: *const u8,
    acc_out: *mut u8,
    acc_out_stride: usize,
}

/// Room for the dense sums of the largest tile of any unit, in `N` vectors of columns.
#[repr(C, align(64))]
struct Sums<const N: usize>(MaybeUninit<[[[f32; zendnnl_simd::MAX_LANES]; N]; amx::MR]>);

impl<const N: usize> Sums<N> {
    const fn new() -> Self {
        Self(MaybeUninit::uninit())
    }

    #[inline(always)]
    fn start(&mut self) -> *mut f32 {
        self.0.as_mut_ptr().cast()
    }
}

/// The bytes in a dense row of `vectors`.
const fn row_bytes<S: Simd>(vectors: usize) -> usize {
    vectors * S::LANES * crate::layout::LANE_BYTES
}
