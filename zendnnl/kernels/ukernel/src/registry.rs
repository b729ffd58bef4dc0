//! The descriptor of each kernel, and the list of them by priority.
//!
//! A new instruction set adds a set of descriptors to [`SETS`]. The planner takes the first kernel that the CPU can
//! run and that accepts the operands, and reads everything else about it from its descriptor. A matrix unit's go in
//! [`MATRIX_SETS`], and stand in for those.

use zendnnl_base::format::Format;
use zendnnl_base::{Element, bf16, f16};
use zendnnl_simd::{Bf16Dot, CpuIsa, Features, Portable, QuadDot, Simd, Target};

use crate::blocks::BlockKernels;
use crate::dequant::{self, AsStored, Bf16ToF32, F16ToF32, Quants, ToFloats, Unpack, UnpackFn};
use crate::dot::{Dot, DotBf16x2, DotI8x4, DotI16x2, DotSmallQuants, Fma};
use crate::gemv::{self, GEMV_MR};
use crate::in_place::InPlaceKernels;
use crate::layout::rhs::{BF16, F16, F32, FP8, INT4, INT8};
use crate::layout::{LhsFormat, RhsFormat, RhsLayout};
use crate::matrix::{self, MatrixKernel};
use crate::narrow::NarrowKernels;
use crate::pack::RhsPacker;
use crate::rescale::QuantsSeen;
use crate::small::{SmallKernels, SmallTable};
use crate::strip::StripKernels;
use crate::tile::{TileFn, TileTable, Tiles};

/// The activations that a kernel takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activations {
    /// Any, converted or dequantised to f32.
    Float,
    /// bf16, as it is.
    Bf16,
    /// s8, with one `i32` sum over the whole of K.
    Int8,
    /// s8, where either operand has a scale for each group. Each group's `i32` sum is rescaled into an f32 one.
    Int8Grouped,
    /// bf16, by weights whose integers or 8-bit floats are exact in bf16. Each group's sum is scaled.
    Bf16Grouped,
}

impl Activations {
    /// Whether the sum of each group is [rescaled](crate::rescale).
    #[inline]
    pub fn rescales(self) -> bool {
        matches!(self, Self::Int8Grouped | Self::Bf16Grouped)
    }
}

/// One multiply-add instruction on one format of weights, in every size of tile.
#[derive(Debug)]
pub struct Kernel {
    /// What logs call it.
    pub name: &'static str,
    /// What the CPU must have.
    pub features: Features,
    /// What it multiplies the weights by.
    pub activations: Activations,
    /// How A must be packed. It also gives KR.
    pub lhs: LhsFormat,
    /// How B must be packed. It also gives NR.
    pub rhs: RhsLayout,
    /// Packs B. f32 has none, as its panels are plain row-major matrices.
    pub rhs_packer: Option<RhsPacker>,
    /// What the instruction subtracts from each quant of B.
    pub rhs_shift: i32,
    /// The greatest quant that it takes. If that is below 255, its accumulators are `i16`.
    pub max_quant: u8,
    /// The tiles for a B whose lanes are ready to multiply. They also give MR.
    pub tiles: Tiles,
    /// How to get such lanes, if packed B is narrower than they are.
    pub unpacking: Option<Unpacking>,
    /// For a B that stays in the caches, if both operands are floats that are multiplied as they are stored.
    pub small: Option<SmallKernels>,
    /// For a narrow B, in the f32 kernel.
    pub narrow: Option<NarrowKernels>,
    /// For a transposed float B that is not packed, by M from 1.
    pub gemv: Option<[TileFn; GEMV_MR]>,
    /// For a small M and a B that is not packed.
    pub in_place: InPlaceKernels,
    /// For a small M and a B of blocks.
    pub blocks: BlockKernels,
    /// For [`Activations::Int8Grouped`] with a larger M.
    pub strips: Option<StripKernels>,
}

impl Kernel {
    /// The most values of K between two rescales, for weights of this format. Their integer sum is exact in an f32,
    /// and fits the accumulators.
    #[inline]
    pub fn max_rescale_k(&self, format: &Format) -> usize {
        match (self.max_quant, format.max_quant()) {
            (u8::MAX, _) => 256,
            (_, ..32) => 32,
            _ => 16,
        }
    }

    /// How it sees the quants of this format.
    #[inline]
    pub fn quants_seen(&self, format: &Format) -> QuantsSeen {
        let is_centered = self.max_quant < u8::MAX && format.max_quant() >= 16;
        QuantsSeen {
            zero: format.quant_offset() - self.rhs_shift,
            centered_max: if is_centered { format.max_quant().into() } else { 0 },
        }
    }
}

