//! OpenBLAS, through CBLAS. It has no call that packs weights beforehand.

use std::ffi::{CStr, c_char, c_int};
use std::path::Path;

use anyhow::Result;
use libloading::Library;

use crate::{Call, Problem};

const ROW_MAJOR: c_int = 101;
const NO_TRANSPOSE: c_int = 111;
const TRANSPOSE: c_int = 112;

type Int = c_int;
type Gemm = unsafe extern "C" fn(
    Int,
    Int,
    Int,
    Int,
    Int,
    Int,
    f32,
    *const f32,
    Int,
    *const f32,
    Int,
    f32,
    *mut f32,
    Int,
);
type Gemv =
    unsafe extern "C" fn(Int, Int, Int, Int, f32, *const f32, Int, *const f32, Int, f32, *mut f32, Int);

pub struct OpenBlas(Library);

impl OpenBlas {
    pub fn load(folder: &Path) -> Result<Self> {
        // SAFETY: the library's initialisers are sound.
        Ok(Self(unsafe { Library::new(folder.join("libopenblas.so.0")) }?))
    }

    /// The version, and the CPU whose kernels it chose.
    pub fn version(&self) -> Result<String> {
        // SAFETY: cblas.h declares this, and it returns a static string.
        let config = unsafe {
            CStr::from_ptr(self.0.get::<unsafe extern "C" fn() -> *const c_char>("openblas_get_config")?())
        };
        Ok(config.to_string_lossy().into_owned())
    }

    pub fn prepare<'a>(&'a self, problem: &Problem<'a>) -> Result<Call<'a>> {
        let (m, k, n) = (Int::try_from(problem.m)?, Int::try_from(problem.k)?, Int::try_from(problem.n)?);
        let (a, b, len) = (problem.a, problem.b.to_vec(), problem.m * problem.n);
        // SAFETY: cblas.h declares these.
        let (gemm, gemv) =
            unsafe { (self.0.get::<Gemm>("cblas_sgemm")?, self.0.get::<Gemv>("cblas_sgemv")?) };
        Ok(Box::new(move |output| {
            let (a, b, c) = (a.as_ptr(), b.as_ptr(), output[..len].as_mut_ptr());
            // SAFETY: the operands are dense and have these sizes.
            unsafe {
                match m {
                    1 => gemv(ROW_MAJOR, TRANSPOSE, k, n, 1.0, b, n, a, 1, 0.0, c, 1),
                    _ => gemm(ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, m, n, k, 1.0, a, k, b, n, 0.0, c, n),
                }
            }
            Ok(())
        }))
    }
}
