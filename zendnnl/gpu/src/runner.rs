//! Compiling the kernels for a queue's device, and enqueuing them.

use std::ffi::CStr;
use std::ptr::{null, null_mut, with_exposed_provenance_mut};

use cl3::device::{CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, CL_FP_DENORM, CL_FP_INF_NAN, CL_FP_ROUND_TO_NEAREST};
use cl3::error_codes::{DLOPEN_RUNTIME_LOAD_FAILED, error_text};
use cl3::types::{cl_command_queue, cl_int, cl_kernel, cl_mem};
use cl3::{command_queue, device, event, kernel, memory, platform, program};
use zendnnl_base::DataType::{self, Bf16, F16, F32};
use zendnnl_base::error::{invalid, unsupported};
use zendnnl_base::{Error, Result};

use crate::{Chain, MAX_OPERANDS};

/// It is one string, as cl3 passes any later one wrongly.
const SOURCE: &str = concat!(include_str!("../include/zendnnl_device.h"), include_str!("kernels.h"));
const KERNELS: [(DataType, &CStr); 3] =
    [(F32, c"zendnnl_chain_f32"), (F16, c"zendnnl_chain_f16"), (Bf16, c"zendnnl_chain_bf16")];
/// The threads are a multiple of this, so that the driver can choose a good size of work-group for any count.
const THREAD_UNIT: usize = 256;

/// The kernels, compiled for the device of one queue.
#[derive(Debug)]
pub struct Runner {
    queue: cl_command_queue,
    /// In the order of [`KERNELS`].
    kernels: Vec<cl_kernel>,
}

impl Runner {
    /// Compiles the kernels, and retains the queue.
    ///
    /// # Safety
    /// The queue is valid, or null.
    pub unsafe fn new(queue: cl_command_queue) -> Result<Self> {
        match platform::get_platform_ids() {
            Err(DLOPEN_RUNTIME_LOAD_FAILED) => {
                return Err(unsupported("machine", "an OpenCL driver", "no libOpenCL"));
            }
            Ok(platforms) if !platforms.is_empty() => {}
            _ => return Err(unsupported("machine", "an OpenCL device", "none")),
        }
        if queue.is_null() {
            return Err(invalid("queue", "an OpenCL command queue", "null"));
        }
        let of_queue = |name| {
            let handle = command_queue::get_command_queue_info(queue, name)
                .map_err(failed("clGetCommandQueueInfo"))?;
            Ok::<_, Error>(with_exposed_provenance_mut(handle.to_ptr().cast_unsigned()))
        };
        let (context, device) =
            (of_queue(command_queue::CL_QUEUE_CONTEXT)?, of_queue(command_queue::CL_QUEUE_DEVICE)?);
        let config = device::get_device_info(device, device::CL_DEVICE_SINGLE_FP_CONFIG);
        check_arithmetic(config.map_err(failed("clGetDeviceInfo"))?.to_ulong())?;

        // SAFETY: the queue is valid. `runner` releases it, and the kernels, which keep their program alive.
        unsafe {
            command_queue::retain_command_queue(queue).map_err(failed("clRetainCommandQueue"))?;
            let mut runner = Self { queue, kernels: Vec::new() };
            let program =
                program::create_program_with_source(context, &[SOURCE]).map_err(failed("clCreateProgram"))?;
            let built = program::build_program(
                program,
                &[device],
                c"-cl-fp32-correctly-rounded-divide-sqrt",
                None,
                null_mut(),
            )
            .map_err(|code| {
                let log = program::get_program_build_info(program, device, program::CL_PROGRAM_BUILD_LOG);
                let found = format!("{}: {}", error_text(code), log.map(String::from).unwrap_or_default());
                unsupported("OpenCL compiler", "one that takes the kernels", found)
            })
            .and_then(|()| {
                KERNELS.iter().try_for_each(|(_, name)| {
                    runner
                        .kernels
                        .push(kernel::create_kernel(program, name).map_err(failed("clCreateKernel"))?);
                    Ok(())
                })
            });
            let _ = program::release_program(program);
            built.map(|()| runner)
        }
    }

