//! The micro-kernel for floats whose B stays in the core's caches.
//!
//! With a short K, calling a [tile](crate::tile) takes as long as its arithmetic. This one has the loops over the
//! tiles and the batch inside it, and none of the options. It adds in the same order, and so gives the same bits.

use std::marker::PhantomData;

use zendnnl_base::DataType::F32;
use zendnnl_simd::io::load_bits;
use zendnnl_simd::{
    Ints, MAX_LANES, Simd, Target, Vectors, array_of, opaque, opaque_pointer, prefetch_l1, unrolled,
    with_target,
};

use crate::dot::Dot;
use crate::fused::FusedEpilogue;
use crate::layout::LANE_BYTES;
use crate::tile::Tile;

/// A tile of one vector has this many rows, as fewer accumulators would not hide the latency of a multiply-add.
const THIN_MR: usize = 8;

/// Whether part of a vector is nearly as quick to load and to store as all of it.
const fn has_masks<S: Simd>() -> bool {
    S::LANES == MAX_LANES
}

/// A run of the matrices of a batch, and the bytes from each to the next.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "the type says it")]
pub struct Items {
    pub count: usize,
    pub a_stride: usize,
    pub b_stride: usize,
    pub c_stride: usize,
}

impl Items {
    /// No batch.
    pub const ONE: Self = Self { count: 1, a_stride: 0, b_stride: 0, c_stride: 0 };
}

/// Where the steps of B lie. A row-major matrix is panels too. Strides are in bytes.
#[derive(Clone, Copy)]
pub struct Panels {
    /// The first step of the first.
    pub start: *const u8,
    /// From one step to the next, in a whole panel.
    pub stride: usize,
    /// The same in the last one, if it is narrower.
    pub edge_stride: usize,
    /// From one panel to the next.
    pub panel_stride: usize,
}

// SAFETY: it holds only an address and sizes, and every access through it is `unsafe`.
unsafe impl Sync for Panels {}

/// C = epilogue(Σ A·B), for each item. Strides are in bytes.
#[derive(Clone, Copy)]
pub struct SmallArgs<'a> {
    /// The first row of A.
    pub a: *const u8,
    /// From one row of A to the next.
    pub a_stride: usize,
    /// All of B. Nothing past its last column is read.
    pub b: Panels,
    /// The first row of C.
    pub c: *mut u8,
    /// From one row of C to the next.
    pub c_stride: usize,
    /// The rows of C.
    pub rows: usize,
    /// Its columns.
    pub cols: usize,
    /// The lanes in a row of A.
    pub steps: usize,
    /// The matrices.
    pub items: Items,
    /// The products that are added up, as offsets: into A in values of K, and into B in bytes.
    pub terms: &'a [(usize, usize)],
    /// It is the same for each item.
    pub epilogue: &'a FusedEpilogue,
    /// Whether it reads C, so that no column may be computed twice.
    pub reads_c: bool,
    /// The row and the column of its operands at which C starts.
    pub corner: (usize, usize),
}

/// Some tiles of one size: `down` by `across` of them, from a row and a column of C on.
#[derive(Clone, Copy)]
struct Grid {
    row: usize,
    col: usize,
    down: usize,
    across: usize,
    b: *const u8,
    b_stride: usize,
}

