//! Macros shared by the x86-64 levels.

/// Declares a token, with the one list of features that it both detects and enables.
macro_rules! token {
    ($(#[$doc:meta])* $name:ident: $($feature:tt),+) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name(());

        impl $crate::Target for $name {
            fn detect() -> Option<Self> {
                ($(is_x86_feature_detected!($feature))&&+).then_some(Self(()))
            }

            #[inline(always)]
            unsafe fn assume() -> Self {
                Self(())
            }

            #[inline(always)]
            fn run<R>(self, body: impl FnOnce() -> R) -> R {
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
            $crate::x86::intrinsics! {
                fn $method(self, other: Self) -> Self { Self($intrinsic(self.0, other.0)) }
            }
        }
    )+};
}

/// Implements the two shifts on a vector type. A constant count becomes an immediate.
macro_rules! shifts {
    ($vector:ident: $($operator:ident $method:ident $intrinsic:ident),+) => {$(
        impl std::ops::$operator<u32> for $vector {
            type Output = Self;
            $crate::x86::intrinsics! {
                fn $method(self, bits: u32) -> Self { Self($intrinsic(self.0, _mm_cvtsi32_si128(bits as i32))) }
            }
        }
    )+};
}

pub(crate) use {intrinsics, operators, shifts, token};
