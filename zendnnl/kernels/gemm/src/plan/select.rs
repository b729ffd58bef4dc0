//! Step 1: the kernel, the route by which B reaches it, and the size of a tile.

use zendnnl_base::DataType::{Bf16, F32};
use zendnnl_base::format::Format;
use zendnnl_base::matmul::Shape;
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::Features;
use zendnnl_ukernel::dequant::UnpackFn;
use zendnnl_ukernel::layout::{LhsFormat, RhsFormat};
use zendnnl_ukernel::matrix::{Functions, MatrixKernel};
use zendnnl_ukernel::narrow::{MAX_DOTS, is_narrow};
use zendnnl_ukernel::strip::StripKernels;
use zendnnl_ukernel::tile::Tiles;
use zendnnl_ukernel::{Activations, GEMV_MR, Kernel, Registry};
use zendnnl_util::tuning::{Cpu, SinglePanel, Tuning};

use super::kernel::{self, Choice};
use super::{BlockPlan, InPlacePlan, Problem, SMALL_M};
use crate::epilogue::MAX_TILE_VALUES;

/// Up to this M, GEMV is the fastest way to read column-major floats that are not packed.
const MAX_GEMV_M: usize = 4;
/// Below this M, the vector kernels keep up with memory, and a matrix unit would gain nothing.
const MIN_MATRIX_M: usize = 8;
/// The same where B must first be prepared in scratch memory, which the vector kernels can do without.
const MIN_MATRIX_M_TO_PREPARE: usize = 16;

/// How B reaches the micro-kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// It was packed beforehand.
    Packed,
    /// It was packed beforehand, and M is so small that each panel is best read from end to end.
    SmallM,
    /// Each block is packed into scratch memory when its turn comes.
    Packing,
    /// M is so small that an in-place micro-kernel reads it once, where it lies.
    InPlace,
    /// It is row-major and fits L1, so its rows serve as panels.
    SmallB,
    /// It is column-major, and is read where it lies by dot products along K.
    Gemv,
    /// It has so few columns that dot products along K serve any M.
    Narrow,
    /// It has a block format, and is unpacked into scratch memory a strip at a time.
    Unpacking,
    /// It has a block format, and M is so small that the micro-kernel decodes it in registers.
    Blocks,
}

impl Route {
    /// [`Route::InPlace`] and [`Route::Blocks`] are decided later, as they depend on the kernel.
    #[inline]
    fn choose(problem: &Problem<'_>, lanes: usize, cpu: &Cpu) -> Self {
        let Shape { m, k, n, .. } = problem.shape;
        match problem.plain_b {
            _ if Format::of(problem.b.data_type).blocks.is_some() => Self::Unpacking,
            None if m <= SMALL_M => Self::SmallM,
            None => Self::Packed,
            Some(b) if !b.data_type.is_float() => Self::Packing,
            Some(b) if takes_gemv(problem.shape, &b, problem.is_batch_invariant, lanes) => Self::Gemv,
            Some(_) if is_narrow(k, n, lanes) => Self::Narrow,
            Some(b) if b.has_dense_rows() && b.data_type != Bf16 && problem.rhs_fits_l1(cpu) => Self::SmallB,
            Some(_) => Self::Packing,
        }
    }

    /// Whether the lanes run along K. Such kernels run no part of the epilogue.
    #[inline]
    pub fn takes_dots(self) -> bool {
        matches!(self, Self::Gemv | Self::Narrow)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Packed => "packed",
            Self::SmallM => "small_m",
            Self::Packing => "packing",
            Self::InPlace => "in_place",
            Self::SmallB => "small_b",
            Self::Gemv => "gemv",
            Self::Narrow => "narrow",
            Self::Unpacking => "unpacking",
            Self::Blocks => "blocks",
        }
    }
}

/// Whether plain float weights take [`Route::Gemv`].
#[inline]
pub fn takes_gemv(
    Shape { m, k, n, .. }: Shape,
    b: &RawMatrix,
    is_batch_invariant: bool,
    lanes: usize,
) -> bool {
    // Below two vectors of columns, the alternative would be to pack B.
    let has_few_rows = m <= MAX_GEMV_M * if n < 2 * lanes { 2 } else { 1 };
    // The narrow kernel is as fast, unless it must convert them first.
    let is_for_narrow = b.data_type == F32 && is_narrow(k, n, lanes);
    !is_batch_invariant && has_few_rows && k >= 4 * lanes && b.has_dense_cols() && !is_for_narrow
}

