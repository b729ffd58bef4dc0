//! A device of the CPU type, which llama.cpp finds before ggml's own, and which passes most questions on to that one.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use zendnnl_runtime::write_to_standard_error;

use crate::host::{Host, ggml};
use crate::node::Node;
use crate::sys::{self, ggml_backend_dev_t as Device, ggml_backend_reg_t as Registry};
use crate::{backend, libraries, ops, weights};

pub const NAME: &CStr = c"zendnnl";
/// llama-bench shows its threads only if a name has "CPU" in it.
pub const REGISTRY_NAME: &CStr = c"CPU_zendnnl";

static DEVICE: AtomicPtr<sys::ggml_backend_device> = AtomicPtr::new(null_mut());

type SupportsOp = unsafe extern "C" fn(Device, *const sys::ggml_tensor) -> bool;

/// Makes the device, once, and returns its entry for ggml's registry.
pub fn register(ggml: &Host) -> Registry {
    // SAFETY: ggml is loading a back end, so nothing else uses its registry. Both structures live for good.
    unsafe {
        if DEVICE.load(Relaxed).is_null() {
            let api_version = (*ggml.stock_registry()).api_version;
            let reg = Box::leak(Box::new(sys::ggml_backend_reg {
                api_version,
                iface: REGISTRY,
                context: null_mut(),
            }));
            let device = sys::ggml_backend_device { iface: interface(), reg, context: null_mut() };
            DEVICE.store(Box::leak(Box::new(device)), Relaxed);
            put_before_stock(ggml);
            outrank_blas(ggml);
            // Some programs silently ignore a plug-in, so users need a sign that this one is in use.
            let isa = backend::context(None).isa();
            write_to_standard_error(&format!("zendnnl: running ggml's CPU work, with {isa}\n"));
        }
        (*DEVICE.load(Relaxed)).reg
    }
}

/// llama.cpp takes the first device of the CPU type, and the registry can only append.
unsafe fn put_before_stock(ggml: &Host) {
    let registry = ggml.stock_registry();
    libraries::keep_loaded(registry.cast());
    // SAFETY: the stock entry is a static of a library that stays mapped.
    unsafe {
        ggml.ggml_backend_unload(registry);
        ggml.ggml_backend_device_register(DEVICE.load(Relaxed));
        ggml.ggml_backend_register(registry);
    }
}

/// ggml's BLAS device outranks any CPU, and would dequantise the weights for every prompt. It keeps what we do not take.
unsafe fn outrank_blas(ggml: &Host) {
    static ITS_OWN: OnceLock<SupportsOp> = OnceLock::new();
    unsafe extern "C" fn supports_op(device: Device, op: *const sys::ggml_tensor) -> bool {
        // SAFETY: ggml passes a node, and the BLAS device.
        unsafe { !ops::is_taken(Node::new(op)) && ITS_OWN.get().is_some_and(|supports| supports(device, op)) }
    }
    // SAFETY: that back end has one device, a static that nothing else uses meanwhile.
    unsafe {
        let registry = ggml.ggml_backend_reg_by_name(c"BLAS".as_ptr());
        if !registry.is_null() {
            let its_own =
                (*ggml.ggml_backend_reg_dev_get(registry, 0)).iface.supports_op.replace(supports_op);
            its_own.map(|supports| ITS_OWN.set(supports));
        }
    }
}

const REGISTRY: sys::ggml_backend_reg_i = {
    extern "C" fn name(_: Registry) -> *const c_char {
        REGISTRY_NAME.as_ptr()
    }
    extern "C" fn device_count(_: Registry) -> usize {
        1
    }
    extern "C" fn device(_: Registry, _: usize) -> Device {
        DEVICE.load(Relaxed)
    }
    unsafe extern "C" fn function(_: Registry, name: *const c_char) -> *mut c_void {
        // SAFETY: ggml passes a string.
        let name = unsafe { CStr::from_ptr(name) };
        match name.to_bytes() {
            // llama.cpp prints the features of every entry, and would print the CPU's twice.
            b"ggml_backend_get_features" => null_mut(),
            b"ggml_backend_cpu_set_use_ref" => backend::set_use_ref as *mut c_void,
            // ggml's setters for threads, thread pools and the abort callback accept our back ends too.
            _ => ggml().stock_function(name),
        }
    }
    sys::ggml_backend_reg_i {
        get_name: Some(name),
        get_device_count: Some(device_count),
        get_device: Some(device),
        get_proc_address: Some(function),
    }
};

