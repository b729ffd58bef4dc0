//! Types, views and errors shared by the parts of zendnnl.
//!
//! This crate is internal: only what the `zendnnl` crate re-exports is stable.

mod data_type;
pub mod error;
mod isa;
pub mod matmul;
mod matrix;
mod post_op;
pub mod raw;

pub use data_type::{DataType, Element};
pub use error::{Error, Result};
pub use isa::Isa;
pub use matrix::{Matrix, MatrixMut};
pub use post_op::{Binary, Eltwise, PostOp};
