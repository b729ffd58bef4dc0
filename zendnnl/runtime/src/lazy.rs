//! Values that are made on first use, without a lock that a `fork` could leave held.

use std::ops::Deref;

use once_cell::race::OnceBox;

/// Threads that race to initialise it each make a value, and all then use the one that was ready first.
pub struct Lazy<T> {
    value: OnceBox<T>,
    make: fn() -> T,
    announce: fn(&T),
}

impl<T> Lazy<T> {
    /// A value that `make` will make.
    pub const fn new(make: fn() -> T) -> Self {
        Self::announced(make, |_| ())
    }

    /// As `new`, and calls `announce` once, with the value that is kept.
    pub const fn announced(make: fn() -> T, announce: fn(&T)) -> Self {
        Self { value: OnceBox::new(), make, announce }
    }

    #[cold]
    fn make(&self) -> &T {
        let is_first = self.value.set(Box::new((self.make)())).is_ok();
        let value = self.value.get().expect("one thread or another has set it");
        if is_first {
            (self.announce)(value);
        }
        value
    }
}

impl<T> Deref for Lazy<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.value.get().unwrap_or_else(|| self.make())
    }
}
