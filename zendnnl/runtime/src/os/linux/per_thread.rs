//! Thread-local values whose first use can fail.
//!
//! On first use of a `thread_local!`, glibc allocates for its destructor, and in a `dlopen`ed library for its
//! storage too. It aborts if that fails, whereas pthread keys return an error.

use std::alloc::{Layout, alloc};
use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

const NO_KEY: u64 = u64::MAX;

/// A `T` for each thread, dropped when the thread exits.
pub struct PerThread<T> {
    key: AtomicU64,
    values: PhantomData<fn() -> T>,
}

impl<T: Default> PerThread<T> {
    pub const fn new() -> Self {
        Self { key: AtomicU64::new(NO_KEY), values: PhantomData }
    }

    /// Calls `body` with this thread's value, unless there is none and no memory or key for one.
    #[inline]
    pub fn with<R>(&'static self, body: impl FnOnce(&T) -> R) -> Option<R> {
        let key = match self.key.load(Acquire) {
            NO_KEY => self.create_key()?,
            key => key as libc::pthread_key_t,
        };
        // SAFETY: the key is never deleted.
        let value = NonNull::new(unsafe { libc::pthread_getspecific(key) }.cast());
        // SAFETY: only `create_value` sets the key, to a `T` that this thread alone uses until it ends.
        Some(body(unsafe { value.or_else(|| Self::create_value(key))?.as_ref() }))
    }

    #[cold]
    fn create_key(&self) -> Option<libc::pthread_key_t> {
        stay_loaded();
        let mut key = 0;
        // SAFETY: `key` is writable, and the destructor gets only what `create_value` stored.
        if unsafe { libc::pthread_key_create(&mut key, Some(Self::destroy)) } != 0 {
            return None;
        }
        let Err(first) = self.key.compare_exchange(NO_KEY, key.into(), AcqRel, Acquire) else {
            return Some(key);
        };
        // SAFETY: another thread won the race, so nobody has seen this key.
        unsafe { libc::pthread_key_delete(key) };
        Some(first as libc::pthread_key_t)
    }

    #[cold]
    fn create_value(key: libc::pthread_key_t) -> Option<NonNull<T>> {
        const { assert!(size_of::<T>() > 0) };
        // SAFETY: the size is not zero, and the value is written before anything else can reach it.
        unsafe {
            let value = NonNull::new(alloc(Layout::new::<T>()).cast::<T>())?;
            value.write(T::default());
            if libc::pthread_setspecific(key, value.as_ptr().cast()) != 0 {
                Self::destroy(value.as_ptr().cast());
                return None;
            }
            Some(value)
        }
    }

    unsafe extern "C" fn destroy(value: *mut c_void) {
        // SAFETY: it is a `T` from the global allocator, and the key no longer holds it.
        drop(unsafe { Box::from_raw(value.cast::<T>()) });
    }
}

/// Keeps `dlclose` from unmapping a plug-in that this code is linked into, as threads will still run it: in the
/// key's destructor, and as workers.
fn stay_loaded() {
    let object_at = |address: *const c_void| {
        let mut info = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: any address may be asked about, and success means that `info` was filled.
        unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init()) }
    };
    // SAFETY: this only reads what the kernel gave the program.
    let program = object_at(unsafe { libc::getauxval(libc::AT_PHDR) } as *const c_void);
    if let Some(own) = object_at(stay_loaded as *const c_void)
        && program.is_none_or(|program| program.dli_fbase != own.dli_fbase)
    {
        // SAFETY: the name is the loader's own, and with `RTLD_NOLOAD` no new code runs.
        unsafe { libc::dlopen(own.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
    }
}
