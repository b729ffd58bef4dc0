//! Types, views and errors shared by the parts of zendnnl.
//!
//! This crate is internal: only what the `zendnnl` crate re-exports is stable.

pub mod data_type;
pub mod error;
mod isa;
mod layout;
pub mod matmul;
mod matrix;
pub mod post_op;
pub mod quantization;
pub mod raw;
pub mod reorder;

pub use data_type::{DataType, Element};
pub use error::{Error, Result};
pub use half::{bf16, f16};
pub use isa::Isa;
pub use layout::Layout;
pub use matrix::{Matrix, MatrixMut};
pub use post_op::{Binary, Eltwise, GatedActivation, PostOp};
pub use quantization::{Granularity, Quantization};
