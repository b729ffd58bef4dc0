//! Products of small `f32` blocks on the calling thread, for operators that do their own blocking.

use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::Level;

use super::kernel::Family;
use super::lookahead::Lookahead;
use super::micro::{Tile, UNROLL};
use super::panels::{Strip, WORD};
use crate::eltwise::Block;
use crate::split::Split;

/// The most columns that B can have.
pub fn panel_cols(level: Level) -> usize {
    Family::of(level).geometry.panel_cols
}

/// Stores A·B in `sums`, and meanwhile fetches `upcoming` if it has dense rows.
///
/// # Safety
/// A is `f32` with dense rows. B has a row for each column of A. B and the sums have the same width, of
/// whole vectors within a panel, and nothing between their rows. All are accessible.
pub unsafe fn multiply(level: Level, a: &RawMatrix, b: *const f32, sums: Block, upcoming: Option<RawMatrix>) {
    let (family, stride) = (Family::of(level), sums.width * WORD);
    let mut lookahead = upcoming.filter(RawMatrix::has_dense_rows).map_or(Lookahead::NONE, |next| {
        let bytes = |elements| next.data_type.bytes_for(elements);
        Lookahead::over(next.at(0, 0), next.rows, bytes(next.cols), bytes(next.row_stride))
    });
    let (tiles, vectors) = (family.f32_tiles(), sums.width / family.geometry.lanes);
    let split = Split::at_most(a.rows, 1, tiles.rows);
    for (index, rows) in split.parts().enumerate() {
        let target = sums.to.at(rows.start, 0).cast::<u8>();
        let tile = Tile {
            a: a.at(rows.start, 0),
            a_stride: a.row_stride * WORD,
            b: Strip { start: b.cast(), cols: sums.width, stride, panel_stride: 0 },
            depth: a.cols,
            sums: target,
            sums_stride: stride,
            ..Tile::EMPTY
        };
        lookahead.pace(split.count() - index, a.cols / UNROLL);
        // SAFETY: the caller vouches for the memory, and the function is the one for this tile's size.
        unsafe { tiles.narrow(rows.len(), vectors)(&tile, &mut lookahead) };
    }
}
