//! Macros shared by the instruction sets.

/// Declares a token, with the one list of features that it both detects and enables.
macro_rules! token {
    ($(#[$doc:meta])* $name:ident for $bits:ident: $($feature:tt),+) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name(());

        impl $crate::Target for $name {
            const FEATURES: $crate::Features = $crate::Features::$bits;

            fn detect() -> Option<Self> {
                #[cfg(target_arch = "aarch64")]
                use std::arch::is_aarch64_feature_detected as has;
                #[cfg(target_arch = "x86_64")]
                use std::arch::is_x86_feature_detected as has;
                ($(has!($feature))&&+).then_some(Self(()))
            }

            #[inline(always)]
            unsafe fn assume() -> Self {
                Self(())
            }

            #[inline(always)]
            fn run<R>(self, body: impl FnOnce() -> R) -> R {
                // Even at the baseline, each kernel keeps a symbol that names its instruction set.
                #[inline(never)]
                $(#[target_feature(enable = $feature)])+
                fn with_features<R>(body: impl FnOnce() -> R) -> R {
                    body()
                }
                // SAFETY: the token proves that the CPU has these features.
                unsafe { with_features(body) }
            }
        }
    };
}

/// Declares safe methods whose bodies are intrinsics that touch no memory.
macro_rules! intrinsics {
    ($(fn $name:ident($($parameters:tt)*) $(-> $output:ty)? $body:block)+) => {$(
        #[inline(always)]
        fn $name($($parameters)*) $(-> $output)? {
            // SAFETY: the method takes a token, or a vector that only a token can have made.
            unsafe { $body }
        }
    )+};
}

/// Implements arithmetic operators on a vector type, each by one intrinsic.
macro_rules! operators {
    ($vector:ident: $($operator:ident $method:ident $intrinsic:ident),+) => {$(
        impl std::ops::$operator for $vector {
            type Output = Self;
            $crate::macros::intrinsics! {
                fn $method(self, other: Self) -> Self { Self($intrinsic(self.0, other.0)) }
            }
        }
    )+};
}

/// Implements the two shifts on a vector type. A constant count becomes an immediate.
macro_rules! shifts {
    ($vector:ident by $count:ident: $($operator:ident $method:ident $intrinsic:ident),+) => {$(
        impl std::ops::$operator<u32> for $vector {
            type Output = Self;
            $crate::macros::intrinsics! {
                fn $method(self, bits: u32) -> Self { Self($intrinsic(self.0, $count(bits as i32))) }
            }
        }
    )+};
}

/// Implements methods of a vector in assembly, whose result takes the register of `self`. The compiler would move
/// the accumulators of a tile from register to register, until some spill.
macro_rules! in_place {
    ($raw:ty, $class:ident, $feature:literal: $(fn $name:ident(self $(, $other:ident)*) { $code:literal })+) => {$(
        #[inline(always)]
        fn $name(self $(, $other: Self)*) -> Self {
            #[inline]
            #[target_feature(enable = $feature)]
            fn run(mut raw: $raw $(, $other: $raw)*) -> $raw {
                // SAFETY: the code touches only these registers.
                unsafe {
                    std::arch::asm!($code, inout($class) raw, $(in($class) $other,)* options(nostack, preserves_flags));
                }
                raw
            }
            // SAFETY: only a token can have made the vector.
            Self(unsafe { run(self.0 $(, $other.0)*) })
        }
    )+};
}

pub(crate) use {in_place, intrinsics, operators, shifts, token};
