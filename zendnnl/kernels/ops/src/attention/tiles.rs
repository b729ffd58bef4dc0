//! The arithmetic of decoding, on keys or values that each lie at an address of their own.

use zendnnl_base::DataType::{self, *};
use zendnnl_base::cache::RawCache;
use zendnnl_base::format::Format;
use zendnnl_simd::{
    Floats, Ints, MAX_LANES, Simd, array_of, for_type, for_vectors, io, opaque, unrolled, with_target,
};
use zendnnl_util::{Rows, Span};

use super::prefetch::Prefetcher;

/// The keys of a tile of dot products.
pub const QUAD: usize = 4;
/// The most query rows that share each load of a key or a value.
pub const TILE_ROWS: usize = 4;
/// The vectors of values that a lone row takes at once. It has the registers for them, and fewer sums would not hide the
/// latency of a multiply-add.
const LONE_ROW_VECTORS: usize = 8;

/// `N` keys or values of `len` numbers in whole vectors, of a constant type.
#[derive(Clone, Copy)]
pub struct Tokens<'a, const N: usize> {
    pub rows: &'a [*const u8; N],
    pub data_type: DataType,
    pub len: usize,
}

/// Runs `$body` for each tile of `$count` things, with its `$first` and a constant `$SIZE` of 4, 2 or 1, up to `$most`.
macro_rules! in_tiles {
    ($count:expr, $most:expr, |$first:ident, $SIZE:ident| $body:expr) => {{
        let mut $first = 0;
        while const { $most >= 4 } && $count - $first >= 4 {
            const $SIZE: usize = 4;
            $body;
            $first += $SIZE;
        }
        while $count - $first >= 2 {
            const $SIZE: usize = 2;
            $body;
            $first += $SIZE;
        }
        if $first < $count {
            const $SIZE: usize = 1;
            $body;
        }
    }};
}

/// # Safety
/// For every method: the keys are readable, the other operands have those rows, of their length, and any prefetcher has as
/// many tokens left.
impl Tokens<'_, QUAD> {
    /// Stores a vector for each query. Its lanes add up to the four dot products, each in every fourth lane.
    #[inline(always)]
    pub unsafe fn dot<S: Simd>(
        self,
        simd: S,
        queries: Rows,
        rows: usize,
        to: Rows,
        mut upcoming: Option<&mut Prefetcher>,
    ) {
        // SAFETY: each tile is within those rows.
        in_tiles!(rows, S::REGISTERS / 8, |row, ROWS| unsafe {
            self.dot_tile::<S, ROWS>(simd, queries.skip(row, 0), to.skip(row, 0), upcoming.take())
        });
    }

    #[inline(always)]
    unsafe fn dot_tile<S: Simd, const ROWS: usize>(
        self,
        simd: S,
        queries: Rows,
        to: Rows,
        mut upcoming: Option<&mut Prefetcher>,
    ) {
        let (mut acc, rows) = ([[simd.splat(0.0); QUAD]; ROWS], *self.rows);
        // SAFETY: the rows are whole vectors.
        unsafe {
            for vector in 0..self.len / S::LANES {
                if let Some(upcoming) = &mut upcoming {
                    upcoming.advance(QUAD * self.data_type.bytes_for(S::LANES));
                }
                let keys: [_; QUAD] = array_of!(key < QUAD, max 4 => self.load(simd, rows[key], vector));
                unrolled!(row < ROWS, max 4 => {
                    let query = queries.load(simd, row, vector * S::LANES);
                    unrolled!(key < QUAD, max 4 => acc[row][key] = query.mul_add(keys[key], acc[row][key]));
                });
            }
            unrolled!(row < ROWS, max 4 => to.store(simd, row, 0, fold_four(simd, acc[row])));
        }
    }
}

