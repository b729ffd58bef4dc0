//! The ggml that loads the plug-in: its functions, its own CPU device, and whether the plug-in can serve it.

use std::ffi::{CStr, c_char, c_void};
use std::ops::{Deref, RangeInclusive};
use std::ptr::null;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use zendnnl_runtime::write_to_standard_error;

use crate::device::REGISTRY_NAME;
use crate::{libraries, sys};

type Version = [u32; 3];

/// The pinned headers' version.
const PINNED: &str = "0.26.0";
/// The versions whose structures agree with those headers in every field that the plug-in touches. ggml has changed such
/// fields within one version of its API, so that alone proves nothing.
const LIKE_PINNED: [RangeInclusive<Version>; 2] = [[0, 11, 1]..=[0, 25, 3], [1, 0, 0]..=[1, 0, 0]];

/// `ggml_tensor_overhead` counts this header beside the tensor.
const OBJECT_BYTES: usize = 32;

pub struct Host {
    functions: sys::Functions,
    /// ggml's own CPU device.
    pub stock: sys::ggml_backend_dev_t,
}

// SAFETY: the device is a static of ggml's, whose functions any thread may call.
unsafe impl Send for Host {}
// SAFETY: several may call them at once, too.
unsafe impl Sync for Host {}

impl Deref for Host {
    type Target = sys::Functions;

    fn deref(&self) -> &sys::Functions {
        &self.functions
    }
}

static HOST: OnceLock<Host> = OnceLock::new();
static HAS_LOOKED: AtomicBool = AtomicBool::new(false);

/// The host, if the plug-in can serve it. The first call says why not, in one line: programs may hide ggml's own log.
pub fn find() -> Option<&'static Host> {
    // `Host::new` may make ggml load the plug-in again. That nested call returns `None`.
    if !HAS_LOOKED.swap(true, Relaxed) {
        match Host::new() {
            Ok(host) => _ = HOST.set(host),
            Err(reason) => write_to_standard_error(&format!("zendnnl: not used, as {reason}\n")),
        }
    }
    HOST.get()
}

/// Whether ggml has tried to load the plug-in.
pub fn has_looked() -> bool {
    HAS_LOOKED.load(Relaxed)
}

/// The host, in code that only a registered plug-in reaches.
pub fn ggml() -> &'static Host {
    HOST.get().expect("ggml has loaded the plug-in")
}

impl Host {
    fn new() -> Result<Self, String> {
        // ggml closes the plug-in after scoring it, or when told to, but its state and callbacks must stay mapped.
        libraries::keep_loaded(find as *const c_void);
        let library = libraries::caller_with(c"ggml_backend_load")
            .ok_or("this program does not export ggml's functions. Build it with shared libraries")?;
        // SAFETY: the function has had this type since it was added, and returns a constant.
        let version = unsafe {
            let version = library.get::<unsafe extern "C" fn() -> *const c_char>(b"ggml_version");
            version.map_or("(of no version)".into(), |version| CStr::from_ptr(version()).to_string_lossy())
        };
        let unknown = |why: &str| {
            format!("ggml {} {why}. Build the plug-in for it with ZENDNNL_GGML_DIR", version.escape_debug())
        };
        if !is_known(&version) {
            return Err(unknown("is unknown to it"));
        }
        // SAFETY: in a known version, the functions have the headers' types. ggml is loading a back end, so nothing else
        // uses its registry.
        unsafe {
            let functions = sys::Functions::from_library(library)
                .map_err(|error| unknown(&format!("lacks a function ({error})")))?;
            let cpu = || functions.ggml_backend_dev_by_type(sys::GGML_BACKEND_DEVICE_TYPE_CPU);
            // From beside the program, the plug-in has its turn before the CPU back end does. Loading one twice is harmless.
            if cpu().is_null() {
                functions.ggml_backend_load_all();
            }
            if !functions.ggml_backend_reg_by_name(REGISTRY_NAME.as_ptr()).is_null() {
                return Err("another copy of the plug-in is loaded already".into());
            }
            let stock = Some(cpu())
                .filter(|cpu| !cpu.is_null())
                .ok_or("ggml's own CPU back end must be loaded first")?;
            let host = Self { functions, stock };
            if host.has_known_layouts() { Ok(host) } else { Err(unknown("has structures of another layout")) }
        }
    }

    /// A checkout between two releases has the earlier one's version, whatever has changed since.
    fn has_known_layouts(&self) -> bool {
        // SAFETY: the back end is only read, and then freed.
        unsafe {
            let backend = self.ggml_backend_dev_init(self.stock, null());
            // The device follows the functions, so it is in its place only if their number is what the headers say.
            let is_known = backend
                .as_ref()
                .is_some_and(|backend| backend.device == self.stock && backend.iface.graph_compute.is_some());
            self.ggml_backend_free(backend);
            is_known && self.ggml_tensor_overhead() == OBJECT_BYTES + size_of::<sys::ggml_tensor>()
        }
    }

    /// The entry of ggml's CPU back end in its registry.
    pub fn stock_registry(&self) -> sys::ggml_backend_reg_t {
        // SAFETY: it is a device.
        unsafe { self.ggml_backend_dev_backend_reg(self.stock) }
    }

    /// A function of ggml's CPU back end, or null.
    pub fn stock_function(&self, name: &CStr) -> *mut c_void {
        // SAFETY: the name is a string.
        unsafe { self.ggml_backend_reg_get_proc_address(self.stock_registry(), name.as_ptr()) }
    }

    pub fn has_gpu(&self) -> bool {
        let kinds = [sys::GGML_BACKEND_DEVICE_TYPE_GPU, sys::GGML_BACKEND_DEVICE_TYPE_IGPU];
        // SAFETY: it only reads the registry.
        kinds.into_iter().any(|kind| !unsafe { self.ggml_backend_dev_by_type(kind) }.is_null())
    }
}

fn is_known(version: &str) -> bool {
    // A build from a checkout may add a suffix, as in "0.12.0-dirty".
    let release = version.split_once('-').map_or(version, |(release, _)| release);
    let numbers: Option<Vec<_>> = release.split('.').map(|number| number.parse().ok()).collect();
    let is_like_pinned = |version| LIKE_PINNED.iter().any(|versions| versions.contains(&version));
    release == sys::VERSION
        || (sys::VERSION == PINNED
            && numbers.and_then(|numbers| Version::try_from(numbers).ok()).is_some_and(is_like_pinned))
}
