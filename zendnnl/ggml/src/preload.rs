//! Loading by `LD_PRELOAD`.
//!
//! If its CPU back end is linked in, llama-server never looks for others, and so ignores `GGML_BACKEND_PATH`. Preloaded,
//! the plug-in takes the place of the two functions with which programs start, and has ggml load it after either.

use std::ffi::{CStr, c_char, c_void};
use std::mem::transmute;

use crate::{host, libraries};

#[unsafe(no_mangle)]
extern "C" fn llama_backend_init() {
    load_after(c"llama_backend_init");
}

#[unsafe(no_mangle)]
extern "C" fn ggml_backend_load_all() {
    load_after(c"ggml_backend_load_all");
}

fn load_after(original: &CStr) {
    type Load = unsafe extern "C" fn(*const c_char) -> *mut c_void;
    // SAFETY: these functions have had these types since they were added.
    unsafe {
        if let Some(original) =
            transmute::<*mut c_void, Option<unsafe extern "C" fn()>>(libraries::next(original))
        {
            original();
        }
        let load = transmute::<*mut c_void, Option<Load>>(libraries::next(c"ggml_backend_load"));
        if let (Some(load), Some(path), false) = (load, libraries::own_path(), host::has_looked()) {
            load(path.as_ptr());
        }
    }
}