#[derive(Clone)]
pub struct Selection {
    pub kernel: &'static Kernel,
    /// If this does the arithmetic in its place.
    pub matrix: Option<&'static MatrixKernel>,
    pub route: Route,
    /// The values of K between two per-group rescales, or zero if there are none.
    pub rescale_k: usize,
    /// The values of K in a [span](zendnnl_ukernel::rescale) of those.
    pub span: usize,
    /// If these kernels take the place of the tiles.
    pub strips: Option<&'static StripKernels>,
    /// For [`Route::Blocks`].
    pub blocks: Option<BlockPlan>,
    /// For [`Route::InPlace`]. The fields below then apply only to the last few columns, which are packed.
    pub in_place: Option<InPlacePlan>,
    /// Whether whole panels are unpacked in registers, instead of into scratch memory.
    pub unpacks_in_registers: bool,
    /// The most rows in a tile.
    pub mr: usize,
    /// The most columns in a tile: one panel, or more for a small M.
    pub nr: usize,
}

impl Selection {
    #[inline]
    pub fn new(problem: &Problem<'_>, registry: Registry, cpu: &Cpu) -> Self {
        let Choice { mut kernel, rescale_k, span } = kernel::choose(problem, registry);
        let mut route = Route::choose(problem, kernel.rhs.lanes, cpu);
        if route == Route::Gemv && kernel.gemv.is_none() {
            kernel = registry.float(kernel.rhs.format);
        } else if route == Route::Narrow {
            kernel = registry.float(RhsFormat::F32);
        }
        if let Some(matrix) =
            registry.matrix_for(kernel).filter(|matrix| takes_matrix(problem, matrix, rescale_k))
        {
            return Self::on_matrix_unit(kernel, matrix, route, [rescale_k, span]);
        }
        let mut in_place = None;
        if let (Route::Packing, Some(b)) = (route, &problem.plain_b) {
            in_place = InPlacePlan::new(problem, b, kernel, rescale_k, cpu);
            if in_place.is_some() {
                route = Route::InPlace;
            }
        }
        let blocks = if route == Route::Unpacking { BlockPlan::new(problem, kernel, cpu) } else { None };
        if blocks.is_some() {
            route = Route::Blocks;
        }

        let strips = kernel.strips.as_ref().filter(|_| takes_strips(problem, route, rescale_k));
        if strips.is_some() && route == Route::SmallM {
            route = Route::Packed;
        }

        let unpacking_tiles = tiles_that_unpack(problem, kernel, cpu.tuning).filter(|_| strips.is_none());
        let tiles = unpacking_tiles.unwrap_or(&kernel.tiles);
        let (m, unpacks_in_registers) = (problem.shape.m, unpacking_tiles.is_some());
        let (mr, nr) = if route == Route::Gemv {
            // The wider a tile is, the longer are the streams that it reads.
            let mr = m.min(GEMV_MR);
            (
                mr,
                (MAX_TILE_VALUES / mr.next_power_of_two())
                    .min(kernel.rhs.whole_vectors(problem.shape.n.max(1))),
            )
        } else if route == Route::Narrow {
            ((MAX_DOTS / problem.shape.n).min(MAX_TILE_VALUES / kernel.rhs.lanes).min(m), kernel.rhs.lanes)
        } else if let Some(plan) = blocks {
            (plan.full.mr, plan.nr)
        } else if let Some(strips) = strips {
            (strips.mr, if route == Route::Unpacking { strips.nr } else { kernel.rhs.nr })
        } else {
            let can_span = kernel.unpacking.is_none() || unpacks_in_registers;
            let panels = if can_span && spans_panels(problem, route, rescale_k, cpu) {
                tiles.max_panels(m)
            } else {
                1
            };
            (choose_mr(m, kernel, tiles, cpu.tuning), panels * kernel.rhs.nr)
        };
        assert!(mr * nr <= MAX_TILE_VALUES, "the epilogue has room for one tile");
        Self {
            kernel,
            matrix: None,
            route,
            rescale_k,
            span,
            strips,
            blocks,
            in_place,
            unpacks_in_registers,
            mr,
            nr,
        }
    }

    fn on_matrix_unit(
        kernel: &'static Kernel,
        matrix: &'static MatrixKernel,
        route: Route,
        [rescale_k, span]: [usize; 2],
    ) -> Self {
        let strips = if let Functions::Strips(strips) = &matrix.functions { Some(strips) } else { None };
        Self {
            kernel,
            matrix: Some(matrix),
            route: if route == Route::SmallM { Route::Packed } else { route },
            rescale_k,
            span,
            strips,
            blocks: None,
            in_place: None,
            unpacks_in_registers: false,
            mr: matrix.mr,
            nr: strips.filter(|_| route == Route::Unpacking).map_or(kernel.rhs.nr, |strips| strips.nr),
        }
    }

