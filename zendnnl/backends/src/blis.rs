//! BLIS's f32 matmul.

use zendnnl_amdblis_sys::{blis_shim_matrix, blis_shim_sgemm};
use zendnnl_base::{Backend, DataType, Result};

use crate::blocks::{Block, Kernel};

pub struct Gemm;

impl Kernel for Gemm {
    const BACKEND: Backend = Backend::AmdBlis;
    const TYPES: &[DataType] = &[DataType::F32];
    /// Large, as BLIS packs both operands again for each block.
    const SIDE: usize = 384;

    fn new(_: &Block) -> Result<Self> {
        Ok(Self)
    }

    unsafe fn run(&self, block: &Block, _: *mut u8) -> Result<()> {
        let [m, n, k] = [block.sums.rows, block.sums.cols, block.a.cols].map(|size| size as i64);
        let [a, b, c] = [block.a, block.b, block.sums].map(|matrix| blis_shim_matrix {
            start: matrix.at(0, 0).cast(),
            row_stride: matrix.row_stride as i64,
            col_stride: matrix.col_stride as i64,
        });
        // SAFETY: by `Kernel::run`'s contract, `a` and `b` are readable, and only this thread uses `sums`.
        unsafe { blis_shim_sgemm(m, n, k, a, b, c) };
        Ok(())
    }
}