/// Each of these is called by ggml, with the arguments that its own function of that name accepts.
#[expect(clippy::undocumented_unsafe_blocks, reason = "they only pass their arguments on")]
fn interface() -> sys::ggml_backend_device_i {
    extern "C" fn name(_: Device) -> *const c_char {
        NAME.as_ptr()
    }
    extern "C" fn kind(_: Device) -> sys::ggml_backend_dev_type {
        sys::GGML_BACKEND_DEVICE_TYPE_CPU
    }
    extern "C" fn description(_: Device) -> *const c_char {
        unsafe { ggml().ggml_backend_dev_description(ggml().stock) }
    }
    unsafe extern "C" fn memory(_: Device, free: *mut usize, total: *mut usize) {
        unsafe { ggml().ggml_backend_dev_memory(ggml().stock, free, total) }
    }
    unsafe extern "C" fn properties(_: Device, properties: *mut sys::ggml_backend_dev_props) {
        unsafe {
            ggml().ggml_backend_dev_get_props(ggml().stock, properties);
            (*properties).name = NAME.as_ptr();
        }
    }
    unsafe extern "C" fn start(device: Device, settings: *const c_char) -> sys::ggml_backend_t {
        unsafe { backend::wrap(ggml().ggml_backend_dev_init(ggml().stock, settings), device) }
    }
    extern "C" fn buffer_type(_: Device) -> sys::ggml_backend_buffer_type_t {
        unsafe { ggml().ggml_backend_dev_buffer_type(ggml().stock) }
    }
    unsafe extern "C" fn buffer_at(
        _: Device,
        start: *mut c_void,
        bytes: usize,
        largest: usize,
    ) -> sys::ggml_backend_buffer_t {
        unsafe {
            let buffer = ggml().ggml_backend_dev_buffer_from_host_ptr(ggml().stock, start, bytes, largest);
            weights::watch(buffer, start.addr()..start.addr() + bytes);
            buffer
        }
    }
    unsafe extern "C" fn supports_op(_: Device, op: *const sys::ggml_tensor) -> bool {
        unsafe { !would_repack_ours(Node::new(op)) && ggml().ggml_backend_dev_supports_op(ggml().stock, op) }
    }
    unsafe extern "C" fn supports_buffers(_: Device, kind: sys::ggml_backend_buffer_type_t) -> bool {
        unsafe { ggml().ggml_backend_dev_supports_buft(ggml().stock, kind) }
    }
    sys::ggml_backend_device_i {
        get_name: Some(name),
        get_description: Some(description),
        get_memory: Some(memory),
        get_type: Some(kind),
        get_props: Some(properties),
        init_backend: Some(start),
        get_buffer_type: Some(buffer_type),
        buffer_from_host_ptr: Some(buffer_at),
        supports_op: Some(supports_op),
        supports_buft: Some(supports_buffers),
        ..Default::default()
    }
}

/// llama.cpp's loader asks about each weight in an empty buffer of each type, and takes the first yes. A no for ggml's
/// repacked buffers leaves the weight as it is in the file. Other formats, and ggml's buffers for AMX, are left alone.
fn would_repack_ours(op: Node<'_>) -> bool {
    let Some(weights) = op.source(0).filter(|weights| !weights.buffer().is_null()) else { return false };
    // SAFETY: it is a buffer, whose name is a constant.
    let is_probe = unsafe {
        ggml().ggml_backend_buffer_get_size(weights.buffer()) == 0
            && CStr::from_ptr(ggml().ggml_backend_buffer_name(weights.buffer())) == c"CPU_REPACK"
    };
    is_probe && weights.data_type().is_some()
}
