//! Finding the memory of a Python object, without a copy.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::slice;

use dlpack_ffi::{
    DLDataType, DLDataTypeCode, DLDeviceType, DLManagedTensor, DLManagedTensorVersioned,
    DLPACK_FLAG_BITMASK_IS_COPIED, DLPACK_FLAG_BITMASK_READ_ONLY, DLPackExchangeAPI, DLTensor,
};
use pyo3::buffer::{ElementType, PyUntypedBuffer};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule};
use pyo3::{ffi, intern};
use zendnnl::DataType::*;

use crate::array::{Array, Element};
use crate::error::{Error, Result, invalid, wrong_type};

const TYPES: &str = "float32, bfloat16, float16, float8_e4m3fn, int8, uint8, bool, int32, uint32 or int64";

/// An array, and what keeps its memory in place.
pub struct Borrowed {
    pub array: Array,
    pub is_writable: bool,
    _owner: Owner,
}

#[expect(dead_code, reason = "each lets go of the memory when it is dropped")]
enum Owner {
    /// The array itself, or a DLPack capsule. One that is not renamed frees its own tensor.
    Object(Py<PyAny>),
    Buffer(PyUntypedBuffer),
}

/// `None` if the object is not an array.
pub fn borrow(
    name: &'static str,
    object: &Bound<'_, PyAny>,
    wants_gradients: bool,
) -> Result<Option<Borrowed>> {
    let py = object.py();
    // SAFETY: the object is alive.
    if unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) } == 1 {
        match PyUntypedBuffer::get(object) {
            Ok(buffer) => return from_buffer(name, buffer).map(Some),
            Err(error) => return from_custom_type(name, object, error).map(Some),
        }
    }
    if wants_gradients && requires_grad(object)? {
        let expected = "no gradient, as zendnnl is for inference: use torch.no_grad() or detach()";
        return Err(invalid(name, expected, "a tensor that requires one"));
    }
    if let Some(api) = object.get_type().getattr_opt(intern!(py, "__dlpack_c_exchange_api__"))?
        && let Some(borrowed) = from_exchange_api(name, object, &api)?
    {
        return Ok(Some(borrowed));
    }
    if let Some(inner) = object.getattr_opt(intern!(py, "_traced_array"))? {
        return borrow(name, &inner, wants_gradients);
    }
    object.hasattr(intern!(py, "__dlpack__"))?.then(|| from_capsule(name, object)).transpose()
}

fn requires_grad(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    object.getattr_opt(intern!(object.py(), "requires_grad"))?.map_or(Ok(false), |flag| flag.is_truthy())
}

fn from_buffer(name: &'static str, buffer: PyUntypedBuffer) -> Result<Borrowed> {
    let format = buffer.format();
    let is_swapped = matches!(format.to_bytes(), [b'>' | b'!', ..]);
    let element = match ElementType::from_format(format) {
        _ if is_swapped || buffer.suboffsets().is_some() => None,
        ElementType::Float { bytes } => element(DLDataTypeCode::kDLFloat, 8 * bytes),
        ElementType::SignedInteger { bytes } => element(DLDataTypeCode::kDLInt, 8 * bytes),
        ElementType::UnsignedInteger { bytes } => element(DLDataTypeCode::kDLUInt, 8 * bytes),
        ElementType::Bool => element(DLDataTypeCode::kDLBool, 8),
        ElementType::Unknown => None,
    };
    let found = || if format == c"d" { "float64".into() } else { format!("the format {format:?}") };
    let element = element.filter(|element| element.size() == buffer.item_size());
    let element = element.ok_or_else(|| wrong_type(name, TYPES, found()))?;
    let axes = buffer.shape().iter().copied().zip(buffer.strides().iter().copied());
    let array = Array::new(name, buffer.buf_ptr().cast(), element, axes)?;
    Ok(Borrowed { array, is_writable: !buffer.readonly(), _owner: Owner::Buffer(buffer) })
}

