//! AOCL-DLP's matmul, of f32 and of bf16.
//!
//! On AVX-512, avoid any call that makes it pack f32: GCC 12 emits AVX512-FP16 instructions in those routines, and
//! most CPUs lack them.

use std::ffi::{CStr, c_char};

use zendnnl_aocldlp_sys::{aocldlp_shim_matrix, aocldlp_shim_multiply, aocldlp_shim_start};
use zendnnl_base::DataType::{self, Bf16, F32};
use zendnnl_base::error::backend_failure;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Backend, Result};
use zendnnl_runtime::Lazy;

use crate::blocks::{Block, Kernel};
use crate::choice::decline;

/// KC: the largest K of one call, which bounds the copy of `a`. It must be even.
const DEPTH: usize = 1024;

/// Why AOCL-DLP cannot run in this process, if it cannot.
static OBSTACLE: Lazy<Option<String>> = Lazy::new(|| {
    // AOCL-DLP would refuse too, but would print to standard error.
    if !has_avx2() {
        return Some("a CPU without them".into());
    }
    // SAFETY: it takes no arguments, and any number of threads may call it.
    unsafe { text(aocldlp_shim_start()) }.map(|reason| format!("that a trial product fails with {reason}"))
});

fn has_avx2() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// # Safety
/// `failure` is what a function of the shim returned.
unsafe fn text(failure: *const c_char) -> Option<String> {
    // SAFETY: it is null, or a static string.
    (!failure.is_null()).then(|| unsafe { CStr::from_ptr(failure) }.to_string_lossy().into_owned())
}

fn is_transposed(matrix: &RawMatrix) -> bool {
    matrix.col_stride != 1
}

pub struct Gemm {
    /// The size of a copy of `a` in the other layout, or zero if `a` is read in place.
    copy_bytes: usize,
}

impl Kernel for Gemm {
    const BACKEND: Backend = Backend::AoclDlp;
    const TYPES: &[DataType] = &[F32, Bf16];
    /// Large, as AOCL-DLP packs or converts bf16 for each block. Below 512, as from there on it may pack f32.
    const SIDE: usize = 384;

    fn new(Block { a, b, .. }: &Block) -> Result<Self> {
        if let Some(obstacle) = &*OBSTACLE {
            return Err(decline(Self::BACKEND, "working kernels for AVX2 and FMA, or better", obstacle));
        }
        // With AVX512-BF16, an odd K multiplies the last value of `a` by zero padding, so an infinity gives NaN.
        if a.data_type == Bf16 && a.cols % 2 == 1 {
            return Err(decline(Self::BACKEND, "an even K for bf16", a.cols));
        }
        // AOCL-DLP overreads a transposed `a` when N is 1, and packs a transposed `b` unless `a` is too.
        let is_unsafe = if b.cols == 1 { is_transposed(a) } else { is_transposed(b) && !is_transposed(a) };
        let is_copied = a.data_type == F32 && a.rows > 1 && is_unsafe;
        Ok(Self { copy_bytes: if is_copied { F32.bytes_for(a.rows * a.cols.min(DEPTH)) } else { 0 } })
    }

    fn scratch_bytes(&self) -> usize {
        self.copy_bytes
    }

    unsafe fn run(&self, Block { a, b, sums }: &Block, scratch: *mut u8) -> Result<()> {
        for first in (0..a.cols).step_by(DEPTH) {
            let depth = (a.cols - first).min(DEPTH);
            let (is_bf16, beta) = ((a.data_type == Bf16).into(), if first == 0 { 0.0 } else { 1.0 });
            let [m, n, k, stride] = [sums.rows, sums.cols, depth, sums.row_stride].map(|size| size as i64);
            let (a, b) = (a.window(0, first, a.rows, depth), b.window(first, 0, depth, b.cols));
            // SAFETY: by `Kernel::run`'s contract, `a` and `b` are readable, and only this thread uses `sums` and
            // the scratch. `copy_bytes` is nonzero only for f32, and covers `DEPTH` columns of `a`.
            let failure = unsafe {
                let a =
                    if self.copy_bytes > 0 { copy_to_other_layout(&a, scratch.cast()) } else { describe(&a) };
                let (b, c) = (describe(&b), sums.at(0, 0).cast());
                text(aocldlp_shim_multiply(is_bf16, m, n, k, a, b, beta, c, stride))
            };
            if let Some(reason) = failure {
                return Err(backend_failure(Self::BACKEND, reason));
            }
        }
        Ok(())
    }
}

fn describe(matrix: &RawMatrix) -> aocldlp_shim_matrix {
    aocldlp_shim_matrix {
        start: matrix.at(0, 0).cast(),
        stride: matrix.row_stride.max(matrix.col_stride) as i64,
        is_transposed: is_transposed(matrix).into(),
    }
}

/// # Safety
/// The matrix is of f32, aligned and readable, and `copy` has room for its elements.
unsafe fn copy_to_other_layout(matrix: &RawMatrix, copy: *mut f32) -> aocldlp_shim_matrix {
    /// Rows transposed together: 16 f32 values fill one cache line of the copy.
    const BAND: usize = 16;
    let lines = if is_transposed(matrix) { matrix.transposed() } else { *matrix };
    let start = lines.at(0, 0).cast::<f32>();
    for first in (0..lines.rows).step_by(BAND) {
        for col in 0..lines.cols {
            for row in first..lines.rows.min(first + BAND) {
                // SAFETY: `row` and `col` are within `lines`, which is readable, and `copy` holds rows × cols values.
                unsafe { *copy.add(col * lines.rows + row) = *start.add(row * lines.row_stride + col) };
            }
        }
    }
    aocldlp_shim_matrix {
        start: copy.cast(),
        stride: lines.rows as i64,
        is_transposed: (!is_transposed(matrix)).into(),
    }
}
