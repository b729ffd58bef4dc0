//! Products of small blocks of floats on the calling thread, for operators that do their own blocking.

use std::ops::Range;

use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::Features;
use zendnnl_ukernel::fused::FusedEpilogue;
use zendnnl_ukernel::layout::{LANE_BYTES, MicroPanels, RhsFormat};
use zendnnl_ukernel::matrix::{Functions, MatrixKernel};
use zendnnl_ukernel::prefetch::Prefetcher;
use zendnnl_ukernel::small::{Items, Panels, SmallArgs};
use zendnnl_ukernel::tile::{K_UNROLL, TileArgs};
use zendnnl_ukernel::{Activations, Kernel, Registry};
use zendnnl_util::partition::Partition;
use zendnnl_util::{Block, Machine, Rows};

/// The f32 or the bf16 micro-kernels of a machine.
#[derive(Clone, Copy)]
pub struct BlockGemm {
    kernel: &'static Kernel,
    /// One that stands in for it, and reads B as that is.
    matrix: Option<&'static MatrixKernel>,
}

impl BlockGemm {
    /// Those of this machine.
    pub fn new(machine: &Machine) -> Self {
        Self { kernel: Registry::new(machine.isa).float(RhsFormat::F32), matrix: None }
    }

    /// Those that multiply pairs of bf16, if it has an instruction for that.
    pub fn for_bf16(machine: &Machine) -> Option<Self> {
        let registry = Registry::new(machine.isa);
        let kernel = registry.find(Activations::Bf16, RhsFormat::Bf16, u8::MAX)?;
        Some(Self { kernel, matrix: registry.matrix_for(kernel).filter(|matrix| matrix.unpack.is_none()) })
    }

    /// Zeros at the start of K change no bit if their number is a multiple of this.
    pub fn k_unit(self) -> usize {
        self.matrix.map_or(1, |matrix| matrix.instruction_k)
    }

    /// Those that its instructions need.
    pub fn features(self) -> Features {
        self.matrix.map_or(self.kernel.features, |matrix| matrix.features)
    }

    /// The most columns that B can have.
    pub fn nr(self) -> usize {
        self.kernel.rhs.nr
    }

    /// The columns in a vector.
    pub fn lanes(self) -> usize {
        self.kernel.rhs.lanes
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
        let next = upcoming.filter(RawMatrix::has_dense_rows);
        if next.is_none() && self.matrix.is_none() {
            // SAFETY: it needs the same.
            return unsafe { self.multiply_in_one_call(a, b, c) };
        }
        let mut prefetcher = next.map_or(Prefetcher::NONE, |next| {
            let bytes = |elements| next.data_type.bytes_for(elements);
            Prefetcher::over(next.at(0, 0), next.rows, bytes(next.cols), bytes(next.row_stride))
        });
        let (tiles, vectors) = (&self.kernel.tiles, c.width / self.kernel.rhs.lanes);
        let b = MicroPanels {
            start: b.start(a.cols, c.width).cast(),
            cols: c.width,
            stride: b.stride * LANE_BYTES,
            panel_stride: 0,
        };
        let args_for = |rows: Range<usize>| TileArgs {
            a: a.at(rows.start, 0),
            a_stride: a.row_stride * LANE_BYTES,
            rows: rows.len(),
            b,
            k: a.cols * self.kernel.lhs.kr(),
            acc_out: c.data.skip(rows.start, 0).start(rows.len(), c.width).cast(),
            acc_out_stride: c.data.stride * LANE_BYTES,
            ..TileArgs::EMPTY
        };
        if let Some(Functions::Panels(functions)) = self.matrix.map(|matrix| &matrix.functions) {
            // SAFETY: the function has this width, and K is whole steps.
            return unsafe { functions[vectors - 1](&args_for(0..a.rows), &mut prefetcher, 1) };
        }
        let tile_rows = Partition::at_most(a.rows, 1, tiles.mr);
        for (index, rows) in tile_rows.parts().enumerate() {
            prefetcher.pace(tile_rows.count() - index, a.cols / K_UNROLL);
            // SAFETY: the micro-kernel has this tile's size, and K is whole steps.
            unsafe { tiles.single_panel(rows.len(), vectors)(&args_for(rows), &mut prefetcher) };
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
        unsafe { self.kernel.small.as_ref().expect("the f32 and bf16 kernels have small ones").run(&args) }
    }
}
