//! The three ways to run a chain.

use std::ffi::{CString, c_char, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, anyhow, ensure};
use cl3::{command_queue, context, device, event, memory, platform};
use libloading::Library;
use zendnnl_base::DataType;
use zendnnl_opencl::{Chain, MAX_OPERANDS, Runner};

pub trait Device {
    /// Runs a chain in place on `values`. The operands have as many bytes.
    fn run(
        &mut self,
        chain: &Chain,
        data_type: DataType,
        values: &mut [u8],
        operands: &[&[u8]],
    ) -> Result<()>;
}

/// The first device of the first platform.
pub struct OpenCl {
    context: *mut c_void,
    queue: *mut c_void,
    runner: Runner,
}

fn cl<T>(outcome: Result<T, i32>) -> Result<T> {
    outcome.map_err(|code| anyhow!("OpenCL: {}", cl3::error_codes::error_text(code)))
}

impl OpenCl {
    pub fn new() -> Result<Self> {
        let platform = *cl(platform::get_platform_ids())?.first().context("there is no OpenCL platform")?;
        let device = cl(device::get_device_ids(platform, device::CL_DEVICE_TYPE_ALL))?[0];
        println!("{}", String::from(cl(device::get_device_info(device, device::CL_DEVICE_NAME))?));
        let context = cl(context::create_context(&[device], null(), None, null_mut()))?;
        // SAFETY: the device is the context's, and the queue is valid.
        unsafe {
            let queue = cl(command_queue::create_command_queue(context, device, 0))?;
            Ok(Self { context, queue, runner: Runner::new(queue)? })
        }
    }
}

impl Device for OpenCl {
    fn run(
        &mut self,
        chain: &Chain,
        data_type: DataType,
        values: &mut [u8],
        operands: &[&[u8]],
    ) -> Result<()> {
        // SAFETY: each buffer is made from so many bytes, and the read blocks.
        unsafe {
            let copy = |bytes: &[u8]| {
                cl(memory::create_buffer(
                    self.context,
                    memory::CL_MEM_COPY_HOST_PTR,
                    bytes.len(),
                    bytes.as_ptr().cast_mut().cast(),
                ))
            };
            let buffers =
                [&*values].iter().chain(operands).map(|bytes| copy(bytes)).collect::<Result<Vec<_>>>()?;
            self.runner.run(
                chain,
                (data_type, values.len() / data_type.bytes_for(1)),
                [buffers[0]; 2],
                &buffers[1..],
            )?;
            let read = command_queue::enqueue_read_buffer(
                self.queue,
                buffers[0],
                1,
                0,
                values.len(),
                values.as_mut_ptr().cast(),
                0,
                null(),
            );
            cl(event::release_event(cl(read)?))?;
            buffers.into_iter().try_for_each(|buffer| cl(memory::release_mem_object(buffer)))
        }
    }
}

/// The compiled module, on the first GPU, through NVIDIA's driver API.
pub struct Cuda {
    driver: Library,
    module: *mut c_void,
}

macro_rules! cuda {
    ($driver:expr, $name:ident($($argument:expr => $type:ty),*)) => {{
        let function = $driver.get::<unsafe extern "C" fn($($type),*) -> i32>(stringify!($name).as_bytes())?;
        let status = function($($argument),*);
        ensure!(status == 0, "{} gave {status}", stringify!($name));
    }};
}

impl Cuda {
    pub fn new(path: &Path) -> Result<Self> {
        let (path, mut context, mut module) =
            (CString::new(path.as_os_str().as_encoded_bytes())?, null_mut(), null_mut());
        // SAFETY: the types are those of cuda.h.
        unsafe {
            let driver = Library::new("libcuda.so.1")?;
            cuda!(driver, cuInit(0 => u32));
            cuda!(driver, cuDevicePrimaryCtxRetain(&mut context => *mut *mut c_void, 0 => i32));
            cuda!(driver, cuCtxSetCurrent(context => *mut c_void));
            cuda!(driver, cuModuleLoad(&mut module => *mut *mut c_void, path.as_ptr() => *const c_char));
            Ok(Self { driver, module })
        }
    }
}

impl Device for Cuda {
    fn run(
        &mut self,
        chain: &Chain,
        data_type: DataType,
        values: &mut [u8],
        operands: &[&[u8]],
    ) -> Result<()> {
        const BLOCK: u32 = 256;
        let (name, mut kernel) = (CString::new(format!("zendnnl_chain_{data_type}"))?, null_mut());
        let (count, mut buffers) = ((values.len() / data_type.bytes_for(1)) as u64, [0u64; 1 + MAX_OPERANDS]);
        // SAFETY: the types are those of cuda.h, and the arguments are the kernel's.
        unsafe {
            let driver = &self.driver;
            for (buffer, bytes) in buffers.iter_mut().zip([&*values].iter().chain(operands)) {
                cuda!(driver, cuMemAlloc_v2(buffer => *mut u64, bytes.len() => usize));
                cuda!(driver, cuMemcpyHtoD_v2(*buffer => u64, bytes.as_ptr() => *const u8, bytes.len() => usize));
            }
            let mut arguments = vec![(&raw const *chain).cast::<u64>(), &count, &buffers[0]];
            arguments.extend(buffers.iter().map(std::ptr::from_ref));
            cuda!(driver, cuModuleGetFunction(&mut kernel => *mut *mut c_void, self.module => *mut c_void, name.as_ptr() => *const c_char));
            cuda!(driver, cuLaunchKernel(
                kernel => *mut c_void, (count as u32).div_ceil(BLOCK) => u32, 1 => u32, 1 => u32, BLOCK => u32, 1 => u32, 1 => u32,
                0 => u32, null_mut() => *mut c_void, arguments.as_ptr() => *const *const u64, null_mut() => *mut c_void
            ));
            cuda!(driver, cuMemcpyDtoH_v2(values.as_mut_ptr() => *mut u8, buffers[0] => u64, values.len() => usize));
            for buffer in buffers.into_iter().filter(|&buffer| buffer != 0) {
                cuda!(driver, cuMemFree_v2(buffer => u64));
            }
        }
        Ok(())
    }
}

/// `host.cc`, which takes only f32.
pub struct Host(pub Library);

impl Device for Host {
    fn run(
        &mut self,
        chain: &Chain,
        data_type: DataType,
        values: &mut [u8],
        operands: &[&[u8]],
    ) -> Result<()> {
        type RunChain = unsafe extern "C" fn(&Chain, usize, *mut u8, *const *const u8, usize);
        ensure!(data_type == DataType::F32);
        let operands: Vec<_> = operands.iter().map(|bytes| bytes.as_ptr()).collect();
        // SAFETY: that is the function's type, and each array has so many f32.
        unsafe {
            self.0.get::<RunChain>(b"run_chain")?(
                chain,
                values.len() / 4,
                values.as_mut_ptr(),
                operands.as_ptr(),
                operands.len(),
            );
        }
        Ok(())
    }
}
