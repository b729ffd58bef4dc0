//! Whose threads a call runs on.
//!
//! Once PyTorch is loaded, its OpenMP workers spin for a while after each of its operators, and a pool of our own would
//! fight them for the cores. So calls then run on that team.

use std::ffi::{c_uint, c_void};
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;
use zendnnl::{Config, Context};
use zendnnl_runtime::{Affinity, ForeignThreads, lost_threads_in_fork, set_openmp_team};
use zendnnl_settings::SETTINGS;

use crate::error::{Count, Result};

/// What a call needs to know of the process.
pub struct Host {
    pub context: Context,
    /// Whether PyTorch is recording gradients on this thread.
    pub wants_gradients: bool,
}

struct Pool {
    context: Context,
    /// What `set_num_threads` or `ZENDNNL_NUM_THREADS` gave. It also limits the use of PyTorch's team.
    limit: Option<usize>,
}

/// It is locked only under the GIL, and never while Python runs, so no `fork` finds it held.
static POOL: Mutex<Option<Pool>> = Mutex::new(None);

struct Torch {
    get_num_threads: Py<PyAny>,
    is_grad_enabled: Py<PyAny>,
    /// `None` if it was built without OpenMP.
    team: Option<Context>,
}

impl Host {
    /// Gets this thread ready for a call.
    pub fn current(py: Python<'_>) -> Result<Self> {
        let (own, limit) = with_pool(|pool| (pool.context.clone(), pool.limit))?;
        let Some(torch) = Torch::loaded(py)? else {
            return Ok(Self { context: own, wants_gradients: false });
        };
        let threads = torch.get_num_threads.call0(py)?.extract(py)?;
        set_openmp_team(threads);
        // In the child of a `fork`, GCC's OpenMP would wait for ever for the parent's workers.
        let context = torch.team.as_ref().filter(|_| !lost_threads_in_fork()).unwrap_or(&own);
        let context = context.limited_to(threads.min(limit.unwrap_or(usize::MAX)));
        Ok(Self { context, wants_gradients: torch.is_grad_enabled.call0(py)?.is_truthy(py)? })
    }
}

impl Pool {
    fn new(limit: Option<usize>) -> Result<Self> {
        let config = limit.or(SETTINGS.openmp_threads).into_iter().fold(config(), Config::threads);
        Ok(Self { context: Context::with_config(config.affinity(Affinity::Process))?, limit })
    }
}

fn with_pool<T>(read: impl FnOnce(&mut Pool) -> T) -> Result<T> {
    Ok(match &mut *POOL.lock().unwrap_or_else(PoisonError::into_inner) {
        Some(pool) => read(pool),
        empty => read(empty.insert(Pool::new(SETTINGS.threads)?)),
    })
}

fn config() -> Config {
    let config = SETTINGS.microarch.into_iter().fold(Config::default(), Config::microarch);
    SETTINGS.max_isa.into_iter().fold(config, Config::max_isa)
}

impl Torch {
    fn loaded(py: Python<'_>) -> Result<Option<&'static Self>> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
        if let Some(torch) = TORCH.get(py) {
            return Ok(Some(torch));
        }
        let Some(module) = MODULES.import(py, "sys", "modules")?.get_item(intern!(py, "torch._C"))? else {
            return Ok(None);
        };
        TORCH.get_or_try_init(py, || Self::new(&module)).map(Some)
    }

    fn new(module: &Bound<'_, PyAny>) -> Result<Self> {
        let entry: Option<usize> =
            module.py().import("zendnnl._openmp")?.call_method1("parallel_entry", (module,))?.extract()?;
        let team = entry.map(|entry| {
            // SAFETY: the address is that of `GOMP_parallel`, in a library that Python never unloads.
            let team = unsafe {
                ForeignThreads::new(open_region, std::ptr::with_exposed_provenance_mut(entry), true)
            };
            Context::with_config(config().executor(Arc::new(team)))
        });
        Ok(Self {
            get_num_threads: module.getattr("get_num_threads")?.unbind(),
            is_grad_enabled: module.getattr("is_grad_enabled")?.unbind(),
            team: team.transpose()?,
        })
    }
}

type Work = unsafe extern "C" fn(*mut c_void);

/// What GCC compiles `#pragma omp parallel num_threads(count)` to. LLVM's and Intel's runtimes have it too.
unsafe extern "C" fn open_region(entry: *mut c_void, count: i32, work: Work, argument: *mut c_void) {
    type Parallel = unsafe extern "C" fn(Work, *mut c_void, c_uint, c_uint);
    // SAFETY: that is the function's type in GCC's ABI.
    unsafe { std::mem::transmute::<*mut c_void, Parallel>(entry)(work, argument, count.cast_unsigned(), 0) };
}

/// Sets the most threads that a call uses, counting the caller. Once PyTorch is imported, calls also keep to
/// `torch.get_num_threads()`.
#[pyfunction]
pub fn set_num_threads(threads: Count) -> Result<()> {
    let pool = Pool::new(Some(threads.0))?;
    with_pool(|old| *old = pool)
}

/// The most threads that a call from this thread uses.
#[pyfunction]
pub fn get_num_threads(py: Python<'_>) -> Result<usize> {
    Ok(Host::current(py)?.context.threads())
}

/// The name of the instruction set in use, such as "avx2".
#[pyfunction]
pub fn isa() -> Result<String> {
    with_pool(|pool| pool.context.isa().to_string())
}
