//! Types, views and errors shared by the parts of zendnnl.
//!
//! This crate is internal: only what the `zendnnl` crate re-exports is stable.

mod algorithm;
pub mod append;
pub mod attention;
mod backend;
pub mod cache;
pub mod checkpoint;
pub mod compare;
pub mod conv;
pub mod data_type;
pub mod elementwise;
pub mod embedding;
pub mod error;
pub mod format;
mod function;
pub mod input;
mod isa;
mod layout;
pub mod matmul;
mod matrix;
pub mod norm;
pub mod pool;
pub mod post_op;
pub mod quantization;
pub mod raw;
pub mod raw_tensor;
pub mod reorder;
pub mod rotary;
pub mod routing;
pub mod softmax;
pub mod tensor;
pub mod window;

pub use algorithm::Algorithm;
pub use backend::Backend;
pub use cache::{Cache, CacheMut};
pub use data_type::{DataType, Element};
pub use error::{Error, Result};
pub use function::{Accuracy, Binary, Eltwise};
pub use half::{bf16, f16};
pub use input::{InPlace, Input};
pub use isa::Isa;
pub use layout::Layout;
pub use matrix::{Matrix, MatrixMut};
pub use post_op::{GatedActivation, PostOp};
pub use quantization::{Granularity, Quantization};
pub use tensor::{Tensor, TensorMut};
