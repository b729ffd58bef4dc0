//! Splits a GEMM into blocks of the output, each of which a back end computes over the whole of K.

use zendnnl_base::matmul::Encoding;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Backend, DataType, MatrixMut, Result};
use zendnnl_gemm::{Request, Weights};
use zendnnl_util::{KernelInfo, Machine};

use crate::choice::decline;
use crate::pieces::{self, Destination, is_aligned};

/// The back ends' JIT kernels use 32-bit offsets.
const MAX_SPAN_BYTES: usize = i32::MAX as usize;

/// `sums = a · b`. Each matrix is non-empty, and row- or column-major with a valid leading dimension.
/// `sums` is row-major f32.
pub struct Block {
    pub a: RawMatrix,
    pub b: RawMatrix,
    pub sums: RawMatrix,
}

/// A back end's kernel for one shape of block.
pub trait Kernel: Sized + Sync {
    const BACKEND: Backend;
    /// The supported operand types. A and B have the same one.
    const TYPES: &[DataType];
    /// The most rows and columns in a block.
    const SIDE: usize;

    /// Uses only the block's shapes, types and strides, and never reads its memory.
    fn new(block: &Block) -> Result<Self>;

    fn scratch_bytes(&self) -> usize {
        0
    }

    /// # Safety
    /// The block has the shapes and strides given to `new`, and `a` and `b` are readable. `sums` and `scratch_bytes()`
    /// bytes of `scratch` are writable, and no other thread uses them.
    unsafe fn run(&self, block: &Block, scratch: *mut u8) -> Result<()>;
}

/// Computes a checked, non-empty matmul.
pub fn multiply<K: Kernel>(
    machine: &Machine,
    request: &Request<'_>,
    output: &mut MatrixMut<'_>,
) -> Result<KernelInfo> {
    check::<K>(request)?;
    let (a, output) = (RawMatrix::from(&request.a.matrix), RawMatrix::from(&*output));
    let (m, k, n) = (a.rows, a.cols, output.cols);
    let width = if let Weights::Packed(b) = request.b { b.panel_cols() } else { K::SIDE };
    let (down, across) = (m.div_ceil(K::SIDE), n.div_ceil(width));
    let destination =
        Destination::new(machine, &request.epilogue, output, MAX_SPAN_BYTES / size_of::<f32>() / K::SIDE);

    let block = |place @ [item, row, col]: [usize; 3], scratch| {
        let (rows, cols) = ((m - row).min(K::SIDE), (n - col).min(width));
        let b = match request.b {
            Weights::Plain(b) => RawMatrix::from(&b.matrix).item(item).window(0, col, k, cols),
            Weights::Packed(b) => b.f32_panel(item, col),
        };
        let (a, sums) = (a.item(item).window(row, 0, rows, k), destination.sums(place, rows, cols, scratch));
        Block { a: with_plain_strides(a), b: with_plain_strides(b), sums }
    };
    // Only the last row and the last column of blocks differ from the first.
    let mut kernels = Vec::new();
    for row in [0, down - 1].into_iter().take(down) {
        for col in [0, across - 1].into_iter().take(across) {
            let block = block([0, row * K::SIDE, col * width], std::ptr::null_mut());
            check_span::<K>("a", &block.a).and(check_span::<K>("b", &block.b))?;
            kernels.push(K::new(&block)?);
        }
    }

    let sums_bytes = destination.scratch_bytes(m.min(K::SIDE), n.min(width));
    let scratch_bytes = sums_bytes + kernels.iter().map(K::scratch_bytes).max().unwrap_or(0);
    let work = [output.batch, m, k, n].map(|size| size as f64).iter().product();
    let threads =
        pieces::share(machine, output.batch * down * across, work, scratch_bytes, |index, scratch| {
            let (item, row, col) = (index / (down * across), index / across % down, index % across);
            let is_last = |place, count| usize::from(place > 0 && place == count - 1);
            let kernel = &kernels[is_last(row, down) * across.min(2) + is_last(col, across)];
            let place = [item, row * K::SIDE, col * width];
            let block = block(place, scratch);
            // SAFETY: the views are checked, the output is borrowed exclusively, and each block runs once.
            unsafe {
                kernel.run(&block, scratch.add(sums_bytes))?;
                destination.finish(place, &block.sums);
            }
            Ok(())
        })?;
    Ok(KernelInfo::of_backend(machine, K::BACKEND, threads, "matmul"))
}

fn check<K: Kernel>(request: &Request<'_>) -> Result<()> {
    let (a, b) = match request.b {
        Weights::Plain(b) => (request.a.compute_type(), b.matrix.data_type()),
        Weights::Packed(b) => (request.a.compute_type(), b.info().data_type),
    };
    if a != b || !K::TYPES.contains(&a) || request.a.encoding != Encoding::AsStored {
        let pairs: Vec<_> = K::TYPES.iter().map(|each| format!("{each} by {each}")).collect();
        return Err(decline(K::BACKEND, pairs.join(", or "), format_args!("{a} by {b}")));
    }
    match request.b {
        Weights::Packed(_) if b != DataType::F32 => {
            Err(decline(K::BACKEND, "weights that are plain or of f32", format_args!("packed {b}")))
        }
        _ => Ok(()),
    }
}

fn check_span<K: Kernel>(name: &str, matrix: &RawMatrix) -> Result<()> {
    let RawMatrix { rows, cols, row_stride, col_stride, data_type, .. } = *matrix;
    let bytes = data_type.bytes_for(rows.saturating_mul(row_stride).max(cols.saturating_mul(col_stride)));
    let has_lines = (col_stride == 1 && row_stride >= cols) || (row_stride == 1 && col_stride >= rows);
    if !has_lines || !is_aligned(matrix) || bytes > MAX_SPAN_BYTES {
        let expected =
            format_args!("{name} aligned, in rows or columns, and with blocks that span under 2 GiB");
        let found = format_args!(
            "{rows}x{cols} at {:?} with the strides {row_stride} and {col_stride}",
            matrix.start
        );
        return Err(decline(K::BACKEND, expected, found));
    }
    Ok(())
}

/// Normalises the stride of an axis of length 1. Our views allow any value there, but back ends validate it.
fn with_plain_strides(matrix: RawMatrix) -> RawMatrix {
    match matrix {
        RawMatrix { rows: 1, cols, .. } if matrix.has_dense_rows() => {
            RawMatrix { row_stride: cols, col_stride: 1, ..matrix }
        }
        RawMatrix { rows: 1, .. } => RawMatrix { row_stride: 1, ..matrix },
        RawMatrix { cols: 1, .. } => RawMatrix { col_stride: 1, ..matrix },
        _ => matrix,
    }
}
