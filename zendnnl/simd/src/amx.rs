//! Intel's Advanced Matrix Extensions. Stable Rust has no intrinsics for them, and never uses a tile register itself.

use std::arch::asm;

use crate::{TileConfig, TileRegisters};

/// The CPU's tile registers.
pub struct Amx {
    /// A host may configure the tiles once for each thread, and count on that in all its later calls.
    found: TileConfig,
}

impl Amx {
    /// This thread's configuration.
    ///
    /// # Safety
    /// The CPU has AMX, and the operating system has enabled it.
    #[inline(always)]
    pub unsafe fn config() -> TileConfig {
        let mut config = TileConfig::RELEASED;
        // SAFETY: this writes the 64 bytes of `config`.
        unsafe { asm!("sttilecfg [{}]", in(reg) &raw mut config, options(nostack, preserves_flags)) };
        config
    }
}

/// Declares methods that are one instruction each. As none is `pure`, the compiler keeps them in order.
macro_rules! instructions {
    ($(fn $name:ident<$($tile:ident),*>($($operand:ident: $type:ty),*) { $code:literal $(, $option:ident)? })+) => {$(
        #[inline(always)]
        unsafe fn $name<$(const $tile: usize),*>(&mut self $(, $operand: $type)*) {
            // SAFETY: the trait's conditions are the instruction's.
            unsafe {
                asm!($code, $(const $tile,)* $(in(reg) $operand,)* options(nostack, preserves_flags $(, $option)?));
            }
        }
    )+};
}

impl TileRegisters for Amx {
    #[inline(always)]
    unsafe fn acquire() -> Self {
        // SAFETY: it needs no more than this does.
        Self { found: unsafe { Self::config() } }
    }

    instructions! {
        fn configure<>(config: &TileConfig) { "ldtilecfg [{}]", readonly }

        fn zero<T>() { "tilezero tmm{}", nomem }

        fn load<T>(from: *const u8, stride: usize) { "tileloadd tmm{}, [{} + {}]", readonly }

        fn stream<T>(from: *const u8, stride: usize) { "tileloaddt1 tmm{}, [{} + {}]", readonly }

        fn store<T>(to: *mut u8, stride: usize) { "tilestored [{1} + {2}], tmm{0}" }

        fn dot_bytes<C, A, B>() { "tdpbsud tmm{}, tmm{}, tmm{}", nomem }

        fn dot_bf16<C, A, B>() { "tdpbf16ps tmm{}, tmm{}, tmm{}", nomem }
    }
}

impl Drop for Amx {
    /// Tiles that are left in use make each context switch save 8 KiB, and keep the core from its deepest sleep.
    #[inline(always)]
    fn drop(&mut self) {
        let found = self.found;
        // SAFETY: the tiles were acquired, and the CPU itself gave that configuration.
        unsafe {
            if found.is_in_use() {
                self.configure(&found);
            } else {
                asm!("tilerelease", options(nomem, nostack, preserves_flags));
            }
        }
    }
}