/// NumPy exports the types of `ml_dtypes`, which JAX uses too, only as views of another type.
fn from_custom_type(name: &'static str, object: &Bound<'_, PyAny>, error: PyErr) -> Result<Borrowed> {
    let Some(dtype) = object.getattr_opt("dtype")? else { return Err(error.into()) };
    let (data_type, stand_in) = match dtype.str()?.to_str()? {
        "bfloat16" => (Bf16, "float16"),
        "float8_e4m3fn" => (F8_E4M3, "uint8"),
        // PyO3 takes no buffer without axes.
        _ if object.getattr("ndim")?.eq(0)? => {
            let one = borrow(name, &object.call_method1("reshape", (1,))?, false)?.ok_or(error)?;
            return Ok(Borrowed { array: one.array.item(0), ..one });
        }
        _ if object.hasattr("__dlpack__")? => return from_capsule(name, object),
        other => return Err(wrong_type(name, TYPES, other)),
    };
    let mut borrowed = from_capsule(name, &object.call_method1("view", (stand_in,))?)?;
    borrowed.array.element = Element::Number(data_type);
    Ok(borrowed)
}

/// DLPack's table of C functions, which takes a fiftieth of the time of `__dlpack__`.
fn from_exchange_api(
    name: &'static str,
    object: &Bound<'_, PyAny>,
    api: &Bound<'_, PyAny>,
) -> Result<Option<Borrowed>> {
    let Some(api) = pointer::<DLPackExchangeAPI>(api, c"dlpack_exchange_api") else { return Ok(None) };
    // SAFETY: the table lasts as long as the process, and every version starts with the header.
    let (1, Some(view)) = (unsafe { ((*api).header.version.major, (*api).dltensor_from_py_object_no_sync) })
    else {
        return Ok(None);
    };
    let mut tensor = MaybeUninit::uninit();
    // SAFETY: the object is of the table's type. What the tensor points to is read before Python runs again.
    let array = unsafe {
        if view(object.as_ptr().cast(), tensor.as_mut_ptr()) != 0 {
            return Err(refusal(name, object, PyErr::fetch(object.py())));
        }
        from_tensor(name, tensor.assume_init_ref())?
    };
    // PyTorch negates `z.conj().imag` only when it is read. Its elements are never adjacent, so few tensors are asked.
    if array.axes().iter().all(|axis| axis.1 != array.element.size().cast_signed())
        && let Some(is_negated) = object.getattr_opt(intern!(object.py(), "is_neg"))?
        && is_negated.call0()?.is_truthy()?
    {
        return Err(invalid(
            name,
            "a tensor that holds its values: use resolve_neg()",
            "one that is negated lazily",
        ));
    }
    Ok(Some(Borrowed { array, is_writable: true, _owner: Owner::Object(object.clone().unbind()) }))
}

fn from_capsule(name: &'static str, object: &Bound<'_, PyAny>) -> Result<Borrowed> {
    let py = object.py();
    let object = if requires_grad(object)? { &object.call_method0("detach")? } else { object };
    let capsule =
        match object.call_method("__dlpack__", (), Some(&[("max_version", (1, 0))].into_py_dict(py)?)) {
            // DLPack's own rule for producers from before its version 1.
            Err(error) if error.is_instance_of::<PyTypeError>(py) => object.call_method0("__dlpack__"),
            capsule => capsule,
        };
    let capsule = capsule.map_err(|error| refusal(name, object, error))?;
    // SAFETY: a capsule's name says what it holds, which lasts as long as it does.
    let (array, flags) = unsafe {
        match (
            pointer::<DLManagedTensorVersioned>(&capsule, c"dltensor_versioned"),
            pointer::<DLManagedTensor>(&capsule, c"dltensor"),
        ) {
            (Some(managed), _) if (*managed).version.major == 1 => {
                (from_tensor(name, &(*managed).dl_tensor)?, (*managed).flags)
            }
            (_, Some(managed)) => (from_tensor(name, &(*managed).dl_tensor)?, 0),
            _ => return Err(wrong_type(name, "an array of DLPack 1 or earlier", capsule)),
        }
    };
    let is_writable = flags & u64::from(DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED) == 0;
    Ok(Borrowed { array, is_writable, _owner: Owner::Object(capsule.unbind()) })
}