/// The two ways to unpack a narrow B, which give the same bits.
#[derive(Debug)]
pub struct Unpacking {
    /// Tiles that unpack B in registers. They take whole panels only.
    pub tiles: Tiles,
    /// Whether that is only shifts and masks, and so may be worth repeating for each tile of rows.
    pub is_cheap: bool,
    /// Unpacks a micro-panel into memory, for [`Kernel::tiles`].
    pub to_memory: UnpackFn,
}

/// Kernels that need the same features.
pub type KernelSet = &'static [Kernel];

/// Every kernel of this build, best first. The last two sets run anywhere and take any operands.
///
/// Each tile is the largest whose accumulators fit the registers beside a row of B and a lane of A.
#[cfg(target_arch = "x86_64")]
static SETS: &[KernelSet] = {
    use zendnnl_simd::{Avx2, Avx512, Avx512Bf16, Avx512Vnni, AvxVnni, BUILDS_AVX2, BUILDS_AVX512};
    type Zmm = Tiling<6, 6, 4>;
    type Ymm = Tiling<6, 4, 2>;
    // Without FMA, the products need registers too.
    type Xmm = Tiling<4, 4, 2>;
    &[
        if_built(BUILDS_AVX512, &const { Zmm::bf16_dot::<Avx512Bf16>() }),
        if_built(BUILDS_AVX512, &const { Zmm::int8_dot::<Avx512Vnni>() }),
        if_built(BUILDS_AVX512, &const { Zmm::floats::<Avx512>() }),
        // Only one generation has AVX-512 without VNNI.
        if_built(BUILDS_AVX512, &const { Tiling::<6, 6, 4, false>::integers::<Avx512>() }),
        if_built(BUILDS_AVX2, &const { Ymm::int8_dot::<AvxVnni>() }),
        if_built(BUILDS_AVX2, &const { Ymm::floats::<Avx2>() }),
        if_built(BUILDS_AVX2, &const { Ymm::integers::<Avx2>() }),
        &Xmm::floats::<Portable>(),
        &Xmm::integers::<Portable>(),
    ]
};

#[cfg(target_arch = "aarch64")]
static SETS: &[KernelSet] = &[
    if_built(
        zendnnl_simd::BUILDS_ARM_MATRIX,
        &const { Tiling::<6, 4, 4>::bf16_dot::<zendnnl_simd::NeonBf16>() },
    ),
    &Tiling::<6, 4, 4>::int8_dot::<zendnnl_simd::NeonI8mm>(),
    &Tiling::<6, 4, 4>::int8_dot::<zendnnl_simd::NeonDotprod>(),
    &Tiling::<6, 4, 4>::floats::<Portable>(),
    &Tiling::<6, 4, 4>::integers::<Portable>(),
];

#[cfg(not(any(target_arch = "aarch64", target_arch = "x86_64")))]
static SETS: &[KernelSet] =
    &[&Tiling::<4, 4, 2>::floats::<Portable>(), &Tiling::<4, 4, 2>::integers::<Portable>()];

/// Matrix kernels that need the same features.
pub type MatrixSet = &'static [MatrixKernel];

/// Every matrix kernel of this build.
static MATRIX_SETS: &[MatrixSet] = &[
    #[cfg(target_arch = "x86_64")]
    if_built(
        zendnnl_simd::BUILDS_AVX512,
        &const { matrix::amx::int8_kernels::<zendnnl_simd::Avx512Vnni, zendnnl_simd::Amx>(Features::AMX) },
    ),
    #[cfg(target_arch = "x86_64")]
    if_built(
        zendnnl_simd::BUILDS_AVX512,
        &const { matrix::amx::bf16_kernels::<zendnnl_simd::Avx512Bf16, zendnnl_simd::Amx>(Features::AMX) },
    ),
    #[cfg(target_arch = "aarch64")]
    if_built(
        zendnnl_simd::BUILDS_ARM_MATRIX,
        &const { matrix::mmla::int8_kernels::<zendnnl_simd::NeonI8mm>() },
    ),
    #[cfg(target_arch = "aarch64")]
    if_built(
        zendnnl_simd::BUILDS_ARM_MATRIX,
        &const { matrix::mmla::bf16_kernels::<zendnnl_simd::NeonBf16>() },
    ),
];

