//! A plug-in that runs llama.cpp's CPU work on zendnnl.
//!
//! It registers a [device](device) of the CPU type in front of ggml's own, so llama.cpp places weights, caches and
//! threads just as it would without it. Its [back end](backend) is ggml's CPU back end with one change: in each
//! [graph](graph), the [nodes that zendnnl can compute](ops) give way to custom nodes, which run on ggml's threads.

mod arena;
mod backend;
mod device;
mod graph;
mod host;
mod libraries;
mod node;
mod ops;
mod preload;
mod weights;

use std::ffi::c_int;
use std::ptr::null_mut;

use zendnnl_ggml_sys as sys;

/// ggml calls this first, and goes on without the plug-in if it is 0.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_score() -> c_int {
    host::find().is_some().into()
}

/// ggml calls this each time it loads the plug-in.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_init() -> *mut sys::ggml_backend_reg {
    host::find().map_or(null_mut(), device::register)
}