/// # Safety
/// For every method: the values are readable, the other operands have those rows, of their length, and any prefetcher has
/// as many tokens left.
impl<const N: usize> Tokens<'_, N> {
    /// Adds the values to each row of sums, in order, times its first `N` weights. Meanwhile it prefetches any `upcoming`.
    #[inline(always)]
    #[expect(clippy::needless_option_as_deref, reason = "only the last of the tiles could move it")]
    pub unsafe fn add_to<S: Simd>(
        self,
        simd: S,
        weights: Rows,
        rows: usize,
        sums: Rows,
        mut upcoming: Option<&mut Prefetcher>,
    ) {
        let (vectors, mut done) = (self.len / S::LANES, 0);
        while S::FUSES && rows == 1 && vectors - done >= LONE_ROW_VECTORS {
            // SAFETY: the tile is within that row.
            unsafe {
                self.add_to_tile::<S, 1, LONE_ROW_VECTORS>(simd, done, weights, sums, upcoming.as_deref_mut())
            };
            done += LONE_ROW_VECTORS;
        }
        in_tiles!(vectors - done, S::REGISTERS / 8, |vector, VECTORS| in_tiles!(
            rows,
            TILE_ROWS,
            |row, ROWS| {
                let (weights, sums, upcoming) =
                    (weights.skip(row, 0), sums.skip(row, 0), upcoming.as_deref_mut().filter(|_| row == 0));
                // SAFETY: each tile is within those rows.
                unsafe { self.add_to_tile::<S, ROWS, VECTORS>(simd, done + vector, weights, sums, upcoming) }
            }
        ));
    }

    #[inline(always)]
    unsafe fn add_to_tile<S: Simd, const ROWS: usize, const VECTORS: usize>(
        self,
        simd: S,
        first: usize,
        weights: Rows,
        sums: Rows,
        mut upcoming: Option<&mut Prefetcher>,
    ) {
        // SAFETY: the rows are whole vectors.
        unsafe {
            let mut acc: [[S::F32; VECTORS]; ROWS] = array_of!(row < ROWS, max 4 => array_of!(v < VECTORS, max 8 => sums.load(simd, row, (first + v) * S::LANES)));
            // This keeps the loop rolled.
            for key in 0..opaque(N).min(N) {
                if let Some(upcoming) = &mut upcoming {
                    upcoming.advance(VECTORS * self.data_type.bytes_for(S::LANES));
                }
                let values: [_; VECTORS] =
                    array_of!(v < VECTORS, max 8 => self.load(simd, self.rows[key], first + v));
                unrolled!(row < ROWS, max 4 => {
                    let weight = simd.splat(weights.row(row).read(key));
                    unrolled!(v < VECTORS, max 8 => acc[row][v] = values[v].mul_add(weight, acc[row][v]));
                });
            }
            unrolled!(row < ROWS, max 4 => unrolled!(v < VECTORS, max 8 => sums.store(simd, row, (first + v) * S::LANES, acc[row][v])));
        }
    }

    #[inline(always)]
    unsafe fn load<S: Simd>(self, simd: S, row: *const u8, vector: usize) -> S::F32 {
        // SAFETY: the row has that vector.
        unsafe {
            io::load_floats(
                simd,
                self.data_type,
                row.add(vector * S::LANES * self.data_type.bytes_for(1)),
                S::LANES,
            )
        }
    }
}

/// Halves each of two vectors by adding its upper lanes to its lower ones, and interleaves those.
#[inline(always)]
pub fn fold_two<S: Simd>(simd: S, a: S::F32, b: S::F32) -> S::F32 {
    let [low, high] = simd.zip(a.to_bits(), b.to_bits());
    low.as_floats() + high.as_floats()
}

/// The same for four vectors, each of which is quartered.
#[inline(always)]
pub fn fold_four<S: Simd>(simd: S, [a, b, c, d]: [S::F32; 4]) -> S::F32 {
    fold_two(simd, fold_two(simd, a, c), fold_two(simd, b, d))
}

/// Converts some tokens of a cache to f32, before any separate scales, and pads them with zeros. Their addresses become
/// those of the copies. Meanwhile it prefetches as many `upcoming`.
///
/// # Safety
/// The CPU has the features of `S`, the cache has dense rows at those addresses, `to` has room for them, and the
/// prefetcher has as many left.
#[inline(never)]
pub unsafe fn stage<S: Simd>(cache: &RawCache, rows: &mut [*const u8], upcoming: &mut Prefetcher, to: Rows) {
    // SAFETY: only the rows' own values are read.
    unsafe {
        with_target!(|simd: S| {
            let (len, to, mut prefetcher) = (cache.size, to, *upcoming);
            for_type!(t = cache.format, [F32, Bf16, F16, S8, F8_E4M3, Q8_0, Q4_0] => for (index, row) in rows.iter_mut().enumerate() {
                let from = std::mem::replace(row, to.row(index).at(0, len).cast());
                prefetcher.advance_by_token();
                if let Q8_0 | Q4_0 = t {
                    dequantize(simd, t, from, len, to.row(index));
                } else {
                    for_vectors!(S, len, |col, count| {
                        to.store(simd, index, col, io::load_floats(simd, t, from.add(t.bytes_for(col)), count))
                    });
                }
            });
            *upcoming = prefetcher;
        });
    }
}

/// A row of Q8_0 or Q4_0, whose blocks are an f16 scale and then the quants.
#[inline(always)]
unsafe fn dequantize<S: Simd>(simd: S, data_type: DataType, row: *const u8, len: usize, to: Span<f32>) {
    const HALF_BLOCK: usize = 16;
    for block in 0..len / (2 * HALF_BLOCK) {
        // SAFETY: the row is whole blocks, and half of one is whole vectors.
        unsafe {
            let (start, to) =
                (row.add(block * Format::of(data_type).block_bytes), to.skip(block * 2 * HALF_BLOCK));
            let (scale, quants) = (
                simd.load_f16([start.cast::<u16>().read_unaligned(); MAX_LANES].as_ptr()),
                start.add(size_of::<u16>()),
            );
            unrolled!(vector < HALF_BLOCK / S::LANES, max 4 => {
                let col = vector * S::LANES;
                let [low, high] = if data_type == Q8_0 {
                    array_of!(half < 2, max 2 => io::load_floats(simd, S8, quants.add(half * HALF_BLOCK + col), S::LANES) * scale)
                } else {
                    let (bytes, offset) = (simd.load_u8(quants.add(col)), scale * simd.splat(-8.0));
                    [(bytes & simd.splat_int(0xf)).to_float().mul_add(scale, offset), (bytes >> 4).to_float().mul_add(scale, offset)]
                };
                to.store(simd, col, low);
                to.store(simd, HALF_BLOCK + col, high);
            });
        }
    }
}
