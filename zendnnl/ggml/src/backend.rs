//! ggml's CPU back end, with our way of computing a graph.

use std::ffi::c_char;
use std::sync::Arc;

use zendnnl::{Config, Context};
use zendnnl_runtime::Team;
use zendnnl_settings::SETTINGS;

use crate::graph::{self, Runner};
use crate::host::ggml;
use crate::{device, sys};

#[repr(C)]
struct Backend {
    /// A copy of the stock one, with the same id and context. So ggml's functions for its CPU back end accept it.
    base: sys::ggml_backend,
    stock: sys::ggml_backend_t,
    runner: Runner,
    /// Whether ggml's reference code is asked for, as its tests do.
    is_reference: bool,
}

/// A context with the process's settings, which starts no thread.
pub fn context(team: Option<Arc<Team>>) -> Context {
    let mut config = team.map_or(Config::default().threads(1), |team| Config::default().executor(team));
    config = SETTINGS.max_isa.into_iter().fold(config, Config::max_isa);
    config = SETTINGS.microarch.into_iter().fold(config, Config::microarch);
    Context::with_config(config).expect("only a count of threads can be invalid")
}

/// Makes a back end of `device` from a new CPU back end of ggml's.
///
/// # Safety
/// `stock` is null, or such a back end, which the result then owns.
pub unsafe fn wrap(stock: sys::ggml_backend_t, device: sys::ggml_backend_dev_t) -> sys::ggml_backend_t {
    // SAFETY: the caller says so.
    let Some(&base) = (unsafe { stock.as_ref() }) else { return stock };
    #[expect(clippy::missing_transmute_annotations, reason = "the type depends on the headers")]
    let iface = sys::ggml_backend_i {
        get_name: Some(name),
        free: Some(free),
        graph_compute: Some(compute),
        // SAFETY: later versions pass a third argument, which C's calling conventions let a function ignore.
        graph_optimize: unsafe { std::mem::transmute(reorder as *const ()) },
        ..base.iface
    };
    let base = sys::ggml_backend { iface, device, ..base };
    Box::into_raw(Box::new(Backend { base, stock, runner: Runner::new(), is_reference: false })).cast()
}

extern "C" fn name(_: sys::ggml_backend_t) -> *const c_char {
    device::NAME.as_ptr()
}

unsafe extern "C" fn free(backend: sys::ggml_backend_t) {
    // SAFETY: ggml passes what `wrap` made, once.
    unsafe { ggml().ggml_backend_free(Box::from_raw(backend.cast::<Backend>()).stock) }
}

unsafe extern "C" fn compute(backend: sys::ggml_backend_t, graph: *mut sys::ggml_cgraph) -> sys::ggml_status {
    // SAFETY: ggml passes what `wrap` made, on one thread at a time, and a graph whose tensors have their memory.
    unsafe {
        let backend = &*backend.cast::<Backend>();
        let on_stock = || ggml().ggml_backend_graph_compute(backend.stock, graph);
        if backend.is_reference { on_stock() } else { backend.runner.compute(graph, on_stock) }
    }
}

unsafe extern "C" fn reorder(_: sys::ggml_backend_t, graph: *mut sys::ggml_cgraph) {
    // SAFETY: ggml passes a graph whose tensors have no memory yet.
    unsafe { graph::reorder(graph) }
}

pub unsafe extern "C" fn set_use_ref(backend: sys::ggml_backend_t, is_reference: bool) {
    type Setter = unsafe extern "C" fn(sys::ggml_backend_t, bool);
    // SAFETY: the function has this type where it exists, and ggml passes what `wrap` made.
    unsafe {
        let backend = &mut *backend.cast::<Backend>();
        backend.is_reference = is_reference;
        let function = ggml().stock_function(c"ggml_backend_cpu_set_use_ref");
        if let Some(set) = std::mem::transmute::<*mut std::ffi::c_void, Option<Setter>>(function) {
            set(backend.stock, is_reference);
        }
    }
}