type GridFn = unsafe fn(&SmallArgs<'_>, &Grid);

/// A function for each size of tile, by rows from 1.
#[derive(Clone, Copy, Debug)]
pub struct SmallKernels {
    lanes: usize,
    nr: usize,
    mr: usize,
    /// Then by vectors from 1.
    whole: &'static [[Option<GridFn>; 4]; THIN_MR],
    /// For the columns that do not fill a vector.
    partial: &'static [GridFn; THIN_MR],
    /// With masks, for those and the vector before them, which saves a pass over A.
    partial_pair: &'static [Option<GridFn>; THIN_MR],
}

impl SmallKernels {
    /// Computes all of C.
    ///
    /// # Safety
    /// The CPU has the kernel's features, the inputs are readable, and C is writable and in no other use.
    #[inline]
    pub unsafe fn run(&self, args: &SmallArgs<'_>) {
        let Self { lanes, nr, .. } = *self;
        let (panels, edge) = (args.cols >> nr.trailing_zeros(), args.cols & (nr - 1));
        let (vectors, first) = (edge >> lanes.trailing_zeros(), panels * nr);
        let whole =
            Grid { row: 0, col: 0, down: 0, across: panels, b: args.b.start, b_stride: args.b.stride };
        let is_row_major = args.b.panel_stride == nr * LANE_BYTES && args.b.edge_stride == args.b.stride;
        let at_edge = |col: usize| Grid {
            col: first + col,
            across: 1,
            b: args.b.start.wrapping_add(panels * args.b.panel_stride + col * LANE_BYTES),
            b_stride: args.b.edge_stride,
            ..whole
        };
        // SAFETY: the three parts are the columns of C, and each has the functions of its width.
        unsafe {
            if panels > 0 {
                self.run_whole(args, whole, nr >> lanes.trailing_zeros());
            }
            if vectors > 0 && edge > vectors * lanes && self.partial_pair[0].is_some() {
                if vectors > 1 {
                    self.run_whole(args, at_edge(0), vectors - 1);
                }
                let function =
                    |rows: usize| self.partial_pair[rows - 1].expect("the tile fits the registers");
                return run_rows(args, at_edge((vectors - 1) * lanes), self.mr, function);
            }
            if vectors > 0 {
                self.run_whole(args, at_edge(0), vectors);
            }
            let rest = at_edge(vectors * lanes);
            match (edge - vectors * lanes, vectors > 0 || (panels > 0 && is_row_major)) {
                (0, _) => {}
                // A whole vector that overlaps the columns before it is quicker than a part of one.
                (cols, true) if !args.reads_c => {
                    let (col, b) = (args.cols - lanes, rest.b.wrapping_sub((lanes - cols) * LANE_BYTES));
                    self.run_whole(args, Grid { col, b, ..rest }, 1);
                }
                _ => run_rows(args, rest, THIN_MR, |rows| self.partial[rows - 1]),
            }
        }
    }

    #[inline]
    unsafe fn run_whole(&self, args: &SmallArgs<'_>, grid: Grid, vectors: usize) {
        let function = |rows: usize| self.whole[rows - 1][vectors - 1].expect("the tile fits the registers");
        // SAFETY: the conditions are those of `run`.
        unsafe { run_rows(args, grid, if vectors == 1 { THIN_MR } else { self.mr }, function) }
    }
}

/// Cuts the rows into as few tiles as it can, whose heights differ by at most one.
#[inline(always)]
unsafe fn run_rows(args: &SmallArgs<'_>, grid: Grid, mr: usize, function: impl Fn(usize) -> GridFn) {
    let tiles = args.rows.div_ceil(mr).max(1);
    let (short, tall_tiles) = (args.rows / tiles, args.rows % tiles);
    // SAFETY: the two grids are the rows of C, and each has the function of its height.
    unsafe {
        if tall_tiles > 0 {
            function(short + 1)(args, &Grid { down: tall_tiles, ..grid });
        }
        if short > 0 {
            function(short)(args, &Grid { row: tall_tiles * (short + 1), down: tiles - tall_tiles, ..grid });
        }
    }
}

/// A [`GridFn`] for tiles of `MR` rows by `NV` vectors, whose last may lack columns if `PARTIAL`.
unsafe fn grid<D: Dot, const MR: usize, const NV: usize, const PARTIAL: bool>(
    args: &SmallArgs<'_>,
    grid: &Grid,
) {
    // SAFETY: each tile lies within C, and reads only its own rows of A and columns of B.
    unsafe {
        with_target!(|target: D::Target| {
            // Copies cannot be changed by a store, and so need not be read again after each.
            let (args @ SmallArgs { items, .. }, grid, simd) = (*args, *grid, D::Simd::assume());
            let last = (NV - 1) * D::Simd::LANES;
            let count =
                if PARTIAL { (args.cols - grid.col - last).min(D::Simd::LANES - 1) } else { D::Simd::LANES };
            for row in (0..grid.down).map(|tile| grid.row + tile * MR) {
                let a = array_of!(i < MR, max 8 => opaque_pointer(args.a.wrapping_add((row + i) * args.a_stride)));
                for panel in 0..grid.across {
                    let (b, col) = (
                        grid.b.wrapping_add(panel * args.b.panel_stride),
                        grid.col + panel * NV * D::Simd::LANES,
                    );
                    let c = args.c.add(row * args.c_stride + col * LANE_BYTES);
                    for item in 0..items.count {
                        let mut acc = Tile::<D::Simd, MR, 1, NV>::load(simd, std::ptr::null());
                        for &(in_a, in_b) in args.terms {
                            let offset = item * items.a_stride + in_a * (LANE_BYTES / D::LHS.kr());
                            let b = b.wrapping_add(item * items.b_stride + in_b);
                            KLoop::<D, MR> { target, a, offset, b, b_stride: grid.b_stride, count }
                                .run(&mut acc, args.steps);
                        }
                        let corner = (args.corner.0 + row, args.corner.1 + col);
                        let count_at = |col| if col == last { count } else { D::Simd::LANES };
                        args.epilogue.apply(simd, &mut acc, corner, count_at);
                        let c = c.add(item * items.c_stride);
                        unrolled!(row < MR, max 8 => unrolled!(v < NV, max 4 => {
                            let to = c.add(row * args.c_stride).cast::<f32>().add(v * D::Simd::LANES);
                            let sums = acc.0[0][row][v].as_floats();
                            if PARTIAL && v == NV - 1 { simd.store_first(to, sums, count) } else { simd.store(to, sums) }
                        }));
                    }
                }
            }
        });
    }
}

/// A position in both operands.
///
/// # Safety
/// For every unsafe method: A and B have the tile's rows and columns for as many steps as it takes.
struct KLoop<D: Dot, const MR: usize> {
    target: D::Target,
    a: [*const u8; MR],
    offset: usize,
    b: *const u8,
    b_stride: usize,
    /// The columns in the last vector.
    count: usize,
}

impl<D: Dot, const MR: usize> KLoop<D, MR> {
    #[inline(always)]
    unsafe fn run<const NV: usize>(mut self, acc: &mut Tile<D::Simd, MR, 1, NV>, steps: usize) {
        // If A is dense, the rows of the next tile follow the last of these.
        let mut upcoming = self.a[MR - 1].wrapping_add(self.offset + steps * LANE_BYTES);
        // SAFETY: these are that many steps.
        unsafe {
            for _ in 0..steps / 2 {
                prefetch_l1(upcoming);
                upcoming = upcoming.wrapping_add(2 * MR * LANE_BYTES);
                // Otherwise the compiler would move each row's address along by itself.
                let offset = opaque(self.offset);
                self.step(acc, offset);
                self.step(acc, offset + LANE_BYTES);
            }
            if steps % 2 == 1 {
                self.step(acc, opaque(self.offset));
            }
        }
    }

    #[inline(always)]
    unsafe fn step<const NV: usize>(&mut self, acc: &mut Tile<D::Simd, MR, 1, NV>, offset: usize) {
        // SAFETY: the target has the features of its vectors, and each load is of this step.
        unsafe {
            let simd = D::Simd::assume();
            let b = array_of!(v < NV, max 4 => {
                let count = if v == NV - 1 { self.count } else { D::Simd::LANES };
                load_bits(simd, F32, self.b.add(v * D::Simd::LANES * LANE_BYTES), count)
            });
            unrolled!(row < MR, max 8 => {
                let a = simd.splat_int(self.a[row].add(offset).cast::<i32>().read_unaligned());
                unrolled!(v < NV, max 4 => acc.0[0][row][v] = D::dot(self.target, acc.0[0][row][v], a, b[v]).pinned());
            });
        }
        (self.offset, self.b) = (offset + LANE_BYTES, self.b.wrapping_add(self.b_stride));
    }
}

/// Instantiates the micro-kernel for up to `MR` rows and a panel of `NV` vectors.
pub(crate) struct SmallTable<D, const MR: usize, const NV: usize>(PhantomData<D>);

macro_rules! whole_tiles {
    ($($rows:literal)+) => { [$(whole_tiles!($rows: 1 2 3 4)),+] };
    ($rows:literal: $($vectors:literal)+) => {[$(
        match $vectors == 1 || ($rows <= MR && $vectors <= NV) {
            true => Some(grid::<D, $rows, $vectors, false> as GridFn),
            false => None,
        }
    ),+]};
}

macro_rules! partial_tiles {
    ($($rows:literal)+) => { [$(grid::<D, $rows, 1, true> as GridFn),+] };
}

macro_rules! partial_pairs {
    ($($rows:literal)+) => {[$(
        match has_masks::<D::Simd>() && $rows <= MR {
            true => Some(grid::<D, $rows, 2, true> as GridFn),
            false => None,
        }
    ),+]};
}

impl<D: Dot, const MR: usize, const NV: usize> SmallTable<D, MR, NV> {
    pub const KERNELS: SmallKernels = SmallKernels {
        lanes: D::Simd::LANES,
        nr: NV * D::Simd::LANES,
        mr: MR,
        whole: &const { whole_tiles!(1 2 3 4 5 6 7 8) },
        partial: &const { partial_tiles!(1 2 3 4 5 6 7 8) },
        partial_pair: &const { partial_pairs!(1 2 3 4 5 6 7 8) },
    };
}
