//! Contexts, and a host's own threads.

use std::ffi::{CString, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, PoisonError};

use zendnnl::internal::MAX_THREADS;
use zendnnl::{Config, Context, ParallelFor, Result};
use zendnnl_base::error::invalid;
use zendnnl_runtime::Lazy;

use crate::args::{self, size};
use crate::backend::zendnnl_backend;
use crate::settings::SETTINGS;
use crate::status::{guard, text, zendnnl_status};

/// An instruction set and a group of threads. Any number of threads may use one at once.
pub struct zendnnl_context {
    pub(crate) inner: Context,
    isa: CString,
}

/// Calls work(argument) up to `count` times, on different threads where it can, and returns when those calls have.
/// They share one queue and never wait for each other, so fewer calls are only slower.
pub type zendnnl_executor = Option<
    unsafe extern "C" fn(
        host: *mut c_void,
        count: i32,
        work: unsafe extern "C" fn(argument: *mut c_void),
        argument: *mut c_void,
    ),
>;

/// The settings of a context.
#[repr(C)]
pub struct zendnnl_context_desc {
    /// Of this struct.
    pub size: usize,
    /// The most threads for a call, up to 4096. By default: ZENDNNL_NUM_THREADS, OMP_NUM_THREADS, or the usable CPUs.
    /// With an executor the default is ZENDNNL_NUM_THREADS, or else 4096, which leaves it to each call.
    pub threads: i32,
    /// The highest instruction set, such as "avx2". By default: ZENDNNL_MAX_ISA, or the best that the CPU has.
    pub max_isa: *const c_char,
    /// Runs parallel work on the host's threads, so that none is started.
    pub executor: zendnnl_executor,
    /// What the executor is given.
    pub host: *mut c_void,
}

/// How a call is to run. NULL in its place means all the defaults.
#[repr(C)]
pub struct zendnnl_call {
    /// Of this struct.
    pub size: usize,
    /// By default, one that the whole process shares.
    pub context: *const zendnnl_context,
    /// The most of the context's threads to use. By default, all.
    pub threads: i32,
    /// What the logs say of the call, before its kernel and its time.
    pub label: *const c_char,
    /// Whose kernels are to compute it. If they cannot, the call fails with ZENDNNL_UNSUPPORTED.
    pub backend: zendnnl_backend,
    /// With this it goes to the library's own kernels instead.
    pub backend_is_hint: bool,
}

struct Host {
    executor: zendnnl_executor,
    host: *mut c_void,
}

// SAFETY: whoever gives an executor to a context vouches that any thread may call it.
unsafe impl Send for Host {}
// SAFETY: as above.
unsafe impl Sync for Host {}

impl ParallelFor for Host {
    fn threads(&self) -> usize {
        MAX_THREADS
    }

    fn run(&self, count: usize, work: &(dyn Fn() + Sync)) {
        unsafe extern "C" fn enter(argument: *mut c_void) {
            (*argument.cast::<&dyn Fn()>())();
        }
        // A panic must not unwind through the host's frames.
        let panic = Mutex::new(None);
        let contained: &dyn Fn() = &|| {
            if let Err(cause) = catch_unwind(AssertUnwindSafe(work)) {
                *panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(cause);
            }
        };
        if let Some(executor) = self.executor {
            // SAFETY: the executor returns only when its calls have.
            unsafe { executor(self.host, count as i32, enter, (&raw const contained).cast_mut().cast()) };
        }
        if let Some(cause) = panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(cause);
        }
    }
}

impl zendnnl_context {
    fn new(threads: Option<usize>, max_isa: Option<zendnnl::Isa>, host: Option<Host>) -> Result<Self> {
        let threads = threads.or(SETTINGS.threads).or(SETTINGS.openmp_threads.filter(|_| host.is_none()));
        let config = threads.into_iter().fold(Config::default(), Config::threads);
        let config = max_isa.or(SETTINGS.max_isa).into_iter().fold(config, Config::max_isa);
        let inner = Context::with_config(
            host.into_iter().fold(config, |config, host| config.executor(Arc::new(host))),
        )?;
        Ok(Self { isa: CString::new(inner.isa().to_string()).unwrap_or_default(), inner })
    }

    pub(crate) unsafe fn or_shared<'a>(context: *const Self) -> &'a Self {
        static SHARED: Lazy<zendnnl_context> =
            Lazy::new(|| zendnnl_context::new(None, None, None).expect("the settings were checked"));
        context.as_ref().unwrap_or_else(|| &SHARED)
    }
}

/// Makes a context. Its threads start with the first call that is large enough to need them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_context_create(
    desc: *const zendnnl_context_desc,
    context: *mut *mut zendnnl_context,
) -> zendnnl_status {
    guard(|| {
        args::create(context, || {
            let desc = args::desc(desc)?;
            let threads = Some(size("threads", desc.threads.into())?).filter(|&threads| threads > 0);
            let max_isa = text(desc.max_isa).map(|name| name.parse()).transpose()?;
            if desc.executor.is_none() && !desc.host.is_null() {
                return Err(invalid("executor", "a function, as there is a host", "NULL"));
            }
            zendnnl_context::new(
                threads,
                max_isa,
                desc.executor.map(|_| Host { executor: desc.executor, host: desc.host }),
            )
        })
    })
}

/// Ends a context's threads and frees it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_context_destroy(context: *mut zendnnl_context) {
    args::destroy(context);
}

/// The name of the instruction set that a context uses, or with NULL the shared one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_context_isa(context: *const zendnnl_context) -> *const c_char {
    zendnnl_context::or_shared(context).isa.as_ptr()
}

/// Likewise, the most threads that a call uses, counting the caller.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_context_threads(context: *const zendnnl_context) -> i32 {
    zendnnl_context::or_shared(context).inner.threads() as i32
}
