//! Contexts.

use std::ffi::{CString, c_char, c_void};
use std::sync::Arc;

use zendnnl::{Config, Context, Isa, Result};
use zendnnl_base::error::invalid;
use zendnnl_runtime::{
    Affinity, ForeignThreads, Lazy, lost_threads_in_fork, set_openmp_team, usable_cpus, watch_forks,
};
use zendnnl_settings::SETTINGS;

use crate::args::{self, size};
use crate::backend::zendnnl_backend;
use crate::status::{guard, text, zendnnl_status};

/// An instruction set and a group of threads. Any number of threads may use one at once.
pub struct zendnnl_context {
    pub(crate) inner: Context,
    openmp: Option<OpenMp>,
    isa: CString,
}

/// What a context needs if its executor is OpenMP.
struct OpenMp {
    /// For a call that names no number of threads.
    default_team: usize,
    /// A context with threads of its own. In the child of a `fork`, libgomp waits for ever for its parent's.
    after_fork: Context,
}

/// The host may use OpenMP and fork before it first calls us, so forks are watched from when the library is loaded.
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
#[used]
static AT_LOAD: extern "C" fn() = watch_forks;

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
    /// The most threads for a call, up to 4096. By default: ZENDNNL_NUM_THREADS, OMP_NUM_THREADS, or the usable cores.
    /// With an executor the default is ZENDNNL_NUM_THREADS, or else 4096, which leaves it to each call.
    pub threads: i32,
    /// The highest instruction set, such as "avx2". By default: ZENDNNL_MAX_ISA, or the best that the CPU has.
    pub max_isa: *const c_char,
    /// Runs parallel work on the host's threads, so that none is started.
    pub executor: zendnnl_executor,
    /// What the executor is given.
    pub host: *mut c_void,
    /// The executor opens an OpenMP parallel region of `count` threads. Then `count` is always the call's whole team,
    /// as GCC's OpenMP ends the threads that a smaller one leaves over. The team is the `threads` of the call, or else
    /// of this struct, OMP_NUM_THREADS, or the usable CPUs. It does not survive a fork, so the child of a process
    /// that had threads gets the library's own.
    pub executor_is_openmp: bool,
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

impl zendnnl_context {
    fn new(
        threads: Option<usize>,
        max_isa: Option<Isa>,
        host: Option<ForeignThreads>,
        is_openmp: bool,
        affinity: Affinity,
    ) -> Result<Self> {
        let config = |threads: Option<usize>| {
            let config = threads.into_iter().fold(Config::default(), Config::threads);
            let config = SETTINGS.microarch.into_iter().fold(config, Config::microarch);
            max_isa.or(SETTINGS.max_isa).into_iter().fold(config, Config::max_isa)
        };
        let most = threads.or(SETTINGS.threads);
        let with_own_threads =
            |affinity| Context::with_config(config(most.or(SETTINGS.openmp_threads)).affinity(affinity));
        let openmp = is_openmp.then(|| {
            // A constructor of the host may run before ours. Naming it here also has the linker take it.
            std::hint::black_box(&AT_LOAD)();
            with_own_threads(Affinity::Process).map(|after_fork| OpenMp {
                default_team: threads
                    .or(SETTINGS.openmp_threads)
                    .unwrap_or_else(|| usable_cpus(Affinity::Process)),
                after_fork,
            })
        });
        let inner = match host {
            Some(host) => Context::with_config(config(most).executor(Arc::new(host)))?,
            None => with_own_threads(affinity)?,
        };
        let isa = CString::new(inner.isa().to_string()).unwrap_or_default();
        Ok(Self { inner, openmp: openmp.transpose()?, isa })
    }

    /// One with the same threads, whose calls go to what `change` makes of its contexts.
    pub(crate) fn changed(&self, change: impl Fn(&Context) -> Context) -> Self {
        let openmp =
            self.openmp.as_ref().map(|openmp| OpenMp { after_fork: change(&openmp.after_fork), ..*openmp });
        Self { inner: change(&self.inner), openmp, isa: self.isa.clone() }
    }

    pub(crate) unsafe fn or_shared<'a>(context: *const Self) -> &'a Self {
        static SHARED: Lazy<zendnnl_context> = Lazy::new(|| {
            zendnnl_context::new(None, None, None, false, Affinity::Process)
                .expect("the settings were checked")
        });
        context.as_ref().unwrap_or_else(|| &SHARED)
    }

    /// Gets this thread ready for a call that names `threads`, and gives its context and the most threads that it
    /// may use. Zero is no limit, in both.
    #[inline]
    pub(crate) fn for_call(&self, threads: usize) -> (&Context, usize) {
        match &self.openmp {
            None => (&self.inner, threads),
            Some(openmp) if lost_threads_in_fork() => (&openmp.after_fork, threads),
            Some(openmp) => {
                let team = if threads == 0 { openmp.default_team } else { threads };
                set_openmp_team(team);
                (&self.inner, team)
            }
        }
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
            let desc = &*args::desc(desc)?;
            let threads = Some(size("threads", desc.threads.into())?).filter(|&threads| threads > 0);
            let max_isa = text(desc.max_isa).map(|name| name.parse()).transpose()?;
            if desc.executor.is_none() && !desc.host.is_null() {
                return Err(invalid("executor", "a function, as there is a host", "NULL"));
            }
            if desc.executor.is_none() && desc.executor_is_openmp {
                return Err(invalid("executor", "a function, as executor_is_openmp is set", "NULL"));
            }
            let host =
                desc.executor.map(|region| ForeignThreads::new(region, desc.host, desc.executor_is_openmp));
            zendnnl_context::new(threads, max_isa, host, desc.executor_is_openmp, Affinity::Thread)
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
