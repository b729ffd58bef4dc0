//! The rate of AMX's multiplications.

#![expect(unsafe_code, reason = "the tile registers have no safe interface")]

use std::time::Instant;

use zendnnl_simd::{Amx, TILE_REGISTERS, TILE_SIDE, TileConfig, TileRegisters};

const ROUNDS: usize = 10_000;

/// Operations a second, on bf16 or else on bytes, in four chains of whole tiles. `None` if AMX is not granted.
pub fn rate(is_bf16: bool) -> Option<f64> {
    zendnnl_runtime::request_amx().then_some(())?;
    // Zeros would draw less power than real work does, and so might run at a higher clock.
    let values = [[0x3f81_3f83u32; TILE_SIDE]; TILE_SIDE];
    // SAFETY: AMX has been granted, and every tile has the shape of `values`.
    unsafe {
        let mut amx = Amx::acquire();
        amx.configure(&TileConfig::new([(TILE_SIDE, TILE_SIDE); TILE_REGISTERS]));
        amx.load::<4>(values.as_ptr().cast(), size_of_val(&values[0]));
        amx.load::<5>(values.as_ptr().cast(), size_of_val(&values[0]));
        macro_rules! repeat {
            ($dot:ident: $($chain:literal)+) => { for _ in 0..ROUNDS { $(amx.$dot::<$chain, 4, 5>();)+ } };
        }
        let start = Instant::now();
        if is_bf16 {
            repeat!(dot_bf16: 0 1 2 3)
        } else {
            repeat!(dot_bytes: 0 1 2 3)
        }
        let products = ROUNDS * 4 * TILE_SIDE.pow(3) * if is_bf16 { 2 } else { 4 };
        Some((2 * products) as f64 / start.elapsed().as_secs_f64())
    }
}
