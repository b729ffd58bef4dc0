//! The functions of `include/zendnnl_opencl.h`, which describes them and what they need of their arguments.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use cl3::types::{cl_command_queue, cl_mem};
use zendnnl_base::error::{invalid, unsupported};
use zendnnl_base::{DataType, Error, Result};

use crate::{Chain, MAX_OPERANDS, Runner};

// These are zendnnl.h's numbers.
const OK: i32 = 0;
const INVALID: i32 = 1;
const UNSUPPORTED: i32 = 2;
const INTERNAL: i32 = 4;
const DATA_TYPES: [(i32, DataType); 3] = [(1, DataType::F32), (2, DataType::F16), (3, DataType::Bf16)];

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Turns an error or a panic into a status and a message.
fn guard(body: impl FnOnce() -> Result<()>) -> i32 {
    let (status, message) = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return OK,
        Ok(Err(error @ Error::Invalid { .. })) => (INVALID, error.to_string()),
        Ok(Err(error)) => (UNSUPPORTED, error.to_string()),
        Err(_) => (INTERNAL, "internal error".into()),
    };
    let _ =
        LAST_ERROR.try_with(|text| text.replace(CString::new(message.replace('\0', "")).unwrap_or_default()));
    status
}

fn present<T>(name: &str, pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| invalid(name, "a pointer", "null"))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zendnnl_opencl_create(queue: cl_command_queue, runner: Option<&mut *mut Runner>) -> i32 {
    guard(|| {
        let place = present("runner", runner)?;
        // SAFETY: the queue is valid, or null.
        *place = Box::into_raw(Box::new(unsafe { Runner::new(queue) }?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zendnnl_opencl_run(
    runner: Option<&mut Runner>,
    chain: Option<&Chain>,
    data_type: i32,
    count: usize,
    output: cl_mem,
    input: cl_mem,
    operands: *const cl_mem,
    operand_count: usize,
) -> i32 {
    guard(|| {
        let known = DATA_TYPES.iter().find(|known| known.0 == data_type);
        let (_, data_type) = *known.ok_or_else(|| unsupported("data type", "f32, f16 or bf16", data_type))?;
        let operands = match operand_count {
            0 => &[],
            _ if operands.is_null() => return Err(invalid("operands", "a pointer", "null")),
            // SAFETY: the array has that many.
            1..=MAX_OPERANDS => unsafe { std::slice::from_raw_parts(operands, operand_count) },
            _ => return Err(invalid("operand_count", format_args!("at most {MAX_OPERANDS}"), operand_count)),
        };
        // SAFETY: each buffer is valid, or null.
        unsafe {
            present("runner", runner)?.run(
                present("chain", chain)?,
                (data_type, count),
                [output, input],
                operands,
            )
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn zendnnl_opencl_destroy(runner: Option<Box<Runner>>) {
    drop(runner);
}

#[unsafe(no_mangle)]
extern "C" fn zendnnl_opencl_last_error() -> *const c_char {
    LAST_ERROR.try_with(|text| text.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
