//! What a plan reads and writes.

use std::marker::PhantomData;
use std::ops::Range;

use zendnnl_base::matmul::WeightsInfo;
use zendnnl_base::{Isa, bf16, f16};
use zendnnl_gemm::Packed;
use zendnnl_ops::conv;

/// What a plan reads. It is made, by `into`, from a slice, or from a reference to packed weights or a packed filter.
#[derive(Clone, Copy, Debug)]
pub struct Argument<'a> {
    pub(crate) start: *mut u8,
    pub(crate) kind: Kind,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: it stands for a shared reference to numbers or to a handle, all of which are `Sync`.
unsafe impl Send for Argument<'_> {}
// SAFETY: the same.
unsafe impl Sync for Argument<'_> {}

/// What must be the same in every run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bytes(usize),
    /// All that the plan of a GEMM depends on.
    Weights {
        info: WeightsInfo,
        isa: Isa,
        is_reordered: bool,
    },
    /// A convolution checks its filter itself.
    Filter,
}

impl<'a> Argument<'a> {
    /// For front ends. It is not stable.
    ///
    /// # Safety
    /// Whenever a plan runs on it, the bytes that its steps read are initialised, and nobody else is writing them.
    #[doc(hidden)]
    pub unsafe fn from_raw(start: *const u8, bytes: usize) -> Self {
        Self::of(start, Kind::Bytes(bytes))
    }

    #[doc(hidden)]
    pub fn weights(packed: &'a Packed) -> Self {
        Self::of(
            packed,
            Kind::Weights { info: *packed.info(), isa: packed.isa(), is_reordered: packed.is_reordered() },
        )
    }

    #[doc(hidden)]
    pub fn filter(packed: &'a conv::Packed) -> Self {
        Self::of(packed, Kind::Filter)
    }

    fn of<T>(start: *const T, kind: Kind) -> Self {
        Self { start: start.cast_mut().cast(), kind, borrow: PhantomData }
    }

    /// A handle counts as the one byte at its address.
    pub(crate) fn addresses(&self) -> Range<usize> {
        let bytes = if let Kind::Bytes(bytes) = self.kind { bytes } else { 1 };
        self.start.addr()..self.start.addr().saturating_add(bytes)
    }
}

/// What a plan writes, and may also read. It is made, by `into`, from a mutable slice.
#[derive(Debug)]
pub struct ArgumentMut<'a>(pub(crate) Argument<'a>, PhantomData<&'a mut [u8]>);

impl ArgumentMut<'_> {
    /// For front ends. It is not stable.
    ///
    /// # Safety
    /// As for [`Argument::from_raw`], and nobody else uses the bytes that the steps write.
    #[doc(hidden)]
    pub unsafe fn from_raw(start: *mut u8, bytes: usize) -> Self {
        Self(Argument::of(start, Kind::Bytes(bytes)), PhantomData)
    }
}

macro_rules! from_slices {
    ($($type:ty),+) => {$(
        impl<'a> From<&'a [$type]> for Argument<'a> {
            fn from(slice: &'a [$type]) -> Self {
                Self::of(slice.as_ptr(), Kind::Bytes(size_of_val(slice)))
            }
        }

        impl<'a, const N: usize> From<&'a [$type; N]> for Argument<'a> {
            fn from(array: &'a [$type; N]) -> Self {
                array.as_slice().into()
            }
        }

        impl<'a> From<&'a Vec<$type>> for Argument<'a> {
            fn from(vector: &'a Vec<$type>) -> Self {
                vector.as_slice().into()
            }
        }

        impl<'a> From<&'a mut [$type]> for ArgumentMut<'a> {
            fn from(slice: &'a mut [$type]) -> Self {
                let kind = Kind::Bytes(size_of_val(slice));
                Self(Argument::of(slice.as_mut_ptr(), kind), PhantomData)
            }
        }

        impl<'a, const N: usize> From<&'a mut [$type; N]> for ArgumentMut<'a> {
            fn from(array: &'a mut [$type; N]) -> Self {
                array.as_mut_slice().into()
            }
        }

        impl<'a> From<&'a mut Vec<$type>> for ArgumentMut<'a> {
            fn from(vector: &'a mut Vec<$type>) -> Self {
                vector.as_mut_slice().into()
            }
        }
    )+};
}

from_slices!(f32, bf16, f16, i64, i32, u32, i8, u8);

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Bytes(bytes) => write!(f, "{bytes} bytes"),
            Self::Weights { info, isa, is_reordered } => {
                let order = if *is_reordered { " in act-order" } else { "" };
                write!(f, "{} columns of {info}{order}, packed for {isa}", info.n)
            }
            Self::Filter => f.write_str("a packed filter"),
        }
    }
}
