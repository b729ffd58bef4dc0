//! The ids of the back ends.

use zendnnl::{Backend, Result};

use crate::args::choice;

/// Whose kernels compute a call. The ZENDNNL_DEPENDS_ macros say which of the optional ones this build has.
pub type zendnnl_backend = i32;
/// The library's own, unless ZenDNN's variables hint at another.
pub const ZENDNNL_BACKEND_DEFAULT: zendnnl_backend = 0;
/// The library's own.
pub const ZENDNNL_BACKEND_NATIVE: zendnnl_backend = 1;
/// Whichever was the fastest on the process's first calls of the same shape.
pub const ZENDNNL_BACKEND_AUTO: zendnnl_backend = 2;
/// oneDNN: matmul, convolution, pooling and softmax.
pub const ZENDNNL_BACKEND_ONEDNN: zendnnl_backend = 3;
/// BLIS: matmul.
pub const ZENDNNL_BACKEND_AMDBLIS: zendnnl_backend = 4;
/// libxsmm: matmul.
pub const ZENDNNL_BACKEND_LIBXSMM: zendnnl_backend = 5;
/// FBGEMM: embedding and embedding bag.
pub const ZENDNNL_BACKEND_FBGEMM: zendnnl_backend = 6;
/// AOCL-DLP: matmul.
pub const ZENDNNL_BACKEND_AOCLDLP: zendnnl_backend = 7;

/// The back end of an id, which has none if it is the default.
#[inline]
pub(crate) fn of(id: zendnnl_backend) -> Result<Option<Backend>> {
    use Backend::*;
    choice(
        "backend",
        id,
        &[
            None,
            Some(Native),
            Some(Auto),
            Some(OneDnn),
            Some(AmdBlis),
            Some(Libxsmm),
            Some(Fbgemm),
            Some(AoclDlp),
        ],
    )
}
