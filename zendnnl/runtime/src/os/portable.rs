//! What the systems other than Linux share. It uses only the standard library.

use std::any::Any;
use std::cell::OnceCell;
use std::io::Write;
use std::marker::PhantomData;
pub use std::process::id as process_id;
use std::thread::JoinHandle;

use super::Cpus;

/// Dropping it waits for its body to return, except on Windows.
pub struct Thread(Option<JoinHandle<()>>);

impl Thread {
    pub fn start(
        name: &str,
        stack: usize,
        &cpus: &Cpus,
        body: impl Fn() + Send + Sync + 'static,
    ) -> Option<Self> {
        #[cfg(windows)]
        super::system::stay_loaded();
        let builder = std::thread::Builder::new().name(name.into()).stack_size(stack);
        let thread = builder.spawn(move || {
            cpus.adopt();
            body();
        });
        Some(Self(Some(thread.ok()?)))
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // A DLL's destructors run under the loader's lock, which a thread needs to end, or after its threads were killed.
        let _ = self.0.take().filter(|_| !cfg!(windows)).map(JoinHandle::join);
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
