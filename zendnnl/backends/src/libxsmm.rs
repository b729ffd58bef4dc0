//! libxsmm's f32 matmul. Its matrices are column-major, so it is asked for `sumsᵀ = bᵀ · aᵀ`.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use zendnnl_base::DataType::{self, F32};
use zendnnl_base::{Backend, Result};
use zendnnl_libxsmm_sys::{xsmm_shim_dispatch, xsmm_shim_kernel, xsmm_shim_multiply, xsmm_shim_transpose};

use crate::blocks::{Block, Kernel};
use crate::choice::decline;

/// libxsmm never frees a kernel, and each takes about 8 KiB.
const MAX_KERNELS: usize = 16 << 10;

/// Declines a new geometry once there are too many.
fn admit(geometry: [i32; 7]) -> Result<()> {
    static KNOWN: Mutex<BTreeSet<[i32; 7]>> = Mutex::new(BTreeSet::new());
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if known.len() >= MAX_KERNELS && !known.contains(&geometry) {
        return Err(decline(
            Backend::Libxsmm,
            format_args!("at most {MAX_KERNELS} shapes of block in a process"),
            "one more",
        ));
    }
    known.insert(geometry);
    Ok(())
}

pub struct Gemm {
    code: xsmm_shim_kernel,
    /// libxsmm cannot transpose its first operand, so a transposed `b` is copied.
    copy_bytes: usize,
}

// SAFETY: the code never changes, and keeps no state.
unsafe impl Sync for Gemm {}

impl Kernel for Gemm {
    const BACKEND: Backend = Backend::Libxsmm;
    const TYPES: &[DataType] = &[F32];
    const SIDE: usize = 64;

    fn new(Block { a, b, sums }: &Block) -> Result<Self> {
        let (m, k, n, is_copied) = (a.rows, a.cols, b.cols, b.col_stride != 1);
        let (a_stride, b_stride) = (a.row_stride.max(a.col_stride), if is_copied { n } else { b.row_stride });
        let [m, k, n, lda, ldb, ldc] = [m, k, n, a_stride, b_stride, sums.row_stride].map(|size| size as i32);
        let geometry = [n, m, k, ldb, lda, ldc, (a.col_stride != 1).into()];
        admit(geometry)?;
        // SAFETY: it takes no pointers, and the sizes fit i32, as `check_span` limits a block to 2 GiB.
        let code = unsafe { xsmm_shim_dispatch(n, m, k, ldb, lda, ldc, geometry[6]) };
        if code.is_null() {
            return Err(decline(
                Self::BACKEND,
                "a block that it has a kernel for on this CPU",
                format_args!("{m}x{k}x{n}"),
            ));
        }
        Ok(Self { code, copy_bytes: if is_copied { F32.bytes_for(b.rows * b.cols) } else { 0 } })
    }

    fn scratch_bytes(&self) -> usize {
        self.copy_bytes
    }

    unsafe fn run(&self, Block { a, b, sums }: &Block, scratch: *mut u8) -> Result<()> {
        let mut weights = b.at(0, 0).cast();
        // SAFETY: by `Kernel::run`'s contract, the block has the shape that `code` was made for, `a` and `b` are
        // readable, and only this thread uses `sums` and the scratch, whose `copy_bytes` hold all of `b`.
        unsafe {
            if self.copy_bytes > 0 {
                let [k, n, stride] = [b.rows, b.cols, b.col_stride].map(|size| size as i32);
                xsmm_shim_transpose(scratch.cast(), weights, k, n, stride, n);
                weights = scratch.cast();
            }
            xsmm_shim_multiply(self.code, weights, a.at(0, 0).cast(), sums.at(0, 0).cast());
        }
        Ok(())
    }
}