/// No code is generated for a set that is left out.
#[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
const fn if_built<T>(is_built: bool, set: &'static [T]) -> &'static [T] {
    if is_built { set } else { &[] }
}

/// The kernels that a CPU can run.
#[derive(Clone, Copy)]
pub struct Registry {
    sets: &'static [KernelSet],
    matrix_sets: &'static [MatrixSet],
    isa: CpuIsa,
}

impl Registry {
    /// Those of this build.
    #[inline]
    pub fn new(isa: CpuIsa) -> Self {
        Self::with_sets(SETS, MATRIX_SETS, isa)
    }

    /// Other kernels, such as those of a wider CPU on the lane model.
    #[inline]
    pub fn with_sets(sets: &'static [KernelSet], matrix_sets: &'static [MatrixSet], isa: CpuIsa) -> Self {
        Self { sets, matrix_sets, isa }
    }

    /// The best kernel for these activations, by weights of a format whose quants go up to `max_quant`.
    #[inline]
    pub fn find(self, activations: Activations, format: RhsFormat, max_quant: u8) -> Option<&'static Kernel> {
        let accepts = |kernel: &&Kernel| {
            kernel.rhs.format == format && kernel.activations == activations && kernel.max_quant >= max_quant
        };
        let mut usable =
            self.sets.iter().filter(|set| set.first().is_some_and(|kernel| self.isa.has(kernel.features)));
        usable.find_map(|set| set.iter().find(accepts))
    }

    /// The matrix kernel that can stand in for one that [`find`](Self::find) gave.
    #[inline]
    pub fn matrix_for(self, kernel: &Kernel) -> Option<&'static MatrixKernel> {
        let accepts = |matrix: &&MatrixKernel| {
            matrix.format == kernel.rhs.format && matrix.activations == kernel.activations
        };
        let mut usable = self
            .matrix_sets
            .iter()
            .filter(|set| set.first().is_some_and(|matrix| self.isa.has(matrix.features)));
        usable.find_map(|set| set.iter().find(accepts))
    }

    /// The kernel that takes weights of this format as floats. Weights are packed in its layout.
    #[inline]
    pub fn float(self, format: RhsFormat) -> &'static Kernel {
        self.find(Activations::Float, format, u8::MAX).expect("the portable kernels take any weights")
    }
}

/// Makes descriptors from the generic micro-kernels.
///
/// A full tile is `MR` rows of `NV` vectors, or `GROUPED_MR` rows for a kernel that rescales, which needs two sets
/// of accumulators. Without `ALL_SIZES`, only some sizes of in-place and block kernel exist, which saves code.
pub struct Tiling<const MR: usize, const GROUPED_MR: usize, const NV: usize, const ALL_SIZES: bool = true>;

