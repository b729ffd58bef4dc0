//! A device of the CPU type, which llama.cpp finds before ggml's own, and which passes most questions on to that one.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Once, OnceLock};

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
    static MADE: Once = Once::new();
    // SAFETY: ggml is loading a back end, so nothing else uses its registry. Both structures live for good.
    unsafe {
        MADE.call_once(|| {
            // The API's version moved between two releases, and the CPU's entry knows on which side this ggml is.
            let api_version = stock()
                .map_or(ggml.api_version, |stock| (*ggml.ggml_backend_dev_backend_reg(stock)).api_version);
            let reg = Box::leak(Box::new(sys::ggml_backend_reg {
                api_version,
                iface: REGISTRY,
                context: null_mut(),
            }));
            DEVICE.store(
                Box::leak(Box::new(sys::ggml_backend_device {
                    iface: interface(),
                    reg,
                    context: null_mut(),
                })),
                Relaxed,
            );
            put_before_stock(ggml);
            outrank_blas(ggml);
            // Programs hide ggml's own line, and some ignore a plug-in without a word.
            write_to_standard_error(&format!(
                "zendnnl: running ggml's CPU work, with {}\n",
                backend::context(None).isa()
            ));
        });
        (*DEVICE.load(Relaxed)).reg
    }
}

/// llama.cpp takes the first device of the CPU type, and the registry can only append. From beside the program, the
/// plug-in may load before ggml's CPU back end does, and is then first as it is.
unsafe fn put_before_stock(ggml: &Host) {
    let Some(stock) = stock() else { return };
    // SAFETY: the stock entry is a static of a library that stays mapped.
    unsafe {
        let registry = ggml.ggml_backend_dev_backend_reg(stock);
        libraries::keep_loaded(registry.cast());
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

/// ggml's own CPU device, if it is loaded.
fn stock() -> Option<Device> {
    let ggml = ggml();
    // SAFETY: the indices are in range.
    unsafe {
        (0..ggml.ggml_backend_dev_count()).map(|index| ggml.ggml_backend_dev_get(index)).find(|&device| {
            device != DEVICE.load(Relaxed)
                && ggml.ggml_backend_dev_type(device) == sys::GGML_BACKEND_DEVICE_TYPE_CPU
        })
    }
}

/// A function of ggml's CPU back end, or null.
pub fn stock_function(name: &CStr) -> *mut c_void {
    // SAFETY: a device has a registry entry, and the name is a string.
    on_stock(null_mut(), |ggml, stock| unsafe {
        ggml.ggml_backend_reg_get_proc_address(ggml.ggml_backend_dev_backend_reg(stock), name.as_ptr())
    })
}

fn on_stock<T>(otherwise: T, ask: impl FnOnce(&Host, Device) -> T) -> T {
    stock().map_or(otherwise, |stock| ask(ggml(), stock))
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
            // llama.cpp prints those of every entry, and the stock one is still there.
            b"ggml_backend_get_features" => null_mut(),
            b"ggml_backend_cpu_set_use_ref" => backend::set_use_ref as *mut c_void,
            // Those for threads, thread pools and aborting work on our back ends as they are.
            _ => stock_function(name),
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
        on_stock(NAME.as_ptr(), |ggml, stock| unsafe { ggml.ggml_backend_dev_description(stock) })
    }
    unsafe extern "C" fn memory(_: Device, free: *mut usize, total: *mut usize) {
        unsafe { (*free, *total) = (0, 0) };
        on_stock((), |ggml, stock| unsafe { ggml.ggml_backend_dev_memory(stock, free, total) });
    }
    unsafe extern "C" fn properties(_: Device, properties: *mut sys::ggml_backend_dev_props) {
        on_stock((), |ggml, stock| unsafe { ggml.ggml_backend_dev_get_props(stock, properties) });
        unsafe { (*properties).name = NAME.as_ptr() };
    }
    extern "C" fn start(device: Device, _: *const c_char) -> sys::ggml_backend_t {
        on_stock(null_mut(), |ggml, stock| unsafe {
            backend::wrap(ggml.ggml_backend_dev_init(stock, null()), stock, device)
        })
    }
    extern "C" fn buffer_type(_: Device) -> sys::ggml_backend_buffer_type_t {
        on_stock(null_mut(), |ggml, stock| unsafe { ggml.ggml_backend_dev_buffer_type(stock) })
    }
    unsafe extern "C" fn buffer_at(
        _: Device,
        start: *mut c_void,
        bytes: usize,
        largest: usize,
    ) -> sys::ggml_backend_buffer_t {
        on_stock(null_mut(), |ggml, stock| unsafe {
            let buffer = ggml.ggml_backend_dev_buffer_from_host_ptr(stock, start, bytes, largest);
            weights::watch(buffer, start.addr()..start.addr() + bytes);
            buffer
        })
    }
    unsafe extern "C" fn supports_op(_: Device, op: *const sys::ggml_tensor) -> bool {
        on_stock(false, |ggml, stock| unsafe {
            !would_repack_ours(Node::new(op)) && ggml.ggml_backend_dev_supports_op(stock, op)
        })
    }
    unsafe extern "C" fn supports_buffers(_: Device, kind: sys::ggml_backend_buffer_type_t) -> bool {
        on_stock(false, |ggml, stock| unsafe { ggml.ggml_backend_dev_supports_buft(stock, kind) })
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
