//! Rotary embedding: each pair (x, y) of a head becomes (x·cos - y·sin, y·cos + x·sin).

use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use zendnnl_base::raw::RawMatrix;
use zendnnl_base::rotary::Rotary;
use zendnnl_base::{Result, TensorMut};
use zendnnl_simd::{MAX_LANES, Simd};

use crate::eltwise::{Block, map_rows};
use crate::lines::{Lines, TILE_VALUES};
use crate::operator::{self, Operator, Work};
use crate::rows::{self, Rows};
use crate::split::chunks;
use crate::{Machine, Ran};

const CYCLES_PER_VALUE: f64 = 0.6;

/// Checks and computes a rotary embedding.
pub fn run(machine: &Machine, request: &Rotary<'_>, output: &mut TensorMut<'_>) -> Result<Ran> {
    let lines = Lines::along_last(request.check(&output.as_tensor())?);
    let (units, cycles) = (lines.count(), lines.values() * CYCLES_PER_VALUE);
    let work = Work { name: "rotary", units, cycles, scratch: 6 * TILE_VALUES };
    // SAFETY: the views are checked, and the output is borrowed exclusively.
    unsafe { operator::run(machine, &Job { lines, is_interleaved: request.interleaved }, work) }
}

struct Job {
    lines: Lines<4>,
    is_interleaved: bool,
}

impl Operator for Job {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, heads: Range<usize>, scratch: *mut f32) {
        let spare = |index: usize| scratch.wrapping_add(index * TILE_VALUES);
        let max_rows = (TILE_VALUES / self.lines.len().next_multiple_of(MAX_LANES)).max(1);
        for [output, input, cos, sin] in self.lines.blocks(heads, max_rows) {
            let (rows, half) = (output.rows, cos.cols);
            let part =
                |matrix: &RawMatrix, cols: Range<usize>| matrix.window(0, cols.start, rows, cols.len());
            // SAFETY: as for `Operator::run`. Each part fits a tile.
            unsafe {
                for pairs in chunks(0..half, TILE_VALUES / 2) {
                    let cos = rows::view::<S>(&part(&cos, pairs.clone()), spare(0));
                    let sin = rows::view::<S>(&part(&sin, pairs.clone()), spare(1));
                    if self.is_interleaved {
                        let cols = 2 * pairs.start..2 * pairs.end;
                        let values = Rows { start: spare(2), stride: cols.len().next_multiple_of(S::LANES) };
                        rows::load::<S>(&part(&input, cols.clone()), values);
                        for row in 0..rows {
                            let [cos, sin] =
                                [cos, sin].map(|table| from_raw_parts(table.at(row, 0).cast(), pairs.len()));
                            turn_neighbours(
                                from_raw_parts_mut(values.at(row, 0).cast(), pairs.len()),
                                cos,
                                sin,
                            );
                        }
                        rows::store(simd, values, &part(&output, cols));
                        continue;
                    }
                    let partners = half + pairs.start..half + pairs.end;
                    let x = rows::view::<S>(&part(&input, pairs.clone()), spare(2));
                    let y = rows::view::<S>(&part(&input, partners.clone()), spare(3));
                    let [first, second] =
                        [4, 5].map(|i| Block::dense(spare(i), rows, pairs.len().next_multiple_of(S::LANES)));
                    map_rows!(simd: S, first, [x = x, y = y, cos = cos, sin = sin] => x * cos - y * sin);
                    map_rows!(simd: S, second, [x = x, y = y, cos = cos, sin = sin] => y * cos + x * sin);
                    rows::store(simd, first.to, &part(&output, pairs));
                    rows::store(simd, second.to, &part(&output, partners));
                }
                for cols in chunks(2 * half..output.cols, TILE_VALUES) {
                    let values = Rows { start: scratch, stride: cols.len().next_multiple_of(S::LANES) };
                    rows::load::<S>(&part(&input, cols.clone()), values);
                    rows::store(simd, values, &part(&output, cols));
                }
            }
        }
    }
}

/// A plain loop, which is vectorised for the level that it is inlined into. The tables need no alignment.
#[inline(always)]
fn turn_neighbours(pairs: &mut [[f32; 2]], cos: &[[u8; 4]], sin: &[[u8; 4]]) {
    for ((pair, &cos), &sin) in pairs.iter_mut().zip(cos).zip(sin) {
        let ([x, y], cos, sin) = (*pair, f32::from_ne_bytes(cos), f32::from_ne_bytes(sin));
        *pair = [x * cos - y * sin, y * cos + x * sin];
    }
}
