//! Fallbacks for `linux/` that use only the standard library.

use std::any::Any;
use std::cell::OnceCell;
use std::io::Write;
use std::marker::PhantomData;
use std::num::NonZero;
pub use std::process::id as process_id;
use std::thread::JoinHandle;

use super::Affinity;
use crate::placement::Places;

#[derive(Clone, Copy)]
pub struct Cpus {
    pub count: usize,
}

impl Cpus {
    pub fn of(_: Affinity) -> Self {
        Self { count: std::thread::available_parallelism().map_or(1, NonZero::get) }
    }

    pub fn places(&self) -> Places {
        Places::new()
    }

    pub fn only(&self, cpus: &[usize]) -> Self {
        Self { count: cpus.len() }
    }
}

pub struct Thread(Option<JoinHandle<()>>);

impl Thread {
    pub fn start(
        name: &str,
        stack: usize,
        _: &Cpus,
        body: impl Fn() + Send + Sync + 'static,
    ) -> Option<Self> {
        let builder = std::thread::Builder::new().name(name.into()).stack_size(stack);
        Some(Self(Some(builder.spawn(body).ok()?)))
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

pub struct PerThread<T>(PhantomData<fn() -> T>);

impl<T: Default + 'static> PerThread<T> {
    pub const fn new() -> Self {
        Self(PhantomData)
    }

    /// There is room for one value, which is all that this crate has.
    pub fn with<R>(&'static self, body: impl FnOnce(&T) -> R) -> Option<R> {
        thread_local!(static VALUE: OnceCell<Box<dyn Any>> = const { OnceCell::new() });
        VALUE.try_with(|value| value.get_or_init(|| Box::new(T::default())).downcast_ref().map(body)).ok()?
    }
}

pub fn prefer_huge_pages(_start: *mut u8, _bytes: usize) {}

/// No limit is known here.
pub fn address_space_left() -> Option<usize> {
    None
}

/// Does nothing.
pub extern "C" fn watch_forks() {}

/// Forks are not watched here.
pub fn lost_threads_in_fork() -> bool {
    false
}

/// Writes text.
pub fn write_to_standard_error(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}