impl<const MR: usize, const GROUPED_MR: usize, const NV: usize, const ALL_SIZES: bool>
    Tiling<MR, GROUPED_MR, NV, ALL_SIZES>
{
    /// The f32 kernel for each format of weights.
    pub const fn floats<S: Simd>() -> [Kernel; 6] {
        [
            Kernel {
                small: Some(SmallTable::<Fma<S>, MR, NV>::KERNELS),
                narrow: Some(NarrowKernels::new::<S>()),
                ..Self::with_gemv::<S, f32>(Self::direct::<Fma<S>, F32, false>("f32"))
            },
            Self::with_gemv::<S, bf16>(Self::unpacking::<Fma<S>, Bf16ToF32, BF16, false>("f32_bf16")),
            Self::with_gemv::<S, f16>(Self::unpacking::<Fma<S>, F16ToF32, F16, false>("f32_f16")),
            Self::unpacking::<Fma<S>, ToFloats<INT8, 4>, INT8, false>("f32_int8"),
            Self::unpacking::<Fma<S>, ToFloats<INT4, 4>, INT4, false>("f32_int4"),
            Self::unpacking::<Fma<S>, ToFloats<FP8, 4>, FP8, false>("f32_fp8"),
        ]
    }

    /// The integer kernels, from the instructions that all vectors have.
    pub const fn integers<S: Simd>() -> [Kernel; 5] {
        [
            Self::unpacking::<DotI16x2<S>, Quants<8, 2>, INT8, false>("int8"),
            Self::unpacking::<DotI16x2<S>, Quants<4, 2>, INT4, false>("int8_int4"),
            // Only blocks have such quants in a byte each.
            Kernel {
                in_place: InPlaceKernels::NONE,
                blocks: BlockKernels::new::<DotSmallQuants<S>, 0, ALL_SIZES>(),
                ..Self::direct::<DotSmallQuants<S>, INT8, true>("int8_int6_groups")
            },
            Kernel {
                blocks: BlockKernels::new::<DotI16x2<S>, 64, ALL_SIZES>(),
                ..Self::unpacking::<DotI16x2<S>, Quants<8, 2>, INT8, true>("int8_groups")
            },
            Self::unpacking::<DotSmallQuants<S>, Quants<4, 1>, INT4, true>("int8_int4_groups"),
        ]
    }

    /// The integer kernels, with a dot product of four bytes.
    pub const fn int8_dot<T: QuadDot>() -> [Kernel; 4] {
        [
            Self::direct::<DotI8x4<T>, INT8, false>("int8"),
            Self::unpacking::<DotI8x4<T>, Quants<4, 1>, INT4, false>("int8_int4"),
            Kernel {
                blocks: BlockKernels::new::<DotI8x4<T>, 0, ALL_SIZES>(),
                ..Self::direct::<DotI8x4<T>, INT8, true>("int8_groups")
            },
            Self::unpacking::<DotI8x4<T>, Quants<4, 1>, INT4, true>("int8_int4_groups"),
        ]
    }

    /// The kernels for bf16 activations, with a dot product of two.
    pub const fn bf16_dot<T: Bf16Dot>() -> [Kernel; 4] {
        [
            Kernel {
                small: Some(SmallTable::<DotBf16x2<T>, MR, NV>::KERNELS),
                ..Self::direct::<DotBf16x2<T>, BF16, false>("bf16")
            },
            Self::unpacking::<DotBf16x2<T>, ToFloats<INT8, 2>, INT8, true>("bf16_int8"),
            Self::unpacking::<DotBf16x2<T>, ToFloats<INT4, 2>, INT4, true>("bf16_int4"),
            Self::unpacking::<DotBf16x2<T>, ToFloats<FP8, 2>, FP8, true>("bf16_fp8"),
        ]
    }

    /// A kernel that multiplies packed B as it is stored.
    const fn direct<D: Dot, const FORMAT: usize, const GROUPED: bool>(name: &'static str) -> Kernel {
        Kernel {
            name,
            features: D::Target::FEATURES,
            activations: match D::LHS {
                LhsFormat::F32 => Activations::Float,
                LhsFormat::Bf16x2 if GROUPED => Activations::Bf16Grouped,
                LhsFormat::Bf16x2 => Activations::Bf16,
                LhsFormat::I16x2 | LhsFormat::I8x4 if GROUPED => Activations::Int8Grouped,
                LhsFormat::I16x2 | LhsFormat::I8x4 => Activations::Int8,
            },
            lhs: D::LHS,
            rhs: RhsLayout { format: RhsFormat::ALL[FORMAT], lanes: D::Simd::LANES, nr: NV * D::Simd::LANES },
            rhs_packer: RhsPacker::new::<D::Simd, FORMAT>(),
            rhs_shift: D::RHS_SHIFT,
            max_quant: D::MAX_QUANT,
            tiles: Self::tiles::<D, AsStored, GROUPED>(),
            unpacking: None,
            small: None,
            narrow: None,
            gemv: None,
            in_place: InPlaceKernels::new::<D, FORMAT, GROUPED>(ALL_SIZES),
            blocks: BlockKernels::NONE,
            strips: match (GROUPED && D::LHS.is_integer(), FORMAT) {
                (true, INT4) => Some(StripKernels::new::<D, 4>()),
                (true, _) => Some(StripKernels::new::<D, 8>()),
                (false, _) => None,
            },
        }
    }

    /// A kernel that first unpacks B with `U`.
    const fn unpacking<D: Dot, U: Unpack, const FORMAT: usize, const GROUPED: bool>(
        name: &'static str,
    ) -> Kernel {
        let unpacking = Unpacking {
            tiles: Self::tiles::<D, U, GROUPED>(),
            is_cheap: !U::DEQUANTIZES,
            to_memory: dequant::unpack_panel::<D::Simd, U>,
        };
        Kernel { unpacking: Some(unpacking), ..Self::direct::<D, FORMAT, GROUPED>(name) }
    }

    const fn tiles<D: Dot, U: Unpack, const GROUPED: bool>() -> Tiles {
        if GROUPED {
            TileTable::<D, U, GROUPED, GROUPED_MR, NV>::TILES
        } else {
            TileTable::<D, U, GROUPED, MR, NV>::TILES
        }
    }

    const fn with_gemv<S: Simd, T: Element>(kernel: Kernel) -> Kernel {
        Kernel { gemv: Some(gemv::table::<S, T>()), ..kernel }
    }
}
