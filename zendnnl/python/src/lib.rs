//! `zendnnl._native`: the operators, on any Python array. The package beside this allocates results and documents them.
//!
//! | Module | Job |
//! |---|---|
//! | `exchange`, `array` | Find an object's memory, through DLPack or the buffer protocol, and view it as the library does |
//! | `call` | Holds a call's operands, copies those that a kernel cannot take as they lie, and releases the GIL |
//! | `threads` | Chooses between PyTorch's OpenMP team and our own pool |
//! | `ops`, `weights`, `plan` | Translate each function |

#![expect(clippy::too_many_arguments, reason = "they are the keywords of a Python function")]

mod array;
mod call;
mod error;
mod exchange;
mod functions;
mod ops;
mod plan;
mod threads;
mod weights;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::functions::elements_in;
    #[pymodule_export]
    use crate::ops::{
        attention::{append, attention},
        embedding::embedding,
        experts::{experts, linears},
        image::{conv, pool},
        matmul::matmul,
        reorder::{dynamic_quantize, reorder},
        rows::{batch_norm, compare, elementwise, norm, rotary, softmax},
    };
    #[pymodule_export]
    use crate::plan::{Plan, Recording, is_recording, run_first_fit};
    #[pymodule_export]
    use crate::threads::{get_num_threads, isa, set_num_threads};
    #[pymodule_export]
    use crate::weights::{Packed, pack, pack_checkpoint};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(_module: &Bound<'_, PyModule>) -> PyResult<()> {
        zendnnl_runtime::watch_forks();
        Ok(())
    }
}
