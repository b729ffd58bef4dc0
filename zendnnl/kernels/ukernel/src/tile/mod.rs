//! The micro-kernel for packed B: its arguments, and the table of its sizes. [`k_loop`] has its code.

mod accumulators;
mod k_loop;

use std::marker::PhantomData;
use std::ptr::{null, null_mut};

use zendnnl_simd::Simd;

pub(crate) use self::accumulators::Tile;
use self::k_loop::tile;
use crate::compensation::Compensation;
use crate::dequant::Unpack;
use crate::dot::Dot;
use crate::fused::FusedEpilogue;
use crate::layout::{LhsFormat, MicroPanels};
use crate::params::RhsParams;
use crate::prefetch::Prefetcher;
use crate::rescale::Rescales;

/// The lanes of a row of A that one iteration of the K loop takes.
pub const K_UNROLL: usize = 4;
/// The most vectors in a row of a tile.
pub(crate) const MAX_TILE_VECTORS: usize = 16;
/// The most vectors in a row of a panel.
const MAX_PANEL_VECTORS: usize = 4;

/// The arguments of a micro-kernel. Strides are in bytes.
pub struct TileArgs<'a> {
    /// The first row of A, or with `segments` the indirection buffer.
    pub a: *const u8,
    /// From one row of A to the next, or with `segments` from one segment's addresses to the next's.
    pub a_stride: usize,
    /// If set, `a` holds the address of each row for each segment of K.
    pub segments: Option<Segments>,
    /// The rows of A, for a kernel that takes any number.
    pub rows: usize,
    /// The columns of B.
    pub b: MicroPanels,
    /// The length of the K loop. Both operands are padded to a whole step of B.
    pub k: usize,
    /// Dense accumulators to continue from, or null to start from zero.
    pub acc_in: *const u8,
    /// Where the accumulators are stored.
    pub acc_out: *mut u8,
    /// From one row of those to the next.
    pub acc_out_stride: usize,
    /// The quantisation parameters of B.
    pub params: &'a RhsParams,
    /// For a kernel that [rescales](crate::Activations::rescales).
    pub rescales: Rescales,
    /// What to do to the accumulators before they are stored, once K is complete.
    pub epilogue: Option<&'a FusedEpilogue>,
    /// What `i32` accumulators need before that epilogue.
    pub compensation: Option<&'a Compensation>,
    /// The row and the column of the output at which the tile starts.
    pub corner: (usize, usize),
}

impl TileArgs<'_> {
    /// No operands and no options: the start for a tile of plain floats.
    pub const EMPTY: Self = Self {
        a: null(),
        a_stride: 0,
        segments: None,
        rows: 0,
        b: MicroPanels { start: null(), cols: 0, stride: 0, panel_stride: 0 },
        k: 0,
        acc_in: null(),
        acc_out: null_mut(),
        acc_out_stride: 0,
        params: &RhsParams::NONE,
        rescales: Rescales::NONE,
        epilogue: None,
        compensation: None,
        corner: (0, 0),
    };
}

/// The pieces of K in an indirect GEMM, such as the rows of a convolution's window. Each is whole lanes.
#[derive(Clone, Copy)]
pub struct Segments {
    /// The values of K in the first, which a block of K may have cut short.
    pub first_len: usize,
    /// The values of K in each of the others.
    pub len: usize,
}

