//! The ggml that has loaded the plug-in: its functions, and whether its version is known.

use std::ffi::{CStr, c_int, c_void};
use std::fmt::Display;
use std::ops::{Deref, RangeInclusive};
use std::sync::OnceLock;

use zendnnl_runtime::write_to_standard_error;

use crate::device::REGISTRY_NAME;
use crate::{libraries, sys};

type Version = [u32; 3];

/// The pinned headers' version.
const PINNED: &str = "0.26.0";
/// The versions whose structures agree with those headers in every field that the plug-in touches, and their versions of
/// the API. ggml has changed such fields within one version of the API, so that alone proves nothing.
const LIKE_PINNED: [(RangeInclusive<Version>, c_int); 2] =
    [([0, 11, 1]..=[0, 25, 3], 2), ([1, 0, 0]..=[1, 0, 0], 3)];

/// `ggml_tensor_overhead` counts this header beside the tensor.
const OBJECT_BYTES: usize = 32;

pub struct Host {
    functions: sys::Functions,
    pub api_version: c_int,
}

impl Deref for Host {
    type Target = sys::Functions;

    fn deref(&self) -> &sys::Functions {
        &self.functions
    }
}

static HOST: OnceLock<Option<Host>> = OnceLock::new();

/// The host, if the plug-in can serve it. The first call says why not.
pub fn find() -> Option<&'static Host> {
    HOST.get_or_init(|| Host::new().map_err(decline).ok()).as_ref()
}

/// Whether ggml has tried to load the plug-in.
pub fn has_looked() -> bool {
    HOST.get().is_some()
}

/// The host, in code that only a registered plug-in reaches.
pub fn ggml() -> &'static Host {
    HOST.get().and_then(Option::as_ref).expect("ggml has loaded the plug-in")
}

/// Writes the one line that says why the plug-in does nothing. llama.cpp's programs may silence ggml's own log.
pub fn decline(reason: impl Display) {
    write_to_standard_error(&format!("zendnnl: not used, as {reason}\n"));
}

impl Host {
    fn new() -> Result<Self, String> {
        let library = libraries::caller_with(c"ggml_backend_load")
            .ok_or("this program does not export ggml's functions; build it with shared libraries")?;
        // SAFETY: the function has had this type since it was added, and returns a constant.
        let version = unsafe {
            let version = library.get::<unsafe extern "C" fn() -> *const std::ffi::c_char>(b"ggml_version");
            version
                .map_or("of an unnamed version".into(), |version| CStr::from_ptr(version()).to_string_lossy())
        };
        let unknown = |why: &dyn Display| {
            format!("ggml {} {why}. Build the plug-in for it with ZENDNNL_GGML_DIR", version.escape_debug())
        };
        let api_version = api_version(&version).ok_or_else(|| unknown(&"is unknown to it"))?;
        // SAFETY: in a known version, the functions have the headers' types.
        let functions = unsafe { sys::Functions::from_library(library) }
            .map_err(|error| unknown(&format_args!("lacks a function ({error})")))?;
        // A checkout between two releases has the earlier one's version, whatever has changed since.
        // SAFETY: it returns a constant.
        if unsafe { functions.ggml_tensor_overhead() } != OBJECT_BYTES + size_of::<sys::ggml_tensor>() {
            return Err(unknown(&"has tensors of another layout"));
        }
        // SAFETY: the name is a string.
        if !unsafe { functions.ggml_backend_reg_by_name(REGISTRY_NAME.as_ptr()) }.is_null() {
            return Err("another copy of the plug-in is loaded already".into());
        }
        // It will hold pointers into the plug-in even if it is told to unload it.
        libraries::keep_loaded(find as *const c_void);
        Ok(Self { functions, api_version })
    }
}

fn api_version(version: &str) -> Option<c_int> {
    // A build from a checkout may add a suffix, as in "0.12.0-dirty".
    let release = version.split('-').next()?;
    if release == sys::VERSION {
        return Some(sys::GGML_BACKEND_API_VERSION as c_int);
    }
    let numbers: Vec<_> = release.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    let version = Version::try_from(numbers).ok().filter(|_| sys::VERSION == PINNED)?;
    LIKE_PINNED.iter().find(|(versions, _)| versions.contains(&version)).map(|&(_, api)| api)
}
