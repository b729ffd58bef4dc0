//! Structs that start with their size, so that a program and the library may be of different releases.
//!
//! To add a field, append it so that it starts at or after the struct's old size, as older callers leave anything in
//! the padding at its end. Zero must mean what its absence did. Nothing changes in this file; `tests/abi` checks.

use std::mem::MaybeUninit;
use std::ops::Deref;

use zendnnl::Result;
use zendnnl_base::error::{invalid, unsupported};

use crate::args::{required, size};
use crate::{
    attention, checkpoint, context, embedding, group, image, matmul, micro_kernel, plan, reorder, routed,
    rows,
};

/// No struct will ever be larger, so a larger size is one that was never set.
const MAX_BYTES: usize = 1 << 16;

/// # Safety
/// The struct is `repr(C)` and aligned as a `usize`, which is its first field. Zero bytes are a value of each field.
pub unsafe trait Growing {
    /// Its size in the first release that had it.
    const FIRST_SIZE: usize;
}

macro_rules! first_released_sizes {
    ($($name:ty = $bytes:literal,)*) => {$(
        // SAFETY: the structs of the header hold only numbers, `bool`s and pointers that may be null.
        unsafe impl Growing for $name {
            const FIRST_SIZE: usize = $bytes;
        }
        const _: () = assert!($bytes <= size_of::<$name>() && align_of::<$name>() == align_of::<usize>());
    )*};
}

// A new struct gets a line here, which never changes.
first_released_sizes! {
    attention::zendnnl_append_desc = 1024,
    attention::zendnnl_attention_desc = 752,
    attention::zendnnl_rotary_desc = 592,
    checkpoint::zendnnl_checkpoint_desc = 600,
    context::zendnnl_call = 40,
    context::zendnnl_context_desc = 40,
    embedding::zendnnl_embedding_desc = 752,
    group::zendnnl_group_matmul_desc = 208,
    image::zendnnl_conv_desc = 704,
    image::zendnnl_pool_desc = 368,
    matmul::zendnnl_matmul_desc = 680,
    micro_kernel::zendnnl_ukernel_args = 104,
    micro_kernel::zendnnl_ukernel_desc = 120,
    plan::zendnnl_plan_desc = 56,
    reorder::zendnnl_dynamic_quantize_desc = 584,
    reorder::zendnnl_reorder_desc = 312,
    routed::zendnnl_routed_experts_desc = 952,
    rows::zendnnl_batch_norm_desc = 880,
    rows::zendnnl_compare_desc = 448,
    rows::zendnnl_elementwise_desc = 600,
    rows::zendnnl_norm_desc = 736,
    rows::zendnnl_softmax_desc = 312,
}

/// A caller's struct, with every field of this release.
pub enum Desc<'a, T> {
    InPlace(&'a T),
    /// A copy of an older one, in which the fields that it lacks are zero.
    Extended(Box<T>),
}

impl<T> Deref for Desc<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        match self {
            Self::InPlace(desc) => desc,
            Self::Extended(desc) => desc,
        }
    }
}

/// One from an earlier release is accepted, and so is one from a later release that uses nothing new.
#[inline]
pub unsafe fn sized<'a, T: Growing>(name: &str, start: *const T) -> Result<Desc<'a, T>> {
    match *required(name, start.cast::<usize>())? {
        size if size == size_of::<T>() => Ok(Desc::InPlace(&*start)),
        size => of_another_release(name, start, size),
    }
}

#[cold]
unsafe fn of_another_release<'a, T: Growing>(
    name: &str,
    start: *const T,
    size: usize,
) -> Result<Desc<'a, T>> {
    if !(T::FIRST_SIZE..MAX_BYTES).contains(&size) || !size.is_multiple_of(align_of::<T>()) {
        let expected = size_of::<T>();
        return Err(invalid(
            format_args!("{name}'s size"),
            format_args!("that of the struct, {expected}"),
            size,
        ));
    }
    let Some(unknown) = size.checked_sub(size_of::<T>()) else {
        let mut copy = Box::new(MaybeUninit::<T>::zeroed());
        copy.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(start.cast(), size);
        return Ok(Desc::Extended(copy.assume_init()));
    };
    if std::slice::from_raw_parts(start.add(1).cast::<u8>(), unknown).iter().any(|&byte| byte != 0) {
        return Err(unsupported(name, "only the fields of this release", "a later one that is set"));
    }
    Ok(Desc::InPlace(&*start))
}

#[inline]
pub unsafe fn desc<'a, T: Growing>(start: *const T) -> Result<Desc<'a, T>> {
    sized("desc", start)
}

/// An array of such structs, whose stride is the caller's size.
pub unsafe fn descs<'a, T: Growing>(name: &str, start: *const T, count: i64) -> Result<Vec<Desc<'a, T>>> {
    let mut next = start;
    let one = |_| {
        let desc = sized(name, next)?;
        next = next.byte_add(next.cast::<usize>().read());
        Ok(desc)
    };
    (0..size(format_args!("count of {name}"), count)?).map(one).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Released with two words, and then with three and with four.
    #[repr(C)]
    struct Grown([usize; 4]);

    // SAFETY: it is words, of which the first is its size.
    unsafe impl Growing for Grown {
        const FIRST_SIZE: usize = 16;
    }

    fn read(words: &[usize], count: i64) -> Result<Vec<[usize; 4]>> {
        // SAFETY: each test gives as many words as its valid sizes say.
        Ok(unsafe { descs("descs", words.as_ptr().cast::<Grown>(), count) }?
            .iter()
            .map(|desc| desc.0)
            .collect())
    }

    #[test]
    fn arrays_of_every_release_are_read_with_zeros_for_what_they_lack() {
        assert_eq!(read(&[16, 1, 16, 2, 9, 9], 2).unwrap(), [[16, 1, 0, 0], [16, 2, 0, 0]]);
        assert_eq!(read(&[24, 1, 2, 24, 3, 4, 9], 2).unwrap(), [[24, 1, 2, 0], [24, 3, 4, 0]]);
        assert_eq!(read(&[32, 1, 2, 3, 32, 4, 5, 6], 2).unwrap(), [[32, 1, 2, 3], [32, 4, 5, 6]]);
        assert_eq!(read(&[40, 1, 2, 3, 0, 40, 4, 5, 6, 0], 2).unwrap(), [[40, 1, 2, 3], [40, 4, 5, 6]]);
    }

    #[test]
    fn sizes_that_no_release_has_are_refused() {
        for size in [0, 8, 15, 20, 36, MAX_BYTES] {
            let error = read(&[size, 0, 0, 0, 0], 1).unwrap_err();
            assert_eq!(
                error.to_string(),
                format!("invalid descs's size: expected that of the struct, 32, found {size}")
            );
        }
    }

    #[test]
    fn only_an_older_struct_is_copied() {
        for (size, is_copied) in [(24, true), (32, false), (40, false)] {
            let words = [size, 1, 2, 3, 0usize];
            // SAFETY: there are words for the largest size.
            let desc = unsafe { desc(words.as_ptr().cast::<Grown>()) }.unwrap();
            assert_eq!(matches!(desc, Desc::Extended(_)), is_copied);
        }
    }
}
