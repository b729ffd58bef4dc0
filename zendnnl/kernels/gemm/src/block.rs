//! Products of small blocks of floats on the calling thread, for operators that do their own blocking.

use zendnnl_base::raw::RawMatrix;
use zendnnl_ukernel::fused::FusedEpilogue;
use zendnnl_ukernel::layout::{LANE_BYTES, MicroPanels, RhsFormat};
use zendnnl_ukernel::prefetch::Prefetcher;
use zendnnl_ukernel::small::{Items, Panels, SmallArgs};
use zendnnl_ukernel::tile::{K_UNROLL, TileArgs};
use zendnnl_ukernel::{Activations, Kernel, Registry};
use zendnnl_util::partition::Partition;
use zendnnl_util::{Block, Machine, Rows};

/// The f32 or the bf16 micro-kernels of a machine.
#[derive(Clone, Copy)]
pub struct BlockGemm(&'static Kernel);

impl BlockGemm {
    /// Those of this machine.
    pub fn new(machine: &Machine) -> Self {
        Self(Registry::new(machine.isa).float(RhsFormat::F32))
    }

    /// Those that multiply pairs of bf16, if it has an instruction for that.
    pub fn for_bf16(machine: &Machine) -> Option<Self> {
        Registry::new(machine.isa).find(Activations::Bf16, RhsFormat::Bf16, u8::MAX).map(Self)
    }

    /// The most columns that B can have.
    pub fn nr(self) -> usize {
        self.0.rhs.nr
    }

    /// The columns in a vector.
    pub fn lanes(self) -> usize {
        self.0.rhs.lanes
    }

    /// Stores A·B in `c`, and meanwhile prefetches `upcoming` if it has contiguous rows.
    ///
    /// # Safety
    /// A is readable f32 with contiguous rows. B has a row for each column of A, and `c` a row for each of its rows.
    /// B and `c` have the same width, of whole vectors up to [`nr`](Self::nr). For bf16, each 32 bits of A's rows and B's
    /// columns hold a pair of values instead.
    pub unsafe fn multiply(self, a: &RawMatrix, b: Rows, c: Block, upcoming: Option<RawMatrix>) {
        if a.rows == 0 {
            return;
        }
        let Some(next) = upcoming.filter(RawMatrix::has_dense_rows) else {
            // SAFETY: it needs the same.
            return unsafe { self.multiply_in_one_call(a, b, c) };
        };
        let bytes = |elements| next.data_type.bytes_for(elements);
        let mut prefetcher =
            Prefetcher::over(next.at(0, 0), next.rows, bytes(next.cols), bytes(next.row_stride));
        let (tiles, vectors) = (&self.0.tiles, c.width / self.0.rhs.lanes);
        let b = MicroPanels {
            start: b.start(a.cols, c.width).cast(),
            cols: c.width,
            stride: b.stride * LANE_BYTES,
            panel_stride: 0,
        };
        let tile_rows = Partition::at_most(a.rows, 1, tiles.mr);
        for (index, rows) in tile_rows.parts().enumerate() {
            let args = TileArgs {
                a: a.at(rows.start, 0),
                a_stride: a.row_stride * LANE_BYTES,
                b,
                k: a.cols * self.0.lhs.kr(),
                acc_out: c.data.skip(rows.start, 0).start(rows.len(), c.width).cast(),
                acc_out_stride: c.data.stride * LANE_BYTES,
                ..TileArgs::EMPTY
            };
            prefetcher.pace(tile_rows.count() - index, a.cols / K_UNROLL);
            // SAFETY: the micro-kernel has this tile's size, and K is whole steps.
            unsafe { tiles.single_panel(rows.len(), vectors)(&args, &mut prefetcher) };
        }
    }

    /// The same without prefetching, by the kernels that have their own loop over the tiles. They give the same bits,
    /// as they must: which of the two a block takes can depend on the number of threads.
    unsafe fn multiply_in_one_call(self, a: &RawMatrix, b: Rows, c: Block) {
        let (start, stride) = (b.start(a.cols, c.width).cast(), b.stride * LANE_BYTES);
        let args = SmallArgs {
            a: a.at(0, 0),
            a_stride: a.row_stride * LANE_BYTES,
            b: Panels { start, stride, edge_stride: stride, panel_stride: 0 },
            c: c.data.start(a.rows, c.width).cast(),
            c_stride: c.data.stride * LANE_BYTES,
            rows: a.rows,
            cols: c.width,
            steps: a.cols,
            items: Items::ONE,
            terms: &[(0, 0)],
            epilogue: &FusedEpilogue::EMPTY,
            reads_c: false,
            corner: (0, 0),
        };
        // SAFETY: B is at most one panel, and each address was taken with its extent.
        unsafe { self.0.small.as_ref().expect("the f32 and bf16 kernels have small ones").run(&args) }
    }
}
