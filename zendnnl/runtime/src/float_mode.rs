//! Propagates a caller's floating-point mode, such as flush-to-zero, to its worker threads.

use std::arch::asm;

/// The contents of a thread's floating-point control register.
#[derive(Clone, Copy)]
pub struct FloatMode(u64);

/// Puts a thread's own mode back when dropped.
pub struct Restore(FloatMode);

impl FloatMode {
    /// The mode of this thread.
    pub fn current() -> Self {
        let mut bits = 0u64;
        #[cfg(target_arch = "x86_64")]
        // SAFETY: this writes four bytes of `bits`.
        unsafe {
            asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags));
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: this only reads a register.
        unsafe {
            asm!("mrs {}, fpcr", out(reg) bits, options(nomem, nostack, preserves_flags));
        }
        Self(bits)
    }

    /// Makes this the thread's mode for as long as the result lives.
    pub fn adopt(self) -> Restore {
        let own = Restore(Self::current());
        self.set();
        own
    }

    fn set(self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the bits came from this register. Under a mode that is not the default, the
        // thread runs only kernels that the caller is running in the same mode.
        unsafe {
            asm!("ldmxcsr [{}]", in(reg) &raw const self.0, options(nostack));
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: the bits were read from FPCR. Under a non-default mode, the thread runs only kernels
        // that the caller is running in the same mode.
        unsafe {
            asm!("msr fpcr, {}", in(reg) self.0, options(nostack, preserves_flags));
        }
    }
}

impl Drop for Restore {
    fn drop(&mut self) {
        self.0.set();
    }
}