fn pointer<T>(capsule: &Bound<'_, PyAny>, name: &CStr) -> Option<*const T> {
    Some(capsule.cast::<PyCapsule>().ok()?.pointer_checked(Some(name)).ok()?.as_ptr().cast_const().cast())
}

#[cold]
fn refusal(name: &str, object: &Bound<'_, PyAny>, cause: PyErr) -> Error {
    let cause = cause.value(object.py()).to_string();
    wrong_type(
        name,
        "a dense array in the CPU's memory",
        format_args!("one that says: {}", cause.lines().next().unwrap_or("")),
    )
}

/// # Safety
/// Its shape, and its strides unless those are null, have an entry for each axis.
unsafe fn from_tensor(name: &'static str, tensor: &DLTensor) -> Result<Array> {
    let &DLTensor {
        data,
        device,
        ndim,
        dtype: DLDataType { code, bits, lanes },
        shape,
        strides,
        byte_offset,
    } = tensor;
    if ![DLDeviceType::kDLCPU, DLDeviceType::kDLCUDAHost, DLDeviceType::kDLROCMHost]
        .contains(&device.device_type)
    {
        return Err(invalid(name, "an array in the CPU's memory", "one on another device"));
    }
    let code = DLDataTypeCode(code.into());
    let element = element(code, bits.into()).filter(|_| lanes == 1).ok_or_else(|| {
        let family = ["int", "uint", "float", "handle", "bfloat", "complex"].get(code.0 as usize);
        wrong_type(name, TYPES, format_args!("{}{bits}", family.unwrap_or(&"another float")))
    })?;
    let list = |start: *mut i64| {
        // SAFETY: as the caller says.
        if start.is_null() { &[] } else { unsafe { slice::from_raw_parts(start, ndim as usize) } }
    };
    let (sizes, steps, start) =
        (list(shape), list(strides), data.cast::<u8>().wrapping_add(byte_offset as usize));
    let stride = |axis: usize| {
        steps.get(axis).map_or(0, |&step| (step as isize).wrapping_mul(element.size().cast_signed()))
    };
    let array = Array::new(
        name,
        start,
        element,
        sizes.iter().enumerate().map(|(axis, &size)| (size as usize, stride(axis))),
    )?;
    if data.is_null() && !array.is_empty() {
        return Err(wrong_type(
            name,
            "a dense array in the CPU's memory",
            "one that has no memory of its own",
        ));
    }
    Ok(if strides.is_null() { array.dense_at(start) } else { array })
}

fn element(code: DLDataTypeCode, bits: usize) -> Option<Element> {
    Some(match (code, bits) {
        (DLDataTypeCode::kDLFloat, 32) => Element::Number(F32),
        (DLDataTypeCode::kDLFloat, 16) => Element::Number(F16),
        (DLDataTypeCode::kDLBfloat, 16) => Element::Number(Bf16),
        (DLDataTypeCode::kDLFloat8_e4m3fn, 8) => Element::Number(F8_E4M3),
        (DLDataTypeCode::kDLInt, 8) => Element::Number(S8),
        (DLDataTypeCode::kDLUInt | DLDataTypeCode::kDLBool, 8) => Element::Number(U8),
        (DLDataTypeCode::kDLInt, 32) => Element::Number(S32),
        (DLDataTypeCode::kDLInt, 64) => Element::I64,
        (DLDataTypeCode::kDLUInt, 32) => Element::U32,
        _ => return None,
    })
}
