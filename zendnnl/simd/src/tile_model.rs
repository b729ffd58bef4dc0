//! AMX's tile registers as plain arrays, so that any CPU can test the kernels. What would fault on AMX panics here.

use crate::lanes::{bf16_halves, byte_products, flush};
use crate::{TILE_REGISTERS, TILE_SIDE, TileConfig, TileRegisters};

/// The model.
pub struct TileModel {
    config: TileConfig,
    tiles: [[[i32; TILE_SIDE]; TILE_SIDE]; TILE_REGISTERS],
}

impl TileModel {
    fn with(config: TileConfig) -> Self {
        Self { config, tiles: [[[0; TILE_SIDE]; TILE_SIDE]; TILE_REGISTERS] }
    }

    fn shape(&self, tile: usize) -> (usize, usize) {
        let (rows, lanes) = self.config.shape(tile);
        assert!(rows > 0, "tile {tile} is not configured");
        (rows, lanes)
    }

    /// Replaces each element of C by `dot` of it, its row of A and its column of B.
    #[inline(never)]
    fn multiply(&mut self, [c, a, b]: [usize; 3], dot: fn(i32, &[i32], &[i32]) -> i32) {
        let ((rows, depth), cols) = (self.shape(a), self.shape(b).1);
        assert!(self.shape(b).0 == depth && self.shape(c) == (rows, cols) && a != b && b != c && c != a);
        for col in 0..cols {
            let column = self.tiles[b].map(|row| row[col]);
            for row in 0..rows {
                self.tiles[c][row][col] =
                    dot(self.tiles[c][row][col], &self.tiles[a][row][..depth], &column[..depth]);
            }
        }
    }
}

impl TileRegisters for TileModel {
    unsafe fn acquire() -> Self {
        Self::with(TileConfig::RELEASED)
    }

    unsafe fn configure(&mut self, config: &TileConfig) {
        let is_valid =
            |(rows, lanes): (usize, usize)| rows.max(lanes) <= TILE_SIDE && (rows == 0) == (lanes == 0);
        assert!((0..TILE_REGISTERS).map(|tile| config.shape(tile)).all(is_valid), "{config:?}");
        *self = Self::with(*config);
    }

    unsafe fn zero<const T: usize>(&mut self) {
        let (rows, _) = self.shape(T);
        self.tiles[T][..rows].fill([0; TILE_SIDE]);
    }

    #[inline(never)]
    unsafe fn load<const T: usize>(&mut self, from: *const u8, stride: usize) {
        let (rows, lanes) = self.shape(T);
        for (index, row) in self.tiles[T][..rows].iter_mut().enumerate() {
            // SAFETY: the memory has the tile's shape.
            unsafe { from.add(index * stride).copy_to(row.as_mut_ptr().cast(), size_of_val(&row[..lanes])) };
        }
    }

    unsafe fn stream<const T: usize>(&mut self, from: *const u8, stride: usize) {
        // SAFETY: it needs the same.
        unsafe { self.load::<T>(from, stride) }
    }

    #[inline(never)]
    unsafe fn store<const T: usize>(&mut self, to: *mut u8, stride: usize) {
        let (rows, lanes) = self.shape(T);
        for (index, row) in self.tiles[T][..rows].iter().enumerate() {
            // SAFETY: the memory has the tile's shape.
            unsafe { to.add(index * stride).copy_from(row.as_ptr().cast(), size_of_val(&row[..lanes])) };
        }
    }

    unsafe fn dot_bytes<const C: usize, const A: usize, const B: usize>(&mut self) {
        self.multiply([C, A, B], |sum, a, b| {
            a.iter().zip(b).flat_map(|(&a, &b)| byte_products(b, a)).fold(sum, i32::wrapping_add)
        });
    }

    unsafe fn dot_bf16<const C: usize, const A: usize, const B: usize>(&mut self) {
        self.multiply([C, A, B], |sum, a, b| {
            let [low, high] = [0, 1].map(|half| {
                let add = |sum, (&a, &b)| flush(bf16_halves(a)[half].mul_add(bf16_halves(b)[half], sum));
                a.iter().zip(b).fold(0.0, add)
            });
            flush(flush(f32::from_bits(sum.cast_unsigned())) + flush(low + high)).to_bits().cast_signed()
        });
    }
}