    /// Enqueues a chain over the first `count` elements of the buffers. The output may be any of the others.
    ///
    /// # Safety
    /// Each buffer is valid, or null.
    pub unsafe fn run(
        &mut self,
        chain: &Chain,
        (data_type, count): (DataType, usize),
        [output, input]: [cl_mem; 2],
        operands: &[cl_mem],
    ) -> Result<()> {
        chain.check(operands.len())?;
        let index = KERNELS.iter().position(|kernel| kernel.0 == data_type);
        let kernel =
            self.kernels[index.ok_or_else(|| unsupported("data type", "f32, f16 or bf16", data_type))?];
        if count == 0 {
            return Ok(());
        }
        let mut buffers = [null_mut(); 2 + MAX_OPERANDS];
        for (index, &buffer) in [output, input].iter().chain(operands).enumerate() {
            let name = ["output", "input"]
                .get(index)
                .map_or_else(|| format!("operand {}", index - 2), |&name| name.into());
            self.check_buffer(&name, buffer, data_type, count)?;
            buffers[index] = buffer;
        }
        // SAFETY: these are the kernel's arguments, and each buffer has `count` elements.
        unsafe {
            set_argument(kernel, 0, chain)?;
            set_argument(kernel, 1, &(count as u64))?;
            (2..).zip(&buffers).try_for_each(|(index, buffer)| set_argument(kernel, index, buffer))?;
            let threads = count.next_multiple_of(THREAD_UNIT);
            let event = command_queue::enqueue_nd_range_kernel(
                self.queue,
                kernel,
                1,
                null(),
                &threads,
                null(),
                0,
                null(),
            );
            let _ = event::release_event(event.map_err(failed("clEnqueueNDRangeKernel"))?);
        }
        Ok(())
    }

    fn check_buffer(&self, name: &str, buffer: cl_mem, data_type: DataType, count: usize) -> Result<()> {
        if buffer.is_null() {
            return Err(invalid(name, "an OpenCL buffer", "null"));
        }
        let info = |what| memory::get_mem_object_info(buffer, what).map_err(failed("clGetMemObjectInfo"));
        let context = command_queue::get_command_queue_info(self.queue, command_queue::CL_QUEUE_CONTEXT);
        let elements = info(memory::CL_MEM_SIZE)?.to_size() / data_type.bytes_for(1);
        let forbidden = if name == "output" { memory::CL_MEM_READ_ONLY } else { memory::CL_MEM_WRITE_ONLY };
        if info(memory::CL_MEM_TYPE)?.to_uint() != memory::CL_MEM_OBJECT_BUFFER {
            Err(invalid(name, "an OpenCL buffer", "an image or a pipe"))
        } else if info(memory::CL_MEM_CONTEXT)?.to_ptr()
            != context.map_err(failed("clGetCommandQueueInfo"))?.to_ptr()
        {
            Err(invalid(name, "a buffer of the queue's context", "one of another"))
        } else if info(memory::CL_MEM_FLAGS)?.to_ulong() & forbidden != 0 {
            Err(invalid(
                name,
                "flags that let a kernel use it so",
                "a buffer that is only to be read, or only written",
            ))
        } else if elements < count {
            Err(invalid(name, format_args!("at least {count} elements of {data_type}"), elements))
        } else {
            Ok(())
        }
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        // SAFETY: it holds one reference to each.
        unsafe {
            self.kernels.iter().for_each(|&kernel| _ = kernel::release_kernel(kernel));
            let _ = command_queue::release_command_queue(self.queue);
        }
    }
}

/// # Safety
/// The kernel has an argument of that type there.
unsafe fn set_argument<T>(kernel: cl_kernel, index: u32, value: &T) -> Result<()> {
    // SAFETY: the value has that size.
    unsafe { kernel::set_kernel_arg(kernel, index, size_of::<T>(), (&raw const *value).cast()) }
        .map_err(failed("clSetKernelArg"))
}

/// Refuses a device whose `CL_DEVICE_SINGLE_FP_CONFIG` cannot keep the functions' bounds.
fn check_arithmetic(config: u64) -> Result<()> {
    let needs = [
        (CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, "a correctly rounded square root and division"),
        (CL_FP_DENORM, "subnormal numbers"),
        (CL_FP_INF_NAN, "infinities and NaN"),
        (CL_FP_ROUND_TO_NEAREST, "rounding to nearest"),
    ];
    let lacking = needs.into_iter().find(|(flag, _)| config & flag == 0);
    lacking.map_or(Ok(()), |(_, need)| {
        Err(unsupported("OpenCL device", format_args!("{need} in f32"), "one without"))
    })
}

fn failed(function: &str) -> impl Fn(cl_int) -> Error {
    move |code| unsupported(format_args!("call of {function}"), "success", error_text(code))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_that_cannot_keep_the_bounds_is_refused() {
        assert_eq!(check_arithmetic(!0), Ok(()));
        for (flag, need) in
            [(CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, "square root"), (CL_FP_DENORM, "subnormal")]
        {
            assert!(check_arithmetic(!flag).unwrap_err().to_string().contains(need));
        }
    }
}
