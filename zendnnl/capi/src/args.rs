//! Reading what a caller points to, and storing results where it wants them.

use std::fmt::Display;

use zendnnl::Result;
use zendnnl_base::error::invalid;

pub use zendnnl_base::error::filled;

pub use crate::sized::{Desc, desc, descs, sized};
use crate::status::guard;

#[inline]
pub unsafe fn required<'a, T>(name: &str, start: *const T) -> Result<&'a T> {
    Ok(&slice(name, start, 1)?[0])
}

#[inline]
pub unsafe fn slice<'a, T>(name: &str, start: *const T, count: i64) -> Result<&'a [T]> {
    match size(format_args!("count of {name}"), count)? {
        0 => Ok(&[]),
        _ if start.is_null() || !start.is_aligned() => {
            Err(invalid(name, "an aligned pointer that is not NULL", format_args!("{start:?}")))
        }
        count if count > isize::MAX as usize / size_of::<T>() => {
            Err(invalid(name, "a count that fits the address space", count))
        }
        count => Ok(std::slice::from_raw_parts(start, count)),
    }
}

#[inline]
pub fn size(name: impl Display, value: i64) -> Result<usize> {
    usize::try_from(value).map_err(|_| invalid(name, "zero or more", value))
}

/// The member of an enum whose values count from zero.
#[inline]
pub fn choice<T: Copy>(name: &str, value: i32, members: &[T]) -> Result<T> {
    members
        .get(value as usize)
        .copied()
        .ok_or_else(|| invalid(name, format_args!("0 to {}", members.len() - 1), value))
}

/// Stores a result where the caller wants it.
pub unsafe fn give<T>(place: *mut T, make: impl FnOnce() -> Result<T>) -> Result<()> {
    required("the place for the result", place.cast::<std::mem::MaybeUninit<T>>())?;
    make().map(|value| place.write(value))
}

pub unsafe fn create<T>(handle: *mut *mut T, make: impl FnOnce() -> Result<T>) -> Result<()> {
    give(handle, || make().map(|value| Box::into_raw(Box::new(value))))
}

pub unsafe fn destroy<T>(handle: *mut T) {
    guard(|| {
        drop((!handle.is_null()).then(|| Box::from_raw(handle)));
        Ok(())
    });
}