    /// The name and the features of the kernel that does the arithmetic.
    #[inline]
    pub fn identity(&self) -> (&'static str, Features) {
        self.matrix.map_or((self.kernel.name, self.kernel.features), |matrix| (matrix.name, matrix.features))
    }

    /// What unpacks a micro-panel into memory for that kernel, if it cannot read it as it is.
    #[inline]
    pub fn unpack_to_memory(&self) -> Option<UnpackFn> {
        match self.matrix {
            Some(matrix) => matrix.unpack,
            None => self.kernel.unpacking.as_ref().map(|unpacking| unpacking.to_memory),
        }
    }

    /// What the rows of a task are best a multiple of.
    #[inline]
    pub fn row_unit(&self) -> usize {
        self.matrix.map_or(1, |matrix| matrix.instruction_rows)
    }

    /// Whether the accumulators stay `i32` to the end of K.
    #[inline]
    pub fn has_integer_sums(&self) -> bool {
        self.kernel.activations == Activations::Int8
    }
}

/// A unit that rounds in its own way must take any M, if a row is to get the same bits in any batch.
fn takes_matrix(problem: &Problem<'_>, matrix: &MatrixKernel, rescale_k: usize) -> bool {
    let min_m = match problem.plain_b.is_some() || matrix.unpack.is_some() || rescale_k > 0 {
        _ if problem.is_batch_invariant && !matrix.has_vector_bits => 0,
        true => MIN_MATRIX_M_TO_PREPARE,
        false => MIN_MATRIX_M,
    };
    problem.shape.m >= min_m && problem.shape.k > 0 && rescale_k.is_multiple_of(matrix.stretch_unit)
}

/// Tiles take neither an asymmetric A nor spans. Otherwise they are faster for a small M, as they unpack in registers,
/// and for long stretches, as they are wider.
#[inline]
fn takes_strips(problem: &Problem<'_>, route: Route, rescale_k: usize) -> bool {
    match route {
        _ if problem.shape.k == 0 => false,
        Route::InPlace | Route::Blocks => false,
        Route::Unpacking => true,
        _ => problem.a.is_asymmetric() || problem.shape.m > SMALL_M && rescale_k < 128,
    }
}

/// The tiles that unpack B in registers, if they are faster than unpacking it once into memory.
#[inline]
fn tiles_that_unpack(
    problem: &Problem<'_>,
    kernel: &'static Kernel,
    tuning: &Tuning,
) -> Option<&'static Tiles> {
    let (unpacking, m, b) = (kernel.unpacking.as_ref()?, problem.shape.m, problem.b);
    let max_m = match kernel.lhs {
        LhsFormat::I16x2 => tuning.max_m_to_widen_in_registers,
        _ => tuning.max_m_to_unpack_in_registers,
    };
    let has_whole_steps = !b.has_groups() || b.group_size.is_multiple_of(kernel.rhs.format.kr());
    (has_whole_steps && ((1..=unpacking.tiles.mr).contains(&m) || unpacking.is_cheap && m <= max_m))
        .then_some(&unpacking.tiles)
}

#[inline]
fn choose_mr(m: usize, kernel: &Kernel, tiles: &Tiles, tuning: &Tuning) -> usize {
    let preferred = match (kernel.activations, kernel.lhs) {
        (Activations::Int8Grouped | Activations::Bf16Grouped, _) if m > tiles.mr => tuning.grouped_mr,
        (Activations::Int8, LhsFormat::I16x2) if m > SMALL_M => tuning.i16_mr,
        _ => None,
    };
    preferred.unwrap_or(m).min(tiles.mr)
}

/// Whether a tile may span several panels.
#[inline]
fn spans_panels(problem: &Problem<'_>, route: Route, rescale_k: usize, cpu: &Cpu) -> bool {
    match (route, cpu.tuning.single_panel) {
        (Route::SmallB, _) | (Route::SmallM, SinglePanel::Never) => true,
        (Route::SmallM, SinglePanel::GroupedUpToK(max_k)) => rescale_k == 0 || problem.shape.k > max_k,
        (Route::SmallM, SinglePanel::BeyondL1) => problem.rhs_fits_l1(cpu),
        _ => false,
    }
}
