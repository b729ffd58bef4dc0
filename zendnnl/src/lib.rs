//! Fast, exact CPU kernels for neural-network inference.
//!
//! ```
//! use zendnnl::{Context, Matmul, Matrix, MatrixMut};
//!
//! let context = Context::new()?;
//! let a = Matrix::new(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], 2, 3)?;
//! let b = Matrix::new(&[1.0f32, -1.0, 2.0, 0.0, 3.0, 1.0], 3, 2)?;
//! let mut c = [0.0f32; 4];
//! Matmul::new(a, b).run(&context, MatrixMut::new(&mut c, 2, 2)?)?;
//!
//! assert_eq!(c, [14.0, 2.0, 32.0, 2.0]);
//! # Ok::<(), zendnnl::Error>(())
//! ```
//!
//! A [`Context`] holds the threads and the instruction set, which is chosen at run time. Weights that
//! are used more than once are faster as [`PackedWeights`]. [`Source`] and [`Weights`] describe quantised
//! operands, and [`Reorder`] and [`DynamicQuantize`] make them. [`group`] runs several products at once, and
//! [`micro_kernel`] serves loops of your own.
//!
//! A call does what was asked, or returns an [`Error`] and leaves its output untouched. Its result
//! has the same bits from run to run and at any thread count.

#![forbid(unsafe_code)]

mod config;
mod context;
mod execution;
pub mod group;
mod matmul;
pub mod micro_kernel;
mod reorder;
mod source;
mod weights;

pub use config::Config;
pub use context::Context;
pub use execution::Execution;
pub use matmul::Matmul;
pub use reorder::{DynamicQuantize, Reorder};
pub use source::Source;
pub use weights::{PackedWeights, Weights};
pub use zendnnl_base::{
    Binary, DataType, Element, Eltwise, Error, GatedActivation, Granularity, Isa, Layout, Matrix, MatrixMut,
    PostOp, Quantization, Result, bf16, f16,
};
pub use zendnnl_runtime::ParallelFor;
