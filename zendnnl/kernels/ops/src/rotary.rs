//! Rotary embedding: each pair (x, y) of a head becomes (x·cos - y·sin, y·cos + x·sin).

use std::ops::Range;

use zendnnl_base::raw::RawMatrix;
use zendnnl_base::rotary::Rotary;
use zendnnl_base::{Result, TensorMut};
use zendnnl_simd::{MAX_LANES, Simd};
use zendnnl_util::parallel::{self, Operator, Work};
use zendnnl_util::partition::chunks;
use zendnnl_util::scratch::{Region, Scratch, ScratchLayout};
use zendnnl_util::tensor_iter::{TILE_VALUES, TensorIter};
use zendnnl_util::{Block, KernelInfo, Machine, Rows, convert, map_rows};

const CYCLES_PER_VALUE: f64 = 0.6;

/// Checks and computes a rotary embedding.
pub fn run(machine: &Machine, request: &Rotary<'_>, output: &mut TensorMut<'_>) -> Result<KernelInfo> {
    let (tensors, mut scratch) =
        (TensorIter::along_last(request.check(&output.as_tensor())?), ScratchLayout::default());
    let (units, cycles) = (tensors.rows(), tensors.values() * CYCLES_PER_VALUE);
    let op = RotaryOp {
        tensors,
        is_interleaved: request.interleaved,
        tiles: [(); 6].map(|()| scratch.reserve(TILE_VALUES)),
    };
    // SAFETY: the views are checked, and the output is borrowed exclusively.
    unsafe { parallel::run(machine, &op, Work { name: "rotary", units, cycles, scratch: &scratch }) }
}

/// A unit is one head of one token.
struct RotaryOp {
    /// The output, the input, the cosines and the sines.
    tensors: TensorIter<4>,
    is_interleaved: bool,
    tiles: [Region<f32>; 6],
}

impl Operator for RotaryOp {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, heads: Range<usize>, scratch: Scratch) {
        let [cos_tile, sin_tile, x_tile, y_tile, results @ ..] = self.tiles.map(|tile| scratch.get(tile));
        let max_rows = (TILE_VALUES / self.tensors.cols().next_multiple_of(MAX_LANES)).max(1);
        for [output, input, cos, sin] in self.tensors.blocks(heads, max_rows) {
            let (rows, half) = (output.rows, cos.cols);
            let part =
                |matrix: &RawMatrix, cols: Range<usize>| matrix.window(0, cols.start, rows, cols.len());
            // SAFETY: each part lies within this thread's heads and fits a tile. Both halves of a pair are read before
            // either is written, so the input may be the output.
            unsafe {
                for pairs in chunks(0..half, TILE_VALUES / 2) {
                    let cos = convert::view::<S>(&part(&cos, pairs.clone()), cos_tile);
                    let sin = convert::view::<S>(&part(&sin, pairs.clone()), sin_tile);
                    if self.is_interleaved {
                        let cols = 2 * pairs.start..2 * pairs.end;
                        let values = Rows::new(x_tile, cols.len().next_multiple_of(S::LANES));
                        convert::load::<S>(&part(&input, cols.clone()), values);
                        for row in 0..rows {
                            let [cos, sin] = [cos, sin].map(|table| table.row(row).cast().slice(pairs.len()));
                            rotate_neighbours(values.row(row).cast().slice_mut(pairs.len()), cos, sin);
                        }
                        convert::store::<S>(values, &part(&output, cols));
                        continue;
                    }
                    let partners = half + pairs.start..half + pairs.end;
                    let x = convert::view::<S>(&part(&input, pairs.clone()), x_tile);
                    let y = convert::view::<S>(&part(&input, partners.clone()), y_tile);
                    let [first, second] =
                        results.map(|tile| Block::dense(tile, rows, pairs.len().next_multiple_of(S::LANES)));
                    map_rows!(simd: S, first, [x = x, y = y, cos = cos, sin = sin] => x * cos - y * sin);
                    map_rows!(simd: S, second, [x = x, y = y, cos = cos, sin = sin] => y * cos + x * sin);
                    convert::store::<S>(first.data, &part(&output, pairs));
                    convert::store::<S>(second.data, &part(&output, partners));
                }
                // The rest of a head is not rotated.
                for cols in chunks(2 * half..output.cols, TILE_VALUES) {
                    let values = Rows::new(x_tile, cols.len().next_multiple_of(S::LANES));
                    convert::load::<S>(&part(&input, cols.clone()), values);
                    convert::store::<S>(values, &part(&output, cols));
                }
            }
        }
    }
}

/// A plain loop, which is vectorised for the instruction set that it is inlined into. The tables are bytes, as they
/// need not be aligned.
#[inline(always)]
fn rotate_neighbours(pairs: &mut [[f32; 2]], cos: &[[u8; 4]], sin: &[[u8; 4]]) {
    for ((pair, &cos), &sin) in pairs.iter_mut().zip(cos).zip(sin) {
        let ([x, y], cos, sin) = (*pair, f32::from_ne_bytes(cos), f32::from_ne_bytes(sin));
        *pair = [x * cos - y * sin, y * cos + x * sin];
    }
}
