//! oneDNN's matmul primitive, with the weights reordered beforehand into the layout of its choice.

use std::ffi::{c_int, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};

use anyhow::{Result, ensure};
use libloading::Library;

use crate::{Call, Problem};

// From dnnl_types.h and dnnl_common_types.h of version 3.
const CPU: c_int = 1;
const IN_ORDER: c_int = 1;
const F32: c_int = 3;
const TAG_ANY: c_int = 1;
const TAG_ROW_MAJOR: c_int = 3;
const QUERY_WEIGHTS_MD: c_int = 131;
const ARG_SRC: c_int = 1;
const ARG_DST: c_int = 17;
const ARG_WEIGHTS: c_int = 33;
const ALLOCATE: Handle = std::ptr::without_provenance_mut(usize::MAX);

type Handle = *mut c_void;

#[repr(C)]
struct Argument(c_int, Handle);

/// Calls a function that returns a status. The arguments must have exactly the types of dnnl.h.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*)) => {{
        let status = $library.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name))?($($argument),*);
        ensure!(status == 0, "{} returned {status}", stringify!($name));
    }};
}

/// Calls a function that makes an object, and gives its handle.
macro_rules! create {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*)) => {{
        let mut handle: Handle = null_mut();
        call!($library, $name(&raw mut handle => *mut Handle, $($argument => $type),*));
        handle
    }};
}

pub struct OneDnn {
    library: Library,
    engine: Handle,
    stream: Handle,
}

/// Frees packed weights. The other objects are small, and last until the process ends.
struct Weights(Handle, unsafe extern "C" fn(Handle) -> c_int);

impl Drop for Weights {
    fn drop(&mut self) {
        // SAFETY: this is the memory object's one owner.
        unsafe { self.1(self.0) };
    }
}

impl OneDnn {
    pub fn load(folder: &Path) -> Result<Self> {
        // SAFETY: the library's initialisers are sound, and the calls follow dnnl.h.
        unsafe {
            let library = Library::new(folder.join("libdnnl.so.3"))?;
            let engine = create!(library, dnnl_engine_create(CPU => c_int, 0 => usize));
            let stream = create!(library, dnnl_stream_create(engine => Handle, IN_ORDER => c_int));
            Ok(Self { library, engine, stream })
        }
    }

    pub fn version(&self) -> Result<String> {
        // SAFETY: this returns a static structure that starts with three integers.
        let [major, minor, patch] =
            unsafe { *self.library.get::<unsafe extern "C" fn() -> *const [c_int; 3]>("dnnl_version")?() };
        Ok(format!("{major}.{minor}.{patch}"))
    }

    pub fn prepare<'a>(&'a self, &Problem { m, k, n, a, b }: &Problem<'a>) -> Result<Call<'a>> {
        let Self { ref library, engine, stream } = *self;
        // SAFETY: the calls follow dnnl.h, and each buffer has the size of its descriptor.
        unsafe {
            let describe = |rows: usize, cols: usize, tag: c_int| {
                let dims = [rows as i64, cols as i64, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
                Ok(
                    create!(library, dnnl_memory_desc_create_with_tag(2 => c_int, dims.as_ptr() => *const i64, F32 => c_int, tag => c_int)),
                )
            };
            let memory = |descriptor: Handle, data: Handle| {
                Ok(
                    create!(library, dnnl_memory_create(descriptor => Handle, engine => Handle, data => Handle)),
                )
            };
            let (a_desc, b_desc, c_desc) = (
                describe(m, k, TAG_ROW_MAJOR)?,
                describe(k, n, TAG_ROW_MAJOR)?,
                describe(m, n, TAG_ROW_MAJOR)?,
            );
            let matmul = create!(library, dnnl_matmul_primitive_desc_create(
                engine => Handle, a_desc => Handle, describe(k, n, TAG_ANY)? => Handle, null_mut() => Handle, c_desc => Handle,
                null() => *const c_void
            ));
            let query = library.get::<unsafe extern "C" fn(Handle, c_int, c_int) -> Handle>(
                "dnnl_primitive_desc_query_md",
            )?;
            let packed_desc = query(matmul, QUERY_WEIGHTS_MD, 0);
            let packed = Weights(memory(packed_desc, ALLOCATE)?, *library.get("dnnl_memory_destroy")?);

            let reorder = create!(library, dnnl_reorder_primitive_desc_create(
                b_desc => Handle, engine => Handle, packed_desc => Handle, engine => Handle, null() => *const c_void
            ));
            let execute = *library
                .get::<unsafe extern "C" fn(Handle, Handle, c_int, *const Argument) -> c_int>(
                    "dnnl_primitive_execute",
                )?;
            // With OpenMP as its runtime, a primitive has finished when this returns.
            let run = move |primitive: Handle, arguments: &[Argument]| {
                ensure!(
                    execute(primitive, stream, arguments.len() as c_int, arguments.as_ptr()) == 0,
                    "a primitive failed"
                );
                Ok(())
            };
            let reorder = create!(library, dnnl_primitive_create(reorder => Handle));
            run(
                reorder,
                &[
                    Argument(ARG_SRC, memory(b_desc, b.as_ptr().cast_mut().cast())?),
                    Argument(ARG_DST, packed.0),
                ],
            )?;

            let matmul = create!(library, dnnl_primitive_create(matmul => Handle));
            let (source, target) =
                (memory(a_desc, a.as_ptr().cast_mut().cast())?, memory(c_desc, null_mut())?);
            let set_data = *library
                .get::<unsafe extern "C" fn(Handle, Handle) -> c_int>("dnnl_memory_set_data_handle")?;
            Ok(Box::new(move |output| {
                let packed = &packed;
                ensure!(set_data(target, output[..m * n].as_mut_ptr().cast()) == 0, "the output was refused");
                run(
                    matmul,
                    &[Argument(ARG_SRC, source), Argument(ARG_WEIGHTS, packed.0), Argument(ARG_DST, target)],
                )
            }))
        }
    }
}