/// A micro-kernel of one size.
///
/// # Safety
/// The CPU has the kernel's features. A, B, the parameters and the accumulators all cover the function's rows and
/// whole vectors of its columns, over `k` rounded up to a step.
pub type TileFn = unsafe fn(&TileArgs<'_>, &mut Prefetcher);

/// A micro-kernel for each size of tile that a kernel can meet.
#[derive(Clone, Copy, Debug)]
pub struct Tiles {
    /// The rows of a full tile.
    pub mr: usize,
    /// Tiles within one panel: by rows and then by vectors, both from 1.
    single: &'static [[Option<TileFn>; MAX_PANEL_VECTORS]],
    /// Tiles across several panels, by rows from 1, with their number of panels. One or two rows of one panel would
    /// be too few accumulators to hide the latency of the arithmetic, and too few streams to hide that of memory.
    multi: &'static [Option<(usize, TileFn)>],
}

impl Tiles {
    /// The panels that the widest tile of this many rows spans.
    #[inline]
    pub fn max_panels(&self, rows: usize) -> usize {
        self.multi.get(rows.wrapping_sub(1)).copied().flatten().map_or(1, |(panels, _)| panels)
    }

    /// The tile of this size within one panel.
    #[inline]
    pub fn single_panel(&self, rows: usize, vectors: usize) -> TileFn {
        self.single[rows - 1][vectors - 1].expect("the plan keeps tiles within the kernel's sizes")
    }

    /// The tile that spans [`max_panels`](Self::max_panels).
    #[inline]
    pub fn multi_panel(&self, rows: usize) -> TileFn {
        self.multi[rows - 1].expect("the plan spans panels only where the kernel can").1
    }
}

/// Instantiates the generic micro-kernel for up to `MR` rows and a panel of `NV` vectors.
/// Only the functions that end up in the table are compiled.
pub(crate) struct TileTable<D, U, const GROUPED: bool, const MR: usize, const NV: usize>(PhantomData<(D, U)>);

/// The table of tiles within one panel. Tiles that unpack B take only whole panels.
macro_rules! single_panel_tiles {
    ($($rows:literal)+) => { [$(single_panel_tiles!($rows: 1 2 3 4)),+] };
    ($rows:literal: $($vectors:literal)+) => {[$(
        match $rows <= Self::SINGLE_MR && ($vectors == NV || (U::IS_IDENTITY && $vectors < NV)) {
            true => Some(tile::<D, U, GROUPED, $rows, 1, $vectors> as TileFn),
            false => None,
        }
    ),+]};
}

/// The tile of `$rows` rows that spans the first of these numbers of panels to fit the registers.
macro_rules! multi_panel_tile {
    ($rows:literal: $($panels:literal)+) => {
        $(if $rows * $panels <= Self::MULTI_ROWS && $panels * NV <= Self::MULTI_VECTORS {
            Some(($panels, tile::<D, U, GROUPED, $rows, $panels, NV> as TileFn))
        } else)+ {
            None
        }
    };
}

impl<D: Dot, U: Unpack, const GROUPED: bool, const MR: usize, const NV: usize>
    TileTable<D, U, GROUPED, MR, NV>
{
    /// Once the accumulators take three quarters of the registers, some ways to unpack need one row of them back.
    const FITTING_MR: usize = if U::IS_LONG {
        0
    } else {
        MR - (U::NEEDS_REGISTERS && 4 * MR * NV >= 3 * D::Simd::REGISTERS) as usize
    };
    /// SSE2 also needs registers to split the bytes of both operands before it multiplies them.
    const SINGLE_MR: usize =
        Self::FITTING_MR - (!D::Simd::FUSES && matches!(D::LHS, LhsFormat::I8x4) && !U::IS_IDENTITY) as usize;
    /// The most rows times panels in a tile across panels. Without FMA, a rescale needs registers for its products.
    const MULTI_ROWS: usize =
        if GROUPED && !D::Simd::FUSES { Self::FITTING_MR / 2 } else { Self::FITTING_MR };
    /// The most vectors in a row of such a tile. Scales, and a second set of accumulators, need registers too.
    const MULTI_VECTORS: usize = match (U::DEQUANTIZES, GROUPED) {
        (true, _) => D::Simd::REGISTERS / 4,
        (_, true) => 8,
        _ => MAX_TILE_VECTORS,
    };

    pub const TILES: Tiles = Tiles {
        mr: Self::SINGLE_MR,
        single: &const { single_panel_tiles!(1 2 3 4 5 6 7 8) },
        multi: &const { [multi_panel_tile!(1: 4 2), multi_panel_tile!(2: 2)] },
    };
}
