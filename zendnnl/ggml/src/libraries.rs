//! Finding the shared libraries of the process. Their symbols need not be global, as under Python, and there may be several
//! copies of ggml, so those on the stack come first.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::null_mut;

use libloading::os::unix::Library;

/// The nearest library on the stack that has a symbol, itself or in its dependencies, other than this one's. A tail call leaves
/// no frame, so after those comes any library that is loaded.
pub fn caller_with(symbol: &CStr) -> Option<Library> {
    let mut frames = [null_mut(); 32];
    // SAFETY: there is room for so many.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as c_int) };
    let callers = frames[..count as usize].iter().filter_map(|&frame| path_of(frame).map(CStr::to_owned));
    callers.chain(loaded()).filter_map(|path| open(&path, 0)).find(|library| {
        // SAFETY: only its address is taken.
        let address = unsafe { library.get::<*const c_void>(symbol.to_bytes_with_nul()) };
        address.is_ok_and(|address| path_of(*address) != own_path())
    })
}

/// The paths of all libraries, after an empty one for the program.
fn loaded() -> Vec<CString> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader passes a library's description, and the list below.
        unsafe { (*paths.cast::<Vec<CString>>()).push(CStr::from_ptr((*info).dlpi_name).into()) };
        0
    }
    let mut paths: Vec<CString> = Vec::new();
    // SAFETY: the list outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast()) };
    paths
}

/// The function that a name would stand for if this library were not preloaded, or null.
pub fn next(symbol: &CStr) -> *mut c_void {
    // SAFETY: only its address is taken.
    unsafe {
        match libc::dlsym(libc::RTLD_NEXT, symbol.as_ptr()) {
            global if !global.is_null() => global,
            _ => caller_with(symbol)
                .and_then(|library| Some(*library.get(symbol.to_bytes_with_nul()).ok()?))
                .unwrap_or(null_mut()),
        }
    }
}

pub fn own_path() -> Option<&'static CStr> {
    path_of(own_path as *const c_void)
}

/// Keeps the library that holds an address mapped until the process ends.
pub fn keep_loaded(address: *const c_void) {
    path_of(address).and_then(|path| open(path, libc::RTLD_NODELETE));
}

/// It lasts as long as the library stays loaded.
fn path_of(address: *const c_void) -> Option<&'static CStr> {
    // SAFETY: `dladdr` fills the structure if it succeeds.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname))
    }
}

fn open(path: &CStr, flags: c_int) -> Option<Library> {
    // SAFETY: with `RTLD_NOLOAD`, nothing new is loaded or run.
    unsafe {
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD | flags);
        (!handle.is_null()).then(|| Library::from_raw(handle))
    }
}
