//! The SIMD layer of zendnnl: a thin trait over `std::arch`, with one file for each instruction set.
//!
//! A *token* such as [`Avx2`] is a zero-sized proof that the CPU has an instruction set. Only a token makes
//! vectors, so arithmetic on them is safe. Generic code must be `#[inline(always)]` all the way up
//! to a [`Target::run`], or its intrinsics become calls.
//!
//! This crate is internal: only what the `zendnnl` crate re-exports is stable.

#[cfg(target_arch = "x86_64")]
mod amx;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod dispatch;
mod features;
pub mod half;
mod interleaved;
pub mod io;
mod lanes;
mod loops;
#[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
mod macros;
pub mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "aarch64")]
mod neon_dot;
#[cfg(target_arch = "x86_64")]
mod sse2;
mod tile_model;
mod tiles;
mod traits;

#[cfg(target_arch = "x86_64")]
pub use amx::Amx;
#[cfg(target_arch = "x86_64")]
pub use avx2::{Avx2, AvxVnni};
#[cfg(target_arch = "x86_64")]
pub use avx512::{Avx512, Avx512Bf16, Avx512Vnni};
pub use dispatch::{BUILDS_ARM_MATRIX, BUILDS_AVX2, BUILDS_AVX512, CpuIsa, ForVectors, Routine};
pub use features::Features;
pub use interleaved::{Interleaved, Several};
pub use lanes::Lanes;
#[cfg(target_arch = "aarch64")]
pub use neon::{Neon, Neon as Portable};
#[cfg(target_arch = "aarch64")]
pub use neon_dot::{NeonBf16, NeonDotprod, NeonI8mm};
#[cfg(target_arch = "x86_64")]
pub use sse2::Sse2 as Portable;
pub use tile_model::TileModel;
pub use tiles::{TILE_REGISTERS, TILE_SIDE, TileConfig, TileRegisters};
pub use traits::{
    Bf16Dot, Bf16Matrix, F32, Floats, I32, Ints, MAX_LANES, QuadDot, QuadMatrix, Simd, Target, Vectors,
};

/// The instruction set that needs nothing beyond the baseline of the target.
#[cfg(not(any(target_arch = "aarch64", target_arch = "x86_64")))]
pub type Portable = Lanes<4, false>;

/// The bytes in a cache line.
pub const CACHE_LINE: usize = 64;

/// Asks for a cache line to be brought into the L2 cache. Any address is allowed.
#[inline(always)]
pub fn prefetch_l2(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch cannot fault.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
    let _ = address;
}

/// Likewise into the L1 cache, for a line that is needed soon.
#[inline(always)]
pub fn prefetch_l1(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch cannot fault.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
    let _ = address;
}

/// Returns `number`, but hides its value from the optimiser. Without this, LLVM computes separate addresses for
/// each step of an unrolled loop, and runs out of registers.
#[inline(always)]
pub fn opaque(number: usize) -> usize {
    #[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
    let mut number = number;
    #[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
    // SAFETY: there is no code.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) number, options(pure, nomem, nostack, preserves_flags));
    }
    number
}

/// [`opaque`] for an address. Going through its number would leave the arithmetic that keeps its provenance.
#[inline(always)]
pub fn opaque_pointer<T>(pointer: *const T) -> *const T {
    #[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
    let mut pointer = pointer;
    #[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
    #[expect(clippy::pointers_in_nomem_asm_block, reason = "nothing is read")]
    // SAFETY: there is no code.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) pointer, options(pure, nomem, nostack, preserves_flags));
    }
    pointer
}
